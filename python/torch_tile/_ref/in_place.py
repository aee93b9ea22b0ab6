"""`+=` and its kin. Names that Helion and PyTorch would give different values become unreadable."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from typing import Any

import torch

from .._base import modes
from .._frontend.semantics.rules import check_result
from .values import Buffer, Value, make_value

_OPERATORS = "add sub mul truediv floordiv mod pow and or xor lshift rshift"


def _in_place(function: Callable[[Any, Any], Value]) -> Callable[[Value, Any], Value]:
    def method(left: Value, right: Any) -> Value:
        result = function(left, right)
        caller: Any = inspect.currentframe().f_back  # type: ignore[union-attr]
        mode: Any = modes.active()
        with torch._C.DisableTorchFunction():
            new = _like(left, result)
            left.buffer.overwrite(caller.f_lineno)
            if caller is mode.slots.kernel_frame():
                return new
            left.data = new.data
        vars(left).clear()
        vars(left).update(vars(new))
        return left

    return method


def _like(left: Value, result: Value) -> Value:
    check_result(left.dtype, result.dtype, keeps_shape=result.shape == left.shape)
    new = make_value(result if left.is_index else result.to(left.dtype))
    vars(new).update(vars(result), buffer=Buffer(), is_index=left.is_index and result.is_index)
    return new


def install() -> None:
    for name in _OPERATORS.split():
        setattr(Value, f"__i{name}__", _in_place(getattr(operator, f"__{name}__")))
