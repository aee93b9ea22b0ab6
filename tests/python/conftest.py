"""Runs each test that takes `device` once in every mode.

`--modes=cpu,sim` chooses the modes. A test marked `matrix` runs a fixed sample of its parameters,
and all of them under `--full`. With neither option, only the language's tests run with dtype
asserts, and the other simulated GPUs share out a fixed sample of the tests. The modes of the source
backends run a fixed sample too, which is larger under `--full`, and whole when they are named.
A file that sets BACKEND runs whole, in the modes of that backend alone.
"""

import importlib
import os
import re
import signal
import sys
import zlib
from collections import defaultdict
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

from backend_exceptions import EXCEPTIONS, LACKS
from kernel_testing import reread_variables
from torch_tile import _C, exc
from torch_tile._backends.compiling import gpu_backend
from torch_tile._backends.source import SOURCE_BACKENDS
from torch_tile._backends.source.base import is_installed
from triton_testing import compile_too

HERE = Path(__file__).parent

# A kernel that falls back to PyTorch would pass every comparison with PyTorch.
os.environ["TILE_FALLBACK"] = "error"

# Only the tests of tuning ask for a search.
os.environ["TILE_AUTOTUNE_EFFORT"] = "none"

# Not the user's cache. Tests that need a cold one make their own.
os.environ["TILE_CACHE_DIR"] = str(HERE.parents[1] / "build" / "cache")
os.environ["TRITON_CACHE_DIR"] = str(HERE.parents[1] / "build" / "triton-cache")

# A shell's background job starts with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# For `examples`, `benchmarks` and `scripts`.
sys.path.append(str(HERE.parents[1]))

# pyproject.toml gives this process the helpers, and this gives them to those that a test starts.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [os.environ.get("PYTHONPATH"), str(HERE / "support")])
)

# Where PyTorch brings no NVRTC, as under ROCm, the tests find the one that setup.sh installed.
if torch.version.cuda is None:
    sys.path.append(str(Path(sys.prefix, "toolchains", "nvrtc-12.8")))

# The packages of two backends. No JAX of the tests takes a GPU.
sys.path += [str(Path(sys.prefix, "toolchains", name)) for name in ("jax", "tileir")]
os.environ["JAX_PLATFORMS"] = "cpu"

QUICK_KERNELS = 12

# `sim` is Hopper. To a test and its markers, these are `sim` too.
OTHER_GPUS = ("sim:sm_86", "sim:gfx942", "sim:gfx1100")

# On a Hopper card, the code of NVIDIA's other cards. To a test, it is `cuda`.
FORCED = "cuda:sm_90"


class SourceMode(NamedTuple):
    backend: str
    kind: str  # To a test and its markers. An interpreter is `sim`: slow, and not the CPU's code.
    files: tuple[str, ...]  # Patterns for the paths of the files whose tests it runs.
    share: int  # Unless the mode is named, it runs one test in so many,
    full_share: int  # and under --full, one in so many of a matrix,
    full_rest: int = 1  # and of the other tests.


LANGUAGE_AND_OPERATORS = ("language/*", "ops/*", "frontend/test_user_text.py")
SOURCE_MODES: dict[str, SourceMode] = {
    "triton": SourceMode("triton", "sim", LANGUAGE_AND_OPERATORS, 6, 3),
    "triton:cuda": SourceMode("triton", "cuda", LANGUAGE_AND_OPERATORS, 6, 3),
    "pallas": SourceMode("pallas", "sim", LANGUAGE_AND_OPERATORS, 40, 80, 5),
    "tileir:cuda": SourceMode("tileir", "cuda", LANGUAGE_AND_OPERATORS, 10, 1),
    # With no GPU, NumPy stands in for cuda-tile. See support/tileir_stand_in.py.
    "tileir:numpy": SourceMode("tileir", "sim", LANGUAGE_AND_OPERATORS, 10, 12),
}

MODE_VARIABLES = {
    "cpu": {},
    "sim": {"TILE_BACKEND": "sim:sm_90a"},
    **{name: {"TILE_BACKEND": name} for name in OTHER_GPUS},
    "ref": {"TILE_INTERPRET": "1"},
    "dtype_asserts": {"TILE_DTYPE_ASSERTS": "1"},
    "cuda": {},
    FORCED: {"TILE_BACKEND": FORCED},
    **{name: {"TILE_BACKEND": mode.backend} for name, mode in SOURCE_MODES.items()},
}


def pytest_addoption(parser):
    parser.addoption(
        "--modes", help=f"some of {','.join(MODE_VARIABLES)}; default: all that can run"
    )
    parser.addoption("--full", action="store_true", help="run the whole of each test matrix")
    parser.addoption(
        "--compile-for", help="put each interpreted Triton kernel through Triton for these ARCH,..."
    )
    parser.addoption("--kernels", type=int, help="how many random kernels to run in each mode")
    parser.addoption("--first-seed", type=int, default=0, help="of the random kernels")


def pytest_configure(config):
    config.addinivalue_line("markers", "modes(*names): run only in these modes")
    config.addinivalue_line("markers", "matrix: without --full, run a sample of the parameters")
    config.addinivalue_line("markers", "full(*modes): run only with --full, in these modes or all")
    chosen_modes(config)


def can_run(mode):
    backend = SOURCE_MODES[mode].backend if mode in SOURCE_MODES else None
    if backend and not all(map(is_installed, SOURCE_BACKENDS[backend].packages)):
        return False
    if kind_of(mode) != "cuda":
        return True
    if backend == "tileir" and torch.cuda.is_available():
        return importlib.import_module("tileir_testing").has_tileiras()
    return torch.cuda.is_available() and (mode != FORCED or _C.device_target(0).name == "sm_90a")


def chosen_modes(config):
    available = list(filter(can_run, MODE_VARIABLES))
    asked = config.getoption("--modes")
    if asked is None:
        return available
    for mode in asked.split(","):
        if mode not in available:
            raise pytest.UsageError(f"--modes: {mode!r} is not one of {available}")
    return asked.split(",")


def kind_of(mode):
    kinds = dict.fromkeys(OTHER_GPUS, "sim") | {"dtype_asserts": "cpu", FORCED: "cuda"}
    return SOURCE_MODES[mode].kind if mode in SOURCE_MODES else kinds.get(mode, mode)


def file_of(item):
    return Path(os.path.relpath(item.path, HERE)).as_posix()


def number_of(item, mode):
    """The same in every run and mode."""
    subject = item.path.name.replace("test", f"test_{item.path.parent.name}", 1)
    return zlib.crc32(f"{subject} {item.name.replace(mode, '')}".encode())


def suits_source_mode(item, mode, config):
    own = SOURCE_MODES[mode]
    if hasattr(item.module, "BACKEND"):
        return True
    share = own.share
    if config.getoption("--full"):
        share = own.full_share if item.get_closest_marker("matrix") else own.full_rest
    is_sampled = config.getoption("--modes") or number_of(item, mode) % share == 0
    return is_sampled and any(fnmatchcase(file_of(item), each) for each in own.files)


def skip_if_excepted(item, mode):
    name = f"{file_of(item)}::{item.name}"
    for pattern, reason in EXCEPTIONS.get(mode, {}).items():
        if fnmatchcase(name, pattern.replace("[", "[[]")) or name.startswith(pattern + "["):
            item.add_marker(pytest.mark.skip(reason=f"{mode}: {reason}"))


def is_outside_the_sample(item, mode):
    if mode in OTHER_GPUS:
        # Each runs one test in so many. They differ most in their dots.
        share = len(OTHER_GPUS) if item.path.name == "test_gpu_dots.py" else 12
        return number_of(item, mode) % share != OTHER_GPUS.index(mode)
    return mode == "dtype_asserts" and item.path.parent != HERE / "language"


def mode_of(item):
    return item.callspec.params.get("mode") if hasattr(item, "callspec") else None


def pytest_generate_tests(metafunc):
    if "mode" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("modes")
        modes = marker.args if marker else chosen_modes(metafunc.config)
        if marker:
            modes = [mode for mode in MODE_VARIABLES if kind_of(mode) in modes]
        if backend := getattr(metafunc.module, "BACKEND", None):
            own = [name for name, mode in SOURCE_MODES.items() if mode.backend == backend]
            modes = [mode for mode in own if mode in modes or not marker]
        metafunc.parametrize("mode", modes, indirect=True)
    if "kernel_seed" in metafunc.fixturenames:
        first = metafunc.config.getoption("--first-seed")
        count = metafunc.config.getoption("--kernels") or QUICK_KERNELS
        metafunc.parametrize("kernel_seed", range(first, first + count))


def pytest_collection_modifyitems(config, items):
    modes = chosen_modes(config)
    is_sample = not (config.getoption("--full") or config.getoption("--modes"))
    dropped = set()
    matrices = defaultdict(list)
    for item in items:
        mode = mode_of(item)
        full = None if config.getoption("--full") else item.get_closest_marker("full")
        is_left_out = full is not None and (not full.args or kind_of(mode) in full.args)
        if (mode is not None and mode not in modes) or is_left_out:
            dropped.add(item)
        elif item.get_closest_marker("matrix") and not config.getoption("--full"):
            matrices[item.function, mode].append(item)
    for matrix in matrices.values():
        dropped.update(set(matrix) - set(covering_sample(matrix)))
    if is_sample:
        dropped.update(item for item in items if is_outside_the_sample(item, mode_of(item)))
    for item in items:
        if (mode := mode_of(item)) in SOURCE_MODES:
            skip_if_excepted(item, mode)
            if not suits_source_mode(item, mode, config):
                dropped.add(item)
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except exc.BackendUnsupported as error:
        own = SOURCE_MODES.get(mode_of(item))
        lacks = own and not hasattr(item.module, "BACKEND") and LACKS.get(own.backend)
        if lacks and re.search(lacks, error.args[0]):
            pytest.skip(error.args[0])
        raise


def pytest_terminal_summary(terminalreporter):
    reports = [*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed")]
    used = {value for each in reports for key, value in each.user_properties if key == "compiler"}
    if used:
        terminalreporter.write_line(f"GPU compilers used: {'; '.join(sorted(used))}")


def covering_sample(items):
    """Few items, always the same ones, among which each value of each parameter appears."""
    items = sorted(items, key=lambda item: zlib.crc32(item.name.encode()))
    values = {item: {(k, repr(v)) for k, v in item.callspec.params.items()} for item in items}
    missing = set().union(*values.values())
    while missing:
        best = max(items, key=lambda item: len(values[item] & missing))
        missing -= values[best]
        yield best


@pytest.fixture(autouse=True)
def same_random_inputs():
    torch.manual_seed(0)


@pytest.fixture
def no_disk_cache(monkeypatch):
    monkeypatch.setenv("TILE_CACHE_SIZE", "0")


@pytest.fixture
def mode(request, monkeypatch):
    """The kind of the mode, with its variables set: cpu, sim, ref or cuda."""
    for variable in set().union(*MODE_VARIABLES.values()):
        monkeypatch.delenv(variable, raising=False)
    for variable, value in MODE_VARIABLES[request.param].items():
        monkeypatch.setenv(variable, value)
    if request.param == "triton":
        compile_too(monkeypatch, request.config.getoption("--compile-for"))
    if request.param == "tileir:numpy":
        importlib.import_module("tileir_testing").run_on_the_host(monkeypatch)
    reread_variables()
    yield kind_of(request.param)
    monkeypatch.undo()
    reread_variables()


@pytest.fixture
def backend(mode):
    """What serves a kernel in this mode."""
    named = os.environ.get("TILE_BACKEND", FORCED if mode == "cuda" else mode)
    return gpu_backend() if named == FORCED else named


@pytest.fixture
def device(mode):
    """Where the tensors of this mode live."""
    return "cuda" if mode == "cuda" else "cpu"
