"""The printed CUDA through the real NVRTC, which needs no GPU."""

import re

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from examples.alibi_attention import alibi_attention
from examples.matmul_epilogue import matmul_with_epilogue, squared_relu_plus
from examples.window_attention import window_attention
from gpu_testing import checked_product, meta_bf16, product, two_layers
from kernel_testing import cubins, sources
from torch_tile import ops
from torch_tile._backends.compiling import public_config
from torch_tile._backends.gpu_compilers import nvrtc
from torch_tile.ops._attention import _attention_forward
from torch_tile.ops._attention_backward import _attention_backward, _attention_backward_in_order
from torch_tile.ops._cross_entropy import _cross_entropy_backward
from torch_tile.ops._embedding import _embedding_backward
from torch_tile.ops._linear import _gated_linear_forward, _linear_forward
from torch_tile.ops._norms import _norm_backward
from torch_tile.ops._softmax import _softmax_backward


def heads(dim):
    return [meta_bf16(4, 16, 4096, dim)] * 3


SQUARE, ROW = meta_bf16(4096, 4096), meta_bf16(4096)
IDS, FP8 = meta_bf16(4096, dtype=torch.int64), meta_bf16(4096, 4096, dtype=torch.float8_e4m3fn)
LOG_SUMS, ONE = meta_bf16(4, 16, 4096, dtype=torch.float32), meta_bf16(dtype=torch.float32)
PIPELINED = {
    "matmul": (ops.matmul, SQUARE, SQUARE),
    "matmul, transposed": (ops.matmul, SQUARE.T, SQUARE.T),
    "linear": (ops.linear, SQUARE, SQUARE, ROW, "gelu_tanh"),
    "attention": (ops.attention, *heads(128)),
    "attention, causal": (ops.attention, *heads(128), True),
    "attention, dim 96": (ops.attention, *heads(96), True),
    "attention, dim 256": (ops.attention, *heads(256)),
    "linear, saving": (_linear_forward, SQUARE, SQUARE, ROW, "gelu_tanh"),
    "gated_linear, saving": (_gated_linear_forward, SQUARE, SQUARE, SQUARE),
    "attention, saving": (_attention_forward, *heads(128), True),
    "attention, backward in order": (
        _attention_backward_in_order,
        *heads(128),
        *heads(128)[:2],
        LOG_SUMS,
        LOG_SUMS,
        True,
        None,
    ),
    "attention, backward": (
        _attention_backward,
        *heads(128),
        *heads(128)[:2],
        LOG_SUMS,
        LOG_SUMS,
        True,
        None,
    ),
    "a user's window": (window_attention, *heads(128), 1024),
    "a user's epilogue": (matmul_with_epilogue, SQUARE, SQUARE, SQUARE, squared_relu_plus),
    "a user's score bias": (alibi_attention, *heads(128), meta_bf16(16, dtype=torch.float32)),
}
OTHERS = {
    "add": (ops.add, SQUARE, ROW),
    "swiglu": (ops.swiglu, SQUARE, SQUARE),
    "softmax": (ops.softmax, meta_bf16(2048, 50257)),
    "rms_norm": (ops.rms_norm, SQUARE, ROW),
    "layer_norm": (ops.layer_norm, SQUARE, ROW, ROW),
    "cross_entropy": (ops.cross_entropy, SQUARE, IDS),
    "rope": (ops.rope, heads(128)[0], meta_bf16(4096, 128), meta_bf16(4096, 128)),
    "attention, one query": (ops.attention, meta_bf16(4, 64, 1, 128), *heads(128)[:2]),
    "embedding": (ops.embedding, IDS, SQUARE),
    "dropout": (ops.dropout, SQUARE, 0.1, 7),
    "cumsum": (ops.cumsum, SQUARE),
    "scaled_mm": (ops.scaled_mm, FP8, FP8, ONE, ONE),
    "int4_linear": (
        ops.int4_linear,
        SQUARE[:16],
        meta_bf16(4096, 2048).byte(),
        meta_bf16(4096, 32),
        128,
    ),
    "grouped_matmul": (ops.grouped_matmul, SQUARE, meta_bf16(8, 4096, 4096), IDS[:8]),
    "cholesky_update": (ops.cholesky_update, SQUARE.double(), ROW.double()),
    "softmax, backward": (_softmax_backward, SQUARE, SQUARE),
    "layer_norm, backward": (_norm_backward, SQUARE, SQUARE, ROW, ROW, 1e-5),
    "cross_entropy, backward": (
        _cross_entropy_backward,
        ONE,
        SQUARE,
        IDS,
        ROW.float(),
        ROW.float(),
        ONE,
        -100,
    ),
    "embedding, backward": (_embedding_backward, SQUARE, IDS, 128256),
    "matmul, misaligned": (ops.matmul, meta_bf16(1001, 1001), meta_bf16(1001, 1001)),
    "matmul, fp32": (ops.matmul, SQUARE.float(), SQUARE.float()),
    "a user's tf32": (tt.kernel(product, dot_precision="tf32"), SQUARE.float(), SQUARE.float()),
    "a user's tf32, transposed": (
        tt.kernel(product, dot_precision="tf32"),
        SQUARE.float(),
        SQUARE.float().T,
    ),
    "a user's tf32, chained": (
        tt.kernel(two_layers, dot_precision="tf32"),
        SQUARE[:, :64].float(),
        SQUARE[:64].float(),
        SQUARE[:, :64].float(),
    ),
}


def bind(name):
    kernel, *arguments = {**PIPELINED, **OTHERS}[name]
    return kernel.bind(tuple(arguments))


def assert_no_complaint(compiled):
    for cubin in compiled:
        assert cubin.registers > 0
        assert "serialized" not in cubin.log
        assert "ignored" not in cubin.log
        assert cubin.spill_bytes == 0


@pytest.mark.parametrize("name", [*PIPELINED, *OTHERS])
def test_ptxas_has_no_complaint(name):
    assert_no_complaint(cubins(bind(name)))


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("matmul", {"multicast": 2}),
        ("matmul", {"loop_splits": 4, "block_sizes": [64, 64, 64]}),
        ("attention", {"turns": True, "multicast": 2}),
        ("softmax", {"loop_splits": 4, "reduction_loops": [16384]}),
    ],
    ids=str,
)
def test_ptxas_takes_clusters(name, config):
    assert " CLUSTER(" in bind(name).to_code(config, backend="cuda").split("\nKERNEL(")[1]
    assert_no_complaint(cubins(bind(name), config))


def test_assertions_leave_the_dots_overlapped():
    bound = tt.kernel(checked_product).bind((SQUARE, SQUARE, IDS))
    assert "wgmma_wait<1>" in bound.to_code(backend="cuda", arch="sm_90a")
    assert_no_complaint(cubins(bound))


@pytest.mark.parametrize("name", PIPELINED)
def test_dots_get_the_whole_pipeline(name):
    kernel = max(bind(name).to_code(backend="cuda", arch="sm_90a").split("\nKERNEL(")[1:], key=len)
    for step in ("tma_load", "take_registers", "block_count()", "tma_store"):
        assert step in kernel
    assert re.search(r"wgmma_wait<[1-9]>", kernel)


@pytest.mark.parametrize(
    ("size", "sizes", "splits"),
    [
        ((4096, 4096, 4096), [128, 256, 64], 0),
        ((8192, 8192, 8192), [128, 256, 64], 0),
        ((8192, 768, 3072), [128, 192, 64], 0),  # Two full waves, and not one and a half.
        ((16, 4096, 14336), [16, 64, 128], 2),
    ],
    ids=str,
)
def test_the_first_pick_fills_the_card(size, sizes, splits):
    m, n, k = size
    loops = ops.linear.bind((meta_bf16(m, k), meta_bf16(n, k)))._trace(None, "cuda", "sm_90a")
    config = public_config(loops.configs)
    assert (config.block_sizes, config.get("loop_splits", 0)) == (sizes, splits)


@pytest.mark.parametrize(("sizes", "rows"), [([192, 128, 64], 8), ([128, 256, 64], 16)], ids=str)
def test_the_tiles_that_run_together_form_a_square(sizes, rows):
    def code(**config):
        config = tt.Config(block_sizes=sizes, **config)
        return bind("matmul").to_code(config, backend="cuda", arch="sm_90a")

    assert code() == code(l2_groupings=[rows]) != code(l2_groupings=[24 - rows])


@pytest.mark.parametrize(("length", "most", "warps"), [(12, 64, 1), (4000, 4096, None)])
def test_the_first_pick_fits_the_segments_of_a_table(length, most, warps):
    @tt.kernel(static_shapes=True)
    def segment_sums(x, offsets):
        out = x.new_empty(offsets.size(0) - 1, x.size(1))
        for segment in tt.grid(out.size(0)):
            acc = tt.zeros([x.size(1)])
            for rows in tt.tile(offsets[segment], offsets[segment + 1]):
                acc += x[rows, :].float().sum(0)
            out[segment, :] = acc
        return out

    offsets = torch.empty(10_001, dtype=torch.int32, device="meta")
    bound = segment_sums.bind((meta_bf16(10_000 * length, 8), offsets))
    config = public_config(bound._trace(None, "cuda", "sm_90a").configs)
    assert most / 16 < config.block_sizes[0] <= most and config.get("num_warps") == warps


def test_a_skinny_operand_is_copied_in_bands():
    code = ops.linear.bind((SQUARE[:16], SQUARE)).to_code(backend="cuda", arch="sm_90a")
    assert code.count("BY_VALUE TensorMap source_map") == 2


@pytest.mark.parametrize("name", ["matmul", "softmax"])
def test_older_cards_get_plain_code(name):
    (cubin,) = cubins(bind(name), arch="sm_86")
    assert cubin.registers > 0


@pytest.mark.parametrize("columns", [192, 208, 256])
def test_three_warpgroups_of_rows_take_any_width(columns):
    (cubin,) = cubins(bind("matmul"), {"block_sizes": [192, columns, 64]})
    assert cubin.image


def test_the_source_names_the_lines_of_the_spec():
    code = bind("rms_norm").to_code(tt.Config(block_sizes=[1]), backend="cuda", arch="sm_90a")
    assert "// at _norms.py:" in code
    assert "float values[" in code


def test_assembly_that_ptxas_refuses_is_the_users_error():
    @tt.kernel
    def broken(x):
        for span in hl.tile(x.size(0)):
            x[span] = hl.inline_asm_elementwise(
                "no.such.op $0, $1;", "=f,f", [x[span]], torch.float32, True, 1
            )

    with pytest.raises(tt.exc.InvalidAPIUsage, match="assembly of broken does not compile"):
        cubins(broken.bind((ROW.float(),)))


def test_registers_are_read_past_a_warning_that_names_them():
    source = '#warning no registers\nextern "C" __global__ void k(float* x) { x[0] = 1; }'
    code = nvrtc().compile(source, "k", "sm_90a")
    assert "no registers" in code.log and code.registers > 0


def test_a_product_past_32_bits_has_no_complaint():
    assert_no_complaint(
        cubins(ops.matmul.bind((meta_bf16(2**19 + 128, 4096), meta_bf16(4096, 128))))
    )


def test_a_first_pick_keeps_to_powers_of_two_where_it_must():
    @tt.kernel
    def biased(q, k):
        out = torch.empty_like(q)
        for heads, rows in tt.tile(q.shape[:2], block_size=[1, None]):
            acc = tt.zeros([rows, 64])
            for keys in tt.tile(k.size(1)):
                key = k[heads.begin, keys, :]
                scores = (
                    tt.dot(q[heads.begin, rows, :], key.T) + tt.arange(rows.block_size)[:, None]
                )
                acc = tt.dot(scores.exp2().to(key.dtype), key, acc=acc)
            out[heads.begin, rows, :] = acc
        return out

    assert_no_complaint(cubins(biased.bind((meta_bf16(64, 1024, 64),) * 2)))


def test_ptxas_folds_no_test_into_the_clamp_of_a_cut_vector():
    (source,) = sources(ops.softmax.bind((meta_bf16(64, 1008)[:, :1001],)), "sm_90a")
    assert "load_part<" in source[source.index("\nKERNEL(") :]
    assert not re.search(r"minimum\(maximum\(.* == \d", source)
