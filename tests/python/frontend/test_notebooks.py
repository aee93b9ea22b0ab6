"""Kernels and operators that are defined again, as in a notebook."""

import gc
import weakref

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from cache_testing import Child
from load_testing import fresh_namespaces, scales_right
from source_testing import define
from torch_tile import exc

CELL = """
%xmode Plain
@tt.register_op
@tt.kernel
def in_a_cell(x: torch.Tensor{more}) -> torch.Tensor:
    out = torch.empty_like(x)
    for i in hl.tile(x.size(0)):
        out[i] = {value}
    return out
results.append(torch.ops.tile.in_a_cell(torch.ones(1)).item())
"""


def test_a_notebook_runs_a_cell_again(tmp_path, monkeypatch):
    shells = pytest.importorskip("IPython.core.interactiveshell")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))

    def session():
        shell = shells.InteractiveShell(user_ns={"torch": torch, "tt": tt, "hl": hl, "results": []})
        cells = [
            "def helper(v):\n    return v * 5",
            CELL.format(more="", value="x[i] + 1"),
            CELL.format(more="", value="helper(x[i])"),
            CELL.format(more=", n: int = 2", value="x[i] + n"),
            CELL.format(more="", value="x[i] + missing"),
            CELL.format(more="", value="x[i] + 1"),
        ]
        errors = [shell.run_cell(cell, store_history=True).error_in_exec for cell in cells]
        return shell.user_ns["results"], [str(error) for error in errors if error]

    results, (error,) = Child(session).result()
    assert results == [2, 5, 3, 2]
    assert error.endswith("out[i] = x[i] + missing")


def repeated(count, factor, space):
    source = f"""def repeat(x: Tensor) -> Tensor:
    out = x.new_empty([{count}, x.size(0)])
    for row, i in hl.tile(out.shape):
        out[row, i] = x[i][None, :] * {factor}
    return out"""
    function = define(source)
    function.__module__ = "notebook"
    reference = lambda x: (x * factor).expand(count, -1)  # noqa: E731
    return tt.register_op(tt.kernel(function), namespace=space, reference=reference)


@pytest.mark.modes("cpu", "cuda")
def test_a_redefined_operator_is_new_in_every_way_that_it_is_reached(device):
    space, x = next(fresh_namespaces), torch.ones(4, device=device, requires_grad=True)
    old = repeated(2, 3, space)
    held = getattr(torch.ops, space).repeat
    graph = torch.compile(lambda x: getattr(torch.ops, space).repeat(x), backend="aot_eager")

    def outcome(call):
        with torch.no_grad():
            plain = call(x)
        return len(plain), plain.max().item(), torch.autograd.grad(call(x).sum(), x)[0][0].item()

    assert [outcome(call) for call in (old, held, graph)] == [(2, 3, 6)] * 3
    new = repeated(5, 7, space)
    calls = (new, held, held.default, getattr(torch.ops, space).repeat, graph)
    assert [outcome(call) for call in calls] == [(5, 7, 35)] * 5
    assert old(x.detach()).max() == 3
    gone = weakref.ref(old)
    del old, held, calls
    gc.collect()
    assert gone() is None


def test_another_function_does_not_replace_an_operator():
    with pytest.raises(exc.InvalidAPIUsage, match="load.scale exists already.*`namespace`"):
        tt.register_op(repeated(2, 3, next(fresh_namespaces)), "scale", namespace="load")
    assert scales_right(torch.ops.load.scale, 3)
