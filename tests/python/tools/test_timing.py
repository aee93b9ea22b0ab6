"""`do_bench` and the timers behind it, on a clock that only the timed function moves."""

import contextlib
import itertools
import statistics
import time
import types

import pytest
import torch

import torch_tile as tt
from torch_tile import exc
from torch_tile._base import timing


@pytest.fixture
def clock(monkeypatch):
    clock = types.SimpleNamespace(now=0.0, calls=[])

    def taking(name, *milliseconds):
        steps = itertools.cycle(milliseconds)

        def function():
            clock.calls.append(name)
            clock.now += next(steps) / 1e3

        return function

    clock.taking = taking
    monkeypatch.setattr(timing, "time", types.SimpleNamespace(perf_counter=lambda: clock.now))
    return clock


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"return_mode": "min"}, 1),
        ({"return_mode": "max"}, 6),
        ({"return_mode": "median"}, 2),
        ({}, 3),
        ({"quantiles": [0.5, 0, 1]}, [2, 1, 6]),
        ({"quantiles": [0.5]}, 2),
    ],
    ids=str,
)
def test_do_bench_gives_milliseconds(clock, options, expected):
    got = tt.testing.do_bench(clock.taking("f", 1, 2, 6), rep=2000, device="cpu", **options)
    assert got == pytest.approx(expected, rel=0.01)


def test_do_bench_drops_gradients_before_each_call():
    x = torch.ones(3, requires_grad=True)
    tt.testing.do_bench(lambda: x.sum().backward(), 1, 5, [x])
    assert x.grad.tolist() == [1, 1, 1]


@pytest.mark.parametrize("options", [{"return_mode": "best"}, {"quantiles": [50]}], ids=str)
def test_do_bench_names_a_bad_option(options):
    with pytest.raises(exc.InvalidAPIUsage, match=next(iter(options))):
        tt.testing.do_bench(time.time, **options)


def test_functions_take_turns_and_their_preparation_is_not_timed(clock):
    functions = [clock.taking("a", 3), clock.taking("b", 5)]
    times = timing.time_in_turn(timing.Timer(), functions, 2, 0.01, clock.taking("", 50))
    assert times == pytest.approx([0.003, 0.005])
    assert "".join(clock.calls) == "ab" + "ab" + "ba"


class Stream:
    """A stand-in for a GPU's queue. Times are microseconds."""

    now = idle_at = 0

    def launch(self, host, device):
        self.now += host
        self.idle_at = max(self.idle_at, self.now) + device
        return self.idle_at

    def event(self):
        event = types.SimpleNamespace()
        event.record = lambda: setattr(event, "time", self.launch(2, 0))
        event.query = lambda: event.time <= self.now
        event.elapsed_time = lambda end: (end.time - event.time) / 1e3
        return event


@pytest.mark.parametrize("host", [10, 400])
def test_a_slow_host_does_not_count_as_device_time(monkeypatch, host):
    stream, timer = Stream(), object.__new__(timing.GpuTimer)
    timer._device, timer.wait = None, lambda: None
    timer._filler = types.SimpleNamespace(zero_=lambda: stream.launch(5, 60))
    monkeypatch.setattr(timing, "_event", stream.event)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    times = timer.samples(lambda: stream.launch(host, 90), 15)
    assert statistics.median(times) == pytest.approx(90e-6)
