"""Kernels and fixtures for the tests of tuning."""

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from torch_tile.autotuner import _tuner


def softmax(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        values = x[rows, :].float()
        weights = torch.exp(values - values.amax(-1, keepdim=True))
        out[rows, :] = weights / weights.sum(-1, keepdim=True)
    return out


def double(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    for tile in hl.tile(x.size(0)):
        out[tile] = x[tile] * 2
    return out


def sizes(*block_sizes):
    return [tt.Config(block_sizes=[size]) for size in block_sizes]


def config_of(kernel, *args):
    """What a call like this one gets, short of a search."""
    return kernel._runner.chooser.choose(args, kernel._runner._backend(args)).config


@pytest.fixture(autouse=True)
def searches(tmp_path, monkeypatch):
    """A cold cache and short searches. Gives the list of their reports."""
    monkeypatch.setenv("TILE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(_tuner, "_SAMPLE_SECONDS", 0.001)
    for name, trials in (("quick", 6), ("full", 10)):
        effort = _tuner._EFFORTS[name]._replace(trials=trials, seconds=600)
        monkeypatch.setitem(_tuner._EFFORTS, name, effort)
    reports = []
    run = _tuner.Tuner.run

    def recording(self):
        reports.append(run(self))
        return reports[-1]

    monkeypatch.setattr(_tuner.Tuner, "run", recording)
    return reports


@pytest.fixture
def prefer(monkeypatch):
    """`prefer(cost)` makes `cost(config)` each config's time, so that the winner is certain."""

    def install(cost):
        check = _tuner.Workload.check

        def checking(self, config, traced):
            check(self, config, traced)
            return lambda: cost(config, *self.args[:1])

        monkeypatch.setattr(_tuner.Workload, "check", checking)
        monkeypatch.setattr(_tuner.Workload, "time", lambda self, calls, *_: [f() for f in calls])

    return install
