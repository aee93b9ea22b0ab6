"""A number of host code that may differ from call to call."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ..._base.growth import check_growth
from .expressions import Expressions, Generality, Number

# Indices below this stay within 32 bits when a tile is added to them.
NARROW_LIMIT = 2**31 - 2**24
_WIDE_ROW = 1 << 15  # Lanes to spare cost most where a row fills whole SMs.
_SIZE_CLASSES = (16, *(128 << doublings for doublings in range(8)), 1 << 17)
_LARGE_SIZE = 1 << 22


class BlockAxis(NamedTuple):
    """What `register_block_size` declared."""

    slot: int
    min: int
    max: int


def _binary(op: str, *, swap: bool = False) -> Callable[[HostScalar, Any], Any]:
    def method(self: HostScalar, other: Any) -> Any:
        if not isinstance(other, HostScalar | int | float):
            return NotImplemented
        return compute(op, other, self) if swap else compute(op, self, other)

    return method


def _unary(op: str) -> Callable[[HostScalar], Any]:
    return lambda self: compute(op, self)


class HostScalar:
    """Arithmetic gives a plain number where the result is constant, else another HostScalar."""

    __slots__ = ("_slot", "axis", "graph")

    def __init__(self, graph: Expressions, slot: int, axis: BlockAxis | None = None) -> None:
        self.graph = graph
        self.axis = axis
        self._slot = slot

    @property
    def slot(self) -> int:
        return self.graph.resolve(self._slot)

    @property
    def key(self) -> object:
        """The same for equal expressions."""
        return self.axis or self.slot

    @property
    def kind(self) -> type:
        return self.graph.steps[self._slot].kind

    @property
    def hint(self) -> Any:
        """The value in this call. Nothing guards it."""
        return self.graph.hints[self._slot]

    @property
    def dtype(self) -> torch.dtype:
        """What a kernel receives. Only what derives from sizes is narrowed, under a guard."""
        if self.kind is not int:
            return torch.bool if self.kind is bool else torch.float64
        if self.graph.from_argument[self.slot] or not self.magnitude() < NARROW_LIMIT:
            return torch.int64
        return torch.int32

    def specialize(self) -> Any:
        return self.graph.specialize(self._slot)

    def facts(self) -> dict[str, int]:
        """Guards and returns what a kernel may rely on: `min` and `multiple_of`, if they hold."""
        slot = self.slot
        if self.kind is not int or self.graph.from_argument[slot]:
            return {}
        facts = {"min": 0} if self >= 0 else {}
        wanted = self.graph.vector_lanes.items()
        lanes = max((n for other, n in wanted if self.graph.resolve(other) == slot), default=1)
        if lanes > 1 and self.graph.generality < Generality.ANY_ALIGNMENT and self % lanes == 0:
            facts["multiple_of"] = lanes
        return facts

    def size_class(self) -> int:
        """Guards and returns a rough size, for choosing a config."""
        return size_class(self)

    def capacity(self) -> int:
        """Guards and returns an upper bound: 16, 2^k or 3 * 2^k, and on wide rows 5 or 7 * 2^k."""
        below, bound = -1, _SIZE_CLASSES[0]
        while bound < self.hint:
            octave = 1 << (bound.bit_length() - 1)
            below, bound = bound, bound + octave // (4 if octave >= _WIDE_ROW else 2)
        bool((self > below) & (self <= bound))
        return bound

    def magnitude(self) -> Any:
        """Guards the sign."""
        return self if self >= 0 else -self

    __add__, __radd__ = _binary("add"), _binary("add", swap=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swap=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swap=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swap=True)
    __floordiv__, __rfloordiv__ = _binary("floordiv"), _binary("floordiv", swap=True)
    __mod__, __rmod__ = _binary("mod"), _binary("mod", swap=True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", swap=True)
    __lshift__, __rlshift__ = _binary("shl"), _binary("shl", swap=True)
    __rshift__, __rrshift__ = _binary("shr"), _binary("shr", swap=True)
    __and__ = __rand__ = _binary("and")
    __or__ = __ror__ = _binary("or")
    __xor__ = __rxor__ = _binary("xor")
    __lt__, __gt__ = _binary("lt"), _binary("lt", swap=True)
    __le__, __ge__ = _binary("le"), _binary("le", swap=True)
    __eq__, __ne__ = _binary("eq"), _binary("ne")
    __neg__, __abs__ = _unary("neg"), _unary("abs")
    __floor__, __ceil__ = _unary("floor"), _unary("ceil")

    def __bool__(self) -> bool:
        test = self if self.kind is bool else self != 0
        return bool(test.specialize() if isinstance(test, HostScalar) else test)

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


def hint_of(value: Any) -> Any:
    return value.hint if isinstance(value, HostScalar) else value


def kind_of(value: HostScalar | Number) -> type:
    return type(hint_of(value))


def simplest(value: Any) -> Any:
    """A plain number if the guards so far fix the value. A block size keeps its identity."""
    if isinstance(value, HostScalar) and value.axis is None:
        return from_slot(value.graph, value.slot)
    return value


def from_slot(graph: Expressions, slot: int) -> Any:
    slot = graph.resolve(slot)
    return graph.hints[slot] if graph.is_constant(slot) else HostScalar(graph, slot)


def slot_of(graph: Expressions, value: HostScalar | Number) -> int:
    return value.slot if isinstance(value, HostScalar) else graph.constant(value)


def size_class(size: Int) -> int:
    if isinstance(size, HostScalar) and size.graph.generality >= Generality.ANY_SIZE_CLASS:
        size = size.hint
    return next((limit for limit in _SIZE_CLASSES if size <= limit), _LARGE_SIZE)


def fine_size_class(size: Int) -> int:
    """Cuts the classes from 128 to 16,384 finely enough to count the tiles of a product."""
    limit = size_class(size)
    if isinstance(size, HostScalar) and size.graph.generality >= Generality.ANY_SIZE_CLASS:
        size = size.hint
    if not 128 <= limit <= 16384:
        return limit
    step = max(64 if limit <= 128 else 128, limit // 16)
    return next(end for end in range(max(step, limit // 2), limit + 1, step) if size <= end)


def same_value(a: Int, b: Int) -> bool:
    """Compares two integers, and guards the answer."""
    return bool(a == b)


def maximum(a: Any, b: Any) -> Any:
    return select(b > a, b, a)


def minimum(a: Any, b: Any) -> Any:
    return select(b < a, b, a)


def select(test: Any, a: Any, b: Any) -> Any:
    """`a if test else b`, with no guard where both are numbers of one kind."""
    numbers = all(isinstance(value, HostScalar | int | float) for value in (a, b))
    if isinstance(test, HostScalar) and numbers and kind_of(a) is kind_of(b):
        return _apply("select", kind_of(a), test, a, b)
    return a if test else b


def convert(value: Any, kind: type) -> Any:
    """`int(value)` or `float(value)`."""
    if not isinstance(value, HostScalar):
        return kind(value)
    if value.kind is kind:
        return value
    if value.kind is float and not abs(value) < 2.0**62:
        return kind(value)
    return _apply("cast", kind, value)


def compute(op: str, *operands: Any) -> Any:
    """An operator or a `math` function, as Python means it. Guards exclude what would raise."""
    kinds = set(map(kind_of, operands))
    if op in ("and", "or", "xor") and kinds == {bool}:
        return _apply(op, bool, *operands)
    kind = float if float in kinds or op in ("div", "sqrt", "log", "log2") else int
    operands = tuple(convert(operand, kind) for operand in operands)
    if op in ("eq", "ne", "lt", "le"):
        return _apply(op, bool, *operands)
    if op in ("floor", "ceil"):
        return operands[0] if kind is int else convert(_apply(op, float, *operands), int)
    if op in ("pow", "shl") or (kind is float and op in ("floordiv", "mod")):
        return _compute_rare(op, kind, *operands)
    _guard_domain(op, kind, operands)
    return _apply(op, kind, *operands)


def _compute_rare(op: str, kind: type, a: Any, b: Any) -> Any:
    if op == "shl":
        check_growth(operator.lshift, 1, b.__index__())
        return exact_product(a, 1 << b.__index__())
    if op != "pow":
        return float(a) // float(b) if op == "floordiv" else float(a) % float(b)
    if kind is int and b >= 0:
        check_growth(operator.pow, hint_of(a), int(b))
        return exact_product(*[a] * int(b)) if int(b) < 64 else int(a) ** int(b)
    if a > 0:
        return _apply("pow", float, convert(a, float), convert(b, float))
    return float(a) ** float(b)


def exact_product(*factors: Any) -> Any:
    """A plan multiplies in 64 bits, so a larger product is computed here, from fixed factors."""
    are_small = all(abs(hint_of(factor)) < 2**62 for factor in factors)
    if are_small and abs(math.prod(convert(factor, float) for factor in factors)) < 2.0**62:
        return math.prod(factors)
    return math.prod(map(int, factors))


def _guard_domain(op: str, kind: type, operands: tuple[Any, ...]) -> None:
    last = operands[-1]
    if op in ("div", "floordiv", "mod"):
        bool(last != 0)
    elif op in ("sqrt", "log", "log2"):
        bool(last >= 0 if op == "sqrt" else last > 0)
    elif op == "shr" and not 0 <= last < 64:
        int(last), int(operands[0])
    elif kind is int and op in ("add", "sub", "mul") and any(map(_is_from_argument, operands)):
        # Python's integers do not wrap.
        rough = compute(op, *(convert(operand, float) for operand in operands))
        if not abs(rough) < 2.0**62:
            int(last), int(operands[0])


def _is_from_argument(value: object) -> bool:
    return isinstance(value, HostScalar) and value.graph.from_argument[value.slot]


def _apply(op: str, kind: type, *operands: Any) -> Any:
    graphs = (operand.graph for operand in operands if isinstance(operand, HostScalar))
    graph = next(graphs, None) or Expressions()
    return from_slot(graph, graph.apply(op, kind, *(slot_of(graph, each) for each in operands)))
