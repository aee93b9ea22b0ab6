"""The rotary position embedding."""

import torch
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl

from ._checks import check_float, check_min_rank, check_shape, show
from ._common import library_kernel
from ._views import with_rank


def _check(x: Tensor, cos: Tensor, sin: Tensor) -> None:
    check_float("rope", x=x, cos=cos, sin=sin)
    check_min_rank("rope", 2, x=x)
    check_shape("rope", x.shape[-2:], cos=cos, sin=sin)
    if x.size(-1) % 2 != 0:
        raise ValueError(f"rope: the last dimension of x must be even, got shape {show(x.shape)}")


def _in_halves(x: Tensor, half: int) -> Tensor:
    return x.view([*x.shape[:-1], 2, half])


@library_kernel
def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """`x * cos + rotate_half(x) * sin` for `x` `[..., length, dim]` and tables `[length, dim]`."""
    _check(x, cos, sin)
    half = hl.specialize(x.size(-1)) // 2
    heads = with_rank(x, 4)
    out = torch.empty_like(heads)
    source, result = _in_halves(heads, half), _in_halves(out, half)
    cosines, sines = _in_halves(cos, half), _in_halves(sin, half)
    for batch, head, rows, pairs in hl.tile(
        [*heads.shape[:3], half], block_size=[1, 1, None, None]
    ):
        b, h = batch.begin, head.begin
        low = source[b, h, rows, 0, pairs].float()
        high = source[b, h, rows, 1, pairs].float()
        new_low = low * cosines[rows, 0, pairs].float() - high * sines[rows, 0, pairs].float()
        new_high = high * cosines[rows, 1, pairs].float() + low * sines[rows, 1, pairs].float()
        result[b, h, rows, 0, pairs] = new_low
        result[b, h, rows, 1, pairs] = new_high
    return out.view(x.shape)


def rope_reference(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = x.size(-1) // 2
    rotated = torch.cat([-x[..., half:], x[..., :half]], dim=-1)
    return (x * cos + rotated * sin).to(x.dtype)


tt.register_op(rope, reference=rope_reference)
