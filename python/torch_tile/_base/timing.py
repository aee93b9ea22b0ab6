"""Times functions on a device. All times are seconds."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

Function = Callable[[], object]

_MOST_CALLS = 200


class Timer:
    """Wall time, with warm caches."""

    def samples(
        self, function: Function, count: int, before: Function | None = None
    ) -> list[float]:
        """`before` runs ahead of each call, and is not timed."""
        times = []
        for _ in range(count):
            if before is not None:
                before()
            start = time.perf_counter()
            function()
            times.append(time.perf_counter() - start)
        return times

    def wait(self) -> None:
        """Until the device is idle."""

    def count_for(self, function: Function, seconds: float, before: Function | None = None) -> int:
        """About how many samples take that long, with all that comes between them."""
        self.wait()
        start = time.perf_counter()
        self.samples(function, 1, before)
        return max(1, int(seconds / (time.perf_counter() - start)))


class GpuTimer(Timer):
    """Device time between two events, from a cold L2."""

    # The host must stay ahead of the device, or its time would count as the kernel's.
    _HEAD_START = 10
    _MOST_FILLS = 16  # Before each call.

    def __init__(self, device: torch.device) -> None:
        self._device = device
        l2_bytes = torch.cuda.get_device_properties(device).L2_cache_size
        self._filler = torch.empty(max(4 * l2_bytes, 256 << 20), dtype=torch.int8, device=device)

    def samples(
        self, function: Function, count: int, before: Function | None = None
    ) -> list[float]:
        with torch.cuda.device(self._device):
            pairs = [(_event(), _event()) for _ in range(count)]
            self._fill(self._HEAD_START if count > 1 else 0)
            fills = 1
            for start, end in pairs:
                if before is not None:
                    before()
                self._fill(fills)
                start.record()
                function()
                end.record()
                if start.query():  # The device has caught up, as it does with a slow backward.
                    fills = min(2 * fills, self._MOST_FILLS)
        self.wait()
        return [start.elapsed_time(end) / 1e3 for start, end in pairs]

    def wait(self) -> None:
        torch.cuda.synchronize(self._device)

    def _fill(self, times: int) -> None:
        for _ in range(times):
            self._filler.zero_()


def _event() -> Any:
    return torch.cuda.Event(enable_timing=True)


def timer_for(device: torch.device | str) -> Timer:
    device = torch.device(device)
    return GpuTimer(device) if device.type == "cuda" else Timer()


def time_in_turn(
    timer: Timer,
    functions: Sequence[Function],
    rounds: int,
    seconds_each: float,
    before: Function | None = None,
    least_calls: int = 1,
) -> list[float]:
    """The median time of each function. They take turns, so that drift affects them alike."""
    counts = [min(timer.count_for(each, seconds_each, before), _MOST_CALLS) for each in functions]
    times: list[list[float]] = [[] for _ in functions]
    turns = list(zip(functions, counts, times, strict=True))
    for _ in range(rounds):
        for function, count, samples in turns:
            samples += timer.samples(function, max(count, least_calls), before)
        turns.reverse()  # Whoever goes first meets the cooler chip.
    return [statistics.median(samples) for samples in times]
