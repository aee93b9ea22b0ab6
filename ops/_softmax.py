"""The softmax over the last dimension, computed in fp32."""

import torch
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl

from ._checks import check_float, check_min_rank, check_shape
from ._common import library_kernel
from ._gradients import gradient, ops, register_backward
from ._views import with_rank


@library_kernel(fast_math=True)
def softmax(x: Tensor) -> Tensor:
    """The softmax over the last dimension."""
    check_float("softmax", x=x)
    check_min_rank("softmax", 1, x=x)
    out = x.new_empty(x.shape)
    source, result = with_rank(x, 2), with_rank(out, 2)
    for rows in hl.tile(source.size(0)):
        values = source[rows, :].float()
        weights = torch.exp(values - values.amax(-1, keepdim=True))
        result[rows, :] = weights * (1.0 / weights.sum(-1, keepdim=True))
    return out


def softmax_reference(x: Tensor) -> Tensor:
    return torch.softmax(x, -1)


@library_kernel
def _softmax_backward(grad: Tensor, out: Tensor) -> Tensor:
    check_shape("_softmax_backward", out.shape, grad=grad)
    dx = out.new_empty(out.shape)
    grads, source, result = with_rank(grad, 2), with_rank(out, 2), with_rank(dx, 2)
    for rows in hl.tile(source.size(0)):
        incoming, weights = grads[rows, :].float(), source[rows, :].float()
        result[rows, :] = weights * (incoming - (incoming * weights).sum(-1, keepdim=True))
    return dx


tt.register_op(
    softmax,
    reference=softmax_reference,
    batched=["x"],
    **gradient(lambda _, out, x: [out], lambda _, *kept: [ops._softmax_backward(*kept)]),
)
register_backward(_softmax_backward, "softmax", batched=["grad", "out"])
