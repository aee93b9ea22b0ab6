"""More kernels as a user would write them, with no config and no gradient of their own."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_tile.language as hl


def tiled_softmax(x: Tensor) -> Tensor:
    out = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        peak, total = hl.full([rows], -math.inf), hl.zeros([rows])
        for columns in hl.tile(x.size(1)):
            values = x[rows, columns].float()
            new_peak = torch.maximum(peak, values.amax(-1))
            weights = torch.exp(values - new_peak[:, None])
            total = total * torch.exp(peak - new_peak) + weights.sum(-1)
            peak = new_peak
        for columns in hl.tile(x.size(1)):
            weights = torch.exp(x[rows, columns].float() - peak[:, None])
            out[rows, columns] = weights / total[:, None]
    return out


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """The loss of each row."""
    losses = logits.new_empty(logits.size(0), dtype=torch.float32)
    for rows in hl.tile(logits.size(0)):
        values = logits[rows, :].float()
        is_label = hl.arange(logits.size(1))[None, :] == labels[rows][:, None]
        losses[rows] = values.logsumexp(-1) - torch.where(is_label, values, 0.0).sum(-1)
    return losses


def linear_bias_gelu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    out = x.new_empty(x.size(0), weight.size(0))
    for rows, columns in hl.tile(out.shape):
        acc = hl.zeros([rows, columns])
        for inner in hl.tile(x.size(1)):
            acc = hl.dot(x[rows, inner], weight[columns, inner].T, acc=acc)
        out[rows, columns] = F.gelu(acc + bias[None, columns].float(), approximate="tanh")
    return out


def attention(q: Tensor, k: Tensor, v: Tensor, causal: hl.constexpr) -> Tensor:
    batches, heads, length, dim = q.shape
    scale = math.log2(math.e) / math.sqrt(dim)
    out = torch.empty_like(q)
    for batch, head, queries in hl.tile([batches, heads, length], block_size=[1, 1, None]):
        b, h = batch.begin, head.begin
        query = q[b, h, queries, :]
        peak, total = hl.full([queries], -math.inf), hl.zeros([queries])
        acc = hl.zeros([queries, dim])
        for keys in hl.tile(queries.end if causal else length):
            scores = hl.dot(query, k[b, h, keys, :].T)
            if causal:
                is_seen = keys.index[None, :] <= queries.index[:, None]
                scores = torch.where(is_seen, scores, -math.inf)
            new_peak = torch.maximum(peak, scores.amax(-1) * scale)
            weights = torch.exp2(scores * scale - new_peak[:, None])
            decay = torch.exp2(peak - new_peak)
            total = total * decay + weights.sum(-1)
            acc = hl.dot(weights.to(v.dtype), v[b, h, keys, :], acc=acc * decay[:, None])
            peak = new_peak
        out[b, h, queries, :] = acc / total[:, None]
    return out
