"""Python's operators, builtins and `math`. What the host can compute, it does."""

from __future__ import annotations

import ast
import contextlib
import functools
import itertools
import math
import operator
from collections.abc import Callable, Collection, MappingView
from typing import Any, cast

import torch

from ... import exc
from ..._base.growth import check_growth
from ..._base.limits import MOST_UNROLLED
from ..objects.structure import MAX_DEPTH, container_parts
from ..objects.user_classes import SPECIAL_METHODS, unguarded_method
from ..symbolic import scalar as host
from ..symbolic.values import HostScalar, HostTensor
from . import lineage, torch_ops
from .emitter import Emitter
from .iterators import Cursor, Items, Iteration, too_many_items
from .values import DeviceValue, FixedSize, Loop, Packed, Tile, describe, python_type

# Python's function, and the tracer's op.
OPERATORS: dict[type[ast.AST], tuple[Callable[..., Any], str]] = {
    ast.Add: (operator.add, "add"),
    ast.Sub: (operator.sub, "sub"),
    ast.Mult: (operator.mul, "mul"),
    ast.Div: (operator.truediv, "div"),
    ast.FloorDiv: (operator.floordiv, "floor_divide"),
    ast.Mod: (operator.mod, "remainder"),
    ast.Pow: (operator.pow, "pow"),
    ast.MatMult: (operator.matmul, "matmul"),
    ast.LShift: (operator.lshift, "bitwise_left_shift"),
    ast.RShift: (operator.rshift, "bitwise_right_shift"),
    ast.BitAnd: (operator.and_, "bitwise_and"),
    ast.BitOr: (operator.or_, "bitwise_or"),
    ast.BitXor: (operator.xor, "bitwise_xor"),
    ast.Eq: (operator.eq, "eq"),
    ast.NotEq: (operator.ne, "ne"),
    ast.Lt: (operator.lt, "lt"),
    ast.LtE: (operator.le, "le"),
    ast.Gt: (operator.gt, "gt"),
    ast.GtE: (operator.ge, "ge"),
    ast.USub: (operator.neg, "neg"),
    ast.Invert: (operator.invert, "bitwise_not"),
}


def _is_device(value: object) -> bool:
    return isinstance(value, DeviceValue | HostTensor | Tile | Packed)


def _is_block_size(value: object) -> bool:
    return isinstance(value, FixedSize) or bool(getattr(value, "axis", None))


def check_operands(*values: Any, names: Collection[str] = SPECIAL_METHODS, depth: int = 0) -> None:
    """Before Python itself computes with them, and with what they hold down to `depth`."""
    for value in values:
        if type(value) in (int, float, bool) or _is_device(value):
            continue
        if name := unguarded_method(value, names):
            raise exc.UnsupportedOperation(
                f"Device code cannot compute with {describe(value)}: its `{name}` might answer "
                "differently in a later call. Compute this before the loop."
            )
        if depth and (parts := container_parts(value)):
            check_operands(*parts.items, depth=depth - 1)


def apply(emit: Emitter, op: type[ast.AST], *values: Any) -> Any:
    function, name = OPERATORS[op]
    if not any(map(_is_device, values)):
        check_operands(*values, depth=MAX_DEPTH * issubclass(op, ast.cmpop))
        check_growth(function, *values)
    if op in (ast.Eq, ast.NotEq) and any(v is None or isinstance(v, str) for v in values):
        return function(*(object() if _is_device(value) else value for value in values))
    if not any(map(_is_device, values)):
        if op in (ast.Mult, ast.FloorDiv) and any(map(_is_block_size, values)):
            with contextlib.suppress(TypeError, ZeroDivisionError):
                if type(result := function(*values)) is int:
                    return emit.scaled_size(name, values[0], values[1], result)
        if not any(isinstance(value, HostScalar) for value in values):
            return function(*values)
        # The host has not every operator, and a division by 0 may stand in a branch not taken.
        with contextlib.suppress(TypeError, ZeroDivisionError):
            if op is ast.Mult and all(python_type(value) is int for value in values):
                return host.compute(host.product, *values)
            return function(*values)
    if op is ast.MatMult:
        return torch_ops.matmul(emit, *values)
    if op in (ast.Add, ast.Sub) and sum(isinstance(value, Tile) for value in values) == 1:
        values = tuple(emit.indices(v) if isinstance(v, Tile) else v for v in values)
    if (
        op is ast.Pow
        and python_type(values[0]) is int
        and isinstance(values[1], int)
        and values[1] < 0
    ):
        values = (values[0], float(values[1]))
    return emit.pointwise(name, *values)


def truth(emit: Emitter, value: Any) -> Any:
    """`bool(value)`: a bool, a HostScalar or a weak DeviceValue."""
    if isinstance(value, HostScalar):
        return value if value.kind is bool else value != 0
    if not _is_device(value):
        check_operands(value, names=("__bool__", "__len__"))
        return bool(value)
    return emit.item(emit.cast(value, bool))


def negate(emit: Emitter, value: Any) -> Any:
    test = truth(emit, value)
    if isinstance(test, DeviceValue):
        return emit.pointwise("logical_not", test)
    return test ^ True


def constant_bool(value: Any) -> Any:
    """For `flag is True`, where the identity of a run-time bool would mean nothing."""
    return bool(value) if python_type(value) is bool else value


def contains(emit: Emitter, container: Any, value: Any) -> Any:
    if not isinstance(value, DeviceValue | HostScalar) or isinstance(container, dict):
        check_operands(container, value, depth=0 if isinstance(container, dict) else MAX_DEPTH)
        return value in container
    return _fold_truths(
        ast.BitOr, emit, [apply(emit, ast.Eq, value, x) for x in items(emit, container)]
    )


def _source(emit: Emitter, iterable: Any) -> Any:
    """What a Cursor takes its items from. That is the object itself, if a trip can change it."""
    if isinstance(iterable, Iteration):
        return iterable
    if isinstance(iterable, Loop) and not iterable.is_tiled:
        ranges = list(map(range, iterable.begins, iterable.ends, iterable.steps))
        starts = (each[: MOST_UNROLLED + 1] for each in ranges)
        iterable = itertools.product(*starts) if iterable.yields_tuple else ranges[0]
    elif isinstance(iterable, DeviceValue) and iterable.ndim > 0:
        rows = lineage.inherit("unbind", [iterable], torch_ops.unbind(emit, iterable, 0))
        iterable = lineage.with_steps("unbind", [iterable], {}, rows)
    elif isinstance(iterable, Loop) or _is_device(iterable) or not hasattr(iterable, "__iter__"):
        raise exc.InvalidDeviceForLoop(f"Cannot iterate over {describe(iterable)} here.")
    else:
        check_operands(iterable)
    found = Items(itertools.islice(iterable, MOST_UNROLLED + 1))
    if len(found) > MOST_UNROLLED:
        raise too_many_items()
    return (
        iterable if type(iterable) in (list, dict) or isinstance(iterable, MappingView) else found
    )


def iterate(emit: Emitter, iterable: Any) -> Iteration:
    """For an iteration that is unrolled."""
    return iterable if isinstance(iterable, Iteration) else Cursor([_source(emit, iterable)])


def items(emit: Emitter, iterable: Any) -> list[Any]:
    source = _source(emit, iterable)
    return source.rest() if isinstance(source, Iteration) else list(source)


def zipped(emit: Emitter, make: Callable[..., Any], *iterables: Any, **options: bool) -> Cursor:
    return Cursor([_source(emit, each) for each in iterables], make, **options)


def _enumerate(emit: Emitter, iterable: Any, start: Any = 0) -> Cursor:
    first = operator.index(start)
    return zipped(emit, lambda position, item: (first + position, item), iterable)


def _reversed(emit: Emitter, sequence: Any) -> Cursor:
    if isinstance(sequence, Iteration):
        raise TypeError("an iterator is not reversible")
    return Cursor([_source(emit, sequence)], backwards=True)


def _next(emit: Emitter, iterator: Any, *default: Any) -> Any:
    if not isinstance(iterator, Iteration):
        raise TypeError(f"{describe(iterator)} is no iterator of device code")
    try:
        return next(iterator, *default)
    except StopIteration:
        raise exc.InvalidAPIUsage("This iterator has no item left for `next`.") from None


def _fold_truths(op: type[ast.AST], emit: Emitter, values: Any) -> Any:
    result = neutral = op is ast.BitAnd
    for value in iterate(emit, values):
        if (test := truth(emit, value)) is (not neutral):
            return test
        result = apply(emit, op, result, test)
    return result


def _extreme(name: str, emit: Emitter, *values: Any) -> Any:
    def pick(a: Any, b: Any) -> Any:
        if not _is_device(a) and not _is_device(b):
            check_operands(a, b, depth=MAX_DEPTH)
            return getattr(host, name)(a, b)
        if emit.value(a).ndim or emit.value(b).ndim:
            raise exc.ShapeMismatch(f"Python's {name[:3]} takes scalars. Use torch.{name}.")
        return emit.pointwise(name, a, b)

    return functools.reduce(pick, items(emit, values[0]) if len(values) == 1 else values)


def _convert(kind: type, emit: Emitter, value: Any) -> Any:
    if not _is_device(value):
        return host.convert(value, kind)
    number = emit.item(value)
    return number if number.kind is kind else emit.item(emit.cast(number, kind))


def _numeric(
    function: Callable[..., Any], name: str, kind: type, emit: Emitter, *values: Any
) -> Any:
    """A function of numbers. Its result has the type `kind`."""
    if not any(isinstance(value, HostScalar) or _is_device(value) for value in values):
        check_growth(function, *values)
        return function(*values)
    if len(values) != (2 if name in ("pow", "fmod", "atan2", "hypot", "copysign") else 1):
        raise exc.UnsupportedOperation(f"This form of {function.__name__} takes only constants.")
    numbers = (emit.item(v) if kind is int else _convert(float, emit, v) for v in values)
    return _convert(kind, emit, emit.pointwise(name, *numbers))


def _isinstance(emit: Emitter, value: Any, kinds: Any) -> bool:
    return issubclass(python_type(value), kinds)


def _len(emit: Emitter, value: Any) -> Any:
    if isinstance(value, DeviceValue | HostTensor):
        return torch_ops.shape_of(emit, value)[0]
    return len(items(emit, value) if isinstance(value, Loop) else value)


def _range(emit: Emitter, first: Any, second: Any = None, step: Any = 1, /) -> Loop:
    begin, end = (0, first) if second is None else (first, second)
    return Loop([begin], [end], [step], is_tiled=False, yields_tuple=False)


def _sum(emit: Emitter, values: Any, start: Any = 0) -> Any:
    return functools.reduce(functools.partial(apply, emit, ast.Add), iterate(emit, values), start)


def _sorted(emit: Emitter, values: Any, reverse: bool = False) -> list[Any]:
    check_operands(found := items(emit, values), depth=MAX_DEPTH)
    return sorted(found, reverse=reverse)


def c_string(text: str) -> str:
    """With escapes for what UTF-8 cannot hold, and for what would end the string in C."""
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def print_lanes(emit: Emitter, *values: Any) -> None:
    texts = list(itertools.takewhile(lambda value: isinstance(value, str), values))
    rest = values[len(texts) :]
    if any(isinstance(value, str) for value in rest):
        raise exc.InvalidAPIUsage("Device code prints a string first, and then only numbers.")
    emit.tracer.print_lanes(c_string(" ".join(texts)), [emit.operand(value) for value in rest])


def _breakpoint(emit: Emitter) -> None:
    raise exc.UnsupportedOperation("breakpoint() works in ref-eager mode: set TILE_INTERPRET=1.")


# Each takes the emitter first.
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    abs: lambda emit, x: emit.pointwise("abs", x) if _is_device(x) else abs(x),
    all: functools.partial(_fold_truths, ast.BitAnd),
    any: functools.partial(_fold_truths, ast.BitOr),
    bool: truth,
    breakpoint: _breakpoint,
    callable: lambda emit, x: callable(x),
    dict: lambda emit, *pairs, **named: dict(*pairs, **named),
    divmod: lambda emit, a, b: (apply(emit, ast.FloorDiv, a, b), apply(emit, ast.Mod, a, b)),
    enumerate: _enumerate,
    float: functools.partial(_convert, float),
    int: functools.partial(_convert, int),
    isinstance: _isinstance,
    iter: iterate,
    len: _len,
    list: lambda emit, x=(): items(emit, x),
    max: functools.partial(_extreme, "maximum"),
    min: functools.partial(_extreme, "minimum"),
    next: _next,
    pow: lambda emit, a, b: apply(emit, ast.Pow, a, b),
    print: print_lanes,
    range: _range,
    reversed: _reversed,
    round: functools.partial(_numeric, round, "round", int),
    slice: lambda emit, *bounds: slice(*bounds),
    sorted: _sorted,
    sum: _sum,
    tuple: lambda emit, x=(): tuple(items(emit, x)),
    type: lambda emit, x: python_type(x),
    zip: lambda emit, *xs, strict=False: zipped(emit, lambda _, *row: row, *xs, strict=strict),
    cast: lambda emit, kind, x: x,
    torch.Size: lambda emit, x: tuple(items(emit, x)),
    torch.is_tensor: lambda emit, x: python_type(x) is torch.Tensor,
    math.fabs: functools.partial(_numeric, math.fabs, "abs", float),
}
for _kind, _names in (
    (float, "sqrt exp expm1 log log2 log10 log1p sin cos tan tanh erf pow fmod"),
    (float, "asin acos atan atan2 sinh cosh asinh acosh atanh erfc hypot copysign lgamma"),
    (int, "floor ceil trunc"),
    (bool, "isnan isinf isfinite"),
):
    for _name in _names.split():
        FUNCTIONS[getattr(math, _name)] = functools.partial(
            _numeric, getattr(math, _name), _name, _kind
        )
for _op, (_function, _) in OPERATORS.items():
    FUNCTIONS[_function] = lambda emit, *values, op=_op: apply(emit, op, *values)
