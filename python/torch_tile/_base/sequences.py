"""For what may be one item or several."""

from __future__ import annotations

from typing import Any


def is_sequence(value: object) -> bool:
    return isinstance(value, list | tuple)


def as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def flattened(value: Any) -> list[Any]:
    """What nested lists and tuples hold."""
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in flattened(item)]
    return [value]


def as_list(value: Any) -> list[Any]:
    """Of a setting or a result, which may be None, one item or several."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
