"""Norms of vectors, the normalising layers, and distances."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .... import exc
from . import lanes
from .lanes import Dims, dims_of, floats, is_run_time, listed, parameter, placed, widen, wrap
from .table import defines


@defines(torch.linalg.vector_norm)
def vector_norm(
    x: Tensor, ord: Any = 2, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    size, dims = floats(x.to(dtype or x.dtype), "A norm").abs(), dims_of(x, dim)
    if ord == 2:
        result = size.square().sum(dims, keepdim).sqrt()
    elif ord in (math.inf, -math.inf):
        result = size.amax(dims, keepdim) if ord > 0 else size.amin(dims, keepdim)
    elif ord in (0, 1):
        result = (size if ord == 1 else size != 0).sum(dims, keepdim, dtype=size.dtype)
    else:
        result = size.pow(ord).sum(dims, keepdim).pow(1 / ord)
    return result.to(dtype or x.dtype)


@defines(torch.norm, Tensor.norm, torch.ops.aten.norm)
def norm(
    input: Tensor, p: Any = "fro", dim: Dims = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    if isinstance(p, str):
        lanes.choice("p", p, "fro")
    order = 2 if p is None or isinstance(p, str) else p
    return vector_norm(input, order, dim, keepdim, dtype=dtype)


@defines(torch.linalg.matrix_norm)
def matrix_norm(
    A: Tensor, ord: Any = "fro", dim: Any = (-2, -1), keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    lanes.choice("ord", ord, "fro", 1, -1, math.inf, -math.inf)
    if ord == "fro":
        return vector_norm(A, 2, dim, keepdim, dtype=dtype)
    summed, other = dim if abs(ord) == 1 else dim[::-1]
    totals = vector_norm(A, 1, summed, True, dtype=dtype)
    result = totals.amax(other, True) if ord > 0 else totals.amin(other, True)
    return result if keepdim else result.squeeze(list(dim))


@defines(torch.linalg.norm)
def vector_or_matrix_norm(
    A: Tensor, ord: Any = None, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    if ord is not None and len(dims_of(A, dim)) == 2:
        return matrix_norm(A, ord, dims_of(A, dim), keepdim, dtype=dtype)
    return norm(A, ord, dim, keepdim, dtype)


@defines(F.normalize)
def normalize(input: Tensor, p: Any = 2.0, dim: Dims = 1, eps: float = 1e-12) -> Tensor:
    wide = floats(input, "normalize")
    return (wide / vector_norm(wide, p, dim, True).clamp(min=eps)).to(input.dtype)


@defines("renorm")
def renorm(input: Tensor, p: Any, dim: int, maxnorm: Any) -> Tensor:
    others = [each for each in range(input.ndim) if each != wrap(dim, input.ndim)]
    size = vector_norm(floats(input, "renorm"), p, others, True)
    return (input * torch.where(size > maxnorm, maxnorm / (size + 1e-7), 1)).to(input.dtype)


# ---- Layers ----


def _last_dims(x: Tensor, shape: Any, op: str) -> list[int]:
    sizes = listed(shape)
    dims = list(range(x.ndim - len(sizes), x.ndim))
    for dim, size in zip(dims, sizes, strict=True):
        is_same = dim >= 0 and is_run_time(size) == is_run_time(x.size(dim))
        if not is_same or not (is_run_time(size) or size == x.size(dim)):
            raise exc.ShapeMismatch(
                f"The last dimensions of the input of {op} are not its normalized_shape. Subscript "
                "them with `:`, since a tile holds only a part of each."
            )
    return dims


def _standardized(x: Tensor, dims: list[int], eps: float) -> Tensor:
    variance, mean = torch.var_mean(x, dims, correction=0, keepdim=True)
    return (x - mean) * (variance + eps).rsqrt()


def _affine(x: Tensor, weight: Any, bias: Any, dim: int) -> Tensor:
    """The dimensions of each parameter are those of `x` from `dim` on."""
    x = x if weight is None else x * placed(parameter(weight), dim, x.ndim)
    return x if bias is None else x + placed(parameter(bias), dim, x.ndim)


@defines(F.layer_norm, "layer_norm")
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    dims = _last_dims(input, normalized_shape, "layer_norm")
    result = _standardized(floats(input, "layer_norm"), dims, eps)
    return _affine(result, weight, bias, dims[0]).to(input.dtype)


@defines(F.rms_norm, "rms_norm")
def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Any = None, eps: float | None = None
) -> Tensor:
    dims, wide = _last_dims(input, normalized_shape, "rms_norm"), floats(input, "rms_norm")
    power = wide.square().mean(dims, keepdim=True)
    result = wide * (power + (torch.finfo(wide.dtype).eps if eps is None else eps)).rsqrt()
    return _affine(result, weight, None, dims[0]).to(input.dtype)


@defines(F.group_norm, "group_norm")
def group_norm(
    input: Tensor, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    groups = floats(input, "group_norm").unflatten(1, (num_groups, -1))
    result = _standardized(groups, list(range(2, groups.ndim)), eps).flatten(1, 2)
    return _affine(result, weight, bias, 1).to(input.dtype)


def _by_channel(
    op: str, x: Tensor, dims: list[int] | None, running: Any, weight: Any, bias: Any, eps: float
) -> Tensor:
    """With the statistics of `dims`, or else the running mean and variance."""
    if dims is None:
        mean, variance = (placed(widen(parameter(each)), 1, x.ndim) for each in running)
        result = (floats(x, op) - mean) * (variance + eps).rsqrt()
    elif any(each is not None for each in running):
        raise exc.UnsupportedOperation(
            f"In device code {op} cannot update running statistics. Pass None, or use eval mode."
        )
    else:
        result = _standardized(floats(x, op), dims, eps)
    return _affine(result, weight, bias, 1).to(x.dtype)


@defines(F.batch_norm)
def batch_norm(
    input: Tensor,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    dims = [0, *range(2, input.ndim)] if training else None
    return _by_channel("batch_norm", input, dims, (running_mean, running_var), weight, bias, eps)


@defines(F.instance_norm)
def instance_norm(
    input: Tensor,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    dims = list(range(2, input.ndim)) if use_input_stats else None
    return _by_channel("instance_norm", input, dims, (running_mean, running_var), weight, bias, eps)


@defines(F.local_response_norm)
def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    wide = floats(input, "local_response_norm")
    squares = F.pad(wide.square(), (0, 0) * (input.ndim - 2) + (size // 2, (size - 1) // 2))
    return (wide / (squares.unfold(1, size, 1).mean(-1) * alpha + k).pow(beta)).to(input.dtype)


# ---- Distances ----


@defines("dist")
def dist(input: Tensor, other: Tensor, p: Any = 2) -> Tensor:
    return vector_norm(input - other, p)


@defines(F.pairwise_distance)
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: Any = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    return vector_norm(x1 - x2 + eps, p, -1, keepdim)


@defines(torch.cdist)
def cdist(x1: Tensor, x2: Tensor, p: Any = 2.0, compute_mode: Any = None) -> Tensor:
    return vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)


@defines(F.pdist)
def pdist(input: Tensor, p: float = 2) -> Tensor:
    count = lanes.length(input, 0, "pdist")
    return torch.cat(
        [torch.cdist(input[i : i + 1], input[i + 1 :], p)[0] for i in range(count - 1)]
    )


@defines(F.cosine_similarity)
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    a, b = (normalize(widen(x), 2, dim, eps) for x in torch.broadcast_tensors(x1, x2))
    return (a * b).sum(dim).to(torch.promote_types(x1.dtype, x2.dtype))
