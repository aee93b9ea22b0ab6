"""Takes nested arguments and results apart, and puts them together again."""

from __future__ import annotations

import copy
import dataclasses
import enum
import functools
import numbers
import operator
import sys
import types
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch

from ...language import constexpr

MISSING: Any = object()

# Immutable, and the same whenever they are equal.
_PLAIN = (type(None), int, float, complex, str, bytes, enum.Enum, range, types.EllipsisType)
_PLAIN_IN_TORCH = (torch.dtype, torch.device, torch.layout, torch.memory_format)
_WITH_PARTS = (tuple, functools.partial, types.FunctionType, types.MethodType)
MAX_DEPTH = 16  # A closure may hold itself.

# The attributes of these packages' modules are taken to stay as they are.
STEADY_PACKAGES = ("torch", "torch_tile", "math", "operator", "itertools", "functools")
# No code of these is the user's.
LIBRARIES = frozenset({"torch", "torch_tile", *sys.stdlib_module_names})

# During a trace: is given, by their ids, the functions, cells and records that are made as copies.
copies: ContextVar[dict[int, Any] | None] = ContextVar("copies", default=None)


class Parts(NamedTuple):
    kind: Any
    items: Sequence[Any]
    rebuild: Callable[[list[Any]], Any]


class Identity:
    """A key that holds an object and is equal only for that very object."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and other.value is self.value


class _WeakIdentity:
    """The same, but it lets the object go, and is then equal to no other key."""

    def __init__(self, value: object) -> None:
        self._reference, self._id = weakref.ref(value), id(value)

    def __hash__(self) -> int:
        return self._id

    def __eq__(self, other: object) -> bool:
        value = self._reference()
        return (
            isinstance(other, _WeakIdentity) and value is not None and value is other._reference()
        )


def is_plain(value: object) -> bool:
    return isinstance(value, _PLAIN + _PLAIN_IN_TORCH)


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def is_from_package(value: object, *packages: str) -> bool:
    return package_of(getattr(value, "__module__", None)) in packages


def cell_value(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def container_parts(value: Any) -> Parts | None:
    kind = type(value)
    if isinstance(value, tuple) and hasattr(kind, "_make"):
        return Parts(kind, value, functools.partial(tuple.__new__, kind))
    if isinstance(value, tuple):
        return Parts(kind, value, functools.partial(_make_tuple, kind))
    if kind in (list, set, frozenset):
        return Parts(kind, list(value), kind)
    if kind is dict:
        names = tuple(value)
        return Parts(names, list(value.values()), lambda new: dict(zip(names, new, strict=True)))
    if dataclasses.is_dataclass(kind):
        names = attributes_of(value)
        items = [getattr(value, name) for name in names]
        return Parts((kind, names), items, functools.partial(_with_fields, value, names))
    return None


def attributes_of(instance: Any) -> tuple[str, ...]:
    """Of a dataclass: the fields that are set, and whatever else it holds."""
    fields = [each.name for each in dataclasses.fields(instance) if hasattr(instance, each.name)]
    return tuple(dict.fromkeys([*fields, *getattr(instance, "__dict__", ())]))


def codes_in(code: types.CodeType) -> list[types.CodeType]:
    """Itself, and that of each function inside it."""
    codes = [code]
    for each in codes:
        codes += [inner for inner in each.co_consts if isinstance(inner, types.CodeType)]
    return codes


def names_in(code: types.CodeType) -> set[str]:
    """The globals and attributes that it, or a function inside it, names."""
    return {name for each in codes_in(code) for name in each.co_names}


def parts_of(value: Any, *, opens_methods: bool = False) -> Parts | None:
    """Of a container, or what a function captures."""
    if opens_methods and isinstance(value, types.MethodType):
        return Parts(type(value), [value.__func__, value.__self__], lambda new: type(value)(*new))
    if isinstance(value, functools.partial):
        items = [value.func, value.args, value.keywords]
        return Parts(type(value), items, lambda new: functools.partial(new[0], *new[1], **new[2]))
    if not isinstance(value, types.FunctionType):
        return container_parts(value)
    if is_from_package(value, "torch", "torch_tile"):
        return None
    items = [value.__defaults__, value.__kwdefaults__, *map(cell_value, value.__closure__ or ())]
    kind = (Identity(value.__code__), Identity(value.__globals__))
    return Parts(kind, items, lambda new: copy_function(value, value.__globals__, new))


def make_function(code: Any, scope: dict[str, Any], captured: list[Any], name: Any = None) -> Any:
    """`captured` holds the defaults, the keyword defaults and then the closure's values."""
    cells = (types.CellType() if x is MISSING else types.CellType(x) for x in captured[2:])
    made = types.FunctionType(code, scope, name, captured[0], tuple(map(_as_copy, cells)))
    made.__kwdefaults__ = captured[1]
    return _as_copy(made)


def copy_function(function: Any, scope: dict[str, Any], captured: list[Any]) -> Any:
    return make_function(function.__code__, scope, captured, function.__name__)


def key_of(value: Any, leaves: list[Any], is_constant: bool = False, depth: int = 0) -> Any:
    """All that selects code. Tensors and numbers go to `leaves`, and leave only their kind."""
    if isinstance(value, constexpr):
        return constexpr, key_of(value.value, leaves, True, depth)
    if _is_leaf(value, is_constant):
        leaves.append(value)
        return torch.Tensor if isinstance(value, torch.Tensor) else type(value)
    kind: Any = type(value)
    parts = parts_of(value) if depth < MAX_DEPTH and not atom_key_for(kind) else None
    if parts is None:
        return weak_fingerprint(value, depth)
    return parts.kind, *(key_of(item, leaves, is_constant, depth + 1) for item in parts.items)


def leaves_of(value: Any) -> list[Any]:
    leaves: list[Any] = []
    key_of(value, leaves)
    return leaves


def tensors_of(value: Any) -> list[torch.Tensor]:
    return list(filter(torch.is_tensor, leaves_of(value)))


def replace_leaves(
    value: Any, replace: Callable[[Any], Any], is_constant: bool = False, depth: int = 0
) -> Any:
    """Visits the leaves in the order of `key_of`, and unwraps each constexpr.

    What holds no change is kept, not copied.
    """
    if isinstance(value, constexpr):
        return replace_leaves(value.value, replace, True, depth)
    if _is_leaf(value, is_constant):
        return replace(value)
    parts = parts_of(value) if depth < MAX_DEPTH else None
    if parts is None:
        return value
    items = [replace_leaves(item, replace, is_constant, depth + 1) for item in parts.items]
    return value if same_items(items, parts.items) else parts.rebuild(items)


def unwrapped(value: Any) -> Any:
    """With each tensor as a plan gets it. The wrappers of `torch.func` have no address."""
    if not torch._C._are_functorch_transforms_active():
        return value
    return replace_leaves(value, lambda x: torch.func.debug_unwrap(x) if torch.is_tensor(x) else x)


def map_items(value: Any, change: Callable[[Any], Any]) -> Any:
    """Copies nested containers, with `change` applied to everything else."""
    parts = container_parts(value)
    if parts is None:
        return change(value)
    return parts.rebuild([map_items(item, change) for item in parts.items])


def find_items(value: Any, kinds: Any, depth: int = 0) -> list[Any]:
    """What nested containers hold of these types, in order."""
    parts = container_parts(value) if depth < MAX_DEPTH else None
    if parts is None:
        return [value] if isinstance(value, kinds) else []
    return [found for item in parts.items for found in find_items(item, kinds, depth + 1)]


def same_items(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))


def fingerprint(value: Any, depth: int = 0) -> Hashable:
    """Plain values and containers by content, and all else by identity."""
    parts = container_parts(value) if depth < MAX_DEPTH else None
    if parts is not None:
        return parts.kind, *(fingerprint(item, depth + 1) for item in parts.items)
    if isinstance(value, types.MethodType):
        return Identity(value.__func__), Identity(value.__self__)
    return _atom_key(value)


def weak_fingerprint(value: Any, depth: int = 0) -> Hashable:
    """For what a caller owns, and so must stay free to die. Functions too go by content."""
    kind: Any = type(value)
    if (atom_key := atom_key_for(kind)) is not None:
        return atom_key(value)
    parts = parts_of(value, opens_methods=True) if depth < MAX_DEPTH else None
    if parts is None:
        return Identity(value)
    return parts.kind, *(weak_fingerprint(item, depth + 1) for item in parts.items)


@functools.lru_cache(maxsize=256)
def atom_key_for(kind: Any) -> Callable[[Any], Hashable] | None:
    """What makes the weak fingerprint of an instance. None if that may have parts."""
    if (
        issubclass(kind, _WITH_PARTS)
        or kind in (list, set, frozenset, dict)
        or dataclasses.is_dataclass(kind)
    ):
        return None
    if issubclass(kind, _PLAIN + _PLAIN_IN_TORCH):
        return _atom_key
    if kind.__weakrefoffset__ and not issubclass(kind, torch.Tensor):  # It would bar swap_tensors.
        return _WeakIdentity
    # Another may take its address. That is harmless if all that code learns of it is read again.
    is_read_again = issubclass(kind, torch.Tensor | types.SimpleNamespace | Mapping) or (
        hasattr(kind, "__slots__") and not issubclass(kind, numbers.Number)
    )
    return (lambda value: (kind, id(value))) if is_read_again else Identity


def _is_leaf(value: object, is_constant: bool) -> bool:
    # A bool has but two values, and its `is True` could not be traced.
    return isinstance(value, torch.Tensor) or (type(value) in (int, float) and not is_constant)


def _atom_key(value: Any) -> Any:
    if not is_plain(value):
        return Identity(value)
    # The text tells 0.0 from -0.0, makes NaN equal itself, and shows what a subclass adds.
    return type(value), repr(value) if isinstance(value, int | float) else value


def _make_tuple(kind: type, items: list[Any]) -> Any:
    if kind is torch.Size and not all(type(item) is int for item in items):
        return tuple(items)
    return kind(items)


def _with_fields(value: object, names: tuple[str, ...], items: list[Any]) -> Any:
    made = copy.copy(value)
    for name, item in zip(names, items, strict=True):
        object.__setattr__(made, name, item)
    return _as_copy(made)


def _as_copy(value: Any) -> Any:
    if (known := copies.get()) is not None:
        known[id(value)] = value
    return value
