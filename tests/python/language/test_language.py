"""Loops, subscripts, branches and Python in device code, against plain PyTorch."""

import math
from typing import NamedTuple

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from op_testing import assert_exact, compiled, whole


def kernel(*block_sizes, **settings):
    return tt.kernel(config=tt.Config(block_sizes=list(block_sizes)), **settings)


both_shapes = pytest.mark.parametrize("static", [True, False], ids=["static", "dynamic"])


# ---- Loops ----


@both_shapes
def test_tile_attributes(device, static):
    @kernel(4, static_shapes=static)
    def describe(out):
        for t in hl.tile(3, out.size(0)):
            out[t, 0] = t.index
            out[t, 1] = t.begin
            out[t, 2] = hl.tile_end(t)
            out[t, 3] = t.id * 100 + t.count * 10 + t.block_size

    out = torch.zeros(13, 4, dtype=torch.int64, device=device)
    describe(out)
    begins = [(i, 3 + (i - 3) // 4 * 4) for i in range(3, 13)]
    want = [[i, b, min(b + 4, 13), b // 4 * 100 + 34] for i, b in begins]
    assert out.tolist() == [[0] * 4] * 3 + want


@both_shapes
def test_registered_block_size_lines_up_across_loops(device, static):
    @kernel(8, 2, static_shapes=static)
    def centre(x):
        m, n = x.shape
        out = torch.empty_like(x)
        width = hl.register_block_size(n)
        for rows in hl.tile(m):
            total = hl.zeros([rows, width])
            for columns in hl.tile(n, block_size=width):
                total += x[rows, columns]
            for columns in hl.tile(n, block_size=width):
                out[rows, columns] = x[rows, columns] * 2
            out[rows, 0] = total.sum(1)
        return out

    for shape in ((5, 19), (1, 8), (3, 1)):
        x = whole(device, *shape)
        assert_exact(centre(x), torch.cat([x.sum(1, keepdim=True), x[:, 1:] * 2], 1))


def test_a_tile_is_subdivided_and_means_count_live_lanes(device):
    @kernel(4)
    def means(x):
        out = torch.empty_like(x)
        for outer in hl.tile(x.size(0), block_size=10):
            for inner in hl.tile(outer.begin, outer.end):
                out[inner] = x[inner].mean()
        return out

    x = whole(device, 23)
    pieces = [piece for outer in x.split(10) for piece in outer.split(4)]
    torch.testing.assert_close(means(x), torch.cat([p.mean().expand_as(p) for p in pieces]))


def test_ranges_count_as_in_python(device):
    @kernel()
    def digits(out, begin: int, end: int, step: int):
        for i in hl.grid(1):
            number = 0
            for k in range(begin, end, step):
                number = number * 10 + k
            for k in range(3, 0, -2):
                number = number * 10 + k
            out[i] = number

    out = torch.zeros(1, dtype=torch.int64, device=device)
    for bounds in ((1, 8, 3), (8, 1, -3), (5, 5, 1), (5, 2, 1)):
        digits(out, *bounds)
        assert out.item() == int("".join(map(str, [*range(*bounds), 3, 1])))


def test_loops_carry_numbers_tuples_and_list_items(device):
    @kernel(4, 8)
    def moments(x):
        out = torch.empty([x.size(0), 4], device=x.device)
        for rows in hl.tile(x.size(0)):
            sums = [hl.zeros([rows]), hl.zeros([rows])]
            alias = sums
            extremes = (math.inf, -math.inf)
            for columns in hl.tile(x.size(1)):
                v = x[rows, columns]
                for k in hl.static_range(2):
                    sums[k] += (v ** (k + 1)).sum(1)
                extremes = v.amin(1).clamp(max=extremes[0]), v.amax(1).clamp(min=extremes[1])
            for k, value in enumerate([*alias, *extremes]):
                out[rows, k] = value
        return out

    x = whole(device, 6, 19)
    assert_exact(moments(x), torch.stack([x.sum(1), (x * x).sum(1), x.amin(1), x.amax(1)], 1))


def test_an_accumulator_of_constant_size_takes_the_mask_of_its_tile(device):
    @kernel()
    def totals(x, out):
        for t in hl.tile(x.size(0), block_size=4):
            acc = hl.zeros([4])
            for k in range(3):
                acc += x[t, k] + 1
            out[t.id] = acc.sum()

    x, out = whole(device, 7, 3), torch.zeros(2, device=device)
    totals(x, out)
    assert_exact(out, torch.stack([(piece + 1).sum() for piece in x.split(4)]))


def test_a_name_may_be_reused_with_another_shape(device):
    @kernel(4, 2, 4)
    def reuse(x):
        out = torch.empty([x.size(0)], device=x.device)
        for rows in hl.tile(x.size(0)):
            v = x[rows, 0, 0]
            total = v
            for i, j in hl.tile(x.shape[1:]):
                v = x[rows, i, j]
                total = total + v.sum([1, 2])
            out[rows] = total
        return out

    x = whole(device, 5, 3, 7)
    assert_exact(reuse(x), x[:, 0, 0] + x.sum((1, 2)))


def test_barrier_orders_top_level_loops(device):
    @kernel(4, 8)
    def mirror(x):
        n = x.size(0)
        doubled, out = torch.empty_like(x), torch.empty_like(x)
        for t in hl.tile(n):
            doubled[t] = x[t] * 2
        hl.barrier()
        for t in hl.tile(n):
            out[t] = doubled[n - 1 - t.index]
        return out

    x = whole(device, 21)
    assert_exact(mirror(x), x.flip(0) * 2)


# ---- Subscripts ----


@both_shapes
def test_bounded_slices(device, static):
    @kernel(4, static_shapes=static)
    def swap_halves(x):
        out = torch.empty_like(x)
        half = x.size(-1) // 2
        for rows in hl.tile(x.size(0)):
            out[rows, ..., :half] = x[rows, ..., half:] + x[rows, :, -1:]
            out[rows, ..., half:] = x[rows, ..., ::2]
        return out

    for width in (6, 40):
        x = whole(device, 5, 3, width)
        want = torch.cat([x[..., width // 2 :] + x[..., -1:], x[..., ::2]], -1)
        assert_exact(swap_halves(x), want)


@compiled
@both_shapes
def test_slices_that_begin_at_run_time(device, static):
    @kernel(4, static_shapes=static)
    def fold(x, out):
        n = out.size(1)
        for t in hl.tile(out.size(0)):
            for i in range(3):
                out[t.begin : t.end, :] += x[t, i * n : (i + 1) * n]

    x, out = whole(device, 6, 15), torch.zeros(6, 5, device=device)
    fold(x, out)
    assert_exact(out, x.view(6, 3, 5).sum(1))


def test_shifted_tiles_and_extra_masks(device):
    @kernel(8)
    def differences(x):
        out = torch.zeros_like(x)
        for t in hl.tile(x.size(0)):
            before = hl.load(x, [t.index - 1], extra_mask=t.index > 0)
            after = hl.load(x, [t + 1], extra_mask=t.index + 1 < x.size(0))
            hl.store(out, [t], after - before, extra_mask=t.index % 3 != 1)
        return out

    x = whole(device, 19)
    padded = torch.nn.functional.pad(x, (1, 1))
    want = padded[2:] - padded[:-2]
    want[1::3] = 0
    assert_exact(differences(x), want)


def test_index_vectors_form_an_outer_product(device):
    @kernel(4)
    def pick(x, i, j, out, paired):
        for t in hl.tile(i.size(0)):
            out[t, :] = x[i[t], j[:]]
            paired[t, None] = x[i[t][:, None], i[t][:, None] + hl.arange(1)]

    x = whole(device, 9, 9)
    i, j = (whole(device, n, low=0, dtype=torch.int64) for n in (6, 5))
    out, paired = x.new_empty(6, 5), x.new_empty(6)
    pick(x, i, j, out, paired)
    assert_exact((out, paired), (x[i][:, j], x[i, i]))


def test_scatter_and_atomics(device):
    @kernel(4)
    def spread(x, order, moved, totals, peak):
        for t in hl.tile(x.size(0)):
            moved[order[t], :] = x[t, :]
            hl.atomic_add(totals, [slice(None)], (x[t, :] + 1).sum(0))
            hl.atomic_max(peak, [0], x[t, :].amax())

    x = whole(device, 7, 5, high=-1, dtype=torch.int32)
    order = torch.randperm(7, device=device)
    moved, totals, peak = torch.empty_like(x), x.new_zeros(5), x.new_full([1], -99)
    spread(x, order, moved, totals, peak)
    assert_exact((moved[order], totals, peak[0]), (x, (x + 1).sum(0).int(), x.max()))


@both_shapes
def test_a_dimension_of_size_one_ignores_its_index(device, static):
    @kernel(4, 4, static_shapes=static)
    def add(x, y):
        out = torch.empty_like(x)
        for tile in hl.tile(x.shape):
            out[tile] = x[tile] + y[tile]
        return out

    x = whole(device, 6, 7)
    for shape in ((6, 7), (1, 7), (6, 1), (1, 1), (6, 7)):
        y = whole(device, *shape)
        assert_exact(add(x, y), x + y)


def test_block_size_one_squeezes_and_multiplies(device):
    @kernel(16, dot_precision="ieee")
    def rows_times(a, b):
        out = a.new_empty([a.size(0), b.size(1)])
        for row, columns in hl.tile(out.shape, block_size=[1, None]):
            product = a[row, :] @ b[:, columns] + a[row, :].squeeze(0) @ b[:, columns]
            out[row, columns] = product
        return out

    a, b = whole(device, 3, 10), whole(device, 10, 21)
    assert_exact(rows_times(a, b), 2 * a @ b)


# ---- Scalars and branches ----


@compiled
def test_int_arguments_keep_64_bits(device):
    @kernel(8)
    def offset(x, big: int, scale: float):
        out = torch.empty_like(x)
        for t in hl.tile(x.size(0)):
            out[t] = x[t] + big + (t.index < big) + int(math.sqrt(scale + t.begin * 0))
        return out

    x = whole(device, 11, dtype=torch.int64)
    assert_exact(offset(x, 2**40, 10.0), x + 2**40 + 1 + 3)


def test_run_time_conditions(device):
    @kernel()
    def classify(x, flag: bool, limit: int):
        out = torch.empty_like(x)
        for i in hl.grid(x.size(0)):
            if i + 1 < x.size(0) and x[i + 1] > 0:
                code = 1.0
            elif not flag or 2 <= i < limit:
                code = x[i] if i in (2, 3) else 2.0
            else:
                code = max(i, 4) * 10.0
            out[i] = code
        return out

    x = whole(device, 12, high=4)
    for flag, limit in ((True, 6), (False, 0), (True, 0)):
        want = torch.empty_like(x)
        for i in range(12):
            if i < 11 and x[i + 1] > 0:
                want[i] = 1
            elif not flag or 2 <= i < limit:
                want[i] = x[i] if i in (2, 3) else 2
            else:
                want[i] = max(i, 4) * 10
        assert_exact(classify(x, flag, limit), want)


def test_a_dead_branch_is_not_read(device):
    @kernel(8)
    def maybe_bias(x, bias):
        out = torch.empty_like(x)
        for t in hl.tile(x.size(0)):
            if bias is not None:
                extra = bias[t].no_such_method()
            out[t] = x[t] if bias is None else extra
        return out

    x = whole(device, 11)
    assert_exact(maybe_bias(x, None), x)


# ---- Functions and containers ----


class Line(NamedTuple):
    slope: torch.Tensor
    offset: float


def on_line(x, line, *, times=1):
    if times == 0:
        return x
    return on_line(x * line.slope + line.offset, line, times=times - 1)


def test_helpers_closures_and_containers(device):
    bias = whole(device, 11)

    @kernel(8)
    def combine(tensors, finish):
        out = torch.empty_like(tensors[0])
        for t in hl.tile(out.size(0)):
            first, *rest = [x[t] for x in tensors]
            named = {"line": Line(sum(v * k for k, v in zip((2, 3), rest)), 1.0)}
            out[t] = finish((lambda v: on_line(v, named["line"], times=2))(first), t)
        return out

    def finish(value, tile):
        return value + bias[tile]

    a, b, c = whole(device, 3, 11)
    for _ in range(2):
        want = on_line(a, Line(2 * b + 3 * c, 1.0), times=2) + bias
        assert_exact(combine([a, b, c], finish), want)
        bias = bias + 1


@pytest.mark.modes("cpu")
def test_generated_code_keeps_the_users_names(device):
    @kernel(8)
    def scaled(x):
        for t in hl.tile(x.size(0)):
            doubled_values = x[t] * 2
            x[t] = doubled_values

    bound = scaled.bind((whole(device, 11),))
    assert "doubled_values" in bound.to_code(backend="cuda", arch="sm_90a")
