"""Runs, checks and times configs on a copy of one call's arguments."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import torch

from .. import _C
from .._backends.compiling import Backend, Binaries, Binary
from .._base.timing import Function, Timer, time_in_turn
from .._C import Untraceable
from .._config import Config
from .._dispatch.journal import Journal, keeping_random_state, poison_for
from .._frontend.objects.effects import Reach
from .._frontend.objects.structure import find_items, leaves_of, map_items
from .._runtime.interpreter import Interpreter
from .._runtime.outcomes import replay_outcome
from .._runtime.plan_cache import PlanCache
from .._settings import Settings
from ._accuracy import Expectation, tolerance_for
from ._isolation import Sandbox
from ._memory import scratch_copy
from ._problem import Problem, Traced


class Compiled:
    """Stands in for `Binaries`, so that the kernel keeps no loser, and none prints its code."""

    def __init__(self, sandbox: Sandbox | None = None, shared: Compiled | None = None) -> None:
        self._sandbox = sandbox
        self._binaries: dict[str, Binary] = shared._binaries if shared else {}
        self._executables: dict[str, _C.Executable] = shared._executables if shared else {}

    def compile(self, function: _C.Function, config: _C.Config, backend: Backend) -> Binary:
        key = _C.binary_key(function, config, backend.target)
        if key not in self._binaries:
            self._binaries[key] = backend.compile(function, config)
        return self._binaries[key]

    def get(
        self, function: _C.Function, config: _C.Config, backend: Backend, settings: Settings
    ) -> _C.Executable:
        key = _C.binary_key(function, config, backend.target)
        binary = self.compile(function, config, backend)
        if key not in self._executables:
            self._executables[key] = binary.load(backend.device.index)
        if self._sandbox is None:
            return self._executables[key]
        vet = functools.partial(self._sandbox.vet, binary, _C.pointer_uses(function))
        return _C.vetted(self._executables[key], vet)


class Workload:
    def __init__(self, problem: Problem, sandbox: Sandbox | None, timer: Timer) -> None:
        self.compiled = Compiled()
        self._vetted = Compiled(sandbox, self.compiled)
        self._problem, self._kernel, self._settings = problem, problem.kernel, problem.settings
        self._sandbox, self._timer = sandbox, timer
        self.args = scratch_copy(problem.args)
        self.tolerance = 0.0
        self._journal = Journal()
        self._reach = Reach()  # A plan changes no Python object.
        self._expected: Expectation | None = None

    def like_this(self, problem: Problem) -> Workload:
        return Workload(problem, self._sandbox, self._timer)

    def trace(self, config: Config) -> Traced:
        return self._problem.trace(config, self.args)

    def expect_baseline(self, baseline: Callable[..., Any]) -> Function:
        named = list(self._kernel._by_name(self.args).items())
        count = self._kernel._positional_count
        call = functools.partial(baseline, *dict(named[:count]).values(), **dict(named[count:]))
        self._reach = Reach(self._kernel._runner.host.function, self.args)
        self._check(call)
        return call

    def check(self, config: Config, traced: Traced) -> Function:
        """Runs the config with every safeguard, and gives what runs it without them.

        The first config to come through is the baseline, if there is no other.
        """
        plain = self._with_hooks(config, traced, self._caller(traced, self.compiled))
        self._check(self._guarded(config, traced))
        return plain

    def outputs(self, config: Config, count: int, draws: int) -> list[list[torch.Tensor]]:
        """What each of some runs returns and writes, after so many draws of random numbers."""
        call, runs = self._guarded(config, self.trace(config)), []
        written = self._expected.written if self._expected else []
        for _ in range(count):
            with self._running():
                for _ in range(draws):
                    torch.rand(1, device=self._problem.backend.device)
                runs.append([x.clone() for x in find_items(call(), torch.Tensor) + written])
        self._journal.undo()
        return runs

    def time(self, calls: Sequence[Function], rounds: int, seconds_each: float) -> list[float]:
        with keeping_random_state(self._problem.backend.device), self._reach.undoing() as undo:

            def reset() -> None:
                undo()
                self._reset()

            return time_in_turn(self._timer, calls, rounds, seconds_each, reset)

    def close(self) -> None:
        self._journal.undo()  # Host code may have written tensors that are not arguments.

    def _reset(self) -> None:
        self._journal.undo()
        hooks = self._kernel._hooks
        if hooks.reset_to_zero or hooks.before_run:
            named = self._kernel._by_name(self.args)
            for tensor in find_items([named[name] for name in hooks.reset_to_zero], torch.Tensor):
                tensor.zero_()
            if hooks.before_run:
                hooks.before_run(named)

    def _guarded(self, config: Config, traced: Traced) -> Function:
        if traced.attempt is None:
            self._reach = Reach(traced.job.host.function, self.args)
        else:
            poison = poison_for(torch.float), int(poison_for(torch.int))
            traced.attempt.program.fill_allocations(*poison)
        return self._with_hooks(config, traced, self._caller(traced, self._vetted))

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        self._reset()
        device = self._problem.backend.device
        with self._reach.undoing(), keeping_random_state(device), self._journal.watching():
            yield

    def _check(self, call: Function) -> None:
        with self._running():
            # It may be a container that is about to be restored.
            result = map_items(call(), lambda item: item)
        if not self._settings.autotune_accuracy_check:
            return
        if self._expected is not None:
            return self._expected.check(result)
        tensors = find_items([self.args, result], torch.Tensor)
        self.tolerance = tolerance_for(tensors, "".join(map(str, self._problem.loops.functions)))
        self._expected = Expectation(result, self._journal.written, self.tolerance, self._settings)

    def _with_hooks(self, config: Config, traced: Traced, call: Function) -> Function:
        pre_hook, after_run = config.pre_hook, self._kernel._hooks.after_run
        if pre_hook is None and after_run is None:
            return call
        named = self._kernel._by_name(self.args, traced.job.supplied)

        def hooked() -> Any:
            if pre_hook:
                pre_hook(dict(named))
            result = call()
            if after_run:
                after_run(dict(named), exception=None)
            return result

        return hooked

    def _caller(self, traced: Traced, compiled: Compiled) -> Function:
        job, loops, attempt = traced
        inputs, binaries = self._kernel._inputs(self.args, job.supplied), cast(Binaries, compiled)
        outcome = None
        with contextlib.suppress(Untraceable):
            outcome = replay_outcome(attempt, loops, binaries) if attempt else None
        if attempt is None or outcome is None:
            return functools.partial(Interpreter(job, binaries).run, inputs)
        leaves = leaves_of(inputs)
        cache = PlanCache(leaves, _C.LastPlan())
        cache.add(outcome, leaves, attempt.captured)
        return functools.partial(cache.run_added, leaves, inputs, attempt.captured)
