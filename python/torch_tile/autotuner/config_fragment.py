"""The ranges that `hl.register_tunable` takes. `default()` serves a config that omits the value."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._base.integers import next_power_of_2

__all__ = ["BooleanFragment", "EnumFragment", "IntegerFragment", "PowerOfTwoFragment"]

_MOST_STEPS = 15


@dataclass(frozen=True)
class IntegerFragment:
    """Any integer from `low` to `high`, both included."""

    low: int
    high: int
    default_val: int | None = None

    def default(self) -> int:
        wanted = self.low if self.default_val is None else self.default_val
        return max(self.low, min(wanted, self.high))

    def _values(self) -> list[Any]:
        """What a search tries: all of a short range, and an even spread of a long one."""
        width = max(self.high - self.low, 0)
        steps = max(min(width, _MOST_STEPS), 1)
        spread = {self.low + width * step // steps for step in range(steps + 1)}
        return sorted(spread | {self.default(), *self._powers_of_two()})

    def _powers_of_two(self) -> list[int]:
        return [1 << k for k in range(self.high.bit_length()) if self.low <= 1 << k <= self.high]


@dataclass(frozen=True)
class PowerOfTwoFragment(IntegerFragment):
    """Any power of two from `low` to `high`."""

    def default(self) -> int:
        return next_power_of_2(super().default())

    def _values(self) -> list[Any]:
        return sorted({self.default(), *self._powers_of_two()})


@dataclass(frozen=True)
class EnumFragment:
    """One of `choices`. The first is the default."""

    choices: Sequence[Any]

    def default(self) -> Any:
        return self.choices[0]

    def _values(self) -> list[Any]:
        return list(self.choices)


@dataclass(frozen=True)
class BooleanFragment:
    """False, which is the default, or True."""

    def default(self) -> bool:
        return False

    def _values(self) -> list[Any]:
        return [False, True]
