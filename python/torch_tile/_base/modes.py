"""What the functions of the language mean right now: host tracing, device tracing or ref-eager.

A mode is any object with methods named after those functions. Each method is given every argument
of its function by position, with the defaults filled in, and a range with both of its bounds.
"""

from __future__ import annotations

from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, NoReturn

from .. import exc
from .threads import holding

_active: ContextVar[object | None] = ContextVar("torch_tile_mode", default=None)


class Mode:
    """An optional base, for a mode that gives its own error for the functions that it lacks."""

    def refuse(self, name: str) -> NoReturn:
        raise exc.UnsupportedOperation(f"hl.{name} is not supported here.")


def activate(mode: object | None) -> AbstractContextManager[None]:
    return holding(_active, mode)


def active() -> object | None:
    return _active.get()


def forward(name: str, *arguments: object) -> Any:
    """Calls the method `name` of the active mode."""
    mode = _active.get()
    if mode is None:
        raise exc.NotInsideKernel(f"hl.{name} works only in a function decorated with @kernel.")
    method = getattr(mode, name, None)
    if method is None:
        (mode if isinstance(mode, Mode) else Mode()).refuse(name)
    return method(*arguments)
