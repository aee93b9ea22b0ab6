"""The table, and what its rules share."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from ...semantics.aten import plain_name
from ..emitter import Emitter
from ..values import DeviceValue

_Rule = TypeVar("_Rule", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}


def rule(*names: str) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def family(function: Callable[..., Any], names: str) -> None:
    """`function` takes the tracer's name of the op. Other spellings follow each after a `=`."""
    for spellings in names.split():
        rule(*spellings.split("="))(functools.partial(function, spellings.split("=")[0]))


@functools.cache
def _names_by_function() -> dict[int, str]:
    spaces = (torch, torch.Tensor, torch.nn.functional, torch.special)
    found = ((getattr(space, name, None), name) for space in spaces for name in RULES)
    return {id(f): name for f, name in found if callable(f) and not isinstance(f, type)}


def name_of(function: object) -> str | None:
    """The entry of RULES for a function of PyTorch."""
    if isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        name = plain_name(function)
        return name if name in RULES else None
    return _names_by_function().get(id(function))


def as_ints(values: tuple[Any, ...]) -> list[int]:
    """Takes `f(1, 2)`, `f((1, 2))` and `f(None)`."""
    if len(values) == 1 and (values[0] is None or isinstance(values[0], list | tuple)):
        values = tuple(values[0] or ())
    return [operator.index(value) for value in values]


def converted(emit: Emitter, value: Any, dtype: Any) -> DeviceValue:
    return emit.value(value) if dtype is None else emit.cast(value, dtype)
