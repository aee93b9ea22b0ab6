"""A launch stays in the context that PyTorch's own work is in."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import torch_tile.ops  # noqa: F401
from gpu_testing import assert_exact_after_cast, small_numbers

pytestmark = [
    pytest.mark.modes("cuda"),
    pytest.mark.skipif(torch.version.hip is not None, reason="HIP has no contexts"),
]
ops = torch.ops.tile


@contextlib.contextmanager
def green_context():
    green = torch.cuda.green_contexts.GreenContext.create(num_sms=16, device_id=0)
    green.set_context()
    try:
        yield
    finally:
        torch.cuda.synchronize()
        green.pop_context()


def test_a_launch_in_a_green_context_follows_the_work_before_it(device):
    x = torch.zeros(1 << 20, device=device)
    ops.add(x, x)
    with green_context():
        for _ in range(2):
            x.zero_()
            torch.cuda.synchronize()
            torch.cuda._sleep(10**9)
            got = ops.add(x.fill_(1), x)
            torch.cuda.synchronize()
        assert got[0].item() == 2


@pytest.mark.parametrize(("rows", "depth"), [(4096, 192), (16, 8192)], ids=["persistent", "split"])
def test_a_kernel_first_called_in_a_green_context_outlives_it(device, rows, depth):
    a = small_numbers(rows, depth, device=device)
    b = small_numbers(depth, 2056, device=device, seed=1)
    want = a.float() @ b.float()
    for context in (green_context, green_context, contextlib.nullcontext):
        with context():
            assert_exact_after_cast(ops.matmul(a, b), want)


def test_a_new_thread_has_no_context_and_launches_in_the_primary_one(device):
    x = torch.ones(1000, device=device)
    ops.add(x, x)
    with ThreadPoolExecutor(1) as pool:
        assert torch.equal(pool.submit(ops.add, x, x).result(), x + x)
