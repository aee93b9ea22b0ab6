"""One search, from the first compilation to the finalists."""

from __future__ import annotations

import contextlib
import math
import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import _disable_current_modes

from .. import exc
from .._base.text import with_unit
from .._base.threads import Lock, holding
from .._base.timing import Function, timer_for
from .._config import Config
from .._dispatch.protection import write_observer
from .._runtime.gradients.kernels import DerivedKernel
from ._accuracy import WrongResultError
from ._candidates import Candidate, Candidates
from ._disagreement import DisagreementError, check_agreement
from ._isolation import MISTAKES, HangError, LaunchError, NoWorkerError, OutOfTimeError, Sandbox
from ._problem import Problem, Traced
from ._progress import Progress
from ._trials import Report, Trial
from ._workload import Workload

INTERRUPTED = "Ctrl-C"
OUT_OF_TIME = "autotune_budget_seconds has passed"

_one_at_a_time = Lock()  # Two searches would spoil each other's times.


class _Effort(NamedTuple):
    trials: int
    seconds: float  # Before the finals.
    boldness: float
    finalists: int
    final_rounds: int


_EFFORTS = {"quick": _Effort(48, 13.5, 1.5, 4, 4), "full": _Effort(400, 85, 2.5, 6, 10)}
_SAMPLE_SECONDS = 0.02
_USUAL_START_SECONDS = 5
_HOPELESS_FAULTS = 4  # With no success. The fault is then the kernel's.
_MOST_DISPUTES = 3  # If rounding explains so many, it is taken to explain the rest.
_FINALIST_RATIO = 1.15
_CLEAR_GAIN = 0.99  # Below this, the first config gives way.


class Objective(NamedTuple):
    """How the times of several calls become one."""

    aggregation: str = "geomean"
    relative_to: str | None = None


class Tuner:
    def __init__(
        self,
        problems: Sequence[Problem],
        effort: str,
        seeds: Sequence[Config],
        objective: Objective,
    ) -> None:
        self._start = time.monotonic()
        self._problems, self._problem = problems, problems[0]
        self._settings = settings = self._problem.settings
        self._objective = objective
        listed = self._problem.listed
        self._effort = _EFFORTS[effort]
        if listed:
            self._effort = self._effort._replace(trials=len(listed), seconds=math.inf)
        self._given = listed or [self._problem.ranking(1)[0], *seeds]
        self._subject = f"among {len(listed)} configs" if listed else f"effort {effort}"
        budget = settings.autotune_budget_seconds
        self._deadline = self._start + (math.inf if budget is None else budget)
        self._sandbox: Sandbox | None = None
        self._workloads: list[Workload] = []
        self._units = [1.0] * len(problems)
        self._distinct: list[Candidate] = []
        self._worrying: list[Trial] = []
        self._finalists: list[Candidate] = []
        self._faults = 0
        self._disputes = 0
        self._baselines: dict[Workload, Config] = {}  # The first that came through each.
        self._mistake: exc.Base | None = None
        self._is_short_of_time = False

    def run(self) -> Report:
        """Raises if configs disagree, or if none works and one would have harmed the process."""
        is_derived = isinstance(self._problem.kernel, DerivedKernel)
        self._progress = Progress(self._problem.call, self._subject, self._settings, is_derived)
        stopped = None
        try:
            with _one_at_a_time, contextlib.ExitStack() as stack:
                self._set_up(stack)
                stopped = self._search(stack)
                self._time_finalists()
        except DisagreementError as error:
            raise exc.AutotuneError(str(error)) from None
        except LaunchError as error:  # Of the default config, to which times are relative.
            raise error.mistake or exc.AutotuneError(f"The default config fails: {error}") from None
        except KeyboardInterrupt:
            stopped = INTERRUPTED
        except torch.OutOfMemoryError:
            stopped = "there is no memory for copies of the arguments"
        except NoWorkerError as error:
            stopped = (
                f"no process could start to try configs in ({error}); "
                "autotune_benchmark_subprocess=False tries them in this one"
            )
        finally:
            self._progress.clear()
        report = self._report(stopped)
        if report.seconds is None and self._mistake:
            raise self._mistake
        self._progress.finish(report, self._spell(report.seconds), self._worrying)
        if report.seconds is None and self._faults:
            raise no_config_works(self._problem, report)
        if report.seconds is not None and stopped != INTERRUPTED:
            self._progress.point_out(lambda: self._problem.remarks(report.config))
        return report

    def _set_up(self, stack: contextlib.ExitStack) -> None:
        settings, device = self._settings, self._problem.backend.device
        if settings.autotune_benchmark_subprocess:
            self._sandbox = Sandbox(device, settings.autotune_benchmark_timeout, self._deadline)
            stack.callback(self._sandbox.close)
        stack.enter_context(_disable_current_modes())
        stack.enter_context(torch.no_grad())
        stack.enter_context(holding(write_observer, None))  # An outer search's.
        stack.callback(self._release)
        timer = timer_for(device)
        for problem in self._problems:
            self._workloads.append(Workload(problem, self._sandbox, timer))
            stack.callback(self._workloads[-1].close)
        if baseline := settings.autotune_baseline_fn:
            calls = [workload.expect_baseline(baseline) for workload in self._workloads]
            if self._objective.relative_to == "baseline":
                self._units = self._time_each(calls)

    def _release(self) -> None:
        """The copies must not wait for the garbage collector."""
        self._workloads.clear()
        self._baselines.clear()
        for candidate in self._distinct:
            candidate.calls, candidate.traces = [], []

    def _search(self, stack: contextlib.ExitStack) -> str | None:
        effort, problem = self._effort, self._problem
        boldness = None if problem.listed else effort.boldness
        candidates = Candidates(problem, self._workloads, self._given, boldness, effort.trials)
        stack.callback(candidates.close)
        self._distinct = candidates.distinct
        try:
            if self._objective.relative_to == "default":
                pairs = zip(self._workloads, (each.fixed for each in self._problems))
                self._units = self._time_each(
                    [self._check(w, own, w.trace(own)) for w, own in pairs]
                )
            while self._run_round(candidates):
                pass
        except OutOfTimeError:
            return OUT_OF_TIME
        is_cut = time.monotonic() >= self._deadline or self._is_short_of_time
        return OUT_OF_TIME if is_cut and self._target == self._deadline else None

    def _run_round(self, candidates: Candidates) -> bool:
        """Nothing compiles while configs are timed. Tells whether to go on."""
        start = time.monotonic() - self._seconds_waited()
        batch = candidates.next_batch(self._target, self._deadline)
        for candidate in batch:
            if time.monotonic() >= (self._target if self._ranked() else self._deadline):
                self._is_short_of_time = True
                return False
            if not (candidates.drop_if_spilling(candidate) or self._measure(candidates, candidate)):
                return False
        duration = time.monotonic() - self._seconds_waited() - start
        has_more = bool(batch) and not candidates.is_spent
        # A round that compiles for longer than is left would measure nothing.
        self._is_short_of_time = has_more and time.monotonic() + 0.7 * duration >= self._target
        return has_more and not self._is_short_of_time

    @property
    def _target(self) -> float:
        """When to stop. A worker that is slow to start must not leave a search with no time."""
        delay = max(self._seconds_waited() - _USUAL_START_SECONDS, 0)
        return min(self._deadline, self._start + self._effort.seconds + delay)

    def _seconds_waited(self) -> float:
        return self._sandbox.seconds_waited if self._sandbox else 0

    def _measure(self, candidates: Candidates, candidate: Candidate) -> bool:
        trial, may_go_on = candidate.trial, True
        try:
            pairs = zip(self._workloads, candidate.traces)
            candidate.calls = [self._check(each, trial.config, traced) for each, traced in pairs]
            if not self._ranked():
                self._time_each(candidate.calls)  # Clocks rise, and the allocator fills its pool.
            trial.seconds = self._score(self._time_each(candidate.calls))
            candidates.settle(candidate)
        except (OutOfTimeError, NoWorkerError, DisagreementError):
            raise
        except Exception as error:
            candidates.drop(candidate, error)
            self._worrying.append(trial)
            may_go_on = self._bear(error, is_own_pick=candidate.number == 0)
        ranked = self._ranked()
        if self._sandbox:
            self._sandbox.end_candidate(is_typical=bool(ranked) and ranked[0] is candidate)
        count = sum(each.is_settled for each in self._distinct)
        spent = (time.monotonic() - self._start) / max(self._target - self._start, 1e-3)
        best = self._spell(ranked[0].trial.seconds if ranked else None)
        self._progress.show(trial, max(count / self._effort.trials, spent), count, best)
        return may_go_on

    def _check(self, workload: Workload, config: Config, traced: Traced) -> Function:
        try:
            call = workload.check(config, traced)
        except WrongResultError as error:
            if self._settings.autotune_baseline_fn or workload not in self._baselines:
                raise
            self._disputes += 1
            if self._disputes <= _MOST_DISPUTES:
                problem = self._problems[self._workloads.index(workload)]
                check_agreement(problem, workload, self._baselines[workload], config)
            raise WrongResultError(f"{error}, as rounding or chance explains") from None
        self._baselines.setdefault(workload, config)
        return call

    def _bear(self, error: Exception, is_own_pick: bool) -> bool:
        """Whether other configs are still worth trying."""
        mistake = error.mistake if isinstance(error, LaunchError) else error
        if isinstance(mistake, MISTAKES) and is_own_pick:
            self._mistake = mistake
            if not self._problem.listed:
                return False
        is_own_pick &= not self._problem.listed
        is_harmful = isinstance(error, LaunchError) and error.is_fault
        is_harmful |= isinstance(error, WrongResultError)
        if is_own_pick and (not is_harmful or isinstance(error, HangError)):
            return False  # The kernel may just be slow, or the call will raise this itself.
        self._faults += is_harmful
        return bool(self._problem.listed or self._ranked()) or self._faults < _HOPELESS_FAULTS

    def _time_each(self, calls: Sequence[Function]) -> list[float]:
        pairs = zip(self._workloads, calls, strict=True)
        return [workload.time([call], 1, _SAMPLE_SECONDS)[0] for workload, call in pairs]

    def _score(self, times: Sequence[float]) -> float:
        shares = [max(each, 1e-9) / unit for each, unit in zip(times, self._units, strict=True)]
        is_max = self._objective.aggregation == "max"
        return max(shares) if is_max else statistics.geometric_mean(shares)

    def _spell(self, score: float | None) -> str:
        if score is None:
            return "none yet"
        unit = self._objective.relative_to
        return f"{score:.2f} of the {unit}'s time" if unit else with_unit(score, "s")

    def _ranked(self) -> list[Candidate]:
        timed = [each for each in self._distinct if each.trial.seconds is not None]
        return sorted(
            timed, key=lambda each: (each.trial.seconds or 0) * (1 if each.number else _CLEAR_GAIN)
        )

    def _time_finalists(self) -> None:
        """One time each is too noisy to tell the best few apart."""
        ranked = self._ranked()
        if len(ranked) < 2:
            return
        limit = _FINALIST_RATIO * (ranked[0].trial.seconds or 0)
        near = [each for each in ranked if (each.trial.seconds or 0) <= limit]
        finalists = near[: self._effort.finalists]
        finalists += [each for each in ranked if each.number == 0 and each not in finalists]
        scores = [each.trial.seconds or 0 for each in finalists]
        each_round = sum(max(_SAMPLE_SECONDS, s * unit) for s in scores for unit in self._units)
        left = min(self._deadline, max(self._target, time.monotonic()) + 1) - time.monotonic()
        rounds = int(min(left / each_round - 1, self._effort.final_rounds))
        if len(finalists) < 2 or rounds < 1:
            return
        table = [
            workload.time([each.calls[i] for each in finalists], rounds, _SAMPLE_SECONDS)
            for i, workload in enumerate(self._workloads)
        ]
        for finalist, times in zip(finalists, zip(*table), strict=True):
            finalist.trial.seconds = self._score(times)
        self._finalists = finalists

    def _report(self, stopped: str | None) -> Report:
        ranked = [each for each in self._ranked() if not self._finalists or each in self._finalists]
        best = ranked[0].trial if ranked else Trial(self._problem.fallback)
        settled = sorted(self._distinct, key=lambda each: each.number)
        trials = [each.trial for each in settled if each.trial.seconds or each.trial.failure]
        first = next((each.trial.seconds for each in settled if each.number == 0), None)
        elapsed = time.monotonic() - self._start
        return Report(best.config, best.seconds, first, elapsed, trials, stopped)


def no_config_works(problem: Problem, report: Report) -> exc.AutotuneError:
    lines = [f"\n  {trial.config!r}: {trial.failure}" for trial in report.trials[:5]]
    reason = f" {report.stopped}." if report.stopped else ""
    verdict = "works" if lines else "was timed"
    return exc.AutotuneError(
        f"No config of {problem.kernel.name} {verdict}.{reason}{''.join(lines)}"
    )
