"""The functions, constants, tensors and operators on which a graph that calls some code depends."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import sys
import types
from typing import Any

import torch

from ..._frontend.objects.structure import (
    STEADY_PACKAGES,
    container_parts,
    is_from_package,
    is_plain,
    package_of,
)
from ..._frontend.objects.walk import Place, Walk, held_by, operands_of, registries_of
from ..._frontend.symbolic.guards import PythonGuards, Read
from ..._runtime.base_kernel import BaseKernel
from .operators import Definition, definition_of, definitions

_STEADY = frozenset({*STEADY_PACKAGES, "builtins", "typing", "abc", "enum", "collections"})
_UNNAMED = """__init__ __post_init__ __call__ __getattr__ __getitem__ __enter__ __exit__ __wrapped__
    forward backward setup_context"""
_MOST_OBJECTS = 4096  # One call into a large library reaches all of it. The nearest come first.


class Dependencies(Walk):
    """Under `host_only` it skips the loops of kernels, which no graph can see into."""

    def __init__(self, *roots: Any, host_only: bool = False) -> None:
        self.guards = PythonGuards()  # While they hold, all else here is as it was.
        self.places: list[Place] = []  # Of the tensors.
        self.reads: list[Place] = []  # Of everything.
        self.is_portable = True  # Whether an equal digest means equal code in another process.
        self._host_only = host_only
        self._text: list[Any] = []
        super().__init__(roots, _UNNAMED.split())

    @property
    def digest(self) -> str:
        return hashlib.sha256(ascii(self._text).encode()).hexdigest()

    def follow(self, read: Read, place: Place | None = None) -> None:
        self.pending.append((self.guards.read(read), place))

    def visit(self, value: Any, place: Place | None) -> None:
        if place is not None:
            self.reads.append(place)
        if is_plain(value):
            self._text.append(value)
            if isinstance(value, str):
                self.names.add(value)
        elif id(value) in self.seen:
            self._text.append(("again", self.seen[id(value)][0]))
        elif len(self.seen) >= _MOST_OBJECTS:
            self.is_portable = False
        else:
            self._text.append(type(value).__qualname__)
            self.places += [place] if place and isinstance(value, torch.Tensor) else []
            super().visit(value, place)

    def open_object(self, value: Any) -> None:
        if isinstance(value, torch.Tensor):
            self._note_opaque(value)
        elif isinstance(value, Definition):
            self._text += [str(value.overload._schema), value.effects]
            self.add(*((value.kernel, *value.rules) if value.is_the_users else value.rules))
        elif isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            self.add(definition_of(value) or str(value))
        elif isinstance(value, BaseKernel):
            self._open_kernel(value)
        elif isinstance(value, types.CodeType):
            self._text += [value.co_code, value.co_names, value.co_varnames, value.co_argcount]
            self.add(*value.co_consts)
        elif isinstance(value, functools.partial):
            self.add(value.func, value.args, value.keywords)
        elif isinstance(value, dict | list | tuple | set | frozenset):
            self._open_container(value)
        else:
            self._open_other(value)

    def _open_kernel(self, kernel: BaseKernel) -> None:
        if is_from_package(kernel, "torch_tile"):
            self._text.append(kernel.name)
            return
        # A graph names a plain kernel in a way that only its own process knows.
        self.is_portable &= bool(kernel._operators)
        configs = self.guards.read(functools.partial(getattr, kernel, "_configs"))
        self.add(kernel._runner.host.function if self._host_only else kernel.fn)
        self.add(kernel._defaults, kernel._hooks.heuristics, *map(dict, configs[:1]))
        self.add(*kernel._operators)

    def open_function(self, function: types.FunctionType) -> None:
        if _is_steady(home := function.__globals__.get("__name__")):
            self._text.append((home, function.__qualname__))
            return self.follow_cells(function)
        self.follow(functools.partial(getattr, function, "__code__"))
        self.enter(function)
        self.owners.append(function)
        for name in sorted(operands_of(function.__code__, "IMPORT_NAME")):
            modules = sorted(sys.modules.items())
            self.add(*(x for key, x in modules if f".{key}".endswith(f".{name}")))
            self.is_portable &= _is_steady(name)  # Its module may not be loaded yet.

    def _open_container(self, container: Any) -> None:
        self.guards.read(lambda: container)
        self._text.append(len(container))
        if isinstance(container, set | frozenset):
            self.add(*sorted(container, key=repr))
            return
        items = container.items() if isinstance(container, dict) else enumerate(container)
        for key, item in items:
            self.pending += [(key, None), (item, Place(container, key, False))]
        if container_parts(container) is None:  # A subclass, which the guards cannot see into.
            self.guards.read(lambda: (*container, *getattr(container, "values", tuple)()))
        self.add(type(container))

    def _open_other(self, value: Any) -> None:
        is_module = isinstance(value, types.ModuleType)
        is_named = is_module or isinstance(value, type) or inspect.isroutine(value)
        home = _home_of(value) if is_named else ""
        if is_named and _is_steady(home):
            self._text.append((home, getattr(value, "__name__", None)))
        elif is_named and package_of(home) in sys.stdlib_module_names:
            self._note_opaque(value)  # Such as `os`, whose answers no code here shows.
        else:
            self.owners.append(value)
            if isinstance(value, type):
                self.add(*value.__bases__)
            elif not is_module:
                self.add(type(value))
                # The code of any other class reads what no name here shows.
                if type(value) not in (object, types.SimpleNamespace) and not _is_the_users(value):
                    self._note_opaque(value)

    def _note_opaque(self, value: Any) -> None:
        self.is_portable = False
        self._text.append(id(value))

    def names_for(self, owner: Any) -> list[str]:
        takes_all = self.has_lookup
        return [x for x in held_by(owner) if x in self.names or (takes_all and x[:2] != "__")]

    def follow_names(self) -> None:
        super().follow_names()
        for qualified, definition in sorted(definitions.items()):
            is_named = self.has_lookup or qualified.partition("::")[2] in self.names
            is_new = id(definition) not in self.seen and len(self.seen) < _MOST_OBJECTS
            if is_named and definition.is_the_users and is_new:
                self.add(definition)

    def follow_attribute(self, owner: Any, name: str) -> None:
        """Runs no property of the user's."""
        self._text.append(name)
        is_class = isinstance(owner, type)
        read = functools.partial(_member if is_class else getattr, owner, name)
        holders = (Place(each, name, False) for each in registries_of(owner) if name in each)
        with contextlib.suppress(AttributeError):  # A slot that is not set.
            self.follow(read, next(holders, Place(owner, name, True)))


def _member(owner: type, name: str) -> Any:
    return vars(owner)[name]


def _home_of(value: Any) -> str:
    """The module that defines it. PyTorch's built-in methods name none."""
    name = "__name__" if isinstance(value, types.ModuleType) else "__module__"
    return str(getattr(value, name, None) or "torch")


def _is_steady(module: str | None) -> bool:
    return package_of(module).lstrip("_") in _STEADY


def _is_the_users(instance: Any) -> bool:
    homes = (package_of(_home_of(kind)) for kind in type(instance).__mro__[:-1])
    return not any(home in _STEADY or home in sys.stdlib_module_names for home in homes)
