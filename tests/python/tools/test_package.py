"""What the package promises as a whole. tests/install tries it in new environments."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import torch_tile
import torch_tile.ops
from gpu_sanitizer import CALLS

ROOT = Path(__file__).parents[3]
PACKAGE = Path(torch_tile.__file__).parent


def test_the_stubs_are_those_of_the_extension():
    pytest.importorskip("nanobind")
    from scripts import stubs

    assert stubs.PATH.read_text() == stubs.generate(), "run `make stubs`"


def test_importing_loads_nothing_heavy_and_does_not_start_cuda():
    script = """if True:
        import ctypes, json, os, sys, torch
        def libraries():
            return {os.path.basename(line.split()[-1]) for line in open("/proc/self/maps")}
        before = set(sys.modules), libraries()
        import torch_tile.ops
        added = sorted(set(sys.modules) - before[0]), sorted(libraries() - before[1])
        try:
            status = ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int()))
        except OSError:
            status = None
        print(json.dumps([*added, status, torch.cuda.is_initialized()]))
    """
    output = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True)
    modules, libraries, status, is_initialized = json.loads(output.stdout)
    packages = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names
    assert packages <= {"torch_tile", "nanobind_backend"}
    assert not [name for name in libraries if re.match("lib(cuda|nvrtc|hip|amd|LLVM)", name)]
    assert not is_initialized
    if torch.cuda.is_available() and torch.version.cuda:
        assert status == 3  # CUDA_ERROR_NOT_INITIALIZED


@pytest.mark.parametrize("pattern", ["_C.*.so", "lib/libtorch_tile.so"])
def test_no_symbol_of_another_library_is_exported(pattern):
    """One of LLVM's would meet its twin in Triton, JAX or llvmlite."""
    (library,) = PACKAGE.glob(pattern)
    command = ["nm", "--dynamic", "--defined-only", "--demangle", "--just-symbols", library]
    symbols = subprocess.check_output(command, text=True).splitlines()
    assert symbols
    assert not [name for name in symbols if not re.match("PyInit__C$|(torch_)?tile::", name)]


@pytest.mark.parametrize(
    "option,advice",
    [
        ("-DCMAKE_DISABLE_FIND_PACKAGE_LLVM=ON", "LLVM 19 or newer, with its headers: apt install"),
        ("-DCMAKE_IGNORE_PATH=/usr/include", "xxhash.h: apt install libxxhash-dev"),
    ],
)
def test_a_build_says_what_to_install(tmp_path, option, advice):
    result = subprocess.run(["cmake", "-S", ROOT, "-B", tmp_path, option], capture_output=True)
    assert result.returncode != 0
    assert advice in result.stderr.decode()


def test_the_gpu_sanitizer_runs_every_operator():
    assert {call.split()[0] for call in CALLS} == set(torch_tile.ops.__all__)
