"""Scaled dot-product attention, with an online softmax over tiles of keys."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl

from ._attention_backward import attention_gradients
from ._common import LOWEST, Spec, new_floats, plain_and_saving, split_evenly
from ._gradients import first_result_of, gradient
from ._heads import check_heads, heads_per_key_head
from ._scores import factor_for, scaling_of, scores_of
from ._views import with_rank

# A part of a cache is whole tiles of keys, whatever their block size.
KEYS_PER_UNIT = 256


def _waits_for_its_softmax(q: Tensor) -> bool:
    """With its dots on tensor cores, a factor for each query would cost up to 3% of the time."""
    return not q.is_cpu and q.itemsize == 2 and q.size(-2) != 1


def _make_spec(saves: bool) -> Spec:
    def attention(
        q: Tensor, k: Tensor, v: Tensor, causal: bool = False, scale: float | None = None
    ) -> Any:
        """`F.scaled_dot_product_attention` on `[..., heads, length, dim]`.

        `k` and `v` may have fewer heads and another length. If `causal`, query `i` sees keys 0
        to `i`.
        """
        check_heads(q, k, v)
        causal = hl.specialize(causal)
        dim, _, _ = hl.specialize([q.size(-1), k.size(-1), v.size(-1)])
        all_queries, all_keys, all_values = with_rank(q, 4), with_rank(k, 4), with_rank(v, 4)
        batches, key_heads, key_count, _ = all_keys.shape
        group = heads_per_key_head(q.size(-3), key_heads)
        result = out = torch.empty_like(all_queries)

        # One query would leave most of a dot and most SMs idle. So the heads that share a
        # key head become the rows of the dot, and each program takes a part of the keys.
        in_parts = False
        if not saves and not causal and q.size(-2) == 1 and q.numel() > 0:
            all_queries = all_queries[:, :, 0].unflatten(1, [key_heads, group])
            wanted = 2 * tt.runtime.get_num_sm(q.device) // (batches * key_heads)
            in_parts = bool(wanted > 1)
            if not in_parts:  # There are heads enough, and no parts to combine.
                result, group = out[:, :, 0].unflatten(1, [key_heads, group]), 1
        if in_parts:
            part_count, span = split_evenly(key_count, wanted, KEYS_PER_UNIT)
            result = new_floats(q, [batches, key_heads * part_count, group, dim])
        if saves or in_parts:
            peaks, log_sums = (new_floats(q, result.shape[:3]) for _ in range(2))
        scaling = scaling_of(dim**-0.5 if scale is None else scale, q.dtype)
        takes_huge_scores = not _waits_for_its_softmax(q)

        for batch, head, queries in hl.tile(result.shape[:3], block_size=[1, 1, None]):
            b, h = batch.begin, head.begin
            if in_parts:
                key_head, first = h // part_count, h % part_count * span
                last = min(key_count, first + span)
            else:
                key_head, first = h // group, 0
                last = min(key_count, queries.end) if causal else key_count
            query = all_queries[b, key_head if in_parts else h, queries, :]
            peak = hl.full([queries], LOWEST)
            total = hl.zeros([queries])
            acc = hl.zeros([queries, dim])
            for keys in hl.tile(first, last):
                scores = scores_of(query, all_keys[b, key_head, keys, :], scaling)
                if causal:
                    visible = keys.index[None, :] <= queries.index[:, None]
                    scores = torch.where(visible, scores, -math.inf)
                largest = scores.amax(-1)
                if takes_huge_scores:
                    factor = factor_for(largest * scaling.factor, scaling)
                    largest, scores = largest * factor, scores * factor[:, None]
                else:
                    largest, scores = largest * scaling.factor, scores * scaling.factor
                new_peak = torch.maximum(peak, largest)
                weights = torch.exp2(scores - new_peak[:, None])
                decay = torch.exp2(peak - new_peak)
                total = total * decay + weights.sum(-1)
                value = all_values[b, key_head, keys, :]
                acc = hl.dot(weights.to(value.dtype), value, acc=acc * decay[:, None])
                peak = new_peak
            if not takes_huge_scores:
                total = torch.where((peak.abs() < scaling.huge) | (peak == LOWEST), total, math.nan)
            # As in PyTorch, a query that attends to no key gives zeros.
            result[b, h, queries, :] = acc * torch.where(total == 0.0, 0.0, 1.0 / total)[:, None]
            if saves or in_parts:
                peaks[b, h, queries] = peak
                log_sums[b, h, queries] = torch.where(total == 0.0, 0.0, total.log2())

        if saves:
            return out.view(q.shape), peaks.view(q.shape[:-1]), log_sums.view(q.shape[:-1])
        if not in_parts:
            return out.view(q.shape)
        hl.barrier()

        for b, key_head, row in hl.grid([batches, key_heads, group]):
            peak = hl.full([], LOWEST)
            total = hl.zeros([])
            acc = hl.zeros([dim])
            for parts in hl.tile(key_head * part_count, (key_head + 1) * part_count, block_size=32):
                part_peak = peaks[b, parts, row]
                new_peak = torch.maximum(peak, part_peak.amax(0))
                weights = torch.exp2(part_peak - new_peak + log_sums[b, parts, row])
                decay = torch.exp2(peak - new_peak)
                total = total * decay + weights.sum(0)
                acc = acc * decay + (weights[:, None] * result[b, parts, row, :]).sum(0)
                peak = new_peak
            out[b, key_head * group + row, 0, :] = acc / total
        return out.view(q.shape)

    return attention


attention, _attention_forward = plain_and_saving(_make_spec, 2, fast_math=True)


def attention_reference(
    q: Tensor, k: Tensor, v: Tensor, causal: bool = False, scale: float | None = None
) -> Tensor:
    grouped = q.size(-3) != k.size(-3)
    return F.scaled_dot_product_attention(
        q, k, v, is_causal=causal, scale=scale, enable_gqa=grouped
    )


tt.register_op(
    _attention_forward,
    batched=["q", "k", "v"],
    **gradient(lambda _, results, q, k, v, *rest: [q, k, v, *results, *rest], attention_gradients),
)
tt.register_op(
    attention,
    reference=attention_reference,
    differentiable=first_result_of(_attention_forward),
    autocast="lower",
    batched=["q", "k", "v"],
)
