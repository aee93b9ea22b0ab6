"""Triton's `autotune` and `heuristics`, and Helion's `aot_kernel`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

from .. import exc
from .._base.sequences import as_list
from .._runtime.base_kernel import ConfigLike
from .._runtime.hooks import Collection, Hooks
from . import Kernel, kernel

_PRUNERS = ("early_config_prune", "perf_model", "top_k")
# How Triton times and stores. There is one way here.
_IGNORED = ("warmup", "rep", "use_cuda_graph", "do_bench", "cache_results")


def autotune(
    configs: Sequence[ConfigLike],
    key: Sequence[str] = (),
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    pre_hook: Callable[..., object] | None = None,
    post_hook: Callable[..., object] | None = None,
    **ignored: Any,
) -> Callable[[Kernel], Kernel]:
    """Times `configs` and takes the fastest, again for each new value of the arguments in `key`.

    A tensor in `key` counts by its shape, and the dtypes of all tensors always count. Configs run
    on copies that are restored each time, so every argument is in `restore_value` already. The
    copies of those in `reset_to_zero` are zeroed as well.
    """
    if unknown := [name for name in ignored if name not in _IGNORED]:
        raise exc.InvalidAPIUsage(f"autotune has no option `{unknown[0]}`.")
    if unknown := [name for name in prune_configs_by or () if name not in _PRUNERS]:
        raise exc.InvalidAPIUsage(
            f"`prune_configs_by` takes {', '.join(_PRUNERS)}; got `{unknown[0]}`."
        )

    def decorate(inner: Kernel) -> Kernel:
        _check_kernel("autotune", inner)
        if inner.configs:
            raise exc.InvalidAPIUsage(f"{inner.name} has configs already. Give them only once.")
        hooks = dataclasses.replace(
            inner._hooks,
            key=as_list(key),
            pruners=dict(prune_configs_by or {}),
            reset_to_zero=as_list(reset_to_zero),
            before_run=pre_hook,
            after_run=post_hook,
        )
        made = inner._variant(configs, hooks)
        lists = {"key": key, "reset_to_zero": reset_to_zero, "restore_value": restore_value}
        for option, names in lists.items():
            _check_names(f"`{option}`", as_list(names), made.name, made._names)
        return made

    return decorate


def heuristics(values: Mapping[str, Callable[[dict[str, Any]], Any]]) -> Callable[[Kernel], Kernel]:
    """Computes constant arguments for each call, from the others and the config, all by name."""
    if not isinstance(values, Mapping) or not all(map(callable, values.values())):
        raise exc.InvalidAPIUsage("heuristics takes a dictionary from names to functions.")

    def decorate(inner: Kernel) -> Kernel:
        _check_kernel("heuristics", inner)
        _check_names("heuristics", values, inner.name, list(inner._parameters))
        hooks = dataclasses.replace(inner._hooks, heuristics={**values, **inner._hooks.heuristics})
        return inner._variant(inner.configs, hooks)

    return decorate


def _check_kernel(decorator: str, inner: object) -> None:
    if not isinstance(inner, Kernel) or inner._operators:
        raise exc.InvalidAPIUsage(f"Put @{decorator} above @kernel, and below any @register_op.")


def _check_names(subject: str, names: Iterable[str], owner: str, known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            raise exc.InvalidAPIUsage(
                f"{subject} names {name!r}, but {owner} takes {', '.join(known)}."
            )


@overload
def aot_kernel(fn: Callable[..., Any], **options: Any) -> Kernel: ...
@overload
def aot_kernel(fn: None = None, **options: Any) -> Callable[[Callable[..., Any]], Kernel]: ...
def aot_kernel(
    fn: Callable[..., Any] | None = None,
    *,
    batched: Sequence[Sequence[int | None] | None] | None = None,
    collect_fn: Callable[[], Iterable[Sequence[Any]]] | None = None,
    measure_fn: Callable[[], Iterable[Sequence[Any]]] | None = None,
    **options: Any,
) -> Kernel | Callable[[Callable[..., Any]], Kernel]:
    """A kernel that is tuned ahead of time, and never in use.

    Under TILE_AOT_MODE=collect, calls are tuned into `<module>.tuned.json` beside the source:
    those of `collect_fn()` if it is given, and then those of `measure_fn()` among the winners.
    Otherwise a call takes the nearest result there. `batched` has a list for each tensor argument,
    in which an integer marks a size that says little of which result is nearest.
    """

    def decorate(function: Callable[..., Any]) -> Kernel:
        defaults = {} if "settings" in options else {"static_shapes": False}
        made = kernel(function, **{**defaults, **options})
        minor = {
            (name, dim)
            for name, dims in zip(made._names, batched or ())
            for dim, mark in enumerate(dims or ())
            if mark is not None
        }
        path = Path(function.__code__.co_filename).absolute().with_suffix(".tuned.json")
        made._hooks = Hooks(collection=Collection(path, minor, collect_fn, measure_fn))
        return made

    return decorate if fn is None else decorate(fn)
