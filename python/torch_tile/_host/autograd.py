"""What autograd does with a registered operator. A missing gradient is always an error."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import torch
from torch.autograd import forward_ad

from .. import _C, exc
from .autocast import autocast_off
from .plan_cache import PRIVATE, define_private
from .schema import Schema, as_list

Callback = Callable[..., Any]
_Arguments = tuple[Any, ...]  # All of them, by position.


class Gradient(NamedTuple):
    """The arguments of `register_op` that say where a gradient comes from."""

    backward: Callback | None
    setup_context: Callback | None
    differentiable: Callback | None
    reference: Callback | None

    def check(self, name: str, schema: Schema) -> None:
        if self.backward is None and self.setup_context is not None:
            raise exc.InvalidAPIUsage("`setup_context` needs a `backward`.")
        if self.backward is not None and self.differentiable is not None:
            raise exc.InvalidAPIUsage(f"Give {name} `backward` or `differentiable`, not both.")
        if self.backward is not None and schema.mutated:
            raise exc.InvalidAPIUsage(
                f"{name} writes to an argument, so it cannot have a `backward`."
            )
        if self.backward is not None and max(schema.tensors, default=-1) >= schema.positional:
            raise exc.InvalidAPIUsage(
                f"With a `backward`, no tensor of {name} may be keyword-only."
            )


@functools.cache
def native_autograd() -> _C.Autograd | None:
    """None if this PyTorch lacks what C++ needs, which only makes calls slower."""
    names = ("AutogradFunctionality", "AutogradOther", "AutogradNestedTensor", "ADInplaceOrView")
    if not all(hasattr(torch._C.DispatchKey, name) for name in names):
        return None
    *keys, in_place = (int(getattr(torch._C.DispatchKey, name)) for name in names)
    return _C.find_autograd(keys, in_place)


def register_gradient(
    library: torch.library.Library, operator: Any, schema: Schema, gradient: Gradient
) -> Callback:
    """Gives the autograd kernel. `torch.library.register_autograd`'s fails under `torch.func`."""
    record = _recorder(operator, schema, gradient)

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        args = schema.complete(args, kwargs)
        _refuse_tangents(operator, args)
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*args):
            return record(keys, args)
        return _below_autograd(operator, schema, keys, args)

    library.impl(operator, kernel, "Autograd", with_keyset=True)
    if schema.mutated:
        _count_versions(library, operator, schema)
    return kernel


def _refuse_tangents(operator: Any, args: _Arguments) -> None:
    """PyTorch would take the tangent of each result to be zero."""
    if forward_ad._current_level < 0:
        return
    if any(torch.is_tensor(x) and forward_ad.unpack_dual(x).tangent is not None for x in args):
        raise exc.UnsupportedOperation(
            f"{operator.name()} has no forward-mode gradient. Detach its inputs, or wrap it in a "
            "torch.autograd.Function with a `jvp`."
        )


def _below_autograd(operator: Any, schema: Schema, keys: Any, args: _Arguments) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return schema.call(operator.redispatch, args, keys & torch._C._after_autograd_keyset)


def _recorder(operator: Any, schema: Schema, gradient: Gradient) -> Callable[[Any, Any], Any]:
    """Gives what serves a call that needs a gradient, given its dispatch keys and arguments."""
    if (differentiable := gradient.differentiable) is not None:
        return lambda keys, args: schema.call(differentiable, args)
    if schema.mutated:
        return functools.partial(_refuse_mutation, operator)
    if schema.result_count == 0:
        return functools.partial(_below_autograd, operator, schema)
    formula = (
        _GivenFormula(operator, schema, gradient)
        if gradient.backward is not None
        else _ReferenceFormula(operator, schema, gradient)
        if gradient.reference is not None
        else _NoFormula(operator, schema, gradient)
    )
    # The name shows in `grad_fn` and in the profiler.
    methods = {"forward": staticmethod(formula.forward), "backward": staticmethod(formula.backward)}
    base = torch.autograd.function._SingleLevelFunction
    function: Any = type(operator.name().replace("::", "_"), (base,), methods)

    def record(keys: Any, args: _Arguments) -> Any:
        if not torch._C._are_functorch_transforms_active():
            return function.apply(*args, keys)
        with torch._functorch.utils.enable_single_level_autograd_function():
            return function.apply(*args, keys)

    return record


class _Formula:
    """One level of autograd, as a built-in operator has. Its last input is the dispatch keys."""

    def __init__(self, operator: Any, schema: Schema, gradient: Gradient) -> None:
        self.operator = operator
        self.schema = schema
        self.given: Any = gradient

    def forward(self, ctx: Any, *inputs: Any) -> Any:
        args, keys = inputs[:-1], inputs[-1]
        if torch._C._are_functorch_transforms_active():
            # The transforms further out have their own graphs to record.
            with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True):
                result = _below_autograd(self.operator, self.schema, keys, args)
        else:
            result = _below_autograd(self.operator, self.schema, keys, args)
        self.save(ctx, args, result)
        return result

    def save(self, ctx: Any, args: _Arguments, result: Any) -> None:
        raise NotImplementedError

    def backward(self, ctx: Any, *gradients: torch.Tensor) -> tuple[Any, ...]:
        raise NotImplementedError


class _GivenFormula(_Formula):
    def save(self, ctx: Any, args: _Arguments, result: Any) -> None:
        if self.given.setup_context is not None:
            inputs, keywords = self.schema.split(args)
            more = {"keyword_only_inputs": keywords} if keywords else {}
            self.given.setup_context(ctx=ctx, inputs=inputs, output=result, **more)

    def backward(self, ctx: Any, *gradients: torch.Tensor) -> tuple[Any, ...]:
        needed, count = ctx.needs_input_grad, self.schema.positional
        ctx.needs_input_grad = needed[:count]
        try:
            returned = self.given.backward(ctx, *gradients)
        finally:
            ctx.needs_input_grad = needed
        found = tuple(returned) if isinstance(returned, tuple | list) else (returned,)
        if len(found) <= max(self.schema.tensors) or any(x is not None for x in found[count:]):
            raise exc.InvalidAPIUsage(
                f"The `backward` of {self.operator.name()} returned {len(found)} value(s). It must "
                f"return a gradient or None for each of {', '.join(self.schema.names[:count])}."
            )
        return (*found, *[None] * len(needed))[: len(needed)]


class _ReferenceFormula(_Formula):
    """Saves only the inputs, and runs the reference in the backward pass."""

    def save(self, ctx: Any, args: _Arguments, result: Any) -> None:
        ctx.save_for_backward(*(x if torch.is_tensor(x) else None for x in args))
        ctx.others = [None if torch.is_tensor(x) else x for x in args]

    def backward(self, ctx: Any, *gradients: torch.Tensor) -> tuple[Any, ...]:
        args = [other if x is None else x for x, other in zip(ctx.saved_tensors, ctx.others)]
        wanted = [i for i, is_needed in enumerate(ctx.needs_input_grad) if is_needed]
        floats = [i for i, each in enumerate(gradients) if each.is_floating_point()]

        def reference(*inputs: torch.Tensor) -> list[torch.Tensor]:
            given = dict(zip(wanted, inputs, strict=True))
            passed = tuple(given.get(i, x) for i, x in enumerate(args))
            results = as_list(self.schema.call(self.given.reference, passed))
            self._check_shapes(results, gradients)
            return [results[i].to(gradients[i].dtype) for i in floats]

        with autocast_off():
            pull_back = torch.func.vjp(reference, *(args[i] for i in wanted))[1]
            found = dict(zip(wanted, pull_back([gradients[i] for i in floats]), strict=True))
        return tuple(found.get(i) for i in range(len(ctx.needs_input_grad)))

    def _check_shapes(self, results: list[Any], gradients: tuple[torch.Tensor, ...]) -> None:
        found, wanted = ([tuple(x.shape) for x in each] for each in (results, gradients))
        if found != wanted:
            raise exc.InvalidAPIUsage(
                f"The reference of {self.operator.name()} returned the shapes {found}, but the "
                f"kernel returned {wanted}."
            )


class _NoFormula(_Formula):
    """The error comes from an operator, so that compiling a forward pass does not raise it."""

    def save(self, ctx: Any, args: _Arguments, result: Any) -> None:
        ctx.inputs = [(x.shape, x.dtype) if torch.is_tensor(x) else None for x in args]

    def backward(self, ctx: Any, *gradients: torch.Tensor) -> tuple[Any, ...]:
        missing = functools.partial(_missing_gradient(), self.operator.name(), gradients[0])
        inputs = zip([*ctx.inputs, None], ctx.needs_input_grad, strict=True)
        return tuple(missing(*x) if is_needed else None for x, is_needed in inputs)


@functools.cache
def _missing_gradient() -> Any:
    def refuse(name: str, *_: Any) -> NoReturn:
        raise exc.UnsupportedOperation(
            f"{name} has no gradient. Give register_op a `backward` or a `reference`."
        )

    signature = "(str name, Tensor gradient, SymInt[] size, ScalarType dtype) -> Tensor"
    operator = define_private("missing_gradient", signature)
    PRIVATE.impl("missing_gradient", refuse, "CompositeExplicitAutograd")
    torch.library.register_fake(
        operator, lambda _, like, size, dtype: like.new_empty(size, dtype=dtype), lib=PRIVATE
    )
    return operator


def _refuse_mutation(operator: Any, *_: Any) -> NoReturn:
    raise exc.UnsupportedOperation(
        f"{operator.name()} writes to an argument, so it has no gradient. Call it under "
        "torch.no_grad(), or detach its inputs."
    )


def _count_versions(library: torch.library.Library, operator: Any, schema: Schema) -> None:
    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        args = schema.complete(args, kwargs)
        torch.autograd.graph.increment_version(schema.written(args))
        with torch._C._AutoDispatchBelowADInplaceOrView():
            below = keys & torch._C._after_ADInplaceOrView_keyset
            return schema.call(operator.redispatch, args, below)

    library.impl(operator, kernel, "ADInplaceOrView", with_keyset=True)
