"""Turns a finished trace into a plan, and into what rebuilds the call's result from the plan's."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from .. import _C
from .._backends.compiling import Binaries
from .._frontend.host.tracer import Attempt, Loops
from .._frontend.objects.structure import is_plain, map_items
from .._frontend.symbolic.expressions import Untraceable
from .._frontend.symbolic.recorder import Call, Launch, PlanWriter, Recorder, require_real_view
from .._frontend.symbolic.scalar import HostScalar
from .._frontend.symbolic.values import HostTensor
from .plan_cache import Outcome, new_tag


class _Place:
    """Where a tensor of the result comes from."""

    def __init__(self, index: int, is_leaf: bool) -> None:
        self.index = index
        self.is_leaf = is_leaf


def replay_outcome(attempt: Attempt, loops: Loops, binaries: Binaries) -> Outcome:
    pairs = zip(loops.functions, loops.configs, strict=True)
    return outcome_with(
        attempt, (binaries.get(*pair, loops.backend, attempt.settings) for pair in pairs)
    )


def outcome_with(attempt: Attempt, executables: Iterable[_C.Executable]) -> Outcome:
    """`executables` gives one for each launch, and is read only if the result can be planned."""
    results: list[HostTensor] = []
    places: list[Any] = []

    def place(value: Any) -> Any:
        places.append(_place_of(value, results))
        return places[-1]

    template = map_items(attempt.result, place)
    writer = PlanWriter(attempt.recorder, new_tag())
    writer.write_steps(iter(executables), results)
    writer.write_guards()
    arguments = attempt.recorder.arguments
    written = [buffer.leaf for buffer in arguments if buffer.is_written and buffer.leaf is not None]
    is_whole = template is None or len({x.buffer for x in results}) == len(places)
    is_one_result = isinstance(template, _Place) and not template.is_leaf and not written
    used = _used_leaves(attempt.recorder)
    return Outcome(writer.plan, _builder(template), written, is_whole, is_one_result, used)


def delegating_outcome(attempt: Attempt, run: Callable[[Any], Any]) -> Outcome:
    """For calls that pass the guards so far: the plan does nothing, and `run(args)` serves them."""
    writer = PlanWriter(attempt.recorder, new_tag())
    writer.write_guards()
    return Outcome(writer.plan, lambda results, leaves, args: run(args), delegates=True)


def _used_leaves(recorder: Recorder) -> list[int]:
    operands: list[Any] = []
    for step in recorder.steps:
        if isinstance(step, Call | Launch):
            operands += step.operands if isinstance(step, Call) else step.arguments
    leaves = {x.buffer.leaf for x in operands if isinstance(x, HostTensor) and not x.is_detached}
    return sorted(leaf for leaf in leaves if leaf is not None)


def _place_of(value: Any, results: list[HostTensor]) -> Any:
    if isinstance(value, HostScalar) and value.axis:
        return value.hint
    if not isinstance(value, HostTensor):
        if not is_plain(value):
            raise Untraceable("it returns more than tensors and constants")
        return value
    if value.buffer.leaf is not None:
        if value is not value.buffer.whole:
            raise Untraceable("it returns a view of an argument")
        return _Place(value.buffer.leaf, True)
    require_real_view(value)
    if not any(value is known for known in results):
        results.append(value)
    return _Place([id(known) for known in results].index(id(value)), False)


def _builder(template: Any) -> Callable[[Sequence[torch.Tensor], Sequence[Any], Any], Any]:
    def is_result(value: Any, index: int) -> bool:
        return isinstance(value, _Place) and not value.is_leaf and value.index == index

    if template is None:
        return lambda results, leaves, args: None
    if is_result(template, 0):
        return lambda results, leaves, args: results[0]
    if type(template) is tuple and all(is_result(x, i) for i, x in enumerate(template)):
        return lambda results, leaves, args: tuple(results)

    def build(results: Sequence[torch.Tensor], leaves: Sequence[Any], args: Any) -> Any:
        def fill(x: Any) -> Any:
            return (leaves if x.is_leaf else results)[x.index] if isinstance(x, _Place) else x

        return map_items(template, fill)

    return build
