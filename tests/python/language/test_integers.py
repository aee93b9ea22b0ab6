"""Python's ints and the indices of lanes do not wrap, and no integer is divided by zero."""

import re

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from language_testing import cases, kernel
from op_testing import meta

# On a card, a failed assertion ends the context.
raises_on_the_device = pytest.mark.modes("cpu", "ref", "sim")


def longs(device, *shape):
    return torch.zeros(shape, dtype=torch.int64, device=device)


@tt.kernel
def of_counter(function, out):
    for i in hl.grid(out.size(0)):
        out[i] = function(i)


@tt.kernel(config=tt.Config(block_sizes=[16]), static_shapes=False)
def of_tile(function, out):
    for t in hl.tile(out.size(0)):
        out[t] = function(t)


@cases(
    lambda i: i * 2**30 + i * 2**30,
    lambda i: (i + 1000) ** 5,
    lambda i: 1 << i,
    lambda i: 3**i,
    lambda i: -i * 100_000 * 100_000 // 7,
    lambda i: (i + (2**31 - 5)) % 1000,
    lambda i: i * 2**28 > 2**31,
    lambda i: max(i * 2**20, 5) << 20 >> 3,
    lambda i: (i if i % 2 else 2**30) * 8,
    lambda i: (i * 6364136223846793005 + 1442695040888963407) % 2**32,
    lambda i: ((i * 0x9E3779B97F4A7C15) ^ 12345) & 0xFFFFFF,
)
def test_arithmetic_on_a_counter_is_pythons(device, function):
    of_counter(function, out := longs(device, 39))
    assert out.tolist() == list(map(function, range(39)))


@raises_on_the_device
@cases(
    lambda i: (1 << (i + 40)) // 2**50,
    lambda i: (i + 2**40) * 2**40 % 1000,
)
def test_an_int_past_64_bits_is_right_or_fails(device, mode, function):
    out = longs(device, 39)
    if mode == "ref":
        of_counter(function, out)
        assert out.tolist() == list(map(function, range(39)))
    else:
        with pytest.raises(tt.exc.DeviceAssertionError, match="64 bits"):
            of_counter(function, out)


@cases(
    lambda i: i * 2**27 + 5,
    lambda i: i + 2**40,
    lambda i: (i[:, None] * 2**26).squeeze(1) * 4,
    lambda i: (i + 2000) ** 3,
    lambda i: i << 33,
    lambda i: torch.outer(i + 70_000, i[:, None].squeeze(1) * 0 + 70_000).amax(1),
    lambda i: torch.where(i > 3, i, 2**35),
    lambda i: torch.clamp(i, min=7).clone() * (i > 9) * 2**29,
    lambda i: torch.add(i, i, alpha=2**30),
    lambda i: i * 2**30 % 1_000_003,
)
def test_arithmetic_on_indices_does_not_wrap(device, function):
    of_tile(lambda t: function(t.index), out := longs(device, 40))
    assert out.tolist() == function(torch.arange(40)).tolist()


def test_the_numbers_of_a_tile_do_not_wrap(device):
    def function(t):
        lanes = hl.arange(t.block_size) * 2**29
        return t.begin * 2**28 + t.id * 2**30 + t.end**8 + t.block_size**9 + t.count * 2**30 + lanes

    of_tile(function, out := longs(device, 40))
    assert out.tolist() == [
        i // 16 * (2**32 + 2**30)
        + min(i // 16 * 16 + 16, 40) ** 8
        + 16**9
        + 3 * 2**30
        + i % 16 * 2**29
        for i in range(40)
    ]


def test_an_explicit_int32_wraps_as_in_pytorch(device):
    of_tile(lambda t: t.index.int() * 2**30, out := longs(device, 40))
    assert out.tolist() == (torch.arange(40).int() * 2**30).tolist()


def test_a_larger_size_widens_what_a_smaller_one_did_not(device):
    def function(t):
        return t.index * 2**24

    for size in (20, 200, 30):
        of_tile(function, out := longs(device, size))
        assert out.tolist() == [i * 2**24 for i in range(size)]


def test_a_product_of_sizes_does_not_wrap_in_a_later_call(device):
    @tt.kernel(static_shapes=False)
    def residue(x, out):
        n = x.size(0)
        for i in hl.grid(1):
            out[i] = n * n * n * n * n % 1000

    for size in (3, 7001):
        residue(longs(device, size), out := longs(device, 1))
        assert out.item() == size**5 % 1000


def test_indices_meet_numbers_from_arguments_and_memory(device):
    @kernel(16)
    def shifted(out, wide, narrow, k: int):
        for t in hl.tile(out.size(1)):
            out[0, t] = t.index + k
            out[1, t] = t.index + wide[0]
            out[2, t] = t.index * narrow[0]
            out[3, t] = t.index < wide[0]
            out[4, t] = narrow[0].item() * 4

    wide, narrow = torch.tensor([2**32], device=device), torch.tensor([2**30], device=device).int()
    for k in (3, 2**33):
        shifted(out := longs(device, 5, 20), wide, narrow, k)
        assert out.T.tolist() == [[i + k, i + 2**32, i * 2**30, 1, 2**32] for i in range(20)]


def test_what_a_loop_carries_does_not_wrap(device):
    @kernel(16)
    def totals(x, out):
        for t in hl.tile(out.size(1)):
            count, power, offsets, pair = 0, 1, t.index, [0, 1]
            for i in range(x.size(0)):
                count = count + i * 1000
                offsets += 2**20
            while power < 2**40:
                power *= 3
                pair[0], pair[1] = pair[1], pair[0] + 2 * pair[1]
            out[0, t], out[1, t], out[2, t], out[3, t] = count, power, offsets, pair[0]

    pair = 0, 1
    for _ in range(26):
        pair = pair[1], pair[0] + 2 * pair[1]
    totals(longs(device, 5000), out := longs(device, 4, 3))
    count = sum(range(5000)) * 1000
    assert out.T.tolist() == [[count, 3**26, i + 5000 * 2**20, pair[0]] for i in range(3)]


def test_an_int32_tensor_takes_indices_that_were_widened(device):
    @kernel(16)
    def last_positive(x, bounds):
        out = x.new_empty([1], dtype=torch.int32)
        block = hl.register_block_size(x.size(0))
        for only in hl.grid(1):
            found = hl.full([block], -1, dtype=torch.int32)
            for t in hl.tile(bounds[0], bounds[1], block_size=block):
                found = torch.where(x[t] > 0, t.index, found)
            out[only] = found.amax(0)
        return out

    x = (torch.arange(50, device=device) % 7 == 0).float()
    assert last_positive(x, torch.tensor([3, 45], device=device)).item() == 42


@pytest.mark.parametrize(
    ("begin", "dtype"),
    [(2**32 + 5, torch.int64), (-(2**33), torch.int64), (2**31 - 41, torch.int32)],
)
def test_a_loop_keeps_bounds_from_memory_whole(device, begin, dtype):
    @kernel(16)
    def sums(bounds, out):
        for _ in hl.grid(1):
            by_tiles, by_steps = hl.zeros([], dtype=torch.int64), 0
            for t in hl.tile(bounds[0], bounds[1]):
                by_tiles += t.index.sum()
            for i in range(bounds[0], bounds[1], 7):
                by_steps += i
            out[0], out[1] = by_tiles, by_steps

    sums(torch.tensor([begin, begin + 40], dtype=dtype, device=device), out := longs(device, 2))
    assert out.tolist() == [sum(range(begin, begin + 40, step)) for step in (1, 7)]


@tt.kernel(config=tt.Config(block_sizes=[16]))
def positions(bounds, out):
    for _ in hl.grid(1):
        for t in hl.tile(bounds[0], bounds[1]):
            out[t] = t.index


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_a_loaded_range_that_subscripts_a_tensor_has_32_bits(dtype):
    bound = positions.bind((meta(2, dtype=dtype), meta(100, dtype=torch.int32)))
    assert "for (int t_begin" in bound.to_code(backend="cuda", arch="sm_90a")


@raises_on_the_device
def test_such_a_range_does_not_wrap_into_its_tensor(device):
    with pytest.raises(tt.exc.Base, match="out of bounds"):
        positions(torch.tensor([2**32, 2**32 + 4]), longs(device, 8))


def test_a_loaded_range_may_lie_far_from_its_subscripts(device):
    @kernel(16)
    def from_first(bounds, out):
        for _ in hl.grid(1):
            for t in hl.tile(bounds[0], bounds[1]):
                out[t.index - bounds[0]] = t.index

    from_first(torch.tensor([2**32 - 2, 2**32 + 18], device=device), out := longs(device, 20))
    assert out.tolist() == list(range(2**32 - 2, 2**32 + 18))


@pytest.mark.parametrize("static_shapes", [False, True])
def test_ordinary_index_arithmetic_has_32_bits_and_no_checks(static_shapes):
    @tt.kernel(static_shapes=static_shapes, check_bounds=False)
    def scramble(x, out):
        rows, width = x.shape
        for row in hl.grid(rows):
            for t in hl.tile(row, width):
                out[row, t] = (row * width + t.index * 3) % rows + t.id // (row + 1)

    x = meta(1000, 3000, dtype=torch.int32)
    code = scramble.bind((x, x)).to_code(backend="cuda", arch="sm_90a")
    assert not re.search("i64|assert", code[code.rindex("KERNEL(") :])


@tt.kernel(config=tt.Config(block_sizes=[16]))
def of_pair(function, a, b):
    out = torch.empty_like(a)
    for t in hl.tile(a.size(0)):
        out[t] = function(a[t], b[t])
    return out


divisions = cases(
    lambda a, b: a // b,
    lambda a, b: a % b,
    lambda a, b: 7 // b,
    lambda a, b: torch.fmod(a, b),
    lambda a, b: torch.divide(a, b, rounding_mode="trunc"),
    lambda a, b: a // b.amin(0),
)


@divisions
def test_padding_is_no_division_by_zero(device, function):
    a, b = torch.arange(5, device=device) * 9, torch.full([5], 4, device=device)
    assert torch.equal(of_pair(function, a, b), function(a, b))


@pytest.mark.parametrize("static_shapes", [True, False])
def test_an_empty_row_may_be_divided_by_zero(device, static_shapes):
    @tt.kernel(static_shapes=static_shapes)
    def wrapped_sums(x):
        out = x.new_empty([x.size(0)])
        for t in hl.tile(x.size(0)):
            out[t] = (x[t, :] % x.size(1)).sum(1)
        return out

    x = torch.full([2, 3], 5, device=device)
    assert wrapped_sums(x).tolist() == [6, 6]
    assert wrapped_sums(x[:, :0]).tolist() == [0, 0]


@raises_on_the_device
@divisions
def test_integer_division_by_zero_raises(device, function):
    with pytest.raises(tt.exc.DeviceAssertionError, match="by zero"):
        of_pair(function, torch.tensor([5, 6]), torch.tensor([1, 0]))


@raises_on_the_device
def test_a_number_divides_by_zero_only_in_a_branch_that_runs(device):
    @kernel(16)
    def quotient(a, by: int, runs: bool):
        for t in hl.tile(a.size(0)):
            if runs:
                a[t] //= by

    a = torch.tensor([9])
    quotient(a, 2, True)
    quotient(a, 0, False)
    assert a.item() == 4
    with pytest.raises(tt.exc.DeviceAssertionError, match="by zero"):
        quotient(a, 0, True)
    with pytest.raises((tt.exc.DeviceAssertionError, ZeroDivisionError), match="by zero"):
        of_counter(lambda i: 5 // i, longs(device, 3))


def huge_power(out):
    for i in hl.grid(1):
        out[i] = 10**10**9 % 7


def huge_shift(out):
    for i in hl.grid(1):
        out[i] = (1 << 10**12) % 7


def doubled_list(out):
    for i in hl.grid(1):
        items = [1]
        for _ in hl.static_range(100):
            items.extend(items)
        out[i] = len(items)


def doubled_string(out):
    for i in hl.grid(1):
        text = "x"
        for _ in hl.static_range(100):
            text += text
        out[i] = len(text)


@pytest.mark.parametrize("function", [huge_power, huge_shift, doubled_list, doubled_string])
def test_a_huge_constant_is_refused(device, function):
    with pytest.raises(tt.exc.LimitExceeded, match=r"(?s)bits or items.*File"):
        tt.kernel(function)(longs(device, 1))


def test_arithmetic_on_a_remainder_of_data_wraps(device):
    def hashed(x):
        out = torch.empty_like(x)
        for i in hl.grid(x.size(0)):
            out[i] = (x[i] & 0xFFFFFF) % 60000 * 50000 // 7
        return out

    x = torch.tensor([5, 59999, 50000, -1], dtype=torch.int32, device=device)
    assert torch.equal(tt.kernel(hashed)(x), (x & 0xFFFFFF) % 60000 * 50000 // 7)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_a_result_that_wraps_is_negative_to_what_follows(device, dtype):
    large = torch.iinfo(dtype).max // 300

    def signs(x):
        small = x & 255
        product = small * large
        return (product * 2 // 7) ^ ((product + product) >> 3) ^ (-product - product < 0)

    @tt.kernel
    def wrapped(x):
        out = torch.empty_like(x)
        for tile in hl.tile(x.size(0)):
            out[tile] = signs(x[tile])
        return out

    x = torch.arange(-300, 300, dtype=dtype, device=device)
    assert torch.equal(wrapped(x), signs(x))
    # The simulator's compiler wraps anyway.
    source = wrapped.bind((x,)).to_code(backend="cuda", arch="sm_90a").rpartition("KERNEL(")[2]
    assert f"u{dtype.itemsize * 8}(" in source
