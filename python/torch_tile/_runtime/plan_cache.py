"""Holds the plans for one kind of call, and replays them through PyTorch's dispatcher."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Container, Hashable, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch.autograd import forward_ad

from .. import _C, exc
from .._base.limits import MOST_INPUTS, MOST_KINDS_OF_CALL, MOST_PLANS
from .._base.threads import Lock
from .._dispatch.no_gradient import (
    HostNeedsAutograd,
    check_before_run,
    is_recorded,
    may_differentiate,
    may_need_gradient,
    record_run,
    refuse_vmap,
)
from .._dispatch.private import PRIVATE, define_private
from .._dispatch.protection import check_writes
from .._frontend.symbolic.guards import PythonGuards
from .._frontend.syntax.kernel_source import KernelSource
from .gradients.derivatives import Derivatives

_MOST_IN_SCHEMA = 63  # The dispatcher takes 64 arguments, and one is the table of plans.
_replay_operators: dict[str, Callable[..., Any]] = {}
_definitions = Lock()
new_tag = itertools.count().__next__


def _refuse_lazy_view(*_: Any) -> NoReturn:
    # PyTorch would pass a copy, and the kernel's stores would be lost.
    raise exc.InvalidAPIUsage("A kernel cannot take a negated view. Call resolve_neg() on it.")


def _refuse_long_ints(leaves: Sequence[Any]) -> None:
    for leaf in leaves:
        if type(leaf) is int and not -(2**63) <= leaf < 2**63:
            raise exc.InvalidAPIUsage(
                f"The argument {leaf} does not fit in 64 bits with a sign. Pass it as a float, or "
                "as an hl.constexpr."
            ) from None


def _replay(replay: Callable[..., Any], table: int, leaves: Sequence[Any]) -> Any:
    try:
        return replay(table, *leaves)
    except RuntimeError:
        _refuse_long_ints(leaves)
        raise


def _replay_operator(leaves: Sequence[Any]) -> Callable[..., Any]:
    """The stable ABI gets tensors only from the dispatcher, which is fastest without lists."""
    kinds = ["Tensor" if torch.is_tensor(leaf) else type(leaf).__name__ for leaf in leaves]
    if len(kinds) > MOST_INPUTS:
        raise exc.LimitExceeded(
            f"A kernel takes at most {MOST_INPUTS} tensors and numbers, but this call has "
            f"{len(kinds)}. Call it on a part of each list at a time."
        )
    if len(kinds) <= _MOST_IN_SCHEMA:
        return _defined("replay_" + "".join(kind[0] for kind in kinds), kinds)
    operator = _defined("replay_lists", ["Tensor[]", "int[]"])
    is_tensor = [kind == "Tensor" for kind in kinds]
    numbers = [i for i, kind in enumerate(kinds) if kind != "Tensor"]

    def replay(table: int, *given: Any) -> Any:
        tensors = list(itertools.compress(given, is_tensor))
        return operator(table, tensors, [_bits_of(given[i]) for i in numbers])

    return replay


def _bits_of(number: float) -> int:
    return number if isinstance(number, int) else struct.unpack("q", struct.pack("d", number))[0]


def _defined(name: str, kinds: list[str]) -> Callable[..., Any]:
    with _definitions:
        if name not in _replay_operators:
            parameters = ["int table", *(f"{kind} a{i}" for i, kind in enumerate(kinds))]
            operator = define_private(name, f"({', '.join(parameters)}) -> (int, Tensor[])")
            PRIVATE.impl(name, _refuse_lazy_view, "Negative")
            PRIVATE.impl(name, refuse_vmap, "FuncTorchBatched")
            _C.implement_replay(PRIVATE.ns, name)
            _replay_operators[name] = operator._op
        return _replay_operators[name]


def firsts_of(leaves: Sequence[Any]) -> tuple[int, ...]:
    seen: dict[int, int] = {}
    return tuple(
        seen.setdefault(id(x), i) if torch.is_tensor(x) else i for i, x in enumerate(leaves)
    )


class _NoDerivative(Exception):
    pass


class Outcome(NamedTuple):
    """What a call still has to do once the plan `plan` has run."""

    plan: _C.Plan
    # Given the plan's results, the leaves of the call and its arguments.
    finish: Callable[[Sequence[torch.Tensor], Sequence[Any], Any], Any]
    written: Sequence[int] = ()  # Leaves.
    is_whole: bool = False  # Whether the plan's results are the call's, and share no memory.
    is_one_result: bool = False  # Whether `complete` would only give the plan's first result.
    used: Sequence[int] = ()  # The leaves whose elements it reads or writes, and has not detached.
    delegates: bool = False  # Whether `finish` serves the call, in Python.
    derivatives: Derivatives | None = None
    guards: _C.Plan | None = None  # With the tag of `plan`, and no step.

    @property
    def is_only_recorded(self) -> bool:
        """Whether only its derivatives are compiled."""
        return self.plan is self.guards

    def complete(self, results: Sequence[torch.Tensor], leaves: Sequence[Any], args: Any) -> Any:
        if self.written:
            torch.autograd.graph.increment_version([leaves[i] for i in self.written])
        return self.finish(results, leaves, args)

    def record(self, leaves: Sequence[Any], args: Any) -> Any:
        """Serves the call with its derived backward pass. NotImplemented if it needs none."""
        wanted = tuple([i for i in self.used if may_need_gradient(leaves[i])])
        if not wanted or self.derivatives is None:
            return NotImplemented
        try:
            try:
                passes = self.derivatives.passes(wanted, firsts_of(leaves) if self.written else ())
            except exc.UnsupportedOperation as error:
                raise _NoDerivative(error.args[0]) from None
            return self.finish(passes.record(leaves), leaves, args)
        except HostNeedsAutograd as reason:
            if self.derivatives.run_in_python is None:
                raise _NoDerivative(f"Here {reason}.") from None
        return self.derivatives.run_in_python(args)


class _Table(NamedTuple):
    replay: Callable[..., Any]
    number: int
    captured: list[Any]  # Hidden inputs, which follow the leaves. One that is borrowed is its id.
    owner: _C.PlanTable
    guards: _C.PlanTable  # Finds a call's plan without running it.


class PlanCache:
    """For calls that agree in all but their tensors and numbers, and in every Python guard."""

    def __init__(
        self, leaves: Sequence[Any], last_plan: _C.LastPlan, source: KernelSource | None = None
    ) -> None:
        """With no `source`, autograd is not told of the calls."""
        self._source = source
        self.guards = PythonGuards()
        self.outcomes: dict[int, Outcome] = {}
        self.first_values: dict[Hashable, Any] = {}
        self._written: frozenset[int] = frozenset()  # The leaves that any plan writes.
        self._used: frozenset[int] = frozenset()
        self._borrows = False
        self._last_plan = last_plan
        self._table = self._new_table(leaves, [])

    @property
    def captures(self) -> bool:
        return bool(self._table.captured)

    @property
    def table(self) -> _C.PlanTable:
        return self._table.owner

    def captured_by(self, args: Any) -> list[torch.Tensor] | None:
        """The hidden inputs of a call. None if it fails a Python guard."""
        captured, guards = self._table.captured, self.guards
        if not guards.hold():
            return None
        if not (self._borrows or guards.borrowed.fingerprints):
            return captured
        if (objects := guards.borrowed.reach(args)) is None:
            return None
        found: list[Any] = [objects.get(x) if isinstance(x, int) else x for x in captured]
        return None if any(x is None for x in found) else found

    def can_take(self, captured: list[torch.Tensor]) -> bool:
        """False if another thread has captured other tensors since these were traced."""
        known = [x if isinstance(x, int) else id(x) for x in self._table.captured]
        return known == list(map(id, captured[: len(known)]))

    def run(
        self, leaves: list[Any], arguments: Any, captured: list[torch.Tensor] | None = None
    ) -> tuple[Outcome | None, Any]:
        """Has no effect, and gives no outcome, if no plan fits."""
        replay, number, known, _owner, guards = self._table
        if known:
            captured = known if captured is None else captured
            if len(captured) < len(known):  # Another thread has just added to them.
                return None, None
            leaves = leaves + captured
        if self._written:
            used = self._used  # To autograd, a detached tensor is another one.
            check_writes([leaves[i] if i in used else leaves[i].detach() for i in self._written])
        source = self._source if may_differentiate(leaves) else None
        if source and (self._written or forward_ad._current_level >= 0):
            used, written = self._used, self._used & self._written
            check_before_run(source, [leaves[i] for i in used], [leaves[i] for i in written])
        cause = ""
        if source and is_recorded(leaves, self._used):
            if (tag := _replay(replay, guards.number, leaves)[0]) < 0:
                return None, None
            try:
                if (result := self.outcomes[tag].record(leaves, arguments)) is not NotImplemented:
                    return self.outcomes[tag], result
            except _NoDerivative as error:
                cause = str(error)
        tag, results = _replay(replay, number, leaves)
        if tag < 0:
            return None, None
        outcome = self.outcomes[tag]
        result = outcome.complete(results, leaves, arguments)
        if source:
            changed = [*results, *(leaves[i] for i in outcome.written if i in outcome.used)]
            record_run(source, [leaves[i] for i in outcome.used], changed, cause)
        return outcome, result

    def add(
        self,
        outcome: Outcome,
        leaves: Sequence[Any],
        captured: list[torch.Tensor],
        borrowed: Container[int] = (),
    ) -> None:
        """`borrowed` has the ids of the tensors that are reached through the arguments."""
        known = self._table.captured
        if new := [id(x) if id(x) in borrowed else x for x in captured[len(known) :]]:
            self._borrows |= any(isinstance(x, int) for x in new)
            self._table = self._new_table([*leaves, *captured], known + new)
        self.outcomes[outcome.plan.tag] = outcome
        self._written |= frozenset(outcome.written)
        self._used |= frozenset(outcome.used)
        if not outcome.is_only_recorded:
            _C.add_plan(self._table.number, outcome.plan)
        _C.add_plan(self._table.guards.number, outcome.guards or outcome.plan)

    def record_added(
        self, outcome: Outcome, leaves: list[Any], arguments: Any, captured: list[torch.Tensor]
    ) -> tuple[Outcome | None, Any]:
        """As `run`, for one that is only recorded. If it cannot be, the call needs a whole plan."""
        try:
            return self.run(leaves, arguments, captured)
        except exc.BackendUnsupported:
            self.outcomes[outcome.plan.tag] = outcome._replace(derivatives=None)
            return None, None

    def run_added(self, leaves: list[Any], arguments: Any, captured: list[torch.Tensor]) -> Any:
        """For the call whose plan was added last. No other thread may add one meanwhile."""
        ran, result = self.run(leaves, arguments, captured)
        if ran is None:
            raise exc.InternalError("A call fails its own guards.")
        return result

    def _new_table(self, inputs: Sequence[Any], captured: list[Any]) -> _Table:
        is_tensor = list(map(torch.is_tensor, inputs))
        table, guards = (_C.create_table(is_tensor, self._last_plan) for _ in range(2))
        return _Table(_replay_operator(inputs), table.number, captured, table, guards)


class PlanCaches(dict[Hashable, PlanCache]):
    def valid(
        self, key: Hashable, args: Any, make: Callable[[], PlanCache]
    ) -> tuple[PlanCache, list[torch.Tensor]]:
        """The cache for `key`, anew if it is stale or full, and the call's hidden inputs."""
        cache = self.get(key)
        has_room = cache is not None and len(cache.outcomes) < MOST_PLANS
        if cache and has_room and (captured := cache.captured_by(args)) is not None:
            return cache, captured
        if len(self) >= MOST_KINDS_OF_CALL:
            self.clear()
        cache = self[key] = make()
        return cache, []
