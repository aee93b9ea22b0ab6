"""PyTorch's caches serve a graph again only while what it took from its kernels is unchanged."""

import os
import subprocess
import sys
import types

import pytest
import torch
from torch import Tensor
from torch._dynamo.utils import counters

import torch_tile as tt
import torch_tile.language as hl
import torch_tile.ops
from op_testing import on_hardware
from register_testing import register

pytestmark = on_hardware
DTYPE = torch.float32
GAIN = 2.0
settings = types.ModuleType("settings")


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def hits_during(work):
    """In AOTAutograd's cache and in Inductor's."""
    torch.compiler.reset()
    counters.clear()
    work()
    return counters["aot_autograd"]["autograd_cache_hit"], counters["inductor"]["fxgraph_cache_hit"]


def gradient_of(function, device):
    x = torch.ones(4, device=device, requires_grad=True)
    function(x).backward(torch.ones(4, device=device))
    return x.grad[0].item()


def compiled_op(name):
    op = getattr(torch.ops.test_caches, name)
    return torch.compile(lambda x: op(x), fullgraph=True)


def result_dtype():
    return DTYPE


def convert(x: Tensor) -> Tensor:
    out = torch.empty_like(x, dtype=result_dtype())
    for i in hl.tile(x.size(0)):
        out[i] = x[i] * GAIN
    return out


def define(name, function=convert, **options):
    return tt.register_op(tt.kernel(function), name, namespace="test_caches", **options)


class Slope:
    value = 0.0

    def __call__(self, x):
        return x * self.value


def slope_of(grad):
    return grad * settings.slope


def rules_with(slope):
    """Each reaches the slope in another way, and the same way whatever it is."""
    instance = Slope()
    instance.value = settings.slope = slope
    table = {"slopes": [slope]}

    def by_constant(ctx, grad):
        return grad * 0.5

    constants = tuple(slope if x == 0.5 else x for x in by_constant.__code__.co_consts)
    by_constant.__code__ = by_constant.__code__.replace(co_consts=constants)
    return {
        "constant": {"backward": by_constant},
        "default": {"backward": lambda ctx, grad, slope=slope: grad * slope},
        "helper": {"backward": lambda ctx, grad: slope_of(grad)},
        "context": {
            "backward": lambda ctx, grad: grad * ctx.factor,
            "setup_context": lambda ctx, inputs, output: setattr(ctx, "factor", slope),
        },
        "reference": {"reference": lambda x: x * table["slopes"][0]},
        "differentiable": {"differentiable": instance},
    }


@pytest.mark.parametrize("way", rules_with(1.0))
def test_a_changed_gradient_is_traced_again_and_the_same_one_is_not(device, way):
    def run(slope):
        define("sloped", **rules_with(slope)[way])
        assert gradient_of(compiled_op("sloped"), device) == slope

    run(2.0)
    run(3.0)
    assert hits_during(lambda: run(2.0)) == (1, 2)


def test_a_gradient_that_no_key_can_stand_for_passes_one_cache_by(device, monkeypatch):
    def run(slope):
        monkeypatch.setenv("SLOPE", str(slope))
        define("unsteady", backward=lambda ctx, grad: grad * float(os.environ["SLOPE"]))
        assert gradient_of(compiled_op("unsteady"), device) == slope

    run(2.0)
    run(3.0)
    assert hits_during(lambda: run(2.0)) == (0, 2)


def test_a_gradient_may_reach_more_objects_than_a_key_looks_at(device):
    define("named_by_crowded")
    crowd = [[] for _ in range(5000)]

    def backward(ctx, grad):
        return torch.ops.test_caches.named_by_crowded(grad) * len(crowd)

    define("crowded", backward=backward)
    assert gradient_of(compiled_op("crowded"), device) == GAIN * len(crowd)


def test_a_changed_operator_is_seen_in_the_gradient_of_another(device, monkeypatch):
    define("outer", backward=lambda ctx, grad: torch.ops.test_caches.inner(grad).float())
    for dtype in (torch.float32, torch.float64):

        def inner(x: Tensor) -> Tensor:
            out = torch.empty_like(x, dtype=dtype)
            for i in hl.tile(x.size(0)):
                out[i] = x[i] * 7
            return out

        define("inner", inner)
        assert gradient_of(compiled_op("outer"), device) == 7


@pytest.mark.parametrize("make", [tt.kernel, lambda fn: register(fn)[1]], ids=["plain", "operator"])
def test_a_global_compiles_again_only_if_the_results_are_laid_out_anew(device, make, monkeypatch):
    kernel, x = make(convert), torch.ones(64, device=device)
    traced = torch.compile(lambda x: kernel(x) + 1, fullgraph=True)
    for dtype in (torch.float32, torch.float64, torch.int8, torch.float32):
        monkeypatch.setitem(globals(), "DTYPE", dtype)
        for gain, stance in [(2.0, "default"), (5.0, "fail_on_recompile")]:
            monkeypatch.setitem(globals(), "GAIN", gain)
            with torch.compiler.set_stance(stance):
                torch.testing.assert_close(traced(x), (x * gain + 1).to(dtype))


def test_a_compiled_gradient_follows_a_global(device, monkeypatch):
    define("gained", reference=lambda x: x * GAIN)
    traced = compiled_op("gained")
    for gain in (2.0, 5.0):
        monkeypatch.setitem(globals(), "GAIN", gain)
        assert gradient_of(traced, device) == gain


def test_the_librarys_operators_are_served_from_the_caches(device):
    def run():
        gradient_of(torch.compile(lambda x: torch.ops.tile.softmax(x), fullgraph=True), device)

    run()
    assert hits_during(run) == (1, 2)


SCRIPT = """
import sys, torch, torch_tile as tt, torch_tile.language as hl
from torch._dynamo.utils import counters

def convert(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x, dtype=torch.{dtype})
    for i in hl.tile(x.size(0)):
        out[i] = x[i] * 3
    return out

def shift(source: torch.Tensor, target: torch.Tensor) -> None:
    for i in hl.tile(source.size(0)):
        target[i] = source[i]

plain, kernel, x = tt.kernel(convert), tt.kernel(convert), torch.ones(4, requires_grad=True)
tt.register_op(kernel, backward=lambda ctx, grad: grad.float() * {slope})
tt.register_op(tt.kernel(convert), "by_plain", backward=lambda ctx, grad: plain(grad).float())
tt.register_op(tt.kernel(shift))
tt.export("bundle", {{kernel: [(x,)]}}, targets=["cpu"])
loaded = tt.load("bundle", namespace="loaded")["convert"]

def infer(x):
    y = x * 2
    torch.ops.tile.shift(y[:2], y[2:])
    return loaded(y) + plain(y)

torch.compile(lambda x: kernel(x))(x).sum().backward()
y = torch.compile(infer)(x.detach())
print(x.grad[0].item(), y[0].item(), y.dtype, counters["aot_autograd"]["autograd_cache_hit"])
torch.compile(lambda x: torch.ops.tile.by_plain(x))(x).sum().backward()
"""


@pytest.mark.modes("cpu")
@pytest.mark.full
def test_an_edit_between_processes(device, tmp_path):
    def run(dtype, slope):
        (tmp_path / "script.py").write_text(SCRIPT.format(dtype=dtype, slope=slope))
        env = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor")}
        command = [sys.executable, "script.py"]
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True).split()

    assert run("float32", 2) == ["2.0", "12.0", "torch.float32", "0"]
    assert run("float32", 2) == ["2.0", "12.0", "torch.float32", "2"]
    assert run("float64", 5) == ["5.0", "12.0", "torch.float64", "0"]


TRAINING = """
import torch, torch_tile as tt, torch_tile.language as hl
from torch._dynamo.utils import counters

def power(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    for i in hl.tile(x.size(0)):
        out[i] = x[i] ** {exponent}
    return out

plain, kernel = tt.kernel(power), tt.register_op(tt.kernel(power))
x = torch.ones(4, requires_grad=True)
torch.compile(lambda x: plain(kernel(x)))(x).backward(torch.ones(4))
print(x.grad[0].item(), counters["aot_autograd"]["autograd_cache_hit"])
"""


@pytest.mark.modes("cpu")
@pytest.mark.full
def test_a_cached_graph_derives_the_gradient_of_edited_loops(device, tmp_path):
    def run(exponent):
        (tmp_path / "script.py").write_text(TRAINING.format(exponent=exponent))
        env = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor")}
        command = [sys.executable, "script.py"]
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True).split()

    assert run(2) == ["4.0", "0"]
    assert run(3) == ["9.0", "1"]
