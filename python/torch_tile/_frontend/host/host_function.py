"""A kernel's host code as a Python function, in which a call stands for each top-level loop."""

from __future__ import annotations

import ast
import types
from collections.abc import Callable
from typing import Any

from ..syntax.checked_code import check_nesting, compile_checked
from ..syntax.kernel_source import KernelSource

# Called with the number of the loop and the host's variables.
LoopHook = Callable[[int, dict[str, Any]], None]

_HOOK, _LOCALS = "_tile_loop", "_tile_locals"


class HostFunction:
    def __init__(self, source: KernelSource, parameters: list[str]) -> None:
        self.source = source
        self.function = _compile(source, parameters)
        self._hidden = {_HOOK, _LOCALS, *source.fn.__code__.co_freevars}
        self.loop_names = [
            {node.id for node in ast.walk(loop) if isinstance(node, ast.Name)}
            for loop in source.loops
        ]

    def run(self, function: Callable[..., Any], arguments: Any, on_loop: LoopHook) -> Any:
        """`function` is `self.function` or a copy of it."""

        def hook(index: int, variables: dict[str, Any]) -> None:
            check_nesting(variables.values())
            on_loop(index, {k: v for k, v in variables.items() if k not in self._hidden})

        result = function(hook, locals, *arguments)
        check_nesting([result])
        return result


def _compile(source: KernelSource, parameters: list[str]) -> types.FunctionType:
    original = source.fn.__code__
    function: Any = ast.parse(f"def host({', '.join([_HOOK, _LOCALS, *parameters])}): pass").body[0]
    function.body = [_host_statement(source, each) for each in source.tree.body]
    code = compile_checked(function, original, source.name)
    cells = dict(zip(original.co_freevars, source.fn.__closure__ or (), strict=True))
    closure = tuple(cells[name] for name in code.co_freevars)
    return types.FunctionType(code, source.fn.__globals__, source.name, None, closure)


def _host_statement(source: KernelSource, statement: ast.stmt) -> ast.stmt:
    if statement not in source.loops:
        return statement
    index = source.loops.index(statement)
    call = ast.parse(f"{_HOOK}({index}, {_LOCALS}())").body[0]
    for node in ast.walk(call):
        ast.copy_location(node, source.loops[index].iter)
    return call
