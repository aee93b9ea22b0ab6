"""Facts about devices, for host code."""

from __future__ import annotations

import os

import torch

__all__ = ["get_num_sm"]


def get_num_sm(device: torch.device, *, reserved_sms: int = 0) -> int:
    """The multiprocessors of a GPU or the cores of the CPU, less `reserved_sms`, and at least 1."""
    if device.type == "cuda":
        count: int = torch.cuda.get_device_properties(device).multi_processor_count
    else:
        count = len(os.sched_getaffinity(0))
    return max(count - reserved_sms, 1)
