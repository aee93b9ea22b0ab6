"""Random numbers, narrow formats and inline assembly."""

import pytest
import torch

import torch_tile.language as hl
from language_testing import assert_same_bits, kernel, numbers
from random_kernels import BYTE_FLOATS
from torch_tile import exc
from torch_tile._ref import philox

FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def unpacked(packed):
    codes = torch.stack([packed & 15, packed >> 4], -1).flatten(-2)
    return FP4.to(packed.device)[codes.long()]


def random_bytes(device, *shape, low=0, high=256):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(low, high, shape, generator=generator).to(device, torch.uint8)


def test_philox_gives_the_published_words():
    words = [int(word) for word in philox.words(0, torch.tensor(0))]
    assert words == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


@pytest.mark.matrix
@pytest.mark.parametrize("block_sizes", [(2, 3), (8, 4)])
@pytest.mark.parametrize("seed", [7, -(2**40) - 1])
def test_random_numbers_ignore_the_tiling(device, block_sizes, seed):
    @kernel(*block_sizes)
    def draw(out, seed):
        for i, j in hl.tile(out.shape[1:]):
            out[0, i, j] = hl.rand([i, j], seed)
            out[1, i, j] = hl.randint([i, j], -5, 20, seed)
            out[2, i, j] = hl.rand4x(seed, i.index[:, None].long() * 2**33 + j.index[None, :])[3]

    out = torch.empty(3, 5, 7, device=device)
    draw(out, seed)
    word = philox.words(seed, torch.arange(35).view(5, 7))[0]
    far = philox.words(seed, torch.arange(5)[:, None] * 2**33 + torch.arange(7))[3]
    want = [philox.uniform(word), word.int().long().abs() % 25 - 5, philox.uniform(far)]
    assert torch.equal(out.cpu(), torch.stack(want))


def test_rand_like_follows_the_generator(device):
    @kernel(16, 32)
    def draw(out):
        for i in hl.tile(out.size(2)):
            for trip in range(2):
                for j in hl.tile(out.size(3)):
                    out[0, trip, i, j] = torch.rand_like(out[0, 0, i, j])
                    out[1, trip, i, j] = torch.randn_like(out[0, 0, i, j])
        return out

    first, second, again = torch.zeros(3, 2, 2, 40, 100, device=device)
    torch.manual_seed(1)
    uniform, normal = draw(first)
    assert (draw(second) != first).float().mean() > 0.99
    torch.manual_seed(1)
    assert torch.equal(draw(again), first)
    assert 0 <= uniform.min() <= uniform.max() < 1 and uniform.unique().numel() > 7950
    moments = torch.stack([uniform.mean(), uniform.var(), normal.mean(), normal.var()])
    assert moments.tolist() == pytest.approx([1 / 2, 1 / 12, 0, 1], abs=0.06)


def test_the_kin_of_rand_like(device):
    @kernel(64)
    def draw(out):
        for t in hl.tile(out.size(1)):
            out[0, t, :] = torch.rand([t, 8])
            out[1, t, :] = torch.randn(t, 8)
            out[2, t, :] = torch.randint_like(out[0, t, :], -2, 3)
        return out

    torch.manual_seed(1)
    out = draw(torch.zeros(3, 1000, 8, device=device)).flatten(1)
    assert out[2].unique().tolist() == [-2, -1, 0, 1, 2]
    moments = [*out.mean(1).tolist(), *out.var(1).tolist()]
    assert moments == pytest.approx([1 / 2, 0, 0, 1 / 12, 1, 2], abs=0.08)


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("narrow", "wide"),
    [(torch.uint8, torch.int32), (torch.bfloat16, torch.float32), (torch.int16, torch.int64)],
)
def test_views_as_a_dtype_of_another_size(device, narrow, wide):
    @kernel(4, 4, 4, 8)
    def there_and_back(x, narrow):
        ratio = x.dtype.itemsize // narrow.itemsize
        parts, whole = x.new_empty(5, 6 * ratio, dtype=narrow), torch.empty_like(x)
        for rows, columns in hl.tile(x.shape):
            first = columns.begin * ratio
            parts[rows, first : first + columns.block_size * ratio] = x[rows, columns].view(narrow)
        hl.barrier()
        for rows, columns in hl.tile(parts.shape):
            first = columns.begin // ratio
            whole[rows, first : first + columns.block_size // ratio] = parts[rows, columns].view(
                x.dtype
            )
        return parts, whole

    x = (numbers(device, 5, 6) * 12345.678).to(wide)
    parts, whole = there_and_back(x, narrow)
    assert torch.equal(parts.view(wide), x) and torch.equal(whole, x)


def test_unpacking_fp4(device):
    @kernel(64)
    def unpack(x):
        out = x.new_empty(x.size(0), 2, dtype=torch.float32)
        for t in hl.tile(x.size(0)):
            out[t, 0], out[t, 1] = hl.float4_e2m1fn_x2_to_float32(x[t])
        return out

    packed = torch.arange(256, device=device).to(torch.uint8)
    assert torch.equal(unpack(packed.view(torch.float4_e2m1fn_x2)).flatten(), unpacked(packed))


def test_loads_of_groups(device):
    @kernel(4)
    def products(packed, x):
        out = x.new_empty(6, dtype=torch.float32)
        for t in hl.tile(6):
            a = hl.load_float4_e2m1fn_x16_to_float16(packed, t.index, extra_mask=t.index != 2)
            b = hl.load_bfloat16_x16_to_float16(x, t.index)
            out[t] = sum((p * q).float() for p, q in zip(a, b, strict=True))
        return out

    packed, x = random_bytes(device, 2, 24), numbers(device, 96).bfloat16()
    want = (unpacked(packed).view(6, 16) * x.view(6, 16)).sum(1)
    want[2] = 0
    assert torch.equal(products(packed, x), want)


@pytest.mark.parametrize("dtype", BYTE_FLOATS, ids=str)
def test_fp8_rounds_as_in_pytorch_at_and_beside_every_tie(device, dtype):
    @kernel(4096)
    def convert(x, out):
        for tile in hl.tile(x.size(0)):
            out[tile] = x[tile].to(out.dtype)
        return out

    upper_halves = torch.arange(-(2**15), 2**15, dtype=torch.int32) << 16
    wide = torch.cat([upper_halves + step for step in (-1, 0, 1)]).view(torch.float32)
    codes = torch.arange(256, dtype=torch.uint8).view(dtype)
    for x, want in ((wide, wide.to(dtype)), (codes, codes.bfloat16())):
        assert_same_bits(convert(x.to(device), torch.empty_like(want, device=device)), want)


@pytest.mark.parametrize("dtype", BYTE_FLOATS, ids=str)
def test_fp8_constants_round_as_in_pytorch(device, dtype):
    values = (-0.0, -1e-9, 3e-3, 2e-5, 0.3, -247.0, 248.0, 470.0, -6e4, 62e3, -torch.inf, torch.nan)

    @kernel(2)
    def constants(out):
        for tile in hl.tile(out.size(1)):
            for i in hl.static_range(len(values)):
                out[i, tile] = hl.full([tile], values[i]).to(out.dtype)
        return out

    want = torch.tensor(values).to(dtype)[:, None].expand(-1, 2)
    assert_same_bits(constants(torch.empty(want.shape, dtype=dtype, device=device)), want)


@pytest.mark.parametrize("dtype", [torch.int8, *BYTE_FLOATS], ids=str)
def test_products_of_bytes(device, dtype):
    @kernel(16, 16, 32)
    def matmul(a, b, out):
        for m, n in hl.tile(out.shape):
            acc = hl.zeros([m, n], dtype=out.dtype)
            for k in hl.tile(a.size(1)):
                acc = hl.dot(a[m, k], b[k, n], acc=acc)
            out[m, n] = acc

    a, b = numbers(device, 18, 40).to(dtype), numbers(device, 40, 9).to(dtype)
    out = torch.empty(18, 9, device=device, dtype=torch.int32 if dtype == torch.int8 else None)
    matmul(a, b, out)
    assert torch.equal(out.float(), a.float() @ b.float())


def test_dot_scaled(device):
    @kernel(16, 16)
    def matmul(a, a_scale, b, b_scale):
        out = a.new_empty(a.size(0), b.size(1), dtype=torch.float32)
        for m, n in hl.tile(out.shape):
            out[m, n] = hl.dot_scaled(
                a[m, :], a_scale[m, :], "e4m3", b[:, n], b_scale[n, :], "e2m1"
            )
        return out

    def scaled(rows, scale):
        return rows * (scale.float() - 127).exp2().repeat_interleave(32, 1)

    a, b = numbers(device, 5, 64).to(torch.float8_e4m3fn), random_bytes(device, 32, 7)
    a_scale, b_scale = random_bytes(device, 12, 2, low=125, high=130).split([5, 7])
    want = scaled(a.float(), a_scale) @ scaled(unpacked(b.T), b_scale).T
    assert torch.equal(matmul(a, a_scale, b, b_scale), want)


REVERSE = ("v_bfrev_b32 $0, $1", "=v,v") if torch.version.hip else ("brev.b32 $0, $1;", "=r,r")


def reverse_bits(x):
    out = torch.empty_like(x)
    for t in hl.tile(x.size(0)):
        out[t] = hl.inline_asm_elementwise(*REVERSE, [x[t]], x.dtype, True, 1)
    return out


@pytest.mark.modes("cuda")
def test_inline_assembly(device):
    x = torch.tensor([2, 4, -1], device=device, dtype=torch.int32)
    assert kernel(32)(reverse_bits)(x).tolist() == [2**30, 2**29, -1]


@pytest.mark.modes("cpu", "ref")
def test_inline_assembly_needs_a_gpu(device):
    with pytest.raises(exc.BackendUnsupported, match="ssembly"):
        kernel(32)(reverse_bits)(torch.ones(3, dtype=torch.int32))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_floats_reach_the_top_of_uint64(device, dtype):
    @kernel(4)
    def converted(x):
        out = torch.empty_like(x, dtype=torch.uint64)
        fixed = torch.empty_like(out)
        for tile in hl.tile(x.size(0)):
            out[tile] = x[tile].to(torch.uint64)
            fixed[tile] = hl.full([tile], 1.5 * 2**63, dtype=x.dtype).to(torch.uint64)
        return out, fixed

    out, fixed = converted(torch.tensor([1.5, 2**63, 1.5 * 2**63], dtype=dtype, device=device))
    assert out.tolist() == [1, 2**63, 3 * 2**62]
    assert fixed.tolist() == [3 * 2**62] * 3
