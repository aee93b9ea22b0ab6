"""Hands PyTorch's tensors and operators to the C++ tracer, which builds a call's program."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from ... import _C
from ..._base.tensors import unwrapped_tensor
from .guards import PythonGuards
from .scalar import HostScalar, Int, Number, wrapped
from .values import HostTensor

_STORAGE_SPACING = 1 << 48
_ATTRIBUTES = {int: "integer", bool: "boolean", list: "integers"}

# Whether an input may vary, given its number, its value and whether it is a scalar argument.
VaryingRule = Callable[[int, Number, bool], bool]


class NumberOperand(NamedTuple):
    value: HostScalar | Number
    dtype: torch.dtype


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def stand_in_address(tensor: torch.Tensor, storages: dict[int, int]) -> int:
    """One that keeps its alignment, and its overlap with the others that `storages` has seen."""
    storage = tensor.untyped_storage()
    start = storages.setdefault(storage._cdata, len(storages) + 1) * _STORAGE_SPACING
    start += 0 if storage.device.type == "meta" else storage.data_ptr() % 64
    return start + int(tensor.storage_offset()) * tensor.dtype.itemsize


class Recorder:
    def __init__(
        self,
        tracer: _C.HostTracer,
        python_guards: PythonGuards,
        may_vary: VaryingRule,
        device: torch.device,
    ) -> None:
        self.device = device  # The kernel's.
        self.is_detaching = False  # Under `torch.no_grad()`.
        self.tracer = tracer
        self.python_guards = python_guards
        self.has_computation = False
        self.tensor_leaves: list[int] = []  # The place of each tensor among the arguments.
        self._may_vary = may_vary
        self._leaves = itertools.count()
        self._inputs = itertools.count()
        self._storages: dict[int, int] = {}

    @contextlib.contextmanager
    def no_grad(self) -> Iterator[None]:
        before, self.is_detaching = self.is_detaching, True
        try:
            yield
        finally:
            self.is_detaching = before

    def operand(self, value: Any) -> Any:
        """A traced value as a step of the program takes it."""
        if not isinstance(value, HostTensor):
            return value
        return value.traced.detach() if self.is_detaching else value.traced

    def add_number(self, value: Number, *, is_size: bool = False) -> Any:
        next(self._leaves)
        if type(value) is int and not -(2**63) <= value < 2**63:
            raise _C.Untraceable("an integer passes 64 bits")
        may_vary = self._may_vary(next(self._inputs), value, True)
        if may_vary and is_size:
            return wrapped(self.tracer.add_size(int(value)))
        return wrapped(self.tracer.add_number(value, may_vary))

    def add_tensor(self, x: torch.Tensor) -> HostTensor:
        if x._is_zerotensor():  # It has no memory, and the dispatcher passes this instead.
            x = torch.zeros([], dtype=x.dtype, device=x.device).expand(x.shape)
        held = unwrapped_tensor(x)
        is_meta = x.device.type == "meta"
        address = stand_in_address(held, self._storages) if is_meta else held.data_ptr()
        return self.add_layout(x.dtype, x.device, address, [*x.shape, *x.stride()])

    def add_layout(
        self, dtype: torch.dtype, device: torch.device, address: int, geometry: list[int]
    ) -> HostTensor:
        """A tensor argument, whose `geometry` is its sizes and then its strides."""
        varying = [self._may_vary(next(self._inputs), each, False) for each in geometry]
        made = self.tracer.add_tensor(dtype_name(dtype), str(device), address, geometry, varying)
        self.tensor_leaves.append(next(self._leaves))
        return HostTensor(self, made, device, self.tensor_leaves[-1])

    def allocate(
        self, sizes: Sequence[Int], dtype: torch.dtype, device: torch.device, like: _C.View | None
    ) -> HostTensor:
        made = self.tracer.allocate(sizes, dtype_name(dtype), str(device), like)
        return HostTensor(self, made, device)

    def call(self, operator: Any, *operands: Any) -> None:
        """`operator` is an overload of ATen that writes into an operand."""
        schema = operator._schema
        described = [_operand(*each) for each in zip(schema.arguments, operands, strict=True)]
        self.tracer.call(schema.name, schema.overload_name, described)


def traced_values(values: Sequence[Any]) -> list[Any]:
    return [x.traced if isinstance(x, HostTensor) else x for x in values]


def _operand(parameter: Any, value: Any) -> tuple[Any, dict[str, Any]]:
    """The value and the attributes of an `operand` op."""
    said = {
        "keyword": parameter.kwarg_only and parameter.name,
        "optional": int(isinstance(parameter.type, torch.OptionalType)),
        "written": int(parameter.is_write),
    }
    attributes = {name: each for name, each in said.items() if each}
    if isinstance(value, NumberOperand):
        return value.value, attributes | {"dtype": dtype_name(value.dtype)}
    if isinstance(value, torch.dtype):
        attributes["dtype"] = dtype_name(value)
    elif type(value) in _ATTRIBUTES:
        attributes[_ATTRIBUTES[type(value)]] = int(value) if type(value) is bool else value
    return value.recorder.operand(value) if isinstance(value, HostTensor) else None, attributes
