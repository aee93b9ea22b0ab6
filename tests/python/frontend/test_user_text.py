"""Names, paths and strings are only text: none changes the generated code or leaves its folder."""

import ast
import dis
import keyword
import os
import re
import types
from pathlib import Path

import pytest
import torch
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl
from op_testing import compiled
from source_testing import define, updating
from torch_tile import exc
from torch_tile._backends.gpu_compilers import nvrtc
from torch_tile._backends.source import SOURCE_BACKENDS
from torch_tile._backends.source.binary import run_source

TEXTS = [
    '"); } \'\'\' """ #',
    "%s %n %d %% 100%",
    "{} {0} {x} $0 ${x}",
    "a\n#error b\r#error c\x0c\u2028raise SystemExit",
    "*/ /* // ??/",
    " USER_ASM( = tl.inline_asm_elementwise(",
    "größe 大小 \N{SNAKE}",
    "../../outside",
    "ends in \\",
]
ALL_TEXTS = " ".join(TEXTS)

# Beside the words of the generated source itself.
NAMES = """int auto this template register union asm typeof _Bool restrict co_await main errno linux
    NULL EOF NAN INFINITY FLT_MAX CUDART_VERSION cudaStreamLegacy cudaHostAllocDefault
    __LINE__ __global__ __CUDA_ARCH__ __attribute__ _Pragma __ _ threadIdx blockIdx warpSize printf
    defined size_t exp expf max min len tuple print slice abs float bool tl triton jax jnp pl ct
    größe 大小 λ1 λ1e5 β0x1 éif éint éNone __LINEé__ t0 t1 x_1 next_v tile_update
    hipThreadIdx_x options params backend specialization specialize_impl num_warps
    num_stages grid""".split()

SHIM = Path(__file__).parents[3] / "csrc/simulator/shim/tile_simulator.h"


def code_of(function, backend):
    return tt.kernel(function).bind([torch.ones(40), 2]).to_code(backend=backend)


def with_variables(names):
    """Each name is in turn a number from the host, a loop's index, or a tile that is carried."""
    head = "def update(x, n):\n" + "".join(
        f"    {name} = n + {j}\n" for j, name in enumerate(names[::3])
    )
    lines = [f"v = v + ({name} - v * 0 - {j - 1})" for j, name in enumerate(names[::3])]
    for index, carried in zip(names[1::3], names[2::3], strict=False):
        lines += [f"{carried} = v", f"for {index} in range(n): {carried} = {carried} + {index}"]
        lines += [f"v = {carried}"]
    body = "".join(
        f"        {line}\n" for line in ["v = x[i]", *lines, "x[i] = v + (1 / v).sqrt() // 2"]
    )
    return define(f"{head}    for i in hl.tile(x.size(0)):\n{body}    return x")


def words_of(text):
    code = re.sub(r"//.*|# .*", "", text)
    return set(re.findall(r"\b[A-Za-z_]\w*", code))


def usable(words):
    own = {"x", "n", "i", "v", "hl", "range", "__debug__"}
    return sorted(word for word in set(words) - own if not keyword.iskeyword(word))


@compiled
@pytest.mark.parametrize("turn", range(3))
def test_a_variable_may_have_any_name(device, backend, turn):
    words = words_of(code_of(with_variables(["a", "b", "c"]), backend))
    if backend.startswith("sim"):
        words |= set(re.findall(r"#define (\w+)", SHIM.read_text()))
    names = usable([*NAMES, *words])
    names += [f"filler{j}" for j in range(-len(names) % 3)]
    x = torch.ones(40, device=device)
    kernel = tt.kernel(with_variables(names[turn:] + names[:turn]))
    assert kernel(x, 2).tolist() == [1 + len(names) // 3 * 4] * 40


def test_nvrtc_takes_every_name():
    names = usable([*NAMES, *words_of(code_of(with_variables(["a", "b", "c"]), "cuda"))])
    assert nvrtc().compile(code_of(with_variables(names), "cuda"), "update", "sm_90a").image


def globals_read(code):
    """For the module and then for each of its functions."""
    found = [{each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"}]
    inner = [each for each in code.co_consts if isinstance(each, types.CodeType)]
    return found + [names for each in inner for names in globals_read(each)]


@pytest.mark.parametrize("turn", range(3))
@pytest.mark.parametrize("backend", SOURCE_BACKENDS)
def test_no_variable_hides_a_name_of_the_printed_python(backend, turn):
    names = usable([*NAMES, *words_of(code_of(with_variables(["a", "b", "c"]), backend))])
    plain, odd = (
        globals_read(compile(code_of(with_variables(each), backend), "printed", "exec"))
        for each in ([f"plain{j}" for j in range(len(names))], names[turn:] + names[:turn])
    )
    assert len(odd) == len(plain) and all(len(a) == len(b) for a, b in zip(odd, plain))


def test_tritons_own_launch_takes_every_parameter():
    from triton.compiler import make_backend
    from triton.runtime.jit import create_function_from_signature

    from torch_tile._backends.source.triton_backend import gpu_target

    names = [each for name in usable(NAMES) for each in (name, "index", "carried")]
    scope = vars(run_source(code_of(with_variables(names), "triton")))
    (kernel,) = (value for name, value in scope.items() if name.startswith("tile_update"))
    bind = create_function_from_signature(
        kernel.signature, kernel.params, make_backend(gpu_target("sm_90a"))
    )
    arguments = [torch.ones(1) if name == "x" else 3 for name in kernel.arg_names]
    bound, kinds, _ = bind(*arguments, num_warps=4, num_stages=2)
    assert len(bound) == len(kinds) > 50


@pytest.mark.parametrize("backend", SOURCE_BACKENDS)
def test_a_parameter_never_hides_what_the_printed_host_code_calls(backend):
    source = "def f(x, {0}):\n n = {0} + 1\n for i in hl.tile(n):\n  x[i] = 1"
    plain, odd = (code_of(define(source.format(name)), backend) for name in ("count", "_expect"))
    assert "def f(x, count)" in plain and "its parameter `_expect` hides a name" in odd


def speaking(text, file=None, backend="cpu"):
    saying = "pass" if backend in ("pallas", "tileir") else f"print({text!r}, v)"
    return updating([saying, f"hl.device_assert(v < 5, {text!r})"], file=file)


@compiled
def test_a_string_is_printed_as_it_is(device, backend, capfd):
    tt.kernel(speaking(ALL_TEXTS))(torch.ones(1, device=device), 0).tolist()
    printed = capfd.readouterr().out
    if backend == "triton":  # It has a format of its own, and prints only ASCII.
        assert re.search("%+s %+n %+d .*" + re.escape(TEXTS[2]), printed)
    else:
        assert printed == ALL_TEXTS + " 1\n"


@compiled
def test_what_a_c_string_cannot_hold_is_escaped(device, backend, capfd):
    tt.kernel(speaking("a\0b\udcff"))(torch.ones(1, device=device), 0).tolist()
    lines = 32 if (backend, device) == ("triton", "cuda") else 1  # There, each thread prints.
    assert capfd.readouterr().out.count("a\\x00b\\udcff") == lines


@pytest.mark.modes("cpu", "sim")
def test_a_failed_assertion_keeps_its_message_and_its_path(device, backend):
    file = f"/{ALL_TEXTS}/" + ("a" if backend in SOURCE_BACKENDS else os.fsdecode(b"\xff"))
    with pytest.raises(exc.DeviceAssertionError, match=re.escape(ALL_TEXTS)) as caught:
        tt.kernel(speaking(ALL_TEXTS, file, backend))(torch.full([1], 9.0), 0)
    assert f'"{file}", line 6' in str(caught.value)


def without_text(source):
    """All but its comments and strings, for C, LLVM and Python."""
    source = re.sub(r'"(\\.|[^"\\\n])*"|(//|# |; ).*', "", source)
    return re.sub(r"\[\d+ x i8\]", "", source).splitlines()


@pytest.mark.parametrize("backend", ["cpu", "cuda", "hip"])
def test_no_string_or_path_changes_the_code(backend):
    plain = without_text(code_of(speaking("plain", "/plain.py"), backend))
    for text in [*TEXTS, os.fsdecode(b"\xff\xfe")]:
        for file in (f"/{text}/a.py", f"/{text.replace('/', '')}"):
            assert without_text(code_of(speaking(text, file), backend)) == plain


def shape_of_python(source):
    return [type(node) for node in ast.walk(ast.parse(source))]


@pytest.mark.parametrize("backend", SOURCE_BACKENDS)
def test_no_string_path_or_name_changes_the_printed_python(backend):
    plain = shape_of_python(code_of(speaking("plain", "/plain.py", backend), backend))
    for text in [*TEXTS, "if", "_any _expect torch.math", os.fsdecode(b"\xff\xfe")]:
        function = speaking(text, f"/{text}/{text.replace('/', '')}", backend)
        function.__name__ = text.encode(errors="replace").decode()
        assert shape_of_python(code_of(function, backend)) == plain


def test_nvrtc_takes_any_string_and_path():
    function = speaking(ALL_TEXTS, "/" + ALL_TEXTS.replace("/", "") + os.fsdecode(b"\xff"))
    assert nvrtc().compile(code_of(function, "cuda"), "update", "sm_90a").image


@compiled
@pytest.mark.parametrize("name", [ALL_TEXTS, "../../x", "", "9", "大小", "k" * 5000], ids=len)
def test_a_kernel_may_have_any_name(device, name, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TILE_CACHE_DIR", str(cache := tmp_path / "cache"))
    function = updating(["v = v + n"])
    function.__name__ = name
    assert tt.kernel(function, print_repro=True)(torch.ones(2, device=device), 2).tolist() == [3, 3]
    compile(capsys.readouterr().err, "repro.py", "exec")
    assert {path.parent for path in tmp_path.rglob("*")} <= {tmp_path, cache, cache / "binaries"}
    assert set(tmp_path.iterdir()) <= {cache}


def test_the_results_of_tuning_stay_in_their_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("TILE_CACHE_DIR", str(tmp_path / "a" / "cache"))
    (kept := tmp_path / "a" / "kept").mkdir(parents=True)
    function = updating(["v = v + n"])
    function.__name__ = "../" + ALL_TEXTS + "k" * 300
    configs = [{"block_sizes": [8]}, {"block_sizes": [16]}]
    options = {"configs": configs, "autotune_benchmark_subprocess": False}
    best = tt.kernel(function, **options).autotune([torch.ones(64), 1], force=False, save_to=kept)
    folders = {path.parent.name for path in tmp_path.rglob("*") if path.is_file()}
    assert folders == {"cache", "binaries", "tuning", "kept"}
    assert best.block_sizes in ([8], [16])


def greet(x: Tensor, int: str = ALL_TEXTS + "\x01") -> Tensor:
    out = torch.empty_like(x)
    for i in hl.tile(x.size(0)):
        out[i] = len(int)
    return out


@pytest.mark.parametrize("name", [*TEXTS, "a::b", "a.b", "a(Tensor x) -> ()", "if", "größe"])
def test_a_name_that_pytorch_cannot_hold_is_refused(name):
    for options in ({"name": name}, {"namespace": name}):
        with pytest.raises(exc.InvalidAPIUsage, match="not a valid name for an operator"):
            tt.register_op(tt.kernel(greet), **options)


def test_a_parameter_that_pytorch_cannot_hold_is_refused():
    function = define("def f(x: Tensor, λ: float) -> None:\n for i in hl.tile(2):\n  x[i] = λ")
    with pytest.raises(exc.InvalidAPIUsage, match="rename `λ`"):
        tt.register_op(tt.kernel(function))


def test_an_operator_may_be_a_cpp_keyword_with_any_default(tmp_path):
    kernel = tt.register_op(tt.kernel(greet), "template", namespace="new")
    path = tmp_path / (ALL_TEXTS.replace("/", "") + os.fsdecode(b"\xff"))
    tt.export(path, {kernel: [(torch.ones(1),)]}, targets=["cpu"])
    for operator in (torch.ops.new.template, tt.load(path, namespace="delete")["template"]):
        assert operator.default._schema.arguments[1].default_value == ALL_TEXTS + "\x01"
        assert operator(torch.ones(1)).item() == len(ALL_TEXTS) + 1
