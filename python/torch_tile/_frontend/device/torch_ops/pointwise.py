"""Pointwise ops and conversions."""

from __future__ import annotations

import math
import operator
from typing import Any

import torch

from .... import exc
from ...._base.tensors import CONVERSIONS
from ...symbolic.values import HostTensor
from .. import integers
from ..emitter import Emitter
from ..values import DeviceValue, equals, python_type
from .table import converted, family, rule


def _unary(name: str, emit: Emitter, input: Any) -> DeviceValue:
    return emit.pointwise(name, input)


def _binary(name: str, emit: Emitter, input: Any, other: Any) -> DeviceValue:
    return emit.pointwise(name, input, other)


family(
    _unary,
    "neg=negative abs=absolute sign=sgn reciprocal floor ceil trunc=fix frac sqrt "
    "rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan tanh erf sigmoid=expit logsigmoid "
    "isnan isinf isfinite bitwise_not logical_not sinh cosh asinh=arcsinh acosh=arccosh "
    "atanh=arctanh asin=arcsin acos=arccos atan=arctan sinc deg2rad rad2deg signbit softsign "
    "erfc erfinv erfcx ndtr log_ndtr ndtri entr lgamma=gammaln digamma=psi angle i0e i1e "
    "i0=modified_bessel_i0 i1=modified_bessel_i1",
)
family(
    _binary,
    "mul=multiply floor_divide remainder fmod minimum maximum fmin fmax logaddexp eq ne=not_equal "
    "lt=less le=less_equal gt=greater ge=greater_equal bitwise_and bitwise_or bitwise_xor "
    "bitwise_left_shift bitwise_right_shift logical_and logical_or logical_xor "
    "atan2=arctan2 hypot xlogy xlog1py copysign heaviside logaddexp2",
)
family(_unary, "relu silu mish selu hardsigmoid hardswish")
family(_binary, "sigmoid_backward tanh_backward silu_backward")


def _sum_of_two(name: str, emit: Emitter, input: Any, other: Any, *, alpha: Any = 1) -> DeviceValue:
    if equals(alpha, 1):
        return emit.pointwise(name, input, other)
    scale = alpha if name == "add" else emit.pointwise("neg", alpha)
    return emit.pointwise("add_scaled", input, other, scale)


def _scaled_term(
    name: str, emit: Emitter, input: Any, tensor1: Any, tensor2: Any, *, value: Any = 1
) -> DeviceValue:
    return emit.pointwise(name, input, tensor1, tensor2, value)


family(_sum_of_two, "add sub=subtract")
family(_scaled_term, "addcmul addcdiv")


@rule("div", "divide", "true_divide")
def _div(emit: Emitter, input: Any, other: Any, *, rounding_mode: str | None = None) -> DeviceValue:
    names = {None: "div", "floor": "floor_divide", "trunc": "trunc_divide"}
    if rounding_mode not in names:
        raise exc.InvalidAPIUsage(f"rounding_mode must be one of {list(names)}.")
    return emit.pointwise(names[rounding_mode], input, other)


@rule("pow")
def _pow(emit: Emitter, input: Any, exponent: Any) -> DeviceValue:
    return emit.pointwise("pow", input, exponent)


@rule("square")
def _square(emit: Emitter, input: Any) -> DeviceValue:
    value = emit.value(input)
    return emit.cast(value, torch.int64) if value.kind is bool else emit.pointwise("square", value)


@rule("float_power")
def _float_power(emit: Emitter, input: Any, exponent: Any) -> DeviceValue:
    return _pow(emit, emit.cast(input, torch.float64), emit.cast(exponent, torch.float64))


@rule("round")
def _round(emit: Emitter, input: Any, *, decimals: Any = 0) -> DeviceValue:
    if equals(decimals, 0):
        return emit.pointwise("round", input)
    places = operator.index(decimals)
    name = "round_to_fraction" if places > 0 else "round_to_multiple"
    return emit.pointwise(name, _floating(emit, "round with decimals", input), 10.0 ** abs(places))


@rule("frexp")
def _frexp(emit: Emitter, input: Any) -> Any:
    value = _floating(emit, "frexp", input)
    exponent = emit.cast(emit.pointwise("binary_exponent", value), torch.int32)
    parts: Any = emit.pointwise("binary_fraction", value), exponent
    return torch.return_types.frexp(parts)


@rule("nextafter")
def _nextafter(emit: Emitter, input: Any, other: Any) -> DeviceValue:
    return emit.pointwise("nextafter", _floating(emit, "nextafter", input), other)


def _floating(emit: Emitter, name: str, input: Any) -> DeviceValue:
    value = emit.value(input)
    if value.kind is not float:
        raise exc.TypeInferenceError(f"{name} takes floats, not {value.dtype}.")
    return value


@rule("polygamma")
def _polygamma(emit: Emitter, n: Any, input: Any) -> DeviceValue:
    if python_type(n) is torch.Tensor:  # The method takes its tensor first.
        n, input = input, n
    if operator.index(n) not in (0, 1):
        raise exc.UnsupportedOperation("Device code has polygamma only of the orders 0 and 1.")
    return emit.pointwise("trigamma" if n else "digamma", input)


@rule("isclose")
def _isclose(
    emit: Emitter,
    input: Any,
    other: Any,
    rtol: Any = 1e-5,
    atol: Any = 1e-8,
    equal_nan: Any = False,
) -> DeviceValue:
    op = emit.pointwise
    a, b = op("mul", input, 1.0), op("mul", other, 1.0)
    error, allowed = op("abs", op("sub", a, b)), op("add", op("abs", op("mul", b, rtol)), atol)
    is_near = op("logical_and", op("isfinite", error), op("le", error, allowed))
    are_nan = op("logical_and", op("logical_and", op("isnan", a), op("isnan", b)), equal_nan)
    return op("logical_or", op("logical_or", op("eq", input, other), is_near), are_nan)


@rule("lerp")
def _lerp(emit: Emitter, input: Any, end: Any, weight: Any) -> DeviceValue:
    return emit.pointwise("lerp", input, end, weight)


@rule("clamp", "clip")
def _clamp(emit: Emitter, input: Any, min: Any = None, max: Any = None) -> DeviceValue:
    if min is None and max is None:
        raise exc.InvalidAPIUsage("clamp needs `min` or `max`.")
    if max is None:
        return emit.pointwise("clamp_min", input, min)
    if min is None:
        return emit.pointwise("clamp_max", input, max)
    return emit.pointwise("clamp", input, min, max)


@rule("hardtanh")
def _hardtanh(emit: Emitter, input: Any, min_val: Any = -1, max_val: Any = 1) -> DeviceValue:
    dtype = emit.value(input).dtype
    return emit.pointwise("hardtanh", input, emit.cast(min_val, dtype), emit.cast(max_val, dtype))


rule("clamp_min")(lambda emit, input, min: _clamp(emit, input, min=min))
rule("clamp_max")(lambda emit, input, max: _clamp(emit, input, max=max))
rule("relu6")(lambda emit, input: emit.pointwise("hardtanh", input, 0, 6))
rule("rsub")(
    lambda emit, input, other, alpha=1: _sum_of_two("sub", emit, other, input, alpha=alpha)
)
rule("isreal")(lambda emit, input: emit.pointwise("logical_or", input, True))
rule("isposinf")(lambda emit, input: emit.pointwise("eq", input, math.inf))
rule("isneginf")(lambda emit, input: emit.pointwise("eq", input, -math.inf))
rule("tanhshrink")(lambda emit, input: emit.pointwise("sub", input, emit.pointwise("tanh", input)))
rule("ldexp")(lambda emit, input, other: emit.pointwise("mul", input, _pow(emit, 2.0, other)))
rule("logit")(
    lambda emit, input, eps=None: emit.pointwise(
        "logit", input if eps is None else _clamp(emit, input, eps, emit.pointwise("sub", 1, eps))
    )
)
rule("hardshrink")(lambda emit, input, lambd=0.5: emit.pointwise("hardshrink", input, lambd))
rule("softshrink")(lambda emit, input, lambd=0.5: emit.pointwise("softshrink", input, lambd))
rule("celu")(lambda emit, input, alpha=1.0: emit.pointwise("celu", input, alpha))
rule("elu")(lambda emit, input, alpha=1.0: emit.pointwise("elu", input, alpha))
rule("leaky_relu")(
    lambda emit, input, negative_slope=0.01: emit.pointwise("leaky_relu", input, negative_slope)
)
rule("softplus")(
    lambda emit, input, beta=1.0, threshold=20.0: emit.pointwise("softplus", input, beta, threshold)
)


def _gelu_form(approximate: str) -> str:
    if approximate not in ("none", "tanh"):
        raise exc.InvalidAPIUsage("approximate must be 'none' or 'tanh'.")
    return "gelu" if approximate == "none" else "gelu_tanh"


@rule("gelu")
def _gelu(emit: Emitter, input: Any, approximate: str = "none") -> DeviceValue:
    return emit.pointwise(_gelu_form(approximate), input)


@rule("gelu_backward")
def _gelu_backward(emit: Emitter, grad: Any, input: Any, *, approximate: str = "none") -> Any:
    return emit.pointwise(f"{_gelu_form(approximate)}_backward", grad, input)


@rule("nan_to_num")
def _nan_to_num(
    emit: Emitter, input: Any, nan: Any = None, posinf: Any = None, neginf: Any = None
) -> DeviceValue:
    value = emit.value(input)
    if value.kind is not float:
        return value
    limits = torch.finfo(value.dtype)
    pairs = ((nan, 0.0), (posinf, limits.max), (neginf, limits.min))
    return emit.pointwise("nan_to_num", value, *(b if a is None else a for a, b in pairs))


@rule("where")
def where(emit: Emitter, condition: Any, input: Any = None, other: Any = None) -> DeviceValue:
    if input is None or other is None:
        raise exc.DataDependentOutputShapeNotSupported("torch.where needs all three arguments.")
    test = emit.operand(condition)
    result = integers.compute(emit, "where", (input, other), lambda x: emit.tracer.where(test, *x))
    result.bound = result.bound if integers.is_index(input) or integers.is_index(other) else None
    return result


@rule("masked_fill")
def _masked_fill(emit: Emitter, input: Any, mask: Any, value: Any) -> DeviceValue:
    return where(emit, mask, emit.cast(value, emit.value(input).dtype), input)


@rule("threshold")
def _threshold(emit: Emitter, input: Any, threshold: Any, value: Any) -> Any:
    return _masked_fill(emit, input, emit.pointwise("le", input, threshold), value)


@rule("threshold_backward")
def _threshold_backward(emit: Emitter, grad: Any, input: Any, threshold: Any) -> Any:
    return _masked_fill(emit, grad, emit.pointwise("le", input, threshold), 0)


# ---- Conversions ----

family(lambda name, emit, input: emit.cast(input, CONVERSIONS[name]), " ".join(CONVERSIONS))
rule("contiguous", "clone", "positive", "conj", "conj_physical", "_conj_physical", "real")(
    lambda emit, input: emit.value(input)
)
rule("detach")(lambda emit, input: emit.detach(input))
rule("item")(lambda emit, input: emit.item(input))


@rule("type")
def _type(emit: Emitter, input: Any, dtype: Any) -> DeviceValue:
    return emit.cast(input, dtype)


@rule("to", "type_as", "_to_copy")
def _to(
    emit: Emitter, input: Any, *targets: Any, dtype: Any = None, device: Any = None
) -> DeviceValue:
    for target in targets:
        if isinstance(target, DeviceValue | HostTensor):
            dtype = target.dtype
        elif not isinstance(target, torch.device | str):
            dtype = target
    return converted(emit, input, dtype)
