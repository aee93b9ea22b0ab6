"""Views that give operands the rank that a spec is written for."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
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


def broadcasting_vmap(op_name: str) -> Callable[..., tuple[Tensor, int]]:
    """The vmap rule of an operator whose two operands broadcast from their last dimensions."""

    def rule(info: Any, in_dims: Sequence[int | None], *operands: Tensor) -> tuple[Tensor, int]:
        fronted = [
            x[None] if dim is None else x.movedim(dim, 0) for x, dim in zip(operands, in_dims)
        ]
        rank = max(x.ndim for x in fronted)
        aligned = (x[(slice(None), *[None] * (rank - x.ndim))] for x in fronted)
        return getattr(torch.ops.tile, op_name)(*aligned), 0

    return rule
