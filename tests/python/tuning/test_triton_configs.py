"""Triton's ways to give configs."""

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from kernel_testing import last_backend
from op_testing import on_hardware
from torch_tile import exc
from tuning_testing import prefer, searches  # noqa: F401


def block_starts(x: torch.Tensor, BLOCK: hl.constexpr, n: int) -> torch.Tensor:
    """Its result shows its block size."""
    out = torch.empty_like(x)
    for tile in hl.tile(x.size(0), block_size=BLOCK):
        out[tile] = x[tile] + tile.begin + n
    return out


def add_up(total: torch.Tensor, x: torch.Tensor, *, BLOCK: hl.constexpr = 4) -> None:
    for tile in hl.tile(x.size(0), block_size=BLOCK):
        hl.atomic_add(total, [0], x[tile].sum())


def blocks(*sizes, **options):
    return [tt.Config({"BLOCK": size}, num_warps=4, num_stages=2, **options) for size in sizes]


def block_of(kernel, device, n=0, size=100, dtype=torch.int32):
    starts = kernel(torch.zeros(size, dtype=dtype, device=device), n) - n
    return int(starts.unique()[1])


def test_a_config_has_tritons_attributes():
    config = tt.Config({"BLOCK": 128, "ACTIVATION": None}, 8, num_stages=3, pre_hook=print)
    assert config.kwargs == {"BLOCK": 128, "ACTIVATION": None}
    assert (config.num_warps, config.num_stages, config.pre_hook) == (8, 3, print)
    assert config.all_kwargs() == dict(config)
    assert config != tt.Config(dict(config)) == tt.Config(kwargs=dict(config))
    assert eval(repr(config), {"Config": tt.Config}) == config
    with pytest.raises(exc.InvalidConfig, match="cannot hold a `pre_hook`"):
        config.to_json()


def test_a_config_gives_constexprs_and_its_hook_precedes_every_launch(device):
    seen = []
    kernel = tt.kernel(block_starts, config=blocks(16, pre_hook=seen.append)[0])
    assert [block_of(kernel, device, n) for n in (0, 0, 5)] == [16] * 3
    assert [(each["BLOCK"], each["n"], each["x"].numel()) for each in seen][1:] == [
        (16, 0, 100),
        (16, 5, 100),
    ]
    assert kernel(torch.empty(7, device="meta"), n=1).shape == (7,)
    assert len(seen) == 3
    with pytest.raises(TypeError, match="BLOCK"):
        kernel(torch.ones(3, device=device), 0, BLOCK=8)


def test_heuristics_see_each_call_and_the_config(device):
    inner = tt.heuristics({"n": lambda args: args["x"].numel() % args["BLOCK"]})
    kernel = tt.autotune(blocks(16), key=[])(inner(tt.kernel(block_starts, static_shapes=False)))
    for size in (32, 35, 40, 35):
        assert kernel(torch.zeros(size, device=device))[0] == size % 16


@on_hardware
def test_the_key_and_the_dtypes_decide_when_to_tune_again(device, backend, searches, prefer):
    prefer(lambda config, x: 1 + abs(config["BLOCK"] - 8 * (len(searches) + 1)))
    inner = tt.kernel(block_starts, autotune_accuracy_check=False)
    kernel = tt.autotune(blocks(8, 16, 24), key=["n"])(inner)
    assert [block_of(kernel, device, n) for n in (1, 2, 1, 2)] == [8, 16, 8, 16]
    assert block_of(kernel, device, 2, size=90) == 16
    assert block_of(kernel, device, 2, dtype=torch.int64) == 24
    assert len(searches) == 3
    assert last_backend(kernel) == backend


@on_hardware
def test_hooks_run_on_the_copies_while_tuning(device, searches):
    seen = []

    def clear(args):
        seen.append((args["BLOCK"], args["total"].data_ptr(), float(args["total"])))
        args["total"].zero_()

    kernel = tt.autotune(blocks(8, 32, pre_hook=clear), ["x"], restore_value=["total"])
    total = torch.full([1], 5.0, device=device)
    kernel(tt.kernel(add_up))(total, torch.ones(100, device=device))
    assert total.item() == 100
    *tuning, real = seen
    assert real == (searches[0].config["BLOCK"], total.data_ptr(), 5)
    assert {(block, value) for block, _, value in tuning} == {(8, 5), (32, 5)}
    assert total.data_ptr() not in {address for _, address, _ in tuning}


@on_hardware
def test_reset_to_zero_spares_the_callers_tensor(device):
    before, after = [], []
    tuner = tt.autotune(
        [*blocks(8), tt.Config({})],
        key=[],
        reset_to_zero=["total"],
        pre_hook=lambda args, reset_only=False: before.append(float(args["total"])),
        post_hook=lambda args, exception: after.append((args["BLOCK"], float(args["total"]))),
    )
    total = torch.full([1], 5.0, device=device)
    tuner(tt.kernel(add_up))(total, torch.ones(100, device=device))
    assert (set(before), set(after)) == ({0}, {(8, 100), (4, 100)})
    assert total.item() == 105


@on_hardware
def test_configs_are_pruned_before_they_are_compiled(device, searches):
    pruners = {
        "early_config_prune": lambda configs, args, **_: [
            each for each in configs if each.kwargs["BLOCK"] <= args["x"].numel()
        ],
        "perf_model": lambda x, n, BLOCK, num_warps, num_stages: 1 / BLOCK,
        "top_k": 2,
    }

    def copy(x, n, BLOCK: hl.constexpr):
        for tile in hl.tile(x.size(0), block_size=BLOCK):
            x[tile] = n

    kernel = tt.autotune(blocks(8, 16, 32, 64, 128), ["n"], pruners)(tt.kernel(copy))
    kernel(torch.ones(100, device=device), 3)
    assert [trial.config["BLOCK"] for trial in searches[0].trials] == [64, 32]


@on_hardware
def test_such_a_kernel_can_be_an_operator_and_be_compiled(device):
    kernel = tt.autotune(blocks(8, 32), key=[], reset_to_zero=["total"])(tt.kernel(add_up))
    name = f"add_up_{id(kernel)}"
    tt.register_op(kernel, name, namespace="tuning")
    operator = getattr(torch.ops.tuning, name)
    total, x = torch.zeros(1, device=device), torch.ones(100, device=device)
    torch.compile(lambda: operator(total, x), backend="aot_eager", fullgraph=True)()
    operator(total, x)
    plain = tt.heuristics({"BLOCK": lambda args: 16})(tt.kernel(add_up))
    torch.compile(lambda: plain(total, x), backend="aot_eager", fullgraph=True)()
    assert total.item() == 300


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda k: tt.autotune(blocks(8), key=["m"])(k), "`key` names 'm', but .* takes x, n"),
        (lambda k: tt.autotune(blocks(8), [], restore_value=["y"])(k), "`restore_value` names"),
        (lambda k: tt.autotune(blocks(8), [], {"prune": len})(k), "takes early_config_prune"),
        (lambda k: tt.autotune(blocks(8), keys=[])(k), "no option `keys`"),
        (lambda k: tt.autotune(blocks(8), [])(k.fn), "above @kernel"),
        (lambda k: tt.heuristics({"EVEN": len})(k), "heuristics names 'EVEN'"),
        (lambda k: tt.heuristics({"BLOCK": 8})(k), "names to functions"),
    ],
)
def test_a_mistake_in_a_decorator_is_named(make, message):
    with pytest.raises(exc.InvalidAPIUsage, match=message):
        make(tt.kernel(block_starts))


def test_an_installed_pre_hook_outlasts_new_configs():
    calls, x = [], torch.ones(8)

    @tt.kernel(backend="cpu")
    def clear(x):
        for tile in hl.tile(x.size(0)):
            x[tile] = 0

    clear.bind((x,)).set_config(tt.Config(pre_hook=calls.append))
    clear.configs = [tt.Config(block_sizes=[4])]
    clear(x), clear(x)
    assert len(calls) == 2
