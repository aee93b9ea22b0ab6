"""add, swiglu, rope and dropout."""

import math

import pytest
import torch

import torch_tile.ops  # noqa: F401
from op_references import rope
from op_samples import reference_of
from op_testing import check, each, each_dtype, each_form, each_layout, noise

ops = torch.ops.tile
each_shape = each("shape", (), (0,), (1,), (3, 0), (1031,), (5, 37), (2, 3, 16), (2, 1, 3, 9))


def swiglu(gate, up):
    return gate * torch.sigmoid(gate) * up


@pytest.mark.matrix
@each_dtype
@each_layout
@each_shape
def test_add(device, dtype, layout, shape):
    x, y = (noise(shape, device, dtype, layout, seed) for seed in range(2))
    check(ops.add, torch.add, x, y)


@each("left,right", ((5, 1), (1, 9)), ((2, 3, 8), (8,)), ((), (4, 3)), ((1, 3), (0, 1)))
def test_add_broadcasts(device, left, right):
    check(ops.add, torch.add, noise(left, device), noise(right, device))


def test_add_takes_operands_of_different_layouts(device):
    check(ops.add, torch.add, noise((9, 17), device, layout="transposed"), noise((9, 17), device))


def test_add_promotes(device):
    x = noise((19,), device, torch.float16)
    check(ops.add, torch.add, x, noise((19,), device, torch.bfloat16), dtype=torch.float32)
    check(ops.add, torch.add, x, torch.tensor(0.5, device=device), dtype=torch.float16)


@pytest.mark.matrix
@each_dtype
@each_layout
@each_shape
def test_swiglu(device, dtype, layout, shape):
    gate, up = (noise(shape, device, dtype, layout, seed, scale=3.0) for seed in range(2))
    check(ops.swiglu, swiglu, gate, up)


def test_swiglu_takes_the_halves_of_one_tensor(device):
    check(ops.swiglu, swiglu, *noise((2, 5, 48), device, torch.bfloat16).chunk(2, -1))


@pytest.mark.parametrize("name,reference", [("add", torch.add), ("swiglu", swiglu)])
def test_special_values(device, name, reference):
    x = torch.tensor([math.nan, math.inf, -math.inf, math.inf, -200.0, 200.0, 0.0], device=device)
    y = torch.tensor([1.0, 2.0, 1.0, -math.inf, 1.0, 1.0, math.inf], device=device)
    torch.testing.assert_close(getattr(ops, name)(x, y), reference(x, y), equal_nan=True)


@pytest.mark.matrix
@each_dtype
@each_layout
@each("shape", (5, 2), (0, 3, 8), (2, 0, 8), (1, 1, 1, 64), (2, 3, 19, 96), (2, 2, 3, 7, 10))
def test_rope(device, dtype, layout, shape):
    cos, sin = (noise(shape[-2:], device, dtype, layout, seed) for seed in (1, 2))
    check(ops.rope, rope, noise(shape, device, dtype, layout), cos, sin)


def test_rope_keeps_the_layout_of_a_projection(device):
    x = noise((2, 11, 3, 32), device, torch.bfloat16).transpose(1, 2)
    cos, sin = (noise((11, 32), device, seed=seed) for seed in (1, 2))
    assert check(ops.rope, rope, x, cos, sin).stride() == x.stride()


@pytest.mark.matrix
@pytest.mark.full("sim")
@each_form
@each_shape
@each("p,seed", (0.0, 1), (0.3, 2**40 + 5), (0.9, -7), (1.0, 0))
def test_dropout(device, dtype, layout, shape, p, seed):
    check(ops.dropout, reference_of("dropout"), noise(shape, device, dtype, layout), p, seed)


def test_dropout_drops_independently_at_its_rate(device):
    ones = torch.ones(1 << 16, device=device)
    first, second = (ops.dropout(ones, 0.25, seed) for seed in (1, 2))
    torch.testing.assert_close(first.unique().tolist(), [0.0, 4 / 3], rtol=1e-6, atol=0)
    assert abs((first == 0).float().mean() - 0.25) < 0.01
    for other in (second, *(first.roll(shift) for shift in (1, 2, 3, 4))):
        assert abs(((first == 0) & (other == 0)).float().mean() - 0.25**2) < 0.005


@pytest.mark.modes("cuda")
def test_large(device):
    x, y = (noise((4, 8, 1031, 128), device, torch.bfloat16, seed=seed) for seed in range(2))
    check(ops.add, torch.add, x, y)
    check(ops.swiglu, swiglu, x, y)
    check(ops.rope, rope, x, y[0, 0], y[0, 1])
