"""Operators and plain calls under torch.export, fake tensors and make_fx."""

import io
from types import SimpleNamespace

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import torch_tile as tt
from kernel_testing import compilations
from op_testing import assert_exact, whole
from register_testing import accumulate, affine, register, square
from torch_tile import exc
from torch_tile._torch.compile import compiled_call

pytestmark = pytest.mark.modes("cpu", "cuda")


class Model(torch.nn.Module):
    def __init__(self, make):
        super().__init__()
        self.square, self.accumulate, self.affine = map(make, (square, accumulate, affine))

    def forward(self, x):
        total = x.clone()
        self.accumulate(total, self.square(x))
        return self.affine(total.view(-1), shift=x.size(0), floor=-1e9, negate=True)


def exported(model, device, **options):
    shapes = ({0: torch.export.Dim("rows", min=2, max=1000)},)
    return torch.export.export(model, (whole(device, 5, 8),), dynamic_shapes=shapes, **options)


def saved_and_loaded(program):
    file = io.BytesIO()
    torch.export.save(program, file)
    file.seek(0)
    return torch.export.load(file)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("make", [tt.kernel, lambda fn: register(fn)[0]], ids=["plain", "operator"])
def test_an_exported_program_follows_shapes_and_writes(device, make, strict, recwarn):
    model, x = Model(make), whole(device, 9, 8)
    program = exported(model, device, strict=strict)
    assert compilations(model.square) == 0
    for each in (program, saved_and_loaded(program.run_decompositions({}))):
        assert_exact(each.module()(x), -((x + x * x).view(-1) + 9))
    assert [each for each in recwarn if each.filename.startswith(tt.__path__[0])] == []


def test_a_plain_call_from_another_process_says_what_to_do(device, monkeypatch):
    program = exported(Model(tt.kernel), device)
    monkeypatch.setattr(compiled_call, "_calls", {})
    with pytest.raises(exc.InvalidAPIUsage, match="calls square, .* with register_op"):
        program.module()(whole(device, 5, 8))


def test_aot_inductor_says_to_register_a_plain_kernel(device, tmp_path):
    program = exported(Model(tt.kernel), device)
    with pytest.raises(Exception, match=r"plain call of square, .* register_op"):
        torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "model.pt2"))


@pytest.mark.full
def test_aot_inductor_packages_operators(device, tmp_path):
    program, x = exported(Model(lambda fn: register(fn)[0]), device), whole(device, 9, 8)
    path = torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "m.pt2"))
    assert_exact(torch._inductor.aoti_load_package(path)(x), -((x + x * x).view(-1) + 9))


@pytest.mark.parametrize("tracing_mode", ["real", "symbolic"])
def test_make_fx_records_a_plain_call(device, tracing_mode):
    kernel = tt.kernel(square)
    graph = make_fx(lambda x: kernel(x), tracing_mode=tracing_mode)(whole(device, 4))
    assert [node.op for node in graph.graph.nodes].count("call_function") == 1
    x = whole(device, 4, seed=1)
    assert_exact(graph(x), x * x)


def test_fake_tensors_get_shapes_or_a_reason(device):
    kernel = tt.kernel(square)
    with FakeTensorMode():
        x = torch.empty(3, 4, device=device)
        assert kernel(x).shape == (3, 4) and compilations(kernel) == 0
        with pytest.raises(exc.InvalidAPIUsage, match="argument of type SimpleNamespace"):
            kernel(SimpleNamespace(x=x))
