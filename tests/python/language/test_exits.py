"""`break`, `continue` and `return` in device code."""

import pytest
import torch

import torch_tile.language as hl
from language_testing import kernel, numbers
from torch_tile import exc


@kernel()
def by_row(function, x, out):
    for i in hl.grid(x.size(0)):
        out[i] = function(x, i)


def breaks(x, i):
    total = 0
    for j in range(x.size(1)):
        if x[i, j] < 0:
            break
        total = total + x[i, j]
    return total


def continues(x, i):
    total = 0
    for j in range(x.size(1) - 1, -1, -2):
        if x[i, j] < 0:
            continue
        v = x[i, j] * 2
        if v > 10:
            continue
        total = total * 3 + v
    return total


def leaves_from_inside_branches(x, i):
    total = 0
    for j in range(x.size(1)):
        if x[i, j] > 0:
            if x[i, j] > 7:
                total = total - 100
                break
            v = x[i, j]
        elif x[i, j] < -5:
            continue
        else:
            v = x[i, j] * 5
        total = total * 2 + v
    return total


def breaks_only_the_inner_loop(x, i):
    total = 0
    for j in range(x.size(1)):
        for k in range(j, x.size(1)):
            if x[i, k] < x[i, j]:
                break
            total = total + k
        else:
            total = total + 1000
            if j > 1:
                break
            continue
        total = total * 2
    return total


def breaks_an_unrolled_loop(x, i):
    total = 0
    for j, weight in enumerate([2, 3, 5, 7, 11]):
        if x[i, j] > 5:
            break
        if x[i, j] < -3:
            continue
        term = weight * x[i, j]
        total = total + term
    else:
        total = -total
    return total * 10 + j


def breaks_on_a_constant(x, i):
    total = 0
    for j in (0, 1, 2, 3, None):
        if j == 1:
            continue
        if j == 3:
            break
        total = total + x[i, j]
    return total


def loops_forever_but_for_a_break(x, i):
    j = 0
    while True:
        v = x[i, j]
        j += 1
        if v > 4 or j == x.size(1):
            break
    return v * 10 + j


def reads_no_test_after_a_break(x, i):
    j = 0
    while x[i, j] < 8:
        j += 1
        if j == x.size(1):
            break
        if j % 2:
            continue
    else:
        j = -j
    return j


def reads_the_index_after_a_break(x, i):
    for j in range(x.size(1)):
        if x[i, j] > 5:
            break
    return j


def returns_early(x, i):
    if x[i, 0] > 3:
        return x[i, 1]
    if x[i, 1] > 0:
        if x[i, 2] > 0:
            return 77
        v = x[i, 3]
    else:
        v = x[i, 4]
    return v * 2


def first_rise(x, i):
    for j in range(x.size(1)):
        for k in (1, 2):
            if j + k < x.size(1) and x[i, j + k] > x[i, j] + 11:
                return j, x[i, j + k]
    return -1, 0


def returns_from_loops(x, i):
    place, value = first_rise(x, i)
    return place * 100 + value


def returns_from_an_endless_loop(x, i):
    v = x[i, 0] * x[i, 0] + 1
    while True:
        if v % 7 == 0:
            return v
        v = v + 3


def returns_from_a_loop_or_its_else(x, i):
    for j in range(x.size(1)):
        if x[i, j] > 7:
            return j
    else:
        return -1


@pytest.mark.parametrize(
    "function",
    [
        breaks,
        continues,
        leaves_from_inside_branches,
        breaks_only_the_inner_loop,
        breaks_an_unrolled_loop,
        breaks_on_a_constant,
        loops_forever_but_for_a_break,
        reads_no_test_after_a_break,
        reads_the_index_after_a_break,
        returns_early,
        returns_from_loops,
        returns_from_an_endless_loop,
        returns_from_a_loop_or_its_else,
    ],
)
def test_as_in_python(device, function):
    x = numbers(device, 40, 6).long()
    out = x.new_empty(40)
    by_row(function, x, out)
    assert out.tolist() == [int(function(x.cpu(), i)) for i in range(40)]


def test_a_loop_stops_at_its_break(device):
    @kernel()
    def search(out, end: int):
        for i in hl.grid(1):
            for j, k in hl.grid([end, 3]):
                if j + k == 4:
                    break
                out[i] = j * 10 + k

    out = torch.zeros(1, dtype=torch.int64, device=device)
    search(out, 2**30)
    assert out.item() == 21


def test_rows_are_added_up_to_the_end_of_a_list(device):
    @kernel()
    def listed_sums(x, lists):
        out = x.new_empty([lists.size(0), x.size(1)])
        for i in hl.grid(lists.size(0)):
            acc = torch.zeros_like(x[0, :])
            for j in range(lists.size(1)):
                row = lists[i, j]
                if row < 0:
                    break
                acc += x[row, :]
            out[i, :] = acc
        return out

    x = numbers(device, 5, 12)
    lists = torch.tensor([[0, 3, -99, 2], [-99, 1, 1, 1], [4, 2, 1, 0]], device=device)
    want = torch.stack([x[0] + x[3], x[0] * 0, x[4] + x[2] + x[1] + x[0]])
    assert torch.equal(listed_sums(x, lists), want)


def test_a_product_skips_tiles_and_ends_early(device):
    @kernel(64, 64, 16)
    def banded(a, b, modes):
        out = a.new_empty([a.size(0), b.size(1)], dtype=torch.float32)
        for rows, columns in hl.tile(out.shape):
            acc = hl.zeros([rows, columns])
            for inner in hl.tile(a.size(1)):
                if modes[inner.id] == 1:
                    continue
                acc = hl.dot(a[rows, inner], b[inner, columns], acc=acc)
                if modes[inner.id] == 2:
                    break
            out[rows, columns] = acc
        return out

    a, b = numbers(device, 70, 88).half(), numbers(device, 88, 64).half()
    for modes, kept in ([0, 1, 0, 2, 0, 0], [0, 2, 3]), ([1, 0, 0, 0, 1, 0], [1, 2, 3, 5]):
        live = torch.isin(torch.arange(88) // 16, torch.tensor(kept)).to(device)
        got = banded(a, b, torch.tensor(modes, device=device))
        assert torch.equal(got, (a * live).float() @ b.float())


def test_a_break_keeps_padding_out_of_a_carried_tile(device):
    @kernel(8)
    def count(x, last: int):
        block = hl.register_block_size(x.size(0))
        out = x.new_empty(2)
        for i in hl.grid(2):
            acc = hl.zeros([block])
            for t in hl.tile(x.size(0), block_size=block):
                acc = acc + x[t] + 1
                if t.id == last - i:
                    break
            for t in hl.tile(1, block_size=block):
                acc = acc + 100
            out[i] = acc.sum()
        return out

    x = numbers(device, 19)
    assert count(x, 2).tolist() == [x.sum() + 119, x[:16].sum() + 116]


def test_continue_ends_a_program(device):
    @kernel(4)
    def double_some(x, skipped):
        for t in hl.tile(x.size(0)):
            if skipped[t.id]:
                continue
            x[t] *= 2

    x = numbers(device, 10)
    want = x * torch.tensor([2] * 4 + [1] * 4 + [2] * 2, device=device)
    double_some(x, torch.tensor([False, True, False], device=device))
    assert torch.equal(x, want)


def test_a_helper_stores_nothing_after_it_returns(device):
    def mark(x, i):
        for j in range(x.size(1)):
            if x[i, j] == 0:
                return
            x[i, j] = 9

    @kernel()
    def mark_rows(x):
        for i in hl.grid(x.size(0)):
            mark(x, i)
            x[i, 2] += 1

    x = torch.tensor([[1, 0, 1], [1, 1, 1], [0, 1, 1]], device=device)
    mark_rows(x)
    assert x.tolist() == [[9, 0, 2], [9, 9, 10], [0, 1, 2]]


@pytest.mark.modes("cpu", "ref")
def test_an_inner_loop_cannot_return_from_the_kernel(device):
    @kernel()
    def leave(x):
        for i in hl.grid(2):
            for j in range(3):
                if x[i, j] > 0:
                    return

    with pytest.raises(exc.StatementNotSupported, match="`continue`"):
        leave(torch.ones(2, 3))
