"""Gradients of what works across the lanes of a tile: reductions, scans, sorts and moves."""

import torch
import torch.nn.functional as F

import torch_tile.language as hl
from gradient_testing import check_gradients, check_rows, positives, reals, table, with_ties
from language_testing import kernel


@table(
    sums=lambda x: [x.sum(1), x.mean(2), x.sum((1, 2)), x.prod(1), x - x.mean(-1, keepdim=True)],
    moments=lambda x: [x.var(1), x.std(2), *torch.var_mean(x, 2, correction=0)],
    softmax=lambda x: [x.softmax(-1), x.log_softmax(1), x.logsumexp(-1)],
    norms=lambda x: [F.layer_norm(x, [7]), F.rms_norm(x, [7]), F.normalize(x, dim=-1)],
    scans=lambda x: [x.cumsum(1), x.cumsum(2), x.cumprod(2), x.diff(dim=2)],
    running_extremes=lambda x: [x.cummax(2)[0], x.cummin(1)[0], x.logcumsumexp(2)],
    sorts=lambda x: [x.sort(-1)[0], x.sort(1, descending=True)[0], x.median(-1)[0]],
    topk=lambda x: [x.topk(3)[0].softmax(-1), x.topk(2, 1, largest=False)[0]],
    reshapes=lambda x: [x.flatten(1), x.transpose(1, 2), x.reshape(-1, 7, 3) * 2, x[:, None]],
    slices=lambda x: [x[:, 1], x[:, :, 1:6:2], x[:, :2, -3:] * x[:, 1:, :3], x[:, :, [0, 0, 5]]],
    joins=lambda x: [torch.cat([x, x * x], 2), torch.stack([x, -x], 1), F.pad(x, [1, 2])],
    pieces=lambda x: [x.unbind(1)[0] * x.unbind(1)[2], x.split([3, 4], 2)[1]],
    moves=lambda x: [x.flip(2), x.roll(2, 2), x.flip(1, 2).roll(-1, 1), x.tril()],
    repeats=lambda x: [x.repeat(1, 2, 1), x.repeat_interleave(2, 2), x[:, :1].expand(-1, 4, -1)],
)
def test_along_whole_dimensions(device, function):
    check_rows(function, reals(device, 5, 3, 7))


@table(
    shared=lambda x: [x.amax(1), x.amin(1), x - x.amax(1, keepdim=True)],
    first=lambda x: [x.max(1)[0], x.min(1)[0]],
    stable=lambda x: [x.sort(dim=1, stable=True)[0]],
    products=lambda x: [x.prod(1), x.cumprod(1)],
)
def test_ties_and_zeros(device, function):
    x = with_ties(device, 9, 7)
    x[:3] = torch.tensor([[1, 2, 2, -1, 1, 2, -1], [1, 2, 0, 2, -1, 1, 1], [2, 0, 1, 0, 2, 1, 1]])
    check_rows(function, x)


@table(
    gather=lambda x, index: [x.gather(1, index)],
    scatter_add=lambda x, index: [x.scatter_add(1, index, x.sin())],
)
def test_indices_that_repeat_within_a_tile(device, function):
    check_rows(function, reals(device, 5, 7), torch.randint(4, (5, 7), device=device))


def assigned(x):
    v = x * 2
    v[:, 0] = x[:, 1].exp()
    v[:, 2:5] += x[:, :3]
    v[v > 1] = 0
    return [v]


def test_assignments_to_parts_of_a_value(device):
    check_rows(assigned, reals(device, 5, 7))


def test_split_and_join(device):
    def swapped(x):
        first, second = hl.split(x)
        return [hl.join(second * first, first)]

    def reference(x):
        return [torch.stack([x[..., 1] * x[..., 0], x[..., 0]], -1)]

    check_rows(swapped, reals(device, 5, 3, 2), reference=reference)


@kernel(4, 8)
def along_a_tile(function, x, weight):
    out = torch.empty_like(x)
    for rows, columns in hl.tile(x.shape):
        out[rows, columns] = function(x[rows, columns] * weight[None, columns])
    return out


@table(
    reductions=lambda x: x * x.amin(1, keepdim=True) + x.log().sum(1, keepdim=True),
    moments=lambda x: (x - x.mean(1, keepdim=True)) / x.std(1, keepdim=True),
    softmax=lambda x: x.log().softmax(1) + x.prod(1, keepdim=True),
    scans=lambda x: x.log().cumsum(1) + x.cumprod(1),
    order=lambda x: x.sort(1)[0] * x.flip(1),
)
def test_along_a_ragged_tile_which_sees_only_its_own_lanes(device, function):
    def reference(x, weight):
        return torch.cat([function(part) for part in (x * weight).split(8, 1)], 1)

    inputs = positives(device, 5, 13), positives(device, 13)
    check_gradients(lambda *xs: along_a_tile(function, *xs), reference, *inputs)


def test_scans_in_reverse(device):
    check_rows(
        lambda x: [hl.cumsum(x, 1, reverse=True), hl.cumprod(x, 1, reverse=True)],
        reals(device, 5, 7),
        reference=lambda x: [x.flip(1).cumsum(1).flip(1), x.flip(1).cumprod(1).flip(1)],
    )


def compose(left, right):
    return left[0] * right[0], left[1] * right[0] + right[1]


def recurrence(a, b):
    states = [b[:, 0]]
    for t in range(1, a.size(1)):
        states.append(states[-1] * a[:, t] + b[:, t])
    return [a.cumprod(1), torch.stack(states, 1)]


def test_a_scan_of_a_tuple(device):
    def both_ways(a, b):
        forwards = hl.associative_scan(compose, (a, b), 1)
        return [*forwards, hl.associative_scan(compose, (a, b), 1, reverse=True)[1]]

    def reference(a, b):
        return [*recurrence(a, b), recurrence(a.flip(1), b.flip(1))[1].flip(1)]

    check_rows(both_ways, *reals(device, 2, 5, 7), reference=reference)


def test_a_scan_whose_function_has_no_slope_at_padding(device):
    @kernel(8)
    def lengths(x):
        out = torch.empty_like(x)
        for t in hl.tile(x.size(0)):
            out[t] = hl.associative_scan(lambda a, b: (a * a + b * b).sqrt(), x[t], 0, True)
        return out

    check_gradients(
        lengths, lambda x: (x * x).flip(0).cumsum(0).flip(0).sqrt(), positives(device, 5)
    )


def test_reductions_by_a_function(device):
    def reduced(a, b):
        total = hl.reduce(torch.logaddexp, a, dim=1, other=-1e30)
        return [total, *hl.reduce(lambda l, r: (l[0] * r[0], l[1] + r[1]), (a, b), 1, (1.0, 0.0))]

    check_rows(
        reduced,
        *reals(device, 2, 5, 7),
        reference=lambda a, b: [a.logsumexp(1), a.prod(1), b.sum(1)],
    )
