"""Attention's gradients, from each query's peak and the logarithm of its weights' sum.

One pass over tiles of keys takes five dots, but must add to `dq` with atomics, so its result
changes from run to run. A pass over tiles of queries for `dq`, and one over tiles of keys for `dk`
and `dv`, take seven dots and no atomics.

In a pass over keys, each further number for a query costs time. So there the two are added, which
only a large peak forbids. In a head that has one, such peaks are subtracted first. The branch
for that tests the loop's index, so that the compiler splits off a loop without it.
"""

from typing import Any

import torch
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl

from ._checks import check_shape
from ._common import library_kernel, new_floats
from ._gradients import Needs, ops, register_backward
from ._heads import check_heads, heads_per_key_head
from ._scores import Scaling, factor_for, scaling_of, scores_of
from ._views import with_rank

# The sums for `dk` and `dv` of a wider head outgrow a GPU's registers, so they take turns.
WIDEST_SUMS = 128
PEAKS_AT_ONCE = 1024


def _check(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, peaks: Tensor, log_sums: Tensor
) -> None:
    check_heads(q, k, v)
    check_shape("_attention_backward", q.shape, grad=grad, out=out)
    check_shape("_attention_backward", q.shape[:-1], peaks=peaks, log_sums=log_sums)


def _if_large(peak: Tensor, scaling: Scaling) -> Tensor:
    return torch.where(peak.abs() > scaling.large, peak, 0.0)


def _shift(peak: Tensor, log_sum: Tensor, scaling: Scaling) -> Tensor:
    """What is added to each product of a score and the factor."""
    return _if_large(peak, scaling) - peak - log_sum


def _less_large_peaks(scores: Tensor, peak: Tensor, scaling: Scaling) -> Tensor:
    """For scores with a column for each query."""
    peak = _if_large(peak, scaling)
    return (scores * factor_for(peak, scaling)[None, :] - peak[None, :]) * (1.0 / scaling.factor)


@library_kernel(fast_math=True)
def _attention_backward(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    peaks: Tensor,
    log_sums: Tensor,
    causal: bool,
    scale: float | None,
) -> tuple[Tensor, Tensor, Tensor]:
    _check(grad, q, k, v, out, peaks, log_sums)
    causal = hl.specialize(causal)
    dim = hl.specialize([x.size(-1) for x in (q, k, v, grad, out)])[0]
    all_queries, all_keys, all_values = with_rank(q, 4), with_rank(k, 4), with_rank(v, 4)
    all_grads, all_outs = with_rank(grad, 4), with_rank(out, 4)
    all_peaks, all_log_sums = with_rank(peaks, 3), with_rank(log_sums, 3)
    dq, dk, dv = (torch.empty_like(x) for x in (all_queries, all_keys, all_values))
    batches, heads, query_count = all_log_sums.shape
    group = heads_per_key_head(heads, k.size(-3)) if heads > 0 else 0
    scale = dim**-0.5 if scale is None else scale
    scaling = scaling_of(scale, q.dtype)
    largest_peaks = new_floats(q, dq.shape[:2])
    query_sums = new_floats(q, dq.shape)
    # What is added to each score and to each weight's gradient. Aligned rows load fastest.
    shifts = new_floats(q, [2, batches, heads, tt.cdiv(query_count, 16) * 16])[..., :query_count]

    for batch, head, queries in hl.tile(dq.shape[:3], block_size=[1, 1, None]):
        b, h = batch.begin, head.begin
        products = all_grads[b, h, queries, :].float() * all_outs[b, h, queries, :].float()
        shifts[0, b, h, queries] = _shift(
            all_peaks[b, h, queries], all_log_sums[b, h, queries], scaling
        )
        shifts[1, b, h, queries] = -products.sum(-1)
        query_sums[b, h, queries, :] = 0.0
        if queries.begin == 0:
            largest = hl.zeros([])
            for span in hl.tile(query_count, block_size=PEAKS_AT_ONCE):
                largest = torch.maximum(largest, all_peaks[b, h, span].abs().amax(0))
            largest_peaks[b, h] = largest

    hl.barrier()

    for batch, head, keys in hl.tile(dk.shape[:3], block_size=[1, 1, None]):
        b, key_head = batch.begin, head.begin
        key, value = all_keys[b, key_head, keys, :], all_values[b, key_head, keys, :]
        key_sum, value_sum = hl.zeros([keys, dim]), hl.zeros([keys, dim])
        for h in range(key_head * group, (key_head + 1) * group):
            careful_end = 0 if largest_peaks[b, h] <= scaling.large else query_count
            for queries in hl.tile(keys.begin if causal else 0, query_count):
                query = all_queries[b, h, queries, :]
                scores = scores_of(key, query, scaling)
                incoming = all_grads[b, h, queries, :]
                d_weights = hl.dot(value, incoming.T) + shifts[1, b, h, queries][None, :]
                if queries.begin < careful_end:
                    scores = _less_large_peaks(scores, all_peaks[b, h, queries], scaling)
                weights = torch.exp2(scores * scaling.factor + shifts[0, b, h, queries][None, :])
                if causal:
                    visible = keys.index[:, None] <= queries.index[None, :]
                    weights = torch.where(visible, weights, 0.0)
                d_scores = (weights * d_weights).to(q.dtype)
                value_sum = hl.dot(weights.to(q.dtype), incoming, acc=value_sum)
                query_part = hl.dot(d_scores.T, key)
                # This dot runs while the part is on its way to memory.
                key_sum = hl.dot(d_scores, query, acc=key_sum)
                hl.atomic_add(query_sums, [b, h, queries, slice(None)], query_part)
        dk[b, key_head, keys, :] = key_sum * scale
        dv[b, key_head, keys, :] = value_sum

    hl.barrier()

    for batch, head, queries in hl.tile(dq.shape[:3], block_size=[1, 1, None]):
        b, h = batch.begin, head.begin
        dq[b, h, queries, :] = query_sums[b, h, queries, :] * scale
    return dq.view(q.shape), dk.view(k.shape), dv.view(v.shape)


@library_kernel(fast_math=True)
def _attention_backward_in_order(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    peaks: Tensor,
    log_sums: Tensor,
    causal: bool,
    scale: float | None,
) -> tuple[Tensor, Tensor, Tensor]:
    _check(grad, q, k, v, out, peaks, log_sums)
    causal = hl.specialize(causal)
    dim = hl.specialize([x.size(-1) for x in (q, k, v, grad, out)])[0]
    all_queries, all_keys, all_values = with_rank(q, 4), with_rank(k, 4), with_rank(v, 4)
    all_grads, all_outs = with_rank(grad, 4), with_rank(out, 4)
    all_peaks, all_log_sums = with_rank(peaks, 3), with_rank(log_sums, 3)
    dq, dk, dv = (torch.empty_like(x) for x in (all_queries, all_keys, all_values))
    query_count, key_count = q.size(-2), k.size(-2)
    group = heads_per_key_head(q.size(-3), k.size(-3)) if q.size(-3) > 0 else 0
    scale = dim**-0.5 if scale is None else scale
    scaling = scaling_of(scale, q.dtype)
    largest_peaks = new_floats(q, dq.shape[:2])
    shifts = new_floats(q, all_peaks.shape)
    means = new_floats(q, all_peaks.shape)  # Of the weights' gradients, under the weights.
    sweeps = [(True, True)] if dim <= WIDEST_SUMS else [(True, False), (False, True)]

    for batch, head, queries in hl.tile(dq.shape[:3], block_size=[1, 1, None]):
        b, h = batch.begin, head.begin
        key_head = h // max(group, 1)
        mean = (all_grads[b, h, queries, :].float() * all_outs[b, h, queries, :].float()).sum(-1)
        means[b, h, queries] = mean
        query, incoming = all_queries[b, h, queries, :], all_grads[b, h, queries, :]
        peak, log_sum = all_peaks[b, h, queries], all_log_sums[b, h, queries]
        shifts[b, h, queries] = _shift(peak, log_sum, scaling)
        factor = factor_for(peak, scaling)
        query_sum = hl.zeros([queries, dim])
        for keys in hl.tile(min(key_count, queries.end) if causal else key_count):
            key = all_keys[b, key_head, keys, :]
            scores = scores_of(query, key, scaling)
            d_weights = hl.dot(incoming, all_values[b, key_head, keys, :].T)
            weights = torch.exp2(scores * factor[:, None] - peak[:, None] - log_sum[:, None])
            if causal:
                weights = torch.where(keys.index[None, :] <= queries.index[:, None], weights, 0.0)
            d_scores = weights * (d_weights - mean[:, None])
            query_sum = hl.dot(d_scores.to(q.dtype), key, acc=query_sum)
        dq[b, h, queries, :] = query_sum * scale
        if queries.begin == 0:
            largest = hl.zeros([])
            for span in hl.tile(query_count, block_size=PEAKS_AT_ONCE):
                largest = torch.maximum(largest, all_peaks[b, h, span].abs().amax(0))
            largest_peaks[b, h] = largest

    hl.barrier()

    for batch, head, keys in hl.tile(dk.shape[:3], block_size=[1, 1, None]):
        b, key_head = batch.begin, head.begin
        key, value = all_keys[b, key_head, keys, :], all_values[b, key_head, keys, :]
        for sums_keys, sums_values in sweeps:
            key_sum, value_sum = hl.zeros([keys, dim]), hl.zeros([keys, dim])
            for h in range(key_head * group, (key_head + 1) * group):
                careful_end = 0 if largest_peaks[b, h] <= scaling.large else query_count
                for queries in hl.tile(min(keys.begin, query_count) if causal else 0, query_count):
                    # First, so that these loads are on their way while the dots run.
                    shift, mean = shifts[b, h, queries], means[b, h, queries]
                    query, incoming = all_queries[b, h, queries, :], all_grads[b, h, queries, :]
                    scores, d_weights = scores_of(key, query, scaling), hl.dot(value, incoming.T)
                    if queries.begin < careful_end:
                        scores = _less_large_peaks(scores, all_peaks[b, h, queries], scaling)
                    weights = torch.exp2(scores * scaling.factor + shift[None, :])
                    if causal:
                        visible = keys.index[:, None] <= queries.index[None, :]
                        weights = torch.where(visible, weights, 0.0)
                    d_scores = weights * (d_weights - mean[None, :])
                    if sums_values:
                        value_sum = hl.dot(weights.to(q.dtype), incoming, acc=value_sum)
                    if sums_keys:
                        key_sum = hl.dot(d_scores.to(q.dtype), query, acc=key_sum)
            if sums_keys:
                dk[b, key_head, keys, :] = key_sum * scale
            if sums_values:
                dv[b, key_head, keys, :] = value_sum
    return dq.view(q.shape), dk.view(k.shape), dv.view(v.shape)


def _is_faster_in_one_pass(q: Tensor) -> bool:
    """Where the atomics hide behind 16-bit dots, and two warpgroups can halve a head's columns."""
    if q.itemsize != 2 or q.size(-1) % 32 != 0:
        return False
    return tt.runtime.adds_tiles_in_background(q.device, _attention_backward.settings.backend)


def attention_gradients(needs: Needs, grad: Tensor, *kept: Any) -> tuple[Tensor, ...]:
    if _is_faster_in_one_pass(grad) and not torch.are_deterministic_algorithms_enabled():
        return ops._attention_backward(grad, *kept)
    return ops._attention_backward_in_order(grad, *kept)


for kernel in (_attention_backward, _attention_backward_in_order):
    register_backward(
        kernel, "attention", batched=["grad", "q", "k", "v", "out", "peaks", "log_sums"]
    )
