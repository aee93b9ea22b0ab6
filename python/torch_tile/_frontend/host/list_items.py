"""Looks up on the host what a repeated loop takes from a list, such as `params[i]`.

The item becomes a variable of that name. So the loop sees neither the list nor `i`, and all of its
trips have one trace.
"""

from __future__ import annotations

import ast
import copy
import functools
import operator
from collections.abc import Iterator, Mapping
from typing import Any

from ..symbolic.scalar import HostScalar

_CONTAINERS = (list, tuple, dict)
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


class ListItems:
    def __init__(self, loop: ast.For, *, is_repeated: bool) -> None:
        self._loop = loop
        nodes = list(ast.walk(loop)) if is_repeated else []
        own = {x.id for x in nodes if isinstance(x, ast.Name) and not isinstance(x.ctx, ast.Load)}
        own |= {x.arg for x in nodes if isinstance(x, ast.arg)}
        self._lookups = {ast.unparse(x): x for x in nodes if _is_lookup(x) and not own & _names(x)}
        self._rewritten = functools.lru_cache(maxsize=64)(self._rewrite)

    def variables(self, on_host: Mapping[str, Any]) -> dict[str, Any]:
        """What the loop reads of the host's variables, and the items that it takes from them."""
        items = dict(self._items(on_host))
        known = {**on_host, **items} if items else on_host
        return {name: known[name] for name in self._rewritten(tuple(items))[1] if name in known}

    def loop_for(self, variables: Mapping[str, Any]) -> ast.For:
        """The loop that reads what `variables` gave."""
        return self._rewritten(tuple(name for name in self._lookups if name in variables))[0]

    def _items(self, on_host: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        for text, node in self._lookups.items():
            try:
                yield text, _evaluate(node, on_host)
            except (LookupError, TypeError, ZeroDivisionError):
                continue  # It is a load, or stands in a branch that this trip does not take.

    def _rewrite(self, items: tuple[str, ...]) -> tuple[ast.For, list[str]]:
        class Replace(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> Any:
                if _is_lookup(node) and (text := ast.unparse(node)) in items:
                    return ast.copy_location(ast.Name(text, ast.Load()), node)
                return self.generic_visit(node)

        loop = Replace().visit(copy.deepcopy(self._loop)) if items else self._loop
        return loop, sorted(_names(loop))


def _names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _is_lookup(node: ast.AST) -> bool:
    match node:
        case ast.Subscript(ctx=ast.Load()) | ast.Call(ast.Name("len"), [_], []):
            return True
    return False


def _evaluate(node: ast.AST, variables: Mapping[str, Any]) -> Any:
    def of(kinds: Any, part: ast.AST) -> Any:
        if not isinstance(value := _evaluate(part, variables), kinds):
            raise TypeError
        return value

    match node:
        case ast.Name(name):
            return variables[name]
        case ast.Constant(value):
            return value
        case ast.Subscript(owner, index):
            return of(_CONTAINERS, owner)[of(int | str | HostScalar, index)]
        case ast.Call(ast.Name("len"), [owner], []) if "len" not in variables:
            return len(of(_CONTAINERS, owner))
        case ast.BinOp(left, op, right):
            return _OPERATORS[type(op)](of(int, left), of(int, right))
        case ast.UnaryOp(ast.USub(), operand):
            return -of(int, operand)
    raise TypeError
