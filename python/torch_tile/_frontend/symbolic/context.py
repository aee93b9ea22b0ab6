"""What the device tracer may ask of the host while it traces a top-level loop."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

from ..._config import Config
from ..._settings import Settings
from .guards import PythonGuards
from .values import HostTensor


@dataclass
class Slots:
    """The entries of the config that the code so far has taken."""

    blocks: int = 0
    reductions: int = 0
    # In Helion's numbering: of `loop_orders`, and for each top-level loop its first entry of that
    # and of `l2_groupings`.
    orders: int = 0
    groupings: int = 0
    grids: tuple[tuple[int, int], ...] = ()
    registered: dict[int, int] = field(default_factory=dict)  # The values that host code saw.
    tunables: dict[str, Any] = field(default_factory=dict)  # The range of each.
    # These are replaced and never changed, so that a shallow copy is a snapshot.
    loops: frozenset[int] = frozenset()  # The top-level loops that have run.
    # Code under a loop of the host takes the same entries on each trip.
    shared: Mapping[Hashable, int] = field(default_factory=dict)
    place: Hashable = None
    _kinds: tuple[str, ...] = ()  # Of the entries that have been taken since `enter`.

    def enter(self, place: Hashable) -> None:
        """Says which repeated code takes the next entries. None is for code that runs once."""
        self.place, self._kinds = place, ()

    def next_block(self, least: int = 1) -> int:
        return self._next("blocks", least)

    def next_order(self) -> int:
        return self._next("orders")

    def next_reduction(self) -> int:
        return self._next("reductions")

    def add_grid(self, rank: int) -> None:
        if self.place in self.loops:
            return
        self.grids += ((self.orders, self.groupings),)
        if rank > 1:
            self.orders += 1
            self.groupings += 1

    def _next(self, kind: str, least: int = 1) -> int:
        key = (self.place, kind, self._kinds.count(kind), least)
        self._kinds += (kind,)
        if key in self.shared:
            return self.shared[key]
        entry: int = getattr(self, kind)
        setattr(self, kind, entry + 1)
        if self.place is not None:
            self.shared = {**self.shared, key: entry}
        return entry


class Context(Protocol):
    slots: Slots
    index_dtype: torch.dtype  # int32, unless the settings or a wide tensor of this loop need int64.

    @property
    def guards(self) -> PythonGuards: ...

    @property
    def config(self) -> Config: ...

    @property
    def settings(self) -> Settings: ...

    @property
    def device(self) -> torch.device: ...

    def lift(self, tensor: torch.Tensor) -> HostTensor:
        """Makes a captured tensor a hidden input. Guard the place that it was read from."""

    def draw_seed(self) -> HostTensor:
        """A 0-d int64 that each call draws from PyTorch's generator before the launch."""
