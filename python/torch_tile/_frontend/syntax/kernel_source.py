"""Reads the source of a kernel, and checks the rules that need no values."""

from __future__ import annotations

import ast
import builtins
import functools
from collections.abc import Callable, Container, Iterable, Iterator
from types import CodeType, ModuleType
from typing import Any

from ... import exc, language
from ..._base.limits import MOST_SYNTAX_DEPTH
from ..objects.structure import MISSING, cell_value
from . import source_files

FunctionNode = ast.FunctionDef | ast.Lambda

_FORBIDDEN: dict[type[ast.AST], str] = {
    ast.FunctionDef: "def",
    ast.AsyncFunctionDef: "def",
    ast.ClassDef: "class",
    ast.Match: "match",
    ast.Yield: "yield",
    ast.YieldFrom: "yield",
    ast.Global: "global",
    ast.Nonlocal: "nonlocal",
}
_HOST_LOOPS = (ast.For, ast.While)
_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class KernelSource:
    """A kernel's AST, which has the line numbers of its file. Do not change it in place.

    Its `loops` are the outermost device loops, in order. All the rest is host code.
    """

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn = fn
        self.name: str = fn.__name__
        self.file: str = fn.__code__.co_filename
        tree = parse_function(fn.__code__)
        if not isinstance(tree, ast.FunctionDef):
            raise self._error(exc.NoDeviceLoopsInKernel, tree, "A lambda cannot be a kernel.")
        self.tree = tree
        self.loops: list[ast.For] = []
        self._around: dict[ast.For, tuple[ast.AST, ...]] = {}  # The statements that hold each.
        self._host_names: dict[ast.For, set[str]] = {}
        self._check_syntax()
        self._read_host_code()

    def host_names(self, loop: ast.For) -> set[str]:
        """The variables that host code may have set before a top-level loop."""
        return self._host_names[loop]

    def is_nested(self, loop: ast.For) -> bool:
        """Whether a top-level loop stands inside a statement of the host."""
        return bool(self._around[loop])

    def is_repeated(self, loop: ast.For) -> bool:
        return any(isinstance(each, _HOST_LOOPS) for each in self._around[loop])

    def repeats_line(self, line: int) -> bool:
        """Whether a loop of the host runs this line together with a top-level loop."""
        around = (each for loop in self.loops for each in self._around[loop])
        loops = [each for each in around if isinstance(each, _HOST_LOOPS)]
        return any(each.lineno <= line <= (each.end_lineno or 0) for each in loops)

    @functools.cached_property
    def has_host_code_between(self) -> bool:
        """Whether a top-level loop may come after host code that has read another's results."""
        if any(map(self.is_nested, self.loops)):
            return True
        body = self.tree.body
        between = body[body.index(self.loops[0]) : body.index(self.loops[-1])]
        return not all(each in self.loops or self._is_barrier(each) for each in between)

    def resolve(self, node: ast.expr) -> object:
        """What a dotted name such as `hl.tile` means outside the function; None if unknown."""
        return resolve_name(self.fn, node)

    def is_device_loop(self, node: ast.AST) -> bool:
        return isinstance(node, ast.For) and self._calls(node.iter, language.tile, language.grid)

    def _is_barrier(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Expr) and self._calls(node.value, language.barrier)

    def _calls(self, node: ast.expr, *functions: object) -> bool:
        return isinstance(node, ast.Call) and any(self.resolve(node.func) is f for f in functions)

    def _error(self, kind: type[exc.Base], node: ast.AST, message: str) -> exc.Base:
        return kind(message).at(self.file, getattr(node, "lineno", self.fn.__code__.co_firstlineno))

    def _check_syntax(self) -> None:
        nodes = list(_walk(self.tree.body))
        iterables = {node.iter for node in nodes if isinstance(node, ast.For)}
        for node in nodes:
            if word := _FORBIDDEN.get(type(node)):
                message = f"A kernel cannot contain `{word}`."
                raise self._error(exc.StatementNotSupported, node, message)
            if isinstance(node, ast.For) and node.orelse and self.is_device_loop(node):
                message = "A device loop cannot have an `else`."
                raise self._error(exc.DeviceLoopElseBlock, node, message)
            is_loop = isinstance(node, ast.Call) and self._calls(node, language.tile, language.grid)
            if is_loop and node not in iterables:
                message = "hl.tile and hl.grid can only be the iterable of a `for` statement."
                raise self._error(exc.LoopFunctionNotInFor, node, message)

    def _read_host_code(self) -> None:
        on_host = set(parameters_of(self.tree))
        reads: list[ast.Name] = []  # After the first top-level loop.

        def visit(nodes: Iterable[ast.AST], around: tuple[ast.AST, ...]) -> None:
            for node in nodes:
                if isinstance(node, ast.For) and self.is_device_loop(node):
                    self._add_loop(node, around, set(on_host))
                elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
                    on_host.add(node.id)
                elif isinstance(node, ast.Name) and self.loops:
                    reads.append(node)
                elif not isinstance(node, _SCOPES):
                    visit(ast.iter_child_nodes(node), (*around, node))

        visit(self.tree.body, ())
        if not self.loops:
            message = f"{self.name} has no `for ... in hl.tile(...)` or `hl.grid(...)` loop."
            raise self._error(exc.NoDeviceLoopsInKernel, self.tree, message)
        on_device = set(assigned_names(self.loops)) - on_host
        if node := next((each for each in reads if each.id in on_device), None):
            message = f"`{node.id}` exists only in the device loop; store it in a tensor."
            raise self._error(exc.CannotReadDeviceVariableOnHost, node, message)

    def _add_loop(self, loop: ast.For, around: tuple[ast.AST, ...], names: set[str]) -> None:
        if any(hasattr(each, "handlers") for each in around):
            message = "A device loop cannot stand in a `try`. Put that around the kernel's call."
            raise self._error(exc.NestedGridLoop, loop, message)
        self.loops.append(loop)
        self._around[loop], self._host_names[loop] = around, names


def resolve_name(fn: Callable[..., Any], node: ast.expr, local_names: Container[str] = ()) -> Any:
    if isinstance(node, ast.Attribute):
        owner = resolve_name(fn, node.value, local_names)
        return getattr(owner, node.attr, None) if isinstance(owner, ModuleType) else None
    if not isinstance(node, ast.Name) or node.id in local_names:
        return None
    cells = dict(zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True))
    if node.id not in cells:
        return fn.__globals__.get(node.id, getattr(builtins, node.id, None))
    return None if (value := cell_value(cells[node.id])) is MISSING else value


def parameters_of(tree: FunctionNode) -> list[str]:
    return [arg.arg for arg in (*tree.args.posonlyargs, *tree.args.args, *tree.args.kwonlyargs)]


def assigned_names(nodes: Iterable[ast.AST]) -> list[str]:
    """The names that these statements may bind, each once, in the order of the source."""
    names = (n for n in _walk_scope(nodes) if isinstance(n, ast.Name))
    return list(dict.fromkeys(n.id for n in names if not isinstance(n.ctx, ast.Load)))


def parse_function(code: CodeType) -> FunctionNode:
    """The `def` or `lambda` that was compiled to `code`."""
    try:
        text = source_files.text_of(code)
        if text is not None:
            return _find_function(_parse_file(text), code)
    except (OSError, SyntaxError) as error:
        message = f"The source of {code.co_name} cannot be read ({error}). Define it in a file."
        raise exc.SourceUnavailable(message) from None
    raise exc.SourceUnavailable(
        f"The file of {code.co_name} has changed since it was imported, and its text from then was "
        "not kept. Import torch_tile before that module, or reload it."
    ).at(code.co_filename, code.co_firstlineno)


@functools.lru_cache(maxsize=256)
def _find_function(tree: ast.Module, code: CodeType) -> FunctionNode:
    nodes = _nodes_at(tree, code.co_firstlineno)
    found = [n for n in nodes if isinstance(n, FunctionNode) and _starts_as(n, code)]
    if len(found) > 1:
        found = _same_body(found, code)
    if len(found) != 1:
        message = (
            f"The source of {code.co_name} cannot be found. A decorator may have replaced its "
            "code, or it shares its line with another lambda."
        )
        raise exc.SourceUnavailable(message).at(code.co_filename, code.co_firstlineno)
    _check_depth(found[0], code.co_filename)
    return found[0]


def _check_depth(function: FunctionNode, file: str) -> None:
    """All that read a function recurse over it."""
    level: list[Any] = [function]
    for _ in range(MOST_SYNTAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
        if not level:
            return
    if lines := [node.lineno for node in level if hasattr(node, "lineno")]:
        raise exc.LimitExceeded(
            f"Expressions and statements nest more than {MOST_SYNTAX_DEPTH} deep here; each term "
            "of a sum and each `elif` is a level. Split them over several statements."
        ).at(file, lines[0])


@functools.lru_cache(maxsize=32)
def _parse_file(text: str) -> ast.Module:
    return ast.parse(text)


def _nodes_at(tree: ast.Module, line: int) -> Iterator[ast.AST]:
    """Those that hold this line, decorators included. Outer ones come first."""
    nodes: list[ast.AST] = [tree]
    for node in nodes:
        first = next(iter(getattr(node, "decorator_list", ())), node)
        if getattr(first, "lineno", line) <= line <= (getattr(node, "end_lineno", None) or line):
            yield node
            nodes += ast.iter_child_nodes(node)


def _starts_as(node: FunctionNode, code: CodeType) -> bool:
    if isinstance(node, ast.Lambda):
        return code.co_name == "<lambda>" and node.lineno == code.co_firstlineno
    first = node.decorator_list[0] if node.decorator_list else node
    return node.name == code.co_name and first.lineno == code.co_firstlineno


def _same_body(lambdas: list[FunctionNode], code: CodeType) -> list[FunctionNode]:
    """Picks among the lambdas of one line."""
    if hasattr(code, "co_positions"):
        starts = {(line, col) for line, _, col, end in code.co_positions() if col or end}
        for node in lambdas:  # Outer ones come first.
            inside = {(n.lineno, n.col_offset) for n in _expressions_of(node)}
            if starts & inside:
                return [node]
    return [node for node in lambdas if _compiles_to(node, code)][:1]


def _expressions_of(node: FunctionNode) -> Iterator[ast.expr]:
    body = node.body if isinstance(node.body, list) else [node.body]
    return (n for n in _walk_scope(body) if isinstance(n, ast.expr) and not isinstance(n, _SCOPES))


def _compiles_to(node: FunctionNode, code: CodeType) -> bool:
    """Python 3.10 records no columns, so the bytecode has to tell."""
    text = f"lambda {', '.join(code.co_freevars)}: {ast.unparse(node)}"
    other = compile(text, "<lambda>", "eval")
    for _ in range(2):
        other = next(c for c in reversed(other.co_consts) if isinstance(c, CodeType))

    def summary(c: CodeType) -> object:
        constants = [repr(k) for k in c.co_consts if "<lambda>" not in repr(k)]
        return c.co_code, c.co_names, c.co_varnames, c.co_freevars, constants

    return summary(other) == summary(code)


def _walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        yield from ast.walk(node)


def _walk_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """In the order of the source, and not into lambdas or comprehensions."""
    for node in nodes:
        yield node
        if not isinstance(node, _SCOPES):
            yield from _walk_scope(ast.iter_child_nodes(node))
