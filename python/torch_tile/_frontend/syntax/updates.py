"""What a statement of device code changes in place, as far as its syntax shows."""

from __future__ import annotations

import ast
from collections.abc import Callable, Container
from typing import Any

from .kernel_source import resolve_name


def updated_by(node: ast.AST | None, fn: Callable[..., Any], local_names: Container[str]) -> Any:
    """The `x[t]` of `x[t].mul_(2).add_(y)` or of `torch.add(a, b, out=x[t])`. Else None."""
    if not isinstance(node, ast.Call):
        return None
    keywords = {each.arg: each.value for each in node.keywords}
    target = keywords.get("out")
    name = getattr(node.func, "attr", getattr(node.func, "id", ""))
    if name.endswith("_") or getattr(keywords.get("inplace"), "value", "inplace" in keywords):
        is_method = resolve_name(fn, node.func, local_names) is None
        target = getattr(node.func, "value", None) if is_method else next(iter(node.args), None)
    return updated_by(target, fn, local_names) if isinstance(target, ast.Call) else target


def updated_name(node: ast.AST, fn: Callable[..., Any], local_names: Container[str]) -> str | None:
    """The variable, if the statement does nothing but change that or a part of it."""
    match node:
        case ast.Expr(value):
            target = updated_by(value, fn, local_names)
        case ast.AugAssign(target) | ast.Assign([ast.Subscript() as target]):
            pass
        case _:
            return None
    while isinstance(target, ast.Subscript):
        target = target.value
    return target.id if isinstance(target, ast.Name) else None


def is_read(name: str, node: ast.AST, fn: Callable[..., Any], local_names: Container[str]) -> bool:
    """Whether `node` uses the variable for anything but its own updates."""
    if isinstance(node, ast.Name):
        return node.id == name and isinstance(node.ctx, ast.Load)
    is_update = updated_name(node, fn, local_names) == name
    parts = () if is_update else ast.iter_child_nodes(node)
    return any(is_read(name, part, fn, local_names) for part in parts)
