"""What the device tracer may ask of the host while it traces a top-level loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import torch

from ..._settings import Settings
from .values import HostTensor


class Context(Protocol):
    @property
    def settings(self) -> Settings: ...

    @property
    def device(self) -> torch.device: ...

    @property
    def index_dtype(self) -> torch.dtype:
        """torch.int32, or torch.int64 if the settings or a wide tensor of this loop ask for it."""

    def next_slot(self) -> int:
        """Takes the next entry of the config's `block_sizes`."""

    def next_reduction_slot(self) -> int:
        """Takes the next entry of the config's `reduction_loops`."""

    def lift(self, tensor: torch.Tensor) -> HostTensor:
        """Makes a captured tensor a hidden input. Guard the place that it was read from."""

    def draw_seed(self) -> HostTensor:
        """A 0-d int64 that each call draws from PyTorch's generator before the launch."""

    def guard_state(self, read: Callable[[], Any]) -> Any:
        """As `guard_python`, for a setting of PyTorch's."""

    def guard_python(self, read: Callable[[], Any]) -> Any:
        """Returns `read()`. The trace is used again only while `read()` gives the same.

        Numbers, strings and containers are compared by content, all else by identity.
        """
