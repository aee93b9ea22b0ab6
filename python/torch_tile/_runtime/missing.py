"""Names the parameter for which a call has given no data: None, or a tensor left on meta."""

from __future__ import annotations

import contextlib
import linecache
import re
import traceback
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from .. import exc
from .base_kernel import BaseKernel

_ABOUT_NONE = re.compile(r"NoneType|None\.$")


def refuse_stray_meta(kernel_name: str, tensors: Iterable[tuple[str, torch.Tensor]]) -> None:
    """For a call that will run no kernel, and so must have nothing real to compute."""
    meta = real = None
    for name, tensor in tensors:
        if tensor.device.type == "meta":
            meta = meta or name
        # As in PyTorch, a number on the CPU goes with tensors of any device.
        elif not (meta and tensor.ndim == 0 and tensor.device.type == "cpu"):
            real = real or (name, tensor.device)
    if meta and real:
        raise exc.DeviceMismatch(
            f"`{meta}` of {kernel_name} is on meta, and so holds no data, but `{real[0]}` is on "
            f"{real[1]}. Give it data, or move every tensor to meta."
        )


def none_for_tensor(kernel_name: str, names: Iterable[str], cause: str = "") -> exc.Base:
    listed = " or ".join(f"`{name}`" for name in names)
    return exc.InvalidAPIUsage(f"{kernel_name} cannot take None for {listed}.{cause}")


@contextlib.contextmanager
def naming_none(kernel: BaseKernel, args: tuple[Any, ...]) -> Iterator[None]:
    """A plain kernel may test any parameter for None, so only a failure shows that it needs one."""
    try:
        yield
    except (AttributeError, TypeError, exc.Base) as error:
        names = [name for name, arg in zip(kernel._names, args, strict=True) if arg is None]
        cause = str(next(iter(error.args), ""))
        if not (names and (isinstance(error, exc.NoTensorArgs) or _ABOUT_NONE.search(cause))):
            raise
        file, line = _place_of(error, kernel.fn.__code__)
        words = re.findall(r"\w+", linecache.getline(file, line))
        suspects = [name for name in names if name in words] or names
        raise none_for_tensor(kernel.name, suspects, f" {cause}").at(file, line) from None


def _place_of(error: Exception, code: Any) -> tuple[str, int]:
    if isinstance(error, exc.Base) and error.file and error.line:
        return error.file, error.line
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == code.co_filename]
    return code.co_filename, lines[-1] if lines else code.co_firstlineno
