"""Special functions, and every other pointwise op of ATen."""

import math
import re

import pytest
import torch
import torch.nn.functional as F
from torch import special

import torch_tile as tt
import torch_tile.language as hl
from language_testing import cases, check, floats, kernel
from torch_tile import exc

aten = torch.ops.aten

# What device code refuses: the rarer special functions, and what is not a function of lanes.
LEFT_OUT = "airy|bessel_[jyk]|polynomial|zeta|^igamma|logit_b|dropout"


def apply(function, x, out):
    for t in hl.tile(x.size(0)):
        out[t, :] = function(x[t])


def trigamma(x):
    return x.polygamma(1)


GAMMAS = [torch.lgamma, special.digamma, trigamma]
NORMAL = [special.erfcx, special.ndtr, special.log_ndtr, special.ndtri, special.entr]
BESSEL = [torch.i0, special.i0e, special.i1, special.i1e]


def each_of(functions, x):
    out = x.new_empty(len(functions), x.size(0))
    for t in hl.tile(x.size(0)):
        for i, function in enumerate(functions):
            out[i, t] = function(x[t])
    return out


@pytest.mark.matrix
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.float64, 1e-11)])
@pytest.mark.parametrize("functions", [GAMMAS, NORMAL, BESSEL], ids=["gamma", "normal", "bessel"])
def test_special_functions(device, functions, dtype, error):
    sizes = torch.cat([torch.linspace(0.013, 8.9, 300), torch.logspace(-12, 1.9, 150)])
    edges = torch.tensor([0, -0.0, 1, 2, 0.5, math.inf, math.nan, 1 - 2**-20])
    x = torch.cat([sizes, -sizes[:300], -sizes[300::7], edges]).to(device, dtype)
    got = kernel(64)(each_of)(functions, x)
    for function, row in zip(functions, got, strict=True):
        # PyTorch's trigamma has only ten digits, and its float32 loses more near a pole.
        slack = 1000 if function is trigamma else 1
        want = function(x.double()).to(dtype)
        torch.testing.assert_close(row, want, rtol=error * slack, atol=error / 4, equal_nan=True)


@pytest.mark.modes("cpu")
@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
def test_roots_and_tails_keep_their_digits(device, dtype, rtol):
    def functions(x):
        return [(1 + x).lgamma(), (2 - x).lgamma(), (1 / x).lgamma(), special.ndtri(x * x * x)]

    x = 2.0 ** -torch.arange(1, 22, dtype=dtype)
    out = torch.empty(21, 4, dtype=dtype)
    kernel(32)(apply)(lambda x: torch.stack(functions(x), 1), x, out)
    want = torch.stack(functions(x.double()), 1).to(dtype)
    torch.testing.assert_close(out, want, rtol=rtol, atol=0)


@pytest.mark.matrix
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_functions_of_bits_are_exact(device, dtype):
    def functions(x):
        parts = [*x.frexp(), x.nextafter(x * 0), x.nextafter(x * 0 - 5), torch.nextafter(x, x)]
        return torch.stack([part.double() for part in parts], 1)

    info = torch.finfo(dtype)
    sizes = [0, info.tiny * info.eps, info.tiny / 2, info.tiny, 0.3, 1, 5, info.max, math.inf]
    x = torch.tensor([*sizes, *(-size for size in sizes), math.nan], dtype=dtype, device=device)
    out = x.new_empty(x.size(0), 5, dtype=torch.float64)
    kernel(32)(apply)(functions, x, out)
    torch.testing.assert_close(out, functions(x), rtol=0, atol=0, equal_nan=True)


@pytest.mark.matrix
@cases(
    lambda x, y: torch.stack([x.round(decimals=1), (y * 99).round(decimals=-1), x.angle()], 1),
    lambda x, y: torch.stack([x.logaddexp2(y), x.abs().float_power(y), x.conj()], 1),
    lambda x, y: (x > y).square() + x.isclose(y, 0.5, 1) * 2 + torch.isclose(x, x, equal_nan=True),
    lambda x, y: F.elu(x, inplace=False).to(torch.float64, non_blocking=True) + y.new_tensor(2),
    lambda x, y: torch.as_tensor(x) + torch.as_tensor(2) + y.isreal(),
    lambda x, y: aten.sigmoid_backward(y, x) + aten.tanh_backward.default(x, y),
    lambda x, y: aten.silu_backward(x, y) + aten.threshold_backward(x, y, 0),
    lambda x, y: aten.gelu_backward(x, y) + aten.gelu_backward(x, y, approximate="tanh"),
    lambda x, y: aten.sum.dim_IntList(aten._to_copy(x, dtype=torch.float64) + 1, [1]),
)
def test_more_pointwise_ops(device, function):
    check(function, *floats(device))


def pointwise_overloads():
    for qualified in sorted(torch._C._dispatch_get_all_op_names()):
        space, _, full_name = qualified.partition("::")
        name, _, overload = full_name.partition(".")
        if space == "aten" and not name.endswith("_"):
            op = getattr(getattr(aten, name), overload or "default")
            if torch.Tag.pointwise in op.tags and not op._schema.is_mutable:
                yield op


def on_one_tensor(op):
    """`op` of a tensor wherever it needs one, and of 1 wherever it needs a number."""
    needed = [each for each in op._schema.arguments if not each.has_default_value()]
    are_tensors = ["Tensor" in str(each.type) for each in needed if not each.kwarg_only]

    def function(x):
        result = op(*[x if is_tensor else 1 for is_tensor in are_tensors])
        return result[0] if isinstance(result, tuple) else result

    return function


def apply_exactly(function, x, out):
    for t in hl.tile(x.size(0)):
        value = function(x[t])
        assert isinstance(value, bool) or value.dtype == out.dtype
        out[t] = value


@pytest.mark.parametrize("dtype", [torch.bool, torch.int32, torch.bfloat16])
def test_each_pointwise_op_is_pytorchs_or_is_refused_by_name(dtype):
    x = torch.tensor([1, 2, 3] if dtype is torch.int32 else [0.25, 1, -2.5]).to(dtype)
    for op in pointwise_overloads():
        function, name = on_one_tensor(op), op.overloadpacket.__name__
        try:
            want = torch.as_tensor(function(x)).expand_as(x)  # `equal` gives a bool.
        except RuntimeError:
            continue
        for ref_mode in tt.RefMode.OFF, tt.RefMode.EAGER:
            out = torch.zeros_like(x, dtype=want.dtype)
            compiled = tt.kernel(apply_exactly, config={"block_sizes": [4]}, ref_mode=ref_mode)
            if re.search(LEFT_OUT, name):
                with pytest.raises(exc.UnsupportedOperation, match=name):
                    compiled(function, x, out)
                break
            compiled(function, x, out)
            torch.testing.assert_close(out, want, equal_nan=True, msg=f"{op}: {out}, not {want}")


def test_a_long_constant_is_rounded_once(device):
    long = 2**60 + 2**36 + 1  # As a double, it is halfway between two floats.
    x = torch.zeros(3, device=device)
    out = x.new_empty(3, 1)
    kernel(4)(apply)(lambda x: (x + hl.full([], long, torch.int64).float())[:, None], x, out)
    assert out.tolist() == [[2**60 + 2**37]] * 3
