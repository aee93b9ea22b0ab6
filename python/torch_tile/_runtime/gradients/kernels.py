"""The forward and backward pass of a derivative, as kernels whose host code is the compiler's.

So they have plans, configs and searches as any kernel has, and can be differentiated in turn.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ... import _C
from ..._dispatch.no_gradient import HostNeedsAutograd, Refusal
from ..._frontend.host.tracer import Attempt, Job, Loops, Tracer
from ..._frontend.symbolic.context import Slots
from ..._frontend.symbolic.guards import PythonGuards
from ..._frontend.symbolic.values import HostTensor
from ..._settings import RefMode
from ..base_kernel import BaseKernel
from ..runner import Runner
from .recording import Passes

# Adds the steps to a trace, given its inputs, and gives its results.
Emit = Callable[[Attempt, list[Any]], Sequence["_C.View | None"]]
ConfigFor = Callable[[_C.Function], _C.Config]


def _of_inputs(inputs: list[Any]) -> Any:
    raise NotImplementedError


class DerivedKernel(BaseKernel):
    def __init__(
        self, parent: BaseKernel, name: str, emit: Emit, config_for: ConfigFor | None = None
    ) -> None:
        """With `config_for`, there is nothing to choose."""
        self.parent, self.emit, self.config_for = parent, emit, config_for
        settings = copy.copy(parent.settings)
        settings.ref_mode, settings.fallback = RefMode.OFF, "error"
        settings.autotune_config_overrides = settings.autotune_config_filter = None
        settings.autotune_baseline_fn = settings.autotune_baseline_accuracy_check_fn = None
        settings.autotune_seed_configs = None
        if config_for or parent.configs:  # Whoever gives a config expects no search.
            settings.autotune_effort, settings.force_autotune = "none", False
        super().__init__(_of_inputs, settings=settings)
        self.fn, self.name = parent.fn, name

    def _new_runner(self) -> Runner:
        return _DerivedRunner(self)

    def __call__(self, inputs: list[Any]) -> Any:
        result = self._runner.routes.follow((inputs,), {})
        if result is not NotImplemented:
            return result
        with torch._C._profiler._RecordFunctionFast(self.name):
            return self._runner.call((inputs,))


class _DerivedRunner(Runner):
    def __init__(self, kernel: DerivedKernel) -> None:
        parent = kernel.parent._runner
        super().__init__(kernel, type(parent.chooser)(kernel))  # type: ignore[call-arg]
        self._derived = kernel
        self.source, self.host, self.binaries = parent.source, parent.host, parent.binaries

    def _tracer(self, job: Job, guards: PythonGuards, captured: list[torch.Tensor]) -> Tracer:
        return _DerivedTracer(self._derived, job, guards)


class _DerivedTracer(Tracer):
    def __init__(self, kernel: DerivedKernel, job: Job, guards: PythonGuards) -> None:
        is_static = job.settings.static_shapes
        super().__init__(job, guards, [], lambda _, __, is_number: is_number or not is_static)
        self._kernel = kernel

    def trace_kernel(self, args: tuple[Any, ...], *, keep_result_shapes: bool) -> Loops:
        while True:
            self.attempt = attempt = self._new_attempt(Slots())
            try:
                made = self._kernel.emit(attempt, attempt.take_inputs(args)[0])
            except _C.Untraceable as reason:
                raise HostNeedsAutograd(str(reason)) from None
            recorder, device = attempt.recorder, attempt.device
            attempt.result = tuple(x and HostTensor(recorder, x, device) for x in made)
            if self._aliases_hold():
                return self._checked(self._complete({}, {}))

    def _configs_for(self, functions: list[_C.Function], *rest: Any) -> list[_C.Config]:
        if self._kernel.config_for:
            return list(map(self._kernel.config_for, functions))
        if self._job.config.block_sizes:
            return super()._configs_for(functions, *rest)
        return _C.complete_apart(functions, {**self._job.config}, self._job.backend.target)


def _traced(value: Any) -> Any:
    return value.traced if isinstance(value, HostTensor) else value


def derive(
    parent: BaseKernel,
    program: _C.Program,
    configs: list[_C.Config],
    wanted: Sequence[int],
    firsts: Sequence[int],
) -> Passes:
    """Nothing is compiled yet."""
    derivative = _C.Derivative(program, configs, wanted, firsts)
    number_count, kept_count = len(derivative.numbers), len(derivative.kept)

    def forward(attempt: Attempt, leaves: list[Any]) -> Sequence[_C.View]:
        return derivative.forward(attempt.recorder.tracer, list(map(_traced, leaves)))

    def backward(attempt: Attempt, inputs: list[Any]) -> Sequence[_C.View | None]:
        is_deterministic, *rest = map(_traced, inputs)
        numbers, tensors = rest[:number_count], rest[number_count:]
        kept, gradients = tensors[:kept_count], tensors[kept_count:]
        tracer, target = attempt.recorder.tracer, attempt.job.backend.target
        return derivative.backward(tracer, numbers, kept, gradients, target, is_deterministic)

    source = parent._runner.source
    cause = "has no second derivative, since it overwrites an argument that its gradient needs."
    return Passes.of(
        derivative,
        wanted,
        DerivedKernel(parent, parent.name, forward, derivative.config_for),
        DerivedKernel(parent, f"{parent.name}_backward", backward),
        Refusal(f"{parent.name} {cause}", source.file, source.tree.lineno),
    )
