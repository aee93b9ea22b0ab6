"""Bounded caches, full memory and huge tensors. See also benchmarks/load.py."""

import itertools

import pytest
import torch
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl
from cache_testing import Child, cap_memory
from load_testing import fresh_namespaces, scale, scales_right
from source_testing import updating
from torch_tile._base import threads
from torch_tile._runtime import plan_cache


@pytest.mark.modes("cpu", "cuda")
def test_what_a_kernel_keeps_is_bounded_and_comes_back(device, monkeypatch):
    monkeypatch.setattr(threads, "MOST_REMEMBERED", 4)
    monkeypatch.setattr(plan_cache, "MOST_PLANS", 4)
    monkeypatch.setattr(plan_cache, "MOST_KINDS_OF_CALL", 2)
    kernel = tt.autotune([tt.Config(block_sizes=[16])], key=["x"])(tt.kernel(scale))
    calls = [*((size, 2) for size in range(2, 14)), *((5, gain) for gain in range(6)), (2, 2)]
    assert all(scales_right(kernel, *call, device) for call in calls)
    runner = kernel._runner
    kept = [runner.binaries._executables, runner._backends, runner.chooser._by_call]
    assert [len(each) for each in kept] == [4, 4, 4]
    assert sum(len(cache.outcomes) for cache in runner._caches.values()) <= 8


def test_an_operator_takes_more_constants_than_it_keeps_tables_for():
    def pick(x: Tensor, word: str) -> Tensor:
        for i in hl.tile(x.size(0)):
            x[i] = len(word) % 2
        return x

    tt.register_op(tt.kernel(pick), namespace="load")
    x = torch.zeros(1)
    for length in [*range(300), 0, 1]:
        assert torch.ops.load.pick(x, "a" * length).item() == length % 2


@pytest.mark.modes("cuda")
def test_a_graph_and_a_queued_launch_outlive_their_kernel(device):
    kernel, x = tt.kernel(scale), torch.ones(64, device=device)
    kernel(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = kernel(x)
    kernel.reset()
    results = []
    for _ in range(600):  # Each loads a module and drops it.
        torch.cuda._sleep(100_000)
        results.append(kernel(x))
        kernel.reset()
    x += 1
    graph.replay()
    assert captured.eq(4).all() and torch.stack(results).eq(2).all()


def staged(x: Tensor, size: int, in_python: bool) -> Tensor:
    out = x.new_empty([size + (int(x[0].item()) if in_python else 0)])
    for i in hl.tile(x.size(0)):
        out[i] = x[i] + 1
    return out


def runs_out_and_recovers(device, size):
    space, x = next(fresh_namespaces), torch.zeros(4, device=device)
    kernel = tt.register_op(tt.kernel(staged), namespace=space)
    calls = (kernel, getattr(torch.ops, space).staged)
    for call, in_python, _ in itertools.product(calls, (False, True), range(2)):
        # PyTorch's own class on the CPU is RuntimeError, from which OutOfMemoryError derives.
        kind = RuntimeError if in_python and device == "cpu" else torch.OutOfMemoryError
        with pytest.raises(kind, match="memory"):
            call(x, size, in_python)
        assert call(x, 4, in_python).tolist() == [1] * 4


def test_a_full_host_raises_and_the_next_call_works():
    def work():
        kernel = tt.kernel(updating(["v = v - v.sum()"]), config={"block_sizes": [2**29]})
        cap_memory(2**30)
        runs_out_and_recovers("cpu", 2**29)
        with pytest.raises(torch.OutOfMemoryError, match="its tiles need"):
            kernel(torch.ones(4), 0)
        cap_memory(2**34)
        return kernel(torch.ones(4), 0).tolist()

    assert Child(work).result() == [-3] * 4


@pytest.mark.modes("cuda")
def test_a_full_gpu_raises_and_the_next_call_works(device):
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 2**28
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        runs_out_and_recovers(device, allowed)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def increment(x):
    for i in hl.tile(x.shape):
        x[i] = x[i] + 1


def row_maxima(x):
    out = x.new_empty(x.size(0))
    for rows in hl.tile(x.size(0)):
        out[rows] = x[rows, :].amax(-1)
    return out


@pytest.mark.full("cpu")
@pytest.mark.modes("cpu", "cuda")
@pytest.mark.parametrize("static_shapes", [True, False])
def test_more_than_2_to_the_31_elements(device, static_shapes):
    add, maxima = (tt.kernel(f, static_shapes=static_shapes) for f in (increment, row_maxima))
    for rows in (40, 2**19 + 5):  # The code for the first must not serve the second.
        x = torch.zeros(rows, 4096, dtype=torch.int8, device=device)
        marks = (torch.arange(rows, device=device) % 101).to(torch.int8)
        x[:, -1] = marks
        for view in (x.view(-1), x):
            add(view)
        assert torch.equal(maxima(x), marks + 2)
        assert maxima(x.view(1, -1)).item() == marks.max() + 2
        x[:, -1] -= marks
        assert [bound.item() for bound in x.aminmax()] == [2, 2]


@pytest.mark.modes("cuda")
def test_the_library_takes_more_than_2_to_the_31_elements(device):
    from torch_tile import ops

    x = torch.randn(2**19 + 128, 4096, dtype=torch.bfloat16, device=device)
    weight = torch.randn(4096, 128, dtype=torch.bfloat16, device=device) / 64
    rows = torch.arange(x.size(0) - 1, 0, -97, device=device)
    torch.testing.assert_close(ops.softmax(x)[rows], x[rows].softmax(-1))
    torch.testing.assert_close(ops.matmul(x, weight)[rows], x[rows] @ weight, atol=0.02, rtol=0.02)
