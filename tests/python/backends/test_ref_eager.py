"""Ref-eager is other tests' oracle, so here it meets whole-tensor PyTorch and known values."""

import traceback

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from op_testing import whole
from torch_tile import exc
from torch_tile._ref import philox


def ref(*block_sizes):
    config = tt.Config(block_sizes=list(block_sizes)) if block_sizes else None
    return tt.kernel(config=config, ref_mode=tt.RefMode.EAGER)


def assert_same(got, want):
    torch.testing.assert_close(got, want, equal_nan=True)


def pieces(x, seen):
    for rows in hl.tile(1, x.size(0)):
        seen.append((rows.begin, rows.end, rows.block_size, rows.id, rows.count))


@pytest.mark.parametrize(
    "block_sizes,want",
    [((), [(1, 8, 7, 0, 1)]), ((3,), [(1, 4, 3, 0, 3), (4, 7, 3, 1, 3), (7, 8, 3, 2, 3)])],
)
def test_the_config_decides_the_tiling(block_sizes, want):
    seen = []
    ref(*block_sizes)(pieces)(whole("cpu", 8), seen)
    assert seen == want


@pytest.mark.parametrize("block_sizes", [(2, 3, 4, 5), (2, 3, 5)])
def test_slots_follow_the_source(block_sizes):
    """The loop that does not run takes a slot only if the config has one for it."""

    @ref(*block_sizes)
    def widths(x):
        out = torch.zeros(3, dtype=torch.int64)
        out[0] = hl.register_block_size(64)
        for _, rows in hl.tile(x.shape, block_size=[4, None]):
            out[1] = rows.block_size
            if x[0, 0] > 100:
                for unused in hl.tile(9):
                    out[2] = unused.block_size
            for inner in hl.tile(9):
                out[2] = inner.block_size
        return out

    assert widths(whole("cpu", 8, 8)).tolist() == [2, 3, 5]


def on_tiles(function, x, shape):
    """`function` of a tile that holds all of x, with padding that is neither 0 nor alike."""

    @ref(4, 8)
    def apply(x, out):
        for rows, columns in hl.tile(x.shape):
            junk = torch.where(columns.index < x.size(1), 0, 1000 - 300 * columns.index)
            result = function(x[rows, columns] + junk[None, :])
            out[[rows, columns][: result.ndim]] = result

    out = torch.empty(shape)
    apply(x, out)
    return out


FUNCTIONS = {
    "sum": lambda v: v.sum(-1),
    "sum_all": lambda v: (v + 1).sum(),
    "prod": lambda v: torch.prod(v, dim=1),
    "amax": lambda v: v.T.amax(0),
    "min": lambda v: v.min(dim=1).values,
    "argmin": lambda v: v.argmin(1),
    "all": lambda v: (v.abs() < 9).all(1),
    "mean": lambda v: (v + 1).mean([0, 1]),
    "keepdim": lambda v: v - v.mean(1, keepdim=True),
    "var": lambda v: v.var(1),
    "var_mean": lambda v: torch.var_mean(v, dim=1, correction=0)[0],
    "softmax": lambda v: torch.nn.functional.softmax(v, dim=-1),
    "logsumexp": lambda v: v.logsumexp(1),
    "cumsum": lambda v: v.cumsum(1),
    "sort": lambda v: v.sort(descending=True).values,
    "topk": lambda v: v.topk(2, largest=False).values.sum(1),
    "matmul": lambda v: ((v + 1) @ (v - 2).T).sum(1),
    "views": lambda v: v[:, None, :].permute(2, 0, 1).squeeze(-1).unsqueeze(0).sum([0, 1]),
    "expand": lambda v: v.sum(1, keepdim=True).expand(v.size(0), v.size(1)).sum(1),
    "merge": lambda v: torch.stack([v, v + 1], -1).reshape(v.size(0), -1).sum(1),
    "fill": lambda v: v.new_ones(v.shape).sum(1) + torch.full_like(v, 2).sum(1),
    "division": lambda v: 7 // (v.long() * 2 + 1) + 7 % (v.long() * 2 + 1),
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_padding_never_reaches_a_live_lane(function):
    x = whole("cpu", 3, 5)
    want = function(x).float()
    assert_same(on_tiles(function, x, want.shape), want)


def test_custom_reductions_and_scans():
    x = whole("cpu", 3, 5)
    backwards = x.flip(1).cumsum(1).flip(1)

    def affine(left, right):
        return left[0] * right[0], left[1] * right[0] + right[1]

    assert_same(on_tiles(lambda v: hl.reduce(torch.mul, v, 1, other=1), x, [3]), x.prod(1))
    assert_same(on_tiles(lambda v: hl.cumsum(v, 1, reverse=True), x, x.shape), backwards)
    assert_same(
        on_tiles(lambda v: hl.associative_scan(torch.add, v, 1, True), x, x.shape), backwards
    )
    got = on_tiles(lambda v: hl.associative_scan(affine, (v * 0 + 2, v), 1)[1], x, x.shape)
    assert_same(got[:, -1], x @ torch.tensor([16.0, 8, 4, 2, 1]))


def test_a_mask_ends_with_its_loop():
    @ref(4, 2)
    def count_lanes(x):
        width = hl.register_block_size(x.size(1))
        inside, after = torch.empty(x.size(0)), torch.empty(x.size(0))
        for rows in hl.tile(x.size(0)):
            acc = hl.zeros([rows, width])
            for columns in hl.tile(x.size(1), block_size=width):
                acc += x[rows, columns] + 1
                inside[rows] = torch.ones_like(acc).sum(1)
            after[rows] = acc.sum(1)
        return inside, after

    x = whole("cpu", 3, 5)
    assert_same(count_lanes(x), (torch.ones(3), x.sum(1) + 5))


def test_jagged_rows():
    @ref(2, 3)
    def row_means(data, starts, lengths):
        out = torch.empty(lengths.shape)
        for rows in hl.tile(lengths.size(0)):
            total = hl.zeros([rows])
            for steps in hl.jagged_tile(lengths[rows]):
                total += (data[starts[rows][:, None] + steps.index[None, :]] + 1).sum(1)
            out[rows] = total
        return out

    data, lengths = whole("cpu", 12), torch.tensor([5, 0, 7])
    want = torch.stack([(part + 1).sum() for part in data.split(lengths.tolist())])
    assert_same(row_means(data, lengths.cumsum(0) - lengths, lengths), want)


def test_index_tensors():
    @ref(2, 2)
    def gather(x, i, j):
        outer, paired = x.new_empty([3, 3]), x.new_empty([3, 1])
        for a, b in hl.tile([3, 3]):
            outer[a, b] = x[i[a], j[b]]
            paired[a, :] = hl.load(x, [i[a][:, None], j[a][:, None]], (j[a] < 4)[:, None])
        return outer, paired[:, 0]

    x, i, j = whole("cpu", 5, 6), torch.tensor([4, 0, 4]), torch.tensor([1, 5, 2])
    assert_same(gather(x, i, j), (x[i][:, j], x[i, j] * (j < 4)))


def test_slices_shifts_and_unit_dimensions():
    @ref(2)
    def mix(x, unit):
        out = x.new_empty([3, 2], dtype=torch.int8)
        for rows in hl.tile(3):
            out[rows, ...] = x[rows + 1, 1:5:2] + x[rows, -1, None] + unit[rows, :2] + 0.5
        return out

    x, unit = whole("cpu", 4, 6), whole("cpu", 1, 2)
    assert_same(mix(x, unit), (x[1:, 1:5:2] + x[:3, -1:] + unit + 0.5).to(torch.int8))


def test_addmm_keeps_a_wider_accumulator():
    @ref(2, 4)
    def product(a, b):
        out = torch.empty([3, 2])
        for rows in hl.tile(3):
            acc = hl.zeros([rows, 2])
            for inner in hl.tile(37):
                acc = torch.addmm(acc, a[rows, inner], b[inner, :])
            out[rows, :] = acc
        return out

    a, b = (
        whole("cpu", 3, 37, high=100, dtype=torch.bfloat16),
        whole("cpu", 37, 2, dtype=torch.bfloat16),
    )
    assert_same(product(a, b), a.float() @ b.float())


def test_atomics_return_what_each_lane_found():
    @ref(4)
    def take_tickets(keys, counters, owners):
        tickets = torch.empty_like(keys)
        for span in hl.tile(keys.size(0)):
            tickets[span] = hl.atomic_add(counters, [keys[span]], 1)
            hl.atomic_cas(owners, [keys[span]], -1, span.index)
        return tickets

    counters, owners = torch.zeros(3, dtype=torch.int64), torch.full([3], -1)
    tickets = take_tickets(torch.tensor([2, 1, 2, 2, 1, 2]), counters, owners)
    assert tickets.tolist() == [0, 0, 1, 2, 1, 3]
    assert (counters.tolist(), owners.tolist()) == ([0, 2, 4], [-1, 1, 0])


def test_rand_is_philox_and_ignores_the_tiling():
    def draw(x, seed):
        out = torch.empty_like(x)
        for rows, columns in hl.tile(x.shape):
            out[rows, columns] = hl.rand([rows, columns], seed)
        return out

    words = [int(word) for word in philox.words(0, torch.tensor(0))]
    assert words == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    want = philox.uniform(philox.words(7, torch.arange(15))[0]).view(3, 5)
    assert_same(ref(2, 4)(draw)(whole("cpu", 3, 5), 7), want)


def test_an_index_out_of_bounds_is_reported_on_its_line():
    @ref(4)
    def shift(source):
        out = torch.empty_like(source)
        for span in hl.tile(source.size(0)):
            out[span] = source[span.index + 1]

    with pytest.raises(exc.IndexOutOfBounds, match=r"Index 6 .* `source`.*\[6\]") as caught:
        shift(whole("cpu", 6))
    assert str(caught.value).endswith("out[span] = source[span.index + 1]")
    assert "shift" in [frame.name for frame in traceback.extract_tb(caught.tb)]


MISTAKES = [
    (lambda x, t: x[t.begin - 1, :], exc.IndexOutOfBounds),
    (lambda x, t: x[t, 0, 0], exc.RankMismatch),
    (lambda x, t: hl.store(x, [t, 0], x[t, :]), exc.RankMismatch),
    (lambda x, t: x[t, :] + x, exc.HostTensorDirectUsage),
    (lambda x, t: x[t, 0] + x[0, :], exc.ShapeMismatch),
    (lambda x, t: x[t, 0][0.5], exc.InvalidIndexingType),
    (lambda x, t: x[x[t, 0] > 0, 0], exc.DataDependentOutputShapeNotSupported),
    (lambda x, t: x.add_(1), exc.CannotModifyHostVariableOnDevice),
    (lambda x, t: x[0, :].unique(), exc.UnsupportedOperation),
    (lambda x, t: x[t, 0].reshape(2, 2), exc.ShapeMismatch),
    (lambda x, t: hl.atomic_add(x[t, 0], [t], 1), exc.AtomicOnDeviceTensor),
    (lambda x, t: hl.device_assert(t.index < 2), exc.DeviceAssertionError),
    (lambda x, t: hl.specialize(3), exc.NotAllowedOnDevice),
    (lambda x, t: hl.tile(t), exc.TileOfTile),
]


@pytest.mark.parametrize("mistake,error", MISTAKES)
def test_mistakes_have_names(mistake, error):
    @ref(4)
    def kernel(x):
        for rows in hl.tile(x.size(0)):
            hl.device_assert(rows.index < 3, "padding is not live")
            mistake(x, rows)

    with pytest.raises(error) as caught:
        kernel(whole("cpu", 3, 5))
    assert caught.value.line == mistake.__code__.co_firstlineno


def test_print_shows_plain_tensors_without_padding(capsys):
    @ref(2)
    def show(x):
        for span in hl.tile(x.size(0)):
            print(span, x[span])

    show(torch.tensor([1, 2, 3]))
    assert capsys.readouterr().out.splitlines() == [
        "Tile(begin=0, end=2, block_size=2) tensor([1, 2])",
        "Tile(begin=2, end=3, block_size=2) tensor([3])",
    ]


def test_print_shows_the_live_lanes_of_each_jagged_row(capsys):
    @ref(4, 4)
    def show(x, lengths):
        for rows in hl.tile(x.size(0)):
            for steps in hl.jagged_tile(lengths[rows]):
                print(f"{x[rows, steps]}", steps.index)

    show(torch.arange(8).view(2, 4), torch.tensor([1, 3]))
    want = "jagged([[0], [4, 5, 6]]) tensor([0, 1, 2], dtype=torch.int32)\n"
    assert capsys.readouterr().out == want
