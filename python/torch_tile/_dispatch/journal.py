"""Runs host code and kernels so that what they do to tensors can be undone."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from .._base.tensors import byte_range_of, bytes_of
from .._base.threads import holding
from .._frontend.objects.structure import find_items
from .protection import Intercept, run_watched, write_observer

_aten = torch.ops.aten
_ALLOCATIONS = frozenset(
    (_aten.empty, _aten.empty_like, _aten.empty_strided, _aten.new_empty, _aten.new_empty_strided)
)


def poison_for(dtype: torch.dtype) -> float | int:
    """What fresh memory is filled with, lest it still hold an earlier run's right answer."""
    return math.nan if dtype.is_floating_point else 1


class _Backup(NamedTuple):
    tensor: torch.Tensor
    place: torch.Tensor
    contents: torch.Tensor


class Journal:
    """Copies each tensor that is about to be written, unless the watched code itself made it."""

    def __init__(self) -> None:
        self._fresh: set[int] = set()  # Addresses of storages.
        self._backups: dict[Hashable, _Backup] = {}

    @property
    def written(self) -> list[torch.Tensor]:
        return [backup.tensor for backup in self._backups.values()]

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with holding(write_observer, self._save), Intercept(self._run):
            yield

    def undo(self) -> None:
        """Also undoes what the same code has written since, unwatched."""
        for backup in reversed(self._backups.values()):  # Of two that overlap, the older is right.
            backup.place.copy_(backup.contents)

    def _run(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = run_watched(function, args, kwargs)
        known = {x.untyped_storage().data_ptr() for x in _tensors_in([args, kwargs])}
        for tensor in _tensors_in(result):
            address = tensor.untyped_storage().data_ptr()
            if address not in known or function is _aten.lift_fresh.default:
                self._fresh.add(address)
            if function.overloadpacket in _ALLOCATIONS:
                tensor.fill_(poison_for(tensor.dtype))
        return result

    def _save(self, tensors: Sequence[torch.Tensor]) -> None:
        for tensor in filter(_has_memory, tensors):
            key = (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
            storage = tensor.untyped_storage()
            if key not in self._backups and storage.data_ptr() not in self._fresh:
                place = bytes_of(storage)[byte_range_of(tensor)]
                self._backups[key] = _Backup(tensor, place, place.clone())


def _has_memory(tensor: torch.Tensor) -> bool:
    is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    return is_plain and tensor.layout is torch.strided and not tensor.is_meta and tensor.numel() > 0


def _tensors_in(value: Any) -> list[torch.Tensor]:
    return list(filter(_has_memory, find_items(value, torch.Tensor)))


def keeping_random_state(device: torch.device) -> contextlib.AbstractContextManager[None]:
    is_real_gpu = device.type == "cuda" and torch.cuda.is_initialized()
    return torch.random.fork_rng([device] if is_real_gpu else [])


@contextlib.contextmanager
def undoing_effects(device: torch.device) -> Iterator[None]:
    journal = Journal()
    try:
        with keeping_random_state(device), journal.watching():
            yield
    finally:
        journal.undo()
