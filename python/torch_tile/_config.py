"""The choices that turn a kernel into one binary."""

from __future__ import annotations

import contextlib
import difflib
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from torch import Size

from . import exc
from ._base import files, json_files

_FORMAT_KEY = "torch_tile_config"
_FORMAT_VERSION = 1
_DEEPEST = 32
_PID_TYPES = ("flat", "xyz", "persistent_blocked", "persistent_interleaved")
_INDEXINGS = ("pointer", "block_ptr", "tensor_descriptor")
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
_OPEN_SIZES = (
    _each(lambda size: size is None or _is_positive(size)),
    "a list of positive integers or None",
)
_FLAGS = (_each(_is_flag), "a list of True, False or None")
_RULES: dict[str, tuple[_Check, str]] = {
    "block_sizes": _SIZES,
    "l2_groupings": _SIZES,
    "reduction_loops": _OPEN_SIZES,
    "loop_orders": (_each(_is_order), "a list of permutations such as [[1, 0]]"),
    "tile_order": (lambda value: value == "helion", "'helion', or None (the default)"),
    "pid_type": (lambda value: value in _PID_TYPES, f"one of {', '.join(_PID_TYPES)}"),
    **dict.fromkeys(("lag", "turns"), (_is_flag, "True or False")),
    "multicast": _POSITIVE,
    "loop_splits": (
        lambda value: _is_positive(value) or _OPEN_SIZES[0](value),
        f"{_POSITIVE[1]}, or {_OPEN_SIZES[1]}",
    ),
    **dict.fromkeys(("num_warps", "num_stages", "num_sm_multiplier", "maxnreg"), _POSITIVE),
    "indexing": (
        lambda value: all(x in _INDEXINGS for x in (value if type(value) is list else [value])),
        f"one of {', '.join(_INDEXINGS)}, or a list of those",
    ),
    "waves_per_eu": (_is_count, "a count of waves, or 0 (the default)"),
    "matrix_instr_nonkdim": (lambda value: value in (0, 16, 32), "16, 32 or 0 (the default)"),
    "range_unroll_factors": (
        _each(_is_count),
        "a list of unroll counts, each 0 (the default) or more",
    ),
    "range_num_stages": (_each(_is_count), "a list of integers, none negative"),
    **dict.fromkeys(("flatten_loops", "static_ranges", "range_flattens"), _FLAGS),
    **dict.fromkeys(("range_warp_specializes", "range_multi_buffers"), _FLAGS),
}
# Triton's and Helion's other keys, which have no effect here.
_HINTS = """advanced_controls_file atomic_indexing epilogue_subtile ir_override
    load_cache_modifiers load_eviction_policies num_ctas num_threads occupancy
    store_cache_modifiers xcd_remap"""
_KNOWN = frozenset([*_RULES, *_HINTS.split()])
_HINT_PREFIXES = ("cute_", "pallas_", "tcgen05_", "_")


class Config(Mapping[str, Any]):
    """An immutable, hashable mapping. What it omits, the compiler picks.

    A key is one of the compiler's (`block_sizes`, `num_warps` and so on), a tunable of the kernel,
    or one of its constexpr parameters. As in Triton, those may also come first as a dictionary, and
    `pre_hook` is called with the arguments by name before every launch.
    """

    def __init__(
        self,
        values: Mapping[str, Any] | None = None,
        /,
        num_warps: int | None = None,
        num_stages: int | None = None,
        *,
        pre_hook: Callable[[dict[str, Any]], object] | None = None,
        **fields: Any,
    ) -> None:
        if values is None and isinstance(fields.get("kwargs"), Mapping):
            values = fields.pop("kwargs")  # Triton's name for the dictionary.
        if not (pre_hook is None or callable(pre_hook)):
            raise exc.InvalidConfig(f"In a config, `pre_hook` must be callable; got {pre_hook!r}.")
        self._pre_hook = pre_hook
        self._fields: dict[str, Any] = {}
        fields.update(num_warps=num_warps, num_stages=num_stages)
        for spelling, value in [*_named({} if values is None else values).items(), *fields.items()]:
            name = spelling + "s" if spelling in _SINGULAR else spelling
            if value is None and name in _KNOWN:
                continue
            if name in self._fields:
                raise exc.InvalidConfig(f"A config gives `{name}` twice, once as `{spelling}`.")
            self._fields[name] = _checked(name, _normalized(name, _as_lists(value)))

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Config:
        return cls(_named(fields))

    @classmethod
    def from_json(cls, text: str) -> Config:
        """Reads what `to_json` wrote, or a plain object of fields, which is what Helion writes."""
        fields = _named(json_files.parse(text))
        for name, value in fields.items():
            try:
                if name == _FORMAT_KEY:
                    json_files.check_format(value, _FORMAT_VERSION)
                cls({name: value})
            except exc.InvalidConfig as error:
                raise exc.InvalidConfig(f"{json_files.place_of(name, text)}{error}") from None
        own = {name: value for name, value in fields.items() if name != _FORMAT_KEY}
        config = cls(own)
        if _FORMAT_KEY in fields or not (config.loop_orders or config.l2_groupings):
            return config
        return cls({**own, "tile_order": "helion"})

    def to_json(self) -> str:
        if self._pre_hook is not None:
            raise exc.InvalidConfig("JSON cannot hold a `pre_hook`. Save Config(dict(config)).")
        text = json_files.spell({_FORMAT_KEY: _FORMAT_VERSION, **dict(sorted(self.items()))}, 2)
        read = Config.from_json(text)
        if read != self and repr(read) != repr(self):  # NaN is not equal to itself.
            raise exc.InvalidConfig(f"JSON cannot hold {self!r}: it would be read as {read!r}.")
        return text

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Config:
        with json_files.naming(path):
            return cls.from_json(json_files.decode(json_files.read(path)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Of a config that is there already, it keeps the notes: the keys that start with `_`."""
        self.to_json()  # Before any folder is made.
        files.make_folder_for(path)
        with files.locked(path) as file, json_files.naming(path):
            notes: dict[str, Any] = {}
            with contextlib.suppress(exc.InvalidConfig):
                notes = notes_in(Config.from_json(json_files.decode(json_files.read(file))))
            json_files.write(file, f"{Config({**notes, **self}).to_json()}\n".encode())

    @property
    def pre_hook(self) -> Callable[[dict[str, Any]], object] | None:
        return self._pre_hook

    @property
    def kwargs(self) -> dict[str, Any]:
        """The values for the kernel's own tunables and parameters."""
        return {name: self[name] for name in self._fields if name not in _KNOWN}

    def all_kwargs(self) -> dict[str, Any]:
        """With `num_warps` and `num_stages`, which are None where the compiler picks them."""
        return {"num_warps": None, "num_stages": None, **self}

    @property
    def block_sizes(self) -> list[int]:
        return list(self._fields.get("block_sizes", ()))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not (name in self._fields or name in _KNOWN):
            raise AttributeError(f"This config has no `{name}`.")
        return self.get(name)

    def __getitem__(self, name: str) -> Any:
        return _as_lists(self._fields[name])  # A copy.

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) is True and self._pre_hook is getattr(other, "pre_hook", None)

    def __hash__(self) -> int:
        return hash((frozenset(self._fields), tuple(self.block_sizes)))

    def __repr__(self) -> str:
        parts = [f"{name}={value!r}" for name, value in sorted(self.items())]
        if self._pre_hook is not None:
            parts.append(f"pre_hook={getattr(self._pre_hook, '__name__', self._pre_hook)}")
        return f"Config({', '.join(parts)})"


def as_config(config: Mapping[str, Any]) -> Config:
    return config if isinstance(config, Config) else Config.from_dict(config)


def overridden(config: Config, fields: Mapping[str, Any]) -> Config:
    return Config({**config, **as_config(fields)}, pre_hook=config.pre_hook) if fields else config


def notes_in(config: Mapping[str, Any]) -> dict[str, Any]:
    return {name: config[name] for name in config if name.startswith("_")}


def check_keys(config: Config, own: Collection[str], kernel_name: str) -> None:
    """`own` holds the names of the kernel's tunables."""
    for name in config:
        if name not in _KNOWN and name not in own and not name.startswith(_HINT_PREFIXES):
            near = difflib.get_close_matches(name, [*_KNOWN, *own], n=1)
            raise exc.InvalidConfig(
                f"The config has `{name}`, which is no key of the compiler's, no tunable of "
                f"{kernel_name}, and no hl.constexpr parameter that its configs give."
                + (f" Did you mean `{near[0]}`?" if near else "")
            )


def _named(fields: Any) -> Mapping[str, Any]:
    if not isinstance(fields, Mapping) or not all(isinstance(key, str) for key in fields):
        raise exc.InvalidConfig(f"A config maps names to values; got {fields!r}.")
    return fields


def _as_lists(value: Any, depth: int = 0) -> Any:
    if depth > _DEEPEST:
        raise exc.InvalidConfig(f"In a config, values nest at most {_DEEPEST} deep.")
    if type(value) is dict:
        return {name: _as_lists(item, depth + 1) for name, item in value.items()}
    is_list = type(value) in (list, tuple, Size)
    return [_as_lists(item, depth + 1) for item in value] if is_list else value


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
