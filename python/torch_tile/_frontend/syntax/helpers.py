"""A function that is decorated as a kernel may still be called from device code."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from ... import exc, language
from .kernel_source import parse_function, resolve_name


def as_helper(kernel: Any) -> Callable[..., Any]:
    """Its function, unless that has a grid of its own."""
    function: Callable[..., Any] = kernel.fn
    for node in ast.walk(parse_function(function.__code__)):
        called = resolve_name(function, node.func) if isinstance(node, ast.Call) else None
        if called is language.tile or called is language.grid:
            raise exc.NestedKernelCallsNotSupported(
                f"Device code cannot launch another kernel. Call `{kernel.name}` before or after "
                "the loop, or move the body of its loop to a function that takes tiles."
            )
    return function
