"""Bundles that hold derived passes, so that their operators train."""

import itertools
import subprocess
import sys

import pytest
import torch
from torch import Tensor
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import torch_tile as tt
import torch_tile.language as hl
from gradient_testing import check_gradients, reals
from op_testing import deterministic
from torch_tile import exc

pytestmark = pytest.mark.filterwarnings("ignore::torch_tile.exc.TensorOperationInWrapper")
_spaces = (f"trained{i}" for i in itertools.count())


def operator(static_shapes=False, **options):
    def decorate(function):
        kernel = tt.kernel(function, static_shapes=static_shapes)
        return tt.register_op(kernel, namespace=next(_spaces), **options)

    return decorate


def norm(x: Tensor, weight: Tensor, eps: float = 0.5, *, shift: int = 0) -> Tensor:
    out = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        total = hl.zeros([rows], x.dtype)
        for columns in hl.tile(x.size(1)):
            total += x[rows, columns].square().sum(1)
        scale = (total + eps).rsqrt()
        for columns in hl.tile(x.size(1)):
            out[rows, columns] = (x[rows, columns] + shift) * scale[:, None] * weight[None, columns]
    return out


def norm_reference(x, weight, eps=0.5, shift=0):
    return (x + shift) * (x.square().sum(1, keepdim=True) + eps).rsqrt() * weight


dynamic_norm, static_norm = operator()(norm), operator(static_shapes=True)(norm)


def inputs(rows=64, columns=32, device="cpu"):
    return reals(device, rows, columns), reals(device, columns)


@pytest.fixture
def shipped(tmp_path):
    def ship(kernel, examples, targets=("cpu",)):
        tt.export(tmp_path / "one.bundle", {kernel: examples}, targets=targets, gradients=True)
        (loaded,) = tt.load(tmp_path / "one.bundle", namespace=next(_spaces)).values()
        return loaded

    return ship


@pytest.fixture(scope="module")
def norm_bundle(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundles") / "norm.bundle"
    tt.export(path, {dynamic_norm: [inputs(device="meta")]}, targets=["cpu"], gradients=True)
    return path


@pytest.fixture(scope="module")
def loaded_norm(norm_bundle):
    return tt.load(norm_bundle, namespace=next(_spaces))["norm"]


@pytest.mark.modes("cpu", "sim", "cuda")
def test_a_loaded_operator_trains(shipped, mode, backend, device):
    target = tt._C.device_target(0).name if mode == "cuda" else backend
    loaded = shipped(static_norm, [inputs(device="meta")], [target])
    for needs in ([0, 1], [0], [1]):
        check_gradients(loaded, norm_reference, *inputs(device=device), 0.25, needs=needs)


def test_another_process_compiles_nothing(norm_bundle):
    script = f"""
import torch, torch_tile as tt
tt._C.compile_binary = tt._C.Derivative = tt._C.HostTracer = None
norm = tt.load({str(norm_bundle)!r})["norm"]
x, weight = (torch.randn(shape).double().requires_grad_() for shape in [(9, 7), 7])
print(torch.autograd.gradcheck(norm, (x, weight), check_undefined_grad=False))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "True\n", done.stderr


@pytest.mark.parametrize(
    "shape", [(64, 32), (60, 30), (1000, 333), (3, 5), (1, 8), (0, 8)], ids=str
)
def test_dynamic_sizes(loaded_norm, shape):
    check_gradients(loaded_norm, norm_reference, *inputs(*shape))


def test_numbers_and_unaligned_arguments(loaded_norm):
    x, weight = reals("cpu", 64 * 32 + 1)[1:].view(64, 32), reals("cpu", 33)[1:]
    ours, theirs = (lambda *xs, f=f: f(*xs, 3.0, shift=2) for f in (loaded_norm, norm_reference))
    check_gradients(ours, theirs, x, weight)


@pytest.mark.parametrize(
    "cotangent",
    [
        lambda y: y.new_ones([]).expand(y.shape),
        lambda y: reals("cpu", *y.shape[::-1]).T,
        lambda y: reals("cpu", y.numel() + 1)[1:].view(y.shape),
    ],
    ids=["expanded", "transposed", "unaligned"],
)
def test_any_layout_of_a_cotangent(loaded_norm, cotangent):
    check_gradients(loaded_norm, norm_reference, *inputs(), cotangent=cotangent)


def test_deterministic_algorithms(loaded_norm):
    with deterministic():
        check_gradients(loaded_norm, norm_reference, *inputs())


def test_checkpointing(loaded_norm):
    def ours(*args):
        return checkpoint(loaded_norm, *args, use_reentrant=False)

    check_gradients(ours, norm_reference, *inputs())


@pytest.mark.parametrize("dynamic", [False, True])
def test_under_torch_compile(loaded_norm, dynamic):
    compiled = torch.compile(
        lambda *xs: loaded_norm(*xs).sin(), backend="aot_eager", fullgraph=True, dynamic=dynamic
    )
    for rows in (64, 7):
        check_gradients(compiled, lambda *xs: norm_reference(*xs).sin(), *inputs(rows))


def test_meta_tensors(loaded_norm):
    x, weight = inputs(device="meta")
    loaded_norm(x.requires_grad_(), weight).sum().backward()
    assert x.grad.shape == x.shape


def test_an_example_that_only_the_backward_pass_tells_apart(shipped):
    x, weight = inputs()
    gaps = reals("cpu", 64, 64)[:, :32]

    @operator()
    def scaled(x: Tensor, weight: Tensor) -> Tensor:
        out = x.new_empty(x.shape)
        for rows, columns in hl.tile(x.shape):
            out[rows, columns] = x[rows, columns].sin() * weight[None, columns]
        return out

    out = shipped(scaled, [(x, weight)])(gaps.detach().requires_grad_(), weight)
    with pytest.raises(exc.NotExported, match="The backward pass of this call of scaled"):
        out.sum().backward()
    loaded = shipped(scaled, [(x, weight), (gaps, weight)])
    for each in (x, gaps):
        check_gradients(loaded, lambda x, weight: x.sin() * weight, each, weight)


def test_the_guards_of_the_host_code_hold(shipped):
    @operator()
    def branching(x: Tensor, count: int, name: str = "sin") -> Tensor:
        out = torch.empty_like(x)
        is_large = count > 10
        if is_large:
            x = x * 2
        for t in hl.tile(x.size(0)):
            out[t] = x[t].sin() if name == "sin" else x[t].exp()
        return out

    x = reals("cpu", 100)
    loaded = shipped(branching, [(x, 1), (x, 20), (x, 1, "exp")])
    check_gradients(loaded, lambda x, _: x.sin(), x, 5)
    check_gradients(loaded, lambda x, _: (2 * x).sin(), x, 11)
    check_gradients(loaded, lambda x, *_: x.exp(), x, 5, "exp")
    with pytest.raises(exc.NotExported, match="count"):
        loaded(x.requires_grad_(), 11, "exp")


def test_a_loop_that_the_host_repeats(shipped):
    @operator(static_shapes=True)
    def iterated(x: Tensor, count: int) -> Tensor:
        for _ in range(count):
            out = torch.empty_like(x)
            for t in hl.tile(x.size(0)):
                out[t] = x[t].sin()
            x = out
        return x

    x = reals("cpu", 100)
    loaded = shipped(iterated, [(x, 3)])
    check_gradients(loaded, lambda x, _: x.sin().sin().sin(), x, 3)
    with pytest.raises(exc.NotExported):
        loaded(x.requires_grad_(), 2)


def test_lists_optional_tensors_and_results_of_each_kind(shipped):
    @operator()
    def mixed(xs: list[Tensor], bias: Tensor | None) -> tuple[Tensor, Tensor | None, list[Tensor]]:
        a, b = xs
        out, other = torch.empty_like(a), torch.empty_like(a)
        signs = torch.empty_like(a, dtype=torch.bool)
        for t in hl.tile(a.size(0)):
            out[t] = a[t] * b[t] if bias is None else a[t] * b[t] + bias[t]
            other[t], signs[t] = b[t].exp(), a[t] > 0
        return out, None, [signs, other]

    a, b, bias = (x.clone() for x in reals("cpu", 3, 50))
    loaded = shipped(mixed, [([a, b], None), ([a, b], bias)])
    check_gradients(lambda a, b: loaded([a, b], None)[0], torch.mul, a, b)
    check_gradients(lambda a, b, c: loaded([a, b], c)[0], lambda a, b, c: a * b + c, a, b, bias)
    _, nothing, (signs, other) = loaded([a, b.requires_grad_()], None)
    assert nothing is None and torch.equal(signs, a > 0)
    assert_close(torch.autograd.grad(other.sum(), b)[0], b.exp())


def test_a_result_that_views_a_kept_buffer_may_be_updated(shipped):
    @operator(static_shapes=True)
    def twice(x: Tensor) -> tuple[Tensor, Tensor]:
        first, second = torch.empty_like(x), torch.empty_like(x)
        for t in hl.tile(x.size(0)):
            first[t] = x[t].sin()
        hl.barrier()
        for t in hl.tile(x.size(0)):
            second[t] = first[t].sin()
        return first[1:], second

    def ours(x):
        first, second = loaded(x)
        return first.mul_(2), second

    x = reals("cpu", 100)
    loaded = shipped(twice, [(x,)])
    check_gradients(ours, lambda x: (2 * x.sin()[1:], x.sin().sin()), x)


def test_random_numbers_are_replayed(shipped):
    @operator()
    def noisy(x: Tensor) -> Tensor:
        out = torch.empty_like(x)
        for t in hl.tile(x.size(0)):
            out[t] = x[t] * torch.rand_like(x[t])
        return out

    x = (torch.rand(100) + 1).requires_grad_()
    loaded = shipped(noisy, [(x,)])
    outs = [loaded(x) for _ in range(2)]
    assert not torch.equal(*outs)
    for out in outs:
        assert_close(torch.autograd.grad(out.sum(), x)[0], out / x)


def test_only_the_gradients_that_an_example_requires(shipped):
    x, weight = inputs()
    loaded = shipped(static_norm, [(x, weight.requires_grad_())])
    check_gradients(loaded, norm_reference, x, weight, needs=[1])
    with pytest.raises(exc.NotExported, match="requires a gradient that was not exported"):
        loaded(x.requires_grad_(), weight)


def test_no_second_derivative(loaded_norm):
    x, weight = inputs()
    with pytest.raises(exc.UnsupportedOperation, match="no second derivative"):
        torch.autograd.grad(loaded_norm(x.requires_grad_(), weight).sum(), x, create_graph=True)


def test_several_targets(shipped):
    loaded = shipped(static_norm, [inputs()], ["sim:sm_90a", "cpu"])
    check_gradients(loaded, norm_reference, *inputs())
    with pytest.raises(Exception, match="only one target"):
        torch.compile(loaded, backend="aot_eager")(*(x.requires_grad_() for x in inputs()))


def test_a_list_says_which_operators_train(tmp_path):
    @operator()
    def step(x: Tensor, change: Tensor) -> None:
        for t in hl.tile(x.size(0)):
            x[t] -= change[t]

    path, (x, weight) = tmp_path / "two.bundle", inputs()
    examples = {static_norm: [(x, weight)], step: [(weight, weight.clone())]}
    with pytest.raises(exc.UnsupportedOperation, match="step cannot be exported, since it writes"):
        tt.export(path, examples, targets=["cpu"], gradients=True)
    with pytest.raises(exc.InvalidAPIUsage, match="has norm, but no example"):
        tt.export(path, examples, targets=["cpu"], gradients=[dynamic_norm])
    tt.export(path, examples, targets=["cpu"], gradients=[static_norm])
    loaded = tt.load(path, namespace=next(_spaces))
    assert list(loaded) == ["norm", "step"]
    check_gradients(loaded["norm"], norm_reference, x, weight)


def test_a_given_gradient_is_not_replaced(shipped):
    straight = operator(backward=lambda ctx, gradient: (gradient, None))(norm)
    with pytest.raises(exc.UnsupportedOperation, match="Python code that was given"):
        shipped(straight, [inputs()])
