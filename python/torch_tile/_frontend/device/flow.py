"""Runs the statements that steer device code: `if`, loops, `break`, `continue` and `return`.

The IR has no jumps. So the last three only clear flags, which are variables that no user can name,
and which loops and branches carry and merge as they do any other:

    for j in range(n):          for j in range(n), while goes_on:
        if a:                       if a:
            if b: break                 if b: running = goes_on = False
        f(j)                        if running: f(j)

Where the flags are constant, nothing is left of them.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ... import _C, exc
from ..._base.limits import MOST_UNROLLED
from ..._base.sequences import as_list
from ..symbolic.values import HostScalar
from ..syntax.kernel_source import FunctionNode, assigned_names
from . import loops
from .control import Trips
from .emitter import Emitter
from .iterators import Iteration
from .loops import LoopNest
from .retracing import RETURNED, Choices, Unrollable, flag_of
from .scopes import Scope
from .statements import Statements
from .values import DeviceValue, Loop, Tile

_MAX_TRIPS = 2**62
_RUNNING = "is running"  # False from a `break`, `continue` or `return` until where that leads.
_NOT_RETURNED = "goes on 0"


class Walker(Statements):
    def __init__(self, emit: Emitter, scope: Scope, choices: Choices) -> None:
        super().__init__(emit, scope)
        self._choices = self.control.choices = choices
        self._entry_depth = 0  # How many run-time regions were open when this function began.
        # The flag of this function, and of each of its open loops. It is true while that goes on.
        self._flags = [_NOT_RETURNED]

    def run_grid(self, node: ast.For) -> None:
        self.body = node
        nest = LoopNest(self.emit, node, self.evaluate(node.iter))
        self.emit.context.slots.add_grid(len(nest.ranges))
        self._run_iteration(node, nest, self.emit.tracer.begin_grid(nest.ranges))

    def run_function(self, node: FunctionNode, scope: Scope) -> Any:
        outer = self.body, self._entry_depth, self._flags
        self.body, self._entry_depth, self._flags = node, self.control.depth, [_NOT_RETURNED]
        self.call_depth += 1
        try:
            with self.inside(scope):
                for name in list(scope.variables):
                    self._note_assigned(name)
                if isinstance(node, ast.Lambda):
                    return self.evaluate(node.body)
                self._resume()
                self._run_all(node.body)
                self._if_set(_RUNNING, lambda: self._return(None))
                return self.admit(scope.variables[RETURNED])
        finally:
            self.call_depth -= 1
            self.body, self._entry_depth, self._flags = outer

    # ---- Variables that may have no value ----

    def assign(self, target: ast.expr, value: Any) -> None:
        super().assign(target, value)
        if isinstance(target, ast.Name):
            self._note_assigned(target.id)

    def _note_assigned(self, name: str) -> None:
        if name in self._choices.kept:
            self.scope.variables[flag_of(name)] = True

    def _evaluate_Name(self, node: ast.Name) -> Any:
        value = super()._evaluate_Name(node)
        if node.id in self._choices.kept:
            has_value = self.scope.holding(node.id).get(flag_of(node.id), True)
            if has_value is not True:
                self.emit.tracer.assert_all(self.emit.operand(has_value), exc._unassigned(node.id))
        return value

    # ---- Sequences and branches ----

    def _run_all(self, statements: Sequence[ast.stmt]) -> None:
        for i, node in enumerate(statements):
            if self.scope.variables[_RUNNING] is not True:
                self._if_set(_RUNNING, functools.partial(self._run_all, statements[i:]))
                return
            with self.at(node):
                if isinstance(node, ast.If):
                    if self._run_if(node, statements[i + 1 :]):
                        return
                elif method := getattr(self, f"_run_{type(node).__name__}", None):
                    self.check_update_is_used(node)
                    method(node)
                elif isinstance(node, ast.With):
                    raise exc.StatementNotSupported(
                        "Device code cannot use `with`, or a function under a decorator that "
                        "does, such as `torch.no_grad()`."
                    )
                else:
                    word = ast.unparse(node).split()[0].rstrip(":")
                    raise exc.StatementNotSupported(f"Device code cannot use `{word}`.")

    def _run_if(self, node: ast.If, rest: Sequence[ast.stmt]) -> bool:
        """Tells whether it has run `rest` too, which it does on the one side that can reach it."""
        test, sides = self.test(node.test), [node.body, node.orelse]
        # A guard lets the two paths return different kinds of value.
        if isinstance(test, HostScalar) and any(isinstance(x, ast.Return) for x in ast.walk(node)):
            test = bool(test)
        takes_rest = not isinstance(test, bool) and any(map(_always_leaves, sides))
        if takes_rest:
            sides = [side if _always_leaves(side) else [*side, *rest] for side in sides]
        self.choose(test, *(functools.partial(self._run_all, side) for side in sides))
        return takes_rest

    def _if_set(
        self, flag: str, body: Callable[[], None], otherwise: Callable[[], None] = lambda: None
    ) -> None:
        def if_true() -> None:
            self._resume()
            body()

        def if_false() -> None:
            self.scope.variables[flag] = False
            otherwise()

        self.choose(self.scope.variables[flag], if_true, if_false)

    def _resume(self) -> None:
        """Code that runs here has been left by nothing."""
        self._set([_RUNNING, *self._flags], True)

    def _set(self, flags: list[str], value: Any) -> None:
        self.scope.variables.update(dict.fromkeys(flags, value))

    # ---- Leaving ----

    def _run_Continue(self, node: ast.Continue) -> None:
        self._set([_RUNNING], False)

    def _run_Break(self, node: ast.Break) -> None:
        if len(self._flags) == 1:
            raise exc._leaves_grid()
        self._set([_RUNNING, self._flags[-1]], False)

    def _run_Return(self, node: ast.Return) -> None:
        if not self.scope.is_helper:
            raise exc._leaves_grid()
        self._return(None if node.value is None else self.evaluate(node.value))

    def _return(self, value: Any) -> None:
        self.scope.variables[RETURNED] = value
        self._set([_RUNNING, *self._flags], False)

    def _run_Raise(self, node: ast.Raise) -> None:
        if node.exc is None or self.control.depth != self._entry_depth:
            raise exc.StatementNotSupported(
                "`raise` cannot stand in a run-time loop or branch. Use hl.device_assert."
            )
        error = self.evaluate(node.exc)
        if not isinstance(error, exc.Base):
            raise exc.StatementNotSupported("Device code cannot use `raise`.")
        raise error

    # ---- Loops ----

    @contextmanager
    def _looping(self, node: ast.For | ast.While) -> Iterator[str]:
        """Gives the flag of the loop, and afterwards runs its `else`."""
        variables = self.scope.variables
        self._flags.append(flag := f"goes on {len(self._flags)}")
        variables[flag] = True
        yield flag
        has_finished = variables.pop(self._flags.pop())
        if isinstance(node, ast.While) and _is_endless(node):
            has_finished = False

        def was_left() -> None:
            if _breaks(node.body):
                variables[_RUNNING] = variables[_NOT_RETURNED]
            else:
                self._set([_RUNNING, *self._flags], False)

        if node.orelse or has_finished is False:
            variables[_RUNNING] = has_finished
            self._if_set(_RUNNING, lambda: self._run_all(node.orelse), was_left)
        else:
            variables[_RUNNING] = variables[_NOT_RETURNED]

    @contextmanager
    def _may_unroll(self, loop: Unrollable | None) -> Iterator[None]:
        """An error leaves it on the list, which then tells what was open."""
        self._choices.unrollable += [loop] if loop else []
        yield
        if loop:
            self._choices.unrollable.pop()

    def _run_For(self, node: ast.For) -> None:
        iterable = self.evaluate(node.iter)
        unrollable = loops.unrollable(node, iterable) if isinstance(iterable, Loop) else None
        with self._looping(node) as flag:
            if isinstance(iterable, Loop) and not (unrollable and node in self._choices.unrolled):
                with self._may_unroll(unrollable):
                    self._run_nest(node, iterable, flag)
                return
            with self.control.holding([iterator := self.iterate(iterable)]):
                self._run_unrolled(node, iterator, flag)

    def _run_unrolled(self, node: ast.For, iterator: Iteration, flag: str) -> None:
        may_have_left = False
        for item in iterator:
            self._if_set(flag, functools.partial(self._run_item, node, item))
            if (goes_on := self.scope.variables[flag]) is False:
                break
            if goes_on is not True and iterator.runs_code:
                self._if_set(flag, functools.partial(self._run_unrolled, node, iterator, flag))
                return
            may_have_left |= goes_on is not True
        if may_have_left:
            iterator.lose_place()

    def _run_item(self, node: ast.For, item: Any) -> None:
        self.assign(node.target, item)
        self._run_all(node.body)
        self._set([_RUNNING], True)

    def _run_nest(self, node: ast.For, loop: Loop, flag: str) -> None:
        if loop.is_tiled and self.scope.is_helper:
            raise exc.NotAllowedInHelperFunction("Only the kernel's own body may loop over tiles.")
        nest = LoopNest(self.emit, node, loop)
        order = self.emit.nesting_order(node, len(nest.ranges))

        def body(pieces: list[_C.Piece]) -> None:
            self._run_iteration(node, nest, [pieces[order.index(i)] for i in range(len(order))])

        trips = Trips([nest.ranges[i] for i in order], nest.tiled, nest.has_trips)
        goes_on, *likely = self.control.places(
            self.scope.variables, [flag, *assigned_names(node.body)]
        )
        self.control.loop(trips, likely, goes_on, body)

    def _run_While(self, node: ast.While) -> None:
        with self._looping(node) as flag:

            def test() -> Any:
                goes_on = self.scope.variables[flag]
                return self.choose(goes_on, lambda: self.test(node.test), lambda: False)

            first, trips = test(), 0
            while node in self._choices.unrolled and not isinstance(first, DeviceValue) and first:
                if (trips := trips + 1) > MOST_UNROLLED:
                    raise exc.LimitExceeded(f"A loop unrolls at most {MOST_UNROLLED} times.")
                self._run_trip(node.body, [])
                first = test()
            if first is False or (node in self._choices.unrolled and isinstance(first, HostScalar)):
                return
            is_known = not isinstance(first, DeviceValue) and not _is_endless(node)
            with self._may_unroll(Unrollable(node, 1, first is not True) if is_known else None):
                self._run_rolled_while(node, first, test)

    def _run_rolled_while(self, node: ast.While, first: Any, test: Callable[[], Any]) -> None:
        variables, name = self.scope.variables, f"running {self.control.depth}"

        def iterate(pieces: list[_C.Piece]) -> None:
            self._run_trip(node.body, pieces)
            if (again := test()) is True and _is_endless(node):
                raise exc.StatementNotSupported("This loop never ends. Give it a `break`.")
            variables[name] = self.emit.value(again)

        variables[name] = self.emit.value(first)
        likely = self.control.places(variables, [name, *assigned_names(node.body)])
        begin, end, step = map(self.emit.operand, (0, _MAX_TRIPS, 1))
        trips = Trips(
            [_C.Range(begin, end, step, None, None)],
            (),
            lambda: None if isinstance(first, DeviceValue) else bool(first),
        )
        self.control.loop(trips, likely, likely[0], iterate)
        del variables[name]

    def _run_iteration(self, node: ast.For, nest: LoopNest, pieces: list[_C.Piece]) -> None:
        target, open_tiles = nest.target(pieces), len(self.emit.tiles)
        self.emit.tiles += [x for x in as_list(target) if isinstance(x, Tile)]
        self.assign(node.target, target)
        self._run_trip(node.body, pieces)
        del self.emit.tiles[open_tiles:]

    def _run_trip(self, body: list[ast.stmt], pieces: list[_C.Piece]) -> None:
        open_trips = len(self.emit.trips)
        self.emit.trips += [DeviceValue(piece.begin) for piece in pieces]
        self._resume()
        self._run_all(body)
        self._set([_RUNNING], True)
        del self.emit.trips[open_trips:]


def _is_endless(loop: ast.While) -> bool:
    return isinstance(loop.test, ast.Constant) and bool(loop.test.value)


def _always_leaves(statements: list[ast.stmt]) -> bool:
    match statements:
        case [*_, ast.Break() | ast.Continue() | ast.Return()]:
            return True
        case [*_, ast.If(_, body, orelse)]:
            return _always_leaves(body) and _always_leaves(orelse)
    return False


def _breaks(statements: list[ast.stmt]) -> bool:
    """Whether they hold a `break` of the loop around them."""

    def breaks(node: ast.stmt) -> bool:
        match node:
            case ast.If(_, body, orelse):
                return _breaks(body + orelse)
            case ast.For() | ast.While():
                return _breaks(node.orelse)
        return isinstance(node, ast.Break)

    return any(map(breaks, statements))
