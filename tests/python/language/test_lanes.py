"""The ops that move data within a tile, on tiles that have padding."""

import math

import pytest
import torch
import torch.nn.functional as F

import torch_tile.language as hl
from language_testing import cases, check, floats, integers, kernel, numbers
from torch_tile import exc


@pytest.mark.matrix
@cases(
    lambda x, y: torch.cat([x, y.double(), x.narrow(1, -4, 3)], -1),
    lambda x, y: torch.stack([x, y, x + y], 1).flatten(1).unflatten(1, (11, 3)).movedim(2, 1),
    lambda x, y: torch.cat(x.chunk(3, 1)[::-1] + y.split([2, 9], 1)[:1], 1),
    lambda x, y: x.unbind(1)[3] + y.split(5, 1)[2].squeeze(1),
    lambda x, y: F.pad(x, (2, -3), value=7) + F.pad(y, (-4, 3)),
    lambda x, y: x.gather(1, (y.nan_to_num(0, 0).abs().long() % 11)),
    lambda x, y: (x[:, :, None] * y[:, None, :]).tril(1) + y[:, None].expand(-1, 11, -1).triu(),
    lambda x, y: x.cumsum(1) + torch.cumprod(y / 3, -1),
    lambda x, y: torch.stack(x.round().sort(dim=1, stable=True)[::-1], 1),
    lambda x, y: x.round().argsort(dim=1, descending=True, stable=True),
    lambda x, y: x.topk(3).values + torch.topk(y, 3, largest=False).indices,
)
def test_along_whole_axes(device, function):
    check(function, *floats(device))


def test_integer_powers_and_sums(device):
    x, y = integers(device, torch.int32)
    check(lambda x, y: (x % 5 - 2) ** y + x.cumsum(1), x, y)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.matrix
@cases(
    lambda x, y: torch.stack([x.sinh(), x.cosh(), x.asinh(), x.acosh(), (x / 4).atanh()], 1),
    lambda x, y: torch.stack([(x / 4).asin(), (x / 4).acos(), x.atan(), x.atan2(y)], 1),
    lambda x, y: torch.stack([x.hypot(y), x.xlogy(y), x.copysign(y), y.signbit(), x.rad2deg()], 1),
    lambda x, y: torch.stack([x.erfc(), (x / 5).erfinv(), F.softshrink(y), y.hardshrink()], 1),
    lambda x, y: torch.stack([F.selu(x), F.celu(x, 2), F.hardswish(y), F.hardsigmoid(x)], 1),
    lambda x, y: torch.stack([F.softsign(x), y.logit(0.1), F.tanhshrink(x), x.isneginf()], 1),
)
def test_more_functions(device, function, dtype):
    check(function, *floats(device, dtype))


@pytest.mark.modes("cpu")
@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float32, 1e-5), (torch.float64, 1e-11)])
@pytest.mark.matrix
@cases(
    lambda x: torch.stack([x.asin(), x.acos(), x.atanh(), x.erfinv(), (x * 8).erfc()], 1),
    lambda x: torch.stack([(x * 64).sinh(), (x * 64).cosh(), (1 / x).asinh(), (1 / x).atan()], 1),
)
def test_relative_error_of_special_functions(device, function, dtype, rtol):
    @kernel(64)
    def apply(function, x, out):
        for t in hl.tile(x.size(0)):
            out[t, :] = function(x[t])

    small = torch.logspace(-30, 0, 200, dtype=dtype)
    x = torch.cat([torch.linspace(-1, 1, 401, dtype=dtype), small, 1 - small, -small])
    want = function(x.double()).to(dtype)
    out = torch.empty_like(want)
    apply(function, x, out)
    torch.testing.assert_close(out, want, rtol=rtol, atol=0)


def test_split_and_join(device):
    @kernel(4)
    def rotate(x):
        out = torch.empty_like(x)
        for t in hl.tile(x.size(0)):
            first, second = hl.split(x[t, :].reshape([t, 2, 5]).permute(0, 2, 1))
            out[t, :] = hl.join(-second, first).permute(0, 2, 1).reshape([t, 10])
        return out

    x = numbers(device, 7, 10)
    assert torch.equal(rotate(x), torch.cat([-x[:, 5:], x[:, :5]], 1))


@pytest.mark.parametrize("block_sizes", [(), (4, 3)])
def test_a_merged_axis_keeps_its_masks(device, block_sizes):
    @kernel(*block_sizes)
    def totals(x):
        out = x.new_zeros(3)
        for rows, columns in hl.tile(x.shape):
            flat = (x[rows, columns] + 1).reshape(-1)
            hl.atomic_add(out, [0], flat.sum())
            hl.atomic_max(out, [1], (flat * 0 + 1).mean() + (flat * 0).cumsum(0).amax())
            hl.atomic_add(out, [2], (flat * 2).reshape(rows, columns).sum())
        return out

    x = numbers(device, 6, 7)
    total = (x + 1).sum().item()
    assert totals(x).tolist() == [total, 1, 2 * total]


def test_a_scan_passes_over_padding_among_live_lanes(device):
    @kernel(4, 4)
    def running(x):
        out = torch.empty_like(x)
        for rows, columns in hl.tile(x.shape):
            flat = (x[rows, columns] + 1).reshape(-1)
            out[rows, columns] = hl.associative_scan(torch.add, flat, 0).reshape(rows, columns)
        return out

    x = numbers(device, 3, 3)
    assert torch.equal(running(x), (x + 1).flatten().cumsum(0).view(3, 3))


@pytest.mark.parametrize("block_sizes", [(), (16, 16, 16)])
def test_twice_a_registered_block_size(device, block_sizes):
    @kernel(*block_sizes)
    def interleaved_product(a, even, odd):
        out = a.new_empty(a.size(0), even.size(1))
        block = hl.register_block_size(even.size(0))
        for m, n in hl.tile(out.shape):
            acc = hl.zeros([m, n])
            for k in hl.tile(even.size(0), block_size=block):
                b = torch.stack([even[k, n] + 1, odd[k, n]], 1).reshape(k.block_size * 2, n)
                acc = hl.dot(a[m, 2 * k.begin : 2 * k.begin + block * 2], b, acc=acc)
            out[m, n] = acc
        return out

    a, (even, odd) = numbers(device, 5, 64), numbers(device, 2, 21, 9)
    want = a[:, 0:42:2] @ (even + 1) + a[:, 1:42:2] @ odd
    assert torch.equal(interleaved_product(a, even, odd), want)


def pair_sums(x):
    out = x.new_zeros(x.size(0) // 2)
    for t in hl.tile(x.size(0)):
        pairs = (x[t] + 1).reshape(t.block_size // 2, 2).sum(1)
        at = t.begin // 2 + hl.arange(t.block_size // 2)
        hl.store(out, [at], pairs, extra_mask=at < out.size(0))
    return out


@pytest.mark.parametrize("block_sizes", [(), (6,)])
def test_half_a_block_size(device, block_sizes):
    x = numbers(device, 22)
    assert torch.equal(kernel(*block_sizes)(pair_sums)(x), (x + 1).view(11, 2).sum(1))


@pytest.mark.modes("cpu")
def test_a_split_needs_whole_rows(device):
    with pytest.raises(exc.InvalidConfig, match="7/2"):
        kernel(7)(pair_sums)(numbers(device, 22))
    with pytest.raises(exc.DeviceAssertionError, match="padding"):
        kernel(8)(pair_sums)(numbers(device, 21))


def compose(left, right):
    return left[0] * right[0], left[1] * right[0] + right[1]


@pytest.mark.parametrize("reverse", [False, True])
def test_scans_within_tiles(device, reverse):
    @kernel(6)
    def scans(a, b, reverse: hl.constexpr):
        out = a.new_empty(2, a.size(0))
        for t in hl.tile(a.size(0)):
            out[0, t] = hl.associative_scan(compose, (a[t], b[t] + 1), 0, reverse)[1]
            out[1, t] = hl.cumsum(b[t] + 1, 0, reverse)
        return out

    a, b = numbers(device, 2, 16)
    want = torch.empty(2, 16)
    for piece in torch.arange(16).split(6):
        state = total = 0
        for i in piece.flip(0) if reverse else piece:
            state, total = state * a[i].item() + b[i].item() + 1, total + b[i].item() + 1
            want[0, i], want[1, i] = state, total
    assert torch.equal(scans(a, b, reverse).cpu(), want)


def greater_of(value, place, other_value, other_place):
    wins = (value > other_value) | ((value == other_value) & (place < other_place))
    return torch.where(wins, value, other_value), torch.where(wins, place, other_place)


def test_custom_reductions_and_sorts_skip_padding(device):
    @kernel(4, 12)
    def survey(x):
        best, order = x.new_empty(x.size(0)), torch.empty_like(x)
        total = x.new_zeros([])
        for rows, columns in hl.tile(x.shape):
            values = x[rows, columns] - 20
            places = columns.index[None, :].expand_as(values)
            best[rows] = hl.reduce(greater_of, (values, places), 1, (-math.inf, 0))[1]
            hl.atomic_add(total, [], hl.reduce(lambda a, b: a + b, values))
            order[rows, columns] = values.argsort(dim=1, descending=True, stable=True)
        return best, total, order

    x = numbers(device, 6, 9)
    best, total, order = survey(x)
    assert best.tolist() == x.argmax(1).tolist() and total == (x - 20).sum()
    assert order.tolist() == x.argsort(dim=1, descending=True, stable=True).tolist()
