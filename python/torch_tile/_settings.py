"""A kernel's settings, and the TILE_* variables that give their defaults."""

from __future__ import annotations

import difflib
import enum
import logging
import os
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from . import exc

if TYPE_CHECKING:
    from ._kernel import Kernel

log = logging.getLogger("torch_tile")
if os.environ.get("TILE_LOGS", "0") not in ("", "0"):
    log.setLevel(logging.DEBUG)
    log.addHandler(logging.StreamHandler())


class RefMode(enum.Enum):
    """`EAGER` runs a kernel as ordinary PyTorch, and compiles nothing."""

    OFF = "off"
    EAGER = "eager"


BACKENDS = ("cpu", "cuda", "hip", "triton", "pallas", "tileir", "cute")
_TRUTHS = dict.fromkeys(("1", "true", "yes", "on"), True)
_TRUTHS |= dict.fromkeys(("0", "false", "no", "off"), False)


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
    return value in (None, *BACKENDS) or (isinstance(value, str) and value.startswith("sim:"))


def _are_warnings(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(
        isinstance(kind, type) and issubclass(kind, exc.BaseWarning) for kind in value
    )


_SETTINGS = {
    "backend": _Setting(None, is_backend, f"one of {', '.join(BACKENDS)} or sim:ARCH"),
    "ref_mode": _choice(
        *RefMode,
        parse=lambda text: {True: RefMode.EAGER, False: RefMode.OFF, None: text}[
            _TRUTHS.get(text.lower())
        ],
    ),
    "fallback": _choice("warn", "error"),
    "autotune_effort": _choice("quick", "none", "full"),
    "static_shapes": _flag(True),
    "index_dtype": _choice(
        None, torch.int32, torch.int64, parse=lambda text: getattr(torch, text, text)
    ),
    "dot_precision": _choice("tf32", "tf32x3", "ieee"),
    "fast_math": _flag(False),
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
_TUNING = """accuracy_check adaptive_timeout baseline_accuracy_check_fn baseline_atol baseline_fn
    baseline_rtol benchmark_fn benchmark_subprocess benchmark_timeout best_available_max_cache_scan
    best_available_max_configs budget_seconds cache compile_timeout config_filter config_overrides
    force_persistent ignore_errors initial_population_strategy log log_details log_level
    max_generations precompile precompile_jobs progress_bar random_seed rebenchmark_threshold
    search_acf seed_configs with_torch_compile_fusion"""
_INERT = {f"autotune_{name}" for name in _TUNING.split()} | {
    "allow_warp_specialize",
    "autotuner_fn",
    "disable_autotuner_heuristics",
    "force_autotune",
    "output_origin_lines",
    "pallas_interpret",
    "persistent_reserved_sms",
    "torch_compile_fusion",
    "triton_do_not_specialize",
}


class Settings:
    """How a kernel is compiled and run. A setting that is not given comes from its variable.

    Assigning to a setting takes effect at the next call of each kernel that uses this object.
    """

    backend: str | None
    ref_mode: RefMode
    fallback: str
    autotune_effort: str
    static_shapes: bool
    index_dtype: torch.dtype | None
    dot_precision: str
    fast_math: bool
    dtype_asserts: bool
    print_output_code: bool
    print_ir: bool
    print_repro: bool
    ignore_warnings: Sequence[type[exc.BaseWarning]]
    _kernels: weakref.WeakSet[Kernel]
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

    def __repr__(self) -> str:
        return f"Settings({', '.join(f'{k}={v!r}' for k, v in self.to_dict().items())})"


_all_settings: weakref.WeakSet[Settings] = weakref.WeakSet()


def reread_variables() -> None:
    """Applies the variables as they are now to the kernels that exist already."""
    for settings in list(_all_settings):
        settings._read_variables()


def _default(name: str) -> Any:
    text = os.environ.get(_VARIABLES[name], "").strip()
    if not text:
        return _SETTINGS[name].default
    return _check(name, _SETTINGS[name].parse(text), f"The variable {_VARIABLES[name]}")


def _check(name: str, value: Any, subject: str) -> Any:
    if not _SETTINGS[name].is_valid(value):
        raise exc.InvalidAPIUsage(f"{subject} must be {_SETTINGS[name].wanted}; got {value!r}.")
    return value
