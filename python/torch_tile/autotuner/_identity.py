"""Tells kernels of one name apart, in the same way in every process."""

from __future__ import annotations

import ast
import contextlib
import functools
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from .. import exc
from .._base.threads import Recent
from .._frontend.objects.structure import cell_value, is_plain, names_in, parts_of
from .._frontend.syntax.kernel_source import parse_function
from .._runtime.base_kernel import BaseKernel, kernels_by_label
from ._describe import describe
from ._results import digest

_DEEPEST = 4  # A closure may hold itself.
_seen: Recent[tuple[str, str], bool] = Recent()


def identify(kernel: BaseKernel) -> dict[str, Any]:
    """A result's `function`, which outlasts an edit, and its `source`, which outlasts a move."""
    fn: Any = kernel.fn
    module = Path(fn.__code__.co_filename).stem if fn.__module__ == "__main__" else fn.__module__
    captured = [_spell(cell_value(cell), 0) for cell in fn.__closure__ or ()]
    function = f"{module}.{fn.__qualname__}" + f" {digest(captured)[:8]}" * any(captured)
    named = [_spell(fn.__globals__.get(name), 0) for name in sorted(names_in(fn.__code__))]
    source = digest([_text_of(fn.__code__), captured, [x for x in named if x != "None"]])[:16]
    _seen[function, source] = True
    return {"function": function, "source": source}


def namesakes_of(kernel: BaseKernel) -> set[str]:
    """The `source` of the other kernels that this process has had in the place of this one."""
    for other in list(kernels_by_label.values()):
        if other.fn.__qualname__ == kernel.fn.__qualname__:
            with contextlib.suppress(exc.Base):
                identify(other)
    own = identify(kernel)
    return {source for name, source in _seen if name == own["function"]} - {own["source"]}


def _spell(value: Any, depth: int) -> str:
    """Constants and functions, which a factory varies. Other data changes as a program runs."""
    if is_plain(value):
        return describe(value, is_constant=True)
    if depth == _DEEPEST:
        return ""
    if isinstance(value, functools.partial):
        value = (value.func, *value.args, *sorted(value.keywords.items()))
    if isinstance(value, tuple):
        return repr([_spell(item, depth + 1) for item in value])
    if isinstance(value, FunctionType) and (parts := parts_of(value)):
        with contextlib.suppress(exc.Base):
            return _text_of(value.__code__) + _spell(tuple(parts.items), depth)
    return getattr(value, "__name__", type(value).__name__) if callable(value) else ""


def _text_of(code: CodeType) -> str:
    return _unparsed(parse_function(code))


@functools.lru_cache(maxsize=256)
def _unparsed(node: ast.FunctionDef | ast.Lambda) -> str:
    """Without its decorators, comments and layout."""
    parts = [node] if isinstance(node, ast.Lambda) else [node.args, *node.body]
    return "\n".join(map(ast.unparse, parts))
