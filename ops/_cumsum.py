"""Running sums over the last dimension, carried from tile to tile in fp32."""

import torch
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl

from ._checks import check_float, check_min_rank
from ._common import library_kernel
from ._gradients import gradient, ops
from ._views import with_rank


@library_kernel
def cumsum(x: Tensor) -> Tensor:
    """The running sum over the last dimension."""
    check_float("cumsum", x=x)
    check_min_rank("cumsum", 1, x=x)
    out = x.new_empty(x.shape)
    source, result = with_rank(x, 2), with_rank(out, 2)
    for rows in hl.tile(source.size(0)):
        before = hl.zeros([rows])
        for columns in hl.tile(source.size(1)):
            values = source[rows, columns].float()
            result[rows, columns] = before[:, None] + hl.cumsum(values, -1)
            before = before + values.sum(-1)
    return out


def cumsum_reference(x: Tensor) -> Tensor:
    return torch.cumsum(x, -1)


@library_kernel
def _cumsum_backward(grad: Tensor) -> Tensor:
    """The running sum from the end."""
    out = grad.new_empty(grad.shape)
    source, result = with_rank(grad, 2), with_rank(out, 2)
    width = source.size(1)
    block = hl.register_block_size(width)
    for rows in hl.tile(source.size(0)):
        after = hl.zeros([rows])
        for first in range((width - 1) // block * block, -1, -block):
            for columns in hl.tile(first, min(first + block, width), block_size=block):
                values = source[rows, columns].float()
                result[rows, columns] = after[:, None] + hl.cumsum(values, -1, reverse=True)
                after = after + values.sum(-1)
    return out


tt.register_op(
    cumsum,
    reference=cumsum_reference,
    batched=["x"],
    **gradient(lambda *_: [], lambda _, grad: [ops._cumsum_backward(grad)]),
)
tt.register_op(
    _cumsum_backward,
    batched=["grad"],
    **gradient(lambda *_: [], lambda _, grad: [ops.cumsum(grad)]),
)
