"""Under torch.compile, a kernel and the graph see each other's writes to a captured tensor."""

import numpy as np
import pytest
import torch
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl
import torch_tile.ops
from compile_testing import compiled, each_compiler, each_kind
from op_testing import assert_exact, on_hardware, whole
from register_testing import register
from torch_tile import exc

pytestmark = [
    on_hardware,
    pytest.mark.filterwarnings("ignore::torch_tile.exc.TensorOperationInWrapper"),
]
TABLE = None


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


@each_kind
@each_compiler
def test_a_kernel_reads_what_the_graph_writes_to_a_captured_tensor(device, make, compiler):
    steps, layer = torch.ones(4, device=device), torch.nn.Module()
    layer.register_buffer("shift", torch.zeros(4, device=device))

    def scale(x: Tensor) -> Tensor:
        out, shift = torch.empty_like(x), layer.shift.view(-1)
        for i in hl.tile(x.size(0)):
            out[i] = x[i] * steps[i] + shift[i]
        return out

    def step(x):
        first = kernel(x)
        steps.add_(1)
        second = kernel(x)
        layer.shift += 100
        steps.add_(1)
        return torch.stack([first, second, kernel(x)])[:, 0]

    kernel, traced = make(scale), compiled(step, compiler)
    assert traced(torch.ones(4, device=device)).tolist() == [1, 2, 103]
    assert traced(torch.ones(4, device=device)).tolist() == [103, 104, 205]
    assert steps.tolist() == [5] * 4


@each_kind
@each_compiler
def test_the_graph_reads_what_a_kernel_writes_to_a_captured_tensor(device, make, compiler):
    state, calls = {"counts": [torch.zeros(4, device=device)]}, torch.zeros(1, device=device)

    def count(x: Tensor) -> Tensor:
        out = torch.empty_like(x)
        calls.add_(1)
        for i in hl.tile(x.size(0)):
            state["counts"][0][i] += x[i]
            out[i] = x[i]
        return out

    def step(x):
        before = state["counts"][0] * 1
        kernel(x)
        kernel(x)
        return torch.stack([before, state["counts"][0] * 1])[:, 0]

    kernel, x = make(count), torch.ones(4, device=device)
    assert compiled(step, compiler)(x).tolist() == [0, 2]
    compiled(lambda x: [kernel(x), x + 1][1], compiler)(x)
    assert state["counts"][0].tolist() == [3] * 4 and calls.item() == 3


def test_a_captured_tensor_may_also_be_an_argument(device):
    steps = torch.zeros(4, device=device)

    @tt.kernel
    def step_and_copy(x):
        out = torch.empty_like(x)
        steps.add_(1)
        for i in hl.tile(x.size(0)):
            out[i] = x[i]
        return out

    assert compiled(lambda x: step_and_copy(x) + x)(steps).tolist() == [2] * 4


def plus_table(x: Tensor) -> Tensor:
    out = torch.empty_like(x)
    for i in hl.tile(x.size(0)):
        out[i] = x[i] + TABLE[i]
    return out


@each_kind
def test_a_captured_tensor_may_be_replaced_between_calls(device, make, monkeypatch):
    def step(x):
        TABLE.mul_(2)
        return kernel(x)

    kernel, traced = make(plus_table), compiled(step)
    for value, stance in [(1.0, "default"), (5.0, "fail_on_recompile")]:
        monkeypatch.setitem(globals(), "TABLE", torch.full([4], value, device=device))
        with torch.compiler.set_stance(stance):
            assert traced(torch.zeros(4, device=device)).tolist() == [2 * value] * 4


@pytest.mark.modes("cuda")
@each_kind
def test_a_cuda_graph_follows_a_captured_tensor(device, make, monkeypatch):
    kernel, x = make(plus_table), torch.zeros(4, device=device)
    traced = compiled(lambda x: kernel(x) + 1, "inductor", mode="reduce-overhead")
    for table in [torch.zeros(4, device=device) for _ in range(2)]:
        monkeypatch.setitem(globals(), "TABLE", table)
        for step in range(4):
            table.fill_(step)
            torch.compiler.cudagraph_mark_step_begin()
            assert traced(x).tolist() == [step + 1] * 4


@each_kind
def test_a_kernel_sees_what_the_compiled_function_assigns(device, make, monkeypatch):
    monkeypatch.setitem(globals(), "TABLE", torch.zeros(4, device=device))
    gain, items, layer = 1, {"shift": 0}, torch.nn.Module()
    layer.register_buffer("shift", torch.zeros(4, device=device))

    def look_up(x: Tensor) -> Tensor:
        out = torch.empty_like(x)
        for i in hl.tile(x.size(0)):
            out[i] = x[i] * gain + TABLE[i] + items["shift"] + layer.shift[i]
        return out

    def step(x):
        global TABLE
        nonlocal gain
        TABLE = TABLE + 10
        first = kernel(x)
        gain = 2
        second = kernel(x)
        items["shift"] = 100
        third = kernel(x)
        layer.shift = layer.shift + 1000
        return torch.stack([first, second, third, kernel(x)])[:, 0]

    kernel, traced = make(look_up), torch.compile(step, backend="aot_eager")
    assert traced(torch.ones(4, device=device)).tolist() == [11, 12, 112, 1112]


def test_an_operator_that_captures_a_table_keeps_its_gradient(device):
    table = whole(device, 4)

    def weigh(x: Tensor) -> Tensor:
        out = torch.empty_like(x)
        for i in hl.tile(x.size(0)):
            out[i] = x[i] * table[i]
        return out

    op, x = register(weigh, backward=lambda ctx, grad: op(grad))[1], whole(device, 4, seed=1)
    compiled(lambda x: op(x))(x.requires_grad_()).sum().backward()
    assert_exact(x.grad, table)


def test_a_parameter_that_an_operator_captures_raises_in_the_backward_pass(device):
    weight = torch.ones(4, device=device, requires_grad=True)

    def weigh(x: Tensor) -> Tensor:
        out = torch.empty_like(x)
        for i in hl.tile(x.size(0)):
            out[i] = x[i] * weight[i]
        return out

    op, x = register(weigh, reference=lambda x: x * weight)[1], whole(device, 4)
    loss = compiled(lambda x: (op(x) + weight).sum())(x)
    with pytest.raises(exc.UnsupportedOperation, match="weigh has no gradient"):
        loss.backward()


@each_kind
def test_host_code_may_use_an_object_whose_metaclass_has_members(device, make):
    dtype = np.dtype("float32")

    def scale(x: Tensor) -> Tensor:
        out, factor = torch.empty_like(x), float(dtype.type(3))
        for i in hl.tile(x.size(0)):
            out[i] = x[i] * factor
        return out

    kernel = make(scale)
    traced = torch.compile(lambda x: kernel(x), backend="eager", fullgraph=True)
    assert traced(torch.ones(2, device=device)).tolist() == [3, 3]
