"""When a kernel is tuned, with what, and what the user sees of it."""

import io
import logging
import re
import sys

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from kernel_testing import compilations
from op_testing import on_hardware
from torch_tile import exc
from torch_tile.autotuner import EnumFragment, PowerOfTwoFragment, _choice
from tuning_testing import config_of, double, prefer, searches, sizes, softmax  # noqa: F401


def rows(device, count=2048):
    return torch.randn(count, 1024, device=device)


@on_hardware
def test_a_first_call_searches_and_ends_with_a_config_to_paste(device, searches, capsys):
    kernel, x = tt.kernel(softmax, autotune_effort="quick"), rows(device)
    for _ in range(2):
        torch.testing.assert_close(kernel(x), x.softmax(-1))
    (report,) = searches
    assert report.trials[0].config == kernel.bind((x,)).config_spec.default_config()
    sources = {kernel.bind((x,)).to_code(trial.config) for trial in report.trials}
    assert len(sources) == len(report.trials) > 1
    assert all(trial.predicted > 0 for trial in report.trials)
    assert kernel.bind((x,)).to_code() == kernel.bind((x,)).to_code(report.config)
    assert compilations(kernel) == 1
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 3
    assert "softmax(float32[2048, 1024])" in lines[0]
    assert eval(lines[2].partition("@")[2])(softmax).configs == [report.config]


def test_quick_is_the_default(monkeypatch):
    monkeypatch.delenv("TILE_AUTOTUNE_EFFORT")
    assert tt.Settings().autotune_effort == "quick"


@pytest.mark.parametrize(
    ("settings", "has_bar", "lines"),
    [
        ({}, True, 3),
        ({"autotune_progress_bar": False}, False, 3),
        ({"autotune_log_level": logging.WARNING}, False, 0),
    ],
)
def test_a_terminal_gets_a_bar(monkeypatch, settings, has_bar, lines):
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})()
    monkeypatch.setattr(sys, "stderr", terminal)
    tt.kernel(double, configs=sizes(8, 16), **settings)(torch.ones(100))
    bars = re.findall(r"\r\x1b\[K  \[(#*)\.*\] (\d) configs", terminal.getvalue())
    assert bars == [("#" * 12, "1"), ("#" * 24, "2")] * has_bar
    assert terminal.getvalue().count("\n") == lines


@pytest.mark.parametrize(
    "case", ["none", "given", "tiny", "sim", "ref", "meta", "to_code", "deterministic"]
)
def test_where_nothing_is_searched(searches, request, case):
    settings = {
        "none": {"autotune_effort": "none"},
        "given": {"config": tt.Config()},
        "sim": {"backend": "sim:sm_90a", "configs": sizes(1024, 2048)},
        "ref": {"ref_mode": tt.RefMode.EAGER},
    }.get(case, {})
    kernel = tt.kernel(double, **{"autotune_effort": "quick", **settings})
    x = torch.ones(
        64 if case in ("tiny", "sim") else 1 << 20, device="meta" if case == "meta" else "cpu"
    )
    if case == "deterministic":
        torch._C._set_deterministic_algorithms(True)
        request.addfinalizer(lambda: torch._C._set_deterministic_algorithms(False))
    assert kernel.bind((x,)).to_code() if case == "to_code" else kernel(x).shape == x.shape
    assert searches == []
    if case == "deterministic":
        kernel._runner._trace = None  # The plan is kept.
        kernel(x)
    if case in ("sim", "ref", "meta"):
        with pytest.raises(exc.AutotuneError, match="no real times"):
            kernel.autotune((x,))


@on_hardware
def test_the_fastest_of_several_configs_is_kept_for_each_shape(device, searches, prefer):
    prefer(lambda config, x: 1 + abs(config.block_sizes[0] - len(x)))
    kernel = tt.kernel(double, configs=sizes(16, 32, 64))
    for size in (32, 64, 32):
        x = torch.ones(size, device=device)
        kernel(x)
        assert config_of(kernel, x).block_sizes == [size]
    assert len(searches) == 2


@on_hardware
def test_a_lucky_first_time_does_not_win_the_finals(device, searches, prefer):
    times = {8: iter([1.1] * 3), 16: iter([0.9, 1.2]), 32: iter([1.0, 1.0]), 64: iter([2.0])}
    prefer(lambda config, x: 1e-3 * next(times[config.block_sizes[0]]))
    tt.kernel(double, configs=sizes(*times))(torch.ones(100, device=device))
    assert searches[0].config.block_sizes == [32]
    assert (searches[0].seconds, searches[0].first_seconds) == pytest.approx((1e-3, 1.1e-3))


@on_hardware
def test_configs_that_give_the_same_code_are_timed_once(device, searches):
    twin = tt.Config(block_sizes=[16], indexing="block_ptr")
    tt.kernel(double, configs=[*sizes(16, 32), twin])(torch.ones(100, device=device))
    assert [trial.config for trial in searches[0].trials] == sizes(16, 32)


@on_hardware
def test_tunables_and_registered_block_sizes_are_searched(device, searches, prefer):
    def column_sums(x):
        parts = hl.register_tunable("parts", PowerOfTwoFragment(1, 4))
        finish = hl.register_tunable("finish", EnumFragment([torch.neg, torch.negative]))
        width = hl.register_block_size(64, 128)
        length = tt.cdiv(x.size(0), parts)
        partial = x.new_empty(parts, x.size(1))
        for part, columns in hl.tile([x.size(0), x.size(1)], block_size=[length, width]):
            partial[part.id, columns] = x[part, columns].sum(0)
        return finish(partial.sum(0))

    prefer(lambda config, x: 1e-3 / config["parts"] * (1 + (config["finish"] is torch.neg)))
    x = torch.randn(64, 128, device=device)
    kernel = tt.kernel(column_sums, ignore_warnings=[exc.BaseWarning])
    config = kernel.autotune((x,), effort="full")
    assert (config["parts"], config["finish"]) == (4, torch.negative)
    assert {trial.config.block_sizes[0] for trial in searches[0].trials} <= {64, 128}
    assert {trial.failure for trial in searches[0].trials} == {None}
    torch.testing.assert_close(kernel(x), -x.sum(0))
    assert tt.kernel(column_sums).autotune((x,), force=False) == config
    assert len(searches) == 1


@on_hardware
def test_overrides_seeds_and_a_filter_steer_the_search(device, searches):
    kernel = tt.kernel(
        softmax,
        autotune_config_overrides={"reduction_loops": [512]},
        autotune_seed_configs=tt.Config(block_sizes=[3]),
        autotune_config_filter=lambda config: config if config.block_sizes != [2] else None,
    )
    kernel.autotune((rows(device, 64),))
    configs = [trial.config for trial in searches[0].trials]
    assert configs[1].block_sizes == [3]
    assert all(each.reduction_loops == [512] and each.block_sizes != [2] for each in configs)


@on_hardware
def test_force_leaves_the_given_configs(device, searches, prefer):
    prefer(lambda config, x: 1 + (config.block_sizes[0] in (3, 5)))
    x, kernel = rows(device, 64), tt.kernel(softmax, configs=sizes(3, 5))
    assert kernel.autotune((x,), force=False) in sizes(3, 5)
    best = kernel.bind((x,)).autotune((x,))
    assert best not in sizes(3, 5)
    assert config_of(kernel, x) == best
    forced = tt.kernel(softmax, config=sizes(3)[0], force_autotune=True)
    forced(x)
    assert config_of(forced, x) == searches[2].config != sizes(3)[0]


@on_hardware
@pytest.mark.parametrize(
    ("options", "winner"),
    [({}, 8), ({"aggregation": "max"}, 16), ({"aggregation": "max", "relative_to": "default"}, 32)],
)
def test_one_config_for_several_calls(device, prefer, options, winner):
    times = {8: (1, 30), 16: (9, 10), 32: (2, 20), None: (2, 20)}
    prefer(lambda config, x: times[next(iter(config.block_sizes), None)][len(x) > 100] * 1e-3)
    kernel = tt.kernel(double, configs=sizes(16, 32, 8))
    calls = [(torch.ones(size, device=device),) for size in (100, 200)]
    assert kernel.autotune_multi(calls, force=False, **options).block_sizes == [winner]
    assert [config_of(kernel, *call).block_sizes for call in calls] == [[winner]] * 2


@on_hardware
@pytest.mark.parametrize("way", ["operator", "compiled", "inference", "gradient"])
def test_a_search_can_start_from_any_call(device, searches, way):
    kernel, x = tt.kernel(double, configs=sizes(8, 16)), torch.ones(100, device=device)
    if way in ("operator", "gradient"):
        tt.register_op(
            kernel, f"double_{id(kernel)}", namespace="tuning", reference=lambda x: 2 * x
        )
        kernel = getattr(torch.ops.tuning, f"double_{id(kernel)}")
    if way == "compiled":
        kernel = torch.compile(lambda x, f=kernel: f(x), backend="aot_eager", fullgraph=True)
    with torch.inference_mode(way == "inference"):
        got = torch.func.grad(lambda x: kernel(x).sum())(x) if way == "gradient" else kernel(x)
    assert torch.equal(got, 2 * x)
    assert [trial.failure for trial in searches[0].trials] == [None] * 2


def test_ranks_can_agree_on_a_config(searches, monkeypatch):
    monkeypatch.setattr(_choice, "agree", lambda key, decide: sizes(16)[0])
    x, kernel = torch.ones(100), tt.kernel(double, configs=sizes(8, 16))
    kernel(x)
    assert (config_of(kernel, x), searches) == (sizes(16)[0], [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effort": "most"}, "autotune_effort` must be one of"),
        ({"budget_seconds": -1}, "a number of seconds"),
        ({"budget": 3}, "Did you mean `autotune_budget_seconds`"),
        ({"aggregation": "mean"}, "geomean or max"),
        ({"relative_to": "baseline"}, "needs an `autotune_baseline_fn`"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(exc.InvalidAPIUsage, match=message):
        tt.kernel(double).autotune((torch.ones(4),), **options)
