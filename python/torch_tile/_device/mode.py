"""What the functions of the language mean in device code."""

from __future__ import annotations

import functools
from typing import Any, NoReturn

from .. import exc
from .._mode import Mode
from . import subscripts, torch_ops
from .emitter import Emitter
from .values import DeviceValue, Loop, Tile, ir_dtype

_HOST_ONLY = ("barrier", "register_block_size", "register_tunable", "specialize")


def make_loop(first: Any, second: Any, step: Any, *, is_tiled: bool) -> Loop:
    begin, end = (None, first) if second is None else (first, second)
    yields_tuple = isinstance(end, list | tuple)
    ends = list(end) if yields_tuple else [end]

    def for_each(value: Any, default: Any) -> list[Any]:
        values = list(value) if isinstance(value, list | tuple) else [value] * len(ends)
        if len(values) != len(ends):
            raise exc.InvalidAPIUsage(
                f"This loop has {len(ends)} dimensions, but an argument has {len(values)} entries."
            )
        return [default if each is None else each for each in values]

    begins = for_each(begin, 0)
    if any(isinstance(bound, Tile) for bound in begins + ends):
        raise exc.TileOfTile("To subdivide a tile, loop from its .begin to its .end.")
    if not ends:
        raise exc.InvalidAPIUsage("A loop needs at least one dimension.")
    return Loop(begins, ends, for_each(step, None if is_tiled else 1), is_tiled, yields_tuple)


class DeviceMode(Mode):
    def __init__(self, emit: Emitter) -> None:
        self._emit = emit
        for combine in ("add", "and", "or", "xor", "min", "max", "xchg"):
            setattr(self, f"atomic_{combine}", functools.partial(self._atomic, combine))

    def refuse(self, name: str) -> NoReturn:
        if name in _HOST_ONLY:
            raise exc.NotAllowedOnDevice(f"hl.{name} belongs in host code, outside the loops.")
        raise exc.BackendUnsupported(f"hl.{name} cannot be compiled; it runs in ref-eager mode.")

    def tile(self, first: Any, second: Any, block_size: Any) -> Loop:
        return make_loop(first, second, block_size, is_tiled=True)

    def grid(self, first: Any, second: Any, step: Any) -> Loop:
        return make_loop(first, second, step, is_tiled=False)

    def static_range(self, first: Any, second: Any, step: Any) -> range:
        return range(0, first, step) if second is None else range(first, second, step)

    def zeros(self, shape: Any, dtype: Any, device: Any) -> DeviceValue:
        return self.full(shape, 0, dtype, device)

    def full(self, shape: Any, value: Any, dtype: Any, device: Any) -> DeviceValue:
        return torch_ops.filled(self._emit, self._emit.shape(shape), value, dtype)

    def arange(self, bounds: tuple[Any, ...], dtype: Any, device: Any) -> DeviceValue:
        return torch_ops.arange(self._emit, *bounds, dtype=dtype or self._emit.context.index_dtype)

    def dot(self, a: Any, b: Any, acc: Any, out_dtype: Any) -> DeviceValue:
        emit = self._emit
        start = None if acc is None else emit.operand(acc)
        dtype = None if out_dtype is None else ir_dtype(out_dtype)
        return DeviceValue(emit.tracer.dot(emit.operand(a), emit.operand(b), start, dtype))

    def load(self, tensor: Any, index: Any, mask: Any, eviction_policy: Any) -> DeviceValue:
        return subscripts.load(self._emit, tensor, _as_tuple(index), mask)

    def store(self, tensor: Any, index: Any, value: Any, mask: Any) -> None:
        subscripts.store(self._emit, tensor, _as_tuple(index), value, mask)

    def _atomic(self, combine: str, tensor: Any, index: Any, value: Any, sem: str) -> DeviceValue:
        return subscripts.atomic(self._emit, combine, tensor, _as_tuple(index), value, sem)


def _as_tuple(index: Any) -> tuple[Any, ...]:
    return tuple(index) if isinstance(index, list | tuple) else (index,)
