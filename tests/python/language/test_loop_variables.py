"""Variables that a loop or a branch gives another type or their first value, and unrolling."""

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from language_testing import kernel, numbers
from torch_tile import exc


def count_loops(function, *args):
    code = function.bind(args).to_code(backend="triton", arch="sm_90a")
    return sum(" in range(" in line or " in tl.range(" in line for line in code.splitlines())


@kernel(4)
def by_rows(function, parts, out):
    for t in hl.tile(out.size(0)):
        out[t] = function(parts, t)


def picks_from_a_list(parts, t):
    total = 0
    for i in range(len(parts)):
        total = total * 2 + parts[i][t, i]
    return total


def picks_with_a_computed_index(parts, t):
    total, weights = 0, {0: 2, 1: 3, 2: 5}
    for i in range(parts[0].size(1)):
        for j in range(2):
            total = total + parts[(i + j) % 3][t, i] * weights[j + 1]
    return total


def fills_a_list(parts, t):
    columns = []
    for k in range(3):
        columns.append(parts[0][t, k])
    for k in range(1, 3):
        columns[k] = columns[k] * columns[k - 1]
    return sum(columns)


def counts_in_a_while(parts, t):
    total, i = 0, 0
    while i < len(parts):
        total = total * 2 + parts[i][t, 0]
        i += 1
    return total


def halves_a_row(parts, t):
    v = parts[0][t, :4]
    for _ in range(2):
        left, right = v.chunk(2, 1)
        v = left * 2 - right
    return v.sum(1)


def sizes_by_the_index(parts, t):
    total = 0
    for i in range(1, 4):
        total = total + parts[0][t, :i].sum(1)
    return total


def begins_on_the_first_trip(parts, t):
    for i in range(4):
        if i == 0:
            total = parts[0][t, 0]
        else:
            total = total * 2 + parts[1][t, i]
    return total


def breaks_among_the_parts(parts, t):
    total = 0
    for i in range(len(parts)):
        total = total + parts[i][t, 0]
        if parts[i][0, 0] == parts[1][0, 0]:
            break
    return total


@pytest.mark.parametrize(
    "function",
    [
        picks_from_a_list,
        picks_with_a_computed_index,
        fills_a_list,
        counts_in_a_while,
        halves_a_row,
        sizes_by_the_index,
        begins_on_the_first_trip,
        breaks_among_the_parts,
    ],
)
def test_a_loop_unrolls_where_it_must(device, function):
    parts = list(numbers(device, 3, 7, 5))
    out = parts[0].new_empty(7)
    by_rows(function, parts, out)
    assert torch.equal(out, function(parts, slice(None)))


@pytest.mark.modes("cpu")
def test_other_ranges_stay_loops(device):
    @kernel(4)
    def mix(parts, out):
        for t in hl.tile(out.size(0)):
            for _ in range(2):
                for i in range(len(parts)):
                    for k in range(2):
                        out[t] += parts[i][t, k]

    assert count_loops(mix, list(numbers(device, 3, 7, 5)), torch.zeros(7)) == 1 + 3


def test_a_bound_of_the_host_unrolls_for_each_value(device):
    @kernel(4, 2)
    def add_first(parts, n: int):
        out = parts[0].new_empty(parts[0].size(0))
        for t in hl.tile(out.size(0)):
            total = hl.zeros([t])
            for i in range(n):
                for k in hl.tile(parts[0].size(1)):
                    total += parts[i][t, k].sum(1) + hl.full([i + 1], 1.0).sum()
            out[t] = total
        return out

    parts = numbers(device, 3, 7, 2)
    for n in (2, 3, 1):
        assert torch.equal(add_first(list(parts), n), parts[:n].sum((0, 2)) + n * (n + 1) // 2)


@pytest.mark.modes("cpu")
def test_a_mistake_in_an_unrolled_loop_is_reported(device):
    def past_the_end(parts, t):
        for i in range(4):
            parts[i][t, 0]

    with pytest.raises(exc.TypeInferenceError, match="out of range"):
        by_rows(past_the_end, [torch.ones(4, 2)] * 3, torch.ones(4))


@kernel(4, 8)
def fold(first, step, x, out):
    for r in hl.tile(x.size(0)):
        acc = first(x[r, 0])
        for c in hl.tile(1, x.size(1)):
            acc = step(acc, x[r, c].float().sum(1))
        out[r] = acc * 0.3


@kernel(4, 8)
def fold_to_a_loaded_end(first, step, x, end, out):
    for r in hl.tile(x.size(0)):
        acc = first(x[r, 0])
        for c in hl.tile(1, end[0]):
            acc = step(acc, x[r, c].float().sum(1))
        out[r] = acc


def folded(first, step, x):
    acc = first(x[:, 0])
    for begin in range(1, x.size(1), 8):
        acc = step(acc, x[:, begin : begin + 8].float().sum(1))
    return acc


FLOATS = {
    "widens": (lambda v: v, lambda acc, v: acc + v),
    "rounds_before_it_widens": (lambda v: v, lambda acc, v: acc / 7 + v),
    "narrows": (
        lambda v: v.float() / 7,
        lambda acc, v: acc.bfloat16() / 3 + v.bfloat16() + acc.bfloat16(),
    ),
}
OTHERS = {
    "starts_as_none": (lambda v: None, lambda acc, v: v if acc is None else acc * 2 + v),
    "grows": (lambda v: v.new_ones([1]), lambda acc, v: acc.sum() * 0 + acc + v),
    "becomes_a_float": (lambda v: v.int(), lambda acc, v: acc + v / 2),
}


@pytest.mark.parametrize("name", FLOATS | OTHERS)
def test_the_first_trip_changes_a_type(device, name):
    x, out = numbers(device, 6, 20).bfloat16(), torch.empty(6, device=device)
    fold(*(FLOATS | OTHERS)[name], x, out)
    want = folded(*(FLOATS | OTHERS)[name], x) * 0.3
    torch.testing.assert_close(out, want.float(), rtol=1e-6, atol=1e-6)


def test_a_loop_with_no_trip_changes_no_type(device):
    x, out = numbers(device, 6, 1).bfloat16(), torch.empty(6, device=device)
    fold(*FLOATS["widens"], x, out)
    assert torch.equal(out, (x[:, 0] * 0.3).float())


@pytest.mark.parametrize("name", FLOATS)
def test_a_float_changes_its_dtype_in_a_loop_that_may_have_no_trip(device, name):
    x, out = numbers(device, 6, 20).bfloat16(), torch.empty(6, device=device)
    for end in (20, 1):
        fold_to_a_loaded_end(*FLOATS[name], x, torch.tensor([end], device=device), out)
        torch.testing.assert_close(out, folded(*FLOATS[name], x[:, :end]).float())


@pytest.mark.modes("cpu", "ref")
def test_a_shape_cannot_depend_on_data(device):
    x, out = numbers(device, 6, 20).bfloat16(), torch.empty(6, device=device)
    with pytest.raises(exc.ControlFlowTensorMismatch, match=r"`acc` is .*`\.expand`"):
        fold_to_a_loaded_end(*OTHERS["grows"], x, torch.tensor([20]), out)


@pytest.mark.modes("cpu")
def test_an_accumulator_that_only_widens_needs_no_second_body(device):
    x, out = numbers(device, 6, 20).bfloat16(), torch.empty(6)
    code = fold.bind((*FLOATS["widens"], x, out)).to_code(backend="triton", arch="sm_90a")
    assert code.count("tl.sum(") == 1


def test_items_of_a_list_widen(device):
    @kernel(4, 8)
    def moments(x):
        out = x.new_empty(x.size(0), dtype=torch.float32)
        for r in hl.tile(x.size(0)):
            sums = [hl.zeros([r], dtype=x.dtype) for _ in range(2)]
            for c in hl.tile(x.size(1)):
                for i in range(2):
                    sums[i] = sums[i] + (x[r, c].float() ** (i + 1)).sum(1)
            out[r] = sums[1] - sums[0]
        return out

    x = numbers(device, 6, 50)
    torch.testing.assert_close(moments(x.bfloat16()), (x * x - x).sum(1))


def test_a_branch_widens(device):
    @kernel()
    def shift_some(x, shift):
        out = torch.empty_like(shift)
        for i in hl.grid(x.size(0)):
            v = x[i, :]
            if x[i, 0] > 0:
                v = v + shift[i, :]
            out[i, :] = v
        return out

    x, shift = numbers(device, 8, 5).half(), numbers(device, 8, 5) / 7
    assert torch.equal(shift_some(x, shift), torch.where(x[:, :1] > 0, x + shift, x))


def test_an_argument_chooses_among_types_and_tensors(device):
    @tt.kernel(config=tt.Config(block_sizes=[4]), static_shapes=False)
    def choose(a, b, n: int):
        out = torch.empty_like(b)
        for t in hl.tile(a.size(0)):
            source = a if n > 2 else b
            v = a[t]
            if n % 2:
                v = v + b[t]
            out[t] = v * 0.3 + source[t]
        return out

    a, b = numbers(device, 6).bfloat16(), numbers(device, 6) / 7
    for n in range(2, 6):
        want = (a + b if n % 2 else a) * 0.3 + (a if n > 2 else b)
        torch.testing.assert_close(choose(a, b, n), want.float())


@kernel()
def scale_twice(x, first, second):
    for i in hl.grid(x.size(0)):
        if first[i] > 0:
            v = x[i, :] * 2
        if second[i] > 0:
            x[i, :] = v


def test_a_variable_from_one_branch_is_read_where_it_has_a_value(device):
    x, signs = numbers(device, 3, 5), torch.tensor([[1, 0, 1], [1, 0, 0]], device=device)
    want = torch.cat([x[:1] * 2, x[1:]])
    scale_twice(x, *signs)
    assert torch.equal(x, want)


@pytest.mark.modes("cpu")
def test_reading_it_elsewhere_fails_the_launch(device):
    with pytest.raises(exc.UndefinedVariable, match="`v` is read before"):
        scale_twice(torch.ones(2, 5), *torch.tensor([[1, 0], [1, 1]]))
