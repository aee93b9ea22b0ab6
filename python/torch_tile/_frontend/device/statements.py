"""Runs the statements of device code."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

import torch

from ... import _C, exc
from ..._base.sequences import as_list
from ...language import StackTensor
from ..symbolic.values import HostScalar, HostTensor
from ..syntax.kernel_source import FunctionNode, assigned_names
from . import in_place, python_ops, subscripts
from .expressions import Evaluator
from .loops import LoopNest
from .scopes import Scope
from .values import DeviceValue, Loop, Tile, describe, python_type

_MAX_TRIPS = 2**62


class _Return(BaseException):
    """Leaves a function that is being inlined, with its result."""


class Walker(Evaluator):
    _entry_depth = 0  # How many run-time regions were open when the current function began.

    def run_grid(self, node: ast.For) -> None:
        nest = LoopNest(self.emit, node, self.evaluate(node.iter))
        self.emit.context.slots.add_grid(len(nest.ranges))
        self._run_iteration(node, nest, self.emit.tracer.begin_grid(nest.ranges))

    def run_function(self, node: FunctionNode, scope: Scope) -> Any:
        outer_depth, self._entry_depth = self._entry_depth, self.control.depth
        self.call_depth += 1
        try:
            with self.inside(scope):
                if isinstance(node, ast.Lambda):
                    return self.evaluate(node.body)
                self._run_all(node.body)
        except _Return as returned:
            return returned.args[0]
        finally:
            self.call_depth -= 1
            self._entry_depth = outer_depth
        return None

    def assign(self, target: ast.expr, value: Any) -> None:
        value = self.admit(value)
        if isinstance(target, ast.Name):
            self.scope.write(target.id, value)
            self.emit.name(value, target.id)
        elif isinstance(target, ast.Tuple | ast.List):
            self._unpack(target.elts, value)
        elif isinstance(target, ast.Subscript):
            self._set_item(self.evaluate(target.value), self.evaluate(target.slice), value)
        else:
            raise exc.StatementNotSupported(
                f"Device code cannot assign to `{ast.unparse(target)}`."
            )

    def _unpack(self, targets: list[ast.expr], value: Any) -> None:
        if not isinstance(value, list | tuple | range):
            raise exc.FailedToUnpackTupleAssign(f"Cannot unpack {describe(value)}.")
        values = list(value)
        for i, target in enumerate(targets):
            if isinstance(target, ast.Starred) and len(values) + 1 >= len(targets):
                end = i + len(values) + 1 - len(targets)
                values[i:end] = [self.control.own(values[i:end])]
        if len(values) != len(targets):
            raise exc.FailedToUnpackTupleAssign(
                f"Cannot unpack {len(values)} values into {len(targets)} targets."
            )
        for target, item in zip(targets, values, strict=True):
            self.assign(target.value if isinstance(target, ast.Starred) else target, item)

    def _set_item(self, owner: Any, index: Any, value: Any) -> None:
        if isinstance(owner, HostTensor | StackTensor | DeviceValue):
            subscripts.store(self.emit, owner, index, value)
        elif isinstance(owner, list | dict):
            self.control.check_owned(owner)
            owner[index] = value
        else:
            raise exc.TypeInferenceError(f"Cannot assign into {describe(owner)}.")

    def _run_all(self, statements: Sequence[ast.stmt]) -> None:
        for node in statements:
            with self.at(node):
                method = getattr(self, f"_run_{type(node).__name__}", None)
                if method is None:
                    word = ast.unparse(node).split()[0].rstrip(":")
                    raise exc.StatementNotSupported(f"Device code cannot use `{word}`.")
                if isinstance(node, ast.For | ast.While) and node.orelse:
                    raise exc.DeviceLoopElseBlock("A device loop cannot have an `else`.")
                method(node)

    def _run_Pass(self, node: ast.Pass) -> None:
        pass

    def _run_Expr(self, node: ast.Expr) -> None:
        self.evaluate(node.value)

    def _run_Assign(self, node: ast.Assign) -> None:
        value = self.evaluate(node.value)
        for target in node.targets:
            self.assign(target, value)

    def _run_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self.assign(node.target, self.evaluate(node.value))

    def _run_AugAssign(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Subscript):
            owner, index = self.evaluate(node.target.value), self.evaluate(node.target.slice)
            self._set_item(owner, index, self._updated(node, self.subscript(owner, index)))
        else:
            self.assign(node.target, self._updated(node, self.evaluate(node.target)))

    def _updated(self, node: ast.AugAssign, old: Any) -> Any:
        with self.control.holding(operands := [self.admit(old)]):
            operands.append(self.evaluate(node.value))
        old, new = operands[0], python_ops.apply(self.emit, type(node.op), *operands)
        if isinstance(old, list):
            self._set_item(old, slice(None), new)
            return old
        if python_type(old) is not torch.Tensor or isinstance(node.op, ast.MatMult):
            return self.control.own(new)
        if isinstance(old, HostTensor):
            raise exc.CannotModifyHostVariableOnDevice(
                "An in-place operator would change a tensor of the host. Store to it through a "
                "subscript, or write `a = a + b`."
            )
        new = in_place.result_like(self.emit, old, new)
        holders = self.control.note_update(new.storage)
        in_place.tell_holders(holders, new, node.lineno, is_in_helper=self.scope.is_helper)
        return new

    def _run_FunctionDef(self, node: ast.FunctionDef) -> None:
        if node.decorator_list:
            raise exc.StatementNotSupported("A function defined in device code takes no decorator.")
        self.scope.write(node.name, self._evaluate_Lambda(node))

    def _run_Return(self, node: ast.Return) -> None:
        if not self.scope.is_helper:
            raise exc.StatementNotSupported("A device loop cannot `return`. Store the result.")
        if self.control.depth != self._entry_depth:
            raise exc.StatementNotSupported(
                "`return` cannot stand in a run-time loop or branch. Assign the result there, and "
                "return it afterwards."
            )
        raise _Return(None if node.value is None else self.evaluate(node.value))

    def _run_Assert(self, node: ast.Assert) -> None:
        test = self.test(node.test)
        if isinstance(test, DeviceValue):
            raise exc.StatementNotSupported("`assert` cannot test a device value.")
        if not test:
            raise exc.DeviceAssertionError(f"`{ast.unparse(node.test)}` does not hold.")

    def _run_While(self, node: ast.While) -> None:
        # No variable of the user's has this name.
        variables, test = self.scope.variables, f"running {self.control.depth}"

        def iterate(pieces: list[_C.Piece]) -> None:
            self.emit.tracer.make_while()
            self._run_trip(node.body, pieces)
            again = self.test(node.test)
            if again is True and isinstance(node.test, ast.Constant):
                raise exc.StatementNotSupported("This loop never ends.")
            variables[test] = self.emit.value(again)

        if (first := self.test(node.test)) is not False:
            variables[test] = self.emit.value(first)
            likely = self.control.places(variables, [test, *assigned_names(node.body)])
            begin, end, step = map(self.emit.operand, (0, _MAX_TRIPS, 1))
            self.control.loop([_C.Range(begin, end, step, None, None)], likely, iterate)
            del variables[test]

    def _run_Raise(self, node: ast.Raise) -> None:
        if node.exc is None or self.control.depth != self._entry_depth:
            raise exc.StatementNotSupported(
                "`raise` cannot stand in a run-time loop or branch. Use hl.device_assert."
            )
        error = self.evaluate(node.exc)
        if not isinstance(error, exc.Base):
            raise exc.StatementNotSupported("Device code cannot use `raise`.")
        raise error

    def _run_If(self, node: ast.If) -> None:
        test = self.test(node.test)
        leaves = any(isinstance(each, ast.Return) for each in ast.walk(node))
        if isinstance(test, HostScalar) and leaves:  # Only a guard can decide an early return.
            test = bool(test)
        self.choose(test, lambda: self._run_all(node.body), lambda: self._run_all(node.orelse))

    def _run_For(self, node: ast.For) -> None:
        iterable = self.evaluate(node.iter)
        if not isinstance(iterable, Loop):
            for item in python_ops.items(iterable):
                self.assign(node.target, item)
                self._run_all(node.body)
            return
        if iterable.is_tiled and self.scope.is_helper:
            raise exc.NotAllowedInHelperFunction("Only the kernel's own body may loop over tiles.")
        nest = LoopNest(self.emit, node, iterable)
        likely = self.control.places(self.scope.variables, assigned_names(node.body))
        order = self.emit.nesting_order(node, len(nest.ranges))

        def body(pieces: list[_C.Piece]) -> None:
            self._run_iteration(node, nest, [pieces[order.index(i)] for i in range(len(order))])

        self.control.loop([nest.ranges[i] for i in order], likely, body)

    def _run_iteration(self, node: ast.For, nest: LoopNest, pieces: list[_C.Piece]) -> None:
        target, open_tiles = nest.target(pieces), len(self.emit.tiles)
        self.emit.tiles += [x for x in as_list(target) if isinstance(x, Tile)]
        self.assign(node.target, target)
        self._run_trip(node.body, pieces)
        del self.emit.tiles[open_tiles:]

    def _run_trip(self, body: list[ast.stmt], pieces: list[_C.Piece]) -> None:
        self.emit.trips += [DeviceValue(piece.begin) for piece in pieces]
        self._run_all(body)
        del self.emit.trips[-len(pieces) :]
