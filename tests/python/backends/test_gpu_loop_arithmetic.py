"""The exponentials and sums beside the dots of a loop."""

import math

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from gpu_testing import assert_exact_after_cast, run, small_numbers

pytestmark = pytest.mark.modes("sim", "sim:sm_86", "cuda")


def weighted_values(q, k, v, exponential, scale: hl.constexpr):
    dim = hl.specialize(v.size(1))
    out = torch.empty([q.size(0), dim], device=q.device)
    totals = torch.empty([q.size(0)], device=q.device)
    for rows in hl.tile(q.size(0), block_size=64):
        peak = hl.full([rows], -math.inf)
        total = hl.full([rows], 3.0)
        acc = hl.zeros([rows, dim])
        for keys in hl.tile(k.size(0), block_size=32):
            scores = hl.dot(q[rows, :], k[keys, :].T, out_dtype=torch.float32) * scale
            new_peak = torch.maximum(peak, scores.amax(-1))
            weights = exponential(scores - new_peak[:, None])
            decay = exponential(peak - new_peak)
            total = total * decay + weights.sum(-1)
            acc = hl.dot(weights.to(v.dtype), v[keys, :], acc=acc * decay[:, None])
            peak = new_peak
        out[rows, :] = acc
        totals[rows] = total
    return out, totals


@pytest.mark.parametrize(
    ("exponential", "scale"), [(torch.exp, 0.3), (torch.exp2, 0.3), (torch.exp, -0.3)]
)
def test_scores_of_any_size_cancel_against_their_maximum(device, exponential, scale):
    q, k, v = (small_numbers(n, 32, device=device, seed=n).bfloat16() for n in (70, 100, 101))
    v = v[:100]
    q *= (2.0 ** torch.arange(-2, 103, 1.5).floor().to(device))[:, None]
    out, totals = run(weighted_values, q, k, v, exponential, scale, uses="fast_exp2(")
    scores = (q.float() @ k.float().T) * scale
    weights = exponential(scores.double() - scores.amax(-1, keepdim=True))
    torch.testing.assert_close(totals.double(), weights.sum(-1), rtol=1e-4, atol=0)
    torch.testing.assert_close(out.double(), weights @ v.double(), rtol=0.02, atol=0.05)


def test_a_subnormal_weight_still_counts(device):
    q, k, v = (torch.zeros(64, 32, device=device, dtype=torch.bfloat16) for _ in range(3))
    q[:, 0], k[1:, 0], v[1] = 1, -130, 2.0**120
    out, _ = run(weighted_values, q, k, v, torch.exp2, 1.0, uses="fast_exp2(")
    assert (out == 2.0**-10).all()


def test_an_exponential_that_is_also_stored_stays_exact(device):
    def kernel(x, w):
        kept, out = torch.empty_like(x), torch.empty_like(x)
        for rows in hl.tile(x.size(0)):
            kept[rows, :] = powers = torch.exp(x[rows, :])
            out[rows, :] = hl.dot(powers.to(w.dtype), w[:, :], out_dtype=torch.float32)
        return kept, out

    x = torch.linspace(60, 80, 64 * 32, device=device).view(64, 32)
    kept, _ = run(kernel, x, small_numbers(32, 32, device=device).bfloat16(), uses="expf(")
    torch.testing.assert_close(kept.double(), x.double().exp(), rtol=3e-7, atol=0)


def row_totals(a, b, factors):
    out = torch.empty([a.size(0)], device=a.device)
    for rows in hl.tile(a.size(0), block_size=64):
        total = factors[rows]
        for columns in hl.tile(b.size(1), block_size=32):
            product = hl.dot(a[rows, :], b[:, columns], out_dtype=torch.float32)
            total = total * factors[rows] + product.abs().sum(-1)
        out[rows] = total
    return out


def test_a_running_sum_may_be_scaled_by_infinity(device):
    a, b = small_numbers(64, 32, device=device), small_numbers(32, 80, device=device, seed=1)
    want = factors = torch.tensor([1.0, math.inf, -2.0, 0.0], device=device).repeat(16)
    for part in (a.float() @ b.float()).abs().split(32, 1):
        want = want * factors + part.sum(-1)
    assert_exact_after_cast(run(row_totals, a, b, factors, uses="shuffle_xor"), want)


def test_a_total_that_one_op_uses_twice(device):
    def kernel(a, b):
        out = torch.empty([a.size(0)], device=a.device)
        for rows in hl.tile(a.size(0), block_size=64):
            total = hl.zeros([rows])
            for columns in hl.tile(b.size(1), block_size=32):
                total = total + hl.dot(a[rows, :], b[:, columns], out_dtype=torch.float32).sum(-1)
            out[rows] = total * total
        return out

    a, b = small_numbers(70, 32, device=device), small_numbers(32, 80, device=device, seed=1)
    got = run(kernel, a, b, uses="shuffle_xor", loop_splits=1)
    assert_exact_after_cast(got, (a.float() @ b.float()).sum(-1) ** 2)


def test_a_power_of_two_scales_a_tf32_operand_exactly(device):
    @tt.kernel(dot_precision="tf32")
    def kernel(x, exponents, w):
        out = torch.empty_like(x)
        for rows in hl.tile(x.size(0)):
            out[rows, :] = hl.dot(x[rows, :] * torch.exp2(exponents[rows, :] - 1), w[:, :])
        return out

    x, exponents, w = (small_numbers(32, 32, device=device, seed=i).float() for i in range(3))
    want = (x * torch.exp2(exponents - 1)).double() @ w.double()
    assert_exact_after_cast(kernel(x, exponents, w), want)
