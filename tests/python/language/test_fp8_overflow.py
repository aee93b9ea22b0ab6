"""What is too large for fp8 goes the way of the installed PyTorch, however it gets there."""

import pytest
import torch

import torch_tile.language as hl
from language_testing import assert_same_bits, kernel

each_format = pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)


@pytest.mark.matrix
@each_format
@pytest.mark.parametrize("source", ["float64", "bfloat16", "float16", "int32", "float8_e5m2"])
def test_a_store(device, dtype, source):
    @kernel(16)
    def store(x, out):
        for tile in hl.tile(x.size(0)):
            out[tile] = x[tile]
        return out

    x = torch.tensor([1, 448, 464, 480, -1000, 60000, -1e5]).to(getattr(torch, source))
    got = store(x.to(device), torch.empty(7, dtype=dtype, device=device))
    assert_same_bits(got, x.to(dtype))


@each_format
def test_a_product_and_a_python_float(device, dtype):
    @kernel(16)
    def squares(x, number):
        out = x.new_empty([2, x.size(0)])
        for tile in hl.tile(x.size(0)):
            out[0, tile] = x[tile] * x[tile]
            out[1, tile] = hl.full([tile], number).to(x.dtype)
        return out

    x = torch.tensor([2.0, 32.0, -256.0])
    want = torch.stack([x * x, torch.full([3], -1e5)]).to(dtype)
    assert_same_bits(squares(x.to(dtype).to(device), -1e5), want)
