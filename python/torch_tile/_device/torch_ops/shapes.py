"""Sizes, and the ops that rearrange dimensions."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import torch

from ... import _C, exc
from ..._host.values import HostTensor
from ..emitter import Emitter
from ..values import UNIT, DeviceValue, ir_dtype
from .table import as_ints, equals, rule


def shape_of(emit: Emitter, input: Any) -> tuple[Any, ...]:
    if isinstance(input, HostTensor):
        return input.shape
    return tuple(emit.size_of(dim) for dim in emit.value(input).dims)


@rule("size")
def _size(emit: Emitter, input: Any, dim: Any = None) -> Any:
    return shape_of(emit, input) if dim is None else shape_of(emit, input)[dim]


@rule("numel")
def _numel(emit: Emitter, input: Any) -> Any:
    sizes = shape_of(emit, input)
    if any(isinstance(size, DeviceValue) for size in sizes):
        return functools.reduce(functools.partial(emit.pointwise, "mul"), sizes)
    return math.prod(sizes)


rule("dim", "ndimension")(lambda emit, input: input.ndim)
rule("element_size")(lambda emit, input: input.dtype.itemsize)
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
    if isinstance(sizes, list | tuple):
        return [dim for size in sizes for dim in _shape_with_gaps(emit, size)]
    return [None] if equals(sizes, -1) else [*emit.shape(sizes)]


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
        return DeviceValue(emit.tracer.bitcast(value.operand, ir_dtype(dtype or sizes[0])))
    wanted = _shape_with_gaps(emit, sizes or shape)
    dims = [dim for dim in wanted if dim is not None]
    if len(wanted) > len(dims) + 1:
        raise exc.InvalidAPIUsage("Only one size of a shape can be -1.")
    if len(wanted) > len(dims):
        gap = next(i for i, dim in enumerate(wanted) if dim is None)
        axes = [dim for dim in value.dims if dim != UNIT]
        is_left_over = len(axes) > len(dims) - dims.count(UNIT)
        dims.insert(gap, axes[gap - dims[:gap].count(UNIT)] if is_left_over else UNIT)
    return DeviceValue(emit.tracer.reshape(value.operand, dims))


rule("expand_as")(lambda emit, input, other: _expand(emit, input, shape_of(emit, other)))
rule("reshape_as", "view_as")(
    lambda emit, input, other: _reshape(emit, input, shape_of(emit, other))
)
rule("flatten", "ravel")(lambda emit, input: _reshape(emit, input, -1))
