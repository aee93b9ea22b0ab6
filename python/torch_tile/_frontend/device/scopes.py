"""Where names get their values. Whatever is read from outside the kernel is guarded."""

from __future__ import annotations

import ast
import builtins
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from types import CellType
from typing import Any

from ... import exc
from ..objects.structure import MISSING, cell_value
from ..symbolic.context import Context
from ..symbolic.values import HostScalar
from ..syntax.kernel_source import FunctionNode


@dataclass(eq=False)
class Scope:
    """The variables of a function or a comprehension."""

    function: Callable[..., Any]  # The one whose source holds this scope.
    context: Context
    host: Mapping[str, Any] = field(default_factory=dict)
    parent: Scope | None = None
    is_helper: bool = False
    variables: dict[str, Any] = field(default_factory=dict)

    @property
    def file(self) -> str:
        return self.function.__code__.co_filename

    def nested(self, *, is_helper: bool = False) -> Scope:
        return replace(
            self, host={}, parent=self, is_helper=is_helper or self.is_helper, variables={}
        )

    def read(self, name: str) -> Any:
        if name in self.variables:
            return self.variables[name]
        if name in self.host:
            return self.host[name]
        if self.parent is not None:
            return self.parent.read(name)
        value = self._read_outside(name)
        if value is MISSING:
            raise exc.UndefinedVariable(f"`{name}` has no value here.")
        return value

    def holding(self, name: str) -> dict[str, Any]:
        """The variables among which `read` finds this name, if it is one of device code's."""
        if name in self.variables:
            return self.variables
        return self.parent.holding(name) if self.parent and name not in self.host else {}

    def write(self, name: str, value: Any) -> None:
        if name in self.host and name != "_" and not is_same(self.host[name], value):
            raise exc.CannotModifyHostVariableOnDevice(
                f"`{name}` belongs to the host code. Choose another name for the device's value."
            )
        self.variables[name] = value

    def _read_outside(self, name: str) -> Any:
        code = self.function.__code__
        if name in code.co_freevars:
            cells: tuple[CellType, ...] = self.function.__closure__ or ()
            cell = cells[code.co_freevars.index(name)]
            return self.context.guards.read(functools.partial(cell_value, cell))
        if name in code.co_varnames + code.co_cellvars and name not in code.co_names:
            return MISSING
        value = self.context.guards.read_name(self.function.__globals__, name)
        return vars(builtins).get(name, MISSING) if value is MISSING else value


@dataclass(eq=False)
class Closure:
    """A function that is inlined by walking its source."""

    node: FunctionNode
    scope: Scope
    defaults: list[Any]
    keyword_defaults: dict[str, Any]

    @property
    def name(self) -> str:
        return "a lambda" if isinstance(self.node, ast.Lambda) else self.node.name


def is_same(a: Any, b: Any) -> bool:
    """Whether two values are surely equal. It adds no guard."""
    if isinstance(a, HostScalar) and isinstance(b, HostScalar):
        return bool(a.key == b.key)
    return a is b or (type(a) is type(b) and type(a) in (int, float, str) and repr(a) == repr(b))
