"""Which of PyTorch's functions each definition stands for."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from ...objects.structure import map_items
from ..aten import bind, plain_name
from .lanes import is_tensor

_Definition = TypeVar("_Definition", bound=Callable[..., Any])

_DEFINITIONS: dict[int, Callable[..., Any]] = {}  # By the id of PyTorch's function.


def defines(*spellings: Any, gives_view: bool = False) -> Callable[[_Definition], _Definition]:
    """Each is a function, or the names of some in `torch`, `Tensor` and `torch.ops.aten` alike."""

    def register(definition: _Definition) -> _Definition:
        for spelling in spellings:
            for function in _named(spelling) if isinstance(spelling, str) else [spelling]:
                name = plain_name(function)
                _DEFINITIONS[id(function)] = functools.partial(_call, name, definition, gives_view)
        return definition

    return register


def _named(names: str) -> list[Any]:
    spaces = (torch, torch.Tensor, torch.ops.aten)
    return [getattr(space, x) for x in names.split() for space in spaces if hasattr(space, x)]


def _call(name: str, definition: Any, gives_view: bool, /, *args: Any, **kwargs: Any) -> Any:
    bind(name, definition, args, kwargs)
    result = definition(*args, **kwargs)
    # A definition may well return its input, which an update of the result must not reach.
    return result if gives_view else map_items(result, lambda x: x.clone() if is_tensor(x) else x)


def definition_of(function: Any) -> Callable[..., Any] | None:
    is_overload = isinstance(function, torch._ops.OpOverload)
    return _DEFINITIONS.get(id(function.overloadpacket if is_overload else function))


def is_defined_here(function: object) -> bool:
    """Such as a combining function that a definition has passed to a scan."""
    return (getattr(function, "__module__", None) or "").startswith(__package__)
