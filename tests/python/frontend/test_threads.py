"""Threads that compile and call at once."""

import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from kernel_testing import compilations
from load_testing import fresh_namespaces, scale, scales_right
from source_testing import updating
from torch_tile import _C
from torch_tile._backends import compiling

THREADS = 8


@pytest.mark.modes("cpu", "cuda")
def test_threads_compile_one_kernel_side_by_side(device, monkeypatch, no_disk_cache):
    meeting, compile_and_log = threading.Barrier(THREADS), compiling.compile_and_log

    def compile_together(*args):
        meeting.wait(60)
        return compile_and_log(*args)

    monkeypatch.setattr(compiling, "compile_and_log", compile_together)
    kernel = tt.kernel(scale)
    with ThreadPoolExecutor(THREADS) as pool:
        assert all(pool.map(lambda n: scales_right(kernel, 10, n, device), range(2, 2 + THREADS)))


@pytest.mark.modes("cpu", "cuda")
def test_threads_register_compile_and_call_at_once(device, no_disk_cache):
    space, shared = next(fresh_namespaces), tt.kernel(scale)

    def serve(number):
        tt.register_op(shared, f"scale_{number}", namespace=space)
        operator = getattr(getattr(torch.ops, space), f"scale_{number}")
        calls = itertools.product(range(20), range(2, 8), (shared, operator))
        return all(scales_right(call, size, 3, device) for _, size, call in calls)

    with ThreadPoolExecutor(THREADS) as pool:
        assert all(pool.map(serve, range(THREADS)))
    assert compilations(shared) <= 6


def test_threads_may_meet_different_captured_tensors():
    first, second = torch.ones(4), torch.full([4], 2.0)

    @tt.kernel
    def choose(x):
        table = first if x.size(0) % 2 else second
        for i in hl.tile(x.size(0)):
            x[i] = table[0]
        return x

    with ThreadPoolExecutor(THREADS) as pool:
        sizes = [*range(2, 2 + THREADS)] * 3
        found = pool.map(lambda size: choose(torch.zeros(size))[0].item(), sizes)
        assert list(found) == [2 - size % 2 for size in sizes]


def releases_the_gil(work):
    """With no switches by time, this thread runs only when the other one lets it."""
    state = {"is_working": False, "was_seen": False}

    def repeat():
        for _ in range(100):
            state["is_working"] = True
            state["was_seen"] or work()
            state["is_working"] = False

    usual = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        (thread := threading.Thread(target=repeat)).start()
        state["was_seen"] = state["is_working"]
        thread.join()
    finally:
        sys.setswitchinterval(usual)
    return state["was_seen"]


@pytest.mark.parametrize("name", ["cpu", "cuda"])
def test_compiling_releases_the_gil(name, no_disk_cache):
    bound = tt.kernel(updating(["v = v * v + 1"] * 200)).bind([torch.ones(100), 0])
    loops = bound._trace(None, name, None)
    backend, ((function, config),) = loops.backend, loops.launches
    compiler = backend.compiler()
    assert releases_the_gil(lambda: _C.complete_configs([function], {}, {}, backend.target))
    assert releases_the_gil(
        lambda: _C.compile_binary(function, config, backend.target, compiler, None)
    )
    assert not releases_the_gil(lambda: sum(range(1000)))
