"""A product with a computed right operand runs as its transpose."""

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from gpu_testing import assert_exact_after_cast, small_numbers

pytestmark = pytest.mark.modes("sim", "cuda")


def int8_linear(x, codes, scales, bias):
    out = x.new_empty([x.size(0), codes.size(0)])
    for rows, columns in hl.tile(out.shape):
        acc = hl.zeros([rows, columns])
        for inner in hl.tile(x.size(1)):
            weights = codes[columns, inner].to(x.dtype) * scales[columns][:, None]
            acc = hl.dot(x[rows, inner], weights.T, acc=acc)
        out[rows, columns] = acc + bias[columns][None, :]
    return out


@pytest.mark.matrix
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("sizes", [[16, 64, 128], [128, 128, 64], [96, 192, 32]], ids=str)
def test_weights_that_are_converted_and_scaled(device, transposed, sizes):
    x, codes = (
        small_numbers(100, 208, device=device),
        small_numbers(240, 208, device=device, seed=1),
    )
    scales, bias = small_numbers(2, 240, device=device, seed=2)
    stored = codes.T.contiguous().T if transposed else codes
    args = (x, stored.to(torch.int8), scales, bias)
    kernel = tt.kernel(int8_linear, config=tt.Config(block_sizes=sizes))
    assert_exact_after_cast(kernel(*args), x.float() @ (codes * scales[:, None]).float().T + bias)
    assert "left in registers" in kernel.bind(args).explain(arch="sm_90a")


def test_two_products_with_the_halves_of_bytes(device):
    @tt.kernel(config=tt.Config(block_sizes=[16, 64, 32]))
    def int4_product(even, odd, packed):
        out = even.new_empty([even.size(0), packed.size(1)])
        for rows, columns in hl.tile(out.shape):
            acc = hl.zeros([rows, columns])
            for inner in hl.tile(packed.size(0)):
                codes = packed[inner, columns]
                acc = hl.dot(even[rows, inner], ((codes & 15) - 8).to(even.dtype), acc=acc)
                acc = hl.dot(odd[rows, inner], (codes >> 4).to(odd.dtype), acc=acc)
            out[rows, columns] = acc
        return out

    even, odd = small_numbers(2, 5, 72, device=device)
    packed = torch.randint(-128, 128, [72, 80], dtype=torch.int8).to(device)
    want = even.float() @ ((packed & 15) - 8).float() + odd.float() @ (packed >> 4).float()
    assert_exact_after_cast(int4_product(even, odd, packed), want)
    assert "left in registers" in int4_product.bind((even, odd, packed)).explain(arch="sm_90a")


def test_an_operand_that_is_also_added_to_the_result(device):
    @tt.kernel(config=tt.Config(block_sizes=[]))
    def with_residuals(x, codes):
        out = x.new_empty([x.size(0), 64, 64], dtype=torch.float32)
        for batch in hl.grid(x.size(0)):
            acc = hl.zeros([64, 64])
            for step in hl.grid(x.size(1)):
                weights = codes[step, :, :].float() - 1
                acc = hl.dot(x[batch, step, :, :], weights.to(x.dtype), acc=acc) + weights
            out[batch, :, :] = acc
        return out

    x, codes = small_numbers(2, 3, 64, 64, device=device), small_numbers(3, 64, 64, device=device)
    want = (x.float() @ (codes.float() - 1) + (codes - 1)).sum(1)
    assert_exact_after_cast(with_residuals(x, codes.to(torch.int8)), want)
