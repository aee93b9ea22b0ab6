"""Keeps padding out of the tiles that a loop carries, by the rule of carried_padding.cpp.

The user's code has already run on every lane. So when an iteration with padding ends, those lanes
of the variables that it has changed are put right.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .values import (
    Axis,
    Value,
    as_tensor,
    lanes_of,
    live_lanes,
    plain_torch,
    set_lanes,
    storage_of,
    uncut,
)

_CASTS = ("to", "type_as", "float", "double", "half", "bfloat16")
_SUMS = ("add", "sub", "dot", "addmm", "baddbmm")


@dataclass(eq=False)
class _Tile:
    """What a variable held as an iteration began."""

    lanes: Tensor
    axes: Sequence[Axis]  # Those of the loop.


class Trail(NamedTuple):
    """How a value follows from such tiles."""

    sources: frozenset[_Tile]
    multiple_of: _Tile | None = None
    rescaled: tuple[_Tile, Tensor] | None = None  # A multiple that it is, or adds something to.


class _Held(NamedTuple):
    value: Any
    lanes: Any  # An in-place operator gives the value others.


class CarriedTiles:
    def __init__(self, axes: Sequence[Axis], read: Callable[[], dict[str, Any]]) -> None:
        """`read` gives the variables that are older than the loop."""
        self._axes = axes
        self._read = read
        self._initial = self._snapshot() if axes else {}
        self._before: dict[Hashable, _Held] = {}
        self._tiles: dict[Hashable, _Tile] = {}

    @plain_torch
    def begin_iteration(self) -> None:
        has_padding = any(axis.mask is not None for axis in self._axes)
        self._before = self._snapshot() if has_padding else {}
        self._tiles, shared = {}, dict[int, _Tile]()
        for place, (value, lanes) in self._before.items():
            if self._padded_dims(value):
                tile = self._tiles[place] = shared.setdefault(id(value), _Tile(lanes, self._axes))
                outer = value.trail.sources if value.trail else frozenset()
                value.trail = Trail(outer | {tile}, tile)

    @plain_torch
    def end_iteration(self) -> None:
        if not self._before:
            return
        after = self._snapshot()
        older = {id(storage_of(x)) for _, x in self._before.values() if torch.is_tensor(x)}
        changed = {
            place: held.value
            for place, held in after.items()
            if place in self._before
            and self._padded_dims(held.value)
            and id(storage_of(held.lanes)) not in older
        }
        carried = {self._tiles[place] for place in changed if place in self._tiles}
        for place, value in changed.items():
            live = live_lanes(tuple(map(uncut, value.axes)), self._padded_dims(value))
            idle = as_tensor(self._idle(place, value.trail, carried), value)
            set_lanes(value, torch.where(live, value, idle))  # type: ignore[arg-type]
        for value, _ in after.values():
            if isinstance(value, Value) and value.trail:
                outer = frozenset(x for x in value.trail.sources if x.axes is not self._axes)
                value.trail = Trail(outer) if outer else None

    def _idle(self, place: Hashable, trail: Any, carried: set[_Tile]) -> Any:
        """What the lanes that are padding should hold."""
        if not trail or trail.sources.isdisjoint(carried):
            return self._initial.get(place, self._before[place]).lanes
        if trail.rescaled and not trail.multiple_of and trail.rescaled[0] is self._tiles.get(place):
            return trail.rescaled[1]
        return self._before[place].lanes

    def _padded_dims(self, value: Any) -> list[int]:
        axes = map(uncut, value.axes if isinstance(value, Value) else ())
        return [i for i, a in enumerate(axes) if a and a in self._axes and a.mask is not None]

    @plain_torch
    def _snapshot(self) -> dict[Hashable, _Held]:
        return {
            place: _Held(value, lanes_of(value) if isinstance(value, Value) else value)
            for place, value in _items((), self._read())
        }


def _items(place: tuple[Any, ...], value: Any) -> Iterator[tuple[Hashable, Any]]:
    if isinstance(value, Value | int | float):
        yield place, value
    elif isinstance(value, list | tuple | dict) and len(place) < 4:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _items((*place, key), item)


def inherit(name: str, arguments: list[Any], result: Value) -> None:
    trails: list[Any] = [getattr(argument, "trail", None) for argument in arguments]
    if not any(trails):
        return
    result.trail = Trail(frozenset().union(*(trail.sources for trail in trails if trail)))
    name = name.strip("_").replace("truediv", "div").removeprefix("r")
    if name in _CASTS and trails[0]:
        result.trail = trails[0]
    elif name in _SUMS:
        addends = trails[2:3] if name == "dot" else trails[:2] if name == "add" else trails[:1]
        found = (trail.rescaled for trail in addends if trail and trail.rescaled)
        result.trail = result.trail._replace(rescaled=next(found, None))
    elif name in ("mul", "div"):
        for total, factor in [(0, 1), (1, 0)][: 2 if name == "mul" else 1]:
            tile = trails[total] and trails[total].multiple_of
            if tile and _is_factor(arguments[factor], tile):
                result.trail = Trail(result.trail.sources, tile, (tile, lanes_of(result)))


def _is_factor(value: Any, tile: _Tile) -> bool:
    return isinstance(value, Value) and not any(uncut(axis) in tile.axes for axis in value.axes)
