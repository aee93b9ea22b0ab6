"""Finds the Python state that host code can reach, so that a trial run of it leaves no trace.

It follows the arguments, and the globals and attributes that any reached function names. What it
finds is saved before a run and put back after. The contents of tensors are the `Journal`'s.
"""

from __future__ import annotations

import builtins
import collections
import contextlib
import dis
import functools
import io
import logging
import os
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from .muting import muted
from .snapshots import Undo, save_attributes, save_cell, save_dict, save_globals, saver_for
from .structure import ATTRIBUTE_LOOKUPS, MISSING, cell_value, is_plain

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
_METHODS = (types.MethodType, types.BuiltinMethodType, staticmethod, classmethod, property)


class Reach:
    def __init__(self, *roots: Any) -> None:
        # What the code may use, and no run can undo: a file or an iterator, for example.
        self.lasting: str | None = None
        self._savers: list[Callable[[], Undo]] = []
        self._loggers: list[logging.Logger] = []
        self._prints = False
        self._names = {"forward"}
        self._seen: dict[int, Any] = {}
        self._pending = list(roots)
        self._scopes: list[tuple[Mapping[str, Any], bool]] = []
        while self._pending:
            while self._pending:
                self._visit(self._pending.pop())
                if len(self._seen) > _MOST_OBJECTS:
                    self.lasting = self.lasting or f"more than {_MOST_OBJECTS} Python objects"
                    return
            self._pending = [x for x in self._named_in_scopes() if self._is_new(x)]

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

    def _is_new(self, value: Any) -> bool:
        return id(value) not in self._seen and value is not MISSING and not is_plain(value)

    def _named_in_scopes(self) -> Iterator[Any]:
        has_lookup = bool(self._names & ATTRIBUTE_LOOKUPS)
        for scope, is_of_object in self._scopes:
            for name, value in list(scope.items()):
                is_special = str(name).startswith("__") and type(value) is types.FunctionType
                if name in self._names or (is_of_object and (has_lookup or is_special)):
                    yield value

    def _visit(self, value: Any) -> None:
        if not self._is_new(value):
            return
        self._seen[id(value)] = value
        if isinstance(value, types.ModuleType):
            self._visit_module(value)
        elif isinstance(value, _METHODS):
            parts = ("__self__", "__func__", "fget", "fset")
            found = [getattr(value, name, None) for name in parts]
            self._pending += [x for x in found if not isinstance(x, types.ModuleType)]
            if isinstance(value, types.BuiltinFunctionType):
                self._check_library(value)
        elif isinstance(value, types.FunctionType):
            if not self._check_library(value):
                self._visit_function(value)
        elif isinstance(value, type):
            if not self._check_library(value):
                self._savers.append(functools.partial(save_attributes, value, self._names))
                self._scopes.append((vars(value), True))
                self._pending += value.__bases__
        elif isinstance(value, logging.Logger):
            self._loggers.append(value)
        elif value is not os.environ:
            self._visit_object(value)

    def _check_library(self, code: Any) -> bool:
        """Whether a function or a class is known well enough not to be looked into."""
        module, name = str(code.__module__ or "builtins"), code.__name__
        package = module.partition(".")[0]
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
        if module.__name__ == "numpy" and "random" in self._names:
            self._pending.append(module.random)  # It is imported only now.
        if module is not sys:
            self._scopes.append((vars(module), False))
        package = module.__name__.partition(".")[0]
        if package not in _HARMLESS_PACKAGES and package not in sys.stdlib_module_names:
            self._savers.append(functools.partial(save_attributes, module, self._names))

    def _visit_function(self, function: types.FunctionType) -> None:
        names, variables, modules = _mentions_of(function.__code__)
        self._names |= names
        scope, cells = function.__globals__, function.__closure__ or ()
        self._pending += [scope.get(name, vars(builtins).get(name)) for name in variables]
        self._pending += [*map(sys.modules.get, modules), *map(cell_value, cells)]
        self._pending += [function.__defaults__, function.__kwdefaults__, vars(function)]
        self._savers.append(functools.partial(save_globals, scope, variables))
        self._savers += [functools.partial(save_cell, cell) for cell in cells]

    def _visit_object(self, value: Any) -> None:
        kind = type(value)
        if isinstance(value, Iterator | io.IOBase) or hasattr(kind, "acquire"):
            self.lasting = self.lasting or f"a `{kind.__name__}`"
            return
        if saver := saver_for(value):
            self._savers.append(functools.partial(saver, value))
        if isinstance(value, dict | types.MappingProxyType):
            self._pending += [*value.values(), getattr(value, "default_factory", None)]
        elif isinstance(value, list | tuple | set | frozenset | collections.deque):
            self._pending += value
        elif isinstance(value, functools.partial):
            self._pending += [value.func, value.args, value.keywords]
        self._pending.append(kind)
        self._visit_attributes(value)

    def _visit_attributes(self, value: Any) -> None:
        package = str(type(value).__module__).partition(".")[0]
        attributes = getattr(value, "__dict__", None)
        if package == "torch_tile":  # A kernel's own state is a cache, and its function the user's.
            self._pending.append(getattr(value, "__wrapped__", None))
            return
        is_owned = package != "torch" or isinstance(value, torch.Tensor | torch.nn.Module)
        if type(attributes) is dict and is_owned and not hasattr(value, "cache_info"):
            self._savers.append(functools.partial(save_dict, attributes))
            self._scopes.append((attributes, True))
            if isinstance(value, torch.nn.Module):
                self._pending += [x for x in attributes.values() if isinstance(x, dict)]
            elif _inherits_from_stdlib(type(value)):  # Whose methods are not looked into.
                self._pending += attributes.values()
        if package not in _HARMLESS_PACKAGES and (slots := _slots_of(type(value))):
            self._savers.append(functools.partial(save_attributes, value, slots))
            self._scopes.append(({name: getattr(value, name, None) for name in slots}, True))


@functools.lru_cache(maxsize=1024)
def _mentions_of(code: types.CodeType) -> tuple[set[str], set[str], set[str]]:
    """Its names and strings, those that are globals, and the modules that it imports."""
    names = {*code.co_names, *(each for each in code.co_consts if isinstance(each, str))}
    steps = list(dis.get_instructions(code))
    variables = {step.argval for step in steps if step.opname.endswith("_GLOBAL")}
    variables = set(filter(str.isidentifier, variables))  # Not those that pytest adds.
    modules = {step.argval for step in steps if step.opname == "IMPORT_NAME"}
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            for own, theirs in zip((names, variables, modules), _mentions_of(inner), strict=True):
                own |= theirs
    return names, variables, modules


def _inherits_from_stdlib(kind: type) -> bool:
    packages = {str(each.__module__).partition(".")[0] for each in kind.__mro__}
    return bool((packages - {"builtins", "types", "abc", "typing"}) & sys.stdlib_module_names)


def _slots_of(kind: type) -> list[str]:
    members = [each for owner in kind.__mro__ for each in vars(owner).items()]
    return [
        name for name, x in members if type(x) is types.MemberDescriptorType and name[:2] != "__"
    ]
