"""Gives each tunable axis its entry of `block_sizes`, in the order of the source."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Mapping
from types import FrameType
from typing import Any

from .. import exc, language
from .._frontend.syntax.checked_code import checked_code
from .._frontend.syntax.kernel_source import KernelSource


class Slots:
    """Slots follow the source, but a run meets only the loops that it reaches.

    A loop in a dead branch takes no slot, and one in a branch that was merely not taken does. The
    run cannot tell the two apart, so it counts: if the config has an entry for every axis in the
    source, all of them take one, and otherwise only those that run.
    """

    def __init__(self, source: KernelSource, config: Mapping[str, Any] | None) -> None:
        self.config: Mapping[str, Any] = {} if config is None else config
        self.source = source
        self.code = checked_code(source.fn.__code__)
        self._block_sizes: list[int] = list(self.config.get("block_sizes") or ())
        self._first_slot_at_line = self._count_in_source() if self._block_sizes else {}
        self._taken: dict[tuple[int, int], int] = {}

    @property
    def count(self) -> int:
        """Of the entries that the run has taken or passed."""
        return max(self._taken.values(), default=-1) + 1

    def block_size(self, position: int) -> int | None:
        """For the running call's tunable axis number `position`. None if it is not configured."""
        if not self._block_sizes:
            return None
        frame = self.kernel_frame()
        first = self._first_slot_at_line.get(frame.f_lineno)
        slot = self._taken.setdefault(
            (frame.f_lasti, position), len(self._taken) if first is None else first + position
        )
        if slot >= len(self._block_sizes):
            raise exc.InvalidConfig(
                f"block_sizes has {len(self._block_sizes)} entries, but {self.source.name} has "
                "more tunable axes than that."
            )
        return self._block_sizes[slot]

    def kernel_frame(self) -> FrameType:
        frame = inspect.currentframe()
        while frame is not None and frame.f_code is not self.code:
            frame = frame.f_back
        if frame is None:
            raise exc.NotInsideKernel(f"{self.source.name} is no longer running.")
        return frame

    def _count_in_source(self) -> dict[int, int]:
        if any(map(self.source.is_nested, self.source.loops)):
            return {}  # A top-level loop that the host skips takes no slot.
        nodes = list(ast.walk(self.source.tree))
        targets = {node.iter: node.target for node in nodes if isinstance(node, ast.For)}
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        first_slots: dict[int, int] = {}
        total = 0
        for call in sorted(calls, key=lambda call: (call.lineno, call.col_offset)):
            if count := self._count_in_call(call, targets.get(call)):
                if call.lineno in first_slots:
                    return {}
                first_slots[call.lineno] = total
                total += count
        return first_slots if total == len(self._block_sizes) else {}

    def _count_in_call(self, call: ast.Call, target: ast.expr | None) -> int:
        function = self.source.resolve(call.func)
        if function is language.register_block_size or function is language.jagged_tile:
            return 1
        if function is not language.tile:
            return 0
        given = call.args[2:] + [k.value for k in call.keywords if k.arg == "block_size"]
        if not given:
            return len(target.elts) if isinstance(target, ast.Tuple | ast.List) else 1
        entries = given[0].elts if isinstance(given[0], ast.Tuple | ast.List) else given
        return sum(isinstance(entry, ast.Constant) and entry.value is None for entry in entries)
