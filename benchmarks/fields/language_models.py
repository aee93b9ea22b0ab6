"""Kernels with several small dots: linear attention in chunks of 64, and other layers of LLMs."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_tile.language as hl

from .workload import Inputs, any_shape, workload


def _chunks(x: Tensor) -> Tensor:
    """[batch, time, heads, ...] as [batch, heads, chunks, 64, ...]."""
    return x.transpose(1, 2).unflatten(2, [-1, 64]).float()


def _joined(x: Tensor, like: Tensor) -> Tensor:
    return x.flatten(2, 3).transpose(1, 2).to(like.dtype).contiguous()


def _before(log_decays: Tensor, terms: Tensor) -> Tensor:
    """The state before each chunk, of [..., chunks, keys] and [..., chunks, keys, values]."""
    after = log_decays.cumsum(-2).mT
    gaps = (after - log_decays.mT)[..., :, None] - after[..., None, :]
    return (gaps.clamp(max=0).exp().tril(-1) @ terms.transpose(-3, -2)).transpose(-3, -2)


def _fading(decay: Tensor) -> Tensor:
    return (decay[..., :, None] - decay[..., None, :]).exp().tril()


def _unit(new: Inputs, *shape: int) -> Tensor:
    return F.normalize(new.floats(*shape), dim=-1).bfloat16()


def gated_attention(q: Tensor, k: Tensor, v: Tensor, gates: Tensor) -> Tensor:
    """Linear attention with a gate for each key's channel, on [batch, time, heads, dim]."""
    batch, length, heads, keys = q.shape
    keys = hl.specialize(keys)
    out = torch.empty_like(v)
    block_v = hl.register_block_size(v.size(3))
    for tile_b, tile_h, d in hl.tile([batch, heads, v.size(3)], block_size=[1, 1, block_v]):
        b, h = tile_b.begin, tile_h.begin
        state = hl.zeros([keys, d], dtype=torch.float32)
        for t in hl.tile(length, block_size=64):
            gate = gates[b, t, h, :]
            decay, total = torch.cumsum(gate, 0), gate.sum(0)
            key, value = k[b, t, h, :].float(), v[b, t, h, d]
            query = (q[b, t, h, :].float() * torch.exp(decay)).to(q.dtype)
            scores = hl.dot(query, (key * torch.exp(-decay)).to(k.dtype).T, out_dtype=torch.float32)
            scores = torch.where(t.index[:, None] >= t.index[None, :], scores, 0.0)
            acc = hl.dot(query, state.to(q.dtype), out_dtype=torch.float32)
            out[b, t, h, d] = hl.dot(scores.to(v.dtype), value, acc=acc).to(out.dtype)
            faded = (key * torch.exp(total[None, :] - decay)).to(k.dtype)
            state = hl.dot(faded.T, value, acc=state * torch.exp(total)[:, None])
    return out


def _gated_attention(q: Tensor, k: Tensor, v: Tensor, gates: Tensor) -> Tensor:
    decay, key, value = _chunks(gates).cumsum(3), _chunks(k), _chunks(v)
    query, total = _chunks(q) * decay.exp(), decay[..., -1:, :]
    states = _before(total[..., 0, :], (key * (total - decay).exp()).mT @ value)
    return _joined(query @ states + (query @ (key / decay.exp()).mT).tril() @ value, v)


@workload(gated_attention, _gated_attention, (1, 128, 2, 32), (1, 512, 8, 64), (8, 2048, 16, 128))
def _gated_heads(new: Inputs, *shape: int) -> Any:
    return *(new.halves(*shape, scale=0.3) for _ in range(3)), -new.uniform(*shape, high=0.1)


def chunk_gradients(
    q: Tensor, k: Tensor, v: Tensor, decay: Tensor, states: Tensor, d_out: Tensor, d_states: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Of the queries, the keys and each channel's decay, with fp32 states."""
    chunks, size, keys = q.shape
    size = hl.specialize(size)
    dq, dk = torch.empty_like(q), torch.empty_like(k)
    d_decay = torch.empty(q.shape, dtype=torch.float32, device=q.device)
    for n, i in hl.tile([chunks, keys], block_size=[1, None]):
        d_scores = hl.zeros([n, size, size], dtype=torch.float32)
        d_query = hl.zeros([n, size, i], dtype=torch.float32)
        d_key = hl.zeros([n, size, i], dtype=torch.float32)
        d_last = hl.zeros([n, i], dtype=torch.float32)
        for j in hl.tile(v.size(2)):
            given, value = d_out[n, :, j], v[n, :, j]
            state, d_state = states[n, i, j], d_states[n, i, j]
            d_scores = hl.dot(given, value.transpose(-2, -1), acc=d_scores)
            d_query = hl.dot(given, state.transpose(-2, -1).to(given.dtype), acc=d_query)
            d_key = hl.dot(value, d_state.transpose(-2, -1).to(value.dtype), acc=d_key)
            d_last += (state * d_state).sum(-1)
        g, last, place = decay[n, :], decay[n, size - 1], hl.arange(size)
        causal = (place[:, None] >= place[None, :]).float()
        d_scores = d_scores * torch.exp(g[:, :, None] - g[:, None, :]) * causal[None, :, :]
        query, key = q[n, :, i], k[n, :, i]
        d_query = hl.dot(d_scores.to(key.dtype), key, acc=d_query * torch.exp(g)[:, :, None])
        d_key = d_key * torch.exp(last[:, None] - g)[:, :, None]
        d_last = d_last * torch.exp(last)[:, None] + (d_key * key).sum(1)
        d_key = hl.dot(d_scores.transpose(-2, -1).to(query.dtype), query, acc=d_key)
        dq[n, :, i] = d_query.to(dq.dtype)
        dk[n, :, i] = d_key.to(dk.dtype)
        d_decay[n, :, i] = d_query * query - d_key * key + d_last[:, None, :]
    return dq, dk, d_decay


def _chunk_gradients(
    q: Tensor, k: Tensor, v: Tensor, decay: Tensor, states: Tensor, d_out: Tensor, d_states: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    d_scores, g = (d_out @ v.mT * _fading(decay)).to(q.dtype), decay[..., None]
    dq = d_out @ states.mT.to(q.dtype) * g.exp() + d_scores @ k
    dk = v @ d_states.mT.to(q.dtype) * (g[:, -1:] - g).exp()
    d_last = (states * d_states).sum(-1) * g[:, -1].exp() + (dk * k).sum(1)
    dk = dk + d_scores.mT @ q
    return dq.to(q.dtype), dk.to(k.dtype), dq * q - dk * k + d_last[:, None]


@workload(chunk_gradients, _chunk_gradients, (3, 32), (64, 64), (2048, 128))
def _with_gradients(new: Inputs, chunks: int, dim: int) -> Any:
    q, k, v, d_out = (new.halves(chunks, 64, dim, scale=0.3) for _ in range(4))
    states, d_states = (new.floats(chunks, dim, dim) for _ in range(2))
    return q, k, v, -new.uniform(chunks, 64, high=0.1).cumsum(1), states, d_out, d_states


def delta_factors(k: Tensor, v: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
    """The delta rule's WY form. The triangular inverse is a product of repeated squares."""
    chunks, size, keys = k.shape
    size = hl.specialize(size)
    w, u = torch.empty_like(k), torch.empty_like(v)
    for n in hl.tile(chunks, block_size=1):
        rate, place = beta[n, :][:, :, None], hl.arange(size)
        gram = hl.zeros([n, size, size], dtype=torch.float32)
        for i in hl.tile(keys):
            key = k[n, :, i]
            gram = hl.dot(key, key.transpose(-2, -1), acc=gram)
        power = torch.where((place[:, None] > place[None, :])[None, :, :], -rate * gram, 0.0)
        inverse = power + (place[:, None] == place[None, :]).float()[None, :, :]
        for _ in hl.static_range(5):
            power = torch.bmm(power, power)
            inverse = inverse + torch.bmm(inverse, power)
        rounded = inverse.to(k.dtype)
        for i in hl.tile(keys):
            w[n, :, i] = torch.bmm(rounded, (k[n, :, i] * rate).to(k.dtype))
        for j in hl.tile(v.size(2)):
            u[n, :, j] = torch.bmm(rounded, (v[n, :, j] * rate).to(v.dtype))
    return w, u


def _inverse(lower: Tensor) -> Tensor:
    """Of the identity plus a strictly lower triangle."""
    eye = torch.eye(lower.size(-1), device=lower.device)
    return torch.linalg.solve_triangular(eye + lower, eye, upper=False)


def _delta_factors(k: Tensor, v: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
    inverse = _inverse((k @ k.mT * beta[..., None]).tril(-1)) * beta[..., None, :]
    return inverse.to(k.dtype) @ k, inverse.to(v.dtype) @ v


@workload(delta_factors, _delta_factors, (2, 32), (64, 64), (4096, 128))
def _rates(new: Inputs, chunks: int, dim: int) -> Any:
    return _unit(new, chunks, 64, dim), new.halves(chunks, 64, dim), new.uniform(chunks, 64)


@any_shape
def delta_states(k: Tensor, w: Tensor, u: Tensor, decay: Tensor) -> tuple[Tensor, Tensor]:
    """The gated delta rule's state before each chunk, and its corrected values."""
    batch, length, heads, keys = k.shape
    keys, values = hl.specialize(keys), u.size(3)
    states = k.new_empty([batch, heads, length // 64, keys, values])
    corrected = torch.empty_like(u)
    for own, d in hl.tile([batch * heads, values], block_size=[1, None]):
        b, h = own.begin // heads, own.begin % heads
        state = hl.zeros([keys, d], dtype=torch.float32)
        for t in hl.tile(length, block_size=64):
            states[b, h, t.id, :, d] = state.to(k.dtype)
            value = u[b, t, h, d] - hl.dot(
                w[b, t, h, :], state.to(w.dtype), out_dtype=torch.float32
            )
            corrected[b, t, h, d] = value.to(u.dtype)
            last = decay[b, t.begin + 63, h]
            value = value * torch.exp(last - decay[b, t, h])[:, None]
            state = hl.dot(k[b, t, h, :].T, value.to(k.dtype), acc=state * torch.exp(last))
    return states, corrected


def _delta_states(k: Tensor, w: Tensor, u: Tensor, decay: Tensor) -> tuple[Tensor, Tensor]:
    key, weight, given, g = _chunks(k), _chunks(w), _chunks(u), _chunks(decay)[..., None]
    states, values = [torch.zeros_like(key[:, :, 0].mT @ given[:, :, 0])], []
    for n in range(key.size(2)):
        values.append(given[:, :, n] - weight[:, :, n] @ states[-1])
        last = g[:, :, n, -1:]
        term = key[:, :, n].mT @ (values[-1] * (last - g[:, :, n]).exp())
        states.append(states[-1] * last.exp() + term)
    return torch.stack(states[:-1], 2).to(k.dtype), _joined(torch.stack(values, 2), u)


@workload(delta_states, _delta_states, (1, 128, 2, 32), (1, 512, 8, 64), (8, 2048, 16, 128))
def _factors(new: Inputs, batch: int, length: int, heads: int, dim: int) -> Any:
    k = _unit(new, batch, length, heads, dim)
    decay = -new.uniform(batch, length // 64, 64, heads, high=0.05).cumsum(2).flatten(1, 2)
    return k, k * 0.3, new.halves(*k.shape), decay


def mamba2(x: Tensor, steps: Tensor, a: Tensor, b: Tensor, c: Tensor, skip: Tensor) -> Tensor:
    """The state-space dual form, on [batch, time, heads, dim]. Heads share `b` and `c`."""
    batch, length, heads, dim = x.shape
    size = hl.specialize(b.size(2))
    out = torch.empty_like(x)
    for tile_n, tile_h, d in hl.tile([batch, heads, dim], block_size=[1, 1, None]):
        n, h = tile_n.begin, tile_h.begin
        state = hl.zeros([d, size], dtype=torch.float32)
        for t in hl.tile(length, block_size=64):
            step = F.softplus(steps[n, t, h])
            decay, total = torch.cumsum(step * a[h], 0), (step * a[h]).sum(0)
            given, into, out_of = x[n, t, h, d], b[n, t, :], c[n, t, :]
            gaps = decay[:, None] - decay[None, :]
            gaps = torch.where(t.index[:, None] >= t.index[None, :], gaps, float("-inf"))
            scores = hl.dot(out_of, into.T, out_dtype=torch.float32) * torch.exp(gaps)
            acc = hl.dot(out_of, state.T.to(x.dtype), out_dtype=torch.float32)
            acc = acc * torch.exp(decay)[:, None] + given * skip[h]
            acc = hl.dot((scores * step[None, :]).to(x.dtype), given, acc=acc)
            out[n, t, h, d] = acc.to(out.dtype)
            faded = (given * (step * torch.exp(total - decay))[:, None]).to(x.dtype)
            state = state * torch.exp(total) + hl.dot(faded.T, into, out_dtype=torch.float32)
    return out


def _mamba2(x: Tensor, steps: Tensor, a: Tensor, b: Tensor, c: Tensor, skip: Tensor) -> Tensor:
    step = F.softplus(steps)
    decay, given = _chunks(step * a).cumsum(3), _chunks(x * step[..., None])
    into, out_of, total = _chunks(b[:, :, None]), _chunks(c[:, :, None]), decay[..., -1:]
    states = _before(total, into.mT @ (given * (total - decay).exp()[..., None]))
    out = out_of @ states * decay.exp()[..., None] + (out_of @ into.mT * _fading(decay)) @ given
    return _joined(out + _chunks(x * skip[:, None]), x)


@workload(mamba2, _mamba2, (1, 128, 2, 32), (1, 512, 24, 64), (8, 2048, 48, 128))
def _mixers(new: Inputs, batch: int, length: int, heads: int, size: int) -> Any:
    b, c = (new.halves(batch, length, size, scale=0.3) for _ in range(2))
    x, steps = new.halves(batch, length, heads, 64), new.floats(batch, length, heads) - 3
    return x, steps, -new.uniform(heads), b, c, new.floats(heads)


@any_shape
def adapters(x: Tensor, a: Tensor, b: Tensor, chosen: Tensor, base: Tensor) -> Tensor:
    """LoRA, where each sequence has chosen an adapter."""
    batch, length, dim = x.shape
    rank = hl.specialize(a.size(1))
    out = torch.empty_like(base)
    for own, t in hl.tile([batch, length], block_size=[1, None]):
        s = own.begin
        adapter = chosen[s]
        low = hl.zeros([t, rank], dtype=torch.float32)
        for i in hl.tile(dim):
            low = torch.addmm(low, x[s, t, i], a[adapter, :, i].T)
        rounded = (low * 2.0).to(x.dtype)
        for j in hl.tile(base.size(2)):
            out[s, t, j] = base[s, t, j] + rounded @ b[adapter, j, :].T
    return out


def _adapters(x: Tensor, a: Tensor, b: Tensor, chosen: Tensor, base: Tensor) -> Tensor:
    return base + (x @ a[chosen].mT * 2.0) @ b[chosen].mT


@workload(adapters, _adapters, (2, 20, 48), (8, 32, 2048), (32, 512, 4096))
def _requests(new: Inputs, batch: int, length: int, dim: int) -> Any:
    x, base = (new.halves(batch, length, dim) for _ in range(2))
    a, b = new.halves(8, 16, dim, scale=0.05), new.halves(8, dim, 16, scale=0.1)
    return x, a, b, new.indices(8, batch), base


def sparse_attention(q: Tensor, k: Tensor, v: Tensor, blocks: Tensor) -> Tensor:
    """Each block of 64 queries attends to the blocks of keys that it lists."""
    heads, length, dim = q.shape
    dim = hl.specialize(dim)
    out = torch.empty_like(q)
    for own, m in hl.tile([heads, length], block_size=[1, 64]):
        h = own.begin
        query = q[h, m, :]
        top, total, acc = hl.full([m], float("-inf")), hl.zeros([m]), hl.zeros([m, dim])
        for slot in hl.grid(blocks.size(2)):
            n = blocks[h, m.id, slot] * 64 + hl.arange(64)
            scores = hl.dot(query, k[h, n, :].T, out_dtype=torch.float32)
            new_top = torch.maximum(top, scores.amax(-1))
            p, kept = torch.exp(scores - new_top[:, None]), torch.exp(top - new_top)
            total = total * kept + p.sum(-1)
            acc = hl.dot(p.to(v.dtype), v[h, n, :], acc=acc * kept[:, None])
            top = new_top
        out[h, m, :] = (acc / total[:, None]).to(out.dtype)
    return out


def _sparse_attention(q: Tensor, k: Tensor, v: Tensor, blocks: Tensor) -> Tensor:
    heads = torch.arange(q.size(0), device=q.device)[:, None, None]
    key, value = (x.unflatten(1, [-1, 64])[heads, blocks].flatten(2, 3) for x in (k, v))
    return ((q.unflatten(1, [-1, 64]) @ key.mT).softmax(-1) @ value).flatten(1, 2)


@workload(
    sparse_attention, _sparse_attention, (2, 128, 32, 2), (8, 512, 64, 4), (32, 4096, 128, 16)
)
def _blocks(new: Inputs, heads: int, length: int, dim: int, count: int) -> Any:
    halves = (new.halves(heads, length, dim, scale=0.3) for _ in range(3))
    return *halves, new.indices(length // 64, heads, length // 64, count).int()


def weight_gradient(x: Tensor, d_out: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
    """Of a linear layer before a ReLU, and of its bias."""
    dw = torch.empty([d_out.size(1), x.size(1)], dtype=torch.float32, device=x.device)
    db = torch.empty([d_out.size(1)], dtype=torch.float32, device=x.device)
    for n, i in hl.tile(dw.shape):
        acc, total = hl.zeros([n, i]), hl.zeros([n])
        for m in hl.tile(x.size(0)):
            given = torch.where(hidden[m, n] > 0, d_out[m, n], 0.0)
            acc = torch.addmm(acc, given.T, x[m, i])
            total += given.float().sum(0)
        dw[n, i] = acc
        if i.begin == 0:
            db[n] = total
    return dw, db


def _weight_gradient(x: Tensor, d_out: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
    given = torch.where(hidden > 0, d_out, 0.0)
    return (given.T @ x).float(), given.float().sum(0)


@workload(weight_gradient, _weight_gradient, (100, 24, 40), (4096, 128, 128), (131_072, 256, 512))
def _batches(new: Inputs, rows: int, inputs: int, outputs: int) -> Any:
    return new.halves(rows, inputs), new.halves(rows, outputs), new.halves(rows, outputs)
