"""A compiled function gives what it gives in eager mode, whatever its kernels share or write."""

import contextlib
from typing import NamedTuple

import pytest
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

import torch_tile as tt
import torch_tile.language as hl
import torch_tile.ops
from compile_testing import assert_as_eager, compiled, each_compiler, each_kind
from op_testing import assert_exact, on_hardware, whole
from register_testing import register
from torch_tile import exc

pytestmark = [
    on_hardware,
    pytest.mark.filterwarnings("ignore::torch_tile.exc.TensorOperationInWrapper"),
]


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def bump_and_read(target: Tensor, source: Tensor) -> Tensor:
    out = torch.empty_like(source)
    for i in hl.tile(target.size(0)):
        target[i] = target[i] + 1
    hl.barrier()
    for i in hl.tile(source.size(0)):
        out[i] = source[i]
    return out


def bump_both(first: Tensor, second: Tensor) -> None:
    for i in hl.tile(first.size(0)):
        first[i] = first[i] + 1
    hl.barrier()
    for i in hl.tile(second.size(0)):
        second[i] = second[i] * 2


def pairs_of_views(y):
    """Of a vector of eight."""
    return [
        (y, y),
        (y, y.view(2, 4).flatten()),
        (y.view(8), y),
        (y[1:], y[:-1]),
        (y[:4], y[4:]),
        (y[::2], y[1::2]),
        (y[2:5], y.detach()),
        (y, y.view(torch.int32)[1:]),
    ]


@pytest.mark.matrix
@each_kind
@each_compiler
@pytest.mark.parametrize("body", [bump_and_read, bump_both])
def test_arguments_that_overlap(device, make, compiler, body):
    def step(x):
        results = []
        for index in range(8):
            for y in (x * 3, x):
                results += [kernel(*pairs_of_views(y)[index]), y - 1]
        return results

    kernel = make(body)
    assert_as_eager(step, compiler, whole(device, 8))


@each_kind
@pytest.mark.parametrize("context", [contextlib.nullcontext, torch.inference_mode])
def test_overlap_follows_dynamic_sizes(device, make, context):
    def step(x):
        y = x * 3
        return kernel(y[1:], y[: x.size(0) // 2]), y

    kernel = make(bump_and_read)
    traced = compiled(step, dynamic=True)
    for size, stance in [(8, "default"), (13, "fail_on_recompile")]:
        with context(), torch.compiler.set_stance(stance):
            assert_exact(traced(whole(device, size)), step(whole(device, size)))


@each_kind
def test_a_copy_stays_apart_from_the_written_tensor(device, make):
    def step(x):
        y = x + 1
        copies = x.clone(), x[1:].clone(), x.repeat(1), y.clone()
        return kernel(x, copies[0]), kernel(x, x[1:].clone()), kernel(y, copies[3]), y, copies[2]

    kernel = make(bump_and_read)
    assert_as_eager(step, "inductor", whole(device, 8))
    assert_as_eager(lambda x: kernel(x, x.clone()), "inductor", whole(device, 8))


# ---- Results ----


@each_compiler
def test_a_returned_view_stays_a_view(device, compiler):
    @tt.kernel
    def bump(x):
        out = torch.empty_like(x)
        for tile in hl.tile(x.size()):
            x[tile] = x[tile] + 1
            out[tile] = x[tile]
        return x[: x.size(0) // 2].t()[1], x.unbind(1)[2], out.view(-1)[1:], out

    def step(x, other):
        y = other * 2
        for each in (x[1:], y):
            *views, out = bump(each)
            for view in views:
                view.mul_(10)
        return y, out

    assert_as_eager(step, compiler, whole(device, 7, 4), whole(device, 5, 3))


def test_a_returned_view_follows_dynamic_sizes(device):
    @tt.kernel
    def bump(x, extra):
        for i in hl.tile(x.size(0)):
            x[i] = x[i] + 1
        return x[: x.size(0) // 2 + extra]

    traced = compiled(lambda x, extra: bump(x * 2, extra) + 1, dynamic=True)
    for size, extra, stance in [(9, 2, "default"), (14, 3, "fail_on_recompile")]:
        with torch.compiler.set_stance(stance):
            x = whole(device, size)
            assert_exact(traced(x, extra), x[: size // 2 + extra] * 2 + 2)


def test_a_registered_kernel_returns_views_as_it_does_in_eager_mode(device):
    def bump(x: Tensor) -> Tensor:
        for i in hl.tile(x.size(0)):
            x[i] = x[i] + 1
        return x[:2]

    for function in register(bump):  # The operator copies its result, and the kernel does not.
        assert_as_eager(lambda x, f=function: f(x).mul_(10), "aot_eager", whole(device, 4))


def test_what_no_graph_can_hold_runs_between_graphs(device):
    @tt.kernel
    def halves(x, state):
        out = torch.empty_like(x)
        if state is not None:
            state["out"] = out
        for i in hl.tile(x.size(0)):
            out[i] = x[i]
        return (out[1:], out[:-1]) if state is None else None

    def step(x):
        state = {}
        halves(x + 1, state)
        first, second = halves(x, None)
        first.add_(1)
        return state["out"], second

    x = whole(device, 4)
    assert_exact(torch.compile(step, backend="aot_eager")(x), step(x))
    with pytest.raises(Exception, match="halves with a list or a dict that it changes"):
        compiled(lambda x: halves(x, {}))(x)


# ---- Writes ----


class Pair(NamedTuple):
    first: Tensor
    second: Tensor


@each_compiler
def test_writes_that_only_a_trace_finds(device, compiler):
    @tt.kernel
    def bump(parts, named, pair, put, hidden):
        alias = {"flat": lambda: hidden}["flat"].__call__()
        for i in hl.tile(parts[0].size(0)):
            for k in hl.static_range(len(parts)):
                parts[k][i] = parts[k][i] + 1
            named["a"][0][i] = 2.0
            hl.atomic_add(pair.first, [i], pair.second[i])
            put(i)
            alias[i] = 5.0

    def step(a, b, c, d, e, f, weight):
        pair = Pair(d, weight.expand(4))
        bump([a, b], {"a": (c,)}, pair, lambda i: hl.store(e, [i], 4.0), f)
        return a + b + c + d + e + f

    inputs = [whole(device, 4, seed=seed) for seed in range(6)]
    assert_as_eager(step, compiler, *inputs, torch.ones(1, device=device))


def test_an_operator_may_write_through_a_list(device):
    def put(target, i):
        target[i] = 3.0

    def bump(a: Tensor, b: Tensor, c: Tensor, d: Tensor, read: Tensor) -> None:
        parts, named, others = [a, b], {"c": c}, [d]
        for i in hl.tile(a.size(0)):
            for k in hl.static_range(2):
                parts[k][i] += read[i]
            chosen = named["c"]
            chosen[i] = 2.0
            put(others[len(others) - 1], i)

    op = register(bump)[1]
    assert [each.is_write for each in op._schema.arguments] == [True] * 4 + [False]
    assert_as_eager(lambda *x: op(*x), "aot_eager", *(whole(device, 4, seed=i) for i in range(5)))


# ---- Assertions, prints and random numbers ----


def only_checks(x: Tensor, y: Tensor) -> None:
    for i in hl.tile(x.size(0)):
        hl.device_assert(x[i] > 0, "positive")


def checks_and_returns(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    out = torch.empty_like(x)
    for i in hl.tile(x.size(0)):
        hl.device_assert(x[i] > 0, "positive")
        out[i] = x[i]
    return out, torch.empty_like(x)


def checks_and_writes(x: Tensor, y: Tensor) -> None:
    for i in hl.tile(x.size(0)):
        hl.device_assert(x[i] > 0, "positive")
        y[i] = x[i]


@pytest.mark.matrix
@pytest.mark.modes("cpu")
@each_kind
@each_compiler
@pytest.mark.parametrize("body", [only_checks, checks_and_returns, checks_and_writes])
@pytest.mark.parametrize("is_training", [False, True])
def test_an_assertion_is_never_dead_code(device, make, compiler, body, is_training):
    def step(x):
        kernel(x.detach(), torch.zeros(4))
        return x.sin()

    kernel, traced = make(body), compiled(step, compiler)
    traced(torch.ones(4, requires_grad=is_training))
    with pytest.raises(RuntimeError, match="positive"):
        traced(torch.zeros(4, requires_grad=is_training))


@pytest.mark.modes("cpu")
@each_kind
@pytest.mark.parametrize("body", [only_checks, checks_and_returns])
@pytest.mark.parametrize("region", ["checkpoint", "function", "backward"])
def test_an_assertion_holds_in_a_subgraph(device, make, body, region):
    def checked(x):
        kernel(x.detach(), x.detach())
        return x * 2

    class Checked(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return checked(x) if region == "function" else x * 2

        @staticmethod
        def backward(ctx, grad):
            return grad * (checked(*ctx.saved_tensors) if region == "backward" else 2)

    def step(x):
        if region == "checkpoint":
            return checkpoint(checked, x, use_reentrant=False)
        return Checked.apply(x)

    kernel, traced = make(body), compiled(step)
    traced(torch.ones(4, requires_grad=True)).sum().backward()
    with pytest.raises(RuntimeError, match="positive"):
        traced(torch.zeros(4, requires_grad=True)).sum().backward()


@pytest.mark.modes("cpu")
@each_kind
@each_compiler
def test_prints_come_once_and_in_order(device, make, compiler, capfd):
    def show(x: Tensor, label: str) -> Tensor:
        print("host", label)
        out = torch.empty_like(x)
        for i in hl.grid(1):
            print(label, x[i])
            out[i] = x[i]
        return out

    def show_into(x: Tensor, out: Tensor) -> None:
        for i in hl.grid(1):
            print("into", x[i])
            out[i] = x[i]

    def step(w):
        x = w.detach()
        kernel(x, "unused")
        late, early = kernel(x, "late"), kernel(x, "early")
        into(x, torch.zeros(1))
        into(x, torch.zeros(1))
        return w * w * early * kernel(x, "early") * late

    kernel, into, w = make(show), make(show_into), torch.ones(1, requires_grad=True)
    step(w)
    capfd.readouterr()
    printed = []
    for function in (step, compiled(step, compiler)):
        function(w).sum().backward()
        printed.append(capfd.readouterr().out)
    assert printed[0].count("\n") == 10 and printed[1] == printed[0]


@each_kind
def test_random_writes_are_not_merged(device, make):
    def fill(out: Tensor) -> None:
        for i in hl.tile(out.size(0)):
            out[i] = torch.rand_like(out[i])

    def step(w):
        a, b = torch.zeros(64, device=device), torch.zeros(64, device=device)
        kernel(a)
        kernel(b)
        return w * (a - b)

    kernel, w = make(fill), torch.ones(64, device=device, requires_grad=True)
    assert compiled(step, "aot_eager_decomp_partition")(w).any()


# ---- Gradients of plain kernels ----


def add(x, y):
    out = torch.empty_like(x)
    for i in hl.tile(x.size(0)):
        out[i] = x[i] + y[i]
    return out


def copy_into(x, out):
    for i in hl.tile(x.size(0)):
        out[i] = x[i]


@pytest.mark.parametrize("compiler", ["eager", "aot_eager", "inductor"])
def test_a_plain_kernel_has_the_gradient_of_eager_mode(device, compiler):
    added, copied = tt.kernel(add), tt.kernel(copy_into)
    w = torch.ones(4, device=device, requires_grad=True)

    @tt.kernel
    def weighed(x):
        out = torch.empty_like(x)
        for i in hl.tile(x.size(0)):
            out[i] = x[i] * w[i]
        return out

    def overwritten(w):
        y = w * 2
        copied(w.detach()[1:], y[1:])
        return y

    def filled(w):
        y = torch.zeros_like(w)
        copied(w, y)
        return y + w

    steps = [lambda w: added(w, w) + w, overwritten, filled, lambda w: weighed(w.detach()) + w]
    steps.append(lambda w: checkpoint(lambda x: added(x, x), w, use_reentrant=False))
    for step in steps:
        results = compiled(step, compiler)(w), step(w)
        assert_exact(*(x.detach() for x in results))
        assert_exact(*(torch.autograd.grad(x.sum(), w) for x in results))


@each_compiler
def test_a_plain_kernel_that_the_loss_does_not_need_trains(device, compiler):
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return added(x, x)

        @staticmethod
        def backward(ctx, grad):
            return added(grad, grad)

    added, w = tt.kernel(add), torch.ones(4, device=device, requires_grad=True)
    loss, metric = compiled(lambda w: (Double.apply(w).sum(), added(w, w)), compiler)(w)
    loss.backward()
    assert w.grad.tolist() == metric.tolist() == [2] * 4


# ---- Arguments with no data ----


@pytest.mark.parametrize("wrap", [lambda f: f, compiled], ids=["eager", "compiled"])
@each_kind
def test_none_and_meta_are_refused_by_name(device, make, wrap):
    kernel, x = make(bump_and_read), torch.ones(4, device=device)
    with pytest.raises(RuntimeError, match="None for `source`"):
        wrap(lambda x: kernel(x, None))(x)
    with pytest.raises(RuntimeError, match="None for `target`"):
        wrap(lambda x: kernel(source=x, target=None))(x)
    with pytest.raises(RuntimeError, match="`source`.* is on meta"):
        wrap(lambda x, y: kernel(x, y))(x, x.to("meta"))
    with pytest.raises(RuntimeError, match="`target`.* is on meta"):
        wrap(lambda x, y: kernel(x, y))(x.to("meta"), x)
    assert wrap(lambda x, y: kernel(x, y))(x.to("meta"), x.to("meta")).is_meta


def test_the_librarys_operators_name_what_has_no_data(device):
    x = torch.ones(3, 8, device=device)
    for function in (torch.ops.tile.cross_entropy, tt.ops.cross_entropy):
        with pytest.raises(exc.InvalidAPIUsage, match="None for `labels`"):
            function(x, None)
    with pytest.raises(exc.DeviceMismatch, match="`weight`.* is on meta"):
        torch.ops.tile.rms_norm(x, torch.ones(8, device="meta"))


@pytest.mark.modes("cpu")
def test_a_loaded_operator_names_what_has_no_data(device, tmp_path):
    kernel, op = register(bump_and_read)
    x, y = torch.ones(4), torch.ones(4)
    tt.export(tmp_path / "bundle", {kernel: [(x, y)]}, targets=["cpu"])
    loaded = tt.load(tmp_path / "bundle", namespace="test_no_data")[op._opname]
    with pytest.raises(exc.InvalidAPIUsage, match="None for `source`"):
        loaded(x, None)
    with pytest.raises(exc.DeviceMismatch, match=r"`source`.* is on meta"):
        loaded(x, y.to("meta"))
    assert_as_eager(lambda x: loaded(x, x.clone()), "aot_eager", x)
