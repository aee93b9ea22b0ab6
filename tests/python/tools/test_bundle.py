"""Exporting operators and loading them. tests/bundle feeds the reader damaged bytes."""

import itertools
import math
import os
import platform
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

import torch_tile as tt
import torch_tile.language as hl
from op_samples import arguments, each_operator
from op_testing import deterministic, meta
from torch_tile import exc, ops

ROOT = Path(__file__).parents[3]
only_on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the code is for x86-64")
_spaces = (f"bundle{i}" for i in itertools.count())


def operator(**options):
    def decorate(function):
        kernel = tt.kernel(function, static_shapes=options.pop("static_shapes", False))
        return tt.register_op(kernel, namespace="exported", **options)

    return decorate


@operator(autocast="lower")
def affine(
    x: Tensor, bias: Tensor | None = None, gain: float = 2.0, *, negate: bool = False
) -> Tensor:
    out = torch.empty_like(x)
    for i in hl.tile(x.size(0)):
        value = x[i] * gain if bias is None else x[i] * gain + bias[i]
        out[i] = -value if negate else value
    return out


@operator(static_shapes=True)
def product(a: Tensor, b: Tensor) -> Tensor:
    out = a.new_empty(a.size(0), b.size(1))
    for m, n in hl.tile(out.size()):
        total = hl.zeros([m, n], dtype=torch.float32)
        for k in hl.tile(a.size(1)):
            total = torch.addmm(total, a[m, k], b[k, n])
        out[m, n] = total
    return out


@operator()
def statistics(
    x: Tensor, how: str = "sum", power: hl.constexpr = 1.0, most: float = math.inf, extra: int = 0
) -> tuple[Tensor, Tensor]:
    """Has an ATen call, two launches, a view and each kind of parameter."""
    rows = torch.zeros(x.size(0) + extra + 1, dtype=x.dtype, device=x.device)
    doubled = x.new_empty(x.size(0), 1)
    for i in hl.tile(x.size(0)):
        value = torch.clamp(x[i, :] * power, max=most)
        rows[i] = value.sum(-1) if how == "sum" else value.amax(-1)
    hl.barrier()
    for i in hl.tile(x.size(0)):
        doubled[i, 0] = rows[i] * 2
    return rows[1:], doubled


@operator()
def accumulate(total: Tensor, x: Tensor) -> None:
    for i in hl.tile(x.size(0)):
        hl.device_assert(x[i] >= 0, "a negative term")
        hl.atomic_add(total, [i], x[i])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "模型 one.bundle"


@pytest.fixture
def shipped(path):
    """Exports one operator, and gives it as loaded."""

    def ship(kernel, examples, targets=("cpu",)):
        tt.export(path, {kernel: examples}, targets=targets)
        return tt.load(path, namespace=next(_spaces))[kernel.name]

    return ship


@pytest.fixture
def target(mode, backend):
    return tt._C.device_target(0).name if mode == "cuda" else backend


@pytest.mark.modes("cpu", "sim", "cuda")
def test_a_loaded_product_is_right(shipped, target, device):
    a, b = (torch.randn(128, 64, device=device).bfloat16() for _ in range(2))
    loaded = shipped(product, [(a, b.T)], [target])
    assert_close(loaded(a, b.T), a @ b.T)


@pytest.mark.modes("cpu", "sim", "cuda")
def test_one_dynamic_example_serves_every_length_and_alignment(shipped, target, device):
    loaded = shipped(affine, [(meta(1024),)], [target])
    x = torch.randn(20_001, device=device)
    for part in (x[:1001], x[:1024], x[:20_000], x[1:8], x[:1], x[:0]):
        assert_close(loaded(part, gain=3), part * 3)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_one_plan_serves_each_gpu(shipped):
    loaded = shipped(affine, [(meta(1024),)], [tt._C.device_target(0).name])
    for device in ("cuda:1", "cuda:0"):
        x = torch.randn(1024, device=device)
        assert_close(loaded(x), x * 2)


@pytest.mark.modes("cpu", "sim", "cuda")
@each_operator
def test_each_operator_of_the_library_can_be_shipped(shipped, name, target, device, request):
    if target != "cpu" and name not in ("attention", "rms_norm") and not request.config.option.full:
        pytest.skip("only under --full")
    kernel = getattr(ops, name)
    loaded = shipped(kernel, [arguments(name, device)], [target])
    for length in (24, 37 if target != "cpu" else 301):
        args = arguments(name, device, length=length, seed=1)
        result = loaded(*args)
        assert_close(result, kernel(*args), rtol=0.02, atol=0.02)
        fake = loaded(*(x.to("meta") if torch.is_tensor(x) else x for x in args))
        assert (fake.shape, fake.stride(), fake.dtype) == (
            result.shape,
            result.stride(),
            result.dtype,
        )


def test_loading_and_calling_compile_nothing_and_run_no_python(path, tmp_path, monkeypatch):
    tt.export(path, {torch.ops.exported.affine: [(meta(64),)]}, targets=["cpu"])
    monkeypatch.setenv("TILE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(tt._C, "compile_binary", None)
    monkeypatch.setattr(tt._C, "Tracer", None)
    space = next(_spaces)
    assert tt.load(path, namespace=space) == {"affine": getattr(torch.ops, space).affine}
    path.unlink()
    x = torch.randn(64)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(getattr(torch.ops, space).affine, [x] * 8):
            assert_close(result, x * 2)
    assert not (tmp_path / "cache").exists()


def test_each_kind_of_parameter_selects_its_plan(shipped):
    x = torch.randn(40, 24)
    calls = [{}, {"how": "max"}, {"power": 2}, {"most": 0.5, "extra": 3}, {"most": math.inf}]
    loaded = shipped(statistics, [{"x": x, **call} for call in calls[:3]])
    for call in calls:
        assert_close(loaded(x, **call), statistics(x, **call))
    for call, need in [({"how": "min"}, 'how == "max"'), ({"power": 3.0}, "power == 2.0")]:
        with pytest.raises(exc.NotExported, match=f"which needs {need}"):
            loaded(x, **call)


def test_a_call_outside_the_guards_is_told_what_was_exported(shipped, path):
    x = torch.randn(16)
    loaded = shipped(affine, [(x,), {"x": x, "bias": x, "negate": True}])
    assert_close(loaded(x, x + 1, negate=True), -(3 * x + 1))
    with pytest.raises(exc.NotExported) as caught:
        loaded(x.double(), gain=0.5)
    assert str(caught.value).splitlines() == [
        "affine(x=float64[16], bias=None, gain=0.5, negate=False) was not exported. "
        f"For cpu, the bundle {path} has:",
        "  affine(x=float32[16], bias=None, gain=2.0, negate=False), "
        "which needs x.dtype == float32",
        "  affine(x=float32[16], bias=float32[16], gain=2.0, negate=True), "
        "which needs bias != None",
        "Export it again with this call among the examples.",
    ]
    for other, need in [(x[None], "x.ndim == 1"), (x[::2], "x.stride(0) == 1")]:
        with pytest.raises(exc.NotExported, match=re.escape(need)):
            loaded(other)

    square = torch.ones(16, 16)
    with pytest.raises(exc.NotExported, match=re.escape("which needs b.size(1) == 16")):
        shipped(product, [(square, square)])(square, square[:, :8])


def test_mutation_overlap_assertions_and_determinism_carry_over(shipped):
    total, x = torch.zeros(32), torch.ones(32)
    loaded = shipped(accumulate, [(meta(32), meta(32))])
    assert loaded(total, x) is None
    assert total.tolist() == [1] * 32 and total._version == 1
    with pytest.raises(exc.NotExported, match="data_ptr"):
        loaded(total, total)
    shipped(accumulate, [(total, total)])(total, total)
    assert total.tolist() == [2] * 32
    with pytest.raises(exc.DeviceAssertionError, match=r"(?s)a negative term.*device_assert"):
        loaded(total, -x)
    with deterministic(), pytest.raises(RuntimeError, match="deterministic"):
        loaded(total, x)


def test_autocast_and_vmap_work_and_a_gradient_is_refused(shipped):
    loaded = shipped(affine, [(meta(8),), (meta(8, dtype=torch.bfloat16),)])
    x = torch.randn(3, 8, requires_grad=True)
    with torch.autocast("cpu"):
        assert_close(loaded(x[0]), x[0].bfloat16() * 2)
    assert_close(torch.vmap(loaded)(x.detach()), x * 2)
    with pytest.raises(exc.UnsupportedOperation, match="no gradient"):
        loaded(x[0]).sum().backward()


def test_a_random_operator_stays_marked_as_one(shipped):
    @operator()
    def noise(x: Tensor) -> Tensor:
        out = torch.empty_like(x)
        for i in hl.tile(x.size(0)):
            out[i] = torch.rand_like(x[i])
        return out

    for kernel, is_random in [(noise, True), (affine, False)]:
        tags = shipped(kernel, [(meta(8),)]).default.tags
        assert (torch.Tag.nondeterministic_seeded in tags) == is_random


def test_fake_tensors_and_torch_compile_follow_the_plan(shipped):
    loaded = shipped(statistics, [(meta(40, 24),)], ["cpu", "sm_86"])
    torch.library.opcheck(loaded, (torch.randn(40, 24),), {"extra": 2})
    assert [x.shape for x in loaded(meta(7, 24), extra=2)] == [(9,), (7, 1)]
    with FakeTensorMode():
        assert loaded(torch.empty(7, 24, device="cuda"))[0].device.type == "cuda"
    with pytest.raises(exc.NotExported, match=re.escape("has:\n  statistics(x=float32[40, 24]")):
        loaded(meta(7, 240))

    graphs = []

    @torch.compile(fullgraph=True, dynamic=True, backend=lambda g, _: graphs.append(g) or g)
    def model(x):
        return loaded(x + 1)[0] * 2

    for length in (5, 300, 4001):
        x = torch.randn(length, 24)
        assert_close(model(x), statistics(x + 1)[0] * 2)
    assert len(graphs) == 1


def test_a_gpu_bundle_is_made_with_no_gpu_and_is_reproducible(path, tmp_path, monkeypatch):
    def export(file, device):
        a = torch.empty(256, 256, dtype=torch.bfloat16, device=device)
        tt.export(file, {product: [(a, a)]}, targets=["sm_90a"])
        return file.read_bytes()

    whole = export(path, "meta")
    assert b"\x7fELF" in whole
    monkeypatch.setenv("TILE_CACHE_SIZE", "0")
    monkeypatch.chdir(tmp_path)
    assert export(tmp_path / "again", "cpu") == whole
    if not torch.cuda.is_available():
        with pytest.raises(exc.InvalidBundle, match="it is for sm_90a, but CUDA"):
            tt.load(path, namespace=next(_spaces))


def test_an_export_that_asks_for_sms_needs_no_gpu(path):
    cache = meta(1, 1, 4096, 64, dtype=torch.bfloat16)
    tt.export(path, {ops.attention: [(cache[:, :, :1], cache, cache)]}, targets=["sm_86"])
    assert b"\x7fELF" in path.read_bytes()


@pytest.mark.parametrize("arch", [None, "sm_86"])
def test_an_export_takes_the_stored_config_and_never_searches(path, tmp_path, arch, caplog):
    results, x = tmp_path / "tuned.json", torch.ones(100_000)
    kernel = tt.kernel(affine.fn, autotune_effort="full", autotune_results=results)
    tt.register_op(kernel, namespace=next(_spaces))
    tt.autotuner.record(kernel, (x,), {"block_sizes": [2048]}, results, device=arch, arch=arch)
    with caplog.at_level("DEBUG", "torch_tile"):
        tt.export(path, {kernel: [(x,)]}, targets=[arch or "cpu"])
    assert re.findall(r"compiling affine .*block_sizes=\[(\d+)", caplog.text) == ["2048"]


def test_constants_from_a_config_are_exported_but_not_those_of_a_heuristic(shipped):
    def fill(x: Tensor, VALUE: hl.constexpr) -> None:
        for i in hl.tile(x.size(0)):
            x[i] = VALUE

    def register(decorate):
        return tt.register_op(decorate(tt.kernel(fill)), namespace=next(_spaces))

    x = torch.zeros(4)
    shipped(register(tt.autotune([tt.Config({"VALUE": 3})], key=[])), [(x,)])(x)
    assert x.tolist() == [3] * 4
    with pytest.raises(exc.UnsupportedOperation, match="heuristic"):
        shipped(register(tt.heuristics({"VALUE": lambda args: len(args["x"])})), [(x,)])


@only_on_x86
@pytest.mark.parametrize("level", ["x86-64-v3", "x86-64-v4"])
def test_a_level_runs_or_names_the_features_that_are_missing(shipped, level):
    inputs = [torch.randn(100).to(dtype) for dtype in (torch.half, torch.bfloat16, torch.float32)]
    flags = Path("/proc/cpuinfo").read_text().split()
    if {"x86-64-v3": "avx2", "x86-64-v4": "avx512vl"}[level] not in flags:
        with pytest.raises(exc.InvalidBundle, match=f"lacks features.*{level}.*avx"):
            shipped(affine, [(inputs[0],)], [level])
        return
    loaded = shipped(affine, [(x, x) for x in inputs], [level])
    for x in inputs:
        assert_close(loaded(x, x), x * 3)


def test_a_damaged_bundle_is_refused_with_the_cause(path, tmp_path):
    tt.export(path, {affine: [(meta(8),)]}, targets=["cpu"])
    whole, space = path.read_bytes(), next(_spaces)
    for damaged, cause in [
        (b"", "it is empty"),
        (b"PK\3\4", "it is not a bundle"),
        (whole[:30], "it is cut short"),
        (whole[:-1], "it is cut short"),
        (whole + b"\n", "it is too long"),
        (whole[:-9] + bytes([whole[-9] ^ 4]) + whole[-8:], "its checksum is wrong"),
        (whole.replace(b"bundle 2", b"bundle 3", 1), "version 3.*needs a newer torch-tile"),
    ]:
        path.write_bytes(damaged)
        with pytest.raises(exc.InvalidBundle, match=f"{path} cannot be loaded: .*{cause}"):
            tt.load(path, namespace=space)
    os.truncate(path, 2**30 + 1)
    for other, cause in [(path, "1 GiB"), (tmp_path, "directory"), (tmp_path / "no", "No such")]:
        with pytest.raises(exc.InvalidBundle, match=cause):
            tt.load(other, namespace=space)
    assert not hasattr(getattr(torch.ops, space), "affine")


def test_a_name_that_is_taken_registers_nothing(path):
    space = next(_spaces)
    tt.export(path, {affine: [(meta(8),)]}, targets=["cpu"])
    with pytest.raises(exc.InvalidAPIUsage, match="exported.affine exists already.*`namespace`"):
        tt.load(path)
    tt.load(path, namespace=space)
    tt.export(path, {accumulate: [(meta(8), meta(8))], affine: [(meta(8),)]}, targets=["cpu"])
    with pytest.raises(exc.InvalidAPIUsage, match="exists already"):
        tt.load(path, namespace=space)
    assert not hasattr(getattr(torch.ops, space), "accumulate")


TABLE = torch.ones(8)


@operator()
def unplannable(x: Tensor, why: str) -> Tensor:
    gain = x.sum().item() if why == "item" else 1.0
    y = TABLE if why == "global" else x
    out = torch.empty_like(x)
    for i in hl.tile(x.size(0)):
        out[i] = y[i] * gain
    return x if why == "argument" else out


@pytest.mark.parametrize(
    ("examples", "targets", "message"),
    [
        ({unplannable: [(TABLE, "item")]}, ["cpu"], "needs Python: .*item"),
        ({unplannable: [(TABLE, "global")]}, ["cpu"], "a tensor that is not an argument"),
        ({unplannable: [(TABLE, "argument")]}, ["cpu"], "returns an argument"),
        ({tt.kernel(affine.fn): [(TABLE,)]}, ["cpu"], "register_op"),
        ({affine: (TABLE,)}, ["cpu"], "must come as one tuple"),
        ({affine: []}, ["cpu"], "a list of example calls"),
        ({affine: [(TABLE, None, "2")]}, ["cpu"], "`gain` of affine must be of type float"),
        ([affine], ["cpu"], "must be a dict"),
        ({affine: [(TABLE,)]}, "cpu", "must be a list"),
        ({affine: [(TABLE,)]}, ["cuda"], "no target 'cuda'"),
        ({affine: [(TABLE,)]}, ["x86-64-v9"], "not a level"),
        ({affine: [(TABLE,)]}, ["sm_70"], "too old"),
    ],
)
def test_an_export_that_fails_says_why_and_keeps_the_old_file(path, examples, targets, message):
    path.write_text("old")
    with pytest.raises(exc.Base, match=message):
        tt.export(path, examples, targets=targets)
    assert [each.read_text() for each in path.parent.iterdir()] == ["old"]


@pytest.mark.modes("cpu", "ref")
def test_load_is_still_the_function_of_the_language(device):
    def shift(x: Tensor) -> Tensor:
        out = torch.empty_like(x)
        for i in tt.tile(x.size(0)):
            out[i] = tt.load(x, [i.index + 1], extra_mask=i.index + 1 < x.size(0))
        return out

    space = next(_spaces)
    tt.register_op(tt.kernel(shift), namespace=space)
    loaded = getattr(torch.ops, space).shift
    assert not loaded.default._schema.is_mutable
    assert loaded(torch.arange(4.0)).tolist() == [1, 2, 3, 0]
    with pytest.raises(exc.InvalidAPIUsage, match="a path, or a tensor"):
        tt.load(3)


@operator()
def padded_rows(x: Tensor, width: int) -> Tensor:
    rows = x.view(-1, width) * 0.5
    out = x.new_ones(rows.size(0) + 1)
    for i in hl.tile(rows.size(0)):
        out[i] = rows[i, :].sum(-1)
    return out


def check_padded_rows(loaded):
    assert loaded(torch.ones(12), 6).tolist() == [3, 3, 1]
    assert loaded(torch.ones(12, device="meta"), 3).shape == (5,)
    with pytest.raises(exc.NotExported):
        loaded(torch.ones(12, device="meta"), 0)


def test_host_code_may_fill_and_scale_with_constants(shipped):
    check_padded_rows(shipped(padded_rows, [(torch.ones(8), 4)]))


@pytest.mark.skipif(not torch.cpu._is_avx2_supported(), reason="the code is for x86-64-v3")
@pytest.mark.parametrize("name", ["version_1_host_code", "version_2"])
def test_stored_constant_operands_and_a_guarded_division_keep_their_meaning(name):
    """The files hold `padded_rows`. Never write them again."""
    loaded = tt.load(ROOT / f"tests/bundle/{name}.bundle", namespace=next(_spaces))
    check_padded_rows(loaded["padded_rows"])


@pytest.mark.skipif(not torch.cpu._is_avx2_supported(), reason="the code is for x86-64-v3")
@pytest.mark.parametrize("version", [1, 2])
def test_a_bundle_of_each_version_still_runs(version):
    """The files hold operators from above, as they were then. Never write them again."""
    loaded = tt.load(ROOT / f"tests/bundle/version_{version}.bundle", namespace=next(_spaces))
    x = torch.arange(48.0).reshape(2, 24)
    rows, doubled = loaded["statistics"](x, "max", extra=1)
    assert (rows.tolist(), doubled.tolist()) == ([47, 0, 0], [[46], [94]])
    with pytest.raises(exc.DeviceAssertionError, match="a negative term"):
        loaded["accumulate"](torch.zeros(8), -torch.ones(8))


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """The C++ example, built by the command of the docs."""
    folder = tmp_path_factory.mktemp("program")
    (folder / "examples").symlink_to(ROOT / "examples")
    manual = (ROOT / "docs/deployment.md").read_text()
    command = re.search(r"(?ms)^c\+\+ .*?-o bundle_call$", manual)[0]
    places = {"TORCH": torch.__path__[0], "TILE": tt.__path__[0]}
    subprocess.run(command, shell=True, check=True, cwd=folder, env=os.environ | places)
    return folder / "bundle_call"


@pytest.mark.modes("cpu", "cuda")
def test_a_cpp_program_calls_a_bundle_with_no_python(program, path, target, device):
    from examples import bundle_export

    def run():
        return subprocess.run([program, path, device], capture_output=True, text=True, timeout=120)

    bundle_export.main(str(path), target)
    assert "libpython" not in subprocess.check_output(["ldd", program], text=True)
    assert run().stdout == "loaded example::scaled_rows\n[1000, 256] agrees with ATen\n"
    os.truncate(path, 100)
    assert "cannot be loaded: it is cut short" in run().stderr
