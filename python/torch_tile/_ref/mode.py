"""The functions of the language, as ref-eager answers them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import exc
from .._base.integers import next_power_of_2
from .._base.modes import Mode
from .._frontend.semantics.definitions import definition_of, formats
from . import memory, philox, products, reductions
from .indices import make_index
from .lanes import Lanes
from .lineage import check_readable, inherit
from .loops import Loops
from .slots import Slots
from .tiles import BlockSize, RefTile, axis_of_range, known_size, read_shape
from .values import (
    Axis,
    Value,
    as_tensor,
    axes_of,
    broadcast_axes,
    fill_padding,
    is_host_tensor,
    make_value,
    plain_torch,
    uncut,
)

_Method = Callable[..., Any]


def _device_only(method: _Method) -> _Method:
    plain = plain_torch(method)

    @functools.wraps(method)
    def checked(self: RefMode, *args: object) -> Any:
        if not self.on_device:
            raise exc.DeviceAPIOnHost("This function works only inside a tile or grid loop.")
        self.loops.accesses.note(args)
        check_readable(method.__name__, args)
        return inherit(method.__name__, args, plain(self, *args))

    return checked


def _host_only(method: _Method) -> _Method:
    @functools.wraps(method)
    def checked(self: RefMode, *args: object) -> Any:
        if self.on_device:
            raise exc.NotAllowedOnDevice(f"hl.{method.__name__} belongs outside the device loops.")
        return method(self, *args)

    return checked


def _forward_to(function: _Method) -> _Method:
    def method(_: RefMode, *args: object) -> Any:
        return function(*args)

    method.__name__ = getattr(function, "__name__", "")
    return _device_only(method)


def _atomic(name: str, update: Callable[..., Tensor]) -> _Method:
    return _forward_to(
        lambda target, index, *rest: memory.atomic(
            name, update, target, index, [*rest[:-1]], rest[-1]
        )
    )


@plain_torch
def _flat(storage: Tensor) -> Tensor:
    if not storage.is_contiguous():
        raise exc.InvalidAPIUsage("The storage must be contiguous.")
    return storage.view(-1)


class RefMode(Lanes, Mode):
    def __init__(self, slots: Slots, device: torch.device, index_dtype: torch.dtype) -> None:
        self.slots = slots
        self.loops = Loops(slots, device, index_dtype)
        self._device = device
        self.tile = self.loops.tile
        self.grid = self.loops.grid

    @property
    def on_device(self) -> bool:
        return self.loops.depth > 0

    def meaning_of(self, function: _Method) -> _Method:
        return (definition_of(function) if self.on_device else None) or function

    # ---- Host ----

    @_host_only
    def barrier(self) -> None:
        """The loops already run one after another."""

    @_host_only
    def specialize(self, value: Any) -> Any:
        return value

    @_host_only
    def register_block_size(self, low: int, high: int) -> int:
        width = max(next_power_of_2(low), self.slots.block_size(0) or next_power_of_2(high))
        return BlockSize(width, Axis(is_registered=True, is_tuned=True))

    @_host_only
    def register_tunable(self, name: str, fragment: Any) -> Any:
        config = self.slots.config
        return config[name] if name in config else fragment.default()

    # ---- Loops ----

    static_range = range

    @_device_only
    def jagged_tile(self, lengths: Tensor) -> Iterator[Any]:
        return self.loops.jagged_tile(lengths)

    # ---- Memory ----

    load = _forward_to(lambda tensor, index, mask, _policy: memory.load(tensor, index, mask))
    store = _forward_to(memory.store)
    stacktensor_like = _forward_to(
        lambda like, addresses: (is_host_tensor(like), isinstance(addresses, Value))
    )
    atomic_add = _atomic("atomic_add", torch.add)
    atomic_and = _atomic("atomic_and", torch.bitwise_and)
    atomic_or = _atomic("atomic_or", torch.bitwise_or)
    atomic_xor = _atomic("atomic_xor", torch.bitwise_xor)
    atomic_min = _atomic("atomic_min", torch.minimum)
    atomic_max = _atomic("atomic_max", torch.maximum)
    atomic_xchg = _atomic("atomic_xchg", lambda _old, value: value)
    atomic_cas = _atomic("atomic_cas", memory.swap_if_same)

    # ---- Values ----

    dot = _forward_to(products.dot)
    reduce = _forward_to(reductions.fold)
    associative_scan = _forward_to(reductions.scan)
    cumsum = _forward_to(functools.partial(reductions.cumulate, "cumsum"))
    cumprod = _forward_to(functools.partial(reductions.cumulate, "cumprod"))

    def zeros(self, shape: Sequence[object], dtype: torch.dtype, device: object) -> Any:
        return self.full(shape, 0, dtype, device)

    @_device_only
    def full(self, shape: Sequence[object], value: Any, dtype: torch.dtype, _: object) -> Tensor:
        sizes, axes = read_shape(map(known_size, shape))
        result = torch.empty(sizes, dtype=dtype, device=self._device)
        filled = make_value(result.copy_(as_tensor(value, result)), map(uncut, axes))
        filled.is_uniform = True
        return filled

    @_device_only
    def arange(self, args: Sequence[Any], dtype: torch.dtype | None, _: object) -> Tensor:
        if any(isinstance(arg, float) for arg in args):
            return make_value(torch.arange(*args, device=self._device).to(dtype or torch.float32))
        bounds, axes = read_shape(args)
        if len(args) == 2 and (width := axis_of_range(args[0], args[1])):
            bounds, axes = [bounds[0], bounds[0] + width], (width.axis,)
        result = torch.arange(*bounds, device=self._device)
        along = axes if len(axes) == 1 else None
        if dtype is None:
            return make_index(result, along, self.loops.index_dtype)
        return make_value(result.to(dtype), along)

    @_device_only
    def split(self, tensor: Tensor) -> tuple[Tensor, ...]:
        if tensor.shape[-1:] != (2,):
            raise exc.ShapeMismatch(
                f"hl.split needs a last axis of size 2, but the shape is {list(tensor.shape)}."
            )
        return tuple(make_value(half.clone(), axes_of(tensor)[:-1]) for half in tensor.unbind(-1))

    @_device_only
    def join(self, tensor0: Tensor, tensor1: Tensor) -> Tensor:
        result = torch.stack(torch.broadcast_tensors(tensor0, tensor1), -1)
        return make_value(result, [*broadcast_axes(result.shape[:-1], [tensor0, tensor1]), None])

    @_device_only
    def rand(self, shape: Sequence[object], seed: Any, _: object, offsets: Tensor | None) -> Tensor:
        counter = self._positions(shape) if offsets is None else offsets
        word = philox.words(operator.index(seed), counter)[0]
        return make_value(philox.uniform(word), axes_of(counter))

    @_device_only
    def rand4x(self, seed: Any, offsets: Tensor, _: object) -> tuple[Tensor, ...]:
        words = philox.words(operator.index(seed), offsets)
        return tuple(make_value(philox.uniform(word), axes_of(offsets)) for word in words)

    @_device_only
    def randint(self, shape: Sequence[object], low: Any, high: Any, seed: Any, _: object) -> Tensor:
        if low >= high:
            raise exc.InvalidAPIUsage("randint needs `low` to be less than `high`.")
        counter = self._positions(shape)
        word = philox.words(operator.index(seed), counter)[0].int().long()
        return make_value((low + word.abs() % (high - low)).int(), axes_of(counter))

    def _positions(self, shape: Sequence[object]) -> Tensor:
        """Each lane's row-major position in the whole extent of its loops."""
        sizes, axes = read_shape(shape)
        positions = torch.zeros([], dtype=torch.int64, device=self._device)
        for entry, size in zip(shape, sizes, strict=True):
            begin, extent = (
                (entry.begin, entry.loop.stop) if isinstance(entry, RefTile) else (0, size)
            )
            lanes = begin + torch.arange(size, device=self._device)
            positions = positions.unsqueeze(-1) * extent + lanes
        return make_value(positions, axes)

    # ---- Narrow formats ----

    float4_e2m1fn_x2_to_float32 = staticmethod(formats.unpack_float4)
    dot_scaled = staticmethod(formats.dot_scaled)

    def load_float4_e2m1fn_x16_to_float16(self, storage: Tensor, *rest: Any) -> Any:
        return formats.load_float4_groups(_flat(storage), *rest)

    def load_bfloat16_x16_to_float16(self, storage: Tensor, *rest: Any) -> Any:
        return formats.load_bfloat16_groups(_flat(storage), *rest)

    # ---- Debugging and assembly ----

    def inline_asm_elementwise(self, *_: object) -> None:
        raise exc.BackendUnsupported("Inline assembly runs only on a GPU, not in ref-eager.")

    @_device_only
    def device_print(self, prefix: str, values: Sequence[object]) -> None:
        print(prefix, *values)

    @_device_only
    def device_assert(self, condition: Tensor | bool, message: str) -> None:
        holds = fill_padding(condition, 1).all() if isinstance(condition, Tensor) else condition
        if not holds:
            raise exc.DeviceAssertionError(message or "A device assertion failed.")
