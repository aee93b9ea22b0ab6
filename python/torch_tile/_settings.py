"""A kernel's settings, and the TILE_* variables that give their defaults."""

from __future__ import annotations

import difflib
import enum
import functools
import json
import logging
import math
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import torch

from . import exc
from ._base.sequences import as_list

log = logging.getLogger("torch_tile")

_TRUTHS = dict.fromkeys(("1", "true", "yes", "on"), True)
_TRUTHS |= dict.fromkeys(("0", "false", "no", "off"), False)

if _TRUTHS.get(os.environ.get("TILE_LOGS", "").strip().lower() or "0", True):
    log.setLevel(logging.DEBUG)
    log.addHandler(logging.StreamHandler())


class RefMode(enum.Enum):
    """`EAGER` runs a kernel as ordinary PyTorch, and compiles nothing."""

    OFF = "off"
    EAGER = "eager"


# PyTorch's words for the precision of a product, as Helion reads them.
DOT_PRECISIONS = {"default": "tf32", "high": "tf32x3", "highest": "ieee"}
BACKENDS = ("cpu", "cuda", "hip", "triton", "pallas", "tileir", "cute")


class _Setting(NamedTuple):
    default: Any
    is_valid: Callable[[Any], bool]
    wanted: str
    parse: Callable[[str], Any] = str  # The text of its variable.


_setting: Any = _Setting  # In Settings, each stands where its values have their own type.


def _flag(default: bool) -> Any:
    return _Setting(
        default,
        lambda value: isinstance(value, bool),
        "True or False (1 or 0)",
        lambda text: _TRUTHS.get(text.lower(), text),
    )


def _choice(*choices: Any, parse: Callable[[str], Any] = str) -> Any:
    wanted = "one of " + ", ".join(map(str, choices))
    return _Setting(choices[0], lambda value: value in choices, wanted, parse)


def is_backend(value: Any) -> bool:
    has_arch = isinstance(value, str) and value.startswith(("sim:", "cuda:sm_", "hip:gfx"))
    return has_arch or value in (None, *BACKENDS)


def _are_warnings(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(
        isinstance(kind, type) and issubclass(kind, exc.BaseWarning) for kind in value
    )


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _number(default: float | None, wanted: str, kind: Any = int | float, least: float = 0) -> Any:
    def is_valid(value: Any) -> bool:
        is_number = isinstance(value, kind) and not isinstance(value, bool)
        return value is default or (is_number and least <= value < math.inf)

    return _Setting(default, is_valid, wanted, _parse_json)


def _one_or_more(kind: Any) -> Callable[[Any], bool]:
    return lambda value: value is None or all(isinstance(each, kind) for each in as_list(value))


_FUNCTION = _setting(None, lambda value: value is None or callable(value), "a function")
_TOLERANCE = _number(None, "a number, not negative")
_OTHER_SPELLINGS = {"debug_dtype_asserts": "dtype_asserts"}

# Helion's other settings are kept as given, and have no effect.
_TUNING = """adaptive_timeout benchmark_fn best_available_max_cache_scan best_available_max_configs
    best_of_k cache compile_timeout force_persistent ignore_errors initial_population_strategy log
    log_details max_generations precompile random_seed rebenchmark_threshold search_acf
    suspicious_rebenchmark_ratio with_torch_compile_fusion"""
_INERT = {f"autotune_{name}" for name in _TUNING.split()} | {
    "allow_warp_specialize",
    "autotuner_fn",
    "disable_autotuner_heuristics",
    "output_origin_lines",
    "pallas_interpret",
    "persistent_reserved_sms",
    "torch_compile_fusion",
    "triton_do_not_specialize",
}


class _User(Protocol):
    def _forget_plans(self) -> None: ...


class Settings:
    """How a kernel is compiled and run. A setting that is not given comes from its variable.

    Assigning to a setting takes effect at the next call of each kernel that uses this object.
    """

    backend: str | None = _setting(
        None, is_backend, f"one of {', '.join(BACKENDS)}, sim:ARCH, cuda:ARCH or hip:ARCH"
    )
    ref_mode: RefMode = _choice(
        *RefMode,
        parse=lambda text: {True: RefMode.EAGER, False: RefMode.OFF, None: text}[
            _TRUTHS.get(text.lower())
        ],
    )
    fallback: str = _choice("warn", "error")
    autotune_effort: str = _choice("quick", "none", "full")
    autotune_budget_seconds: float | None = _number(None, "a number of seconds")
    autotune_results: Any = _setting(
        None,
        _one_or_more(str | os.PathLike),
        "a path or a list of paths",
        lambda text: list(filter(None, text.split(os.pathsep))),
    )
    force_autotune: bool = _flag(False)
    autotune_config_overrides: Mapping[str, Any] | None = _setting(
        None, lambda value: value is None or isinstance(value, Mapping), "a dictionary", _parse_json
    )
    autotune_seed_configs: Any = _setting(
        None, _one_or_more(Mapping), "a config or a list of configs", _parse_json
    )
    autotune_config_filter: Callable[..., Any] | None = _FUNCTION
    autotune_accuracy_check: bool = _flag(True)
    autotune_baseline_fn: Callable[..., Any] | None = _FUNCTION
    autotune_baseline_accuracy_check_fn: Callable[[Any, Any], object] | None = _FUNCTION
    autotune_baseline_atol: float | None = _TOLERANCE
    autotune_baseline_rtol: float | None = _TOLERANCE
    autotune_benchmark_subprocess: bool = _flag(True)
    autotune_benchmark_timeout: float = _number(30, "a positive number of seconds", least=1e-3)
    autotune_precompile_jobs: int | None = _number(None, "a positive integer", int, 1)
    autotune_progress_bar: bool = _flag(True)
    autotune_log_level: int = _number(logging.INFO, "a level of `logging`, as a number", int)
    static_shapes: bool = _flag(True)
    index_dtype: torch.dtype | None = _choice(
        None, torch.int32, torch.int64, parse=lambda text: getattr(torch, text, text)
    )
    dot_precision: str | None = _choice(None, *DOT_PRECISIONS.values(), *DOT_PRECISIONS)
    fast_math: bool = _flag(False)
    check_bounds: bool = _flag(True)
    dtype_asserts: bool = _flag(False)
    print_output_code: bool = _flag(False)
    print_ir: bool = _flag(False)
    print_repro: bool = _flag(False)
    ignore_warnings: Sequence[type[exc.BaseWarning]] = _setting(
        (),
        _are_warnings,
        "a list of warning classes from torch_tile.exc",
        lambda text: [getattr(exc, name.strip(), name) for name in text.split(",")],
    )
    _kernels: weakref.WeakSet[_User]
    _given: set[str]

    def __init__(self, **settings: Any) -> None:
        vars(self).update(_kernels=weakref.WeakSet(), _given=set())
        for name, value in settings.items():
            setattr(self, name, value)
        self._read_variables()

    def __setattr__(self, name: str, value: Any) -> None:
        name = _OTHER_SPELLINGS.get(name, name)
        if name in _SETTINGS:
            _check(name, value, f"The setting `{name}`")
        elif name not in _INERT:
            near = difflib.get_close_matches(name, [*_SETTINGS, *_INERT], n=1)
            advice = f" Did you mean `{near[0]}`?" if near else ""
            raise exc.InvalidAPIUsage(f"There is no setting `{name}`.{advice}")
        self._given.add(name)
        self._update({name: value})

    def _read_variables(self) -> None:
        defaults = {name: _default(name) for name in _SETTINGS if name not in self._given}
        if any(vars(self).get(name, self) != value for name, value in defaults.items()):
            self._update(defaults)

    def _update(self, values: dict[str, Any]) -> None:
        vars(self).update(values)
        for kernel in list(self._kernels):
            kernel._forget_plans()

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __copy__(self) -> Settings:
        return Settings(**self.to_dict())

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process reads the other settings from its own variables."""
        return functools.partial(
            Settings, **{name: getattr(self, name) for name in self._given}
        ), ()

    def __repr__(self) -> str:
        return f"Settings({', '.join(f'{k}={v!r}' for k, v in self.to_dict().items())})"


_SETTINGS = {name: each for name, each in vars(Settings).items() if isinstance(each, _Setting)}
_VARIABLES = {name: f"TILE_{name.upper()}" for name in _SETTINGS} | {"ref_mode": "TILE_INTERPRET"}
_OTHER_VARIABLES = {"dot_precision": "TRITON_F32_DEFAULT"}


def result_paths(settings: Settings) -> list[Any]:
    """The variable adds to a kernel's own, so that it reaches the library's kernels too."""
    return list(
        dict.fromkeys(as_list(_default("autotune_results")) + as_list(settings.autotune_results))
    )


def _default(name: str) -> Any:
    for variable in filter(None, (_VARIABLES[name], _OTHER_VARIABLES.get(name))):
        if text := os.environ.get(variable, "").strip():
            return _check(name, _SETTINGS[name].parse(text), f"The variable {variable}")
    return _SETTINGS[name].default


def _check(name: str, value: Any, subject: str) -> Any:
    if not _SETTINGS[name].is_valid(value):
        raise exc.InvalidAPIUsage(f"{subject} must be {_SETTINGS[name].wanted}; got {value!r}.")
    return value
