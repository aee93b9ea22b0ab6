"""What a worker does. Each task gives plain data."""

import contextlib
import dataclasses
import functools
import gc
import os
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

from torch_tile._tools.roofline.ceilings import ColdTimer, measure_ceilings
from torch_tile._torch.register import KernelOperator, _operators

from ..cases import Case, Cases
from ..checking import check
from ..helion_peer.calls import Kernels
from ..helion_peer.candidates import Candidate
from ..peers import COMPILE_MODES, compiled, running_peers
from ..rows import Call, Row
from ..timing import LEAST_CALLS, Clock
from ..tune import calls_of, shipped_file
from .device_lock import DeviceLock
from .machines import Machine
from .pool import Failure, attempt
from .results import OURS, Record
from .scaling import Growth

_TRIAL_SECONDS = 0.02  # Of calls, for each of Helion's candidates.
_DOT_KINDS = {"cuda": ["bf16", "f8e4m3"], "cpu": ["bf16"]}


class Trial(NamedTuple):
    seconds: float  # Of a call.
    spent: float


class _Worker:
    clock: Clock
    lock: DeviceLock


def set_up(device: str, rounds: int, attention_peer: str, lock_file: Path, log: Path) -> None:
    with log.open("a") as file:  # The peers have much to say.
        os.dup2(file.fileno(), 2)
    Cases.attention_peer = attention_peer
    _Worker.clock = Clock(device, rounds)
    _Worker.lock = DeviceLock(lock_file, _Worker.clock.timer.wait)
    _Worker.lock.guard_inductor()


def clean_up() -> None:
    """Raises if a kernel has left the device unusable."""
    torch.compiler.reset()
    gc.collect(1)
    _Worker.clock.timer.wait()
    torch.cuda.empty_cache()


def describe(machine: Machine) -> tuple[str, list[str]]:
    return machine.name(), machine.facts()


def measure_machine() -> dict[str, Any]:
    device = _Worker.clock.device
    roofs = measure_ceilings(ColdTimer(torch.device(device)), _DOT_KINDS[device])
    ceilings = {"bandwidth": roofs.bandwidth, "flops": roofs.flops, "latency": roofs.latency}
    return {"copy_bandwidth": _Worker.clock.copy_bandwidth(), "ceilings": ceilings}


def prepare_ours(row: Row, takes_stored_configs: bool) -> str:
    """Fills our cache, and says what that took."""
    has_file = shipped_file(_Worker.clock.device).exists() and not os.environ.get("TILE_BACKEND")
    is_stored = takes_stored_configs and has_file  # Its configs are for the usual backend.
    with _Worker.lock.shared(), _library(takes_stored_configs):
        case = row.case(_Worker.clock.device)
        spent = _stopwatch()
        row.call(case, case.ours)()
        return f"{'stored configs' if is_stored else 'no search'}, {spent():.1f} s"


def prepare_compiled(row: Row, peer: str) -> str:
    """Fills Inductor's caches, and says what that took."""
    from torch._dynamo.utils import counters

    lock = _Worker.lock
    with lock.shared():
        case = row.case(_Worker.clock.device)
    counters.clear()
    spent, timed_before = _stopwatch(), lock.times_alone
    with running_peers(case):
        row.call(case, compiled(case, peer))()
    if not counters["inductor"]["fxgraph_cache_miss"] and counters["inductor"]["fxgraph_cache_hit"]:
        return "cached"
    timed = lock.times_alone - timed_before
    return f"{timed} configs, " * (timed > 1) + f"{spent():.1f} s"


def try_helion(row: Row, candidate: Candidate) -> Trial:
    lock, timer, spent = _Worker.lock, _Worker.clock.timer, _stopwatch()
    with lock.shared():
        case = row.case(_Worker.clock.device)
        with lock.free_until_triton_launches():
            call = Kernels().call(row, case, candidate)
        with lock.free_until_triton_launches():
            results = call()
        check(results, row.wanted(case))
    with lock.alone():
        samples = timer.samples(call, max(timer.count_for(call, _TRIAL_SECONDS), LEAST_CALLS))
    return Trial(statistics.median(samples), spent())


def search_helion(row: Row, start: Candidate, seconds: int) -> tuple[Candidate, float]:
    """The faster of `start` and what the search finds, and the time that took. It runs alone."""
    case, kernels, spent = row.case(_Worker.clock.device), Kernels(), _stopwatch()
    found = kernels.search(row, case, start, seconds)
    calls = [kernels.call(row, case, each) for each in (start, found)]
    for call in calls:
        check(call(), row.wanted(case))
    before, after = _Worker.clock.medians(calls)
    return found if after < before else start, spent()


def time_row(row: Row, peers: Mapping[str, Candidate | None], takes_stored_configs: bool) -> Record:
    """Checks every side, and times in turn those that are right."""
    case = row.case(_Worker.clock.device)
    wanted = row.wanted(case)

    def checked(peer: str) -> Call:
        results = (call := _peer_call(row, case, peer, peers[peer]))()
        if case.reference is None:  # Or else the peers draw other random numbers.
            check(results, wanted)
        return call

    # Else each call of a compiled graph would take the lock, and wait for the device to let it go.
    with _Worker.lock.alone(), _library(takes_stored_configs), running_peers(case):
        ours = row.call(case, case.ours)
        check(ours(), wanted)
        outcomes = {OURS: ours} | {
            peer: attempt(functools.partial(checked, peer)) for peer in peers
        }
        calls = {name: x for name, x in outcomes.items() if not isinstance(x, Failure)}
        times = dict(zip(calls, _Worker.clock.medians(list(calls.values()))))
        flops, moved_bytes = row.work(case)
        costs = [dataclasses.asdict(kernel.bind(args).cost()) for kernel, args in calls_of(ours)]
    sides = {
        name: {"error": x.text} if isinstance(x, Failure) else {"seconds": times[name]}
        for name, x in outcomes.items()
    }
    return {"sides": sides, "flops": flops, "bytes": moved_bytes, "costs": costs}


def time_growth(growth: Growth) -> Record:
    with _library(takes_stored_configs=True):
        return growth.measure(_Worker.clock)


def _peer_call(row: Row, case: Case, peer: str, candidate: Candidate | None) -> Call:
    if candidate is not None:
        return Kernels().call(row, case, candidate)
    return row.call(case, compiled(case, peer) if peer in COMPILE_MODES else case.eager)


@contextlib.contextmanager
def _library(takes_stored_configs: bool) -> Iterator[None]:
    """With no plans, so that a row's config does not depend on the rows before it."""
    kernels = [x.kernel for x in _operators.values() if isinstance(x, KernelOperator)]
    stored = [kernel.settings.autotune_results for kernel in kernels]
    for kernel in kernels:
        if not takes_stored_configs:
            kernel.settings.autotune_results = None
        kernel.reset()
    try:
        yield
    finally:
        for kernel, results in zip(kernels, stored):
            kernel.settings.autotune_results = results


def _stopwatch() -> Callable[[], float]:
    """It stands still while the worker waits for the lock."""

    def now() -> float:
        return time.perf_counter() - _Worker.lock.seconds_waited

    start = now()
    return lambda: now() - start
