"""scaled_mm and int4_linear."""

import pytest
import torch
import torch.nn.functional as F

import torch_tile.ops  # noqa: F401
from op_testing import check, each, each_form, each_layout, noise, whole

ops = torch.ops.tile
FP8 = torch.float8_e4m3fn
each_size = each(
    "size", (0, 8, 8), (8, 0, 8), (8, 8, 0), (1, 1, 1), (1, 40, 256), (37, 21, 75), (136, 72, 208)
)


@pytest.mark.matrix
@pytest.mark.full("sim")
@each_size
@each_layout
@each("a_scale,b_scale", ("tensor", "tensor"), ("vector", "column"), ("column", "row"))
def test_scaled_mm(device, size, layout, a_scale, b_scale):
    def scale(kind, n):
        shape = {"tensor": (), "vector": (n,), "column": (n, 1), "row": (1, n)}[kind]
        return noise(shape, device, layout=layout, seed=len(kind))

    m, n, k = size
    a, b = noise((m, k), device, FP8, layout), noise((n, k), device, FP8, layout, seed=1)
    check(
        ops.scaled_mm,
        lambda a, b, left, right: (a * left.reshape(-1, 1)) @ (b * right.reshape(-1, 1)).T,
        *(a, b, scale(a_scale, m), scale(b_scale, n)),
        dtype=torch.bfloat16,
        rounds_terms=True,  # A GPU's fp8 tensor cores add with fewer bits than fp32 has.
    )


@each(
    "left,right",
    (torch.float8_e4m3fnuz, torch.float8_e4m3fnuz),
    (torch.float8_e5m2fnuz, torch.float8_e5m2fnuz),
    (torch.float8_e4m3fnuz, torch.float8_e5m2fnuz),
    (torch.float8_e5m2, FP8),
)
def test_scaled_mm_takes_each_kind_of_fp8(device, left, right):
    a = whole(device, 40, 96, low=-4, high=5, dtype=left)
    b = whole(device, 48, 96, low=-4, high=5, dtype=right, seed=1)
    half = torch.full((), 0.5, device=device)
    assert torch.equal(ops.scaled_mm(a, b, half, half), (a.float() @ b.float().T / 4).bfloat16())


def test_scaled_mm_names_a_bad_scale(device):
    a, one = noise((4, 16), device, FP8), torch.ones((), device=device)
    with pytest.raises(ValueError, match=r"a_scale must have one element, or shape \[4\]"):
        ops.scaled_mm(a, a, one.expand(16), one)


@pytest.mark.matrix
@pytest.mark.full("sim")
@each_form
@each_size
@each("group_size", 2, 48, 128, 512)
def test_int4_linear(device, dtype, size, layout, group_size):
    m, n, k = size
    codes = whole(device, n, k, low=0, high=16, dtype=torch.uint8)
    # The half of a byte that an odd row leaves over may hold anything.
    padded = F.pad(codes, (0, k % 2), value=13)
    packed = padded[:, 0::2] | padded[:, 1::2] << 4
    packed = packed.T.contiguous().T if layout == "transposed" else packed

    def reference(x, packed, scales, group_size):
        group = torch.arange(k, device=device) // group_size
        return x @ ((codes.double() - 8) * scales[:, group]).T

    scales = noise((n, -(-k // group_size)), device, dtype, layout, scale=0.1)
    x = noise((m, k), device, dtype, layout)
    check(ops.int4_linear, reference, x, packed, scales, group_size)


@each(
    "packed,scales,group_size,message",
    ((4, 16), (4, 2), 8, r"packed must have shape \[4, 8\]"),
    ((4, 8), (2, 4), 8, r"scales must have shape \[4, 2\]"),
    ((4, 8), (4, 2), 0, "group_size must be even and positive, got 0"),
    ((4, 8), (4, 2), 9, "group_size must be even and positive, got 9"),
)
def test_int4_linear_names_a_bad_argument(device, packed, scales, group_size, message):
    packed = torch.zeros(packed, dtype=torch.uint8, device=device)
    with pytest.raises(ValueError, match=message):
        ops.int4_linear(noise((3, 16), device), packed, noise(scales, device), group_size)
