"""Subscripts: those of host tensors reach memory, and those of device values add dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ... import _C, exc
from ...language import StackTensor
from ..semantics.definitions.selections import Selection
from ..semantics.definitions.subscripts import step_of
from ..semantics.rules import is_whole, spread_subscript, unknown_length_error
from ..symbolic.overlap import check_no_overlap
from ..symbolic.values import HostScalar, HostTensor, same_value
from . import lineage
from .emitter import Emitter
from .values import (
    PACKED_DTYPES,
    DeviceValue,
    Interval,
    Packed,
    Tile,
    describe,
    equals,
    ir_dtype,
    is_number,
)


class Counter(DeviceValue):
    """The index of a scalar loop, or the `.begin` of a tile: it lies within `interval`."""

    def __init__(self, operand: _C.Operand, interval: Interval) -> None:
        super().__init__(operand)
        self.interval = interval


def load(emit: Emitter, tensor: Any, index: Any, mask: Any = None) -> DeviceValue | Packed:
    source, subscript = _access(emit, tensor, index, is_masked=mask is not None)
    value = DeviceValue(emit.tracer.load(source, subscript, _mask(emit, mask)))
    return Packed(value, tensor.dtype) if tensor.dtype in PACKED_DTYPES else value


def store(emit: Emitter, tensor: Any, index: Any, value: Any, mask: Any = None) -> None:
    if isinstance(tensor, DeviceValue):
        raise exc.DeviceTensorSubscriptAssignmentNotAllowed(
            "hl.store writes to a host tensor. To change a device value, assign to its subscript."
        )
    if isinstance(value, HostTensor) and value.ndim:
        value = load(emit, value, ...)
    target, subscript = _access(emit, tensor, index, is_masked=mask is not None, writes=True)
    if isinstance(tensor, HostTensor) and not _is_allocation(tensor):
        check_no_overlap(tensor.shape, tensor.stride(), f"`{emit.name_of(tensor)}`")
    if tensor.dtype in PACKED_DTYPES:
        if not isinstance(value, Packed) or value.dtype != tensor.dtype:
            raise exc.TypeInferenceError(f"Nothing converts to {tensor.dtype}; store its bytes.")
        value = value.bytes
    emit.tracer.store(target, subscript, emit.operand(value), _mask(emit, mask))


def atomic(
    emit: Emitter, combine: str, tensor: Any, index: Any, operands: Sequence[Any], sem: str
) -> DeviceValue:
    if isinstance(tensor, DeviceValue):
        raise exc.AtomicOnDeviceTensor("The target of an atomic must be a host tensor.")
    target, subscript = _access(emit, tensor, index, writes=True)
    ir_dtype(tensor.dtype)  # Refuses a packed one.
    value = emit.operand(operands[-1])
    expected = emit.operand(operands[0]) if combine == "cas" else None
    return DeviceValue(emit.tracer.atomic(target, subscript, value, combine, sem, expected))


def with_new_dims(emit: Emitter, value: DeviceValue, index: Any) -> DeviceValue:
    """For a subscript that moves no lanes."""
    operand = value.operand
    for position, entry in enumerate(spread_subscript(entries_of(index), value.ndim)):
        if entry is None:
            operand = emit.tracer.unsqueeze(operand, position)
    result = DeviceValue(operand)
    result.bound, result.storage = value.bound, value.storage.through(step_of(index))
    return result


def slice_of_value(emit: Emitter, entry: slice, dim: _C.Dim) -> tuple[DeviceValue, bool] | None:
    """As `_slice`, along an axis of a device value. None if it takes all of that."""
    if is_whole(entry):
        return None
    positions, is_inside = _slice(emit, entry, emit.size_of(dim), False)
    length = emit.size_of(positions.dims[0])
    if type(length) is int:  # Unlike a `:` axis, this one is not offered to the config to roll.
        own = emit.tracer.broadcast_to(positions.operand, [emit.tracer.axis_of_length(length)])
        positions = lineage.inherit("expand", [positions], DeviceValue(own))
    return positions, is_inside


def _is_allocation(tensor: HostTensor) -> bool:
    return tensor.leaf is None and tensor.base is None


def _mask(emit: Emitter, mask: Any) -> _C.Operand | None:
    return None if mask is None else emit.operand(mask)


def entries_of(index: Any) -> list[Any]:
    """Spreads tuples of tiles."""
    entries: list[Any] = []
    for entry in index if isinstance(index, tuple) else [index]:
        are_tiles = isinstance(entry, tuple | list) and all(isinstance(t, Tile) for t in entry)
        entries += entry if are_tiles else [entry]
    return entries


def _access(
    emit: Emitter, tensor: Any, index: Any, *, is_masked: bool = False, writes: bool = False
) -> tuple[_C.Operand, list[_C.Index]]:
    """The tracer's tensor and subscript."""
    if isinstance(tensor, StackTensor):
        like: Any = tensor.tensor_like
        addresses = _C.Index(emit.operand(tensor.dev_ptrs), _C.IndexKind.address, False)
        return emit.all_memory(like), [addresses, *_resolve(emit, like, index, is_masked, writes)]
    if not isinstance(tensor, HostTensor):
        raise exc.InvalidAPIUsage(f"A host tensor is needed here, not {describe(tensor)}.")
    subscript = _resolve(emit, tensor, index, is_masked, writes)
    return emit.tensor(tensor), subscript


def _resolve(
    emit: Emitter, tensor: HostTensor, index: Any, is_masked: bool, writes: bool
) -> list[_C.Index]:
    name = emit.name_of(tensor)
    entries = spread_subscript(entries_of(index), tensor.ndim, lambda: f"`{name}`")
    for dim, size in enumerate(tensor.shape):
        emit.spell(size, f"{name}.size({dim})")
    sizes = iter(tensor.shape)
    return [
        _C.Index(None, _C.IndexKind.plain, False)
        if entry is None
        else _index(emit, entry, next(sizes), is_masked, writes)
        for entry in entries
    ]


def _index(emit: Emitter, entry: Any, size: Any, is_masked: bool, writes: bool) -> _C.Index:
    kind = _C.IndexKind.range if isinstance(entry, Tile | slice) else _C.IndexKind.plain
    if isinstance(entry, Tile):
        emit.suggest_extent(entry.dim, size, is_guess=True)
        value, is_inside = emit.lanes(entry.dim, entry.begin), _is_inside(entry.interval, size)
    elif isinstance(entry, slice):
        value, is_inside = _slice(emit, entry, size, is_masked)
        emit.tracer.note_sliced(value.dims[0])
        kind = kind if is_inside else _C.IndexKind.slice
    elif is_number(entry) or isinstance(entry, HostTensor):
        value = _from_front(emit, entry, size)
        if isinstance(value, int | HostScalar) and value is not entry and value < 0:
            value = entry  # For the error to name it as it was written.
        is_inside = isinstance(entry, Counter) and _is_inside(entry.interval, size)
    elif isinstance(entry, Selection):
        entry.refuse()
    else:
        raise exc.InvalidIndexingType(f"An index cannot be {describe(entry)}.")
    # Asking whether a size is 1 costs a guard, so it is asked only where the answer matters.
    may_broadcast = isinstance(value, DeviceValue) and not (writes or is_inside)
    return _C.Index(emit.operand(value), kind, may_broadcast and same_value(size, 1))


def _is_inside(interval: Interval, size: Any) -> bool:
    """Whether the range lies within `[0, size)`, as far as that is known with no guard."""
    if not (equals(interval.begin, 0) and isinstance(interval.step, int) and interval.step > 0):
        return False
    if isinstance(interval.end, HostScalar) and isinstance(size, HostScalar):
        return bool(interval.end.key == size.key)
    return isinstance(interval.end, int) and isinstance(size, int) and interval.end <= size


def _from_front(emit: Emitter, index: Any, size: Any) -> Any:
    is_host_int = isinstance(index, int) or (isinstance(index, HostScalar) and index.kind is int)
    if not is_host_int or index >= 0:
        return index
    return emit.pointwise("add", size, index) if isinstance(size, DeviceValue) else index + size


def _slice(emit: Emitter, entry: slice, size: Any, is_masked: bool) -> tuple[DeviceValue, bool]:
    """Its indices, and whether they are known to lie inside the dimension."""
    if is_whole(entry):
        return emit.lanes(emit.whole_axis(size), 0), True
    begin = 0 if entry.start is None else _from_front(emit, entry.start, size)
    end = size if entry.stop is None else _from_front(emit, entry.stop, size)
    for bound in (begin, end):
        if not is_number(bound) or isinstance(bound, float):
            raise exc.InvalidIndexingType(f"A slice cannot end at {describe(bound)}.")
    is_host = not any(isinstance(x, DeviceValue) for x in (begin, end, size))
    is_clipped = is_host and not is_masked  # A mask has the shape of the slice as it is written.
    if is_clipped:
        begin, end = (0 if begin < 0 else begin), (size if end > size else end)
    step = 1 if entry.step is None else entry.step
    if isinstance(step, DeviceValue) or step < 1:
        raise exc.InvalidIndexingType(
            "The step of a slice must be positive, and known to the host."
        )
    is_dense = bool(step == 1)
    dim = emit.axis_between(begin, end) if is_dense else emit.axis_of_steps(begin, end, step)
    if dim is None:
        raise unknown_length_error()
    if is_dense:
        return emit.lanes(dim, begin), is_clipped
    return emit.pointwise("add", emit.pointwise("mul", emit.lanes(dim, 0), step), begin), is_clipped
