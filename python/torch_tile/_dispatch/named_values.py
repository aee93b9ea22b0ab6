"""Finds what code that is not traced may read: the places that it names, and its helpers do."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import types
from collections.abc import Hashable
from typing import Any

import torch

from .._frontend.objects.structure import LIBRARIES, MISSING, is_plain, package_of, parts_of
from .._frontend.objects.walk import Place, Walk, held_by
from .._frontend.symbolic.guards import PythonGuards, Read, place_of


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


class _Search(Walk):
    def __init__(self, roots: list[Any], *, calls_modules: bool) -> None:
        self.places: dict[Hashable, Read] = {}
        self._calls_modules = calls_modules
        super().__init__(roots, ["__call__", "__getitem__"])

    def follow(self, read: Read, place: Place | None = None) -> None:
        self.places[place_of(read)] = read
        super().follow(read)

    def open_function(self, function: types.FunctionType) -> None:
        self.add(getattr(function, "__wrapped__", None))
        if not _is_library(function.__globals__.get("__name__")):
            self.enter(function)

    def open_object(self, value: Any) -> None:
        # Any instance may hold the user's values.
        home = value.__module__ if inspect.isclass(value) else None
        home = value.__name__ if inspect.ismodule(value) else home
        if parts := parts_of(value):
            self.add(*parts.items)
            self.owners += [value] * dataclasses.is_dataclass(value)
        elif not torch.is_tensor(value) and not _is_library(home):
            self.owners.append(value)
            if isinstance(value, dict):  # A subclass, which has no parts.
                for key in filter(is_plain, list(value)):
                    self.follow(functools.partial(dict.get, value, key, MISSING))

    def names_for(self, owner: Any) -> set[str]:
        """A module of which no part is named is there to be called, and then all of it counts."""
        if not isinstance(owner, torch.nn.Module):
            return self.names
        parts = {name for name in held_by(owner) if not name.startswith("_")}
        is_called = self._calls_modules or not parts & self.names
        return self.names | parts | {"forward"} if is_called else self.names

    def follow_attribute(self, owner: Any, name: str) -> None:
        """It runs no code of the user's."""
        found = inspect.getattr_static(owner, name, MISSING)
        if hasattr(type(found), "__get__") and not inspect.ismemberdescriptor(found):
            inner = (getattr(found, part, None) for part in ("fget", "func", "__func__"))
            self.add(*filter(inspect.isfunction, (found, *inner)))
        elif (found is not MISSING or isinstance(owner, torch.nn.Module)) and hasattr(owner, name):
            self.follow(functools.partial(getattr, owner, name))


def _is_library(module: str | None) -> bool:
    return package_of(module) in LIBRARIES or package_of(module) == "numpy"
