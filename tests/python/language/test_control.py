"""Loops whose extent depends on data, and the ops that have an effect."""

import pytest
import torch

import torch_tile.language as hl
from language_testing import kernel, numbers
from torch_tile import exc


@pytest.mark.parametrize("block_sizes", [(), (1, 3, 2), (4, 4, 8)])
def test_jagged_tiles(device, block_sizes):
    @kernel(*block_sizes)
    def survey(x, starts, lengths, widths):
        sums, seen = x.new_full([starts.size(0), x.size(1)], -1), torch.zeros_like(x)
        for b in hl.tile(starts.size(0)):
            for m in hl.jagged_tile(widths[b]):
                total = hl.zeros([b, m])
                for k in hl.jagged_tile(lengths[b]):
                    rows = (starts[b][:, None] + k.index[None, :])[:, :, None]
                    values = x[rows, m.index[None, None, :]] + 1
                    seen[rows, m.index[None, None, :]] = values
                    total += values.sum(1)
                sums[b, m] = total
        return sums, seen

    x = numbers(device, 20, 5)
    rows = [[0, 7, 7, 8, 17], [7, 0, 1, 9, 3], [5, 2, 0, 3, 1]]
    want_sums, want_seen = x.new_full([5, 5], -1), torch.zeros_like(x)
    for b, (start, length, width) in enumerate(zip(*rows, strict=True)):
        box = slice(start, start + length), slice(width)
        want_seen[box] = x[box] + 1
        want_sums[b, :width] = want_seen[box].sum(0)
    sums, seen = survey(x, *torch.tensor(rows, device=device))
    assert torch.equal(sums, want_sums) and torch.equal(seen, want_seen)


def test_a_jagged_mean_divides_by_each_length(device):
    @kernel(2, 8)
    def means(x, lengths):
        out = x.new_empty(x.size(0))
        for b in hl.tile(x.size(0)):
            for k in hl.jagged_tile(lengths[b]):
                out[b] = (x[b, k] + 1).mean(1)
        return out

    x, lengths = numbers(device, 3, 6), [6, 2, 3]
    want = torch.stack([(row[:n] + 1).mean() for row, n in zip(x, lengths, strict=True)])
    torch.testing.assert_close(means(x, torch.tensor(lengths, device=device)), want)


@pytest.mark.parametrize("bounds", [(3, 50, 41), (4, 4, 9)])
def test_top_level_bounds_from_memory(device, bounds):
    @kernel(1, 2)
    def increment(x, bounds, width):
        for rows, columns in hl.tile([bounds[0], 0], [bounds[1], width]):
            x[rows, columns] += 1

    x = numbers(device, 52, 44)
    want = x.clone()
    want[bounds[0] : bounds[1], : bounds[2]] += 1
    increment(x, torch.tensor(bounds, device=device), torch.tensor(bounds[2], device=device))
    assert torch.equal(x, want)


def test_while(device):
    @kernel(4)
    def halvings(x):
        out = torch.empty_like(x)
        for t in hl.tile(x.size(0)):
            value, steps = x[t], 0
            while (value > 1).any():
                value, i = value // 2, 0
                while i < 3:
                    steps, i = steps + 1, i + 1
            out[t] = steps
        return out

    x = torch.tensor([1, 0, 1, 1, 9, 2, 70, 3, 4], device=device)
    assert halvings(x).tolist() == [0] * 4 + [18] * 4 + [6]


def test_compare_and_swap(device):
    @kernel(4)
    def swap(x, n: hl.constexpr):
        old = torch.zeros_like(x)
        for t in hl.tile(n):
            old[t] = hl.atomic_cas(x, [t], 0, t.index + 10)
        return old

    x = torch.tensor([0, 1, 0, 2, 0, 0, 0], device=device, dtype=torch.int32)
    assert swap(x, 5).tolist() == [0, 1, 0, 2, 0, 0, 0]
    assert x.tolist() == [10, 1, 12, 2, 14, 0, 0]


@pytest.mark.modes("cpu", "ref")
def test_assertions_skip_padding(device):
    @kernel(4)
    def positive(x):
        for t in hl.tile(x.size(0)):
            hl.device_assert(x[t] > 0, "x must be positive")

    positive(torch.ones(6))
    with pytest.raises(exc.DeviceAssertionError, match="x must be positive"):
        positive(torch.arange(6.0).flip(0))


@pytest.mark.modes("cpu")
def test_print_shows_live_lanes(device, capfd):
    @kernel(4)
    def show(x):
        for t in hl.tile(x.size(0)):
            print("lane", t.index, x[t])

    show(torch.tensor([1.5, 2.5, 3.5]))
    lines = [line.split() for line in capfd.readouterr().out.splitlines()]
    assert lines == [["lane", "0", "1.5"], ["lane", "1", "2.5"], ["lane", "2", "3.5"]]


def test_ranges_that_name_a_tile(device):
    @kernel(4)
    def accumulate(out, x, scale):
        for t in hl.tile(x.size(0)):
            out[t.begin : t.end] += x[t] * scale + torch.arange(t.begin, t.end)
            out[t] += (t.index < 2**40) + torch.arange(0, 1, 0.25).sum()

    out, x = numbers(device, 2, 6)
    want = out + x * 3 + torch.arange(6, device=device) + 2.5
    accumulate(out, x, torch.tensor(3.0, device=device))
    assert torch.equal(out, want)


def test_a_graph_module_is_a_function(device):
    @kernel(4)
    def apply(function, x):
        out = torch.empty_like(x)
        for t in hl.tile(x.size(0)):
            out[t] = function(x[t])
        return out

    graph, x = torch.fx.symbolic_trace(lambda x: torch.relu(x).neg() + 2), numbers(device, 6)
    assert torch.equal(apply(graph, x), 2 - x.relu())


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: hl.inline_triton("", [x], x), "Triton"),
        (lambda x: hl.remote_barrier([0]), "another GPU"),
    ],
)
def test_what_is_left_out_says_so(device, function, words):
    @kernel(4)
    def apply(function, x):
        for t in hl.tile(x.size(0)):
            function(x[t])

    with pytest.raises(exc.BackendUnsupported, match=words):
        apply(function, numbers(device, 4))


def test_a_return_between_loops_skips_the_later_ones(device):
    @kernel()
    def stages(x, twice: bool):
        out = torch.empty_like(x)
        for span in hl.tile(x.size(0)):
            out[span] = x[span] + 1
        if not twice:
            return out
        hl.barrier()
        for span in hl.tile(x.size(0)):
            out[span] = out[span] * 2
        return out

    x = numbers(device, 9)
    assert torch.equal(stages(x, False), x + 1)
    assert torch.equal(stages(x, True), (x + 1) * 2)


def test_one_begin_serves_every_axis(device):
    @kernel(2, 4)
    def clear_corner(x):
        for rows, columns in hl.tile(1, x.shape):
            x[rows, columns] = 0

    x = numbers(device, 5, 7)
    want = x.clone()
    want[1:, 1:] = 0
    clear_corner(x)
    assert torch.equal(x, want)


def test_a_registered_block_size_keeps_its_minimum(device):
    @kernel(4)
    def starts(x):
        block = hl.register_block_size(8, 64)
        out = torch.empty_like(x)
        for span in hl.tile(x.size(0), block_size=block):
            out[span] = span.begin
        return out

    assert starts(numbers(device, 20)).tolist() == [i // 8 * 8 for i in range(20)]
