"""What the two private operators do with real tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ... import exc
from ..._dispatch.protection import unshared
from .calls import Call
from .tapes import Tape, edges_of, with_autograd


def new_handle(like: Tensor) -> Tensor:
    return torch.empty(1, dtype=torch.uint8, device=like.device)


def run_recording(call: Call, tensors: Sequence[Tensor], ints: Any) -> list[Tensor]:
    """Gives the outputs, and then their handle."""
    own = call.own_tensors(tensors)
    tape = Tape(own)
    with call.lending(tensors), with_autograd():
        with tape.saving():
            outputs = call.run(tape.enter(tensors, call.wanted), ints)
        tape.outputs = edges_of(outputs)
        for place, x in zip(reversed(call.written), reversed(outputs)):
            if x.requires_grad and place in call.steady and place not in call.wanted:
                raise exc.InvalidAPIUsage(
                    f"What {call.operator} writes has come to need a gradient since it was "
                    "traced. Call torch.compiler.reset()."
                )
        outputs = [x.detach() for x in outputs]
        if call.is_in_graph:
            tape.release([*(own.get(i, x) for i, x in enumerate(tensors)), *outputs])
    handle = new_handle(tensors[0])
    # Unlike a tensor's, a storage's attributes outlast `detach` and being saved.
    vars(handle.untyped_storage())["_tile_tape"] = tape
    return [*outputs, handle]


def run_derivative(call: Call, given: Sequence[Tensor], ints: Any) -> list[Tensor]:
    count, (wanted, used) = len(given) - call.extra_count, call.orders[-1]
    tensors, extras = given[:count], given[count:]
    tape = vars(extras[0].untyped_storage()).get("_tile_tape") if extras else None
    with with_autograd():
        if tape is None:
            found = _run_again(call, tensors, ints)
        else:
            with tape.regain([*tensors[: -len(used)], *extras[1:]]):
                outputs = [tape.outputs[i] for i in used]
                found = tape.pull_back(outputs, tensors[-len(used) :], wanted, False)
    return unshared(map(_laid_out, found, (tensors[i] for i in wanted)), given)


def _run_again(call: Call, tensors: Sequence[Tensor], ints: Any) -> list[Tensor | None]:
    """For a higher derivative, for each sample of `vmap`, and if a hook has copied the handle."""
    if call.definition.effects.is_random:
        raise exc.UnsupportedOperation(
            f"Here {call.operator} has no gradient, since it would have to draw its random numbers "
            "again. Pass a seed as an argument, and use hl.rand."
        )
    tape = Tape(call.own_tensors(tensors))
    entered = tape.enter(tensors, sorted({i for wanted, _ in call.orders for i in wanted}))
    start = len(tensors) - sum(len(used) for _, used in call.orders)
    with call.lending(tensors), tape.saving():
        outputs: list[Any] = call.run(entered[:start], ints)
        for order, (wanted, used) in enumerate(call.orders, 1):
            edges = [None if outputs[i] is None else edges_of([outputs[i]])[0] for i in used]
            gradients, start = entered[start : start + len(used)], start + len(used)
            outputs = tape.pull_back(edges, gradients, wanted, order < len(call.orders))
    return outputs


def _laid_out(gradient: Tensor | None, x: Tensor) -> Tensor:
    """As `empty_like` lays it out, which is what a graph expects."""
    if gradient is None:
        return torch.zeros_like(x)
    strides = x.stride() if x.is_contiguous() else torch.empty_like(x, device="meta").stride()
    if gradient.stride() == strides and gradient.storage_offset() == 0:
        return gradient.detach()
    return torch.empty_like(x).copy_(gradient.detach())
