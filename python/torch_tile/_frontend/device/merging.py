"""What a variable holds where two paths meet: after a branch, or as a loop begins a trip."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch

from ... import _C, exc
from ..symbolic.values import HostScalar, HostTensor
from . import integers
from .emitter import Emitter
from .scopes import is_same
from .values import (
    DeviceValue,
    Overwritten,
    Unreadable,
    describe,
    ir_dtype,
    is_number,
)


class Pair:
    """Two numbers or tensors that meet, and the form that holds both."""

    def __init__(self, sides: tuple[Any, Any], form: _C.Form) -> None:
        self.sides = sides
        self.form = form

    def merged(self, operand: _C.Operand) -> DeviceValue:
        value = DeviceValue(operand)
        value.bound = integers.merged_bound(*self.sides)
        if storages := [side.storage for side in self.sides if is_tensor(side)]:
            value.storage = storages[0].either(storages[-1])
        return value


def pair_up(emit: Emitter, a: Any, b: Any, *, widens: bool = True) -> Any:
    """The structure of both, with a Pair for each number that differs."""
    if is_same(a, b):
        return a
    if is_number(a) and is_number(b):
        dtype = (wider_float(a, b) if widens else None) or integers.merged_dtype(a, b)
        given = None if dtype is None else ir_dtype(dtype)
        try:
            return Pair((a, b), emit.tracer.common_form(emit.operand(a), emit.operand(b), given))
        except exc.ControlFlowTensorMismatch as error:
            advice = "Give it the same shape and dtype on both, with `.to` or `.expand`"
            raise exc.ControlFlowTensorMismatch(f"{error}. {advice}") from None
    if isinstance(a, Overwritten) or isinstance(b, Overwritten):
        raise exc.ControlFlowTensorMismatch(
            "holds a tensor that an in-place operator changes through another name"
        )
    if is_container(a) and type(a) is type(b) and keys_of(a) == keys_of(b):
        return rebuild(a, [pair_up(emit, a[key], b[key], widens=widens) for key in keys_of(a)])
    raise exc.ControlFlowTensorMismatch(
        f"is {describe(a)} on one path and {describe(b)} on another, and only numbers and "
        "tensors can differ at run time"
    )


def pairs_in(value: Any) -> list[Pair]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Pair)]


def wider_float(a: Any, b: Any) -> torch.dtype | None:
    """The dtype that holds both, if they are tensors of two different float dtypes."""
    if not all(is_tensor(x) and x.kind is float for x in (a, b)) or a.dtype is b.dtype:
        return None
    narrow, wide = sorted((a.dtype, b.dtype), key=lambda dtype: dtype.itemsize)
    return wide if narrow.itemsize < wide.itemsize else torch.float32


def can_outlive(value: Any, tiled: Collection[_C.Dim] = ()) -> bool:
    """Whether it means anything once its region has ended, which is a loop over `tiled`."""

    def can(leaf: Any) -> bool:
        if is_number(leaf):
            return not any(dim in tiled for dim in getattr(leaf, "dims", ()))
        return leaf is None or isinstance(leaf, str | HostTensor | torch.dtype)

    return all(map(can, leaves(value)))


def blank_like(value: Any) -> Any:
    """Stands for it on a path that gives no value, and where nothing reads it. A flag is off."""

    def blank(leaf: Any) -> Any:
        if isinstance(leaf, DeviceValue | HostScalar):
            return leaf.kind()
        return False if leaf is True else leaf

    return map_leaves(value, blank)


def is_tensor(value: Any) -> bool:
    return isinstance(value, DeviceValue) and not value.weak


def is_container(value: object) -> bool:
    return isinstance(value, list | tuple | dict) and not isinstance(value, Unreadable)


def keys_of(container: Any) -> list[Any]:
    return list(container if isinstance(container, dict) else range(len(container)))


def rebuild(like: Any, items: list[Any]) -> Any:
    if isinstance(like, dict):
        return dict(zip(like, items, strict=True))
    return getattr(type(like), "_make", type(like))(items)


def leaves(value: Any) -> Iterator[Any]:
    if is_container(value):
        for key in keys_of(value):
            yield from leaves(value[key])
    else:
        yield value


def map_leaves(
    value: Any, change: Callable[[Any], Any], note: Callable[[Any], Any] = lambda x: x
) -> Any:
    if not is_container(value):
        return change(value)
    return note(rebuild(value, [map_leaves(value[key], change, note) for key in keys_of(value)]))
