"""`+=`, `add_`, `x[i] = v` and their kin.

Names that Helion and PyTorch would give different values become unreadable.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from typing import Any

from .._base import modes
from .._base.sequences import as_tuple
from .._frontend.semantics.definitions.view_steps import steps_of
from .._frontend.semantics.definitions.views import Step, can_put, get_through, put_through
from .._frontend.semantics.rules import check_result
from .callers import users_frame
from .calls import Call
from .values import Buffer, Value, make_value, plain_torch, set_lanes

_OPERATORS = "add sub mul truediv floordiv mod pow and or xor lshift rshift"
_IDENTITY = ("root", "steps", "views", "load")  # What a value keeps when its lanes change.


@plain_torch
def _copy(value: Value) -> Value:
    new = make_value(value)
    vars(new).update({k: x for k, x in vars(value).items() if k not in (*_IDENTITY, "buffer")})
    return new


def as_view(lanes: Any, base: Value, step: Step, buffer: Buffer | None = None) -> Value:
    view, root = _copy(lanes), base if base.root is None else base.root
    view.buffer, view.root, view.steps = buffer or base.buffer, root, (*base.steps, step)
    root.views = (*(each for each in root.views if each() is not None), weakref.ref(view))
    return view


@plain_torch
def with_steps(call: Call, result: Any) -> Any:
    """Lets an update of `result` reach the input of the call."""
    parts = as_tuple(result)
    if not call.args or not all(isinstance(x, Value) for x in (call.args[0], *parts)):
        return result
    if not (steps := steps_of(call.name, call.args, call.kwargs, parts)):
        return result
    base = call.args[0]
    if isinstance(result, Value):
        return as_view(result, base, *steps)
    return tuple(as_view(x, base, step, Buffer(base.buffer)) for x, step in zip(parts, steps))


@plain_torch
def result_like(left: Value, result: Value) -> Value:
    check_result(left.dtype, result.dtype, keeps_shape=result.shape == left.shape)
    new = _copy(result)
    if not left.is_index:
        set_lanes(new, new.to(left.dtype))
    new.is_index = left.is_index and result.is_index
    return new


@plain_torch
def _replace(old: Value, new: Any, buffer: Buffer) -> None:
    kept = {key: x for key, x in vars(old).items() if key in _IDENTITY}
    lanes, described = new.clone(), vars(_copy(new))
    set_lanes(old, lanes)
    vars(old).clear()
    vars(old).update(described, **kept, buffer=buffer)


def update(old: Value, new: Any, *, renews: bool = True, sets_items: bool = False) -> Value:
    """Puts `new` where `old` lies. Unless it `renews`, other names of that become unreadable."""
    root, whole = old, new
    if old.root is not None and can_put(old.steps, sets_items=sets_items):
        root, whole, renews = old.root, put_through(old.steps, old.root, new), True
    alive = (x for each in root.views if (x := each()) is not None)
    views = [x for x in alive if x.buffer.lies_in(root.buffer) and not x.buffer.overwritten_at()]
    taken = [new if x is old else get_through(x.steps, whole) for x in views] if renews else []
    old.buffer.overwrite(users_frame().f_lineno)
    if not renews:
        return new
    buffers = {root.buffer: (buffer := Buffer())}
    for value, lanes in zip([root, *views], [whole, *taken], strict=True):
        _replace(value, lanes, buffers.setdefault(value.buffer, Buffer(buffer)))
    root.root, root.steps = None, ()  # If it was a view, its base has become unreadable.
    return old


def _in_place(function: Callable[[Any, Any], Value]) -> Callable[[Value, Any], Value]:
    def method(left: Value, right: Any) -> Value:
        mode: Any = modes.active()
        is_in_body = users_frame() is mode.slots.kernel_frame()
        return update(left, result_like(left, function(left, right)), renews=not is_in_body)

    return method


def install() -> None:
    for name in _OPERATORS.split():
        setattr(Value, f"__i{name}__", _in_place(getattr(operator, f"__{name}__")))
