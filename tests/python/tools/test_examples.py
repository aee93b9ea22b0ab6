"""The kernels and models of `examples/`."""

import pytest
import torch
import torch.nn.functional as F

from examples import adamw, decoder_layer
from examples.alibi_attention import alibi_attention, alibi_bias, alibi_slopes
from examples.matmul_epilogue import matmul_with_epilogue, squared_relu_plus
from examples.softcap_attention import softcap_attention, softcap_attention_reference
from examples.window_attention import window_attention, window_attention_reference
from op_testing import check, each, each_dtype, noise


@each("size", (37, 21, 75), (136, 72, 200))
def test_matmul_with_epilogue(device, size):
    m, n, k = size
    a, b, residual = (noise(shape, device, torch.bfloat16) for shape in ((m, k), (k, n), (m, n)))
    check(
        lambda *tensors: matmul_with_epilogue(*tensors, squared_relu_plus),
        lambda a, b, residual: squared_relu_plus(a @ b, residual),
        *(a, b, residual),
    )


@pytest.mark.matrix
@each_dtype
@each("dim", 64, 96)
def test_alibi_attention(device, dtype, dim):
    def reference(q, k, v, slopes):
        return F.scaled_dot_product_attention(q, k, v, attn_mask=alibi_bias(slopes, 150))

    q, k, v = (noise((1, 2, 150, dim), device, dtype, seed=seed) for seed in range(3))
    check(alibi_attention, reference, q, k, v, alibi_slopes(2, device), rounds_terms=True)


def test_window_attention(device):
    q, k, v = (noise((1, 1, 450, 64), device, torch.bfloat16, seed=seed) for seed in range(3))
    for window in (1, 100, 256, 300, 10**6):
        check(window_attention, window_attention_reference, q, k, v, window, rounds_terms=True)


def test_softcap_attention(device):
    q, k, v = (noise((1, 2, 150, 64), device, torch.bfloat16, seed=seed) for seed in range(3))
    for cap in (0.5, 50.0):
        check(softcap_attention, softcap_attention_reference, q, k, v, cap, rounds_terms=True)


def test_adamw(device):
    got, want = (adamw.trained(kind, device) for kind in (adamw.AdamW, torch.optim.AdamW))
    torch.testing.assert_close(got, want)


@pytest.mark.parametrize("dtype,limit", [(torch.float32, 1e-4), (torch.bfloat16, 3e-2)])
def test_decoder_layer(device, dtype, limit):
    x, weights = decoder_layer.make_inputs(decoder_layer.TINY, device, dtype)
    got = decoder_layer.decoder_layer(torch.ops.tile, x, weights)
    wide = {name: weight.double() for name, weight in weights.items()}
    want = decoder_layer.decoder_layer(decoder_layer.Eager, x.double(), wide)
    assert decoder_layer.worst_token_error(got, want) < limit
