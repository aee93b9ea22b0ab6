"""Tells `FlopCounterMode` what an operator costs. Like PyTorch, it counts only products."""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import _disable_current_modes

from .._backends.compiling import choose_backend
from .._base.imports import after_import
from .._frontend.objects.devices import device_of
from .._frontend.objects.structure import map_items
from .._runtime.base_kernel import BaseKernel
from .._runtime.cost import count_cost
from .compile.operators import definition_of, hint_of, run_on_fakes

_COUNTER = "torch.utils.flop_counter"


def register_flops(packet: Any) -> None:
    """The formula serves whichever operator has that name when it is asked."""

    def count(*args: Any, out_val: Any = None, **kwargs: Any) -> int:
        found = definition_of(packet)
        if found is None or found.kernel is None or found.schema is None:
            return 0
        return _dot_flops(found.kernel, found.schema.complete(args, kwargs))

    after_import(_COUNTER, lambda: sys.modules[_COUNTER].flop_registry.setdefault(packet, count))


def _dot_flops(kernel: BaseKernel, args: tuple[Any, ...]) -> int:
    with _disable_current_modes():
        args = map_items(args, _concrete)
        backend = choose_backend(kernel.settings.backend, device_of(args))
        loops = kernel._runner.trace_call(args, backend)[1]
        return sum(count_cost(loops, args).dot_flops.values()) + _host_flops(kernel, args)


def _host_flops(kernel: BaseKernel, args: tuple[Any, ...]) -> int:
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        args = map_items(args, lambda x: mode.from_tensor(x) if torch.is_tensor(x) else x)
        with sys.modules[_COUNTER].FlopCounterMode(display=False) as counter:
            run_on_fakes(kernel, args)
    return int(counter.get_total_flops())


def _concrete(value: Any) -> Any:
    if not isinstance(value, FakeTensor):
        return hint_of(value)
    sizes, strides = ([*map(hint_of, each)] for each in (value.shape, value.stride()))
    return torch.empty_strided(sizes, strides, dtype=value.dtype, device="meta")
