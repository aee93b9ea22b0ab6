"""Operators whose every output element depends on one element of each input."""

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl

from ._checks import broadcast_shape, check_float, check_same_float, check_shape
from ._common import library_kernel
from ._gradients import Needs, gradient, ops, register_backward
from ._sums import sum_to
from ._views import broadcasting_vmap, flat_if_contiguous


@library_kernel
def add(x: Tensor, y: Tensor) -> Tensor:
    """`x + y`, with PyTorch's broadcasting and promotion."""
    check_float("add", x=x, y=y)
    shape = broadcast_shape("add", x.shape, y.shape)
    out = torch.empty(shape, dtype=torch.result_type(x, y), device=x.device)
    left, right, result = flat_if_contiguous(x.expand(shape), y.expand(shape), out)
    for tile in hl.tile(result.shape):
        result[tile] = left[tile] + right[tile]
    return out


def add_reference(x: Tensor, y: Tensor) -> Tensor:
    return x + y


def _add_gradients(needs: Needs, grad: Tensor, *shapes: torch.Size) -> list[Tensor | None]:
    return [sum_to(grad, shape) if need else None for need, shape in zip(needs, shapes)]


@library_kernel(fast_math=True)
def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """`silu(gate) * up`, for two tensors of one shape."""
    check_same_float("swiglu", gate=gate, up=up)
    check_shape("swiglu", gate.shape, up=up)
    out = gate.new_empty(gate.shape)
    gates, ups, result = flat_if_contiguous(gate, up, out)
    for tile in hl.tile(result.shape):
        result[tile] = F.silu(gates[tile].float()) * ups[tile].float()
    return out


def swiglu_reference(gate: Tensor, up: Tensor) -> Tensor:
    return F.silu(gate) * up


def silu_slope(x: Tensor) -> Tensor:
    sigmoid = torch.sigmoid(x)
    return sigmoid * (1.0 + x * (1.0 - sigmoid))


@library_kernel(fast_math=True)
def _swiglu_backward(grad: Tensor, gate: Tensor, up: Tensor) -> tuple[Tensor, Tensor]:
    check_shape("_swiglu_backward", gate.shape, grad=grad, up=up)
    d_gate, d_up = gate.new_empty(gate.shape), up.new_empty(up.shape)
    grads, gates, ups, d_gates, d_ups = flat_if_contiguous(grad, gate, up, d_gate, d_up)
    for tile in hl.tile(gates.shape):
        incoming, values = grads[tile].float(), gates[tile].float()
        d_gates[tile] = incoming * ups[tile].float() * silu_slope(values)
        d_ups[tile] = incoming * values * torch.sigmoid(values)
    return d_gate, d_up


tt.register_op(
    add,
    reference=add_reference,
    vmap=broadcasting_vmap("add"),
    **gradient(lambda _, out, x, y: [x.shape, y.shape], _add_gradients),
)
tt.register_op(
    swiglu,
    reference=swiglu_reference,
    autocast="widest",
    batched=["gate", "up"],
    **gradient(lambda _, out, *inputs: inputs, lambda _, *kept: ops._swiglu_backward(*kept)),
)
register_backward(_swiglu_backward, "swiglu", batched=["grad", "gate", "up"])
