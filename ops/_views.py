"""Views that give operands the rank that a spec is written for."""

import math

from torch import Tensor


def with_rank(x: Tensor, rank: int) -> Tensor:
    """Adds or merges leading dimensions. It copies only if their strides do not let them merge."""
    while x.ndim < rank:
        x = x.unsqueeze(0)
    merged = x.ndim - rank + 1
    if merged == 1:
        return x
    return x.reshape([math.prod(x.shape[:merged]), *x.shape[merged:]])


def flat_if_contiguous(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Tensors of one shape as vectors if all are contiguous, so that no row has a ragged end."""
    if all(tensor.is_contiguous() for tensor in tensors):
        return tuple(with_rank(tensor, 1) for tensor in tensors)
    return tensors
