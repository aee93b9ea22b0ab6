"""What keeps memory-bound kernels fast: vectors on ragged rows, clusters, online sums and scans."""

import math

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from gpu_testing import assert_exact_after_cast, cuda_kernel, meta_bf16, run, small_numbers, softmax

pytestmark = pytest.mark.modes("sim", "cuda")


def source_of(function, *arguments, arch="sm_90a", **config):
    kernel = tt.kernel(function, config=tt.Config(**config) if config else None)
    return cuda_kernel(kernel.bind(arguments), arch)


def copy_and_sum(x, out, sums):
    for rows in hl.tile(x.size(0)):
        values = x[rows, :]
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
        (torch.float16, torch.float32),
        (torch.float32, torch.float16),
    ],
    ids=str,
)
@pytest.mark.parametrize("columns", [2045, 2048, 3071])
@pytest.mark.parametrize(("rows", "warps"), [(1, 2), (4, 2), (2, 1)])
def test_misaligned_rows_keep_their_vectors(device, dtypes, columns, rows, warps):
    """The 17 rows of each tensor begin at every place in a vector, and not at the same ones."""
    stride = columns | 1
    x = small_numbers(3 + 16 * stride + columns, device=device, dtype=dtypes[0])
    x = x.as_strided([17, columns], [stride, 1], 3)
    memory = torch.full([17, stride + 2], 99, dtype=dtypes[1], device=device)
    want, sums = memory.clone(), x.new_empty(17, dtype=torch.int64)
    want[:, 1 : 1 + columns] = x
    config = {"block_sizes": [rows], "num_warps": warps, "uses": "load_span"}
    run(copy_and_sum, x, memory[:, 1 : 1 + columns], sums, **config)
    assert_exact_after_cast(memory, want)
    assert_exact_after_cast(sums, x.long().sum(-1))


def test_a_misaligned_row_may_be_shorter_than_a_vector(device):
    def copy(x, out):
        for rows, columns in hl.tile(x.shape):
            out[rows, columns] = x[rows, columns] + 1

    kernel = tt.kernel(copy, config=tt.Config(block_sizes=[4, 512]), static_shapes=False)
    for columns in (3, 7, 9, 515):
        x = small_numbers(9, columns, device=device)
        memory = x.new_full([9, columns + 2], 99)
        assert "store_span" in kernel.bind((x, memory[:, 1:-1])).to_code(
            backend="cuda", arch="sm_90a"
        )
        kernel(x, memory[:, 1:-1])
        assert_exact_after_cast(memory, torch.nn.functional.pad(x + 1, [1, 1], value=99))


@pytest.mark.parametrize("static_shapes", [True, False])
def test_aligned_rows_may_end_inside_a_vector(device, static_shapes):
    x = small_numbers(5, 1024, device=device)[:, :1003]
    memory, sums = x.new_full([5, 1008], 99), x.new_empty(5, dtype=torch.int64)
    config = {"block_sizes": [2], "static_shapes": static_shapes, "uses": "store_part<8>"}
    run(copy_and_sum, x, memory[:, :1003], sums, **config)
    assert_exact_after_cast(memory, torch.nn.functional.pad(x, [0, 5], value=99))
    assert_exact_after_cast(sums, x.long().sum(-1))


def test_a_result_does_not_depend_on_where_its_row_lies(device):
    x = torch.randn(1, 2049, device=device).bfloat16().repeat(8, 1)
    out = torch.empty_like(x, dtype=torch.float32)

    def shares(x, out):
        for rows in hl.tile(x.size(0)):
            out[rows, :] = torch.softmax(x[rows, :].float(), -1)

    run(shares, x, out, block_sizes=[1], uses="load_span")
    assert_exact_after_cast(out, out[:1].expand_as(out))


@pytest.mark.parametrize(("columns", "dtype"), [(40001, torch.bfloat16), (65536, torch.float16)])
def test_a_wide_row_is_read_once_by_default(device, columns, dtype):
    x = (torch.randn(3, columns, device=device) * 4).to(dtype)
    x[0, 12345], x[1, 30002] = math.nan, 200
    out = torch.empty_like(x)
    code = source_of(softmax, x, out)
    assert "CLUSTER(4)" in code and "NO_UNROLL" not in code and code.count("barrier_wait") == 1
    tt.kernel(softmax)(x, out)
    torch.testing.assert_close(out, x.softmax(-1), atol=2**-24, rtol=2**-7, equal_nan=True)


def test_only_rows_that_are_needed_again_get_a_cluster():
    def total(x, out):
        for rows in hl.tile(x.size(0)):
            out[rows] = x[rows, :].sum(-1)

    x = meta_bf16(512, 131072)
    assert "CLUSTER" not in source_of(total, x, meta_bf16(512))
    assert "CLUSTER" not in source_of(softmax, x, torch.empty_like(x), arch="sm_86")
    assert "CLUSTER" not in source_of(softmax, x, torch.empty_like(x), loop_splits=1)


def test_a_row_that_no_cluster_takes_stays_whole():
    x = torch.empty(2, 32768, dtype=torch.bfloat16)
    short = meta_bf16(64, 8192)
    for code in (
        source_of(softmax, x, x),
        source_of(softmax, x, torch.empty_like(x), reduction_loops=[None]),
        source_of(softmax, short, torch.empty_like(short), block_sizes=[4]),
    ):
        assert "CLUSTER" not in code and "NO_UNROLL" not in code


def test_warming_the_cache_stays_inside_the_tensor(device):
    x = torch.randn(410, 2048, device=device)
    out = torch.empty_like(x)
    run(softmax, x, out, block_sizes=[4], uses="prefetch_to_l2")
    torch.testing.assert_close(out, x.softmax(-1))
    assert "prefetch_to_l2" not in source_of(softmax, x, out, num_stages=1)


def test_a_row_waits_for_its_reductions_packed(device):
    def normalize(x, out):
        for rows in hl.tile(x.size(0)):
            centred = x[rows, :].float() - x[rows, :].float().mean(-1, keepdim=True)
            out[rows, :] = centred * torch.rsqrt((centred * centred).mean(-1, keepdim=True))

    x = torch.randn(3, 4096, device=device).bfloat16()
    packed, plain = (torch.empty_like(x, dtype=torch.float32) for _ in range(2))
    run(normalize, x, packed, block_sizes=[1], num_warps=2, uses="pin<64>")
    run(normalize, x, plain, block_sizes=[1], num_warps=4, uses="no pin<")
    for out in (packed, plain):
        torch.testing.assert_close(out, torch.nn.functional.layer_norm(x.float(), [4096], eps=0))


def extreme_rows(columns, device):
    x = torch.randn(9, columns, device=device) * 30
    x[0] = -math.inf
    x[1, :-1] = -math.inf
    x[2, columns // 2] = math.inf
    x[3, 0] = math.nan
    x[4, -1] = math.nan
    x[5] = torch.finfo(x.dtype).min
    x[6, [1, -2]] = torch.finfo(x.dtype).max
    x[7] -= 1000
    return x


@pytest.mark.modes("cpu", "sim", "cuda")
@pytest.mark.matrix
@pytest.mark.parametrize(("chunk", "splits"), [(128, 1), (128, 3), (256, 4)])
@pytest.mark.parametrize("rows", [1, 4])
@pytest.mark.parametrize("fast_math", [False, True])
def test_online_sums_keep_nan_and_infinity(device, chunk, splits, rows, fast_math):
    config = tt.Config(block_sizes=[rows], reduction_loops=[chunk], loop_splits=splits)

    @tt.kernel(config=config, fast_math=fast_math)
    def both(x):
        shares, log_sums = torch.empty_like(x), x.new_empty(x.size(0))
        for rows in hl.tile(x.size(0)):
            shares[rows, :] = torch.softmax(x[rows, :], -1)
            log_sums[rows] = torch.logsumexp(x[rows, :], -1)
        return shares, log_sums

    x = extreme_rows(1000, device)
    torch.testing.assert_close(both(x), (x.softmax(-1), x.logsumexp(-1)), equal_nan=True)


@pytest.mark.modes("cpu", "sim", "cuda")
def test_a_sum_may_be_centred_on_the_maximum_of_the_trip_before(device):
    @tt.kernel(config=tt.Config(block_sizes=[2], reduction_loops=[64]))
    def lagging(x):
        out = x.new_empty(x.size(0))
        for rows in hl.tile(x.size(0)):
            peak, total = hl.zeros([rows]), hl.zeros([rows])
            for step in range(x.size(1)):
                values = x[rows, step, :]
                total = total + torch.exp(values - peak[:, None]).sum(-1)
                peak = values.amax(-1)
            out[rows] = total
        return out

    x = torch.randn(3, 5, 300, device=device)
    peaks = torch.nn.functional.pad(x.amax(-1), [1, -1])
    torch.testing.assert_close(lagging(x), (x - peaks[..., None]).exp().sum([1, 2]))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_a_mask_may_end_anywhere(device, dtype):
    @tt.kernel
    def prefixes(x, ends):
        out = torch.empty_like(x)
        for row in hl.grid(x.size(0)):
            is_inside = hl.arange(x.size(1)).to(ends.dtype) < ends[row]
            out[row, :] = hl.load(x, [row, slice(None)], extra_mask=is_inside)
        return out

    limits = torch.iinfo(dtype)
    ends = torch.tensor([limits.min, -3, 0, 77, limits.max], dtype=dtype, device=device)
    x = small_numbers(5, 512, device=device) + 3
    assert_exact_after_cast(
        prefixes(x, ends), x * (torch.arange(512, device=device) < ends[:, None])
    )


@pytest.mark.matrix
@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("shape", [(1, 4096), (5, 1000), (37, 96), (200, 3)], ids=str)
@pytest.mark.parametrize("warps", [1, 8])
def test_running_sums_use_shuffles(device, dim, reverse, shape, warps):
    def running(x):
        out = torch.empty_like(x)
        for _ in hl.grid(1):
            out[:, :] = hl.cumsum(x[:, :], dim, reverse=reverse)
        return out

    x = small_numbers(*shape, device=device, dtype=torch.float32)
    want = x.flip(dim).cumsum(dim).flip(dim) if reverse else x.cumsum(dim)
    assert_exact_after_cast(run(running, x, num_warps=warps, uses="no _shared["), want)


@pytest.mark.parametrize(("columns", "uses"), [(512, "_global<16>"), (509, "no _global<16>")])
def test_rows_are_gathered_and_scattered_in_vectors(device, columns, uses):
    def move_rows(x, sources, targets, out):
        for tokens, span in hl.tile([sources.size(0), x.size(1)]):
            rows = sources[tokens]
            out[targets[tokens], span] = hl.load(x, [rows, span], extra_mask=(rows >= 0)[:, None])

    x = small_numbers(7, columns, device=device)
    sources = torch.tensor([6, -1, 0, 6, 3], dtype=torch.int16, device=device)
    targets = torch.tensor([4, 0, 2, 1, 3], dtype=torch.int16, device=device)
    out = x.new_empty(5, columns)
    run(move_rows, x, sources, targets, out, block_sizes=[4, 384], uses=uses)
    assert_exact_after_cast(out[targets.long()], x[sources.long()] * (sources >= 0)[:, None])


@pytest.mark.parametrize("columns", [640, 1280])
def test_no_threads_hold_copies_of_a_row_with_an_odd_factor(device, columns):
    def doubled(x, out):
        for rows in hl.tile(x.size(0)):
            out[rows, :] = x[rows, :] * 2

    x = small_numbers(3, columns, device=device)
    out = torch.empty_like(x)
    run(doubled, x, out, block_sizes=[1], num_warps=4, uses="[10];")
    assert torch.equal(out, x * 2)


def test_the_check_and_the_mask_of_a_gather_are_one_tile():
    def look_up(x, ids, out):
        for i in hl.tile(ids.size(0)):
            out[i] = x[ids[i]]

    arguments = meta_bf16(5000), meta_bf16(8192, dtype=torch.int64), meta_bf16(8192)
    assert source_of(look_up, *arguments).count("alignas(16) bool") == 1


def test_short_rows_of_five_vectors_spread_over_threads(device):
    def doubled(x, out):
        for rows in hl.tile(x.size(0)):
            out[rows, :] = x[rows, :] * 2

    x = small_numbers(70, 40, device=device)
    out = torch.empty_like(x)
    run(doubled, x, out, block_sizes=[64], uses="(thread & 7) * 8")
    assert torch.equal(out, x * 2)


def test_forty_rows_are_not_padded_for_a_vector_along_them():
    def peaks(x, out):
        for rows in hl.tile(x.size(0)):
            out[rows] = x[rows, :].amax(-1)

    code = source_of(peaks, meta_bf16(400, 128), meta_bf16(400), block_sizes=[40], num_warps=4)
    assert "[40];" in code


def test_threads_that_share_columns_take_short_runs(device):
    def centred(x, out):
        for columns in hl.tile(x.size(1)):
            out[:, columns] = x[:, columns] - x[:, columns].amax(0, keepdim=True)

    x = small_numbers(90, 200, device=device)
    out = torch.empty_like(x)
    run(centred, x, out, block_sizes=[64], uses="no shuffle_xor")
    assert torch.equal(out, x - x.amax(0))


def test_only_stores_that_may_meet_have_a_barrier():
    def halves(x, out, gap: hl.constexpr):
        for rows in hl.tile(x.size(0)):
            out[rows, 0:64] = x[rows, :]
            out[rows, gap : gap + 64] = -x[rows, :]

    def trips(x, out, shift: hl.constexpr):
        for row in hl.grid(x.size(0)):
            for step in range(x.size(0)):
                out[row, step, 0:64] = x[row, :]
                out[row, step + 1, shift : shift + 64] = -x[row, :]

    assert "sync_threads" not in source_of(halves, meta_bf16(64, 64), meta_bf16(64, 128), 64)
    assert "sync_threads" in source_of(halves, meta_bf16(64, 64), meta_bf16(64, 128), 63)
    # With no shift, one thread stores both values of an element.
    assert "sync_threads" not in source_of(trips, meta_bf16(64, 64), meta_bf16(64, 65, 72), 0)
    assert "sync_threads" in source_of(trips, meta_bf16(64, 64), meta_bf16(64, 65, 72), 1)


def test_a_loop_folds_its_lanes_once_and_fetches_a_trip_ahead(device):
    def column_shares(x):
        out = x.new_empty(x.size(1))
        for _ in hl.grid(1):
            total = x[0, :]
            for rows in hl.tile(x.size(0)):
                values = x[rows, :]
                total = total + (values - values.amax(-1, keepdim=True)).sum(0)
            out[:] = total
        return out

    x = small_numbers(22, 1024, device=device, dtype=torch.float32)
    code = source_of(column_shares, x, block_sizes=[4])
    assert code.rindex("NO_UNROLL") < code.index("sync_threads")
    got = run(column_shares, x, block_sizes=[4], uses="prefetch_to_l2")
    assert_exact_after_cast(got, x[0] + (x - x.amax(-1, keepdim=True)).sum(0))


@pytest.mark.parametrize("source,target", [(1, 0), (0, 3)])
def test_a_wide_tile_of_one_misaligned_element(device, source, target):
    @tt.kernel(static_shapes=False)
    def double(x, out):
        for strip in hl.grid(tt.cdiv(x.size(0), 1024)):
            first = strip * 1024
            out[first : first + 1024] = x[first : first + 1024] * 2

    x = torch.arange(1, 9, dtype=torch.float16, device=device)
    out = torch.zeros_like(x)
    double(x[source : source + 1], out[target : target + 1])
    assert out.tolist() == [2 * (source + 1) * (i == target) for i in range(8)]


@pytest.mark.parametrize(("columns", "block", "uses"), [(200, 128, "no sync_"), (200, 8, "sync_")])
def test_a_sweep_back_over_rows_that_each_thread_wrote(device, columns, block, uses):
    """Threads that hold copies of an element still wait for the one that stores it."""

    def there_and_back(x):
        out = torch.empty_like(x)
        for span in hl.tile(x.size(1)):
            value = hl.zeros([span])
            for row in hl.grid(x.size(0)):
                value = value + x[row, span]
                out[row, span] = value
            for back in hl.grid(x.size(0)):
                row = x.size(0) - 1 - back
                value = out[row, span] - value
                out[row, span] = value
        return out

    x = small_numbers(47, columns, device=device, dtype=torch.float32)
    want = x.cumsum(0)
    value = want[-1].clone()
    for row in reversed(range(47)):
        want[row] = value = want[row] - value
    assert torch.equal(run(there_and_back, x, uses=uses, block_sizes=[block]), want)


def test_a_recurrence_through_memory(device):
    def running(x, out, totals):
        for span in hl.tile(x.size(1)):
            for row in hl.grid(1, x.size(0)):
                out[row, span] = x[row, span] - out[row - 1, span]
                totals[span] += x[row, span]

    x = small_numbers(23, 50, device=device, dtype=torch.float32)
    out, totals, want = x.clone(), x[0].clone(), x.clone()
    tt.kernel(running, config=tt.Config(block_sizes=[32]))(x, out, totals)
    for row in range(1, 23):
        want[row] -= want[row - 1]
    assert torch.equal(out, want) and torch.equal(totals, x.sum(0))
