"""Turns a loop's arguments into the tracer's ranges, and its pieces into the loop's targets."""

from __future__ import annotations

import ast
import math
from typing import Any

from ... import _C, exc
from ..._base.limits import MOST_UNROLLED
from ..symbolic.scalar import hint_of
from ..symbolic.values import HostScalar
from . import integers
from .emitter import Emitter
from .retracing import Unrollable
from .subscripts import Counter
from .values import UNIT, DeviceValue, Interval, Loop, Tile

# A guess at the length of a row. A tile pays for its longest one, so it errs on the short side.
_JAGGED_EXTENT = 64


class LoopNest:
    def __init__(self, emit: Emitter, node: ast.For, loop: Loop) -> None:
        self._emit = emit
        self._loop = loop
        self._names = _target_names(node.target, len(loop.ends))
        self._intervals = [self._interval(node, i) for i in range(len(loop.ends))]
        lengths = None if loop.lengths is None else loop.lengths.operand
        self.ranges = []
        self._bounds = []
        for interval, name in zip(self._intervals, self._names, strict=True):
            target = node.target.id if isinstance(node.target, ast.Name) else name
            is_subscript = loop.is_tiled and _is_subscript(node, target)
            (begin, end, step), bound = integers.loop_range(
                emit, interval, is_subscript=is_subscript
            )
            self._bounds.append(bound)
            self.ranges.append(_C.Range(begin, end, step, interval.dim, lengths))

    @property
    def tiled(self) -> list[_C.Dim]:
        return [x.dim for x in self._intervals if x.dim is not None and x.dim != UNIT]

    def has_trips(self) -> bool | None:
        """None if only the device knows. Otherwise the answer is guarded."""
        if not all(_is_on_host(*x[:3]) for x in self._intervals):
            return None
        return all(x.begin < x.end if x.step > 0 else x.begin > x.end for x in self._intervals)

    def target(self, pieces: list[_C.Piece]) -> Any:
        """What the loop yields."""
        values: list[Any] = []
        axes = zip(self._intervals, self._names, self._bounds, pieces, strict=True)
        for interval, name, bound, piece in axes:
            begin, end = Counter(piece.begin, interval), DeviceValue(piece.end)
            begin.bound = end.bound = bound
            if interval.dim is None:
                values.append(begin)
            else:
                values.append(Tile(interval.dim, interval, begin, end))
                piece.begin.suggest_name(f"{name}_begin")
                piece.end.suggest_name(f"{name}_end")
        return tuple(values) if self._loop.yields_tuple else values[0]

    def _interval(self, node: ast.For, i: int) -> Interval:
        begin, end, step = self._loop.begins[i], self._loop.ends[i], self._loop.steps[i]
        is_on_host = _is_on_host(begin, end)
        if is_on_host and type(step) is int and step == 1:
            self._emit.suggest_count(end - begin)
        if not self._loop.is_tiled:
            return Interval(begin, end, step)
        if isinstance(begin, int) and isinstance(end, int) and end < begin:
            raise exc.InvalidTileRange(f"The range ends at {end}, before it begins at {begin}.")
        dim = self._emit.tile_axis((node, i), self._names[i], step)
        if is_on_host:
            self._emit.suggest_extent(dim, end - begin)
        elif self._loop.lengths is not None:
            self._emit.suggest_extent(dim, _JAGGED_EXTENT)
        return Interval(begin, end, 1, dim)


def unrollable(node: ast.For, loop: Loop) -> Unrollable | None:
    """None unless the host knows its indices, and they are few enough."""
    bounds = [*loop.begins, *loop.ends, *loop.steps]
    if loop.is_tiled or not _is_on_host(*bounds):
        return None
    hints = [tuple(map(hint_of, each)) for each in zip(loop.begins, loop.ends, loop.steps)]
    if not all(type(x) is not float and step for *ends, step in hints for x in (*ends, step)):
        return None
    trips = math.prod(len(range(*each)[: MOST_UNROLLED + 1]) for each in hints)
    needs_guard = any(isinstance(bound, HostScalar) for bound in bounds)
    return Unrollable(node, trips, needs_guard) if trips <= MOST_UNROLLED else None


def _is_on_host(*numbers: Any) -> bool:
    return all(isinstance(number, int | HostScalar) for number in numbers)


def _is_subscript(loop: ast.For, tile: str) -> bool:
    """Whether the body seems to index a tensor with something that grows with this tile."""
    names = {tile}

    def follows(node: ast.AST) -> bool:
        match node:
            case ast.Name(name):
                return name in names
            case ast.BinOp(left, ast.Add() | ast.Mult(), right):
                return follows(left) or follows(right)
            case ast.BinOp(left, ast.FloorDiv() | ast.RShift(), _):  # As into a table of pages.
                return follows(left)
            case ast.Attribute(value, "index" | "begin" | "unsqueeze") | ast.Subscript(value):
                return follows(value)
            case ast.Call(value):
                return follows(value)
            case ast.Tuple(items) | ast.List(items):
                return any(map(follows, items))
        return False

    for node in (node for statement in loop.body for node in ast.walk(statement)):
        match node:
            case ast.Assign([ast.Name(name)], value) if follows(value):
                names.add(name)
            case ast.Subscript(_, index) if follows(index):
                return True
            case ast.Call(ast.Attribute(_, "load" | "store"), [_, index, *_]) if follows(index):
                return True
    return False


def _target_names(target: ast.expr, count: int) -> list[str]:
    if isinstance(target, ast.Name):
        return [target.id] if count == 1 else [f"{target.id}{i}" for i in range(count)]
    parts = getattr(target, "elts", [])
    names = [part.id if isinstance(part, ast.Name) else "tile" for part in parts]
    return names if len(names) == count else ["tile"] * count
