"""A search harms nothing. The faults, hangs and signals here are real."""

import math
import os
import signal
import sys
import threading

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from torch_tile import exc
from torch_tile.autotuner import EnumFragment, _choice, _isolation, _session, _tuner
from torch_tile.ops._attention import attention
from tuning_testing import config_of, double, prefer, searches, sizes, softmax  # noqa: F401

pytestmark = pytest.mark.modes("cpu", "cuda")


def flawed(x: torch.Tensor, numbers: torch.Tensor) -> torch.Tensor:
    """Doubles `x`, with the flaw that its config names. `numbers` is 1 and the farthest offset."""
    flaw = hl.register_tunable("flaw", EnumFragment(["none"]))
    out = torch.empty_like(x)
    for tile in hl.tile(x.size(0) - (flaw == "omits the last")):
        value = x[tile] * 2
        if flaw == "wrong":
            value = torch.where(tile.index == 7, value * 1.01, value)
        if flaw == "hangs":
            count = numbers[0]
            while count > 0:
                count = count % 3 + numbers[0]
            value = value + count
        if flaw == "asserts":
            hl.device_assert(value != value, "no such value")
        out[tile] = value
        if flaw == "faults":
            out[tile.index + numbers[1]] = value
        if flaw == "strays":
            out[tile.index + numbers[0] * x.size(0)] = value
    return out


def flawed_args(device):
    return torch.rand(1000, device=device) + 1, torch.tensor([1, -(2**31)], device=device)


def doubled(x, numbers):
    return x * 2


def with_flaws(*flaws, **settings):
    configs = [tt.Config(flaw=flaw) for flaw in flaws]
    settings |= {"index_dtype": torch.int64, "check_bounds": False}
    return tt.kernel(flawed, configs=configs, **settings)


def test_candidates_that_fail_fault_hang_or_err_are_dropped(device, searches, capsys):
    causes = {
        "wrong": "1 of 1000 elements differ",
        "omits the last": "1 of 1000 elements differ",
        "strays": "writes outside a tensor",
        "asserts": "no such value|assert|launch failure",
        "faults": "Segmentation fault|illegal memory access",
        "hangs": "did not end within",
    }
    kernel = with_flaws("none", *causes, autotune_baseline_fn=doubled)
    kernel.configs += [tt.Config(block_sizes=[8, 8]), tt.Config(block_sizes=[16])]
    x, numbers = flawed_args(device)
    assert torch.equal(kernel(x, numbers), x * 2)
    good, *bad, malformed, last = searches[0].trials
    for trial, cause in zip(bad, causes.values(), strict=True):
        assert trial.seconds is None
        assert any(part in trial.failure for part in cause.split("|")), trial
    assert "has 2 block sizes" in malformed.failure
    assert good.seconds > 0 and last.seconds > 0
    assert "dropped Config(flaw='wrong'): 1 of 1000" in capsys.readouterr().err


GPU_THAT_ASSERTS = """
import sys
from multiprocessing.connection import Connection
sys.path[:] = sys.argv[4:]
from torch_tile.autotuner._isolation import LastError
connection = Connection(int(sys.argv[1]))
connection.recv()
print("k.py:7: : block: [0,0,0], thread: [0,0,0] Assertion `no such id` failed.", file=sys.stderr)
connection.send(LastError("assert triggered", is_fault=True))
"""


def test_the_assertion_that_a_gpu_prints_is_the_cause(monkeypatch):
    monkeypatch.setattr(_isolation, "_MAIN", GPU_THAT_ASSERTS)
    with pytest.raises(_isolation.NoWorkerError, match="k.py:7.*no such id"):
        _isolation.Worker(torch.device("cpu")).wait_for_start(math.inf)


def test_a_kernel_that_strays_with_any_config_is_given_up(device, searches):
    kernel = tt.kernel(flawed, check_bounds=False, autotune_config_overrides={"flaw": "strays"})
    with pytest.raises(exc.AutotuneError, match="outside a tensor") as caught:
        kernel.autotune(flawed_args(device))
    assert str(caught.value).count("outside") == 4
    assert "def flawed" in str(caught.value)


def test_where_no_config_is_safe_none_runs(device):
    kernel = with_flaws("strays", "wrong", autotune_baseline_fn=doubled)
    with pytest.raises(exc.AutotuneError, match=r"(?s)No config.*outside a tensor.*differ"):
        kernel(*flawed_args(device))


@pytest.mark.parametrize(
    ("settings", "is_kept"),
    [
        ({}, False),
        ({"autotune_baseline_rtol": 0.02}, True),
        ({"autotune_baseline_atol": 0.1}, True),
        ({"autotune_accuracy_check": False}, True),
        ({"autotune_baseline_accuracy_check_fn": lambda got, expected: None}, True),
        ({"autotune_baseline_accuracy_check_fn": torch.testing.assert_close}, False),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else None,
)
def test_the_check_can_be_set(device, searches, settings, is_kept):
    with_flaws("none", "wrong", autotune_baseline_fn=doubled, **settings)(*flawed_args(device))
    assert (searches[0].trials[1].failure is None) == is_kept


def test_the_tolerance_follows_the_size_of_the_values(device, searches):
    x, numbers = flawed_args(device)
    with pytest.raises(
        exc.AutotuneError, match=r"1 of 1000 elements differ, first at \[7\].*`flaw`"
    ):
        with_flaws("none", "wrong")(x * 1e-9, numbers)


def test_another_order_of_rounding_is_no_error(device, searches):
    """The first rows of a causal attention are far larger than most, and so are their errors."""
    qkv = [torch.randn(2, 2048, 16, dtype=torch.bfloat16, device=device) for _ in range(3)]
    configs = [tt.Config(block_sizes=[64, keys]) for keys in (128, 16, 32)]
    tt.kernel(attention.fn, configs=configs)(*qkv, True)
    assert [trial.failure for trial in searches[0].trials] == [None] * 3


def accumulate(total: torch.Tensor, x: torch.Tensor, counts: torch.Tensor) -> None:
    counts.mul_(2)
    for tile in hl.tile(x.size(0)):
        total[tile] += x[tile]
        hl.atomic_add(counts, [tile], 1)


@pytest.mark.parametrize(
    "layout", ["apart", "same", "interleaved", "other storage", "of a large one"]
)
def test_arguments_are_changed_once_by_a_call_and_never_by_a_search(device, searches, layout):
    def make():
        base = torch.arange(6e6 if layout == "of a large one" else 2001.0, device=device)
        total, x = {
            "apart": (base[:1000], base[1000:2000].clone()),
            "same": (base[1:1001],) * 2,
            "interleaved": (base[:2000:2], base[1::2]),
            "other storage": (base[:1000], torch.from_dlpack(base[:1000])),
            "of a large one": (base[-1000:], base[-2001:-1001]),
        }[layout]
        return base, (total, x, torch.ones(1000, dtype=torch.int32, device=device))

    kernel = tt.kernel(accumulate, configs=sizes(16, 64, 256), ignore_warnings=[exc.BaseWarning])
    (base, args), (pristine, (total, x, counts)) = make(), make()
    versions = [each._version for each in args]
    kernel.autotune(args, force=False)
    assert [trial.failure for trial in searches[0].trials] == [None] * 3
    assert torch.equal(base, pristine) and torch.equal(args[2], counts)
    assert [each._version for each in args] == versions
    kernel(*args)
    total += x.clone()
    assert torch.equal(base, pristine) and torch.equal(args[2], counts * 3)


@pytest.mark.parametrize("is_traceable", [True, False])
def test_captured_tensors_and_the_random_state_are_kept(device, searches, is_traceable):
    calls, sums = torch.zeros(2, device=device), torch.zeros(100, device=device)

    def noisy(x):
        out = torch.empty_like(x)
        if not is_traceable:
            calls.add_(torch.rand(2, device=x.device).ceil() * x[0].item())
        for tile in hl.tile(x.size(0)):
            sums[tile] += x[tile]
            out[tile] = torch.rand_like(x[tile])
        return out

    x, results = torch.ones(100, device=device), []
    # The numbers of rand_like depend on the block size, so only their hooks tell these apart.
    three = [tt.Config(block_sizes=[16], pre_hook=hook) for hook in (len, list, dict)]
    for configs in (three, sizes(16)):
        torch.manual_seed(0)
        results.append((tt.kernel(noisy, configs=configs)(x), torch.rand(3, device=device)))
    assert [trial.failure for trial in searches[0].trials] == [None] * 3
    torch.testing.assert_close(*results, rtol=0, atol=0)
    assert sums.tolist() == [2] * 100
    assert calls.tolist() == [0 if is_traceable else 2] * 2


def test_later_loops_and_gathers_are_tried_on_their_real_inputs(device, searches):
    def twice(x, order):
        places, out = torch.empty_like(order), torch.empty_like(x)
        for tile in hl.tile(x.size(0)):
            places[tile] = order[tile] - 2**40
        hl.barrier()
        for tile in hl.tile(x.size(0)):
            out[places[tile]] = x[tile]
        return out

    x, order = torch.randn(5000, device=device), torch.randperm(5000, device=device)
    kernel = tt.kernel(twice, index_dtype=torch.int64)
    kernel.autotune((x, order + 2**40))
    assert len(searches[0].trials) > 2
    assert {trial.failure for trial in searches[0].trials} == {None}
    assert torch.equal(kernel(x, order + 2**40)[order], x)


def test_ctrl_c_keeps_the_best_so_far_even_while_a_candidate_hangs(
    device, searches, capsys, monkeypatch
):
    # Neither the limit on a launch nor a quicker compilation may come first.
    monkeypatch.setattr(_isolation.Sandbox, "end_candidate", lambda *_, **__: None)
    interrupt = threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT])
    hanging = tt.Config(flaw="hangs", pre_hook=lambda args: interrupt.start())
    kernel = with_flaws("none", autotune_precompile_jobs=1)
    kernel.configs += [hanging, tt.Config(block_sizes=[16])]
    x, numbers = flawed_args(device)
    assert torch.equal(kernel(x, numbers), x * 2)
    assert [trial.config for trial in searches[0].trials] == [tt.Config(flaw="none")]
    assert "stopped early: Ctrl-C" in capsys.readouterr().err
    assert _isolation._spare.take(x.device) is None  # The hung worker is gone.
    kernel(x, numbers)
    assert len(searches) == 1


def test_a_budget_keeps_the_best_so_far(device, searches, monkeypatch, prefer):
    clock = [0.0]

    def cost(config, x):
        clock[0] += 100
        return 1e-3 / config.block_sizes[0]

    prefer(cost)
    fake = type("Clock", (), {"monotonic": staticmethod(lambda: clock[0])})
    for module in ("_tuner", "_candidates", "_isolation"):
        monkeypatch.setattr(f"torch_tile.autotuner.{module}.time", fake)
    x = torch.randn(100, device=device)
    kernel = tt.kernel(double, configs=sizes(8, 16, 32, 64), autotune_budget_seconds=250)
    kernel(x)
    assert "budget" in searches[0].stopped
    assert config_of(kernel, x).block_sizes == [16]
    # The result serves the same budget, but not a larger one.
    tt.kernel(double, configs=kernel.configs, autotune_budget_seconds=250)(x)
    assert len(searches) == 1
    tt.kernel(double, configs=kernel.configs)(x)
    assert searches[1].config.block_sizes == [64]


def test_a_search_that_is_asked_for_does_not_spend_its_budget_on_starting(
    device, searches, monkeypatch
):
    _isolation._spare.take(None)
    had_started, run = [], _tuner.Tuner.run

    def noting(self):
        had_started.append(_isolation._spare._worker.has_started)
        return run(self)

    monkeypatch.setattr(_tuner.Tuner, "run", noting)
    kernel, x = tt.kernel(double, configs=sizes(8, 16)), torch.ones(100, device=device)
    with pytest.raises(exc.AutotuneError, match="No config of double was timed.*budget"):
        kernel.autotune((x,), budget_seconds=1e-9)
    assert had_started == [True]


def test_a_launch_at_the_deadline_does_not_cost_the_worker(device, searches, monkeypatch):
    vet, workers = _isolation.Sandbox.vet, []

    def late(self, *args):
        workers.append(self._ready_worker())
        self._deadline = 0
        vet(self, *args)

    monkeypatch.setattr(_isolation.Sandbox, "vet", late)
    monkeypatch.setattr(_isolation, "_GRACE_SECONDS", 300)
    tt.kernel(double, configs=sizes(8, 16))(torch.ones(1 << 20, device=device))
    assert workers[0].is_alive


def test_with_no_time_at_all_the_first_pick_runs(device, searches):
    x = torch.randn(2048, 1024, device=device)
    kernel = tt.kernel(softmax, autotune_effort="quick", autotune_budget_seconds=0)
    torch.testing.assert_close(kernel(x), x.softmax(-1))
    assert searches[0].trials == []


def test_without_a_worker_nothing_is_tried_unless_the_user_says_so(
    device, searches, monkeypatch, capsys
):
    monkeypatch.setattr(_isolation, "_spare", _isolation._Spare())
    monkeypatch.setattr(sys, "executable", "/bin/false")
    x = torch.randn(100, device=device)
    assert torch.equal(tt.kernel(double, configs=sizes(8, 16))(x), x * 2)
    assert searches[0].trials == []
    assert "autotune_benchmark_subprocess=False" in capsys.readouterr().err
    tt.kernel(double, configs=sizes(8, 16), autotune_benchmark_subprocess=False)(x)
    assert len(searches[1].trials) == 2


def test_a_search_waits_for_the_end_of_a_capture(device, searches, monkeypatch):
    x, kernel = torch.randn(100, device=device), tt.kernel(double, configs=sizes(8, 16))
    if device == "cuda":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            captured = kernel(x)
        graph.replay()
    else:
        with monkeypatch.context() as patch:
            for module in (_choice, _session):
                patch.setattr(module, "is_capturing", lambda device: True)
            captured = kernel(x)
            with pytest.raises(exc.AutotuneError, match="being captured"):
                kernel.autotune((x,))
    assert torch.equal(captured, x * 2)
    assert searches == []
    kernel(x)
    assert len(searches) == 1


def test_a_mistake_in_a_kernel_is_raised_as_without_a_search(device, searches):
    def mistaken(x):
        assert x.ndim == 1, "needs a vector"
        for tile in hl.tile(x.size(0)):
            x[tile] = x[tile, 0]

    kernel = tt.kernel(mistaken, autotune_effort="quick")
    with pytest.raises(AssertionError, match="needs a vector"):
        kernel(torch.ones(1 << 10, 1 << 10, device=device))
    with pytest.raises(exc.RankMismatch):
        kernel(torch.ones(1 << 20, device=device))
    assert searches == []
