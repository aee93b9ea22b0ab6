"""Searches that the user asks for, and what is done with any search's result."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .. import exc
from .._backends.compiling import choose_backend, gpu_backend, printer_for
from .._base.files import PathLike
from .._base.sequences import as_list
from .._config import Config, as_config
from .._frontend.objects.devices import device_of, is_capturing
from .._runtime.base_kernel import BaseKernel
from .._runtime.gradients.kernels import DerivedKernel
from .._runtime.hooks import Collection
from .._settings import RefMode, Settings, log, result_paths
from . import _results
from ._describe import as_json
from ._identity import namesakes_of
from ._isolation import start_worker
from ._problem import Problem
from ._results import Result
from ._trials import Report
from ._tuner import OUT_OF_TIME, Objective, Tuner, no_config_works

_NEIGHBOURS = 2  # Whose configs a search tries first.


def tune(
    kernel: BaseKernel,
    arg_sets: Sequence[Sequence[Any]],
    *,
    configs: Sequence[Mapping[str, Any]] | None = None,
    save_to: PathLike | None = None,
    aggregation: str = "geomean",
    relative_to: str | None = None,
    **settings: Any,
) -> Report:
    """Finds one config for the calls in `arg_sets`, uses it for such calls, and stores it.

    It searches the compiler's space, or only `configs`. `save_to` is a results file to add to.
    `settings` override the kernel's, with or without their `autotune_`: `effort="full"`,
    `budget_seconds=30`. Times of several calls are joined by their "geomean" or their "max", each
    as it is or relative to that call's "default" config or to its "baseline" function.
    """
    problems = _problems_for(kernel, arg_sets, list(map(as_config, configs or ())), settings)
    if aggregation not in ("geomean", "max"):
        raise exc.InvalidAPIUsage(f"`aggregation` must be geomean or max; got {aggregation!r}.")
    if relative_to not in (None, "default", "baseline"):
        raise exc.InvalidAPIUsage(
            f"`relative_to` must be default or baseline; got {relative_to!r}."
        )
    if relative_to == "baseline" and problems[0].settings.autotune_baseline_fn is None:
        raise exc.InvalidAPIUsage('relative_to="baseline" needs an `autotune_baseline_fn`.')
    if save_to is not None:
        _results.check_file(save_to, kernel.name)  # A malformed file should not cost a search.
    with kernel._runner.locating_errors():
        if effect := next(filter(None, (each.lasting_effect for each in problems)), None):
            raise exc.AutotuneError(f"{kernel.name} {effect}, which tuning could not undo.")
        if not problems[0].loops.functions:
            raise exc.AutotuneError(f"This call of {kernel.name} launches nothing.")
        own = problems[0].settings
        if own.autotune_budget_seconds and own.autotune_benchmark_subprocess:
            start_worker(problems[0].backend.device)  # That alone could use up the budget.
        report = search(problems, save_to, Objective(aggregation, relative_to))
        if report.seconds is None:
            raise no_config_works(problems[0], report)
    _install(problems, report.config)
    return report


def autotune(
    kernel: BaseKernel, arg_sets: Sequence[Sequence[Any]], force: bool, options: dict[str, Any]
) -> Config:
    """Helion's way in."""
    if force:
        return tune(kernel, arg_sets, **options).config
    problem, *others = problems = _problems_for(kernel, arg_sets, kernel.configs, {})
    config = problem.listed[0] if len(problem.listed) == 1 else None
    if config is None and not (others or options or problem.lasting_in_host_code):
        config = settled_config(problem, effort_of(problem.settings))
    if config is None:
        return tune(kernel, arg_sets, configs=kernel.configs, **options).config
    _install(problems, config)
    return config


def collect(problem: Problem, collection: Collection, is_first: bool) -> None:
    """Tunes a kernel ahead of time, at a call for which it has no plan."""

    def winner(args: Sequence[Any], configs: Sequence[Config]) -> Config:
        return tune(problem.kernel, [args], configs=configs, save_to=collection.path).config

    if problem.lasting_in_host_code:
        calls: Iterable[Sequence[Any]] = [problem.args]  # For which `tune` names the cause.
    elif collection.to_search is not None:
        calls = collection.to_search() if is_first else ()
    else:
        request = problem.request(effort_of(problem.settings))
        is_known = bool(_settling(problem, request, kept_results(problem)))
        calls = [] if is_known else [problem.args]
    winners = list(dict.fromkeys(winner(args, problem.kernel.configs) for args in calls))
    if is_first and winners and collection.to_measure is not None:
        for args in collection.to_measure():
            winner(args, winners)


def record(
    kernel: BaseKernel,
    args: Sequence[Any],
    config: Mapping[str, Any],
    path: PathLike,
    *,
    device: str | None = None,
    arch: str | None = None,
) -> None:
    """Adds a config to a results file, as if it had been tuned for these arguments.

    With a GPU's name and architecture, such as "NVIDIA H200" and "sm_90a", it needs no GPU.
    """
    if (device is None) != (arch is None):
        raise exc.InvalidAPIUsage("Give both `device` and `arch`, or neither.")
    args, own, settings = kernel._complete(args), as_config(config), kernel.settings
    printing = choose_backend(printer_for(settings.backend, arch), device_of(args), arch)
    with kernel._runner.locating_errors():  # It raises for a config that does not suit the call.
        Problem(kernel, args, printing, [], settings).trace(own).sources()
    backend = choose_backend(arch and gpu_backend(arch), device_of(args), arch)
    call = Problem(kernel, args, backend, [], settings).call
    result = dataclasses.replace(call, device=device or call.device, config=as_json(own))
    _results.add_to_file(path, [result], namesakes_of(kernel))


def effort_of(settings: Settings) -> str:
    """For a search that was asked for."""
    return "quick" if settings.autotune_effort == "none" else settings.autotune_effort


def kept_results(problem: Problem) -> list[Result]:
    """Those of the call's family in the user's and the kernel's files."""
    collection = problem.kernel._hooks.collection
    paths = result_paths(problem.settings) + ([collection.path] if collection else [])
    named = [each for each in _results.read_files(paths) if each.is_of(problem.call)]
    kept = [each for each in named if each.family == problem.call.family]
    if named and not kept:
        log.debug("no result for %s has arguments like %s", named[0].kernel, problem.call.arguments)
    return kept


def nearest_first(problem: Problem, results: list[Result]) -> list[Result]:
    collection = problem.kernel._hooks.collection
    minor_sizes = collection.minor_sizes if collection else ()
    return sorted(results, key=lambda each: each.distance(problem.call, minor_sizes))


def settled_config(problem: Problem, effort: str) -> Config | None:
    """What an earlier search like this one found."""
    request = problem.request(effort)
    configs = _settling(problem, request, kept_results(problem) + _results.read_cached(request))
    return next(iter(configs), None)


def _settling(problem: Problem, request: Result, results: list[Result]) -> list[Config]:
    configs = []
    for each in sorted(results, key=lambda each: each.changes_until(request)):
        if each.settles(request) and (config := problem.revive(each.config)) is not None:
            is_from_before_an_edit = not each.key and each.changes_until(request)[1]
            if not is_from_before_an_edit or problem.can_borrow(config, True):
                configs.append(config)
    return configs


def search(problems: Sequence[Problem], save_to: PathLike | None, objective: Objective) -> Report:
    """Stores the result, if there is one."""
    first, effort = problems[0], effort_of(problems[0].settings)
    report = Tuner(problems, effort, [] if first.listed else _seeds_for(first), objective).run()
    if report.seconds is None:
        return report
    is_whole = report.stopped in (None, OUT_OF_TIME)
    is_own_time = objective == Objective() and len(problems) == 1
    results = []
    for problem in problems:
        request = problem.request(effort)
        result = dataclasses.replace(
            request,
            config=as_json(report.config),
            effort=request.effort if is_whole else "none",
            budget_seconds=request.budget_seconds if report.stopped == OUT_OF_TIME else None,
            seconds=float(f"{report.seconds:.4g}") if is_own_time else None,
        )
        _results.write_cached(result)
        results.append(result)
    if save_to is not None:
        is_derived = isinstance(first.kernel, DerivedKernel)
        _results.add_to_file(save_to, results, namesakes_of(first.kernel), is_derived)
    return report


def _seeds_for(problem: Problem) -> list[Config]:
    cached = _results.read_cached_family(problem.call)
    known = kept_results(problem) + [each for each in cached if each.is_of(problem.call)]
    revived = (problem.revive(each.config) for each in nearest_first(problem, known)[:_NEIGHBOURS])
    given = map(problem.complete, as_list(problem.settings.autotune_seed_configs))
    return [*given, *(config for config in revived if config is not None)]


def _problems_for(
    kernel: BaseKernel,
    arg_sets: Sequence[Sequence[Any]],
    listed: list[Config],
    options: dict[str, Any],
) -> list[Problem]:
    if not isinstance(arg_sets, list | tuple) or not arg_sets:
        raise exc.InvalidAPIUsage(f"Tuning {kernel.name} needs a list of tuples of arguments.")
    settings = copy.copy(kernel.settings)
    for name, value in options.items():
        if value is not None:
            setattr(settings, f"autotune_{name.removeprefix('autotune_')}", value)
    problems: list[Problem] = []
    for args in map(kernel._complete, arg_sets):
        backend = choose_backend(settings.backend, device_of(args))
        if settings.ref_mode is RefMode.EAGER or not backend.has_real_times:
            way = "ref-eager mode" if settings.ref_mode is RefMode.EAGER else backend.name
            raise exc.AutotuneError(f"{way} has no real times for tensors on {backend.device}.")
        if is_capturing(backend.device):
            raise exc.AutotuneError("Nothing can be tuned while a CUDA graph is being captured.")
        if problems and backend.device != problems[0].backend.device:
            raise exc.InvalidAPIUsage("Calls that are tuned together must be on one device.")
        pruned = kernel._hooks.prune(listed, kernel._by_name(args))
        problems.append(Problem(kernel, args, backend, pruned, settings))
    return problems


def _install(problems: Sequence[Problem], config: Config) -> None:
    for problem in problems:
        problem.kernel._runner.chooser.adopt(problem.args, problem.backend, config)
