"""Turns a loop's arguments into the tracer's ranges, and its pieces into the loop's targets."""

from __future__ import annotations

import ast
from typing import Any

from ... import _C, exc
from ..symbolic.values import HostScalar
from . import integers
from .emitter import Emitter
from .subscripts import Counter
from .values import DeviceValue, Interval, Loop, Tile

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
        is_on_host = isinstance(begin, int | HostScalar) and isinstance(end, int | HostScalar)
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
