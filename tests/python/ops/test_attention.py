"""attention."""

import math

import pytest
import torch

import torch_tile.ops
from op_references import attention, each_mask, inputs
from op_testing import check, each, each_dtype, each_form, each_layout, noise


def check_attention(q, k, v, **options):
    # The weights are rounded before they meet `v`, so the result is rounded more than once.
    return check(torch.ops.tile.attention, attention, q, k, v, rounds_terms=True, **options)


@pytest.mark.matrix
@each_dtype
@each_mask
@each("dim", 32, 64, 80, 96, 128, 256)
def test_head_dims(device, dtype, causal, dim):
    check_attention(
        *inputs(device, dtype, heads=(1, 1), lengths=(150, 150), dim=dim), causal=causal
    )


@pytest.mark.matrix
@each_dtype
@each_mask
@each("lengths", (0, 5), (5, 0), (1, 1), (1, 300), (37, 141), (141, 37), (256, 256))
def test_lengths(device, dtype, causal, lengths):
    check_attention(*inputs(device, dtype, heads=(1, 1), lengths=lengths), causal=causal)


@pytest.mark.matrix
@each_dtype
@each_mask
@each_layout
def test_views(device, dtype, causal, layout):
    check_attention(*inputs(device, dtype, layout), causal=causal)


@pytest.mark.matrix
@each_mask
@each("heads", (4, 2), (3, 1), (0, 0))
@each("batch", (), (0,), (2,), (2, 1))
def test_batches_and_grouped_heads(device, causal, heads, batch):
    operands = inputs(device, torch.bfloat16, batch=batch, heads=heads, lengths=(19, 23))
    check_attention(*operands, causal=causal)


@pytest.mark.matrix
@pytest.mark.full("sim")
@each_form
@each("heads", (8, 2), (3, 3), (70, 1))
@each("keys", 0, 1, 255, 1031)
@each("batch", (), (3,))
def test_one_query_against_a_cache(device, dtype, layout, heads, keys, batch):
    check_attention(*inputs(device, dtype, layout, batch, heads, (1, keys)))


def test_a_cache_in_many_parts(device, monkeypatch, request):
    """Some parts weigh nothing, and one head sees no key at all."""
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(132))
    torch_tile.ops.attention._forget_plans()
    request.addfinalizer(torch_tile.ops.attention._forget_plans)
    q, k, v = inputs(device, torch.bfloat16, heads=(4, 2), lengths=(1, 9000), dim=128)
    k[:, 0, :5000, 0] = k[:, 1, :, 0] = -math.inf
    got = check_attention(q.abs() + 0.1, k[:, :, :8990], v[:, :, :8990])
    assert not got[0, 2:].any()


def test_the_result_keeps_the_layout_of_a_projection(device):
    q, k, v = (
        noise((2, 19, 3, 64), device, torch.bfloat16, seed=s).transpose(1, 2) for s in range(3)
    )
    assert check_attention(q, k, v, causal=True).stride() == q.stride()


@each_mask
@each("scale", 0.3, 0.0, -0.3, 1e-60)
def test_scales(device, causal, scale):
    check_attention(*inputs(device, torch.float16), causal=causal, scale=scale)


def test_large_scores_do_not_overflow(device):
    q, k, v = inputs(device, torch.float16)
    check_attention(q.abs() * 8, -k.abs() * 8, v, causal=True)


@each_mask
def test_nan_stays_in_its_row(device, causal):
    q, k, v = inputs(device, torch.float16)
    q[0, 1, 3, 0] = math.nan
    assert check_attention(q, k, v, causal=causal).isnan().sum() == q.size(-1)


@each_mask
def test_scores_of_minus_infinity_weigh_nothing(device, causal):
    q, k, v = inputs(device, torch.float16, heads=(1, 1), lengths=(150, 150))
    k[:, :, :140, 0] = -math.inf
    check_attention(q.abs() + 0.1, k, v, causal=causal)


@pytest.mark.modes("cuda")
@each_mask
@each("dim", 64, 96, 128, 256)
def test_large(device, causal, dim):
    operands = inputs(device, torch.bfloat16, "dense", (3,), (8, 2), (1500, 2048), dim)
    check_attention(*operands, causal=causal)
