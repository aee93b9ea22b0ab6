"""Loads, stores and atomics on host tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from .. import exc
from .._base import modes
from .._frontend.symbolic.overlap import check_no_overlap
from ..language._memory import StackTensor, Target
from .gradients import is_tracked, without_derivative
from .line_up import fit_to
from .store_log import StoreLog
from .subscripts import StackSubscript, Subscript, name_of
from .values import Origin, Value, as_tensor, axes_of, cut_short, is_host_tensor, make_value, widen

_MEMORY_ORDERS = ("relaxed", "acquire", "release", "acq_rel")
_INT_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def load(tensor: Target, index: Any, extra_mask: Tensor | None = None) -> Tensor:
    if isinstance(tensor, Value):
        raise exc.InvalidAPIUsage("hl.load reads a host tensor, and this is a device value.")
    subscript = _subscript(tensor, index, extra_mask, writes=False)
    result = _bits(subscript.tensor).new_zeros(subscript.shape).view(tensor.dtype)
    memory = subscript.memory
    if extra_mask is None and (box := subscript.as_box()) is not None:
        if is_tracked(memory):
            _corner(result, box).copy_(box)
        else:
            _corner(_bits(result), box).copy_(_bits(box))
    else:
        live, indices = subscript.as_lanes(extra_mask)
        if is_tracked(memory):
            wide = widen(result)
            wide[live] = widen(memory)[indices]
            result = wide.to(memory.dtype)
        else:
            _bits(result)[live] = _bits(memory)[indices]
    return cut_short(_from_memory(result, subscript), subscript.cuts())


def store(
    tensor: Target, index: Any, value: Tensor | float, extra_mask: Tensor | None = None
) -> None:
    if isinstance(tensor, Value):
        raise exc.DeviceTensorSubscriptAssignmentNotAllowed(
            "hl.store writes to a host tensor. To change a device value, assign to its subscript."
        )
    if is_host_tensor(value):
        value = load(value, ...)  # type: ignore[arg-type]
    subscript = _subscript(tensor, index, extra_mask, writes=True)
    target = subscript.tensor
    if isinstance(tensor, Tensor) and not tensor.is_contiguous():
        check_no_overlap(target.shape, target.stride(), name_of(target))
    lanes, memory = _operand(subscript, value), subscript.memory
    if extra_mask is None and (box := subscript.as_box()) is not None:
        if _store_log().conflicts(_bits(box), _corner(_bits(lanes), box)):
            raise exc.ConflictingStores(
                f"Several programs store different values to one place of {name_of(target)}. Do "
                "that in an inner loop, which runs in order, or combine the values with an atomic "
                "such as hl.atomic_add."
            )
        box.copy_(_corner(lanes, box))
    else:
        live, indices = subscript.as_lanes(extra_mask)
        values = elements(lanes, (live,))
        if is_tracked(memory) or is_tracked(values):
            # Autograd would also give a gradient to a lane that a later one overwrites.
            kept = _last_of_each(_offsets(memory, indices, values))
            indices, values = tuple(index[kept] for index in indices), elements(values, (kept,))
        _write(memory, indices, values)


def atomic(
    name: str,
    update: Callable[..., Tensor],
    target: Target,
    index: Any,
    operands: list[Any],
    sem: str,
) -> Tensor:
    """Applies `update(old, *operands)` as if lane by lane, and returns what each lane found."""
    if isinstance(target, Value):
        raise exc.AtomicOnDeviceTensor("The target of an atomic must be a host tensor.")
    if sem not in _MEMORY_ORDERS:
        raise exc.InvalidAPIUsage(f"sem must be one of {_MEMORY_ORDERS}, not {sem!r}.")
    subscript = _subscript(target, index, None, writes=True)
    _store_log().has_atomics = True
    memory = subscript.memory
    live, indices = subscript.as_lanes(None)
    values = [_operand(subscript, operand)[live] for operand in operands]
    found = torch.empty_like(values[0])
    for lanes in _rounds_without_repeats(_offsets(memory, indices, found)):
        places = tuple(dim_index[lanes] for dim_index in indices)
        found[lanes] = memory[places]
        given = [found[lanes], *(value[lanes] for value in values)]
        new = update(*given)
        if update is not torch.add:
            new = without_derivative(f"hl.{name}", new, *given)
        _write(memory, places, new)
    result = memory.new_zeros(subscript.shape)
    result[live] = found
    result = without_derivative(f"The result of hl.{name}", result, found, *values)
    return _from_memory(result, subscript)


def elements(tensor: Tensor, key: tuple[Any, ...]) -> Tensor:
    """A copy of `tensor[key]`, in any dtype."""
    if is_tracked(tensor):
        return widen(tensor)[key].to(tensor.dtype, copy=True)
    return _bits(tensor)[key].clone().view(tensor.dtype)


def swap_if_same(old: Tensor, expected: Tensor, value: Tensor) -> Tensor:
    return torch.where(_bits(old) == _bits(expected), value, old)


def _subscript(tensor: Any, index: Any, extra_mask: Tensor | None, *, writes: bool) -> Subscript:
    if isinstance(tensor, StackTensor):
        return StackSubscript(tensor, index, is_masked=extra_mask is not None, writes=writes)
    subscript = Subscript(tensor, index, is_masked=extra_mask is not None, writes=writes)
    mode: Any = modes.active()
    subscript.memory = mode.loops.accesses.memory_of(tensor, writes=writes)
    return subscript


def _from_memory(lanes: Tensor, subscript: Subscript) -> Value:
    value = make_value(lanes, subscript.axes)
    value.origin = Origin.MEMORY
    return value


def _store_log() -> StoreLog:
    mode: Any = modes.active()
    return mode.loops.stores


def _offsets(memory: Tensor, indices: tuple[Tensor, ...], lanes: Tensor) -> Tensor:
    steps = (index * stride for index, stride in zip(indices, memory.stride(), strict=True))
    return sum(steps, torch.zeros_like(lanes, dtype=torch.int64))


def _last_of_each(offsets: Tensor) -> Tensor:
    """The lanes whose offset no later lane names."""
    ordered, lanes = offsets.sort(stable=True)
    return lanes[ordered.diff(append=ordered[-1:] + 1) != 0]


def _rounds_without_repeats(offsets: Tensor) -> Iterator[Tensor]:
    """Round n holds each lane that is the nth to name its offset."""
    ordered, lanes = offsets.sort(stable=True)
    turns = torch.arange(len(lanes), device=lanes.device) - torch.searchsorted(ordered, ordered)
    if len(lanes) > 0:
        yield from lanes[turns.argsort(stable=True)].split(turns.bincount().tolist())


def _operand(subscript: Subscript, value: Tensor | float) -> Tensor:
    lanes = as_tensor(value, subscript.tensor)
    if isinstance(subscript, StackSubscript):  # See stack_gradients.py.
        lanes = lanes.detach()
    if isinstance(value, Tensor):
        lanes = make_value(lanes, axes_of(value))
    return fit_to(lanes, subscript.shape, subscript.axes, "the value")


def _write(tensor: Tensor, indices: tuple[Tensor, ...], values: Tensor) -> None:
    if tensor.ndim == 0:
        tensor, indices = tensor.unsqueeze(0), (torch.zeros_like(values, dtype=torch.int64),)
    if is_tracked(tensor) or is_tracked(values):
        tensor[indices] = values
    else:
        _bits(tensor)[indices] = _bits(values)
        torch.autograd.graph.increment_version(tensor)


def _corner(lanes: Tensor, box: Tensor) -> Tensor:
    return lanes[tuple(slice(size) for size in box.shape)]


def _bits(tensor: Tensor) -> Tensor:
    """PyTorch cannot index every dtype, but it can index an integer of each size."""
    return tensor.view(_INT_OF_SIZE[tensor.itemsize])
