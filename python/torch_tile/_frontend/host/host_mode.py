"""What the functions of the language mean in host code, whether it is traced or run."""

from __future__ import annotations

import inspect
import operator
import traceback
from collections.abc import Callable, Hashable
from typing import Any, NoReturn

from ... import exc
from ..._base.integers import next_power_of_2
from ..._base.limits import MOST_BLOCK_SIZE
from ..._base.modes import Mode
from ..._C import size_class
from ..._config import Config
from ..objects.structure import map_items
from ..symbolic.context import Slots
from ..symbolic.scalar import BlockAxis, HostScalar
from .host_function import HostFunction

# The value of a registered block size until the loops are known and the compiler has chosen.
_PROVISIONAL_BLOCK_SIZE = 32


class BlockSize(int):
    """A registered block size, in host code that runs in Python."""

    axis: BlockAxis

    def __repr__(self) -> str:
        return f"BlockSize({int(self)}, {self.axis})"

    __str__ = int.__repr__


class HostMode(Mode):
    can_run_again = False
    host: HostFunction | None = None  # What it runs.
    static_range = range

    def __init__(
        self, config: Config, static_shapes: bool, chosen: dict[int, int] | None = None
    ) -> None:
        """`chosen` overrides entries of the config's block sizes."""
        self._block_sizes = dict(enumerate(config.block_sizes)) | (chosen or {})
        self.config = config
        self.slots = Slots()
        self._static_shapes = static_shapes

    def refuse(self, name: str) -> NoReturn:
        raise exc.DeviceAPIOnHost(f"hl.{name} works only inside a `hl.tile` or `hl.grid` loop.")

    def barrier(self) -> None:
        """Launches run in order."""

    def specialize(self, value: Any) -> Any:
        return map_items(value, lambda x: x.specialize() if isinstance(x, HostScalar) else x)

    def register_tunable(self, name: str, fragment: Any) -> Any:
        self.slots.tunables[name] = fragment
        return self.config[name] if name in self.config else fragment.default()

    def register_block_size(self, low: Any, high: Any) -> Any:
        for bound in (low, high):
            if not hasattr(bound, "__index__"):
                raise exc.InvalidAPIUsage(f"hl.register_block_size takes ints, not {bound!r}.")
        low = next_power_of_2(operator.index(low))
        if low > MOST_BLOCK_SIZE:
            raise exc.InvalidAPIUsage(
                f"A block size is at most {MOST_BLOCK_SIZE}, so its minimum cannot be {low}."
            )
        if (place := self._repeated_line()) != self.slots.place:
            self.slots.enter(place)
        slot = self.slots.next_block(low)
        size = BlockSize(max(low, self._block_sizes.get(slot, _PROVISIONAL_BLOCK_SIZE)))
        # The maximum bounds only what the compiler picks.
        is_final = slot in self._block_sizes or not self.can_run_again
        size.axis = BlockAxis(slot, low, max(self._bound(high), int(size) if is_final else low))
        self.slots.registered[slot] = int(size)
        return size

    def _repeated_line(self) -> Hashable:
        """Where the kernel's own code stands, if that is repeated with a top-level loop."""
        if self.host is None or not any(self.host.is_repeated):
            return None
        code, stack = self.host.function.__code__, traceback.walk_stack(inspect.currentframe())
        line = next(line for frame, line in stack if frame.f_code is code)
        return ("line", line) if self.host.source.repeats_line(line) else None

    def _bound(self, size: Any) -> int:
        is_known = self._static_shapes and not isinstance(size, HostScalar)
        return next_power_of_2(size) if is_known else size_class(size)


class ShapeMode(HostMode):
    """For host code that runs without its loops. Its sizes may be symbolic, and gain no guards."""

    meaning_of: Callable[[Any], Any] | None = None  # What runs in place of `math.exp` and its kin.

    def register_block_size(self, low: Any, high: Any) -> int:
        # PyTorch's symbolic ints do no arithmetic with a subclass of int.
        return int(super().register_block_size(low, high))

    def _bound(self, size: Any) -> int:
        return 1
