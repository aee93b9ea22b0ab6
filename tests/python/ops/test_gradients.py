"""The operators' gradients, against float64."""

import math

import pytest
import torch
import torch.nn.functional as F

import op_references
from op_references import each_mask
from op_samples import WITH_GRADIENT, WITHOUT_GRADIENT, arguments, each_differentiable, reference_of
from op_testing import (
    assert_exact,
    check_gradients,
    deterministic,
    each,
    each_dtype,
    each_form,
    is_float,
    noise,
    widen,
    with_gradients,
)
from torch_tile.exc import UnsupportedOperation
from torch_tile.ops import _attention_backward

ops = torch.ops.tile


def matrix(test):
    return pytest.mark.matrix(pytest.mark.full("sim")(test))


@each_differentiable
def test_ordinary_arguments(device, name):
    check_gradients(getattr(ops, name), reference_of(name), *arguments(name, device))


@each_differentiable
@pytest.mark.modes("cpu", "cuda")
def test_each_argument_may_learn_alone(device, name):
    args = arguments(name, device)
    floats = {i for i, x in enumerate(args) if is_float(x)}
    for position in floats:
        check_gradients(getattr(ops, name), reference_of(name), *args, frozen=floats - {position})


@matrix
@each_form
@each("shape", (7,), (0, 8), (3, 0), (1, 1), (5, 37), (133, 256), (2, 3, 100), (6, 9001))
@each("name", "swiglu", "softmax", "cumsum", "dropout", "rms_norm", "layer_norm")
def test_rows(device, dtype, layout, shape, name):
    x, other = (noise(shape, device, dtype, layout, seed) for seed in range(2))
    weight, bias = (noise(shape[-1:], device, dtype, layout, seed) for seed in (2, 3))
    rest = {
        "swiglu": [other],
        "dropout": [0.3, 11],
        "rms_norm": [weight, 0.1],
        "layer_norm": [weight, bias, 0.1],
    }
    reference = getattr(op_references, name, reference_of(name))
    check_gradients(getattr(ops, name), reference, x, *rest.get(name, []), layout=layout)


@pytest.mark.full("sim")
@each("width", 100, 9001, 70000)
def test_norms_of_many_rows_with_fp32_parameters(device, width):
    x = noise((500_000 // width + 2, width), device, torch.bfloat16)
    weight, bias = (noise((width,), device, seed=seed) for seed in (1, 2))
    check_gradients(ops.rms_norm, op_references.rms_norm, x, weight)
    check_gradients(ops.layer_norm, op_references.layer_norm, x, weight, bias)


@matrix
@each_dtype
@each(
    "left,right",
    ((5, 1), (1, 9)),
    ((200, 3, 8), (8,)),
    ((), (4, 3)),
    ((1, 3), (0, 1)),
    ((2, 1, 4, 1), (3, 1, 5)),
)
def test_add_sums_over_what_it_broadcast(device, dtype, left, right):
    check_gradients(ops.add, torch.add, noise(left, device, dtype), noise(right, device))


@matrix
@each_form
@each("shape", (7,), (1, 1), (5, 37), (70, 256), (2, 3, 100), (3, 50257))
@each("ignore_index", -100, 0)
def test_cross_entropy(device, dtype, layout, shape, ignore_index):
    logits = noise(shape, device, dtype, layout, scale=3.0)
    labels = op_references.labels_for(logits)
    if labels.numel() > 1:
        labels.view(-1)[1] = ignore_index
    if (labels != ignore_index).any():
        # A large gradient keeps the smallest chances within the range of fp16.
        check_gradients(
            lambda *args: ops.cross_entropy(*args) * 1024,
            lambda *args: op_references.cross_entropy(*args) * 1024,
            *(logits, labels, ignore_index),
        )


@pytest.mark.full("sim")
def test_an_ignored_row_has_no_gradient(device):
    logits, labels = noise((3, 37), device), torch.tensor([4, -100, 2], device=device)
    logits[1] = math.nan
    _, grad = with_gradients(ops.cross_entropy, logits, labels)
    assert grad.any(-1).tolist() == [True, False, True]
    assert not with_gradients(ops.cross_entropy, logits, labels.fill_(-100))[1].any()


@matrix
@each_form
@each("shape", (5, 2), (0, 3, 8), (2, 0, 8), (2, 3, 19, 96), (2, 2, 3, 7, 10))
def test_rope(device, dtype, layout, shape):
    tables = (noise(shape[-2:], device, dtype, layout, seed) for seed in (1, 2))
    x = noise(shape, device, dtype, layout)
    check_gradients(ops.rope, op_references.rope, x, *tables, layout=layout)


@matrix
@each_form
@each("size", (0, 8, 8), (8, 8, 0), (37, 21, 75), (136, 72, 200))
@each("batches", ((), ()), ((3,), (3,)), ((3,), ()), ((), (3,)), ((0,), (1,)), ((2, 1), (1, 3)))
def test_matmul(device, dtype, layout, size, batches):
    m, n, k = size
    a = noise((*batches[0], m, k), device, dtype, layout)
    b = noise((*batches[1], k, n), device, dtype, layout, seed=1)
    check_gradients(ops.matmul, torch.matmul, a, b, layout=layout)


@matrix
@each_form
@each("shape", (72,), (0, 8), (8, 0), (1, 1), (37, 75), (2, 68, 200))
@each("activation", *op_references.ACTIVATIONS, "gate")
def test_linear_layers(device, dtype, layout, shape, activation):
    x = noise(shape, device, dtype, layout)
    weight, up = (noise((40, shape[-1]), device, dtype, layout, seed, 0.1) for seed in (1, 2))
    if activation == "gate":
        functions, rest = (ops.gated_linear, op_references.gated_linear), [up]
    else:
        functions = ops.linear, op_references.linear
        rest = [noise((40,), device, dtype, layout) if len(shape) != 2 else None, activation]
    check_gradients(*functions, x, weight, *rest, layout=layout)


def check_attention(*args, **options):
    return check_gradients(ops.attention, op_references.attention, *args, **options)


@matrix
@each_dtype
@each_mask
@each("dim", 32, 64, 80, 96, 128, 192, 256)
def test_attention_head_dims(device, dtype, causal, dim):
    operands = op_references.inputs(device, dtype, heads=(2, 1), lengths=(150, 150), dim=dim)
    check_attention(*operands, causal=causal)


@matrix
@each_mask
@each("lengths", (0, 5), (5, 0), (1, 1), (1, 300), (37, 141), (141, 37), (256, 256))
@each(
    "batch,heads,layout,scale",
    ((), (1, 1), "transposed", None),
    ((2, 1), (4, 2), "stepped", -0.1),
    ((1,), (3, 1), "misaligned", 0.0),
    ((0,), (3, 1), "dense", None),
    ((1,), (0, 2), "dense", None),
)
def test_attention_shapes(device, causal, layout, lengths, batch, heads, scale):
    operands = op_references.inputs(device, torch.float16, layout, batch, heads, lengths)
    check_attention(*operands, causal=causal, scale=scale, layout=layout)


@pytest.mark.full("sim")
@each_mask
def test_attention_with_large_scores(device, causal):
    """A padding key scores 0, and so would get an infinite weight."""
    q, k, v = op_references.inputs(device, torch.float32)
    q[..., 0], k[..., 0] = 30.0, -30.0
    got = with_gradients(ops.attention, q, k, v, causal)
    want = with_gradients(op_references.attention, q.double(), k.double(), v.double(), causal)
    torch.testing.assert_close(got, want, rtol=1e-3, atol=1e-2, check_dtype=False)


def test_causal_attention_over_several_tiles(device):
    """The gradients keep the layout of the projections."""
    q, k, v = (
        noise((1, 300, heads, 128), device, torch.bfloat16, seed=seed).transpose(1, 2)
        for seed, heads in enumerate([4, 2, 2])
    )
    _, *grads = check_attention(q, k, v, causal=True)
    assert [grad.stride()[1:] for grad in grads] == [x.stride()[1:] for x in (q, k, v)]


@pytest.mark.matrix
@each_mask
@each("dim", 32, 64, 96, 128, 256)
@each("lengths", (0, 5), (5, 0), (37, 141), (203, 130))
def test_attention_in_one_pass(device, monkeypatch, causal, dim, lengths):
    """As on Hopper."""
    monkeypatch.setattr(_attention_backward, "_is_faster_in_one_pass", lambda _: True)
    operands = op_references.inputs(device, torch.bfloat16, "dense", (), (2, 1), lengths, dim)
    check_attention(*operands, causal=causal)


@pytest.mark.modes("cpu", "cuda")
def test_deterministic_attention_repeats(device, monkeypatch):
    monkeypatch.setattr(_attention_backward, "_is_faster_in_one_pass", lambda _: True)
    operands = op_references.inputs(device, torch.bfloat16, lengths=(700, 700))
    with deterministic():
        first, second = (with_gradients(ops.attention, *operands, True) for _ in range(2))
    assert_exact(first, second)


@pytest.mark.modes("cuda")
@each_mask
@each("dim", 64, 96, 128, 256)
def test_large_attention(device, causal, dim):
    operands = op_references.inputs(
        device, torch.bfloat16, "dense", (3,), (8, 2), (1500, 2048), dim
    )
    check_attention(*operands, causal=causal)


@pytest.mark.modes("cpu", "cuda")
@each(
    "name,extra",
    ("attention", 2 * 2 * 24 * (64 + 2)),
    ("cross_entropy", 2 * 2 * 24 + 1),
    ("dropout", 0),
    ("rms_norm", 0),
    ("layer_norm", 0),
)
def test_what_is_saved_beside_the_inputs(device, name, extra):
    args = [x.requires_grad_() if is_float(x) else x for x in arguments(name, device)]
    inputs = {x.data_ptr() for x in args if torch.is_tensor(x)}
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        getattr(ops, name)(*args)
    assert sum(x.numel() for x in saved if x.data_ptr() not in inputs) == extra


@each("name", *WITH_GRADIENT, "plain linear")
@pytest.mark.modes("cpu")
def test_a_second_derivative_is_right_or_refused(device, name):
    def penalty(op):
        def function(*args):
            first = next(x for x in args if is_float(x))
            out = op(*args)
            # With a constant gradient, only what was saved leads back to the inputs.
            (slope,) = torch.autograd.grad(out, first, torch.ones_like(out), create_graph=True)
            return slope.square().sum() + sum(x.sum() for x in args if is_float(x))

        return function

    is_linear = name in ("add", "matmul", "cumsum", "dropout", "embedding", "plain linear")
    name = name.removeprefix("plain ")
    args = arguments(name, device, dtype=torch.float32)
    if is_linear:
        args = args[:3]
        got = with_gradients(penalty(getattr(ops, name)), *args)
        want = with_gradients(penalty(reference_of(name)), *map(widen, args))
        torch.testing.assert_close(got, want, check_dtype=False, rtol=1e-4, atol=1e-3)
    else:
        with pytest.raises(UnsupportedOperation, match="has no second derivative"):
            with_gradients(penalty(getattr(ops, name)), *args)


@pytest.mark.modes("cpu")
@each("name", *WITHOUT_GRADIENT)
def test_an_operator_that_was_given_no_gradient_has_it_derived(device, name):
    op, reference, args = getattr(ops, name), reference_of(name), arguments(name, device)
    if name != "scaled_mm":
        check_gradients(op, reference, *args)
        return
    # Its reference takes no float64. Only the scales learn.
    got, want = (with_gradients(f, *args, frozen=(0, 1)) for f in (op, reference))
    torch.testing.assert_close(got, want, rtol=0.02, atol=0.02)


@pytest.mark.modes("cpu")
def test_a_result_may_get_no_gradient(device):
    class Stop(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: None)

    x = noise((4, 8), device).requires_grad_()
    (Stop.apply(ops.linear(x, x)).sum() + F.relu(x).sum()).backward()
    assert_exact(x.grad, (x > 0).float())
