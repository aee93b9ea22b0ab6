"""The primitives that each mode gives the definitions, and the helpers that those share."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .... import exc
from .... import language as hl
from ...._base.modes import forward

Dims = int | Sequence[int] | None


class StandIn:
    """The tracer's stand-in for a tensor or a number."""

    kind: type  # What it would be in ref-eager.
    is_run_time: bool


def kind_of(value: object) -> type:
    return value.kind if isinstance(value, StandIn) else type(value)


def is_tensor(value: object) -> bool:
    return issubclass(kind_of(value), Tensor)


def is_run_time(number: object) -> bool:
    """Whether only the device knows it, so that a definition cannot branch on it."""
    return is_tensor(number) or getattr(number, "is_run_time", False)


# ---- Primitives. Each `dim` counts from the front, and `op` names the caller in errors. ----


def positions(x: Tensor, dim: int) -> Tensor:
    """0, 1, 2... with the axis and the padding that `x` has along `dim`."""
    return forward("positions", x, dim)


def live_count(x: Tensor, dim: int, op: str) -> int:
    """The lanes from this one on are padding. It is a run-time number if there may be any."""
    return forward("live_count", x, dim, op)


def length(x: Tensor, dim: int, op: str) -> int:
    """The size of a dimension that must be constant, and have no padding."""
    return forward("length", x, dim, op)


def steps(count: int) -> Tensor:
    """As `hl.arange` of a constant, on an axis that no config can roll."""
    return forward("steps", count)


def is_same_axis(x: Tensor, dim: int, other: int) -> bool:
    return forward("is_same_axis", x, dim, other)


def span(x: Tensor, dim: int, entry: Any) -> tuple[Tensor, bool] | None:
    """The positions of a slice or a tile, and whether they lie below the size. None for all."""
    return forward("span", x, dim, entry)


def cut(lanes: Tensor, count: Any) -> Tensor:
    """A vector whose lanes from `count` on have become padding."""
    return forward("cut", lanes, count)


def take(x: Tensor, dim: int, *indices: Tensor) -> Tensor:
    """As `x[:, :, i, j]`, where `dim` is 2. A lane whose index is outside may hold anything."""
    return forward("take", x, dim, indices)


def fit(value: Any, like: Tensor) -> Tensor:
    """`value` as it would be stored to a subscript of the shape and dtype of `like`."""
    return forward("fit", as_tensor(value, like.dtype), like)


def check_index(index: Tensor, low: Any, high: Any, dim: int, subject: str) -> None:
    """Each live lane must lie in [low, high)."""
    if index.is_floating_point() or index.dtype is torch.bool:
        raise exc.InvalidIndexingType(f"An index must be an integer, not {index.dtype}.")
    wide = index if index.dtype in (torch.int32, torch.int64) else index.long()
    message = f"An index is out of bounds for dimension {dim} of {subject}."
    forward("check_bounds", (wide >= low) & (wide < high), message)


# ---- Helpers ----


def wrap(dim: int, rank: int) -> int:
    if not -max(rank, 1) <= operator.index(dim) < max(rank, 1):
        raise exc.RankMismatch(f"There is no dimension {dim} among {rank}.")
    return operator.index(dim) % max(rank, 1)


def listed(*values: Any) -> list[Any]:
    """Takes `f(1, 2)` and `f((1, 2))` alike."""
    return list(values[0] if len(values) == 1 and isinstance(values[0], list | tuple) else values)


def dims_of(x: Tensor, dim: Dims) -> list[int]:
    """Of a reduction, where none means all."""
    given = [] if dim is None else listed(dim)
    return [wrap(each, x.ndim) for each in given] if given and x.ndim else list(range(x.ndim))


def placed(x: Tensor, dim: int, rank: int) -> Tensor:
    """`x` in this rank, with its own dimensions from `dim` on."""
    return x[(None,) * dim + (...,) + (None,) * (rank - dim - x.ndim)] if x.ndim else x


def is_unit(size: Any) -> bool:
    return not is_run_time(size) and bool(size == 1)


def larger(a: Any, b: Any) -> Any:
    """Of two ints, which may be run-time ones."""
    return a + (b - a) * (b > a)


def as_tensor(value: Any, dtype: torch.dtype) -> Tensor:
    return value.to(dtype) if is_tensor(value) else hl.full([], value, dtype)


def widen(x: Tensor) -> Tensor:
    """PyTorch computes a function of narrow floats in float32, and rounds once."""
    return x.float() if x.is_floating_point() and x.element_size() < 4 else x


def floats(x: Tensor, op: str) -> Tensor:
    if not x.is_floating_point():
        raise exc.TypeInferenceError(f"{op} needs floats, not {x.dtype}.")
    return widen(x)


def parameter(x: Any) -> Any:
    """A weight or a bias may be a host tensor, which is loaded whole."""
    return None if x is None else x[...]


def choice(name: str, value: Any, *allowed: Any) -> None:
    if value not in allowed:
        raise exc.InvalidAPIUsage(
            f"In device code `{name}` must be {' or '.join(map(repr, allowed))}, not {value!r}."
        )
