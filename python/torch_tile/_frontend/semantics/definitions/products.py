"""Products that are made of `hl.dot`, or of sums."""

from __future__ import annotations

import math
import string
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .... import exc
from .... import language as hl
from . import lanes
from .einsum import einsum
from .lanes import parameter, widen, wrap
from .table import defines


@defines(F.linear, torch.ops.aten.linear)
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    matrix = parameter(weight)
    product = hl.dot(torch.atleast_2d(input), torch.atleast_2d(matrix).T)
    total = product if bias is None else product + parameter(bias)[None]
    added = [dim for dim, x in ((-2, input), (-1, matrix)) if x.ndim == 1]
    return (total.squeeze(added) if added else total).to(input.dtype)


@defines(F.bilinear)
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Any = None) -> Tensor:
    product = einsum("...i,oij,...j->...o", input1, parameter(weight), input2)
    return product if bias is None else product + parameter(bias)


@defines(torch.tensordot)
def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    pairs = dims if isinstance(dims, list | tuple) else (range(-dims, 0), range(dims))
    left, right = string.ascii_lowercase[: a.ndim], list(string.ascii_uppercase[: b.ndim])
    for i, j in zip(*pairs, strict=True):
        right[wrap(j, b.ndim)] = left[wrap(i, a.ndim)]
    kept = [x for x in [*left, *right] if (x in left) != (x in right)]
    return einsum(f"{left},{''.join(right)}->{''.join(kept)}", a, b)


@defines("inner")
def inner(input: Tensor, other: Tensor) -> Tensor:
    return tensordot(input, other, ([-1], [-1])) if input.ndim and other.ndim else input * other


@defines(torch.linalg.vecdot)
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    return (widen(x) * widen(y)).sum(dim).to(x.dtype)


defines("vdot")(lambda input, other: input @ other)
defines(torch.linalg.matmul)(lambda input, other: input @ other)
defines("ger")(lambda input, vec2: input.outer(vec2))


def _added(input: Tensor, product: Tensor, beta: Any, alpha: Any) -> Tensor:
    if not lanes.is_run_time(beta) and beta == 0:  # Which hides a NaN of the input.
        return (product * alpha).to(input.dtype)
    return (widen(input) * beta + product * alpha).to(input.dtype)


@defines("addmv")
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _added(input, hl.dot(mat, vec[:, None]).squeeze(1), beta, alpha)


@defines("addr")
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _added(input, widen(vec1).outer(widen(vec2)), beta, alpha)


@defines("addbmm")
def addbmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _added(input, hl.dot(mat1, mat2).sum(0), beta, alpha)


@defines("cross")
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    a, b = torch.broadcast_tensors(input, other)
    triples = [i for i, size in enumerate(a.shape) if not lanes.is_run_time(size) and size == 3]
    if not triples or (dim is not None and wrap(dim, a.ndim) not in triples):
        raise exc.ShapeMismatch("cross works along a dimension of size 3.")
    dim = triples[0] if dim is None else dim
    return a.roll(-1, dim) * b.roll(1, dim) - a.roll(1, dim) * b.roll(-1, dim)


defines(torch.linalg.cross)(lambda input, other, *, dim=-1: cross(input, other, dim))


@defines("matrix_power", torch.linalg.matrix_power)
def matrix_power(input: Tensor, n: int) -> Tensor:
    if n < 0:
        raise exc.UnsupportedOperation("In device code matrix_power takes no negative power.")
    if n == 0:
        return torch.ones_like(input[..., 0]).diag_embed()
    half = input if n == 1 else matrix_power(input @ input, n // 2)
    return half @ input if n > 1 and n % 2 else half


@defines(F.scaled_dot_product_attention)
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if enable_gqa:
        key, value = (x.repeat_interleave(query.size(-3) // x.size(-3), -3) for x in (key, value))
    width = lanes.live_count(query, query.ndim - 1, "Attention")
    scores = hl.dot(query, key.mT) * (width**-0.5 if scale is None else scale)
    if is_causal:
        attn_mask = torch.ones_like(scores, dtype=torch.bool).tril()
    if attn_mask is not None and attn_mask.dtype is torch.bool:
        scores = torch.where(attn_mask, scores, -math.inf)
    elif attn_mask is not None:
        scores = scores + attn_mask
    is_empty = scores.amax(-1, keepdim=True) == -math.inf
    weights = F.dropout(torch.where(is_empty, 0, scores.softmax(-1)), dropout_p)
    return hl.dot(weights.to(value.dtype), value).to(query.dtype)


@defines(F.glu)
def glu(input: Tensor, dim: int = -1) -> Tensor:
    if lanes.length(input, wrap(dim, input.ndim), "glu") % 2:
        raise exc.ShapeMismatch("glu needs a dimension of even size.")
    value, gate = widen(input).chunk(2, dim)
    return (value * gate.sigmoid()).to(input.dtype)


@defines("prelu")
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    slopes = parameter(weight)
    slopes = lanes.placed(slopes, 1, input.ndim) if input.ndim > 1 else slopes.squeeze()
    return torch.where(input > 0, input, input * slopes)
