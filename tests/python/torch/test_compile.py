"""Plain calls of kernels inside torch.compile, streams and CUDA graphs, with no warm-up."""

import functools
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import NamedTuple

import pytest
import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch.utils.checkpoint import checkpoint

import torch_tile as tt
import torch_tile.language as hl
from op_testing import assert_exact, on_hardware, whole
from register_testing import register

on_gpu = pytest.mark.modes("cuda")
each_kind = pytest.mark.parametrize(
    "make", [tt.kernel, lambda fn: register(fn)[1]], ids=["plain", "operator"]
)
GAIN = 2.0


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, backend=backend, fullgraph=True, **options)


def square(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    for tile in hl.tile(x.size()):
        out[tile] = x[tile] * x[tile]
    return out


def add_into(total, x, gain=1.0):
    for tile in hl.tile(x.size()):
        total[tile] = total[tile] + x[tile] * gain
    return total


def apply(x, change):
    out = torch.empty_like(x)
    for i in hl.tile(x.size(0)):
        out[i] = change(x[i], i)
    return out


def test_a_first_call_traces_whole_and_follows_later_shapes(device):
    kernel = tt.kernel(square, config=tt.Config(block_sizes=[4, 8]))
    traced = compiled(lambda x: kernel(x.t()) + 1.0)
    for rows, stance in [(5, "default"), (7, "default"), (11, "fail_on_recompile")]:
        x = whole(device, rows, 9)
        with torch.compiler.set_stance(stance):
            assert_exact(traced(x), x.t() * x.t() + 1.0)


@on_hardware
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_writes_happen_once_and_in_order(device, backend):
    kernel = tt.kernel(add_into)

    def model(total, x):
        before = total * 1.0
        assert kernel(total, x, gain=3.0) is total
        scratch = torch.ones_like(x)
        kernel(scratch[1:], total[1:])
        return before, scratch

    total, x = whole(device, 4, 6), whole(device, 4, 6, seed=1)
    start, version = total.clone(), total._version
    before, scratch = compiled(model, backend)(total, x)
    assert_exact((before, total), (start, start + 3.0 * x))
    assert_exact((scratch[0], scratch[1:]), (torch.ones_like(x[0]), total[1:] + 1.0))
    assert total._version > version


@on_hardware
def test_the_graph_holds_one_node_and_keeps_no_tensor_alive(device):
    def record(graph, inputs):
        nodes.extend(str(node.target) for node in graph.graph.nodes)
        return make_boxed_func(graph)

    nodes, kernel = [], tt.kernel(square)
    traced = compiled(lambda x: kernel(x), aot_autograd(fw_compiler=record))
    traced(whole(device, 4))
    assert [name for name in nodes if "_torch_tile" in name] == ["_torch_tile.call_1.default"]
    gc.disable()
    try:
        result = weakref.ref(traced(whole(device, 4)))
        assert result() is None
    finally:
        gc.enable()


@on_hardware
def test_a_read_sees_a_write_through_its_alias(device):
    @tt.kernel
    def bump(source, target):
        out = torch.empty_like(source)
        for i in hl.tile(source.size(0)):
            target[i] = target[i] + 1.0
            out[i] = source[i]
        return out

    x = whole(device, 9)
    want = x + 1.0
    assert_exact((compiled(lambda x: bump(x.view(-1), x))(x), x), (want, want))


class Pair(NamedTuple):
    first: torch.Tensor
    second: torch.Tensor


@on_hardware
def test_arguments_and_results_keep_their_structure(device):
    @tt.kernel
    def combine(pair, more, shift: hl.constexpr, dtype, *, negate=False):
        out = torch.empty_like(pair.first, dtype=dtype)
        for i in hl.tile(out.size(0)):
            value = pair.first[i] + pair.second[i] + more["items"][0][i] * more["gain"] + shift
            out[i] = -value if negate else value
        return {"out": out, "rest": [Pair(out, pair.first), out.size(0), None]}

    def model(x, y, gain):
        return combine(Pair(x, y), {"items": [x], "gain": gain}, 3, torch.int32, negate=True)

    x, y = whole(device, 6), whole(device, 6, seed=1)
    traced = compiled(model)
    for gain in (2, 5, 7):
        want = -(x + y + x * gain + 3).int()
        got = traced(x, y, gain)
        assert_exact(got["out"], want)
        assert got["rest"][0].first is got["out"] and got["rest"][0].second is x
        assert got["rest"][1:] == [6, None]


@on_hardware
def test_functions_bring_what_they_capture(device):
    kernel, x = tt.kernel(apply), whole(device, 8)

    def adding(bias):
        return lambda value, i: value + bias[i]

    activate = torch.nn.functional.relu

    def scaled(gain, value, i):
        return value * gain

    inside = compiled(lambda x, bias: kernel(x, lambda value, i: value - bias[i]))
    outside = compiled(lambda x, change: kernel(x, change))
    for seed in (1, 2):
        bias = whole(device, 8, seed=seed)
        assert_exact(inside(x, bias), x - bias)
        assert_exact(outside(x, adding(bias)), x + bias)
        assert_exact(outside(x, functools.partial(scaled, seed + 2)), x * (seed + 2))
    assert_exact(compiled(lambda x: kernel(x, lambda value, i: activate(value)))(x), x.relu())


@on_hardware
def test_a_compiled_graph_sees_a_changed_global(device, monkeypatch):
    @tt.kernel
    def amplify(x):
        for i in hl.tile(x.size(0)):
            x[i] = x[i] * GAIN

    traced = compiled(lambda x: amplify(x))
    for gain in (2.0, -5.0):
        monkeypatch.setitem(globals(), "GAIN", gain)
        x = whole(device, 5)
        traced(x)
        assert_exact(x, whole(device, 5) * gain)


@on_hardware
def test_an_argument_that_a_graph_cannot_hold_runs_between_graphs(device):
    @tt.kernel
    def scale(x, options):
        gain = options.gain
        for i in hl.tile(x.size(0)):
            x[i] = x[i] * gain
        return x

    traced = torch.compile(lambda x, options: scale(x + 1, options) + 1, backend="aot_eager")
    for gain in (2, 3):
        x = whole(device, 5)
        assert_exact(traced(x, SimpleNamespace(gain=gain)), (x + 1) * gain + 1)


@on_hardware
def test_a_shape_may_follow_a_block_size(device):
    @tt.kernel
    def partial_sums(x):
        block = hl.register_block_size(x.size(0))
        out = x.new_empty([tt.cdiv(x.size(0), block)])
        for i in hl.tile(x.size(0), block_size=block):
            out[i.id] = x[i].sum(0)
        return out

    traced = compiled(lambda x: partial_sums(x).mean() * partial_sums(x).size(0), dynamic=True)
    for size in (128, 4096):
        assert traced(torch.ones(size, device=device)) == size


@on_hardware
def test_inductor_calls_kernels_and_operators(device):
    def negate_into(target: torch.Tensor, x: torch.Tensor, shift: int) -> torch.Tensor:
        out = torch.empty_like(x)
        for tile in hl.tile(x.size()):
            target[tile] = -x[tile]
            out[tile] = x[tile] + shift
        return out

    name = f"negate_into_{len(dir(torch.ops.test_inductor))}"
    tt.register_op(tt.kernel(negate_into), name, namespace="test_inductor")
    op = getattr(torch.ops.test_inductor, name)
    squared, accumulate = tt.kernel(square), tt.kernel(add_into)

    def model(total, target, x):
        accumulate(total, squared(x.t()).t(), 2.0)
        accumulate(total, total)
        return op(target, total, x.size(0))

    traced = compiled(model, "inductor", dynamic=True)
    for rows in (3, 5):
        total, target, x = (whole(device, rows, 8, seed=seed) for seed in range(3))
        want = 2.0 * (total + 2.0 * x * x)
        assert_exact((traced(total, target, x), total, target), (want + rows, want, -want))


def noise(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    for tile in hl.tile(x.size()):
        out[tile] = torch.rand_like(x[tile])
    return out


@on_hardware
@each_kind
def test_random_calls_are_neither_merged_nor_redone_with_new_numbers(device, make):
    def masked(x):
        return x * kernel(x.detach())

    kernel, x = make(noise), torch.ones(64, device=device, requires_grad=True)
    traced = compiled(lambda x: masked(x) - masked(x), "aot_eager_decomp_partition")
    assert traced(x).any()
    out = compiled(lambda x: checkpoint(masked, x, use_reentrant=False))(x)
    assert_exact(torch.autograd.grad(out.sum(), x)[0], out.detach())


@on_hardware
@each_kind
def test_threads_share_a_compiled_graph(device, make):
    kernel = make(square)
    traced = compiled(lambda x: kernel(x) + 1.0, dynamic=True)
    inputs = [whole(device, 2 + size % 20, seed=size) for size in range(60)]
    traced(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        for x, (got, plain) in zip(inputs, pool.map(lambda x: (traced(x), kernel(x)), inputs)):
            assert_exact((got, plain), (x * x + 1.0, x * x))


@on_gpu
@each_kind
def test_a_launch_waits_on_the_current_stream(device, make):
    kernel, values = make(square), whole(device, 70)
    for function in (kernel, compiled(lambda x: kernel(x))):
        x, stream = torch.zeros_like(values), torch.cuda.Stream()
        for _ in range(2):  # Compiling would take longer than the sleep.
            function(x)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(50_000_000)
            x.copy_(values)
            out = function(x)
        stream.synchronize()
        assert_exact(out, values * values)


@on_gpu
@each_kind
@pytest.mark.parametrize("is_warm", [True, False])
def test_graph_replay_reads_new_data(device, make, is_warm):
    squared, accumulate = make(square), tt.kernel(add_into)
    x, total = whole(device, 70), torch.zeros(70, device=device)
    if is_warm:
        accumulate(total.clone(), squared(x))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = squared(x)
        accumulate(total, out)
    x.copy_(whole(device, 70, seed=1))
    graph.replay()
    graph.replay()
    assert_exact((out, total), (x * x, 2 * x * x))


@on_gpu
@each_kind
def test_inductor_captures_kernels_in_its_graphs(device, make):
    squared, accumulate = make(square), tt.kernel(add_into)
    traced = compiled(
        lambda x: accumulate(x + 1.0, squared(x)) * 2.0, "inductor", mode="reduce-overhead"
    )
    for seed in range(4):
        x = whole(device, 70, seed=seed)
        torch.compiler.cudagraph_mark_step_begin()
        assert_exact(traced(x), (x + 1.0 + x * x) * 2.0)
