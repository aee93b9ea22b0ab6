"""Parallelism that the user did not spell: loops that split over a workspace, or join the grid."""

import itertools
import math

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from gpu_testing import assert_exact_after_cast, meta_bf16, product, small_numbers

pytestmark = pytest.mark.modes("sim", "cuda")


def run_with_source(function, *arguments, static_shapes=True, **config):
    kernel = tt.kernel(function, config=tt.Config(**config), static_shapes=static_shapes)
    source = kernel.bind(arguments).to_code(backend="cuda", arch="sm_90a")
    return kernel(*arguments), source


def run_in_launches(count, function, *arguments, **config):
    got, source = run_with_source(function, *arguments, **config)
    assert source.count("\nKERNEL(") == count
    return got


@pytest.mark.parametrize(("depth", "static_shapes"), [(72, True), (1000, False)])
def test_split_k_beyond_a_cluster(device, depth, static_shapes):
    a, b = small_numbers(70, depth, device=device), small_numbers(depth, 104, device=device, seed=1)
    config = {"block_sizes": [64, 64, 32], "loop_splits": 11, "static_shapes": static_shapes}
    assert_exact_after_cast(run_in_launches(2, product, a, b, **config), a.float() @ b.float())


@pytest.mark.parametrize(("rows", "static_shapes"), [(17 * 16 - 3, True), (33 * 16 + 5, False)])
def test_only_a_last_partial_wave_is_split(device, rows, static_shapes):
    a, b = small_numbers(rows, 96, device=device), small_numbers(96, 128, device=device, seed=1)
    config = {"block_sizes": [16, 16, 32], "loop_splits": 16, "static_shapes": static_shapes}
    got, source = run_with_source(product, a, b, **config)
    assert source.count("\nKERNEL(") == 2 and "132" in source.split("\nKERNEL(")[1]
    assert_exact_after_cast(got, a.float() @ b.float())


def test_a_ragged_count_of_rows_does_not_cut_columns_that_line_up_with_them(device):
    def with_bias(x, bias):
        out = x.new_empty(x.shape[1:])
        for rows in hl.tile(x.size(1), block_size=16):
            acc = hl.zeros([rows, x.size(2)])
            for i in hl.grid(x.size(0)):
                acc += x[i, rows, :]
            out[rows, :] = acc + bias[:, :]
        return out

    shapes = [12, 21, 16], [16, 16]
    x, bias = (small_numbers(*shape, device=device, dtype=torch.float32) for shape in shapes)
    got = run_in_launches(2, with_bias, x, bias, loop_splits=9)
    assert_exact_after_cast(got, x.sum(0) + bias.repeat(2, 1)[:21])


def decode(q, k, v, lengths):
    out = torch.empty_like(q, dtype=torch.float32)
    for b in hl.grid(q.size(0)):
        query = q[b, :, :]
        peak = hl.full([q.size(1)], -math.inf)
        total = hl.zeros([q.size(1)])
        acc = hl.zeros([q.size(1), q.size(2)])
        for keys in hl.tile(lengths[b]):
            scores = hl.dot(query, k[b, keys, :].T, out_dtype=torch.float32) * 0.125
            new_peak = torch.maximum(peak, scores.amax(-1))
            weights = torch.exp(scores - new_peak[:, None])
            decay = torch.exp(peak - new_peak)
            total = total * decay + weights.sum(-1)
            acc = hl.dot(weights.to(v.dtype), v[b, keys, :], acc=acc * decay[:, None])
            peak = new_peak
        out[b, :, :] = acc / total[:, None]
    return out


def test_an_online_softmax_splits_by_lengths_that_are_data(device):
    q, k, v = (torch.randn(4, rows, 64, device=device).half() for rows in (4, 300, 300))
    lengths = torch.tensor([300, 1, 0, 131], device=device)
    got = run_in_launches(2, decode, q, k, v, lengths, block_sizes=[32], loop_splits=3)
    for b, n in enumerate(lengths.tolist()):
        want = (q[b].float() @ k[b, :n].float().T / 8).softmax(-1) @ v[b, :n].float()
        want = want if n else want + math.nan
        torch.testing.assert_close(got[b], want, atol=3e-3, rtol=0, equal_nan=True)


def subtracts_first(peak, total, x, scale):
    new = torch.maximum(peak, x.amax(-1))
    terms = torch.exp((x - new[:, None]) * scale)
    return new, total * torch.exp((peak - new) * scale) + terms.sum(-1)


def scales_first(peak, total, x, scale):
    new = torch.maximum(x.amax(-1), peak)
    terms = torch.exp2(x * 3.0 - (new * 3.0)[:, None])
    return new, terms.sum(-1) + torch.exp2(peak * 3.0 - new * 3.0) * total


def guards_empty_rows(peak, total, x, scale):
    new = torch.maximum(peak, x.amax(-1))
    centre = torch.where(new == -math.inf, 0.0, new)
    return new, total * torch.exp(peak - centre) + torch.exp(x - centre[:, None]).sum(-1)


def centres_each_tile(peak, total, x, scale):
    own = x.amax(-1).clamp(min=-1e30)
    new = torch.maximum(peak, own)
    terms = torch.exp(x - own[:, None]).sum(-1)
    return new, total * torch.exp(peak - new) + terms * torch.exp(own - new)


def forgets_to_rescale(peak, total, x, scale):
    new = torch.maximum(peak, x.amax(-1))
    return new, total + torch.exp(x - new[:, None]).sum(-1)


def mixes_rates(peak, total, x, scale):
    new = torch.maximum(peak, x.amax(-1))
    return new, total * torch.exp2(peak - new) + torch.exp(x - new[:, None]).sum(-1)


@pytest.mark.parametrize(
    ("step", "launches"),
    [
        (subtracts_first, 2),
        (scales_first, 2),
        (guards_empty_rows, 2),
        (centres_each_tile, 2),
        (forgets_to_rescale, 1),
        (mixes_rates, 1),
    ],
)
def test_a_split_sum_of_exponentials_is_the_whole_one(device, step, launches):
    def statistics(x, scale):
        peaks, totals = x.new_empty(x.size(0)), x.new_empty(x.size(0))
        for rows in hl.tile(x.size(0)):
            peak, total = hl.full([rows], -math.inf), hl.full([rows], 1.0)
            for columns in hl.tile(x.size(1)):
                peak, total = step(peak, total, x[rows, columns], scale)
            peaks[rows], totals[rows] = peak, total
        return peaks, totals

    x = torch.randn(7, 256, device=device) * 3
    x[1, 32:], x[2, :32], x[3] = -math.inf, -math.inf, -math.inf
    x[4, 200], x[5, 100], x[6, 64:200] = math.inf, math.nan, -math.inf
    peak, total = x.new_full([7], -math.inf), x.new_ones(7)
    for tile in x.split(32, 1):
        peak, total = step(peak, total, tile, 1.5)
    got = run_in_launches(launches, statistics, x, 1.5, block_sizes=[4, 32], loop_splits=4)
    torch.testing.assert_close(got, (peak, total), equal_nan=True)


def first_greatest(best, whose, top, place):
    return torch.maximum(best, top), torch.where(top > best, place, whose)


def last_least(best, whose, top, place):
    return torch.where(-top <= best, -top, best), torch.where(-top <= best, place, whose)


def sees_the_new_maximum(best, whose, top, place):
    new = torch.maximum(top, best)
    return new, torch.where(new > best, place, whose)


def counts_records(best, whose, top, place):
    return torch.maximum(best, top), torch.where(top > best, whose + 1, whose)


@pytest.mark.parametrize(
    ("step", "launches"),
    [(first_greatest, 2), (last_least, 2), (sees_the_new_maximum, 2), (counts_records, 1)],
)
def test_a_split_contest_has_the_winner_of_the_whole_one(device, step, launches):
    def contest(x):
        scores, ids = x.new_empty(x.size(0)), x.new_empty(x.size(0), dtype=torch.int64)
        for rows in hl.tile(x.size(0)):
            best, whose = hl.zeros([rows]), hl.full([rows], -1, dtype=torch.int64)
            for columns in hl.tile(x.size(1)):
                each = x[rows, columns]
                best, whose = step(best, whose, each.amax(1), each.argmax(1) + columns.begin)
            scores[rows], ids[rows] = best, whose
        return scores, ids

    x = torch.randint(-9, 3, [24, 61], device=device).float()
    x[0], x[1], x[2, 0], x[3:9, 35], x[9, 50:], x[9, :50] = -1, 0, math.nan, math.nan, 1, 0
    best, whose = x.new_zeros(24), torch.full([24], -1, device=device)
    for i, tile in enumerate(x.split(4, 1)):
        best, whose = step(best, whose, tile.amax(1), tile.argmax(1) + 4 * i)
    got = run_in_launches(launches, contest, x, block_sizes=[8, 4], loop_splits=5)
    torch.testing.assert_close(got, (best, whose), equal_nan=True)


def test_sums_split_through_branches_and_inner_loops(device):
    def sums(x, wanted, out, calls):
        for columns in hl.tile(x.size(2)):
            hl.atomic_add(calls, [columns], 1)
            acc = out[columns]
            for b in hl.grid(x.size(0)):
                if wanted[b] > 0:
                    for rows in hl.tile(x.size(1)):
                        acc = acc - x[b, rows, columns].sum(0)
            out[columns] = acc

    shapes = [13, 9, 50], [13], [50]
    x, wanted, out = (small_numbers(*shape, device=device, dtype=torch.int64) for shape in shapes)
    want, calls = out - x[wanted > 0].sum([0, 1]), torch.zeros_like(out)
    run_in_launches(2, sums, x, wanted, out, calls, block_sizes=[32, 4], loop_splits=9)
    assert_exact_after_cast(out, want)
    assert_exact_after_cast(calls, torch.ones_like(calls))


def test_a_short_outer_loop_leaves_the_sharing_to_the_inner_one(device):
    def extremes(x):
        sums, peaks = x.new_empty(x.size(1), dtype=torch.float32), x.new_empty(x.size(1))
        for c in hl.tile(x.size(1)):
            total, peak = hl.full([c], 1.0), hl.full([c], -math.inf, dtype=x.dtype)
            for n in hl.grid(x.size(0)):
                for pixels in hl.tile(x.size(2)):
                    total += x[n, c, pixels].float().sum(1)
                    peak = torch.maximum(peak, x[n, c, pixels].amax(1))
            sums[c], peaks[c] = total, peak
        return sums, peaks

    x = small_numbers(2, 3, 100, device=device) - 3
    (sums, peaks), source = run_with_source(extremes, x, block_sizes=[2, 32], loop_splits=11)
    assert "% 5" in source.split("\nKERNEL(")[1]
    assert_exact_after_cast(sums, x.float().sum([0, 2]) + 1)
    assert_exact_after_cast(peaks, x.amax([0, 2]))


def test_the_first_pick_splits_just_the_loops_that_leave_the_device_idle():
    def two_sums(tall, wide):
        first, second = tall.new_empty(tall.size(1)), wide.new_empty(wide.size(1))
        for columns in hl.tile(tall.size(1)):
            acc = hl.zeros([columns])
            for rows in hl.tile(tall.size(0)):
                acc += tall[rows, columns].sum(0)
            first[columns] = acc
        for columns in hl.tile(wide.size(1)):
            acc = hl.zeros([columns])
            for rows in hl.tile(wide.size(0)):
                acc += wide[rows, columns].sum(0)
            second[columns] = acc
        return first, second

    tensors = meta_bf16(1 << 18, 64), meta_bf16(64, 1 << 22)
    bound = tt.kernel(two_sums, backend="cuda").bind(tensors)
    config = bound.config_spec.default_config()
    assert config.loop_splits[0] > 8 and config.loop_splits[1] is None
    assert bound.to_code(config).count("\nKERNEL(") == 3


def test_few_programs_whose_loop_cannot_be_split_take_narrow_tiles_and_long_trips():
    def running_sums(x):
        out = torch.empty_like(x)
        for columns in hl.tile(x.size(1)):
            before = hl.zeros([columns])
            for rows in hl.tile(x.size(0)):
                out[rows, columns] = x[rows, columns].float().cumsum(0) + before[None, :]
                before += x[rows, columns].sum(0)
        return out

    bound = tt.kernel(running_sums, backend="cuda").bind((meta_bf16(1024, 256),))
    columns, rows = bound.config_spec.default_config().block_sizes
    assert columns <= 8 and rows >= 512


def test_each_pass_over_a_row_gets_a_launch(device):
    def standardize(x):
        out, n = torch.empty_like(x), x.size(1)
        for rows in hl.tile(x.size(0)):
            total, squares = hl.zeros([rows]), hl.zeros([rows])
            for columns in hl.tile(n):
                total += x[rows, columns].sum(1)
            for columns in hl.tile(n):
                squares += ((x[rows, columns] - total[:, None] / n) ** 2).sum(1)
            for columns in hl.tile(n):
                out[rows, columns] = (x[rows, columns] - total[:, None] / n) / squares[:, None]
        return out

    x = torch.randn(3, 700, device=device)
    got = run_in_launches(3, standardize, x, block_sizes=[2, 64, 64, 64], loop_splits=10)
    centred = x - x.mean(1, keepdim=True)
    torch.testing.assert_close(got, centred / (centred**2).sum(1, keepdim=True))


def test_parts_too_large_to_load_at_once_are_not_split_again(device):
    def two_sums(x):
        out = x.new_empty(x.shape[1:])
        for rows in hl.tile(x.size(1)):
            first, second = hl.zeros([rows, x.size(2)]), hl.zeros([rows, x.size(2)])
            for i in hl.grid(x.size(0)):
                first += x[i, rows, :]
            for i in hl.grid(x.size(0)):
                second += x[i, rows, :] * first
            out[rows, :] = second
        return out

    x = small_numbers(10, 32, 64, device=device, dtype=torch.float32)
    got = run_in_launches(2, two_sums, x, block_sizes=[32], loop_splits=9)
    assert_exact_after_cast(got, x.sum(0) ** 2)


@pytest.mark.parametrize("static_shapes", [True, False])
def test_independent_trips_join_the_grid(device, static_shapes):
    def scale(x, calls):
        for b in hl.grid(x.size(0)):
            hl.atomic_add(calls, [b], 1)
            for rows, columns in hl.tile(x.shape[1:]):
                x[b, rows, columns] = x[b, rows, columns] * 2 + b

    x, calls = small_numbers(3, 21, 50, device=device), torch.zeros(3, device=device)
    want = x * 2 + torch.arange(3, device=device)[:, None, None]
    kernel = tt.kernel(scale, config=tt.Config(block_sizes=[8, 16]), static_shapes=static_shapes)
    joined, apart = (
        kernel.bind((x, calls)).to_code({"block_sizes": [8, 16], **more}, arch="sm_90a")
        for more in ({}, {"loop_splits": 1})
    )
    assert joined != apart
    kernel(x, calls)
    assert_exact_after_cast(x, want)
    assert_exact_after_cast(calls, torch.ones_like(calls))


def test_a_jagged_scatter_is_shared(device):
    def double(x, offsets):
        out = torch.zeros_like(x)
        for groups in hl.tile(offsets.size(0) - 1):
            starts = offsets[groups]
            for steps in hl.jagged_tile(offsets[groups.index + 1] - starts):
                places = starts[:, None] + steps.index[None, :]
                out[places] = x[places] * 2
        return out

    x, offsets = torch.randn(200, device=device), torch.tensor([0, 3, 3, 150, 200], device=device)
    got, source = run_with_source(double, x, offsets, block_sizes=[2, 8])
    assert " part" in source.split("\nKERNEL(")[1]
    assert_exact_after_cast(got, x * 2)


def by_groups(x, weights, offsets):
    out = x.new_empty([x.size(0), weights.size(2)])
    for group, columns in hl.tile([weights.size(0), weights.size(2)], block_size=[1, None]):
        for rows in hl.tile(offsets[group.begin], offsets[group.begin + 1]):
            acc = hl.zeros([rows, columns])
            for inner in hl.tile(x.size(1)):
                acc = hl.dot(x[rows, inner], weights[group.begin, inner, columns], acc=acc)
            out[rows, columns] = acc
    return out


@pytest.mark.parametrize(
    ("sizes", "more"),
    [([70, 0, 200, 1], {}), ([130, 5], {"multicast": 2}), ([0] * 299 + [65, 0, 3], {})],
    ids=["uneven", "multicast", "many"],
)
def test_the_tiles_of_uneven_groups_are_dealt_to_blocks(device, sizes, more):
    ends = [0, *itertools.accumulate(sizes)]
    x = small_numbers(ends[-1], 96, device=device)
    weights = small_numbers(len(sizes), 96, 136, device=device, seed=1)
    offsets = torch.tensor(ends, device=device, dtype=torch.int32)
    got, source = run_with_source(by_groups, x, weights, offsets, block_sizes=[64, 64, 32], **more)
    assert "for (int group" in source
    want = [rows.float() @ weight.float() for rows, weight in zip(x.split(sizes), weights)]
    assert_exact_after_cast(got, torch.cat(want))


def test_programs_with_no_work_take_no_turn(device):
    def causal(q, k, lengths):
        out = torch.zeros([*q.shape[:2], 64], device=q.device)
        for b, rows in hl.tile(q.shape[:2], block_size=[1, None]):
            if rows.begin < lengths[b.begin]:
                acc = hl.zeros([rows, 64])
                for inner in hl.tile(rows.end):
                    acc = hl.dot(q[b.begin, rows, inner], k[inner, :], acc=acc)
                out[b.begin, rows, :] = acc
        return out

    q, k = small_numbers(4, 320, 320, device=device), small_numbers(320, 64, device=device, seed=1)
    lengths = torch.tensor([129, -(2**63), 2**63 - 1, 64], device=device)
    got, source = run_with_source(causal, q, k, lengths, block_sizes=[64, 64])
    assert "for (int group" in source
    tiles = torch.arange(320, device=device) // 64
    want = (q.float() * (tiles[:, None] >= tiles)) @ k.float()
    assert_exact_after_cast(got, want * (tiles * 64 < lengths[:, None])[..., None])


def test_a_rolled_row_splits_beyond_a_cluster(device):
    def statistics(x):
        out, sums = torch.empty_like(x), x.new_empty(x.size(0))
        for rows in hl.tile(x.size(0)):
            out[rows, :] = torch.softmax(x[rows, :], -1)
            sums[rows] = x[rows, :].clamp(-1, 1).sum(-1) + torch.logsumexp(x[rows, :], -1)
        return out, sums

    x = torch.randn(4, 3000, device=device)
    x[1, :2000], x[2], x[3, 1500] = -math.inf, -math.inf, math.inf
    config = {"block_sizes": [2], "reduction_loops": [128], "loop_splits": 9}
    want = x.softmax(-1), x.clamp(-1, 1).sum(-1) + x.logsumexp(-1)
    got = run_in_launches(2, statistics, x, **config)
    torch.testing.assert_close(got, want, equal_nan=True, atol=1e-4, rtol=1e-5)
