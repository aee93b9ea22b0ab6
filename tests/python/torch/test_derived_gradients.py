"""Derived backward passes under all that PyTorch can put around a call."""

import functools
import gc
import types
import weakref

import pytest
import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)
from torch.utils.flop_counter import FlopCounterMode

import torch_tile as tt
import torch_tile.language as hl
from compile_testing import compiled, each_compiler, each_kind
from gradient_testing import check_gradients, reals
from register_testing import python_files_of, register
from torch_tile import exc
from torch_tile._runtime.gradients.recording import Passes
from torch_tile._runtime.shortcut import python_tensors
from torch_tile._torch.derived.tapes import Tape

pytestmark = [
    pytest.mark.modes("cpu", "cuda"),
    pytest.mark.filterwarnings("ignore::torch_tile.exc.TensorOperationInWrapper"),
]


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def project(x: Tensor, w: Tensor, gain: float = 2.0) -> Tensor:
    out = x.new_empty(x.size(0), w.size(1))
    for rows, columns in hl.tile(out.size()):
        acc = hl.zeros([rows, columns], x.dtype)
        for k in hl.tile(x.size(1)):
            acc = torch.addmm(acc, x[rows, k], w[k, columns])
        out[rows, columns] = (acc * gain).sin()
    return out


def project_reference(x, w, gain=2.0):
    return (x @ w * gain).sin()


def operands(device, rows=5):
    return reals(device, rows, 7), reals(device, 7, 3)


def scale_(y: Tensor, x: Tensor) -> Tensor:
    out = torch.empty_like(x)
    for i in hl.tile(x.size(0)):
        out[i] = y[i].cos() + x[i]
        y[i] = y[i] * x[i]
    return out


def scale_reference(y, x):
    out = y.clone().cos() + x
    y.copy_(y.clone() * x)
    return out


def scaling(function):
    def run(y, x):
        y = torch.cat([y, y])
        return function(y[2 : 2 + len(x)], x), y

    return run


def thinned(x: Tensor) -> Tensor:
    out = torch.empty_like(x)
    for i in hl.tile(x.size(0)):
        out[i] = x[i] * torch.rand_like(x[i])
    return out


def selectively(policy):
    contexts = functools.partial(create_selective_checkpoint_contexts, lambda *_, **__: policy)
    return functools.partial(checkpoint, use_reentrant=False, context_fn=contexts)


def with_copying_hooks(function, *args):
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        return function(*args)


def counting_flops(function, *args):
    with FlopCounterMode(display=False):
        return function(*args)


CHECKPOINTS = {
    "checkpoint": functools.partial(checkpoint, use_reentrant=False),
    "recomputing": selectively(CheckpointPolicy.PREFER_RECOMPUTE),
    "saving": selectively(CheckpointPolicy.MUST_SAVE),
}
WRAPPERS = {
    "plain": lambda function, *args: function(*args),
    "hooks": with_copying_hooks,
    "mode": counting_flops,
    **CHECKPOINTS,
}


@pytest.fixture
def forward_passes(monkeypatch):
    runs, record = [], Passes.record
    monkeypatch.setattr(Passes, "record", lambda *args: runs.append(1) or record(*args))
    return runs


@each_kind
@pytest.mark.parametrize("wrapper", WRAPPERS.values(), ids=WRAPPERS)
def test_in_eager_mode(device, make, wrapper):
    function = functools.partial(wrapper, make(project))
    for _ in range(2):
        check_gradients(function, project_reference, *operands(device))


@each_kind
def test_a_reentrant_checkpoint(device, make):
    inputs = [x.requires_grad_() for x in operands(device)]
    checkpoint(make(project), *inputs, use_reentrant=True).sum().backward()
    want = torch.autograd.grad(project_reference(*inputs).sum(), inputs)
    torch.testing.assert_close(tuple(x.grad for x in inputs), want)


@pytest.mark.parametrize("wrapper", ["plain", "mode"])
def test_an_operator_has_higher_derivatives(device, wrapper):
    function = functools.partial(WRAPPERS[wrapper], register(project, static_shapes=True)[1])
    check_gradients(function, project_reference, *operands(device), order=2)


def test_a_mode_sees_the_operator(device):
    op, (x, w) = register(project)[1], operands(device)
    with FlopCounterMode(display=False) as counter:
        op(x.requires_grad_(), w)
    assert counter.get_total_flops() == 2 * 5 * 7 * 3


def test_autocast(device):
    op = register(project, autocast="lower")[1]
    x, w = (each.float().mul(0.2).requires_grad_() for each in operands(device))
    with torch.autocast(x.device.type, torch.bfloat16):
        y = op(x, w)
    assert y.dtype == torch.bfloat16
    got, want = (torch.autograd.grad(z.sum(), (x, w)) for z in (y, project_reference(x, w)))
    torch.testing.assert_close(got, want, atol=0.05, rtol=0.05)


@each_kind
@each_compiler
def test_a_graph_runs_the_forward_pass_once(device, make, compiler, forward_passes):
    def around(function):
        return lambda x, w: function(x.cos(), w.T.contiguous().T).mul_(3).exp()

    function = compiled(around(make(project)), compiler)
    for count in (1, 2):
        check_gradients(function, around(project_reference), *operands(device))
        assert len(forward_passes) == count


@each_kind
def test_dynamic_shapes_and_floats(device, make):
    kernel = make(project)
    function = compiled(lambda x, w, gain: kernel(x, w, gain), dynamic=True)
    check_gradients(function, project_reference, *operands(device, 5), 0.5)
    with torch.compiler.set_stance("fail_on_recompile"):
        check_gradients(function, project_reference, *operands(device, 9), 1.5)


@each_kind
@pytest.mark.parametrize("wrapper", CHECKPOINTS.values(), ids=CHECKPOINTS)
def test_a_checkpoint_in_a_graph(device, make, wrapper):
    kernel = make(project)
    function = compiled(lambda x, w: wrapper(lambda x, w: kernel(x, w), x, w))
    check_gradients(function, project_reference, *operands(device))


@each_kind
def test_hooks_around_a_graph(device, make):
    kernel = make(project)
    function = functools.partial(with_copying_hooks, compiled(lambda x, w: kernel(x, w)))
    check_gradients(function, project_reference, *operands(device))


@each_kind
@pytest.mark.parametrize("compiler", [None, "eager", "aot_eager", "inductor"])
def test_a_write_to_an_argument(device, make, compiler):
    inputs = reals(device, 2, 6, dtype=torch.float32)  # Inductor cannot scatter slices of doubles.
    function = scaling(make(scale_))
    function = compiled(function, compiler) if compiler else function
    check_gradients(function, scaling(scale_reference), *inputs, tolerance=1e-5)


def tracking(x: Tensor, mean: Tensor, last: Tensor) -> Tensor:
    out, seen = torch.empty_like(x), last.detach()
    for i in hl.tile(x.size(0)):
        out[i] = x[i] * x[i]
        mean[i] = (mean[i] + x[i].detach()) / 2
        seen[i] = x[i]
    return out


@each_kind
def test_running_statistics_get_no_history_in_a_graph(device, make):
    kernel, (x, mean, last) = make(tracking), (reals(device, 6) for _ in range(3))
    function, want = compiled(lambda *xs: kernel(*xs)), mean.clone()
    for _ in range(2):
        y = function(x.requires_grad_(), mean, last.requires_grad_())
        want = (want + x.detach()) / 2
        torch.testing.assert_close(
            (torch.autograd.grad(y.sum(), x)[0], mean, last), (2 * x, want, x)
        )
        assert not mean.requires_grad and last.is_leaf


@each_kind
def test_lists_of_results_under_a_transform_in_a_graph(device, make):
    def both(x: Tensor, gain: float) -> list[Tensor]:
        sines, squares = torch.empty_like(x), torch.empty_like(x)
        for i in hl.tile(x.size(0)):
            sines[i], squares[i] = x[i].sin(), x[i] * x[i] * gain
        return [sines, squares]

    kernel, x = make(both), reals(device, 6)
    slope = torch.func.grad(lambda x: torch.cat(kernel(x, 3.0)).sum())
    for function in (slope, compiled(slope)):
        torch.testing.assert_close(function(x), x.cos() + 6 * x)


@each_kind
def test_a_write_to_an_input_of_the_graph(device, make):
    def run(function):
        return lambda y, x: (function(z := y * 2, x), z)

    kernel = make(scale_)
    function = compiled(lambda y, x: kernel(y, x))
    check_gradients(run(function), run(scale_reference), *reals(device, 2, 6))


@each_kind
@pytest.mark.parametrize("way", ["plain", "mode", "eager", "aot_eager"])
@pytest.mark.parametrize("needs_both", [False, True])
def test_a_captured_parameter(device, make, way, needs_both):
    layer = types.SimpleNamespace(gain=torch.nn.Parameter(reals(device, 6)))
    layer.gain.register_hook(lambda gradient: gradient * 2)

    def gained(x: Tensor) -> Tensor:
        out = torch.empty_like(x)
        for i in hl.tile(x.size(0)):
            out[i] = (x[i] * layer.gain[i]).sin()
        return out

    kernel, x = make(gained), reals(device, 6).requires_grad_(needs_both)
    y = WRAPPERS[way](kernel, x) if way in WRAPPERS else compiled(lambda x: kernel(x), way)(x)
    leaves = [layer.gain, x][: 1 + needs_both]
    got, want = (torch.autograd.grad(z.sum(), leaves) for z in (y, (x * layer.gain).sin()))
    torch.testing.assert_close(got, want)


@each_kind
@pytest.mark.parametrize("wrapper", ["plain", "checkpoint"])
def test_a_graph_replays_random_numbers(device, make, wrapper):
    kernel, wrap, x = make(thinned), WRAPPERS[wrapper], reals(device, 33).requires_grad_()
    first, second = compiled(lambda x: [wrap(lambda x: kernel(x), x) for _ in range(2)])(x)
    assert not torch.equal(first, second)
    torch.testing.assert_close(
        torch.autograd.grad((first + second).sum(), x)[0] * x, first + second
    )


@each_kind
def test_host_code_that_runs_in_python(device, make):
    def after_a_sort(x: Tensor) -> Tensor:
        out, values = torch.empty_like(x), x.sort().values.exp()
        for i in hl.tile(x.size(0)):
            out[i] = values[i] * x[i]
        return out

    kernel = make(after_a_sort)
    function = compiled(lambda x: kernel(x))
    check_gradients(function, lambda x: x.sort().values.exp() * x, reals(device, 6))


def test_a_graph_keeps_what_the_forward_pass_saw(device):
    state = types.SimpleNamespace(gain=2.0)

    def gained(x: Tensor) -> Tensor:
        out = torch.empty_like(x)
        for i in hl.tile(x.size(0)):
            out[i] = x[i] * state.gain
        return out

    op, x = register(gained)[1], reals(device, 4).requires_grad_()
    y, again = compiled(lambda x: op(x))(x), counting_flops(op, x)
    state.gain = 3.0
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [2] * 4
    with pytest.raises(exc.UnsupportedOperation, match="changed since the forward pass"):
        again.sum().backward()


def loss_of(function):
    return lambda *xs: function(*xs).square().sum()


TRANSFORMS = {
    "grad": lambda f: torch.func.grad(loss_of(f), (0, 1)),
    "vjp": lambda f: lambda x, w: torch.func.vjp(f, x, w)[1](x[:, :3]),
    "jacrev": lambda f: torch.func.jacrev(f, (0, 1)),
    "grad_of_grad": lambda f: torch.func.grad(loss_of(torch.func.grad(loss_of(f))), (0, 1)),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_a_transform(device, transform):
    inputs = operands(device)
    for function in (tt.kernel(project), register(project, static_shapes=True)[1]):
        got, want = (transform(f)(*inputs) for f in (function, project_reference))
        torch.testing.assert_close(got, want)


def test_a_search_under_a_transform(device):
    configs = [tt.Config(block_sizes=[size] * 3) for size in (16, 32)]
    inputs, kernel = operands(device), tt.kernel(project, configs=configs)
    got, want = (TRANSFORMS["grad"](f)(*inputs) for f in (kernel, project_reference))
    torch.testing.assert_close(got, want)


def test_hooks_may_change_the_strides_of_what_is_saved(device):
    def function(*inputs):
        with torch.autograd.graph.saved_tensors_hooks(Tensor.contiguous, lambda x: x):
            return kernel(*inputs)

    kernel = tt.kernel(project, static_shapes=False)
    check_gradients(
        function, project_reference, reals(device, 7, 5).T, reals(device, 3).expand(7, 3)
    )


@pytest.mark.skipif(python_tensors() is None, reason="needs PyTorch's internals")
def test_a_backward_pass_takes_the_shortcut(device):
    inputs = [x.requires_grad_() for x in operands(device)]
    y = tt.kernel(project)(*inputs)
    backward = functools.partial(torch.autograd.grad, y, inputs, y.detach(), retain_graph=True)
    files = [python_files_of(lambda: backward()) for _ in range(3)][-1]
    assert not any(file.endswith("runner.py") for file in files)


def test_a_first_call_that_needs_a_gradient_compiles_only_what_it_runs(device):
    kernel, (x, w) = tt.kernel(project), operands(device)
    y = kernel(x.clone().requires_grad_(), w)
    before = kernel._runner.binaries.compilations
    torch.testing.assert_close(kernel(x, w), y)
    assert kernel._runner.binaries.compilations > before


@each_kind
def test_a_transform_in_a_graph(device, make):
    kernel, inputs, transform = make(project), operands(device), TRANSFORMS["grad"]
    got = compiled(transform(lambda x, w: kernel(x, w)))(*inputs)
    torch.testing.assert_close(got, transform(project_reference)(*inputs))


@pytest.mark.parametrize("size", [0, 3])
def test_vmap_of_grad(device, size):
    inputs = reals(device, size, 5, 7), reals(device, 7, 3)
    got, want = (
        torch.vmap(TRANSFORMS["grad"](f), (0, None))(*inputs)
        for f in (register(project)[1], project_reference)
    )
    torch.testing.assert_close(got, want)


def test_vmap_of_grad_with_a_write(device):
    def per_sample(function):
        return torch.vmap(TRANSFORMS["grad"](lambda *xs: torch.cat(scaling(function)(*xs))))

    inputs = reals(device, 2, 3, 6)
    got, want = (per_sample(f)(*inputs) for f in (register(scale_)[1], scale_reference))
    torch.testing.assert_close(got, want)


def test_a_gradient_through_vmap(device):
    ours, theirs = (torch.vmap(f, (0, None)) for f in (register(project)[1], project_reference))
    check_gradients(ours, theirs, reals(device, 3, 5, 7), reals(device, 7, 3))


def test_vmap_does_not_draw_other_numbers_for_the_gradient(device):
    slope = torch.func.grad(lambda x: op(x).sum())
    op, x = register(thinned)[1], reals(device, 2, 4)
    with pytest.raises(exc.UnsupportedOperation, match="random numbers"):
        torch.vmap(slope, randomness="different")(x)


def test_an_exported_program_holds_the_operator_and_trains(device):
    op, (x, w) = register(project)[1], operands(device)

    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.w = torch.nn.Parameter(w)

        def forward(self, x):
            return op(x, self.w)

    program = torch.export.export(Layer(), (x,)).run_decompositions()
    assert [node.target for node in program.graph.nodes if node.op == "call_function"] == [op]
    check_gradients(program.module(), lambda x: project_reference(x, w), x)


@each_kind
def test_make_fx_traces_the_backward_pass(device, make):
    def slopes(function):
        return lambda x, w: torch.autograd.grad(function(x, w).sum(), (x, w))

    inputs, others = ([x.requires_grad_() for x in operands(device)] for _ in range(2))
    graph = make_fx(slopes(make(project)), tracing_mode="fake")(*inputs)
    torch.testing.assert_close(graph(*others), slopes(project_reference)(*others))


def test_meta_tensors_get_gradients():
    x, w = (each.requires_grad_() for each in operands("meta"))
    register(project)[1](x, w).sum().backward()
    assert (x.grad.shape, w.grad.shape) == (x.shape, w.shape)


def test_a_result_with_no_derivative_raises_only_if_it_is_used(device):
    @tt.kernel
    def with_peaks(x):
        out, peaks = torch.empty_like(x), torch.zeros_like(x)
        for i in hl.tile(x.size(0)):
            out[i] = x[i] * x[i]
            hl.atomic_max(peaks, [i], x[i])
        return out, peaks

    function, x = compiled(lambda x: with_peaks(x)), reals(device, 7, dtype=torch.float32)
    check_gradients(lambda x: function(x)[0], torch.square, x, tolerance=1e-6)
    with pytest.raises(exc.UnsupportedOperation, match=r"no (gradient|derivative)"):
        function(x.requires_grad_())[1].sum().backward()


def test_a_graph_frees_what_it_kept(device, monkeypatch):
    def release(tape, holders):
        tapes.append(weakref.ref(tape))
        original(tape, holders)

    tapes, original, op = [], Tape.release, register(project)[1]
    monkeypatch.setattr(Tape, "release", release)
    y = compiled(lambda x, w: op(x, w))(*(x.requires_grad_() for x in operands(device)))
    gc.disable()
    try:
        assert tapes[0]() is not None
        y.sum().backward()
        assert tapes[0]() is None
    finally:
        gc.enable()


@each_kind
def test_a_graph_may_reuse_the_memory_of_arguments_and_results(device, make):
    def decayed(x: Tensor) -> Tensor:
        out, flat = torch.empty_like(x), x.view(-1)
        values = out.view(-1)
        for i in hl.tile(flat.size(0)):
            values[i] = flat[i].tanh()
        for i in hl.tile(x.size(0)):
            out[i, :] = out[i, :] * out[i, :].sum(1, keepdim=True)
        return out

    def chain(function):
        def run(x):
            for _ in range(3):
                x = checkpoint(lambda x: function(x * 0.5) + 1, x, use_reentrant=False)
                x = function(x * 0.5) + 1
            return x

        return run

    function = compiled(chain(make(decayed)), "inductor")
    reference = chain(lambda x: x.tanh() * x.tanh().sum(1, keepdim=True))
    check_gradients(function, reference, reals(device, 4, 3))
