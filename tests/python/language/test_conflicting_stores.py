"""Programs that store different values to one place are refused."""

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
import torch_tile.ops
from language_testing import kernel, numbers
from torch_tile import exc


@kernel(2, 4)
def in_two_axes(write, x, out):
    for rows, columns in hl.tile(x.size()):
        write(x, out, rows, columns)


def store_sums(x, out, rows, columns):
    out[rows] = x[rows, columns].sum(1)


def add_sums(x, out, rows, columns):
    out[rows] = out[rows] + x[rows, columns].sum(1)


def count_programs(x, out, rows, columns):
    out[rows] = out[rows] + 1


def store_position(x, out, rows, columns):
    out[0] = columns.begin


@pytest.mark.parametrize("write", [store_sums, add_sums, count_programs, store_position])
def test_different_values_from_several_programs_are_refused(device, write):
    x = torch.arange(18.0, device=device).view(2, 9)
    with pytest.raises(exc.ConflictingStores, match="`out`") as caught:
        in_two_axes(write, x, torch.zeros(2, device=device))
    assert caught.value.line == write.__code__.co_firstlineno + 1


@pytest.mark.modes("cpu", "sim", "cuda")  # Ref-eager mode sees only a program's first store.
def test_an_inner_loop_does_not_hide_that_programs_share_a_place(device):
    @kernel(2, 4, 2)
    def split_sums(x, out):
        for rows, part in hl.tile(x.size()):
            for columns in hl.tile(part.begin, part.end):
                out[rows] += x[rows, columns].sum(1)

    @kernel(4)
    def last_sum(x, count, out):
        for t in hl.tile(count[0]):
            out[0] = x[0, t].sum(0)

    x, out = numbers(device, 2, 9), torch.zeros(2, device=device)
    with pytest.raises(exc.ConflictingStores):
        split_sums(x, out)
    with pytest.raises(exc.ConflictingStores):
        last_sum(x, torch.tensor([9], device=device), out)


def test_programs_may_store_one_value_that_they_compute_from_the_same_tensor(device):
    def write(x, out, rows, columns):
        out[rows, 1] = out[rows, 0] + 1
        out[rows, 2] = out[rows, 2].clamp(min=1)

    out = torch.zeros(2, 3, device=device)
    in_two_axes(write, numbers(device, 2, 9), out)
    assert out.tolist() == [[0, 1, 1]] * 2


def test_one_program_along_the_missing_axis_may_store(device):
    x, out = numbers(device, 5, 4), torch.zeros(5, device=device)
    in_two_axes(store_sums, x, out)
    assert torch.equal(out, x.sum(1))


def test_several_programs_may_store_the_same_value_or_take_turns(device):
    @kernel(2, 4, 4)
    def product_and_sums(a, b):
        out, sums = a.new_empty([a.size(0), b.size(1)]), a.new_empty([a.size(0)])
        first, flag = torch.empty_like(sums), a.new_zeros([1])
        for rows, columns in hl.tile(out.shape):
            acc, total = hl.zeros([rows, columns]), hl.zeros([rows])
            for inner in hl.tile(a.size(1)):
                acc = hl.dot(a[rows, inner], b[inner, columns], acc=acc)
                total = total + a[rows, inner].sum(1)
            out[rows, columns], sums[rows], flag[0] = acc, total, 1
            if columns.begin == 0:
                first[rows] = b[0, columns.begin]
        return out, sums, first, flag

    a, b = numbers(device, 3, 6), numbers(device, 6, 9)
    want = a @ b, a.sum(1), b[0, 0].expand(3), torch.ones(1, device=device)
    torch.testing.assert_close(product_and_sums(a, b), want)


@pytest.mark.modes("cpu", "sim", "cuda")  # Ref-eager mode reads the bounds once.
def test_a_loop_cannot_write_the_tensor_that_holds_its_bounds(device):
    @tt.kernel
    def drain(x, count, reset):
        for t in hl.tile(count[0]):
            x[t] = x[t] + 1
            reset[0] = 0

    x, count = torch.zeros(5000, device=device), torch.tensor([4000], device=device)
    with pytest.raises(exc.ConflictingStores, match="`count`"):
        drain(x, count, count)
    drain(x, count.clone(), count)
    assert (x.sum().item(), count.item()) == (4000, 0)
