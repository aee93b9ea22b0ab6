"""Matrix products. Padding counts as zero, and sums are kept in at least fp32."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import exc
from .gradients import is_tracked, shielded_padding
from .indices import is_index, make_index
from .line_up import fit_to, line_up
from .values import axes_of, broadcast_axes, check_lined_up, fill_padding, make_value, widen


def dot(mat1: Tensor, mat2: Tensor, acc: Tensor | None, out_dtype: torch.dtype | None) -> Tensor:
    if mat1.ndim < 2 or mat2.ndim < 2:
        raise exc.RankMismatch(f"hl.dot takes matrices, not ranks {mat1.ndim} and {mat2.ndim}.")
    product = _product(mat1, mat2)
    result = product.to(out_dtype or product.dtype)
    if acc is None:
        return make_value(result, axes_of(product))
    start = fit_to(acc, product.shape, axes_of(product), "acc")
    axes = broadcast_axes(product.shape, [product, *[acc] * (acc.shape == product.shape)])
    return make_value((start + result).to(acc.dtype), axes)


def matmul(input: Tensor, other: Tensor, out_dtype: torch.dtype | None = None) -> Tensor:
    product = _product(input, other)
    dtype = out_dtype or torch.promote_types(input.dtype, other.dtype)
    return make_value(product.to(dtype), axes_of(product))


def addmm(acc: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    acc, product = line_up([acc, _product(mat1, mat2)])
    # As in PyTorch, a beta of 0 hides even NaN.
    result = product * alpha if beta == 0 else product * alpha + widen(acc) * beta
    return make_value(result.to(acc.dtype), broadcast_axes(result.shape, [product, acc]))


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    axes = axes_of(input) + axes_of(vec2)
    if is_index(input) and is_index(vec2):
        return make_index(torch.outer(input.long(), vec2.long()), axes, input.dtype)
    if is_tracked(input) or is_tracked(vec2):
        left, right = torch.broadcast_tensors(input[:, None], vec2)
        return make_value(shielded_padding(left, axes) * shielded_padding(right, axes), axes)
    return make_value(torch.outer(input, vec2), axes)


def _product(mat1: Tensor, mat2: Tensor) -> Tensor:
    left, right = (
        fill_padding(make_value(widen(operand), axes_of(operand)), 0) for operand in (mat1, mat2)
    )
    if left.size(-1) != right.size(max(right.ndim - 2, 0)):
        raise exc.ShapeMismatch(
            f"Shapes {list(left.shape)} and {list(right.shape)} cannot be multiplied."
        )
    if left.size(-1) > 1:
        check_lined_up(axes_of(mat1)[-1], axes_of(mat2)[max(mat2.ndim - 2, 0)])
    dtype = torch.promote_types(left.dtype, right.dtype)
    with torch.autocast(left.device.type, enabled=False):
        if dtype.is_floating_point:
            result = left.to(dtype) @ right.to(dtype)
        else:  # A GPU has no general integer product.
            exact = left.cpu().long() @ right.cpu().long()
            result = exact.to(left.device, torch.promote_types(dtype, torch.int32))
    own = axes_of(mat1)[-2:-1] + (axes_of(mat2)[-1:] if mat2.ndim > 1 else ())
    batches = [
        make_value(m.new_empty(m.shape[:-2]), axes_of(m)[:-2]) for m in (mat1, mat2) if m.ndim > 2
    ]
    return make_value(result, broadcast_axes(result.shape[: result.ndim - len(own)], batches) + own)


RULES: dict[str, Any] = {
    **dict.fromkeys(["mm", "bmm", "matmul", "__matmul__", "dot", "mv"], matmul),
    **dict.fromkeys(["addmm", "baddbmm"], addmm),
    "outer": outer,
}
