"""What host code computes with while it is traced."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch

from .expressions import Generality, Untraceable
from .scalar import NARROW_LIMIT, HostScalar, Int, hint_of, same_value, simplest, slot_of

if TYPE_CHECKING:
    from .recorder import Recorder

__all__ = ["Buffer", "HostScalar", "HostTensor", "Size", "call_rule", "rule", "same_value"]

VECTOR_BYTES = 16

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


@dataclass(eq=False)
class Buffer:
    """The memory behind an argument or an allocation. Views share it."""

    recorder: Recorder
    device: torch.device
    alias_group: int
    address: Int = 0  # An allocation is aligned, so it counts as 0.
    leaf: int | None = None  # For an argument, its place among the tensors and numbers of the call.
    is_written: bool = False
    whole: HostTensor = field(init=False)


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
        self,
        buffer: Buffer,
        dtype: torch.dtype,
        sizes: Sequence[Int],
        strides: Sequence[Int],
        offset: Int = 0,
        name: str = "",
    ) -> None:
        self.buffer = buffer
        self.dtype = dtype
        self.offset = offset  # In elements, from the buffer's address.
        self.name = name
        self.is_written = False
        self.is_detached = False  # Whether autograd would not follow it back to its buffer.
        self.device = buffer.device
        self.ndim = len(sizes)
        self._sizes = tuple(map(_without_axis, sizes))
        self._strides = tuple(map(_without_axis, strides))
        self._request_alignment()

    @property
    def shape(self) -> Size:
        return Size(map(simplest, self._sizes))

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def stride(self, dim: int | None = None) -> Any:
        strides = tuple(map(simplest, self._strides))
        return strides if dim is None else strides[dim]

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> Any:
        return self.shape.numel()

    def element_size(self) -> int:
        return self.dtype.itemsize

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def alignment(self) -> int:
        """Guards and returns the bytes that the address is a multiple of."""
        if self.buffer.recorder.graph.generality >= Generality.ANY_ALIGNMENT:
            return self.dtype.itemsize
        address = self.buffer.address + self.offset * self.dtype.itemsize
        return VECTOR_BYTES if address % VECTOR_BYTES == 0 else self.dtype.itemsize

    def last_offset(self) -> Any:
        """Of the farthest element, if there is any."""
        return sum((n - 1) * step for n, step in zip(self.shape, self.stride(), strict=True))

    def is_wide(self) -> bool:
        """Guards and returns whether an offset or an index may pass 2^31."""
        is_wide = self.last_offset() >= NARROW_LIMIT
        for size in self.shape:
            is_wide = is_wide | (size >= NARROW_LIMIT)
        return bool(is_wide)

    def alias_group(self) -> int:
        """The plan guards that tensors of different groups do not overlap if one is written."""
        return self.buffer.alias_group

    def mark_written(self) -> None:
        self.is_written = self.buffer.is_written = True

    def viewed(self, sizes: Sequence[Int], strides: Sequence[Int], skip: Int = 0) -> HostTensor:
        view = HostTensor(self.buffer, self.dtype, sizes, strides, self.offset + skip, self.name)
        view.is_detached = self.is_detached
        return view

    def _request_alignment(self) -> None:
        """Notes the sizes and strides whose divisibility decides the width of an access."""
        graph = self.buffer.recorder.graph
        lanes = max(VECTOR_BYTES // self.dtype.itemsize, 1)
        for size, stride in zip(self._sizes, self._strides, strict=True):
            value = size if hint_of(stride) == 1 else stride
            if isinstance(value, HostScalar):
                slot = slot_of(graph, value)
                graph.vector_lanes[slot] = max(lanes, graph.vector_lanes.get(slot, 1))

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
        return f"HostTensor({self.name}, {list(map(hint_of, self._sizes))}, {self.dtype})"


def _without_axis(value: Int) -> Int:
    return value.hint if isinstance(value, HostScalar) and value.axis else value


def _add_operator(name: str) -> None:
    setattr(HostTensor, name, lambda *arguments: call_rule(name, *arguments))


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
    for _prefix in ("", "r", "i"):
        _add_operator(f"__{_prefix}{_name}__")
for _name in ("getitem", "setitem", "neg", "invert", "eq", "ne", "lt", "le", "gt", "ge"):
    _add_operator(f"__{_name}__")
