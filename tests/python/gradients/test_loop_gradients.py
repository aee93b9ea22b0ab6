"""Gradients through branches, inner loops and what they carry."""

import math
from itertools import pairwise

import pytest
import torch

import torch_tile.language as hl
from gradient_testing import check_gradients, positives, reals, table
from language_testing import kernel


def check_each_row(function, x, *rest, **options):
    """`function` takes one row of each input, with loops and branches, as plain Python can too."""

    @kernel()
    def each_row(x, rest):
        out = torch.empty_like(x)
        for i in hl.grid(x.size(0)):
            out[i, :] = function(x[i, :], *[each[i] for each in rest])
        return out

    def reference(*inputs):
        return torch.stack([function(*rows) for rows in zip(*inputs)])

    check_gradients(lambda x, *rest: each_row(x, list(rest)), reference, x, *rest, **options)


def branches(x, y):
    if y > 0.5:
        x = x * y.log()  # NaN where the branch is not taken.
    elif y < -0.5:
        x = x.sin() + (-y).sqrt()
    return x * x


def halving(x, y):
    while x.abs().amax() > 0.3:
        x = x * y.sigmoid() * 0.7
    return x


def leaving(x, y):
    for i in range(9):
        if x.sum() > 4:
            break
        if i % 3 == 1:
            continue
        x = x.tanh() + y * y
    return x


def swapping(x, y):
    a, b = x, x * y
    for _ in range(5):
        a, b = b, (a * b).cos()
    return a


def nested(x, y):
    for i in range(4):
        for j in range(i, 0, -1):
            x = x.sin() * y + j
    return x


@table(branches=branches, halving=halving, leaving=leaving, swapping=swapping, nested=nested)
def test_control_flow_that_follows_the_data(device, function):
    y = torch.tensor([-1.5, -0.7, -0.2, 0.0, 0.3, 0.9, 1.4], dtype=torch.float64, device=device)
    check_each_row(function, reals(device, 7, 5), y)


def test_a_count_of_trips_from_memory(device):
    def repeated(x, y, count):
        for _ in range(count):
            x = x.sin() * y
        return x

    counts = torch.tensor([0, 1, 4, 2, 7], device=device)
    check_each_row(repeated, reals(device, 5, 3), reals(device, 5), counts)


def test_a_branch_on_an_argument_that_holds_the_store(device):
    @kernel(4)
    def either(x, y, first: bool):
        out = torch.empty_like(x)
        for t in hl.tile(x.size(0)):
            if first:
                out[t] = x[t].exp()
            else:
                out[t] = x[t] * y[t]
        return out

    def reference(x, y, first):
        return x.exp() if first else x * y

    for first in (True, False):
        check_gradients(either, reference, *reals(device, 2, 7), first)


def test_bounds_from_memory(device):
    @kernel(4)
    def segments(x, weight, offsets):
        out = x.new_empty(offsets.size(0) - 1)
        for i in hl.grid(out.size(0)):
            total = hl.zeros([], x.dtype)
            for t in hl.tile(offsets[i], offsets[i + 1]):
                total = total + (x[t].log() * weight[i]).sum()
            out[i] = total
        return out

    def reference(x, weight, offsets):
        return torch.stack([x[a:b].log().sum() for a, b in pairwise(offsets)]) * weight

    offsets = torch.tensor([1, 4, 4, 13, 14], device=device)
    check_gradients(segments, reference, positives(device, 15), reals(device, 4), offsets)


def test_jagged_tiles(device):
    @kernel(4, 4)
    def jagged(x, weight, offsets):
        sums, out = torch.empty_like(weight), torch.zeros_like(x)
        for rows in hl.tile(weight.size(0)):
            starts = offsets[rows]
            total = hl.zeros([rows], x.dtype)
            for t in hl.jagged_tile(offsets[rows.index + 1] - starts):
                places = starts[:, None] + t.index[None, :]
                values = x[places].log() * weight[rows][:, None]
                out[places] = values
                total = total + values.square().sum(1)
            sums[rows] = total
        return sums, out

    def reference(x, weight, offsets):
        parts = [x[a:b].log() * w for a, b, w in zip(offsets, offsets[1:], weight)]
        return torch.stack([part.square().sum() for part in parts]), torch.cat(parts)

    offsets = torch.tensor([0, 3, 3, 12, 13, 19], device=device)
    check_gradients(jagged, reference, positives(device, 19), reals(device, 5), offsets)


@kernel(4)
def recur(x, gate, start):
    out, last = torch.empty_like(x), torch.empty_like(start)
    for rows in hl.tile(x.size(0)):
        state, decay = start[rows], gate[rows].sigmoid()
        for t in range(x.size(1)):
            state = state * decay + (x[rows, t] + state).sin() * 0.1
            out[rows, t] = state
        last[rows] = state
    return out, last


def recur_reference(x, gate, start):
    states, decay = [start], gate.sigmoid()
    for column in x.T:
        states.append(states[-1] * decay + (column + states[-1]).sin() * 0.1)
    return torch.stack(states, 1)[:, 1:], states[-1]


@pytest.mark.parametrize(("rows", "steps"), [(5, 1), (5, 7), (3, 1123)])
def test_a_recurrence(device, rows, steps):
    check_gradients(recur, recur_reference, reals(device, rows, steps), *reals(device, 2, rows))


def test_second_derivatives_of_a_recurrence(device):
    check_gradients(recur, recur_reference, reals(device, 5, 7), *reals(device, 2, 5), order=2)


def test_a_matrix_that_chunks_carry(device):
    @kernel(16)
    def linear_attention(q, k, v):
        out, dim = torch.empty_like(v), hl.specialize(q.size(2))
        for h in hl.grid(q.size(0)):
            state = hl.zeros([dim, dim], q.dtype)
            for t in hl.tile(q.size(1)):
                query, key, value = q[h, t, :], k[h, t, :], v[h, t, :]
                out[h, t, :] = query @ state + (query @ key.T).tril() @ value
                state = state + key.T @ value
        return out

    inputs = reals(device, 3, 2, 37, 16)
    check_gradients(linear_attention, lambda q, k, v: (q @ k.mT).tril() @ v, *inputs)


def test_folds_across_trips(device):
    @kernel(4, 4)
    def folds(x):
        peaks, products, sums = x.new_empty(x.size(0)), x.new_empty(x.size(0)), torch.empty_like(x)
        for rows in hl.tile(x.size(0)):
            peak, product = hl.full([rows], -math.inf, x.dtype), hl.full([rows], 1.0, x.dtype)
            total = hl.zeros([rows], x.dtype)
            for t in hl.tile(x.size(1)):
                values = x[rows, t]
                peak = torch.maximum(peak, values.amax(1))
                product *= values.prod(1)
                sums[rows, t] = total[:, None] + values.cumsum(1)
                total += values.sum(1)
            peaks[rows], products[rows] = peak, product
        return peaks, products, sums

    x = reals(device, 5, 11)
    x[0, 5] = x[1, 2] = x[1, 9] = 0
    check_gradients(folds, lambda x: (x.amax(1), x.prod(1), x.cumsum(1)), x)


def test_a_carried_tile_that_has_the_loops_own_axis(device):
    @kernel(4, 4)
    def lanewise(x, weight):
        block, out = hl.register_block_size(x.size(1)), x.new_empty(x.size(0))
        for rows in hl.tile(x.size(0)):
            peak, acc = hl.full([rows], -1e30, x.dtype), hl.zeros([rows, block], x.dtype)
            for t in hl.tile(x.size(1), block_size=block):
                values = x[rows, t].log() * weight[rows][:, None]
                new_peak = torch.maximum(peak, values.amax(1))
                acc = acc * (peak - new_peak).exp()[:, None] + (values - new_peak[:, None]).exp()
                peak = new_peak
            out[rows] = peak + acc.sum(1).log()
        return out

    x = positives(device, 5, 11)
    x[:, -1] = 9  # The ragged trip then rescales the lanes that it does not have.
    inputs = x, positives(device, 5)
    check_gradients(lanewise, lambda x, w: (x.log() * w[:, None]).logsumexp(1), *inputs)


@pytest.mark.parametrize("block", [2, 4])
def test_results_that_depend_on_the_block_size(device, block):
    @kernel(block, block)
    def blockwise(x):
        out = torch.empty_like(x)
        for rows in hl.tile(x.size(0)):
            state = hl.zeros([rows], x.dtype)
            for t in hl.tile(x.size(1)):
                state = state * 0.5 + x[rows, t].amax(1) * (t.id + 1)
                out[rows, t] = x[rows, t] * state[:, None] - x[rows, t].mean(0)[None, :]
        return out

    def reference(x):
        state, parts = 0, []
        for i, part in enumerate(x.split(block, 1)):
            state = state * 0.5 + part.amax(1, keepdim=True) * (i + 1)
            means = [rows.mean(0).expand_as(rows) for rows in part.split(block)]
            parts.append(part * state - torch.cat(means))
        return torch.cat(parts, 1)

    check_gradients(blockwise, reference, reals(device, 7, 11))


def test_several_top_level_loops(device):
    @kernel(4, 8, 2)
    def centred(x):
        means, scales, out = x.new_empty(x.size(1)), x.new_empty(x.size(0)), torch.empty_like(x)
        for columns in hl.tile(x.size(1)):
            means[columns] = x[:, columns].mean(0)
        for rows in hl.tile(x.size(0)):
            scales[rows] = (x[rows, :] - means[None, :]).square().sum(1).rsqrt()
        for rows in hl.tile(x.size(0)):
            out[rows, :] = x[rows, :] * scales[rows][:, None]
        return out, means

    def reference(x):
        return x * (x - x.mean(0)).square().sum(1, keepdim=True).rsqrt(), x.mean(0)

    check_gradients(centred, reference, reals(device, 5, 7))


def test_a_top_level_loop_that_the_host_repeats(device):
    @kernel(4)
    def diffuse(x):
        old, new = x.clone(), torch.zeros_like(x)
        for _ in range(3):
            for t in hl.tile(x.size(0)):
                new[t] = old[t].sin() * old[(t.index + 1) % x.size(0)]
            old, new = new, old
        return old

    def reference(x):
        for _ in range(3):
            x = x.sin() * x.roll(-1)
        return x

    check_gradients(diffuse, reference, reals(device, 7))
