"""Finds what code that is not traced may read: the places that it names, and its helpers do.

It errs on the side of too many. An attribute counts if any function that was reached has its name.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import sys
import types
from collections.abc import Hashable
from typing import Any

import torch

from .._frontend.objects.structure import (
    MISSING,
    STEADY_PACKAGES,
    cell_value,
    is_plain,
    names_in,
    parts_of,
)
from .._frontend.symbolic.guards import PythonGuards, Read, place_of

_LIBRARIES = frozenset({*STEADY_PACKAGES, "numpy", *sys.stdlib_module_names})


class NamedValues:
    """Guards on the places that a kernel names. Given a `reference`, only those that it shares."""

    def __init__(self, kernel: Any, reference: Any = None) -> None:
        self._kernel, self._reference = kernel, reference
        self._guards: PythonGuards | None = None

    def guards(self) -> PythonGuards:
        """They hold now."""
        if self._guards is None or not self._guards.hold():
            guards, places = PythonGuards(), places_named_by(self._kernel)
            shared = places
            if self._reference is not None and places:
                shared = _Search([self._reference], calls_modules=True).places
            for place in places.keys() & shared.keys():
                guards.read(places[place])
            self._guards = guards
        return self._guards


def places_named_by(*roots: Any) -> dict[Hashable, Read]:
    return _Search(list(roots), calls_modules=False).places


class _Search:
    def __init__(self, roots: list[Any], *, calls_modules: bool) -> None:
        self.places: dict[Hashable, Read] = {}
        self._calls_modules = calls_modules
        self._names = {"__call__", "__getitem__"}
        self._seen: dict[int, Any] = {}
        self._owners: list[tuple[Any, set[str]]] = []  # Each with the names that it was asked for.
        self._pending = roots
        while self._pending:
            while self._pending:
                self._visit(self._pending.pop())
            for owner, asked in self._owners:
                names = self._names_for(owner)
                for name in names - asked:
                    self._visit_attribute(owner, name)
                asked |= names

    def _names_for(self, owner: Any) -> set[str]:
        """A module of which no part is named is there to be called, and then all of it counts."""
        if not isinstance(owner, torch.nn.Module):
            return self._names
        held = {*vars(owner), *owner._parameters, *owner._buffers, *owner._modules}
        parts = {name for name in held if not name.startswith("_")}
        is_called = self._calls_modules or not parts & self._names
        return self._names | parts | {"forward"} if is_called else self._names

    def _add(self, read: Read) -> None:
        self.places[place_of(read)] = read
        self._pending.append(read())

    def _visit(self, value: Any) -> None:
        if id(value) in self._seen or is_plain(value) or torch.is_tensor(value) or value is MISSING:
            return
        self._seen[id(value)] = value
        if isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif parts := parts_of(value, opens_methods=True):
            self._pending += parts.items
            if dataclasses.is_dataclass(value):
                self._owners.append((value, set()))
        elif not _is_library(_module_of(value)):
            self._owners.append((value, set()))
            if isinstance(value, dict):  # A subclass, which has no parts.
                for key in filter(is_plain, list(value)):
                    self._add(functools.partial(dict.get, value, key, MISSING))

    def _visit_function(self, function: types.FunctionType) -> None:
        self._pending.append(getattr(function, "__wrapped__", None))
        if _is_library(function.__globals__.get("__name__")):
            return
        names, scope = names_in(function.__code__), function.__globals__
        self._names |= names
        self._names.update(x for x in function.__code__.co_consts if isinstance(x, str))
        self._pending += [function.__defaults__, function.__kwdefaults__]
        for name in names & scope.keys():
            self._add(functools.partial(dict.get, scope, name, MISSING))
        for cell in function.__closure__ or ():
            self._add(functools.partial(cell_value, cell))

    def _visit_attribute(self, owner: Any, name: str) -> None:
        """It runs no code of the user's."""
        found = inspect.getattr_static(owner, name, MISSING)
        if hasattr(type(found), "__get__") and not inspect.ismemberdescriptor(found):
            inner = (getattr(found, part, None) for part in ("fget", "func", "__func__"))
            self._pending += [x for x in (found, *inner) if inspect.isfunction(x)]
        elif (found is not MISSING or isinstance(owner, torch.nn.Module)) and hasattr(owner, name):
            self._add(functools.partial(getattr, owner, name))


def _module_of(value: Any) -> str | None:
    """Of a module or a class. Any instance may hold the user's values."""
    if inspect.ismodule(value):
        return value.__name__
    return value.__module__ if inspect.isclass(value) else None


def _is_library(module: str | None) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES
