"""Functionalizes the calls that a schema cannot describe.

Functionalization gives an operator a copy of each tensor that it writes, and puts off the graph's
own writes to its inputs until the end. That goes wrong in two cases:

- Arguments overlap. `shift(x[1:], x[:-1])` would read one tensor and write another.
- The kernel captures a tensor. It would read the real one, which lacks the graph's writes so far.

Such a call becomes that of a private operator, the relay. It takes `x` once, as written, and the
graph's value of each captured tensor. It makes the views again, and calls the operator.

The relay also takes over a call with a float that changes (see `floats`), and one that both writes
and returns a list or what may be None, which PyTorch cannot functionalize.
"""

from __future__ import annotations

import contextlib
import functools
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._C._dynamo.guards import compute_overlapping_tensors
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.utils._python_dispatch import _disable_current_modes

from ... import exc
from ..._base.sequences import as_list
from ..._base.tensors import byte_range_of
from ..._dispatch.private import PRIVATE, define_private
from ..._dispatch.protection import memory_of, written_by
from ..._frontend.objects.structure import find_items, map_items
from ..._frontend.objects.walk import Place
from ..._frontend.syntax.mentions import Effects
from .floats import depends_on_floats, evaluate, fixed, formula_of, settled
from .operators import Definition, define_graph_operator, define_on_demand, definitions

# Compiled graphs refer to these by number, so they stay.
lent_places: list[Sequence[Place]] = []
named_places: dict[str, Sequence[Place]] = {}  # Those of plain calls, by their texts.

_LOAN = "(str operator, int places, Tensor[] tensors, int[] written) -> ()"
# Dynamo puts this before the call of an operator that captures tensors.
lend = define_private("lend", _LOAN, lambda *_: None)


def _note_loan(mode: Any, _: Any, types: Any, args: Any, kwargs: Any) -> None:
    vars(mode).setdefault("_tile_loans", {})[args[0]] = args[1:]


torch.library.register_torch_dispatch(lend, FunctionalTensorMode, _note_loan, lib=PRIVATE)


def loan_to(mode: Any, operator: str) -> tuple[int, Sequence[torch.Tensor], Sequence[int]]:
    """The number of the places that it captures, the graph's values of them, and the written."""
    return vars(mode).get("_tile_loans", {}).get(operator, (0, [], []))


def places_at(key: int | str) -> Sequence[Place]:
    return named_places[key] if isinstance(key, str) else lent_places[key]


def register_relay(overload: Any, library: torch.library.Library) -> None:
    torch.library.register_torch_dispatch(
        overload, FunctionalTensorMode, _functionalize, lib=library
    )


def _relay_for(writes: bool, result_count: int, effects: Effects, has_floats: bool) -> Any:
    return define_graph_operator("relay", _run, writes, result_count, effects, None, has_floats)


define_on_demand("relay", _relay_for)


def _functionalize(mode: Any, overload: Any, types: Any, args: Any, kwargs: Any) -> Any:
    result = relayed(mode, overload, *map_items((args, kwargs), settled))
    if result is NotImplemented:
        return mode.__torch_dispatch__(overload, types, *map_items((args, kwargs), fixed))
    return result


def relayed(mode: Any, overload: Any, args: Any, kwargs: Any) -> Any:
    """The result of the call, or NotImplemented if PyTorch can functionalize it as it is."""
    definition = definitions[overload.name()]
    tensors = find_items([args, kwargs], torch.Tensor)
    written = find_items(written_by(overload, args, kwargs), torch.Tensor)
    places, lent, lent_written = loan_to(mode, overload.name())
    if not all(isinstance(x, FunctionalTensor) for x in tensors):
        return NotImplemented
    call = Encoder([*tensors, *lent], [*written, *(lent[i] for i in lent_written)])
    has_floats = bool(find_items([args, kwargs], torch.SymFloat))
    has_outline = definition.schema is not None and definition.schema.has_outline
    is_refused = has_outline and overload._schema.is_mutable
    if not (call.has_overlap or lent or has_floats or is_refused):
        return NotImplemented
    made, outline = unpack_result(definition, on_stand_ins(overload, args, kwargs))
    if has_floats and depends_on_floats(made):
        return relayed(mode, overload, *map_items((args, kwargs), fixed))
    with mode:
        parts = [call.encode(x) for x in (args, list(kwargs.values()), lent)]
        text = json.dumps([overload.name(), list(kwargs), places, lent_written, *parts])
        reads, writes, ints = (list(x) for x in (call.reads, call.writes, call.ints))
        sample = reads[0] if reads and definition.effects.is_random else None
        relay = _relay_for(bool(writes), len(made), definition.effects, has_floats)
        result = relay(text, sample, reads, writes, ints, None)
    return definition.schema.pack(as_list(result), outline) if definition.schema else result


def unpack_result(definition: Definition, result: Any) -> tuple[list[torch.Tensor], str]:
    return definition.schema.unpack(result) if definition.schema else (as_list(result), "")


def on_stand_ins(overload: Any, args: Any, kwargs: Any) -> Any:
    """The result on fake tensors that are in no graph. The host code adds its guards."""
    fake_mode = torch._guards.active_fake_mode()

    def stand_in(x: Any) -> Any:
        if not torch.is_tensor(x):
            return x
        device = x.device if fake_mode else "meta"
        return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device)

    with _disable_current_modes(), fake_mode or contextlib.nullcontext():
        args, kwargs = map_items((args, kwargs), stand_in)
        return overload(*args, **kwargs)


class _Items(list[Any]):
    """Holds each object once."""

    def __init__(self) -> None:
        self._places: dict[int, int] = {}

    def place_of(self, item: Any) -> int:
        if id(item) not in self._places:
            self._places[id(item)] = len(self)
            self.append(item)
        return self._places[id(item)]


class Encoder:
    """Sorts the arguments into those of the relay, and a description of how to rebuild them."""

    def __init__(self, tensors: list[torch.Tensor], written: list[torch.Tensor]) -> None:
        self.reads, self.writes, self.ints = _Items(), _Items(), _Items()
        self.has_overlap = False
        self._holders: dict[int, torch.Tensor] = {id(x): x for x in written}
        groups = defaultdict(list)
        for x in tensors:
            groups[memory_of(x)].append(x)
        for memory, count in Counter(map(memory_of, written)).items():
            if len(group := groups[memory]) > count or _may_overlap(group):
                self.has_overlap = True
                holder = _holder_of(group)
                self._holders |= {id(x): holder for x in (holder, *group)}

    def encode(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(self.encode, value))
        if isinstance(value, torch.SymInt):
            return {"ints": self.ints.place_of(value)}
        if isinstance(value, torch.SymFloat):
            return {"float": formula_of(value, self.encode)}
        if isinstance(value, torch.dtype | torch.device):
            return {type(value).__name__: str(value).removeprefix("torch.")}
        if not torch.is_tensor(value):
            return value
        if (holder := self._holders.get(id(value))) is None:
            return {"reads": self.reads.place_of(value)}
        if holder is value:
            return {"writes": self.writes.place_of(value)}
        geometry = value.shape, value.stride(), _start_of(value) - _start_of(holder)
        return {"view": self.encode([holder, value.dtype, *geometry])}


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


def decoder(reads: Any, writes: Any, ints: Any, is_fake: bool) -> Callable[[Any], Any]:
    def decode(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(decode, value))
        if not isinstance(value, dict):
            return value
        [(kind, content)] = value.items()
        if kind == "view":
            return _view_of(*decode(content))
        if kind == "float":
            return evaluate(content, decode, is_fake)
        if kind in ("dtype", "device"):
            return getattr(torch, content) if kind == "dtype" else torch.device(content)
        return {"reads": reads, "writes": writes, "ints": ints}[kind][content]

    return decode


def _run(is_fake: bool, text: str, _: Any, reads: Any, writes: Any, ints: Any, floats: Any) -> Any:
    name, keywords, places, lent_written, *parts = _parse(text)
    args, values, lent = decoder(reads, writes, ints, is_fake)(parts)
    with standing_in(lent_places[places] if lent and not is_fake else (), lent, lent_written):
        result = definitions[name].overload(*args, **dict(zip(keywords, values, strict=True)))
    made = unpack_result(definitions[name], result)[0]
    return tuple(made) if len(made) > 1 else next(iter(made), None)


_parse = functools.lru_cache(maxsize=1024)(json.loads)


def _view_of(
    holder: torch.Tensor, wanted: torch.dtype, sizes: Any, strides: Any, start: Any
) -> Any:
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
