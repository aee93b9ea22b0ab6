"""Kinds of fault that users of tile compilers report: NaN, dtypes and control flow.

Expected values come from plain PyTorch.
"""

import itertools

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from op_testing import assert_exact, noise, whole

# ---- NaN, infinity and ties ----


def test_nan_survives_a_running_max(device):
    """A NaN in any tile of a row makes that row's maximum NaN, and no other row's."""

    @tt.kernel(config=tt.Config(block_sizes=[2, 8]))
    def running_peak(x):
        m, n = x.size()
        out = torch.empty([m], dtype=x.dtype, device=x.device)
        for rows in hl.tile(m):
            peak = hl.full([rows], float("-inf"), dtype=torch.float32)
            for cols in hl.tile(n):
                peak = torch.maximum(peak, torch.amax(x[rows, cols], dim=1))
            out[rows] = peak
        return out

    x = whole(device, 5, 20)
    x[0, 0] = x[1, 11] = x[2, 19] = float("nan")
    x[3] = float("-inf")
    assert_exact(running_peak(x), x.amax(dim=1))


def test_argmax_returns_the_first_of_equal_values(device):
    """Argmax returns the lowest index among ties and never the index of a padded lane."""

    @tt.kernel(config=tt.Config(block_sizes=[2]))
    def winner(x):
        out = torch.empty([x.size(0)], dtype=torch.int64, device=x.device)
        for rows in hl.tile(x.size(0)):
            out[rows] = torch.argmax(x[rows, :], dim=1)
        return out

    x = whole(device, 5, 75, low=-9, high=-2)
    x[0, 40] = x[0, 9] = x[0, 74] = -1.0
    x[1, 74] = -1.0
    x[2] = float("-inf")
    assert_exact(winner(x), x.argmax(dim=1))


# ---- Arithmetic and dtypes ----


def test_integer_division_rounds_down(device):
    """Integer // rounds towards minus infinity and % takes the sign of the divisor."""

    @tt.kernel(config=tt.Config(block_sizes=[16]))
    def divide(a, b):
        quotient = torch.empty_like(a)
        rest = torch.empty_like(a)
        for span in hl.tile(a.size(0)):
            quotient[span] = a[span] // b[span]
            rest[span] = a[span] % b[span]
        return quotient, rest

    a = torch.arange(-7, 8, dtype=torch.int32, device=device).repeat(3)
    b = torch.tensor([3, -3, 4], dtype=torch.int32, device=device).repeat_interleave(15)
    assert_exact(divide(a, b), (a // b, a % b))


def test_narrow_integers_promote_as_in_torch(device):
    """An int8 sum widens, an int8 add wraps, and integer / gives a float."""

    @tt.kernel(config=tt.Config(block_sizes=[2]))
    def promote(x):
        m, n = x.size()
        total = torch.empty([m], dtype=torch.int64, device=x.device)
        doubled = torch.empty([m, n], dtype=torch.int32, device=x.device)
        eighth = torch.empty([m, n], dtype=torch.float32, device=x.device)
        for rows in hl.tile(m):
            v = x[rows, :]
            total[rows] = v.sum(dim=1)
            doubled[rows, :] = (v + v).to(torch.int32)
            eighth[rows, :] = v / 8
        return total, doubled, eighth

    x = whole(device, 3, 11, low=70, high=128, dtype=torch.int8)
    assert_exact(promote(x), (x.sum(dim=1), (x + x).to(torch.int32), x / 8))


def test_explicit_narrowing_cast_is_kept(device):
    """A cast to bfloat16 rounds to nearest even and is never optimized away."""

    @tt.kernel(autotune_effort="none")
    def rounding_error(x):
        out = torch.empty_like(x)
        for span in hl.tile(x.size(0)):
            v = x[span]
            out[span] = v - v.to(torch.bfloat16).to(torch.float32)
        return out

    x = torch.cat([noise([30], device), torch.tensor([257.0, 259.0, -261.0], device=device)])
    assert_exact(rounding_error(x), x - x.bfloat16().float())


# ---- Loops and branches ----


def test_loop_variables_update_together(device):
    """Loop-carried variables that feed each other all see the previous iteration's values."""

    @tt.kernel(config=tt.Config(block_sizes=[8]))
    def leapfrog(x, steps: int):
        out = torch.empty_like(x)
        for span in hl.tile(x.size(0)):
            older = x[span]
            newer = older + 1.0
            for _ in range(steps):
                older, newer = newer, newer - 2.0 * older
            out[span] = older * 100.0 + newer
        return out

    x = whole(device, 13)
    for steps in (5, 1, 0):
        older, newer = x, x + 1.0
        for _ in range(steps):
            older, newer = newer, newer - 2.0 * older
        assert_exact(leapfrog(x, steps), older * 100.0 + newer)


def test_loop_bounds_read_from_memory(device):
    """A tile loop covers exactly begin to end, and an empty range keeps the initial value."""

    @tt.kernel(config=tt.Config(block_sizes=[4]))
    def piece_totals(x, edges):
        pieces = edges.size(0) - 1
        width = hl.specialize(x.size(1))
        out = torch.empty([pieces, width], dtype=x.dtype, device=x.device)
        for piece in hl.grid(pieces):
            total = hl.full([width], 0.5, dtype=torch.float32)
            for rows in hl.tile(edges[piece], edges[piece + 1]):
                total = total + x[rows, :].sum(dim=0)
            out[piece, :] = total
        return out

    x, edges = whole(device, 20, 8, low=1), [0, 3, 3, 14, 15, 15]
    want = torch.stack([x[a:b].sum(dim=0) + 0.5 for a, b in itertools.pairwise(edges)])
    assert_exact(piece_totals(x, torch.tensor(edges, device=device)), want)


def test_branch_on_loaded_value(device):
    """Only the taken branch assigns variables or stores to memory."""

    @tt.kernel(config=tt.Config(block_sizes=[8]))
    def route(x, mode):
        m, n = x.size()
        out = torch.empty_like(x)
        side = torch.zeros_like(x)
        for row in hl.grid(m):
            for cols in hl.tile(n):
                v = x[row, cols]
                if mode[row] > 0:
                    side[row, cols] = v
                    v = v * 2.0
                else:
                    v = v - 50.0
                out[row, cols] = v
        return out, side

    x = whole(device, 4, 11, low=1)
    mode = torch.tensor([1, 0, -2, 3], dtype=torch.int32, device=device)
    taken = mode[:, None] > 0
    assert_exact(route(x, mode), (torch.where(taken, x * 2.0, x - 50.0), x * taken))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("length", [1, 17])
def test_a_narrowing_store_of_one_last_element_spares_its_neighbours(device, dtype, length):
    @tt.kernel
    def narrow(x, out):
        for _ in hl.grid(1):
            out[:] = x[:]

    canvas = torch.full([length + 8], 9, dtype=dtype, device=device)
    x = torch.arange(1, length + 1, dtype=torch.int32, device=device)
    narrow(x, canvas[:length])
    assert canvas.tolist() == [*x.tolist(), *[9] * 8]


def test_padding_that_became_nan_stays_out_of_an_integer_sum(device):
    @tt.kernel
    def count(x):
        out = torch.empty([x.size(0)], dtype=torch.int64, device=x.device)
        for rows in hl.tile(x.size(0)):
            v = x[rows, :]
            out[rows] = (v / v).to(torch.int32).sum(1)
        return out

    assert count(torch.ones(3, 19, device=device)).tolist() == [19] * 3
