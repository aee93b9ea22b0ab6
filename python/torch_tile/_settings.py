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


BACKENDS = ("cpu", "cuda", "hip", "triton", "pallas", "tileir", "cute")


class _Setting(NamedTuple):
    default: Any
    is_valid: Callable[[Any], bool]
    wanted: str
    parse: Callable[[str], Any] = str  # The text of its variable.


def _flag(default: bool) -> _Setting:
    return _Setting(
        default,
        lambda value: isinstance(value, bool),
        "True or False (1 or 0)",
        lambda text: _TRUTHS.get(text.lower(), text),
    )


def _choice(*choices: Any, parse: Callable[[str], Any] = str) -> _Setting:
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


def _number(
    default: float | None, wanted: str, kind: Any = int | float, least: float = 0
) -> _Setting:
    def is_valid(value: Any) -> bool:
        is_number = isinstance(value, kind) and not isinstance(value, bool)
        return value is default or (is_number and least <= value < math.inf)

    return _Setting(default, is_valid, wanted, _parse_json)


def _one_or_more(kind: Any) -> Callable[[Any], bool]:
    return lambda value: value is None or all(isinstance(each, kind) for each in as_list(value))


def as_list(value: Any) -> list[Any]:
    """Of a setting or a result, which may be None, one item or several."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


_FUNCTION = _Setting(None, lambda value: value is None or callable(value), "a function")
_TOLERANCE = _number(None, "a number, not negative")
_SETTINGS = {
    "backend": _Setting(
        None, is_backend, f"one of {', '.join(BACKENDS)}, sim:ARCH, cuda:ARCH or hip:ARCH"
    ),
    "ref_mode": _choice(
        *RefMode,
        parse=lambda text: {True: RefMode.EAGER, False: RefMode.OFF, None: text}[
            _TRUTHS.get(text.lower())
        ],
    ),
    "fallback": _choice("warn", "error"),
    "autotune_effort": _choice("quick", "none", "full"),
    "autotune_budget_seconds": _number(None, "a number of seconds"),
    "autotune_results": _Setting(
        None,
        _one_or_more(str | os.PathLike),
        "a path or a list of paths",
        lambda text: list(filter(None, text.split(os.pathsep))),
    ),
    "force_autotune": _flag(False),
    "autotune_config_overrides": _Setting(
        None, lambda value: value is None or isinstance(value, Mapping), "a dictionary", _parse_json
    ),
    "autotune_seed_configs": _Setting(
        None, _one_or_more(Mapping), "a config or a list of configs", _parse_json
    ),
    "autotune_config_filter": _FUNCTION,
    "autotune_accuracy_check": _flag(True),
    "autotune_baseline_fn": _FUNCTION,
    "autotune_baseline_accuracy_check_fn": _FUNCTION,
    "autotune_baseline_atol": _TOLERANCE,
    "autotune_baseline_rtol": _TOLERANCE,
    "autotune_benchmark_subprocess": _flag(True),
    "autotune_benchmark_timeout": _number(30, "a positive number of seconds", least=1e-3),
    "autotune_precompile_jobs": _number(None, "a positive integer", int, 1),
    "autotune_progress_bar": _flag(True),
    "autotune_log_level": _number(logging.INFO, "a level of `logging`, as a number", int),
    "static_shapes": _flag(True),
    "index_dtype": _choice(
        None, torch.int32, torch.int64, parse=lambda text: getattr(torch, text, text)
    ),
    "dot_precision": _choice(None, "tf32", "tf32x3", "ieee"),
    "fast_math": _flag(False),
    "check_bounds": _flag(True),
    "dtype_asserts": _flag(False),
    "print_output_code": _flag(False),
    "print_ir": _flag(False),
    "print_repro": _flag(False),
    "ignore_warnings": _Setting(
        (),
        _are_warnings,
        "a list of warning classes from torch_tile.exc",
        lambda text: [getattr(exc, name.strip(), name) for name in text.split(",")],
    ),
}
_VARIABLES = {name: f"TILE_{name.upper()}" for name in _SETTINGS} | {"ref_mode": "TILE_INTERPRET"}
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

    backend: str | None
    ref_mode: RefMode
    fallback: str
    autotune_effort: str
    autotune_budget_seconds: float | None
    autotune_results: Any
    force_autotune: bool
    autotune_config_overrides: Mapping[str, Any] | None
    autotune_seed_configs: Any
    autotune_config_filter: Callable[..., Any] | None
    autotune_accuracy_check: bool
    autotune_baseline_fn: Callable[..., Any] | None
    autotune_baseline_accuracy_check_fn: Callable[[Any, Any], object] | None
    autotune_baseline_atol: float | None
    autotune_baseline_rtol: float | None
    autotune_benchmark_subprocess: bool
    autotune_benchmark_timeout: float
    autotune_precompile_jobs: int | None
    autotune_progress_bar: bool
    autotune_log_level: int
    static_shapes: bool
    index_dtype: torch.dtype | None
    dot_precision: str | None
    fast_math: bool
    check_bounds: bool
    dtype_asserts: bool
    print_output_code: bool
    print_ir: bool
    print_repro: bool
    ignore_warnings: Sequence[type[exc.BaseWarning]]
    _kernels: weakref.WeakSet[_User]
    _given: set[str]

    def __init__(self, **settings: Any) -> None:
        vars(self).update(_kernels=weakref.WeakSet(), _given=set())
        for name, value in settings.items():
            setattr(self, name, value)
        self._read_variables()
        _all_settings.add(self)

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


_all_settings: weakref.WeakSet[Settings] = weakref.WeakSet()


def reread_variables() -> None:
    """Applies the variables as they are now to the kernels that exist already."""
    for settings in list(_all_settings):
        settings._read_variables()


def result_paths(settings: Settings) -> list[Any]:
    """The variable adds to a kernel's own, so that it reaches the library's kernels too."""
    return list(
        dict.fromkeys(as_list(_default("autotune_results")) + as_list(settings.autotune_results))
    )


def _default(name: str) -> Any:
    text = os.environ.get(_VARIABLES[name], "").strip()
    if not text:
        return _SETTINGS[name].default
    return _check(name, _SETTINGS[name].parse(text), f"The variable {_VARIABLES[name]}")


def _check(name: str, value: Any, subject: str) -> Any:
    if not _SETTINGS[name].is_valid(value):
        raise exc.InvalidAPIUsage(f"{subject} must be {_SETTINGS[name].wanted}; got {value!r}.")
    return value
