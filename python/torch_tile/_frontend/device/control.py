"""Run-time loops and branches: finds what their bodies change, and carries or merges it.

A place is a variable, or an item of a list or dict that device code made. Comparing all places
before and after a body shows what it changed, in whatever way it did so.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from ... import _C, exc
from ..._base.limits import MOST_OPEN_REGIONS
from . import integers
from .emitter import Emitter
from .scopes import is_same
from .values import DeviceValue, Overwritten, Storage, Unreadable, describe, ir_dtype, is_number

Holder = list[Any] | dict[Any, Any]


class Place(NamedTuple):
    holder: int  # Its number among the holders.
    key: Any


State = dict[Place, Any]

_ABSENT = Unreadable(exc.UndefinedVariable, "")
_NO_VALUE = Unreadable | Overwritten


class Control:
    def __init__(self, emit: Emitter) -> None:
        self.depth = 0  # How many run-time regions are open.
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

    def note_update(self, storage: Storage) -> list[Holder]:
        """Gives what may hold a value that lies there."""
        self._updates.append(storage)
        return list(self._roots.values())

    def _add(self, holder: Holder) -> int:
        self._holders[self._count] = holder
        self._count += 1
        return self._count - 1

    def own(self, value: Any) -> Any:
        """Notes a container that device code has just made, and so may change."""
        if type(value) in (list, dict):
            self._add(value)
        return value

    def check_owned(self, container: Holder) -> None:
        if not any(container is holder for holder in reversed(self._holders.values())):
            raise exc.CannotModifyHostVariableOnDevice(
                "Device code may change only the lists and dicts that it has made itself."
            )

    def places(self, variables: dict[str, Any], names: Sequence[str]) -> list[Place]:
        holder = next(i for i, each in self._holders.items() if each is variables)
        return [Place(holder, name) for name in names if is_number(variables.get(name))]

    def branch(self, test: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        """Traces both sides, and returns the merge of what they return."""
        tracer, count = self._emit.tracer, self._count
        before = self._save(count)
        tracer.begin_if(self._emit.operand(test))
        first = self._run(if_true, before, count)
        tracer.begin_else()
        second = self._run(if_false, before, count)
        changed = [
            p for p in {**first, **second} if first.get(p, _ABSENT) is not second.get(p, _ABSENT)
        ]
        merged = {p: self._join(p, first.get(p, _ABSENT), second.get(p, _ABSENT)) for p in changed}
        pairs = [
            pair for value in merged.values() for pair in _leaves(value) if isinstance(pair, _Pair)
        ]
        sides = [[self._emit.operand(pair.sides[side]) for pair in pairs] for side in (0, 1)]
        forms = [pair.form for pair in pairs]
        results = map(_Pair.merged, pairs, tracer.end_if(sides[0], sides[1], forms))
        after = first | self._fill(merged, lambda leaf: isinstance(leaf, _Pair), results)
        result = after.pop(_RESULT)
        self._restore(after, count)
        return result

    def loop(
        self, ranges: list[_C.Range], likely: list[Place], body: Callable[[list[_C.Piece]], None]
    ) -> None:
        """Traces the body until it is known what the loop carries; `likely` is the first guess."""
        tracer, count = self._emit.tracer, self._count
        before = self._save(count)
        initial = {place: _map(before[place], self._first_value) for place in likely}
        while True:
            entry = tracer.begin_loops(ranges, self._operands(initial))
            arguments = map(_standing_for, _numbers(initial), entry.carried)
            start = before | self._fill(initial, is_number, arguments)
            earlier = len(self._updates)
            end = self._run(lambda entry=entry: body(entry.pieces), start, count)  # type: ignore[misc]
            revised = self._revise(before, initial, start, end) or _revise_storage(
                initial, start, end, self._updates[earlier:]
            )
            if not revised:
                break
            tracer.abandon_loops(len(ranges))
            initial |= {place: _map(value, self._first_value) for place, value in revised.items()}
        carried = {p: end[p] for p, value in initial.items() if not isinstance(value, _NO_VALUE)}
        operands = tracer.end_loops(len(ranges), entry.carried, self._operands(carried))
        results = map(_standing_for, _numbers(initial), operands, _numbers(carried))
        inner = {
            p: self._undefined(p, "in a loop") for p in end if p not in before and p != _RESULT
        }
        self._restore(before | inner | self._fill(initial, is_number, results), count)

    def _revise(self, before: State, initial: State, start: State, end: State) -> State:
        """The places for which the loop must begin with something else."""
        revised: State = {}
        for place, value in start.items():
            if isinstance(value, _NO_VALUE) or value is end[place]:
                continue
            joined = self._join(place, value, end[place])
            pairs = [leaf for leaf in _leaves(joined) if isinstance(leaf, _Pair)]
            if isinstance(joined, _NO_VALUE):
                revised[place] = joined
            elif place not in initial:
                if pairs:
                    revised[place] = before[place]
            elif any(pair.form != _C.Form.of(pair.sides[0].operand) for pair in pairs):
                leaves = zip(_leaves(joined), _leaves(initial[place]), strict=True)
                widened = (
                    _Pair((old, new.sides[1]), new.form) if isinstance(new, _Pair) else old
                    for new, old in leaves
                )
                revised[place] = _map(joined, lambda _, widened=widened: next(widened))  # type: ignore[misc]
        return revised

    def _first_value(self, leaf: Any) -> Any:
        if not is_number(leaf) and not isinstance(leaf, _Pair):
            return leaf
        old = leaf.sides[0] if isinstance(leaf, _Pair) else leaf
        if isinstance(leaf, _Pair):
            leaf = leaf.merged(self._emit.tracer.conform(self._emit.operand(old), leaf.form))
            leaf.storage = Storage.new()
        new = integers.for_carrying(self._emit, leaf)
        if new is not old and _is_tensor(old):
            new.storage = old.storage
        return new

    def _run(self, body: Callable[[], Any], start: State, count: int) -> State:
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
            raise exc.ControlFlowTensorMismatch(
                "A list or dict cannot grow or shrink in a run-time loop or branch. "
                "Unroll the loop with hl.static_range."
            )
        return end | {_RESULT: result}

    def _join(self, place: Place, a: Any, b: Any) -> Any:
        """The structure of both, with a _Pair for each number that differs; or Unreadable."""
        if a is _ABSENT or b is _ABSENT:
            return self._undefined(place, "on one side of an `if`")
        if isinstance(a, Unreadable) or isinstance(b, Unreadable):
            return a if isinstance(a, Unreadable) else b
        if isinstance(a, Overwritten) or isinstance(b, Overwritten):
            return a if isinstance(a, Overwritten) else b
        try:
            return self._pair_up(a, b)
        except exc.ControlFlowTensorMismatch as error:
            return Unreadable(type(error), f"{self._describe(place)} {error}.")

    def _pair_up(self, a: Any, b: Any) -> Any:
        if is_same(a, b):
            return a
        if is_number(a) and is_number(b):
            emit, dtype = self._emit, integers.merged_dtype(a, b)
            given = None if dtype is None else ir_dtype(dtype)
            return _Pair((a, b), emit.tracer.common_form(emit.operand(a), emit.operand(b), given))
        if isinstance(a, Overwritten) or isinstance(b, Overwritten):
            raise exc.ControlFlowTensorMismatch(
                "holds a tensor that an in-place operator changes through another name"
            )
        if _is_container(a) and type(a) is type(b) and _keys(a) == _keys(b):
            return _rebuild(a, [self._pair_up(a[key], b[key]) for key in _keys(a)])
        raise exc.ControlFlowTensorMismatch(
            f"is {describe(a)} on one path and {describe(b)} on another, and only numbers and "
            "tensors can differ at run time"
        )

    def _undefined(self, place: Place, where: str) -> Unreadable:
        message = f"{self._describe(place)} gets a value only {where}; give it one beforehand."
        return Unreadable(exc.UndefinedVariable, message)

    def _describe(self, place: Place) -> str:
        if place == _RESULT:
            return "This expression"
        return f"`{place.key}`" if place.holder in self._scopes else f"Item {place.key!r}"

    def _operands(self, state: State) -> list[_C.Operand]:
        return list(map(self._emit.operand, _numbers(state)))

    def _fill(
        self, state: State, is_hole: Callable[[Any], bool], values: Iterator[DeviceValue]
    ) -> State:
        filled = {}
        for place, value in state.items():
            filled[place] = _map(value, lambda x: next(values) if is_hole(x) else x, self.own)
            if place.holder in self._scopes:
                self._emit.name(filled[place], place.key)
        return filled

    def _first(self, count: int) -> dict[int, Holder]:
        return {i: holder for i, holder in self._holders.items() if i < count}

    def _save(self, count: int) -> State:
        holders = self._first(count).items()
        return {Place(i, key): holder[key] for i, holder in holders for key in _keys(holder)}

    def _restore(self, state: State, count: int) -> None:
        for holder in self._first(count).values():
            holder.clear()
        for (i, key), value in state.items():
            holder = self._holders[i]
            if isinstance(holder, list):
                holder.append(value)
            else:
                holder[key] = value


# Where a body's own value is kept among the places.
_RESULT = Place(-1, None)


class _Pair:
    """Two numbers or tensors that meet, and the form that holds both."""

    def __init__(self, sides: tuple[Any, Any], form: _C.Form) -> None:
        self.sides = sides
        self.form = form

    def merged(self, operand: _C.Operand) -> DeviceValue:
        value = DeviceValue(operand)
        value.bound = integers.merged_bound(*self.sides)
        if storages := [side.storage for side in self.sides if _is_tensor(side)]:
            value.storage = storages[0].either(storages[-1])
        return value


def _is_tensor(value: Any) -> bool:
    return isinstance(value, DeviceValue) and not value.weak


def _numbers(state: State) -> list[Any]:
    return [leaf for value in state.values() for leaf in _leaves(value) if is_number(leaf)]


def _standing_for(first: Any, operand: _C.Operand, last: Any = None) -> DeviceValue:
    """A carried value that begins as `first`. After the loop it may also be `last`."""
    value = DeviceValue(operand)
    if isinstance(first, DeviceValue):
        value.bound = first.bound
    if _is_tensor(first):
        value.storage = first.storage.either(last.storage) if _is_tensor(last) else first.storage
    return value


def _revise_storage(initial: State, start: State, end: State, updates: list[Storage]) -> State:
    """A trip may change which variables hold one tensor, and the next must know of that."""
    if not updates:
        return {}
    tensors = [
        (place, i, first.storage, last.storage)
        for place in start
        for i, (first, last) in enumerate(zip(_leaves(start[place]), _leaves(end[place])))
        if _is_tensor(first) and _is_tensor(last) and is_number(first) and is_number(last)
    ]
    written = frozenset().union(*(storage.buffers for storage in updates))
    hits = [each for each in tensors if not written.isdisjoint(each[2].buffers)]
    for one, other in itertools.product(hits, tensors):
        for (place, i, first, last), (_, _, other_first, other_last) in (one, other), (other, one):
            if place not in initial or first == last:
                continue
            if last.overlaps(other_last) and not first.overlaps(other_first):
                storage = Storage(first.tensor, first.buffers | other_first.buffers)
            elif first.tensor is other_first.tensor and last.tensor is not other_last.tensor:
                storage = first._replace(tensor=object())
            else:
                continue
            leaves = list(_leaves(initial[place]))
            leaves[i] = leaves[i].stored_in(storage)
            return {place: _map(initial[place], lambda _, leaves=leaves: leaves.pop(0))}  # type: ignore[misc]
    return {}


def _is_container(value: object) -> bool:
    return isinstance(value, list | tuple | dict) and not isinstance(value, Unreadable)


def _keys(container: Any) -> list[Any]:
    return list(container if isinstance(container, dict) else range(len(container)))


def _rebuild(like: Any, items: list[Any]) -> Any:
    if isinstance(like, dict):
        return dict(zip(like, items, strict=True))
    return getattr(type(like), "_make", type(like))(items)


def _leaves(value: Any) -> Iterator[Any]:
    if _is_container(value):
        for key in _keys(value):
            yield from _leaves(value[key])
    else:
        yield value


def _map(value: Any, change: Callable[[Any], Any], note: Callable[[Any], Any] = lambda x: x) -> Any:
    if not _is_container(value):
        return change(value)
    return note(_rebuild(value, [_map(value[key], change, note) for key in _keys(value)]))
