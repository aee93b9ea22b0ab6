"""Batched dots, dots over wide `:` axes and misaligned results stay on the fast path."""

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from gpu_testing import assert_exact_after_cast, cuda_kernel, product, run, small_numbers

pytestmark = pytest.mark.modes("sim", "cuda")


def batched_product(a, b, out):
    for batch, rows, columns in hl.tile(out.shape):
        acc = hl.zeros([batch, rows, columns], dtype=out.dtype)
        for inner in hl.tile(a.size(2)):
            acc = torch.baddbmm(acc, a[batch, rows, inner], b[batch, inner, columns])
        out[batch, rows, columns] = acc


def laid_out(x, order):
    """With its dimensions in this order in memory."""
    return x.permute(order).contiguous().permute([order.index(dim) for dim in range(3)])


@pytest.mark.matrix
@pytest.mark.parametrize("dtype", ["float16", "int8", "float32"])
@pytest.mark.parametrize("order", [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0]], ids=str)
@pytest.mark.parametrize("sizes", [[4, 32, 32, 32], [2, 48, 16, 32], [8, 16, 16, 32]], ids=str)
def test_a_batch_block(device, dtype, order, sizes):
    a, b = small_numbers(7, 40, 72, device=device), small_numbers(7, 72, 24, device=device, seed=1)
    out = a.new_empty([7, 40, 24], dtype=torch.int32 if dtype == "int8" else torch.float32)
    left, right = (laid_out(x, order).to(getattr(torch, dtype)) for x in (a, b))
    run(batched_product, left, right, out, uses="warp_dot<", block_sizes=sizes)
    assert_exact_after_cast(out, a.float() @ b.float())


@pytest.mark.parametrize("heads", [3, 4])
def test_chained_dots_of_heads_whose_rows_interleave(device, heads):
    def mix(q, k):
        out = torch.empty(q.shape, device=q.device)
        for rows in hl.tile(q.size(0)):
            queries, keys = q[rows, :, :].permute(1, 0, 2), k[:, :, :].permute(1, 0, 2)
            scores = torch.relu(hl.dot(queries, keys.transpose(1, 2))).to(q.dtype)
            out[rows, :, :] = hl.dot(scores, keys).permute(1, 0, 2)
        return out

    q = small_numbers(50, heads, 32, device=device)
    k = small_numbers(24, heads, 32, device=device, seed=1)
    scores = torch.einsum("mhd,nhd->hmn", q.float(), k.float()).relu()
    want = torch.einsum("hmn,nhd->mhd", scores, k.float())
    assert_exact_after_cast(run(mix, q, k, uses="warp_dot<", block_sizes=[32]), want)


@pytest.mark.parametrize(("depth", "columns"), [(328, 328), (264, 300)])
def test_a_dot_of_two_wide_axes(device, depth, columns):
    def whole(x, w):
        out = torch.empty([x.size(0), w.size(1)], device=x.device)
        for rows in hl.tile(x.size(0)):
            out[rows, :] = hl.dot(x[rows, :] + 1, w[:, :])
        return out

    x, w = small_numbers(70, depth, device=device), small_numbers(depth, columns, device=device)
    got = run(whole, x, w, uses="wgmma<f16, 128,", block_sizes=[64])
    assert_exact_after_cast(got, (x.float() + 1) @ w.float())


@pytest.mark.parametrize(("columns", "sizes"), [(197, [128, 128, 32]), (38, [64, 16, 32])], ids=str)
def test_a_misaligned_result_leaves_along_its_rows(device, columns, sizes):
    a, b = small_numbers(141, 40, device=device), small_numbers(columns, 40, device=device).T
    kernel = tt.kernel(product, config=tt.Config(block_sizes=sizes))
    source = cuda_kernel(kernel.bind((a, b)))
    assert "store_matrices" in source and "tma_store" not in source
    assert_exact_after_cast(kernel(a, b), a.float() @ b.float())


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "bfloat16"])
def test_a_small_tile_stays_with_single_warps(device, dtype):
    a, b = small_numbers(1, 40, 80, device=device), small_numbers(1, 48, 80, device=device).mT
    out = torch.empty([1, 40, 48], device=device)
    left, right = (x.to(getattr(torch, dtype)) for x in (a, b))
    run(batched_product, left, right, out, uses="copy_async<16>", block_sizes=[1, 32, 32, 64])
    assert_exact_after_cast(out, a.float() @ b.float())


@pytest.mark.parametrize("rows", [16, 64])
def test_a_result_too_wide_for_warpgroups(device, rows):
    def centred(x, w):
        out = torch.empty([x.size(0), w.size(1)], device=x.device)
        for tile in hl.tile(x.size(0)):
            acc = hl.zeros([tile, w.size(1)])
            for inner in hl.tile(x.size(1)):
                acc = hl.dot(x[tile, inner], w[inner, :], acc=acc)
            out[tile, :] = acc - acc.amax(1, keepdim=True)
        return out

    x, w = small_numbers(20, 24, device=device), small_numbers(24, 1000, device=device)
    want = x.float() @ w.float()
    got = run(centred, x, w, uses="warp_dot<", block_sizes=[rows, 16])
    assert_exact_after_cast(got, want - want.amax(1, keepdim=True))
