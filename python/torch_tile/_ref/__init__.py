"""Ref-eager: a spec runs as ordinary Python and PyTorch, one tile after another.

The user's own code runs, so prints, breakpoints and tracebacks land on its lines. A
`RefMode` answers the functions of the language, and a `TorchOps` gives PyTorch's functions their
meaning on the device.
"""

from __future__ import annotations

import os
import traceback
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from .. import exc, language
from .._base import modes
from .._base.tensors import last_offset
from .._frontend.host.default_device import default_device, needs_default_device
from .._frontend.objects.devices import device_of
from .._frontend.syntax.kernel_source import KernelSource
from .._settings import Settings
from .gradients import connect_if_empty
from .mode import RefMode
from .slots import Slots
from .torch_ops import TorchOps

_NOT_THE_USERS = (
    os.path.dirname(exc.__file__) + os.sep + "_",
    os.path.dirname(language.__file__) + os.sep,
    os.path.dirname(torch.__file__) + os.sep,
)


def run(
    source: KernelSource,
    args: Sequence[object],
    settings: Settings,
    config: Mapping[str, Any] | None,
) -> Any:
    """Calls the kernel. With no config, an axis is one piece unless its block size is given."""
    result = run_with(Slots(source, config), args, settings)
    connect_if_empty(args, result)
    return result


def run_with(slots: Slots, args: Sequence[object], settings: Settings) -> Any:
    source = slots.source
    if isinstance(outer := modes.active(), RefMode) and outer.on_device:
        raise exc.NestedKernelCallsNotSupported("A kernel cannot call another kernel.")
    args = [arg.value if isinstance(arg, language.constexpr) else arg for arg in args]
    mode = RefMode(slots, device_of(args), settings.index_dtype or _index_dtype(args))
    function = _with_range(source.fn, slots.code, mode.loops.python_range)
    positional = source.fn.__code__.co_argcount
    keywords = [arg.arg for arg in source.tree.args.kwonlyargs]
    placing = default_device(args, needs_default_device(source.fn))
    try:
        with torch._C._EnableTorchFunction(), placing, modes.activate(mode), TorchOps(mode):
            try:
                result = function(
                    *args[:positional], **dict(zip(keywords, args[positional:], strict=True))
                )
            except UnboundLocalError as error:
                undefined = exc.UndefinedVariable(str(error))
                raise undefined.with_traceback(error.__traceback__) from None
        if mode.loops.left_early:
            raise mode.loops.left_early
    except exc.Base as error:
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
            if not frame.f_code.co_filename.startswith(_NOT_THE_USERS):
                error.at(frame.f_code.co_filename, line)
        raise
    return result


def _with_range(fn: Any, code: types.CodeType, device_range: Callable[..., Any]) -> Any:
    """`fn` with this code, in which the builtin `range` is the mode's."""
    scope = {"range": device_range} | fn.__globals__ if "range" in code.co_names else fn.__globals__
    return types.FunctionType(code, scope, fn.__name__, None, fn.__closure__)


def _index_dtype(args: list[object]) -> torch.dtype:
    tensors = filter(torch.is_tensor, tree_leaves(args))
    is_wide = any(max(x.numel(), last_offset(x.shape, x.stride())) >= 2**31 for x in tensors)
    return torch.int64 if is_wide else torch.int32
