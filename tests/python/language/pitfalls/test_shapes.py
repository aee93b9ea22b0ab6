"""Kinds of fault that users of tile compilers report: padding, sizes and addressing.

Expected values come from plain PyTorch.
"""

import torch

import torch_tile as tt
import torch_tile.language as hl
from op_testing import assert_exact, noise, whole

# ---- Padded lanes ----


def test_sum_of_shifted_values_ignores_padding(device):
    """Lanes past the end add nothing to a sum, even after an op that maps zero to non-zero."""

    @tt.kernel(config=tt.Config(block_sizes=[4, 16]))
    def shifted_total(x):
        m, n = x.size()
        out = torch.empty([m], dtype=x.dtype, device=x.device)
        for rows in hl.tile(m):
            total = hl.zeros([rows], dtype=torch.float32)
            for cols in hl.tile(n):
                total = total + (x[rows, cols] + 3.0).sum(dim=1)
            out[rows] = total
        return out

    x = whole(device, 7, 37)
    assert_exact(shifted_total(x), (x + 3.0).sum(dim=1))


def test_max_of_negative_rows_ignores_padding(device):
    """The maximum of negative values is negative, for float and integer rows of any length."""

    @tt.kernel(config=tt.Config(block_sizes=[4]))
    def row_peak(x):
        out = torch.empty([x.size(0)], dtype=x.dtype, device=x.device)
        for rows in hl.tile(x.size(0)):
            out[rows] = torch.amax(x[rows, :], dim=1)
        return out

    for dtype in (torch.float32, torch.int32):
        x = whole(device, 6, 19, low=-900, high=-1, dtype=dtype)
        assert_exact(row_peak(x), x.amax(dim=1))


def test_chained_means_use_the_true_length(device):
    """A mean divides by the true length, also when its input depends on an earlier mean."""

    @tt.kernel(config=tt.Config(block_sizes=[2]))
    def mean_deviation(x):
        out = torch.empty([x.size(0)], dtype=x.dtype, device=x.device)
        for rows in hl.tile(x.size(0)):
            v = x[rows, :]
            centre = v.mean(dim=1, keepdim=True)
            out[rows] = torch.abs(v - centre).mean(dim=1)
        return out

    x = noise([5, 21], device) + 10.0
    torch.testing.assert_close(
        mean_deviation(x), (x - x.mean(dim=1, keepdim=True)).abs().mean(dim=1), rtol=1e-4, atol=1e-5
    )


def test_dot_ignores_padding_of_the_inner_dim(device):
    """A dot product covers only real inner indices, even when both operands are shifted first."""

    @tt.kernel(config=tt.Config(block_sizes=[16, 16, 16]))
    def shifted_product(a, b):
        m, k = a.size()
        n = b.size(1)
        out = torch.empty([m, n], dtype=torch.float32, device=a.device)
        for rows, cols in hl.tile([m, n]):
            total = hl.zeros([rows, cols], dtype=torch.float32)
            for inner in hl.tile(k):
                total = hl.dot(a[rows, inner] + 1.0, b[inner, cols] - 2.0, acc=total)
            out[rows, cols] = total
        return out

    a = whole(device, 18, 37, dtype=torch.float16)
    b = whole(device, 37, 21, dtype=torch.float16, seed=1)
    assert_exact(shifted_product(a, b), (a.float() + 1.0) @ (b.float() - 2.0))


# ---- Dims of size 0 and 1 ----


def test_empty_dims_are_valid_inputs(device):
    """No rows gives an empty result, and a sum over no columns gives zero."""

    @tt.kernel(config=tt.Config(block_sizes=[4]))
    def seven_plus_total(x):
        out = torch.empty([x.size(0)], dtype=x.dtype, device=x.device)
        for rows in hl.tile(x.size(0)):
            out[rows] = x[rows, :].sum(dim=1) + 7.0
        return out

    for shape in ((3, 5), (0, 5), (3, 0), (0, 0)):
        x = whole(device, *shape)
        assert_exact(seven_plus_total(x), x.sum(dim=1) + 7.0)


def test_reducing_a_unit_dim_drops_it(device):
    """A dim of size one is reduced like any other and is never repeated across the tile."""

    @tt.kernel(autotune_effort="none")
    def column_total(x):
        m, n = x.size()
        out = torch.empty([n], dtype=x.dtype, device=x.device)
        for cols in hl.tile(n):
            total = hl.zeros([cols], dtype=torch.float32)
            for rows in hl.tile(m):
                total = total + x[rows, cols].sum(dim=0)
            out[cols] = total
        return out

    for shape in ((1, 9), (9, 1), (1, 1), (9, 9)):
        x = whole(device, *shape, low=1)
        assert_exact(column_total(x), x.sum(dim=0))


# ---- Views and addressing ----


def test_same_shape_with_different_strides(device):
    """Dense, transposed, stepped and broadcast views are each read by their own strides."""

    @tt.kernel(config=tt.Config(block_sizes=[4, 8]))
    def affine(x):
        m, n = x.size()
        out = torch.empty([m, n], dtype=x.dtype, device=x.device)
        for rows, cols in hl.tile([m, n]):
            out[rows, cols] = x[rows, cols] * 3.0 - 1.0
        return out

    dense, transposed = whole(device, 6, 10), whole(device, 10, 6).t()
    stepped, broadcast = whole(device, 12, 30)[::2, ::3], whole(device, 6, 1).expand(6, 10)
    for x in (dense, transposed, stepped, broadcast):
        assert_exact(affine(x), x * 3.0 - 1.0)


def test_aligned_call_then_misaligned_call(device):
    """A kernel first called on an aligned tensor still works on a view that starts mid-vector."""

    @tt.kernel(config=tt.Config(block_sizes=[1024]))
    def negate(x):
        out = torch.empty_like(x)
        for span in hl.tile(x.size(0)):
            out[span] = -x[span]
        return out

    storage = whole(device, 2056, dtype=torch.float16)
    for start in (0, 1, 2, 7):
        x = storage[start : start + 2048]
        assert_exact(negate(x), -x)


def test_store_into_a_window_leaves_the_border(device):
    """Writing to a view changes exactly the elements of that view."""

    @tt.kernel(config=tt.Config(block_sizes=[4, 8]))
    def paste(src, dst):
        for rows, cols in hl.tile(src.size()):
            dst[rows, cols] = src[rows, cols] + 100.0

    src, canvas = whole(device, 5, 11), whole(device, 12, 24, seed=1)
    want = canvas.clone()
    want[2:7, 3:14] = src + 100.0
    paste(src, canvas[2:7, 3:14])
    assert_exact(canvas, want)


def test_negative_constant_index_counts_from_the_end(device):
    """A negative constant index counts from the end of its own dim."""

    @tt.kernel(autotune_effort="none")
    def last_step(x):
        out = torch.empty([x.size(0)], dtype=x.dtype, device=x.device)
        for rows in hl.tile(x.size(0)):
            out[rows] = x[rows, -1] - x[rows, -2]
        return out

    x = whole(device, 9, 13)[1:, :10]
    assert_exact(last_step(x), x[:, -1] - x[:, -2])


def test_small_view_with_offsets_past_int32(device):
    """Index width follows the largest offset a view can reach, not its element count."""

    @tt.kernel(config=tt.Config(block_sizes=[4, 8]))
    def compact(x):
        m, n = x.size()
        out = torch.empty([m, n], dtype=x.dtype, device=x.device)
        for rows, cols in hl.tile([m, n]):
            out[rows, cols] = x[rows, cols]
        return out

    # 4 GiB is reserved and a few bytes are touched. The view starts half way
    # in, so that an offset which wraps still lands inside the allocation.
    storage = torch.empty(2**32 + 64, dtype=torch.int8, device=device)
    storage[:64] = 0
    x = storage.as_strided((3, 8), (2**30 + 8, 1), 2**31)
    values = whole(device, 3, 8, low=1, high=100, dtype=torch.int8)
    x.copy_(values)
    assert_exact(compact(x), values)
