"""Times functions in turn, so that a drifting clock affects them alike. All times are seconds."""

import statistics
import time
from collections.abc import Sequence

import torch

from torch_tile._timing import Function, time_in_turn, timer_for


class Clock:
    def __init__(self, device: str, rounds: int) -> None:
        self.device = device
        self.rounds = rounds
        self.timer = timer_for(device)

    def medians(self, functions: Sequence[Function]) -> list[float]:
        # Under a longer load, a GPU lowers its clock.
        turn = 0.01 if self.device == "cuda" else 0.1
        return time_in_turn(self.timer, functions, self.rounds, turn)

    def copy_bandwidth(self) -> float:
        """Bytes read plus bytes written per second, by a copy far larger than any cache."""
        source = torch.ones(1 << (28 if self.device == "cuda" else 26), device=self.device)
        target = source.clone()
        (seconds,) = self.medians([lambda: target.copy_(source)])
        return 2 * source.nbytes / seconds

    def host_times(self, functions: Sequence[Function]) -> list[float]:
        """How long the caller waits for each. Too few calls are made to fill a GPU's queue."""
        calls = 500

        def once(function: Function) -> float:
            self.timer.wait()
            start = time.perf_counter()
            for _ in range(calls):
                function()
            return (time.perf_counter() - start) / calls

        table = [[once(function) for function in functions] for _ in range(self.rounds + 1)]
        return [statistics.median(column) for column in zip(*table[1:], strict=True)]
