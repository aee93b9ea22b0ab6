"""The operator that records a call and the one that differentiates it, as PyTorch sees them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes, _get_current_dispatch_mode_stack

from ... import exc
from ..._base.sequences import as_list
from ..._dispatch.no_gradient import is_making_a_graph, refuse_tangents
from ..._dispatch.private import PRIVATE
from ..._frontend.syntax.mentions import Effects
from ..compile.operators import define_graph_operator, define_on_demand, definitions
from .calls import Call, parse
from .running import new_handle, run_derivative, run_recording


@functools.cache
def record_operator(count: int, effects: Effects) -> Any:
    """A CUDA graph cannot hold it, since it would not know of the memory that a handle owns."""
    operator = define_graph_operator("record", _record, False, count, effects, _differentiate, True)
    PRIVATE.impl(operator, _record_batch, "FuncTorchBatched")
    return operator


@functools.cache
def _derivative_operator(count: int) -> Any:
    operator = define_graph_operator(
        "derivative", _derivative, False, count, Effects(), _differentiate, True
    )
    torch.library.register_vmap(operator, functools.partial(_in_a_loop, operator), lib=PRIVATE)
    return operator


define_on_demand("record", lambda _, count, effects, __: record_operator(count, effects))
define_on_demand("derivative", lambda _, count, *__: _derivative_operator(count))


def _packed(outputs: Sequence[Any]) -> Any:
    return tuple(outputs) if len(outputs) > 1 else outputs[0]


def _record(is_fake: bool, text: str, _: Any, tensors: Any, __: Any, ints: Any, ___: Any) -> Any:
    call = parse(text)
    if is_fake:
        return _packed(_without_tape(call, tensors, ints, True))
    return _packed(run_recording(call, tensors, ints))


def _without_tape(call: Call, tensors: Sequence[Tensor], ints: Any, is_fake: bool) -> list[Tensor]:
    outputs = call.run(tensors, ints, is_fake)
    with contextlib.nullcontext() if is_fake else _disable_current_modes():
        return [*outputs, new_handle(tensors[0])]


def _record_batch(text: str, _: Any, tensors: Any, __: Any, ints: Any, ___: Any) -> Any:
    """The operator has a rule of its own."""
    return _packed(_without_tape(parse(text), tensors, ints, is_making_a_graph()))


def _derivative(is_fake: bool, text: str, _: Any, given: Any, __: Any, ints: Any, ___: Any) -> Any:
    call = parse(text)
    if is_fake:
        return _packed([torch.empty_like(given[i]) for i in call.orders[-1][0]])
    return _packed(run_derivative(call, given, ints))


def _in_a_loop(operator: Any, info: Any, in_dims: Any, text: str, _: Any, *rest: Any) -> Any:
    pairs, wanted = list(zip(rest[0], in_dims[2], strict=True)), parse(text).orders[-1][0]

    def at(i: int) -> list[Tensor]:
        sample = [x if dim is None else x.select(dim, i) for x, dim in pairs]
        return as_list(operator(text, None, sample, *rest[1:]))

    def empty(x: Tensor, dim: int | None) -> Tensor:
        return x.new_empty([0, *(size for i, size in enumerate(x.shape) if i != dim)])

    columns = zip(*map(at, range(info.batch_size)), strict=True)
    found = list(map(torch.stack, columns)) or [empty(*pairs[i]) for i in wanted]
    return _packed(found), _packed([0] * len(found))


# ---- Autograd ----


def _differentiate(operator: Any, keys: Any, text: str, sample: Any, *rest: Any) -> Any:
    call, (tensors, _, ints, _) = parse(text), rest
    refuse_tangents(call.operator, tensors)
    wanted = [i for i, x in enumerate(tensors) if x.requires_grad and torch.is_grad_enabled()]
    if wanted and not call.orders:  # A transform further out may want others.
        call = call._replace(wanted=sorted({*call.wanted, *wanted}))
        text = call.text

    def below() -> list[Tensor]:
        with torch._C._AutoDispatchBelowAutograd():
            if not call.orders and _needs_the_operator(call, tensors):
                return _without_tape(call, tensors, ints, is_making_a_graph())
            remaining = keys & torch._C._after_autograd_keyset
            return as_list(operator.redispatch(remaining, text, sample, *rest))

    if not wanted:
        return _packed(below())
    with torch._functorch.utils.enable_single_level_autograd_function():
        return _packed(_Derived.apply(below, call, ints, *tensors))  # type: ignore[attr-defined]


def _needs_the_operator(call: Call, tensors: Sequence[Any]) -> bool:
    """Whether something must see it by name: a subclass, an export, or a mode such as a counter."""
    if any(x._python_dispatch and type(x) not in (FakeTensor, FunctionalTensor) for x in tensors):
        return True
    if call.is_in_graph:
        return torch.compiler.is_exporting()
    modes = _get_current_dispatch_mode_stack()
    has_mode = any(type(each).__module__ != "torch.utils.checkpoint" for each in modes)
    return has_mode and not call.definition.effects.is_random


@contextlib.contextmanager
def _for_outer_transforms() -> Iterator[None]:
    """They have their own graphs to record."""
    is_on = torch._C._are_functorch_transforms_active()
    with torch.set_grad_enabled(is_on), forward_ad._set_fwd_grad_enabled(is_on):
        yield


def _snapshot(x: Tensor) -> Tensor:
    """The value that it has now, whatever the graph later writes to it. It is no copy."""
    is_functional = isinstance(x, FunctionalTensor)
    return FunctionalTensor.to_functional(x.from_functional()) if is_functional else x  # type: ignore[attr-defined]


def _check_for(call: Call) -> Callable[[], bool]:
    """Tells whether running the call again would give the same."""
    definition = call.definition
    if call.is_in_graph or definition.kernel is None:
        return lambda: True
    holds = definition.kernel._runner.named.guards().snapshot()
    return lambda: definitions.get(call.operator) is definition and holds()


class _Derived(torch.autograd.function._SingleLevelFunction):
    """One level of autograd for either operator. Its backward pass is the next derivative."""

    @staticmethod
    def forward(ctx: Any, below: Any, call: Call, ints: Any, *given: Tensor) -> Any:
        with _for_outer_transforms():
            outputs = below()
        tensors, extras = given[: len(given) - call.extra_count], []
        if not call.orders:
            extras = [outputs[-1], *(map(_snapshot, outputs[:-1]) if call.is_in_graph else ())]
        ctx.save_for_backward(*tensors, *extras)
        ctx.set_materialize_grads(False)
        ctx.call, ctx.ints, ctx.count, ctx.is_unchanged = call, ints, len(tensors), _check_for(call)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
        call, count, needs, saved = ctx.call, ctx.count, ctx.needs_input_grad, ctx.saved_tensors
        wanted = [i for i in range(count) if needs[3 + i]]
        used = [i for i, x in enumerate(gradients) if x is not None]
        if not (wanted and used):
            return (None,) * len(needs)
        if not ctx.is_unchanged():
            raise exc.UnsupportedOperation(
                f"Here {call.operator} has no gradient, since it, a global, an attribute or a "
                "captured value has changed since the forward pass."
            )
        call = call._replace(orders=[*call.orders, (wanted, used)], extra_count=len(saved) - count)
        given = [*saved[:count], *(gradients[i] for i in used), *saved[count:]]
        made = _derivative_operator(len(wanted))(call.text, None, given, [], ctx.ints, None)
        found = dict(zip(wanted, as_list(made), strict=True))
        return (None, None, None, *map(found.get, range(len(needs) - 3)))
