"""Gives the result of a pointwise function the history that it has on the device."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._base.tensors import CONVERSIONS
from .calls import Call
from .gradients import is_tracked, live_or_none, shielded, without_derivative
from .values import Axes, storage_of, widen

# Their gradients only copy or choose, so they make no NaN.
_MOVES = (*CONVERSIONS, "to", "type", "type_as", "clone", "contiguous", "where", "masked_fill")
_FLOOR_DIVISIONS = ("floor_divide", "__floordiv__")
_NO_DERIVATIVE = ("heaviside", "nextafter")


def differentiable(call: Call, result: Tensor, axes: Axes) -> Tensor:
    """`result` is what the call gives."""
    operands = call.tensors()
    if call.name in _NO_DERIVATIVE:
        return without_derivative(call.name, result, *operands)
    if call.name in _FLOOR_DIVISIONS:  # Only in this spelling does PyTorch know that it is flat.
        return torch.div(call.input, call.argument(1, "other"), rounding_mode="floor")
    if call.name == "silu_backward":  # PyTorch has no derivative for it.
        call = Call(call.name, _silu_backward, call.args, call.kwargs)
        result = call.run()
    is_view = any(storage_of(x) is storage_of(result) for x in operands)
    if call.name in _MOVES or is_view or (live := live_or_none(axes)) is None:
        return result

    def spread(x: Any) -> Any:
        """So that its gradient is shielded before that is summed."""
        if not is_tracked(x):
            return x
        if x.ndim == 0 and x.is_floating_point():  # Expanded, its dtype would count for more.
            x = x.to(result.dtype)
        return shielded(x.expand(result.shape), live)

    return call.with_each(spread).run()


def _silu_backward(grad_output: Tensor, input: Tensor) -> Tensor:
    x = widen(input)
    slope = x.sigmoid() * (1 + x * (1 - x.sigmoid()))
    return (grad_output * slope).to(torch.result_type(grad_output, input))
