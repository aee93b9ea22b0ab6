"""A file that changes after its import changes nothing in the process."""

import importlib
import importlib.util
import itertools
import sys

import pytest
import torch

from torch_tile import exc

HELPERS = """
def times(v):
    return v * 2

class Scaler:
    def apply(self, v):
        return v * 2

anonymous = lambda v: v * 2
"""
KERNELS = """
import torch, torch_tile as tt, torch_tile.language as hl

def make():
    @tt.kernel
    def applied(x, change):
        out = torch.empty_like(x)
        for t in hl.tile(x.size(0)):
            out[t] = change(x[t]) * 2
        return out
    return applied

@tt.kernel
def scaled(x):
    out = torch.empty_like(x)
    for t in hl.tile(x.size(0)):
        out[t] = later(x[t]) * 2
    return out

def later(v):
    return v * 2
"""
CHANGES = {
    "edited": lambda path: path.write_text(path.read_text().replace("* 2", "* 3")),
    "shifted": lambda path: path.write_text("\n\n\n" + path.read_text()),
    "broken": lambda path: path.write_text("<<<<<<< HEAD\n" + path.read_text()),
    "deleted": lambda path: path.unlink(),
}
_serials = itertools.count()


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Gives a new module with this text, and its path."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(text, by_path=False):
        (path := tmp_path / f"edited_{next(_serials)}.py").write_text(text)
        importlib.invalidate_caches()
        if not by_path:
            return importlib.import_module(path.stem), path
        spec = importlib.util.spec_from_file_location(path.stem, path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module, path

    return load


@pytest.mark.parametrize("by_path", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_a_kernel_and_the_helpers_of_its_file(device, load, change, by_path):
    module, path = load(KERNELS, by_path)
    CHANGES[change](path)
    x = torch.ones(2, device=device)
    assert module.scaled(x).tolist() == module.make()(x, module.later).tolist() == [4, 4]


@pytest.mark.parametrize("change", CHANGES)
def test_helpers_that_are_imported_after_the_kernel(device, load, change):
    applied, (helpers, path) = load(KERNELS)[0].make(), load(HELPERS)
    CHANGES[change](path)
    for helper in (helpers.times, helpers.Scaler().apply, helpers.anonymous):
        assert applied(torch.ones(2, device=device), helper).tolist() == [4, 4]


def test_a_helper_that_no_import_shows_is_kept_with_its_kernel(load):
    (helpers, path), (module, _) = load(HELPERS, by_path=True), load(KERNELS)
    module.scaler = helpers.Scaler()
    applied = module.make()
    CHANGES["edited"](path)
    assert applied(torch.ones(2), module.scaler.apply).tolist() == [4, 4]


def test_a_helper_whose_text_was_lost_is_refused(load):
    helpers, path = load(HELPERS, by_path=True)
    CHANGES["edited"](path)
    with pytest.raises(exc.SourceUnavailable, match="file of times has changed"):
        load(KERNELS)[0].make()(torch.ones(2), helpers.times)


def test_a_reloaded_module_is_new_and_its_old_kernels_are_not(load):
    module, path = load(KERNELS)
    make, later = module.make, module.later
    CHANGES["edited"](path)
    importlib.reload(module)
    path.unlink()
    assert (module.scaled(torch.ones(1)).item(), make()(torch.ones(1), later).item()) == (9, 4)


def test_an_error_shows_the_line_that_was_imported(load):
    module, path = load(KERNELS)
    CHANGES["shifted"](path)
    with pytest.raises(exc.BackendUnsupported, match=r"out\[t\] = later"):
        module.scaled(torch.ones(2, dtype=torch.complex64))
