"""The product of a mixture of experts."""

import itertools

from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl

from ._checks import INDEX_DTYPES, check_dtype, check_rank, check_same_float, check_shape, show
from ._common import library_kernel


def _check(x: Tensor, weights: Tensor, offsets: Tensor) -> None:
    check_same_float("grouped_matmul", x=x, weights=weights)
    check_dtype("grouped_matmul", INDEX_DTYPES, offsets=offsets)
    check_rank("grouped_matmul", 2, x=x)
    check_rank("grouped_matmul", 3, weights=weights)
    group_count = weights.size(0)
    check_shape("grouped_matmul", [group_count, x.size(1), weights.size(2)], weights=weights)
    if tuple(offsets.shape) not in ((group_count,), (group_count + 1,)):
        raise ValueError(
            f"grouped_matmul: offsets must have shape {show([group_count])} or "
            f"{show([group_count + 1])}, got {show(offsets.shape)}"
        )


@library_kernel
def grouped_matmul(x: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    """Each group of the rows of `x` `[m, k]` times its own one of `weights` `[groups, k, n]`.

    `offsets` holds the row at which each group ends, and may begin with a 0. The rows after the
    last group give zeros. The host never reads `offsets`, so nothing waits for the device.
    """
    _check(x, weights, offsets)
    row_count, depth = x.shape
    group_count, _, width = weights.shape
    leading_zeros = offsets.size(0) - group_count
    out = x.new_empty([row_count, width])
    # The rows left over are a last group, with nothing to multiply.
    for group, columns in hl.tile([group_count + 1, width], block_size=[1, None]):
        g = group.begin
        begin = offsets[g + leading_zeros - 1].long() if g + leading_zeros > 0 else 0
        end = offsets[g + leading_zeros].long() if g < group_count else row_count
        is_ordered = (begin >= 0) & (begin <= end) & (end <= row_count)
        is_valid = is_ordered & ((g > 0) | (begin == 0))
        hl.device_assert(is_valid, "grouped_matmul: offsets must rise from 0 and stay within x")
        for rows in hl.tile(begin, end):
            acc = hl.zeros([rows, columns])
            if g < group_count:
                for inner in hl.tile(depth):
                    acc = hl.dot(x[rows, inner], weights[g, inner, columns], acc=acc)
            out[rows, columns] = acc
    return out


def grouped_matmul_reference(x: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    bounds = [0, *offsets.tolist()][-weights.size(0) - 1 :]
    out = x.new_zeros([x.size(0), weights.size(2)])
    for weight, (begin, end) in zip(weights, itertools.pairwise(bounds)):
        out[begin:end] = x[begin:end] @ weight
    return out


tt.register_op(grouped_matmul, autocast="lower")
