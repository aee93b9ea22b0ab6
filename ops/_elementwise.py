"""Operators whose every output element depends on one element of each input."""

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl

from ._checks import broadcast_shape, check_float, check_same_float, check_shape
from ._common import library_kernel
from ._views import flat_if_contiguous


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


tt.register_op(add, reference=add_reference)
tt.register_op(swiglu, reference=swiglu_reference)
