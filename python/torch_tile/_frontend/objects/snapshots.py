"""Saves one Python object's own state. Each function gives what puts that state back."""

from __future__ import annotations

import array
import collections
import random
import sys
import types
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch

from .structure import MISSING, cell_value, same_items

Undo = Callable[[], object]


def saver_for(value: Any) -> Callable[[Any], Undo] | None:
    """For the state that an object has beside its attributes."""
    savers: list[tuple[Any, Callable[[Any], Undo]]] = [
        (dict, save_dict),
        (list | collections.deque | set, _save_items),
        (bytearray | array.array, lambda x: partial(x.__setitem__, slice(None), x[:])),
        (torch.Tensor, _save_view),
        (torch.Generator, _save_generator),
        (random.SystemRandom, lambda _: lambda: None),
        (random.Random, lambda x: partial(x.setstate, x.getstate())),
    ]
    if numpy := sys.modules.get("numpy"):
        savers.append((numpy.ndarray, _save_array))
    if numpy_random := sys.modules.get("numpy.random"):
        savers.append((numpy_random.RandomState, _save_generator))
        savers.append((numpy_random.Generator, _save_bits))
    return next((save for kind, save in savers if isinstance(value, kind)), None)


def save_dict(mapping: dict[Any, Any]) -> Undo:
    before = dict(mapping)

    def undo() -> None:
        if not same_items(list(mapping), list(before)):
            mapping.clear()
        for key, value in before.items():
            if mapping.get(key, MISSING) is not value:
                mapping[key] = value

    return undo


def save_globals(scope: dict[str, Any], names: Iterable[str]) -> Undo:
    return _save_places(
        names, lambda x: scope.get(x, MISSING), scope.__setitem__, scope.__delitem__
    )


def save_attributes(owner: Any, names: Iterable[str]) -> Undo:
    """Of a class or a module, or an object's slots."""
    is_scope = isinstance(owner, type | types.ModuleType)
    base: Any = type if isinstance(owner, type) else object
    return _save_places(
        names,
        lambda name: vars(owner).get(name, MISSING) if is_scope else getattr(owner, name, MISSING),
        lambda name, value: base.__setattr__(owner, name, value),
        lambda name: base.__delattr__(owner, name),
    )


def save_cell(cell: types.CellType) -> Undo:
    write, remove = cell.__setattr__, cell.__delattr__
    return _save_places(["cell_contents"], lambda _: cell_value(cell), write, remove)


def _save_places(
    names: Iterable[str],
    read: Callable[[str], Any],
    write: Callable[[str, Any], None],
    remove: Callable[[str], None],
) -> Undo:
    before = {name: read(name) for name in names}

    def undo() -> None:
        for name, value in before.items():
            if read(name) is not value:
                remove(name) if value is MISSING else write(name, value)

    return undo


def _save_items(container: Any) -> Undo:
    before = list(container)

    def undo() -> None:
        if not same_items(list(container), before):
            container.clear()
            (container.update if isinstance(container, set) else container.extend)(before)

    return undo


def _save_array(values: Any) -> Undo:
    if not values.flags.writeable:
        return lambda: None
    return partial(values.__setitem__, ..., values.copy())


def _save_generator(generator: Any) -> Undo:
    return partial(generator.set_state, generator.get_state())


def _save_view(tensor: torch.Tensor) -> Undo:
    """Which memory it shows, which `t_`, `resize_` and assigning to `data` change."""
    if tensor.layout is not torch.strided or tensor.is_nested:
        return lambda: None
    before = tensor.data

    def view_of(x: torch.Tensor) -> object:
        return x.untyped_storage()._cdata, x.storage_offset(), x.shape, x.stride(), x.dtype

    def undo() -> None:
        if view_of(tensor) != view_of(before):
            tensor.data = before

    return undo


def _save_bits(generator: Any) -> Undo:
    return partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)
