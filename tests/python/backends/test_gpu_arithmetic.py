"""Conversions and divisions that a GPU does in pairs or in groups give PyTorch's bits."""

import operator
from math import inf, nan

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from benchmarks.toolchains import CodeObject
from gpu_testing import cuda_kernel
from kernel_testing import cubins

pytestmark = pytest.mark.modes("sim", "cuda")

FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2]


def mapping(formula, dtype):
    """A kernel that applies the formula to rows of `a`, and to a number from `b` for each."""

    @tt.kernel(config=tt.Config(block_sizes=[2, 1024], num_warps=4))
    def apply(a, b):
        out = torch.empty(a.shape, dtype=dtype, device=a.device)
        for rows, columns in hl.tile(a.shape):
            out[rows, columns] = formula(a[rows, columns], b[rows][:, None])
        return out

    return apply


def assert_same_bits(got, want):
    got, want = got.cpu().double(), want.double()
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(got.nan_to_num().signbit(), want.nan_to_num().signbit())


def check(device, formula, a, b=None, *, calls):
    b = a[:, 0].clone() if b is None else b
    want = formula(a, b[:, None])
    kernel, args = mapping(formula, want.dtype), (a.to(device), b.to(device))
    assert_same_bits(kernel(*args), want)
    assert calls in cuda_kernel(kernel.bind(args))


def every(dtype):
    """Each of its values, in rows that end inside a tile."""
    codes = torch.arange(66 * 1008 if dtype.itemsize == 2 else 3 * 1008).view(-1, 1008)
    return codes.to(torch.int16 if dtype.itemsize == 2 else torch.int8).view(dtype)


def random_floats(*shape, exponents=(0, 256)):
    sign_and_fraction = torch.randint(-(2**31), 2**31, shape) & ~(0xFF << 23)
    return (sign_and_fraction | torch.randint(*exponents, shape) << 23).int().view(torch.float32)


@pytest.mark.parametrize("dtype", FLOAT8)
def test_rounding_to_fp8(device, dtype):
    halves = every(torch.float16).float()
    x = torch.cat([halves, halves.nextafter(2 * halves), halves.nextafter(0 * halves), 2 * halves])
    top = torch.finfo(dtype).max
    check(device, lambda a, _: a.to(dtype), x, calls="_pair(")
    check(device, lambda a, _: a.clamp(-top, top).to(dtype), x, calls="saturate_pair(")
    check(device, lambda a, _: a.clamp(-3.3, top).to(dtype), halves, calls="saturate_pair(")
    check(device, lambda a, _: a.clamp(-top, 2 * top).to(dtype), halves, calls="_pair(")


@pytest.mark.parametrize("dtype", [*FLOAT8, torch.float8_e4m3fnuz])
def test_widening_fp8(device, dtype):
    check(device, lambda a, _: a.float(), every(dtype), calls="to_float_at(")
    check(device, lambda a, _: a.half(), every(dtype), calls="widen_pair(")


def low_half_with_sign(a):
    low = (a & 15).int()
    return torch.where(low >= 8, low - 16, low)


FIELDS = {
    "whole": lambda a: a,
    "low": lambda a: a & 15,
    "high": lambda a: a >> 4,
    "middle": lambda a: (a >> 2) & 3,
    "shifted twice": lambda a: (a << 4) >> 4,
    "selected": low_half_with_sign,
    "flipped": lambda a: ((a & 15) ^ 8) - 8,
    "wraps": lambda a: (a & 127) + 100,
    "reinterpreted": lambda a: a.to(torch.int8).int() >> 1,
}


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int16])
@pytest.mark.parametrize("name", FIELDS)
def test_small_integers_become_floats(device, name, dtype):
    field = FIELDS[name]
    check(device, lambda a, _: field(a).float() - 8, every(dtype), calls="float_of_field<")


@pytest.mark.parametrize("to", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["high", "selected", "middle"])
def test_small_integers_become_pairs(device, name, to):
    field = FIELDS[name]
    check(device, lambda a, _: field(a).to(to), every(torch.int8), calls="pair_of_fields<")


def test_fields_of_words(device):
    x = torch.randint(-(2**31), 2**31, (3, 1000), dtype=torch.int32)

    def formula(a, _):
        return (a >> 28).float() + ((a >> 12) & 0xFFFF).float() + (a & 7).float()

    check(device, formula, x, calls="float_of_field<")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_arithmetic_on_pairs(device, dtype):
    a = every(dtype)
    b = a.flatten()[torch.randperm(a.numel())[: len(a)]]
    check(device, lambda a, b: a * b, a, b, calls="mul_pair(")
    check(device, lambda a, b: (b - a) + 1.5, a, b, calls="sub_pair(")
    check(device, lambda a, b: a * a + b, a, b, calls="add_pair(")
    check(device, lambda a, b: a.abs().maximum(b.abs()).clamp(max=3), a, b, calls="min_pair(")


EDGES = [0.0, -0.0, 1e-45, 1e-38, 2**-92, 2**-64, 1.0, -3.0, 2**32, 3e38, inf, -inf, nan]


def divisions():
    """Moderate numbers, those at each limit of the quick path, and any at all."""
    edges = torch.tensor(EDGES)
    edges = torch.cat([edges, edges.nextafter(2 * edges), edges.nextafter(0 * edges)])
    all_ones = torch.tensor([2.0]).nextafter(torch.zeros(1))
    b = torch.cat([edges, all_ones, random_floats(56, exponents=(60, 162)).abs()])
    rare = random_floats(len(b), 2000, exponents=(100, 150))
    rare[:, 5::50] = edges.repeat(2)[:40]
    # Quotients next to the middle between two floats are the hardest to round.
    near = random_floats(len(b), 1024, exponents=(120, 130)).double()
    hard = ((near + near.float().nextafter(2 * near.float())) / 2 * b[:, None]).float()
    runs = [
        random_floats(len(b), 1024, exponents=each)
        for each in [(0, 256), (20, 40), (35, 70), (200, 255)]
    ]
    return torch.cat([hard, *runs, rare], 1), b


def test_division_by_what_a_row_shares(device):
    a, b = divisions()
    check(device, lambda a, b: a / b, a, b, calls="divide_group<16, 1, 0>")
    check(device, lambda a, b: (a / b).half(), a, b, calls="divide_group<16, 0, 0>")
    check(device, lambda a, b: (a / b).round(), a, b, calls="divide_group<16, 0, 0>")
    check(device, lambda a, b: (a / b).bfloat16(), a, b, calls="divide_group<16, 1, 0>")
    check(device, lambda a, b: a / b / 7, a, b, calls="divide_group<16, 1, 0>")


def test_division_of_each_lane_by_its_own(device):
    a, b = divisions()
    a = torch.cat([a, torch.randn(4, a.size(1)).relu(), -torch.randn(4, a.size(1)).relu()])
    b = torch.cat([b, torch.randn(8)])
    check(device, lambda a, b: a / (a.abs() - b), a, b, calls="divide_group<16, 1, 1>")
    check(device, lambda a, b: (b / (a - 3)).half(), a, b, calls="divide_group<16, 0, 1>")


def test_rsqrt_takes_no_care_of_subnormals_that_cannot_come(device):
    a = torch.cat([random_floats(4, 1000, exponents=each) for each in [(0, 256), (0, 2)]])
    for eps, spares in [(1e-5, True), (1e-40, False)]:
        kernel = mapping(lambda a, _, eps=eps: torch.rsqrt(a + eps), a.dtype)
        args = (a.to(device), a[:, 0].to(device))
        want = torch.rsqrt(a + eps)
        torch.testing.assert_close(kernel(*args).cpu(), want, rtol=1e-6, atol=0, equal_nan=True)
        assert ("rsqrt_of_normal(" in cuda_kernel(kernel.bind(args))) == spares


def test_sigmoid_divides_in_groups(device):
    a = torch.cat([torch.randn(2, 1000) * 4, torch.linspace(-120, 120, 2000).view(2, -1)])
    kernel = mapping(lambda a, _: torch.nn.functional.silu(a), a.dtype)
    args = (a.to(device), a[:, 0].to(device))
    torch.testing.assert_close(
        kernel(*args).cpu(), torch.nn.functional.silu(a), rtol=1e-6, atol=1e-36
    )
    assert "divide_group<16" in cuda_kernel(kernel.bind(args))


@pytest.mark.parametrize("formula", [operator.floordiv, operator.mod])
def test_division_of_long_integers_by_what_a_row_shares(device, formula):
    edges = [sign * (2**bits - less) for sign in (1, -1) for bits in (1, 32, 62) for less in (0, 1)]
    b = torch.tensor([*edges, 2**63 - 1, -(2**63), 1000003, -7])
    a = torch.randint(-(2**63), 2**63 - 1, (len(b), 1000)) >> torch.arange(1000) % 64
    a[:, : len(b)], a[:, -3:] = b, 5 * b[:, None] + torch.arange(-1, 2)
    a[b == -1] = a[b == -1].clamp(min=1 - 2**63)  # PyTorch would trap.
    kernel, arguments = mapping(formula, torch.int64), (a.to(device), b.to(device))
    assert "divide_by_shared" in cuda_kernel(kernel.bind(arguments))
    assert torch.equal(kernel(*arguments).cpu(), formula(a, b[:, None]))


def test_integer_division_by_a_power_of_two(device):
    a = torch.randint(-(2**31), 2**31, (3, 1000), dtype=torch.int32)
    check(device, lambda a, _: a // 8 + a % 16, a, calls=">> 3")


def every_primitive(codes, scales):
    pairs = ((codes >> 4).half() - 8).abs().minimum(scales) * scales + (codes & 7).bfloat16().half()
    x = (pairs.float() + codes.float()) / scales.float()
    x = x / torch.rsqrt(x + 1e-5) + codes.long() % scales.long()
    bytes_ = x.clamp(-448, 448).to(torch.float8_e4m3fn)
    return (bytes_.half() + x.to(torch.float8_e5m2).float()).to(torch.float8_e4m3fnuz).float()


@pytest.mark.parametrize("arch", ["sm_80", "sm_89", "gfx942", "gfx1100"])
def test_the_real_compilers_take_every_primitive(arch):
    codes = torch.empty(4, 1024, dtype=torch.int8, device="meta")
    scales = torch.empty(4, dtype=torch.float16, device="meta")
    bound = mapping(every_primitive, torch.float32).bind((codes, scales))
    if arch.startswith("gfx"):
        assert CodeObject.compile(bound.to_code(arch=arch), arch, None).count("v_fma_f32") > 0
    else:
        assert cubins(bound, arch=arch)[0].spill_bytes == 0
