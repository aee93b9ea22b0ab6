"""Runs host code that cannot be traced in Python. Each of its loops still has a plan."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import torch

from .. import _C, exc
from .._backends.compiling import Binaries, choose_backend
from .._base import modes
from .._base.threads import Lock
from .._config import Config
from .._dispatch.journal import undoing_effects
from .._frontend.host.default_device import default_device
from .._frontend.host.host_function import HostFunction, LoopHook
from .._frontend.host.host_mode import HostMode
from .._frontend.host.tracer import Attempt, Job, Loops, Tracer, check_block_count
from .._frontend.objects.devices import is_capturing
from .._frontend.objects.effects import Reach
from .._frontend.objects.structure import key_of, replace_leaves, unwrapped
from .._frontend.symbolic.context import Slots
from .._frontend.symbolic.guards import PythonGuards
from .._frontend.symbolic.recorder import VaryingRule
from .eager_loop import run_eagerly
from .gradients.derivatives import Derive
from .outcomes import replay_outcome
from .plan_cache import Outcome, PlanCache, PlanCaches


class _Finished(BaseException):
    """Leaves the host code."""


def run_host(host: HostFunction, mode: HostMode, args: tuple[Any, ...], on_loop: LoopHook) -> Any:
    mode.host = host
    with modes.activate(mode), default_device(args, host.needs_default_device):
        return host.run(host.function, replace_leaves(args, lambda leaf: leaf), on_loop)


def variables_of(job: Job, index: int, variables: dict[str, Any]) -> dict[str, Any]:
    return job.host.variables_of(index, variables)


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
    """Runs the host code up to its last loop, on copies of the tensors.

    It launches a loop only if host code follows, which may read the results.
    """
    mode, source = HostMode(job.config, job.settings.static_shapes), job.host.source
    runner = _loop_runner(job)
    collected = Loops(job.backend, [], [], mode.slots.tunables, [], is_host_traced=False)

    def on_loop(index: int, variables: dict[str, Any]) -> None:
        variables, slots = variables_of(job, index, variables), copy.copy(mode.slots)
        loops = trace_alone(job, index, variables, mode)[0]
        collected.programs.extend(loops.programs)
        collected.configs.extend(loops.configs)
        if index not in slots.loops:
            collected.launches.extend(loops.launches)
        if index == len(source.loops) - 1 and not job.host.is_repeated[index]:
            raise _Finished
        if runner and not _has_lasting_effect(loops):
            runner.launch(index, variables, slots)

    if is_capturing(job.backend.device):
        raise exc.InvalidAPIUsage("This would run host code, and a CUDA graph is being captured.")
    copies = replace_leaves(args, _copy)
    reach = Reach(job.host.function, copies)
    with suppress(_Finished), torch.no_grad(), undoing_effects(job.backend.device), reach.undoing():
        run_host(job.host, mode, copies, on_loop)
    check_block_count(job, mode.slots)
    return collected


def _loop_runner(job: Job) -> Interpreter | None:
    """On the tensors' own backend, since the job's may be one that cannot run here."""
    if not job.host.source.has_host_code_between or job.backend.is_absent:
        return None
    if (device := job.backend.device).type not in ("cpu", "cuda"):
        return None
    config = Config(
        {k: job.config[k] for k in ("block_sizes", *job.config.kwargs) if k in job.config}
    )
    return Interpreter(
        job._replace(backend=choose_backend(None, device), config=config), Binaries()
    )


def _has_lasting_effect(loops: Loops) -> bool:
    return any(_C.follows_addresses(each) or _C.prints(each) for each in loops.functions)


def _copy(leaf: Any) -> Any:
    if not torch.is_tensor(leaf):
        return leaf
    storage = leaf.untyped_storage().clone()
    return leaf.new_empty(0).set_(storage, leaf.storage_offset(), leaf.shape, leaf.stride())


class Interpreter:
    def __init__(self, job: Job, binaries: Binaries, derive: Derive | None = None) -> None:
        self._derive = derive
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

        failed: set[int] = set()

        def on_loop(index: int, variables: dict[str, Any]) -> None:
            if index not in failed:
                if not (
                    error := self.launch(index, variables_of(job, index, variables), mode.slots)
                ):
                    return
                fall_back(error)
                failed.add(index)
            run_eagerly(job, index, variables, mode.slots)

        return run_host(job.host, mode, args, on_loop)

    def launch(
        self, index: int, variables: dict[str, Any], slots: Slots
    ) -> exc.BackendUnsupported | None:
        """Gives the reason, if nothing was launched."""
        leaves: list[Any] = []
        taken = (
            slots.blocks,
            slots.reductions,
            slots.loops,
            *slots.registered.items(),
            *slots.shared,
        )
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
            tracer, loops = trace(self._once_changed(cache, index, leaves))
        except exc.Base:
            tracer, loops = trace(_never)  # The loop may need one of those numbers as a constant.
        after = tracer.attempt.slots
        check_block_count(self._job, after)

        def take_slots(results: Any, leaves: Any, current: Slots) -> None:
            current.blocks, current.reductions = after.blocks, after.reductions
            current.loops, current.shared = after.loops, after.shared
            current.enter(None)

        outcome = replay_outcome(tracer.attempt, loops, self._binaries, self._derive)
        return outcome._replace(finish=take_slots), tracer.attempt.captured

    def _once_changed(self, cache: PlanCache, index: int, leaves: list[Any]) -> Callable[..., bool]:
        """Python cannot say where a number came from, so it is a constant until it changes."""
        is_static = self._job.settings.static_shapes and not self._job.host.is_repeated[index]
        shapes = tuple(x.shape for x in leaves if torch.is_tensor(x)) if is_static else None

        def may_vary(number: int, value: Any, is_argument: bool) -> bool:
            if cache.first_values.setdefault((shapes, number), value) != value:
                cache.first_values[shapes, number] = None
            return cache.first_values[shapes, number] is None and (is_argument or not is_static)

        return may_vary
