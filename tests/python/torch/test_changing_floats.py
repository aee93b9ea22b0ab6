"""Under torch.compile, a float that changes from call to call compiles no further graph."""

import math

import pytest
import torch
from torch import Tensor
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

import torch_tile as tt
import torch_tile.language as hl
from op_testing import whole
from register_testing import register
from torch_tile import ops
from torch_tile._torch.compile import floats

pytestmark = pytest.mark.modes("cpu", "cuda")
each_kind = pytest.mark.parametrize(
    "make", [tt.kernel, lambda fn: register(fn)[1]], ids=["plain", "operator"]
)
RATES = [0.1 * i + 2**-40 for i in range(1, 6)]


@pytest.fixture(autouse=True)
def fresh_dynamo(monkeypatch):
    torch.compiler.reset()
    monkeypatch.setattr(floats, "_first_values", {})


def graphs_for(function, calls, backend="aot_eager", tolerance=0, **options):
    """How many it takes. Each result must be that of eager mode."""
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(function, backend=counter, fullgraph=True, **options)
    for args in calls:
        assert_close(compiled(*args), function(*args), rtol=tolerance, atol=tolerance)
    return len(
        {id(each) for each in torch._dynamo.eval_frame._debug_get_cache_entry_list(function)}
    )


def descend(p: Tensor, g: Tensor, rate: float) -> None:
    assert rate >= 0
    for tile in hl.tile(p.size(0)):
        p[tile] = p[tile] - rate * g[tile]


def scale(x: Tensor, gain: float) -> Tensor:
    out = torch.empty_like(x)
    for tile in hl.tile(x.size(0)):
        out[tile] = x[tile] * gain
    return out


@each_kind
@pytest.mark.parametrize("backend_name", ["eager", "aot_eager", "inductor"])
def test_a_learning_rate_follows_its_schedule(device, make, backend_name):
    kernel, g = make(descend), whole(device, 20).double()

    def step(p, rate, count):
        p = p.clone()
        kernel(p, g, rate)
        kernel(p, g, rate * 0.1 * 3 / math.sqrt(1 - 0.9**count))
        return p

    calls = [(g * 3, rate, count) for count, rate in enumerate(RATES, 2)]
    assert graphs_for(step, calls, backend_name) == 2


@each_kind
def test_host_code_may_compute_with_it(device, make):
    def corrected(x: Tensor, rates: tuple[float, float], count: int) -> Tensor:
        gain = float(rates[0]) * math.sqrt(1 - rates[1] ** count) / math.exp(rates[0])
        out = torch.full_like(x, rates[1])
        for tile in hl.tile(x.size(0)):
            out[tile] += x[tile] * gain
        return out

    kernel, x = make(corrected), whole(device, 20)
    calls = [(rate, count) for count, rate in enumerate(RATES, 2)]
    assert graphs_for(lambda rate, count: kernel(x, (rate, rate / 2), count), calls) == 2


@each_kind
def test_host_code_may_branch_on_it(device, make):
    def cut(x: Tensor, share: float) -> Tensor:
        out = x.new_empty(4 if share < 0.35 else int(10 * math.exp(share)))
        for tile in hl.tile(out.size(0)):
            out[tile] = x[tile] * share
        return out

    kernel, x = make(cut), whole(device, 20)
    assert graphs_for(lambda share: kernel(x, share).flip(0), [(x,) for x in RATES * 2]) == 4


def test_host_code_may_ask_its_type_and_return_a_test_of_it(device):
    @tt.kernel
    def checked(x, gain):
        assert isinstance(gain, float)
        out = torch.empty_like(x)
        for tile in hl.tile(x.size(0)):
            out[tile] = x[tile] * gain
        return out, gain > 0.35

    x = whole(device, 20)
    assert graphs_for(lambda gain: checked(x, gain), [(rate,) for rate in RATES]) == 3


@pytest.mark.parametrize("backend_name", ["aot_eager", "inductor"])
def test_a_gradient_sees_it(device, backend_name):
    def keep(ctx, inputs, output):
        ctx.gain = inputs[1]

    given = register(scale, backward=lambda ctx, g: given(g, ctx.gain), setup_context=keep)[1]
    derived = register(scale, reference=lambda x, gain: x * gain)[1]
    x = whole(device, 20).double().requires_grad_()

    def forward(gain):
        return derived(given(x, gain), gain + 1)

    compiled = torch.compile(forward, backend=backend_name, fullgraph=True)
    for i, gain in enumerate(RATES):
        with torch.compiler.set_stance("fail_on_recompile" if i > 1 else "default"):
            [found] = torch.autograd.grad(compiled(gain), x, torch.ones_like(x))
        assert found.tolist() == [gain * (gain + 1)] * 20


def test_the_librarys_operators(device):
    x = whole(device, 1, 2, 16, 16).requires_grad_()

    def layer(number):
        with torch.autocast(x.device.type, torch.bfloat16):
            y = ops.dropout(ops.rms_norm(x, x[0, 0, 0], number), number, 3)
            return ops.attention(y, y, y, scale=number)

    assert graphs_for(layer, [(each,) for each in RATES]) == 2


def test_a_float_that_has_not_changed_stays_a_constant(device):
    """Its calls then need no Python."""
    op, x, graphs = register(scale)[1], whole(device, 20), []

    class Model(torch.nn.Module):
        steady_gain = None

        def forward(self, x):
            return op(x, self.steady_gain)

    def record(graph, _):
        graphs.append(op in [node.target for node in graph.graph.nodes])
        return graph

    model, backend = Model(), torch._dynamo.backends.common.aot_autograd(fw_compiler=record)
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
    for model.steady_gain in RATES:
        assert_close(compiled(x), x * model.steady_gain)
    assert graphs == [True, False]
