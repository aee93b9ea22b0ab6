"""Facts about devices, for host code."""

from __future__ import annotations

import functools
import os

import torch

from ._backends.compiling import choose_backend
from ._base import modes

__all__ = ["adds_tiles_in_background", "get_num_sm"]


def get_num_sm(device: torch.device, *, reserved_sms: int = 0) -> int:
    """The SMs of a GPU or the cores of the CPU, less `reserved_sms`, and at least 1.

    In an export for a GPU that is not here, it is the usual count of that architecture.
    """
    backend = getattr(modes.active(), "backend", None)
    if backend is not None and backend.is_absent and device == backend.device:
        count: int = backend.target.num_sms
    elif device.type == "cuda":
        count = torch.cuda.get_device_properties(device).multi_processor_count
    else:
        count = len(os.sched_getaffinity(0))
    return max(count - reserved_sms, 1)


def adds_tiles_in_background(device: torch.device, backend: str | None = None) -> bool:
    """Whether `hl.atomic_add` of a dot's fp32 result costs a kernel no more than a store does.

    `backend` is the kernel's setting.
    """
    if device.type != "cuda":
        return False
    index = torch.cuda.current_device() if device.index is None else device.index
    return _adds_by_tma(index, backend)


@functools.cache  # A backward pass asks in each call, and the driver is slow to answer.
def _adds_by_tma(index: int, backend: str | None) -> bool:
    return choose_backend(backend, torch.device("cuda", index)).target.adds_by_tma
