"""What autograd does with a registered operator. One that was given no gradient has it derived."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import torch
from torch.autograd import forward_ad
from torch.autograd.graph import get_gradient_edge

from .. import exc
from .._base.sequences import is_sequence
from .._dispatch.named_values import NamedValues
from .._dispatch.no_gradient import (
    Refusal,
    is_recording,
    missing_gradients,
    note_inputs,
    refuse_tangents,
)
from .._frontend.symbolic.guards import PythonGuards
from .._runtime.base_kernel import BaseKernel
from .autocast import autocast_off
from .callbacks import Draws, line_of, note_replacement, now, refusing_replaced
from .captured_gradients import (
    captured_histories,
    detached,
    recording_captured,
    recording_writes,
    with_histories,
)
from .compile.floats import functional_mode
from .compile.relay import loan_to
from .derived.operator_calls import call_observed, call_plainly
from .derived.recording import is_unobserved
from .schema import Lengths, Schema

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


class Differentiator:
    """An operator's autograd kernel. That of `register_autograd` fails under `torch.func`."""

    def __init__(
        self,
        operator: Any,
        schema: Schema,
        gradient: Gradient,
        guards: PythonGuards | None = None,
        kernel: BaseKernel | None = None,
    ) -> None:
        """`guards` come to hold the Python values that the traces of `kernel` read."""
        self.operator = operator
        self.schema = schema
        self.gradient = gradient
        self.guards = guards or PythonGuards()
        self._kernel = kernel
        # What the reference names too, for a kernel that no trace tells all about.
        self.shared = NamedValues(kernel and kernel.fn, gradient.reference)
        source = kernel and kernel._runner.source
        self.place = (source.file, source.tree.lineno) if source else ()
        self._registered_at = now()
        self._formula = self._recorder(gradient)
        self._is_derived = kernel is not None and not any(gradient)

    def retire(self, kernel: BaseKernel) -> Callback | None:
        """The operator is being replaced. Gives what records its gradient for plain calls."""
        name, given = self.operator.name(), self.gradient
        note_replacement(name)
        self._is_derived = False
        self._kernel, self.shared = None, NamedValues(None)  # PyTorch keeps this object for ever.
        self.gradient = Gradient(*(refusing_replaced(x, name, self._registered_at) for x in given))
        if not any(given):
            return None
        plain = _PlainCall(kernel, name, self.schema)
        return Differentiator(plain, self.schema, self.gradient, plain.guards, kernel).record

    def register(self, library: torch.library.Library) -> None:
        library.impl(self.operator, self.kernel, "Autograd", with_keyset=True)
        if self.schema.mutated:
            library.impl(self.operator, self._count_versions, "ADInplaceOrView", with_keyset=True)

    def kernel(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        args = self.schema.complete(args, kwargs)
        flat = self.schema.flatten(args)
        refuse_tangents(self.operator.name(), flat)
        if torch.is_grad_enabled() and self.needs_gradient(flat):
            return self._record(keys, args)
        return self.below(keys, args)

    def needs_gradient(self, flat: Sequence[Any]) -> bool:
        if self._is_derived and (mode := functional_mode()):
            flat = [*flat, *loan_to(mode, self.operator.name())[1]]
        return torch._C._any_requires_grad(*flat)

    def record(self, args: _Arguments) -> Any:
        """Serves a call that needs a gradient, and has come by the shortcut."""
        if not is_recording():
            return NotImplemented
        return self._record(None, self.schema.complete(args, {}))

    def below(self, keys: Any, args: _Arguments) -> Any:
        """Calls the operator with no regard to autograd."""
        with torch._C._AutoDispatchBelowAutograd():
            remaining = keys & torch._C._after_autograd_keyset
            return self.schema.call(self.operator.redispatch, args, remaining)

    def _count_versions(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        args = self.schema.complete(args, kwargs)
        torch.autograd.graph.increment_version(self.schema.written(args))
        with torch._C._AutoDispatchBelowADInplaceOrView():
            remaining = keys & torch._C._after_ADInplaceOrView_keyset
            return self.schema.call(self.operator.redispatch, args, remaining)

    def _record(self, keys: Any, args: _Arguments) -> Any:
        if (kernel := self._kernel) is None:
            return self._formula(keys, args)
        if self._is_derived and is_unobserved(self.schema.flatten(args)):
            return call_plainly(kernel, self.schema, args)
        formula = self._record_derived if self._is_derived else self._formula
        if not (captured := kernel._runner.named.guards().tensors):
            return formula(keys, args)
        with recording_writes(kernel._runner.source, args, captured):
            return formula(keys, args)

    def _record_derived(self, keys: Any, args: _Arguments) -> Any:
        assert self._kernel is not None
        return call_observed(self._kernel, self.operator, self.schema, args)

    def _recorder(self, gradient: Gradient) -> Callable[[Any, _Arguments], Any]:
        if (differentiable := gradient.differentiable) is not None:
            return lambda keys, args: self.schema.call(differentiable, args)
        if self.schema.mutated:
            return self._refuse_mutation
        if not self.schema.results:
            return lambda keys, args: self.schema.call(self.operator, detached(args))
        kind = _ReferenceFormula if gradient.reference else _Formula
        return (_GivenFormula if gradient.backward else kind)(self).apply

    def _refuse_mutation(self, *_: Any) -> NoReturn:
        raise Refusal(
            f"{self.operator.name()} writes to an argument, so it has no gradient. Call it under "
            "torch.no_grad(), or detach its inputs.",
            *self.place,
        ).error()


class _PlainCall:
    """Stands for the operator that a kernel once had."""

    def __init__(self, kernel: BaseKernel, name: str, schema: Schema) -> None:
        self.guards = PythonGuards()
        self._kernel, self._name, self._schema = kernel, name, schema

    def name(self) -> str:
        return self._name

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        args = self._schema.complete(args, kwargs)
        return self._schema.pack(*recording_captured(self._run, args))

    def _run(self, args: _Arguments) -> tuple[list[torch.Tensor], str]:
        result, _, guards = self._kernel._runner.call_for_operator(args)
        self.guards.clear()
        self.guards.include(guards, only_state=False)
        return self._schema.unpack(result)


@dataclass
class _Nesting:
    """Where the tensors of a call stand. Autograd sees none that is in a list."""

    keys: Any
    lengths: Lengths
    outline: str = ""


_FLAT = _Nesting(None, {})


class _Formula:
    """One level of autograd, as a built-in operator has. Its last input has the dispatch keys.

    This one's backward pass raises: it is for an operator with no kernel to derive one from.
    """

    def __init__(self, owner: Differentiator) -> None:
        self.operator = owner.operator
        self.schema = owner.schema
        self.owner = owner
        name = owner.operator.name().replace("::", "_")  # It shows in `grad_fn` and the profiler.
        self._is_nested = bool(self.schema.tensor_lists) or self.schema.has_outline
        forward = self._forward_nested if self._is_nested else self.forward
        methods = {"forward": staticmethod(forward), "backward": staticmethod(self.backward)}
        self._function: Any = type(name, (torch.autograd.function._SingleLevelFunction,), methods)

    @property
    def given(self) -> Any:
        return self.owner.gradient

    def apply(self, keys: Any, args: _Arguments) -> Any:
        if not self._is_nested:
            return self._apply(keys, args, keys)
        nesting = _Nesting(keys, self.schema.lengths(args))
        tensors = self._apply(keys, self.schema.flatten(args), nesting)
        return self.schema.pack(tensors, nesting.outline)

    def _apply(self, keys: Any, args: Sequence[Any], last: Any) -> Any:
        if keys is not None and torch._C._are_functorch_transforms_active():
            with torch._functorch.utils.enable_single_level_autograd_function():
                return self._function.apply(*args, last)
        histories: list[torch.Tensor] = []
        token = captured_histories.set(histories)
        try:
            result = self._function.apply(*args, last)
        finally:
            captured_histories.reset(token)
        return with_histories(result, histories) if histories else result

    def _forward_nested(self, ctx: Any, *inputs: Any) -> tuple[torch.Tensor, ...]:
        nesting = ctx._tile_nesting = inputs[-1]
        result = self.forward(ctx, *self.schema.nest(inputs[:-1], nesting.lengths), nesting.keys)
        tensors, nesting.outline = self.schema.unpack(result)
        return tuple(tensors)

    def nesting(self, ctx: Any) -> _Nesting:
        return ctx._tile_nesting if self._is_nested else _FLAT

    def forward(self, ctx: Any, *inputs: Any) -> Any:
        args, keys = inputs[:-1], inputs[-1]
        if keys is None:  # Gradients are off in here, so this too takes the shortcut.
            result = self.schema.call(self.operator, args)
        elif not torch._C._are_functorch_transforms_active():
            result = self.owner.below(keys, args)
        else:
            # The transforms further out have their own graphs to record.
            with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True):
                result = self.owner.below(keys, args)
        self.save(ctx, args, result)
        return result

    def save(self, ctx: Any, args: _Arguments, result: Any) -> None:
        note_inputs(ctx, self.schema.flatten(args))
        ctx.set_materialize_grads(False)

    def backward(self, ctx: Any, *gradients: torch.Tensor) -> tuple[Any, ...]:
        return missing_gradients(
            Refusal(f"{self.operator.name()} has no gradient."), ctx, gradients
        )


class _GivenFormula(_Formula):
    def save(self, ctx: Any, args: _Arguments, result: Any) -> None:
        if (setup_context := self.given.setup_context) is None:
            return
        if len(args) == self.schema.positional:
            setup_context(ctx=ctx, inputs=args, output=result)
        else:
            inputs, keywords = self.schema.split(args)
            setup_context(ctx=ctx, inputs=inputs, keyword_only_inputs=keywords, output=result)

    def backward(self, ctx: Any, *gradients: torch.Tensor) -> tuple[Any, ...]:
        needed, count, nesting = ctx.needs_input_grad, self.schema.positional, self.nesting(ctx)
        lengths = nesting.lengths
        ctx.needs_input_grad = (self.schema.nest(needed, lengths) if lengths else needed)[:count]
        try:
            returned = self.given.backward(ctx, *self.schema.arrange(gradients, nesting.outline))
        finally:
            ctx.needs_input_grad = needed
        if lengths and self._is_of_one_list(returned, lengths):
            returned = (returned,)
        found = tuple(returned) if isinstance(returned, tuple | list) else (returned,)
        if len(found) <= max(self.schema.tensors) or any(x is not None for x in found[count:]):
            raise exc.InvalidAPIUsage(
                f"The `backward` of {self.operator.name()} returned {len(found)} value(s). It must "
                f"return a gradient or None for each of {', '.join(self.schema.names[:count])}."
            )
        if lengths:
            found = self._flat_gradients(found, lengths)
        return (*found, *[None] * len(needed))[: len(needed)]

    def _is_of_one_list(self, returned: Any, lengths: Lengths) -> bool:
        """The gradients of a first and only list need no tuple around them."""
        is_bare = isinstance(returned, list) and not any(map(is_sequence, returned))
        return is_bare and self.schema.tensors == [0] and len(returned) == lengths[0]

    def _flat_gradients(self, found: tuple[Any, ...], lengths: Lengths) -> tuple[Any, ...]:
        flat: list[Any] = []
        for i, each in enumerate(found):
            if i not in lengths or each is None:
                flat += [each] * lengths.get(i, 1)
            elif is_sequence(each) and len(each) == lengths[i]:
                flat += each
            else:
                raise exc.InvalidAPIUsage(
                    f"For `{self.schema.names[i]}`, the `backward` of {self.operator.name()} must "
                    f"return None, or a list of {lengths[i]} gradient(s)."
                )
        return tuple(flat)


class _ReferenceFormula(_Formula):
    """Saves only the inputs, and runs the reference in the backward pass."""

    def save(self, ctx: Any, args: _Arguments, result: Any) -> None:
        flat = self.schema.flatten(args)
        ctx.save_for_backward(*(x if torch.is_tensor(x) else None for x in flat))
        ctx.others = [None if torch.is_tensor(x) else x for x in flat]
        ctx.checks = [each.snapshot() for each in (self.owner.guards, self.owner.shared.guards())]
        ctx.shapes = [tuple(x.shape) for x in self.schema.unpack(result)[0]]
        ctx.set_materialize_grads(False)  # Zeros times an infinite derivative would be NaN.

    def backward(self, ctx: Any, *gradients: torch.Tensor) -> tuple[Any, ...]:
        if not all(holds() for holds in ctx.checks):
            raise self._refusal(
                "would not see what the kernel saw: a global, an attribute or a captured value has "
                "changed since the forward pass. Pass it as an argument."
            ).error()
        args = [other if x is None else x for x, other in zip(ctx.saved_tensors, ctx.others)]
        wanted = [i for i, is_needed in enumerate(ctx.needs_input_grad) if is_needed]
        floats = [i for i, x in enumerate(gradients) if x is not None and x.is_floating_point()]
        if not floats:
            return (None,) * len(ctx.needs_input_grad)
        unused: set[int] = set()

        def reference(*inputs: torch.Tensor) -> list[torch.Tensor]:
            given = dict(zip(wanted, inputs, strict=True))
            flat = [given.get(i, x) for i, x in enumerate(args)]
            passed = self.schema.nest(flat, self.nesting(ctx).lengths)
            results = self.schema.unpack(self.schema.call(self.given.reference, passed))[0]
            self._check_shapes(results, ctx.shapes)
            history = _history_of([results[i] for i in floats])
            unused.update(i for i, x in given.items() if get_gradient_edge(x).node not in history)
            return [results[i].to(gradients[i].dtype) for i in floats]

        with autocast_off():
            with Draws() as draws:
                pull_back = torch.func.vjp(reference, *(args[i] for i in wanted))[1]
            if draws.has_drawn:
                note_inputs(ctx, args)
                cause = (
                    "draws random numbers, which are not those of the kernel. Give register_op a "
                    "`backward`, or pass the numbers or their seed as an argument."
                )
                return missing_gradients(self._refusal(cause), ctx, gradients)
            found = dict(zip(wanted, pull_back([gradients[i] for i in floats]), strict=True))
        return tuple(None if i in unused else found.get(i) for i in range(len(args) + 1))

    def _refusal(self, cause: str) -> Refusal:
        place = line_of(self.given.reference)
        return Refusal(f"{self.operator.name()} has no gradient. Its reference {cause}", *place)

    def _check_shapes(self, results: list[Any], wanted: list[tuple[int, ...]]) -> None:
        if (found := [tuple(x.shape) for x in results]) != wanted:
            raise exc.InvalidAPIUsage(
                f"The reference of {self.operator.name()} returned the shapes {found}, but the "
                f"kernel returned {wanted}."
            )


def _history_of(tensors: list[torch.Tensor]) -> set[Any]:
    """The nodes that their gradients would reach."""
    reached: set[Any] = set()
    pending: list[Any] = [get_gradient_edge(x).node for x in tensors if x.requires_grad]
    while pending:
        if (node := pending.pop()) is not None and node not in reached:
            reached.add(node)
            pending += (earlier for earlier, _ in node.next_functions)
    return reached
