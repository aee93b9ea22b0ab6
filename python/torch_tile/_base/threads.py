"""State that threads share, in a process that may fork and that runs for months."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from .limits import MOST_REMEMBERED

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")

_locks: weakref.WeakSet[Lock] = weakref.WeakSet()


class Lock:
    """Reentrant. In a forked child it is free, unless the thread that forked holds it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


def _free_locks() -> None:
    for each in _locks:
        if each._lock.acquire(blocking=False):
            each._lock.release()
        else:
            each._lock = threading.RLock()


os.register_at_fork(after_in_child=_free_locks)


@contextlib.contextmanager
def holding(variable: ContextVar[_Value], value: _Value) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


class cached_property(Generic[_Value]):
    """Before Python 3.12, that of functools holds one lock for all the objects of a class."""

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute = compute

    def __get__(self, owner: Any, _: object = None) -> _Value:
        if owner is None:
            return self  # type: ignore[return-value]
        value: _Value = vars(owner).setdefault(self._compute.__name__, self._compute(owner))
        return value


class Recent(Generic[_Key, _Value]):
    """A dictionary that keeps only the entries that were used last."""

    def __init__(self) -> None:
        self._entries: OrderedDict[_Key, _Value] = OrderedDict()
        self._lock = Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[_Key]:
        with self._lock:
            return iter(list(self._entries))

    def get(self, key: _Key) -> _Value | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def __setitem__(self, key: _Key, value: _Value) -> None:
        with self._lock:
            self._entries[key] = value
            if len(self._entries) > MOST_REMEMBERED:
                self._entries.popitem(last=False)

    def setdefault(self, key: _Key, value: _Value) -> _Value:
        with self._lock:
            if (known := self.get(key)) is not None:
                return known
            self[key] = value
            return value
