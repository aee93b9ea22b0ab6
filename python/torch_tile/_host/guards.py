"""Guards on Python values: the globals, closure cells and PyTorch state that a trace has read."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Hashable
from typing import Any

from .structure import MISSING, Identity, cell_value, container_parts, fingerprint, is_plain
from .values import HostScalar, HostTensor

Read = Callable[[], Any]


class PythonGuards:
    def __init__(self) -> None:
        # An operator does not see globals change, but it must see PyTorch's own state.
        self.reads_torch_state = False
        self._guards: dict[Hashable, tuple[Read, Any, Hashable]] = {}
        self._checks: tuple[tuple[Read, Any, Hashable], ...] = ()

    def read(self, read: Read) -> Any:
        value = read()
        if not isinstance(value, HostTensor | HostScalar):
            # Finding the same container again proves nothing, since its contents may change.
            proof = value if container_parts(value) is None else object()
            self._guards.setdefault(_place_of(read), (read, proof, fingerprint(value)))
            self._checks = tuple(self._guards.values())
        return value

    def read_state(self, read: Read) -> Any:
        self.reads_torch_state = True
        return self.read(read)

    def read_name(self, scope: dict[str, Any], name: str) -> Any:
        return self.read(functools.partial(dict.get, scope, name, MISSING))

    def hold(self) -> bool:
        try:
            for read, proof, expected in self._checks:
                value = read()
                if value is not proof and fingerprint(value) != expected:
                    return False
        except (LookupError, AttributeError, NameError, ValueError):  # The place is gone.
            return False
        return True


def _place_of(read: Any) -> Hashable:
    """Equal for two readers of one place, so that a second trace adds no second guard."""
    if isinstance(read, functools.partial):
        held = [read.func, *read.args, *read.keywords.values()]
    elif isinstance(read, types.FunctionType):
        held = [read.__code__, *(read.__defaults__ or ()), *map(cell_value, read.__closure__ or ())]
    else:
        held = [read]
    return tuple(fingerprint(item) if is_plain(item) else Identity(item) for item in held)
