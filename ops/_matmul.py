"""Matrix products. Each accumulates in fp32."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl

from ._checks import broadcast_shape, check_min_rank, check_same_float, check_shape, show
from ._common import library_kernel
from ._views import with_rank

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "relu": torch.relu,
    "silu": F.silu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
}


def _product_shape(a: Tensor, b: Tensor) -> list[int]:
    check_same_float("matmul", a=a, b=b)
    check_min_rank("matmul", 2, a=a, b=b)
    if a.size(-1) != b.size(-2):
        raise ValueError(f"matmul: shapes {show(a.shape)} and {show(b.shape)} cannot be multiplied")
    return [*broadcast_shape("matmul", a.shape[:-2], b.shape[:-2]), a.size(-2), b.size(-1)]


def _as_batches(a: Tensor, b: Tensor, out: Tensor) -> list[Tensor]:
    """The operands and the result with exactly one batch dimension."""
    if b.ndim == 2 and a.is_contiguous():
        # One tall product has fewer ragged tiles than many short ones.
        return [with_rank(x, 2).unsqueeze(0) for x in (a, b, out)]
    return [with_rank(x.expand([*out.shape[:-2], *x.shape[-2:]]), 3) for x in (a, b, out)]


@library_kernel
def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` for `[..., m, k]` and `[..., k, n]`. The batch dimensions broadcast."""
    out = a.new_empty(_product_shape(a, b))
    left, right, result = _as_batches(a, b, out)
    for batch, rows, columns in hl.tile(result.shape, block_size=[1, None, None]):
        acc = hl.zeros([rows, columns])
        for inner in hl.tile(left.size(2)):
            acc = hl.dot(
                left[batch.begin, rows, inner], right[batch.begin, inner, columns], acc=acc
            )
        result[batch.begin, rows, columns] = acc
    return out


def matmul_reference(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def _check_linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str) -> None:
    check_same_float("linear", x=x, weight=weight)
    check_min_rank("linear", 1, x=x)
    check_min_rank("linear", 2, weight=weight)
    check_shape("linear", [weight.size(0), x.size(-1)], weight=weight)
    if bias is not None:
        check_same_float("linear", x=x, bias=bias)
        check_shape("linear", [weight.size(0)], bias=bias)
    if activation not in ACTIVATIONS:
        raise ValueError(
            f"linear: activation must be one of {list(ACTIVATIONS)}, got {activation!r}"
        )


@library_kernel
def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none"
) -> Tensor:
    """`F.linear`, then the activation: `"none"`, `"relu"`, `"silu"` or `"gelu_tanh"`."""
    _check_linear(x, weight, bias, activation)
    activate = ACTIVATIONS[activation]
    out = x.new_empty([*x.shape[:-1], weight.size(0)])
    source, result = with_rank(x, 2), with_rank(out, 2)
    for rows, columns in hl.tile(result.shape):
        acc = hl.zeros([rows, columns])
        for inner in hl.tile(source.size(1)):
            acc = hl.dot(source[rows, inner], weight[columns, inner].T, acc=acc)
        if bias is not None:
            acc = acc + bias[None, columns].float()
        result[rows, columns] = activate(acc)
    return out


def linear_reference(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none"
) -> Tensor:
    return ACTIVATIONS[activation](F.linear(x, weight, bias))


tt.register_op(matmul, reference=matmul_reference)
tt.register_op(linear, reference=linear_reference)
