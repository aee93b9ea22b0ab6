"""Turns a top-level loop into tile IR, by walking its AST and calling the C++ tracer."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any, NamedTuple

from ... import _C
from ..._base import modes
from ..symbolic.context import Context
from ..symbolic.values import HostScalar, HostTensor
from ..syntax.kernel_source import KernelSource
from .emitter import Emitter
from .flow import Walker
from .mode import DeviceMode
from .retracing import Choices, settle
from .scopes import Scope


class TracedLoop(NamedTuple):
    function: _C.Function
    arguments: list[HostTensor | HostScalar]  # One for each param, in order.


def trace_loop(
    source: KernelSource, loop: ast.For, variables: Mapping[str, Any], context: Context
) -> TracedLoop:
    """`variables` are the host's, as they stand when the loop begins."""
    number = [each.lineno for each in source.loops].index(loop.lineno)  # It may be a copy.

    def trace(choices: Choices) -> TracedLoop:
        emitter = Emitter(f"{source.name}_{number}" if number else source.name, context)
        emitter.fixes_lengths = choices.fixes_lengths
        walker = Walker(emitter, Scope(source.fn, context, variables), choices)
        with modes.activate(DeviceMode(walker)), walker.at(loop):
            walker.run_grid(loop)
            return TracedLoop(emitter.finish(), emitter.arguments)

    return settle(trace, context.slots)
