"""What the CPU backend does in its own way: dots of bytes, and failures among threads."""

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from benchmarks import user_kernels
from torch_tile.ops import cumsum

pytestmark = pytest.mark.modes("cpu")


def assert_same(got, want):
    torch.testing.assert_close(got.double(), want.double(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2, torch.int8], ids=str)
def test_dot_of_bytes(device, dtype):
    @tt.kernel
    def product(a, b):
        out = torch.empty([a.size(0), b.size(1)])
        for rows, columns in hl.tile(out.shape):
            out[rows, columns] = hl.dot(a[rows, :], b[:, columns])
        return out

    numbers = torch.randint(-128, 128, [2, 37, 45], generator=torch.Generator().manual_seed(0))
    a, b = numbers[0].to(dtype), numbers[1].to(dtype).T
    assert_same(product(a, b), a.double() @ b.double())


def test_an_assertion_that_fails_on_any_thread_shows_its_line(device):
    @tt.kernel(config=tt.Config(block_sizes=[1024]))
    def look_up(table, ids):
        out = torch.empty_like(ids)
        for tile in hl.tile(ids.size(0)):
            hl.device_assert(ids[tile] < table.size(0), "no such row")
            out[tile] = table[ids[tile]]
        return out

    table, ids = torch.arange(5), torch.ones(2**20, dtype=torch.int64)
    ids[-3] = 2**45
    with pytest.raises(tt.exc.DeviceAssertionError, match=r"(?s)no such row.*hl\.device_assert"):
        look_up(table, ids)
    ids[-3] = 4
    assert torch.equal(look_up(table, ids), ids)


@pytest.mark.parametrize("keys", [2, 37])
def test_a_narrow_dot_turns_its_masks_and_reductions_with_it(device, keys):
    config = tt.Config(block_sizes=[2, 48, 16])
    attention = tt.kernel(user_kernels.attention, config=config, static_shapes=False)
    q, k, v = (torch.randn(3, length, 8) for length in (70, keys, keys))
    want = torch.nn.functional.scaled_dot_product_attention(q, k, v)
    torch.testing.assert_close(attention(q, k, v), want)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_large_dot_takes_every_depth(device, dtype):
    """Its inner loop is unrolled, and goes in steps."""

    @tt.kernel(config=tt.Config(block_sizes=[128, 128, 128]), static_shapes=False)
    def product(a, b):
        out = a.new_empty([a.size(0), b.size(1)])
        for rows, columns in hl.tile(out.shape):
            acc = hl.zeros([rows, columns], dtype=a.dtype)
            for inner in hl.tile(a.size(1)):
                acc = hl.dot(a[rows, inner], b[inner, columns], acc=acc)
            out[rows, columns] = acc
        return out

    a, b = (torch.randint(-8, 9, shape).to(dtype) for shape in [(150, 300), (300, 140)])
    for depth in [*range(2, 9), 31, 32, 33, 35, 36, 127, 128, 129, 131, 300]:
        assert_same(product(a[:, :depth], b[:depth]), a[:, :depth] @ b[:depth])


def compose(left, right):
    return left[0] * right[0], left[1] * right[0] + right[1]


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("block", [53, 128])
def test_a_scan_keeps_its_order_from_vector_to_vector(device, block, reverse):
    @tt.kernel(config=tt.Config(block_sizes=[2, block]))
    def recur(a, b, reverse: hl.constexpr):
        out = torch.empty_like(a)
        for tile in hl.tile(a.shape):
            out[tile] = hl.associative_scan(compose, (a[tile], b[tile] + 1), 1, reverse)[1]
        return out

    a, b = torch.randint(-9, 9, [2, 3, 163], generator=torch.Generator().manual_seed(0)) * 2 + 1
    want = torch.empty_like(a)
    for piece in torch.arange(163).split(block):
        state = 0
        for i in piece.flip(0) if reverse else piece:
            want[:, i] = state = state * a[:, i] + b[:, i] + 1
    assert torch.equal(recur(a, b, reverse), want)


def test_a_cumsum_gathers_nothing(device):
    assert "masked.gather" not in cumsum.bind((torch.empty(8, 4096),)).to_code()


def test_a_gather_ends_before_its_tensor_is_written(device):
    @tt.kernel(config=tt.Config(block_sizes=[64]))
    def permute(x, order):
        for tile in hl.tile(x.size(0)):
            x[tile] = x[order[tile]]

    x, order = torch.arange(50.0), torch.arange(49, -1, -1)
    permute(x, order)
    assert torch.equal(x, order.float())


@pytest.mark.parametrize("function", [torch.exp, torch.exp2], ids=["exp", "exp2"])
def test_fast_math_only_flushes_what_is_tiny(device, function):
    @tt.kernel(fast_math=True)
    def apply(x):
        powers, halves = torch.empty_like(x), torch.empty_like(x)
        for tile in hl.tile(x.size(0)):
            powers[tile], halves[tile] = function(x[tile]), x[tile] * 0.5
        return powers, halves

    special = torch.tensor([torch.inf, -torch.inf, torch.nan, 3e38, -3e38, 2.0**-126])
    x = torch.cat([torch.linspace(-160, 160, 2**20), special])
    powers, halves = apply(x)
    want = function(x.double())
    want = torch.where((want < 2.0**-125) & (powers == 0), 0, want).float()
    torch.testing.assert_close(powers, want, rtol=3 * 2.0**-23, atol=0, equal_nan=True)
    assert halves[-1] == 0
    assert (torch.full([2**20], 2.0**-126) * 0.5).view(torch.int32).all()


def test_a_sum_down_long_columns_adds_rows_in_groups(device):
    @tt.kernel(config=tt.Config(block_sizes=[16], reduction_loops=[None]))
    def column_sums(x):
        out = x.new_empty([x.size(1)])
        for columns in hl.tile(x.size(1)):
            out[columns] = x[:, columns].sum(0)
        return out

    x = torch.ones(64, 16)
    x[:4] = 2.0**22  # From here on, the total is too coarse to take a 1.
    assert column_sums(x).tolist() == [2**24 + 60] * 16
