"""The choices that turn a kernel into one binary."""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from . import exc

_FORMAT_KEY = "torch_tile_config"
_FORMAT_VERSION = 1
_PID_TYPES = ("flat", "xyz", "persistent_blocked", "persistent_interleaved")
_SINGULAR = ("block_size", "loop_order", "flatten_loop", "reduction_loop", "l2_grouping")

_Check = Callable[[Any], bool]


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**31


def _is_positive(value: Any) -> bool:
    return _is_count(value) and value > 0


def _is_flag(value: Any) -> bool:
    return value is None or isinstance(value, bool)


def _is_order(value: Any) -> bool:
    return _each(_is_count)(value) and sorted(value) == list(range(len(value)))


def _each(check: _Check) -> _Check:
    return lambda value: isinstance(value, list) and all(map(check, value))


_POSITIVE = (_is_positive, "a positive integer below 2**31")
_SIZES = (_each(_is_positive), "a list of positive integers below 2**31")
_FLAGS = (_each(_is_flag), "a list of True, False or None")
_RULES: dict[str, tuple[_Check, str]] = {
    "block_sizes": _SIZES,
    "l2_groupings": _SIZES,
    "reduction_loops": (
        _each(lambda chunk: chunk is None or _is_positive(chunk)),
        "a list of positive integers or None",
    ),
    "loop_orders": (_each(_is_order), "a list of permutations such as [[1, 0]]"),
    "pid_type": (lambda value: value in _PID_TYPES, f"one of {', '.join(_PID_TYPES)}"),
    **dict.fromkeys(("lag", "turns"), (_is_flag, "True or False")),
    **dict.fromkeys(("multicast", "loop_splits"), _POSITIVE),
    **dict.fromkeys(("num_warps", "num_stages", "num_sm_multiplier", "maxnreg"), _POSITIVE),
    "range_unroll_factors": (
        _each(_is_count),
        "a list of unroll counts, each 0 (the default) or more",
    ),
    "range_num_stages": (_each(_is_count), "a list of integers, none negative"),
    **dict.fromkeys(("flatten_loops", "static_ranges", "range_flattens"), _FLAGS),
    **dict.fromkeys(("range_warp_specializes", "range_multi_buffers"), _FLAGS),
}


class Config(Mapping[str, Any]):
    """An immutable, hashable mapping. What it omits, the compiler picks.

    `block_sizes`, `reduction_loops`, `loop_orders`, `l2_groupings`, `num_warps`, `num_stages`,
    `pid_type` and `lag` shape the code. Any other key is a hint, or the value of a tunable.
    """

    def __init__(self, **fields: Any) -> None:
        self._fields: dict[str, Any] = {}
        for spelling, value in fields.items():
            name = spelling + "s" if spelling in _SINGULAR else spelling
            if name in self._fields:
                raise exc.InvalidConfig(f"A config gives both `{name[:-1]}` and `{name}`.")
            if value is not None:
                self._fields[name] = _checked(name, _normalized(name, _as_lists(value)))

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Config:
        if not isinstance(fields, Mapping) or not all(isinstance(key, str) for key in fields):
            raise exc.InvalidConfig(f"A config maps names to values; got {fields!r}.")
        return cls(**fields)

    @classmethod
    def from_json(cls, text: str) -> Config:
        """Reads what `to_json` wrote, or a plain object of fields."""
        try:
            fields = json.loads(text.removeprefix("\ufeff"))
        except json.JSONDecodeError as error:
            raise exc.InvalidConfig(f"A config is not valid JSON: {error}.") from None
        version = fields.pop(_FORMAT_KEY, _FORMAT_VERSION) if isinstance(fields, dict) else None
        if version not in (None, _FORMAT_VERSION):
            raise exc.InvalidConfig(
                f"A config has format {version!r}; this torch-tile reads format {_FORMAT_VERSION}."
            )
        return cls.from_dict(fields)

    def to_json(self) -> str:
        return json.dumps({_FORMAT_KEY: _FORMAT_VERSION, **dict(sorted(self.items()))}, indent=2)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Config:
        try:
            return cls.from_json(Path(path).read_text(encoding="utf-8"))
        except (exc.InvalidConfig, UnicodeDecodeError) as error:
            raise exc.InvalidConfig(f"{os.fspath(path)}: {error}") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(self.to_json() + "\n", encoding="utf-8")

    @property
    def block_sizes(self) -> list[int]:
        return list(self._fields.get("block_sizes", ()))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._fields:
            raise AttributeError(f"This config has no `{name}`.")
        return self[name]

    def __getitem__(self, name: str) -> Any:
        return copy.deepcopy(self._fields[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __hash__(self) -> int:
        return hash((frozenset(self._fields), tuple(self.block_sizes)))

    def __repr__(self) -> str:
        return f"Config({', '.join(f'{name}={value!r}' for name, value in sorted(self.items()))})"


def as_config(config: Mapping[str, Any]) -> Config:
    return config if isinstance(config, Config) else Config.from_dict(config)


def _as_lists(value: Any) -> Any:
    return [_as_lists(item) for item in value] if isinstance(value, list | tuple) else value


def _normalized(name: str, value: Any) -> Any:
    if name[:-1] not in _SINGULAR:
        return value
    items = value if isinstance(value, list) else [value]
    if name == "block_sizes":
        return [size for item in items for size in (item if isinstance(item, list) else [item])]
    if name == "loop_orders" and items and not isinstance(items[0], list):
        return [items]
    return items


def _checked(name: str, value: Any) -> Any:
    if name in _RULES and not _RULES[name][0](value):
        raise exc.InvalidConfig(f"In a config, `{name}` must be {_RULES[name][1]}; got {value!r}.")
    return value
