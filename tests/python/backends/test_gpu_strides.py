"""Loads that would be small and many: strided, repeated, or one in each trip of a loop."""

import pytest
import torch
import torch.nn.functional as F

import torch_tile as tt
import torch_tile.language as hl
from gpu_testing import assert_exact_after_cast, cuda_kernel, run, small_numbers

pytestmark = pytest.mark.modes("sim", "cuda")


def swap_by_view(x):
    out = torch.empty_like(x)
    pairs, swapped = x.view(x.size(0), -1, 2), out.view(x.size(0), -1, 2)
    for rows, t in hl.tile([x.size(0), pairs.size(1)]):
        swapped[rows, t, 1] = pairs[rows, t, 0]
        swapped[rows, t, 0] = -pairs[rows, t, 1]
    return out


def swap_by_index(x):
    out = torch.empty_like(x)
    for rows, t in hl.tile([x.size(0), x.size(1) // 2]):
        even, odd = x[rows, 2 * t.index], x[rows, 2 * t.index + 1]
        out[rows, 2 * t.index] = -odd
        out[rows, 2 * t.index + 1] = even
    return out


def swapped(x):
    return torch.stack([-x[:, 1::2], x[:, 0::2]], -1).flatten(1)


@pytest.mark.parametrize("swap", [swap_by_view, swap_by_index])
@pytest.mark.parametrize("columns", [2048, 1200, 1202])
def test_pairs_move_as_vectors(device, swap, columns):
    x = small_numbers(5, columns, device=device)
    kernel = tt.kernel(swap, config=tt.Config(block_sizes=[2, 512]), static_shapes=True)
    assert torch.equal(kernel(x), swapped(x))
    code = cuda_kernel(kernel.bind((x,)))
    if columns % 8 == 0:
        assert "load_global<16>" in code and "store_global<16>" in code
        assert not any(
            slow in code for slow in ["read_global", "write_global", "shared", "shuffle"]
        )


def test_slices_with_steps_move_as_vectors(device):
    def swap(x):
        out = torch.empty_like(x)
        for rows in hl.tile(x.size(0)):
            out[rows, 0::2] = -x[rows, 1::2]
            out[rows, 1::2] = x[rows, 0::2]
        return out

    x = small_numbers(19, 128, device=device)
    assert torch.equal(run(swap, x, block_sizes=[16], uses="no read_global"), swapped(x))


@pytest.mark.parametrize("height", [9, 10])
def test_indices_may_step_along_several_dimensions(device, height):
    def enlarge_every_third_row(x):
        rows = (x.size(0) + 2) // 3
        out = x.new_empty([2 * rows, 2 * x.size(1)])
        for y, z in hl.tile([rows, x.size(1)]):
            for i in hl.static_range(2):
                for j in hl.static_range(2):
                    out[2 * y.index + i, 2 * z.index + j] = x[3 * y.index, z] + (2 * i + j)
        return out

    x = small_numbers(height, 600, device=device)
    config = tt.Config(block_sizes=[2, 512])
    kernel = tt.kernel(enlarge_every_third_row, config=config, static_shapes=True)
    assert torch.equal(
        kernel(x), F.pixel_shuffle(torch.stack([x[::3] + k for k in range(4)]), 2)[0]
    )
    assert "write_global" not in cuda_kernel(kernel.bind((x,)))


@pytest.mark.parametrize(("width", "uses"), [(112, "no load_global<"), (114, "load_global<")])
def test_a_window_moves_as_vectors_unless_its_rows_cut_them(device, width, uses):
    def pool(x):
        out = x.new_empty([(x.size(0) - 1) // 2, (x.size(1) - 1) // 2])
        for y, z in hl.tile(out.shape):
            best = x[2 * y.index, 2 * z.index]
            for k in hl.static_range(1, 9):
                best = torch.maximum(best, x[2 * y.index + k // 3, 2 * z.index + k % 3])
            out[y, z] = best
        return out

    x = small_numbers(21, width, device=device, dtype=torch.float32)
    assert torch.equal(run(pool, x, block_sizes=[8, 64], uses=uses), F.max_pool2d(x[None], 3, 2)[0])


@pytest.mark.parametrize("parts", [3, 4])
def test_stores_that_leave_gaps_keep_what_is_there(device, parts):
    def rotate_some(x):
        for t in hl.tile(x.size(0)):
            first = x[t, 0]
            x[t, 0] = x[t, 2]
            x[t, 2] = first + x[t, 0]

    x = small_numbers(1000, parts, device=device)
    want = x.clone()
    want[:, 0], want[:, 2] = x[:, 2], x[:, 0] + x[:, 2]
    run(rotate_some, x, block_sizes=[512], uses="write_global")
    assert torch.equal(x, want)


@pytest.mark.parametrize("group", [4, 24, 64, 4096])
@pytest.mark.parametrize("columns", [1536, 1001])
def test_a_group_shares_the_load_of_its_scale(device, group, columns):
    def scaled(x, scales, group: hl.constexpr):
        out = torch.empty_like(x)
        for rows, t in hl.tile(x.shape):
            out[rows, t] = x[rows, t] * scales[rows, t.index // group]
        return out

    x = small_numbers(5, columns, device=device)
    scales = small_numbers(5, -(-columns // group), device=device)
    shares = columns == 1536 and group < 4096
    got = run(scaled, x, scales, group, block_sizes=[4, 512], uses="copy<1>" if shares else "")
    assert torch.equal(got, x * scales.repeat_interleave(group, 1)[:, :columns])


@pytest.mark.parametrize("steps", [5, 37])
def test_a_recurrence_loads_several_steps_at_once(device, steps):
    def running(x, decay):
        out = torch.empty_like(x)
        for columns in hl.tile(x.size(1)):
            state = hl.zeros([columns])
            for t in range(1, x.size(0)):
                state = torch.maximum(state - decay[t], x[t, columns].float())
                out[t, columns] = state
        return out

    x, decay = small_numbers(steps, 200, device=device), small_numbers(steps, device=device).abs()
    kernel = tt.kernel(running, config=tt.Config(block_sizes=[128]), static_shapes=True)
    got, state = kernel(x, decay), torch.zeros_like(x[0])
    for t in range(1, steps):
        state = torch.maximum(state - decay[t], x[t])
        assert torch.equal(got[t], state)
    first_trips = cuda_kernel(kernel.bind((x, decay))).split("write_global")
    # The loads of the trips that are left over start before the loop too.
    batches, left_over = divmod(steps - 1, 8)
    assert first_trips[0].count("read_global") == 2 * (8 * min(batches, 1) + left_over)
    assert "sync_threads" not in "".join(first_trips[:4])


def test_gathers_of_several_trips_keep_their_checks(device):
    def bags(table, ids, offsets):
        out = table.new_empty(offsets.size(0) - 1, table.size(1))
        for bag in hl.grid(out.size(0)):
            total = hl.zeros([table.size(1)])
            for j in range(offsets[bag], offsets[bag + 1]):
                total = total + table[ids[j], :]
            out[bag, :] = total
        return out

    table = small_numbers(50, 128, device=device, dtype=torch.float32)
    ids, offsets = torch.randint(50, [40], device=device), torch.tensor([0, 0, 3, 19, 40])
    kernel = tt.kernel(bags)
    want = torch.nn.functional.embedding_bag(ids, table, offsets[:-1].to(device), mode="sum")
    assert torch.equal(kernel(table, ids, offsets.to(device)), want)
    if ids.is_cpu:  # A failed check ends a GPU's context.
        ids[8] = 50
        with pytest.raises(Exception, match="An index is out of bounds"):
            kernel(table, ids, offsets)


@pytest.mark.parametrize("static_shapes", [True, False])
def test_the_odd_rows_of_an_odd_number_end_inside_the_tensor(device, static_shapes):
    @tt.kernel(static_shapes=static_shapes, config=tt.Config(block_sizes=[64, 64, 64]))
    def odd_rows(x, w):
        out = torch.empty([x.size(0) // 2, w.size(1)], device=x.device)
        for rows, columns in hl.tile(out.shape):
            acc = hl.zeros([rows, columns])
            for inner in hl.tile(x.size(1)):
                acc = hl.dot(x[2 * rows.index + 1, inner], w[inner, columns], acc=acc)
            out[rows, columns] = acc
        return out

    x, w = small_numbers(241, 128, device=device), small_numbers(128, 64, device=device, seed=1)
    assert_exact_after_cast(odd_rows(x, w), x[1::2].float() @ w.float())
