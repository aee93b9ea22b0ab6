"""A kernel's host code as a Python function, in which a call stands for each top-level loop."""

from __future__ import annotations

import ast
import copy
import types
from collections.abc import Callable
from typing import Any

from ..syntax.checked_code import check_nesting, compile_checked
from ..syntax.kernel_source import KernelSource
from .default_device import needs_default_device
from .list_items import ListItems

# Called with the number of the loop and the host's variables.
LoopHook = Callable[[int, dict[str, Any]], None]

_HOOK, _LOCALS = "_tile_loop", "_tile_locals"


class HostFunction:
    def __init__(self, source: KernelSource, parameters: list[str]) -> None:
        self.source = source
        self.function = function_of(
            source, [_HOOK, _LOCALS, *parameters], _hosted(source, source.tree.body)
        )
        self._hidden = {_HOOK, _LOCALS, *source.fn.__code__.co_freevars}
        self.needs_default_device = needs_default_device(source.fn)
        self.is_repeated = list(map(source.is_repeated, source.loops))
        self._items = [ListItems(x, is_repeated=source.is_repeated(x)) for x in source.loops]

    def variables_of(self, index: int, on_host: dict[str, Any]) -> dict[str, Any]:
        """Those that a top-level loop is traced with."""
        variables = self._items[index].variables(on_host)
        check_nesting(variables.values())
        return variables

    def loop_for(self, index: int, variables: dict[str, Any]) -> ast.For:
        return self._items[index].loop_for(variables)

    def run(self, function: Callable[..., Any], arguments: Any, on_loop: LoopHook) -> Any:
        """`function` is `self.function` or a copy of it."""

        def hook(index: int, variables: dict[str, Any]) -> None:
            on_loop(index, {k: v for k, v in variables.items() if k not in self._hidden})

        result = function(hook, locals, *arguments)
        check_nesting([result])
        return result


def function_of(
    source: KernelSource, parameters: list[str], body: list[ast.stmt]
) -> types.FunctionType:
    """Some statements with the lines, the globals and the closure of the kernel."""
    original = source.fn.__code__
    function: Any = ast.parse(f"def host({', '.join(parameters)}): pass").body[0]
    function.body = body
    code = compile_checked(function, original, source.name)
    cells = dict(zip(original.co_freevars, source.fn.__closure__ or (), strict=True))
    closure = tuple(cells[name] for name in code.co_freevars)
    return types.FunctionType(code, source.fn.__globals__, source.name, None, closure)


def _hosted(source: KernelSource, body: list[ast.stmt]) -> list[ast.stmt]:
    return [_host_statement(source, each) for each in body]


def _host_statement(source: KernelSource, statement: Any) -> Any:
    if statement not in source.loops:
        statement = copy.copy(statement)
        for name in {"body", "orelse"} & set(statement._fields):
            setattr(statement, name, _hosted(source, getattr(statement, name)))
        return statement
    call = ast.parse(f"{_HOOK}({source.loops.index(statement)}, {_LOCALS}())").body[0]
    for node in ast.walk(call):
        ast.copy_location(node, statement.iter)
    return call
