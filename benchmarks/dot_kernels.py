"""Kernels with dots, in many shapes, to whose times the cost model of a GPU is fitted."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl
from torch_tile import ops
from torch_tile.ops._attention_backward import _attention_backward

from . import user_kernels

kernel = functools.partial(tt.kernel, static_shapes=True, dot_precision="tf32")


@kernel
def batched(a: Tensor, b: Tensor) -> Tensor:
    out = a.new_empty(a.size(0), a.size(1), b.size(2))
    for batch, rows, columns in hl.tile(out.shape):
        acc = hl.zeros([batch, rows, columns])
        for inner in hl.tile(a.size(2)):
            acc = torch.baddbmm(acc, a[batch, rows, inner], b[batch, inner, columns])
        out[batch, rows, columns] = acc
    return out


@kernel
def normed_product(x: Tensor, w: Tensor, residual: Tensor) -> Tensor:
    """A program holds whole rows of the result."""
    out = torch.empty_like(residual)
    for rows in hl.tile(x.size(0)):
        acc = residual[rows, :].float()
        for inner in hl.tile(x.size(1)):
            acc = torch.addmm(acc, x[rows, inner], w[inner, :])
        out[rows, :] = acc * torch.rsqrt((acc * acc).mean(-1, keepdim=True) + 1e-6)
    return out


@kernel
def self_gate(x: Tensor, w: Tensor) -> Tensor:
    """Only the rows are tiled."""
    out = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        out[rows, :] = x[rows, :] * torch.sigmoid(x[rows, :] @ w[:, :])
    return out


@kernel
def two_layers(x: Tensor, up: Tensor, down: Tensor) -> Tensor:
    out = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        inputs, acc = x[rows, :], hl.zeros([rows, x.size(1)])
        for hidden in hl.tile(up.size(1)):
            active = torch.nn.functional.silu(hl.dot(inputs, up[:, hidden]))
            acc = hl.dot(active.to(x.dtype), down[hidden, :], acc=acc)
        out[rows, :] = acc
    return out


@kernel
def dequantized(x: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
    """The right operand is computed."""
    out = x.new_empty(x.size(0), codes.size(1))
    for rows, columns in hl.tile(out.shape):
        acc = hl.zeros([rows, columns])
        for inner in hl.tile(x.size(1)):
            acc = hl.dot(x[rows, inner], codes[inner, columns].to(x.dtype), acc=acc)
        out[rows, columns] = acc * scales[None, columns]
    return out


@kernel
def nearest_distance(points: Tensor, centres: Tensor) -> Tensor:
    out = points.new_empty(points.size(0), dtype=torch.float32)
    for rows in hl.tile(points.size(0)):
        best = hl.full([rows], math.inf)
        for some in hl.tile(centres.size(0)):
            acc = hl.zeros([rows, some])
            for inner in hl.tile(points.size(1)):
                acc = hl.dot(points[rows, inner], centres[some, inner].T, acc=acc)
            best = torch.minimum(best, (2 - 2 * acc).amin(-1))
        out[rows] = best
    return out


@kernel
def experts(x: Tensor, w: Tensor, tokens: Tensor, offsets: Tensor) -> Tensor:
    """Gathered rows, in a loop whose bounds are data."""
    out = x.new_empty(tokens.size(0), w.size(1))
    for expert, columns in hl.tile(w.shape[:2], block_size=[1, None]):
        e = expert.begin
        for rows in hl.tile(offsets[e], offsets[e + 1]):
            chosen, acc = tokens[rows], hl.zeros([rows, columns])
            for inner in hl.tile(x.size(1)):
                acc = hl.dot(x[chosen, inner], w[e, columns, inner].T, acc=acc)
            out[rows, columns] = acc
    return out


@kernel
def paged(q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: Tensor) -> Tensor:
    """A few queries for each head, against pages of 16 keys."""
    out = torch.empty_like(q)
    for b, h in hl.grid(q.shape[:2]):
        query = q[b, h, :, :]
        peak, total = hl.full([q.size(2)], -math.inf), hl.zeros([q.size(2)])
        acc = hl.zeros([q.size(2), q.size(3)])
        for keys in hl.tile(lengths[b]):
            slots = table[b, keys.index // 16] * 16 + keys.index % 16
            scores = hl.dot(query, k[slots, h, :].T)
            new_peak = torch.maximum(peak, scores.amax(-1))
            weights, decay = torch.exp2(scores - new_peak[:, None]), torch.exp2(peak - new_peak)
            total, peak = total * decay + weights.sum(-1), new_peak
            acc = hl.dot(weights.to(v.dtype), v[slots, h, :], acc=acc * decay[:, None])
        out[b, h, :, :] = acc / total[:, None]
    return out


@kernel
def chunk_states(k: Tensor, w: Tensor, u: Tensor, decays: Tensor) -> Tensor:
    """A recurrence whose state is the right operand of one dot and the result of another."""
    heads, chunks, _, dim = k.shape
    out = k.new_empty(heads, chunks, dim, u.size(3))
    for head, columns in hl.tile([heads, u.size(3)], block_size=[1, None]):
        h, state = head.begin, hl.zeros([dim, columns])
        for c in hl.grid(chunks):
            out[h, c, :, columns] = state
            fresh = u[h, c, :, columns] - hl.dot(w[h, c, :, :], state.to(k.dtype))
            state = hl.dot(k[h, c, :, :].T, fresh.to(k.dtype), acc=state * decays[h, c].exp())
    return out


@kernel
def chunk_outputs(q: Tensor, k: Tensor, v: Tensor, states: Tensor, decays: Tensor) -> Tensor:
    """Causal within a long chunk, with a decay between each two positions."""
    out = torch.empty_like(v)
    for chunk, rows, columns in hl.tile(v.shape, block_size=[1, None, None]):
        c = chunk.begin
        query, own = q[c, rows, :], decays[c, rows]
        acc = hl.dot(query, states[c, :, columns]) * own.exp()[:, None]
        for keys in hl.tile(rows.end):
            scores = hl.dot(query, k[c, keys, :].T) * (own[:, None] - decays[c, keys][None]).exp()
            scores = torch.where(rows.index[:, None] >= keys.index[None, :], scores, 0.0)
            acc = hl.dot(scores.to(v.dtype), v[c, keys, columns], acc=acc)
        out[c, rows, columns] = acc
    return out


@kernel
def chunk_gradients(
    q: Tensor, k: Tensor, v: Tensor, grad: Tensor, states: Tensor, d_states: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Eight dots, with a batch axis that is open."""
    dq, dk, dv = torch.empty_like(q), torch.empty_like(k), torch.empty_like(v)
    length = q.size(1)
    for c in hl.tile(q.size(0)):
        seen = hl.arange(length)[:, None] >= hl.arange(length)[None, :]
        scores, d_scores = hl.zeros([c, length, length]), hl.zeros([c, length, length])
        for dims in hl.tile(q.size(2)):
            scores = hl.dot(q[c, :, dims], k[c, :, dims].mT, acc=scores)
        weights = torch.where(seen, scores, 0.0).to(q.dtype)
        for columns in hl.tile(v.size(2)):
            d_scores = hl.dot(grad[c, :, columns], v[c, :, columns].mT, acc=d_scores)
            across = hl.dot(k[c, :, :], d_states[c, :, columns])
            dv[c, :, columns] = hl.dot(weights.mT, grad[c, :, columns], acc=across)
        d_weights = torch.where(seen, d_scores, 0.0).to(q.dtype)
        for dims in hl.tile(q.size(2)):
            of_q, of_k = hl.dot(d_weights, k[c, :, dims]), hl.dot(d_weights.mT, q[c, :, dims])
            for columns in hl.tile(v.size(2)):
                of_q = hl.dot(grad[c, :, columns], states[c, dims, columns].mT, acc=of_q)
                of_k = hl.dot(v[c, :, columns], d_states[c, dims, columns].mT, acc=of_k)
            dq[c, :, dims], dk[c, :, dims] = of_q, of_k
    return dq, dk, dv


@kernel
def chunk_solve(lower: Tensor, v: Tensor) -> Tensor:
    """Seven dots in fp32, of which each waits for the one before."""
    out = torch.empty_like(v)
    for c in hl.grid(lower.size(0)):
        series = power = lower[c, :, :]
        for _ in hl.static_range(3):
            power = hl.dot(power, power)
            series = hl.dot(power, series, acc=series)
        for columns in hl.tile(v.size(2)):
            out[c, :, columns] = hl.dot(series, v[c, :, columns].float())
    return out


Call = tuple[tt.Kernel, tuple[Any, ...]]


def calls(device: str) -> dict[str, Callable[[], Call]]:
    """What makes each kernel's arguments, by a name."""

    def noise(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
        return (torch.randn(shape, device=device) * 0.1).to(dtype)

    def of(
        kernel: Any, *shapes: tuple[int, ...], rest: tuple[Any, ...] = (), **options: Any
    ) -> Any:
        return lambda: (kernel, (*(noise(*each, **options) for each in shapes), *rest))

    def scaled(m: int, n: int, k: int) -> Call:
        a, b = (noise(rows, k, dtype=torch.float8_e4m3fn) for rows in (m, n))
        return ops.scaled_mm, (a, b, noise(m), noise(n))

    def attention_gradients(*shape: int) -> Call:
        sums = [noise(*shape[:3], dtype=torch.float32) for _ in range(2)]
        return _attention_backward, (*(noise(*shape) for _ in range(5)), *sums, True, None)

    def routed() -> Call:
        tokens = torch.randint(4096, [16384], device=device).int()
        offsets = torch.arange(65, device=device).int() * 256
        offsets[1:-1:2] += 70
        return experts, (noise(4096, 2048), noise(64, 1024, 2048), tokens, offsets)

    def decode(batch: int, length: int) -> Call:
        table = torch.randperm(batch * length // 16, device=device).view(batch, -1).int()
        k, v = (noise(batch * length, 8, 128) for _ in range(2))
        lengths = torch.randint(length // 2, length, [batch], device=device).int()
        return paged, (noise(batch, 8, 4, 128), k, v, table, lengths)

    def weights_in_8_bits(m: int, n: int, k: int) -> Call:
        return dequantized, (noise(m, k), noise(k, n, dtype=torch.int8), noise(n))

    matmul, attention = kernel(user_kernels.matmul), kernel(user_kernels.attention)
    f32 = torch.float32
    return {
        "matmul 4096": of(ops.matmul, (4096, 4096), (4096, 4096)),
        "matmul 1024": of(ops.matmul, (1024, 1024), (1024, 1024)),
        "matmul 2560": of(matmul, (2560, 2560), (2560, 2560)),
        "matmul shallow": of(matmul, (8192, 128), (128, 4096)),
        "matmul deep": of(matmul, (512, 16384), (16384, 512)),
        "matmul tf32": of(matmul, (2048, 2048), (2048, 2048), dtype=f32),
        "linear 16": of(ops.linear, (16, 4096), (14336, 4096)),
        "linear 128": of(ops.linear, (128, 4096), (4096, 4096)),
        "gated_linear": of(ops.gated_linear, (2048, 2048), (7168, 2048), (7168, 2048)),
        "scaled_mm 4096": lambda: scaled(4096, 4096, 4096),
        "scaled_mm 64": lambda: scaled(64, 8192, 5120),
        "attention 128": of(ops.attention, *[(2, 16, 4096, 128)] * 3),
        "attention 64": of(ops.attention, *[(2, 32, 4096, 64)] * 3),
        "attention causal": of(ops.attention, *[(4, 16, 4096, 128)] * 3, rest=(True,)),
        "attention short": of(attention, *[(768, 197, 64)] * 3),
        "attention 256": of(attention, *[(16, 2048, 256)] * 3),
        "attention backward": lambda: attention_gradients(2, 16, 2048, 128),
        "batched 32": of(batched, (8192, 32, 64), (8192, 64, 32)),
        "batched 256": of(batched, (128, 256, 512), (128, 512, 256)),
        "normed_product": of(normed_product, (16384, 1024), (1024, 256), (16384, 256)),
        "normed_product small": of(normed_product, (256, 256), (256, 384), (256, 384)),
        "self_gate": of(self_gate, (8192, 512), (512, 512)),
        "two_layers": of(two_layers, (32768, 128), (128, 512), (512, 128)),
        "dequantized": lambda: weights_in_8_bits(2048, 4096, 2048),
        "nearest_distance": of(nearest_distance, (8192, 256), (4096, 256)),
        "experts": routed,
        "paged": lambda: decode(32, 4096),
        "chunk_states": of(chunk_states, *[(64, 32, 64, 128)] * 3, (64, 32)),
        "chunk_outputs": of(chunk_outputs, *[(1024, 256, 128)] * 3, (1024, 128, 128), (1024, 256)),
        "chunk_gradients": of(chunk_gradients, *[(2048, 64, 128)] * 4, *[(2048, 128, 128)] * 2),
        "chunk_solve": of(chunk_solve, (4096, 64, 64), (4096, 64, 128), dtype=f32),
    }
