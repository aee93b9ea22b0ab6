"""`+=` and its kin, which change a tensor for all who hold it.

In a function that a kernel calls they mean that in Helion too. In the kernel's own body Helion only
binds the name anew, so there the two disagree on what other names hold, and those become
unreadable. So does every view that overlaps the tensor.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from ... import exc
from ..objects.structure import container_parts, same_items
from ..semantics.rules import check_result, overwritten_message
from . import integers
from .emitter import Emitter
from .scopes import Closure
from .values import UNIT, DeviceValue, Overwritten, Unreadable


def result_like(emit: Emitter, left: DeviceValue, result: DeviceValue) -> DeviceValue:
    """The result of an operator, in the dtype of its left side."""
    keeps_shape = [dim == UNIT for dim in result.dims] == [dim == UNIT for dim in left.dims]
    check_result(left.dtype, result.dtype, keeps_shape=keeps_shape)
    kept = (
        result if integers.is_index(left) and result.kind is int else emit.cast(result, left.dtype)
    )
    return kept.stored_in(left.storage)


def tell_holders(holders: list[Any], new: DeviceValue, line: int, *, is_in_helper: bool) -> None:
    """`new` has replaced what its storage held, so each value that overlaps that changes."""
    message = overwritten_message(line)
    done: dict[int, tuple[Any, Any]] = {}  # The first keeps the id taken.

    def visit(value: Any) -> Any:
        if isinstance(value, int | float | str | Unreadable | Overwritten):
            return value
        if isinstance(value, DeviceValue):
            if not value.storage.overlaps(new.storage):
                return value
            is_renewed = is_in_helper and value.storage.tensor is new.storage.tensor
            return new if is_renewed else Overwritten(value, message)
        if id(value) not in done:
            done[id(value)] = value, value
            done[id(value)] = value, _with_parts_changed(value, visit, message)
        return done[id(value)][1]

    visit(holders)


def _with_parts_changed(value: Any, visit: Callable[[Any], Any], message: str) -> Any:
    if isinstance(value, list | dict):
        for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
            if (changed := visit(item)) is not item:
                value[key] = changed
        return value
    if isinstance(value, Closure):
        visit([value.defaults, value.keyword_defaults, *_enclosing(value)])
        return value
    if isinstance(value, functools.partial):
        held = [*value.args, *value.keywords.values()]
        is_same = same_items(held, list(map(visit, held)))
        return value if is_same else Unreadable(exc.UnsupportedOperation, message)
    if (parts := container_parts(value)) is None:
        return value
    changed = list(map(visit, parts.items))
    return value if same_items(changed, parts.items) else parts.rebuild(changed)


def _enclosing(closure: Closure) -> Iterator[dict[str, Any]]:
    scope: Any = closure.scope
    while scope is not None:
        yield scope.variables
        scope = scope.parent
