"""Has Dynamo compile again when Python state has changed what its graph took from a kernel.

Each call of a graph first checks that no value which the kernels can reach is another object. Most
changes do not matter, since the graph calls the kernel by name. So after a change the host code
runs on fake tensors, and the graph is kept if the results are laid out as before.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch._dynamo.source import GlobalStateSource

from ..._frontend.symbolic.guards import PythonGuards
from .dependencies import Dependencies
from .fakes import Example, describe
from .operators import definitions, hint_of


@dataclass
class _Watch:
    """`look` gives some dependencies, and `summarize` what the graph relies on among them."""

    look: Callable[[], Dependencies]
    summarize: Callable[[Dependencies], Any]
    guards: PythonGuards
    summary: Any

    def holds(self) -> bool:
        if self.guards.hold():
            return True
        now = self.look()
        try:
            if self.summarize(now) != self.summary:
                return False
        except Exception:  # Compiling again will raise it, where the user can see it.
            return False
        self.guards = now.guards
        return True


class GraphGuards:
    """Each watch belongs to its kernel, since the collector cannot see into Dynamo's guards."""

    def __init__(self) -> None:
        self._watches: dict[Any, weakref.ref[_Watch]] = {}
        self._operators: set[str] = set()

    def add_call(self, example: Example, before: Dependencies, result: Any) -> None:
        """`before` is from before the host code gave `result`."""

        def summary_of(dependencies: Dependencies, result: Any) -> Any:
            return describe(result, hint_of), [each.identity for each in dependencies.places]

        def summarize(now: Dependencies) -> Any:
            return summary_of(now, example.result())

        # Host code that has a lasting effect must not run for a guard.
        if before.guards.hold():
            summary = summary_of(before, result)
            watch = _Watch(example.dependencies, summarize, before.guards, summary)
            self._add(example.kernel, describe(example.args), watch)

    def add_rules(self, operator: str) -> None:
        self._operators.add(operator)

    def build(self, builder: Any, guard: Any) -> None:
        """Dynamo calls this last, when tracing the rules has had its effects."""
        for definition in map(definitions.__getitem__, self._operators):
            if any(map(callable, definition.rules)):
                look = functools.partial(Dependencies, *definition.rules, host_only=True)
                first = look()
                watch = _Watch(look, lambda now: now.digest, first.guards, first.digest)
                self._add(definition.kernel, definition.overload.name(), watch)
        watches = list(self._watches.values())

        def hold(_: Any) -> bool:
            return all((watch := each()) is not None and watch.holds() for each in watches)

        reason = "what a kernel returns, or the code of its gradient, has changed"
        builder.guard_manager.root.add_lambda_guard(hold, [reason], None)

    def _add(self, kernel: Any, call: str, watch: _Watch) -> None:
        if (kernel._label, call) not in self._watches:
            kernel._watches.append(watch)
            self._watches[kernel._label, call] = weakref.ref(watch)


def guards_of(tx: Any) -> GraphGuards:
    """Those of the graph that Dynamo is tracing."""
    output = tx.output
    if not hasattr(output, "_tile_guards"):
        output._tile_guards = GraphGuards()
        output.guards.add(GlobalStateSource().make_guard(output._tile_guards.build))
    guards: GraphGuards = output._tile_guards
    return guards
