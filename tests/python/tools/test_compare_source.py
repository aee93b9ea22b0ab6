"""The command that proves a refactor: it must pass new names, and nothing else."""

import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from scripts.compare_source import printing
from scripts.compare_source.names import first_difference

ROOT = Path(printing.__file__).parents[2]

SOURCES = {
    ".cu": """
#define DEVICE __device__
struct Pair { float low; float high; };
template <int N>
DEVICE float gap(Pair pair, float* row) {
  // The gap.
  alignas(8) float a = row[threadIdx.x], unused = 0;
  float b = expf(pair.low);
  for (int i = 0; i < N; ++i) { float a = 1; b += a * i; }
  asm volatile("bar.sync 0; // a");
  return a - b;
}
DEVICE float first(Pair pair, float* row) { return gap<2>(pair, row); }
""",
    ".ll": """
define float @kernel(float %a, float %b) {
entry: ; The gap.
  %0 = fsub float %a, %b
  %1 = call float @llvm.exp.f32(float %0)
  br label %entry
}
""",
    ".py": '''
import triton.language as tl
def gap(a, b):
    """The gap."""
    return tl.maximum(a - b, abs(b), axis=0)
def first(a):
    return gap(a, 1)
''',
}


def edited(source, edits):
    for old, new in edits.items():
        assert old in source
        source = source.replace(old, new)
    return source


@pytest.mark.parametrize(
    ("extension", "edits"),
    [
        (".cu", {"gap": "distance", "DEVICE": "INLINE", "low": "start", "N>": "M>", "< N": "< M"}),
        (".cu", {"float a = 1; b += a *": "float c = 1;\n b += c *"}),
        (".cu", {"row) { return gap<2>(pair, row)": "line) { return gap<2>(pair, line)"}),
        (".cu", {"float a = row": "float c = row", "a - b": "c - b", "unused": "spare"}),
        (".ll", {"%a": "%left", "entry": "start", "%0": "%difference", "gap": "distance"}),
        (".py", {"gap": "distance", "first(a)": "first(x)", "(a, 1)": "(x, 1)"}),
    ],
)
def test_names_and_comments_may_change(extension, edits):
    source = SOURCES[extension]
    assert first_difference(source, edited(source, edits), extension) is None


@pytest.mark.parametrize(
    ("extension", "old", "new"),
    [
        (".cu", "a - b", "b - a"),
        (".cu", "a - b", "a - a"),
        (".cu", "expf", "logf"),
        (".cu", "threadIdx.x", "threadIdx.y"),
        (".cu", "pair.low", "pair.high"),
        (".cu", "float a = 1", "float c = 1"),  # The product would read the outer `a`.
        (".cu", "float b =", "double b ="),
        (".cu", "__device__", "__host__"),
        (".cu", "// a", "// b"),
        (".cu", "row); }\n", "row); }\nint more;"),
        (".ll", "fsub float %a, %b", "fsub float %b, %a"),
        (".ll", "fsub", "fadd"),
        (".ll", "llvm.exp", "llvm.log"),
        (".py", "a - b", "b - a"),
        (".py", "maximum", "minimum"),
        (".py", "abs", "round"),
        (".py", "axis", "dim"),
    ],
)
def test_anything_else_is_a_difference(extension, old, new):
    source = SOURCES[extension]
    assert first_difference(source, edited(source, {old: new}), extension) is not None


def run_apart(code):
    """The examples register operators, which other tests of this process may have done too."""
    opening = "from pathlib import Path\nfrom scripts.compare_source import printing\n"
    command = [sys.executable, "-c", opening + textwrap.dedent(code)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_the_calls_reach_every_kernel():
    done = run_apart("""
        kernels = printing.find_kernels(Path.cwd())
        print(*sorted(kernels))
        print(*sorted({call.kernel for call in printing.all_calls(kernels)}))
    """)
    assert done.returncode == 0, done.stderr
    kernels, reached = map(str.split, done.stdout.splitlines())
    assert {"matmul", "_attention_backward", "window_attention"} <= set(kernels)
    assert reached == kernels


def test_a_kernel_that_no_call_reaches_is_an_error(tmp_path):
    done = run_apart(f"""
        printing.CALLS = []
        printing.print_all(Path.cwd(), Path({str(tmp_path)!r}), ["cpu"], ["*softmax*"])
    """)
    assert done.returncode == 1 and "reaches _softmax_backward, softmax" in done.stderr


def test_another_checkouts_compiler_is_an_error(tmp_path):
    with pytest.raises(SystemExit, match="which is not in"):
        printing.check_loaded_from(tmp_path)


def test_the_command_prints_and_compares(tmp_path):
    def run(*arguments):
        command = [sys.executable, "-m", "scripts.compare_source", *map(str, arguments)]
        command += ["--targets=sm_90a,cpu", "--kernels=scaled_rows"]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    old, new = tmp_path / "old", tmp_path / "new"
    assert run("--out", old) == (0, f"2 files are in {old}.\n")
    shutil.copytree(old, new)
    cuda = new / "sm_90a" / "scaled_rows.small.cu"
    cuda.write_text(edited(cuda.read_text(), {"rows_begin": "first_row"}))
    assert run(old, "--new", new) == (
        0,
        "sm_90a: 0 identical, 1 same but for names, 0 different\n"
        "cpu: 1 identical, 0 same but for names, 0 different\n",
    )

    cuda.write_text(edited(cuda.read_text(), {"int first_row = ": "int first_row = 1 + "}))
    status, report = run(old, "--new", new)
    assert status == 1 and "int first_row = 1 + " in report

    cuda.unlink()
    status, report = run(old, "--new", new)
    assert status == 1 and "has no source of scaled_rows for sm_90a" in report
