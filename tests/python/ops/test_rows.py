"""softmax, rms_norm, layer_norm, cumsum and cross_entropy."""

import math

import pytest
import torch

import torch_tile.ops  # noqa: F401
from op_references import cross_entropy, labels_for, layer_norm, rms_norm
from op_testing import check, each, each_dtype, each_form, each_layout, noise, on_the_host
from torch_tile.exc import DeviceAssertionError

ops = torch.ops.tile
each_shape = each("shape", (7,), (0, 8), (3, 0), (1, 1), (5, 37), (33, 256), (2, 3, 100))


def softmax(x):
    return torch.softmax(x, -1)


def check_normalisations(x):
    weight, bias = (noise(x.shape[-1:], x.device, x.dtype, seed=seed) for seed in (1, 2))
    check(ops.softmax, softmax, x)
    check(ops.rms_norm, rms_norm, x, weight)
    check(ops.layer_norm, layer_norm, x, weight, bias)


@pytest.mark.matrix
@each_dtype
@each_layout
@each_shape
def test_softmax(device, dtype, layout, shape):
    check(ops.softmax, softmax, noise(shape, device, dtype, layout, scale=3.0))


@pytest.mark.matrix
@each_dtype
@each_layout
@each_shape
def test_rms_norm(device, dtype, layout, shape):
    weight = noise(shape[-1:], device, dtype, layout, seed=1)
    check(ops.rms_norm, rms_norm, noise(shape, device, dtype, layout), weight)


@pytest.mark.matrix
@each_dtype
@each_layout
@each_shape
def test_layer_norm(device, dtype, layout, shape):
    weight, bias = (noise(shape[-1:], device, dtype, layout, seed) for seed in (1, 2))
    check(ops.layer_norm, layer_norm, noise(shape, device, dtype, layout), weight, bias)


@pytest.mark.matrix
@each_dtype
@each_layout
@each("shape", (7,), (0, 8), (1, 1), (5, 37), (70, 256), (2, 3, 100))
def test_cross_entropy(device, dtype, layout, shape):
    logits = noise(shape, device, dtype, layout, scale=3.0)
    check(ops.cross_entropy, cross_entropy, logits, labels_for(logits))


@pytest.mark.matrix
@pytest.mark.full("sim")
@each_form
@each("shape", (7,), (0, 8), (3, 0), (1, 1), (33, 256), (2, 3, 100), (2, 9001))
def test_cumsum(device, dtype, layout, shape):
    check(ops.cumsum, lambda x: x.cumsum(-1), noise(shape, device, dtype, layout))


def test_cumsum_keeps_nan_from_what_comes_before(device):
    x = noise((3, 5000), device)
    x[0, 4500], x[1, 17] = math.nan, math.inf
    torch.testing.assert_close(ops.cumsum(x), x.cumsum(-1), rtol=0, atol=1e-3, equal_nan=True)


@pytest.mark.matrix
@each_dtype
@each("width", 4099, 50257, 65536)
def test_wide_rows(device, dtype, width):
    x = noise((2, width), device, dtype)
    check_normalisations(x)
    check(ops.cross_entropy, cross_entropy, x, labels_for(x))


def test_nan_and_infinity_stay_in_their_rows(device):
    x = noise((5, 37), device)
    x[0, 36], x[1, :30], x[2], x[3, 4] = math.nan, -math.inf, -math.inf, math.inf
    check_normalisations(x)


def test_a_wide_row_may_start_with_minus_infinity(device):
    x = noise((2, 50257), device)
    x[0, :40000] = -math.inf
    check(ops.softmax, softmax, x)
    check(ops.cross_entropy, cross_entropy, x, torch.tensor([50256, 0], device=device))


def test_large_values_do_not_overflow(device):
    x = noise((5, 37), device, torch.float16, scale=5000.0)
    check_normalisations(x)
    check(ops.cross_entropy, cross_entropy, x, labels_for(x))


def test_layer_norm_survives_a_large_mean(device):
    x, weight = noise((5, 37), device) + 3000.0, noise((37,), device)
    want = layer_norm(x.double(), weight, weight).float()
    torch.testing.assert_close(ops.layer_norm(x, weight, weight), want, rtol=2e-3, atol=2e-3)


def test_norms_take_eps_and_fp32_weights(device):
    x, weight = noise((5, 37), device, torch.bfloat16), noise((37,), device)
    check(ops.rms_norm, rms_norm, x, weight, eps=0.5)
    check(ops.layer_norm, layer_norm, x, weight, weight, eps=0.5)


@each("ignore_index", -100, 3, 2**40)
def test_cross_entropy_ignores_rows(device, ignore_index):
    logits = noise((5, 37), device)
    logits[1] = math.nan
    labels = torch.tensor([0, ignore_index, 36, ignore_index, 7], device=device)
    check(ops.cross_entropy, cross_entropy, logits, labels, ignore_index=ignore_index)
    assert ops.cross_entropy(logits, labels.fill_(ignore_index), ignore_index).isnan()


def test_cross_entropy_takes_int32_and_stepped_labels(device):
    labels = torch.arange(10, dtype=torch.int32, device=device)[::2]
    check(ops.cross_entropy, cross_entropy, noise((5, 37), device), labels)


@on_the_host
@each("label", -1, 37, 2**32 + 1, -(2**62))
@each("learns", False, True)
def test_a_label_that_is_no_class_is_refused(device, label, learns):
    labels = torch.tensor([0, 1, label, 3, 4], device=device)
    with pytest.raises(DeviceAssertionError, match="neither a class nor ignore_index"):
        ops.cross_entropy(noise((5, 37), device).requires_grad_(learns), labels)


@each("value", math.nan, math.inf, -math.inf)
def test_cross_entropy_of_a_special_logit(device, value):
    logits = noise((5, 37), device)
    logits[2, 2] = value
    check(ops.cross_entropy, cross_entropy, logits, torch.arange(5, device=device))


@pytest.mark.modes("cuda")
@each("shape", (4099, 1024), (1024, 7168), (300, 8192), (67, 131072))
def test_large(device, shape):
    x = noise(shape, device, torch.bfloat16)
    check_normalisations(x)
    check(ops.cross_entropy, cross_entropy, x, labels_for(x))
