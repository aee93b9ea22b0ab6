"""One call to be tuned: its trace, the configs that suit it, and what names it in a store."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .. import _C, exc
from .._backends.compiling import Backend, public_config
from .._backends.explaining import remarks_on
from .._base.threads import cached_property
from .._config import Config, as_config, overridden
from .._frontend.host.tracer import Attempt, Job, Loops
from .._frontend.objects.effects import Reach
from .._runtime.base_kernel import BaseKernel
from .._settings import Settings
from ._describe import as_json, describe, device_name
from ._identity import identify
from ._results import Result, digest
from .config_fragment import IntegerFragment

Point = list[int]

# By the cost model, a neighbour's config may be this much slower than its own pick.
_TOLERATED_RATIO = 1.03


class Traced(NamedTuple):
    job: Job
    loops: Loops
    attempt: Attempt | None  # None if the host code runs in Python.

    def sources(self) -> list[str]:
        """It raises for a config that the compiler refuses, and takes far less than compiling."""
        return [self.job.backend.source(*launch) for launch in self.loops.launches]


class Problem:
    """With `listed` configs, the choice is among those. Nothing is traced until it is needed."""

    def __init__(
        self,
        kernel: BaseKernel,
        args: tuple[Any, ...],
        backend: Backend,
        listed: Sequence[Config],
        settings: Settings,
    ) -> None:
        self.kernel, self.args, self.backend, self.settings = kernel, args, backend, settings
        self.listed = list(listed)
        # What every config of an open search has.
        self.fixed = overridden(kernel._first_constants(), settings.autotune_config_overrides or {})

    @property
    def fallback(self) -> Config:
        return self.listed[0] if self.listed else self.fixed

    def trace(self, config: Config, args: tuple[Any, ...] | None = None) -> Traced:
        runner, args = self.kernel._runner, self.args if args is None else args
        job = runner.job_for(args, config, self.backend)
        return Traced(job, *runner.trace_job(job, args))

    @cached_property
    def loops(self) -> Loops:
        """Of the first config that can be traced."""
        errors = []
        for config in self.listed or [self.fixed]:
            try:
                return self.trace(config).loops
            except Exception as error:
                errors.append(error)
        raise errors[0]

    @cached_property
    def lasting_in_host_code(self) -> str | None:
        """What keeps host code that runs in Python from being run for a trial, or for a trace."""
        runner = self.kernel._runner
        if lasting := Reach(runner.host.function, self.args).lasting:
            job = runner.job_for(self.args, self.fallback, self.backend)
            return None if runner.trace_whole(job, self.args) else lasting
        return None

    @property
    def lasting_effect(self) -> str | None:
        """What the kernel does that a search would repeat."""
        if self.lasting_in_host_code:
            return f"uses {self.lasting_in_host_code} in its host code"
        if any(map(_C.follows_addresses, self.loops.functions)):
            return "reaches memory through addresses"
        return "prints on the device" if any(map(_C.prints, self.loops.functions)) else None

    # ---- Its name ----

    @cached_property
    def call(self) -> Result:
        """A result with no config and no key."""
        kernel, key = self.kernel, self.kernel._hooks.key or ()
        named = zip(kernel._names, kernel._with_constexprs(self.args), strict=True)
        # The numbers in a Triton-style key count as constants.
        arguments = {name: describe(arg, is_constant=name in key) for name, arg in named}
        arch = self.backend.target.name
        device = arch if self.backend.is_absent else device_name(self.backend.device)
        if language := self.backend.target.language:  # Its configs are its own.
            device, arch = f"{device}, through {language}", f"{language}:{arch}"
        return Result(kernel.name, arguments, device, {}, arch, **identify(kernel))

    @cached_property
    def key(self) -> str:
        """A digest of all that affects a search. Sizes count as far as the traced code has them."""
        code = list(map(str, self.loops.functions))
        toolchain = self.backend.toolchain_key()
        by_sizes = self.settings.static_shapes or self.kernel._hooks.key
        call = self.call.arguments if by_sizes else self.call.family
        choices = as_json([self.listed, self.fixed, self._tunables])
        user_key = as_json(self.kernel._user_key(self.args))
        return digest([code, toolchain, self.call.device, call, choices, user_key])

    def request(self, effort: str) -> Result:
        """What a stored result must settle."""
        budget = self.settings.autotune_budget_seconds
        effort = "quick" if self.listed else effort  # All of them are timed, at any effort.
        return dataclasses.replace(self.call, key=self.key, effort=effort, budget_seconds=budget)

    def revive(self, fields: Mapping[str, Any]) -> Config | None:
        """The config that was stored as `fields`, with what JSON could not hold."""
        if self.listed:
            return next((each for each in self.listed if as_json(each) == as_json(fields)), None)
        values = {
            name: value
            for name, choices in self._tunables.items()
            for value in choices
            if name in fields and as_json(value) == fields[name]
        }
        return self.complete(Config({**fields, **values}))

    def complete(self, config: Mapping[str, Any]) -> Config:
        return Config({**as_config(config), **self.fixed}, pre_hook=self.fixed.pre_hook)

    # ---- Its space ----

    @cached_property
    def _tunables(self) -> dict[str, list[Any]]:
        """A range of the user's own class has only its default."""
        return {
            name: getattr(fragment, "_values", lambda: [fragment.default()])()  # noqa: B023
            for name, fragment in self.loops.tunables.items()
            if name not in self.fixed
        }

    @cached_property
    def _space(self) -> _C.Space:
        loops, fragments = self.loops, self.loops.tunables
        tunables = [
            _C.Tunable(len(values), start, isinstance(fragments[name], IntegerFragment))
            for (name, values), start in zip(self._tunables.items(), self._places_of({}))
        ]
        first = self._native(overridden(public_config(loops.configs), self.fixed))
        return _C.Space(
            list(loops.functions), first, self.backend.target, tunables, list(self.fixed)
        )

    def _native(self, config: Config) -> list[_C.Config]:
        return _C.complete_configs(self.loops.functions, config, {}, self.backend.target)

    def _places_of(self, config: Mapping[str, Any]) -> list[int]:
        places = []
        for name, values in self._tunables.items():
            default = self.loops.tunables[name].default()
            texts = list(map(as_json, values))
            wanted = as_json(config.get(name, default))
            places.append(texts.index(wanted if wanted in texts else as_json(default)))
        return places

    def search(self, boldness: float, seeds: Iterable[Config]) -> _C.Search:
        points = [self._space.nearest_point(self._native(x), self._places_of(x)) for x in seeds]
        return self._space.search(boldness, points)

    def config_at(self, point: Point) -> Config:
        configs, numbers = self._space.candidate(point)
        places = zip(self._tunables.items(), numbers, strict=True)
        tunables = {name: values[place] for (name, values), place in places}
        return self.complete({**public_config(configs), **tunables})

    def ranking(self, count: int) -> list[Config]:
        """The first pick, and then the cost model's next best."""
        return list(map(self.config_at, self._space.rank(count)))

    def predict(self, config: Config) -> float | None:
        """Seconds by the cost model; None if its tiles would not fit."""
        return self._space.predict(self._native(config))

    def remarks(self, config: Config) -> list[_C.Remark]:
        launches = self.trace(config).loops.launches
        return [each for launch in launches for each in remarks_on(*launch, self.backend)]

    def can_borrow(self, config: Config, is_for_these_sizes: bool) -> bool:
        """Whether another call's config will do here, unmeasured."""
        if not is_for_these_sizes and not self.listed:
            theirs, ours = self.predict(config), self.predict(self.fixed)
            if theirs is None or (ours is not None and theirs > _TOLERATED_RATIO * ours):
                return False
        try:
            self.trace(config).sources()
        except (exc.Base, AssertionError):
            return False
        return True
