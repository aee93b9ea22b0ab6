"""Serves the calls of one kernel: by a plan, by its host code in Python, or eagerly."""

from __future__ import annotations

import functools
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Protocol

import torch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack

from .. import _C, _ref, exc
from .._backends.compiling import Backend, Binaries, choose_backend
from .._base.tensors import unwrapped_tensor
from .._base.threads import Lock, Recent, cached_property
from .._C import Untraceable
from .._config import Config
from .._dispatch.named_values import NamedValues
from .._dispatch.protection import watching_pytorch
from .._dispatch.stack_gradients import run_with_stacks
from .._frontend.host.host_function import HostFunction
from .._frontend.host.host_mode import ShapeMode
from .._frontend.host.tracer import Attempt, Job, Loops, Tracer
from .._frontend.objects.borrowed import Objects
from .._frontend.objects.devices import device_of
from .._frontend.objects.structure import fingerprint, key_of, replace_leaves, unwrapped
from .._frontend.symbolic.guards import PythonGuards
from .._frontend.syntax.kernel_source import KernelSource
from .._frontend.syntax.mentions import follows_addresses
from .._settings import RefMode, log
from .base_kernel import BaseKernel
from .gradients.recording import Passes
from .interpreter import Interpreter, collect_loops, run_host
from .missing import naming_none, refuse_stray_meta
from .outcomes import delegating_outcome, replay_outcome
from .plan_cache import Outcome, PlanCache, PlanCaches, new_tag
from .repro import repro_script
from .shortcut import Routes

_LEAF_KINDS = {torch.Tensor: torch.Tensor, torch.nn.Parameter: torch.Tensor, int: int, float: float}
_OWN_KEYS = frozenset({bool, str, type(None), torch.dtype})
_DEBUGGING = re.compile(r"\b(print|breakpoint|set_trace)\(")  # Ref-eager is there for these.


class Choice(NamedTuple):
    config: Config
    is_final: bool = True  # False if a later call should search.


class ConfigChooser(Protocol):
    """Says which config a call gets. The autotuner has the one implementation."""

    may_be_forced: bool

    def choose(
        self, args: tuple[Any, ...], backend: Backend, may_search: bool = False
    ) -> Choice: ...
    def for_call(self, args: tuple[Any, ...]) -> Config: ...
    def without_device(self, args: tuple[Any, ...]) -> Config | None: ...
    def adopt(self, args: tuple[Any, ...], backend: Backend, config: Config) -> None: ...
    def forget_calls(self) -> None: ...
    def forget_results(self) -> None: ...


class Runner:
    def __init__(self, kernel: BaseKernel, chooser: ConfigChooser) -> None:
        self.binaries = Binaries()
        self.last_plan = _C.LastPlan()
        self.chooser = chooser
        self._kernel = kernel
        self._caches = PlanCaches()
        self.routes = Routes()
        self._interpreters: Recent[Hashable, Interpreter] = Recent()
        self._backends: Recent[int, str] = Recent()  # By the tag of a plan.
        self._plain_tags = {name: new_tag() for name in ("ref", "meta")}
        self._warned: Recent[str, bool] = Recent()
        self.named = NamedValues(kernel.fn)
        self._lock = Lock()

    @cached_property
    def source(self) -> KernelSource:
        return KernelSource(self._kernel.fn)

    @cached_property
    def host(self) -> HostFunction:
        return HostFunction(self.source, list(self._kernel._parameters))

    @cached_property
    def _has_stacks(self) -> bool:
        return follows_addresses(self._kernel.fn)

    def forget_plans(self) -> None:
        self._caches = PlanCaches()
        self.routes = Routes()
        self._interpreters = Recent()
        self.chooser.forget_calls()

    def last_backend(self) -> str | None:
        plain = {tag: name for name, tag in self._plain_tags.items()}
        return plain.get(self.last_plan.tag) or self._backends.get(self.last_plan.tag)

    def call(self, args: tuple[Any, ...], *, eagerly: bool = False) -> Any:
        run = self._run_as_reference if eagerly else self._call
        if torch.is_grad_enabled() and self._has_stacks:
            return run_with_stacks(self.source, run, args)
        return run(args)

    def _call(self, args: tuple[Any, ...]) -> Any:
        routes = self.routes  # Taken first, so that a forgotten cache never enters newer routes.
        key, leaves = self._split(args)
        choice = None
        if self._kernel._has_call_hooks:
            key, choice = self._run_hooks(args, key)
        cache = self._caches.get(key)
        if cache is not None and (captured := cache.captured_by(args)) is not None:
            outcome, result = cache.run(leaves, args, captured)
            if outcome is not None:
                is_plain = self._kernel._key is None and choice is None
                if is_plain and not (outcome.delegates and self._has_stacks):
                    routes.add(self._kernel, key, cache, args)
                return result
        return self._call_slowly(args, key, leaves, choice)[0]

    def call_for_operator(self, args: tuple[Any, ...]) -> tuple[Any, _C.Plan | None, PythonGuards]:
        """Also gives the plan, if C++ may replay it, and guards on what its trace read."""
        self.named.guards()  # They refuse a tensor of torch.func, also where nothing is traced.
        kernel, cache, outcome = self._kernel, None, None
        if kernel._has_call_hooks:
            result = self.call(args)
        else:
            result, cache, outcome = self._call_slowly(args, *self._split(args), None)
        if cache is None or outcome is None or outcome.delegates or outcome.is_only_recorded:
            return result, None, PythonGuards()
        is_native = outcome.is_whole and not cache.captures and kernel._key is None
        return result, outcome.plan if is_native else None, cache.guards

    def prepare(self, args: tuple[Any, ...]) -> None:
        """Compiles for these arguments, and runs nothing."""
        job, loops = self.trace_call(args, self._backend(args))
        with self.locating_errors():
            for function, config in loops.launches:
                self.binaries.get(function, config, job.backend, job.settings)

    def trace_call(self, args: tuple[Any, ...], backend: Backend) -> tuple[Job, Loops]:
        """With the config that the call would get if it did not search."""
        job = self.job_for(args, self.chooser.choose(args, backend).config, backend)
        return job, self.trace_job(job, args)[0]

    def job_for(self, args: tuple[Any, ...], config: Config, backend: Backend) -> Job:
        kernel = self._kernel
        config, supplied = kernel._supply(args, config)
        return Job(self.host, kernel.settings, config, backend, supplied)

    def trace_job(self, job: Job, args: tuple[Any, ...]) -> tuple[Loops, Attempt | None]:
        """Gives no attempt if the host code must run in Python."""
        with self.locating_errors():
            traced = self.trace_whole(job, args)
            return traced or (collect_loops(job, self._kernel._inputs(args, job.supplied)), None)

    def trace_whole(self, job: Job, args: tuple[Any, ...]) -> tuple[Loops, Attempt] | None:
        """None if the host code must run in Python."""
        with self.locating_errors(), suppress(Untraceable):
            tracer = self._tracer(job, PythonGuards(), [])
            return self._trace(tracer, self._kernel._inputs(args, job.supplied)), tracer.attempt
        return None

    def run_eagerly(self, args: tuple[Any, ...]) -> Any:
        self.last_plan.tag = self._plain_tags["ref"]
        kernel = self._kernel
        config = self.chooser.without_device(args)
        plain = replace_leaves(kernel._inputs(args, kernel._supply(args, config)[1]), lambda x: x)
        with watching_pytorch():
            return _ref.run(self.source, plain, kernel.settings, config)

    def _run_as_reference(self, args: tuple[Any, ...]) -> Any:
        """Refuses what the compiler does, but after the run, which the user may step through."""
        refusal = self._refusal(args)
        try:
            result = self.run_eagerly(args)
        except Exception as error:
            # The same error from the run has the values, and a traceback to the user's line.
            cause = None if isinstance(refusal, exc.InvalidAPIUsage | None) else refusal.__context__
            if refusal is None or type(error) in (type(refusal), type(cause)):
                raise
        if refusal is not None:
            raise refusal
        return result

    def _refusal(self, args: tuple[Any, ...]) -> exc.Base | None:
        """The error that compiling would raise for every backend and config."""
        try:
            backend = choose_backend(self._kernel.settings.backend, device_of(args))
            config = self.chooser.without_device(args) or Config()
            self.trace_whole(self.job_for(args, config, backend), args)
        except (exc.BackendUnsupported, exc.InvalidConfig, exc.InternalError):
            return None
        except exc.CannotModifyHostVariableOnDevice:  # It may record values in a list.
            return None
        except exc.Base as error:
            return None if _DEBUGGING.search(error._source_line()) else error
        return None

    def run_for_shapes(
        self, args: tuple[Any, ...], meaning_of: Callable[[Any], Any] | None = None
    ) -> Any:
        """Runs only the host code, which gives fake and meta tensors all that they hold."""
        kernel = self._kernel
        refuse_stray_meta(kernel.name, kernel._named_tensors(args))
        config, supplied = kernel._supply(args, next(iter(kernel.configs), None))
        inputs = kernel._inputs(args, supplied)
        mode = ShapeMode(config, True)
        mode.meaning_of = meaning_of
        with torch.no_grad(), naming_none(kernel, args):
            return run_host(self.host, mode, inputs, lambda *_: None)

    def _run_hooks(self, args: tuple[Any, ...], key: Hashable) -> tuple[Hashable, Config]:
        """For a kernel whose every call needs its config: also gives the key of its plans."""
        kernel = self._kernel
        with naming_none(kernel, args):
            config = self.chooser.for_call(args)
        supplied = kernel._supply(args, config)[1]
        if config.pre_hook is not None and device_of(args).type != "meta":
            config.pre_hook(kernel._by_name(args, supplied))
        return (key, fingerprint([config._fields, supplied])), config

    def _split(self, args: tuple[Any, ...]) -> tuple[Hashable, list[Any]]:
        """The key of a call's cache, and its tensors and numbers."""
        kernel = self._kernel
        key: list[Any] = [None if kernel._key is None else kernel._user_key(args)]
        leaves: list[Any] = []
        for arg in kernel._with_constexprs(args) if kernel._constants else args:
            kind = type(arg)
            if kind in _LEAF_KINDS:
                key.append(_LEAF_KINDS[kind])
                leaves.append(arg)
            elif kind in _OWN_KEYS:
                key.append(arg)
            else:
                known = len(leaves)
                key.append(key_of(arg, leaves))
                _check_leaves(leaves[known:], kernel.name)
        return tuple(key), leaves

    def _call_slowly(
        self, args: tuple[Any, ...], key: Hashable, leaves: list[Any], config: Config | None
    ) -> tuple[Any, PlanCache | None, Outcome | None]:
        if device_of(args).type == "meta":  # Ref-eager needs values, to check indices.
            self.last_plan.tag = self._plain_tags["meta"]
            return self.run_for_shapes(args), None, None
        if self._kernel.settings.ref_mode is RefMode.EAGER:
            with naming_none(self._kernel, args):
                return self._run_as_reference(args), None, None
        with self.locating_errors(), naming_none(self._kernel, args):
            new_cache = functools.partial(PlanCache, leaves, self.last_plan, self.source)
            cache, captured = self._caches.valid(key, args, new_cache)
            outcome, result = cache.run(leaves, args, captured)
            if outcome is not None:
                return result, cache, outcome
            try:
                backend = self._backend(args)
            except exc.BackendUnsupported as error:
                return self._fallback(error)(args), None, None
            is_final = True
            if config is None:
                config, is_final = self._choose(args, leaves, backend)
            job = self.job_for(args, config, backend)
            if is_final:
                return self._trace_and_run(job, cache, args, leaves)
            # So that a later call is tuned.
            return self._trace_and_run(job, new_cache(), args, leaves)[0], None, None

    def _choose(self, args: tuple[Any, ...], leaves: list[Any], backend: Backend) -> Choice:
        """A search needs the memory of the tensors, which the wrappers of torch.func hide."""
        if not any(x is not unwrapped_tensor(x) for x in leaves):
            return self.chooser.choose(args, backend, may_search=True)
        with temporarily_clear_interpreter_stack():
            held = replace_leaves(args, unwrapped_tensor)
            return self.chooser.choose(held, backend, may_search=True)

    def _trace_and_run(
        self,
        job: Job,
        cache: PlanCache,
        args: tuple[Any, ...],
        leaves: list[Any],
        may_only_record: bool = True,
    ) -> tuple[Any, PlanCache | None, Outcome | None]:
        if job.settings.print_repro:
            print(
                repro_script(job, self._kernel._inputs(args, job.supplied)),
                file=sys.stderr,
                flush=True,
            )
        log.debug("tracing %s: no plan fits these arguments", self._kernel.name)
        if (known := cache.captured_by(args)) is None:  # A search has taken long, for instance.
            cache, known = PlanCache(leaves, self.last_plan, self.source), []
        tracer = self._tracer(job, cache.guards, known)
        recorded = leaves if may_only_record else ()
        outcome, delegate, borrowed = self._plan(job, tracer, cache.guards, args, recorded)
        captured = tracer.attempt.captured
        if delegate is None:
            with self._lock:
                if is_added := cache.can_take(captured):
                    cache.add(outcome, leaves, captured, borrowed)
                    if not outcome.is_only_recorded:
                        return cache.run_added(leaves, args, captured), cache, outcome
            if is_added:
                ran, result = cache.record_added(outcome, leaves, args, captured)
                if ran is not None:
                    return result, cache, ran
            return self._trace_and_run(job, cache, args, leaves, may_only_record and not is_added)
        # Host code that raises in Python too was traceable after all, and leaves no plan.
        self.last_plan.tag = outcome.plan.tag
        result = delegate(args)
        with self._lock:
            if cache.can_take(captured):
                cache.add(outcome, leaves, captured, borrowed)
        return result, None, None

    def _plan(
        self, job: Job, tracer: Tracer, guards: PythonGuards, args: tuple[Any, ...], leaves: Any
    ) -> tuple[Outcome, Callable[[Any], Any] | None, Objects]:
        """Also gives what serves the call, if that is not the plan, and what the trace borrowed."""
        delegate: Callable[[Any], Any] | None = None
        backend, interpret = job.backend.name, functools.partial(self._interpret, job)
        try:
            # Tracing adds to shared guards. Threads compile side by side.
            with self._lock, guards.borrowing(args) as borrowed:
                loops = self._trace(tracer, self._kernel._inputs(args, job.supplied))
            outcome = replay_outcome(
                tracer.attempt, loops, self.binaries, self._derive, interpret, leaves
            )
        except Untraceable as reason:
            log.debug("the host code of %s runs in Python: %s", self._kernel.name, reason)
            delegate = interpret
        except exc.BackendUnsupported as error:
            delegate, backend = self._fallback(error), "ref"
        if delegate is not None:
            outcome = delegating_outcome(tracer.attempt, delegate)
        if tracer.attempt.recorder.has_computation:
            message = "computes on tensors in its host code, outside the compiled loops."
            self._warn(exc.TensorOperationInWrapper, f"{self._kernel.name} {message}")
        self._backends[outcome.plan.tag] = backend
        return outcome, delegate, borrowed

    def _backend(self, args: tuple[Any, ...]) -> Backend:
        backend = choose_backend(self._kernel.settings.backend, device_of(args))
        backend.check_device()
        return backend

    def _tracer(self, job: Job, guards: PythonGuards, captured: list[torch.Tensor]) -> Tracer:
        is_static = job.settings.static_shapes
        return Tracer(job, guards, captured, lambda _, __, is_number: is_number or not is_static)

    def _trace(self, tracer: Tracer, args: tuple[Any, ...]) -> Loops:
        return tracer.trace_kernel(unwrapped(args), keep_result_shapes=self._kernel._has_fakes)

    def _derive(self, *call: Any) -> Passes:
        from .gradients.kernels import derive  # Its kernels have runners of their own.

        with self.locating_errors():
            return derive(self._kernel, *call)

    def _interpret(self, job: Job, args: tuple[Any, ...]) -> Any:
        key = (job.config, job.backend.name, job.backend.device)
        if (interpreter := self._interpreters.get(key)) is None:
            made = Interpreter(job, self.binaries, self._derive)
            interpreter = self._interpreters.setdefault(key, made)
        inputs = self._kernel._inputs(args, job.supplied)
        with self.locating_errors(), watching_pytorch():
            return interpreter.serve(inputs, self._fallback)

    def _fallback(self, error: exc.Base) -> Callable[[Any], Any]:
        if self._kernel.settings.fallback == "error":
            raise error
        self._warn(exc.EagerFallback, f"{self._kernel.name} runs in eager PyTorch. {error}")
        self.last_plan.tag = self._plain_tags["ref"]
        return self.run_eagerly

    def _warn(self, kind: type[exc.BaseWarning], message: str) -> None:
        is_ignored = issubclass(kind, tuple(self._kernel.settings.ignore_warnings))
        if not is_ignored and not self._warned.get(message):
            self._warned[message] = True
            source = self.source
            warnings.warn_explicit(message, kind, source.file, source.tree.lineno)

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """An error shows the line of host code that caused it, or else the kernel's first."""
        source = self.source
        try:
            yield
        except exc.Base as error:
            for frame, line in traceback.walk_tb(error.__traceback__):
                if (frame.f_code.co_filename, frame.f_code.co_name) == (source.file, source.name):
                    error.at(source.file, line)
            error.at(source.file, source.tree.lineno)
            raise


def _check_leaves(leaves: list[Any], name: str) -> None:
    for leaf in filter(torch.is_tensor, leaves):
        if type(leaf).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise exc.InvalidAPIUsage(
                f"{name} cannot take a {type(leaf).__name__}. Register it with register_op, and "
                "call the operator."
            )
