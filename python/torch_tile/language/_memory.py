"""Reading and writing host tensors from device code."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from .._mode import forward

Index = Sequence[object]


def load(
    tensor: Tensor,
    index: Index,
    extra_mask: Tensor | None = None,
    eviction_policy: str | None = None,
) -> Tensor:
    """`tensor[index]`. Lanes where `extra_mask` is false are not read, and give 0."""
    return forward("load", tensor, index, extra_mask, eviction_policy)


def store(
    tensor: Tensor,
    index: Index,
    value: Tensor | float,
    extra_mask: Tensor | None = None,
) -> None:
    """`tensor[index] = value`. Lanes where `extra_mask` is false are skipped."""
    forward("store", tensor, index, value, extra_mask)


def atomic_add(target: Tensor, index: Index, value: Tensor | float, sem: str = "relaxed") -> Tensor:
    """Adds `value`, atomically for each element, and returns the old contents."""
    return forward("atomic_add", target, index, value, sem)


def atomic_and(target: Tensor, index: Index, value: Tensor | float, sem: str = "relaxed") -> Tensor:
    """ANDs with `value`, atomically for each element, and returns the old contents."""
    return forward("atomic_and", target, index, value, sem)


def atomic_or(target: Tensor, index: Index, value: Tensor | float, sem: str = "relaxed") -> Tensor:
    """ORs with `value`, atomically for each element, and returns the old contents."""
    return forward("atomic_or", target, index, value, sem)


def atomic_xor(target: Tensor, index: Index, value: Tensor | float, sem: str = "relaxed") -> Tensor:
    """XORs with `value`, atomically for each element, and returns the old contents."""
    return forward("atomic_xor", target, index, value, sem)


def atomic_min(target: Tensor, index: Index, value: Tensor | float, sem: str = "relaxed") -> Tensor:
    """Keeps the smaller value, atomically for each element, and returns the old contents."""
    return forward("atomic_min", target, index, value, sem)


def atomic_max(target: Tensor, index: Index, value: Tensor | float, sem: str = "relaxed") -> Tensor:
    """Keeps the larger value, atomically for each element, and returns the old contents."""
    return forward("atomic_max", target, index, value, sem)


def atomic_xchg(
    target: Tensor, index: Index, value: Tensor | float, sem: str = "relaxed"
) -> Tensor:
    """Writes `value`, atomically for each element, and returns the old contents."""
    return forward("atomic_xchg", target, index, value, sem)


def atomic_cas(
    target: Tensor,
    index: Index,
    expected: Tensor | float,
    value: Tensor | float,
    sem: str = "relaxed",
) -> Tensor:
    """Writes `value` where an element equals `expected`, and returns the old contents."""
    return forward("atomic_cas", target, index, expected, value, sem)
