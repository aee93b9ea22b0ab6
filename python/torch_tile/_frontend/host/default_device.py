"""Where host code runs in Python, puts a new tensor that is given no device on the kernel's."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..objects.devices import device_of
from ..syntax.mentions import omits_device

_NAMES = """empty empty_strided empty_permuted zeros ones full eye arange linspace logspace tensor
    scalar_tensor rand randn randint randperm tril_indices triu_indices"""
_FACTORIES = frozenset(id(getattr(torch, name)) for name in _NAMES.split())


class _OnDevice(TorchFunctionMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_open = kwargs.get("device") is None and kwargs.get("out") is None
        if is_open and id(func) in _FACTORIES and not kwargs.get("pin_memory"):
            generator = kwargs.get("generator")
            kwargs = {**kwargs, "device": generator.device if generator else self._device}
        return func(*args, **kwargs)


def needs_default_device(function: Any) -> bool:
    """Few kernels do, and `default_device` slows down each call of PyTorch."""
    return omits_device(function, _FACTORIES)


def default_device(args: Sequence[Any], is_needed: bool) -> contextlib.AbstractContextManager[Any]:
    """For a call with these arguments."""
    if is_needed and (device := device_of(args)) != torch.get_default_device():
        return _OnDevice(device)
    return contextlib.nullcontext()
