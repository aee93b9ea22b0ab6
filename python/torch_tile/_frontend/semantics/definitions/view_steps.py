"""How the results of `view`, `chunk` and their kin are taken from their input, and put back."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .moves import at
from .subscripts import step_of
from .views import Step

# `reshape` and `flatten` may copy, which depends on strides that a device value does not have.
_RESHAPES = ("view", "view_as", "unflatten", "squeeze", "unsqueeze")


def steps_of(name: str, args: Sequence[Any], kwargs: dict[str, Any], results: Sequence[Any]) -> Any:
    """One for each result of the call. None if an update cannot be put back."""
    if name in _RESHAPES and results[0].dtype is args[0].dtype:
        get = functools.partial(_shaped_like, results[0])
        return [Step(get, _shaped_like, in_helion=True)]
    if name == "unbind":
        dim = kwargs.get("dim", args[1] if args[1:] else 0)
        return [step_of(at(dim, args[0].ndim, i)) for i in range(len(results))]
    if name in ("chunk", "split") and args[1:]:
        dim = kwargs.get("dim", args[2] if args[2:] else 0)
        return [_piece(name, args[1], dim, i) for i in range(len(results))]
    return None


def _shaped_like(like: Tensor, x: Tensor) -> Tensor:
    return x.reshape_as(like)


def _piece(name: str, sizes: Any, dim: int, i: int) -> Step:
    def put(x: Tensor, value: Tensor) -> Tensor:
        pieces = getattr(x, name)(sizes, dim)
        return torch.cat([*pieces[:i], value, *pieces[i + 1 :]], dim)

    return Step(lambda x: getattr(x, name)(sizes, dim)[i], put)
