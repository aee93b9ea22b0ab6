"""Dropout whose mask follows from a seed, so that the backward pass can make it again."""

import torch
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl

from .._ref import philox
from ._checks import check_float
from ._common import library_kernel
from ._gradients import gradient, ops
from ._views import with_rank


def _gain(p: float) -> float:
    if not 0.0 <= p <= 1.0:
        raise ValueError(f"dropout: p must be from 0 to 1, got {p}")
    return 1.0 / (1.0 - p) if p < 1.0 else 0.0


@library_kernel
def dropout(x: Tensor, p: float, seed: int) -> Tensor:
    """Zeroes each element with probability `p`, and divides the others by `1 - p`.

    The element at row-major position `i` is kept if word `i % 4` of `hl.rand4x(seed, i // 4)` is
    `p` or more.
    """
    check_float("dropout", x=x)
    gain = _gain(p)
    out = x.new_empty(x.shape)
    source, result = with_rank(x, 1), with_rank(out, 1)
    for span in hl.tile(source.size(0)):
        first, second, third, fourth = hl.rand4x(seed, span.index >> 2)
        is_odd = (span.index & 1) != 0
        low, high = torch.where(is_odd, second, first), torch.where(is_odd, fourth, third)
        is_kept = torch.where((span.index & 2) != 0, high, low) >= p
        result[span] = source[span].float() * torch.where(is_kept, gain, 0.0)
    return out


def dropout_reference(x: Tensor, p: float, seed: int) -> Tensor:
    words = philox.words(seed, torch.arange(tt.cdiv(x.numel(), 4), device=x.device))
    is_kept = philox.uniform(torch.stack(words, -1)).flatten()[: x.numel()] >= p
    return x * is_kept.view(x.shape) * _gain(p)


tt.register_op(
    dropout,
    reference=dropout_reference,
    **gradient(lambda _, out, x, p, seed: [p, seed], lambda _, *kept: [ops.dropout(*kept)]),
)
