"""Sums over the dimensions along which an operand was broadcast."""

import math
from collections.abc import Sequence

from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl

from ._common import library_kernel, new_floats, split_evenly
from ._gradients import Needs, gradient, ops


@library_kernel
def _sum_ends(x: Tensor, leading: int, trailing: int) -> Tensor:
    """The sum over so many first and last dimensions, in the same order in every call."""
    leading, trailing = hl.specialize([leading, trailing])
    kept = x.shape[leading : x.ndim - trailing]
    row_count, width = math.prod(x.shape[:leading]), math.prod(kept)
    depth = math.prod(x.shape[x.ndim - trailing :])
    out = x.new_empty(kept)
    source, result = x.reshape([row_count, width, depth]), out.view([width])
    part_count, span = split_evenly(
        row_count, tt.runtime.get_num_sm(x.device), 1 if trailing else 32
    )
    partial_sums = new_floats(x, [part_count, width])

    for part, columns in hl.tile([part_count, width], block_size=[1, None]):
        first = part.begin * span
        last = min(first + span, row_count)
        total = hl.zeros([columns])
        if trailing:
            for row in range(first, last):
                for inner in hl.tile(depth):
                    total = total + source[row, columns, inner].float().sum(1)
        else:
            for rows in hl.tile(first, last):
                total = total + source[rows, columns, 0].float().sum(0)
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
    # Those that stay last need no copy, as for the bias of each channel of images.
    last = [dim for dim in summed if kept and dim > kept[-1]]
    first = summed[: len(summed) - len(last)]
    return ops._sum_ends(grad.permute(first + kept + last), len(first), len(last)).view(shape)


def _spread(_: Needs, grad: Tensor, shape: Sequence[int], trailing: int) -> list[Tensor]:
    return [grad[(..., *[None] * trailing)].expand(shape)]


tt.register_op(
    _sum_ends, **gradient(lambda _, out, x, leading, trailing: [x.shape, trailing], _spread)
)
