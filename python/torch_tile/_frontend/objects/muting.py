"""Drops what one thread prints and logs, and lets the other threads' output through."""

from __future__ import annotations

import contextlib
import logging
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any

_is_muted = ContextVar("is_muted", default=False)


class _Stream:
    def __init__(self, real: Any) -> None:
        self.real = real

    def write(self, text: str) -> Any:
        return len(text) if _is_muted.get() else self.real.write(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)


def _unwrap(name: str) -> None:
    """Threads may leave in another order than they came, but each takes one layer off."""
    if isinstance(stream := getattr(sys, name), _Stream):
        setattr(sys, name, stream.real)


@contextlib.contextmanager
def muted(prints: bool, loggers: Iterable[logging.Logger]) -> Iterator[None]:
    def is_heard(_: logging.LogRecord) -> bool:
        return not _is_muted.get()

    with contextlib.ExitStack() as stack:
        stack.callback(_is_muted.reset, _is_muted.set(True))
        for logger in loggers:
            logger.addFilter(is_heard)
            stack.callback(logger.removeFilter, is_heard)
        if prints:
            stack.enter_context(warnings.catch_warnings())  # Or one would count as shown.
            warnings.simplefilter("ignore")
            for name in ("stdout", "stderr"):
                if getattr(sys, name) is not None:
                    setattr(sys, name, _Stream(getattr(sys, name)))
                    stack.callback(_unwrap, name)
        yield
