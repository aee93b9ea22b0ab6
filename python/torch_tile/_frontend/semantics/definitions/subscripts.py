"""Subscripts of device values, read and assigned to, with PyTorch's meaning."""

from __future__ import annotations

import functools
import operator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .... import exc
from ...._base.sequences import as_tuple
from ..rules import moves_no_lanes, spread_subscript
from . import lanes
from .lanes import is_run_time, is_tensor, kind_of, placed, positions, take
from .selections import Selection, masked_update
from .views import Step, view

_WHOLE = slice(None)


class _Range(NamedTuple):
    """What a slice or a tile takes of one dimension."""

    positions: Tensor
    step: Any
    limit: Any  # Positions from this one on are padding. None if there are none.


def subscript(x: Tensor, index: Any) -> Any:
    """`x[index]`, which is a view where it is one in PyTorch."""
    if any(map(_is_advanced, _entries(x, index))):
        return items(x, index)
    return view(x, step_of(index))


def step_of(index: Any) -> Step:
    adds_dims = moves_no_lanes(index) and any(entry is None for entry in as_tuple(index))
    return Step(lambda x: items(x, index), lambda x, value: with_items(x, index, value), adds_dims)


def items(x: Tensor, index: Any) -> Any:
    entries = _entries(x, index)
    if masked := _without_mask(x, entries):
        return Selection(items(x, masked.entries).clone(), masked.mask.clone())
    for dim, entry in _from_last(entries):
        if entry is None:
            x = x.unsqueeze(dim)
        elif _is_number(entry):
            x = take(x, dim, _checked(x, dim, entry))
        elif not _is_advanced(entry) and (found := _range(x, dim, entry)):
            x = _take_range(x, dim, found)
    if advanced := _advanced(x, entries):
        return take(x.permute(advanced.order), advanced.dim, *advanced.indices)
    return x


def with_items(x: Tensor, index: Any, value: Any, *, accumulate: bool = False) -> Tensor:
    """What `x` holds after `x[index] = value`. Where indices repeat, the last one counts."""
    entries = _entries(x, index)
    if any(map(_has_run_time_bound, entries)) and _is_number(value):
        whole = tuple(_WHOLE if _has_run_time_bound(entry) else entry for entry in entries)
        new = with_items(x, whole, value, accumulate=accumulate)
        for dim, entry in _from_last(entries):
            if _has_run_time_bound(entry):
                new = torch.where(placed(_is_between(x, dim, entry), dim, x.ndim), new, x)
        return new
    if masked := _without_mask(x, entries):
        old = items(x, masked.entries)
        new = masked_update(old, masked.mask, masked.dims, value, accumulate)
        return with_items(x, masked.entries, new)
    if isinstance(value, Selection):
        value.refuse()
    value = lanes.parameter(value) if is_tensor(value) else value
    if not any(map(_is_advanced, entries)):
        old = items(x, entries)
        return _with_box(x, entries, lanes.fit(old + value if accumulate else value, old))
    box = tuple(_WHOLE if _is_advanced(entry) else entry for entry in entries)
    old = items(x, box)
    advanced = _advanced(old, entries)
    assert advanced
    moved = old.permute(advanced.order)
    value = lanes.fit(value, take(moved, advanced.dim, *advanced.indices))
    new = _with_indexed(moved, advanced.dim, advanced.indices, value, accumulate)
    return _with_box(x, box, new.permute([advanced.order.index(i) for i in range(old.ndim)]))


# ---- Reading a subscript ----


def _is_advanced(entry: Any) -> bool:
    return is_tensor(entry) and (entry.ndim > 0 or entry.dtype is torch.bool)


def _is_number(entry: Any) -> bool:
    return issubclass(kind_of(entry), int | float | Tensor) and not _is_advanced(entry)


def _is_mask(entry: Any) -> bool:
    return is_tensor(entry) and entry.dtype is torch.bool


def _has_run_time_bound(entry: Any) -> bool:
    is_dense = isinstance(entry, slice) and entry.step is None
    return is_dense and (is_run_time(entry.start) or is_run_time(entry.stop))


def _width(entry: Any) -> int:
    """How many dimensions it indexes."""
    return 0 if entry is None else entry.ndim if _is_mask(entry) else 1


def _entries(x: Tensor, index: Any) -> tuple[Any, ...]:
    def read(entry: Any) -> Any:
        if is_tensor(entry) and entry.dtype is torch.uint8:
            raise exc.InvalidIndexingType(
                "PyTorch takes a subscript of uint8 for a mask. Convert it with .long() or .bool()."
            )
        if is_tensor(entry):
            return lanes.parameter(entry)
        if kind_of(entry) is list and entry and all(map(_is_number, entry)):
            dtype = torch.bool if kind_of(entry[0]) is bool else torch.int64
            return torch.stack([lanes.as_tensor(each, dtype) for each in entry])
        return entry

    entries = tuple(map(read, index if isinstance(index, tuple) else (index,)))
    return tuple(spread_subscript(entries, x.ndim, width=_width))


def _from_last(entries: tuple[Any, ...]) -> list[tuple[int, Any]]:
    """Each entry with its dimension, in the order in which none moves a later one's."""
    dims = [sum(map(_width, entries[:i])) for i in range(len(entries))]
    return list(zip(dims, entries, strict=True))[::-1]


def _checked(x: Tensor, dim: int, index: Any) -> Tensor:
    """The position that a number or each lane of a tensor names."""
    if kind_of(index) in (float, bool):
        raise exc.InvalidIndexingType(f"An index cannot be a {kind_of(index).__name__}.")
    count = lanes.live_count(x, dim, "A subscript")
    if not is_run_time(index) and not is_run_time(count):
        if not -count <= index < count:
            raise exc.IndexOutOfBounds(
                f"Index {int(index)} is out of bounds for dimension {dim} of the value, which has "
                f"size {int(count)}."
            )
        return lanes.as_tensor(index + count if index < 0 else index, torch.int32)
    index = index if is_tensor(index) else lanes.as_tensor(index, torch.int64)
    lanes.check_index(index, -count, count, dim, "the value")
    index = index.int()
    return torch.where(index < 0, index + count, index)


def _is_negative(bound: Any) -> bool:
    return bound is not None and not is_run_time(bound) and bool(bound < 0)


def _range(x: Tensor, dim: int, entry: Any) -> _Range | None:
    if (found := lanes.span(x, dim, entry)) is None:
        return None
    at, is_inside = found
    start, stop, step = (
        (entry.start, entry.stop, entry.step or 1) if isinstance(entry, slice) else (0, None, 1)
    )
    count = lanes.live_count(x, dim, "A slice")
    if is_inside and not is_run_time(count):
        return _Range(at, step, None)
    if _is_negative(start):  # The end that it counts from is that of the live lanes.
        if stop is not None and not _is_negative(stop):
            lanes.length(x, dim, "This slice")
        at = at - _first(at) + lanes.larger(count + start, 0)
    lanes.check_index(at, 0, 2**31 - 1, dim, "the value")
    limit = count + stop if stop is not None and _is_negative(stop) else count
    return _Range(lanes.cut(at, (limit - _first(at) + step - 1) // step), step, limit)


def _is_between(x: Tensor, dim: int, entry: slice) -> Tensor:
    """Which positions a slice takes. This needs no length."""
    at, count = positions(x, dim), lanes.live_count(x, dim, "A slice")

    def position(bound: Any) -> Any:
        is_real = bound.is_floating_point() if is_tensor(bound) else kind_of(bound) is float
        if is_real or not _is_number(bound):
            raise exc.InvalidIndexingType("The bounds of a slice must be integers.")
        return bound + count * (bound < 0)

    start = 0 if entry.start is None else position(entry.start)
    return (at >= start) & (at < (count if entry.stop is None else position(entry.stop)))


def _first(at: Tensor) -> Tensor:
    return take(at, 0, lanes.as_tensor(0, torch.int32))


class _Masked(NamedTuple):
    entries: tuple[Any, ...]  # With a `:` for each dimension of the mask.
    mask: Tensor  # In the rank of what those give.
    dims: range  # Its own among them.


def _without_mask(x: Tensor, entries: tuple[Any, ...]) -> _Masked | None:
    place = next((i for i, entry in enumerate(entries) if _is_mask(entry)), None)
    if place is None:
        return None
    if sum(map(_is_advanced, entries)) > 1:
        raise exc.DataDependentOutputShapeNotSupported(
            "A bool tensor cannot share a subscript with another tensor. Use torch.where."
        )
    mask, first = entries[place], sum(not _is_number(entry) for entry in entries[:place])
    rest = (*entries[:place], *[_WHOLE] * mask.ndim, *entries[place + 1 :])
    rank = sum(not _is_number(entry) for entry in rest)
    return _Masked(rest, placed(mask, first, rank), range(first, first + mask.ndim))


class _Advanced(NamedTuple):
    order: list[int]  # A permutation that makes the indexed dimensions neighbours,
    dim: int  # from this one on.
    indices: list[Tensor]


def _advanced(x: Tensor, entries: tuple[Any, ...]) -> _Advanced | None:
    """`x` is what the entries but for the tensors give."""
    kept = [entry for entry in entries if not _is_number(entry)]
    dims = [dim for dim, entry in enumerate(kept) if _is_advanced(entry)]
    if not dims:
        return None
    indices = list(torch.broadcast_tensors(*(_checked(x, dim, kept[dim]) for dim in dims)))
    if dims[-1] - dims[0] < len(dims):
        return _Advanced(list(range(x.ndim)), dims[0], indices)
    return _Advanced(dims + [dim for dim in range(x.ndim) if dim not in dims], 0, indices)


# ---- Moving the lanes ----


def _take_range(x: Tensor, dim: int, found: _Range) -> Tensor:
    taken = take(x, dim, found.positions)
    if found.limit is None:
        return taken
    is_live = placed(found.positions < found.limit, dim, x.ndim)
    return torch.where(is_live, taken, lanes.as_tensor(0, x.dtype))


def _with_box(x: Tensor, entries: tuple[Any, ...], value: Tensor) -> Tensor:
    """`value` has the shape of `x[entries]`, which hold no tensors."""
    tests = []
    for dim, entry in reversed(_from_last(entries)):
        if entry is None:
            value = value.squeeze(dim)
        elif _is_number(entry):
            value = value.unsqueeze(dim)
            tests.append(placed(positions(x, dim) == _checked(x, dim, entry), dim, x.ndim))
        elif found := _range(x, dim, entry):
            offset = positions(x, dim) - _first(found.positions)
            count = lanes.live_count(found.positions, 0, "A slice")
            is_hit = (offset >= 0) & (offset < count * found.step) & (offset % found.step == 0)
            tests.append(placed(is_hit, dim, x.ndim))
            value = take(value, dim, offset // found.step)
    if not tests:
        return lanes.fit(value, x)
    return torch.where(functools.reduce(operator.and_, tests), value, x)


def _with_indexed(
    x: Tensor, dim: int, indices: list[Tensor], value: Tensor, accumulate: bool
) -> Tensor:
    """Compares each position of the indexed dimensions with each lane of the indices."""
    count, rank = len(indices), len(indices) + indices[0].ndim
    tests = (
        placed(positions(x, dim + i), i, rank) == placed(index, count, rank)
        for i, index in enumerate(indices)
    )
    is_hit, own = functools.reduce(operator.and_, tests), list(range(count, rank))
    if accumulate:
        terms = lanes.widen(value)[(_WHOLE,) * dim + (None,) * count]
        terms = torch.where(placed(is_hit, dim, terms.ndim), terms, 0)
        return (x + terms.sum([dim + each for each in own])).to(x.dtype)
    winners = []
    for i in range(indices[0].ndim):
        at = placed(positions(indices[0], i), count + i, rank)
        winners.append(torch.where(is_hit, at, -1).amax(own))
        is_hit = is_hit & (at == placed(winners[-1], 0, rank))
    return torch.where(placed(winners[0] >= 0, dim, x.ndim), take(value, dim, *winners), x)
