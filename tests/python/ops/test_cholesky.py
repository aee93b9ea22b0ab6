"""cholesky_update."""

import math

import pytest
import torch

import torch_tile.ops  # noqa: F401
from op_testing import each, each_layout, noise

update = torch.ops.tile.cholesky_update


@pytest.mark.matrix
@pytest.mark.full("sim")
@each_layout
@each("dtype,limit", (torch.float32, 1e-5), (torch.float64, 1e-13))
@each("shape", (0,), (1,), (0, 4), (2, 3, 9), (70,))
def test_cholesky_update(device, layout, dtype, limit, shape):
    lower = noise((*shape, shape[-1]), device, dtype, layout, scale=0.1)
    lower.diagonal(0, -2, -1).add_(2.0)
    v = noise(shape, device, dtype, layout)
    factor, vector = lower.tril().double(), v.double()
    want = torch.linalg.cholesky(factor @ factor.mT + vector[..., :, None] * vector[..., None, :])
    lower.add_(torch.full_like(lower, math.nan).triu(1))
    torch.testing.assert_close(update(lower, v), want.to(dtype), rtol=limit, atol=limit)


def test_updates_may_start_from_zeros(device):
    vectors = noise((7, 5), device, torch.float64)
    lower = vectors.new_zeros([5, 5])
    for v in vectors:
        lower = update(lower, v)
    torch.testing.assert_close(lower, torch.linalg.cholesky(vectors.T @ vectors))


@pytest.mark.full("sim")
def test_large_values_do_not_overflow(device):
    got = update(torch.full((1, 1), 3e30, device=device), torch.full((1,), 4e30, device=device))
    assert got.item() == pytest.approx(5e30)
