"""Sums over the dimensions along which an operand was broadcast."""

import math
from collections.abc import Sequence

from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl

from ._common import library_kernel, new_floats, split_evenly
from ._gradients import gradient, ops


@library_kernel
def _sum_leading(x: Tensor, count: int) -> Tensor:
    """The sum over the first `count` dimensions, in the same order in every call."""
    count = hl.specialize(count)
    row_count, width = math.prod(x.shape[:count]), math.prod(x.shape[count:])
    out = x.new_empty(x.shape[count:])
    source, result = x.reshape([row_count, width]), out.view([width])
    part_count, span = split_evenly(row_count, tt.runtime.get_num_sm(x.device), 32)
    partial_sums = new_floats(x, [part_count, width])

    for part, columns in hl.tile([part_count, width], block_size=[1, None]):
        first = part.begin * span
        total = hl.zeros([columns])
        for rows in hl.tile(first, min(first + span, row_count)):
            total = total + source[rows, columns].float().sum(0)
        partial_sums[part.begin, columns] = total

    hl.barrier()

    for columns in hl.tile(width):
        total = hl.zeros([columns])
        for parts in hl.tile(part_count):
            total = total + partial_sums[parts, columns].sum(0)
        result[columns] = total
    return out


def sum_to(grad: Tensor, shape: Sequence[int]) -> Tensor:
    """The gradient of an operand of `shape`, from that of its broadcast form."""
    added = grad.ndim - len(shape)
    summed = [
        dim for dim in range(grad.ndim) if dim < added or shape[dim - added] != grad.size(dim)
    ]
    if not summed:
        return grad
    kept = [dim for dim in range(grad.ndim) if dim not in summed]
    return ops._sum_leading(grad.permute(summed + kept), len(summed)).view(shape)


tt.register_op(
    _sum_leading,
    **gradient(lambda _, out, x, count: [x.shape], lambda _, grad, shape: [grad.expand(shape)]),
)
