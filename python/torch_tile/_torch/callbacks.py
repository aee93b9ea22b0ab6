"""Catches the calls in a user's gradient that would make it that of another function."""

from __future__ import annotations

import functools
import inspect
import itertools
from typing import Any

import torch

from .._dispatch.no_gradient import Refusal
from .._dispatch.protection import Intercept, run_watched

now = itertools.count().__next__
_replaced_at: dict[str, int] = {}  # By the name of an operator.


class Draws(Intercept):
    """Notes whether PyTorch draws random numbers."""

    def __init__(self) -> None:
        super().__init__(self._note)
        self.has_drawn = False

    def _note(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        named = {each.name: each.default_value for each in function._schema.arguments}
        named |= dict(zip(named, args, strict=False)) | kwargs
        # Attention and its like have the tag even when their dropout is off.
        is_off = any(named.get(name) == 0 for name in ("dropout_p", "dropout", "train", "training"))
        self.has_drawn |= torch.Tag.nondeterministic_seeded in function.tags and not is_off
        return run_watched(function, args, kwargs)


def line_of(callback: Any) -> tuple[Any, ...]:
    """Its file and line, if it has any."""
    code = getattr(inspect.unwrap(callback), "__code__", None)
    return (code.co_filename, code.co_firstlineno) if code else ()


def note_replacement(name: str) -> None:
    _replaced_at[name] = now()


def refusing_replaced(callback: Any, owner: str, since: int) -> Any:
    """The callback, which raises if it reaches an operator that was replaced after `since`."""

    def check(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if _replaced_at.get(function.name(), -1) > since:
            raise Refusal(
                f"The gradient of an earlier {owner} calls {function.name()}, which is now another "
                "operator. Register each kernel under a `name` of its own.",
                *line_of(callback),
            ).error()
        return run_watched(function, args, kwargs)

    @functools.wraps(callback, updated=())
    def checked(*args: Any, **kwargs: Any) -> Any:
        with Intercept(check):
            return callback(*args, **kwargs)

    return callback and checked
