"""Kernels on the edge of what the derivation's shortcuts may assume."""

import math

import pytest
import torch

import torch_tile.language as hl
from gradient_testing import check_gradients, reals
from language_testing import kernel


def check(function, *args, ref=None, tolerance=1e-7):
    """Against `ref`, or else ref-eager. The kernel may write its arguments."""

    def on_copies(call):
        return lambda *xs: call(*(x.clone() if torch.is_tensor(x) else x for x in xs))

    def eagerly(*xs):
        own = [x.to(like.dtype) for x, like in zip(xs, args, strict=True)]
        return function.bind(own).run_ref(*own)

    check_gradients(on_copies(function), on_copies(ref or eagerly), *args, tolerance=tolerance)


def test_a_sink_as_the_first_maximum(device):
    @kernel(4, 4)
    def sink(q, k, v, s):
        out = torch.empty_like(q)
        for i in hl.tile(q.size(0)):
            peak, total, acc = s[i], hl.full([i], 1.0, q.dtype), hl.zeros([i, q.size(1)], q.dtype)
            for j in hl.tile(k.size(0)):
                z = q[i, :] @ k[j, :].T
                n = torch.maximum(peak, z.amax(-1))
                p, a = (z - n[:, None]).exp(), (peak - n).exp()
                total, acc, peak = total * a + p.sum(-1), acc * a[:, None] + p @ v[j, :], n
            out[i, :] = acc / total[:, None]
        return out

    check(
        sink,
        reals(device, 7, 8),
        reals(device, 9, 8),
        reals(device, 9, 8).cos(),
        reals(device, 7),
        ref=lambda q, k, v, s: torch.cat([q @ k.T, s[:, None]], 1).softmax(-1)[:, :-1] @ v,
    )


def test_an_online_softmax_that_goes_on_from_a_loaded_state(device):
    @kernel(4, 4)
    def ring(z, first_peak, first_total):
        out = torch.empty_like(first_peak)
        for i in hl.tile(z.size(0)):
            peak, total = first_peak[i], first_total[i]
            for j in hl.tile(z.size(1)):
                n = torch.maximum(peak, z[i, j].amax(-1))
                total, peak = total * (peak - n).exp() + (z[i, j] - n[:, None]).exp().sum(-1), n
            out[i] = peak + total.log()
        return out

    check(
        ring,
        reals(device, 7, 9),
        reals(device, 7),
        reals(device, 7).abs(),
        ref=lambda z, peak, total: (total * peak.exp() + z.exp().sum(1)).log(),
    )


def test_a_store_that_programs_repeat_and_then_load(device):
    @kernel(4, 4)
    def redundant(x, w):
        s, out = torch.empty_like(x), x.new_empty(x.size(0), w.size(0))
        for i, j in hl.tile(out.size()):
            s[i] = x[i] * 2
            out[i, j] = s[i][:, None] * w[j][None, :]
        return out

    check(redundant, reals(device, 9), reals(device, 300), ref=lambda x, w: 2 * x[:, None] * w)


def test_a_guard_that_is_ored_with_a_flag(device):
    @kernel(4)
    def guard(x, raw):
        out = torch.empty_like(x)
        for i in hl.tile(x.size(0)):
            e = (x[i, :] - x[i, :].amax(-1, keepdim=True)).exp()
            total = e.sum(-1)
            out[i, :] = e / torch.where((total == 0) | raw[i], 1.0, total)[:, None]
        return out

    check(guard, reals(device, 7, 5), torch.arange(7, device=device) % 2 == 0)


def test_a_guard_on_a_sum_that_may_be_negative(device):
    @kernel(4)
    def guard(x, y):
        out = x.new_empty(x.size(0))
        for i in hl.tile(x.size(0)):
            e = (x[i, :] - x[i, :].amax(-1, keepdim=True)).exp()
            d = (e * y[i, :]).sum(-1)
            out[i] = e.sum(-1) / torch.where(d > 0, d, 1.0)
        return out

    check(guard, reals(device, 7, 5), -reals(device, 7, 5).abs())


def test_an_exchanged_range_with_two_exponentials(device):
    @kernel(4, 4)
    def decay(q, k, v, a):
        out = torch.empty_like(q)
        for i in hl.tile(q.size(0)):
            acc = hl.zeros([i, q.size(1)], q.dtype)
            for j in hl.tile(0, i.begin):
                acc = (
                    acc
                    + ((q[i, :] @ k[j, :].T).exp() * (a[i][:, None] - a[j][None, :]).exp())
                    @ v[j, :]
                )
            out[i, :] = acc
        return out

    x = reals(device, 70, 8, dtype=torch.float32) * 0.3
    check(decay, x, x.cos(), x.sin(), -3 * torch.arange(70.0, device=device), tolerance=1e-3)


def test_an_exchanged_range_reads_rows_that_the_forward_pass_skips(device):
    @kernel(4, 4)
    def gaps(q, k, v):
        out = torch.empty_like(q)
        for i in hl.tile(q.size(0)):
            acc = hl.zeros([i, q.size(1)], q.dtype)
            for j in hl.tile(2 * i.begin, 2 * i.begin + 4):
                acc = acc + (q[i, :] @ k[j, :].T).exp() @ v[j, :]
            out[i, :] = acc
        return out

    v = reals(device, 24, 8).cos()
    v[4:8] = math.nan
    check(gaps, reals(device, 12, 8), reals(device, 24, 8), v)


def test_a_long_row_that_is_shifted_in_place(device):
    @kernel()
    def shift(x):
        n = x.size(1)
        for i in hl.grid(x.size(0)):
            x[i, 0 : n - 1] = x[i, 1:n] * 2
        return x

    check(shift, reals(device, 3, 5000), ref=lambda x: torch.cat([x[:, 1:] * 2, x[:, -1:]], 1))


def test_the_maximum_of_a_long_row_of_a_product(device):
    @kernel(8, 16)
    def maxsim(a, b):
        out = a.new_empty(a.size(0))
        for i in hl.tile(a.size(0)):
            acc = hl.zeros([i, b.size(1)], torch.float32)
            for k in hl.tile(a.size(1)):
                acc = hl.dot(a[i, k], b[k, :], acc=acc)
            out[i] = acc.amax(-1)
        return out

    f = torch.float32
    check(
        maxsim,
        reals(device, 20, 200, dtype=f),
        reals(device, 200, 300, dtype=f),
        ref=lambda a, b: (a @ b).amax(-1),
        tolerance=1e-3,
    )


def test_the_maximum_of_an_activation_that_is_kept_in_bf16(device):
    @kernel(8, 16)
    def quant(a, b):
        out, scale = a.new_empty(a.size(0), b.size(1)), a.new_empty(a.size(0))
        for i in hl.tile(a.size(0)):
            acc = hl.zeros([i, b.size(1)], torch.float32)
            for k in hl.tile(a.size(1)):
                acc = hl.dot(a[i, k], b[k, :], acc=acc)
            y = torch.nn.functional.silu(acc).to(a.dtype)
            out[i, :], scale[i] = y, y.amax(-1)
        return out, scale

    a, b = (
        (reals(device, 20, 40) * 0.2).bfloat16().requires_grad_(),
        reals(device, 40, 300).bfloat16(),
    )
    quant(a, b)[1].sum().backward()
    assert a.grad.isfinite().all()


def test_a_scale_is_applied_before_a_gradient_is_rounded_to_fp16(device):
    @kernel(8, 16)
    def scores(a, b, scale: float):
        out = a.new_empty(a.size(0), b.size(1), dtype=torch.float32)
        for i, j in hl.tile(out.size()):
            out[i, j] = hl.dot(a[i, :], b[:, j]) * scale
        return out

    a, b = reals(device, 20, 16).half().requires_grad_(), reals(device, 16, 20).half()
    g = reals(device, 20, 20).float() * 65536
    want = torch.autograd.grad((a @ b).float() * 1e-3, a, g)
    torch.testing.assert_close(
        torch.autograd.grad(scores(a, b, 1e-3), a, g), want, rtol=1e-2, atol=1
    )


@pytest.mark.modes("cpu", "sim", "cuda")  # Ref-eager gives NaN, as PyTorch does.
def test_a_scalar_division_by_zero_on_the_side_not_taken(device):
    @kernel(4)
    def masked(x, w, mask, n):
        out = torch.empty_like(x)
        for b in hl.grid(x.size(0)):
            for t in hl.tile(x.size(1)):
                out[b, t, :] = torch.where(
                    mask[b, t][:, None], (x[b, t, :] + w[None, :]) / n[b], 0.0
                )
        return out

    mask = torch.arange(6, device=device) < torch.tensor([3, 0, 6], device=device)[:, None]
    check(
        masked,
        reals(device, 3, 6, 5),
        reals(device, 5),
        mask,
        mask.sum(1),
        ref=lambda x, w, live, n: torch.where(
            live[..., None], (x + w) / n.clamp(min=1)[:, None, None], 0
        ),
    )


def test_a_choice_by_equality_with_a_maximum(device):
    @kernel(4, 16)
    def top(a, b):
        out = a.new_empty(a.size(0))
        for i in hl.tile(a.size(0)):
            acc = hl.zeros([i, b.size(1)], a.dtype)
            for k in hl.tile(a.size(1)):
                acc = acc + a[i, k] @ b[k, :]
            out[i] = torch.where(acc == acc.amax(-1)[:, None], acc, 0.0).sum(-1)
        return out

    f = torch.float32
    check(
        top,
        reals(device, 9, 200, dtype=f),
        reals(device, 200, 300, dtype=f),
        ref=lambda a, b: (a @ b).amax(-1),
        tolerance=1e-3,
    )


def test_overlapping_windows_that_store_the_same_values(device):
    @kernel()
    def halo(x):
        out = torch.empty_like(x)
        for b in hl.grid(x.size(0) // 4 - 1):
            p = b * 4 + hl.arange(8)
            out[p] = x[p].sin()
        return out

    check(halo, reals(device, 40), ref=torch.sin)


def test_a_scatter_under_deterministic_algorithms(device):
    @kernel(4)
    def rotate_into(k, cos, positions):
        out = torch.zeros_like(cos)
        for t in hl.tile(k.size(0)):
            p = positions[t]
            out[p, :] = k[t, :] * cos[p, :]
        return out

    torch.use_deterministic_algorithms(True)
    try:
        check(
            rotate_into,
            reals(device, 7, 3),
            reals(device, 20, 3),
            torch.arange(7, device=device) * 2,
        )
    finally:
        torch.use_deterministic_algorithms(False)


def test_second_derivatives_of_a_recurrence_with_a_shared_weight(device):
    @kernel(4)
    def rnn(x, w):
        out = torch.empty_like(x[:, 0])
        for i in hl.tile(x.size(0)):
            h = hl.zeros([i, x.size(2)], x.dtype)
            for t in range(x.size(1)):
                h = (h * w[None, :] + x[i, t, :]).tanh()
            out[i, :] = h
        return out

    x, w = reals(device, 20, 40, 3).requires_grad_(), reals(device, 3).requires_grad_()
    found = []
    for out in (rnn(x, w), rnn.bind((x, w)).run_ref(x, w)):
        dx, dw = torch.autograd.grad(out.sum(), [x, w], create_graph=True)
        found.append(torch.autograd.grad(dx.square().sum() + dw.square().sum(), [x, w]))
    torch.testing.assert_close(*found)


def test_a_program_per_token_stores_its_sequences_value(device):
    @kernel()
    def by_sequence(w, sid):
        s = torch.zeros_like(w)
        for t in hl.grid(sid.size(0)):
            b = sid[t]
            s[b] = w[b].sin()
        return s

    check(
        by_sequence,
        reals(device, 3),
        torch.arange(9, device=device) // 3,
        ref=lambda w, sid: w.sin(),
    )


def test_an_exchanged_range_with_a_decay_by_distance(device):
    @kernel(4, 4)
    def far(q, k, v):
        out = torch.empty_like(q)
        for i in hl.tile(q.size(0)):
            acc = hl.zeros([i, q.size(1)], q.dtype)
            for j in hl.tile(0, i.begin):
                acc = (
                    acc
                    + ((q[i, :] @ k[j, :].T).exp() / (i.index[:, None] - j.index[None, :]))
                    @ v[j, :]
                )
            out[i, :] = acc
        return out

    check(far, reals(device, 37, 4), reals(device, 37, 4).sin(), reals(device, 37, 4).cos())


def test_a_causal_loop_over_blocks_with_tiles_inside(device):
    @kernel(4)
    def blocks(q, k, v):
        out = torch.empty_like(q)
        for i in hl.grid(q.size(0)):
            acc = hl.zeros([q.size(1), q.size(2)], q.dtype)
            for b in range(0, i + 1, 2):
                for j in hl.tile(b * 4, b * 4 + 4):
                    acc = acc + (q[i, :, :] @ k[j, :].T).sin() @ v[j, :]
            out[i, :, :] = acc
        return out

    check(blocks, reals(device, 7, 4, 4), reals(device, 28, 4), reals(device, 28, 4).cos())


def test_a_bf16_softmax_whose_row_has_no_term(device):
    @kernel(16, 16)
    def earlier(q, k, v, own):
        out = torch.empty_like(q)
        for i in hl.tile(q.size(0)):
            peak, total = hl.zeros([i], torch.float32), hl.zeros([i], torch.float32)
            acc = hl.zeros([i, q.size(1)], torch.float32)
            for j in hl.tile(k.size(0)):
                z = torch.where(
                    j.index[None, :] < i.index[:, None], hl.dot(q[i, :], k[j, :].T), -math.inf
                )
                n = torch.maximum(peak, z.amax(-1))
                p, a = (z - n[:, None]).exp(), (peak - n).exp()
                total, acc, peak = (
                    total * a + p.sum(-1),
                    hl.dot(p.to(v.dtype), v[j, :], acc=acc * a[:, None]),
                    n,
                )
            e = (own[i] - peak).exp()
            out[i, :] = (acc + e[:, None] * q[i, :]) / (total + e)[:, None]
        return out

    x = (reals(device, 20, 16) * 0.3).bfloat16()
    check(earlier, x, x.cos() * 0.3, x.sin(), torch.zeros(20, device=device), tolerance=0.05)
