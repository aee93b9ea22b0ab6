"""The rules for what a device loop assigns, which Python itself would let pass."""

from __future__ import annotations

import ast
import enum
import functools
import math
from collections.abc import Collection
from types import FrameType
from typing import Any

import torch

from .. import exc
from .._base.integers import next_power_of_2
from .._frontend.syntax.kernel_source import KernelSource, assigned_names
from ..language import tile
from .values import WHOLE, Value, plain_torch


class Known(enum.Enum):
    """What the compiler knows of a loop's trips, which decides what they may do to a variable."""

    NOTHING = enum.auto()  # The first trip may change its type, if only the loop reads it.
    COUNT = enum.auto()  # Then later code may read it too.
    INDICES = enum.auto()  # Every trip may, since the loop can be unrolled.


class LoopVariables:
    """Watches the variables of the loop that `frame` is about to enter."""

    def __init__(self, source: KernelSource, frame: FrameType, known: Known) -> None:
        self._known = known
        self._line = frame.f_lineno
        self._is_first = True
        self._source = source
        self._frame = frame
        self._is_top_level, self._lines = _watched(source, frame.f_lineno)
        self._older = _assigned_before(source, frame.f_lineno)
        self._before = self._read(self._lines)

    @plain_torch
    def check(self) -> None:
        """Call it after an iteration."""
        after = self._read(self._lines)
        for name, value in after.items():
            before = self._before.get(name, value)
            if self._is_top_level and not _is_same(before, value):
                raise exc.CannotModifyHostVariableOnDevice(
                    f"`{name}` belongs to the host code. Choose another name on the device."
                ).at(self._source.file, self._lines[name])
            if not self._is_top_level and not _have_one_form(before, value):
                self._check_change(name, before, value)
        if not self._is_top_level:
            self._before, self._is_first = after, False

    def _check_change(self, name: str, before: Value, value: Value) -> None:
        if self._known is Known.INDICES or (self._is_first and self._known is Known.COUNT):
            return
        line = _next_read(self._source, self._line, name) if self._is_first else self._lines[name]
        if line is not None:
            raise exc.ControlFlowTensorMismatch(
                f"`{name}` is {_form(before)} before an iteration and {_form(value)} after it. "
                "Give it the same shape and dtype on both, with `.to` or `.expand`."
            ).at(self._source.file, line)

    def older(self) -> dict[str, Any]:
        """The device's variables that the loop may carry."""
        return self._read(self._older)

    def _read(self, names: Collection[str]) -> dict[str, Any]:
        variables = self._frame.f_locals if names else {}
        return {name: variables[name] for name in names if name in variables}


def loops_over_range(source: KernelSource, frame: FrameType) -> bool:
    loop = _loop_at(source, frame.f_lineno)
    call = loop and loop.iter
    return isinstance(call, ast.Call) and source.resolve(call.func) is range


@functools.lru_cache(maxsize=256)
def _loop_at(source: KernelSource, line: int) -> ast.For | None:
    loops = (node for node in ast.walk(source.tree) if isinstance(node, ast.For))
    return next(
        (loop for loop in loops if loop.lineno <= line <= (loop.iter.end_lineno or 0)), None
    )


@functools.lru_cache(maxsize=256)
def _watched(source: KernelSource, line: int) -> tuple[bool, dict[str, int]]:
    """Whether the loop on this line is top-level, and where it assigns each name to watch."""
    if (loop := _loop_at(source, line)) is None:
        return False, {}
    is_top_level = loop in source.loops
    names = source.host_names(loop) - {"_"} if is_top_level else _carried_names(loop)
    stores = [node for node in _names_in(loop, ast.Store) if node.id in names]
    return is_top_level, {node.id: node.lineno for node in reversed(stores)}


@functools.lru_cache(maxsize=256)
def _assigned_before(source: KernelSource, line: int) -> list[str]:
    """In the device code before the loop on this line, but not in a loop that has ended."""
    names: set[str] = set()
    pending: list[ast.AST] = list(source.loops)
    while pending:
        node: Any = pending.pop()
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.lineno < line:
            names.add(node.id)
        has_ended = isinstance(node, ast.For) and (node.end_lineno or 0) < line
        if not (has_ended and source.resolve(getattr(node.iter, "func", node.iter)) is tile):
            pending += ast.iter_child_nodes(node)
    return sorted(names)


def _next_read(source: KernelSource, line: int, name: str) -> int | None:
    """The first line that reads the name after the loop on this line, unless one assigns first."""
    loop = _loop_at(source, line)
    end = (loop and loop.end_lineno) or line

    def first(context: type[ast.expr_context]) -> float:
        lines = (x.lineno for x in _names_in(source.tree, context) if x.id == name)
        return min((each for each in lines if each > end), default=math.inf)

    read = first(ast.Load)
    return int(read) if read <= first(ast.Store) and read < math.inf else None


def _carried_names(loop: ast.For) -> set[str]:
    """Those that every iteration surely reads before it assigns to them."""
    carried: set[str] = set()
    assigned = set(assigned_names([loop.target]))
    for statement in loop.body:
        if isinstance(statement, ast.Assign | ast.AugAssign):
            read = {node.id for node in _names_in(statement.value, ast.Load)}
            if isinstance(statement, ast.AugAssign):
                read.update(assigned_names([statement.target]))
            carried |= read - assigned
        assigned.update(assigned_names([statement]))
    return carried


def _names_in(tree: ast.AST, context: type[ast.expr_context]) -> list[ast.Name]:
    return [n for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, context)]


def _is_same(a: object, b: object) -> bool:
    return a is b or (isinstance(a, int | float | str) and repr(a) == repr(b))


def _have_one_form(a: object, b: object) -> bool:
    if not (isinstance(a, Value) and isinstance(b, Value)):
        return True
    is_widened = (a.is_index or b.is_index) and {a.dtype, b.dtype} == {torch.int32, torch.int64}
    are_floats = a.is_floating_point() and b.is_floating_point()
    keeps_shape = a.ndim == b.ndim and all(
        old in (new, next_power_of_2(new) if axis is WHOLE else new)
        for old, new, axis in zip(a.shape, b.shape, b.axes)
    )
    return keeps_shape and (a.dtype is b.dtype or is_widened or are_floats)


def _form(value: Any) -> str:
    return f"{value.dtype}{list(value.shape)}"
