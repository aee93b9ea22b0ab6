"""Compiles the user's Python again, so that it refuses to compute a value without bounds."""

from __future__ import annotations

import ast
import copy
import functools
import math
import operator
from collections.abc import Callable, Iterable
from types import BuiltinFunctionType, CodeType
from typing import Any

from ... import exc
from ..._base import modes
from ..._base.growth import check_growth, check_size
from ..._base.limits import MOST_SYNTAX_DEPTH
from . import source_files
from .kernel_source import parse_function

# A constant takes the place of this one, so the checks add no variable to the user's scope.
_PLACEHOLDER = "\0 torch-tile checks"
_OPERATORS = {ast.Add: "add", ast.Mult: "mul", ast.Pow: "pow", ast.LShift: "lshift"}
_FAST_GROWING = ("pow", "mul", "lshift", "factorial", "perm", "comb")
_JOINING = ("add", "concat", "join", "replace", "format", "sum")
_CONTAINERS = (list, tuple, dict)


class _Checks:
    @staticmethod
    def _tile_apply(name: str, a: Any, b: Any) -> Any:
        check_growth(function := getattr(operator, name), a, b)
        return function(a, b)

    @staticmethod
    def _tile_operand(name: str, a: Any, b: Any) -> Any:
        check_growth(getattr(operator, name), a, b)
        return b

    @staticmethod
    def _tile_call(function: Callable[..., Any], /, *args: Any) -> Any:
        if function is pow and len(args) == 2:
            function = operator.pow
        if isinstance(function, BuiltinFunctionType) and 0 < len(args) <= 2:
            check_growth(function, *args)
        return function(*args)

    @staticmethod
    def _tile_function(function: Any) -> Any:
        """For a function that no argument can intercept."""
        meaning_of = getattr(modes.active(), "meaning_of", None)
        return meaning_of(function) if meaning_of else function

    @staticmethod
    def _tile_value(value: Any) -> Any:
        check_size(value)
        return value


def _checked(check: str, like: ast.AST, *args: ast.expr | str) -> ast.expr:
    nodes = [ast.Constant(arg) if isinstance(arg, str) else arg for arg in args]
    call = ast.Call(ast.Attribute(ast.Constant(_PLACEHOLDER), check, ast.Load()), nodes, [])
    return ast.fix_missing_locations(ast.copy_location(call, like))


def _with_checks(node: Any) -> Any:
    """A copy. A lambda stays as it is, since its bytecode may have to tell it from another."""
    if isinstance(node, list):
        return list(map(_with_checks, node))
    if not isinstance(node, ast.AST) or isinstance(node, ast.Lambda | ast.pattern):
        return node
    node = copy.copy(node)
    for name, value in ast.iter_fields(node):
        setattr(node, name, value if name == "format_spec" else _with_checks(value))
    return _with_own_check(node)


def _with_own_check(node: ast.AST) -> ast.AST:
    match node:
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _checked("_tile_apply", node, _OPERATORS[type(op)], left, right)
        case ast.AugAssign(ast.Name(name), op, value) if type(op) in _OPERATORS:
            target = ast.Name(name, ast.Load())
            node.value = _checked("_tile_operand", value, _OPERATORS[type(op)], target, value)
        case ast.AugAssign(value=value) | ast.Starred(value, ast.Load()):
            node.value = _checked("_tile_value", value, value)
        case ast.Call(ast.Attribute(attr="extend"), [value]) if not isinstance(value, ast.Starred):
            node.args = [_checked("_tile_value", value, value)]
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name), args, []) if name in _FAST_GROWING:
            return _checked("_tile_call", node, node.func, *args)
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)) if name in _JOINING:
            return _checked("_tile_value", node, node)
        case ast.Call(callee) if _may_differ(callee):
            node.func = _checked("_tile_function", callee, callee)
        case ast.Expr(ast.Call(ast.Attribute(ast.Constant(text), "_tile_value"), [call])):
            node.value = call if text == _PLACEHOLDER else node.value  # Nothing keeps its result.
        case ast.JoinedStr() | ast.BinOp(ast.Constant(str()), ast.Mod()):
            return _checked("_tile_value", node, node)
    return node


def _may_differ(callee: ast.expr) -> bool:
    """Whether a mode may give this function its own meaning."""
    match callee:
        case (
            ast.Name("associative_scan" | "float" | "isinstance")
            | ast.Attribute(attr="associative_scan")
        ):
            return True
        case ast.Name(name) | ast.Attribute(ast.Name("math"), name):
            return hasattr(math, name)
    return False


def compile_checked(function: ast.FunctionDef, original: CodeType, name: str) -> CodeType:
    """`function` has the lines of `original`, and may use its free variables."""
    outer: Any = ast.parse(f"def outer({', '.join(original.co_freevars)}): pass")
    inner = copy.copy(function)
    inner.name, inner.body = "<inner>", _with_checks(function.body)
    outer.body[0].body = [inner]
    flags = source_files.future_flags(original)
    code = compile(outer, original.co_filename, "exec", flags, dont_inherit=True)
    for level in ("outer", "<inner>"):
        code = next(k for k in code.co_consts if getattr(k, "co_name", None) == level)
    return _linked(code.replace(co_name=name), original)


def _linked(code: CodeType, original: CodeType) -> CodeType:
    def link(constant: Any) -> Any:
        if isinstance(constant, CodeType):
            return _linked(constant, original)
        return _Checks if isinstance(constant, str) and constant == _PLACEHOLDER else constant

    code = code.replace(co_consts=tuple(map(link, code.co_consts)))
    source_files.note_derived(code, original)
    return code


def checked_code(code: CodeType) -> CodeType:
    """It takes the same arguments and closure. Code that cannot be made again stays unchecked."""
    return _checked_code(code, code.co_filename)


@functools.lru_cache(maxsize=1024)
def _checked_code(code: CodeType, _file: str) -> CodeType:
    try:
        function = parse_function(code)
    except exc.Base:
        return code
    if isinstance(function, ast.Lambda):
        return code
    checked = compile_checked(function, code, code.co_name)
    # A class changes the private names in its methods, and a loader may add anything.
    is_faithful = checked.co_freevars == code.co_freevars and {*code.co_names} <= {
        *checked.co_names
    }
    return checked if is_faithful else code


def check_nesting(values: Iterable[Any]) -> None:
    """`x = [x, x]` is quick, but doubles the work of whatever goes through `x` next."""
    counts: dict[int, int] = {}

    def count(value: Any, depth: int) -> int:
        if id(value) not in counts and depth < MOST_SYNTAX_DEPTH:
            counts[id(value)] = 0  # It may hold itself.
            items = value.values() if isinstance(value, dict) else value
            inner = sum(count(item, depth + 1) for item in items if isinstance(item, _CONTAINERS))
            check_growth(operator.mul, [None], inner)
            counts[id(value)] = len(value) + inner
        return counts.get(id(value), 0)

    for value in values:
        if isinstance(value, _CONTAINERS):
            count(value, 0)
