"""The one device on which a call of a kernel runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ... import exc
from .structure import find_items


def device_of(args: Sequence[Any]) -> torch.device:
    found = find_items(args, torch.Tensor | torch.device)
    if not found and any(isinstance(x, list) and not x for x in args):
        return torch.device("cpu")  # As for an optimiser's empty group.
    if not found:
        raise exc.NoTensorArgs(
            "A kernel needs a tensor or a device among its arguments, or in a list, tuple, dict or "
            "dataclass among them."
        )
    if isinstance(found[0], torch.Tensor):
        return found[0].device
    device: torch.device = found[0]
    if device.type == "cuda" and device.index is None and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu") if device.type == "cpu" else device


def device_mismatch(subject: str, found: torch.device, wanted: torch.device) -> exc.Base:
    return exc.DeviceMismatch(
        f"The kernel runs on {wanted}, the device of its first tensor or device argument, but "
        f"{subject} is on {found}. Move it with .to('{wanted}')."
    )


def is_capturing(device: torch.device) -> bool:
    """Whether work on its current stream would go into a CUDA graph."""
    if device.type != "cuda" or not torch.cuda.is_initialized():
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()
