"""The operators under opcheck, torch.compile, autocast, vmap, checkpointing and determinism."""

import functools

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils.checkpoint import checkpoint

from examples.decoder_layer import TINY, decoder_layer, make_inputs
from op_samples import WITH_GRADIENT, arguments, each_differentiable, each_operator
from op_testing import assert_exact, deterministic, each, is_float, noise, with_gradients

ops = torch.ops.tile
pytestmark = pytest.mark.modes("cpu", "cuda")


@each_operator
def test_opcheck(device, name, monkeypatch):
    if name == "scaled_mm":
        # opcheck looks for mutation with `allclose`, which PyTorch lacks for fp8.
        close = torch.allclose
        monkeypatch.setattr(torch, "allclose", lambda a, b, **k: close(a.float(), b.float(), **k))
    args = arguments(name, device)
    if name in WITH_GRADIENT:
        args = [x.requires_grad_() if is_float(x) else x for x in args]
    torch.library.opcheck(getattr(ops, name).default, args)


@each_differentiable
@pytest.mark.full
def test_one_graph_trains_at_every_size(device, name):
    op, counter = getattr(ops, name), CompileCounterWithBackend("aot_eager")
    torch.compiler.reset()
    compiled = torch.compile(lambda *args: op(*args), backend=counter, fullgraph=True, dynamic=True)
    graphs = set()
    for batch, length in ((3, 7), (4, 24), (5, 300)):
        args = arguments(name, device, batch, length, seed=length)
        torch.testing.assert_close(with_gradients(compiled, *args), with_gradients(op, *args))
        graphs.add(counter.frame_count)  # A float argument makes the first call trace twice.
    assert len(graphs) == 1


@pytest.mark.full
def test_a_layer_trains_under_inductor(device):
    x, weights = make_inputs(TINY, device, torch.float32)

    def layer(x, *values):
        return decoder_layer(ops, x, dict(zip(weights, values))).tanh()

    torch.compiler.reset()
    got = with_gradients(torch.compile(layer, fullgraph=True), x, *weights.values())
    want = with_gradients(layer, x, *weights.values())
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)


def test_one_graph_decodes_against_a_growing_cache(device):
    counter = CompileCounterWithBackend("aot_eager")
    torch.compiler.reset()
    compiled = torch.compile(lambda q, k: ops.attention(q, k, k), backend=counter, dynamic=True)
    for length in (7, 256, 257, 3000):
        q, k = noise((1, 4, 1, 64), device), noise((1, 2, length, 64), device)
        assert_exact(compiled(q, k), ops.attention(q, k, k))
    assert counter.frame_count == 1


@each("name", "matmul", "linear", "gated_linear", "attention", "grouped_matmul", "int4_linear")
def test_autocast_lowers_products(device, name):
    op, args = getattr(ops, name), arguments(name, device, dtype=torch.float32)

    def lowered(*args):
        return op(*(x.bfloat16() if is_float(x) else x for x in args))

    automatic = torch.autocast(device, torch.bfloat16)(op)
    assert_exact(automatic(*args), lowered(*args))
    if name in WITH_GRADIENT:
        assert_exact(with_gradients(automatic, *args), with_gradients(lowered, *args))


def test_autocast_widens_mixed_operands(device):
    gate, up = arguments("swiglu", device)
    with torch.autocast(device, torch.bfloat16):
        assert_exact(ops.swiglu(gate, up.float()), ops.swiglu(gate.float(), up.float()))


def test_under_autocast_the_loss_is_fp32(device):
    logits, labels = arguments("cross_entropy", device)
    automatic = torch.autocast(device, torch.bfloat16)(ops.cross_entropy)
    loss, grad = with_gradients(automatic, logits, labels)
    want_loss, want_grad = with_gradients(ops.cross_entropy, logits.float(), labels)
    torch.testing.assert_close([loss, automatic(logits, labels)], [want_loss] * 2)
    torch.testing.assert_close(grad, want_grad.bfloat16())


@each_operator
@each("mapped", "first", "last", "all")
def test_vmap_is_a_loop_over_samples(device, name, mapped):
    op, samples = getattr(ops, name), [arguments(name, device, seed=seed) for seed in range(3)]
    tensors = [i for i, x in enumerate(samples[0]) if torch.is_tensor(x)]
    chosen = {"first": tensors[:1], "last": tensors[-1:], "all": tensors}[mapped]
    samples = [[(s if i in chosen else samples[0])[i] for i in range(len(s))] for s in samples]
    args = [torch.stack(x, 1) if i in chosen else x[0] for i, x in enumerate(zip(*samples))]
    in_dims = tuple(1 if i in chosen else None for i in range(len(args)))
    want = torch.stack([op(*sample) for sample in samples])
    torch.testing.assert_close(torch.vmap(op, in_dims)(*args), want)


def test_vmap_refuses_samples_that_matmul_would(device):
    with pytest.raises(ValueError, match="2 or more dimensions"):
        torch.vmap(ops.matmul)(noise((4, 5), device), noise((4, 5, 2), device))


@each("name,left,right", ("add", (5,), (4, 5)), ("matmul", (6, 5), (4, 5, 2)))
def test_vmap_broadcasts_as_each_sample_would(device, name, left, right):
    a, b = noise((4, *left), device), noise((4, *right), device)
    op, reference = getattr(ops, name), getattr(torch, name)
    torch.testing.assert_close(torch.vmap(op)(a, b), torch.vmap(reference)(a, b))
    torch.testing.assert_close(
        torch.vmap(op, (0, None))(a, b), torch.vmap(reference, (0, None))(a, b)
    )


@each_differentiable
def test_gradients_of_each_sample(device, name):
    op, samples = getattr(ops, name), [arguments(name, device, seed=seed) for seed in range(2)]
    floats = tuple(i for i, x in enumerate(samples[0]) if is_float(x))
    gradients = torch.func.grad(lambda *args: op(*args).square().sum(), floats)
    rest = samples[0][1:]
    got = torch.vmap(lambda x: gradients(x, *rest))(torch.stack([s[0] for s in samples]))
    for i, (first, *_) in enumerate(samples):
        args = [x.detach().requires_grad_() if is_float(x) else x for x in (first, *rest)]
        want = torch.autograd.grad(op(*args).square().sum(), [args[j] for j in floats])
        torch.testing.assert_close([each[i] for each in got], list(want))


@each_differentiable
def test_checkpointing_and_repeating_change_no_bit(device, name):
    op, args = getattr(ops, name), arguments(name, device, 4, 100)
    threads = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        with deterministic():
            want = with_gradients(op, *args)
            for function in (op, functools.partial(checkpoint, op, use_reentrant=False)):
                assert_exact(with_gradients(function, *args), want)
    finally:
        torch.set_num_threads(threads)
