"""The scalar arithmetic of one trace: what becomes a plan's ScalarProgram and its guards."""

from __future__ import annotations

import enum
import math
import operator
from collections.abc import Callable, Container, Iterator
from typing import Any, NamedTuple

Number = int | float | bool


class Untraceable(BaseException):
    """Host code does something that a plan cannot repeat. No `except Exception` may hide this."""


class Generality(enum.IntEnum):
    """How much speed a trace gives up to serve more calls. A bundle cannot trace again."""

    EXACT = 0
    ANY_SIZE_CLASS = 1  # The config is chosen for this call, and nothing guards its sizes.
    ANY_ALIGNMENT = 2  # Nor are addresses, sizes or strides taken to be multiples of anything.


class Step(NamedTuple):
    op: str  # An op of the IR.
    kind: type
    operands: tuple[int, ...] = ()
    immediate: Number = 0  # The constant, or the number of the input.


MEANINGS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "pow": math.pow,
    "min": min,
    "max": max,
    "neg": operator.neg,
    "abs": abs,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shr": operator.rshift,
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "select": lambda test, a, b: a if test else b,
    "cast": lambda a: a,
    "floor": math.floor,
    "ceil": math.ceil,
    "sqrt": math.sqrt,
    "log": math.log,
    "log2": math.log2,
}
_COMMUTING = frozenset({"add", "mul", "and", "or", "xor", "eq", "ne"})
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1}


class Expressions:
    """Each expression has a slot, and equal ones share it."""

    def __init__(self, generality: Generality = Generality.EXACT) -> None:
        self.generality = generality
        self.steps: list[Step] = []
        self.hints: list[Number] = []  # Each slot's value in the traced call.
        self.guards: dict[int, int] = {}  # The constant that a slot must equal.
        self.from_argument: list[bool] = []  # Whether a scalar argument goes into the slot.
        self.vector_lanes: dict[int, int] = {}  # The multiple that would align a size or stride.
        self.input_count = 0
        self._slots: dict[object, int] = {}
        self._equal: dict[int, int] = {}  # To a constant, or from an input to an earlier one.
        self._resolved: dict[int, int] = {}

    def input(self, hint: Number, *, is_argument: bool = False) -> int:
        self.input_count += 1
        return self._intern(Step("param", type(hint), (), self.input_count - 1), hint, is_argument)

    def constant(self, value: Number) -> int:
        return self._intern(Step("constant", type(value), (), value), value, False)

    def is_constant(self, slot: int) -> bool:
        return self.steps[slot].op == "constant"

    def apply(self, op: str, kind: type, *operands: int) -> int:
        hint = kind(MEANINGS[op](*(self.hints[slot] for slot in operands)))
        if all(map(self.is_constant, operands)):
            return self.constant(hint)
        if op in _COMMUTING:
            operands = tuple(sorted(operands, key=lambda slot: (self.is_constant(slot), slot)))
        simpler = self._simplify(op, kind, operands)
        if simpler is not None:
            return simpler
        from_argument = any(self.from_argument[slot] for slot in operands)
        return self._intern(Step(op, kind, operands), hint, from_argument)

    def resolve(self, slot: int) -> int:
        """The simplest form of a slot under the guards so far."""
        if slot in self._equal:
            return self.resolve(self._equal[slot])
        step = self.steps[slot]
        if not step.operands:
            return slot
        if slot not in self._resolved:
            rebuilt = self.apply(step.op, step.kind, *map(self.resolve, step.operands))
            self._resolved[slot] = self._equal.get(rebuilt, rebuilt)
        return self._resolved[slot]

    def specialize(self, slot: int) -> Number:
        """Guards that the slot keeps the value that it has now."""
        slot = self.resolve(slot)
        step, hint = self.steps[slot], self.hints[slot]
        if step.op == "constant":
            return hint
        self.guards[slot] = self.constant(hint)
        self._equal[slot] = self.guards[slot]
        if step.op == ("eq" if hint else "ne") and self.steps[step.operands[0]].kind is int:
            self._learn_equal(*step.operands)
        self._resolved.clear()
        return hint

    def needed_for(self, slot: int, done: Container[int]) -> Iterator[int]:
        """The slots that are not yet done, each after its operands. The caller must do each."""
        pending = [slot]  # An unrolled loop may make a chain too long for recursion.
        while slot not in done:
            missing = [each for each in self.steps[pending[-1]].operands if each not in done]
            if missing:
                pending.append(missing[0])
            else:
                yield pending.pop()

    def spell(self, slot: int) -> object:
        """The expression as nested tuples, which compare across traces."""
        step = self.steps[slot]
        return step.op, step.immediate, *map(self.spell, step.operands)

    def _learn_equal(self, a: int, b: int) -> None:
        if self.is_constant(b):
            self._equal[a] = b
        elif self.steps[a].op == self.steps[b].op == "param":
            self._equal[max(a, b)] = min(a, b)

    def _simplify(self, op: str, kind: type, operands: tuple[int, ...]) -> int | None:
        first, last = operands[0], operands[-1]
        if op == "select" and self.is_constant(first):
            return operands[1] if self.hints[first] else last
        if len(operands) != 2 or self.steps[first].kind is float:
            return None
        if first == last and op in ("eq", "le", "ne", "lt"):
            return self.constant(op in ("eq", "le"))
        if not self.is_constant(last):
            return None
        value = self.hints[last]
        if kind is bool and op in ("and", "or"):
            return first if value == (op == "and") else last
        if op == "mul" and value == 0:
            return last
        return first if _NEUTRAL.get(op) == value else None

    def _intern(self, step: Step, hint: Number, from_argument: bool) -> int:
        if step.kind is int and not -(2**63) <= hint < 2**63:
            raise Untraceable("an integer passes 64 bits")
        # As keys, 0.0 and -0.0 would be one.
        key = (step, repr(hint)) if step.kind is float else step
        slot = self._slots.setdefault(key, len(self.steps))
        if slot == len(self.steps):
            self.steps.append(step)
            self.hints.append(hint)
            self.from_argument.append(from_argument)
        return slot
