"""The HIP dialect through hipRTC or clang, and the runtime against a stand-in library."""

import ctypes
from pathlib import Path

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from benchmarks import amd_resources, toolchains
from benchmarks.toolchains import CodeObject
from cache_testing import Child
from op_testing import meta
from torch_tile import _C, exc, ops
from torch_tile._backends import compiling

STAND_IN = Path(_C.__file__).resolve().parents[1] / "tests" / "libtorch_hip.so"

each_compiler = pytest.mark.parametrize(
    "compiler", list(dict.fromkeys([toolchains.amd_compiler("gfx942"), "clang"]))
)


def compiled(kernel, *args, arch="gfx942", compiler=None):
    return CodeObject.compile(kernel.bind(args).to_code(arch=arch), arch, compiler)


@pytest.fixture
def hiprtc(monkeypatch):
    """The real one, as the backend's."""
    compiler = toolchains.hiprtc()
    if compiler is None:
        pytest.skip("hipRTC is not installed")
    monkeypatch.setattr(compiling, "hiprtc", lambda: compiler)
    return compiler


@tt.kernel(config=tt.Config(block_sizes=[1], num_warps=1))
def row_sums(x):
    out = x.new_empty(x.size(0))
    for rows in hl.tile(x.size(0)):
        out[rows] = x[rows, :].sum(-1)
    return out


def test_any_machine_prints_hip():
    bound = row_sums.bind((meta(8, 256),))
    code = bound.to_code(backend="hip", arch="gfx942")
    assert "__builtin_amdgcn_workitem_id_x" in code
    assert code.count("#include") == 1  # The simulator's.
    assert code == bound.to_code(backend="hip") == bound.to_code(arch="gfx942")


@pytest.mark.parametrize(("backend", "arch"), [("hip", "sm_86"), ("cuda", "gfx942")])
def test_an_architecture_of_the_other_backend_is_refused(backend, arch):
    with pytest.raises(exc.InvalidAPIUsage, match=f"{arch} needs the backend"):
        row_sums.bind((meta(8, 256),)).to_code(backend=backend, arch=arch)


@pytest.mark.parametrize(("arch", "warp_size"), [("gfx942", 64), ("gfx1100", 32)])
def test_a_row_is_summed_across_the_threads_of_a_wave(arch, warp_size):
    code = compiled(row_sums, meta(8, 256), arch=arch)
    assert code.metadata["wavefront_size"] == code.metadata["max_flat_workgroup_size"] == warp_size
    text = "\n".join(code.instructions)
    # As the disassembler spells the exchanges with threads 1, 2, 7 and 3, 8, and 16 away.
    for step in ("[1,0,3,2]", "[2,3,0,1]", "row_half_mirror", "[3,2,1,0]", "row_ror:8", "SWAP,16"):
        assert text.count(step) == 1
    assert code.count("ds_bpermute") == (warp_size == 64)


@each_compiler
@pytest.mark.parametrize("name", ["matmul", "attention"])
def test_dots_use_mfma_and_wide_loads_and_fit(name, compiler):
    (code, _, lds_bytes), _ = amd_resources.build_ours(name, compiler)
    assert code.count("v_mfma_f32_16x16x16_bf16") > 0
    assert code.count("global_load_dwordx4") == code.count("global_load") > 0
    assert 0 < lds_bytes + code.metadata["group_segment_fixed_size"] <= 65536
    for key in ("vgpr_spill_count", "sgpr_spill_count", "private_segment_fixed_size"):
        assert code.metadata[key] == 0


@pytest.mark.parametrize(
    ("arch", "dtype", "instruction"),
    [
        ("gfx90a", torch.bfloat16, "f32_16x16x16bf16_1k"),
        ("gfx90a", torch.float16, "f32_16x16x4f32"),
        ("gfx90a", torch.int8, "i32_16x16x16i8"),
        ("gfx942", torch.float16, "f32_16x16x16_f16"),
        ("gfx942", torch.float32, "f32_16x16x4_f32"),
        ("gfx942", torch.int8, "i32_16x16x32_i8"),
        ("gfx942", torch.float8_e4m3fnuz, "f32_16x16x32_fp8_fp8"),
        ("gfx942", torch.float8_e5m2fnuz, "f32_16x16x32_bf8_bf8"),
        ("gfx950", torch.float16, "f32_16x16x32_f16"),
        ("gfx950", torch.bfloat16, "f32_16x16x32_bf16"),
        ("gfx950", torch.int8, "i32_16x16x64_i8"),
        ("gfx950", torch.float8_e4m3fn, "f32_16x16x32_fp8_fp8"),
        ("gfx950", torch.float8_e5m2, "f32_16x16x32_bf8_bf8"),
    ],
    ids=str,
)
def test_each_dtype_has_its_mfma(arch, dtype, instruction):
    @tt.kernel(config=tt.Config(block_sizes=[32, 32]))
    def product(a, b, out):
        for rows, columns in hl.tile(out.size()):
            out[rows, columns] = hl.dot(a[rows, :], b[columns, :].T)

    operand, sums = meta(64, 64, dtype=dtype), torch.int32 if dtype == torch.int8 else torch.float32
    code = compiled(product, operand, operand, meta(64, 64, dtype=sums), arch=arch)
    assert code.count(f"v_mfma_{instruction}") == code.count("v_mfma") > 0


def everything(x, counts):
    for span in hl.tile(x.size(0)):
        v = x[span]
        hl.device_assert(v == v, "a NaN")
        print("v", v)
        for f in (torch.floor, torch.ceil, torch.trunc, torch.round, torch.abs, torch.sqrt):
            v = f(v)
        for f in (torch.rsqrt, torch.exp, torch.exp2, torch.expm1, torch.log, torch.log2):
            v = f(v)
        for f in (torch.log1p, torch.sin, torch.cos, torch.tanh, torch.erf):
            v = f(v)
        v = torch.fmod(v**v, v) / torch.maximum(v, x[span])
        v = hl.atomic_min(x, [span], hl.atomic_max(x, [span], hl.atomic_add(x, [span], v)))
        n = hl.atomic_xchg(counts, [span], hl.atomic_add(counts, [span], v.to(counts.dtype)))
        n = hl.atomic_xor(counts, [span], hl.atomic_or(counts, [span], n), sem="acq_rel")
        hl.atomic_cas(counts, [span], hl.atomic_and(counts, [span], n), n)


@pytest.mark.matrix
@pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1201"])
@pytest.mark.parametrize(
    ("real", "whole"),
    [
        (torch.float16, torch.int16),
        (torch.bfloat16, torch.int32),
        (torch.float32, torch.int32),
        (torch.float64, torch.int64),
    ],
)
@pytest.mark.parametrize("fast_math", [False, True])
def test_every_primitive_compiles(arch, real, whole, fast_math):
    config = tt.Config(block_sizes=[128], num_warps=4)
    kernel = tt.kernel(everything, config=config, fast_math=fast_math, dtype_asserts=True)
    code = compiled(kernel, meta(1000, dtype=real), meta(1000, dtype=whole), arch=arch)
    swaps = {torch.float16: 9, torch.bfloat16: 5, torch.float32: 2, torch.float64: 4}
    assert code.count("global_atomic_cmpswap") >= swaps[real]
    assert whole == torch.int16 or code.count("global_atomic_xor") > 0
    assert code.count("s_trap") > 0
    assert b"hidden_hostcall_buffer" in code.image  # HIP then passes the way to print.


def test_floats_are_added_by_the_hardwares_atomic():
    @tt.kernel
    def accumulate(total, x):
        for span in hl.tile(x.size(0)):
            hl.atomic_add(total, [span], x[span])

    code = compiled(accumulate, meta(1024), meta(1024))
    assert code.count("global_atomic_add_f32") > 0
    assert code.count("global_atomic_cmpswap") == 0


@each_compiler
def test_a_product_is_not_fused_with_its_rounding(compiler):
    @tt.kernel
    def scale(out, x, factor):
        for span in hl.tile(x.size(0)):
            out[span] = x[span] * factor

    code = compiled(scale, meta(1024, dtype=torch.float16), meta(1024), 0.3, compiler=compiler)
    assert code.count("v_cvt_f16_f32") > 0
    assert code.count("v_fma_mix") == 0


def with_assembly(text, constraints, dtype=torch.float32):
    @tt.kernel
    def assembled(x):
        for span in hl.tile(x.size(0)):
            x[span] = hl.inline_asm_elementwise(text, constraints, [x[span]], x.dtype, True, 1)

    return assembled, meta(64, dtype=dtype)


@pytest.mark.parametrize(("suffix", "dtype"), [("f32", torch.float32), ("f64", torch.float64)])
def test_assembly_takes_amds_constraints(suffix, dtype):
    code = compiled(*with_assembly(f"v_fract_{suffix} $0, -|$1| ; {{100%}}", "=v,v", dtype))
    (line, *_) = [each for each in code.instructions if each.startswith(f"v_fract_{suffix}")]
    result, argument = line.split(" ", 1)[1].split(", ")
    assert argument.startswith("-|v") and argument != f"-|{result}|"


def test_a_constraint_of_ptx_is_refused():
    with pytest.raises(exc.InvalidAPIUsage, match=r"'=f' is not .* one of v, s, a"):
        compiled(*with_assembly("ex2.approx.f32 $0, $1;", "=f,f"))


def test_assembly_that_hiprtc_refuses_is_the_users_error(hiprtc):
    with pytest.raises(exc.InvalidAPIUsage, match=r"(?s)does not compile.*test_hip\.py:\d+"):
        compiled(*with_assembly("v_no_such_op $0, $1", "=v,v"))


def test_an_architecture_that_hiprtc_lacks_is_refused(hiprtc):
    with pytest.raises(exc.BackendUnsupported, match=r"for gfx1999, .* newer ROCm.* gfx942"):
        hiprtc.compile("", "empty", "gfx1999")


def test_registers_and_spills_are_read_from_the_code_object(hiprtc):
    roomy = ops.softmax.bind((meta(64, 1024),)).to_code(arch="gfx942")
    config = tt.Config(block_sizes=[1], reduction_loops=[None], num_warps=16)
    cramped = ops.softmax.bind((meta(64, 160 * 1024),)).to_code(config, arch="gfx942")
    for source in (roomy, cramped):
        code = hiprtc.compile(source, "softmax", "gfx942")
        metadata = CodeObject(code.image).metadata
        assert code.registers == metadata["vgpr_count"]
        assert code.spill_bytes == 4 * metadata["vgpr_spill_count"]
        assert (code.spill_bytes > 0) == (source is cramped)


def under_rocm(work):
    """Runs `work(stand_in)` in a process that seems to have a ROCm build of PyTorch."""
    if torch.version.hip is not None:
        pytest.skip("this PyTorch has the real library")

    def prepared():
        torch.version.hip = "7.1"
        return work(ctypes.CDLL(str(STAND_IN)))

    return Child(prepared).result()


def test_rocm_is_picked_by_itself_and_launches_what_hiprtc_made(hiprtc):
    def work(stand_in):
        backend = compiling.choose_backend(None, torch.device("cuda", 1))
        backend.check_device()
        loops = row_sums.bind((meta(8, 256),))._trace(None, "hip", backend.target.name)
        (function,), (config,) = loops.functions, loops.configs
        backend.compile(function, config)
        binary = backend.compile(function, config)
        _C.Binary.from_bytes(binary.to_bytes()).load(1).launch(function, [0x1000, 0x2000], [])
        return backend.name, backend.target.name, binary.was_cached, stand_in.stand_in_launches()

    assert under_rocm(work) == ["hip", "gfx942", True, 1]


def test_a_bundle_for_amd_is_made_anywhere_and_loads_where_its_card_is(hiprtc, tmp_path):
    for arch in ("gfx942", "gfx1100"):
        tt.export(tmp_path / arch, {ops.softmax: [(meta(8, 256),)]}, targets=[arch])

    def work(_):
        with pytest.raises(exc.InvalidBundle, match="it is for gfx1100, but the GPU is gfx942"):
            tt.load(tmp_path / "gfx1100", namespace="for_radeon")
        tt.load(tmp_path / "gfx942", namespace="for_instinct")
        return list(torch.ops.for_instinct.softmax(meta(8, 256)).shape)

    assert under_rocm(work) == [8, 256]


def test_a_backend_that_the_card_cannot_serve_is_named():
    def refusal(name):
        with pytest.raises(exc.BackendUnsupported) as caught:
            compiling.choose_backend(name, torch.device("cuda", 1)).check_device()
        return str(caught.value)

    as_cuda, as_older = under_rocm(lambda _: [refusal("cuda"), refusal("hip:gfx90a")])
    assert "has the backend hip, not cuda" in as_cuda
    assert "GPU 1 is gfx942, and does not run code for gfx90a" in as_older


def test_a_forced_architecture_chooses_the_instructions():
    square = meta(1024, 1024, dtype=torch.bfloat16)
    bound = ops.matmul.bind((square, square))
    assert "wgmma<" in bound.to_code(backend="cuda")
    assert "wgmma<" not in bound.to_code(backend="cuda:sm_90")
    assert tt.Settings(backend="cuda:sm_90").backend == "cuda:sm_90"
    with pytest.raises(exc.InvalidAPIUsage, match="cuda:ARCH"):
        tt.Settings(backend="cuda:0")
