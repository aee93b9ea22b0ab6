"""Functionalizes the calls that a schema cannot describe.

Functionalization gives an operator a copy of each tensor that it writes, and puts off the graph's
own writes to its inputs until the end. That goes wrong in two cases:

- Arguments overlap. `shift(x[1:], x[:-1])` would read one tensor and write another.
- The kernel captures a tensor. It would read the real one, which lacks the graph's writes so far.

Such a call becomes that of a private operator, the relay. It takes `x` once, as written, and the
graph's value of each captured tensor. It makes the views again, and calls the operator.
"""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._C._dynamo.guards import compute_overlapping_tensors
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode

from ... import exc
from ..._base.tensors import byte_range_of
from ..._dispatch.private import PRIVATE, define_private
from ..._dispatch.protection import shares_memory, written_by
from ..._frontend.objects.structure import find_items
from ..._frontend.objects.walk import Place
from ..._frontend.syntax.mentions import Effects
from .operators import define_graph_operator, definitions

# Compiled graphs refer to these by number, so they stay.
lent_places: list[Sequence[Place]] = []

_LOAN = "(str operator, int places, Tensor[] tensors, int[] written) -> ()"
# Dynamo puts this before the call of an operator that captures tensors.
lend = define_private("lend", _LOAN, lambda *_: None)


def _note_loan(mode: Any, _: Any, types: Any, args: Any, kwargs: Any) -> None:
    vars(mode).setdefault("_tile_loans", {})[args[0]] = args[1:]


torch.library.register_torch_dispatch(lend, FunctionalTensorMode, _note_loan, lib=PRIVATE)


def register_relay(overload: Any, library: torch.library.Library) -> None:
    if overload._schema.is_mutable:
        _relay_for(overload, True)  # A graph from AOTAutograd's cache may call it.
    torch.library.register_torch_dispatch(
        overload, FunctionalTensorMode, _functionalize, lib=library
    )


def _relay_for(overload: Any, writes: bool) -> Any:
    effects: Effects = definitions[overload.name()].effects
    return define_graph_operator("relay", _run, writes, len(overload._schema.returns), effects)


def _functionalize(mode: Any, overload: Any, types: Any, args: Any, kwargs: Any) -> Any:
    tensors = find_items([args, kwargs], torch.Tensor)
    written = find_items(written_by(overload, args, kwargs), torch.Tensor)
    places, lent, lent_written = vars(mode).get("_tile_loans", {}).get(overload.name(), (0, [], []))
    if not all(isinstance(x, FunctionalTensor) for x in tensors):
        return mode.__torch_dispatch__(overload, types, args, kwargs)
    call = _Call([*tensors, *lent], [*written, *(lent[i] for i in lent_written)])
    if not (call.has_overlap or lent):
        return mode.__torch_dispatch__(overload, types, args, kwargs)
    parts = [call.encode(x) for x in (args, list(kwargs.values()), lent)]
    text = json.dumps([overload.name(), list(kwargs), places, lent_written, *parts])
    sample = (
        call.reads[0] if call.reads and definitions[overload.name()].effects.is_random else None
    )
    with mode:
        relay = _relay_for(overload, bool(call.writes))
        return relay(text, sample, call.reads, call.writes, call.ints, [])


class _Call:
    """Sorts the arguments into those of the relay, and a description of how to rebuild them."""

    def __init__(self, tensors: list[torch.Tensor], written: list[torch.Tensor]) -> None:
        self.reads: list[torch.Tensor] = []
        self.writes: list[torch.Tensor] = []
        self.ints: list[Any] = []
        self.has_overlap = False
        self._holders: dict[int, torch.Tensor] = {id(x): x for x in written}
        for target in written:
            group = [x for x in tensors if shares_memory(x, [target])]
            if len(group) > sum(shares_memory(x, [target]) for x in written) or _may_overlap(group):
                self.has_overlap = True
                holder = _holder_of(group)
                self._holders |= {id(x): holder for x in (holder, *group)}

    def encode(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(self.encode, value))
        if isinstance(value, torch.SymInt):
            return {"ints": _place_in(self.ints, value)}
        if not torch.is_tensor(value):
            return value
        if (holder := self._holders.get(id(value))) is None:
            return {"reads": _place_in(self.reads, value)}
        if holder is value:
            return {"writes": _place_in(self.writes, value)}
        geometry = value.shape, value.stride(), _start_of(value) - _start_of(holder)
        return {"view": self.encode([holder, str(value.dtype).removeprefix("torch."), *geometry])}


def _place_in(items: list[Any], item: Any) -> int:
    if not any(item is each for each in items):
        items.append(item)
    return list(map(id, items)).index(id(item))


def _may_overlap(group: list[torch.Tensor]) -> bool:
    is_alike = len({(x.dtype, id(_base_of(x))) for x in group}) == 1
    return not is_alike or bool(compute_overlapping_tensors(group))


def _base_of(tensor: Any) -> Any:
    base = tensor._inference_mode_base if torch.is_inference_mode_enabled() else tensor._base
    return tensor if base is None else base


def _start_of(tensor: torch.Tensor) -> Any:
    return tensor.storage_offset() * tensor.itemsize


def _holder_of(group: list[torch.Tensor]) -> Any:
    """A tensor with every element of these. `detach` and a new dtype each hide the true base."""
    bases = list(map(_base_of, group))
    if all(each is bases[0] for each in bases):
        return bases[0]

    def holds(base: torch.Tensor, x: torch.Tensor) -> bool:
        outer, inner = byte_range_of(base), byte_range_of(x)
        is_inside = outer.start <= inner.start and inner.stop <= outer.stop
        is_dense = outer.stop - outer.start == base.numel() * base.itemsize
        return bool(
            is_inside and (is_dense or (x.shape, x.stride()) == (base.shape, base.stride()))
        )

    # Inductor cannot write through a view with another dtype, so the true base is tried first.
    for base in sorted(bases, key=lambda x: not torch._is_functional_tensor_base(x.elem)):
        if all(holds(base, x) for x in bases):
            return base
    raise exc.InvalidAPIUsage(
        "A kernel writes to a tensor that shares memory with another argument, and a graph cannot "
        "tell how. Detach the whole tensor, or change its dtype, before taking parts of it."
    )


def _run(is_fake: bool, text: str, _: Any, reads: Any, writes: Any, ints: Any, floats: Any) -> Any:
    def decode(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(decode, value))
        if not isinstance(value, dict):
            return value
        [(kind, content)] = value.items()
        if kind == "view":
            return _view_of(*decode(content))
        return {"reads": reads, "writes": writes, "ints": ints}[kind][content]

    name, keywords, places, lent_written, *parts = _parse(text)
    args, values, lent = decode(parts)
    with standing_in(lent_places[places] if lent and not is_fake else (), lent, lent_written):
        return definitions[name].overload(*args, **dict(zip(keywords, values, strict=True)))


_parse = functools.lru_cache(maxsize=1024)(json.loads)


def _view_of(holder: torch.Tensor, dtype: str, sizes: Any, strides: Any, start: Any) -> Any:
    wanted = getattr(torch, dtype)
    offset = (_start_of(holder) + start) // wanted.itemsize
    if wanted == holder.dtype:
        return holder.as_strided(sizes, strides, offset)
    return holder.new_empty(0, dtype=wanted).set_(holder.untyped_storage(), offset, sizes, strides)


@contextlib.contextmanager
def standing_in(
    places: Sequence[Place], values: Sequence[torch.Tensor], written: Sequence[int]
) -> Iterator[None]:
    """Meanwhile, each captured tensor holds the graph's value of it, if that is elsewhere."""
    pairs = ((i, place.read().data, values[i].data) for i, place in enumerate(places))
    moved = [(i, x, y, x.clone()) for i, x, y in pairs if x.data_ptr() != y.data_ptr()]
    for _, own, value, _ in moved:
        own.copy_(value)
    try:
        yield
    finally:
        for i, own, value, before in moved:
            if i in written:
                value.copy_(own)
            own.copy_(before)
