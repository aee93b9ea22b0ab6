"""The types of an operator's arguments and results, from annotations or from a parsed schema."""

from __future__ import annotations

import collections.abc
import re
import types
import typing
from typing import Any, NamedTuple

import torch

from .. import _C
from .._base.sequences import is_sequence

_Kind = _C.ParameterKind
_BASES: dict[Any, tuple[str, _Kind]] = {
    torch.Tensor: ("Tensor", _Kind.Tensor),
    int: ("SymInt", _Kind.Number),
    float: ("float", _Kind.Number),
    bool: ("bool", _Kind.Constant),
    str: ("str", _Kind.String),
    torch.dtype: ("ScalarType", _Kind.Constant),
    torch.device: ("Device", _Kind.Constant),
}
_BY_SPELLING = {word: base for base, (word, _) in _BASES.items()} | {"int": int}
_CONTAINERS: dict[Any, type] = {list: list, collections.abc.Sequence: list, tuple: tuple}

# The dispatcher knows a dtype by a number.
DTYPE_CODES = {
    dtype: code
    for name, dtype in vars(torch).items()
    if isinstance(dtype, torch.dtype) and (code := _C.dtype_code(name)) is not None
}


class Type(NamedTuple):
    base: type  # Of a list, that of its items.
    is_optional: bool = False
    container: type | None = None  # Of a list: the class in which the kernel takes it.
    has_optional_items: bool = False
    is_constant: bool = False  # Whether a number selects code.
    is_written: bool = False

    def spell(self, alias: str = "") -> str:
        word = "int" if self.base is int and self.is_constant else _BASES[self.base][0]
        brackets = "?" * self.has_optional_items + "[]" * bool(self.container)
        return (
            word
            + f"({alias}!)" * bool(alias and self.is_written)
            + brackets
            + "?" * self.is_optional
        )

    @property
    def item(self) -> Type:
        return Type(self.base, self.has_optional_items, is_constant=self.is_constant)

    @property
    def native(self) -> _C.SchemaType:
        kind = _BASES[self.base][1]
        kind = _Kind.Constant if self.is_constant and kind == _Kind.Number else kind
        is_list = bool(self.container)
        return _C.SchemaType(
            kind, self.is_optional, self.is_written, is_list, self.has_optional_items
        )


def type_of_hint(hint: Any) -> Type | None:
    """None if no schema has such a type."""
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    choices = set(typing.get_args(hint) if is_union else [hint])
    is_optional, choices = types.NoneType in choices, choices - {types.NoneType}
    if choices == {int, float}:
        return Type(float, is_optional)
    if len(choices) != 1:
        return None
    if (hint := choices.pop()) in _BASES:
        return Type(hint, is_optional)
    if hint is torch.Size:
        return Type(int, is_optional, torch.Size)
    container = _CONTAINERS.get(typing.get_origin(hint))
    items = [type_of_hint(each) for each in typing.get_args(hint) if each is not ...]
    found = [each for each in items if each and not each.container]
    if container is None or len(found) < len(items) or len({x.base for x in found}) != 1:
        return None
    return Type(found[0].base, is_optional, container, any(x.is_optional for x in found))


def type_of_value(value: Any) -> Type | None:
    if is_sequence(value):
        return type_of_hint(types.GenericAlias(tuple, tuple(map(type, value))))
    return type_of_hint(type(value))


def type_of_argument(argument: Any) -> Type:
    """Of one in a schema that PyTorch has parsed."""

    def inside(kind: Any, wrapper: Any) -> tuple[Any, bool]:
        return (kind.getElementType(), True) if isinstance(kind, wrapper) else (kind, False)

    kind, is_optional = inside(argument.real_type, torch.OptionalType)
    kind, is_list = inside(kind, torch.ListType)
    kind, has_optional_items = inside(kind, torch.OptionalType)
    word = {"SymIntType": "SymInt", "ScalarTypeType": "ScalarType"}.get(kind.kind(), str(kind))
    container = list if is_list else None
    form = is_optional, container, has_optional_items
    return Type(_BY_SPELLING[word], *form, is_constant=word == "int", is_written=argument.is_write)


def spell_default(value: Any, kind: Type) -> str | None:
    """None if a schema cannot hold it, as with infinity."""

    def spell(item: Any) -> str:
        if is_sequence(item):
            return f"[{', '.join(map(spell, item))}]"
        if isinstance(item, str | torch.device):
            escaped = re.sub(r'[\0-\37"\\]', lambda found: f"\\{ord(found[0]):03o}", str(item))
            return f'"{escaped}"'
        is_float = kind.base is float and item is not None
        return repr(float(item) if is_float else item).removeprefix("torch.")

    try:
        torch._C.parse_schema(f"operator({kind.spell()} x={spell(value)}) -> ()")
    except (RuntimeError, IndexError):
        return None
    return spell(value)


def default_of(argument: Any, kind: Type) -> Any:
    dtypes = (
        {code: dtype for dtype, code in DTYPE_CODES.items()} if kind.base is torch.dtype else {}
    )
    value = argument.default_value
    return value if is_sequence(value) else dtypes.get(value, value)
