"""Finds the code that an object's class would run during a trace, where no guard sees it."""

from __future__ import annotations

import dataclasses
import enum
import numbers
import types
from collections.abc import (
    Collection,
    Hashable,
    Iterator,
    MappingView,
    MutableMapping,
    MutableSequence,
    MutableSet,
)
from typing import Any

import torch

from .structure import LIBRARIES, container_parts, is_from_package, is_plain, package_of

_BINARY = "add sub mul truediv floordiv mod divmod pow matmul lshift rshift and or xor"
_OTHERS = (
    "eq ne lt le gt ge abs neg pos invert round floor ceil trunc bool index int float str format "
    "len iter reversed contains getitem"
)
# What operators and builtins call.
SPECIAL_METHODS = frozenset(
    [f"__{side}{name}__" for name in _BINARY.split() for side in ("", "r", "i")]
    + [f"__{name}__" for name in _OTHERS.split()]
)
# Code uses these without their names.
UNNAMED_METHODS = SPECIAL_METHODS | {"__call__", "__getattr__", "__getattribute__", "__missing__"}

# Before Python 3.12, the classes of `make_dataclass` claim to be from `types`.
_LIBRARIES = LIBRARIES - {"types", "__main__"}
_OF_NAMED_TUPLES = ("_asdict", "_field_defaults", "_fields", "_make", "_replace")
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__", "__setattr__")
_MUTABLE = (MutableMapping, MutableSequence, MutableSet, MappingView, torch.nn.Module)


def is_record_class(kind: object) -> bool:
    """Whether it is a dataclass or a class of named tuples."""
    return isinstance(kind, type) and (dataclasses.is_dataclass(kind) or hasattr(kind, "_make"))


def only_stores_fields(kind: Any) -> bool:
    """Whether making a record of this class runs none of the user's code."""
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    factories = {each.default_factory for each in fields}
    return factories <= {dataclasses.MISSING, list, dict, set, tuple} and not any(
        name in _CONSTRUCTORS and _is_users_code(member) for name, member in _definitions(kind)
    )


def own_members(kind: Any) -> set[str]:
    """What the user has given a class whose instances a guard takes for mere data.

    That is its methods, properties and constants, if it is a record, a tuple or a plain value.
    """
    if not is_record_class(kind) and not issubclass(kind, tuple | int | float | str | enum.Enum):
        return set()
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    data = {*(each.name for each in fields), *getattr(kind, "_fields", ()), *_OF_NAMED_TUPLES}
    data |= {*getattr(kind, "__members__", ())}
    return {
        name
        for name, member in _definitions(kind)
        if not name[0] == name[-1] == "_" or (name in UNNAMED_METHODS and _is_users_code(member))
    } - data


def is_opaque_container(value: Any) -> bool:
    """Such as an OrderedDict or a ParameterList, which a guard knows only by its identity."""
    if not isinstance(value, _MUTABLE) or not hasattr(value, "__iter__"):
        return False
    return type(value) not in (list, dict, set) and not is_from_package(type(value), "torch_tile")


def unguarded_method(value: Any, names: Collection[str] = SPECIAL_METHODS) -> str | None:
    """One of these special methods that could answer differently in a later call."""
    kind: Any = type(value)
    is_seen_whole = (
        is_plain(value)
        or isinstance(value, numbers.Number | slice)
        or (is_from_package(kind, "numpy") and isinstance(value, Hashable))  # A scalar.
        or callable(value)
        or is_from_package(kind, "torch", "torch_tile")
        or is_opaque_container(value)
        or container_parts(value) is not None
    )
    if is_seen_whole:
        found = (name for name, member in _definitions(kind) if _is_users_code(member))
    else:
        found = (name for base in kind.__mro__[:-1] for name in vars(base))
    return next((name for name in found if name in names), None)


def _definitions(kind: type) -> Iterator[tuple[str, Any]]:
    for base in kind.__mro__:
        if package_of(base.__module__) not in _LIBRARIES:
            yield from vars(base).items()


def _is_users_code(member: Any) -> bool:
    if isinstance(member, staticmethod | classmethod):
        member = member.__func__
    # `dataclass` and `namedtuple` write their methods as strings.
    is_written = (
        isinstance(member, types.FunctionType) and member.__code__.co_filename != "<string>"
    )
    return is_written and package_of(member.__module__) not in _LIBRARIES
