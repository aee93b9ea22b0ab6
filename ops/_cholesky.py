"""The rank-one update of a Cholesky factor."""

import torch
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl

from ._checks import check_dtype, check_min_rank, check_shape
from ._common import library_kernel
from ._views import with_rank


@library_kernel
def cholesky_update(lower: Tensor, v: Tensor) -> Tensor:
    """The factor of `lower @ lower.mT + outer(v, v)`, for `[..., n, n]` and `[..., n]`.

    It reads only the lower triangle, which may be singular. A Givens rotation folds each column
    into the result, and leaves the rest of `v` for the next.
    """
    check_dtype("cholesky_update", [torch.float32, torch.float64], lower=lower)
    check_dtype("cholesky_update", [lower.dtype], v=v)
    check_min_rank("cholesky_update", 1, v=v)
    check_shape("cholesky_update", [*v.shape, v.size(-1)], lower=lower)
    size = v.size(-1)
    factors, vectors = with_rank(lower, 3), with_rank(v, 2)
    out, rest = torch.empty_like(factors), v.new_empty(vectors.shape)
    block = hl.register_block_size(size)
    for matrix in hl.grid(factors.size(0)):
        for rows in hl.tile(size, block_size=block):
            rest[matrix, rows] = vectors[matrix, rows]
        for column in range(size):
            pivot, head = factors[matrix, column, column], rest[matrix, column]
            length = torch.hypot(pivot, head)
            cos = torch.where(length == 0.0, 1.0, pivot / length)
            sin = torch.where(length == 0.0, 0.0, head / length)
            for rows in hl.tile(column, block_size=block):
                out[matrix, rows, column] = 0.0
            for rows in hl.tile(column, size, block_size=block):
                old, tail = factors[matrix, rows, column], rest[matrix, rows]
                out[matrix, rows, column] = cos * old + sin * tail
                rest[matrix, rows] = cos * tail - sin * old
    return out.view(lower.shape)


def cholesky_update_reference(lower: Tensor, v: Tensor) -> Tensor:
    lower = lower.tril()
    return torch.linalg.cholesky(lower @ lower.mT + v[..., :, None] * v[..., None, :])


tt.register_op(cholesky_update, batched=["lower", "v"])
