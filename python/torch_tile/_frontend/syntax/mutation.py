"""Finds the parameters that a kernel may write to, from its source alone."""

from __future__ import annotations

import ast
import functools
import re
import types
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ... import exc, language
from ..objects.structure import is_from_package
from .kernel_source import (
    FunctionNode,
    KernelSource,
    assigned_names,
    parameters_of,
    parse_function,
    resolve_name,
)
from .updates import updated_by

# What gives a tensor that may share memory with its first operand.
_VIEW_NAMES = """T mT H mH data real imag view view_as reshape reshape_as flatten unflatten ravel
    squeeze unsqueeze permute transpose t swapaxes swapdims movedim moveaxis expand expand_as
    broadcast_to narrow select chunk split tensor_split unbind unfold diagonal as_strided detach
    contiguous to type type_as float double half bfloat16 int long bool cpu cuda atleast_1d
    atleast_2d atleast_3d as_tensor view_as_real values items get copy pop"""
_VIEWS = frozenset(_VIEW_NAMES.split())
_LOOP_FUNCTIONS = (language.tile, language.grid, language.jagged_tile)
_LIST_TYPE = re.compile(r"(\w+\.)*(list|List|Sequence)\[.*\]( \| None)?")
_MAX_DEPTH = 8
_parse_once = functools.lru_cache(maxsize=256)(parse_function)

Roots = frozenset[str]  # The kernel's parameters that a value may be a view of.
_NONE: Roots = frozenset()


class _Value(NamedTuple):
    """What an expression may be a view of: as a whole, or item by item for a known sequence."""

    roots: Roots = _NONE
    items: tuple[_Value, ...] | None = None
    # On the device a subscript gives a tile or an item of a list, and only a store tells which.
    if_stored_to: Roots = _NONE


def _merge(values: Iterable[_Value]) -> _Value:
    values = [value for value in values if any(value)]
    if not values:
        return _Value()
    if_stored_to = _NONE.union(*(value.if_stored_to for value in values))
    roots = _NONE.union(*(value.roots for value in values))
    lengths = {None if value.items is None else len(value.items) for value in values}
    if len(lengths) != 1 or None in lengths:
        return _Value(roots, None, if_stored_to)
    columns = zip(*(value.items or () for value in values), strict=True)
    return _Value(roots, tuple(map(_merge, columns)), if_stored_to)


def _sequence(items: Iterable[_Value]) -> _Value:
    items = tuple(items)
    return _Value(_NONE.union(*(item.roots for item in items)), items)


def _any_number_of(item: _Value) -> _Value:
    """A list of unknown length, or a dict, has one item that stands for them all."""
    return _sequence([item])


def _element(value: _Value) -> _Value:
    return _Value(value.roots) if value.items is None else _merge(value.items)


def mutated_parameters(source: KernelSource) -> set[str]:
    written: set[str] = set()
    _scan(source, written)
    return written


def returned_parameters(source: KernelSource) -> Roots:
    """Those that a result may be, or be a view of."""
    return _scan(source, set()).roots


def _scan(source: KernelSource, written: set[str]) -> _Value:
    scope = {name: _Value(frozenset([name])) for name in parameters_of(source.tree)}
    for each in ast.walk(source.tree.args):
        if isinstance(each, ast.arg) and each.arg in scope and _is_list(each.annotation):
            scope[each.arg] = _any_number_of(scope[each.arg])
    return _Walk(source.fn, scope, written, 0, list(source.loops)).run(source.tree)


@dataclass
class _Walk:
    """Follows views through one function, and through the Python functions that it calls."""

    function: Any
    scope: dict[str, _Value]
    written: set[str]
    depth: int
    loops: list[ast.stmt]
    on_device: bool = False  # There, a subscript is a load and not a view.
    returned: list[_Value] = field(default_factory=list)
    tiles: set[str] = field(default_factory=set)  # What device loops yield. No list takes one.

    def run(self, tree: FunctionNode) -> _Value:
        if isinstance(tree, ast.Lambda):
            return self._value(tree.body)
        for statement in tree.body:
            self._statement(statement, is_certain=True)
        return _merge(self.returned)

    def _statement(self, node: ast.AST, is_certain: bool = False) -> None:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value is not None:
            value = self._value(node.value)
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self._assign(target, value, is_certain)
        elif isinstance(node, ast.AugAssign):
            value, old = self._value(node.value), self._value(node.target)
            if value.items is not None and (old.items is not None or not any(old)):
                self._add_to(node.target, _element(value))
            if isinstance(node.target, ast.Subscript):
                if old.items is None:
                    self._store(self._value(node.target.value))
            elif not self.on_device and old.items is None:
                self._write(old)
        elif isinstance(node, ast.Return) and node.value is not None:
            self.returned.append(self._value(node.value))
        elif isinstance(node, ast.For | ast.While):
            self._loop(node)
        else:
            self._children(node)
        if self.on_device and isinstance(node, ast.Expr):
            updated = updated_by(node.value, self.function, self.scope)
            if isinstance(updated, ast.Subscript):
                self._store(self._value(updated.value))

    def _children(self, node: ast.AST) -> None:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self._value(child)
            else:
                self._statement(child)

    def _loop(self, node: ast.For | ast.While) -> None:
        outside = self.on_device
        self.on_device = outside or node in self.loops
        if isinstance(node, ast.For):
            self._assign(node.target, _element(self._value(node.iter)), False)
            callee = resolve_name(self.function, getattr(node.iter, "func", node.iter), self.scope)
            names = set(assigned_names([node.target]))
            is_tiled = any(callee is each for each in _LOOP_FUNCTIONS)
            self.tiles = self.tiles | names if is_tiled else self.tiles - names
        before = self._views()
        self._children(node)
        if self._views() != before:  # A later statement made a view that an earlier one may write.
            self._children(node)
        self.on_device = outside

    def _views(self) -> dict[str, _Value]:
        return {name: value for name, value in self.scope.items() if any(value)}

    def _assign(self, target: ast.expr, value: _Value, is_certain: bool) -> None:
        if isinstance(target, ast.Name):
            before = [] if is_certain else [self.scope.get(target.id, _Value())]
            self.scope[target.id] = _merge([*before, value])
        elif isinstance(target, ast.Subscript):
            if (owner := self._value(target.value)).items is None:
                self._store(owner)
            if value.roots and not self.on_device:  # The target may be a list.
                self._add_to(target.value, value)
        elif isinstance(target, ast.Starred):
            self._assign(target.value, _Value(value.roots), is_certain)
        elif isinstance(target, ast.Tuple | ast.List):
            is_matched = value.items is not None and len(value.items) == len(target.elts)
            for i, each in enumerate(target.elts):
                item = value.items[i] if value.items and is_matched else _Value(value.roots)
                self._assign(each, item, is_certain)

    def _add_to(self, container: ast.expr, item: _Value) -> None:
        match container:
            case ast.Subscript(outer) | ast.Call(ast.Attribute(outer, "setdefault" | "get")):
                self._add_to(outer, _any_number_of(item))
            case ast.Name():
                self._assign(container, _any_number_of(item), False)

    def _write(self, value: _Value) -> None:
        self.written |= value.roots

    def _store(self, value: _Value) -> None:
        self.written |= value.roots | value.if_stored_to

    def _value(self, node: ast.expr) -> _Value:
        if isinstance(node, ast.Name):
            return self.scope.get(node.id, _Value())
        if isinstance(node, ast.Call):
            return self._call(node)
        if isinstance(node, ast.Tuple | ast.List):
            return self._items(node.elts)
        if isinstance(node, ast.Attribute):
            owner = self._value(node.value)
            return _Value(owner.roots) if node.attr in _VIEWS else _Value()
        if isinstance(node, ast.Subscript):
            return self._subscript(node)
        if isinstance(node, ast.ListComp | ast.GeneratorExp | ast.DictComp):
            return self._comprehension(node)
        if isinstance(node, ast.IfExp):
            self._value(node.test)
            return _merge([self._value(node.body), self._value(node.orelse)])
        if isinstance(node, ast.NamedExpr):
            self._assign(node.target, self._value(node.value), False)
        parts = [self._value(n) for n in ast.iter_child_nodes(node) if isinstance(n, ast.expr)]
        if isinstance(node, ast.BinOp) and (lists := [part for part in parts if part.items]):
            return _any_number_of(_merge(map(_element, lists)))
        is_fresh = isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare)
        return _Value() if is_fresh else _Value(_merge(parts).roots)

    def _items(self, nodes: list[ast.expr]) -> _Value:
        value = _sequence(map(self._value, nodes))
        return _Value(value.roots) if any(isinstance(n, ast.Starred) for n in nodes) else value

    def _subscript(self, node: ast.Subscript) -> _Value:
        owner = self._value(node.value)
        self._value(node.slice)
        if self.on_device and self._is_load(node.slice):
            return _Value()
        if owner.items is None:
            return (
                _Value(if_stored_to=owner.roots | owner.if_stored_to) if self.on_device else owner
            )
        if isinstance(node.slice, ast.Slice):
            return _any_number_of(_element(owner))
        index = node.slice.value if isinstance(node.slice, ast.Constant) else None
        is_known = isinstance(index, int) and index < len(owner.items)
        return owner.items[index] if is_known else _element(owner)  # type: ignore[index]

    def _is_load(self, index: ast.expr) -> bool:
        """Whether only a tensor could take this index."""
        names = (node.id for node in ast.walk(index) if isinstance(node, ast.Name))
        has_slice = isinstance(index, ast.Tuple) and ast.Slice in map(type, index.elts)
        return has_slice or not self.tiles.isdisjoint(names)

    def _comprehension(self, node: ast.ListComp | ast.GeneratorExp | ast.DictComp) -> _Value:
        outside = dict(self.scope)
        result = node.value if isinstance(node, ast.DictComp) else node.elt
        first = node.generators[0]
        items, is_in_order = self._value(first.iter).items, not isinstance(node, ast.DictComp)
        if items is not None and len(node.generators) == 1 and not first.ifs and is_in_order:
            results = []
            for item in items:
                self._assign(first.target, item, True)
                results.append(self._value(result))
            value = _sequence(results)
        else:
            for generator in node.generators:
                self._assign(generator.target, _element(self._value(generator.iter)), True)
            value = _any_number_of(self._value(result))
        self.scope = outside
        return value

    def _call(self, node: ast.Call) -> _Value:
        callee = resolve_name(self.function, node.func, self.scope)
        operands = self._items(node.args)
        keywords = {each.arg: self._value(each.value) for each in node.keywords}
        bound = self._value(node.func) if isinstance(node.func, ast.Call) else _Value()
        everything = _Value(_merge([bound, operands, *keywords.values()]).roots)
        if not isinstance(callee, types.FunctionType) or is_from_package(callee, "torch"):
            self._write(keywords.get("out", _Value()))  # The user's own functions are followed.
        name = getattr(callee, "__name__", getattr(node.func, "attr", ""))
        first = operands.items[0] if operands.items else everything
        if callee is None and isinstance(node.func, ast.Attribute):
            return self._method(name, node.func.value, operands)
        if callee is language.store or (_is_language(callee) and name.startswith("atomic_")):
            self._store(keywords.get("tensor", keywords.get("target", first)))
        if callee is language.stacktensor_like:
            return everything  # A store to it counts as one to its template.
        if _is_language(callee) or callee in (len, int, float, range):
            return _Value()
        if is_from_package(callee, "torch"):
            return operands if name == "broadcast_tensors" else self._tensor_op(name, first)
        if callee in (tuple, list):
            return first
        if callee in (reversed, sorted, iter, filter) and operands.items:
            return _any_number_of(_element(operands.items[-1]))
        if callee is enumerate and operands.items:
            return _any_number_of(_sequence([_Value(), _element(first)]))
        if callee is zip and operands.items:
            return _any_number_of(_sequence(map(_element, operands.items)))
        is_relevant = any(any(each) for each in (*(operands.items or ()), *keywords.values()))
        followed = (
            self._follow(callee, operands, keywords) if everything.roots or is_relevant else None
        )
        return everything if followed is None else followed

    def _method(self, name: str, owner: ast.expr, operands: _Value) -> _Value:
        last = operands.items[-1] if operands.items else _Value(operands.roots)
        if name in ("append", "extend", "insert", "setdefault"):
            self._add_to(owner, _element(last) if name == "extend" else last)
        if (value := self._value(owner)).items is None:
            return self._tensor_op(name, value)
        if name == "items":
            return _any_number_of(_sequence([_Value(), _element(value)]))
        if name in ("get", "pop", "setdefault"):
            return _element(value)
        return value if name in ("values", "copy") else self._tensor_op(name, value)

    def _tensor_op(self, name: str, first: _Value) -> _Value:
        is_in_place = name.endswith("_") and not name.removeprefix("_foreach_").startswith("_")
        if is_in_place:
            self._write(first)
        return _Value(first.roots) if is_in_place or name in _VIEWS else _Value()

    def _follow(self, callee: Any, operands: _Value, keywords: dict[Any, _Value]) -> _Value | None:
        if not isinstance(callee, types.FunctionType) or self.depth == _MAX_DEPTH:
            return None
        try:
            tree = _parse_once(callee.__code__)
        except exc.SourceUnavailable:
            return None
        names = parameters_of(tree)
        count = callee.__code__.co_argcount
        vague = _Value(operands.roots)
        given = [vague] * count if operands.items is None else operands.items
        scope = dict(zip(names[:count], given, strict=False))
        scope |= {name: value for name, value in keywords.items() if name in names}
        if tree.args.vararg:
            rest = vague if operands.items is None else _sequence(given[count:])
            scope[tree.args.vararg.arg] = rest
        if tree.args.kwarg:
            scope[tree.args.kwarg.arg] = _Value(_merge(keywords.values()).roots)
        return _Walk(callee, scope, self.written, self.depth + 1, [], self.on_device).run(tree)


def _is_list(annotation: ast.expr | None) -> bool:
    return annotation is not None and bool(_LIST_TYPE.fullmatch(ast.unparse(annotation)))


def _is_language(callee: object) -> bool:
    return (getattr(callee, "__module__", None) or "").startswith(language.__name__)
