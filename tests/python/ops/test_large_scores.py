"""Softmaxes far from 0, where a log-sum-exp in fp32 has no bits left for the logarithm."""

import pytest
import torch
import torch.nn.functional as F

import torch_tile.ops  # noqa: F401
from torch_tile.ops import _attention, _attention_backward

ops = torch.ops.tile
each = pytest.mark.parametrize
LOWEST = torch.finfo(torch.float32).min


@pytest.fixture(autouse=True)
def no_earlier_plans():
    """The library does not expect its helpers to be patched, and keeps what it made of them."""
    kernels = _attention.attention, _attention._attention_forward
    for kernel in kernels:
        kernel.reset()
    yield
    for kernel in kernels:
        kernel.reset()


@each("offset", [1e4, -1e6, -1e9, 1e30, LOWEST])
def test_cross_entropy_and_softmax_of_shifted_logits(device, offset):
    logits = torch.randn(3, 50, device=device)
    logits[1] += offset
    logits.requires_grad_()
    labels = torch.tensor([1, 2, 49], device=device)
    got, want = ops.cross_entropy(logits, labels), F.cross_entropy(logits, labels)
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(torch.autograd.grad(got, logits), torch.autograd.grad(want, logits))
    torch.testing.assert_close(ops.softmax(logits), logits.softmax(-1))


def operands(device, dtype, offset, queries, keys):
    """Every other query of the second head scores `offset` with each key. The rest score little."""
    q, k = (torch.randint(-1, 2, (1, 2, n, 32)).double() for n in (queries, keys))
    q[..., 0] = 0
    q[:, 1, ::2, 0], k[..., 0] = offset / abs(offset) ** 0.5, abs(offset) ** 0.5
    q[:, 1, ::2, 1:] = 0
    return [x.to(device, dtype) for x in (q, k, torch.randn_like(k))]


def exact_attention(q, k, v, causal, scale):
    scores = q @ k.mT * scale
    if causal:
        scores = scores.masked_fill(torch.ones_like(scores).triu(1).bool(), -torch.inf)
    return scores.softmax(-1) @ v


def assert_near(got, want):
    tolerance = 2e-5 if got.dtype == torch.float32 else 3 * torch.finfo(got.dtype).eps
    atol = tolerance * want.abs().max().item()
    torch.testing.assert_close(got.double(), want, rtol=0, atol=atol)


@pytest.mark.matrix
@each("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@each("offset", [2.0**12, -(2.0**22), 2.0**30, -(2.0**30)])
@each("scale", [0.3, -0.7, 23.0])
@each("causal", [False, True])
@each("in_one_pass", [False, True])
def test_attention_of_large_scores(device, monkeypatch, dtype, offset, scale, causal, in_one_pass):
    monkeypatch.setattr(_attention, "_waits_for_its_softmax", lambda _: abs(offset) < 2**24)
    monkeypatch.setattr(_attention_backward, "_is_faster_in_one_pass", lambda _: in_one_pass)
    inputs = [x.requires_grad_() for x in operands(device, dtype, offset, 70, 90)]
    wide = [x.detach().double().requires_grad_() for x in inputs]
    got, want = ops.attention(*inputs, causal, scale), exact_attention(*wide, causal, scale)
    grad = torch.randn_like(got) / 256
    got.backward(grad)
    want.backward(grad.double())
    assert_near(got, want)
    assert_near(inputs[2].grad, wide[2].grad)
    # The first column of each has the offset for a factor, and so is mostly rounding.
    for x, y in zip(inputs[:2], wide):
        assert_near(x.grad[..., 1:], y.grad[..., 1:])


@each("offset", [2.0**40, -(2.0**40)])
def test_huge_scores_beside_tensor_cores_give_nan_and_never_zeros(device, monkeypatch, offset):
    monkeypatch.setattr(_attention, "_waits_for_its_softmax", lambda _: True)
    q, k, v = operands(device, torch.bfloat16, offset, 70, 90)
    got, want = (
        ops.attention(q, k, v, False, 0.3),
        exact_attention(q.double(), k.double(), v.double(), False, 0.3),
    )
    assert got[:, 1, ::2].isnan().all()
    assert_near(got[:, :, 1::2], want[:, :, 1::2])


@each("offset", [2.0**22, -(2.0**40), 2.0**100])
def test_the_parts_of_a_cache_keep_their_weights(device, monkeypatch, offset):
    monkeypatch.setattr("torch_tile.runtime.get_num_sm", lambda _: 8)
    q, k, v = operands(device, torch.float32, offset, 1, 600)
    want = exact_attention(q.double(), k.double(), v.double(), False, 0.3)
    assert_near(ops.attention(q, k, v, False, 0.3), want)
