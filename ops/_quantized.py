"""Products of operands in 8 and 4 bits."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl

from ._checks import check_dtype, check_float, check_min_rank, check_rank, check_shape, show
from ._common import library_kernel
from ._views import with_rank

# What a 4-bit code exceeds its weight by.
INT4_ZERO = 8

FP8_DTYPES = (torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz)


def _for_each_row(name: str, scale: Tensor, rows: Sequence[int]) -> Tensor:
    """A vector with the scale of each row of an operand whose leading dimensions are `rows`."""
    check_float("scaled_mm", **{name: scale})
    count = math.prod(rows)
    if scale.numel() == 1:
        return scale.reshape([1]).expand([count])
    if tuple(scale.shape) not in (tuple(rows), (*rows, 1), (1, *rows)):
        raise ValueError(
            f"scaled_mm: {name} must have one element, or shape {show(rows)} or "
            f"{show([*rows, 1])}, got {show(scale.shape)}"
        )
    return scale.reshape([count])


@library_kernel
def scaled_mm(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    """`(a * a_scale) @ (b * b_scale).T` in bf16, for fp8 `[..., k]` and `[n, k]`.

    A scale has one element, or one for each row.
    """
    check_dtype("scaled_mm", FP8_DTYPES, a=a, b=b)
    check_min_rank("scaled_mm", 1, a=a)
    check_rank("scaled_mm", 2, b=b)
    check_shape("scaled_mm", [b.size(0), a.size(-1)], b=b)
    row_scales = _for_each_row("a_scale", a_scale, a.shape[:-1])
    column_scales = _for_each_row("b_scale", b_scale, b.shape[:-1])
    out = a.new_empty([*a.shape[:-1], b.size(0)], dtype=torch.bfloat16)
    source, result = with_rank(a, 2), with_rank(out, 2)
    for rows, columns in hl.tile(result.shape):
        acc = hl.zeros([rows, columns])
        for inner in hl.tile(source.size(1)):
            acc = hl.dot(source[rows, inner], b[columns, inner].T, acc=acc)
        acc = acc * row_scales[rows, None].float()
        result[rows, columns] = acc * column_scales[None, columns].float()
    return out


def scaled_mm_reference(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    row_scales = _for_each_row("a_scale", a_scale, a.shape[:-1]).reshape([*a.shape[:-1], 1])
    column_scales = _for_each_row("b_scale", b_scale, b.shape[:-1])
    return (F.linear(a.float(), b.float()) * row_scales * column_scales).bfloat16()


def _check_int4(x: Tensor, packed: Tensor, scales: Tensor, group_size: int) -> None:
    check_float("int4_linear", x=x, scales=scales)
    check_dtype("int4_linear", [torch.uint8], packed=packed)
    check_min_rank("int4_linear", 1, x=x)
    check_rank("int4_linear", 2, packed=packed)
    if group_size < 2 or group_size % 2 != 0:
        raise ValueError(f"int4_linear: group_size must be even and positive, got {group_size}")
    check_shape("int4_linear", [packed.size(0), tt.cdiv(x.size(-1), 2)], packed=packed)
    check_shape("int4_linear", [packed.size(0), tt.cdiv(x.size(-1), group_size)], scales=scales)


@library_kernel
def int4_linear(x: Tensor, packed: Tensor, scales: Tensor, group_size: int) -> Tensor:
    """`F.linear` with 4-bit weights `[n, k]`, two in each byte of `packed`, the low half first.

    A weight is `(code - 8) * scale`, and each `group_size` of a row share one of `scales`.
    """
    group_size = hl.specialize(group_size)
    _check_int4(x, packed, scales, group_size)
    out = x.new_empty([*x.shape[:-1], packed.size(0)])
    source, result = with_rank(x, 2), with_rank(out, 2)
    row_count, depth = source.shape
    pair_count, group_pairs = packed.size(1), group_size // 2
    pair_block = min(tt.next_power_of_2(group_pairs), 128)
    # Parting the even columns of `x` from the odd ones is cheaper than interleaving the weights.
    sides = x.new_empty([2, row_count, pair_count])

    for rows, pairs in hl.tile([row_count, pair_count]):
        for side in hl.static_range(2):
            index = 2 * pairs.index + side
            sides[side, rows, pairs] = hl.load(source, [rows, index], (index < depth)[None, :])

    hl.barrier()

    # Transposed, as only the left operand of a dot can go from registers to the tensor cores.
    for columns, rows in hl.tile([packed.size(0), row_count]):
        acc = hl.zeros([columns, rows])
        for group in range(scales.size(1)):
            first = group * group_pairs
            unscaled = hl.zeros([columns, rows])
            for pairs in hl.tile(
                first, min(first + group_pairs, pair_count), block_size=pair_block
            ):
                codes = packed[columns, pairs].int()
                for side, code in enumerate([codes & 15, codes >> 4]):
                    weights = (code - INT4_ZERO).to(x.dtype)
                    unscaled = hl.dot(weights, sides[side, rows, pairs].T, acc=unscaled)
            acc = acc + unscaled * scales[columns, group].float()[:, None]
        result[rows, columns] = acc.T
    return out


def int4_linear_reference(x: Tensor, packed: Tensor, scales: Tensor, group_size: int) -> Tensor:
    depth = x.size(-1)
    codes = torch.stack([packed & 15, packed >> 4], -1).flatten(1)[:, :depth]
    weights = (codes.float() - INT4_ZERO) * scales.repeat_interleave(group_size, 1)[:, :depth]
    return F.linear(x, weights.to(x.dtype))


# With a `reference`, a gradient would come from PyTorch's kernels, and not be derived.
tt.register_op(scaled_mm)
tt.register_op(int4_linear, autocast="lower", batched=["x"])
