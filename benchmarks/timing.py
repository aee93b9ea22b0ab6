"""Times functions in turn, so that a drifting clock affects them alike. All times are seconds."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

Function = Callable[[], object]


class CpuTimer:
    """Wall time, with warm caches."""

    def samples(self, function: Function) -> list[float]:
        function()
        times: list[float] = []
        while len(times) < 50 and sum(times) < 0.1:
            start = time.perf_counter()
            function()
            times.append(time.perf_counter() - start)
        return times

    def wait(self) -> None:
        pass


class GpuTimer:
    """Device time between two events, from a cold L2."""

    CALLS = 10

    def __init__(self) -> None:
        self._l2_filler = torch.empty(256 << 20, dtype=torch.int8, device="cuda")

    def samples(self, function: Function) -> list[float]:
        pairs = [(_event(), _event()) for _ in range(self.CALLS)]
        # The host must stay ahead of the device, or its time would count as the kernel's.
        for _ in range(10):
            self._l2_filler.zero_()
        for start, end in pairs:
            self._l2_filler.zero_()
            start.record()
            function()
            end.record()
        self.wait()
        return [start.elapsed_time(end) / 1e3 for start, end in pairs]

    def wait(self) -> None:
        torch.cuda.synchronize()


def _event() -> Any:
    return torch.cuda.Event(enable_timing=True)


Timer = CpuTimer | GpuTimer


def time_in_turn(timer: Timer, functions: Sequence[Function], rounds: int) -> list[float]:
    """The median time of each function."""
    times: list[list[float]] = [[] for _ in functions]
    turns = list(zip(functions, times, strict=True))
    for _ in range(rounds):
        for function, samples in turns:
            samples += timer.samples(function)
        turns.reverse()  # Whoever goes first meets the cooler chip.
    return [statistics.median(samples) for samples in times]


def copy_bandwidth(timer: Timer, device: str, rounds: int) -> float:
    """Bytes read plus bytes written per second, by a copy far larger than any cache."""
    source = torch.ones(1 << (28 if device == "cuda" else 26), device=device)
    target = torch.empty_like(source)
    (seconds,) = time_in_turn(timer, [lambda: target.copy_(source)], rounds)
    return 2 * source.nbytes / seconds


def host_times(timer: Timer, functions: Sequence[Function], rounds: int) -> list[float]:
    """How long the caller waits for each function. Too few calls are made to fill a GPU's queue."""
    calls = 500

    def once(function: Function) -> float:
        timer.wait()
        start = time.perf_counter()
        for _ in range(calls):
            function()
        return (time.perf_counter() - start) / calls

    table = [[once(function) for function in functions] for _ in range(rounds + 1)]
    return [statistics.median(column) for column in zip(*table[1:], strict=True)]
