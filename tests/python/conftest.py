"""Runs each test that takes `device` once in every mode.

`--modes=cpu,sim` chooses the modes. A test marked `matrix` runs a fixed sample of its parameters,
and all of them under `--full`. With neither option, only the language's tests run with dtype
asserts.
"""

import os
import sys
import zlib
from collections import defaultdict
from pathlib import Path

import pytest
import torch

from torch_tile._testing import reread_variables

# A kernel that falls back to PyTorch would pass every comparison with PyTorch.
os.environ["TILE_FALLBACK"] = "error"

# Only the tests of tuning ask for a search.
os.environ["TILE_AUTOTUNE_EFFORT"] = "none"

# Not the user's cache. Tests that need a cold one make their own.
os.environ["TILE_CACHE_DIR"] = str(Path(__file__).parents[2] / "build" / "cache")

# For `examples` and `benchmarks`.
sys.path.append(str(Path(__file__).parents[2]))

QUICK_KERNELS = 12

MODE_VARIABLES = {
    "cpu": {},
    "sim": {"TILE_BACKEND": "sim:sm_90a"},
    "ref": {"TILE_INTERPRET": "1"},
    "dtype_asserts": {"TILE_DTYPE_ASSERTS": "1"},
    "cuda": {},
}


def pytest_addoption(parser):
    parser.addoption(
        "--modes", help=f"some of {','.join(MODE_VARIABLES)}; default: all that can run"
    )
    parser.addoption("--full", action="store_true", help="run the whole of each test matrix")
    parser.addoption("--kernels", type=int, help="how many random kernels to run in each mode")
    parser.addoption("--first-seed", type=int, default=0, help="of the random kernels")


def pytest_configure(config):
    config.addinivalue_line("markers", "modes(*names): run only in these modes")
    config.addinivalue_line("markers", "matrix: without --full, run a sample of the parameters")
    config.addinivalue_line("markers", "full(*modes): run only with --full, in these modes or all")
    chosen_modes(config)


def chosen_modes(config):
    available = [mode for mode in MODE_VARIABLES if mode != "cuda" or torch.cuda.is_available()]
    asked = config.getoption("--modes")
    if asked is None:
        return available
    for mode in asked.split(","):
        if mode not in available:
            raise pytest.UsageError(f"--modes: {mode!r} is not one of {available}")
    return asked.split(",")


def pytest_generate_tests(metafunc):
    if "mode" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("modes")
        modes = marker.args if marker else chosen_modes(metafunc.config)
        if marker and "cpu" in modes:
            modes = (*modes, "dtype_asserts")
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
        mode = item.callspec.params.get("mode") if hasattr(item, "callspec") else None
        is_extra = mode == "dtype_asserts" and not item.path.name.startswith("test_language")
        full = None if config.getoption("--full") else item.get_closest_marker("full")
        is_left_out = full is not None and mode in (full.args or [mode])
        if (mode is not None and mode not in modes) or (is_sample and is_extra) or is_left_out:
            dropped.add(item)
        elif item.get_closest_marker("matrix") and not config.getoption("--full"):
            matrices[item.function, mode].append(item)
    for matrix in matrices.values():
        dropped.update(set(matrix) - set(covering_sample(matrix)))
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]


def covering_sample(items):
    """Few items, always the same ones, among which each value of each parameter appears."""
    items = sorted(items, key=lambda item: zlib.crc32(item.name.encode()))
    values = {item: {(k, repr(v)) for k, v in item.callspec.params.items()} for item in items}
    missing = set().union(*values.values())
    while missing:
        best = max(items, key=lambda item: len(values[item] & missing))
        missing -= values[best]
        yield best


@pytest.fixture
def mode(request, monkeypatch):
    """The name of the mode, with its variables set. Dtype asserts count as `cpu`."""
    for variable in set().union(*MODE_VARIABLES.values()):
        monkeypatch.delenv(variable, raising=False)
    for variable, value in MODE_VARIABLES[request.param].items():
        monkeypatch.setenv(variable, value)
    reread_variables()
    yield "cpu" if request.param == "dtype_asserts" else request.param
    monkeypatch.undo()
    reread_variables()


@pytest.fixture
def device(mode):
    """Where the tensors of this mode live."""
    return "cuda" if mode == "cuda" else "cpu"
