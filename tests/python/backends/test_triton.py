"""What is Triton's own. The language and the operators run in the modes triton and triton:cuda."""

import inspect
import os
import re
import runpy
import subprocess
import sys
import threading

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from kernel_testing import compilations, last_backend
from torch_tile import exc, ops
from torch_tile._backends.source import SOURCE_BACKENDS
from torch_tile.autotuner._problem import Problem
from triton_testing import compiled_for
from tuning_testing import softmax

BACKEND = "triton"

on_a_card = pytest.mark.modes("cuda")


def kernel(function, *block_sizes, **config):
    config = tt.Config(block_sizes=list(block_sizes), **config)
    return tt.kernel(function, config=config, backend="triton", dot_precision="ieee")


def matmul(a, b, depth):
    out = torch.zeros([a.size(0), b.size(1)], dtype=a.dtype, device=a.device)
    for rows, columns in hl.tile([a.size(0) - 3, b.size(1)]):
        acc = hl.zeros([rows, columns], dtype=torch.float32)
        for inner in hl.tile(depth):
            acc = hl.dot(a[rows, inner], b[inner, columns], acc=acc)
        out[rows, columns] = acc
    return out


def operands(device, dtype=torch.bfloat16):
    torch.manual_seed(0)
    a, b = torch.randint(-2, 3, [72, 56]), torch.randint(-2, 3, [40, 56])
    return a.to(device, dtype), b.to(device, dtype).T


def product(a, b, depth):
    wanted = (a[:, :depth].double() @ b[:depth].double()).to(a.dtype)
    wanted[-3:] = 0
    return wanted


@pytest.mark.parametrize("indexing", ["pointer", "block_ptr", "tensor_descriptor"])
@pytest.mark.parametrize("pid_type", ["flat", "persistent_interleaved"])
def test_each_indexing_stops_where_the_loops_do(device, indexing, pid_type):
    multiply = kernel(matmul, 32, 16, 32, indexing=indexing, pid_type=pid_type, l2_groupings=[2])
    a, b = operands(device)
    for depth in (56, 37, 0):
        assert torch.equal(multiply(a, b, depth), product(a, b, depth))
    assert torch.equal(multiply(a.T.contiguous().T, b, 37), product(a, b, 37))
    code = multiply.bind((a, b, 37)).to_code(arch="sm_90a")
    assert ("b_blocks.load(" in code) == (indexing == "tensor_descriptor")
    assert ("tl.make_block_ptr(" in code) == (indexing == "block_ptr")
    assert ("flatten=True" in code) == (pid_type != "flat")


def test_a_single_row_may_have_any_stride(device):
    a, b = torch.ones(4, 16, device=device).half(), torch.ones(1, 3, device=device).half()
    assert torch.equal(kernel(matmul, 16, 16, 16)(a, b, 1), product(a, b, 1))


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.float32, torch.float64], ids=str)
def test_dots_of_other_dtypes(device, dtype):
    def square(a, b):
        out = torch.empty([a.size(0), b.size(1)], dtype=torch.float64, device=a.device)
        for rows, columns in hl.tile(out.size()):
            out[rows, columns] = hl.dot(a[rows, :], b[:, columns])
        return out

    a, b = operands(device, dtype)
    assert torch.equal(kernel(square, 24, 16)(a, b), a.double() @ b.double())


@pytest.mark.parametrize("name", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz"])
def test_fp8_rounds_as_pytorch_with_or_without_the_cards_help(device, name, monkeypatch):
    def convert(x, out):
        for tile in hl.tile(x.size(0)):
            out[tile] = x[tile].to(out.dtype)
        return out

    dtype = getattr(torch, f"float8_{name}")
    codes = torch.arange(256, dtype=torch.uint8).view(dtype)
    numbers = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.bfloat16).float()
    for arch in ("sm_90a", "sm_86"):
        monkeypatch.setattr(SOURCE_BACKENDS["triton"], "default_arch", arch)
        for x, wanted in ((codes, codes.float()), (numbers, numbers.to(dtype))):
            out = kernel(convert, 4096)(x.to(device), torch.empty_like(wanted, device=device))
            found, wanted = out.cpu().float(), wanted.float()
            assert torch.equal(found.isnan(), wanted.isnan())
            assert torch.equal(*(y.nan_to_num(1).view(torch.int32) for y in (found, wanted)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_nan_wins_an_atomic_maximum(device, dtype):
    def peaks(x, out):
        for tile in hl.tile(x.size(0)):
            hl.atomic_max(out, [tile.index % 3], x[tile])
        return out

    x = torch.tensor([-5, 1, 2, -3, -torch.nan, 7, -4, 9, 0, -6], dtype=dtype, device=device)
    found = kernel(peaks, 4)(x, torch.full([3], -9, dtype=dtype, device=device))
    assert str(found.tolist()) == "[-3.0, nan, 7.0]"


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int64], ids=str)
def test_integers_divide_as_in_pytorch(device, dtype):
    def divide(a, b):
        out = a.new_empty([3, a.size(0)])
        for t in hl.tile(a.size(0)):
            out[0, t], out[1, t], out[2, t] = a[t] // b[t], a[t] % b[t], ~a[t]
        return out

    ends = torch.tensor([torch.iinfo(dtype).min, -7, -1, 0, 2, torch.iinfo(dtype).max])
    a, b = torch.cartesian_prod(ends, ends[ends != 0]).T.to(dtype).contiguous()
    pairs = [divmod(x, y) for x, y in zip(a.tolist(), b.tolist())]
    wrapped = [[(x + 2**63) % 2**64 - 2**63 for x in pair] for pair in pairs]
    wanted = torch.cat([torch.tensor(wrapped).T.to(dtype), ~a[None]])
    assert torch.equal(kernel(divide, 16)(a.to(device), b.to(device)).cpu(), wanted)


def test_a_rounded_product_is_not_fused():
    def rounded(x):
        for tile in hl.tile(x.size(0)):
            x[tile] = x[tile] * x[tile] + x[tile]

    (compiled,) = compiled_for(kernel(rounded, 256).bind((torch.ones(256).half(),)), "sm_90a")
    assert "mul.rn.f" in compiled.asm["ptx"] and "fma" not in compiled.asm["ptx"]


def test_a_program_sees_its_own_stores(device):
    def mirror(x):
        for _ in hl.grid(1):
            for _step in range(3):
                lanes = hl.arange(1024)
                x[lanes] = x[1023 - lanes] + 1
        return x

    x = torch.arange(1024.0, device=device)
    assert torch.equal(kernel(mirror)(x.clone()), x.flip(0) + 3)
    assert "tl.debug_barrier()" in kernel(mirror).bind((x,)).to_code()


def test_variables_may_have_any_name(device):
    def _max(tl, triton, größe):
        for libdevice in hl.tile(tl.size(0)):
            é1 = torch.maximum(tl[libdevice], triton[libdevice])
            _max = é1.tanh() + é1 * größe
            tl[libdevice] = _max + _max
        return tl

    x, y = torch.randn(2, 10, device=device)
    wanted = 2 * (x.maximum(y).tanh() + x.maximum(y) * 3)
    torch.testing.assert_close(kernel(_max, 4)(x, y, 3), wanted)


def test_a_failed_assertion_names_its_line():
    def positive(x):
        for tile in hl.tile(x.size(0)):
            hl.device_assert(x[tile] > 0, 'x must be > 0 [%s] """\n\\ é')

    checked = kernel(positive, 4)
    checked(torch.ones(6))
    with pytest.raises(exc.DeviceAssertionError) as caught:
        checked(torch.arange(6.0))
    assert 'x must be > 0 [%s] """\n\\ é' in str(caught.value)
    assert f"line {inspect.getsourcelines(positive)[1] + 2}" in str(caught.value)
    assert "__assertfail" in compiled_for(checked.bind((torch.ones(6),)), "sm_90a")[0].asm["ptx"]


def test_print_reaches_both_the_interpreter_and_the_compiler(capfd):
    def show(x):
        for tile in hl.tile(x.size(0)):
            print("lane", x[tile])

    kernel(show, 2)(torch.tensor([1.5, 2.5]))
    assert "lane:  [1.5 2.5]" in capfd.readouterr().out
    assert "vprintf" in compiled_for(kernel(show, 2).bind((torch.ones(2),)), "sm_90a")[0].asm["ptx"]


@pytest.mark.parametrize(
    ("arch", "listing", "text", "constraints"),
    [
        ("sm_90a", "ptx", "brev.b32 $0, $1;", "=r,r"),
        ("gfx942", "amdgcn", "v_bfrev_b32 $0, $1", "=v,v"),
    ],
)
def test_assembly_is_for_the_compiler_alone(arch, listing, text, constraints):
    def reverse_bits(x):
        for tile in hl.tile(x.size(0)):
            x[tile] = hl.inline_asm_elementwise(text, constraints, [x[tile]], x.dtype, True, 1)

    own, x = kernel(reverse_bits, 32), torch.ones(3, dtype=torch.int32)
    assert text.split()[0] in compiled_for(own.bind((x,)), arch)[0].asm[listing]
    with pytest.raises(exc.BackendUnsupported, match="interpreter cannot run inline assembly"):
        own(x)


def test_what_triton_lacks_is_refused_at_its_line_or_runs_eagerly():
    def count(x, out):
        for tile in hl.tile(x.size(0)):
            hl.atomic_add(out, [x[tile]], 1)
        return out

    x, out = torch.tensor([0, 1, 1]), torch.zeros(2, dtype=torch.int8)
    with pytest.raises(exc.BackendUnsupported, match=r"(?s)8-bit atomics.*hl\.atomic_add\(out"):
        kernel(count, 4)(x, out)
    with pytest.warns(exc.EagerFallback, match="8-bit atomics"):
        assert tt.kernel(count, backend="triton", fallback="warn")(x, out).tolist() == [1, 2]


def test_the_interpreter_is_never_timed():
    x = torch.ones(2, 8)
    with pytest.raises(exc.AutotuneError, match="triton has no real times"):
        tt.kernel(softmax, backend="triton").autotune((x,))
    with pytest.raises(exc.InvalidAPIUsage, match="an interpreter"):
        tt.roofline(kernel(softmax).bind((x,)))


def test_a_missing_package_names_the_extra(monkeypatch):
    monkeypatch.setattr(SOURCE_BACKENDS["triton"], "packages", ["no_such_package.inside"])
    rows, x = kernel(softmax), torch.ones(2, 8)
    with pytest.raises(exc.BackendUnsupported, match=r"pip install 'torch-tile\[triton\]'"):
        rows(x)
    assert "@triton.jit" in rows.bind((x,)).to_code()


@pytest.mark.parametrize(
    ("arch", "listing", "on_matrices"), [("sm_90", "ptx", "wgmma"), ("gfx942", "amdgcn", "v_mfma")]
)
@pytest.mark.parametrize("name", ["matmul", "attention", "softmax"])
def test_triton_compiles_the_operators_with_no_card(name, arch, listing, on_matrices):
    shape, count = {"matmul": ([], 2), "attention": ([4, 16], 3), "softmax": ([], 1)}[name]
    x = torch.empty(*shape, 4096, 128 if shape else 4096, dtype=torch.bfloat16, device="meta")
    (compiled,) = compiled_for(getattr(ops, name).bind((x,) * count), arch)
    code = compiled.asm[listing]
    assert (on_matrices in code) == (name != "softmax")
    widest = {"matmul": "cp.async.bulk", "attention": "cp.async.cg", "softmax": "ld.global.v4"}
    assert (widest[name] if arch == "sm_90" else "load_dwordx4") in code


@pytest.mark.parametrize(
    ("dim", "arch", "is_limited"),
    [(64, "sm_90", True), (128, "sm_90", False), (64, "gfx942", False)],
)
def test_small_chained_dots_leave_room_for_a_second_program(dim, arch, is_limited):
    x = torch.empty(4, 16, 4096, dim, dtype=torch.bfloat16, device="meta")
    code = ops.attention.bind((x, x, x)).to_code(backend="triton", arch=arch)
    assert ("maxnreg=128" in code) == is_limited


def test_amds_choices_reach_its_compiler():
    bound = kernel(matmul).bind((*operands("meta"), 56))
    for side, waves in ((16, 2), (32, 3)):
        config = {"block_sizes": [64, 64, 32], "matrix_instr_nonkdim": side, "waves_per_eu": waves}
        (compiled,) = compiled_for(bound, "gfx942", config | {"num_warps": 2, "num_stages": 1})
        assert f"v_mfma_f32_{side}x{side}x" in compiled.asm["amdgcn"]
        assert f'"amdgpu-waves-per-eu"="{waves}' in compiled.asm["llir"]
        assert (compiled.metadata.num_warps, compiled.metadata.num_stages) == (2, 1)


@pytest.mark.parametrize("arch", ["sm_90a", "gfx942"])
def test_the_search_varies_tritons_choices(arch):
    a = torch.empty(2048, 2048, dtype=torch.bfloat16, device="meta")
    multiply = tt.kernel(matmul, backend="triton")
    backend = multiply.bind((a, a, 2048))._trace(None, "triton", arch).backend
    problem = Problem(multiply, (a, a, 2048), backend, [], multiply.settings)
    configs = problem.ranking(400)
    varied = {key for config in configs for key in config if config[key] != configs[0].get(key)}
    own = {"waves_per_eu", "matrix_instr_nonkdim"} if arch == "gfx942" else set()
    usual = {"block_sizes", "num_warps", "num_stages", "indexing", "pid_type", "l2_groupings"}
    assert varied - {"loop_orders"} == usual | own
    assert all(size.bit_count() == 1 for config in configs for size in config.block_sizes)
    assert problem.call.arch == f"triton:{arch}"


def test_a_row_that_is_read_twice_stays_in_the_cache_between():
    x = torch.randn(2, 1024)
    rolled = kernel(softmax, 1, reduction_loops=[256])
    torch.testing.assert_close(rolled(x), x.softmax(-1))
    hints = re.findall(r"evict_\w+", rolled.bind((x,)).to_code())
    assert hints[0] == "evict_last" and hints.count("evict_first") == 1


def test_offsets_are_wide_where_a_tensor_is():
    rows = kernel(softmax, 1)
    narrow, wide = (torch.empty(n, 1024, device="meta") for n in (2**20, 2**22))
    assert "tl.int64" not in rows.bind((narrow,)).to_code()
    lines = compiled_for(rows.bind((wide,)), "sm_90a")[0].asm["ttir"].splitlines()
    products = [line for line in lines if "arith.muli" in line]
    assert products and all(": i64" in line for line in products)


def test_an_operator_runs_under_torch_compile(device):
    def tripled(x: torch.Tensor) -> torch.Tensor:
        out = torch.empty_like(x)
        for tile in hl.tile(x.size(0)):
            out[tile] = x[tile] * 3
        return out

    own = kernel(tripled, 16)
    tt.register_op(own, f"tripled_by_triton_on_{device}")
    operator = getattr(torch.ops.tile, f"tripled_by_triton_on_{device}")
    x = torch.arange(40.0, device=device)
    traced = torch.compile(lambda x: operator(x + 1), backend="eager", fullgraph=True)
    assert torch.equal(traced(x), (x + 1) * 3) and torch.equal(operator(x), x * 3)
    assert last_backend(own) == "triton" and compilations(own) == 1


@on_a_card
def test_streams_graphs_and_new_threads(device):
    multiply, (a, b) = kernel(matmul, 32, 16, 32), operands(device)
    results = [multiply(a, b, 56)]
    thread = threading.Thread(target=lambda: results.append(multiply(a, b, 56)))
    thread.start()
    thread.join()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = multiply(a, b, 56)
    assert torch.equal(results[1], product(a, b, 56))
    a.neg_()
    graph.replay()
    assert torch.equal(out, product(a, b, 56))


@on_a_card
def test_a_search_is_kept(device, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("TILE_CACHE_DIR", str(tmp_path))
    configs = [tt.Config(block_sizes=[size], num_warps=2) for size in (1, 4)]
    x = torch.randn(512, 256, device=device)
    for searches in (True, False):
        found = tt.kernel(softmax, configs=configs, backend="triton")(x)
        torch.testing.assert_close(found, x.softmax(-1))
        assert ("timed 2 configs" in capfd.readouterr().err) == searches


# ---- Files that run without torch-tile ----


def two_loops(pair, scale: float, negate=False, *, width: hl.constexpr = 4):
    x, y = pair["x"], pair["y"][0]
    sums = torch.zeros([x.size(0)], device=x.device)
    out = torch.empty_like(x)
    evens, ints = x[:, ::2], y.view(torch.int32)
    for rows in hl.tile(x.size(0)):
        sums[rows] += evens[rows, :].sum(-1) * (scale * 2 if negate else scale) + ints[rows] % width
    hl.barrier()
    for rows, columns in hl.tile(x.size()):
        out[rows, columns] = x[rows, columns] - sums[rows, None]
    return {"out": out.T, "more": (sums.to(torch.float64), x.size(0) + 1)}


RUN_ALONE = """
import runpy, sys, torch
sys.modules["torch_tile"] = None
for name, calls, refused in torch.load("calls.pt"):
    function = runpy.run_path(f"{name}.py")[name]
    for arguments, wanted in calls:
        torch.testing.assert_close(function(*arguments), wanted, rtol=1e-5, atol=1e-5)
    for arguments in refused:
        try:
            function(*arguments)
        except ValueError as error:
            print(error)
"""


def test_a_file_runs_without_torch_tile(device, tmp_path):
    def pair(rows):
        return {"x": torch.randn(rows, 12, device=device), "y": [torch.rand(rows, device=device)]}

    a, b = operands(device, torch.float16)
    x = torch.randn(5, 24, device=device)
    dynamic = tt.kernel(two_loops, backend="triton", static_shapes=False)
    cases = [
        (dynamic, [(pair(7), 0.5, True), (pair(35), 1.25, True)], [(pair(7), 0.5, False)]),
        (kernel(matmul, 32, 16, 32), [(a, b, hl.constexpr(37))], [(a.float(), b, 37)]),
        # With no libdevice, which is missing under TRITON_INTERPRET.
        (tt.kernel(softmax, backend="triton", fast_math=True), [(x,)], [(x[:4],)]),
    ]
    work = []
    for own, calls, refused in cases:
        bound = own.bind(calls[0])
        (tmp_path / f"{own.name}.py").write_text(bound.to_triton_code())
        plain = [tuple(getattr(each, "value", each) for each in call) for call in calls]
        work.append((own.name, [(x, bound.run_ref(*y)) for x, y in zip(plain, calls)], refused))
    torch.save(work, tmp_path / "calls.pt")
    variables = os.environ | {"TRITON_INTERPRET": str(int(device == "cpu"))}
    run = subprocess.run(
        [sys.executable, "-c", RUN_ALONE],
        cwd=tmp_path,
        env=variables,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    assert run.stdout.splitlines() == [
        "This code needs negate to be True, not False.",
        "This code needs a.dtype to be torch.float16, not torch.float32.",
        "This code needs x.shape to be (5, 24), not torch.Size([4, 24]).",
    ]


def test_host_code_that_runs_in_python_is_left_out_of_the_file():
    def scaled(x):
        factor = x[0].item()
        for tile in hl.tile(x.size(0)):
            x[tile] = x[tile] * factor
        return x

    own, x = kernel(scaled, 4), torch.arange(2.0, 8.0)
    assert "The host code of scaled is left out" in own.bind((x,)).to_code()
    assert torch.equal(own(x.clone()), x * 2)


def test_a_file_refuses_another_function_and_overlapping_arguments(tmp_path):
    def mapped(function, x, out):
        for tile in hl.tile(x.size(0)):
            out[tile] = function(x[tile])

    x, out = (torch.empty(8, device="meta") for _ in "xy")
    (tmp_path / "file.py").write_text(
        kernel(mapped, 4).bind((lambda v: v + 1, x, out)).to_triton_code()
    )
    alone, memory = runpy.run_path(str(tmp_path / "file.py"))["mapped"], torch.zeros(32)
    with pytest.raises(ValueError, match="compiled in as function"):
        alone(lambda v: v + 2, memory[:8], memory[16:24])
    with pytest.raises(ValueError, match="addresses"):
        alone(None, memory[:8], memory[4:12])
