"""Rules for the pointwise operators and reductions that host code applies around its loops.

Each becomes the `out=` form of an ATen operator. The stable ABI cannot pass a `Scalar`, which
rules out `add` and `sub` with their `alpha`.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

from ..._base.tensors import NUMBER_DTYPES
from ..._C import wrap_dim
from ..symbolic.recorder import NumberOperand
from ..symbolic.scalar import hint_of, kind_of
from ..symbolic.values import RULES, HostTensor, rule
from .allocations import empty_like, new_empty
from .views import as_sizes, broadcast_shapes, is_contiguous, require

aten = torch.ops.aten

_UNARY = "abs neg exp exp2 log log2 sqrt rsqrt reciprocal sigmoid tanh sin cos floor ceil"
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def _sample(value: Any) -> Any:
    """A stand-in that promotes as `value` does, from which PyTorch tells the result's dtype."""
    if isinstance(value, HostTensor):
        return torch.ones([1] * value.ndim, dtype=value.dtype, device="cpu")
    return kind_of(value)(1)


@rule()
def result_type(a: Any, b: Any) -> torch.dtype:
    return torch.result_type(_sample(a), _sample(b))


def _record(name: str, overload: str, *operands: Any) -> HostTensor:
    out: HostTensor = operands[-1]
    require(all(x.device == out.device for x in operands if isinstance(x, HostTensor)))
    out.recorder.call(getattr(getattr(aten, name), overload), *operands)
    out.recorder.has_computation = True
    return out


def _unary(name: str, x: HostTensor) -> HostTensor:
    return _record(name, "out", x, empty_like(x, dtype=getattr(torch, name)(_sample(x)).dtype))


def _binary(name: str, x: HostTensor, other: Any) -> HostTensor:
    dtype = getattr(torch, name)(_sample(x), _sample(other)).dtype
    if isinstance(other, HostTensor):
        require(is_contiguous(x) and is_contiguous(other))
        out = new_empty(x, broadcast_shapes(x.shape, other.shape), dtype=dtype)
    else:
        out, other = empty_like(x, dtype=dtype), _as_operand(other, x)
    return _record(name, "Tensor_out" if name in _COMPARISONS else "out", x, other, out)


def _as_operand(number: Any, beside: HostTensor) -> NumberOperand:
    """A tensor of rank 0 that promotes as the number does."""
    kind = kind_of(number)
    choices = [NUMBER_DTYPES[kind]] + [torch.float32] * (kind is float)
    promoted = result_type(beside, number)
    for dtype in choices:
        if torch.result_type(_sample(beside), torch.ones([], dtype=dtype)) == promoted:
            return NumberOperand(number, dtype)
    raise TypeError(f"no tensor promotes as {hint_of(number)} does")


def _reduce(
    name: str, x: HostTensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> HostTensor:
    given = [] if dim is None else as_sizes([dim])
    dims = [wrap_dim(each, x.ndim) for each in given] or list(range(x.ndim))
    options = {} if dtype is None else {"dtype": dtype}
    result_dtype = getattr(torch, name)(_sample(x), dims, **options).dtype
    sizes = [1 if i in dims else size for i, size in enumerate(x.shape) if keepdim or i not in dims]
    out = new_empty(x, sizes, dtype=result_dtype)
    if name in ("amax", "amin"):
        require(all(x.size(each) > 0 for each in dims))
        return _record(name, "out", x, dims, bool(keepdim), out)
    overload = "IntList_out" if name == "sum" else "out"
    return _record(name, overload, x, dims, bool(keepdim), result_dtype, out)


RULES.update({name: functools.partial(_unary, name) for name in _UNARY.split()})
RULES.update({name: functools.partial(_reduce, name) for name in ("sum", "mean", "amax", "amin")})
for _name in ("mul", "div", "maximum", "minimum", *_COMPARISONS):
    RULES[_name] = functools.partial(_binary, _name)
RULES.update({f"__{name}__": RULES[name] for name in ("mul", "neg", *_COMPARISONS)})
RULES.update(__rmul__=RULES["mul"], __truediv__=RULES["div"])
