"""Runs host code so that it can read nothing unguarded and change nothing outside the trace."""

from __future__ import annotations

import builtins
import dis
import enum
import functools
import itertools
import types
from collections.abc import Callable
from typing import Any

import torch

from ..._C import Untraceable
from ..objects.structure import (
    MISSING,
    STEADY_PACKAGES,
    cell_value,
    container_parts,
    copy_function,
    fingerprint,
    is_from_package,
    is_plain,
    map_items,
    names_in,
)
from ..objects.user_classes import UNNAMED_METHODS, is_record_class, only_stores_fields, own_members
from ..symbolic.recorder import Recorder
from ..symbolic.scalar import HostScalar, simplest
from ..symbolic.values import HostTensor, Size
from ..syntax.checked_code import checked_code
from .stand_ins import StandIn, real_of, stand_in_for

_HARMLESS_MODULES = ("torch_tile.language", "torch_tile.runtime")
_NOT_VARIABLES = ("LOAD_CONST", "LOAD_ATTR", "LOAD_GLOBAL")
# These reach an attribute whose name is in a string.
_LOOKUPS = {"getattr", "hasattr", "attrgetter", "methodcaller", "format", "format_map"}
_ESCAPES = ("IMPORT_NAME", "STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR")


class _Globals(dict[str, Any]):
    """Python asks a subclass of dict for each global that a function reads."""

    def __init__(self, sandbox: Sandbox, real: dict[str, Any]) -> None:
        super().__init__(__builtins__=builtins)
        self.sandbox = sandbox
        self.real = real

    def __getitem__(self, name: str) -> Any:
        value = self.sandbox.guards.read_name(self.real, name)
        return self.sandbox.admit(vars(builtins)[name] if value is MISSING else value)


class _Module(StandIn):
    def __init__(self, real: types.ModuleType, sandbox: Sandbox) -> None:
        super().__init__(real)
        self._sandbox = sandbox

    def __getattr__(self, name: str) -> Any:
        # The modules under torch.backends are objects of other classes, which hold state.
        is_steady = self._real.__name__.partition(".")[0] in STEADY_PACKAGES
        if is_steady and type(self._real) is types.ModuleType:
            return self._sandbox.admit(getattr(self._real, name))
        guards = self._sandbox.guards
        read = guards.read_state if is_steady else guards.read
        return self._sandbox.admit(read(functools.partial(getattr, self._real, name)))


class Sandbox:
    def __init__(self, recorder: Recorder, lift: Callable[[torch.Tensor], HostTensor]) -> None:
        self.guards = recorder.python_guards
        self._recorder = recorder
        self._lift = lift
        self._admitted: dict[int, tuple[Any, Any]] = {}  # Holds each object, so its id stays.
        self._copies: list[tuple[Any, object]] = []
        self._members: set[str] = set()  # What the classes of admitted data define.
        self._mentioned: set[str] = set(UNNAMED_METHODS)

    def admit(self, value: Any) -> Any:
        """What host code sees in place of a value from outside."""
        if value is MISSING or isinstance(value, HostTensor | HostScalar):
            return value
        self._members |= own_members(value if isinstance(value, type) else type(value))
        self._check_members()
        if is_plain(value):
            return value
        if id(value) not in self._admitted:
            self._admitted[id(value)] = (value, self._translate(value))
        return self._admitted[id(value)][1]

    def check_unchanged(self) -> None:
        if any(fingerprint(copy) != before for copy, before in self._copies):
            raise Untraceable("it changes a container that outlives the call")

    def _translate(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self._lift(value)
        if isinstance(value, types.ModuleType):
            return _Module(value, self)
        if (parts := container_parts(value)) is not None:
            self._admitted[id(value)] = (value, StandIn(value))  # In case it holds itself.
            copy = parts.rebuild([self.admit(item) for item in parts.items])
            self._copies.append((copy, fingerprint(copy)))
            return copy
        if _is_harmless(value):
            return value
        if isinstance(value, functools.partial):
            arguments, keywords = self.admit(value.args), self.admit(value.keywords)
            return StandIn(value, functools.partial(self.admit(value.func), *arguments, **keywords))
        if isinstance(value, types.FunctionType) and not is_from_package(value, "torch"):
            return StandIn(value, lambda *args, **kwargs: self._call(value, args, kwargs))
        return stand_in_for(value, self._recorder)

    def _call(self, function: types.FunctionType, args: Any, kwargs: dict[str, Any]) -> Any:
        enclosed = self.enclose(function)
        enclosed.__code__ = checked_code(enclosed.__code__)
        return enclosed(*args, **kwargs)

    def enclose(self, function: types.FunctionType) -> Any:
        """A copy of the function that reads its globals and its closure through the sandbox."""
        if hazard := _hazard_in(function.__code__):
            raise Untraceable(f"`{function.__name__}` {hazard}")
        self._mentioned |= names_in(function.__code__)
        self._check_members()
        cells = function.__closure__ or ()
        captured = [self.guards.read(functools.partial(cell_value, cell)) for cell in cells]
        captured = [function.__defaults__, function.__kwdefaults__, *captured]
        scope = _Globals(self, function.__globals__)
        return copy_function(function, scope, list(map(self.admit, captured)))

    def _check_members(self) -> None:
        """A record's or an enum's methods would run outside the sandbox, with no guard."""
        reached = self._members if self._mentioned & _LOOKUPS else self._mentioned
        if used := self._members & reached:
            raise Untraceable(f"it may use `{min(used)}` of one of your classes")


def reveal(value: Any) -> Any:
    """Undoes the sandbox, for a value that leaves host code. Traced tensors and numbers stay."""
    if isinstance(value, Size):
        return map_items(tuple(value), reveal)
    if container_parts(value) is not None:
        return map_items(value, reveal)
    if isinstance(value, types.FunctionType) and isinstance(value.__globals__, _Globals):
        cells = map(cell_value, value.__closure__ or ())
        captured = [value.__defaults__, value.__kwdefaults__, *cells]
        return copy_function(value, value.__globals__.real, list(map(reveal, captured)))
    if isinstance(value, functools.partial):
        return functools.partial(reveal(value.func), *reveal(value.args), **reveal(value.keywords))
    return simplest(real_of(value))


def _is_harmless(value: Any) -> bool:
    module = getattr(value, "__module__", None) or ""
    if not isinstance(value, type):
        return isinstance(value, types.FunctionType) and module.startswith(_HARMLESS_MODULES)
    is_data = is_record_class(value) and only_stores_fields(value)
    return is_data or issubclass(value, BaseException | enum.Enum)


@functools.lru_cache(maxsize=1024)
def _hazard_in(code: types.CodeType) -> str | None:
    """What the bytecode does that the sandbox could not notice."""
    for before, step in itertools.pairwise(dis.get_instructions(code)):
        is_nonlocal = step.opname == "STORE_DEREF" and step.argval in code.co_freevars
        if is_nonlocal or step.opname in _ESCAPES:
            return "imports, or assigns outside itself"
        # One tensor that is passed twice is traced as two.
        if step.opname == "IS_OP" and before.opname not in _NOT_VARIABLES:
            return "compares variables with `is`"
    inner = (_hazard_in(k) for k in code.co_consts if isinstance(k, types.CodeType))
    return next(filter(None, inner), None)
