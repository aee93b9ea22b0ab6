"""Walks all that some Python code can reach by name, the nearest first.

It errs towards too much. An attribute counts, on every module, class and object that is reached, as
soon as any function that is reached mentions its name.
"""

from __future__ import annotations

import dis
import functools
import types
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch

from .structure import LIBRARIES, MISSING, cell_value, codes_in, is_plain, names_in, package_of

# These reach an attribute whose name is in a string.
_LOOKUPS = frozenset({"getattr", "vars", "attrgetter", "methodcaller", "__dict__"})
_WRAPPERS = (types.MethodType, staticmethod, classmethod, property)


class Place(NamedTuple):
    """Where a value is found, whichever value that is by now."""

    owner: Any
    key: Any
    is_attribute: bool

    def read(self) -> Any:
        return getattr(self.owner, self.key) if self.is_attribute else self.owner[self.key]

    @property
    def identity(self) -> tuple[int, Any]:
        """The same for a global, and for that attribute of its module."""
        owner = self.owner
        return id(vars(owner) if isinstance(owner, types.ModuleType) else owner), self.key


class Walk(ABC):
    """A subclass says what it makes of each function and object, and whether to go into it."""

    def __init__(self, roots: Iterable[Any], names: Iterable[str]) -> None:
        """`names` are those that code uses without mentioning them."""
        self.names = set(names)
        self.seen: dict[int, tuple[int, Any]] = {}  # Numbers each object, and keeps its id taken.
        self.owners: list[Any] = []  # Of attributes.
        self.pending: deque[tuple[Any, Place | None]] = deque((root, None) for root in roots)
        self._followed: set[tuple[int, str]] = set()
        while self.pending:
            while self.pending:
                self.visit(*self.pending.popleft())
            self.follow_names()

    @abstractmethod
    def open_function(self, function: types.FunctionType) -> None: ...
    @abstractmethod
    def open_object(self, value: Any) -> None: ...
    @abstractmethod
    def names_for(self, owner: Any) -> Iterable[str]: ...
    @abstractmethod
    def follow_attribute(self, owner: Any, name: str) -> None: ...

    @property
    def has_lookup(self) -> bool:
        return not self.names.isdisjoint(_LOOKUPS)

    def add(self, *values: Any) -> None:
        self.pending += [(value, None) for value in values]

    def follow(self, read: Callable[[], Any], place: Place | None = None) -> None:
        self.pending.append((read(), place))

    def visit(self, value: Any, place: Place | None) -> None:
        if id(value) in self.seen or value is MISSING or is_plain(value):
            return
        self.seen[id(value)] = len(self.seen), value
        if isinstance(value, types.FunctionType):
            self.open_function(value)
        elif isinstance(value, _WRAPPERS):
            self.add(*(getattr(value, x, None) for x in ("__func__", "__self__", "fget", "fset")))
        else:
            self.open_object(value)

    def follow_names(self) -> None:
        for owner in self.owners:
            for name in sorted(self.names_for(owner)):
                if (id(owner), name) not in self._followed:
                    self._followed.add((id(owner), name))
                    self.follow_attribute(owner, name)

    def follow_cells(self, function: types.FunctionType) -> None:
        for cell in function.__closure__ or ():
            self.follow(functools.partial(cell_value, cell), Place(cell, "cell_contents", True))

    def enter(self, function: types.FunctionType, variables: frozenset[str] | None = None) -> None:
        """Follows its defaults, its closure and its globals: `variables`, or all that it names."""
        code, scope = function.__code__, function.__globals__
        names = set(filter(str.isidentifier, names_in(code)))  # pytest adds others to an `assert`.
        self.names |= names
        self.names |= {x for each in codes_in(code) for x in each.co_consts if isinstance(x, str)}
        self.add(function.__defaults__, function.__kwdefaults__)
        self.follow_cells(function)
        for name in sorted((names if variables is None else variables) & scope.keys()):
            read = functools.partial(dict.get, scope, name, MISSING)
            self.follow(read, Place(scope, name, False))


@functools.lru_cache(maxsize=1024)
def operands_of(code: types.CodeType, *opnames: str) -> frozenset[str]:
    steps = (step for each in codes_in(code) for step in dis.get_instructions(each))
    return frozenset(step.argval for step in steps if step.opname in opnames)


def held_by(owner: Any) -> list[str]:
    """The attributes that it holds itself, and not through its class or a property."""
    # The registries of a scripted Module have `items`, but cannot be iterated.
    registered = [name for each in registries_of(owner) for name, _ in each.items()]
    scopes = [getattr(owner, "__dict__", {}), registered, slots_of(type(owner))]
    return [name for scope in scopes for name in list(scope) if isinstance(name, str)]


def registries_of(owner: Any) -> list[dict[str, Any]]:
    """Where a Module keeps its attributes."""
    if not isinstance(owner, torch.nn.Module):
        return []
    return [owner._parameters, owner._buffers, owner._modules]


def slots_of(kind: type) -> list[str]:
    if package_of(kind.__module__) in LIBRARIES or issubclass(kind, type):
        return []
    members = (each for base in kind.__mro__ for each in vars(base).items())
    return [k for k, x in members if type(x) is types.MemberDescriptorType and k[:2] != "__"]
