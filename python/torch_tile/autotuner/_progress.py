"""Tells the user of a search, on stderr: a bar on a terminal, and else only a few lines."""

from __future__ import annotations

import functools
import logging
import shutil
import sys
from collections.abc import Callable

from .. import _C
from .._backends.explaining import SLOW, place_of
from .._settings import Settings, log
from ._results import Result
from ._trials import Report, Trial

_BAR_WIDTH = 24
_MOST_FAILURES = 3


def say(settings: Settings, line: str) -> None:
    if not _is_quiet(settings):
        print(line, file=sys.stderr, flush=True)


def _is_quiet(settings: Settings) -> bool:
    return settings.autotune_log_level > logging.INFO or sys.stderr is None


class Progress:
    def __init__(self, call: Result, subject: str, settings: Settings, is_derived: bool) -> None:
        self._name, self._is_derived = call.kernel, is_derived
        self._say = functools.partial(say, settings)
        self._is_quiet = _is_quiet(settings)
        self._has_bar = (
            settings.autotune_progress_bar and not self._is_quiet and sys.stderr.isatty()
        )
        tensors = [text for text in call.arguments.values() if "tensor " in text]
        shapes = ", ".join(text.replace("tensor ", "") for text in tensors)
        self._say(f"torch-tile: tuning {call.kernel}({shapes}) on {call.device}, {subject}")

    def show(self, trial: Trial, share: float, count: int, best: str) -> None:
        log.debug("tuning %s: %r: %s", self._name, trial.config, trial.failure or trial.seconds)
        if self._has_bar:
            filled = round(min(share, 1) * _BAR_WIDTH)
            line = (
                f"  [{'#' * filled:.<{_BAR_WIDTH}}] {count} configs, best {best}. Ctrl-C keeps it"
            )
            self._write(f"\r\x1b[K{line[: shutil.get_terminal_size().columns - 1]}")

    def clear(self) -> None:
        if self._has_bar:
            self._write("\r\x1b[K")

    def finish(self, report: Report, best: str, worrying: list[Trial]) -> None:
        for trial in worrying[:_MOST_FAILURES]:
            self._say(f"  dropped {trial.config!r}: {trial.failure}")
        if len(worrying) > _MOST_FAILURES:
            self._say(f"  dropped {len(worrying) - _MOST_FAILURES} more; TILE_LOGS=1 shows all")
        if report.stopped:
            self._say(f"  stopped early: {report.stopped}")
        if report.seconds is None:
            return self._say(f"  no config was timed in {report.elapsed:.1f} s")
        count = sum(trial.seconds is not None for trial in report.trials)
        gain = report.first_seconds and f", {report.first_seconds / report.seconds:.2f}x the first"
        self._say(f"  timed {count} configs in {report.elapsed:.1f} s; best {best}{gain or ''}")
        if self._is_derived:  # Its config would not suit the user's kernel.
            return self._say(f"  the winner is {report.config!r}")
        self._say(f"  to skip the search: @tt.kernel(config=tt.{report.config!r})")

    def point_out(self, find_remarks: Callable[[], list[_C.Remark]]) -> None:
        """One line, if the winner has a slow choice."""
        slow = [] if self._is_quiet else [each for each in find_remarks() if each.topic == SLOW]
        if slow:
            place = f"{place_of(slow[0])}: " if slow[0].line else ""
            more = f"this and {len(slow) - 1} more" if len(slow) > 1 else "it"
            bound = ".bind(args)" + ".backward()" * self._is_derived
            self._say(f"  slow: {place}{slow[0].text}; {bound}.explain() has advice on {more}")

    def _write(self, text: str) -> None:
        print(text, end="", file=sys.stderr, flush=True)
