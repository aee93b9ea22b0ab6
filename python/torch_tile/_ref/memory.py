"""Loads, stores and atomics on host tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from .. import exc
from .subscripts import Subscript
from .values import Value, as_tensor, axes_of, make_value

_MEMORY_ORDERS = ("relaxed", "acquire", "release", "acq_rel")
_INT_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def load(tensor: Tensor, index: Any, extra_mask: Tensor | None = None) -> Tensor:
    if isinstance(tensor, Value):
        raise exc.InvalidAPIUsage("hl.load reads a host tensor, and this is a device value.")
    subscript = Subscript(tensor, index)
    result = _bits(tensor).new_zeros(subscript.shape).view(tensor.dtype)
    if extra_mask is None and (box := subscript.as_box()) is not None:
        _corner(_bits(result), box).copy_(_bits(box))
    else:
        live, indices = subscript.as_lanes(extra_mask)
        _bits(result)[live] = _bits(tensor)[indices]
    return make_value(result, subscript.axes)


def store(
    tensor: Tensor, index: Any, value: Tensor | float, extra_mask: Tensor | None = None
) -> None:
    if isinstance(tensor, Value):
        raise exc.DeviceTensorSubscriptAssignmentNotAllowed(
            "A device value is immutable; make a new one with torch.where."
        )
    subscript = Subscript(tensor, index)
    lanes = _operand(subscript, value)
    if extra_mask is None and (box := subscript.as_box()) is not None and 0 not in box.stride():
        box.copy_(_corner(lanes, box))
    else:
        live, indices = subscript.as_lanes(extra_mask)
        _write(tensor, indices, _bits(lanes)[live].view(tensor.dtype))


def atomic(
    update: Callable[..., Tensor], target: Tensor, index: Any, operands: list[Any], sem: str
) -> Tensor:
    """Applies `update(old, *operands)` as if lane by lane, and returns what each lane found."""
    if isinstance(target, Value):
        raise exc.AtomicOnDeviceTensor("The target of an atomic must be a host tensor.")
    if sem not in _MEMORY_ORDERS:
        raise exc.InvalidAPIUsage(f"sem must be one of {_MEMORY_ORDERS}, not {sem!r}.")
    subscript = Subscript(target, index)
    live, indices = subscript.as_lanes(None)
    values = [_operand(subscript, operand)[live] for operand in operands]
    offsets = torch.zeros_like(values[0], dtype=torch.int64)
    for dim_index, stride in zip(indices, target.stride(), strict=True):
        offsets += dim_index * stride
    found = torch.empty_like(values[0])
    for lanes in _rounds_without_repeats(offsets):
        places = tuple(dim_index[lanes] for dim_index in indices)
        found[lanes] = target[places]
        _write(target, places, update(found[lanes], *(value[lanes] for value in values)))
    result = target.new_zeros(subscript.shape)
    result[live] = found
    return make_value(result, subscript.axes)


def swap_if_same(old: Tensor, expected: Tensor, value: Tensor) -> Tensor:
    return torch.where(_bits(old) == _bits(expected), value, old)


def _rounds_without_repeats(offsets: Tensor) -> Iterator[Tensor]:
    """Round n holds each lane that is the nth to name its offset."""
    ordered, lanes = offsets.sort(stable=True)
    turns = torch.arange(len(lanes), device=lanes.device) - torch.searchsorted(ordered, ordered)
    if len(lanes) > 0:
        yield from lanes[turns.argsort(stable=True)].split(turns.bincount().tolist())


def _operand(subscript: Subscript, value: Tensor | float) -> Tensor:
    if isinstance(value, Tensor) and 0 < len(axes_of(value)) < len(subscript.shape):
        raise exc.RankMismatch(
            f"The subscript has {len(subscript.shape)} dimensions, but the value has "
            f"{value.ndim}. Add the others with None."
        )
    return subscript.broadcast(as_tensor(value, subscript.tensor), "the value")


def _write(tensor: Tensor, indices: tuple[Tensor, ...], values: Tensor) -> None:
    if tensor.ndim == 0:
        tensor, indices = tensor.unsqueeze(0), (torch.zeros_like(values, dtype=torch.int64),)
    _bits(tensor)[indices] = _bits(values)
    torch.autograd.graph.increment_version(tensor)


def _corner(lanes: Tensor, box: Tensor) -> Tensor:
    return lanes[tuple(slice(size) for size in box.shape)]


def _bits(tensor: Tensor) -> Tensor:
    """PyTorch cannot index every dtype, but it can index an integer of each size."""
    return tensor.view(_INT_OF_SIZE[tensor.itemsize])
