"""Nested arguments and results as their leaves and a constant outline. Dynamo traces this."""

from __future__ import annotations

import enum
import functools
import operator
import types
from typing import Any, NamedTuple

import torch
from torch._dynamo.comptime import comptime
from torch._dynamo.variables import ConstantVariable, NestedUserFunctionVariable

from ..._frontend.objects.structure import make_function
from ...language import constexpr

# A tuple that begins with a tag, and holds only constants.
Outline = tuple[Any, ...]
_CONSTANTS = (
    bool,
    str,
    torch.dtype,
    torch.device,
    enum.Enum,
    types.BuiltinFunctionType,
    types.ModuleType,
)
_LEAF_KINDS = (
    ("tensors", torch.Tensor),
    ("ints", (int, torch.SymInt)),
    ("floats", (float, torch.SymFloat)),
)
# What a size of a view may be computed with, by the names of SymPy's functions.
ARITHMETIC: dict[str, Any] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Min": torch.sym_min,
    "Max": torch.sym_max,
}

# Compiled graphs refer to these by name, so they stay.
_scopes: dict[str, dict[str, Any]] = {}


class Leaves(NamedTuple):
    tensors: list[torch.Tensor]
    ints: list[int]
    floats: list[float]


def take_apart(value: Any, leaves: Leaves, unknown: list[Any]) -> Outline:
    def each(items: Any) -> Outline:
        return tuple([take_apart(item, leaves, unknown) for item in items])

    if value is None or isinstance(value, _CONSTANTS):
        return "constant", value
    for tag, kind in _LEAF_KINDS:
        if isinstance(value, kind):
            known = getattr(leaves, tag)
            known.append(value)
            return tag, len(known) - 1
    if isinstance(value, constexpr):
        return "constexpr", each(value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return "record", each(value), type(value)
    if isinstance(value, (list, tuple)):
        return "list" if isinstance(value, list) else "tuple", each(value)
    if isinstance(value, dict):
        return "dict", each(value.values()), tuple(value.keys())
    if isinstance(value, functools.partial):
        return "partial", each([value.func, value.args, value.keywords])
    if isinstance(value, types.FunctionType):
        scope, *captured = _open_function(value)
        if scope.split(".")[0] in ("torch", "torch_tile"):
            return "constant", value
        return "function", each(captured), value.__code__, scope
    unknown.append(value)
    return ()


def _open_function(function: Any) -> list[Any]:
    """The name of its globals, its defaults, its keyword defaults and its closure's values."""
    opened: list[Any] = []
    comptime(_open_traced_function)
    if opened:
        return opened
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return [
        _scope_of(function),
        function.__defaults__,
        function.__kwdefaults__,
        *cells,
    ]


def _open_traced_function(context: Any) -> None:
    """Only Dynamo's own record shows the closure of a function that the traced code has made."""
    tracer = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    function, opened = (tracer.symbolic_locals[name] for name in ("function", "opened"))
    if isinstance(function, NestedUserFunctionVariable):
        scope: Any = ConstantVariable.create(_name_scope(function.f_globals))
        none: Any = ConstantVariable.create(None)
        cells = function.closure.items if function.closure else ()
        values = map(tracer.output.side_effects.load_cell, cells)
        for item in (scope, function.defaults or none, function.kwdefaults or none, *values):
            opened.call_method(tracer, "append", [item], {})


def put_together(outline: Outline, leaves: Leaves) -> Any:
    tag, content = outline[:2]
    if tag == "constant":
        return content
    if tag in ("tensors", "ints", "floats"):
        return getattr(leaves, tag)[content]
    items = [put_together(item, leaves) for item in content]
    if tag in ("list", "tuple"):
        return items if tag == "list" else tuple(items)
    if tag == "dict":
        return dict(zip(outline[2], items, strict=True))
    if tag == "size":
        return items[0].size(outline[2])
    if tag == "arithmetic":
        return functools.reduce(ARITHMETIC[outline[2]], items)
    if tag == "view":
        views = getattr(getattr(torch.ops.aten, outline[2]), outline[3])(*items[0], **items[1])
        return views if outline[4] is None else views[outline[4]]
    if tag == "partial":
        return functools.partial(items[0], *items[1], **items[2])
    if tag == "function":
        return make_function(outline[2], _scopes[outline[3]], items)
    return (constexpr if tag == "constexpr" else outline[2])(*items)


def _name_scope(scope: dict[str, Any]) -> str:
    name = f"{scope.get('__name__')}.{id(scope)}"
    _scopes[name] = scope
    return name


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _scope_of(function: types.FunctionType) -> str:
    return _name_scope(function.__globals__)
