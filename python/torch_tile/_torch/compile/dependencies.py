"""All that some Python code can reach by name: functions, constants, tensors and operators.

It errs towards too much. An attribute counts, on every module and object that is reached, as soon
as any function that is reached mentions its name.
"""

from __future__ import annotations

import dis
import functools
import hashlib
import inspect
import sys
import types
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from ..._frontend.objects.structure import (
    ATTRIBUTE_LOOKUPS,
    MISSING,
    STEADY_PACKAGES,
    cell_value,
    container_parts,
    is_from_package,
    is_plain,
    names_in,
)
from ..._frontend.symbolic.guards import PythonGuards
from ..._runtime.base_kernel import BaseKernel
from .operators import Definition, definition_of, definitions

_STEADY = frozenset({*STEADY_PACKAGES, "builtins", "typing", "abc", "enum", "collections"})
_UNNAMED = """__init__ __post_init__ __call__ __getattr__ __getitem__ __enter__ __exit__ __wrapped__
    forward backward setup_context"""
_MOST_OBJECTS = 4096  # One call into a large library reaches all of it. The nearest come first.


class Place(NamedTuple):
    """Where a captured tensor is found, whichever tensor that is by now."""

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


class Dependencies:
    """Under `host_only` it skips the loops of kernels, which no graph can see into."""

    def __init__(self, *roots: Any, host_only: bool = False) -> None:
        self.guards = PythonGuards()  # While they hold, all else here is as it was.
        self.places: list[Place] = []  # Of the tensors.
        self.reads: list[Place] = []  # Of everything.
        self.is_portable = True  # Whether an equal digest means equal code in another process.
        self._host_only = host_only
        self._text: list[Any] = []
        self._numbers: dict[int, tuple[int, Any]] = {}  # Holds each object, so its id stays.
        self._names = set(_UNNAMED.split())
        self._owners: list[tuple[Any, set[str]]] = []  # Each with the names already looked up.
        self._pending: deque[tuple[Any, Place | None]] = deque((root, None) for root in roots)
        while self._pending:
            while self._pending:
                self._visit(*self._pending.popleft())
            self._follow_names()

    @property
    def digest(self) -> str:
        return hashlib.sha256(ascii(self._text).encode()).hexdigest()

    def _add(self, *values: Any) -> None:
        self._pending += [(value, None) for value in values]

    def _visit(self, value: Any, place: Place | None) -> None:
        if place is not None:
            self.reads.append(place)
        if is_plain(value):
            self._text.append(value)
            if isinstance(value, str):
                self._names.add(value)
        elif id(value) in self._numbers:
            self._text.append(("again", self._numbers[id(value)][0]))
        elif len(self._numbers) >= _MOST_OBJECTS:
            self.is_portable = False
        else:
            self._numbers[id(value)] = len(self._numbers), value
            self._text.append(type(value).__qualname__)
            self._open(value, place)

    def _open(self, value: Any, place: Place | None) -> None:
        if isinstance(value, torch.Tensor):
            self._note_opaque(value)
            self.places += [place] if place else []
        elif isinstance(value, Definition):
            self._text += [str(value.overload._schema), value.effects]
            self._add(*((value.kernel, *value.rules) if value.is_the_users else value.rules))
        elif isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            self._add(definition_of(value) or str(value))
        elif isinstance(value, BaseKernel):
            self._open_kernel(value)
        elif isinstance(value, types.FunctionType):
            self._open_function(value)
        elif isinstance(value, types.CodeType):
            self._text += [value.co_code, value.co_names, value.co_varnames, value.co_argcount]
            self._add(*value.co_consts)
        elif isinstance(value, functools.partial):
            self._add(value.func, value.args, value.keywords)
        elif isinstance(value, types.MethodType):
            self._add(value.__func__, value.__self__)
        elif isinstance(value, staticmethod | classmethod | property):
            self._add(value.fget if isinstance(value, property) else value.__func__)
        elif isinstance(value, dict | list | tuple | set | frozenset):
            self._open_container(value)
        else:
            self._open_object(value)

    def _open_kernel(self, kernel: BaseKernel) -> None:
        if is_from_package(kernel, "torch_tile"):
            self._text.append(kernel.name)
            return
        # A graph names a plain kernel in a way that only its own process knows.
        self.is_portable &= bool(kernel._operators)
        configs = self.guards.read(functools.partial(getattr, kernel, "_configs"))
        self._add(kernel._runner.host.function if self._host_only else kernel.fn)
        self._add(kernel._defaults, kernel._hooks.heuristics, *map(dict, configs[:1]))
        self._add(*kernel._operators)

    def _open_function(self, function: types.FunctionType) -> None:
        for cell in function.__closure__ or ():
            value = self.guards.read(functools.partial(cell_value, cell))
            self._pending.append((value, Place(cell, "cell_contents", True)))
        scope = function.__globals__
        if _is_steady(scope.get("__name__")):
            self._text.append((scope["__name__"], function.__qualname__))
            return
        code = self.guards.read(functools.partial(getattr, function, "__code__"))
        names = set(filter(str.isidentifier, names_in(code)))  # pytest adds others to an `assert`.
        self._names |= names
        self._add(code, function.__defaults__, function.__kwdefaults__)
        self._owners.append((function, set()))
        for name in sorted(names):
            if name in scope:
                value = self.guards.read_name(scope, name)
                self._pending.append((value, Place(scope, name, False)))
        for name in _imports_in(code):
            self._add(*(x for key, x in sorted(sys.modules.items()) if f".{key}".endswith(name)))
            self.is_portable &= _is_steady(name[1:])  # Its module may not be loaded yet.

    def _open_container(self, container: Any) -> None:
        self.guards.read(lambda: container)
        self._text.append(len(container))
        if isinstance(container, set | frozenset):
            self._add(*sorted(container, key=repr))
            return
        items = container.items() if isinstance(container, dict) else enumerate(container)
        for key, item in items:
            self._pending += [(key, None), (item, Place(container, key, False))]
        if container_parts(container) is None:  # A subclass, which the guards cannot see into.
            self.guards.read(lambda: (*container, *getattr(container, "values", tuple)()))
        self._add(type(container))

    def _open_object(self, value: Any) -> None:
        is_module = isinstance(value, types.ModuleType)
        is_named = is_module or isinstance(value, type) or inspect.isroutine(value)
        home = _home_of(value) if is_named else ""
        if is_named and _is_steady(home):
            self._text.append((home, getattr(value, "__name__", None)))
        elif is_named and home.partition(".")[0] in sys.stdlib_module_names:
            self._note_opaque(value)  # Such as `os`, whose answers no code here shows.
        else:
            self._owners.append((value, set()))
            if isinstance(value, type):
                self._add(*value.__bases__)
            elif not is_module:
                self._add(type(value))
                # The code of any other class reads what no name here shows.
                if type(value) not in (object, types.SimpleNamespace) and not _is_the_users(value):
                    self._note_opaque(value)

    def _note_opaque(self, value: Any) -> None:
        self.is_portable = False
        self._text.append(id(value))

    def _follow_names(self) -> None:
        takes_all = bool(self._names & ATTRIBUTE_LOOKUPS)
        for owner, known in self._owners:
            for name in sorted(set(_attributes_of(owner)) - known):
                if name in self._names or (takes_all and not name.startswith("__")):
                    known.add(name)
                    self._follow(owner, name)
        for qualified, definition in sorted(definitions.items()):
            is_named = takes_all or qualified.partition("::")[2] in self._names
            if is_named and definition.is_the_users and id(definition) not in self._numbers:
                self._add(definition)

    def _follow(self, owner: Any, name: str) -> None:
        """Runs no property of the user's."""
        self._text.append(name)
        is_class = isinstance(owner, type)
        read = functools.partial(_member if is_class else getattr, owner, name)
        holders = (Place(each, name, False) for each in _registries_of(owner) if name in each)
        try:
            self._pending.append((self.guards.read(read), next(holders, Place(owner, name, True))))
        except AttributeError:  # A slot that is not set.
            self._add(MISSING)


def _imports_in(code: types.CodeType) -> Iterator[str]:
    """Each with a dot in front."""
    yield from (f".{x.argval}" for x in dis.get_instructions(code) if x.opname == "IMPORT_NAME")
    for inner in code.co_consts:
        yield from _imports_in(inner) if isinstance(inner, types.CodeType) else ()


def _member(owner: type, name: str) -> Any:
    return vars(owner)[name]


def _registries_of(owner: Any) -> list[dict[str, Any]]:
    """Where a Module keeps its attributes."""
    if not isinstance(owner, torch.nn.Module):
        return []
    return [owner._parameters, owner._buffers, owner._modules]


def _attributes_of(owner: Any) -> Iterator[str]:
    own = getattr(owner, "__dict__", {})
    yield from (name for name in own if isinstance(name, str))
    yield from (name for registry in _registries_of(owner) for name in registry)
    for kind in type(owner).__mro__[:-1] if _is_the_users(owner) else ():
        members = vars(kind).items()
        yield from (name for name, x in members if isinstance(x, types.MemberDescriptorType))


def _home_of(value: Any) -> str:
    """The module that defines it. PyTorch's built-in methods name none."""
    name = "__name__" if isinstance(value, types.ModuleType) else "__module__"
    return str(getattr(value, name, None) or "torch")


def _is_steady(module: str | None) -> bool:
    return (module or "").lstrip("_").partition(".")[0] in _STEADY


def _is_the_users(instance: Any) -> bool:
    homes = (_home_of(kind).partition(".")[0] for kind in type(instance).__mro__[:-1])
    return not any(home in _STEADY or home in sys.stdlib_module_names for home in homes)
