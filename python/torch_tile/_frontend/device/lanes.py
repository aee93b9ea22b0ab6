"""The primitives of semantics/definitions/lanes.py, for the tracer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ... import exc
from ..semantics.definitions.views import Step
from . import integers, stand_ins, subscripts
from .expressions import Evaluator
from .values import UNIT, DeviceValue, Tile, describe


class Lanes:
    def __init__(self, walker: Evaluator) -> None:
        self._walker = walker
        self._emit = walker.emit

    def positions(self, x: Any, dim: int) -> DeviceValue:
        value = self._emit.value(x)
        result = DeviceValue(self._emit.tracer.positions_along(value.operand, dim))
        result.bound = integers.bound_of(self._emit.size_of(value.dims[dim]))
        return result

    def live_count(self, x: Any, dim: int, op: str) -> Any:
        emit, value = self._emit, self._emit.value(x)
        if not value.dims or value.dims[dim] == UNIT:
            return 1
        count, size = emit.tracer.count_along(value.operand, dim, op), emit.size_of(value.dims[dim])
        if count.id == emit.tracer.block_size(value.dims[dim]).id:
            return size
        result = DeviceValue(count)
        result.bound = integers.bound_of(size)
        return result

    def length(self, x: Any, dim: int, op: str) -> int:
        return self._emit.length_along(self._emit.value(x), dim, op)

    def steps(self, count: int) -> DeviceValue:
        return self._emit.lanes(self._emit.tracer.axis_of_length(count), 0)

    def is_same_axis(self, x: DeviceValue, dim: int, other: int) -> bool:
        return x.dims[dim] == x.dims[other]

    def span(self, x: DeviceValue, dim: int, entry: Any) -> tuple[DeviceValue, bool] | None:
        if isinstance(entry, Tile):
            is_own = entry.dim == x.dims[dim]
            return None if is_own else (self._emit.indices(entry), False)
        if not isinstance(entry, slice):
            raise exc.InvalidIndexingType(f"An index cannot be {describe(entry)}.")
        return subscripts.slice_of_value(self._emit, entry, x.dims[dim])

    def cut(self, lanes: DeviceValue, count: Any) -> DeviceValue:
        result = DeviceValue(
            self._emit.tracer.cut_short(lanes.operand, 0, self._emit.operand(count))
        )
        result.bound = lanes.bound
        return result

    def take(self, x: Any, dim: int, indices: Sequence[Any]) -> DeviceValue:
        emit, value = self._emit, self._emit.value(x)
        result = DeviceValue(emit.tracer.take(value.operand, dim, [*map(emit.operand, indices)]))
        result.bound = value.bound
        return result

    def fit(self, value: Any, like: DeviceValue) -> DeviceValue:
        return DeviceValue(self._emit.tracer.fit_to(self._emit.operand(value), like.dims))

    def check_bounds(self, holds: DeviceValue, message: str) -> None:
        if self._emit.context.settings.check_bounds:
            self._emit.tracer.assert_all(holds.operand, message)

    def view(self, x: Any, step: Step) -> Any:
        result = stand_ins.run(self._walker, step.get, x)
        return result.stored_in(x.storage.through(step)) if isinstance(x, DeviceValue) else result
