"""Reads and writes the JSON that people edit: configs and tuning results."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
from collections.abc import Iterator
from typing import Any

from .. import exc
from . import files
from .limits import MOST_JSON_BYTES


def read(source: files.PathLike | files.LockedFile) -> bytes:
    most = MOST_JSON_BYTES + 1
    data = source.read(most) if isinstance(source, files.LockedFile) else files.read(source, most)
    if len(data) > MOST_JSON_BYTES:
        raise exc.InvalidConfig(f"It is larger than the limit of {MOST_JSON_BYTES >> 20} MiB.")
    return data


def write(file: files.LockedFile, data: bytes) -> None:
    if len(data) > MOST_JSON_BYTES:
        raise exc.InvalidConfig(
            f"It would be larger than the limit of {MOST_JSON_BYTES >> 20} MiB."
        )
    file.write(data)


@contextlib.contextmanager
def naming(path: files.PathLike) -> Iterator[None]:
    """An error starts with the file's name."""
    try:
        yield
    except exc.InvalidConfig as error:
        raise exc.InvalidConfig(f"{os.fspath(path)}: {error}") from None


def spell(value: Any, indent: int | None = None) -> str:
    """Letters stay as the user typed them. UTF-8 has no lone surrogate, so that is escaped."""
    try:
        text = json.dumps(value, ensure_ascii=False, indent=indent)
    except (TypeError, ValueError, RecursionError) as error:
        raise exc.InvalidConfig(f"JSON cannot hold a value: {error}.") from None
    return text.encode(errors="backslashreplace").decode()


def decode(data: bytes) -> str:
    """Takes UTF-8, or the UTF-16 that PowerShell writes, with or without a byte-order mark."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise exc.InvalidConfig(f"line {line}: This is not UTF-8 text.") from None


def parse(text: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for name, value in pairs:
            if fields.setdefault(name, value) is not value:
                raise exc.InvalidConfig(f"{place_of(name, text)}One object has `{name}` twice.")
        return fields

    try:
        return json.loads(text.removeprefix("\ufeff"), object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise exc.InvalidConfig(f"{place}: This is not valid JSON: {error.msg}.") from None
    except (RecursionError, ValueError) as error:
        raise exc.InvalidConfig(f"This JSON cannot be read: {error}.") from None


def place_of(key: str, text: str) -> str:
    """The start of a message: the lines that hold a key, if they are few enough to help."""
    found = re.finditer(re.escape(json.dumps(key, ensure_ascii=False)) + r"\s*:", text)
    starts = [each.start() for each in itertools.islice(found, 3)]
    lines = sorted({text.count("\n", 0, start) + 1 for start in starts})
    return f"line {' and '.join(map(str, lines))}: " if 0 < len(starts) <= 2 else ""


def check_format(version: Any, newest: int) -> None:
    if type(version) is not int or not 1 <= version <= newest:
        raise exc.InvalidConfig(
            f"It has format {version!r}; this torch-tile reads format {newest}."
        )
