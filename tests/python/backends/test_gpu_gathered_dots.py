"""Operands whose rows are gathered or masked reach their dots through rings."""

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from gpu_testing import assert_exact_after_cast, cuda_kernel, small_numbers

pytestmark = pytest.mark.modes("sim", "cuda")


def gathered_product(x, w, ids):
    out = x.new_empty([ids.size(0), w.size(0)])
    for rows, columns in hl.tile(out.shape):
        chosen = ids[rows]
        acc = hl.zeros([rows, columns])
        for inner in hl.tile(x.size(1)):
            acc = hl.dot(x[chosen, inner], w[columns, inner].T, acc=acc)
        out[rows, columns] = acc
    return out


def some_rows(count, total, device):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(-total, total, [count], generator=generator).to(device)


def assert_copies_in_background(kernel, *args):
    for arch in ["sm_90a", "sm_86"]:
        assert "row_offset" in cuda_kernel(kernel.bind(args), arch)


@pytest.mark.matrix
@pytest.mark.parametrize("depth", [208, 100, 74])
@pytest.mark.parametrize(
    "config",
    [
        {"block_sizes": [128, 64, 64]},
        {"block_sizes": [192, 32, 128], "num_stages": 1},
        {"block_sizes": [16, 48, 16], "num_warps": 8},
    ],
    ids=str,
)
def test_gathered_rows(device, depth, config):
    x, w = small_numbers(90, depth, device=device), small_numbers(72, depth, device=device, seed=1)
    ids = some_rows(401, 90, device)
    kernel = tt.kernel(gathered_product, config=tt.Config(**config))
    assert_exact_after_cast(kernel(x, w, ids), x[ids].float() @ w.float().T)
    assert_copies_in_background(kernel, x, w, ids)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "bfloat16"])
@pytest.mark.parametrize("index_dtype", [torch.int32, torch.int64])
def test_a_right_operand_that_is_gathered_by_two_indices(device, dtype, index_dtype):
    @tt.kernel(config=tt.Config(block_sizes=[64, 32]), index_dtype=index_dtype)
    def paged_scores(q, cache, table, length: int):
        out = torch.empty([q.size(0), length], device=q.device)
        for rows in hl.tile(q.size(0)):
            for keys in hl.tile(length):
                page, place = table[keys.index // 8], keys.index % 8
                chosen = cache[page[:, None], place[:, None], hl.arange(64)[None, :]]
                out[rows, keys] = hl.dot(q[rows, :], chosen.T, out_dtype=torch.float32)
        return out

    q, cache = small_numbers(70, 64, device=device), small_numbers(30, 8, 2, 64, device=device)
    table = some_rows(20, 30, device).abs() % 30
    args = (q.to(getattr(torch, dtype)), cache.to(getattr(torch, dtype))[:, :, 1], table, 150)
    keys = cache[table, :, 1].flatten(0, 1)[:150]
    assert_exact_after_cast(paged_scores(*args), q.float() @ keys.float().T)
    assert "row_offset" in cuda_kernel(paged_scores.bind(args))


def test_rows_of_a_flat_tensor(device):
    @tt.kernel(config=tt.Config(block_sizes=[64, 32]))
    def flat_product(flat, w, starts):
        depth = hl.specialize(w.size(0))
        out = flat.new_empty([starts.size(0), w.size(1)])
        for rows in hl.tile(starts.size(0)):
            acc = hl.zeros([rows, w.size(1)])
            for inner in hl.tile(depth):
                places = starts[rows][:, None] * depth + inner.index[None, :]
                acc = hl.dot(flat[places], w[inner, :], acc=acc)
            out[rows, :] = acc
        return out

    x, w = small_numbers(50, 80, device=device), small_numbers(80, 32, device=device, seed=1)
    starts = some_rows(100, 50, device).abs() % 50
    assert_exact_after_cast(flat_product(x.flatten(), w, starts), x[starts].float() @ w.float())
    assert_copies_in_background(flat_product, x.flatten(), w, starts)


@pytest.mark.parametrize("transposed", [False, True])
def test_rows_that_a_mask_leaves_out_are_zeros(device, transposed):
    @tt.kernel(config=tt.Config(block_sizes=[64, 64, 32]))
    def masked_product(a, b, keep, along_depth: hl.constexpr):
        out = a.new_empty([a.size(0), b.size(1)])
        for rows, columns in hl.tile(out.shape):
            acc = hl.zeros([rows, columns])
            for inner in hl.tile(a.size(1)):
                mask = keep[inner][None, :] if along_depth else keep[rows][:, None]
                acc = hl.dot(hl.load(a, [rows, inner], extra_mask=mask), b[inner, columns], acc=acc)
            out[rows, columns] = acc
        return out

    a, b = small_numbers(104, 104, device=device), small_numbers(104, 40, device=device, seed=1)
    keep = some_rows(104, 10, device) > 0
    kept = (a * keep[:, None]).float()
    a[~keep] = float("nan")
    args = (a.T if transposed else a, b, keep, transposed)
    assert_exact_after_cast(masked_product(*args), (kept.T if transposed else kept) @ b.float())
    assert_copies_in_background(masked_product, *args)


@pytest.mark.parametrize("lag", [False, True])
def test_gathered_operands_of_chained_dots(device, lag):
    @tt.kernel(config=tt.Config(block_sizes=[128, 32], lag=lag))
    def mix(q, k, v, ids):
        out = torch.empty_like(q, dtype=torch.float32)
        for rows in hl.tile(q.size(0)):
            acc = hl.zeros([rows, q.size(1)])
            for keys in hl.tile(ids.size(0)):
                chosen = ids[keys]
                scores = hl.dot(q[rows, :], k[chosen, :].T, out_dtype=torch.float32)
                acc = hl.dot(scores.clamp(-2, 2).to(v.dtype), v[chosen, :], acc=acc)
            out[rows, :] = acc
        return out

    q, k, v = (small_numbers(n, 32, device=device, seed=n) for n in (300, 61, 60))
    ids = some_rows(203, 60, device).abs() % 60
    scores = (q.float() @ k[ids].float().T).clamp(-2, 2)
    assert_exact_after_cast(mix(q, k, v, ids), scores @ v[ids].float())


@pytest.mark.modes("sim")
@pytest.mark.parametrize("place", [0, 127, 191, 200])
def test_a_bad_index_is_reported(device, place):
    x, w = small_numbers(90, 64, device=device), small_numbers(32, 64, device=device, seed=1)
    ids = some_rows(201, 90, device)
    ids[place] = 90
    kernel = tt.kernel(gathered_product, config=tt.Config(block_sizes=[192, 32, 32]))
    with pytest.raises(tt.exc.IndexOutOfBounds, match="dimension 0 of `x`"):
        kernel(x, w, ids)
