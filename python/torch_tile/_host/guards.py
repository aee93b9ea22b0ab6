"""Guards on Python values: the globals, closure cells and PyTorch state that a trace has read."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

from .structure import (
    MAX_DEPTH,
    MISSING,
    Identity,
    cell_value,
    container_parts,
    fingerprint,
    is_plain,
    same_items,
)
from .values import HostScalar, HostTensor

Read = Callable[[], Any]


class _Guard(NamedTuple):
    read: Read
    value: Any
    fingerprint: Hashable
    contents: list[tuple[Any, list[Any]]]  # Each mutable container in the value, and its items.


class PythonGuards:
    def __init__(self) -> None:
        # An operator does not see globals change, but it must see PyTorch's own state.
        self.reads_torch_state = False
        self._guards: dict[Hashable, _Guard] = {}
        self._checks: tuple[_Guard, ...] = ()

    def read(self, read: Read) -> Any:
        value = read()
        if not isinstance(value, HostTensor | HostScalar):
            guard = _Guard(read, value, fingerprint(value), list(_mutable_contents(value)))
            self._guards.setdefault(_place_of(read), guard)
            self._checks = tuple(self._guards.values())
        return value

    def read_state(self, read: Read) -> Any:
        self.reads_torch_state = True
        return self.read(read)

    def read_name(self, scope: dict[str, Any], name: str) -> Any:
        return self.read(functools.partial(dict.get, scope, name, MISSING))

    def hold(self) -> bool:
        try:
            for read, known, expected, contents in self._checks:
                value = read()
                if value is known and (not contents or all(map(_is_untouched, contents))):
                    continue
                if fingerprint(value) != expected:
                    return False
        except (LookupError, AttributeError, NameError, ValueError):  # The place is gone.
            return False
        return True


def _items_of(container: Any) -> list[Any]:
    if type(container) is dict:
        return [*container, *container.values()]
    parts = container_parts(container)
    return [] if parts is None else list(parts.items)


def _mutable_contents(value: Any, depth: int = 0) -> Iterator[tuple[Any, list[Any]]]:
    if depth < MAX_DEPTH and container_parts(value) is not None:
        items = _items_of(value)
        if not isinstance(value, tuple | frozenset):
            yield value, items
        for item in items:
            yield from _mutable_contents(item, depth + 1)


def _is_untouched(content: tuple[Any, list[Any]]) -> bool:
    return same_items(_items_of(content[0]), content[1])


def _place_of(read: Any) -> Hashable:
    """Equal for two readers of one place, so that a second trace adds no second guard."""
    if isinstance(read, functools.partial):
        held = [read.func, *read.args, *read.keywords.values()]
    elif isinstance(read, types.FunctionType):
        held = [read.__code__, *(read.__defaults__ or ()), *map(cell_value, read.__closure__ or ())]
    else:
        held = [read]
    return tuple(fingerprint(item) if is_plain(item) else Identity(item) for item in held)
