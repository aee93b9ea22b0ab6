"""The GPU's space and cost model, on kernels as users write them. No GPU is needed."""

import math
import random

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from benchmarks import user_kernels
from benchmarks.tuning import CASES, ranked_configs
from torch_tile._base.timing import Timer
from torch_tile.autotuner._candidates import Candidates
from torch_tile.autotuner._problem import Problem
from torch_tile.autotuner._workload import Workload

ARCH = "sm_90a"


def bind(name, *shapes, device="meta", **settings):
    args = [torch.randn(shape, dtype=torch.bfloat16, device=device) for shape in shapes]
    return tt.kernel(getattr(user_kernels, name), fast_math=True, **settings).bind(args)


def ranking(name, *shapes, count=100_000, arch=ARCH):
    return ranked_configs(bind(name, *shapes), count, arch)


def keys_of(configs):
    return {key for config in configs for key in config}


@pytest.mark.parametrize("arch", [ARCH, "sm_86"])
@pytest.mark.parametrize("name", CASES)
def test_the_default_comes_first_and_the_compiler_takes_all_that_follow(name, arch):
    bound = bind(name, *CASES[name].shapes["cuda"])
    first, *others = ranked_configs(bound, 600, arch)
    assert bound.to_code(first, arch=arch) == bound.to_code(arch=arch)
    assert len(set(others)) == len(others) > 100
    sample = others[:10] + random.Random(0).sample(others, 30)
    assert len({bound.to_code(config, arch=arch) for config in sample}) > 30


def test_a_search_of_dots_goes_on_past_configs_that_their_price_rules_out():
    bound = bind("attention", *[(64, 4096, 128)] * 3)
    backend = bound._trace(None, "cuda", ARCH).backend
    problem = Problem(bound.kernel, bound._args, backend, [], bound.kernel.settings)
    search = problem.search(1.5, [])
    for _ in range(6):
        point = search.ask()
        assert point is not None
        search.tell(point, problem.predict(problem.config_at(point)))


def test_each_choice_is_offered_only_where_it_can_pay():
    always = {"block_sizes", "num_warps", "pid_type"}
    dots = always | {"loop_orders", "num_stages", "multicast"}
    assert keys_of(ranking("softmax", (65536, 512))) == always | {"reduction_loops"}
    assert keys_of(ranking("matmul", *[(8192, 8192)] * 2, count=3000)) - dots == {"l2_groupings"}
    attention = ranking("attention", *[(128, 4096, 128)] * 3, count=300)
    assert keys_of(attention) == dots | {"lag", "turns"}
    assert not any(each.turns and each.block_sizes[1] == 64 for each in attention)
    on_ampere = ranking("matmul", (16, 8192), (8192, 4096), count=500, arch="sm_86")
    assert not keys_of(on_ampere) & {"multicast", "turns"}


def test_what_is_known_to_be_fast_ranks_high():
    attention = ranking("attention", *[(128, 4096, 64)] * 3, count=4)
    assert tt.Config(block_sizes=[1, 192, 128]) in attention
    assert all(each.loop_splits for each in ranking("matmul", (16, 65536), (65536, 512), count=5))
    for wide in ranking("softmax", (512, 131072), count=3)[1:]:
        chunks = 131072 // wide.reduction_loops[0]
        assert chunks <= 8 and wide.loop_splits in (None, chunks)  # Each row is read once.


def test_nvrtc_compiles_a_batch_and_a_config_that_spills_is_not_run():
    bound = bind("softmax", (8192, 8192))
    backend = bound._trace(None, "cuda", ARCH).backend
    bound.kernel.settings.autotune_precompile_jobs = 2
    problem = Problem(bound.kernel, bound._args, backend, [], bound.kernel.settings)
    given = [*problem.ranking(1), tt.Config(block_sizes=[16], reduction_loops=[None], num_warps=32)]
    candidates = Candidates(problem, [Workload(problem, None, Timer())], given, 1.5, 3)
    while not candidates.is_spent:
        candidates.next_batch(math.inf, math.inf)
    candidates.close()
    ordered = sorted(candidates.distinct, key=lambda each: each.number)
    assert [candidates.drop_if_spilling(each) for each in ordered] == [False, True, False]
    assert "spills" in ordered[1].trial.failure


@pytest.mark.matrix
@pytest.mark.modes("sim", "cuda")
@pytest.mark.parametrize("place", [1, 30, 300])
@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("softmax", [(3, 20000)]),
        ("matmul", [(200, 520), (520, 264)]),
        ("attention", [(2, 400, 64)] * 3),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_config_of_the_space_gives_the_right_result(device, name, shapes, place):
    bound = bind(name, *shapes, device=device)
    config = ranked_configs(bound, place + 1, ARCH if device == "cpu" else None)[-1]
    expected = CASES[name].eager(*(x.float() for x in bound._args))
    got = bound.compile_config(config)(*bound._args).float()
    torch.testing.assert_close(got, expected, rtol=0.02, atol=0.02 * float(expected.std()))


def test_a_grid_of_unknown_size_is_not_taken_for_a_small_one():
    def column_sums_of_parts(x, part_count: int):
        width = hl.specialize(x.size(1))
        span = x.size(0) // part_count
        out = x.new_empty([part_count, width])
        for part in hl.grid(part_count):
            total = hl.zeros([width])
            for rows in hl.tile(part * span, part * span + span):
                total += x[rows, :].sum(0)
            out[part, :] = total
        return out

    args = (torch.empty(16384, 4096, device="meta"), 256)
    kernel = tt.kernel(column_sums_of_parts, static_shapes=False)
    assert "Launch 1 of 1" in kernel.bind(args).explain(arch="sm_90a")
