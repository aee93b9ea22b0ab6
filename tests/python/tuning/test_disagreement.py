"""Configs that disagree stop a search, unless rounding or chance explains it."""

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from torch_tile import exc
from tuning_testing import searches, sizes  # noqa: F401

pytestmark = pytest.mark.modes("cpu", "cuda")


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setenv("TILE_AUTOTUNE_BENCHMARK_SUBPROCESS", "0")
    torch.manual_seed(0)


def centred(x):
    out = torch.empty_like(x)
    for t in hl.tile(x.size(0)):
        out[t] = x[t] - x[t].mean()
    return out


def first_of_each(x):
    out = torch.empty_like(x)
    for t in hl.tile(x.size(0)):
        out[t.begin] = x[t.begin]
    return out


def shifted_in_place(x):
    for t in hl.tile(x.size(0) - 1):
        x[t.index + 1] = x[t] + 1


def partial_sums(x):
    block = hl.register_block_size(x.size(0))
    out = x.new_empty([tt.cdiv(x.size(0), block)])
    for t in hl.tile(x.size(0), block_size=block):
        out[t.id] = x[t].sum()
    return out


def sum_of_maxima(x):
    out = x.new_zeros([1], dtype=torch.float32)
    for t in hl.tile(x.size(0)):
        hl.atomic_add(out, [0], x[t].float().amax(0))
    return out


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32])
@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (centred, "depends on the block size"),
        (first_of_each, "uninitialised memory"),
        (shifted_in_place, "race between programs"),
        (partial_sums, "other shapes.*depends on the block size"),
        (sum_of_maxima, "depends on the block size"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_disagreement_is_an_error_that_names_its_cause(device, function, cause, dtype):
    if function is shifted_in_place and device == "cuda":
        pytest.skip("all programs of one wave load before any stores, so the race does not show")
    x = (torch.randn(4096, device=device) * 20).to(dtype)
    if function is centred and dtype is torch.int32:
        x = x.double()
    before, kernel = x.clone(), tt.kernel(function, configs=sizes(16, 64))
    for _ in range(2):  # Neither is kept.
        with pytest.raises(exc.AutotuneError, match=rf"(?s)disagree.*\[16\].*\[64\].*{cause}"):
            kernel(x)
    assert torch.equal(x, before)


def test_also_in_an_open_search_and_in_a_worker(device):
    kernel = tt.kernel(centred, autotune_effort="quick", autotune_benchmark_subprocess=True)
    with pytest.raises(exc.AutotuneError, match="(?s)disagree.*block size.*def centred"):
        kernel(torch.arange(float(1 << 20), device=device) % 10_000)


def total(x):
    out = x.new_empty([1])
    for only in hl.grid(1):
        acc = hl.zeros([], dtype=x.dtype)
        for t in hl.tile(x.size(0)):
            acc = acc + x[t].sum()
        out[only] = acc
    return out


def largest_sum(x):
    out = x.new_empty([x.size(0)], dtype=torch.int64)
    for row in hl.grid(x.size(0)):
        acc = hl.zeros([x.size(1)])
        for t in hl.tile(x.size(2)):
            acc = acc + x[row, :, t].sum(-1)
        out[row] = acc.argmax(0)
    return out


def dropout(x):
    out = torch.empty_like(x)
    for t in hl.tile(x.size(0)):
        out[t] = x[t] * (torch.rand_like(x[t]) > 0.5)
    return out


def packed(x):
    out, count = torch.empty_like(x), x.new_zeros([1], dtype=torch.int32)
    for t in hl.tile(x.size(0)):
        first = hl.atomic_add(count, [0], t.end - t.begin)
        out[first + t.end - 1 - t.index] = x[t]
    return out


def cancelling(x):
    return torch.cat([x, -x[torch.randperm(len(x))]])


def near_ties(row):
    return torch.stack([row[:, torch.randperm(row.size(1))] for _ in range(4)], dim=1)


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (total, lambda: cancelling(torch.randn(4096))),
        (total, lambda: torch.rand(8192).bfloat16()),
        (largest_sum, lambda: near_ties(torch.randn(64, 512))),
        (dropout, lambda: torch.ones(4096)),
        (packed, lambda: torch.randn(4096)),
    ],
    ids=["cancellation", "narrow sum", "argmax", "random numbers", "order of atomics"],
)
def test_rounding_and_chance_only_drop_a_config(device, searches, function, make):
    tt.kernel(function, configs=sizes(2, 256))(make().to(device))
    first, other = searches[0].trials
    assert first.failure is None and "rounding or chance" in other.failure
