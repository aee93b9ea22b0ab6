"""The primitives of semantics/definitions/lanes.py, for ref-eager."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import exc
from .._frontend.semantics.definitions.views import Step
from .._frontend.semantics.rules import is_whole
from . import in_place
from .indices import make_index
from .line_up import fit_to
from .lineage import check_readable, inherit
from .memory import elements
from .shapes import with_constant_length
from .subscripts import slice_part
from .tiles import RefTile, RunTimeInt
from .values import (
    Value,
    axes_of,
    broadcast_axes,
    cut_short,
    fill_padding,
    live_lanes,
    make_value,
    plain_torch,
    uncut,
)


class Lanes:
    _device: torch.device

    def _indices(self, lanes: range, axis: Any) -> Value:
        steps = torch.arange(len(lanes), device=self._device)
        return make_index(lanes.start + steps * lanes.step, (axis,), torch.int32)

    @plain_torch
    def positions(self, x: Tensor, dim: int) -> Tensor:
        return self._indices(range(x.size(dim)), axes_of(x)[dim])

    @plain_torch
    def steps(self, count: int) -> Tensor:
        return self._indices(range(count), None)

    @plain_torch
    def live_count(self, x: Tensor, dim: int, op: str) -> int:
        if x.ndim == 0:
            return 1
        axis, live = axes_of(x)[dim], live_lanes(axes_of(x), [dim])
        if axis is None or (live is None and not axis.is_tuned):
            return x.size(dim)
        count = x.size(dim) if live is None else int(live.sum())
        if axis.parents or (live is not None and not live.flatten()[:count].all()):
            raise exc.UnsupportedOperation(f"{op} cannot work where padding lies among live lanes.")
        return RunTimeInt(count)

    @plain_torch
    def length(self, x: Tensor, dim: int, op: str) -> int:
        with_constant_length(x, dim, op)
        return x.size(dim)

    @plain_torch
    def is_same_axis(self, x: Value, dim: int, other: int) -> bool:
        return x.axes[dim] is x.axes[other] and x.size(dim) == x.size(other)

    @plain_torch
    def span(self, x: Value, dim: int, entry: Any) -> tuple[Tensor, bool] | None:
        if isinstance(entry, RefTile):
            return None if entry.axis is uncut(x.axes[dim]) else (entry.index, False)
        if not isinstance(entry, slice):
            raise exc.InvalidIndexingType(f"An index cannot be a {type(entry).__name__}.")
        if is_whole(entry):
            return None
        part = slice_part(entry, x.size(dim), False)
        first: Any = part.indices[0]
        lanes = range(first.start, first.start + part.shape[0] * first.step, first.step)
        is_inside = not lanes or 0 <= lanes[0] <= lanes[-1] < x.size(dim)
        return self._indices(lanes, part.axes[0]), is_inside

    @plain_torch
    def cut(self, lanes: Value, count: Any) -> Tensor:
        result = make_index(lanes.long(), lanes.axes, lanes.dtype)
        return cut_short(result, {0: int(count)}) if count < len(lanes) else result

    @plain_torch
    def take(self, x: Value, dim: int, indices: Sequence[Tensor]) -> Tensor:
        check_readable("take", [x, indices])
        axes, after = axes_of(x), dim + len(indices)
        spread = torch.broadcast_tensors(*indices)
        inner = broadcast_axes(spread[0].shape, indices)
        if 0 in x.shape[dim:after]:
            result = x.new_zeros([*x.shape[:dim], *spread[0].shape, *x.shape[after:]])
        else:
            at = [i.long().clamp(0, x.size(dim + k) - 1) for k, i in enumerate(spread)]
            result = elements(x, (*[slice(None)] * dim, *at))
        return inherit("take", [x], make_value(result, (*axes[:dim], *inner, *axes[after:])))

    @plain_torch
    def fit(self, value: Tensor, like: Value) -> Tensor:
        check_readable("fit", [value])
        fitted = make_value(fit_to(value, like.shape, like.axes, "the value").clone(), like.axes)
        return inherit("fit", [value], fitted)

    @plain_torch
    def check_bounds(self, holds: Tensor, message: str) -> None:
        if not fill_padding(holds, True).all():
            raise exc.IndexOutOfBounds(message)

    def view(self, x: Tensor, step: Step) -> Tensor:
        result = step.get(x)
        return in_place.as_view(result, x, step) if isinstance(x, Value) else result
