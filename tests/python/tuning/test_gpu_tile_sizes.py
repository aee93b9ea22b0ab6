"""The first pick of a GPU's kernels that have no dot."""

import torch

import torch_tile as tt
import torch_tile.language as hl
from gpu_testing import cuda_kernel, meta_bf16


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

    codes = torch.empty(16384, 4096, dtype=torch.int8, device="meta")
    code = first_code(matvec, codes, meta_bf16(4096), meta_bf16(16384))
    assert "rows_begin = block * 16" in code and "sync_threads" not in code


def test_a_wide_row_that_a_second_reduction_needs_is_spread_over_a_cluster():
    def log_sum(x, out, dtype: hl.constexpr):
        for rows in hl.tile(x.size(0)):
            values = x[rows, :].to(dtype)
            out[rows] = (values - values.amax(-1, keepdim=True)).exp().sum(-1).log()

    arguments = meta_bf16(2048, 128_000), meta_bf16(2048)
    assert "CLUSTER(" in first_code(log_sum, *arguments, torch.bfloat16)
    # In f32 the sum shares the loop of the maximum.
    assert "CLUSTER(" not in first_code(log_sum, *arguments, torch.float32)
