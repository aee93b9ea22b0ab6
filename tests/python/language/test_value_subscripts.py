"""A device value is indexed, assigned to and updated in place as a tensor is."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import torch_tile as tt
import torch_tile.language as hl
from language_testing import check_each, kernel, numbers, refusal_of
from torch_tile import exc


def constant_slices(x, y):
    return [x[:, 3], x[..., -1], x[:, :4], x[:, 5:], x[:, 1::3], x[:, -3:-1], x[:, None, 2:99]]


def tensors_and_lists(x, y):
    return [x[:, [4, 0, -1]], x.unflatten(1, (2, 5))[:, 1, [3, 1]], x[:, 2:][:, 1::2][:, 0]]


def assigned_parts(x, y):
    x[:, 0] = y[:, 1]
    x[:, 2:5] = 7
    x[:, 5::2] = y[:, :3]
    x[:, -1] += 1
    x[:, 1:3] *= y[:, :1]
    y[:, [1, 4]] = x[:, :2]
    y[...] = y + 1
    return [x, y]


def swapped_halves(x, y):
    x[:, :5], x[:, 5:] = x[:, 5:].clone(), x[:, :5].clone()
    return [x]


def masks(x, y):
    x[x < 0] = 0
    is_large = y > 3
    y[is_large] = y[is_large] * 2 - x[is_large]
    y[~is_large] += 1
    x[y[:, 0] > 0] = -1
    return [x, y]


def methods(x, y):
    x.mul_(2).add_(y, alpha=3).clamp_(-20, 20)
    y.masked_fill_(x > 0, 1).neg_()
    z = torch.empty_like(x).copy_(x).relu_()
    torch.add(z, y, out=z)
    F.leaky_relu(z, 0.5, inplace=True)
    w = x.clone().zero_().scatter_(1, y.argmax(1, keepdim=True), 1.0).cumsum_(1)
    return [x, y, z, w, x.clone().unsqueeze_(1)]


def views_write_through(x, y):
    left, column = x[:, :5], x[:, 7]
    left.add_(y[:, 5:])
    left[:, 0] = 3
    x.mul_(2)
    y.select(1, 2).zero_()
    y.narrow(1, 4, 2)[:, 1].fill_(5)
    return [x, y, left, column]


def pieces_write_through(x, y):
    left, right = x.chunk(2, -1)
    left.mul_(2)
    right[:, 0] = left[:, 1]
    y.split([3, 7], dim=1)[1].add_(1)
    pairs = y.split([4, 6], 1)[0].unflatten(1, (2, 2))
    for column in y.unbind(1)[:2]:
        column.sub_(x[:, 0])
    x.add_(1)
    return [x, y, left, right, pairs.sum(2)]


def reshaped_views_write_through(x, y):
    pairs = x.unflatten(1, (5, 2))
    pairs[:, :, 0] = 0
    y.view(y.size(0), -1, 2)[..., 1].neg_()
    y[:, None][:, 0, 2] = 9
    x.add_(y)
    return [x, y, pairs.sum(2)]


def copies_do_not(x, y):
    flipped, chosen, whole = x.flip(1), x[:, [0, 1]], x.roll(0, 1)
    flipped.zero_()
    chosen.zero_()
    whole.zero_()
    x.to(x.dtype, copy=True).add_(1)
    return [x]


def unpacked(x, y):
    low, high = x.unflatten(1, (2, 5)).movedim(1, 0)
    return [low * high, sum(column for column in y.T)]


@pytest.mark.parametrize(
    "function",
    [
        constant_slices,
        tensors_and_lists,
        assigned_parts,
        swapped_halves,
        masks,
        methods,
        views_write_through,
        pieces_write_through,
        reshaped_views_write_through,
        copies_do_not,
        unpacked,
    ],
)
def test_rows_of_a_tile(device, function):
    check_each(function, numbers(device, 6, 10), numbers(device, 6, 10), is_tiled=True)


def run_time_indices(x, y):
    i, j = y[0].argmax(), y[1].argmin().item()
    picked = [x[i % 5].clone(), x[:, -1 - j].clone(), x[i % 5, j].clone()]
    x[:, j] = y[:, 0]
    x[i % 5, 1:] = 0
    return [x, *picked]


def run_time_bounds(x, y):
    i, j = y[0].argmax(), y[1].argmin().item()
    x[:, i + 1 :] = 0
    x[1:, : j - 3] = 7
    y[-i:, j:i] = x[0, 0]
    y[[0, 2], j - 2 : j + 2] = -1
    return [x, y]


def selections_are_copies(x, y):
    mask = y > 0
    chosen, first = x[mask], x[0, 0].cummax(0).values
    x.mul_(2)
    mask.logical_not_()
    first.add_(1)
    return [chosen.sum(), x]


def several_index_tensors(x, y):
    rows, columns = y[0].long() % 5, y[1].long() % 6
    picked = [x[rows, columns], x[rows[:, None], columns], x[rows], x[None][0, rows - 5, 1:3]]
    x[y[:, 0].argsort(stable=True), columns[:5]] = y[:, 1]
    return [x, *picked]


def reduced_selections(x, y):
    chosen = x[y > 0]
    return [chosen.sum(), chosen.mean(), chosen.max(), (chosen * 2).abs().amin(), chosen.any()]


@pytest.mark.parametrize(
    "function",
    [
        run_time_indices,
        run_time_bounds,
        several_index_tensors,
        reduced_selections,
        selections_are_copies,
    ],
)
def test_whole_values(device, function):
    check_each(function, numbers(device, 5, 6), numbers(device, 5, 6))


def test_a_loop_reads_and_writes_columns(device):
    @kernel(4)
    def recurrence(x):
        out = torch.empty_like(x)
        for rows in hl.tile(x.size(0)):
            v = x[rows]
            for j in range(1, x.size(1)):
                v[:, j] = v[:, j] - v[:, j - 1]
            out[rows] = v
        return out

    x = numbers(device, 6, 7)
    want = x.clone()
    for j in range(1, 7):
        want[:, j] -= want[:, j - 1]
    assert torch.equal(recurrence(x), want)


def test_a_window_begins_where_the_device_says(device):
    @kernel()
    def windows(x, starts):
        out = x.new_empty([starts.size(0), 3])
        for i in hl.grid(starts.size(0)):
            row, start = x[i] * 2, starts[i]
            out[i] = row[start : start + 3] + row.narrow(0, start, 3)
        return out

    x, starts = numbers(device, 3, 8), [0, 5, 2]
    want = torch.stack([x[i, start : start + 3] * 4 for i, start in enumerate(starts)])
    assert torch.equal(windows(x, torch.tensor(starts, device=device)), want)


def test_a_tile_indexes_a_value(device):
    @kernel(4, 8)
    def by_pieces(x):
        out = torch.empty_like(x)
        for rows in hl.tile(x.size(0)):
            shares, result = x[rows].softmax(1), torch.zeros_like(x[rows])
            for columns in hl.tile(x.size(1)):
                result[:, columns] = shares[:, columns] * x[rows, columns]
            out[rows] = result
        return out

    x = numbers(device, 6, 19)
    torch.testing.assert_close(by_pieces(x), x.softmax(1) * x)


def _moving_view(x, trips):
    part = x[:, 0]
    for _ in range(trips):
        part += 1
        part = x[:, 1]
    return x


def _moving_root(x, trips):
    first = x[:, 0]
    for _ in range(trips):
        first += 1
        x = x * 2
    return x


@pytest.mark.parametrize("function", [_moving_view, _moving_root])
def test_a_view_that_a_loop_parts_from_its_root_is_right_or_refused(device, function):
    @kernel(4)
    def apply(x, trips):
        out = torch.empty_like(x)
        for rows in hl.tile(x.size(0)):
            out[rows] = function(x[rows], trips[0].item())
        return out

    x = numbers(device, 6, 3)
    try:
        got = apply(x, torch.tensor([3], device=device))
    except exc.UnsupportedOperation as error:
        assert "in-place operator" in str(error)
    else:
        assert torch.equal(got, function(x.clone(), 3))


def test_an_update_of_a_subscript_that_is_a_statement_stores(device):
    @kernel(4)
    def update(x, y, out):
        for rows in hl.tile(x.size(0)):
            copy = y[rows]
            copy.mul_(5)
            x[rows].mul_(2).add_(copy)
            torch.add(x[rows], 1, out=out[rows])

    x, y = numbers(device, 6, 3), numbers(device, 6, 3)
    want, out = (x * 2 + y * 5, y.clone(), x * 2 + y * 5 + 1), torch.zeros_like(x)
    update(x, y, out)
    torch.testing.assert_close((x, y, out), want)


def test_trailing_indices_may_be_left_out(device):
    @kernel(4)
    def copy(x, row, order):
        out, repeated = torch.empty_like(x), torch.empty_like(x)
        for rows in hl.tile(x.size(0)):
            out[rows] = x[order[rows]] - x[0]
            repeated[rows] = row
        return out, repeated

    x, row = numbers(device, 6, 2, 3), numbers(device, 3)
    order = torch.randperm(6).to(device)
    torch.testing.assert_close(copy(x, row, order), (x[order] - x[0], row.expand_as(x)))


def test_a_value_lines_up_with_its_own_axis(device):
    @kernel(4, 8)
    def shift(x, by):
        out, spread = torch.empty_like(x), torch.empty_like(x)
        for rows, columns in hl.tile(x.shape):
            out[rows, columns] = torch.where(by[rows] > 0, x[rows, columns] + by[rows], 0)
            spread[rows, columns] = by[rows]
        return out, spread

    x, by = numbers(device, 6, 11), numbers(device, 6)
    want = torch.where(by[:, None] > 0, x + by[:, None], 0), by[:, None].expand_as(x)
    torch.testing.assert_close(shift(x, by), want)


@pytest.mark.modes("cpu", "ref")
@pytest.mark.parametrize(
    "row",
    [
        lambda x, order, rows: x[rows, :].exp(),
        lambda x, order, rows: x[order[rows], :],
        lambda x, order, rows: order[rows, None] * x[0, :],
        lambda x, order, rows: hl.zeros([rows, x.size(1)]),
        lambda x, order, rows: x[rows, :] @ x[:1, :],
    ],
)
def test_a_row_of_one_lane_is_not_taken_for_none(device, row):
    @kernel(4)
    def shift(x, order):
        for rows in hl.tile(x.size(0)):
            order[rows] = (row(x, order, rows) + order[rows]).sum(1)

    with pytest.raises(exc.ShapeMismatch, match="in two ways"):
        shift(torch.ones(6, 1, device=device), torch.arange(6, device=device))


def test_sizes_that_agree_in_one_call_alone_are_not_ambiguous(device):
    @tt.kernel(static_shapes=False)
    def scale(x, gain):
        for rows in hl.tile(x.size(0), block_size=8):
            x[rows] = x[rows] * gain[rows]
        return x

    for width in (7, 8):
        x, gain = numbers(device, 16, width), numbers(device, 16)
        assert torch.equal(scale(x.clone(), gain), x * gain[:, None])


def test_a_ragged_tile_is_stored_in_reverse(device):
    @kernel(16)
    def reverse(x):
        out, n = torch.empty_like(x), x.size(0)
        for t in hl.tile(n):
            out[n - t.end : n - t.begin] = x[t].flip(0)
        return out

    x = numbers(device, 42)
    assert torch.equal(reverse(x), x.flip(0))


def test_none_makes_pairs_of_a_tiles_lanes(device):
    @kernel(4)
    def ranks(x, order):
        out = torch.empty_like(order)
        for rows in hl.tile(x.size(0)):
            key, column = x[rows, 0], x[rows, :].sum(1, keepdim=True)
            is_less = (x[rows, 0, None] * 2 > key * 2) & (column > key) & (key.view(-1, 1) > key)
            out[rows] = (is_less & (x[order[rows], 0, None] > key)).sum(1)
        return out

    x = torch.tensor([[3.0], [1], [4], [2], [9], [5]], device=device)
    assert ranks(x, torch.arange(6, device=device)).tolist() == [2, 0, 3, 1, 1, 0]


def test_an_accumulator_may_be_rounded_up_to_a_power_of_two(device):
    @kernel(4)
    def tripled(x):
        width = hl.specialize(x.size(1))
        out, means = torch.empty_like(x), x.new_empty(x.size(0))
        for rows in hl.tile(x.size(0)):
            total = hl.zeros([rows, tt.next_power_of_2(width)])
            for _ in range(3):
                total = total + x[rows, :]
            out[rows, :] = total
            means[rows] = total.sum(1)
        return out, means

    x = numbers(device, 6, 12)
    torch.testing.assert_close(tripled(x), (x * 3, x.sum(1) * 3))


def test_a_dynamic_row_sizes_a_value(device):
    @tt.kernel(static_shapes=False, config={"block_sizes": [4]})
    def centre(x):
        width, out = x.size(1), torch.empty_like(x)
        for rows in hl.tile(x.size(0)):
            ramp = hl.zeros([rows, width]) + hl.arange(width)[None, :]
            out[rows] = F.layer_norm(x[rows], [width]).flip(1) + ramp - x[rows][:, -1:]
        return out

    for width in (12, 9, 20):
        x = numbers(device, 6, width)
        want = F.layer_norm(x, [width]).flip(1) + torch.arange(width, device=device) - x[:, -1:]
        torch.testing.assert_close(centre(x), want)


def test_a_dynamic_row_takes_a_value_of_constant_length(device):
    @tt.kernel(static_shapes=False, config={"block_sizes": [4]})
    def rotate(x):
        out = torch.empty_like(x)
        for rows in hl.tile(x.size(0)):
            low, high = x[rows].chunk(2, 1)
            out[rows] = torch.cat([-high, low], 1) + x[rows]
        return out

    for width in (12, 10, 12):
        x = numbers(device, 6, width)
        assert torch.equal(rotate(x), torch.cat([-x[:, width // 2 :], x[:, : width // 2]], 1) + x)


def _assign_to_a_load(x, rows):
    x[rows][:, 0] = 1


def _update_several_loads(x, rows):
    [x[rows, column].mul_(2) for column in (0, 1)]


@torch.no_grad()
def _without_gradient(value):
    return value


def _halve(part):
    part.mul_(0.5)
    part -= part * 0.1


def _update_a_load_in_a_helper(x, rows):
    _halve(x[rows])


def _update_a_load_that_nothing_reads(x, rows):
    row = x[rows]
    row[:, 0] = 0


def _update_an_alias_of_a_load(x, rows):
    x[rows].data.mul_(2)


def _update_a_selection(x, rows):
    chosen = x[rows][x[rows] > 0]
    chosen += 1
    return chosen.sum()


def _assign_lanes_under_a_mask(x, rows):
    v = x[rows]
    v[v > 0] = v[:, 0]
    return v[:, 0]


@pytest.mark.modes("cpu", "ref")
@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda x, rows: x[rows][:, 3], exc.IndexOutOfBounds, "Index 3 .* size 3"),
        (lambda x, rows: x[rows][:, 0, 0], exc.RankMismatch, "2 dimensions"),
        (lambda x, rows: x[rows][:, 0.5], exc.InvalidIndexingType, "float"),
        (lambda x, rows: x[rows][:, x[0, 0].long() + 2], exc.Base, "out of bounds"),
        (lambda x, rows: x[rows][x[rows] > 0].cumsum(0), exc.Base, "torch.where"),
        (_assign_to_a_load, exc.DeviceTensorSubscriptAssignmentNotAllowed, "one subscript"),
        (_update_several_loads, exc.DeviceTensorSubscriptAssignmentNotAllowed, "one subscript"),
        (_update_a_load_in_a_helper, exc.DeviceTensorSubscriptAssignmentNotAllowed, "reads `part`"),
        (_update_a_load_that_nothing_reads, exc.DeviceTensorSubscriptAssignmentNotAllowed, "`row`"),
        (
            _update_an_alias_of_a_load,
            exc.DeviceTensorSubscriptAssignmentNotAllowed,
            "one subscript",
        ),
        (lambda x, rows: x[rows, 1].mul_(2), exc.Base, "store this in `x`"),
        (lambda x, rows: x[rows.index[x[rows, 0] > 0], 0], exc.Base, "torch.where"),
        (lambda x, rows: (x[rows] + x[rows].T).sum(1), exc.ShapeMismatch, "Transpose|line up"),
        (lambda x, rows: x[rows, 0] * np.sqrt(4), exc.UnsupportedOperation, "NumPy's `sqrt`"),
        (lambda x, rows: _without_gradient(x[rows, 0]), exc.StatementNotSupported, "decorator"),
        (_update_a_selection, exc.UnsupportedOperation, "in place"),
        (lambda x, rows: x[rows][x[rows] > 0].mul_(2).sum(), exc.UnsupportedOperation, "in place"),
        (lambda x, rows: x[rows][:, x[0].byte()], exc.InvalidIndexingType, "uint8"),
        (lambda x, rows: x[rows][:, : x[0, 0].long()].sum(1), exc.Base, "torch.where"),
        (_assign_lanes_under_a_mask, exc.Base, "torch.where"),
    ],
)
def test_mistakes(device, function, error, words):
    assert "test_value_subscripts.py" in str(refusal_of(function, device, error, words))
