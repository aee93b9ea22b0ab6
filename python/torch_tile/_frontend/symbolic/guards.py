"""Guards on Python values: the globals, closure cells and PyTorch state that a trace has read."""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import torch
from torch._C._functorch import is_functorch_wrapped_tensor

from ... import _C, exc
from ..objects.borrowed import BorrowedGuards, Objects, gather
from ..objects.structure import (
    MAX_DEPTH,
    MISSING,
    Identity,
    cell_value,
    container_parts,
    copies,
    find_items,
    fingerprint,
    is_plain,
    same_items,
)
from .values import HostScalar, HostTensor

Read = Callable[[], Any]
# A place and the very object that was there, as `_C.is_unchanged` takes them.
_Probe = tuple[Any, str | None, Any]


class _Guard(NamedTuple):
    read: Read
    value: Any
    fingerprint: Hashable
    contents: list[tuple[Any, list[Any]]]  # Each mutable container in the value, and its items.
    is_state: bool


class PythonGuards:
    def __init__(self) -> None:
        self.borrowed = BorrowedGuards()
        self._objects: Objects | None = None  # The caller's own, during a trace.
        self.clear()

    def clear(self) -> None:
        self._guards: dict[Hashable, _Guard] = {}
        self._checks: tuple[_Guard, ...] = ()
        self._included: tuple[_Guard, ...] = ()  # The last that `include` was given.
        self.tensors: tuple[torch.Tensor, ...] = ()  # Those among the values that have a version.
        self.probes: tuple[_Probe, ...] = ()

    @contextlib.contextmanager
    def borrowing(self, args: Any) -> Iterator[Objects]:
        """For one trace at a time. No guard holds what it reaches only through `args`."""
        self._objects = objects = gather(args, {})
        token = copies.set(objects)
        try:
            yield objects
        finally:
            copies.reset(token)
            self._objects = None

    def read(self, read: Read, *, is_state: bool = False) -> Any:
        """Gives `read()`. The guards hold only while that keeps its `fingerprint`."""
        value = read()
        if isinstance(value, HostTensor | HostScalar):
            return value
        if any(map(is_functorch_wrapped_tensor, find_items(value, torch.Tensor))):
            raise exc.UnsupportedOperation(
                "A kernel cannot capture a tensor that torch.func transforms. Pass it as an "
                "argument."
            )
        if self._objects is None or not self.borrowed.take(read, value, self._objects):
            contents = list(_mutable_contents(value))
            self._add(place_of(read), _Guard(read, value, fingerprint(value), contents, is_state))
        return value

    def read_state(self, read: Read) -> Any:
        """For a setting of PyTorch."""
        return self.read(read, is_state=True)

    def read_name(self, scope: dict[str, Any], name: str) -> Any:
        return self.read(functools.partial(dict.get, scope, name, MISSING))

    def hold(self) -> bool:
        if _C.is_unchanged(self.probes):
            return True
        return all(map(_holds, self._checks))

    def include(self, other: PythonGuards, *, only_state: bool) -> None:
        """Where the two disagree on a value, these guards never hold again."""
        if (checks := other._checks) is self._included:
            return
        for place, guard in other._guards.copy().items():
            if guard.is_state or not only_state:
                self._add((place, guard.fingerprint), guard)
        self._included = checks

    def snapshot(self) -> Callable[[], bool]:
        """Tells later whether the user's values, and the elements of tensors, are the same."""
        checks, tensors = self._checks, self.tensors
        versions = [x._version for x in tensors]
        return lambda: (
            versions == [x._version for x in tensors]
            and all(guard.is_state or _holds(guard) for guard in checks)
        )

    def _add(self, key: Hashable, guard: _Guard) -> None:
        if self._guards.setdefault(key, guard) is guard:
            self._checks += (guard,)
            self.probes += tuple(_probes_of(guard))
            tensors = find_items(guard.value, torch.Tensor)
            self.tensors += tuple(x for x in tensors if not x.is_inference())


def _holds(guard: _Guard) -> bool:
    try:
        value = guard.read()
        if value is guard.value and all(map(_is_untouched, guard.contents)):
            return True
        return fingerprint(value) == guard.fingerprint
    except (LookupError, AttributeError, NameError, ValueError):  # The place is gone.
        return False


def _probes_of(guard: _Guard) -> Iterator[_Probe]:
    read, value = guard.read, guard.value
    function: Any = read.func if isinstance(read, functools.partial) else None
    args = read.args if isinstance(read, functools.partial) else ()
    if function is dict.get and value is not NotImplemented:
        yield args[0], args[1], NotImplemented if value is MISSING else value
    elif function is getattr and len(args) == 2 and not isinstance(args[0], dict):
        yield args[0], args[1], value
    elif function is cell_value and value is not MISSING:
        yield args[0], "cell_contents", value
    elif container_parts(value) is None:
        yield read, None, value
    else:  # It may be a new container each time.
        yield functools.partial(_holds, guard), None, True
        return
    for content in guard.contents:
        yield functools.partial(_is_untouched, content), None, True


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


def place_of(read: Any) -> Hashable:
    """Equal for two readers of one place, so that a second trace adds no second guard."""
    if isinstance(read, functools.partial):
        held = [read.func, *read.args, *read.keywords.values()]
    elif isinstance(read, types.FunctionType):
        held = [read.__code__, *(read.__defaults__ or ()), *map(cell_value, read.__closure__ or ())]
    else:
        held = [read]
    return tuple(fingerprint(item) if is_plain(item) else Identity(item) for item in held)
