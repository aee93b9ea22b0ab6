"""Rows that are misaligned alike, whose lanes begin at their first aligned vector."""

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from gpu_testing import assert_exact_after_cast, cuda_kernel, run, small_numbers, softmax

pytestmark = pytest.mark.modes("sim", "cuda")

ONE_ROW = {"block_sizes": [1], "num_warps": 2}


def distinct(*shape, device, dtype=torch.float32):
    """Neighbours differ, so that an element in a wrong place shows."""
    return (torch.arange(shape[0] * shape[1], device=device) % 61).view(shape).to(dtype)


def add_and_sum(x, y, out, sums):
    for rows in hl.tile(x.size(0)):
        values = x[rows, :] + y[rows, :]
        out[rows, :] = values
        sums[rows] = values.long().sum(-1)


@pytest.mark.matrix
@pytest.mark.parametrize(
    "dtypes",
    [
        (torch.bfloat16, torch.bfloat16),
        (torch.int8, torch.int8),
        (torch.float32, torch.float32),
        (torch.float16, torch.float64),
        (torch.float32, torch.int8),
    ],
    ids=str,
)
@pytest.mark.parametrize("columns", [4081, 4096, 4099])
@pytest.mark.parametrize(("static_shapes", "wider"), [(True, 16), (False, 0), (False, 2)])
def test_each_element_comes_back_to_its_place(device, dtypes, columns, static_shapes, wider):
    """The 17 rows begin at every place in a vector. Strides that are not known may differ."""
    stride = (columns + 2) | 1
    x = distinct(17, stride, device=device, dtype=dtypes[0])[:, :columns]
    y = small_numbers(17, stride + wider, device=device, dtype=dtypes[0])[:, :columns]
    memory = torch.full([17, stride + 2 * wider], 99, dtype=dtypes[1], device=device)
    want, sums = memory.clone(), x.new_empty(17, dtype=torch.int64)
    want[:, :columns] = x + y
    config = {"uses": "store_rotated", "static_shapes": static_shapes, **ONE_ROW}
    run(add_and_sum, x, y, memory[:, :columns], sums, reduction_loops=[None], **config)
    assert_exact_after_cast(memory, want)
    assert_exact_after_cast(sums, (x + y).long().sum(-1))


def test_a_row_may_change_in_place_and_end_anywhere(device):
    def double(x, ends):
        for row in hl.grid(x.size(0)):
            for columns in hl.tile(ends[row]):
                x[row, columns] = x[row, columns] * 2

    x = distinct(40, 1035, device=device, dtype=torch.float16)
    ends = torch.tensor([*range(20), *range(1015, 1035)], device=device)
    want = torch.where(torch.arange(1035, device=device) < ends[:, None], 2 * x, x)
    run(double, x, ends, uses="store_rotated", block_sizes=[1024], num_warps=2)
    assert_exact_after_cast(x, want)


def test_a_reduction_sees_the_row_and_nothing_beside_it(device):
    def peaks(x, out):
        for rows in hl.tile(x.size(0)):
            out[rows] = x[rows, :].amax(-1)

    x = -1 - distinct(9, 2051, device=device, dtype=torch.float16)
    x[:, -1] = 9
    x[range(9), [0, 0, 1, 6, 1000, -10, -9, -3, -2]] = -0.5
    out = x.new_empty(9)
    run(peaks, x[:, :-1], out, uses="take_ends", **ONE_ROW)
    assert_exact_after_cast(out, torch.full_like(out, -0.5))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_equal_rows_give_zeros_of_one_sign(device, dtype):
    def peaks(x, out):
        for rows in hl.tile(x.size(0)):
            out[rows] = x[rows, :].to(out.dtype).amax(-1)

    x, out = torch.full([8, 2051], -1.0, device=device), torch.ones(8, dtype=dtype, device=device)
    x[:, 0], x[:, 700] = 0.0, -0.0
    tt.kernel(peaks, config=tt.Config(reduction_loops=[None], **ONE_ROW))(x, out)
    assert out.count_nonzero() == 0 and out.signbit().unique().numel() == 1


def by_index(x, w, out):
    for rows, columns in hl.tile(x.shape, block_size=[1, 4096]):
        out[rows, columns] = x[rows, columns] + columns.index[None, :]


def by_weight(x, w, out):
    for rows in hl.tile(x.size(0), block_size=1):
        out[rows, :] = x[rows, :] * w[None, :]


def by_next_row(x, w, out):
    for row in hl.grid(x.size(0)):
        out[row, :] = x[row, :] - x[(row + 1) % x.size(0), :]


def by_scan(x, w, out):
    for rows in hl.tile(x.size(0), block_size=1):
        out[rows, :] = x[rows, :].cumsum(-1)


def by_argmax(x, w, out):
    for rows in hl.tile(x.size(0), block_size=1):
        out[rows, :] = x[rows, :] + x[rows, :].argmax(-1, keepdim=True)


def by_carried_lanes(x, w, out):
    for only in hl.grid(1):
        total = x[only, :]
        for row in range(1, x.size(0)):
            total = total + x[row, :]
        out[only, :] = total


def by_shorter_load(x, w, out):
    for rows, columns in hl.tile(x.shape, block_size=[1, 4096]):
        out[rows, columns] = hl.load(x, [rows, columns], extra_mask=columns.index[None, :] < 1003)


def by_mask_of_values(x, w, out):
    for rows, columns in hl.tile(x.shape, block_size=[1, 4096]):
        values = x[rows, columns]
        hl.store(out, [rows, columns], values, extra_mask=values > 30)


@pytest.mark.parametrize(
    "function",
    [
        by_index,
        by_weight,
        by_next_row,
        by_scan,
        by_argmax,
        by_carried_lanes,
        by_shorter_load,
        by_mask_of_values,
    ],
)
def test_lanes_keep_their_order_where_it_shows(device, function):
    x, w = distinct(5, 2051, device=device), distinct(1, 2051, device=device)[0]
    out, want = torch.zeros_like(x), torch.zeros_like(x)
    run(function, x, w, out, uses="no load_ends", num_warps=2)
    tt.kernel(function, ref_mode=tt.RefMode.EAGER)(x, w, want)
    assert_exact_after_cast(out, want)


@pytest.mark.parametrize("fast_math", [False, True])
def test_only_fast_math_lets_a_sum_follow_the_alignment(device, fast_math):
    x = (torch.randn(8, 50257, device=device) * 4).bfloat16()
    out = torch.empty_like(x)
    kernel = tt.kernel(softmax, fast_math=fast_math)
    code = cuda_kernel(kernel.bind((x, out)))
    assert ("load_ends" in code) == fast_math
    kernel(x, out)
    torch.testing.assert_close(out, x.softmax(-1), atol=2**-24, rtol=2**-7)
