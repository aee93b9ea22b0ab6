"""Atomics at rows that data names take the hardware's instructions, and its vectors."""

import math
import re

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from gpu_testing import cuda_kernel, small_numbers
from op_testing import meta

pytestmark = pytest.mark.modes("sim", "cuda")


@tt.kernel(config=tt.Config(block_sizes=[16, 64]))
def scatter(atomic, targets, x, out):
    for rows, columns in hl.tile(x.shape):
        atomic(out, [targets[rows], columns], x[rows, columns])


@pytest.mark.matrix
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("columns", [72, 68, 66, 65])
def test_sums_of_rows_go_in_vectors(device, dtype, columns):
    x = small_numbers(37, columns, device=device, dtype=dtype)
    targets = torch.randint(5, [37], device=device)
    out = torch.ones_like(x[:5])
    want = out.index_add(0, targets, x)
    scatter(hl.atomic_add, targets, x, out)
    assert torch.equal(out, want)
    source = cuda_kernel(scatter.bind((hl.atomic_add, targets, x, out)))
    width = math.gcd(columns, 16 // dtype.itemsize)
    assert re.findall(r"add_global<(\d+)>", source) == [str(width)]


@pytest.mark.matrix
@pytest.mark.parametrize("dtype", [torch.float32, torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize(("atomic", "fold"), [(hl.atomic_min, "amin"), (hl.atomic_max, "amax")])
def test_extremes_of_either_sign_and_nan(device, dtype, atomic, fold):
    x = small_numbers(9, 70, device=device, dtype=dtype)
    out = small_numbers(3, 70, device=device, dtype=dtype, seed=1)
    if dtype.is_floating_point:
        special = torch.tensor([math.nan, -math.nan, math.inf, -math.inf], device=device)
        x[4, :4], out[1, 4:40] = special, special.repeat(9)
    targets = torch.arange(9, device=device) % 3
    want = getattr(torch.cat([out, x]).view(4, 3, 70), fold)(0)
    scatter(atomic, targets, x, out)
    torch.testing.assert_close(out, want, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(("rows", "is_blocked"), [(300_000, True), (3_000, False)])
def test_columns_of_a_large_table_take_turns_in_the_cache(rows, is_blocked):
    arguments = hl.atomic_add, meta(2**21, dtype=torch.int64), meta(2**21, 64), meta(rows, 64)
    bound = tt.kernel(scatter.fn, static_shapes=True).bind(arguments)
    blocked = tt.Config(block_sizes=[64, 32], loop_orders=[[0, 1]])
    source = bound.to_code(blocked, backend="cuda", arch="sm_90a")
    assert (source == bound.to_code(backend="cuda", arch="sm_90a")) == is_blocked
