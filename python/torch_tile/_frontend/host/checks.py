"""Runs the compiler's checks of bounds and stores, and answers what they ask about the call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ... import _C, exc
from ..symbolic.expressions import Generality, Untraceable
from ..symbolic.recorder import Launch
from ..symbolic.scalar import HostScalar, compute, maximum, minimum, select

_Step = tuple[str, Sequence[int], int]  # An op, its operands, and a constant or a param's number.


def check_launch(launch: Launch, config: _C.Config, generality: Generality, bounds: bool) -> None:
    def evaluate(steps: Sequence[_Step]) -> int:
        slots: list[Any] = []
        for op, operands, immediate in steps:
            if op == "param":
                slots.append(launch.arguments[immediate])
            elif op == "constant":
                slots.append(immediate)
            else:
                slots.append(_apply(op, *(slots[each] for each in operands)))
        return int(slots[-1])

    can_trace_again = generality < Generality.ANY_ALIGNMENT
    try:
        _C.check_accesses(launch.function, config, evaluate, can_trace_again, bounds)
    except Untraceable:
        raise exc.IndexOutOfBounds("With these arguments, an index passes 64 bits.") from None


def _apply(op: str, *operands: HostScalar | int) -> Any:
    if op == "not":
        return compute("eq", operands[0], 0)
    if op in ("floordiv", "mod") and operands[1] == 0:
        return 0  # As on the device.
    if op in ("min", "max"):
        return (minimum if op == "min" else maximum)(*operands)
    return select(*operands) if op == "select" else compute(op, *operands)
