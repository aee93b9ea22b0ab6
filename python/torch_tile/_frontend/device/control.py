"""Run-time loops and branches: finds what their bodies change, and carries or merges it.

A place is a variable, or an item of a list or dict that device code made. Comparing all places
before and after a body shows what it changed, in whatever way it did so.

A place that has no one value afterwards becomes unreadable, which costs nothing and suits a
temporary. If the code does read it, it is traced again with that place kept: see retracing.py.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ... import _C, exc
from ..._base.limits import MOST_OPEN_REGIONS
from ..symbolic.values import HostScalar
from . import integers, merging
from .emitter import Emitter
from .iterators import Iteration
from .merging import Pair, is_tensor, keys_of, leaves, map_leaves, pairs_in
from .retracing import RETURNED, Choices, flag_of
from .values import DeviceValue, Overwritten, Storage, Unreadable, ir_dtype, is_number

Holder = list[Any] | dict[Any, Any]


class Place(NamedTuple):
    holder: int  # Its number among the holders.
    key: Any


State = dict[Place, Any]

_ABSENT = Unreadable(exc.UndefinedVariable, "")
_NO_VALUE = Unreadable | Overwritten
# Where a body's own value is kept among the places.
_RESULT = Place(-1, None)


class Trips(NamedTuple):
    """Of a nest of loops."""

    ranges: list[_C.Range]
    tiled: Collection[_C.Dim]
    has_any: Callable[[], bool | None]  # None if only the device knows. It may add a guard.


@dataclass
class _Carrying:
    """What a loop carries, as far as the traces of its body have shown."""

    trips: Trips
    before: State
    initial: State
    is_first: Place  # True until a trip has ended.
    # What these places held before the loop, which gives them another dtype or shape.
    retyped: State = field(default_factory=dict)
    # Those of them that the first trip computes with as they were. It has code of its own.
    firsts: State = field(default_factory=dict)
    # How many ops of the last trace had each dtype that a place has since been widened from.
    narrow_ops: dict[_C.DType, int] = field(default_factory=dict)


class Control:
    def __init__(self, emit: Emitter) -> None:
        self.depth = 0  # How many run-time regions are open.
        self.choices = Choices()
        self._emit = emit
        self._holders: dict[int, Holder] = {}
        self._count = 0  # With the scopes that have ended.
        self._scopes: set[int] = set()  # The holders that are variables, not data.
        self._roots: dict[int, Holder] = {}  # Through these, code reaches every value that it has.
        self._updates: list[Storage] = []  # What in-place operators have changed so far.

    def add_scope(self, variables: dict[str, Any]) -> int:
        self._scopes.add(number := self._add(variables))
        self._roots[number] = variables
        return number

    def end_scope(self, number: int) -> None:
        """Nothing assigns to its variables any more, so no later region need compare them."""
        del self._holders[number], self._roots[number]

    @contextmanager
    def holding(self, values: list[Any]) -> Iterator[None]:
        """For values that wait for the rest of an expression, which may change them in place."""
        self._roots[number := self._add(values)] = values
        try:
            yield
        finally:
            self.end_scope(number)

    def note_update(self, storage: Storage) -> None:
        self._updates.append(storage)

    def roots(self) -> list[Holder]:
        return list(self._roots.values())

    def _add(self, holder: Holder) -> int:
        self._holders[self._count] = holder
        self._count += 1
        return self._count - 1

    def own(self, value: Any) -> Any:
        """Notes a container or an iterator that device code has just made, and so may change."""
        if type(value) in (list, dict):
            self._add(value)
        elif isinstance(value, Iteration) and not value.is_owned:
            value.is_owned = True
            for each in value.lists():
                self._add(each)
        return value

    def check_owned(self, container: Holder) -> None:
        if not any(container is holder for holder in reversed(self._holders.values())):
            raise exc.CannotModifyHostVariableOnDevice(
                "Device code may change only the lists and dicts that it has made itself."
            )

    def places(self, variables: dict[str, Any], names: Sequence[str]) -> list[Place]:
        holder = next(i for i, each in self._holders.items() if each is variables)
        return [Place(holder, name) for name in names if is_number(variables.get(name))]

    # ---- Branches ----

    def branch(self, test: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        """Traces both sides, and returns the merge of what they return."""
        if isinstance(test, HostScalar) and test.key in self.choices.decided:
            return if_true() if test else if_false()
        tracer, count = self._emit.tracer, self._count
        before = self._save(count)
        tracer.begin_if(self._emit.operand(test))
        first = self._run(if_true, before, count, test)
        tracer.begin_else()
        second = self._run(if_false, before, count, test)
        merged = {p: self._join_sides(p, a, b, test) for p, a, b in _changes(first, second)}
        pairs = pairs_in(merged)
        sides = [[self._emit.operand(pair.sides[side]) for pair in pairs] for side in (0, 1)]
        forms = [pair.form for pair in pairs]
        results = map(Pair.merged, pairs, tracer.end_if(sides[0], sides[1], forms))
        after = first | self._fill(merged, lambda leaf: isinstance(leaf, Pair), results)
        result = after.pop(_RESULT)
        self._restore(after, count)
        return result

    def _join_sides(self, place: Place, a: Any, b: Any, test: Any) -> Any:
        if self._is_kept(place):
            if _may_blank(a, b):
                a = merging.blank_like(b)
            elif _may_blank(b, a):
                b = merging.blank_like(a)
        is_on_host = isinstance(test, HostScalar)
        if a is _ABSENT or b is _ABSENT:
            joined = self._undefined(place, b if a is _ABSENT else a, "on one side of an `if`")
        else:
            joined = self._join(place, a, b, widens=not is_on_host)
        if is_on_host and isinstance(joined, Unreadable):
            self.choices.offer_guard(joined, test)
        return joined

    # ---- Loops ----

    def loop(
        self,
        trips: Trips,
        likely: list[Place],
        goes_on: Place,
        body: Callable[[list[_C.Piece]], None],
    ) -> None:
        """Traces the body until it is known what the loop carries; `likely` is the first guess.

        The loop ends early once `goes_on` is false.
        """
        with self.holding([True]):
            before = self._save(count := self._count)
            initial = {place: map_leaves(before[place], self._first_value) for place in likely}
            loop = _Carrying(trips, before, initial, is_first=Place(count - 1, 0))
            while (after := self._trace_loop(loop, goes_on, body, count)) is None:
                pass
            self._restore(after, count)
            if not loop.retyped:
                return
            if (has_trips := trips.has_any()) is False:
                self._put(loop.retyped)
            elif has_trips is None and loop.firsts:
                self.branch(after[loop.is_first], lambda: self._put(loop.firsts), lambda: None)

    def _trace_loop(
        self, loop: _Carrying, goes_on: Place, body: Callable[[list[_C.Piece]], None], count: int
    ) -> State | None:
        """The state after the loop; or None, if it must be traced again with what was learnt."""
        tracer, ranges = self._emit.tracer, loop.trips.ranges
        initial = dict(sorted(loop.initial.items(), key=lambda item: item[0] != goes_on))
        entry = tracer.begin_loops(ranges, self._operands(initial))
        if goes_on in initial:
            tracer.make_while(len(ranges))
        arguments = map(_standing_for, _numbers(initial), entry.carried)
        start = loop.before | self._fill(initial, is_number, arguments)
        earlier, trip = len(self._updates), functools.partial(body, entry.pieces)
        if loop.firsts:
            trip = functools.partial(self._first_or_later, loop, start[loop.is_first], trip)
        end = self._run(trip, start, count)
        del end[_RESULT]
        revised = self._revise(loop, start, end) or _revise_storage(
            initial, start, end, self._updates[earlier:]
        )
        if revised:
            tracer.abandon_loops(len(ranges))
            loop.initial |= {p: map_leaves(x, self._first_value) for p, x in revised.items()}
            return None
        carried = {p: end[p] for p, value in initial.items() if not isinstance(value, _NO_VALUE)}
        operands = tracer.end_loops(len(ranges), entry.carried, self._operands(carried))
        results = map(_standing_for, _numbers(initial), operands, _numbers(carried))
        inner = {
            place: self._undefined(place, last, "in a loop")
            for place, first, last in _changes(start, end)
            if isinstance(first, Unreadable)
        }
        flags = (Place(p.holder, flag_of(p.key)) for p in carried if self._is_kept(p))
        assigned = {p: True for p in flags if end.get(p) is True and loop.trips.has_any()}
        return loop.before | inner | self._fill(initial, is_number, results) | assigned

    def _first_or_later(self, loop: _Carrying, is_first: Any, trip: Callable[[], None]) -> None:
        def first() -> None:
            self._put(loop.firsts)
            trip()

        self.branch(is_first, first, trip)
        self._put({loop.is_first: False})

    def _revise(self, loop: _Carrying, start: State, end: State) -> State:
        """The places for which the loop must begin with something else."""
        count_ops_in = self._emit.tracer.count_ops_in
        if any(count_ops_in(dtype) != count for dtype, count in loop.narrow_ops.items()):
            loop.firsts |= loop.retyped  # To widen before the loop would skip a rounding.
        loop.narrow_ops = {}
        values = {p: self._beginning(loop, p, a, b) for p, a, b in _changes(start, end)}
        revised = {place: value for place, value in values.items() if value is not _ABSENT}
        if loop.firsts and loop.is_first not in loop.initial:
            revised[loop.is_first] = True
        return revised

    def _beginning(self, loop: _Carrying, place: Place, first: Any, last: Any) -> Any:
        """For a place that a trip changes from `first` to `last`. _ABSENT if all is well."""
        may_keep = self._is_kept(place) and merging.can_outlive(last, loop.trips.tiled)
        if isinstance(first, _NO_VALUE):
            is_new = isinstance(first, Unreadable) and place not in loop.initial
            return self._blank_start(last) if is_new and may_keep else _ABSENT
        joined = self._join(place, first, last)
        pairs = pairs_in(joined)
        if pairs and place not in loop.initial:
            return loop.before[place]
        floats = [pair.sides for pair in pairs if merging.wider_float(*pair.sides)]
        widens = all(merging.wider_float(a, b) is b.dtype for a, b in floats)
        if place in loop.firsts:
            pass
        elif isinstance(joined, Unreadable) or not widens:
            if not may_keep:
                return self._join(place, first, last, widens=False)
            loop.firsts[place] = loop.retyped[place] = loop.before[place]
            return self._blank_start(last)
        elif floats:
            narrow = (ir_dtype(a.dtype) for a, _ in floats)
            loop.narrow_ops |= {dtype: self._emit.tracer.count_ops_in(dtype) for dtype in narrow}
            loop.retyped[place] = loop.before[place]
        if isinstance(joined, _NO_VALUE):
            return joined
        if all(pair.form == _C.Form.of(self._emit.operand(pair.sides[0])) for pair in pairs):
            return _ABSENT
        widened = (
            Pair((old, new.sides[1]), new.form) if isinstance(new, Pair) else old
            for new, old in zip(leaves(joined), leaves(loop.initial[place]), strict=True)
        )
        return map_leaves(joined, lambda _: next(widened))

    def _blank_start(self, last: Any) -> Any:
        return merging.pair_up(self._emit, merging.blank_like(last), last)

    def _first_value(self, leaf: Any) -> Any:
        if not is_number(leaf) and not isinstance(leaf, Pair):
            return leaf
        old = leaf.sides[0] if isinstance(leaf, Pair) else leaf
        if isinstance(leaf, Pair):
            leaf = leaf.merged(self._emit.tracer.conform(self._emit.operand(old), leaf.form))
            leaf.storage = Storage.new()
        new = integers.for_carrying(self._emit, leaf)
        if new is not old and is_tensor(old):
            new.storage = old.storage
        return new

    # ---- Places ----

    def _run(self, body: Callable[[], Any], start: State, count: int, test: Any = None) -> State:
        if self.depth == MOST_OPEN_REGIONS:
            raise exc.LimitExceeded(
                f"Run-time loops and branches nest more than {MOST_OPEN_REGIONS} deep here; each "
                "`elif` is a level. Use torch.where, or `if`s that follow one another."
            )
        self._restore(start, count)
        self.depth += 1
        result = body()
        self.depth -= 1
        end = self._save(count)
        if any(place.holder not in self._scopes for place in start.keys() ^ end.keys()):
            resized = Unreadable(
                exc.ControlFlowTensorMismatch,
                "A list or dict cannot grow or shrink in a run-time loop or branch. "
                "Make it at its full length beforehand, or loop over a constant range.",
            )
            if isinstance(test, HostScalar):
                self.choices.offer_guard(resized, test)
            raise resized.kind(resized.message)
        return end | {_RESULT: result}

    def _join(self, place: Place, a: Any, b: Any, *, widens: bool = True) -> Any:
        """The structure of both, with a Pair for each number that differs; or Unreadable."""
        if isinstance(a, Unreadable) or isinstance(b, Unreadable):
            return a if isinstance(a, Unreadable) else b
        if isinstance(a, Overwritten) or isinstance(b, Overwritten):
            return a if isinstance(a, Overwritten) else b
        try:
            return merging.pair_up(self._emit, a, b, widens=widens)
        except exc.ControlFlowTensorMismatch as error:
            joined = Unreadable(type(error), f"{self._describe(place)} {error}.")
            self.choices.offer_keeping(joined, place.key)
            return joined

    def _undefined(self, place: Place, value: Any, where: str) -> Any:
        """For a place that gets `value` on some paths alone."""
        if isinstance(value, Unreadable):
            return value
        message = f"{self._describe(place)} gets a value only {where}; give it one beforehand."
        undefined = Unreadable(exc.UndefinedVariable, message)
        self.choices.offer_keeping(undefined, place.key)
        return undefined

    def _is_kept(self, place: Place) -> bool:
        return place.key in self.choices.kept

    def _describe(self, place: Place) -> str:
        if place == _RESULT:
            return "This expression"
        if place.holder not in self._scopes:
            return f"Item {place.key!r}"
        return "The function's result" if place.key == RETURNED else f"`{place.key}`"

    def _operands(self, state: State) -> list[_C.Operand]:
        return list(map(self._emit.operand, _numbers(state)))

    def _fill(
        self, state: State, is_hole: Callable[[Any], bool], values: Iterator[DeviceValue]
    ) -> State:
        filled = {}
        for place, value in state.items():
            filled[place] = map_leaves(value, lambda x: next(values) if is_hole(x) else x, self.own)
            if place.holder in self._scopes:
                self._emit.name(filled[place], place.key)
        return filled

    def _first(self, count: int) -> dict[int, Holder]:
        return {i: holder for i, holder in self._holders.items() if i < count}

    def _save(self, count: int) -> State:
        holders = self._first(count).items()
        state = {Place(i, key): holder[key] for i, holder in holders for key in keys_of(holder)}
        lost = [p for p, x in state.items() if isinstance(x, Unreadable) and self._is_kept(p)]
        flags = (Place(p.holder, flag_of(p.key)) for p in lost if p.holder in self._scopes)
        return state | dict.fromkeys(flags, False)

    def _put(self, state: State) -> None:
        for (i, key), value in state.items():
            self._holders[i][key] = value

    def _restore(self, state: State, count: int) -> None:
        for holder in self._first(count).values():
            holder.clear()
        for (i, key), value in state.items():
            holder = self._holders[i]
            if isinstance(holder, list):
                holder.append(value)
            else:
                holder[key] = value


def _changes(old: State, new: State) -> list[tuple[Place, Any, Any]]:
    both = ((place, old.get(place, _ABSENT), new.get(place, _ABSENT)) for place in old | new)
    return [(place, a, b) for place, a, b in both if a is not b]


def _may_blank(missing: Any, other: Any) -> bool:
    is_undefined = isinstance(missing, Unreadable) and missing.kind is exc.UndefinedVariable
    return is_undefined and merging.can_outlive(other)


def _numbers(state: State) -> list[Any]:
    return [leaf for value in state.values() for leaf in leaves(value) if is_number(leaf)]


def _standing_for(first: Any, operand: _C.Operand, last: Any = None) -> DeviceValue:
    """A carried value that begins as `first`. After the loop it may also be `last`."""
    value = DeviceValue(operand)
    if isinstance(first, DeviceValue):
        value.bound = first.bound
    if is_tensor(first):
        value.storage = first.storage.either(last.storage) if is_tensor(last) else first.storage
    return value


def _revise_storage(initial: State, start: State, end: State, updates: list[Storage]) -> State:
    """A trip may change which variables hold one tensor, and the next must know of that."""
    if not updates:
        return {}
    tensors = [
        (place, i, first.storage, last.storage)
        for place in start
        for i, (first, last) in enumerate(zip(leaves(start[place]), leaves(end[place])))
        if is_tensor(first) and is_tensor(last) and is_number(first) and is_number(last)
    ]
    written = frozenset().union(*(storage.buffers for storage in updates))
    hits = [each for each in tensors if not written.isdisjoint(each[2].buffers)]
    for one, other in itertools.product(hits, tensors):
        for (place, i, first, last), (_, _, other_first, other_last) in (one, other), (other, one):
            if place not in initial or first == last:
                continue
            if storage := _true_of_every_trip(first, last, other_first, other_last):
                parts = list(leaves(initial[place]))
                parts[i] = parts[i].stored_in(storage)
                return {place: map_leaves(initial[place], lambda _, parts=parts: parts.pop(0))}  # type: ignore[misc]
    return {}


def _true_of_every_trip(
    first: Storage, last: Storage, other_first: Storage, other_last: Storage
) -> Storage | None:
    """For a variable whose storage a trip changes, beside another. None if `first` will do."""
    if last.overlaps(other_last) and not first.overlaps(other_first):
        return Storage(first.tensor, first.buffers | other_first.buffers)
    if first.view and first.view is not last.view:
        return first._replace(view=None)
    parts = first.tensor is other_first.tensor and last.tensor is not other_last.tensor
    is_root = other_first.view is not None and other_first.view.root is first.tensor
    if parts or (is_root and last.tensor is not first.tensor):
        return first._replace(tensor=object())
    return None
