"""Four kernels as a user would write them, with no config."""

import math

import torch
from torch import Tensor

import torch_tile.language as hl


def softmax(x: Tensor) -> Tensor:
    out = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        out[rows, :] = torch.softmax(x[rows, :].float(), -1)
    return out


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    out = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        values = x[rows, :].float()
        scale = torch.rsqrt((values * values).mean(-1, keepdim=True) + 1e-6)
        out[rows, :] = values * scale * weight[None, :].float()
    return out


def matmul(a: Tensor, b: Tensor) -> Tensor:
    out = a.new_empty(a.size(0), b.size(1))
    for rows, columns in hl.tile(out.shape):
        acc = hl.zeros([rows, columns])
        for inner in hl.tile(a.size(1)):
            acc = torch.addmm(acc, a[rows, inner], b[inner, columns])
        out[rows, columns] = acc
    return out


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """On `[batch * heads, length, dim]`."""
    dim = hl.specialize(q.size(-1))
    scale = math.log2(math.e) / math.sqrt(dim)
    out = torch.empty_like(q)
    for heads, queries in hl.tile(q.shape[:2]):
        query = q[heads, queries, :]
        peak = hl.full([heads, queries], -math.inf)
        total = hl.zeros([heads, queries])
        acc = hl.zeros([heads, queries, dim])
        for keys in hl.tile(k.size(1)):
            scores = hl.dot(query, k[heads, keys, :].transpose(1, 2))
            new_peak = torch.maximum(peak, scores.amax(-1) * scale)
            weights = torch.exp2(scores * scale - new_peak[:, :, None])
            decay = torch.exp2(peak - new_peak)
            total = total * decay + weights.sum(-1)
            acc = torch.baddbmm(acc * decay[:, :, None], weights.to(v.dtype), v[heads, keys, :])
            peak = new_peak
        out[heads, queries, :] = acc / total[:, :, None]
    return out
