"""Operators that normalise the last dimension. Each computes in fp32."""

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl

from ._checks import check_float, check_min_rank, check_shape
from ._common import library_kernel
from ._views import with_rank


@library_kernel(fast_math=True)
def softmax(x: Tensor) -> Tensor:
    """The softmax over the last dimension."""
    check_float("softmax", x=x)
    check_min_rank("softmax", 1, x=x)
    out = x.new_empty(x.shape)
    source, result = with_rank(x, 2), with_rank(out, 2)
    for rows in hl.tile(source.size(0)):
        values = source[rows, :].float()
        weights = torch.exp(values - values.amax(-1, keepdim=True))
        result[rows, :] = weights * (1.0 / weights.sum(-1, keepdim=True))
    return out


def softmax_reference(x: Tensor) -> Tensor:
    return torch.softmax(x, -1)


@library_kernel
def rms_norm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    """`x / sqrt(mean(x * x) + eps) * weight` over the last dimension."""
    check_float("rms_norm", x=x, weight=weight)
    check_min_rank("rms_norm", 1, x=x)
    check_shape("rms_norm", x.shape[-1:], weight=weight)
    out = x.new_empty(x.shape)
    source, result = with_rank(x, 2), with_rank(out, 2)
    for rows in hl.tile(source.size(0)):
        values = source[rows, :].float()
        scale = torch.rsqrt((values * values).mean(-1, keepdim=True) + eps)
        result[rows, :] = values * scale * weight[None, :].float()
    return out


def rms_norm_reference(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    return F.rms_norm(x, x.shape[-1:], weight.to(x.dtype), eps)


@library_kernel
def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
    """`(x - mean(x)) / sqrt(var(x) + eps) * weight + bias` over the last dimension."""
    check_float("layer_norm", x=x, weight=weight, bias=bias)
    check_min_rank("layer_norm", 1, x=x)
    check_shape("layer_norm", x.shape[-1:], weight=weight, bias=bias)
    out = x.new_empty(x.shape)
    source, result = with_rank(x, 2), with_rank(out, 2)
    for rows in hl.tile(source.size(0)):
        values = source[rows, :].float()
        # Two passes: mean(x * x) - mean(x) ** 2 cancels when the mean is large.
        centred = values - values.mean(-1, keepdim=True)
        scale = torch.rsqrt((centred * centred).mean(-1, keepdim=True) + eps)
        result[rows, :] = centred * scale * weight[None, :].float() + bias[None, :].float()
    return out


def layer_norm_reference(x: Tensor, weight: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], weight.to(x.dtype), bias.to(x.dtype), eps)


tt.register_op(softmax, reference=softmax_reference)
tt.register_op(rms_norm, reference=rms_norm_reference)
tt.register_op(layer_norm, reference=layer_norm_reference)
