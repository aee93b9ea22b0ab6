"""Which config a call gets: a given one, a stored one, a search's, or the cost model's."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable
from typing import Any, cast

import torch

from .. import exc
from .._backends.compiling import Backend, choose_backend
from .._base.threads import Recent
from .._config import Config
from .._frontend.objects.devices import device_of, is_capturing
from .._frontend.objects.structure import weak_fingerprint
from .._runtime.base_kernel import BaseKernel
from .._runtime.gradients.kernels import DerivedKernel
from .._runtime.runner import Choice
from .._settings import RefMode, log, result_paths
from . import _results, _session
from ._describe import as_json
from ._problem import Problem
from ._progress import say
from ._ranks import agree
from ._tuner import Objective

# By the cost model. A call this short is nearly all overhead, which no config changes.
_NEGLIGIBLE_SECONDS = 4e-6
_MOST_BORROWED = 3  # Neighbours whose configs are considered for a call that may not search.


class Chooser:
    def __init__(self, kernel: BaseKernel) -> None:
        self.may_be_forced = True
        self._kernel = kernel
        self._by_problem: Recent[str, Config] = Recent()
        # Derived passes are made anew with each plan of their kernel, which so keeps their results.
        self._of_derived: Recent[str, Config] = Recent()
        if isinstance(kernel, DerivedKernel):
            shared = cast(Chooser, kernel.parent._runner.chooser)._of_derived
            self._by_problem = self._of_derived = shared
        self._by_call: Recent[Hashable, Config] = Recent()
        self._has_collected = False

    def forget_calls(self) -> None:
        self._by_call = Recent()

    def forget_results(self) -> None:
        self._by_problem, self._of_derived = Recent(), Recent()

    def adopt(self, args: tuple[Any, ...], backend: Backend, config: Config) -> None:
        """For the winner of a search that the user has asked for."""
        kernel = self._kernel
        if not isinstance(kernel, DerivedKernel) and (kernel.configs or not self._keeps_results()):
            return kernel._install(args, config)
        # Its other sizes keep their own results.
        self._by_problem[Problem(kernel, args, backend, [], kernel.settings).key] = config
        while isinstance(kernel, DerivedKernel):
            kernel = kernel.parent
        kernel._forget_plans()

    def _keeps_results(self) -> bool:
        kernel = self._kernel
        if isinstance(kernel, DerivedKernel) and (kernel.config_for or self._by_problem):
            return not kernel.config_for
        return bool(kernel._hooks.collection or result_paths(kernel.settings))

    def without_device(self, args: tuple[Any, ...]) -> Config | None:
        """Where nothing is compiled."""
        installed = self._installed(args)
        return next(iter(self._listed(args)), None) if installed is None else installed

    def for_call(self, args: tuple[Any, ...]) -> Config:
        """For a kernel that needs its config in every call."""
        if (installed := self._installed(args)) is not None:
            return installed
        key = self._key_of(args)
        if (known := self._by_call.get(key)) is not None:
            return known
        choice = Choice(self.without_device(args) or Config())
        settings = self._kernel.settings
        if settings.ref_mode is RefMode.OFF:
            with (
                contextlib.suppress(exc.BackendUnsupported),
                self._kernel._runner.locating_errors(),
            ):
                backend = choose_backend(settings.backend, device_of(args))
                choice = self.choose(args, backend, may_search=True)
        if choice.is_final:
            self._by_call[key] = choice.config
        return choice.config

    def choose(self, args: tuple[Any, ...], backend: Backend, may_search: bool = False) -> Choice:
        kernel, settings = self._kernel, self._kernel.settings
        if (installed := self._installed(args)) is not None:
            return Choice(installed)
        if self._by_call and (known := self._by_call.get(self._key_of(args))) is not None:
            return Choice(known)
        is_timed = backend.has_real_times
        is_forced = settings.force_autotune and self.may_be_forced and is_timed
        listed = [] if is_forced else self._listed(args)
        problem = Problem(kernel, args, backend, listed, settings)
        collection = kernel._hooks.collection
        is_open = settings.autotune_effort != "none" and not collection
        wants_search = is_forced or len(listed) > 1 or is_open
        if len(listed) == 1 or not is_timed or not (wants_search or self._keeps_results()):
            return Choice(problem.fallback)
        if collection and may_search and collection.is_open():
            is_first, self._has_collected = not self._has_collected, True
            _session.collect(problem, collection, is_first)
        if not (wants_search or self._by_problem or self._has_stored(problem)):
            return Choice(problem.fallback)
        return self._choose_for_code(problem, wants_search, may_search, is_forced)

    def _choose_for_code(
        self, problem: Problem, wants_search: bool, may_search: bool, is_forced: bool
    ) -> Choice:
        is_final = not is_capturing(problem.backend.device)
        try:
            if problem.lasting_in_host_code:
                return Choice(_untraced_choice(problem, wants_search), is_final)
            is_tunable = bool(problem.loops.functions)
        except Exception:
            is_tunable = False  # The call meets the same error, and deals with it.
        if not is_tunable:
            return Choice(problem.fallback, is_final)
        if (known := self._by_problem.get(problem.key)) is not None:
            return Choice(known)
        if not wants_search:
            return Choice(self._stored(problem))
        # The winner of a search varies from run to run, and the order of its sums with it.
        if may_search and is_final and not torch.are_deterministic_algorithms_enabled():
            self._by_problem[problem.key] = config = self._agreed(problem, is_forced)
            return Choice(config)
        settled = _session.settled_config(problem, _session.effort_of(problem.settings))
        return Choice(self._borrowed(problem), is_final) if settled is None else Choice(settled)

    def _installed(self, args: tuple[Any, ...]) -> Config | None:
        installed = self._kernel._bound_configs
        return installed.get(self._kernel.specialization_key(args)) if installed else None

    def _listed(self, args: tuple[Any, ...]) -> list[Config]:
        kernel = self._kernel
        return kernel._hooks.prune(kernel.configs, kernel._by_name(args))

    def _key_of(self, args: tuple[Any, ...]) -> Hashable:
        kernel = self._kernel
        if kernel._hooks.key is None:
            return kernel.specialization_key(args)
        named = kernel._by_name(args)
        values = [named[name] for name in kernel._hooks.key]
        tensors = [(x.dtype, x.device) for x in args if isinstance(x, torch.Tensor)]
        return weak_fingerprint([x.shape if torch.is_tensor(x) else x for x in values]), *tensors

    def _has_stored(self, problem: Problem) -> bool:
        """Without a trace."""
        return bool(_session.kept_results(problem) or _results.cached_names(problem.call))

    def _stored(self, problem: Problem) -> Config:
        """For a kernel that never searches, any finished search will do."""
        request = problem.request("none")
        found = [each for each in _results.read_cached(request) if each.effort != "none"]
        kept = [each for each in _session.kept_results(problem) if each.key == request.key]
        kept.sort(key=lambda each: each.changes_until(request))
        config = problem.revive((kept + found)[0].config) if kept or found else None
        return self._borrowed(problem) if config is None else config

    def _borrowed(self, problem: Problem) -> Config:
        """From the files alone, so that the cache's history does not decide a call's rounding."""
        results = _session.nearest_first(problem, _session.kept_results(problem))
        for result in results[:_MOST_BORROWED]:
            config = problem.revive(result.config)
            if config is not None and problem.can_borrow(config, result.is_for(problem.call)):
                log.debug("%s takes the result for %s", result.kernel, result.arguments)
                return config
        return problem.fallback

    def _agreed(self, problem: Problem, is_forced: bool) -> Config:
        def decide() -> Config:
            return Config(as_json(self._look_up_or_search(problem, is_forced)))

        config = problem.revive(agree(problem.key, decide))
        return problem.fallback if config is None else config

    def _look_up_or_search(self, problem: Problem, is_forced: bool) -> Config:
        effort = _session.effort_of(problem.settings)
        if not is_forced and (settled := _session.settled_config(problem, effort)) is not None:
            return settled
        if problem.lasting_effect or not (
            is_forced or problem.listed or _is_worth_a_search(problem)
        ):
            return problem.fallback
        with _results.cache_lock(problem.request(effort)):
            if not is_forced and (settled := _session.settled_config(problem, effort)) is not None:
                return settled  # Another process has just found it.
            return _session.search([problem], None, Objective()).config


def _untraced_choice(problem: Problem, wants_search: bool) -> Config:
    """With no trace, only a result for just this kernel and these sizes is known to suit."""
    call = problem.call
    for each in _session.kept_results(problem):
        if each.is_for(call) and not any(each.changes_until(call)):
            listed = [x for x in problem.listed if as_json(x) == as_json(each.config)]
            if listed or not problem.listed:
                return listed[0] if listed else problem.complete(each.config)
    if wants_search:
        say(
            problem.settings,
            f"torch-tile: {call.kernel} is not tuned, since it {problem.lasting_effect}",
        )
    return problem.fallback


def _is_worth_a_search(problem: Problem) -> bool:
    predicted = problem.predict(problem.fixed)
    is_negligible = predicted is not None and predicted < _NEGLIGIBLE_SECONDS
    return not is_negligible and len(problem.ranking(2)) > 1
