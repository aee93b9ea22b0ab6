"""What the functions of the language mean in device code."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from ... import _C, exc
from ..._base.modes import Mode
from ..._base.sequences import as_tuple, is_sequence
from ..._C import NARROW_LIMIT
from ..semantics.definitions import formats
from ..symbolic.values import HostTensor
from . import calls, integers, python_ops, random, subscripts, torch_ops
from .expressions import Evaluator
from .lanes import Lanes
from .values import DeviceValue, Loop, Tile, describe, ir_dtype


def _loop(is_tiled: bool, begins: Any, ends: Any, steps: Any, yields_tuple: bool) -> Loop:
    if any(isinstance(bound, Tile) for bound in begins + ends):
        raise exc.TileOfTile("To subdivide a tile, loop from its .begin to its .end.")
    if not ends:
        raise exc.InvalidAPIUsage("A loop needs at least one dimension.")
    steps = [1 if each is None and not is_tiled else each for each in steps]
    return Loop(begins, ends, steps, is_tiled, yields_tuple)


class DeviceMode(Lanes, Mode):
    def __init__(self, walker: Evaluator) -> None:
        super().__init__(walker)
        walker.mode = self
        self._flat_views: dict[int, HostTensor] = {}
        for combine in ("add", "and", "or", "xor", "min", "max", "xchg", "cas"):
            setattr(self, f"atomic_{combine}", functools.partial(self._atomic, combine))

    def refuse(self, name: str) -> NoReturn:
        raise exc.NotAllowedOnDevice(f"hl.{name} belongs in host code, outside the loops.")

    # ---- Loops ----

    tile = staticmethod(functools.partial(_loop, True))
    grid = staticmethod(functools.partial(_loop, False))
    static_range = range

    def jagged_tile(self, lengths: Any) -> Loop:
        rows = self._emit.value(lengths)
        end = DeviceValue(self._emit.tracer.jagged_end(rows.operand))
        if end.dtype is torch.int32 and integers.bound_of(rows) >= NARROW_LIMIT:
            size = self._emit.pointwise("abs", self._emit.cast(rows, torch.float32))
            self._emit.tracer.assert_all(
                self._emit.pointwise("lt", size, NARROW_LIMIT).operand,
                "A row is too long for 32-bit indices. Set index_dtype=torch.int64.",
            )
            end.bound = NARROW_LIMIT - 1
        return Loop([0], [end], [None], is_tiled=True, yields_tuple=False, lengths=rows)

    # ---- Values ----

    def zeros(self, shape: Any, dtype: Any, device: Any) -> DeviceValue:
        return self.full(shape, 0, dtype, device)

    def full(self, shape: Any, value: Any, dtype: Any, device: Any) -> DeviceValue:
        return torch_ops.filled(self._emit, self._emit.shape(shape), value, dtype)

    def arange(self, bounds: tuple[Any, ...], dtype: Any, device: Any) -> DeviceValue:
        if dtype is None and all(map(integers.is_integer, bounds)):
            return torch_ops.indices(self._emit, *bounds)
        return torch_ops.arange(self._emit, *bounds, dtype=dtype or self._emit.context.index_dtype)

    def dot(self, a: Any, b: Any, acc: Any, out_dtype: Any) -> DeviceValue:
        emit = self._emit
        start = None if acc is None else emit.operand(acc)
        dtype = None if out_dtype is None else ir_dtype(out_dtype)
        return emit.dot(emit.operand(a), emit.operand(b), start, dtype)

    def split(self, tensor: Any) -> Any:
        if torch_ops.shape_of(self._emit, tensor)[-1:] != (2,):
            raise exc.ShapeMismatch("hl.split needs a last axis of size 2.")
        return torch_ops.unbind(self._emit, tensor, -1)

    def join(self, first: Any, second: Any) -> DeviceValue:
        halves = torch_ops.broadcast_tensors(self._emit, first, second)
        return torch_ops.stack(self._emit, halves, -1)

    def rand(self, shape: Any, seed: Any, device: Any, offsets: Any) -> DeviceValue:
        counter = random.positions(self._emit, shape) if offsets is None else offsets
        return random.uniforms(self._emit, seed, counter)[0]

    def rand4x(self, seed: Any, offsets: Any, device: Any) -> tuple[DeviceValue, ...]:
        return random.uniforms(self._emit, seed, offsets)

    def randint(self, shape: Any, low: Any, high: Any, seed: Any, device: Any) -> DeviceValue:
        return random.integers(self._emit, shape, low, high, seed)

    # ---- Scans and folds ----

    def cumsum(self, tensor: Any, dim: Any, reverse: Any) -> DeviceValue:
        return torch_ops.cumulate("cumsum", self._emit, tensor, dim, reverse=reverse)

    def cumprod(self, tensor: Any, dim: Any, reverse: Any) -> DeviceValue:
        return torch_ops.cumulate("cumprod", self._emit, tensor, dim, reverse=reverse)

    def associative_scan(self, function: Any, inputs: Any, dim: Any, reverse: Any) -> Any:
        combine, values = self._combiner(function, inputs), self._operands(inputs)
        results = self._emit.tracer.scan(combine, values, operator.index(dim), bool(reverse))
        return _like(inputs, results)

    def reduce(self, function: Any, inputs: Any, dim: Any, other: Any, keep_dims: Any) -> Any:
        combine, values = self._combiner(function, inputs), self._operands(inputs)
        fills = self._operands(other if is_sequence(other) else [other] * len(values))
        along = None if dim is None else operator.index(dim)
        return _like(inputs, self._emit.tracer.fold(combine, values, along, fills, bool(keep_dims)))

    def _combiner(self, function: Any, inputs: Any) -> Callable[..., list[_C.Operand]]:
        takes_tuples = is_sequence(inputs) and calls.count_parameters(function) == 2

        def combine(*sides: list[_C.Operand]) -> list[_C.Operand]:
            left, right = (tuple(map(DeviceValue, side)) for side in sides)
            args = (left, right) if takes_tuples else (*left, *right)
            return self._operands(self._inline(function, *args))

        return combine

    def _operands(self, values: Any) -> list[_C.Operand]:
        return [self._emit.operand(value) for value in as_tuple(values)]

    def _inline(self, function: Any, *args: Any) -> Any:
        return calls.call(self._walker, function, list(args), {})

    # ---- Memory ----

    def load(self, tensor: Any, index: Any, mask: Any, eviction_policy: Any) -> Any:
        return subscripts.load(self._emit, tensor, as_tuple(index), mask)

    def store(self, tensor: Any, index: Any, value: Any, mask: Any) -> None:
        subscripts.store(self._emit, tensor, as_tuple(index), value, mask)

    def stacktensor_like(self, like: Any, addresses: Any) -> tuple[bool, bool]:
        """Whether each argument lives where it should."""
        return isinstance(like, HostTensor), isinstance(addresses, DeviceValue)

    def _atomic(self, combine: str, tensor: Any, index: Any, *rest: Any) -> DeviceValue:
        return subscripts.atomic(self._emit, combine, tensor, as_tuple(index), rest[:-1], rest[-1])

    # ---- Narrow formats ----

    def float4_e2m1fn_x2_to_float32(self, value: Any) -> Any:
        return self._inline(formats.unpack_float4, value)

    def load_float4_e2m1fn_x16_to_float16(self, storage: Any, *rest: Any) -> Any:
        return self._inline(formats.load_float4_groups, self._flat(storage), *rest)

    def load_bfloat16_x16_to_float16(self, storage: Any, *rest: Any) -> Any:
        return self._inline(formats.load_bfloat16_groups, self._flat(storage), *rest)

    def dot_scaled(self, *args: Any) -> Any:
        return self._inline(formats.dot_scaled, *args)

    def _flat(self, storage: Any) -> HostTensor:
        if not isinstance(storage, HostTensor):
            raise exc.InvalidAPIUsage(f"A host tensor is needed here, not {describe(storage)}.")
        if not storage.is_contiguous():
            raise exc.InvalidAPIUsage("The storage must be contiguous.")
        if id(storage) not in self._flat_views:
            self._flat_views[id(storage)] = storage if storage.ndim == 1 else storage.view(-1)
        return self._flat_views[id(storage)]

    # ---- Debugging and assembly ----

    def device_print(self, prefix: Any, values: Any) -> None:
        python_ops.print_lanes(self._emit, prefix, *values)

    def device_assert(self, condition: Any, message: Any) -> None:
        text = python_ops.c_string(str(message)) or "A device assertion failed."
        self._emit.tracer.assert_all(self._emit.operand(condition), text)

    def inline_asm_elementwise(
        self, text: Any, constraints: Any, args: Any, dtype: Any, is_pure: Any, pack: Any
    ) -> Any:
        if not isinstance(text, str) or not isinstance(constraints, str):
            raise exc.InvalidAPIUsage("The assembly and its constraints must be strings.")
        dtypes = [ir_dtype(each) for each in as_tuple(dtype)]
        results = self._emit.tracer.inline_asm(
            text, constraints, self._operands(args), dtypes, bool(is_pure), operator.index(pack)
        )
        return _like(dtype, results)


def _like(model: Any, results: list[_C.Operand]) -> Any:
    return tuple(map(DeviceValue, results)) if is_sequence(model) else DeviceValue(results[0])
