"""Operands that a launch of their own first aligns, transposes, converts or splits."""

import math

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from gpu_testing import assert_exact_after_cast, product, small_numbers
from op_testing import meta

pytestmark = pytest.mark.modes("sim", "cuda")

CONFIG = tt.Config(block_sizes=[128, 128, 64])


def packed_in(kernel, *arguments):
    """The tensors that are packed, each by a launch of its own, and then loaded by TMA."""
    source = kernel.bind(arguments).to_code(backend="cuda", arch="sm_90a")
    packed = "".join(name for name in "ab" if f"{name}_packed_map" in source)
    assert source.count("\nKERNEL(") == 1 + len(packed)
    return packed


def wide_product(a, b, out):
    for rows, columns in hl.tile(out.shape):
        acc = hl.zeros([rows, columns], dtype=out.dtype)
        for inner in hl.tile(a.size(1)):
            acc = hl.dot(a[rows, inner], b[inner, columns], acc=acc)
        out[rows, columns] = acc


@pytest.mark.parametrize("static_shapes", [True, False])
@pytest.mark.parametrize("transposed", ["", "ab"])
def test_misaligned_rows(device, static_shapes, transposed):
    a, b = small_numbers(131, 515, device=device), small_numbers(515, 133, device=device, seed=1)
    if transposed:
        a, b = a.T.contiguous().T, b.T.contiguous().T
    kernel = tt.kernel(product, config=CONFIG, static_shapes=static_shapes)
    assert packed_in(kernel, a, b) == "ab"
    assert_exact_after_cast(kernel(a, b), a.float() @ b.float())


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float32"])
def test_a_depth_that_is_not_contiguous(device, dtype):
    a, b = small_numbers(130, 528, device=device), small_numbers(528, 144, device=device, seed=1)
    out = torch.empty([130, 144], device=device)
    arguments = a.to(getattr(torch, dtype)), b.to(getattr(torch, dtype)), out
    kernel = tt.kernel(
        wide_product, config=tt.Config(block_sizes=[128, 64, 64]), dot_precision="tf32"
    )
    assert packed_in(kernel, *arguments) == "b"
    kernel(*arguments)
    assert_exact_after_cast(out, a.float() @ b.float())


def test_the_parts_of_exact_floats(device, backend):
    a, b = torch.randn(131, 515).to(device), torch.randn(515, 132).to(device)
    a[3, 7], b[9, 5], a[4, 9] = math.inf, -math.inf, 0.0
    kernel = tt.kernel(product, config=tt.Config(block_sizes=[128, 64, 32]), dot_precision="ieee")
    assert packed_in(kernel, a, b) == "ab"
    want = (a.double() @ b.double()).float()
    atol = 2e-4 if backend == "sim:gfx1100" else 3e-5  # Its cores add the terms one by one.
    torch.testing.assert_close(kernel(a, b), want, rtol=1e-6, atol=atol, equal_nan=True)


def test_a_computed_operand_and_one_that_begins_anywhere(device):
    @tt.kernel(config=CONFIG, static_shapes=False)
    def converting(a, b, first: int):
        out = a.new_empty([a.size(0), a.size(1), b.size(1)])
        for batch, rows, columns in hl.tile(out.shape, block_size=[1, None, None]):
            acc = hl.zeros([rows, columns])
            for inner in hl.tile(first, a.size(2)):
                weights = (b[inner, columns] * 2 + 1).to(a.dtype)
                acc = hl.dot(a[batch.begin, rows, inner], weights, acc=acc)
            out[batch.begin, rows, columns] = acc
        return out

    a = small_numbers(2, 130, 520, device=device)
    b = small_numbers(520, 136, device=device, dtype=torch.int16)
    assert packed_in(converting, a, b, 3) == "ab"
    assert_exact_after_cast(converting(a, b, 3), a[..., 3:].float() @ (b[3:] * 2 + 1).float())


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_weights_that_are_unpacked_and_scaled(device, dtype):
    @tt.kernel(config=tt.Config(block_sizes=[16, 128, 64]), dot_precision="ieee")
    def dequantizing(a, b, scales):
        out = a.new_empty([a.size(0), b.size(1)])
        half = hl.register_block_size(b.size(0))
        for rows, columns in hl.tile(out.shape):
            acc = hl.zeros([rows, columns])
            for pairs in hl.tile(b.size(0), block_size=half):
                codes = b[pairs, columns]
                both = torch.stack([codes & 15, codes >> 4], dim=1).reshape(2 * half, columns)
                weights = both.to(a.dtype) * scales[None, columns]
                left = a[rows, 2 * pairs.begin : 2 * pairs.begin + 2 * half]
                acc = hl.dot(left, weights, acc=acc)
            out[rows, columns] = acc
        return out

    a = small_numbers(260, 280, device=device, dtype=dtype)
    b = torch.randint(64, [140, 136], dtype=torch.uint8).to(device)
    scales = small_numbers(136, device=device, dtype=dtype)
    assert "b" in packed_in(dequantizing, a, b, scales)
    weights = torch.stack([b & 15, b >> 4], dim=1).flatten(0, 1) * scales.float()
    assert_exact_after_cast(dequantizing(a, b, scales), a.float() @ weights)


def test_what_is_read_seldom_or_written_stays():
    @tt.kernel(config=CONFIG)
    def leading(a, b, depth: int):
        for rows, columns in hl.tile([a.size(0), 128]):
            acc = hl.zeros([rows, columns])
            for inner in hl.tile(depth):
                acc = hl.dot(a[rows, inner], b[inner, columns], acc=acc)
            b[rows, columns] = acc

    a, b = (meta(30001, 30001, dtype=torch.float16) for _ in range(2))
    assert packed_in(leading, a, b, 64) == ""
    assert packed_in(leading, a, b, 30001) == "a"
    square = meta(4096, 4096, dtype=torch.float16)
    assert packed_in(tt.kernel(product), square, square) == ""
