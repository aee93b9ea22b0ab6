"""Turns a finished trace into a plan, and into what rebuilds the call's result from the plan's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._backends.compiling import Binaries
from .._C import Untraceable
from .._dispatch.no_gradient import is_recorded
from .._frontend.host.tracer import Attempt, Loops
from .._frontend.objects.structure import is_plain, map_items
from .._frontend.symbolic.scalar import HostScalar
from .._frontend.symbolic.values import HostTensor
from .gradients.derivatives import Derivatives, Derive
from .plan_cache import Outcome, new_tag


class _Place:
    """Where a tensor of the result comes from."""

    def __init__(self, index: int, is_leaf: bool) -> None:
        self.index = index
        self.is_leaf = is_leaf


def replay_outcome(
    attempt: Attempt,
    loops: Loops,
    binaries: Binaries,
    derive: Derive | None = None,
    run_in_python: Callable[[Any], Any] | None = None,
    leaves: Sequence[Any] = (),
) -> Outcome:
    """With no `derive`, a gradient is refused. Nothing is compiled for `leaves` that need one."""
    template, is_whole = result_template(attempt)
    program = attempt.program
    used, written = program.differentiated_arguments(), program.written_arguments()
    whole, configs = attempt.whole, attempt.whole_configs
    derivatives = Derivatives(whole, configs, derive, run_in_python) if derive and whole else None
    plan = guards = program.plan_of_guards(new_tag())
    if not (derivatives and leaves and is_recorded([*leaves, *attempt.captured], used)):
        compiled = [binaries.get(*x, loops.backend, attempt.settings) for x in loops.launches]
        plan = program.plan(guards.tag, compiled)
    is_one_result = isinstance(template, _Place) and not template.is_leaf and not written
    outcome = Outcome(plan, _builder(template), written, is_whole, is_one_result, used)
    return outcome._replace(derivatives=derivatives, guards=guards)


def delegating_outcome(attempt: Attempt, run: Callable[[Any], Any]) -> Outcome:
    """For calls that pass the guards so far: the plan does nothing, and `run(args)` serves them."""
    plan = attempt.program.plan_of_guards(new_tag())
    return Outcome(plan, lambda results, leaves, args: run(args), delegates=True)


def result_template(attempt: Attempt) -> tuple[Any, bool]:
    """The result with a place for each tensor, and whether it is only tensors of their own."""
    made = [x for x in attempt.returned if isinstance(x, HostTensor) and x.leaf is None]
    indices = {id(x): index for index, x in enumerate(made)}
    places: list[Any] = []

    def place(value: Any) -> Any:
        places.append(_place_of(value, indices))
        return places[-1]

    template = map_items(attempt.result, place)
    buffers = {id(x if x.base is None else x.base) for x in made}
    return template, len(buffers) == sum(x is not None for x in places)


def _place_of(value: Any, indices: dict[int, int]) -> Any:
    if isinstance(value, HostScalar) and value.axis:
        return value.hint
    if not isinstance(value, HostTensor):
        if not is_plain(value):
            raise Untraceable("it returns more than tensors and constants")
        return value
    if value.leaf is None:
        value.traced.require_own_dtype()
        return _Place(indices[id(value)], False)
    if value.base is not None:
        raise Untraceable("it returns a view of an argument")
    return _Place(value.leaf, True)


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
