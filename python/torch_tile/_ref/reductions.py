"""Reductions and scans. Padding along the reduced dimensions never reaches a live lane."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import exc
from .._base.sequences import as_tuple
from .calls import Call, with_axes
from .gradients import shielded, shielded_padding
from .line_up import line_up
from .values import (
    Axes,
    as_tensor,
    axes_of,
    broadcast_axes,
    fill_padding,
    live_lanes,
    make_value,
    widen,
)

_LOWEST, _HIGHEST = -math.inf, math.inf

# What padding is replaced with, for the functions that drop their dimensions and those that do not.
_FOLDS = {
    **dict.fromkeys(["sum", "any"], 0.0),
    **dict.fromkeys(["prod", "all"], 1.0),
    **dict.fromkeys(["amax", "max", "argmax", "logsumexp"], _LOWEST),
    **dict.fromkeys(["amin", "min", "argmin"], _HIGHEST),
}
_SWEEPS = {
    "cumsum": 0.0,
    "cumprod": 1.0,
    **dict.fromkeys(["softmax", "log_softmax"], _LOWEST),
}


def _identity(table_entry: float, dtype: torch.dtype) -> float:
    if dtype.is_floating_point or not math.isinf(table_entry):
        return table_entry
    if dtype == torch.bool:
        return table_entry > 0
    return torch.iinfo(dtype).max if table_entry > 0 else torch.iinfo(dtype).min


def _dims(call: Call) -> list[int]:
    dim = call.argument(1, "dim", call.kwargs.get("axis"))
    rank = call.input.ndim
    if dim is None or isinstance(dim, bool) or dim in ((), []) or rank == 0:
        return list(range(rank))
    dims = dim if isinstance(dim, list | tuple) else [dim]
    for one in dims:
        call.input.size(one)  # PyTorch's own error for a dimension that does not exist.
    return [one % rank for one in dims]


def _without(axes: Axes, dims: list[int], result: Tensor) -> Axes:
    if result.ndim == len(axes):
        return tuple(None if dim in dims else axis for dim, axis in enumerate(axes))
    return tuple(axis for dim, axis in enumerate(axes) if dim not in dims)


def _filled(value: Tensor, fill: float, dims: list[int]) -> Tensor:
    return shielded_padding(fill_padding(value, fill, dims), axes_of(value))


def _fold(call: Call) -> Any:
    if len(call.tensors()) > 1:  # `max` and `min` of two tensors are elementwise.
        operands = line_up(call.tensors())
        result = getattr(torch, call.name)(*operands)
        return make_value(result, broadcast_axes(result.shape, operands))
    value, dims = call.input, _dims(call)
    identity = _identity(_FOLDS[call.name], value.dtype)
    lanes = _filled(value, identity, dims)
    if any(value.size(dim) == 0 for dim in dims):
        shape = [1 if dim in dims else size for dim, size in enumerate(value.shape)]
        lanes = as_tensor(identity, value).expand(shape)
    results, live = call.run_on(lanes), live_lanes(axes_of(value), dims)
    is_jagged = any(axis and axis.parents for axis in axes_of(value))
    if call.name.startswith("arg") and len(dims) > 1 and live is not None and not is_jagged:
        results = live.expand(value.shape).flatten().cumsum(0)[results] - 1  # Among live lanes.
    return with_axes(results, lambda result: _without(axes_of(value), dims, result))


def _sweep(call: Call) -> Any:
    value = call.input
    lanes = _filled(value, _identity(_SWEEPS[call.name], value.dtype), _dims(call))
    return with_axes(call.run_on(lanes), lambda _: axes_of(value))


def _moments(call: Call) -> Any:
    """`mean`, `var`, `std`, `var_mean` and `std_mean`, which divide by the live count."""
    value, dims = call.input, _dims(call)
    lanes = shielded_padding(value, axes_of(value))
    unmasked = call.run_on(lanes)
    live = live_lanes(axes_of(value), dims)
    if live is None:
        return with_axes(unmasked, lambda result: _without(axes_of(value), dims, result))
    count = live.expand(value.shape).sum(dims, keepdim=True)
    mean = torch.where(live, widen(lanes), 0).sum(dims, keepdim=True) / count
    squares = (torch.where(live, widen(lanes) - mean, 0) ** 2).sum(dims, keepdim=True)
    flags = [arg for arg in call.args[1:3] if isinstance(arg, bool)]
    correction = call.kwargs.get(
        "correction", call.kwargs.get("unbiased", flags[0] if flags else 1)
    )
    variance = squares / (count - float(1 if correction is None else correction)).clamp(min=0)
    # As in PyTorch, a deviation of 0 has a gradient of 0.
    deviation = variance.masked_fill(variance == 0, 0).sqrt()
    moments = {"mean": mean, "var": variance, "std": deviation}
    like = unmasked[0] if isinstance(unmasked, tuple) else unmasked
    results = tuple(
        moments[name].reshape(like.shape).to(like.dtype) for name in call.name.split("_")
    )
    return with_axes(
        results if isinstance(unmasked, tuple) else results[0],
        lambda result: _without(axes_of(value), dims, result),
    )


def _order(call: Call) -> Any:
    """`sort`, `argsort` and `topk`. Padding goes last, and equal values keep their order."""
    value, is_topk = call.input, call.name == "topk"
    dim = call.argument(2 if is_topk else 1, "dim", -1)
    descending = (
        call.argument(3, "largest", True) if is_topk else call.argument(2, "descending", False)
    )
    order = value.argsort(dim=dim, descending=descending, stable=True)
    if (live := live_lanes(axes_of(value), [dim])) is not None:
        if (live.int().diff(dim=dim) > 0).any():
            raise exc.UnsupportedOperation(
                "A sort cannot work where padding lies among live lanes."
            )
        is_padding = ~live.expand(value.shape).gather(dim, order)
        order = order.gather(dim, is_padding.argsort(dim=dim, stable=True))
    axes = list(axes_of(value))
    if is_topk:
        order, axes[dim] = order.narrow(dim, 0, call.argument(1, "k")), None
    if call.name == "argsort":
        return make_value(order, axes)
    result = getattr(torch.return_types, call.name)([value.gather(dim, order), order])
    return with_axes(result, lambda _: tuple(axes))


RULES: dict[str, Callable[[Call], Any]] = {
    **dict.fromkeys(_FOLDS, _fold),
    **dict.fromkeys(_SWEEPS, _sweep),
    **dict.fromkeys(["mean", "var", "std", "var_mean", "std_mean"], _moments),
    **dict.fromkeys(["sort", "argsort", "topk"], _order),
}


def cumulate(name: str, value: Tensor, dim: int, reverse: bool) -> Tensor:
    lanes = _filled(value, _SWEEPS[name], [dim])
    function = getattr(torch, name)
    result = function(lanes.flip(dim), dim).flip(dim) if reverse else function(lanes, dim)
    return make_value(result, axes_of(value))


def scan(combine: Callable[..., Any], inputs: Any, dim: int, reverse: bool) -> Any:
    values = as_tuple(inputs)
    axes = broadcast_axes(values[0].shape, values)
    live = live_lanes(axes, [dim])
    values = tuple(shielded_padding(value, axes_of(value)) for value in values)
    live = torch.ones_like(values[0], dtype=torch.bool) if live is None else live
    flipped = [dim] if reverse else []
    live, *lanes = (
        t.expand(values[0].shape).flip(flipped).movedim(dim, 0) for t in (live, *values)
    )
    scanned = _scan_first_dim(_on_lists(combine, inputs), lanes, live)
    return _like(inputs, [make_value(t.movedim(0, dim).flip(flipped), axes) for t in scanned])


def fold(
    combine: Callable[..., Any], inputs: Any, dim: int | None, other: Any, keep_dims: bool
) -> Any:
    values = as_tuple(inputs)
    shape = values[0].shape
    dims = list(range(len(shape))) if dim is None else [dim % len(shape)]
    others = other if isinstance(other, list | tuple) else [other] * len(values)
    lanes = []
    for value, fill in zip(values, others, strict=True):
        filled = _filled(value, fill, dims)
        filled = filled.reshape(-1) if dim is None else filled.movedim(dim, 0)
        lanes.append(filled if len(filled) else as_tensor(fill, value).expand(1, *filled.shape[1:]))
    live = torch.ones_like(lanes[0], dtype=torch.bool)
    results = [t[-1] for t in _scan_first_dim(_on_lists(combine, inputs), lanes, live)]
    if keep_dims:
        results = [t.reshape([1 if d in dims else n for d, n in enumerate(shape)]) for t in results]
    axes = _without(broadcast_axes(shape, values), dims, results[0])
    return _like(inputs, [make_value(result, axes) for result in results])


_Combine = Callable[[list[Tensor], list[Tensor]], Sequence[Tensor]]


def _scan_first_dim(combine: _Combine, lanes: list[Tensor], live: Tensor) -> list[Tensor]:
    """Doubles the reach of each lane until it reaches the first. Lanes not live are passed over."""
    reach = 1
    while reach < len(live):
        left, right = [t[:-reach] for t in lanes], [t[reach:] for t in lanes]
        has_left, has_right = live[:-reach], live[reach:]
        # Copies, since it may use `+=`.
        combined = combine(
            *([shielded(t, has_left & has_right).clone() for t in side] for side in (left, right))
        )
        merged = [
            torch.where(has_right, torch.where(has_left, both.to(b.dtype), b), a)
            for a, b, both in zip(left, right, combined, strict=True)
        ]
        lanes = [torch.cat([t[:reach], rest]) for t, rest in zip(lanes, merged, strict=True)]
        live = torch.cat([live[:reach], has_left | has_right])
        reach *= 2
    return lanes


def _on_lists(combine: Callable[..., Any], inputs: Any) -> _Combine:
    if not isinstance(inputs, Tensor) and len(inspect.signature(combine).parameters) == 2:
        return lambda left, right: as_tuple(combine(tuple(left), tuple(right)))
    return lambda left, right: as_tuple(combine(*left, *right))


def _like(inputs: Any, results: list[Any]) -> Any:
    return results[0] if isinstance(inputs, Tensor) else tuple(results)
