"""The ranges that `hl.register_tunable` takes. `default()` serves a config that omits the value."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._integers import next_power_of_2

__all__ = ["BooleanFragment", "EnumFragment", "IntegerFragment", "PowerOfTwoFragment"]


@dataclass(frozen=True)
class IntegerFragment:
    """Any integer from `low` to `high`, both included."""

    low: int
    high: int
    default_val: int | None = None

    def default(self) -> int:
        wanted = self.low if self.default_val is None else self.default_val
        return max(self.low, min(wanted, self.high))


@dataclass(frozen=True)
class PowerOfTwoFragment(IntegerFragment):
    """Any power of two from `low` to `high`."""

    def default(self) -> int:
        return next_power_of_2(super().default())


@dataclass(frozen=True)
class EnumFragment:
    """One of `choices`. The first is the default."""

    choices: Sequence[Any]

    def default(self) -> Any:
        return self.choices[0]


@dataclass(frozen=True)
class BooleanFragment:
    """False, which is the default, or True."""

    def default(self) -> bool:
        return False
