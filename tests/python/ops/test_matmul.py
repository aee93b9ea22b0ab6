"""matmul, the linear layers and grouped_matmul."""

import math

import pytest
import torch
import torch.nn.functional as F

import torch_tile.ops  # noqa: F401
from op_references import ACTIVATIONS, gated_linear, linear
from op_testing import check, each, each_dtype, each_form, each_layout, noise, on_the_host
from torch_tile.exc import DeviceAssertionError

ops = torch.ops.tile
each_size = each(
    "size", (0, 8, 8), (8, 0, 8), (8, 8, 0), (1, 1, 1), (1, 40, 72), (37, 21, 75), (136, 72, 200)
)


def grouped_matmul(x, weights, ends):
    group = (torch.arange(x.size(0), device=x.device)[:, None] >= ends).sum(-1)
    padded = torch.cat([weights, weights.new_zeros([1, *weights.shape[1:]])])
    return (x[:, None] @ padded[group])[:, 0]


@pytest.mark.matrix
@each_dtype
@each_layout
@each_size
def test_matmul(device, dtype, layout, size):
    m, n, k = size
    a, b = noise((m, k), device, dtype, layout), noise((k, n), device, dtype, layout, seed=1)
    check(ops.matmul, torch.matmul, a, b)


@each("left,right", ("dense", "transposed"), ("transposed", "dense"), ("misaligned", "dense"))
def test_matmul_takes_operands_of_different_layouts(device, left, right):
    a = noise((72, 136), device, torch.bfloat16, left)
    check(ops.matmul, torch.matmul, a, noise((136, 40), device, torch.bfloat16, right))


@pytest.mark.matrix
@each_dtype
@each_layout
@each("batches", ((3,), (3,)), ((3,), ()), ((), (3,)), ((0,), (1,)), ((2, 1), (1, 3)))
def test_batched_matmul(device, dtype, layout, batches):
    a = noise((*batches[0], 24, 40), device, dtype, layout)
    check(ops.matmul, torch.matmul, a, noise((*batches[1], 40, 16), device, dtype, layout))


@pytest.mark.matrix
@each_dtype
@each_layout
@each_size
@each("has_bias", False, True)
def test_linear(device, dtype, layout, size, has_bias):
    m, n, k = size
    x, weight = noise((m, k), device, dtype, layout), noise((n, k), device, dtype, layout, seed=1)
    check(ops.linear, linear, x, weight, noise((n,), device, dtype, layout) if has_bias else None)


@pytest.mark.matrix
@each_dtype
@each("activation", *ACTIVATIONS)
@each("batch", (), (19,), (2, 3, 5))
def test_linear_activations(device, dtype, activation, batch):
    x, weight = noise((*batch, 72), device, dtype), noise((40, 72), device, dtype, scale=0.2)
    check(ops.linear, linear, x, weight, noise((40,), device, dtype), activation)


@pytest.mark.matrix
@pytest.mark.full("sim")
@each_form
@each_size
def test_gated_linear(device, dtype, layout, size):
    m, n, k = size
    weights = (noise((n, k), device, dtype, layout, seed, scale=0.2) for seed in (1, 2))
    check(ops.gated_linear, gated_linear, noise((2, m, k), device, dtype, layout), *weights)


@pytest.mark.matrix
@pytest.mark.full("sim")
@each_form
@each("rows,ends", (0, [0, 0]), (5, []), (1, [1]), (9, [0, 4, 4, 7]), (700, [3, 256, 257, 700]))
@each("n,k", (40, 72), (21, 75), (8, 0), (0, 8))
def test_grouped_matmul(device, dtype, layout, rows, ends, n, k):
    x = noise((rows, k), device, dtype, layout)
    weights = noise((len(ends), k, n), device, dtype, layout)
    ends = torch.tensor(ends, dtype=torch.int64, device=device)
    check(ops.grouped_matmul, grouped_matmul, x, weights, ends)
    # The other spelling may get other tiles, and whole numbers add up alike in any order.
    x, weights = x.round_(), weights.round_()
    got = ops.grouped_matmul(x, weights, F.pad(ends, (1, 0)).int())
    assert torch.equal(got, ops.grouped_matmul(x, weights, ends))


def test_nan_stays_in_its_group(device):
    x, weights = (noise(shape, device, torch.bfloat16) for shape in ((300, 64), (3, 64, 32)))
    x[99, 0], x[299, 0], weights[2, 0, 0] = math.nan, math.nan, math.nan
    got = ops.grouped_matmul(x, weights, torch.tensor([100, 200, 290], device=device))
    assert got.isnan().any(-1).nonzero().flatten().tolist() == [99, *range(200, 290)]


@on_the_host
@each("offsets", [5, 3], [-1, 3], [3, 9], [1, 3, 8], [3, 2**32 + 4])
def test_bad_offsets_are_refused(device, offsets):
    x, weights = noise((8, 16), device), noise((2, 16, 16), device)
    with pytest.raises(DeviceAssertionError, match="offsets must rise from 0"):
        ops.grouped_matmul(x, weights, torch.tensor(offsets))


@each_dtype
def test_nan_and_infinity_stay_in_their_rows_and_columns(device, dtype):
    a, b = noise((136, 200), device, dtype), noise((200, 72), device, dtype)
    a[3, 199], b[0, 71] = math.nan, -math.inf
    check(ops.matmul, torch.matmul, a, b)
    check(ops.linear, linear, a, b.T.contiguous(), None, "relu")


@pytest.mark.modes("cuda")
@each_dtype
@each("size", (2048, 2048, 1024), (16, 14336, 4096), (1000, 3000, 520), (1027, 515, 259))
def test_large(device, dtype, size):
    m, n, k = size
    a, b = noise((m, k), device, dtype), noise((k, n), device, dtype, seed=1, scale=k**-0.5)
    check(ops.matmul, torch.matmul, a, b)
    check(ops.linear, linear, a, b.T.contiguous(), noise((n,), device, dtype), "gelu_tanh")
