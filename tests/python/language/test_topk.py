"""`topk` and `sort` against a stable sort, for each way in which a backend may select."""

import math

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from language_testing import assert_same_bits


def select(x, k: hl.constexpr, largest: hl.constexpr):
    values = x.new_empty([x.size(0), k])
    places = torch.empty_like(values, dtype=torch.int64)
    for rows in hl.tile(x.size(0)):
        values[rows, :], places[rows, :] = torch.topk(x[rows, :], k, largest=largest)
    return values, places


def hard_rows(length):
    """In no order, rising, falling, all equal, with many ties, and with every special value."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(length, generator=generator) * 50
    special = torch.tensor([math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0, 1e-30, -1.0])
    mixed = special[torch.randint(8, [length], generator=generator)]
    zeros = mixed.nan_to_num(0, 0, 0).round().clamp(min=-0.0) * x.sign()
    rising = x.sort().values
    return torch.stack([x, rising, rising.flip(0), x * 0 + 3, (x / 40).round(), mixed, zeros])


def assert_selected(got, x, largest):
    values, places = got
    order = x.cpu().argsort(descending=largest, stable=True)[:, : places.size(1)]
    assert torch.equal(places.cpu(), order)
    assert_same_bits(values, x.cpu().gather(1, order))


@pytest.mark.matrix
@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(
    ("length", "k", "rows"),
    [(1, 1, 2), (5, 1, 4), (37, 37, 2), (128, 8, 4), (100, 50, 1), (600, 3, 2), (1100, 20, 1)],
)
def test_any_order_of_a_row(device, length, k, rows, largest):
    x = hard_rows(length).to(device)
    kernel = tt.kernel(select, config=tt.Config(block_sizes=[rows]))
    assert_selected(kernel(x, k, largest), x, largest)


@pytest.mark.modes("cpu", "sim", "cuda")
@pytest.mark.matrix
@pytest.mark.parametrize(
    ("length", "k", "static"),
    [
        (3000, 3000, True),
        (9001, 1, True),
        (20000, 50, False),
        (40000, 64, True),
        (33001, 700, True),
    ],
)
def test_long_rows(device, length, k, static):
    x = hard_rows(length).to(device)
    kernel = tt.kernel(select, config=tt.Config(block_sizes=[1]), static_shapes=static)
    assert_selected(kernel(x, k, True), x, True)


@pytest.mark.modes("cpu", "sim", "cuda")
@pytest.mark.matrix
@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float64, torch.uint8, torch.int32, torch.int64], ids=str
)
def test_every_kind_of_key(device, dtype, largest):
    x = hard_rows(70)
    if not dtype.is_floating_point:
        x = x.nan_to_num(0, 1, -1).long().to(dtype)
        x[:, 5::9], x[:, 7::9] = torch.iinfo(dtype).max, torch.iinfo(dtype).min
    x = x.to(device, dtype)
    kernel = tt.kernel(select, config=tt.Config(block_sizes=[4]))
    assert_selected(kernel(x, 66, largest), x, largest)


@pytest.mark.parametrize("chunk", [1, 3, 24])
def test_a_rolled_row_carries_its_best(device, chunk):
    @tt.kernel(config=tt.Config(block_sizes=[2], reduction_loops=[chunk]))
    def best_above_least(x):
        values = x.new_empty([x.size(0), 5])
        places = torch.empty_like(values, dtype=torch.int64)
        for rows in hl.tile(x.size(0)):
            row = x[rows, :]
            values[rows, :], places[rows, :] = (row - row.amin(1, keepdim=True)).topk(5)
        return values, places

    x = hard_rows(50)[:5].round().to(device)
    assert_selected(best_above_least(x), x - x.amin(1, keepdim=True), True)


def test_along_the_first_dimension(device):
    @tt.kernel(config=tt.Config(block_sizes=[4]))
    def of_columns(x):
        values = x.new_empty([3, x.size(1)])
        places = torch.empty_like(values, dtype=torch.int64)
        for columns in hl.tile(x.size(1)):
            values[:, columns], places[:, columns] = x[:, columns].topk(3, dim=0)
        return values.T, places.T

    x = hard_rows(20).to(device)
    assert_selected(of_columns(x.T.contiguous()), x, True)


def test_padding_comes_last_and_keeps_its_values(device):
    @tt.kernel(config=tt.Config(block_sizes=[8]))
    def of_each_tile(x):
        out = x.new_empty([2, 4])
        for part in hl.tile(x.size(0)):
            out[part.id, :] = torch.where(part.index < x.size(0), x[part], 77).topk(4).values
        return out

    got = of_each_tile(torch.arange(10.0, device=device))
    assert got.tolist() == [[7, 6, 5, 4], [9, 8, 77, 77]]
