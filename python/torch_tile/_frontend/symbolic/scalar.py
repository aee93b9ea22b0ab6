"""A number of host code that may differ from call to call. codegen/trace/host has its algebra."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ... import _C
from ..._base.growth import check_growth

Number = int | float | bool
_IR_NAMES = {"truediv": "div", "lshift": "shl", "rshift": "shr", "and_": "and", "or_": "or"}


class BlockAxis(NamedTuple):
    """What `register_block_size` declared."""

    slot: int
    min: int
    max: int


def _binary(function: Any, *, swap: bool = False) -> Callable[[HostScalar, Any], Any]:
    def method(self: HostScalar, other: Any) -> Any:
        if not isinstance(other, HostScalar | int | float):
            return NotImplemented
        return compute(function, other, self) if swap else compute(function, self, other)

    return method


def _both_ways(function: Any) -> tuple[Callable[[HostScalar, Any], Any], ...]:
    return _binary(function), _binary(function, swap=True)


def _unary(function: Any) -> Callable[[HostScalar], Any]:
    return lambda self: compute(function, self)


class HostScalar:
    """Arithmetic gives a plain number where the result is constant, else another HostScalar."""

    __slots__ = ("axis", "hint", "kind", "symbol")

    def __init__(self, symbol: _C.Symbol, axis: BlockAxis | None = None) -> None:
        self.symbol = symbol
        self.axis = axis
        self.hint = symbol.hint  # The value in this call. Nothing guards it.
        self.kind: type = type(self.hint)

    @property
    def key(self) -> object:
        """The same for equal expressions."""
        return self.axis or self.symbol.id

    @property
    def dtype(self) -> torch.dtype:
        """What a kernel receives."""
        return getattr(torch, self.symbol.param_dtype())

    def specialize(self) -> Any:
        return self.symbol.specialize()

    def magnitude(self) -> Any:
        """Guards the sign."""
        return wrapped(self.symbol.magnitude())

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
    __and__ = __rand__ = _binary(operator.and_)
    __or__ = __ror__ = _binary(operator.or_)
    __xor__ = __rxor__ = _binary(operator.xor)
    __lt__, __gt__ = _both_ways(operator.lt)
    __le__, __ge__ = _both_ways(operator.le)
    __eq__, __ne__ = _binary(operator.eq), _binary(operator.ne)
    __neg__, __abs__ = _unary(operator.neg), _unary(abs)
    __floor__, __ceil__ = _unary(math.floor), _unary(math.ceil)

    def __bool__(self) -> bool:
        return bool(self.symbol)

    def __index__(self) -> int:
        if self.kind is float:
            raise TypeError("'float' object cannot be interpreted as an integer")
        return int(self)

    def __int__(self) -> int:
        return int(self.specialize())

    def __float__(self) -> float:
        return float(self.specialize())

    def __hash__(self) -> int:
        return hash(self.specialize())

    def __format__(self, spec: str) -> str:
        return format(self.specialize(), spec)

    def __str__(self) -> str:
        return str(self.specialize())

    def __repr__(self) -> str:
        return f"HostScalar({self.hint})"

    def bit_length(self) -> int:
        length = int(self.hint).bit_length()
        bool((self.magnitude() >= (1 << length) // 2) & (self.magnitude() < 1 << length))
        return length


Int = int | HostScalar


def wrapped(number: Any) -> Any:
    """From what the algebra gives."""
    return HostScalar(number) if type(number) is _C.Symbol else number


def hint_of(value: Any) -> Any:
    return value.hint if isinstance(value, HostScalar) else value


def kind_of(value: HostScalar | Number) -> type:
    return type(hint_of(value))


def simplest(value: Any) -> Any:
    """A plain number if the guards so far fix the value. A block size keeps its identity."""
    is_free = isinstance(value, HostScalar) and value.axis is None
    return wrapped(value.symbol.simplest()) if is_free else value


def same_value(a: Int, b: Int) -> bool:
    """Compares two integers, and guards the answer."""
    return bool(a == b)


def maximum(a: Any, b: Any) -> Any:
    return _select(b > a, b, a)


def minimum(a: Any, b: Any) -> Any:
    return _select(b < a, b, a)


def _select(test: Any, a: Any, b: Any) -> Any:
    if isinstance(test, HostScalar) and kind_of(a) is kind_of(b):
        return wrapped(_C.select(test, a, b))
    return a if test else b


def convert(value: Any, kind: type) -> Any:
    """`int(value)` or `float(value)`."""
    if not isinstance(value, HostScalar):
        return kind(value)
    return value if value.kind is kind else compute(kind, value)


def product(*factors: Any) -> Any:
    """Through `compute`, it is exact even where a product of sizes passes 64 bits."""
    return math.prod(factors)


def compute(function: Any, *operands: Any) -> Any:
    """An operator, a function of `math`, `int`, `float` or `product`, as Python means it."""
    name = function.__name__
    if (result := _C.compute(_IR_NAMES.get(name, name), operands)) is not None:
        return wrapped(result)
    hints = list(map(hint_of, operands))
    check_growth(function, *hints)
    return function(*hints)
