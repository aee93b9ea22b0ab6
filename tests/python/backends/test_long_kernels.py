"""What keeps the time of LLVM and NVRTC linear in a very long kernel changes no result."""

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from torch_tile import exc


def long(x, trips: int, steps: hl.constexpr):
    for rows in hl.tile(x.size(0), block_size=4):
        total = x[rows, 0]
        for _ in range(trips):
            for j in hl.static_range(steps):
                x[rows, :] = x[rows, :] + j
                total = total + x[rows, :].amax(-1)
                hl.device_assert(total >= 0, "not negative" if j == 40 else "another")
                total = total - 2**20 * (j == 39) * (trips == 3)
        x[rows, 1] = total
    return x


@pytest.mark.modes("cpu")
def test_values_and_assertions_cross_the_parts(device):
    kernel, x = tt.kernel(long), torch.arange(7 * 70, device=device).view(7, 70)
    expected, total = x.clone(), x[:, 0].clone()
    for j in [*range(100)] * 2:
        total += expected.add_(j).amax(-1)
    expected[:, 1] = total
    assert torch.equal(kernel(x.clone(), 2, 100), expected)
    with pytest.raises(exc.DeviceAssertionError, match="not negative"):
        kernel(x.clone(), 3, 100)
    functions = [kernel.bind((x, 2, steps)).to_code().count("define ") for steps in (10, 100)]
    assert functions[0] == 1 and functions[1] > 5


def summed(x, steps: hl.constexpr):
    for rows in hl.tile(x.size(0), block_size=8):
        v = x[rows, :]
        for j in hl.static_range(steps):
            v = (v + v.amax(-1, keepdim=True) + j) & 255
        x[rows, :] = v
    return x


@pytest.mark.modes("sim", "cuda")
def test_short_loops_are_unrolled_only_in_a_long_gpu_kernel(device):
    kernel, x = tt.kernel(summed), torch.arange(8 * 64, device=device).view(8, 64).int()
    expected = x.clone()
    for j in range(280):
        expected = (expected + expected.amax(-1, keepdim=True) + j) & 255
    assert torch.equal(kernel(x.clone(), 280), expected)
    few, many = (kernel.bind((x, steps)).to_code(arch="sm_90a") for steps in (40, 280))
    assert many.count("UNROLL for") < few.count("UNROLL for")
