"""Reads the subscript of a host tensor into the lanes that it names."""

from __future__ import annotations

import inspect
import itertools
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .. import exc
from .._base import modes
from .._base.sequences import as_tuple
from .._base.tensors import byte_range_of
from .._frontend.objects.devices import device_mismatch
from .._frontend.semantics.rules import spread_subscript, unknown_length_error
from ..language import StackTensor
from .line_up import fit_to
from .tiles import BlockSize, RefTile, RunTimeInt, axis_of_range, needs_the_device
from .values import WHOLE, Axes, Origin, Value, axes_of, broadcast_axes, live_lanes, storage_of


@dataclass
class Part:
    """Neighbouring entries of a subscript, and the dimensions that they give to the result."""

    shape: tuple[int, ...]
    axes: Axes
    # One for each dimension of the tensor that the part indexes. A range holds only live lanes.
    indices: list[int | range | Tensor]
    is_clipped: bool = False  # Whether the lanes past the end of the tensor are turned off.


class Subscript:
    def __init__(self, tensor: Tensor, index: Any, *, is_masked: bool, writes: bool) -> None:
        device = getattr(modes.active(), "_device", tensor.device)
        if tensor.device != device:
            raise device_mismatch(name_of(tensor), tensor.device, device)
        _check_storage(tensor)
        self._writes = writes
        self.tensor = tensor
        self.memory = tensor  # What `as_box` is a view of, and `as_lanes` gives indices into.
        self._parts = list(_read_parts(tensor, _read_entries(tensor, index), is_masked))
        self.shape = [size for part in self._parts for size in part.shape]
        self.axes: Axes = tuple(axis for part in self._parts for axis in part.axes)

    def as_box(self) -> Tensor | None:
        """A view of the live lanes, if they are a box inside the tensor."""
        if any(axis is not None and axis.parents for axis in self.axes):
            return None
        sizes = iter(self.tensor.shape)
        key: list[int | slice | None] = []
        for part in self._parts:
            match part.indices:
                case []:
                    key.append(None)
                case [int(index)] if 0 <= index < next(sizes):
                    key.append(index)
                case [range() as interval] if 0 <= interval.start <= interval.stop <= next(sizes):
                    key.append(slice(interval.start, interval.stop, interval.step))
                case _:
                    return None
        return self.memory[tuple(key)]

    def as_lanes(self, extra_mask: Tensor | None) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Which lanes are live, and for each dimension of the tensor the indices of those lanes."""
        live = torch.ones(self.shape, dtype=torch.bool, device=self.tensor.device)
        if (padding_mask := live_lanes(self.axes)) is not None:
            live &= padding_mask
        if extra_mask is not None:
            live &= fit_to(extra_mask, self.shape, self.axes, "extra_mask")
        lanes = list(self._index_tensors())
        clipped = [part.is_clipped for part in self._parts for _ in part.indices]
        for index, size, is_clipped in zip(lanes, self.tensor.shape, clipped, strict=True):
            if is_clipped:
                live &= index < size
        indices = [index.expand(self.shape)[live].long() for index in lanes]
        origins = [_origin_of(index, part) for part in self._parts for index in part.indices]
        return live, tuple(map(self._checked, itertools.count(), indices, origins))

    def cuts(self) -> dict[int, int]:
        """For each dimension that is a slice past the end of the tensor, its lanes inside."""
        cuts, sizes, dim = {}, iter(self.tensor.shape), len(self.shape)
        dim -= sum(len(part.shape) for part in self._parts)
        for part in self._parts:
            for index, size in zip(part.indices, sizes, strict=False):
                if part.is_clipped and isinstance(index, range) and index and index[-1] >= size:
                    cuts[dim] = len(range(index.start, size, index.step))
            dim += len(part.shape)
        return cuts

    def _index_tensors(self) -> Iterator[Tensor]:
        dims_after = sum(len(part.shape) for part in self._parts)
        for part in self._parts:
            dims_after -= len(part.shape)
            for index in part.indices:
                if isinstance(index, range):
                    index = index.start + index.step * torch.arange(part.shape[0])
                lanes = torch.as_tensor(index).to(self.tensor.device)
                yield lanes.reshape([*lanes.shape, *[1] * dims_after])

    def _checked(self, dim: int, index: Tensor, origin: Origin) -> Tensor:
        size = self.tensor.size(dim)
        if size == 1 and origin == Origin.POSITION and not self._writes:
            return torch.zeros_like(index)
        least = -size if origin == Origin.MEMORY else 0
        outside = index[(index < least) | (index >= size)]
        if outside.numel() > 0:
            raise exc.IndexOutOfBounds(
                f"Index {int(outside[0])} is out of bounds for dimension {dim} of "
                f"{name_of(self.tensor)}, which has shape {list(self.tensor.shape)}."
            )
        return torch.where(index < 0, index + size, index)


class StackSubscript(Subscript):
    """The lanes of a StackTensor, as positions in a `memory` that spans every address."""

    def __init__(self, stack: StackTensor, index: Any, *, is_masked: bool, writes: bool) -> None:
        super().__init__(stack.tensor_like, index, is_masked=is_masked, writes=writes)
        addresses, itemsize = stack.dev_ptrs, stack.dtype.itemsize
        self._addresses = addresses.long().reshape([*addresses.shape, *[1] * len(self.shape)])
        self.shape, self.axes = [*addresses.shape, *self.shape], axes_of(addresses) + self.axes
        # PyTorch takes no storage at address 0, so position 0 is one element further.
        storage = torch._C._construct_storage_from_data_pointer(itemsize, stack.device, 2**57)
        self.memory = self.tensor.new_empty(0).set_(storage)

    def as_box(self) -> None:
        return None

    def as_lanes(self, extra_mask: Tensor | None) -> tuple[Tensor, tuple[Tensor, ...]]:
        live, indices = super().as_lanes(extra_mask)
        addresses, itemsize = self._addresses.expand(self.shape)[live], self.tensor.itemsize
        if ((addresses == 0) | (addresses % itemsize != 0)).any():
            raise exc.DeviceAssertionError(
                "An address of a StackTensor is null, or not aligned to its dtype."
            )
        steps = zip(indices, self.tensor.stride(), strict=True)
        return live, (addresses // itemsize - 1 + sum(index * stride for index, stride in steps),)


def _check_storage(tensor: Tensor) -> None:
    needed, held = byte_range_of(tensor).stop, storage_of(tensor).nbytes()
    if held < needed and tensor.numel() > 0 and not tensor._is_zerotensor():
        raise exc.InvalidAPIUsage(
            f"{name_of(tensor)} needs {needed} bytes, but its storage has {held}: it was freed or "
            "made smaller."
        )


def _origin_of(index: int | range | Tensor, part: Part) -> Origin:
    if isinstance(index, Tensor):
        return index.origin if isinstance(index, Value) else Origin.MEMORY
    is_tile = isinstance(index, range) and not part.is_clipped
    return Origin.POSITION if is_tile or isinstance(index, RunTimeInt) else Origin(0)


def _read_entries(tensor: Tensor, index: Any) -> list[Any]:
    spread = [each for entry in as_tuple(index) for each in as_tuple(entry)]
    return spread_subscript(spread, tensor.ndim, lambda: name_of(tensor))


def _read_parts(tensor: Tensor, entries: list[Any], is_masked: bool) -> Iterator[Part]:
    sizes = iter(tensor.shape)
    for are_neighbours, run in itertools.groupby(entries, lambda x: isinstance(x, Tensor | int)):
        group = [(entry, 1 if entry is None else next(sizes)) for entry in run]
        parts = [_part(entry, size, is_masked) for entry, size in group]
        if are_neighbours and any(len(part.shape) > 1 for part in parts):
            joined = _tensor_part([entry for entry, _ in group if isinstance(entry, Tensor)])
            joined.indices = [part.indices[0] for part in parts]
            parts = [joined]
        yield from parts


def _part(entry: object, size: int, is_masked: bool) -> Part:
    if entry is None:
        return Part((1,), (None,), [])
    if isinstance(entry, RefTile):
        return Part((int(entry.block_size),), (entry.axis,), [range(entry.begin, entry.end)])
    if isinstance(entry, Tensor):
        return _tensor_part([entry])
    if isinstance(entry, slice):
        return slice_part(entry, size, is_masked)
    if isinstance(entry, int) and not isinstance(entry, bool):
        return Part((), (), [entry if isinstance(entry, RunTimeInt) else _position(entry, size)])
    raise exc.InvalidIndexingType(f"A {type(entry).__name__} cannot stand in a subscript.")


def _tensor_part(indices: list[Tensor]) -> Part:
    for index in indices:
        if index.dtype == torch.bool:
            raise exc.DataDependentOutputShapeNotSupported(
                "A bool tensor cannot be a subscript; use torch.where or extra_mask."
            )
        if index.is_floating_point():
            raise exc.InvalidIndexingType(f"An index must be an integer, not {index.dtype}.")
    try:
        shape = torch.broadcast_tensors(*indices)[0].shape
    except RuntimeError as error:
        raise exc.ShapeMismatch(f"The index tensors do not broadcast: {error}") from None
    return Part(tuple(shape), broadcast_axes(shape, indices), list(indices))


def slice_part(entry: slice, size: int, is_masked: bool) -> Part:
    interval = _read_slice(entry, size)
    if entry.start is entry.stop is entry.step is None:
        return Part((size,), (WHOLE if size > 1 else None,), [interval])
    if not is_masked and not _is_run_time(entry.start) and not _is_run_time(entry.stop):
        interval = range(max(interval.start, 0), min(interval.stop, size), interval.step)
    begin = entry.start if isinstance(entry.start, RunTimeInt) else interval.start
    width = axis_of_range(begin, entry.stop) if interval.step == 1 else None
    if width is None or interval.stop - interval.start not in (width, width.count):
        bounds = (entry.start, entry.stop)
        if any(b is None for b in bounds) and any(map(needs_the_device, bounds)):
            raise unknown_length_error()
        return Part((len(interval),), (None,), [interval], is_clipped=True)
    broadcasts = size == 1 and width.axis.is_running
    lanes = range(interval.start, interval.start + width.count)
    return Part((int(width),), (width.axis,), [lanes], is_clipped=not broadcasts)


def _is_run_time(bound: object) -> bool:
    """Whether the compiler learns it only on the device, as it does a tuned tile's block size."""
    if isinstance(bound, BlockSize):
        return bound.axis.is_tuned and not bound.axis.is_registered
    return isinstance(bound, RunTimeInt | Tensor)


def _read_slice(entry: slice, size: int) -> range:
    step = 1 if entry.step is None else operator.index(entry.step)
    if step < 1:
        raise exc.InvalidIndexingType(f"The step of a slice must be positive, not {step}.")
    start = 0 if entry.start is None else _position(entry.start, size)
    return range(start, size if entry.stop is None else _position(entry.stop, size), step)


def _position(index: Any, size: int) -> int:
    position = int(operator.index(index))
    return position + size if not _is_run_time(index) and -size <= position < 0 else position


def name_of(tensor: Tensor) -> str:
    """What the nearest code outside torch_tile and PyTorch calls the tensor."""
    ours = ("torch_tile.language", "torch_tile._", "torch.")
    frame = inspect.currentframe()
    while frame is not None:
        if not frame.f_globals.get("__name__", "").startswith(ours):
            for name, value in [*frame.f_locals.items(), *frame.f_globals.items()]:
                if value is tensor:
                    return f"`{name}`"
        frame = frame.f_back
    return "the tensor"
