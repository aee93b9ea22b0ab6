"""Operators in plain PyTorch, and inputs, for the tests of both values and gradients."""

import math

import pytest
import torch
import torch.nn.functional as F

from op_testing import noise

each_mask = pytest.mark.parametrize("causal", [False, True], ids=["plain", "causal"])


def attention(q, k, v, causal=False, scale=None):
    group = q.size(-3) // max(k.size(-3), 1)
    k, v = k.repeat_interleave(group, -3), v.repeat_interleave(group, -3)
    scores = q @ k.mT * (q.size(-1) ** -0.5 if scale is None else scale)
    if causal:
        scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -math.inf)
    sees_nothing = (scores == -math.inf).all(-1, keepdim=True)
    return scores.softmax(-1).masked_fill(sees_nothing, 0.0) @ v


def inputs(device, dtype, layout="dense", batch=(1,), heads=(2, 2), lengths=(70, 70), dim=64):
    q = noise((*batch, heads[0], lengths[0], dim), device, dtype, layout)
    k, v = (noise((*batch, heads[1], lengths[1], dim), device, dtype, layout, s) for s in (1, 2))
    return q, k, v


def rope(x, cos, sin):
    low, high = x.chunk(2, -1)
    return x * cos + torch.cat([-high, low], -1) * sin


ACTIVATIONS = {
    "none": lambda x: x,
    "relu": F.relu,
    "silu": F.silu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
}


def linear(x, weight, bias=None, activation="none"):
    return ACTIVATIONS[activation](F.linear(x, weight, bias))


def gated_linear(x, gate_weight, up_weight):
    return F.silu(x @ gate_weight.T) * (x @ up_weight.T)


def rms_norm(x, weight, eps=1e-6):
    return x / (x.square().mean(-1, keepdim=True) + eps).sqrt() * weight


def layer_norm(x, weight, bias, eps=1e-5):
    return rms_norm(x - x.mean(-1, keepdim=True), weight, eps) + bias


def cross_entropy(logits, labels, ignore_index=-100):
    rows = logits.reshape(labels.numel(), logits.size(-1))
    return F.cross_entropy(rows, labels.flatten().long(), ignore_index=ignore_index)


def labels_for(logits):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(logits.size(-1), logits.shape[:-1], generator=generator).to(logits.device)
