"""Convolutions, pools and resampling, over last dimensions of constant length."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .... import exc
from .... import language as hl
from . import lanes
from .einsum import einsum
from .lanes import floats, listed, parameter, placed, take, widen
from .table import defines


def _each(value: Any, rank: int) -> list[Any]:
    values = listed(value)
    return values * rank if len(values) == 1 else values


def _windows(
    x: Tensor,
    kernel: Sequence[int],
    stride: Any,
    margins: Sequence[tuple[int, int]],
    dilation: Any,
    fill: float,
    ceil_mode: bool = False,
) -> Tensor:
    """The last dimensions count windows, and one more for each has the lanes of a window."""
    rank, first = len(kernel), x.ndim - len(kernel)
    settings = zip(
        kernel, _each(stride or kernel, rank), margins, _each(dilation, rank), strict=True
    )
    for dim, (size, step, (before, after), gap) in enumerate(settings, first):
        count = lanes.length(x, dim, "A window")
        room = count + before + after - gap * (size - 1) - 1
        if room < 0:
            raise exc.ShapeMismatch(f"A window does not fit a dimension of size {count}.")
        last = min(-(-room // step), (count + before - 1) // step) if ceil_mode else room // step
        own = lanes.steps(last + 1)[:, None] * step + lanes.steps(size)[None, :] * gap - before
        x = take(x, dim, own)
        if before or after or ceil_mode:
            x = torch.where(placed((own >= 0) & (own < count), dim, x.ndim), x, fill)
        x = x.movedim(dim + 1, -1)
    return x


def _margins(padding: Any, rank: int) -> list[tuple[int, int]]:
    return [(each, each) for each in _each(padding, rank)]


def _conv(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    filters, channel = parameter(weight), input.ndim - rank - 1
    kernel = [lanes.length(filters, 2 + i, "A convolution") for i in range(rank)]
    if padding == "same":
        reaches = [
            gap * (size - 1) for size, gap in zip(kernel, _each(dilation, rank), strict=True)
        ]
        margins = [(reach // 2, reach - reach // 2) for reach in reaches]
    else:
        margins = _margins(0 if padding == "valid" else padding, rank)
    windows = _windows(input, kernel, stride, margins, dilation, 0)
    places, outputs = "xyz"[:rank], filters.size(0)
    is_each = lanes.is_run_time(groups) or (not lanes.is_run_time(outputs) and outputs == groups)
    if lanes.is_unit(filters.size(1)) and is_each:  # Depthwise, where a tile may hold the channels.
        terms = widen(windows) * filters[:, 0][(slice(None),) + (None,) * rank]
        result = terms.sum(list(range(-rank, 0)))
    else:
        windows = windows.unflatten(channel, (groups, -1)).movedim(channel + 1, -rank - 1)
        filters = filters.unflatten(0, (groups, -1))
        operands = windows.flatten(-rank - 1), filters.flatten(2)
        result = einsum(f"...g{places}c,goc->...go{places}", *operands).flatten(
            channel, channel + 1
        )
    if bias is not None:
        result = result + placed(parameter(bias), channel, input.ndim)
    return result.to(input.dtype)


def _conv_transpose(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor:
    """A convolution with mirrored filters, of the input with zeros between its lanes."""
    x, filters = input, parameter(weight)
    settings = zip(*(_each(y, rank) for y in (stride, padding, output_padding, dilation)))
    for dim, (step, cut, extra, gap) in enumerate(settings, -rank):
        count, size = (lanes.length(y, y.ndim + dim, "A convolution") for y in (x, filters))
        margin = gap * (size - 1) - cut
        own = lanes.steps((count - 1) * step + 1 + 2 * margin + extra) - margin
        is_given = (own % step == 0) & (own >= 0) & (own < count * step)
        spread = take(x, x.ndim + dim, own // step)
        x = torch.where(placed(is_given, x.ndim + dim, x.ndim), spread, 0)
    filters = filters.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    return _conv(rank, x, filters.flip(list(range(2, 2 + rank))), bias, 1, 0, dilation, groups)


@defines(F.unfold)
def unfold(
    input: Tensor, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Tensor:
    windows = _windows(input, _each(kernel_size, 2), stride, _margins(padding, 2), dilation, 0)
    return windows.movedim((-4, -3), (-2, -1)).flatten(-2).flatten(-4, -2)


# ---- Pools ----


def _max_pool(
    rank: int,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    lanes.choice("return_indices", return_indices, False)
    lowest = -math.inf if input.is_floating_point() else torch.iinfo(input.dtype).min
    kernel, margins = _each(kernel_size, rank), _margins(padding, rank)
    windows = _windows(input, kernel, stride, margins, dilation, lowest, ceil_mode)
    return windows.amax(list(range(-rank, 0)))


def _avg_pool(
    rank: int,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    def totals(x: Tensor, margins: list[tuple[int, int]]) -> Tensor:
        windows = _windows(x, _each(kernel_size, rank), stride, margins, 1, 0, ceil_mode)
        return windows.sum(list(range(-rank, 0)))

    margins, sizes = _margins(padding, rank), list(input.shape[-rank:])
    result = totals(floats(input, "avg_pool"), margins)
    if divisor_override or not (ceil_mode or (any(map(any, margins)) and not count_include_pad)):
        return (result / (divisor_override or math.prod(_each(kernel_size, rank)))).to(input.dtype)
    if not count_include_pad:
        return (result / totals(hl.full(sizes, 1), margins)).to(input.dtype)
    padded = hl.full([size + sum(pair) for size, pair in zip(sizes, margins, strict=True)], 1)
    counts = totals(padded, _margins(0, rank))[tuple(map(slice, result.shape[-rank:]))]
    return (result / counts).to(input.dtype)


def _lp_pool(
    rank: int,
    input: Tensor,
    norm_type: float,
    kernel_size: Any,
    stride: Any = None,
    ceil_mode: bool = False,
) -> Tensor:
    mean = _avg_pool(
        rank, floats(input, "lp_pool").pow(norm_type), kernel_size, stride, 0, ceil_mode
    )
    total = mean * math.prod(_each(kernel_size, rank))
    return total.pow(1 / norm_type).to(input.dtype)


def _adaptive_pool(
    name: str, rank: int, input: Tensor, output_size: Any, return_indices: bool = False
) -> Tensor:
    lanes.choice("return_indices", return_indices, False)
    x = floats(input, "An adaptive pool")
    for dim, size in enumerate(_each(output_size, rank), x.ndim - rank):
        if size == 1:
            x = getattr(x, name)(dim, keepdim=True)
        elif size is not None:
            count, own = lanes.length(x, dim, "An adaptive pool"), lanes.steps(size)[:, None]
            begin, end = own * count // size, ((own + 1) * count + size - 1) // size
            at = begin + lanes.steps(-(-count // size) + (count % size > 0))[None, :]
            is_inside = placed(at < end, dim, x.ndim + 1)
            windows = torch.where(is_inside, take(x, dim, at), 0 if name == "mean" else -math.inf)
            x = (
                windows.sum(dim + 1) / is_inside.sum(dim + 1)
                if name == "mean"
                else windows.amax(dim + 1)
            )
    return x.to(input.dtype)


_OF_EACH_RANK: dict[str, Any] = {
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "max_pool": _max_pool,
    "avg_pool": _avg_pool,
    "lp_pool": _lp_pool,
    "adaptive_avg_pool": functools.partial(_adaptive_pool, "mean"),
    "adaptive_max_pool": functools.partial(_adaptive_pool, "amax"),
}
for _rank in (1, 2, 3):
    for _name, _definition in _OF_EACH_RANK.items():
        defines(getattr(F, f"{_name}{_rank}d"))(functools.partial(_definition, _rank))


# ---- Resampling ----


@defines(F.interpolate)
def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    lanes.choice(
        "mode", mode, "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "area"
    )
    lanes.choice("antialias", antialias, False)
    rank, x = input.ndim - 2, widen(input)
    for dim, new, factor in zip(range(2, x.ndim), *(_each(y, rank) for y in (size, scale_factor))):
        count = lanes.length(x, dim, "interpolate")
        new = math.floor(count * factor) if new is None else int(new)
        ratio = count / new if factor is None or recompute_scale_factor else 1 / factor
        own = lanes.steps(new)
        if mode == "area":
            x = _adaptive_pool("mean", 1, x.movedim(dim, -1), new).movedim(-1, dim)
        elif mode.startswith("nearest"):
            source = (own + 0.5 * mode.endswith("exact")) * ratio
            x = take(x, dim, source.int().clamp(max=count - 1))
        elif new != count:
            source = ((own + 0.5) * ratio - 0.5).clamp(min=0)
            if align_corners:
                source = own * ((count - 1) / max(new - 1, 1))
            low, high = (take(x, dim, (source.int() + i).clamp(max=count - 1)) for i in (0, 1))
            share = placed(source.frac(), dim, x.ndim)
            x = low * (1 - share) + high * share
    return x.to(input.dtype)
