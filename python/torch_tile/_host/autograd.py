"""What autograd does with a registered operator. A missing gradient is always an error."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from .. import _C, exc
from .plan_cache import PRIVATE, define_private
from .schema import Schema


@functools.cache
def native_autograd() -> _C.Autograd | None:
    """None if this PyTorch lacks what C++ needs, which only makes calls slower."""
    names = ("AutogradFunctionality", "AutogradOther", "AutogradNestedTensor", "ADInplaceOrView")
    if not all(hasattr(torch._C.DispatchKey, name) for name in names):
        return None
    *keys, in_place = (int(getattr(torch._C.DispatchKey, name)) for name in names)
    return _C.find_autograd(keys, in_place)


def refuse_tangents(operator: Any, args: tuple[Any, ...]) -> None:
    """PyTorch would take the tangent of each result to be zero."""
    unpack = torch.autograd.forward_ad.unpack_dual
    if any(torch.is_tensor(x) and unpack(x).tangent is not None for x in args):
        raise exc.UnsupportedOperation(
            f"{operator.name()} has no forward-mode gradient. Detach its inputs, or wrap it in a "
            "torch.autograd.Function with a `jvp`."
        )


def register_gradient(
    library: torch.library.Library,
    operator: Any,
    schema: Schema,
    backward: Callable[..., Any] | None,
    setup_context: Callable[..., Any] | None,
) -> None:
    if schema.mutated or schema.result_count == 0:
        _register_mutation(library, operator, schema.mutated)
        return
    if backward is None:
        backward, setup_context = functools.partial(_no_backward, operator.name()), _note_inputs
    torch.library.register_autograd(operator, backward, setup_context=setup_context, lib=library)


def _note_inputs(ctx: Any, inputs: Any, output: Any, keyword_only_inputs: Any = None) -> None:
    ctx.inputs = [(x.shape, x.dtype) if torch.is_tensor(x) else None for x in inputs]


def _no_backward(name: str, ctx: Any, *gradients: torch.Tensor) -> tuple[Any, ...]:
    """The error comes from an operator, so that compiling a forward pass does not raise it."""
    missing = _missing_gradient()
    inputs = zip(ctx.inputs, ctx.needs_input_grad, strict=False)
    return tuple(missing(name, gradients[0], *x) if is_needed else None for x, is_needed in inputs)


@functools.cache
def _missing_gradient() -> Any:
    def refuse(name: str, *_: Any) -> NoReturn:
        raise exc.UnsupportedOperation(f"{name} has no gradient. Give register_op a `backward`.")

    signature = "(str name, Tensor gradient, SymInt[] size, ScalarType dtype) -> Tensor"
    operator = define_private("missing_gradient", signature)
    PRIVATE.impl("missing_gradient", refuse, "CompositeExplicitAutograd")
    torch.library.register_fake(
        operator, lambda _, like, size, dtype: like.new_empty(size, dtype=dtype), lib=PRIVATE
    )
    return operator


def _register_mutation(library: torch.library.Library, operator: Any, mutated: list[int]) -> None:
    names = [argument.name for argument in operator._schema.arguments]

    def refuse_gradients(keys: Any, *args: Any, **kwargs: Any) -> Any:
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*args, **kwargs):
            raise exc.UnsupportedOperation(
                f"{operator.name()} writes to an argument, so it has no gradient. Call it under "
                "torch.no_grad(), or detach its inputs."
            )
        with torch._C._AutoDispatchBelowAutograd():
            return operator.redispatch(keys & torch._C._after_autograd_keyset, *args, **kwargs)

    def bump_versions(keys: Any, *args: Any, **kwargs: Any) -> Any:
        written = (args[i] if i < len(args) else kwargs.get(names[i]) for i in mutated)
        torch.autograd.graph.increment_version([x for x in written if x is not None])
        with torch._C._AutoDispatchBelowADInplaceOrView():
            below = keys & torch._C._after_ADInplaceOrView_keyset
            return operator.redispatch(below, *args, **kwargs)

    library.impl(operator, refuse_gradients, "Autograd", with_keyset=True)
    library.impl(operator, bump_versions, "ADInplaceOrView", with_keyset=True)
