# mypy: ignore-errors
"""Matmul and attention in Triton, for contiguous tensors that the tiles divide."""

import triton
import triton.language as tl


@triton.jit
def matmul(a, b, out, SIZE: tl.constexpr, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    columns = tl.program_id(1) * N + tl.arange(0, N)[None, :]
    inner = tl.arange(0, K)
    left = a + rows * SIZE + inner[None, :]
    right = b + inner[:, None] * SIZE + columns
    total = tl.zeros([M, N], tl.float32)
    for _ in range(0, SIZE, K):
        total = tl.dot(tl.load(left), tl.load(right), total)
        left += K
        right += K * SIZE
    tl.store(out + rows * SIZE + columns, total.to(out.dtype.element_ty))


@triton.jit
def attention(
    q, k, v, out, LENGTH: tl.constexpr, DIM: tl.constexpr, M: tl.constexpr, N: tl.constexpr
):
    factor: tl.constexpr = 1.4426950408889634 * DIM**-0.5
    head = tl.program_id(1) * LENGTH * DIM
    features = tl.arange(0, DIM)
    own = head + (tl.program_id(0) * M + tl.arange(0, M))[:, None] * DIM + features[None, :]
    keys = k + head + tl.arange(0, N)[None, :] * DIM + features[:, None]
    values = v + head + tl.arange(0, N)[:, None] * DIM + features[None, :]
    query = tl.load(q + own)
    peak = tl.full([M], -1e30, tl.float32)
    total = tl.zeros([M], tl.float32)
    acc = tl.zeros([M, DIM], tl.float32)
    for _ in range(0, LENGTH, N):
        scores = tl.dot(query, tl.load(keys))
        new_peak = tl.maximum(peak, tl.max(scores, 1) * factor)
        weights = tl.exp2(scores * factor - new_peak[:, None])
        decay = tl.exp2(peak - new_peak)
        total = total * decay + tl.sum(weights, 1)
        acc = tl.dot(weights.to(query.dtype), tl.load(values), acc * decay[:, None])
        peak = new_peak
        keys += N * DIM
        values += N * DIM
    tl.store(out + own, (acc / total[:, None]).to(query.dtype))
