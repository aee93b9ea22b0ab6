"""Finds the Python state that host code can reach, so that a trial run of it leaves no trace.

What it finds is saved before a run and put back after. The contents of tensors are the `Journal`'s.
"""

from __future__ import annotations

import builtins
import collections
import contextlib
import functools
import io
import logging
import os
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from .muting import muted
from .snapshots import Undo, save_attributes, save_cell, save_dict, save_globals, saver_for
from .structure import package_of
from .walk import Place, Walk, held_by, operands_of, slots_of

# Their functions change nothing but what they are given, a random state, or what is printed.
_HARMLESS = """_abc _bisect _collections _functools _heapq _json _operator _random _struct _warnings
    abc array bisect builtins cmath collections contextlib copy dataclasses datetime decimal enum
    fractions functools genericpath hashlib heapq inspect itertools json logging math numbers numpy
    operator posixpath pprint random re statistics string struct sympy sys textwrap time torch
    torch_tile triton types typing warnings"""
_HARMLESS_PACKAGES = frozenset(_HARMLESS.split())
_LASTING = (open, input, exec, eval, torch.save)
_PRINTING = ("print", "pprint", "sys", "warnings", "_warnings")
_MOST_OBJECTS = 20_000


class Reach(Walk):
    def __init__(self, *roots: Any) -> None:
        # What the code may use, and no run can undo: a file or an iterator, for example.
        self.lasting: str | None = None
        self._savers: list[Callable[[], Undo]] = []
        self._loggers: list[logging.Logger] = []
        self._prints = False
        super().__init__(roots, ["forward"])

    @contextlib.contextmanager
    def undoing(self) -> Iterator[Undo]:
        """Gives what undoes the effects so far."""
        undos = [save() for save in self._savers]

        def undo() -> None:
            for each in undos:
                each()

        try:
            with muted(self._prints, self._loggers):
                yield undo
        finally:
            undo()

    def visit(self, value: Any, place: Place | None) -> None:
        if len(self.seen) <= _MOST_OBJECTS:
            super().visit(value, place)
        else:
            self.lasting = self.lasting or f"more than {_MOST_OBJECTS} Python objects"

    def open_function(self, function: types.FunctionType) -> None:
        if self._check_library(function):
            return
        code, scope = function.__code__, function.__globals__
        named = operands_of(code, "LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL")
        variables = frozenset(filter(str.isidentifier, named))  # Not those that pytest adds.
        self.enter(function, variables)
        self.add(vars(function), *map(vars(builtins).get, variables - scope.keys()))
        self.add(*map(sys.modules.get, operands_of(code, "IMPORT_NAME")))
        self._savers.append(functools.partial(save_globals, scope, variables))
        self._savers += [functools.partial(save_cell, cell) for cell in function.__closure__ or ()]

    def open_object(self, value: Any) -> None:
        if isinstance(value, types.ModuleType):
            self._visit_module(value)
        elif isinstance(value, types.BuiltinMethodType):
            self._check_library(value)
            self.add(None if isinstance(value.__self__, types.ModuleType) else value.__self__)
        elif isinstance(value, type):
            if not self._check_library(value):
                self._savers.append(functools.partial(save_attributes, value, self.names))
                self.owners.append(value)
                self.add(*value.__bases__)
        elif isinstance(value, logging.Logger):
            self._loggers.append(value)
        elif value is not os.environ:
            self._visit_object(value)

    def names_for(self, owner: Any) -> Iterable[str]:
        if isinstance(owner, types.ModuleType):
            return self.names & vars(owner).keys()
        own, takes_all = getattr(owner, "__dict__", {}), self.has_lookup
        special = {x for x in own if str(x)[:2] == "__" and type(own[x]) is types.FunctionType}
        return [x for x in held_by(owner) if takes_all or x in self.names or x in special]

    def follow_attribute(self, owner: Any, name: str) -> None:
        own = getattr(owner, "__dict__", {})
        self.add(own[name] if name in own else getattr(owner, name, None))

    def _check_library(self, code: Any) -> bool:
        """Whether a function or a class is known well enough not to be looked into."""
        module, name = str(code.__module__ or "builtins"), code.__name__
        package = package_of(module)
        is_harmless = package in _HARMLESS_PACKAGES and not module.startswith("torch.distributed")
        is_library = package in _HARMLESS_PACKAGES or package in sys.stdlib_module_names
        only_asks = name.startswith(("get", "is", "cpu_count")) and not isinstance(code, type)
        if any(code is x for x in _LASTING) or (is_library and not (is_harmless or only_asks)):
            self.lasting = self.lasting or f"`{name}`"
        self._prints |= name in _PRINTING or package in _PRINTING
        if package == "logging":
            known = logging.root, *logging.root.manager.loggerDict.values()
            self._loggers += [each for each in known if isinstance(each, logging.Logger)]
        return is_library

    def _visit_module(self, module: types.ModuleType) -> None:
        self._prints |= module is sys
        if module.__name__ == "numpy" and "random" in self.names:
            self.add(module.random)  # It is imported only now.
        if module is not sys:
            self.owners.append(module)
        package = package_of(module.__name__)
        if package not in _HARMLESS_PACKAGES and package not in sys.stdlib_module_names:
            self._savers.append(functools.partial(save_attributes, module, self.names))

    def _visit_object(self, value: Any) -> None:
        kind = type(value)
        if isinstance(value, Iterator | io.IOBase) or hasattr(kind, "acquire"):
            self.lasting = self.lasting or f"a `{kind.__name__}`"
            return
        if saver := saver_for(value):
            self._savers.append(functools.partial(saver, value))
        if isinstance(value, dict | types.MappingProxyType):
            self.add(*value.values(), getattr(value, "default_factory", None))
        elif isinstance(value, list | tuple | set | frozenset | collections.deque):
            self.add(*value)
        elif isinstance(value, functools.partial):
            self.add(value.func, value.args, value.keywords)
        self.add(kind)
        self._visit_attributes(value)

    def _visit_attributes(self, value: Any) -> None:
        package = package_of(type(value).__module__)
        attributes = getattr(value, "__dict__", None)
        if package == "torch_tile":  # A kernel's own state is a cache, and its function the user's.
            self.add(getattr(value, "__wrapped__", None))
            return
        is_owned = package != "torch" or isinstance(value, torch.Tensor | torch.nn.Module)
        if type(attributes) is dict and is_owned and not hasattr(value, "cache_info"):
            self._savers.append(functools.partial(save_dict, attributes))
            self.owners.append(value)
            if isinstance(value, torch.nn.Module):
                self.add(*(x for x in attributes.values() if isinstance(x, dict)))
            elif _inherits_from_stdlib(type(value)):  # Whose methods are not looked into.
                self.add(*attributes.values())
        if package not in _HARMLESS_PACKAGES and (slots := slots_of(type(value))):
            self._savers.append(functools.partial(save_attributes, value, slots))
            self.owners.append(value)


def _inherits_from_stdlib(kind: type) -> bool:
    packages = {package_of(each.__module__) for each in kind.__mro__}
    return bool((packages - {"builtins", "types", "abc", "typing"}) & sys.stdlib_module_names)
