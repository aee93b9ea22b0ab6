"""Argument checks. Each error names the operator, the argument and what it was given."""

from collections.abc import Sequence

import torch
from torch import Tensor

FLOAT_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
INDEX_DTYPES = (torch.int64, torch.int32)


def show(shape: Sequence[int]) -> str:
    return str([int(size) for size in shape])


def check_float(op: str, **tensors: Tensor) -> None:
    check_dtype(op, FLOAT_DTYPES, **tensors)


def check_same_float(op: str, **tensors: Tensor) -> None:
    check_float(op, **tensors)
    if len({tensor.dtype for tensor in tensors.values()}) > 1:
        given = ", ".join(f"{name}: {tensor.dtype}" for name, tensor in tensors.items())
        raise TypeError(f"{op}: the operands must have one dtype, got {given}")


def check_dtype(op: str, dtypes: Sequence[torch.dtype], **tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        if tensor.dtype not in dtypes:
            *others, last = (f"{dtype}".removeprefix("torch.") for dtype in dtypes)
            choices = f"{', '.join(others)} or {last}" if others else last
            raise TypeError(f"{op}: {name} must be {choices}, got {tensor.dtype}")


def check_rank(op: str, rank: int, **tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        if tensor.ndim != rank:
            raise ValueError(
                f"{op}: {name} must have {rank} dimensions, got shape {show(tensor.shape)}"
            )


def check_min_rank(op: str, rank: int, **tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        if tensor.ndim < rank:
            raise ValueError(
                f"{op}: {name} must have {rank} or more dimensions, got shape {show(tensor.shape)}"
            )


def check_shape(op: str, shape: Sequence[int], **tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        if tuple(tensor.shape) != tuple(shape):
            raise ValueError(
                f"{op}: {name} must have shape {show(shape)}, got {show(tensor.shape)}"
            )


def broadcast_shape(op: str, left: Sequence[int], right: Sequence[int]) -> list[int]:
    rank = max(len(left), len(right))
    padded = ([1] * (rank - len(shape)) + list(shape) for shape in (left, right))
    result = []
    for a, b in zip(*padded, strict=True):
        if a == b or b == 1:
            result.append(a)
        elif a == 1:
            result.append(b)
        else:
            raise ValueError(f"{op}: shapes {show(left)} and {show(right)} do not broadcast")
    return result
