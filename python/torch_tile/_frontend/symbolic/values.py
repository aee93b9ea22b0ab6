"""What host code computes with while it is traced."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch

from ... import _C
from ..._C import Untraceable
from .scalar import HostScalar, hint_of, same_value, wrapped

if TYPE_CHECKING:
    from .recorder import Recorder

__all__ = ["HostScalar", "HostTensor", "Size", "call_rule", "rule", "same_value"]

# What each tensor method or torch function of this name does to traced values.
RULES: dict[str, Callable[..., Any]] = {}


def rule(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        RULES.update(dict.fromkeys(names or [function.__name__], function))
        return function

    return register


def call_rule(name: str, *arguments: Any, **keywords: Any) -> Any:
    """A rule refuses by raising anything. Host code then runs in Python, with its own errors."""
    if name not in RULES:
        raise Untraceable(f"`{name}` is not traced")
    try:
        return RULES[name](*arguments, **keywords)
    except Exception as error:
        raise Untraceable(f"this use of `{name}` is not traced ({error!r})") from error


class Size(tuple[Any, ...]):
    """A torch.Size that may hold HostScalars."""

    def numel(self) -> Any:
        return math.prod(self)

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return Size(item) if isinstance(index, slice) else item


class HostTensor:
    """A strided view of a buffer. Sizes and strides are plain ints where they are known."""

    layout = torch.strided

    def __init__(
        self, recorder: Recorder, traced: _C.View, device: torch.device, leaf: int | None = None
    ) -> None:
        self.recorder = recorder
        self.traced = traced
        self.dtype: torch.dtype = getattr(torch, traced.dtype)
        self.device = device
        self.ndim = traced.rank
        self.leaf = leaf  # Of its buffer, if that is an argument: its place in the call.
        self.base: HostTensor | None = None  # Its buffer, if this is a view.

    @property
    def name(self) -> str:
        return self.traced.name

    @property
    def shape(self) -> Size:
        return Size(map(wrapped, self.traced.shape()))

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def stride(self, dim: int | None = None) -> Any:
        strides = tuple(map(wrapped, self.traced.stride()))
        return strides if dim is None else strides[dim]

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> Any:
        return self.shape.numel()

    def element_size(self) -> int:
        return self.dtype.itemsize

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def viewed(self, traced: _C.View) -> HostTensor:
        traced = traced.detach() if self.recorder.is_detaching else traced
        view = HostTensor(self.recorder, traced, self.device, self.leaf)
        view.base = self if self.base is None else self.base
        return view

    def __getattr__(self, name: str) -> Any:
        if name not in RULES:
            if hasattr(torch.Tensor, name) and not name.startswith("_"):
                raise Untraceable(f"Tensor.{name} is not traced")
            raise AttributeError(f"'Tensor' object has no attribute '{name}'")
        if callable(getattr(torch.Tensor, name)):
            return functools.partial(call_rule, name, self)
        return call_rule(name, self)

    def __len__(self) -> int:
        return int(self.shape[0])

    def __iter__(self) -> Iterator[HostTensor]:
        return (RULES["select"](self, 0, i) for i in range(len(self)))

    def __bool__(self) -> bool:
        raise Untraceable("a branch depends on a tensor's contents")

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"HostTensor({self.name}, {list(map(hint_of, self.shape))}, {self.dtype})"


def _add_operator(name: str) -> None:
    setattr(HostTensor, name, lambda *arguments: call_rule(name, *arguments))


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
    for _prefix in ("", "r", "i"):
        _add_operator(f"__{_prefix}{_name}__")
for _name in ("getitem", "setitem", "neg", "invert", "eq", "ne", "lt", "le", "gt", "ge"):
    _add_operator(f"__{_name}__")
