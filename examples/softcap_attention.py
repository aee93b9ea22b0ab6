"""Causal attention whose scores are capped softly, by `cap * tanh(score / cap)`, as in Gemma 2.

With `fast_math`, an NVIDIA GPU computes the tanh in one instruction.
"""

import math

import torch
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl

LOG2_E = math.log2(math.e)


@tt.kernel(autotune_effort="none", fast_math=True, dot_precision="ieee")
def softcap_attention(q: Tensor, k: Tensor, v: Tensor, cap: float) -> Tensor:
    batches, heads, length, dim = q.shape
    assert q.shape == k.shape == v.shape, "the shapes do not match"
    assert cap > 0, "the cap must be positive"
    inner_scale, outer_scale = 1 / (cap * math.sqrt(dim)), cap * LOG2_E
    out = torch.empty_like(q)
    for batch, head, queries in hl.tile([batches, heads, length], block_size=[1, 1, None]):
        b, h = batch.begin, head.begin
        query = q[b, h, queries, :]
        peak = hl.full([queries], -math.inf)
        total = hl.zeros([queries])
        acc = hl.zeros([queries, dim])
        for keys in hl.tile(queries.end):
            scores = torch.tanh(hl.dot(query, k[b, h, keys, :].T) * inner_scale)
            scores = torch.where(keys.index[None, :] <= queries.index[:, None], scores, -math.inf)
            new_peak = torch.maximum(peak, scores.amax(-1) * outer_scale)
            weights = torch.exp2(scores * outer_scale - new_peak[:, None])
            decay = torch.exp2(peak - new_peak)
            total = total * decay + weights.sum(-1)
            acc = hl.dot(weights.to(v.dtype), v[b, h, keys, :], acc=acc * decay[:, None])
            peak = new_peak
        out[b, h, queries, :] = acc * (1.0 / total)[:, None]
    return out


def softcap_attention_reference(q: Tensor, k: Tensor, v: Tensor, cap: float) -> Tensor:
    scores = cap * torch.tanh(q @ k.mT / (cap * math.sqrt(q.size(-1))))
    is_later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
    return scores.masked_fill(is_later, -math.inf).softmax(-1) @ v


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    q, k, v = torch.randn(3, 2, 4, 256, 64, device=device, dtype=torch.bfloat16)
    want = softcap_attention_reference(q.float(), k.float(), v.float(), 2.0)
    torch.testing.assert_close(softcap_attention(q, k, v, 2.0).float(), want, rtol=2e-2, atol=1e-2)
    print("softcap_attention matches PyTorch")


if __name__ == "__main__":
    main()
