"""Results that must not depend on block sizes, or on the padding that those bring."""

import math

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from language_testing import cases, kernel, numbers


def carrying(update, finish, start, x):
    out = x.new_empty(x.size(0))
    block = hl.register_block_size(x.size(1))
    for rows in hl.tile(x.size(0)):
        acc = hl.full([rows, block], start)
        for columns in hl.tile(x.size(1), block_size=block):
            acc = update(acc, x[rows, columns])
        out[rows] = finish(acc)
    return out


def add_in_place(acc, x):
    acc += x.cos()
    return acc


@pytest.mark.parametrize("width", [5, 37])
@pytest.mark.parametrize(
    ("update", "finish", "start", "reference"),
    [
        (lambda a, x: a + x.exp(), lambda a: a.sum(-1), 0.0, lambda x: x.exp().sum(-1)),
        (add_in_place, lambda a: a.sum(-1), 0.0, lambda x: x.cos().sum(-1)),
        (lambda a, x: a + 1, lambda a: a.sum(-1), 0.0, lambda x: (x * 0 + 1).sum(-1)),
        (lambda a, x: a * x, lambda a: a.prod(-1), 1.0, lambda x: x.prod(-1)),
        (torch.maximum, lambda a: a.amax(-1), -math.inf, lambda x: x.amax(-1)),
        (torch.logaddexp, lambda a: a.logsumexp(-1), -math.inf, lambda x: x.logsumexp(-1)),
    ],
)
def test_padding_stays_out_of_a_carried_tile(device, update, finish, start, reference, width):
    x = -1 - numbers(device, 3, width).abs() / 16
    torch.testing.assert_close(kernel(16, 2)(carrying)(update, finish, start, x), reference(x))


def test_a_tile_that_is_overwritten_keeps_nothing_of_earlier_iterations(device):
    x = numbers(device, 3, 37) / 4
    got = kernel(16, 2)(carrying)(lambda a, x: x.exp(), lambda a: a.sum(-1), 0.0, x)
    torch.testing.assert_close(got, x[:, 32:].exp().sum(-1))


@pytest.mark.parametrize("in_branch", [False, True])
def test_an_online_sum_rescales_all_its_lanes(device, in_branch):
    @kernel(16, 2)
    def log_sums(x, in_branch: hl.constexpr):
        out = x.new_empty(x.size(0))
        block = hl.register_block_size(x.size(1))
        for rows in hl.tile(x.size(0)):
            peak, acc = hl.full([rows], -math.inf), hl.zeros([rows, block])
            for columns in hl.tile(x.size(1), block_size=block):
                values = x[rows, columns]
                higher = torch.maximum(peak, values.amax(-1))
                if not in_branch or columns.begin >= 0:
                    acc *= (peak - higher).exp()[:, None]
                    acc = acc + (values - higher[:, None]).exp()
                peak = higher
            out[rows] = peak + acc.sum(-1).log()
        return out

    x = numbers(device, 3, 37) / 8 + torch.arange(37, device=device) / 8
    torch.testing.assert_close(log_sums(x, in_branch), x.logsumexp(-1))


@pytest.mark.parametrize("function", [torch.frac, torch.nn.functional.softshrink])
def test_a_function_whose_formula_is_a_difference_is_no_online_sum(device, function):
    def update(acc, x):
        return function(acc * x.amax(-1, keepdim=True))

    x = torch.full([2, 20], 1.5, device=device)
    once = update(torch.full([2, 16], 3.25, device=device), x)
    want = update(once, x)[:, :4].sum(-1) + once[:, 4:].sum(-1)
    torch.testing.assert_close(kernel(16, 2)(carrying)(update, lambda a: a.sum(-1), 3.25, x), want)


def test_every_way_to_carry_a_tile_skips_padding(device):
    @kernel(4, 16, 16)
    def sums(x, lengths):
        out = x.new_empty([4, x.size(0)])
        for rows in hl.tile(x.size(0)):
            fixed, number, nested, jagged = hl.zeros([rows, 8]), 0.0, {"items": [0.0]}, 0.0
            for columns in hl.tile(x.size(1), block_size=8):
                fixed = fixed + x[rows, columns].exp()
            for columns in hl.tile(x.size(1)):
                number = number + x[rows, columns].exp()
            for first, second in hl.tile([3, x.size(1)], block_size=[2, 8]):
                term = x[rows, second].exp()[:, None, :] + first.index[None, :, None] * 0
                nested["items"][0] += term
            for columns in hl.jagged_tile(lengths[rows]):
                jagged = jagged + x[rows, columns].exp()
            out[0, rows], out[1, rows] = fixed.sum(-1), number.sum(-1)
            out[2, rows], out[3, rows] = nested["items"][0].sum((1, 2)), jagged.sum(-1)
        return out

    x, lengths = torch.zeros(3, 37, device=device), torch.tensor([0, 5, 20], device=device)
    assert sums(x, lengths).tolist() == [[37] * 3, [37] * 3, [111] * 3, [0, 5, 20]]


def of_tiles(function, x):
    out = torch.empty_like(x)
    for rows, columns in hl.tile(x.size()):
        out[rows, columns] = function(x[rows, columns], rows, columns)
    return out


@pytest.mark.parametrize("blocks", [(16, 16), (8, 32), (1, 64)])
@cases(
    lambda x: x.tril(),
    lambda x: torch.triu(x, diagonal=-3),
    lambda x: x.T.tril(5).T,
    lambda x: x * torch.ones_like(x).triu(1),
)
def test_a_triangle_of_a_tile_is_that_of_the_tensor(device, function, blocks):
    x = numbers(device, 37, 45)
    assert torch.equal(kernel(*blocks)(of_tiles)(lambda v, *_: function(v), x), function(x))


def test_a_diagonal_that_follows_the_tiles_counts_from_their_corner(device):
    x = numbers(device, 37, 45)
    got = kernel(8, 16)(of_tiles)(lambda v, rows, columns: v.tril(rows.begin - columns.begin), x)
    assert torch.equal(got, x.tril())


def test_triangles_of_whole_rows_and_of_diagonal_chunks(device):
    @kernel(8)
    def triangles(x):
        rows_out, chunks_out = torch.empty_like(x), x.new_empty(x.size(0))
        for rows in hl.tile(x.size(0)):
            rows_out[rows, :] = x[rows, :].tril()
            chunks_out[rows] = x[rows, rows].tril().sum(-1)
        return rows_out, chunks_out

    x = numbers(device, 20, 20)
    by_rows, by_chunks = triangles(x)
    assert torch.equal(by_rows, x.tril())
    chunks = [x[i : i + 8, i : i + 8].tril().sum(-1) for i in range(0, 20, 8)]
    assert torch.equal(by_chunks, torch.cat(chunks))


def chunk_or_rows(x):
    for rows in hl.tile(x.size(0), block_size=8):
        x[rows, :] = x[rows, :].tril()


def before_its_loop(x):
    block = hl.register_block_size(x.size(1))
    for rows in hl.tile(x.size(0)):
        mask = hl.full([rows, block], 1.0).tril()
        for columns in hl.tile(x.size(1), block_size=block):
            x[rows, columns] = x[rows, columns] * mask


@pytest.mark.parametrize("function", [chunk_or_rows, before_its_loop])
def test_a_triangle_whose_place_is_unknown_is_refused(device, function):
    with pytest.raises(tt.exc.UnsupportedOperation, match=r"(?s)diagonal lies.*\.tril\(\)"):
        tt.kernel(function)(numbers(device, 20, 8))
