"""Sliding-window attention: each query sees itself and the keys just before it, as in Mistral.

The loop visits only the tiles that the window touches. The compiler finds those that lie wholly
inside it, and runs them without the mask.
"""

import math

import torch
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl

LOG2_E = math.log2(math.e)


@tt.kernel(autotune_effort="none", fast_math=True, dot_precision="ieee")
def window_attention(q: Tensor, k: Tensor, v: Tensor, window: int) -> Tensor:
    batches, heads, length, dim = q.shape
    assert q.shape == k.shape == v.shape, "the shapes do not match"
    assert window > 0, "the window must hold at least the query's own key"
    scale = LOG2_E / math.sqrt(dim)
    out = torch.empty_like(q)
    for batch, head, queries in hl.tile([batches, heads, length], block_size=[1, 1, None]):
        b, h = batch.begin, head.begin
        query = q[b, h, queries, :]
        # Not -inf, which would give NaN for a query that sees nothing of the first tile.
        peak = hl.full([queries], -1e30)
        total = hl.zeros([queries])
        acc = hl.zeros([queries, dim])
        for keys in hl.tile(max(queries.begin - window, 0), queries.end):
            distance = queries.index[:, None] - keys.index[None, :]
            scores = hl.dot(query, k[b, h, keys, :].T)
            scores = torch.where((distance >= 0) & (distance < window), scores, -math.inf)
            new_peak = torch.maximum(peak, scores.amax(-1) * scale)
            weights = torch.exp2(scores * scale - new_peak[:, None])
            decay = torch.exp2(peak - new_peak)
            total = total * decay + weights.sum(-1)
            acc = hl.dot(weights.to(v.dtype), v[b, h, keys, :], acc=acc * decay[:, None])
            peak = new_peak
        out[b, h, queries, :] = acc * (1.0 / total)[:, None]
    return out


def window_attention_reference(q: Tensor, k: Tensor, v: Tensor, window: int) -> Tensor:
    positions = torch.arange(q.size(-2), device=q.device)
    distance = positions[:, None] - positions[None, :]
    visible = (distance >= 0) & (distance < window)
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=visible)


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    q, k, v = torch.randn(3, 2, 4, 512, 64, device=device, dtype=torch.bfloat16)
    want = window_attention_reference(q.float(), k.float(), v.float(), 200)
    torch.testing.assert_close(window_attention(q, k, v, 200).float(), want, rtol=2e-2, atol=1e-2)
    print("window_attention matches PyTorch")


if __name__ == "__main__":
    main()
