"""Stored tuning results: one JSON format for the cache, for a team's files and for the library."""

from __future__ import annotations

import bisect
import contextlib
import dataclasses
import hashlib
import json
import math
import operator
import os
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from .. import _C, exc
from .._backends import disk_cache
from .._base import files, json_files
from .._base.files import PathLike
from .._base.threads import Recent, cached_property
from .._config import Config, notes_in
from ._describe import respelled, sizes_in, without_sizes

_FORMAT_KEY = "torch_tile_results"
_FORMAT_VERSION = 1
_LONGEST_NAME = 60  # Letters, of up to 4 bytes each, in the name of a file.
_MOST_NEIGHBOURS = 64  # That are read from the cache.
EFFORTS = ("none", "quick", "full")


@dataclass(frozen=True)
class Result:
    kernel: str
    arguments: dict[str, str]
    device: str
    config: dict[str, Any]
    arch: str = ""
    # A digest of all that the search depended on. An entry without one never grows stale.
    key: str = ""
    effort: str = "full"  # "none" for a search that was interrupted.
    budget_seconds: float | None = None  # If that ended the search.
    seconds: float | None = None
    # These tell kernels of one name apart. An entry without them is for any of those.
    function: str = ""
    source: str = ""

    @cached_property
    def family(self) -> str:
        """Equal for results that differ only in their sizes and their device's model."""
        arguments = sorted((name, without_sizes(text)) for name, text in self.arguments.items())
        is_gpu = self.arch.startswith(("sm_", "gfx")) or self.device.startswith("NVIDIA")
        language = self.arch.rpartition(":")[0]
        return digest([self.kernel, arguments, language or is_gpu])

    def is_for(self, call: Result) -> bool:
        """Whether it is for the same sizes on the same device."""
        return self.arguments == call.arguments and self.device == call.device

    def is_of(self, call: Result) -> bool:
        """Whether it is from the call's kernel, which may have been edited or moved since."""
        is_same = self.function in ("", call.function) or self.source == call.source
        return self.kernel == call.kernel and is_same

    def changes_until(self, call: Result) -> tuple[bool, bool]:
        """Whether the call's kernel is in another place, and whether it has another text."""
        return self.function not in ("", call.function), self.source not in ("", call.source)

    def settles(self, call: Result) -> bool:
        """Whether the search that `call` describes would find nothing new."""
        is_same = self.key == call.key if self.key else self.is_for(call)
        had_time = (self.budget_seconds or math.inf) >= (call.budget_seconds or math.inf)
        return is_same and had_time and EFFORTS.index(self.effort) >= EFFORTS.index(call.effort)

    def distance(self, call: Result, minor_sizes: Collection[tuple[str, int]]) -> tuple[Any, ...]:
        doublings = sum(
            abs(math.log2(max(a, 1)) - math.log2(max(b, 1)))
            / (20 if (name, i) in minor_sizes else 1)
            for name, text in self.arguments.items()
            for i, (a, b) in enumerate(zip(sizes_in(text), sizes_in(call.arguments[name])))
        )
        return (
            self.device != call.device,
            self.arch != call.arch,
            doublings,
            self.changes_until(call),
        )


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


# ---- The format ----

_TYPES: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(("kernel", "device", "arch", "key", "effort"), (str, "a string")),
    **dict.fromkeys(("function", "source"), (str, "a string")),
    **dict.fromkeys(("arguments", "config"), (dict, "an object")),
    **dict.fromkeys(("budget_seconds", "seconds"), (int | float | None, "a number")),
}
_REQUIRED = ("kernel", "arguments", "device", "config")


def _read_entry(entry: Any) -> Result:
    """Ignores other fields, such as a comment or one from a later release."""
    if not isinstance(entry, dict):
        raise exc.InvalidConfig(f"It must be an object; got {entry!r}.")
    for name, (kind, wanted) in _TYPES.items():
        if name not in entry and name in _REQUIRED:
            raise exc.InvalidConfig(f"It has no `{name}`.")
        if name in entry and not isinstance(entry[name], kind):
            raise exc.InvalidConfig(f"`{name}` must be {wanted}; got {entry[name]!r}.")
    result = Result(**{name: entry[name] for name in _TYPES if name in entry})
    if result.budget_seconds != result.budget_seconds:
        raise exc.InvalidConfig("`budget_seconds` must be a number; got NaN.")
    if result.effort not in EFFORTS:
        raise exc.InvalidConfig(f"`effort` must be one of {EFFORTS}; got {result.effort!r}.")
    arguments = {}
    for name, text in result.arguments.items():
        if not isinstance(text, str) or (spelled := respelled(text)) is None:
            example = '"tensor float32[8, 16]", "int" or "True"'
            raise exc.InvalidConfig(f"The argument `{name}` must be like {example}; got {text!r}.")
        arguments[name] = spelled
    Config(result.config)
    kernel, device = result.kernel.strip(), result.device.strip()
    return dataclasses.replace(result, kernel=kernel, device=device, arguments=arguments)


def _read_document(data: bytes) -> tuple[dict[str, Any], list[Result]]:
    text = json_files.decode(data)
    document = json_files.parse(text)
    if not isinstance(document, dict) or not isinstance(document.get("results"), list):
        raise exc.InvalidConfig("Tuning results are an object that has a list `results`.")
    json_files.check_format(document.get(_FORMAT_KEY), _FORMAT_VERSION)
    results = []
    for number, entry in enumerate(document["results"], 1):
        try:
            results.append(_read_entry(entry))
        except exc.InvalidConfig as error:
            raise exc.InvalidConfig(f"result {number}: {error}") from None
    return document, results


def _entry_of(result: Result) -> dict[str, Any]:
    fields = dataclasses.asdict(result).items()
    return {name: value for name, value in fields if value not in (None, "")}


def _spell_entry(entry: dict[str, Any]) -> bytes:
    """One line for each field, which keeps a diff short."""
    spell = json_files.spell
    lines = (f"      {spell(name)}: {spell(value)}" for name, value in entry.items())
    return ("    {\n" + ",\n".join(lines) + "\n    }").encode()


def _write_document(entries: Iterable[bytes], /, **others: Any) -> bytes:
    head = json_files.spell({_FORMAT_KEY: _FORMAT_VERSION, **others}, 2).removesuffix("\n}")
    return b'%s,\n  "results": [\n%s\n  ]\n}\n' % (head.encode(), b",\n".join(entries))


# ---- Files that people keep ----


class _Row:
    def __init__(self, result: Result, entry: dict[str, Any]) -> None:
        self.result, self.entry = result, entry

    @cached_property
    def text(self) -> bytes:
        return _spell_entry(self.entry)

    @cached_property
    def order(self) -> tuple[Any, ...]:
        arguments = sorted(self.result.arguments.items())
        kinds = [(name, without_sizes(text)) for name, text in arguments]
        return self.result.kernel, self.result.device, kinds, [sizes_in(x) for _, x in arguments]


_order_of = operator.attrgetter("order")


class _Contents(NamedTuple):
    """Kept for each file, so that adding a result does not parse and spell all the others again."""

    data: bytes
    others: dict[str, Any]  # The user's fields beside `results`.
    rows: list[_Row]
    is_sorted: bool = False


_contents: Recent[str, _Contents] = Recent()
_stamps: Recent[Path, tuple[object, _Contents]] = Recent()


def _contents_of(real_path: str, data: bytes) -> _Contents:
    contents = _contents.get(real_path)
    if contents is None or contents.data != data:
        document, results = _read_document(data)
        rows = list(map(_Row, results, document.pop("results")))
        _contents[real_path] = contents = _Contents(data, document, rows)
    return contents


def read_files(paths: Iterable[PathLike]) -> list[Result]:
    """Each path is a file or a folder of them. One that does not exist yet holds nothing."""
    results: list[Result] = []
    for path in map(Path, paths):
        for file in sorted(path.glob("*.json")) if path.is_dir() else [path]:
            with contextlib.suppress(FileNotFoundError), json_files.naming(file):
                results += [row.result for row in _read_file(file).rows]
    return results


def _read_file(path: Path) -> _Contents:
    stamp, known = files.stamp_of(path), _stamps.get(path)
    if known is None or known[0] != stamp:
        _stamps[path] = known = stamp, _contents_of(os.path.realpath(path), json_files.read(path))
    return known[1]


def check_file(path: PathLike, kernel: str) -> None:
    """Raises if what is there could not be added to."""
    file = _file_for(path, kernel)
    if file.is_file() and file.stat().st_size:
        read_files([file])


def add_to_file(
    path: PathLike,
    results: Sequence[Result],
    namesakes: Collection[str] = (),
    is_derived: bool = False,
) -> None:
    """Replaces the kernel's own for the same calls, and keeps all else.

    `namesakes` has the `source` of other kernels, which could pass for this one before an edit.
    Derived passes with like inputs may give other gradients, so only their keys tell them apart.
    """
    path = _file_for(path, results[0].kernel)
    files.make_folder_for(path)
    with files.locked(path) as file, json_files.naming(path):
        data = json_files.read(file)
        old = _contents_of(file.path, data) if data else _Contents(data, {}, [])
        rows = list(old.rows) if old.is_sorted else sorted(old.rows, key=_order_of)
        for result in results:
            _add_row(rows, _entry_of(result), namesakes, is_derived)
        data = _write_document([row.text for row in rows], **old.others)
        json_files.write(file, data)
        _contents[file.path] = _Contents(data, old.others, rows, is_sorted=True)


def _file_for(path: PathLike, kernel: str) -> Path:
    """A folder has a file for each name."""
    name = re.sub(r"\W", "_", kernel)[:_LONGEST_NAME]
    return Path(path, f"{name}.json") if Path(path).is_dir() else Path(path)


def _add_row(
    rows: list[_Row], entry: dict[str, Any], namesakes: Collection[str], is_derived: bool
) -> None:
    new = _read_entry(json_files.parse(_spell_entry(entry).decode()))  # As a reader will.
    order = _Row(new, entry).order
    start, end = (find(rows, order, key=_order_of) for find in (bisect.bisect_left, bisect.bisect))
    kept = []
    for row in rows[start:end]:
        is_own = row.result.function in ("", new.function) and row.result.source not in namesakes
        is_sibling = is_derived and row.result.source == new.source and row.result.key != new.key
        if is_own and row.result.is_for(new) and not is_sibling:
            entry |= {name: value for name, value in row.entry.items() if name not in _TYPES}
            entry["config"] = notes_in(row.result.config) | entry["config"]
        else:
            kept.append(row)
    rows[start:end] = [*kept, _Row(dataclasses.replace(new, config=entry["config"]), entry)]


# ---- The cache: a file for each search ----


def _name_of(call: Result) -> str:
    return _C.entry_name(f"{call.family[:16]}-{call.kernel}", call.key, "json")


def cached_names(call: Result) -> list[str]:
    """Of the call's family, the latest used first."""
    entries = disk_cache.store().list(disk_cache.TUNING, call.family[:16])
    entries.sort(key=lambda entry: entry.last_used, reverse=True)
    return [entry.name for entry in entries[:_MOST_NEIGHBOURS]]


def read_cached(call: Result) -> list[Result]:
    return _read_cached(_name_of(call))


def read_cached_family(call: Result) -> list[Result]:
    return [result for name in cached_names(call) for result in _read_cached(name)]


def _read_cached(name: str) -> list[Result]:
    """A damaged entry holds nothing."""
    try:
        document, results = _read_document(disk_cache.store().read(disk_cache.TUNING, name) or b"")
    except exc.InvalidConfig:
        return []
    return results if document.get("checksum") == digest(document["results"]) else []


def write_cached(result: Result) -> None:
    entries = [_entry_of(result)]
    data = _write_document(map(_spell_entry, entries), checksum=digest(entries))
    disk_cache.store().write(disk_cache.TUNING, _name_of(result), data)


def cache_lock(call: Result) -> contextlib.AbstractContextManager[None]:
    return disk_cache.store().lock(disk_cache.TUNING, _name_of(call)) or contextlib.nullcontext()
