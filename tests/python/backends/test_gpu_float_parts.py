"""Exact fp32 dots, which NVIDIA's matrix units take as products of bf16 parts."""

import math

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from gpu_testing import cuda_kernel, product, two_layers

pytestmark = pytest.mark.modes("sim", "cuda")


def exact(function, *block_sizes, **settings):
    config = tt.Config(block_sizes=list(block_sizes))
    return tt.kernel(function, config=config, dot_precision="ieee", **settings)


def normal(*shape, device):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(device)


def error_of(got, want):
    return (got.double() - want).norm() / want.norm()


@pytest.mark.parametrize("fast_math", [False, True])
def test_the_error_is_that_of_fp32(device, fast_math):
    a, b = normal(70, 150, device=device), normal(41, 150, device=device).T
    got = exact(product, 64, 48, 32, fast_math=fast_math)(a, b)
    assert error_of(got, a.double() @ b.double()) < 3e-7


def test_chained_dots(device):
    x, first = normal(70, 24, device=device), normal(24, 100, device=device)
    second = normal(100, 40, device=device)
    want = torch.relu(x.double() @ first.double() + 1) @ second.double()
    assert error_of(exact(two_layers, 64, 32)(x, first, second), want) < 3e-7


def test_the_identity_keeps_every_bit(device):
    a = normal(64, 64, device=device) * torch.logspace(-32, 37, 64, device=device)
    kernel, identity = exact(product, 64, 64, 32), torch.eye(64, device=device)
    assert torch.equal(kernel(a, identity), a)
    assert torch.equal(kernel(identity, a), a)


def test_each_pair_of_unusual_numbers(device):
    most = torch.finfo(torch.float32).max
    numbers = [0.0, 1.0, -0.7, 3.0, 1.3e-37, -1e-40, 1e-45, 1.8e19, -3e38, most, 1e30]
    numbers = torch.tensor([*numbers, math.inf, -math.inf, math.nan], device=device)
    a, b = (torch.zeros([16, 16], device=device) for _ in range(2))
    a[:14, 3] = b[3, :14] = numbers
    got, want = exact(product, 64, 16, 16)(a, b), a[:, 3, None] * b[3]
    for kind in (torch.isnan, torch.isposinf, torch.isneginf):
        assert torch.equal(kind(got), kind(want))
    # Bits below 2^-145 are dropped.
    slack = (a[:, 3, None].abs().double() + b[3].abs() + 1) * 2.0**-145 + want.abs() * 2.0**-21
    assert ((got - want).abs() <= slack)[want.isfinite()].all()


def test_products_overflow_just_where_they_should(device):
    kernel = exact(product, 64, 16, 16)
    a, b = normal(16, 16, device=device).abs() + 0.1, normal(16, 16, device=device).abs() + 0.1
    assert (kernel(a * 1e20, b * 1e19) == math.inf).all()
    assert (kernel(a * 1e30, b * -1e30) == -math.inf).all()
    near_most = kernel(torch.eye(16, device=device) * 3.4e38, torch.full_like(b, 1.0001))
    torch.testing.assert_close(near_most, torch.full_like(b, 3.4e38) * 1.0001)


@pytest.mark.parametrize("sizes", [[1, 4, 2048], [4, 8, 1024], [4, 16, 1024]], ids=str)
def test_a_config_that_fits_only_without_padding(device, backend, sizes):
    if backend.startswith(("hip", "sim:gfx")):
        pytest.skip("AMD's cards have too little shared memory")
    a, b = normal(5, 100, device=device), normal(100, 9, device=device)
    assert error_of(exact(product, *sizes)(a, b), a.double() @ b.double()) < 1e-6


@pytest.mark.parametrize("precision", ["tf32", "ieee"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_widened_operands_take_one_narrow_dot(device, precision, dtype):
    @tt.kernel(config=tt.Config(block_sizes=[64, 48, 32]), dot_precision=precision)
    def widened(a, b):
        out = torch.empty([a.size(0), b.size(0)], device=a.device)
        for rows, columns in hl.tile(out.shape):
            acc = hl.zeros([rows, columns])
            for inner in hl.tile(a.size(1)):
                acc = acc + a[rows, inner].float() @ b[columns, inner].float().T
            out[rows, columns] = acc
        return out

    a, b = normal(70, 72, device=device).to(dtype), normal(41, 72, device=device).to(dtype)
    source = cuda_kernel(widened.bind((a, b)))
    assert source.count("wgmma<") == 1 and "wgmma<float" not in source
    assert error_of(widened(a, b), a.double() @ b.double().T) < 5e-7
