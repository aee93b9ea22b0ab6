"""Scaled dot-product attention, with an online softmax over tiles of keys."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl

from ._checks import check_min_rank, check_same_float, check_shape, show
from ._common import LOG2_E, LOWEST, library_kernel
from ._views import with_rank

MAX_HEAD_DIM = 256
SMALLEST_POSITIVE = torch.finfo(torch.float32).tiny


def _check(q: Tensor, k: Tensor, v: Tensor) -> None:
    check_same_float("attention", q=q, k=k, v=v)
    check_min_rank("attention", 3, q=q, k=k, v=v)
    check_shape("attention", [*q.shape[:-3], *k.shape[-3:-1], q.size(-1)], k=k, v=v)
    if not 1 <= q.size(-1) <= MAX_HEAD_DIM:
        raise ValueError(
            f"attention: the head dimension must be 1 to {MAX_HEAD_DIM}, "
            f"got q of shape {show(q.shape)}"
        )


def _heads_per_key_head(heads: int, key_heads: int) -> int:
    if heads == 0:
        return 1
    if key_heads == 0 or heads % key_heads != 0:
        raise ValueError(
            f"attention: the {int(key_heads)} heads of k and v must divide the {int(heads)} of q"
        )
    return heads // key_heads


@library_kernel(fast_math=True)
def attention(
    q: Tensor, k: Tensor, v: Tensor, causal: bool = False, scale: float | None = None
) -> Tensor:
    """`F.scaled_dot_product_attention` on `[..., heads, length, dim]`.

    `k` and `v` may have fewer heads and another length. If `causal`, query `i` sees keys 0 to `i`.
    """
    _check(q, k, v)
    causal = hl.specialize(causal)
    dim, _, _ = hl.specialize([q.size(-1), k.size(-1), v.size(-1)])
    all_queries, all_keys, all_values = with_rank(q, 4), with_rank(k, 4), with_rank(v, 4)
    group = _heads_per_key_head(q.size(-3), k.size(-3))
    key_count = k.size(-2)
    out = torch.empty_like(all_queries)

    # A positive scale commutes with the mask and the maximum, so it can wait for the exponent,
    # where it fuses with the subtraction. Any other scale must come first.
    factor = (dim**-0.5 if scale is None else scale) * LOG2_E
    if factor >= SMALLEST_POSITIVE:
        early_factor, late_factor = None, factor
    else:
        early_factor, late_factor = factor, 1.0

    for batch, head, queries in hl.tile(out.shape[:3], block_size=[1, 1, None]):
        b, h = batch.begin, head.begin
        key_head = h // group
        query = all_queries[b, h, queries, :]
        peak = hl.full([queries], LOWEST)
        total = hl.zeros([queries])
        acc = hl.zeros([queries, dim])
        for keys in hl.tile(min(key_count, queries.end) if causal else key_count):
            scores = hl.dot(query, all_keys[b, key_head, keys, :].T)
            if early_factor is not None:
                scores = scores * early_factor
            if causal:
                visible = keys.index[None, :] <= queries.index[:, None]
                scores = torch.where(visible, scores, -math.inf)
            new_peak = torch.maximum(peak, scores.amax(-1) * late_factor)
            weights = torch.exp2(scores * late_factor - new_peak[:, None])
            decay = torch.exp2(peak - new_peak)
            total = total * decay + weights.sum(-1)
            value = all_values[b, key_head, keys, :]
            acc = hl.dot(weights.to(value.dtype), value, acc=acc * decay[:, None])
            peak = new_peak
        # As in PyTorch, a query that attends to no key gives zeros.
        out[b, h, queries, :] = acc * torch.where(total == 0.0, 0.0, 1.0 / total)[:, None]
    return out.view(q.shape)


def attention_reference(
    q: Tensor, k: Tensor, v: Tensor, causal: bool = False, scale: float | None = None
) -> Tensor:
    grouped = q.size(-3) != k.size(-3)
    return F.scaled_dot_product_attention(
        q, k, v, is_causal=causal, scale=scale, enable_gqa=grouped
    )


tt.register_op(attention, reference=attention_reference)
