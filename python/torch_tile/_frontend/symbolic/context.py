"""What the device tracer may ask of the host while it traces a top-level loop."""

from __future__ import annotations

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

    def next_block(self) -> int:
        self.blocks += 1
        return self.blocks - 1

    def next_order(self) -> int:
        self.orders += 1
        return self.orders - 1

    def add_grid(self, rank: int) -> None:
        self.grids += ((self.orders, self.groupings),)
        if rank > 1:
            self.orders += 1
            self.groupings += 1

    def next_reduction(self) -> int:
        self.reductions += 1
        return self.reductions - 1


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
