"""A derived backward pass is searched, and its result kept, as any kernel's."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

import torch_tile as tt
import torch_tile.language as hl
from torch_tile import exc
from tuning_testing import prefer, searches, softmax  # noqa: F401


def gated(x, weight):
    out, sums = torch.empty_like(x), x.new_empty(x.size(0))
    for rows in hl.tile(x.size(0)):
        values = x[rows, :].sin() * weight[None, :]
        out[rows, :], sums[rows] = values, values.sum(1)
    return out, sums


def searching(function, **settings):
    return tt.kernel(
        function, **{"autotune_effort": "quick", "autotune_benchmark_subprocess": False, **settings}
    )


def inputs(needs=(0, 1), rows=512):
    args = torch.randn(rows, 256), torch.randn(256)
    return [x.requires_grad_(i in needs) for i, x in enumerate(args)]


def train(kernel, x, weight):
    """The second result gets no gradient, so the backward pass has None among its inputs."""
    leaves, cotangent = [each for each in (x, weight) if each.requires_grad], torch.randn_like(x)
    got = torch.autograd.grad(kernel(x, weight)[0], leaves, cotangent)
    want = torch.autograd.grad(x.sin() * weight, leaves, cotangent)
    assert_close(got, want, rtol=1e-3, atol=1e-3)


def test_it_is_searched_once_and_only_when_it_runs(searches, capfd):
    kernel, args = searching(gated), inputs()
    kernel(*args)
    assert len(searches) == 1
    capfd.readouterr()
    for _ in range(2):
        train(kernel, *args)
    assert len(searches) == 2
    assert len(searches[1].trials) > 1 and not any(x.failure for x in searches[1].trials)
    said = capfd.readouterr().err
    assert "tuning gated_backward(" in said and "@tt.kernel(config" not in said


def test_a_search_on_another_thread_with_a_worker(searches):
    """As autograd's own threads run the backward passes of a GPU."""
    kernel, args = searching(gated, autotune_benchmark_subprocess=True), inputs()
    out = kernel(*args)[0]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(out.backward, torch.ones_like(out)).result()
    assert len(searches) == 2 and searches[1].seconds and not searches[1].stopped
    assert_close(args[1].grad, args[0].sin().sum(0), rtol=1e-3, atol=1e-3)


def test_a_new_process_finds_the_result(searches):
    x = torch.randn(512, 256, requires_grad=True)
    searching(softmax)(x).backward(torch.ones(512, 256))
    script = """
import torch, torch_tile as tt
from tuning_testing import softmax
tt.kernel(softmax)(torch.randn(512, 256, requires_grad=True)).backward(torch.ones(512, 256))
"""
    variables = os.environ | {"TILE_AUTOTUNE_EFFORT": "quick", "TILE_LOGS": "1"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=variables, capture_output=True, text=True, check=True
    )
    assert "torch-tile: tuning" not in done.stderr
    sizes = searches[1].config["block_sizes"]
    assert f"compiling softmax_backward for cpu with Config(block_sizes={sizes}" in done.stderr


@pytest.mark.parametrize(
    "settings", [{"config": tt.Config(block_sizes=[8])}, {"autotune_effort": "none"}], ids=str
)
def test_no_search_where_the_kernel_has_none(searches, settings):
    train(searching(gated, **settings), *inputs())
    assert not searches


def test_each_set_of_gradients_has_its_own_result(searches):
    kernel = searching(gated)
    for needs in [(0, 1), (0,), (1,), (0, 1), (0,)]:
        train(kernel, *inputs(needs))
    assert len(searches) == 4
    assert not any(trial.failure for report in searches for trial in report.trials)


def test_the_checks_and_seeds_of_the_forward_pass_are_not_its_own(searches):
    def check(actual, expected):
        assert actual[1].shape == (512,)

    seeds = [tt.Config(block_sizes=[3])]
    kernel = searching(
        gated, autotune_baseline_accuracy_check_fn=check, autotune_seed_configs=seeds
    )
    train(kernel, *inputs())
    assert len(searches[1].trials) > 1 and not any(x.failure for x in searches[1].trials)


@pytest.mark.parametrize("settings", [{}, {"config": tt.Config(block_sizes=[8])}], ids=str)
def test_autotune_serves_later_backward_passes(searches, prefer, settings, caplog):
    kernel, x = searching(softmax, **settings), torch.randn(512, 256, requires_grad=True)
    kernel(x).backward(torch.ones_like(x))
    first = kernel.bind((x,)).backward().explain().splitlines()[0]
    prefer(lambda config, _: 1 + (repr(config) in first))
    best, count = kernel.bind((x,)).backward().autotune(effort="full"), len(searches)
    assert repr(best) not in first
    assert repr(best) in kernel.bind((x,)).backward().explain().splitlines()[0]
    kernel._runner.binaries.clear()
    with caplog.at_level("DEBUG", "torch_tile"):
        kernel(x).backward(torch.ones_like(x))
    assert f"softmax_backward for cpu with {best!r}" in caplog.text
    assert len(searches) == count


def test_autotune_leaves_the_arguments_and_the_random_state(searches):
    @searching
    def noisy(x, gain):
        for t in hl.tile(x.size(0)):
            x[t] = x[t].sin() * gain[t] * torch.rand_like(x[t])

    noisy.configs = [tt.Config(block_sizes=[1024])]
    x, gain = torch.randn(2, 50_000).unbind()
    x, before, state = x.clone(), x.clone(), torch.get_rng_state()
    noisy.bind((x, gain)).backward().autotune()
    assert len(searches) == 1
    assert torch.equal(x, before) and torch.equal(torch.get_rng_state(), state)


def test_results_files_keep_each_set_of_gradients(searches, prefer, tmp_path):
    path, config = tmp_path / "tuned.json", tt.Config(block_sizes=[8])
    prefer(lambda config, _: 1 + 1 / config["block_sizes"][0])
    winners = {}
    for needs in [(0, 1), (0,), (1,)]:
        bound = searching(gated, config=config).bind(inputs(needs))
        winners[needs] = bound.backward().autotune(save_to=path)
    assert [x["kernel"] for x in json.loads(path.read_text())["results"]] == ["gated_backward"] * 3
    for needs, best in winners.items():
        kernel = tt.kernel(gated, config=config, autotune_results=path)
        assert repr(best) in kernel.bind(inputs(needs)).backward().explain()
        train(kernel, *inputs(needs, rows=300))


def test_autotune_needs_real_times():
    with pytest.raises(exc.AutotuneError, match="no real times"):
        searching(softmax).bind((torch.empty(8, 8, device="meta"),)).backward().autotune()


def test_a_bundle_gets_the_tuned_backward_pass(prefer, tmp_path, caplog):
    kernel, x = searching(softmax, config=tt.Config(block_sizes=[8])), torch.randn(512, 256)
    tt.register_op(kernel, namespace="tuned_backward")
    first = kernel.bind((x,)).backward().explain().splitlines()[0]
    prefer(lambda config, _: 1 + (repr(config) in first))
    best = kernel.bind((x,)).backward().autotune()
    with caplog.at_level("DEBUG", "torch_tile"):
        tt.export(tmp_path / "one.bundle", {kernel: [(x,)]}, targets=["cpu"], gradients=True)
    assert repr(best) not in first and f"softmax_backward for cpu with {best!r}" in caplog.text
