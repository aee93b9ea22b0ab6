"""`+=` and its kin, which change a tensor for all who hold it.

In a function that a kernel calls they mean that in Helion too. In the kernel's own body Helion only
binds the name anew, so there the two disagree on what other names hold, and those become
unreadable. So does every view that overlaps the tensor.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

from ... import exc
from ..semantics.in_place_rules import check_result, overwritten_message
from . import integers
from .emitter import Emitter
from .scopes import Closure
from .values import UNIT, DeviceValue, Overwritten, Storage, Unreadable


def result_like(emit: Emitter, left: DeviceValue, result: DeviceValue) -> DeviceValue:
    """The result of an operator, in the dtype of its left side."""
    keeps_shape = [dim == UNIT for dim in result.dims] == [dim == UNIT for dim in left.dims]
    check_result(left.dtype, result.dtype, keeps_shape=keeps_shape)
    kept = (
        result if integers.is_index(left) and result.kind is int else emit.cast(result, left.dtype)
    )
    return kept.stored_in(left.storage)


def tell_holders(holders: list[Any], new: DeviceValue, line: int, *, is_in_helper: bool) -> None:
    """`new` has replaced what its storage held."""
    message = overwritten_message(line)

    def change(value: DeviceValue) -> DeviceValue:
        if is_in_helper and value.storage.tensor is new.storage.tensor:
            return new
        return Overwritten(value, message)

    walk = _Walk(new.storage, change, Unreadable(exc.UnsupportedOperation, message))
    walk.visit(holders)


class _Walk:
    """Changes each value that overlaps a storage, in whatever holds it."""

    def __init__(
        self, storage: Storage, change: Callable[[DeviceValue], Any], unreadable: Unreadable
    ) -> None:
        self._storage = storage
        self._change = change
        self._unreadable = unreadable
        self._done: dict[int, tuple[Any, Any]] = {}  # The first keeps the id taken.

    def visit(self, value: Any) -> Any:
        if isinstance(value, DeviceValue):
            is_hit = not isinstance(value, Overwritten) and value.storage.overlaps(self._storage)
            return self._change(value) if is_hit else value
        if isinstance(value, int | float | str | Unreadable):
            return value
        if id(value) not in self._done:
            self._done[id(value)] = value, value
            self._done[id(value)] = value, self._visit_parts(value)
        return self._done[id(value)][1]

    def _visit_parts(self, value: Any) -> Any:
        if isinstance(value, list | dict):
            for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
                if (changed := self.visit(item)) is not item:
                    value[key] = changed
            return value
        if isinstance(value, Closure):
            self.visit([value.defaults, value.keyword_defaults, *_enclosing(value)])
            return value
        parts = _parts(value)
        changed = list(map(self.visit, parts))
        if all(a is b for a, b in zip(parts, changed, strict=True)):
            return value
        if isinstance(value, tuple):
            return getattr(type(value), "_make", type(value))(changed)
        if not dataclasses.is_dataclass(value):
            return self._unreadable
        record = copy.copy(value)
        for field, part in zip(dataclasses.fields(value), changed, strict=True):
            object.__setattr__(record, field.name, part)
        return record


def _enclosing(closure: Closure) -> Iterator[dict[str, Any]]:
    scope: Any = closure.scope
    while scope is not None:
        yield scope.variables
        scope = scope.parent


def _parts(value: Any) -> list[Any]:
    if isinstance(value, functools.partial):
        return [*value.args, *value.keywords.values()]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return list(value) if isinstance(value, tuple) else []
