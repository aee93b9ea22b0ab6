"""The results of host code whose sizes depend on data, so that no guard can decide its tests.

The real call runs the host code on real sizes, and makes its own checks. So a graph needs only the
layouts of the results, and most tests do not change those. The host code is run for each way that
its tests can go. Only a test that does change a layout becomes an assertion of the graph.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from ..._dispatch.protection import memory_of
from ..._frontend.objects.structure import find_items, map_items

_MOST_PATHS = 64
# The first path is that of sizes that are all equal, large and round.
_USUAL_SIZE = 3 * 2**12


class _Answer(NamedTuple):
    test: Any  # A SymNode.
    holds: bool


class _Path:
    """One run. It begins with the answers that it is given, and goes on with the usual ones."""

    def __init__(self, shapes: Any, given: list[bool]) -> None:
        self.answers: list[_Answer] = []
        self._shapes, self._given = shapes, given
        self._evaluate = shapes.evaluate_sym_node
        self._equal: dict[Any, Any] = {}  # What the answers make of each symbol.

    @contextlib.contextmanager
    def answering(self, fake_mode: Any) -> Iterator[None]:
        """What holds on one path must reach neither the graph's assertions nor PyTorch's cache."""
        shapes, was_caching = self._shapes, fake_mode.cache_enabled
        shapes.evaluate_sym_node = self._answer
        shapes.guard_or_defer_runtime_assert = self._assume
        fake_mode.cache_enabled = False
        try:
            yield
        finally:
            del shapes.evaluate_sym_node, shapes.guard_or_defer_runtime_assert
            fake_mode.cache_enabled = was_caching

    def layouts(self, result: Any, args: Any) -> Any:
        """On this path, where a dimension of size 1 has no stride, nor has an empty tensor."""
        memories = list(map(memory_of, find_items([args, result], torch.Tensor)))

        def layout(x: Any) -> Any:
            if not torch.is_tensor(x):
                return self._known(x)
            sizes, strides = ([*map(self._known, each)] for each in (x.shape, x.stride()))
            moves = [stride for size, stride in zip(sizes, strides) if size != 1]
            place = memories.index(memory_of(x)), self._known(x.storage_offset())
            return x.dtype, sizes, 0 in sizes or (moves, place)

        return map_items(result, layout)

    def _known(self, number: Any) -> Any:
        return number.node.expr.subs(self._equal) if isinstance(number, torch.SymInt) else number

    def _assume(self, test: Any, *_: Any, **__: Any) -> bool:
        return bool(test.subs(self._equal) != False)  # noqa: E712

    def _answer(self, node: Any, *args: Any, fallback_value: Any = None, **kwargs: Any) -> Any:
        # The other parameters differ between PyTorch's releases.
        evaluate = functools.partial(self._evaluate, node, *args, **kwargs)
        if fallback_value is not None or not _unbacked_sizes(node.expr) or not node.is_bool():
            return evaluate(fallback_value=fallback_value)
        if holds := evaluate(fallback_value=False):
            return holds
        if not evaluate(fallback_value=True):
            return False
        if not (test := node.expr.subs(self._equal)).free_symbols:
            return bool(test)
        for earlier in self.answers:
            if earlier.test.expr in (node.expr, ~node.expr):
                return earlier.holds == (earlier.test.expr == node.expr)
        if len(self.answers) < len(self._given):
            holds = self._given[len(self.answers)]
        else:
            holds = bool(test.subs(dict.fromkeys(test.free_symbols, _USUAL_SIZE)))
        self.answers.append(_Answer(node, holds))
        if (fact := test if holds else ~test).is_Equality and fact.lhs.is_Symbol:
            self._equal = {k: v.subs(fact.lhs, fact.rhs) for k, v in self._equal.items()}
            self._equal[fact.lhs] = fact.rhs
        return holds


def on_every_path(run: Callable[[], Any], args: Any) -> Any:
    """What `run()` gives for fake arguments, on the first path that does not raise."""
    fake_mode: Any = torch._guards.active_fake_mode()
    if not any(_unbacked_sizes(size.node.expr) for size in _symbolic_sizes(args)):
        return run()
    pending: list[list[bool]] = [[]]
    errors: list[Exception] = []
    first: tuple[_Path, Any] | None = None
    needed: set[int] = set()  # Of the first path's answers.
    for _ in range(_MOST_PATHS):
        if not pending:
            break
        path = _Path(fake_mode.shape_env, given := pending.pop())
        try:
            with path.answering(fake_mode):
                result = run()
        except Exception as error:  # The real call raises it too, if it takes this path.
            errors.append(error)
        else:
            first = first or (path, result)
            if path.layouts(result, args) != path.layouts(first[1], args):
                needed.add(_fork(first[0], _outcomes(path)))
        outcomes = _outcomes(path)
        pending += ([*outcomes[:i], not outcomes[i]] for i in range(len(given), len(outcomes)))
    if first is None:
        raise errors[0]
    for place in sorted(needed | {_fork(first[0], given) for given in pending}):
        test, holds = first[0].answers[place]
        torch._check(torch.SymBool(test if holds else test.sym_not()))
    return first[1]


def _outcomes(path: _Path) -> list[bool]:
    return [answer.holds for answer in path.answers]


def _fork(path: _Path, other: list[bool]) -> int:
    """The first test at which another path leaves this one."""
    return next(i for i, (a, b) in enumerate(zip(_outcomes(path), other)) if a != b)


def _symbolic_sizes(args: Any) -> list[torch.SymInt]:
    layouts = [[*x.shape, *x.stride()] for x in find_items(args, torch.Tensor)]
    return find_items([args, layouts], torch.SymInt)


def _unbacked_sizes(expression: Any) -> bool:
    from torch.utils._sympy.symbol import SymT, symbol_is_type  # SymPy is slow to import.

    return any(symbol_is_type(each, SymT.UNBACKED_INT) for each in expression.free_symbols)
