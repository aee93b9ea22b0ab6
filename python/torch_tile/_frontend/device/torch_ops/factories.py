"""The ops that make a value from a shape."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import torch

from .... import _C, exc
from ...._base.sequences import flattened
from ...semantics.aten import bind
from ..emitter import Emitter
from ..values import DeviceValue, Overwritten, equals, ir_dtype, python_type
from .table import RULES, converted, family, rule

_FILLS = {"zeros": 0, "empty": 0, "ones": 1}


def filled(emit: Emitter, dims: list[_C.Dim], value: Any, dtype: Any) -> DeviceValue:
    return DeviceValue(emit.tracer.full(dims, emit.operand(value), ir_dtype(dtype)))


def _default_dtype(*values: Any) -> torch.dtype:
    kinds = {
        value.kind if isinstance(value, DeviceValue) else python_type(value) for value in values
    }
    return torch.float32 if float in kinds else torch.bool if kinds == {bool} else torch.int64


@rule("full")
def _full(
    emit: Emitter, size: Any, fill_value: Any, *, dtype: Any = None, device: Any = None
) -> DeviceValue:
    return filled(emit, emit.shape(size), fill_value, dtype or _default_dtype(fill_value))


@rule("full_like")
def _full_like(
    emit: Emitter, input: Any, fill_value: Any, *, dtype: Any = None, device: Any = None
) -> DeviceValue:
    like = emit.value(input)
    result = filled(emit, like.dims, fill_value, dtype or like.dtype)
    if isinstance(like, Overwritten):
        return result
    return DeviceValue(emit.tracer.with_cuts_of(result.operand, [like.operand]))


def _constant(
    name: str, emit: Emitter, *sizes: Any, size: Any = (), dtype: Any = None, device: Any = None
) -> DeviceValue:
    return _full(emit, sizes or size, _FILLS[name], dtype=dtype or torch.float32)


for _name, _fill in _FILLS.items():
    RULES[_name] = functools.partial(_constant, _name)
    RULES[f"{_name}_like"] = functools.partial(_full_like, fill_value=_fill)


@rule("tensor", "as_tensor", "scalar_tensor")
def _tensor(emit: Emitter, data: Any, *, dtype: Any = None, device: Any = None) -> DeviceValue:
    if python_type(data) is torch.Tensor:
        return converted(emit, data, dtype)
    if isinstance(data, list | tuple):
        dtype = dtype or _default_dtype(*flattened(data))
        return RULES["stack"](emit, [_tensor(emit, item, dtype=dtype) for item in data])
    return _full(emit, (), data, dtype=dtype)


def _new(name: str, emit: Emitter, /, input: Any, *args: Any, **options: Any) -> Any:
    """`input.new_zeros` is `torch.zeros` with the dtype of `input`, and so on."""
    make = RULES[name.removeprefix("new_")]
    bind(name, make, [emit, *args], options)
    return make(emit, *args, **options | {"dtype": options.get("dtype") or input.dtype})


family(_new, "new_zeros new_empty new_ones new_full new_tensor")


@rule("arange")
def arange(
    emit: Emitter,
    start: Any,
    end: Any = None,
    step: Any = 1,
    *,
    dtype: Any = None,
    device: Any = None,
) -> DeviceValue:
    start, end = (0, start) if end is None else (start, end)
    natural, dim = _default_dtype(start, end, step), _axis_of_range(emit, start, end, step)
    # The indices are computed in the dtype that is asked for, so a 64-bit start stays exact.
    exact = (
        torch.float64 if natural is torch.float32 else dtype if dtype is torch.int32 else natural
    )
    steps = emit.pointwise("mul", emit.cast(emit.lanes(dim, 0), exact), step)
    return emit.cast(emit.pointwise("add", steps, start), dtype or natural)


def indices(emit: Emitter, start: Any, end: Any = None, step: Any = 1) -> DeviceValue:
    """As `arange`, in the index dtype or a wider one."""
    start, end = (0, start) if end is None else (start, end)
    lanes = emit.lanes(_axis_of_range(emit, start, end, step), 0)
    return emit.pointwise("add", emit.pointwise("mul", lanes, step), start)


def _axis_of_range(emit: Emitter, start: Any, end: Any, step: Any) -> _C.Dim:
    natural = _default_dtype(start, end, step)
    if natural is torch.int64 and equals(step, 1):
        dim = emit.axis_between(start, end)
    elif natural is torch.int64 and isinstance(step, int) and step > 1:
        dim = emit.axis_of_steps(start, end, step)
    else:
        dim = emit.whole_axis(max(0, math.ceil((_plain(end) - _plain(start)) / _plain(step))))
    if dim is None:
        raise exc.ShapeSpecializingAllocation(
            "The length of arange must be a constant, a size or a block size."
        )
    return dim


def _plain(value: Any) -> int | float:
    return float(value) if python_type(value) is float else operator.index(value)
