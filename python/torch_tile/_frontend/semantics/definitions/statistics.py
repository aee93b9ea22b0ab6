"""Reductions, scans and searches that are made of simpler ones."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from .... import language as hl
from . import lanes
from .lanes import Dims, dims_of, floats, placed, positions, widen, wrap
from .moves import at
from .table import defines

# ---- Scans ----


def _running_extreme(name: str, input: Tensor, dim: int) -> Any:
    def combine(left: Any, right: Any) -> tuple[Tensor, Tensor]:
        is_better = right[0] >= left[0] if name == "cummax" else right[0] <= left[0]
        wins = is_better | right[0].isnan()
        return torch.where(wins, right[0], left[0]), torch.where(wins, right[1], left[1])

    dim = wrap(dim, input.ndim)
    if input.ndim == 0:
        return getattr(torch.return_types, name)((input, hl.zeros([], torch.int64)))
    own = placed(positions(input, dim), dim, input.ndim).int().expand_as(input)
    values, indices = hl.associative_scan(combine, (widen(input), own), dim)
    return getattr(torch.return_types, name)((values.to(input.dtype), indices.long()))


defines("cummax")(functools.partial(_running_extreme, "cummax"))
defines("cummin")(functools.partial(_running_extreme, "cummin"))


@defines("logcumsumexp")
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    wide = floats(input, "logcumsumexp")
    if input.ndim:
        wide = hl.associative_scan(lambda a, b: a.logaddexp(b), wide, dim)
    return wide.to(input.dtype)


@defines(torch._higher_order_ops.associative_scan)
def associative_scan(
    combine_fn: Any, xs: Any, dim: int, reverse: bool = False, combine_mode: str = "pointwise"
) -> Any:
    leaves, structure = tree_flatten(xs)

    def combine(left: Any, right: Any) -> Any:
        sides = (tree_unflatten(each, structure) for each in (left, right))
        return tuple(structure.flatten_up_to(combine_fn(*sides)))

    return tree_unflatten(hl.associative_scan(combine, tuple(leaves), dim, reverse), structure)


# ---- Reductions ----


@defines("aminmax")
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Any:
    dims = dims_of(input, dim)
    pair: Any = input.amin(dims, keepdim), input.amax(dims, keepdim)
    return torch.return_types.aminmax(pair)


defines("count_nonzero")(lambda input, dim=None: (input != 0).sum(dims_of(input, dim)))


@defines("nansum")
def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return input.masked_fill(input.isnan(), 0).sum(dims_of(input, dim), keepdim, dtype=dtype)


@defines("nanmean")
def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    count = (~input.isnan()).sum(dims_of(input, dim), keepdim, dtype=torch.int32)
    total = nansum(floats(input.to(dtype or input.dtype), "nanmean"), dim, keepdim)
    return (total / count).to(dtype or input.dtype)


@defines("allclose")
def allclose(input: Tensor, other: Tensor, *args: Any, **options: Any) -> Any:
    return input.isclose(other, *args, **options).all().item()


@defines("equal")
def equal(input: Tensor, other: Tensor) -> Any:
    def differ(a: Any, b: Any) -> bool:
        is_constant = not lanes.is_run_time(a) and not lanes.is_run_time(b)
        return bool(a != b) if is_constant else lanes.is_unit(a) != lanes.is_unit(b)

    if input.ndim != other.ndim or any(map(differ, input.shape, other.shape)):
        return False
    return (input == other).all().item()


defines("is_nonzero")(lambda input: (input != 0).item())


@defines(F.softmin)
def softmin(input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    return (-input).softmax(dim, dtype=dtype)


@defines("cov")
def cov(input: Tensor, *, correction: int = 1) -> Tensor:
    rows = floats(torch.atleast_2d(input), "cov")
    centred = rows - rows.mean(1, keepdim=True)
    freedom = lanes.larger(lanes.live_count(rows, 1, "cov") - correction, 0)
    return (centred @ centred.T / freedom).squeeze().to(input.dtype)


@defines("corrcoef")
def corrcoef(input: Tensor) -> Tensor:
    matrix = torch.atleast_2d(cov(floats(input, "corrcoef")))
    spread = matrix.diagonal().sqrt()
    return (matrix / spread[:, None] / spread[None, :]).clamp(-1, 1).squeeze().to(input.dtype)


@defines("trapezoid trapz")
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Any = 1, dim: int = -1) -> Tensor:
    return _trapezoids(y, x, dx, dim).sum(dim)


@defines("cumulative_trapezoid")
def cumulative_trapezoid(y: Tensor, x: Any = None, *, dx: Any = 1, dim: int = -1) -> Tensor:
    return _trapezoids(y, x, dx, dim).cumsum(dim)


def _trapezoids(y: Tensor, x: Tensor | None, dx: Any, dim: int) -> Tensor:
    if x is not None:
        dx = (placed(x, wrap(dim, y.ndim), y.ndim) if x.ndim == 1 else x).diff(dim=dim)
    return (y[at(dim, y.ndim, slice(1, None))] + y[at(dim, y.ndim, slice(-1))]) * dx / 2


@defines("mvlgamma", torch.special.multigammaln)
def mvlgamma(input: Tensor, p: int) -> Tensor:
    total = sum((widen(input) - i / 2).lgamma() for i in range(p))
    return (total + p * (p - 1) / 4 * math.log(math.pi)).to((input * 1.0).dtype)  # type: ignore[union-attr]


# ---- Order ----

defines("msort")(lambda input: input.sort(0).values)


def _ranked(name: str, dim: int, keepdim: bool, order: Any, rank: Tensor) -> Any:
    """Of each row of `order`, which is sorted, the lane at `rank`."""
    pair = (each.gather(dim, rank) for each in order)
    return getattr(torch.return_types, name)([y if keepdim else y.squeeze(dim) for y in pair])


def _counted(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """How many lanes of each row are numbers, and how many are NaN, which a sort puts last."""
    is_nan = x.isnan()
    return (~is_nan).sum(dim, keepdim=True), is_nan.sum(dim, keepdim=True)


@defines("kthvalue")
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    dim = wrap(dim, input.ndim)
    count = lanes.live_count(input, dim, "kthvalue")
    lanes.check_index(lanes.as_tensor(k, torch.int64), 1, count + 1, dim, "the input of kthvalue")
    rank = torch.full_like(input.sum(dim, keepdim=True), k - 1, dtype=torch.int64)
    order = input.sort(dim) if lanes.is_run_time(k) else input.topk(k, dim, largest=False)
    return _ranked("kthvalue", dim, keepdim, order, rank)


def _median(name: str, input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return _median(name, input.flatten(), 0).values
    numbers, nans = _counted(input, dim)
    rank = (numbers - 1).clamp(min=0) // 2
    if name == "median":
        rank = torch.where(nans > 0, numbers, rank)
    return _ranked(name, dim, keepdim, input.sort(dim), rank)


defines("median")(functools.partial(_median, "median"))
defines("nanmedian")(functools.partial(_median, "nanmedian"))


@defines("mode")
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Any:
    dim = wrap(dim, input.ndim)
    order = input.sort(dim)
    own = placed(positions(input, dim), dim, input.ndim)
    starts = torch.where((order.values != order.values.roll(1, dim)), own, 0).cummax(dim).values
    return _ranked("mode", dim, keepdim, order, (own - starts).argmax(dim, keepdim=True))


def _quantile(
    name: str,
    input: Tensor,
    q: Any,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    lanes.choice("interpolation", interpolation, "linear", "lower", "higher", "nearest", "midpoint")
    if lanes.is_tensor(q) and q.ndim:
        options = {"interpolation": interpolation}
        return torch.stack([_quantile(name, input, x, dim, keepdim, **options) for x in q.unbind()])
    if dim is None:
        whole = _quantile(name, input.flatten(), q, 0, interpolation=interpolation)
        return whole[(None,) * (input.ndim * keepdim)]
    hl.device_assert((q >= 0) & (q <= 1), "A quantile must lie between 0 and 1.")
    ordered, (numbers, nans) = floats(input, name).sort(dim).values, _counted(input, dim)
    rank = (numbers - 1).clamp(min=0).to(ordered.dtype) * q
    if name == "quantile":
        rank = torch.where(nans > 0, numbers, rank)
    rounding = {"lower": "floor", "higher": "ceil", "nearest": "round"}.get(interpolation)
    if rounding:
        result = ordered.gather(dim, getattr(rank, rounding)().long())
    else:
        low, high = (ordered.gather(dim, each.long()) for each in (rank.floor(), rank.ceil()))
        result = low.lerp(high, 0.5 if interpolation == "midpoint" else rank.frac())
    return (result if keepdim else result.squeeze(dim)).to(input.dtype)


defines("quantile")(functools.partial(_quantile, "quantile"))
defines("nanquantile")(functools.partial(_quantile, "nanquantile"))


# ---- Searches, which compare each lane with each candidate ----


@defines("searchsorted")
def searchsorted(
    sorted_sequence: Tensor,
    input: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
) -> Tensor:
    bounds = lanes.parameter(sorted_sequence)
    if lanes.is_tensor(input):
        input = input[..., None]
        bounds = (
            bounds.unsqueeze(-2) if bounds.ndim > 1 else placed(bounds, input.ndim - 1, input.ndim)
        )
    is_after = bounds > input if right or side == "right" else bounds >= input
    return (~is_after).sum(-1, dtype=torch.int32 if out_int32 else torch.int64)


@defines("bucketize")
def bucketize(input: Any, boundaries: Tensor, **options: Any) -> Tensor:
    return searchsorted(boundaries, input, **options)


@defines("isin")
def isin(
    elements: Tensor, test_elements: Any, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    if not lanes.is_tensor(test_elements):
        return (elements == test_elements) != invert
    tests = placed(lanes.parameter(test_elements).flatten(), elements.ndim, elements.ndim + 1)
    return (elements[..., None] == tests).any(-1) != invert


@defines("histc")
def histc(input: Tensor, bins: int = 100, min: Any = 0, max: Any = 0) -> Tensor:
    x = floats(input, "histc")
    low, high = (lanes.as_tensor(bound, x.dtype) for bound in (min, max))
    low, high = (torch.where(low == high, a, b) for a, b in ((x.amin(), low), (x.amax(), high)))
    low, high = low - (low == high).to(x.dtype), high + (low == high).to(x.dtype)
    place = ((x - low) * bins / (high - low)).floor().clamp(max=bins - 1)
    place = torch.where((x >= low) & (x <= high), place, -1)
    is_hit = place[..., None] == placed(hl.arange(bins), x.ndim, x.ndim + 1)
    return (is_hit.sum(list(range(x.ndim))) if x.ndim else is_hit).to(input.dtype)
