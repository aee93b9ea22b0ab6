"""Arithmetic on the indices of lanes does not wrap: a result that needs 64 bits takes them."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .calls import Call
from .values import Axes, Value, make_value

_ARITHMETIC = """add sub rsub mul multiply subtract square addcmul pow neg negative abs floordiv
    floor_divide div divide mod remainder fmod lshift rshift and or xor invert bitwise_left_shift
    bitwise_right_shift bitwise_and bitwise_or bitwise_xor bitwise_not minimum maximum min max fmin
    fmax clamp clip clamp_min clamp_max where masked_fill relu sign floor ceil trunc round
    eq ne lt le gt ge"""
_NAMES = {form.format(name) for name in _ARITHMETIC.split() for form in ("{}", "__{}__", "__r{}__")}


def is_index(value: Any) -> bool:
    return isinstance(value, Value) and value.is_index


def make_index(lanes: Tensor, axes: Axes | None, dtype: torch.dtype) -> Value:
    """In `dtype`, if that holds them."""
    narrow = lanes.to(dtype)
    index = make_value(narrow if torch.equal(narrow.long(), lanes) else lanes, axes)
    index.is_index = True
    return index


def dtype_of(call: Call) -> torch.dtype | None:
    """The least dtype of the result, if this is index arithmetic."""
    tensors = call.tensors()
    dtypes = {x.dtype for x in tensors if is_index(x)}
    if not dtypes or call.name not in _NAMES:
        return None
    if torch.int64 in dtypes:
        return torch.int64
    has_own_dtype = any(x.ndim > 0 and x.itemsize >= 4 and not is_index(x) for x in tensors)
    return None if has_own_dtype else torch.int32


def widened(call: Call) -> Call:
    return call.with_each(lambda value: value.long() if is_index(value) else value)
