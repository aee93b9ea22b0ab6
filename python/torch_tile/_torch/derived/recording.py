"""Turns a call that needs a gradient into one of the private operator that records it."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import _SetExcludeDispatchKeyGuard
from torch._C._dynamo.guards import compute_overlapping_tensors
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack

from ..._base.sequences import as_list
from ..._base.tensors import unwrapped_tensor
from ..._dispatch.no_gradient import is_making_a_graph
from ..._dispatch.protection import memory_of
from ..._frontend.objects.structure import find_items, map_items
from ..._runtime.base_kernel import BaseKernel
from ..compile.fakes import Example
from ..compile.floats import depends_on_floats, fixed, settled
from ..compile.operators import definitions
from ..compile.relay import Encoder, on_stand_ins, unpack_result
from .calls import Call
from .operators import record_operator

_PLAIN_TENSORS = (Tensor, torch.nn.Parameter)
_SNAPSHOT = torch._C.DispatchKey.PythonTLSSnapshot  # A mode needs it, and a transform turns it off.


class Captured(NamedTuple):
    tensors: Sequence[Tensor] = ()
    places: int | str | None = None  # As for a `Call`.
    is_written: bool = False


def is_unobserved(values: Sequence[Any]) -> bool:
    """Whether only autograd has a say in a call with these, so that a plain call can serve it."""
    if torch._C._len_torch_dispatch_stack() or torch._C._are_functorch_transforms_active():
        return False
    for x in values:
        if type(x) not in _PLAIN_TENSORS:
            if getattr(x, "_python_dispatch", False):
                return False
        elif x.is_meta:  # Its plain call runs only the host code.
            return False
    return True


def obstacle_to(tensors: Sequence[Tensor], written: Sequence[Tensor], captured: Captured) -> str:
    """Why the call cannot write to copies, if it cannot."""
    if captured.is_written:
        return "In a graph, it may not write to a captured tensor. Pass that as an argument."
    held = list(map(unwrapped_tensor, {id(x): x for x in tensors}.values())) if written else []
    for x in map(unwrapped_tensor, written):
        others = (each for each in held if each is not x and memory_of(each) == memory_of(x))
        if any(each.dtype != x.dtype or compute_overlapping_tensors([x, each]) for each in others):
            return "It writes to an argument that shares memory with another. Pass a copy of one."
    return ""


def steady_writes(kernel: BaseKernel, args: tuple[Any, ...], tensors: Sequence[Tensor]) -> set[int]:
    """The ids of those that get no new history, such as running statistics.

    `tensors` are those of the arguments. A graph has to know this before the call has run.
    """
    if not is_making_a_graph() or torch._C._are_functorch_transforms_active():
        return set()
    places = Example(kernel, args).steady_writes([x.requires_grad for x in tensors])
    return {id(x) for i, x in enumerate(tensors) if i in places}


def recorded(
    operator: Any,
    args: tuple[Any, ...],
    written: Sequence[Tensor],
    captured: Captured,
    steady: Container[int],
    unused: Container[int] = (),
) -> Any:
    """Gives what the operator does. `unused` has the ids of tensors that get no gradient."""
    definition = definitions[operator.name()]
    schema, args = definition.schema, map_items(args, settled)
    count, outline = len(operator._schema.returns), ""
    if (schema and schema.has_outline) or find_items(args, torch.SymFloat):
        with temporarily_clear_interpreter_stack(), _SetExcludeDispatchKeyGuard(_SNAPSHOT, False):
            result = on_stand_ins(operator, *(schema.split(args) if schema else (args, {})))
        made, outline = unpack_result(definition, result)
        count, args = len(made), map_items(args, fixed) if depends_on_floats(made) else args
    encoder = Encoder([], [])
    arguments, place_of = encoder.encode(args), encoder.reads.place_of
    targets = {place_of(x): x for x in written}
    lent = list(map(place_of, captured.tensors))
    call = Call(operator.name(), arguments, [*targets], lent, captured.places, is_making_a_graph())
    call = call._replace(steady=[i for i, x in targets.items() if id(x) in steady])
    tensors = [
        x.clone() if i in targets else x.detach() if id(x) in unused else x
        for i, x in enumerate(encoder.reads)
    ]
    record = record_operator(count + len(targets) + 1, definition.effects)
    sample = tensors[0] if definition.effects.is_random else None
    outputs = as_list(record(call.text, sample, tensors, [], list(encoder.ints), None))
    for target, value in zip(targets.values(), outputs[count:]):
        with torch.set_grad_enabled(id(target) not in steady):
            target.copy_(value)
    results = outputs[:count]
    if schema:
        return schema.pack(results, outline)
    return tuple(results) if count > 1 else next(iter(results), None)
