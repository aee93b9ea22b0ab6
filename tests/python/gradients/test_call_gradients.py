"""Gradients through host code, and for each kind of argument, result and cotangent."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import torch_tile as tt
import torch_tile.language as hl
from gradient_testing import check_gradients, positives, reals, table
from language_testing import kernel

pytestmark = pytest.mark.filterwarnings("ignore::torch_tile.exc.TensorOperationInWrapper")


@kernel(4)
def around(x, y, before, after):
    a, b = before(x, y)
    out = a.new_empty(a.shape)
    for t in hl.tile(a.size(0)):
        out[t] = a[t].sin() * b[t]
    return after(out, x)


def around_reference(x, y, before, after):
    a, b = before(x, y)
    return after((a.sin() * b).contiguous(), x)


@table(
    views=lambda x, y: (x.view(-1)[3:18].view(3, 5), y.T[1:4, :5]),
    overlapping=lambda x, y: (x[1:], x[:-1]),
    pieces=lambda x, y: x.chunk(2, 1),
    expand=lambda x, y: (x, y[0].expand(5, 6)),
    copies=lambda x, y: (x.T.contiguous(), y.T.reshape(-1).view(6, 5)),
    detach=lambda x, y: (x, x.detach()),
    computed=lambda x, y: (x * 2 + y, (y - y.mean()) / x.amax(1, keepdim=True)),
    joined=lambda x, y: (torch.cat([x, y]), F.pad(y, [0, 0, 2, 3], value=1.0)),
    untraceable=lambda x, y: (x[x[:, 0] > x[:, 0].min()], y[1:] * int(y.argmax())),
)
def test_host_code_before_the_loop(device, function):
    inputs = reals(device, 2, 5, 6)
    check_gradients(around, around_reference, *inputs, function, lambda out, x: out)


@table(
    views=lambda out, x: (out.T, out.view(-1)[2:9], x[0]),
    mean=lambda out, x: out.mean(),
    computed=lambda out, x: out.amax(1) * x.sum(1),
    in_place=lambda out, x: out.mul_(2).add_(x),
    untraceable=lambda out, x: out[out > 0],
)
def test_host_code_after_the_loop(device, function):
    check_gradients(around, around_reference, *reals(device, 2, 5, 6), lambda *xs: xs, function)


def test_stores_to_the_pieces_of_a_result(device):
    @kernel(4)
    def halves(x):
        out = x.new_empty(x.size(0), 2 * x.size(1))
        left, right = out.chunk(2, 1)
        for t in hl.tile(x.size(0)):
            left[t, :] = x[t, :].sin()
            right[t, :] = left[t, :] * x[t, :]
        return out, right

    def reference(x):
        return torch.cat([x.sin(), x.sin() * x], 1), x.sin() * x

    check_gradients(halves, reference, reals(device, 5, 3))


def test_captured_parameters(device):
    layer = torch.nn.Linear(7, 3, device=device, dtype=torch.float64)
    gain = torch.nn.Parameter(reals(device, 3))

    @kernel(4)
    def project(x):
        out = x.new_empty(x.size(0), 3)
        for t in hl.tile(x.size(0)):
            out[t, :] = layer(x[t, :]).tanh() * gain[None, :]
        return out

    x, cotangent, leaves = reals(device, 5, 7), reals(device, 5, 3), [*layer.parameters(), gain]
    for _ in range(2):
        got = torch.autograd.grad(project(x), leaves, cotangent)
        want = torch.autograd.grad(layer(x).tanh() * gain, leaves, cotangent)
        torch.testing.assert_close(got, want)
        with torch.no_grad():
            gain.mul_(2)


def norm_spec(x, weight, bias):
    out, scales = torch.empty_like(x), x.new_empty(x.size(0))
    places = x.new_empty(x.size(0), dtype=torch.int64)
    for rows in hl.tile(x.size(0)):
        values = x[rows, :]
        scale = values.square().sum(1).rsqrt()
        out[rows, :] = values * scale[:, None] * weight[None, :] + bias[None, :]
        scales[rows], places[rows] = scale, values.argmax(1)
    return out, scales, places


norm = kernel(4)(norm_spec)


def norm_reference(x, weight, bias):
    scales = x.square().sum(1).rsqrt()
    return x * scales[:, None] * weight + bias, scales, x.argmax(1)


def norm_inputs(device, rows=5, columns=7):
    return reals(device, rows, columns), *reals(device, 2, columns)


@pytest.mark.parametrize("needs", [[0], [1], [2], [0, 2]], ids=str)
def test_only_some_inputs_need_gradients(device, needs):
    check_gradients(norm, norm_reference, *norm_inputs(device), needs=needs)


@pytest.mark.parametrize("used", [0, 1])
def test_an_unused_result(device, used):
    inputs = norm_inputs(device)
    check_gradients(lambda *xs: norm(*xs)[used], lambda *xs: norm_reference(*xs)[used], *inputs)


def test_inputs_that_are_strided_or_expanded(device):
    x, weight, bias = reals(device, 7, 11).T[1::2], reals(device, 14)[::2], reals(device).expand(7)
    check_gradients(norm, norm_reference, x, weight, bias)


@table(
    expanded=lambda y: torch.randn_like(y[:1]).expand(y.shape),
    strided=lambda y: reals(y.device, *y.shape[::-1], 2)[..., 1].t(),
)
def test_cotangents_that_are_not_contiguous(device, function):
    check_gradients(norm, norm_reference, *norm_inputs(device), cotangent=function)


def test_dynamic_shapes(device):
    dynamic = tt.kernel(norm_spec, config=tt.Config(block_sizes=[4]), static_shapes=False)
    for shape in [(5, 7), (9, 6), (1, 3), (0, 7)]:
        check_gradients(dynamic, norm_reference, *norm_inputs(device, *shape))


def test_empty_tensors(device):
    check_gradients(norm, norm_reference, *norm_inputs(device, 0))


def test_a_backward_pass_leaves_its_cotangent_and_can_run_again(device):
    inputs, cotangent = [x.requires_grad_() for x in norm_inputs(device)], reals(device, 5, 7)
    out, kept = norm(*inputs)[0], cotangent.clone()
    first, second = (torch.autograd.grad(out, inputs, cotangent, retain_graph=True) for _ in "12")
    torch.testing.assert_close(first, second)
    assert torch.equal(cotangent, kept)


def test_a_result_may_be_updated_in_place(device):
    def doubled(function):
        return lambda *xs: function(*xs)[0].mul_(2)

    check_gradients(doubled(norm), doubled(norm_reference), *norm_inputs(device))


def test_checkpointing(device):
    def ours(*inputs):
        return checkpoint(norm, *inputs, use_reentrant=False)

    check_gradients(ours, norm_reference, *norm_inputs(device))


@pytest.mark.parametrize("order", [2, 3])
def test_higher_derivatives(device, order):
    check_gradients(norm, norm_reference, *norm_inputs(device), order=order)


def test_torch_func_grad(device):
    def loss_of(function):
        return lambda *xs: function(*xs)[0].sin().sum()

    def slope_of(function):
        return lambda *xs: torch.func.grad(loss_of(function))(*xs).square().sum()

    inputs = norm_inputs(device)
    for make in (loss_of, slope_of):
        got, want = (torch.func.grad(make(f), (0, 1, 2))(*inputs) for f in (norm, norm_reference))
        torch.testing.assert_close(got, want)


def test_torch_func_grad_of_a_loop_with_updates(device):
    @kernel(4)
    def total(x):
        out = x.new_zeros(1)
        for i in hl.grid(x.size(0)):
            acc = hl.zeros([], x.dtype)
            for t in hl.tile(x.size(1)):
                values = x[i, t].log()
                values.mul_(x[i, 0])
                acc += values.sum()
            hl.atomic_add(out, [0], acc)
        return out[0]

    x = positives(device, 3, 7)
    want = torch.func.grad(lambda x: (x.log() * x[:, :1]).sum())(x)
    torch.testing.assert_close(torch.func.grad(total)(x), want)


@table(
    seeded=lambda x, t, seed: hl.rand([t], seed),
    from_the_generator=lambda x, t, seed: torch.rand_like(x),
)
def test_random_numbers_are_replayed(device, function):
    @kernel(16)
    def dropout(x, seed: int):
        out = torch.empty_like(x)
        for t in hl.tile(x.size(0)):
            noise = function(x[t], t, seed)
            out[t] = torch.where(noise > 0.5, x[t] * noise, 0)
        return out

    x = positives(device, 61).requires_grad_()
    outs = [dropout(x, seed) for seed in (1, 2)]
    assert not torch.equal(*outs)
    for out in outs:
        torch.testing.assert_close(torch.autograd.grad(out.sum(), x)[0], out / x)
