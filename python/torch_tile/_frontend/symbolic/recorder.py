"""Collects the inputs, guards and steps of one trace, and writes them out as a plan."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from ... import _C, exc
from .expressions import Expressions, Generality, Number, Untraceable
from .guards import PythonGuards
from .scalar import HostScalar, Int, from_slot, hint_of, slot_of
from .values import Buffer, HostTensor

_STORAGE_SPACING = 1 << 48

# Whether an input may vary, given its number, its value and whether it is a scalar argument.
VaryingRule = Callable[[int, Number, bool], bool]


class NumberOperand(NamedTuple):
    value: HostScalar | Number
    dtype: torch.dtype


class Call(NamedTuple):
    operator: Any  # An overload of ATen that writes into an operand.
    operands: Sequence[Any]


class Launch(NamedTuple):
    function: _C.Function
    arguments: Sequence[HostTensor | HostScalar]


def dtype_code(dtype: torch.dtype) -> int:
    code: int | None = _C.dtype_code(str(dtype).removeprefix("torch."))
    if code is None:
        raise exc.BackendUnsupported(f"Tensors of {dtype} are not supported.")
    return code


def device_code(device: torch.device) -> tuple[int, int]:
    code: tuple[int, int] = _C.device_code(str(device))
    return code


def stand_in_address(tensor: torch.Tensor, storages: dict[int, int]) -> int:
    """One that keeps its alignment, and its overlap with the others that `storages` has seen."""
    storage = tensor.untyped_storage()
    start = storages.setdefault(storage._cdata, len(storages) + 1) * _STORAGE_SPACING
    start += 0 if storage.device.type == "meta" else storage.data_ptr() % 64
    return start + int(tensor.storage_offset()) * tensor.dtype.itemsize


class Recorder:
    def __init__(
        self,
        python_guards: PythonGuards,
        may_vary: VaryingRule,
        alias_groups: dict[int, int],
        generality: Generality,
    ) -> None:
        self.graph = Expressions(generality)
        self.python_guards = python_guards
        self.arguments: list[Buffer] = []
        self.allocations: list[Buffer] = []
        self.steps: list[Buffer | Call | Launch] = []
        self.has_computation = False
        self._may_vary = may_vary
        self._alias_groups = alias_groups  # From leaf to group, for arguments that overlap.
        self._leaves = itertools.count()
        self._groups: dict[object, int] = {}
        self._storages: dict[int, int] = {}

    def add_number(self, value: Number) -> Any:
        next(self._leaves)
        return self._input(value, is_argument=True)

    def add_tensor(self, tensor: torch.Tensor) -> HostTensor:
        """The inputs are those of Invocation::add_tensor, in its order."""
        leaf = next(self._leaves)
        if tensor._is_zerotensor():  # It has no memory, and the dispatcher passes this instead.
            tensor = torch.zeros([], dtype=tensor.dtype, device=tensor.device).expand(tensor.shape)
        for value in (tensor.ndim, dtype_code(tensor.dtype), *device_code(tensor.device)):
            self.graph.specialize(self.graph.input(value))
        address = from_slot(self.graph, self.graph.input(self._address_of(tensor)))
        sizes = [self._input(size) for size in tensor.shape]
        strides = [self._input(stride) for stride in tensor.stride()]
        strides = [1 if stride == 1 else stride for stride in strides]
        group = self._group(self._alias_groups.get(leaf, leaf))
        buffer = Buffer(self, tensor.device, group, address, leaf)
        buffer.whole = HostTensor(buffer, tensor.dtype, sizes, strides)
        self.arguments.append(buffer)
        return buffer.whole

    def allocate(
        self, sizes: Sequence[Int], strides: Sequence[Int], dtype: torch.dtype, device: torch.device
    ) -> HostTensor:
        buffer = Buffer(self, device, self._group(object()))
        buffer.whole = HostTensor(buffer, dtype, sizes, strides)
        self.allocations.append(buffer)
        self.steps.append(buffer)
        return buffer.whole

    def call(self, operator: Any, *operands: Any) -> None:
        for operand in operands:
            if isinstance(operand, HostTensor):
                require_real_view(operand)
        self.steps.append(Call(operator, operands))

    def find_aliases(self) -> dict[int, int]:
        """Guards which arguments overlap one that is written, and gives the groups that follow."""
        groups = {buffer.leaf: buffer.leaf for buffer in self.arguments}
        for a, b in itertools.combinations(self.arguments, 2):
            matters = (a.is_written or b.is_written) and a.device == b.device
            if matters and _overlap(a, b):
                low, high = sorted((groups[a.leaf], groups[b.leaf]))  # type: ignore[type-var]
                groups = {leaf: low if group == high else group for leaf, group in groups.items()}
        return {leaf: group for leaf, group in groups.items() if leaf != group}  # type: ignore[misc]

    def _address_of(self, tensor: torch.Tensor) -> int:
        is_meta = tensor.device.type == "meta"
        return stand_in_address(tensor, self._storages) if is_meta else tensor.data_ptr()

    def _group(self, owner: object) -> int:
        return self._groups.setdefault(owner, len(self._groups))

    def _input(self, value: Number, *, is_argument: bool = False) -> Any:
        may_vary = self._may_vary(self.graph.input_count, value, is_argument)
        slot = self.graph.input(value, is_argument=is_argument)
        return from_slot(self.graph, slot) if may_vary else self.graph.specialize(slot)


def require_real_view(tensor: HostTensor) -> None:
    """For a tensor that the plan must hand to PyTorch."""
    if tensor.dtype != tensor.buffer.whole.dtype:
        raise Untraceable("a view with another dtype is used outside the device loops")


def _overlap(a: Buffer, b: Buffer) -> bool:
    def end(buffer: Buffer) -> Any:
        return buffer.address + (buffer.whole.last_offset() + 1) * buffer.whole.dtype.itemsize

    return bool((a.address < end(b)) & (b.address < end(a)))


class PlanWriter:
    """Copies into a plan only the arithmetic that it uses."""

    def __init__(self, recorder: Recorder, tag: int) -> None:
        self._recorder = recorder
        self._graph = recorder.graph
        self._slots: dict[int, int] = {}
        self._buffers = [*recorder.arguments, *recorder.allocations]
        self.plan = _C.Plan(tag, self._graph.input_count)

    def write_guards(self) -> None:
        for slot, constant in self._graph.guards.items():
            step, value = self._graph.steps[slot], self._graph.hints[constant]
            if step.op == "param":
                self.plan.guard_input(int(step.immediate), value)
            else:
                self.plan.guard(self._copy(slot), value)

    def write_steps(self, executables: Iterator[_C.Executable], results: list[HostTensor]) -> None:
        for step in self._recorder.steps:
            if isinstance(step, Buffer):
                geometry, dtype = self._geometry(step.whole), dtype_code(step.whole.dtype)
                self.plan.allocate(geometry, dtype, *device_code(step.device))
            elif isinstance(step, Call):
                schema = step.operator._schema
                optional = [isinstance(each.type, torch.OptionalType) for each in schema.arguments]
                operands = list(zip(map(self._operand, step.operands), optional, strict=True))
                self.plan.call(schema.name, schema.overload_name, operands)
            else:
                self.plan.nondeterministic = self.plan.nondeterministic or (
                    _C.describe_nondeterminism(step.function)
                )
                self.plan.launch(next(executables), list(map(self._argument, step.arguments)))
        for result in results:
            self.plan.add_result(self._tensor(result))

    def _copy(self, slot: int) -> int:
        for needed in self._graph.needed_for(slot, self._slots):
            step = self._graph.steps[needed]
            dtype = {bool: "bool", int: "i64", float: "f64"}[step.kind]
            operands = [self._slots[each] for each in step.operands]
            self._slots[needed] = self.plan.add_step(step.op, dtype, operands, step.immediate)
        return self._slots[slot]

    def _slot(self, value: HostScalar | Number) -> int:
        return self._copy(slot_of(self._graph, value))

    def _geometry(self, tensor: HostTensor) -> _C.Geometry:
        sizes, strides = list(map(self._slot, tensor.shape)), list(map(self._slot, tensor.stride()))
        return _C.Geometry(sizes, strides, self._slot(tensor.offset))

    def _tensor(self, tensor: HostTensor) -> _C.PlanTensor:
        view = None if tensor is tensor.buffer.whole else self._geometry(tensor)
        return _C.PlanTensor(self._buffers.index(tensor.buffer), view)

    def _operand(self, value: Any) -> Any:
        if isinstance(value, HostTensor):
            return self._tensor(value)
        if isinstance(value, NumberOperand):
            names = {torch.bool: "bool", torch.int64: "i64", torch.float32: "f32"}
            return _C.PlanNumber(self._slot(value.value), names.get(value.dtype, "f64"))
        if isinstance(value, torch.dtype):
            return dtype_code(value)
        return int(value) if isinstance(value, bool) else hint_of(value)

    def _argument(self, value: HostTensor | HostScalar) -> tuple[int, int]:
        if not isinstance(value, HostTensor):
            return self._slot(value), -1
        return self._slot(value.offset * value.dtype.itemsize), self._buffers.index(value.buffer)
