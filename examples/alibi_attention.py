"""Causal attention with a bias computed from the indices, so that no bias matrix is ever stored.

As in ALiBi, each head subtracts its slope times the distance from the query back to the key.
"""

import math

import torch
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl

LOG2_E = math.log2(math.e)


@tt.kernel(autotune_effort="none", fast_math=True, dot_precision="ieee")
def alibi_attention(q: Tensor, k: Tensor, v: Tensor, slopes: Tensor) -> Tensor:
    batches, heads, length, dim = q.shape
    assert q.shape == k.shape == v.shape and slopes.shape == (heads,), "the shapes do not match"
    scale = LOG2_E / math.sqrt(dim)
    out = torch.empty_like(q)
    for batch, head, queries in hl.tile([batches, heads, length], block_size=[1, 1, None]):
        b, h = batch.begin, head.begin
        slope = slopes[h].float() * LOG2_E
        query = q[b, h, queries, :]
        peak = hl.full([queries], -math.inf)
        total = hl.zeros([queries])
        acc = hl.zeros([queries, dim])
        for keys in hl.tile(queries.end):
            # A softmax ignores what is constant along a row, so the distance may be counted from
            # the tile's first query. The bias is then a vector.
            bias = (keys.index - queries.begin).float() * slope
            scores = hl.dot(query, k[b, h, keys, :].T) * scale + bias[None, :]
            scores = torch.where(keys.index[None, :] <= queries.index[:, None], scores, -math.inf)
            new_peak = torch.maximum(peak, scores.amax(-1))
            weights = torch.exp2(scores - new_peak[:, None])
            decay = torch.exp2(peak - new_peak)
            total = total * decay + weights.sum(-1)
            acc = hl.dot(weights.to(v.dtype), v[b, h, keys, :], acc=acc * decay[:, None])
            peak = new_peak
        out[b, h, queries, :] = acc * (1.0 / total)[:, None]
    return out


def alibi_slopes(heads: int, device: torch.device | str) -> Tensor:
    return torch.exp2(-8.0 * torch.arange(1, heads + 1, device=device) / heads)


def alibi_bias(slopes: Tensor, length: int) -> Tensor:
    """The `[heads, length, length]` mask that PyTorch's attention needs for the same result."""
    positions = torch.arange(length, device=slopes.device)
    distance = positions[:, None] - positions[None, :]
    return (-slopes[:, None, None] * distance).masked_fill(distance < 0, -math.inf)


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    q, k, v = torch.randn(3, 2, 4, 256, 64, device=device, dtype=torch.bfloat16)
    slopes = alibi_slopes(4, device)
    want = torch.nn.functional.scaled_dot_product_attention(
        q.float(), k.float(), v.float(), attn_mask=alibi_bias(slopes, 256)
    )
    torch.testing.assert_close(alibi_attention(q, k, v, slopes).float(), want, rtol=2e-2, atol=1e-2)
    print("alibi_attention matches PyTorch")


if __name__ == "__main__":
    main()
