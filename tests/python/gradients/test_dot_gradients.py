"""Gradients of matrix products, and of attention with an online softmax."""

import math

import pytest
import torch
import torch.nn.functional as F

import torch_tile.language as hl
from gradient_testing import check_gradients, check_rows, positives, reals, table
from language_testing import kernel


@kernel(16, 16, 16)
def linear(a, b, bias, epilogue):
    out = a.new_empty(a.size(0), b.size(1))
    for rows, columns in hl.tile(out.shape):
        acc = hl.zeros([rows, columns], dtype=torch.promote_types(a.dtype, torch.float32))
        for inner in hl.tile(a.size(1)):
            acc = hl.dot(a[rows, inner], b[inner, columns], acc=acc)
        out[rows, columns] = epilogue(acc + bias[None, columns])
    return out


def linear_reference(a, b, bias, epilogue):
    return epilogue(a @ b + bias)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_a_product_with_an_epilogue(device, dtype):
    inputs = [reals(device, *shape, dtype=dtype) / 2 for shape in [(19, 37), (37, 21), (21,)]]
    tolerance = {torch.float64: 1e-9, torch.float32: 1e-5}.get(dtype, 8 * torch.finfo(dtype).eps)
    check_gradients(linear, linear_reference, *inputs, F.gelu, tolerance=tolerance)


def test_an_epilogue_that_has_no_slope_at_padding(device):
    inputs = [positives(device, *shape) for shape in [(19, 37), (37, 21), (21,)]]
    check_gradients(linear, linear_reference, *inputs, torch.log)


@table(
    batched=lambda a, b: [a @ b, torch.baddbmm(a[:, :, :3], a, b, beta=0.5, alpha=2)],
    chained=lambda a, b: [(a @ b).tanh() @ a, a @ a.transpose(1, 2)],
    einsum=lambda a, b: [torch.einsum("bij,bjk->bki", a, b)],
)
def test_products_of_batches(device, function):
    check_rows(function, reals(device, 5, 3, 7), reals(device, 5, 7, 3))


def test_products_with_vectors(device):
    @kernel(4)
    def products(a, v):
        image, outer = a.new_empty(a.size(0)), torch.empty_like(a)
        for rows in hl.tile(a.size(0)):
            value = a[rows, :] @ v[:]
            image[rows] = value
            outer[rows, :] = torch.outer(value.log(), v[:])
        return image, outer

    inputs = positives(device, 5, 7), positives(device, 7)
    check_gradients(products, lambda a, v: (a @ v, torch.outer((a @ v).log(), v)), *inputs)


def test_a_softmax_in_two_passes(device):
    @kernel(4, 4, 8)
    def softmax(x):
        out = torch.empty_like(x)
        for rows in hl.tile(x.size(0)):
            peak, total = hl.full([rows], -math.inf, x.dtype), hl.zeros([rows], x.dtype)
            for columns in hl.tile(x.size(1)):
                values = x[rows, columns]
                new_peak = torch.maximum(peak, values.amax(1))
                total = total * (peak - new_peak).exp() + (values - new_peak[:, None]).exp().sum(1)
                peak = new_peak
            for columns in hl.tile(x.size(1)):
                out[rows, columns] = (x[rows, columns] - peak[:, None]).exp() / total[:, None]
        return out

    x = reals(device, 5, 13)
    x[0, 2] = x[0, 3] = x[0, 9] = 4  # However a tie is split, the maximum cancels.
    check_gradients(softmax, lambda x: x.softmax(1), x)


@kernel(16, 16)
def attention(q, k, v, sees, statistic):
    heads, length, dim = q.shape
    group, wide = heads // k.size(0), torch.promote_types(q.dtype, torch.float32)
    out, extra = torch.empty_like(q), q.new_empty([heads, length], dtype=wide)
    for head, queries in hl.tile([heads, length], block_size=[1, None]):
        h = head.begin
        query = q[h, queries, :]
        peak, total = hl.full([queries], -1e30, wide), hl.zeros([queries], wide)
        acc = hl.zeros([queries, dim], wide)
        for keys in hl.tile(k.size(1) if sees is None else queries.end):
            scores = hl.dot(query, k[h // group, keys, :].T) * 0.25
            if sees is not None:
                distance = queries.index[:, None] - keys.index[None, :]
                scores = torch.where(sees(distance), scores, -math.inf)
            new_peak = torch.maximum(peak, scores.amax(-1))
            weights, decay = torch.exp(scores - new_peak[:, None]), torch.exp(peak - new_peak)
            total = total * decay + weights.sum(-1)
            acc = hl.dot(weights.to(v.dtype), v[h // group, keys, :], acc=acc * decay[:, None])
            peak = new_peak
        out[h, queries, :] = acc / total[:, None]
        if statistic is not None:
            extra[h, queries] = statistic(peak, total)
    return out if statistic is None else (out, extra)


def attention_reference(q, k, v, sees, statistic):
    k, v = (x.repeat_interleave(q.size(0) // x.size(0), 0) for x in (k, v))
    scores, positions = q @ k.mT * 0.25, torch.arange(q.size(1), device=q.device)
    if sees is not None:
        scores = torch.where(sees(positions[:, None] - positions), scores, -math.inf)
    out, peak = scores.softmax(-1) @ v, scores.amax(-1)
    total = (scores - peak[..., None]).exp().sum(-1)
    return out if statistic is None else (out, statistic(peak, total))


def causal(distance):
    return distance >= 0


VARIANTS = {
    "plain": (2, None, None),
    "causal": (2, causal, None),
    "window": (2, lambda distance: (distance >= 0) & (distance < 11), None),
    "grouped": (1, causal, None),
    "maximum": (2, None, lambda peak, total: peak),
    "total": (2, None, lambda peak, total: total),
    "logsumexp": (2, causal, lambda peak, total: peak + total.log()),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_attention(device, variant):
    key_heads, *options = VARIANTS[variant]
    q, (k, v) = reals(device, 2, 37, 16), reals(device, 2, key_heads, 37, 16)
    check_gradients(attention, attention_reference, q, k, v, *options)


@pytest.mark.parametrize("sees", [None, causal])
def test_attention_in_16_bits(device, sees):
    inputs = reals(device, 3, 2, 37, 16, dtype=torch.float16)
    check_gradients(attention, attention_reference, *inputs, sees, None, tolerance=1e-2)


def test_second_derivatives_of_a_product(device):
    inputs = [reals(device, *shape) / 2 for shape in [(19, 21), (21, 17), (17,)]]
    check_gradients(linear, linear_reference, *inputs, torch.tanh, order=2)


def test_second_derivatives_of_attention(device):
    inputs = reals(device, 3, 1, 21, 16)
    check_gradients(attention, attention_reference, *inputs, causal, None, order=2)
