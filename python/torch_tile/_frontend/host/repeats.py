"""Traces a top-level loop that the host repeats once for all its trips, where it can.

The loop becomes a program of its own, whose arguments are its variables, and each trip inlines it.
A trip that breaks its guards gets another such program. A size or a number stays a constant if all
trips agree on it, and else arrives at run time, whatever `static_shapes` says.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from ... import _C, exc
from ..._base.limits import MOST_TRIPS
from ..objects.structure import MAX_DEPTH, parts_of, same_items, weak_fingerprint
from ..symbolic.scalar import HostScalar, hint_of, kind_of
from ..symbolic.values import HostTensor

if TYPE_CHECKING:
    from .tracer import Attempt

# For each loop and structure of its variables: the places of the numbers in which trips differ.
Varying = dict[Hashable, set[int]]


class _Body(NamedTuple):
    program: _C.Program
    kernel: int
    captured: list[torch.Tensor]  # They follow the leaves.
    aliases: dict[int, int]


class Repeats:
    """For one attempt. `varying` outlasts it."""

    def __init__(self, attempt: Attempt, varying: Varying) -> None:
        self.is_stale = False  # Whether a trace has a constant in which a later trip differed.
        self._attempt = attempt
        self._varying = varying
        self._first: dict[Hashable, list[Any]] = {}
        self._bodies: dict[Hashable, list[_Body]] = {}
        self._trips = 0

    def launch(self, index: int, variables: dict[str, Any]) -> None:
        self._trips += 1
        if self._trips > MOST_TRIPS:
            raise _C.Untraceable(f"it runs its loops more than {MOST_TRIPS} times")
        leaves: list[Any] = []
        key = index, _key_of(variables, leaves)
        numbers = [number for leaf in leaves for number in _numbers_of(leaf)]
        varying = self._note(key, numbers)
        bodies = self._bodies.setdefault(key, [])
        if any(self._inline(body, leaves) for body in reversed(bodies)):
            return
        symbolic = {i for i, number in enumerate(numbers) if isinstance(number, HostScalar)}
        try:
            body = self._trace(index, variables, leaves, varying)
        except (exc.Base, _C.Untraceable):
            if varying == symbolic:
                raise
            body = self._trace(index, variables, leaves, symbolic)  # It may need the constants.
        bodies.append(body)
        if not self._inline(body, leaves):
            raise exc.InternalError("A loop fails its own guards.")

    def _note(self, key: Hashable, numbers: list[Any]) -> set[int]:
        first, varying = self._first.setdefault(key, numbers), self._varying.setdefault(key, set())
        for i, number in enumerate(numbers):
            if i not in varying and not _is_same_constant(number, first[i]):
                varying.add(i)
                self.is_stale |= first is not numbers
        return varying

    def _inline(self, body: _Body, leaves: list[Any]) -> bool:
        recorder = self._attempt.recorder
        leaves = [*leaves, *map(self._attempt.lift, body.captured)]
        if _aliases_among(leaves) != body.aliases:
            return False
        operands = list(map(recorder.operand, leaves))
        return recorder.tracer.inline_call(body.program, body.kernel, operands)

    def _trace(
        self, index: int, variables: dict[str, Any], leaves: list[Any], varying: set[int]
    ) -> _Body:
        outer, captured = self._attempt, list[torch.Tensor]()
        aliases = _aliases_among(leaves)
        while True:
            inner = outer.nested(aliases, lambda place, *_: place in varying)
            own = [_argument_like(leaf, inner) for leaf in leaves]
            _equate(leaves, own)
            arguments = iter(own)
            given = _replace(variables, lambda _: next(arguments))  # noqa: B023
            for tensor in captured:
                inner.lift(tensor)
            inner.trace_loop(index, given)
            captured, assumed = inner.captured, aliases
            aliases = _aliases_among([*leaves, *map(outer.lift, captured)])
            if aliases == assumed:
                break
        kernel = outer.recorder.tracer.add_kernel(inner.program)
        return _Body(inner.program, kernel, captured, aliases)


def _is_leaf(value: Any) -> bool:
    """A registered block size is none, since it names an axis."""
    if isinstance(value, HostScalar):
        return value.axis is None
    is_number = type(value) is float or (type(value) is int and -(2**63) <= value < 2**63)
    return is_number or isinstance(value, HostTensor)


def _is_size(number: Any) -> bool:
    if isinstance(number, HostScalar):
        return number.kind is int and not number.symbol.is_from_number()
    return type(number) is int and abs(number) < _C.NARROW_LIMIT


def _key_of(value: Any, leaves: list[Any], depth: int = 0) -> Hashable:
    if _is_leaf(value):
        leaves.append(value)
        if isinstance(value, HostTensor):
            return value.dtype, value.device, value.ndim
        return kind_of(value), _is_size(value)
    if isinstance(value, HostScalar):
        return value.axis
    if depth >= MAX_DEPTH or (parts := parts_of(value)) is None:
        return weak_fingerprint(value, depth)
    return parts.kind, *(_key_of(item, leaves, depth + 1) for item in parts.items)


def _replace(value: Any, replace: Callable[[Any], Any], depth: int = 0) -> Any:
    """Visits the leaves in the order of `_key_of`."""
    if _is_leaf(value):
        return replace(value)
    if depth >= MAX_DEPTH or (parts := parts_of(value)) is None:
        return value
    items = [_replace(item, replace, depth + 1) for item in parts.items]
    return value if same_items(items, parts.items) else parts.rebuild(items)


def _numbers_of(leaf: Any) -> Sequence[Any]:
    return (*leaf.shape, *leaf.stride()) if isinstance(leaf, HostTensor) else (leaf,)


def _is_same_constant(a: Any, b: Any) -> bool:
    is_constant = not isinstance(a, HostScalar) and not isinstance(b, HostScalar)
    return is_constant and repr(a) == repr(b)


def _aliases_among(leaves: list[Any]) -> dict[int, int]:
    """From a tensor to the first that may share its memory, where that is another."""
    first: dict[int, int] = {}
    tensors = [(i, x) for i, x in enumerate(leaves) if isinstance(x, HostTensor)]
    return {i: j for i, x in tensors if (j := first.setdefault(x.traced.alias, i)) != i}


def _argument_like(leaf: Any, inner: Attempt) -> Any:
    if not isinstance(leaf, HostTensor):
        return inner.recorder.add_number(hint_of(leaf), is_size=_is_size(leaf))
    address = _C.Symbol(leaf.traced.address()).hint
    geometry = list(map(hint_of, _numbers_of(leaf)))
    return inner.recorder.add_layout(leaf.dtype, leaf.device, address, geometry)


def _equate(leaves: list[Any], arguments: list[Any]) -> None:
    """Sizes that are one on the host become one param, by a guard."""
    first: dict[Hashable, HostScalar] = {}
    for leaf, argument in zip(leaves, arguments, strict=True):
        for number, own in zip(_numbers_of(leaf), _numbers_of(argument), strict=True):
            if isinstance(own, HostScalar) and _is_size(number):
                key = ("symbol", number.key) if isinstance(number, HostScalar) else number
                bool(first.setdefault(key, own) == own)
