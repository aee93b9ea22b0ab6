"""Python's iterators, which give each item only when it is asked for.

So an unrolled loop sees what its earlier trips did to the items that follow. An iterator keeps all
that changes in lists, which run-time loops and branches save and compare like any other.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ... import exc
from ..._base.limits import MOST_UNROLLED

if TYPE_CHECKING:
    from .expressions import Evaluator

_END = object()


class Items(list[Any]):
    """A cursor's own copy of a collection that code cannot change."""


class Iteration:
    state: list[Any]  # It begins with how far the iterator has come.
    runs_code: bool  # Whether taking an item may have an effect.
    is_owned = False

    def __iter__(self) -> Iteration:
        return self

    def __next__(self) -> Any:
        raise NotImplementedError

    def lists(self) -> list[list[Any]]:
        return [self.state, *(each for each in self.state if isinstance(each, Items))]

    def rest(self) -> list[Any]:
        return list(self)

    def lose_place(self) -> None:
        """After a loop that a run-time `break` may have left."""
        self.state[0] = _END


class Cursor(Iteration):
    """Gives `make(position, *items)`, with an item of each source: a collection or an Iteration."""

    def __init__(
        self,
        sources: Sequence[Any],
        make: Callable[..., Any] = lambda position, item: item,
        *,
        backwards: bool = False,
        strict: bool = False,
        runs_code: bool = False,
    ) -> None:
        self.state = [len(sources[0]) - 1 if backwards else 0, *sources]
        self._make, self._step, self._strict = make, -1 if backwards else 1, strict
        self.runs_code = runs_code or any(isinstance(x, Iteration) and x.runs_code for x in sources)

    def __next__(self) -> Any:
        position, *sources = self.state
        if not isinstance(position, int):
            raise _used_at_run_time()
        found = (_item(source, position) for source in sources)
        items = list(itertools.takewhile(lambda item: item is not _END, found))
        if not sources or len(items) < len(sources):
            if self._strict and (items or any(item is not _END for item in found)):
                raise ValueError("the arguments of zip() differ in length")
            raise StopIteration
        if position == MOST_UNROLLED:
            raise too_many_items()
        self.state[0] += self._step
        return self._make(position, *items)

    def lose_place(self) -> None:
        super().lose_place()
        for source in self.state:
            if isinstance(source, Iteration):
                source.lose_place()


class _Level(NamedTuple):
    """Of a generator: one `for`, and the item that it has reached."""

    iterator: Iteration
    item: Any = _END


class Generator(Iteration):
    """Of a generator expression or a comprehension. Only the first iterable is evaluated now."""

    runs_code = True

    def __init__(self, walker: Evaluator, loops: list[ast.comprehension], element: ast.expr):
        self.scope = walker.scope.nested()
        self.state: list[Any] = [_Level(walker.iterate(walker.evaluate(loops[0].iter)))]
        self.state += [None] * (len(loops) - 1)
        self._walker, self._loops, self._element = walker, loops, element

    def __next__(self) -> Any:
        walker = self._walker
        with walker.control.holding([self]), walker.inside(self.scope):
            for loop, level in zip(self._loops[:-1], self.state, strict=False):
                if isinstance(level, _Level) and level.item is not _END:
                    walker.assign(loop.target, level.item)
            if self._advance(len(self._loops) - 1):
                return walker.evaluate(self._element)
        raise StopIteration

    def rest(self) -> list[Any]:
        found: list[Any] = []
        with self._walker.control.holding(found):
            for item in self:
                found.append(item)
        return found

    def _advance(self, depth: int) -> bool:
        """Gives the loops down to this one their next items. False if they have ended."""
        walker, loop = self._walker, self._loops[depth]
        while True:
            if self.state[depth] is None:
                if not self._advance(depth - 1):
                    return False
                self.state[depth] = _Level(walker.iterate(walker.evaluate(loop.iter)))
            if not isinstance(self.state[depth], _Level):
                raise _used_at_run_time()
            iterator = self.state[depth].iterator
            item = next(iterator, _END)
            if depth + 1 < len(self._loops):
                self.state[depth] = _Level(iterator, item)
            if item is not _END:
                walker.assign(loop.target, item)
                if all(walker.test(condition) for condition in loop.ifs):
                    return True
            elif depth == 0:
                return False
            else:
                self.state[depth] = None


def too_many_items() -> exc.Base:
    return exc.LimitExceeded(
        f"Device code unrolls a loop over at most {MOST_UNROLLED} items, and this has more. "
        "Use a `for` statement over range, which stays a loop."
    )


def _item(source: Any, position: int) -> Any:
    if isinstance(source, Iteration):
        return next(source, _END)
    if not 0 <= position < len(source):
        return _END
    if isinstance(source, list):
        return source[position]
    return next(itertools.islice(source, position, None))


def _used_at_run_time() -> exc.Base:
    return exc.UnsupportedOperation(
        "A run-time loop or branch takes items from this iterator, so only the device knows how "
        "many are left. Make a list of it first."
    )
