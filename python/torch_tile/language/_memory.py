"""Reading and writing host tensors from device code."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .. import exc
from .._base.modes import forward

Index = Sequence[object]


@dataclass(frozen=True, eq=False)
class StackTensor:
    """Buffers that are laid out alike, as one tensor. `stacktensor_like` makes it."""

    tensor_like: Tensor
    dev_ptrs: Tensor

    @property
    def dtype(self) -> torch.dtype:
        return self.tensor_like.dtype

    @property
    def device(self) -> torch.device:
        return self.tensor_like.device

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.dev_ptrs.shape, *self.tensor_like.shape)

    def __getitem__(self, index: Any) -> Tensor:
        return load(self, index)

    def __setitem__(self, index: Any, value: Tensor | float) -> None:
        store(self, index, value)


Target = Tensor | StackTensor


def stacktensor_like(tensor_like: Tensor, dev_ptrs: Tensor) -> StackTensor:
    """The buffers at the loaded addresses, each with the dtype, shape and strides of a host tensor.

    A subscript applies to every buffer, and the axes of `dev_ptrs` come first in its value.
    """
    is_host_tensor, is_device_value = forward("stacktensor_like", tensor_like, dev_ptrs)
    if not is_host_tensor:
        raise exc.StackTensorExampleOnDevice("`tensor_like` must be a host tensor.")
    if not is_device_value:
        raise exc.StackTensorDevPtrOnHost("Load the addresses first, as in `pointers[:]`.")
    if dev_ptrs.dtype not in (torch.uint64, torch.int64):
        raise exc.StackTensorDevPtrDtype(f"Addresses are uint64 or int64, not {dev_ptrs.dtype}.")
    return StackTensor(tensor_like, dev_ptrs)


def load(
    tensor: Target,
    index: Index,
    extra_mask: Tensor | None = None,
    eviction_policy: str | None = None,
) -> Tensor:
    """`tensor[index]`. Lanes where `extra_mask` is false are not read, and give 0."""
    return forward("load", tensor, index, extra_mask, eviction_policy)


def store(
    tensor: Target,
    index: Index,
    value: Tensor | float,
    extra_mask: Tensor | None = None,
) -> None:
    """`tensor[index] = value`. Lanes where `extra_mask` is false are skipped."""
    forward("store", tensor, index, value, extra_mask)


def atomic_add(target: Target, index: Index, value: Tensor | float, sem: str = "relaxed") -> Tensor:
    """Adds `value`, atomically for each element, and returns the old contents."""
    return forward("atomic_add", target, index, value, sem)


def atomic_and(target: Target, index: Index, value: Tensor | float, sem: str = "relaxed") -> Tensor:
    """ANDs with `value`, atomically for each element, and returns the old contents."""
    return forward("atomic_and", target, index, value, sem)


def atomic_or(target: Target, index: Index, value: Tensor | float, sem: str = "relaxed") -> Tensor:
    """ORs with `value`, atomically for each element, and returns the old contents."""
    return forward("atomic_or", target, index, value, sem)


def atomic_xor(target: Target, index: Index, value: Tensor | float, sem: str = "relaxed") -> Tensor:
    """XORs with `value`, atomically for each element, and returns the old contents."""
    return forward("atomic_xor", target, index, value, sem)


def atomic_min(target: Target, index: Index, value: Tensor | float, sem: str = "relaxed") -> Tensor:
    """Keeps the smaller value, atomically for each element, and returns the old contents."""
    return forward("atomic_min", target, index, value, sem)


def atomic_max(target: Target, index: Index, value: Tensor | float, sem: str = "relaxed") -> Tensor:
    """Keeps the larger value, atomically for each element, and returns the old contents."""
    return forward("atomic_max", target, index, value, sem)


def atomic_xchg(
    target: Target, index: Index, value: Tensor | float, sem: str = "relaxed"
) -> Tensor:
    """Writes `value`, atomically for each element, and returns the old contents."""
    return forward("atomic_xchg", target, index, value, sem)


def atomic_cas(
    target: Target,
    index: Index,
    expected: Tensor | float,
    value: Tensor | float,
    sem: str = "relaxed",
) -> Tensor:
    """Writes `value` where an element equals `expected`, and returns the old contents."""
    return forward("atomic_cas", target, index, expected, value, sem)
