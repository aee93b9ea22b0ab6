"""The first pick of a GPU's kernels that have no dot."""

import json
import re

import torch

import torch_tile as tt
import torch_tile.language as hl
from gpu_testing import cuda_kernel, meta_bf16, softmax


def first_code(function, *arguments):
    return cuda_kernel(tt.kernel(function, static_shapes=True).bind(arguments))


def two_passes(x, out):
    for row in hl.tile(x.size(0), block_size=1):
        peak = hl.zeros([row])
        for columns in hl.tile(x.size(1)):
            peak = torch.maximum(peak, x[row, columns].float().abs().amax(-1))
        for columns in hl.tile(x.size(1)):
            out[row, columns] = x[row, columns] / peak[:, None]


def test_a_row_that_two_loops_walk_is_loaded_once_if_it_fits():
    for columns, loads in [(5120, 1), (100_000, 2)]:
        x = meta_bf16(4096, columns)
        code = first_code(two_passes, x, meta_bf16(4096, columns))
        assert ("NO_UNROLL" in code) == (loads > 1)
        assert loads > 1 or code.count("load_global<") == 1


def test_a_thread_gets_several_rows_of_a_matrix_for_each_part_of_a_vector():
    def matvec(codes, x, out):
        for rows in hl.tile(codes.size(0)):
            total = hl.zeros([rows])
            for inner in hl.tile(codes.size(1)):
                total = total + (codes[rows, inner].float() * x[inner].float()[None, :]).sum(-1)
            out[rows] = total

    codes = torch.empty(32768, 4096, dtype=torch.int8, device="meta")
    code = first_code(matvec, codes, meta_bf16(4096), meta_bf16(32768))
    assert code.startswith("32,") and "rows_begin = block * 4" in code


def test_a_wide_row_that_a_second_reduction_needs_is_spread_over_a_cluster():
    def log_sum(x, out, dtype: hl.constexpr):
        for rows in hl.tile(x.size(0)):
            values = x[rows, :].to(dtype)
            out[rows] = (values - values.amax(-1, keepdim=True)).exp().sum(-1).log()

    arguments = meta_bf16(2048, 128_000), meta_bf16(2048)
    assert "CLUSTER(" in first_code(log_sum, *arguments, torch.bfloat16)
    # In f32 the sum shares the loop of the maximum.
    assert "CLUSTER(" not in first_code(log_sum, *arguments, torch.float32)


def test_a_function_of_every_pair_gets_tiles_of_many_rows():
    def distances(a, b, out):
        for i, j in hl.tile(out.shape):
            out[i, j] = (a[i][:, None] - b[j][None, :]).abs()

    code = first_code(distances, meta_bf16(8192), meta_bf16(8192), meta_bf16(8192, 8192))
    assert re.search(r"i_begin = .* \* 16;", code) and re.search(r"j_begin = .* \* 256;", code)


def test_a_window_grows_along_its_halo_and_pads_nothing():
    def blur(x, out):
        for b, y, c in hl.tile(out.shape):
            total = hl.zeros([b, y, c])
            for i in range(5):
                total = total + x[b, y.index + i, c]
            out[b, y, c] = total

    code = first_code(blur, meta_bf16(512, 68, 192), meta_bf16(512, 64, 192))
    assert re.search(r"c_begin = .* \* 64;", code) and "y_begin" not in code


def explained(function, *arguments):
    bound = tt.kernel(function, static_shapes=True).bind(arguments)
    return str(bound.explain(backend="cuda", arch="sm_90a"))


def first_sizes(function, *arguments):
    return json.loads(re.search(r"block_sizes=(\[.*?\])", explained(function, *arguments))[1])


def test_a_transpose_of_strided_elements_gets_a_tile_along_both_sides():
    def first_parts(pairs, out):
        for t in hl.tile(pairs.size(0)):
            for k in hl.tile(pairs.size(1)):
                out[k, t] = pairs[t, k, 0].T

    assert min(first_sizes(first_parts, meta_bf16(65536, 512, 2), meta_bf16(512, 65536))) >= 8


def test_tiles_shrink_until_their_indices_fit_in_registers():
    def sample(x, places, out):
        flat = x.view(-1)
        for p in hl.tile(places.size(0)):
            at = [(places[p] + k).long().clamp(0, x.size(1) - 1) for k in (0, 1, 320, 321)]
            for c in hl.tile(x.size(0)):
                rows = c.index[:, None] * x.size(1)
                out[c, p] = sum(flat[rows + each[None, :]] for each in at)

    x = meta_bf16(64, 2**20)
    assert "no spills" in explained(sample, x, meta_bf16(2**20, dtype=torch.float32), x.clone())


def test_a_loop_that_only_shares_out_rows_fills_the_device_with_no_split():
    def column_parts(x, out):
        for outer in hl.tile(x.size(0)):
            total = hl.zeros([x.size(1)])
            for rows in hl.tile(outer.begin, outer.end):
                total = total + x[rows, :].float().sum(0)
            out[outer.begin, :] = total

    arguments = meta_bf16(32768, 2048), meta_bf16(32768, 2048)
    assert 32 <= first_sizes(column_parts, *arguments)[0] <= 256
    assert "Launch 1 of 1" in explained(column_parts, *arguments)


def test_whole_columns_are_rolled_so_that_a_tile_has_rows():
    def column_sums(x, out):
        for columns in hl.tile(x.size(1)):
            out[columns] = x[:, columns].float().sum(0)

    assert first_sizes(column_sums, meta_bf16(16384, 8192), meta_bf16(8192))[0] >= 16


def test_a_thread_gets_few_elements_of_a_costly_formula():
    def apply(x, out, formula: hl.constexpr):
        for i in hl.tile(x.size(0)):
            out[i] = formula(x[i])

    x, out = meta_bf16(2**26), meta_bf16(2**26)
    assert first_sizes(apply, x, out, torch.tanh) < first_sizes(apply, x, out, torch.neg)


def test_a_price_leaves_a_wide_row_in_its_cluster():
    x = meta_bf16(512, 131072)
    assert "CLUSTER(8)" in first_code(softmax, x, x.clone())


def test_a_price_does_not_shrink_a_tile_whose_trips_it_cannot_count():
    def from_the_end(x, out):
        block = hl.register_block_size(x.size(1))
        for rows in hl.tile(x.size(0)):
            after = hl.zeros([rows])
            for first in range((x.size(1) - 1) // block * block, -1, -block):
                for columns in hl.tile(first, min(first + block, x.size(1)), block_size=block):
                    out[rows, columns] = after[:, None] + x[rows, columns]
                    after = after + x[rows, columns].float().sum(-1)

    x = meta_bf16(8192, 8192)
    bound = tt.kernel(from_the_end, static_shapes=False).bind((x, x.clone()))
    assert int(re.search(r"block_sizes=\[(\d+)", bound.explain(arch="sm_90a"))[1]) >= 1024
