"""Recurrences over [batch, time, channels], and what stands around them."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_tile.language as hl

from .workload import Inputs, workload


def selective_scan(x: Tensor, steps: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """Mamba's, a step at a time."""
    batch, length, channels = x.shape
    size = hl.specialize(a.size(1))
    out = torch.empty_like(x)
    for samples, d in hl.tile([batch, channels], block_size=[1, None]):
        n = samples.begin
        rates = a[d, :]
        state = hl.zeros([d, size], dtype=torch.float32)
        for t in hl.grid(length):
            step = steps[n, t, d].float()
            given = (step * x[n, t, d].float())[:, None] * b[n, t, :].float()[None, :]
            state = state * torch.exp(step[:, None] * rates) + given
            out[n, t, d] = (state * c[n, t, :].float()[None, :]).sum(-1).to(out.dtype)
    return out


def _scanned(decays: Tensor, terms: Tensor) -> Tensor:
    """`state = decay * state + term` along dimension 1, by doubling."""
    for shift in (1 << i for i in range((terms.size(1) - 1).bit_length())):
        padding = [0, 0] * (terms.ndim - 2) + [shift, 0]
        terms = terms + decays * F.pad(terms[:, :-shift], padding)
        decays = decays * F.pad(decays[:, :-shift], padding, value=1.0)
    return terms


def _selective_scan(x: Tensor, steps: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    step = steps.float()[..., None]
    states = _scanned(torch.exp(step * a), step * x[..., None] * b[:, :, None])
    return (states * c[:, :, None]).sum(-1).to(x.dtype)


@workload(selective_scan, _selective_scan, (2, 9, 20), (1, 256, 1536), (4, 1024, 2048))
def _sequences(new: Inputs, batch: int, length: int, channels: int) -> Any:
    steps = new.uniform(batch, length, channels, high=0.2).bfloat16()
    a = -new.uniform(channels, 16, low=0.5, high=8)
    b, c = new.halves(batch, length, 16), new.halves(batch, length, 16)
    return new.halves(batch, length, channels), steps, a, b, c


def causal_conv(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Four taps for each channel and a SiLU, on [batch, channels, time]."""
    out = torch.empty_like(x)
    for b, c, t in hl.tile(x.shape):
        acc = hl.zeros([b, c, t], dtype=torch.float32) + bias[c].float()[None, :, None]
        for tap in hl.static_range(4):
            earlier = t.index - (3 - tap)
            values = hl.load(x, [b, c, earlier], extra_mask=(earlier >= 0)[None, None, :])
            acc += values.float() * weight[c, tap].float()[None, :, None]
        out[b, c, t] = F.silu(acc).to(out.dtype)
    return out


def _causal_conv(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.silu(F.conv1d(F.pad(x, [3, 0]), weight[:, None], bias, groups=x.size(1)))


@workload(causal_conv, _causal_conv, (2, 5, 40), (1, 1536, 256), (8, 4096, 2048))
def _signals(new: Inputs, batch: int, channels: int, length: int) -> Any:
    return new.halves(batch, channels, length), new.halves(channels, 4), new.halves(channels)


def _compose(decay: Tensor, term: Tensor, later: Tensor, added: Tensor) -> tuple[Tensor, Tensor]:
    return decay * later, term * later + added


def gated_recurrence(gates: Tensor, x: Tensor) -> Tensor:
    """A minimal GRU, by a scan within each tile of time."""
    batch, length, channels = x.shape
    out = torch.empty_like(x)
    for samples, d in hl.tile([batch, channels], block_size=[1, None]):
        n = samples.begin
        state = hl.zeros([d], dtype=torch.float32)
        for t in hl.tile(length):
            keep = torch.sigmoid(gates[n, t, d].float())
            pairs = (keep, (1 - keep) * x[n, t, d].float())
            decays, terms = hl.associative_scan(_compose, pairs, dim=0)
            states = terms + decays * state[None, :]
            out[n, t, d] = states.to(out.dtype)
            state = torch.where((t.index == t.end - 1)[:, None], states, 0.0).sum(0)
    return out


def _gated_recurrence(gates: Tensor, x: Tensor) -> Tensor:
    keep = gates.float().sigmoid()
    return _scanned(keep, (1 - keep) * x).to(x.dtype)


@workload(gated_recurrence, _gated_recurrence, (2, 37, 20), (1, 512, 512), (8, 4096, 1024))
def _gates(new: Inputs, *shape: int) -> Any:
    return new.halves(*shape), new.halves(*shape)


def retention(q: Tensor, k: Tensor, v: Tensor, log_decays: Tensor) -> Tensor:
    """Linear attention that forgets, in chunks, on [heads, time, dim]."""
    heads, length, _ = q.shape
    dim = hl.specialize(q.size(2))
    out = torch.empty_like(v)
    for own, d in hl.tile([heads, v.size(2)], block_size=[1, None]):
        h = own.begin
        rate = log_decays[h]
        state = hl.zeros([dim, d], dtype=torch.float32)
        for t in hl.tile(length, block_size=64):
            query, key, value = q[h, t, :], k[h, t, :], v[h, t, d]
            place = (t.index - t.begin).float()
            gaps = place[:, None] - place[None, :]
            scores = hl.dot(query, key.T, out_dtype=torch.float32)
            scores = torch.where(gaps >= 0, scores * torch.exp(rate * gaps), 0.0)
            acc = hl.dot(query, state.to(q.dtype), out_dtype=torch.float32)
            acc = acc * torch.exp(rate * (place + 1))[:, None]
            out[h, t, d] = hl.dot(scores.to(v.dtype), value, acc=acc).to(out.dtype)
            faded = (key * torch.exp(rate * (63 - place))[:, None]).to(k.dtype)
            state = hl.dot(faded.T, value, acc=state * torch.exp(rate * 64))
    return out


def _retention(q: Tensor, k: Tensor, v: Tensor, log_decays: Tensor) -> Tensor:
    query, key, value = (x.unflatten(1, [-1, 64]) for x in (q, k, v))
    rate = log_decays[:, None, None, None]
    place = torch.arange(64, device=q.device)[:, None]
    within = (query @ key.mT * torch.exp(rate * (place - place.T)).tril()).to(v.dtype) @ value
    terms = ((key * torch.exp(rate * (63 - place))).to(k.dtype).mT @ value).float()
    states = _scanned(torch.exp(rate * 64).expand(-1, terms.size(1), 1, 1), terms)
    before = F.pad(states[:, :-1], [0, 0, 0, 0, 1, 0]).to(q.dtype)
    return (within + query @ before * torch.exp(rate * (place + 1))).to(v.dtype).flatten(1, 2)


@workload(retention, _retention, (2, 128, 32), (8, 512, 64), (128, 4096, 128))
def _heads(new: Inputs, *shape: int) -> Any:
    q, k, v = (new.halves(*shape, scale=0.3) for _ in range(3))
    return q, k, v, -new.uniform(shape[0], low=0.001, high=0.05)


def state_step(state: Tensor, x: Tensor, decays: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """One step of decoding with Mamba 2. It updates [batch, heads, dim, size] in place."""
    out = torch.empty_like(x)
    for n, h, d in hl.tile(x.shape):
        given = x[n, h, d].float()[:, :, :, None] * b[n, :].float()[:, None, None, :]
        updated = state[n, h, d, :] * decays[n, h][:, :, None, None] + given
        state[n, h, d, :] = updated
        out[n, h, d] = (updated * c[n, :].float()[:, None, None, :]).sum(-1).to(out.dtype)
    return out


def _state_step(state: Tensor, x: Tensor, decays: Tensor, b: Tensor, c: Tensor) -> Tensor:
    state.copy_(state * decays[..., None, None] + x.float()[..., None] * b[:, None, None])
    return (state * c[:, None, None]).sum(-1).to(x.dtype)


@workload(state_step, _state_step, (2, 3), (1, 32), (128, 64))
def _states(new: Inputs, batch: int, heads: int) -> Any:
    state, x = new.floats(batch, heads, 64, 128), new.halves(batch, heads, 64)
    return state, x, new.uniform(batch, heads), new.halves(batch, 128), new.halves(batch, 128)


def norm_backward(grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Of an RMS norm whose weight counts from 1. Programs add up the weight's gradient."""
    rows, width = x.shape
    width = hl.specialize(width)
    chunk = hl.register_block_size(rows)
    grad_x = torch.empty_like(x)
    grad_weight = torch.zeros([width], dtype=torch.float32, device=x.device)
    for outer in hl.tile(rows, block_size=chunk):
        total = hl.zeros([width], dtype=torch.float32)
        factor = 1.0 + weight[:].float()
        for r in hl.tile(outer.begin, outer.end):
            values, g = x[r, :].float(), grad[r, :].float()
            scale = torch.rsqrt(values.pow(2).mean(-1, keepdim=True) + 1e-6)
            normal = values * scale
            total += (g * normal).sum(0)
            g = g * factor[None, :]
            grad_x[r, :] = (scale * (g - normal * (g * normal).mean(-1, keepdim=True))).to(x.dtype)
        hl.atomic_add(grad_weight, [slice(None)], total)
    return grad_x, grad_weight


def _norm_backward(grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    scale = torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-6)
    normal, g = x * scale, grad * (1.0 + weight.float())
    grad_x = scale * (g - normal * (g * normal).mean(-1, keepdim=True))
    return grad_x.to(x.dtype), (grad * normal).sum(0)


@workload(norm_backward, _norm_backward, (13, 40), (512, 1152), (32768, 2304))
def _norm_inputs(new: Inputs, rows: int, width: int) -> Any:
    return new.halves(rows, width), new.halves(rows, width), new.halves(width)
