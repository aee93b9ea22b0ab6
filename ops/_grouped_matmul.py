"""The product of a mixture of experts. It has no gradient."""

import itertools

import torch
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl

from ._checks import INDEX_DTYPES, check_dtype, check_rank, check_same_float, check_shape, show
from ._common import library_kernel

# The rows of one job. The list of jobs depends on it, so it is not tuned.
ROWS = 128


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
    # Each group has a job for each tile of rows, and at most one more that is idle. Its first job
    # is `begin // ROWS + group`, so no running sum is needed. The rows left over are a last group.
    job_count = row_count // ROWS + group_count + 1
    jobs = x.new_empty([job_count, 3], dtype=torch.int64)

    for group in hl.grid(group_count + 1):
        at = group + leading_zeros
        begin = offsets[at - 1].long() if at > 0 else 0
        end = offsets[at].long() if group < group_count else row_count
        is_ordered = (begin >= 0) & (begin <= end) & (end <= row_count)
        is_valid = is_ordered & ((group > 0) | (begin == 0))
        hl.device_assert(is_valid, "grouped_matmul: offsets must rise from 0 and stay within x")
        if is_valid:
            for step in range(end // ROWS - begin // ROWS + 1):
                for field, value in enumerate([group, begin + step * ROWS, end]):
                    jobs[begin // ROWS + group + step, field] = value

    hl.barrier()

    for job, columns in hl.tile([job_count, width], block_size=[1, None]):
        group, first, end = (jobs[job.begin, field] for field in range(3))
        # Whole tiles load fastest, so they run on into the next group. Only the store stops.
        last = min(first + ROWS, row_count) if first < end else first
        for rows in hl.tile(first, last, block_size=ROWS):
            acc = hl.zeros([rows, columns])
            for inner in hl.tile(depth if group < group_count else 0):
                acc = hl.dot(x[rows, inner], weights[group, inner, columns], acc=acc)
            hl.store(out, [rows, columns], acc, extra_mask=(rows.index < end)[:, None])
    return out


def grouped_matmul_reference(x: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    bounds = [0, *offsets.tolist()][-weights.size(0) - 1 :]
    out = x.new_zeros([x.size(0), weights.size(2)])
    for weight, (begin, end) in zip(weights, itertools.pairwise(bounds)):
        out[begin:end] = x[begin:end] @ weight
    return out


tt.register_op(grouped_matmul, autocast="lower")
