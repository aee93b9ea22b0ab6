"""Functions that give a copy of a value with some lanes replaced, as their in-place forms need.

An index is compared with every position that it could name, so the work is the product of the two.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from .... import exc
from .... import language as hl
from . import lanes
from .lanes import is_run_time, is_tensor, placed, positions, wrap
from .moves import at, diagonal_indices
from .subscripts import with_items
from .table import defines

defines(Tensor.copy_)(lambda input, src, non_blocking=False: lanes.fit(src, input))
defines(Tensor.fill_, torch.fill)(lambda input, value: torch.full_like(input, value))
defines(Tensor.zero_)(lambda input: torch.zeros_like(input))


@defines("select_scatter")
def select_scatter(input: Tensor, src: Tensor, dim: int, index: Any) -> Tensor:
    return with_items(input, at(dim, input.ndim, index), src)


@defines("slice_scatter")
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Tensor:
    return with_items(input, at(dim, input.ndim, slice(start, end, step)), src)


@defines("diagonal_scatter")
def diagonal_scatter(
    input: Tensor, src: Any, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    moved = input.movedim((dim1, dim2), (-2, -1))
    steps = diagonal_indices(moved, offset, "diagonal_scatter")[0]
    values = lanes.fit(src, lanes.take(moved, input.ndim - 2, steps, steps))
    rows, columns = positions(moved, input.ndim - 2), positions(moved, input.ndim - 1)
    spread = lanes.take(values, input.ndim - 2, rows + min(offset, 0))[..., None]
    result = torch.where(rows[:, None] + offset == columns[None, :], spread, moved)
    return result.movedim((-2, -1), (dim1, dim2))


@defines(Tensor.fill_diagonal_)
def fill_diagonal(input: Tensor, fill_value: Any, wrap: bool = False) -> Tensor:
    lanes.choice("wrap", wrap, False)
    if input.ndim != 2:
        raise exc.RankMismatch("In device code fill_diagonal_ takes a matrix.")
    # As `tril` does, it counts the indices of tiles.
    return input.masked_fill(torch.ones_like(input, dtype=torch.bool).tril().triu(), fill_value)


@defines("index_put")
def index_put(input: Tensor, indices: Any, values: Tensor, accumulate: bool = False) -> Tensor:
    index = tuple(slice(None) if each is None else each for each in indices)
    return with_items(input, index, values, accumulate=accumulate)


@defines("put")
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    flat = with_items(input.flatten(), index.flatten(), source.flatten(), accumulate=accumulate)
    return flat.reshape_as(input)


@defines("index_copy")
def index_copy(input: Tensor, dim: int, index: Tensor, source: Any) -> Tensor:
    return with_items(input, at(dim, input.ndim, index if index.ndim else index[None]), source)


defines("index_fill")(lambda input, dim, index, value: index_copy(input, dim, index, value))


@defines("index_add")
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Tensor:
    return index_reduce(input, dim, index, source * alpha, "sum")


@defines("index_reduce")
def index_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    spread = placed(index, wrap(dim, input.ndim), input.ndim).expand_as(source)
    return scatter_reduce(input, dim, spread, source, reduce, include_self=include_self)


@defines("masked_scatter")
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    flat = mask.expand_as(input).flatten()
    taken = source.flatten()[torch.where(flat, flat.cumsum(0) - 1, 0)]
    return torch.where(flat, taken, input.flatten()).reshape_as(input)


@defines("scatter")
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Any = None,
    *,
    value: Any = None,
    reduce: Any = None,
) -> Tensor:
    lanes.choice("reduce", reduce, None, "add", "multiply")
    combine = {None: "last", "add": "sum", "multiply": "prod"}[reduce]
    return _scatter(input, dim, index, value if src is None else src, combine, True)


@defines("scatter_add")
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return _scatter(input, dim, index, src, "sum", True)


@defines("scatter_reduce")
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    lanes.choice("reduce", reduce, "sum", "prod", "mean", "amax", "amin")
    return _scatter(input, dim, index, src, reduce, include_self)


def _corner(x: Tensor, index: Tensor, but: int | None = None) -> tuple[slice, ...]:
    """The part of `x` that an index with shorter dimensions reaches."""
    if x.ndim != index.ndim:
        raise exc.RankMismatch("scatter needs an index with as many dimensions as its values.")

    def is_shorter(dim: int) -> bool:
        sizes = index.size(dim), x.size(dim)
        return dim != but and not any(map(is_run_time, sizes)) and bool(sizes[0] < sizes[1])

    return tuple(slice(index.size(d) if is_shorter(d) else None) for d in range(x.ndim))


def _scatter(
    x: Tensor, dim: int, index: Tensor, src: Any, combine: str, include_self: bool
) -> Tensor:
    dim = wrap(dim, x.ndim)
    lanes.check_index(index, 0, lanes.live_count(x, dim, "scatter"), dim, "the input of scatter")
    corner, is_uniform = _corner(x, index, dim), not is_tensor(src) or src.ndim == 0
    src = lanes.as_tensor(src if is_uniform else src[_corner(src, index)], x.dtype)
    old = x[corner]
    # The lanes of the index follow those of `dim`, in a dimension of their own.
    is_hit = placed(positions(x, dim), dim, x.ndim + 1) == index.unsqueeze(dim)
    count = is_hit.sum(dim + 1, dtype=torch.int32)
    if combine == "last" and is_uniform:
        new = src
    elif combine == "last":
        own = placed(positions(index, dim), dim + 1, x.ndim + 1)
        new = src.gather(dim, torch.where(is_hit, own, 0).amax(dim + 1))
    else:
        terms = lanes.widen(src.expand_as(index)).unsqueeze(dim)
        new = _combined(combine, is_hit, terms, dim + 1, old if include_self else None)
        if combine == "mean":
            rounding = None if x.is_floating_point() else "floor"
            new = new.div((count + include_self).clamp(min=1), rounding_mode=rounding)
    return with_items(x, corner, torch.where(count > 0, new.to(x.dtype), old))


def _combined(combine: str, is_hit: Tensor, terms: Tensor, dim: int, old: Tensor | None) -> Tensor:
    name = "sum" if combine == "mean" else combine
    identity: Any = {"sum": 0, "prod": 1, "amax": -math.inf, "amin": math.inf}[name]
    if math.isinf(identity) and not terms.is_floating_point():
        limits = torch.iinfo(torch.uint8 if terms.dtype is torch.bool else terms.dtype)
        identity = limits.min if identity < 0 else limits.max
    total = getattr(torch.where(is_hit, terms, hl.full([], identity, terms.dtype)), name)(dim)
    join = {"sum": "add", "prod": "mul", "amax": "maximum", "amin": "minimum"}[name]
    return total if old is None else getattr(total, join)(old)
