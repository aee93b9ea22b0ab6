"""Each pointwise function has PyTorch's gradient, also at its kinks and ties."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import special

import torch_tile.language as hl
from gradient_testing import check_gradients, check_rows, positives, reals, table
from language_testing import kernel

aten = torch.ops.aten


@kernel(4, 8)
def each_plane(functions, x, y, z):
    """Function `i` gets plane `i`, so the first index of a mismatch says which is wrong."""
    out = torch.empty_like(x)
    for rows, columns in hl.tile(x.shape[1:]):
        for i, function in enumerate(functions):
            place = i, rows, columns
            out[place] = function(x[place], y[place], z[place])
    return out


def check_planes(functions, *inputs, **options):
    def reference(*planes):
        return torch.stack([f(*each) for f, *each in zip(functions, *planes)])

    planes = [x.repeat(len(functions), 1, 1) for x in inputs]
    check_gradients(lambda *xs: each_plane(functions, *xs), reference, *planes, **options)


def unary(*functions):
    return [lambda x, y, z, f=f: f(x) for f in functions]


def binary(*functions):
    return [lambda x, y, z, f=f: f(x, y) for f in functions]


ON_REALS = {
    "arithmetic": [
        *unary(torch.neg, torch.square, torch.reciprocal, torch.deg2rad, torch.rad2deg),
        *binary(torch.add, torch.sub, torch.mul, torch.div, torch.fmod, torch.remainder),
        lambda x, y, z: torch.add(x, y, alpha=3) * torch.sub(y, z, alpha=0.5),
        lambda x, y, z: torch.addcmul(x, y, z, value=2),
        lambda x, y, z: torch.addcdiv(x, y, z, value=2),
        lambda x, y, z: torch.lerp(x, y, z),
    ],
    "steps": [
        lambda x, y, z: x * (y.floor() + y.ceil() + y.trunc() + y.round() + y.sign() + y.angle()),
        lambda x, y, z: x * (y.round(decimals=1) + (y * 20).round(decimals=-1)),
        lambda x, y, z: z * torch.div(x, y, rounding_mode="floor"),
        lambda x, y, z: z * torch.div(x, y, rounding_mode="trunc"),
        lambda x, y, z: x * (y > z) + y.long(),
        lambda x, y, z: x * y.detach(),
        *unary(torch.frac, lambda x: torch.frexp(x)[0]),
    ],
    "exponentials": [
        *unary(torch.exp, torch.exp2, torch.expm1, torch.sinh, torch.cosh, torch.tanh, torch.asinh),
        *binary(torch.logaddexp, torch.logaddexp2),
        lambda x, y, z: x**2 + y**3 + z**-2 + x**1 + y**0,
        lambda x, y, z: 2**x + 3**y,
    ],
    "angles": [
        *unary(torch.sin, torch.cos, torch.tan, torch.atan, torch.sinc),
        *binary(torch.atan2, torch.hypot, torch.copysign),
    ],
    "error_functions": unary(torch.erf, torch.erfc, special.erfcx, special.ndtr, special.log_ndtr),
    "bessel": unary(special.i0, special.i0e, special.i1, special.i1e),
    "activations": [
        *unary(torch.sigmoid, F.logsigmoid, F.silu, F.mish, F.gelu, F.softplus, F.tanhshrink),
        lambda x, y, z: F.gelu(x, approximate="tanh"),
        lambda x, y, z: F.softplus(x, 2.0, 1.5),
    ],
    "backward_functions": [
        *binary(aten.sigmoid_backward, aten.tanh_backward, aten.gelu_backward),
        lambda x, y, z: aten.gelu_backward(x, y, approximate="tanh"),
    ],
}
ON_POSITIVES = {
    "logarithms": [
        *unary(torch.sqrt, torch.rsqrt, torch.log, torch.log2, torch.log10, torch.log1p),
        *binary(torch.pow, torch.xlogy, special.xlog1py),
        lambda x, y, z: x**0.5 + y**-0.5 + z**1.7,
        lambda x, y, z: torch.acosh(x + 1) + special.entr(y),
    ],
    "gamma": unary(torch.lgamma, torch.digamma, lambda x: torch.polygamma(1, x)),
}
ON_FRACTIONS = unary(torch.asin, torch.acos, torch.atanh, torch.logit, torch.erfinv, special.ndtri)
WITH_KINKS = {
    "extremes": [
        *unary(torch.abs, torch.relu, F.relu6, F.hardtanh, F.softsign, torch.sinc),
        *binary(torch.maximum, torch.minimum, torch.fmax, torch.fmin, torch.logaddexp),
        lambda x, y, z: torch.where(x > y, x, z) + x.masked_fill(y == 0, 2.0),
    ],
    "clamps": [
        lambda x, y, z: x.clamp(-1, 0.5),
        lambda x, y, z: x.clamp(min=0) + y.clamp(max=1),
        lambda x, y, z: x.clamp(min=y),
        lambda x, y, z: x.clamp(max=y),
        lambda x, y, z: x.clamp(y, z),
    ],
    "activations": [
        *unary(F.leaky_relu, F.elu, F.selu, F.hardswish, F.hardshrink, F.softshrink, F.logsigmoid),
        lambda x, y, z: F.elu(x, 0.5) + F.celu(y, 2.0),
        lambda x, y, z: F.threshold(x, 0.5, 7.0),
        lambda x, y, z: F.softplus(x, 1.0, 3.0),
    ],
    "zeros": [
        lambda x, y, z: x.abs() ** (y.abs() + 1),
        lambda x, y, z: x**2 + y**3 + z**0,
        lambda x, y, z: torch.copysign(x, y),
        lambda x, y, z: torch.xlogy(x, y.abs() + 1),
    ],
}


def kinks(device):
    """Every pair of these, so with ties."""
    points = torch.tensor([-6, -3, -1, -0.5, 0, 0.5, 1, 3, 6], dtype=torch.float64, device=device)
    x, y = torch.meshgrid(points, points, indexing="ij")
    return x, y, y.roll(2, 1)


@pytest.mark.parametrize("name", ON_REALS)
def test_functions_of_reals(device, name):
    check_planes(ON_REALS[name], *reals(device, 3, 5, 11), tolerance=1e-7)


@pytest.mark.parametrize("name", ON_POSITIVES)
def test_functions_of_positive_numbers(device, name):
    check_planes(ON_POSITIVES[name], *positives(device, 3, 5, 11), tolerance=1e-7)


def test_functions_of_fractions(device):
    check_planes(ON_FRACTIONS, *reals(device, 3, 5, 11).sigmoid(), tolerance=1e-7)


@pytest.mark.parametrize("name", WITH_KINKS)
def test_kinks_and_ties(device, name):
    check_planes(WITH_KINKS[name], *kinks(device), tolerance=1e-7)


def test_hardsigmoid(device):
    """PyTorch rounds its slope to float32."""
    check_planes(unary(F.hardsigmoid), *kinks(device), tolerance=1e-6)


def test_functions_that_pytorch_does_not_differentiate_in_this_spelling(device):
    def reference(x, y):
        gate = y.sigmoid()
        return [x * gate * (1 + y * (1 - gate)), x * torch.div(x, y, rounding_mode="floor")]

    inputs = reals(device, 2, 5, 11)
    check_rows(lambda x, y: [aten.silu_backward(x, y), x * (x // y)], *inputs, reference=reference)


def test_what_replaces_nan_has_no_gradient_to_it(device):
    x, y = reals(device, 2, 5, 7)
    x[0, :3] = torch.tensor([math.nan, math.inf, -math.inf])
    check_rows(
        lambda x, y: [x.nan_to_num(1.0, 2.0, 3.0), x.fmax(y).clamp(max=9), y.fmin(x).clamp(min=-9)],
        x,
        y,
    )


def updated(x, y):
    v = x.exp()
    v += y
    v *= v.sin()
    w = y * 2
    w.mul_(x).sigmoid_()
    return [v, w]


def updated_reference(x, y):
    v = x.exp() + y
    return [v * v.sin(), (y * 2 * x).sigmoid()]


def test_updates_in_place(device):
    """PyTorch would refuse these, since they overwrite what it has saved."""
    check_rows(updated, *reals(device, 2, 5, 7), reference=updated_reference)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_gradient_has_the_dtype_of_its_input(device, dtype):
    x, y = reals(device, 5, 7, dtype=dtype), reals(device, 5, 7)
    tolerance = 8 * torch.finfo(dtype).eps
    check_rows(lambda x, y: [(x.float().tanh() * y).to(x.dtype), x * x], x, y, tolerance=tolerance)


@kernel(4, 4)
def broadcast(function, x, row, column, number):
    out = torch.empty_like(x)
    for rows, columns in hl.tile(x.shape):
        out[rows, columns] = function(x[rows, columns], row[None, columns], column[rows, :], number)
    return out


# Padding loads as 0, so all but the first make NaN or an infinity there.
@table(
    plain=lambda x, row, column, number: x * row + column * number,
    logarithm=lambda x, row, column, number: x.log() * row * column * number,
    division=lambda x, row, column, number: row / x + number / column + column / row,
    root=lambda x, row, column, number: (x * row * column * number).sqrt(),
    power=lambda x, row, column, number: (x * number) ** (row - column),
)
def test_padding_adds_nothing_to_an_operand_that_is_broadcast(device, function):
    inputs = [positives(device, *shape) for shape in [(5, 7), (7,), (5, 1), ()]]
    check_gradients(lambda *xs: broadcast(function, *xs), function, *inputs)
