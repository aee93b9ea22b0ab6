"""The plans that C++ replays for an operator, and the Python values that they rely on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .. import _C
from .._base.threads import Lock
from .._frontend.objects.structure import is_from_package
from .._frontend.symbolic.guards import PythonGuards
from .._runtime.base_kernel import BaseKernel

_Results = list[torch.Tensor]


class OperatorPlans:
    def __init__(self, native: _C.Operator) -> None:
        self.guards = PythonGuards()  # Those of all its plans. C++ checks them in each call.
        self._native = native
        self._lock = Lock()

    def forget(self) -> None:
        with self._lock:
            self._native.forget_plans()
            self.guards.clear()

    def serve(
        self, kernel: BaseKernel, table: int, finish: Callable[..., _Results], args: tuple[Any, ...]
    ) -> _Results:
        """Runs a call that no plan of `table` fits. `finish(result, args)` lists its results."""
        if not self.guards.hold():
            self.forget()
        result, plan, guards = kernel._runner.call_for_operator(args)
        results = finish(result, args)
        with self._lock:
            # The library's own globals are constants.
            self.guards.include(guards, only_state=is_from_package(kernel.fn, "torch_tile"))
            if plan is not None:
                if self.guards.probes:
                    _C.guard_operator(self._native, self.guards)
                _C.add_plan(table, plan)
        return results
