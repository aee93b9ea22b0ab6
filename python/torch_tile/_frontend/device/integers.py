"""Keeps Python's ints, and the indices of lanes, from wrapping.

Each has a `bound` on its absolute value, which is a number of the host. An operation stays in 32
bits where the bound of its result allows, and otherwise takes 64. With `n` a dynamic size,

    for t in hl.tile(n):        # t.begin has the bound n.
        offset = t.begin * 64   # It is an int32, and the plan guards that 64 * n fits one.

A Python int that may pass even 64 bits is checked as the kernel runs.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from ... import _C, exc
from ..._C import NARROW_LIMIT
from ..symbolic import scalar as host
from ..symbolic.values import HostScalar, HostTensor
from .values import UNIT, DeviceValue, Interval, equals, python_type

if TYPE_CHECKING:
    from .emitter import Emitter

# An int or a float, or a HostScalar of either kind. An int is at most 2^31, so that the host can
# multiply two.
Bound = Any

_ANY = 2.0**63
_WIDE_LIMIT = _ANY - 2.0**20  # Less what floats may lose.
# Steps of 32 bits go unchecked in a loop, which would need 2^32 of them to reach the limit.
_CARRIED = _ANY - 2.0**33
_MOST_TRIPS = 2.0**48  # No loop lives to count further.
_SMALL_STEP = 2**31 - NARROW_LIMIT


def _loose(bound: Bound) -> Bound:
    return host.convert(bound, float)


def largest(*bounds: Bound) -> Bound:
    if len(set(map(host.kind_of, bounds))) > 1:
        bounds = tuple(map(_loose, bounds))
    return functools.reduce(host.maximum, bounds)


def _power(base: Bound, exponent: Bound) -> Bound:
    if isinstance(exponent, HostScalar) or exponent > 64:
        return math.inf
    return math.prod([_loose(largest(base, 1))] * int(exponent))


def _quotient(bound: Bound, divisor: int) -> Bound:
    if isinstance(bound, HostScalar) or math.isinf(bound):
        return _loose(bound) / divisor + 1
    return float(math.ceil(bound / divisor))


def _bits(*bounds: Bound) -> Bound:
    return _loose(largest(*bounds)) * 2 + 1


# The bound of a result, from those of the operands. These may need more bits than any operand,
_GROWING: dict[str, Callable[..., Bound]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a + b,
    "mul": lambda a, b: a * b,
    "square": lambda a: a * a,
    "add_scaled": lambda a, b, scale: a + b * scale,
    "addcmul": lambda a, b, c, scale: a + _loose(b * c) * scale,
    "pow": _power,
    "bitwise_left_shift": lambda a, b: a * _power(2, b),
    **dict.fromkeys(["neg", "abs"], lambda a: a),
    **dict.fromkeys(["floor_divide", "trunc_divide"], lambda a, b: a),
}
# and these do not.
_KEEPING: dict[str, Callable[..., Bound]] = {
    "remainder": lambda a, b: b,
    "fmod": lambda a, b: b,
    "bitwise_right_shift": lambda a, b: a,
}
_CHOICES = "minimum maximum fmin fmax where relu floor ceil trunc round sign"
_CLAMPS = "clamp clamp_min clamp_max hardtanh"
_KEEPING |= dict.fromkeys(_CHOICES.split() + _CLAMPS.split(), largest)
_KEEPING |= dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not"], _bits)
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_DIVISIONS = ("floor_divide", "trunc_divide", "remainder", "fmod")
# The low 64 bits of their results follow from the low 64 bits of their operands.
_MODULAR = ("add", "sub", "mul", "neg", "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not")
_MAY_OVERFLOW = ("add", "sub", "mul", "neg", "abs", "pow", "bitwise_left_shift")


def is_index(value: Any) -> bool:
    return isinstance(value, DeviceValue) and not value.weak and value.bound is not None


def _is_python_int(value: Any) -> bool:
    return issubclass(python_type(value), int)


def is_exact(value: Any) -> bool:
    """Whether it is an integer that must not wrap."""
    return is_index(value) or (_is_python_int(value) and python_type(value) is not bool)


def _is_tensor_of_ints(value: Any) -> bool:
    return isinstance(value, DeviceValue | HostTensor) and not value.dtype.is_floating_point


def is_integer(value: Any) -> bool:
    return _is_python_int(value) or _is_tensor_of_ints(value)


def _is_wide(value: Any) -> bool:
    """Whether int32 cannot hold every value of its dtype."""
    if isinstance(value, int):
        return not -(2**31) <= value < 2**31
    return value.dtype in (torch.int64, torch.uint32, torch.uint64)


def bound_of(value: Any) -> Bound:
    if isinstance(value, int):
        return abs(int(value)) if abs(value) <= 2**31 else float(min(abs(value), 2**64))
    if isinstance(value, HostScalar) and value.kind is int:
        if value.axis:
            return value.hint
        return abs(_loose(value)) if _is_wide(value) else value.magnitude()
    if isinstance(value, DeviceValue) and value.bound is not None:
        return value.bound
    if isinstance(value, DeviceValue) and value.magnitude is not None:
        return value.magnitude
    if value.dtype is torch.bool:
        return 1
    return 2.0 ** (8 * value.dtype.itemsize - value.dtype.is_signed)


def _is_narrow(bound: Bound) -> bool:
    """For a symbolic one, the lower limit is often guarded already."""
    return bool(bound < (NARROW_LIMIT if isinstance(bound, HostScalar) else 2**31))


def _result_bound(name: str, values: Sequence[Any], is_wide: bool) -> Bound:
    bounds = [_loose(bound_of(x)) if is_wide else bound_of(x) for x in values]
    if (mask := _low_bits(name, values)) is not None:
        return bound_of(mask)
    if name.endswith("divide") and isinstance(values[1], int) and values[1] > 1:
        return _quotient(bounds[0], values[1])
    return (_GROWING.get(name) or _KEEPING[name])(*bounds)


def _widened(emit: Emitter, value: Any) -> _C.Operand:
    wide = emit.tracer.cast(emit.wrapping_operand(value), _C.DType.i64)
    return emit.tracer.item(wide) if _is_python_int(value) else wide


def _deciding(values: Sequence[Any]) -> Sequence[Any]:
    """The operands whose dtype an exact result has. None do if PyTorch's rules apply."""
    if all(map(_is_python_int, values)):
        return values if any(map(is_exact, values)) else ()
    if not all(map(is_integer, values)):
        return ()
    indices = list(filter(is_index, values))
    others = [x for x in values if _is_tensor_of_ints(x) and not is_index(x)]
    has_own_dtype = any(x.ndim > 0 and x.dtype.itemsize >= 4 for x in others)
    return () if has_own_dtype and not any(map(_is_wide, indices)) else indices


def compute(
    emit: Emitter, name: str, values: Sequence[Any], trace: Callable[[list[_C.Operand]], _C.Operand]
) -> DeviceValue:
    """The result of `trace`, which gets the operands of the op `name` in a dtype that suffices."""
    deciding = _deciding(values) if name in _GROWING or name in _KEEPING else ()
    if name in _COMPARISONS and any(_is_tensor_of_ints(x) and _is_wide(x) for x in values):
        # PyTorch would cut a 0-d int64 down to the dtype of the indices.
        values = [emit.cast(x, torch.int64) if is_index(x) else x for x in values]
    if not deciding:
        return DeviceValue(trace([emit.operand(x) for x in values]))
    is_python = all(map(_is_python_int, values))
    is_wide = any(map(_is_wide, deciding))
    bound = _result_bound(name, values, is_wide)
    needed = [bound_of(x) for x in values if _is_wide(x)] + [bound] * (name in _GROWING)
    wraps = is_python and (name in _MODULAR or name == "bitwise_left_shift")
    operands = [emit.wrapping_operand(x) if wraps else emit.operand(x) for x in values]
    if not is_wide and not all(map(_is_narrow, needed)):
        bound = _loose(bound)
        for i, value in enumerate(values):
            if is_python or is_index(value):
                operands[i] = _widened(emit, value)
    result = DeviceValue(trace(operands))
    result.bound = bound
    if is_python and name != "where":
        _check_python_int(emit, name, values, result)
    return result


def _check_python_int(emit: Emitter, name: str, values: Sequence[Any], result: DeviceValue) -> None:
    """Notes what must hold for the result to be Python's. A mask may yet drop its high bits."""
    trace = emit.tracer.pointwise
    if name in ("pow", "bitwise_left_shift", "bitwise_right_shift"):
        _require_natural(
            emit, values[1], "An int's exponent, or the count of a shift, is negative."
        )
    if not _is_wide(result):
        return
    tests = [test for x in values if isinstance(x, DeviceValue) for test in x.unless_wrapped]
    is_huge = any(isinstance(x, int) and x >= 2**63 for x in values)
    if is_huge and name not in _MODULAR:
        raise exc.TypeInferenceError("Device code cannot compute this with an int of over 63 bits.")
    mask = _low_bits(name, values)
    if mask is not None:
        tests = [trace("ge", [result.operand, emit.operand(0)])] if mask >= 2**63 else []
    elif name in _MAY_OVERFLOW and not result.bound < _WIDE_LIMIT:
        tests.append(_is_near_its_float(emit, name, values, result))
    elif is_huge:
        tests.append(trace("ne", [result.operand, result.operand]))
    result.unless_wrapped = tuple({test.id: test for test in tests}.values())


def _low_bits(name: str, values: Sequence[Any]) -> int | None:
    constants = [x for x in values if isinstance(x, int) and x >= 0]
    return min(constants) if name == "bitwise_and" and constants else None


def _is_near_its_float(
    emit: Emitter, name: str, values: Sequence[Any], result: DeviceValue
) -> _C.Operand:
    """Wrapping moves a result by a multiple of 2^64, which is far more than float32's error."""
    tracer, trace = emit.tracer, emit.tracer.pointwise
    numbers = (float(x) if isinstance(x, int) else x for x in values)
    floats = [tracer.cast(emit.wrapping_operand(x), _C.DType.f32) for x in numbers]
    if name == "bitwise_left_shift":
        count = trace("minimum", [floats[1], emit.operand(64)])
        name, floats = "mul", [floats[0], trace("exp2", [count])]
    gap = trace("sub", [trace(name, floats), tracer.cast(result.operand, _C.DType.f32)])
    return trace("lt", [trace("abs", [gap]), emit.operand(2.0**62)])


def _require_natural(emit: Emitter, value: Any, message: str) -> None:
    if isinstance(value, DeviceValue) or value < 0:
        emit.tracer.assert_all(emit.pointwise("ge", value, 0).operand, message)


def pointwise(emit: Emitter, name: str, *values: Any) -> DeviceValue:
    if name == "remainder" and _is_power_of_2(values[1]) and _may_have_wrapped(values[0]):
        name, values = "bitwise_and", (values[0], values[1] - 1)
    result = compute(emit, name, values, functools.partial(emit.tracer.pointwise, name))
    if name in _DIVISIONS and result.kind is int:
        require_nonzero(emit, values[1], result.dims, "Integer division or remainder by zero.")
    is_quotient = name == "floor_divide" and isinstance(values[1], int) and values[1] > 1
    if is_quotient and result.bound is None and result.kind is int:  # Often a count of trips.
        result.magnitude = _quotient(bound_of(result), values[1])
    return result


def _may_have_wrapped(value: Any) -> bool:
    return isinstance(value, DeviceValue) and bool(value.unless_wrapped)


def _is_power_of_2(value: Any) -> bool:
    return isinstance(value, int) and value > 0 and value.bit_count() == 1


def require_nonzero(emit: Emitter, value: Any, dims: list[_C.Dim], message: str) -> None:
    """On the live lanes of these axes."""
    if isinstance(value, int | HostScalar) and value != 0:
        return
    if getattr(value, "size_of", None) is not None:
        return
    if any(isinstance(size, int | HostScalar) and size == 0 for size in map(emit.size_of, dims)):
        return
    if is_index(value):  # In this form the compiler can decide it.
        signs = (emit.pointwise(name, value, 0) for name in ("gt", "lt"))
        holds = emit.pointwise("bitwise_or", *signs).operand
    else:
        holds = emit.pointwise("ne", value, 0).operand
    emit.tracer.assert_all(emit.tracer.broadcast_to(holds, dims) if holds.shape else holds, message)


def lanes(emit: Emitter, dim: _C.Dim, origin: Any) -> DeviceValue:
    """`origin`, `origin + 1`... along an axis, in the index dtype or a wider one."""
    offsets = DeviceValue(emit.tracer.iota(dim))
    size = bound_of(emit.size_of(dim))
    offsets.bound = size if isinstance(size, HostScalar) else max(size - 1, 0)
    if not is_integer(origin) or _is_wide(origin):
        return emit.pointwise("add", offsets, origin)
    # These lie in a loop's range or in a tensor, and so fit.
    result = DeviceValue(emit.tracer.pointwise("add", [offsets.operand, emit.operand(origin)]))
    result.bound = _loose(offsets.bound) + bound_of(origin)
    return result


def loop_range(
    emit: Emitter, interval: Interval, *, is_subscript: bool
) -> tuple[list[_C.Operand], Bound]:
    """Its begin, end and step in a dtype that holds its length too, and the bound of its index."""
    begin, end, step = values = interval[:3]
    if not all(map(is_integer, values)):
        return [emit.operand(x) for x in values], _ANY  # The tracer refuses them.
    if not isinstance(step, int):
        require_nonzero(emit, step, [], "The step of a loop is 0.")
    ends, dtype = (bound_of(begin), bound_of(end)), emit.context.index_dtype
    bound = ends[1] if equals(begin, 0) else largest(*ends)
    is_small_step = isinstance(step, int) and abs(step) <= _SMALL_STEP
    fits = bool(ends[0] + ends[1] + (0 if is_small_step else bound_of(step)) < NARROW_LIMIT)
    is_counting = interval.dim in (None, UNIT) and equals(begin, 0) and equals(step, 1)
    if is_counting and not isinstance(bound, HostScalar) and interval.dim is None:
        bound = max(bound - 1, 0)
    if not fits and not (is_counting and not _is_wide(end)):
        is_loaded = any(isinstance(x, DeviceValue | HostTensor) for x in (begin, end))
        if is_loaded and is_subscript and is_small_step and dtype is torch.int32:
            _require_narrow(emit, begin, end)
            bound = NARROW_LIMIT - 1
        else:
            dtype, bound = torch.int64, _MOST_TRIPS if is_counting else _loose(bound)
    return [emit.cast(x, dtype).operand for x in values], bound


def _require_narrow(emit: Emitter, begin: Any, end: Any) -> None:
    """A range that did not fit would lie outside the tensor that it subscripts."""
    if not emit.context.settings.check_bounds:
        return
    op, (first, last) = emit.pointwise, (emit.cast(x, torch.int64) for x in (begin, end))
    values = [last] if equals(begin, 0) else [first, last, op("sub", last, first)]
    tests = (
        op("logical_and", op("gt", x, -NARROW_LIMIT), op("lt", x, NARROW_LIMIT)) for x in values
    )
    emit.tracer.assert_all(
        functools.reduce(functools.partial(op, "logical_and"), tests).operand,
        "The range of this loop is out of bounds for 32-bit indices. If that is meant, set "
        "index_dtype=torch.int64.",
    )


def for_carrying(emit: Emitter, value: Any) -> Any:
    """What a loop begins with. No bound is known of what it adds up, so that takes 64 bits."""
    if not is_exact(value):
        return value
    emit.operand(value)
    wide = DeviceValue(_widened(emit, value))
    wide.bound = _CARRIED
    return wide


def merged_dtype(a: Any, b: Any) -> torch.dtype | None:
    """Of two values that meet after a branch or a trip, if one is an index that may be widened."""
    if not (is_index(a) or is_index(b)):
        return None
    if is_exact(a) and is_exact(b):
        return torch.int64 if _is_wide(a) or _is_wide(b) else None
    other = b if is_index(a) else a
    is_alike = python_type(other) is torch.Tensor and other.dtype in (torch.int32, torch.int64)
    return other.dtype if is_alike else None


def merged_bound(a: Any, b: Any) -> Bound:
    return largest(bound_of(a), bound_of(b)) if is_exact(a) and is_exact(b) else None
