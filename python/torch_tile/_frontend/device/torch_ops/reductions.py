"""Reductions and matrix products."""

from __future__ import annotations

import operator
from typing import Any

import torch

from .... import exc
from .. import lineage
from ..emitter import Emitter
from ..values import DeviceValue, equals, ir_dtype, python_type
from .shapes import unsqueeze
from .table import as_ints, converted, family, rule


def _reduce(
    name: str,
    emit: Emitter,
    input: Any,
    dim: Any = None,
    keepdim: bool = False,
    *,
    dtype: Any = None,
) -> DeviceValue:
    value = converted(emit, input, dtype)
    result = DeviceValue(emit.tracer.reduce(name, value.operand, as_ints((dim,)), bool(keepdim)))
    result.bound = value.bound if name in ("amax", "amin", "max", "min") else None
    return converted(emit, result, dtype)


def _extreme(
    name: str,
    emit: Emitter,
    input: Any,
    dim: Any = None,
    keepdim: bool = False,
    *,
    other: Any = None,
) -> Any:
    if other is not None or python_type(dim) is torch.Tensor:
        return emit.pointwise(f"{name}imum", input, dim if other is None else other)
    if dim is None:
        return _reduce(f"a{name}", emit, input, dim, keepdim)
    values = _reduce(name, emit, input, dim, keepdim)
    indices = _reduce(f"arg{name}", emit, input, dim, keepdim)
    return getattr(torch.return_types, name)((values, indices))


def _spread(
    name: str,
    emit: Emitter,
    input: Any,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: Any = None,
) -> Any:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    offset = float(unbiased if correction is None else correction)
    is_root = name.startswith("std")
    result = emit.tracer.variance(
        emit.operand(input), as_ints((dim,)), bool(keepdim), offset, is_root
    )
    if name.endswith("_mean"):
        return DeviceValue(result), _reduce("mean", emit, input, dim, keepdim)
    return DeviceValue(result)


def _softmax(name: str, emit: Emitter, input: Any, dim: Any, dtype: Any = None) -> DeviceValue:
    operand = converted(emit, input, dtype).operand
    return DeviceValue(emit.tracer.softmax(operand, operator.index(dim), name == "log_softmax"))


family(_reduce, "sum prod mean amax amin any all logsumexp argmax argmin")
family(_extreme, "max min")
family(_spread, "var std var_mean std_mean")
family(_softmax, "softmax log_softmax")


# ---- Matrix products ----


@rule("matmul", "mv", "dot")
def matmul(emit: Emitter, input: Any, other: Any, out_dtype: Any = None) -> DeviceValue:
    dtype = None if out_dtype is None else ir_dtype(out_dtype)
    return emit.product(emit.tracer.matmul(emit.operand(input), emit.operand(other), dtype))


@rule("mm", "bmm")
def _mm(emit: Emitter, input: Any, mat2: Any, out_dtype: Any = None) -> DeviceValue:
    return matmul(emit, input, mat2, out_dtype)


@rule("addmm", "baddbmm")
def _addmm(
    emit: Emitter,
    input: Any,
    mat1: Any,
    mat2: Any,
    out_dtype: Any = None,
    *,
    beta: Any = 1,
    alpha: Any = 1,
) -> DeviceValue:
    acc, a, b = converted(emit, input, out_dtype), emit.operand(mat1), emit.operand(mat2)
    if equals(alpha, 1) and equals(beta, 1):
        return emit.dot(a, b, acc.operand, None)
    product = emit.dot(a, b, None, None)
    total = emit.pointwise("mul", product, alpha)
    if not equals(beta, 0):  # Which hides a NaN in the accumulator, as in PyTorch.
        wide = emit.cast(acc, torch.promote_types(acc.dtype, product.dtype))
        total = emit.pointwise("add_scaled", total, wide, beta)
    return emit.cast(total, acc.dtype)


@rule("outer")
def _outer(emit: Emitter, input: Any, vec2: Any) -> DeviceValue:
    if emit.value(input).ndim != 1 or emit.value(vec2).ndim != 1:
        raise exc.RankMismatch("outer takes two vectors.")
    column = lineage.inherit("unsqueeze", [input], unsqueeze(emit, input, 1))
    return emit.pointwise("mul", column, vec2)
