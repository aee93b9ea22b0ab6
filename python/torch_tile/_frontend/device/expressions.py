"""Evaluates the expressions of device code."""

from __future__ import annotations

import ast
import functools
import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import CodeType, FunctionType, MethodType
from typing import Any

import torch

from ... import exc
from ..._base.growth import check_size
from ..._base.limits import MOST_DIMENSIONS, MOST_STEPS
from ...language import StackTensor
from ..objects.structure import find_items
from ..objects.user_classes import is_opaque_container, own_members
from ..semantics.definitions import selections
from ..semantics.definitions import subscripts as value_subscripts
from ..semantics.definitions.selections import Selection
from ..semantics.rules import moves_no_lanes
from ..symbolic.scalar import simplest
from ..symbolic.values import HostScalar, HostTensor
from ..syntax.kernel_source import FunctionNode, parse_function
from . import attributes, calls, dtype_asserts, python_ops, stand_ins, subscripts
from .control import Control
from .emitter import Emitter
from .iterators import Generator, Iteration
from .scopes import Closure, Scope
from .values import DeviceValue, Load, Storage, Tile, Unreadable, describe

# What Python raises for a mistake among constants, such as a key that a dict lacks.
_PYTHON_ERRORS = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError)
_CONVERSIONS: dict[int, Callable[[Any], Any]] = {ord("r"): repr, ord("s"): str, ord("a"): ascii}
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep


def _contents(container: Any) -> list[Any]:
    return list(container.items() if hasattr(container, "items") else container)


class Evaluator(ABC):
    mode: Any  # What the functions of the language mean.

    def __init__(self, emit: Emitter, scope: Scope) -> None:
        self.emit = emit
        self.control = Control(emit)
        self.scope = scope
        self.call_depth = 0
        self.unseen_updates: dict[int, DeviceValue] = {}  # By id: results that only a load has.
        self._parsed: dict[tuple[str, CodeType], FunctionNode] = {}
        self._steps = 0
        self._place = (scope.file, 0)
        self.control.add_scope(scope.variables)

    @abstractmethod
    def assign(self, target: ast.expr, value: Any) -> None: ...

    @abstractmethod
    def run_function(self, node: FunctionNode, scope: Scope) -> Any: ...

    call = calls.call

    @property
    def line(self) -> int:
        return self._place[1]

    @contextmanager
    def at(self, node: ast.expr | ast.stmt) -> Iterator[None]:
        """Ops and errors get the line of `node`."""
        outer = self._place
        is_users = not self.scope.file.startswith(_TORCH_FOLDER)
        place = (self.scope.file, node.lineno) if is_users else outer
        self._place = place
        self.emit.locate(*place)
        self._steps += 1
        if self._steps > MOST_STEPS:
            raise exc.LimitExceeded(
                f"With its loops unrolled and its functions inlined, this code has more than "
                f"{MOST_STEPS} statements and expressions. Use range, which stays a loop."
            ).at(*place)
        try:
            yield
        except exc.Base as error:
            error.at(*place)
            raise
        except _PYTHON_ERRORS as error:
            raise exc.TypeInferenceError(f"{type(error).__name__}: {error}").at(*place) from error
        self._place = outer
        if outer[1]:
            self.emit.locate(*outer)

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        number = self.control.add_scope(scope.variables)
        try:
            yield
        finally:
            self.control.end_scope(number)
            self.scope = outer

    def evaluate(self, node: ast.expr) -> Any:
        with self.at(node):
            method = getattr(self, f"_evaluate_{type(node).__name__}", None)
            if method is None:
                raise exc.StatementNotSupported(f"Device code cannot use `{ast.unparse(node)}`.")
            value = self.admit(method(node))
            if not isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
                check_size(value)
            if isinstance(value, DeviceValue | HostTensor) and value.ndim > MOST_DIMENSIONS:
                raise exc.LimitExceeded(
                    f"A tensor in device code has at most {MOST_DIMENSIONS} dimensions, but this "
                    f"one has {value.ndim}. Merge some with a view."
                )
            return value

    def parse(self, code: CodeType) -> FunctionNode:
        key = code.co_filename, code  # Code from two files may be equal.
        if key not in self._parsed:
            self._parsed[key] = parse_function(code)
        return self._parsed[key]

    def admit(self, value: Any) -> Any:
        """What device code sees of a value that it has just read."""
        if isinstance(value, Unreadable):
            raise value.kind(value.message)
        if is_opaque_container(value):
            self.emit.context.guards.read(functools.partial(_contents, value))
        return self.emit.context.lift(value) if isinstance(value, torch.Tensor) else simplest(value)

    def test(self, node: ast.expr) -> Any:
        """The truth of an expression. The operands of `and` and `or` need not have one type."""
        if isinstance(node, ast.BoolOp):
            return self._short_circuit(node.op, node.values, self.test)
        with self.at(node):
            return python_ops.truth(self.emit, self.evaluate(node))

    def choose(self, test: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        if isinstance(test, bool):
            return if_true() if test else if_false()
        return self.admit(self.control.branch(test, if_true, if_false))

    def attribute(self, owner: Any, name: str) -> Any:
        members = own_members(type(owner))
        if name in members and name not in getattr(owner, "__dict__", ()):
            return self._member(owner, name)
        if "__getattr__" in members and inspect.getattr_static(owner, name, None) is None:
            return calls.call(self, self._member(owner, "__getattr__"), [name], {})
        return attributes.attribute(self.emit, self.admit(owner), name)

    def _member(self, owner: Any, name: str) -> Any:
        """What the class of a record defines. The record is a copy, so only that can be guarded."""
        kind = type(owner)
        read = functools.partial(inspect.getattr_static, kind, name, None)
        member = self.emit.context.guards.read(read)
        if isinstance(member, property | functools.cached_property):
            getter = member.fget if isinstance(member, property) else member.func
            return calls.call(self, getter, [owner], {})
        if isinstance(member, FunctionType):
            return MethodType(member, owner)
        if isinstance(member, staticmethod | classmethod) or not hasattr(member, "__get__"):
            return getattr(owner, name)
        raise exc.UnsupportedOperation(
            f"Device code cannot read `{kind.__name__}.{name}`, which is a "
            f"{type(member).__name__}. Read it before the loop."
        )

    def subscript(self, owner: Any, index: Any) -> Any:
        if isinstance(owner, HostTensor | StackTensor):
            loaded = subscripts.load(self.emit, owner, index)
            if isinstance(loaded, DeviceValue):
                loaded.storage = Storage.new(Load(owner, index))
            return loaded
        if isinstance(owner, DeviceValue) and moves_no_lanes(index):
            return subscripts.with_new_dims(self.emit, owner, index)
        if isinstance(owner, DeviceValue):
            entries = tuple(subscripts.entries_of(index))
            return stand_ins.run(self, value_subscripts.subscript, owner, entries)
        if isinstance(owner, Selection):
            owner.refuse()
        if isinstance(owner, Tile):
            raise exc.IncorrectTileUsage("A tile has no subscript. Subscript its .index.")
        if not isinstance(owner, list | tuple | dict | str | range):
            raise exc.TypeInferenceError(f"Cannot subscript {describe(owner)}.")
        python_ops.check_operands(owner, index)
        return self.control.own(owner[index]) if isinstance(index, slice) else owner[index]

    def _evaluate_all(self, nodes: Sequence[ast.expr]) -> list[Any]:
        values: list[Any] = []
        with self.control.holding(values):
            for node in nodes:
                if isinstance(node, ast.Starred):
                    values += map(
                        self.admit, python_ops.items(self.emit, self.evaluate(node.value))
                    )
                else:
                    values.append(self.evaluate(node))
        return values

    def _evaluate_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _evaluate_JoinedStr(self, node: ast.JoinedStr) -> str:
        return "".join(map(self.evaluate, node.values))

    def _evaluate_FormattedValue(self, node: ast.FormattedValue) -> str:
        value = self.evaluate(node.value)
        if isinstance(value, HostScalar):
            value = value.specialize()
        if find_items(value, DeviceValue | HostScalar | HostTensor | Tile):
            raise exc.TypeInferenceError(
                "A string cannot hold what only the device knows. Write print('x', x)."
            )
        python_ops.check_operands(value, depth=1)
        spec = "" if node.format_spec is None else self.evaluate(node.format_spec)
        return format(_CONVERSIONS.get(node.conversion, lambda x: x)(value), spec)

    def _evaluate_Name(self, node: ast.Name) -> Any:
        value = self.admit(self.scope.read(node.id))
        self.emit.name(value, node.id)
        return value

    def _evaluate_NamedExpr(self, node: ast.NamedExpr) -> Any:
        value = self.evaluate(node.value)
        self.assign(node.target, value)
        return value

    def _evaluate_Attribute(self, node: ast.Attribute) -> Any:
        return self.attribute(self.evaluate(node.value), node.attr)

    def _evaluate_Subscript(self, node: ast.Subscript) -> Any:
        return self.subscript(self.evaluate(node.value), self.evaluate(node.slice))

    def _evaluate_Slice(self, node: ast.Slice) -> slice:
        parts = (node.lower, node.upper, node.step)
        return slice(*(None if part is None else self.evaluate(part) for part in parts))

    def _evaluate_Tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return tuple(self._evaluate_all(node.elts))

    def _evaluate_List(self, node: ast.List) -> Any:
        return self.control.own(self._evaluate_all(node.elts))

    def _evaluate_Set(self, node: ast.Set) -> frozenset[Any]:
        return frozenset(self._evaluate_all(node.elts))

    def _evaluate_Dict(self, node: ast.Dict) -> Any:
        result: dict[Any, Any] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            result |= {self.evaluate(key): self.evaluate(value)} if key else self.evaluate(value)
        return self.control.own(result)

    def _evaluate_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return python_ops.negate(self.emit, self.test(node.operand))
        value = self.evaluate(node.operand)
        return value if isinstance(node.op, ast.UAdd) else self._apply(node.op, value)

    def apply(self, op: type[ast.AST], *values: Any) -> Any:
        if any(isinstance(value, Selection) for value in values):
            function = python_ops.OPERATORS[op][0]
            name = f"__{function.__name__}__"
            return stand_ins.run(self, functools.partial(selections.apply, name, function), *values)
        return python_ops.apply(self.emit, op, *values)

    def _apply(self, op: ast.AST, *values: Any) -> Any:
        result = self.apply(type(op), *values)
        dtype_asserts.check_operator(self.emit, python_ops.OPERATORS[type(op)][0], values, result)
        return result

    def _evaluate_BinOp(self, node: ast.BinOp) -> Any:
        left, right = self._evaluate_all([node.left, node.right])
        return self.control.own(self._apply(node.op, left, right))

    def _evaluate_BoolOp(self, node: ast.BoolOp) -> Any:
        return self._short_circuit(node.op, node.values, self.evaluate)

    def _short_circuit(
        self, op: ast.boolop, nodes: list[ast.expr], evaluate: Callable[[ast.expr], Any]
    ) -> Any:
        first = evaluate(nodes[0])
        if len(nodes) == 1:
            return first
        sides = (lambda: self._short_circuit(op, nodes[1:], evaluate), lambda: first)
        test = python_ops.truth(self.emit, first)
        return self.choose(test, *(sides if isinstance(op, ast.And) else sides[::-1]))

    def _evaluate_IfExp(self, node: ast.IfExp) -> Any:
        test = self.test(node.test)
        return self.choose(
            test, lambda: self.evaluate(node.body), lambda: self.evaluate(node.orelse)
        )

    def _evaluate_Compare(self, node: ast.Compare) -> Any:
        def from_link(i: int, left: Any) -> Any:
            right = self.evaluate(node.comparators[i])
            result = self._compare(node.ops[i], left, right)
            if i + 1 == len(node.ops):
                return result
            test = python_ops.truth(self.emit, result)
            return self.choose(test, lambda: from_link(i + 1, right), lambda: result)

        return from_link(0, self.evaluate(node.left))

    def _compare(self, op: ast.cmpop, left: Any, right: Any) -> Any:
        if isinstance(op, ast.Is | ast.IsNot):
            if isinstance(left, bool) or isinstance(right, bool):
                left, right = (python_ops.constant_bool(value) for value in (left, right))
            return (left is right) == isinstance(op, ast.Is)
        if isinstance(op, ast.In | ast.NotIn):
            found = python_ops.contains(self.emit, right, left)
            return found if isinstance(op, ast.In) else python_ops.negate(self.emit, found)
        return self._apply(op, left, right)

    def _evaluate_Call(self, node: ast.Call) -> Any:
        kwargs: dict[str, Any] = {}
        parts: list[Any] = [self.evaluate(node.func), [], kwargs]
        with self.control.holding(parts):
            parts[1] = self._evaluate_all(node.args)
            for keyword in node.keywords:
                value = self.evaluate(keyword.value)
                kwargs |= {keyword.arg: value} if keyword.arg else value
        function, args = self.admit(parts[0]), parts[1]
        result = calls.call(self, function, args, kwargs)
        dtype_asserts.check_call(self.emit, function, args, kwargs, result)
        return result

    def _evaluate_Lambda(self, node: FunctionNode) -> Closure:
        args = node.args
        pairs = zip(args.kwonlyargs, args.kw_defaults, strict=True)
        named = {each.arg: self.evaluate(default) for each, default in pairs if default}
        return Closure(node, self.scope, self._evaluate_all(args.defaults), named)

    def _evaluate_ListComp(self, node: ast.ListComp) -> Any:
        return self.control.own(self._evaluate_GeneratorExp(node).rest())

    def _evaluate_GeneratorExp(self, node: ast.GeneratorExp | ast.ListComp) -> Any:
        return self.control.own(Generator(self, node.generators, node.elt))

    def _evaluate_DictComp(self, node: ast.DictComp) -> Any:
        pair = ast.copy_location(ast.Tuple([node.key, node.value], ast.Load()), node)
        pairs = self.control.own(Generator(self, node.generators, pair))
        return self.control.own(dict(pairs.rest()))

    def iterate(self, iterable: Any) -> Iteration:
        iterator: Iteration = self.control.own(python_ops.iterate(self.emit, iterable))
        return iterator
