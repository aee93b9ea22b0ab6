"""Takes configs from the search, and compiles them on all cores."""

from __future__ import annotations

import os
import statistics
import time
from collections import deque
from collections.abc import Sequence
from concurrent import futures
from dataclasses import dataclass, field

from .._base.timing import Function
from .._config import Config, as_config
from ._describe import as_json
from ._problem import Point, Problem, Traced
from ._results import digest
from ._trials import Trial
from ._workload import Workload

_LEAST_BATCH = 4
_TOLERATED_SPILL_BYTES = 256  # For each thread, beyond what the first pick spills.


@dataclass(eq=False)
class Candidate:
    trial: Trial
    number: int
    points: list[Point]  # Of the search: its own, and those that give the same code.
    traces: list[Traced] = field(default_factory=list)
    spill_bytes: int = 0
    compile_seconds: float = 0
    is_settled: bool = False
    calls: list[Function] = field(default_factory=list)  # Once it has passed its checks.


class Candidates:
    """With no `boldness`, only the `given` configs. A search measures those first."""

    def __init__(
        self,
        problem: Problem,
        workloads: Sequence[Workload],
        given: Sequence[Config],
        boldness: float | None,
        most: int,
    ) -> None:
        self.distinct: list[Candidate] = []
        self._problem, self._workloads, self._most = problem, workloads, most
        self._given = deque(given)
        self._search = None if boldness is None else problem.search(boldness, given[1:])
        jobs = problem.settings.autotune_precompile_jobs or len(os.sched_getaffinity(0))
        self._batch_size = max(jobs, _LEAST_BATCH)
        self._pool = futures.ThreadPoolExecutor(jobs, "torch_tile_compile")
        self._pending: dict[futures.Future[Candidate], Candidate] = {}
        self._by_code: dict[str, Candidate] = {}
        self._asked = 0

    def next_batch(self, deadline: float, first_deadline: float) -> list[Candidate]:
        """Those that have compiled, in order. One that takes far longer joins a later batch."""
        ready: list[Candidate] = []
        start = time.monotonic()
        while True:
            while len(ready) + len(self._pending) < self._batch_size and self._submit(deadline):
                pass
            if not self._pending:
                break
            until = deadline
            if any(each.number == 0 for each in self._pending.values()):
                until = first_deadline  # The rest are checked against it.
            elif len(ready) >= len(self._pending):
                usual = statistics.median(each.compile_seconds for each in ready)
                until = min(deadline, max(start + 2, time.monotonic() + usual))
            seconds = min(max(until - time.monotonic(), 0), 3600)
            done, _ = futures.wait(self._pending, seconds, futures.FIRST_COMPLETED)
            if not done and time.monotonic() >= until:
                break
            ready += filter(None, map(self._collect, done))
        return sorted(ready, key=lambda each: each.number)

    def settle(self, candidate: Candidate) -> None:
        """Once its trial has a time or a failure."""
        candidate.is_settled = True
        candidate.traces = []
        while self._search and candidate.points:
            self._search.tell(candidate.points.pop(), candidate.trial.seconds)

    def drop(self, candidate: Candidate, error: BaseException) -> None:
        reason = str(error).partition("\n")[0]
        is_ours = type(error).__module__.startswith(__package__)
        candidate.trial.failure = reason if is_ours else f"{type(error).__name__}: {reason}"
        self.settle(candidate)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    @property
    def is_spent(self) -> bool:
        return not self._pending and not self._may_ask()

    def _may_ask(self) -> bool:
        has_room = len(self.distinct) + len(self._pending) < self._most
        return bool(self._given or self._search) and has_room and self._asked < 8 * self._most

    def _submit(self, deadline: float) -> bool:
        if self._asked and (not self._may_ask() or time.monotonic() >= deadline):
            return False
        point = None if self._given or not self._search else self._search.ask()
        if point is None and not self._given:
            return False
        config = self._given.popleft() if point is None else self._problem.config_at(point)
        candidate = Candidate(Trial(config), self._asked, [] if point is None else [point])
        self._asked += 1
        if (keep := self._problem.settings.autotune_config_filter) and candidate.number > 0:
            if (kept := keep(config)) is None:
                self.settle(candidate)
                return True
            candidate.trial.config = config = as_config(kept)
        try:
            candidate.traces = [workload.trace(config) for workload in self._workloads]
            candidate.trial.predicted = self._problem.predict(config)
            if candidate.number == 0 or point is None:
                self._claim_code(candidate)  # Before any later twin can.
        except Exception as error:
            self.distinct.append(candidate)
            self.drop(candidate, error)
            return True
        self._pending[self._pool.submit(self._compile, candidate)] = candidate
        return True

    def _claim_code(self, candidate: Candidate) -> Candidate:
        """The earliest candidate that does just the same. Host code sees a config's own keys."""
        config = candidate.trial.config
        defaults = {name: each.default() for name, each in self._problem.loops.tunables.items()}
        own = as_json(defaults | config.kwargs)
        code = digest([[each.sources() for each in candidate.traces], own, id(config.pre_hook)])
        return self._by_code.setdefault(code, candidate)

    def _compile(self, candidate: Candidate) -> Candidate:
        start = time.monotonic()
        original = self._claim_code(candidate)
        if original is candidate:
            for workload, (job, loops, _) in zip(self._workloads, candidate.traces):
                for function, config in loops.launches:
                    binary = workload.compiled.compile(function, config, job.backend)
                    candidate.spill_bytes = max(candidate.spill_bytes, binary.spill_bytes)
        candidate.compile_seconds = time.monotonic() - start
        return original

    def _collect(self, future: futures.Future[Candidate]) -> Candidate | None:
        candidate = self._pending.pop(future)
        error = future.exception()
        original = candidate if error else future.result()
        if original is not candidate:
            original.points += candidate.points
            if original.is_settled:
                self.settle(original)
            return None
        self.distinct.append(candidate)
        if error is None:
            return candidate
        self.drop(candidate, error)
        return None

    def drop_if_spilling(self, candidate: Candidate) -> bool:
        """ptxas's report says that it is slow, before it has run."""
        first = min(self.distinct, key=lambda each: each.number)
        if not self._search or candidate.spill_bytes <= first.spill_bytes + _TOLERATED_SPILL_BYTES:
            return False
        candidate.trial.failure = f"it spills {candidate.spill_bytes} bytes in each thread"
        self.settle(candidate)
        return True
