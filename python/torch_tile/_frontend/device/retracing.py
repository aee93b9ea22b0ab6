"""Traces a top-level loop again where the cheapest reading of its control flow fails.

At first every `range` stays a loop, every test of the host's numbers is a real branch, and a
variable that has no one value after a loop or a branch is dropped. Most code needs no more. Where
that ends in an error, one of these may still give the code the meaning that it has in Python:

    keep the variable    `j` is read after `for j in range(n)`; `acc` starts as None
    guard the test       `w = a if flag else b`, of two host tensors
    unroll the loop      `parts[i]`, for `i in range(len(parts))`
    fix the lengths      `out[t, :] = torch.cat([a, b], 1)`, if the length of `:` varies by call

Each is exact, so a needless one costs only time. The error stands if none of them removes it.
"""

from __future__ import annotations

import ast
import contextlib
import itertools
import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from ... import exc
from ..symbolic.context import Slots
from ..symbolic.values import HostScalar
from .values import Unreadable

_Result = TypeVar("_Result")

# The variable in which a function holds what it returns. None of the user's has this name.
RETURNED = "returned value"

_FINAL = (exc.LimitExceeded, exc.InternalError, exc.InvalidConfig, exc.BackendUnsupported)
_MOST_CANDIDATES = 4  # The innermost ones. Every subset of them may be tried.


def flag_of(name: Hashable) -> str:
    """The variable that tells whether a kept one has been assigned."""
    return f"has {name}"


class Unrollable(NamedTuple):
    node: ast.stmt
    trips: int
    needs_guard: bool  # Unrolling ties the code to a number of the host.


@dataclass
class Choices:
    fixes_lengths: bool = False  # Whether each length of a `:` axis gets code of its own.
    kept: set[Hashable] = field(default_factory=lambda: {RETURNED})  # Names, and keys of items.
    decided: set[Hashable] = field(default_factory=set)  # The keys of the tests that are guarded.
    unrolled: frozenset[ast.stmt] = frozenset()
    # What the running trace has met: its open loops, and what may remove each error's message.
    unrollable: list[Unrollable] = field(default_factory=list)
    _to_keep: dict[str, set[Hashable]] = field(default_factory=dict)
    _to_decide: dict[str, set[Hashable]] = field(default_factory=dict)

    def offer_keeping(self, value: Unreadable, key: Hashable) -> None:
        self._to_keep.setdefault(value.message, set()).update([key, flag_of(key)])

    def offer_guard(self, value: Unreadable, test: HostScalar) -> None:
        self._to_decide.setdefault(value.message, set()).add(test.key)

    def mend(self, error: exc.Base) -> bool:
        """Takes up an offer for this error, if one is left."""
        message = str(error.args[0]) if error.args else ""
        for offers, taken in (self._to_decide, self.decided), (self._to_keep, self.kept):
            if new := offers.get(message, set()) - taken:
                taken |= new
                return True
        return False


def settle(trace: Callable[[Choices], _Result], slots: Slots) -> _Result:
    """Calls `trace` until it succeeds. Only that last call takes slots."""
    taken = dict(vars(slots))

    def from_the_start(choices: Choices) -> _Result:
        vars(slots).update(taken)
        return trace(choices)

    try:
        return _settle(from_the_start, Choices())
    except exc.ShapeMismatch:
        with contextlib.suppress(exc.ShapeMismatch):
            return _settle(from_the_start, Choices(fixes_lengths=True))
        raise


def _settle(trace: Callable[[Choices], _Result], choices: Choices) -> _Result:
    standing: exc.Base | None = None  # The error that unrolling is to remove,
    options: Iterator[frozenset[ast.stmt]] = iter(())  # and the ways that are left.
    while True:
        choices.unrollable = []
        try:
            return trace(choices)
        except _FINAL as error:
            if standing is None or isinstance(error, exc.InternalError):
                raise
        except exc.Base as error:
            if choices.mend(error):
                continue
            if standing is None or str(error) != str(standing):
                standing, options = error, _ways_to_unroll(choices)
        if (option := next(options, None)) is None:
            raise standing
        choices.unrolled = option


def _ways_to_unroll(choices: Choices) -> Iterator[frozenset[ast.stmt]]:
    """The cheapest first."""
    loops = choices.unrollable[-_MOST_CANDIDATES:]
    subsets = [
        subset for n in range(len(loops)) for subset in itertools.combinations(loops[::-1], n + 1)
    ]
    subsets.sort(key=lambda s: (sum(x.needs_guard for x in s), math.prod(x.trips for x in s)))
    return iter([choices.unrolled | {loop.node for loop in subset} for subset in subsets])
