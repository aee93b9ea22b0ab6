"""Sizes, and the ops that rearrange dimensions."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import torch

from .... import _C, exc
from ...._base.sequences import flattened
from ...symbolic.values import HostTensor
from ..emitter import Emitter
from ..values import UNIT, DeviceValue, equals, ir_dtype
from .table import RULES, as_ints, rule

_UNSIGNED = {1: torch.uint8, 2: torch.uint16, 4: torch.uint32, 8: torch.uint64}


def shape_of(emit: Emitter, input: Any) -> tuple[Any, ...]:
    if isinstance(input, HostTensor):
        return input.shape
    return tuple(emit.size_of(dim) for dim in emit.value(input).dims)


@rule("size")
def _size(emit: Emitter, input: Any, dim: Any = None) -> Any:
    return shape_of(emit, input) if dim is None else shape_of(emit, input)[dim]


@rule("numel", "nelement")
def _numel(emit: Emitter, input: Any) -> Any:
    sizes = shape_of(emit, input)
    if any(isinstance(size, DeviceValue) for size in sizes):
        return functools.reduce(functools.partial(emit.pointwise, "mul"), sizes)
    return math.prod(sizes)


rule("dim", "ndimension")(lambda emit, input: input.ndim)
rule("element_size")(lambda emit, input: input.dtype.itemsize)
rule("is_complex")(lambda emit, input: False)
rule("is_signed")(lambda emit, input: input.dtype.is_signed)
rule("is_floating_point")(lambda emit, input: input.dtype.is_floating_point)


@rule("permute")
def permute(emit: Emitter, input: Any, *order: Any, dims: Any = None) -> DeviceValue:
    return DeviceValue(emit.tracer.permute(emit.operand(input), as_ints(order or (dims,))))


@rule("transpose", "swapaxes", "swapdims")
def _transpose(emit: Emitter, input: Any, dim0: Any, dim1: Any) -> DeviceValue:
    order = list(range(emit.value(input).ndim))
    if not all(-len(order) <= dim < len(order) for dim in as_ints((dim0, dim1))):
        raise exc.RankMismatch(f"Cannot swap dimensions {dim0} and {dim1} of {len(order)}.")
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return permute(emit, input, order)


@rule("t")
def _reverse_dims(emit: Emitter, input: Any) -> DeviceValue:
    return permute(emit, input, list(range(emit.value(input).ndim))[::-1])


@rule("unsqueeze")
def unsqueeze(emit: Emitter, input: Any, dim: Any) -> DeviceValue:
    return DeviceValue(emit.tracer.unsqueeze(emit.operand(input), operator.index(dim)))


@rule("squeeze")
def _squeeze(emit: Emitter, input: Any, dim: Any = None) -> DeviceValue:
    value = emit.value(input)
    dims = list(range(value.ndim)) if dim is None else as_ints((dim,))
    return DeviceValue(emit.tracer.squeeze(value.operand, dims))


def _shape_with_gaps(emit: Emitter, sizes: Any) -> list[_C.Dim | None]:
    """None stands for each -1."""
    return [None if equals(size, -1) else emit.shape(size)[0] for size in flattened(sizes)]


@rule("expand", "broadcast_to")
def _expand(emit: Emitter, input: Any, *sizes: Any, size: Any = ()) -> DeviceValue:
    value, wanted = emit.value(input), _shape_with_gaps(emit, sizes or size)
    dims = [dim or value.dims[i - len(wanted)] for i, dim in enumerate(wanted)]
    return DeviceValue(emit.tracer.broadcast_to(value.operand, dims))


@rule("reshape", "view")
def _reshape(
    emit: Emitter, input: Any, *sizes: Any, shape: Any = (), dtype: Any = None
) -> DeviceValue:
    value = emit.value(input)
    if dtype or (sizes and isinstance(sizes[0], torch.dtype)):
        return _view_as(emit, value, dtype or sizes[0])
    wanted = _shape_with_gaps(emit, sizes or shape)
    dims = [dim for dim in wanted if dim is not None]
    if len(wanted) > len(dims) + 1:
        raise exc.InvalidAPIUsage("Only one size of a shape can be -1.")
    lost, made = (set(a) - set(b) - {UNIT} for a, b in ((value.dims, dims), (dims, value.dims)))
    if made or len(lost) > 1:
        for dim in [*value.dims, *dims]:
            if dim in lost | made:
                emit.fix_length(dim)
    if len(wanted) > len(dims):
        gap = next(i for i, dim in enumerate(wanted) if dim is None)
        dims.insert(gap, emit.tracer.remaining_axis(value.dims, dims))
    return DeviceValue(emit.tracer.reshape(value.operand, dims))


def _view_as(emit: Emitter, value: DeviceValue, dtype: torch.dtype) -> DeviceValue:
    """If the sizes differ, the last dimension grows or shrinks. The low bytes come first."""
    old, new, op = value.dtype.itemsize, dtype.itemsize, emit.pointwise
    if old == new:
        return DeviceValue(emit.tracer.bitcast(value.operand, ir_dtype(dtype)))
    if value.ndim == 0:
        raise exc.RankMismatch(f"A 0-d value of {value.dtype} cannot be viewed as {dtype}.")
    parts, wide = max(old, new) // min(old, new), _UNSIGNED[max(old, new)]
    shifts = op("mul", emit.cast(emit.lanes(emit.whole_axis(parts), 0), wide), 8 * min(old, new))
    bits = emit.cast(_view_as(emit, value, _UNSIGNED[old]), wide)
    if new < old:
        bits = _flatten(emit, op("bitwise_right_shift", unsqueeze(emit, bits, -1), shifts), -2)
    else:
        placed = op("bitwise_left_shift", _unflatten(emit, bits, -1, (-1, parts)), shifts)
        bits = RULES["sum"](emit, emit.cast(placed, torch.int64), -1)
    return _view_as(emit, emit.cast(bits, _UNSIGNED[new]), dtype)


rule("expand_as")(lambda emit, input, other: _expand(emit, input, shape_of(emit, other)))
rule("reshape_as", "view_as")(
    lambda emit, input, other: _reshape(emit, input, shape_of(emit, other))
)


def _position(dim: Any, rank: int) -> int:
    if not -rank <= dim < rank:
        raise exc.RankMismatch(f"There is no dimension {dim} among {rank}.")
    return operator.index(dim) % rank


@rule("flatten", "ravel")
def _flatten(emit: Emitter, input: Any, start_dim: Any = 0, end_dim: Any = -1) -> DeviceValue:
    sizes = shape_of(emit, input) or (1,)
    first, last = _position(start_dim, len(sizes)), _position(end_dim, len(sizes))
    return _reshape(emit, input, *sizes[:first], -1, *sizes[last + 1 :])


@rule("unflatten")
def _unflatten(emit: Emitter, input: Any, dim: Any, sizes: Any) -> DeviceValue:
    old = shape_of(emit, input)
    place = _position(dim, len(old))
    return _reshape(emit, input, *old[:place], *sizes, *old[place + 1 :])


@rule("movedim", "moveaxis")
def _movedim(emit: Emitter, input: Any, source: Any, destination: Any) -> DeviceValue:
    rank = emit.value(input).ndim
    old, new = ([_position(d, rank) for d in as_ints((dims,))] for dims in (source, destination))
    order = [dim for dim in range(rank) if dim not in old]
    for place, dim in sorted(zip(new, old, strict=True)):
        order.insert(place, dim)
    return permute(emit, input, order)
