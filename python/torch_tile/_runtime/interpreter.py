"""Runs host code that cannot be traced in Python. Each of its loops still has a plan."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from .. import _C, exc
from .._backends.compiling import Binaries
from .._base import modes
from .._base.threads import Lock
from .._dispatch.journal import undoing_effects
from .._frontend.host.host_function import HostFunction, LoopHook
from .._frontend.host.host_mode import HostMode
from .._frontend.host.tracer import Attempt, Job, Loops, Tracer, check_block_count
from .._frontend.objects.devices import is_capturing
from .._frontend.objects.effects import Reach
from .._frontend.objects.structure import key_of, replace_leaves, unwrapped
from .._frontend.symbolic.context import Slots
from .._frontend.symbolic.guards import PythonGuards
from .._frontend.symbolic.recorder import VaryingRule
from .eager_tail import run_tail
from .outcomes import replay_outcome
from .plan_cache import Outcome, PlanCache, PlanCaches


class _Finished(BaseException):
    """Leaves the host code, with the result of the call if there is one."""


def run_host(host: HostFunction, mode: HostMode, args: tuple[Any, ...], on_loop: LoopHook) -> Any:
    with modes.activate(mode):
        return host.run(host.function, replace_leaves(args, lambda leaf: leaf), on_loop)


def variables_of(job: Job, index: int, variables: dict[str, Any]) -> dict[str, Any]:
    return {name: variables[name] for name in sorted(job.host.loop_names[index] & variables.keys())}


def _never(number: int, value: Any, is_argument: bool) -> bool:
    return False


def _raise(error: exc.Base) -> NoReturn:
    raise error


def trace_alone(job: Job, index: int, variables: Any, mode: HostMode) -> tuple[Loops, Attempt]:
    """A loop of host code that runs under `mode`, for no plan."""
    tracer = Tracer(job, PythonGuards(), [], _never)
    loops = tracer.trace_one_loop(index, variables, mode.slots)
    mode.slots = tracer.attempt.slots
    return loops, tracer.attempt


def collect_loops(job: Job, args: tuple[Any, ...]) -> Loops:
    """Runs the host code before the loops, on copies of the tensors, and launches nothing."""
    mode = HostMode(job.config, job.settings.static_shapes)
    collected = Loops(job.backend, [], [], mode.slots.tunables, [], is_host_traced=False)

    def on_loop(index: int, variables: dict[str, Any]) -> None:
        loops = trace_alone(job, index, variables_of(job, index, variables), mode)[0]
        collected.programs.extend(loops.programs)
        collected.configs.extend(loops.configs)
        collected.launches.extend(loops.launches)
        if index == len(job.host.source.loops) - 1:
            raise _Finished

    if is_capturing(job.backend.device):
        raise exc.InvalidAPIUsage("This would run host code, and a CUDA graph is being captured.")
    copies = replace_leaves(args, _copy)
    reach = Reach(job.host.function, copies)
    try:
        with torch.no_grad(), undoing_effects(job.backend.device), reach.undoing():
            run_host(job.host, mode, copies, on_loop)
    except _Finished:
        check_block_count(job, mode.slots, len(collected.functions))
    return collected


def _copy(leaf: Any) -> Any:
    if not torch.is_tensor(leaf):
        return leaf
    storage = leaf.untyped_storage().clone()
    return leaf.new_empty(0).set_(storage, leaf.storage_offset(), leaf.shape, leaf.stride())


class Interpreter:
    def __init__(self, job: Job, binaries: Binaries) -> None:
        self._job = job
        self._binaries = binaries
        self._caches = PlanCaches()
        self._last_plan = _C.LastPlan()
        self._lock = Lock()

    def run(self, args: tuple[Any, ...]) -> Any:
        """For a search, which records no gradient and has no fallback."""
        with torch.no_grad():
            return self.serve(args, _raise)

    def serve(self, args: tuple[Any, ...], fall_back: Callable[[exc.Base], Any]) -> Any:
        """`fall_back` hears of a loop that cannot compile. Unless it raises, the call goes on."""
        job = self._job
        mode = HostMode(job.config, job.settings.static_shapes)

        def on_loop(index: int, variables: dict[str, Any]) -> None:
            if error := self._launch(index, variables_of(job, index, variables), mode.slots):
                fall_back(error)
                raise _Finished(run_tail(job, index, variables, mode.slots))

        try:
            return run_host(job.host, mode, args, on_loop)
        except _Finished as finished:
            return finished.args[0]

    def _launch(
        self, index: int, variables: dict[str, Any], slots: Slots
    ) -> exc.BackendUnsupported | None:
        """Gives the reason, if nothing was launched."""
        leaves: list[Any] = []
        taken = (slots.blocks, slots.reductions, *slots.registered.items())
        key = (index, taken, key_of(variables, leaves))
        new_cache = functools.partial(PlanCache, leaves, self._last_plan, self._job.host.source)
        cache, captured = self._caches.valid(key, variables, new_cache)
        if cache.run(leaves, slots, captured)[0] is None:
            with self._lock:
                cache, captured = self._caches.valid(key, variables, new_cache)  # As it is by now.
                try:
                    with cache.guards.borrowing(variables) as borrowed:
                        outcome, captured = self._plan(
                            cache, index, variables, leaves, slots, captured
                        )
                except exc.BackendUnsupported as error:
                    return error
                cache.add(outcome, leaves, captured, borrowed)
                cache.run_added(leaves, slots, captured)
        return None

    def _plan(
        self,
        cache: PlanCache,
        index: int,
        variables: dict[str, Any],
        leaves: list[Any],
        slots: Slots,
        captured: list[torch.Tensor],
    ) -> tuple[Outcome, list[torch.Tensor]]:
        def trace(may_vary: VaryingRule) -> tuple[Tracer, Loops]:
            tracer = Tracer(self._job, cache.guards, captured, may_vary)
            return tracer, tracer.trace_one_loop(index, unwrapped(variables), slots)

        try:
            tracer, loops = trace(self._once_changed(cache, leaves))
        except exc.Base:
            tracer, loops = trace(_never)  # The loop may need one of those numbers as a constant.
        after = tracer.attempt.slots
        check_block_count(self._job, after, index + 1)

        def take_slots(results: Any, leaves: Any, current: Slots) -> None:
            current.blocks, current.reductions = after.blocks, after.reductions

        outcome = replay_outcome(tracer.attempt, loops, self._binaries)
        return outcome._replace(finish=take_slots), tracer.attempt.captured

    def _once_changed(self, cache: PlanCache, leaves: list[Any]) -> Callable[..., bool]:
        """Python cannot say where a number came from, so it is a constant until it changes."""
        is_static = self._job.settings.static_shapes
        shapes = tuple(x.shape for x in leaves if torch.is_tensor(x)) if is_static else None

        def may_vary(number: int, value: Any, is_argument: bool) -> bool:
            if cache.first_values.setdefault((shapes, number), value) != value:
                cache.first_values[shapes, number] = None
            return cache.first_values[shapes, number] is None and (is_argument or not is_static)

        return may_vary
