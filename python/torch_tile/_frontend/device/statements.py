"""Runs the simple statements of device code. flow.py has those that steer it."""

from __future__ import annotations

import ast
from typing import Any

import torch

from ... import exc
from ...language import StackTensor
from ..semantics.definitions.selections import Selection
from ..semantics.definitions.subscripts import with_items
from ..semantics.rules import lost_update
from ..symbolic.values import HostTensor
from ..syntax.updates import is_read, updated_by, updated_name
from . import in_place, python_ops, stand_ins, subscripts
from .expressions import Evaluator
from .iterators import Iteration
from .values import DeviceValue, describe, python_type


class Statements(Evaluator):
    body: ast.AST  # The function that is running, or the kernel's top-level loop.
    _stored_to: ast.Subscript | None = None  # By the running statement, as in `x[t].mul_(2)`.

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
        if isinstance(value, Iteration) or (isinstance(value, DeviceValue) and value.ndim):
            value = python_ops.items(self.emit, value)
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
        with self.control.holding(values):
            for target, item in zip(targets, values, strict=True):
                self.assign(target.value if isinstance(target, ast.Starred) else target, item)

    def _set_item(self, owner: Any, index: Any, value: Any) -> None:
        if isinstance(owner, HostTensor | StackTensor):
            subscripts.store(self.emit, owner, index, value)
        elif isinstance(owner, DeviceValue) and not owner.weak:
            entries = tuple(subscripts.entries_of(index))
            new = stand_ins.run(self, with_items, owner, entries, value)
            new = in_place.update(self, owner, new, sets_items=True)
            if in_place.is_unseen(self, new):
                raise lost_update()
        elif isinstance(owner, list | dict):
            self.control.check_owned(owner)
            owner[index] = value
        else:
            raise exc.TypeInferenceError(f"Cannot assign into {describe(owner)}.")

    def _run_Pass(self, node: ast.Pass) -> None:
        pass

    def _run_Expr(self, node: ast.Expr) -> None:
        outer = self.unseen_updates, self._stored_to
        self.unseen_updates = {}  # Earlier ones may have names by now.
        self._stored_to = self._updated_subscript(node.value)
        value = self.evaluate(node.value)
        if load := in_place.load_to_store(self, value):
            if self._stored_to is None:
                raise lost_update()
            subscripts.store(self.emit, load.tensor, load.index, value)
        self.unseen_updates, self._stored_to = outer

    def _evaluate_Call(self, node: ast.Call) -> Any:
        value = super()._evaluate_Call(node)
        if in_place.is_unseen(self, value):
            target = self._updated_subscript(node)
            if target is not None and target is not self._stored_to:
                raise exc.DeviceTensorSubscriptAssignmentNotAllowed(
                    f"PyTorch would store this in `{ast.unparse(target.value)}`, and Helion would "
                    "not. To store, make it a statement of its own, through one subscript. "
                    "Otherwise use the function that is not in place."
                )
        return value

    def _updated_subscript(self, node: ast.expr) -> ast.Subscript | None:
        target = updated_by(node, self.scope.function, self.scope.variables)
        return target if isinstance(target, ast.Subscript) else None

    def check_update_is_used(self, node: ast.stmt) -> None:
        """`p = params[tile]; p.add_(step)`, with no other use of `p`, is meant to store."""
        function, variables = self.scope.function, self.scope.variables
        name = updated_name(node, function, variables)
        if name is None or not in_place.is_only_copy(self, variables.get(name)):
            return
        if not is_read(name, self.body, function, variables):
            raise lost_update(name)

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
            if isinstance(owner, DeviceValue):
                self._update_items(node, owner, index)
            else:
                self._set_item(owner, index, self._updated(node, self.subscript(owner, index)))
        else:
            self.assign(node.target, self._updated(node, self.evaluate(node.target)))

    def _update_items(self, node: ast.AugAssign, owner: DeviceValue, index: Any) -> None:
        with self.control.holding(held := [owner]):
            operand = self.evaluate(node.value)
        old = self.subscript(held[0], index)
        new = self.apply(type(node.op), old, operand)
        if isinstance(old, DeviceValue):
            new = in_place.result_like(self.emit, old, new)
        self._set_item(held[0], index, new)

    def _updated(self, node: ast.AugAssign, old: Any) -> Any:
        with self.control.holding(operands := [self.admit(old)]):
            operands.append(self.evaluate(node.value))
        if isinstance(operands[0], list) and isinstance(node.op, ast.Add):
            operands[1] = python_ops.items(self.emit, operands[1])
        old, new = operands[0], self.apply(type(node.op), *operands)
        if isinstance(old, Selection):
            old.refuse_update()
        if isinstance(old, list):
            self._set_item(old, slice(None), new)
            return old
        if python_type(old) is not torch.Tensor or isinstance(node.op, ast.MatMult):
            return self.control.own(new)
        new = in_place.result_like(self.emit, in_place.target_of(old), new)
        return in_place.update(self, old, new, renews=self.scope.is_helper)

    def _run_FunctionDef(self, node: ast.FunctionDef) -> None:
        if node.decorator_list:
            raise exc.StatementNotSupported("A function defined in device code takes no decorator.")
        self.scope.write(node.name, self._evaluate_Lambda(node))

    def _run_Assert(self, node: ast.Assert) -> None:
        test = self.test(node.test)
        if isinstance(test, DeviceValue):
            raise exc.StatementNotSupported("`assert` cannot test a device value.")
        if not test:
            raise exc.DeviceAssertionError(f"`{ast.unparse(node.test)}` does not hold.")
