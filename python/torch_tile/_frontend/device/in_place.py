"""`+=`, `add_`, `x[i] = v` and their kin, which change a tensor for all who hold it.

In a function that a kernel calls, `+=` means that in Helion too. In the kernel's own body Helion
only binds the name anew, so there the two disagree on what other names hold, and those become
unreadable. So does every view that overlaps the tensor and cannot be taken again.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from ... import exc
from ..objects.structure import container_parts, find_items, same_items
from ..semantics.definitions import views
from ..semantics.rules import changes_host_tensor, check_result, lost_update, overwritten_message
from . import integers, stand_ins
from .emitter import Emitter
from .iterators import Generator, Iteration
from .scopes import Closure
from .values import UNIT, DeviceValue, Load, Overwritten, Unreadable

if TYPE_CHECKING:
    from .expressions import Evaluator

_Change = Callable[[DeviceValue], DeviceValue]


def result_like(emit: Emitter, left: DeviceValue, result: DeviceValue) -> DeviceValue:
    """The result of an operator, in the dtype of its left side."""
    keeps_shape = [dim == UNIT for dim in result.dims] == [dim == UNIT for dim in left.dims]
    check_result(left.dtype, result.dtype, keeps_shape=keeps_shape)
    is_index = integers.is_index(left) and result.kind is int
    return result if is_index else emit.cast(result, left.dtype)


def target_of(value: Any) -> DeviceValue:
    if not isinstance(value, DeviceValue):
        raise changes_host_tensor()
    return value


def update(
    walker: Evaluator,
    old: DeviceValue,
    result: DeviceValue,
    *,
    renews: bool = True,
    sets_items: bool = False,
) -> DeviceValue:
    """Puts `result` where `old` lies. Unless it `renews`, other names of that become unreadable."""
    storage, message = old.storage, overwritten_message(walker.line)
    walker.control.note_update(storage)
    holders = walker.control.roots()
    held = _values_in(holders, message)
    new = whole = result.stored_in(storage)
    if storage.view and views.can_put(storage.view.steps, sets_items=sets_items):
        root = next((x for x in held if x.storage.tensor is storage.view.root), None)
        if root is not None:
            put = functools.partial(views.put_through, storage.view.steps)
            whole, renews = stand_ins.run(walker, put, root, new).stored_in(root.storage), True
    renewed = {new.storage.tensor: new, whole.storage.tensor: whole} if renews else {}

    def change(value: DeviceValue) -> DeviceValue:
        tensor, view = value.storage.tensor, value.storage.view
        if not value.storage.overlaps(storage):
            return value
        if tensor not in renewed and renews and view and view.root is whole.storage.tensor:
            get = functools.partial(views.get_through, view.steps)
            renewed[tensor] = stand_ins.run(walker, get, whole).stored_in(value.storage)
        return renewed[tensor] if tensor in renewed else Overwritten(value, message)

    _change_all(holders, change, message)
    is_seen = any(x.storage.overlaps(storage) for x in held)
    if _is_loaded(old) and not is_seen:
        walker.unseen_updates[id(new)] = new
    return new


def is_unseen(walker: Evaluator, value: Any) -> bool:
    return id(value) in walker.unseen_updates


def is_only_copy(walker: Evaluator, value: Any) -> bool:
    """Whether it is a load that just one variable holds."""
    if not isinstance(value, DeviceValue) or not _is_loaded(value):
        return False
    held = _values_in(walker.control.roots(), "")
    return sum(x.storage.overlaps(value.storage) for x in held) == 1


def _is_loaded(value: DeviceValue) -> bool:
    return any(isinstance(buffer, Load) for buffer in value.storage.buffers)


def load_to_store(walker: Evaluator, dropped: Any) -> Load | None:
    """Where the value of a statement such as `x[tile].mul_(2)` must go."""
    if not any(is_unseen(walker, x) for x in find_items(dropped, DeviceValue)):
        return None
    if not isinstance(dropped, DeviceValue) or not isinstance(load := dropped.storage.tensor, Load):
        raise lost_update()
    return load


def _values_in(holders: list[Any], message: str) -> list[DeviceValue]:
    found: list[DeviceValue] = []

    def note(value: DeviceValue) -> DeviceValue:
        found.append(value)
        return value

    _change_all(holders, note, message)
    return found


def _change_all(holders: list[Any], change: _Change, message: str) -> None:
    done: dict[int, tuple[Any, Any]] = {}  # The first keeps the id taken.

    def visit(value: Any) -> Any:
        if isinstance(value, int | float | str | Unreadable | Overwritten):
            return value
        if isinstance(value, DeviceValue):
            return change(value)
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
    if isinstance(value, Iteration):
        visit([value.state, *(_enclosing(value) if isinstance(value, Generator) else ())])
        return value
    if isinstance(value, functools.partial):
        held = [*value.args, *value.keywords.values()]
        is_same = same_items(held, list(map(visit, held)))
        return value if is_same else Unreadable(exc.UnsupportedOperation, message)
    if (parts := container_parts(value)) is None:
        return value
    changed = list(map(visit, parts.items))
    return value if same_items(changed, parts.items) else parts.rebuild(changed)


def _enclosing(closure: Closure | Generator) -> Iterator[dict[str, Any]]:
    scope: Any = closure.scope
    while scope is not None:
        yield scope.variables
        scope = scope.parent
