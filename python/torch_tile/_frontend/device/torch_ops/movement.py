"""The ops that move lanes: cutting and joining, gathers, scans and sorts."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import torch

from .... import _C, exc
from ...semantics.rules import unplaced
from ...symbolic.values import same_value
from .. import lineage
from ..emitter import Emitter
from ..values import UNIT, DeviceValue, Interval, equals
from .pointwise import where
from .shapes import shape_of, unsqueeze
from .table import RULES, as_ints, converted, family, rule


class _Cutter:
    """Takes ranges of a dimension of constant length."""

    def __init__(self, emit: Emitter, name: str, input: Any, dim: Any) -> None:
        self._emit = emit
        self._value = emit.value(input)
        self.length: int = emit.length_along(self._value, operator.index(dim), name)
        self.dim: int = operator.index(dim) % self._value.ndim

    def take(self, start: int, length: int) -> DeviceValue:
        if not 0 <= start <= start + length <= self.length:
            raise exc.ShapeMismatch(
                f"{length} lanes from {start} on do not lie in a dimension of size {self.length}."
            )
        return DeviceValue(self._emit.tracer.window(self._value.operand, self.dim, start, length))

    def pieces(self, width: int) -> tuple[DeviceValue, ...]:
        if width < 1:
            raise exc.InvalidAPIUsage(f"Cannot cut pieces of size {width}.")
        starts = range(0, self.length, width)
        return tuple(self.take(start, min(width, self.length - start)) for start in starts)


@rule("split")
def _split(emit: Emitter, tensor: Any, split_size_or_sections: Any, dim: Any = 0) -> Any:
    cutter = _Cutter(emit, "split", tensor, dim)
    if not isinstance(split_size_or_sections, list | tuple):
        return cutter.pieces(operator.index(split_size_or_sections))
    sizes = as_ints((split_size_or_sections,))
    if sum(sizes) != cutter.length:
        raise exc.ShapeMismatch(f"The sizes {sizes} do not add up to {cutter.length}.")
    return tuple(map(cutter.take, itertools.accumulate(sizes, initial=0), sizes))


@rule("chunk")
def _chunk(emit: Emitter, input: Any, chunks: Any, dim: Any = 0) -> Any:
    cutter = _Cutter(emit, "chunk", input, dim)
    return cutter.pieces(-(-cutter.length // operator.index(chunks)))


@rule("unbind")
def unbind(emit: Emitter, input: Any, dim: Any = 0) -> Any:
    cutter = _Cutter(emit, "unbind", input, dim)
    return tuple(RULES["squeeze"](emit, piece, cutter.dim) for piece in cutter.pieces(1))


@rule("cat", "concat", "concatenate")
def _cat(emit: Emitter, tensors: Any, dim: Any = 0) -> DeviceValue:
    values = [emit.value(tensor) for tensor in tensors]
    for value in values:
        if -value.ndim <= dim < value.ndim:
            emit.fix_length(value.dims[dim])
    parts = [emit.operand(value) for value in values]
    return DeviceValue(emit.tracer.concatenate(parts, operator.index(dim)))


@rule("stack")
def stack(emit: Emitter, tensors: Any, dim: Any = 0) -> DeviceValue:
    return _cat(emit, [unsqueeze(emit, tensor, dim) for tensor in tensors], dim)


@rule("broadcast_tensors")
def broadcast_tensors(emit: Emitter, *tensors: Any) -> tuple[DeviceValue, ...]:
    return tuple(map(DeviceValue, emit.tracer.broadcast_together([*map(emit.operand, tensors)])))


@rule("gather")
def _gather(emit: Emitter, input: Any, dim: Any, index: Any) -> DeviceValue:
    value, positions = emit.operand(input), emit.operand(index)
    checks = emit.context.settings.check_bounds
    return DeviceValue(emit.tracer.gather(value, operator.index(dim), positions, checks))


def _triangle(name: str, emit: Emitter, input: Any, diagonal: Any = 0) -> DeviceValue:
    value = emit.value(input)
    if value.ndim < 2:
        raise exc.RankMismatch(f"{name} needs at least two dimensions.")
    rows, columns = _coordinates(name, emit, value.dims[-2:], diagonal)
    edge = emit.pointwise("add", rows, diagonal)
    edge = lineage.inherit("unsqueeze", [edge], unsqueeze(emit, edge, 1))
    kept = emit.pointwise("le" if name == "tril" else "ge", columns, edge)
    return where(emit, kept, value, emit.cast(0, value.dtype))


def _coordinates(name: str, emit: Emitter, dims: list[_C.Dim], diagonal: Any) -> list[DeviceValue]:
    """Along a tile they are its indices, unless the diagonal already makes up for where it lies."""
    tiles = [next((tile for tile in emit.tiles if tile.dim == dim), None) for dim in dims]
    shift = emit.operand(diagonal)
    if dims[0] == dims[1] != UNIT:
        return [emit.lanes(dim, 0) for dim in dims]
    for dim, tile, other, other_tile in zip(dims, tiles, dims[::-1], tiles[::-1], strict=True):
        size = emit.size_of(dim)
        if tile is None and isinstance(size, DeviceValue):
            raise unplaced(name, "an axis whose size is tuned, but which no open loop tiles")
        if tile is None or shift.is_computed_from([tile.begin.operand]):
            continue
        if dim == UNIT:
            raise unplaced(name, "a dimension of size 1, which may be a tile of block size 1")
        is_square = (
            isinstance(size, int) and not other_tile and same_value(size, emit.size_of(other))
        )
        if is_square and not _is_one_piece(tile.interval, size):
            raise unplaced(name, "a square that may be a chunk of its own or some rows of a matrix")
    return [
        emit.lanes(dim, 0)
        if tile is None or shift.is_computed_from([tile.begin.operand])
        else emit.indices(tile)
        for dim, tile in zip(dims, tiles, strict=True)
    ]


def _is_one_piece(interval: Interval, size: int) -> bool:
    return (
        equals(interval.begin, 0)
        and not isinstance(interval.end, DeviceValue)
        and interval.end <= size
    )


family(_triangle, "tril triu")


def cumulate(
    name: str, emit: Emitter, input: Any, dim: Any, *, dtype: Any = None, reverse: Any = False
) -> DeviceValue:
    combine, value = "add" if name == "cumsum" else "mul", converted(emit, input, dtype)
    result = emit.tracer.cumulate(combine, value.operand, operator.index(dim), bool(reverse))
    return converted(emit, DeviceValue(result), dtype)


family(cumulate, "cumsum cumprod")


def _named(name: str, operands: Any) -> Any:
    return getattr(torch.return_types, name)(tuple(map(DeviceValue, operands)))


@rule("sort")
def _sort(
    emit: Emitter, input: Any, dim: Any = -1, descending: Any = False, *, stable: Any = True
) -> Any:
    pair = emit.tracer.sort(emit.operand(input), operator.index(dim), bool(descending), None)
    return _named("sort", pair)


@rule("argsort")
def _argsort(
    emit: Emitter, input: Any, dim: Any = -1, descending: Any = False, *, stable: Any = True
) -> Any:
    return _sort(emit, input, dim, descending).indices


@rule("topk")
def _topk(
    emit: Emitter, input: Any, k: Any, dim: Any = -1, largest: Any = True, sorted: Any = True
) -> Any:
    count = operator.index(k)
    size = shape_of(emit, input)[dim]
    if count < 0 or (not isinstance(size, DeviceValue) and count > size):
        raise exc.ShapeMismatch(f"Cannot take {count} lanes of a dimension of size {size}.")
    if isinstance(size, DeviceValue):
        fits = emit.pointwise("le", count, size)
        emit.tracer.assert_all(fits.operand, f"topk needs a block size of at least {count}.")
    pair = emit.tracer.sort(emit.operand(input), operator.index(dim), bool(largest), count)
    return _named("topk", pair)
