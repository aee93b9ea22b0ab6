"""Stands between Python's values and the tracer: it makes params, tensors and axes on demand."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Hashable
from typing import Any

import torch

from ... import _C, exc
from ..._base.limits import MOST_BLOCK_SIZE
from ..._base.sequences import flattened
from ..._C import fine_size_class, size_class
from ..._settings import DOT_PRECISIONS
from ..symbolic.context import Context
from ..symbolic.values import HostScalar, HostTensor, same_value
from . import integers
from .values import (
    PACKED_DTYPES,
    UNIT,
    DeviceValue,
    FixedSize,
    Packed,
    Tile,
    describe,
    ir_dtype,
    is_number,
    python_type,
)

# For an axis whose loop has bounds from memory and indexes no tensor.
_UNKNOWN_EXTENT = 1024
_FEW_WAVES = 2**25  # Elements of a product.
_COUNT_SCALE = 8  # Counts of programs need finer classes than sizes do.
_ADDRESSES = 2**57  # No machine has more.
# As PyTorch's own cast does.
_SATURATES_E4M3 = tuple(map(int, torch.__version__.split(".")[:2])) >= (2, 13)


class Emitter:
    def __init__(self, name: str, context: Context) -> None:
        settings = context.settings
        self.context = context
        flags = bool(settings.fast_math), bool(settings.dtype_asserts), _SATURATES_E4M3
        precision = functools.partial(_dot_precision, context)
        self.tracer = _C.Tracer(name, ir_dtype(context.index_dtype), precision, *flags)
        self.arguments: list[HostTensor | HostScalar] = []
        self.trips: list[DeviceValue] = []  # The index of each open loop.
        self.tiles: list[Tile] = []  # Those of the open loops.
        self.fixes_lengths = False
        self._seed: HostTensor | None = None
        self._draws = 0
        self._params: dict[Hashable, _C.Operand] = {}
        self._scalars: dict[int, HostScalar] = {}  # By the id of the param.
        self._names: dict[Hashable, str] = {}
        self._spellings: dict[Hashable, str] = {}
        self._axes: dict[Hashable, _C.Dim] = {}
        self._sizes: dict[_C.Dim, Any] = {UNIT: 1}
        self._registered: dict[_C.Dim, int] = {}  # The block sizes that host code has seen.
        self._whole: list[_C.Dim] = []
        self._orders: dict[Hashable, int] = {}  # The entry of `loop_orders` for each inner loop.
        self._extents: dict[_C.Dim, int | HostScalar] = {}
        self._hints: dict[_C.Dim, int | None] = {}
        self._grid_extents: dict[_C.Dim, int | HostScalar] = {}
        self._untiled_counts: list[HostScalar] = []

    def finish(self) -> _C.Function:
        if self.context.slots.blocks:
            self._count_programs()
        for dim, hint in self._hints.items():
            self.tracer.set_hint(dim, hint or _UNKNOWN_EXTENT)
        return self.tracer.finish(self.context.slots.next_reduction)

    def locate(self, file: str, line: int) -> None:
        self.tracer.locate(file.encode(errors="surrogateescape"), line)

    # ---- Operands ----

    def operand(self, value: Any) -> _C.Operand:
        if isinstance(value, DeviceValue):
            for test in value.unless_wrapped:
                test.require_where_defined("This int does not fit in 64 bits.")
            value.unless_wrapped = ()
        return self.wrapping_operand(value)

    def wrapping_operand(self, value: Any) -> _C.Operand:
        """For a use that needs no more than the low 64 bits of an int."""
        if isinstance(value, DeviceValue):
            return value.operand
        if isinstance(value, HostTensor):
            if value.ndim > 0:
                raise direct_usage(value)
            return self.tracer.load(self.tensor(value), [], None)
        if isinstance(value, Tile):
            raise exc.IncorrectTileUsage(
                "A tile is not a number. Use its .index, .begin, .end or .block_size."
            )
        if isinstance(value, Packed):
            raise exc.TypeInferenceError(
                f"Device code cannot compute with {value.dtype}. Unpack it, or view it as uint8."
            )
        if isinstance(value, FixedSize):
            return self.tracer.block_size(value.size_of)
        if isinstance(value, HostScalar | int) and getattr(value, "axis", None):
            return self.tracer.block_size(self.registered_axis(value))
        if isinstance(value, HostScalar):
            return self._scalar(value)
        return self._constant(value)

    def value(self, value: Any) -> DeviceValue:
        return value if isinstance(value, DeviceValue) else DeviceValue(self.operand(value))

    pointwise = integers.pointwise
    lanes = integers.lanes

    def cast(self, value: Any, dtype: Any) -> DeviceValue:
        return DeviceValue(self.tracer.cast(self.operand(value), ir_dtype(dtype)))

    def detach(self, value: Any) -> DeviceValue:
        own = self.value(value)
        if own.kind is not float or own.weak:
            return own
        return DeviceValue(self.tracer.pointwise("detach", [own.operand]))

    def item(self, value: Any) -> DeviceValue:
        number = DeviceValue(self.tracer.item(self.detach(value).operand))
        number.bound = integers.bound_of(value) if number.kind is int else None
        return number

    def indices(self, tile: Tile) -> DeviceValue:
        indices = self.lanes(tile.dim, tile.begin)
        indices.bound = tile.begin.bound
        return indices

    def fresh_seed(self) -> DeviceValue:
        """A seed from PyTorch's generator, which differs for each call of this method."""
        if self._seed is None:
            self._seed = self.context.draw_seed()
            self.name(self._seed, "seed")
        self._draws += 1
        return self.pointwise("add", self._seed, self._draws)

    def name(self, value: object, name: str) -> None:
        """Carries the name of the user's variable into the generated code."""
        if isinstance(value, DeviceValue) and is_number(value):
            value.operand.suggest_name(name)
        elif isinstance(value, HostScalar | HostTensor):
            self._names.setdefault(_key_of(value), name)

    def spell(self, size: int | HostScalar, text: str) -> None:
        """How errors write a size that the user has not named."""
        if isinstance(size, HostScalar):
            self._spellings.setdefault(_key_of(size), self._names.get(_key_of(size), text))

    def name_of(self, tensor: HostTensor) -> str:
        return self._names.get(_key_of(tensor), tensor.name or "tensor")

    def tensor(self, tensor: HostTensor) -> _C.Operand:
        key = _key_of(tensor)
        if key not in self._params:
            name, dtype, sizes, strides = self._layout(tensor)
            facts, is_wide = tensor.traced.facts(), tensor.traced.is_wide()
            self._params[key] = self.tracer.tensor(name, dtype, sizes, strides, facts, is_wide)
            self.arguments.append(tensor)
        return self._params[key]

    def all_memory(self, like: HostTensor) -> _C.Operand:
        """A tensor whose first index picks where a buffer begins, and whose others are `like`'s."""
        key = ("anywhere", _key_of(like))
        if key not in self._params:
            name, dtype, sizes, strides = self._layout(like)
            sizes, strides = [self.operand(_ADDRESSES), *sizes], [self.operand(1), *strides]
            facts = {"anywhere": 1, "alias": 0}
            self._params[key] = self.tracer.tensor(name, dtype, sizes, strides, facts, True)
            self.arguments.append(HostScalar(_C.Symbol(0)))
        return self._params[key]

    def _layout(self, tensor: HostTensor) -> tuple[str, _C.DType, list[Any], list[Any]]:
        name = self.name_of(tensor)
        sizes = self._geometry(tensor.shape, f"{name}_size")
        strides = self._geometry(tensor.stride(), f"{name}_stride")
        dtype = ir_dtype(torch.uint8 if tensor.dtype in PACKED_DTYPES else tensor.dtype)
        return name, dtype, sizes, strides

    def _geometry(self, numbers: Any, name: str) -> list[_C.Operand]:
        for i, number in enumerate(numbers):
            self.name(number, f"{name}{i}")
        return [self.operand(number) for number in numbers]

    def _scalar(self, scalar: HostScalar) -> _C.Operand:
        key = _key_of(scalar)
        if key not in self._params:
            name = self._names.get(key, "")
            param = self.tracer.scalar_param(name, ir_dtype(scalar.dtype), scalar.symbol.facts())
            self._params[key] = param
            self._scalars[param.id] = scalar
            self.arguments.append(scalar)
        return self._params[key]

    def _constant(self, value: object) -> _C.Operand:
        if isinstance(value, bool):
            return self.tracer.boolean(value)
        if isinstance(value, float):
            return self.tracer.real(value)
        if not isinstance(value, int):
            raise exc.TypeInferenceError(f"A tensor or a number is needed, not {describe(value)}.")
        if not -(2**63) <= value < 2**64:
            raise exc.TypeInferenceError(f"{value} does not fit in 64 bits.")
        return self.tracer.integer(int(value) - (2**64 if value >= 2**63 else 0))

    # ---- Axes ----

    def size_of(self, dim: _C.Dim) -> Any:
        """What `.size()` gives along an axis."""
        if dim not in self._sizes:
            if (size := self.tracer.constant_size(dim)) is None:
                self._sizes[dim] = DeviceValue(self.tracer.block_size(dim), size_of=dim)
                self._sizes[dim].bound = self._registered.get(dim, MOST_BLOCK_SIZE)
            else:
                self._sizes[dim] = FixedSize(size, dim)
        return self._sizes[dim]

    def scaled_size(self, name: str, left: Any, right: Any, result: int) -> int:
        """A multiple or an exact part of a registered block size is still the size of an axis."""
        size, factor = (right, left) if name == "mul" and type(left) is int else (left, right)
        dim = self._axis_named_by(size)
        if dim is None or type(factor) is not int or factor < 1:
            return result
        if self.tracer.constant_size(dim) is not None:
            return result
        if name == "floor_divide" and result * factor != size:
            return result
        scaled = self.axis_between(0, self.pointwise(name, size, factor))
        return result if scaled is None else FixedSize(result, scaled)

    def tile_axis(self, place: Hashable, name: str, block_size: Any) -> _C.Dim:
        """The axis of the loop at `place` in the source, however often that is walked."""
        if isinstance(block_size, DeviceValue) and block_size.size_of is not None:
            return block_size.size_of
        if isinstance(block_size, DeviceValue) and (dim := self.axis_between(0, block_size)):
            return dim
        if getattr(block_size, "axis", None):
            return self.registered_axis(block_size, name)
        if isinstance(block_size, FixedSize) and not self.tracer.constant_size(block_size.size_of):
            return block_size.size_of
        size = None if block_size is None else operator.index(block_size)
        if size is not None and size < 1:
            raise exc.InvalidAPIUsage(f"A block size must be positive, not {size}.")
        if size == 1:
            return UNIT
        if (place, size) not in self._axes:
            origin = {"size": int(size)} if size else {"slot": self.context.slots.next_block()}
            self._axes[place, size] = self._add_axis(name, origin)
        return self._axes[place, size]

    def nesting_order(self, place: Hashable, rank: int) -> list[int]:
        """Of an inner loop's axes, outermost first. Only a config of Helion's has a say in it."""
        usual, config = list(range(rank)), self.context.config
        if rank == 1 or config.tile_order != "helion":
            return usual
        if place not in self._orders:
            self._orders[place] = self.context.slots.next_order()
        given = (config.loop_orders or [])[self._orders[place] :]
        return given[0] if given and len(given[0]) == rank else usual

    def registered_axis(self, size: Any, name: str = "block") -> _C.Dim:
        slot, low, high = size.axis
        if slot not in self._axes:
            origin = {"slot": slot, "min": low, "max": high, "power_of_two": 1}
            self._axes[slot] = self._add_axis(name, origin)
            self._registered[self._axes[slot]] = int(size)
        return self._axes[slot]

    def whole_axis(self, length: int | HostScalar) -> _C.Dim:
        """The axis of every `:` of this length."""
        if self.fixes_lengths and isinstance(length, HostScalar):
            length = length.specialize()
        if same_value(length, 1):
            return UNIT
        for dim in self._whole:
            if same_value(self._sizes[dim], length):
                return dim
        if length < 0:
            raise exc.InvalidAPIUsage(f"A size cannot be negative, but is {length}.")
        if isinstance(length, HostScalar):
            name, capacity = self._names.get(_key_of(length), "whole"), length.symbol.capacity()
            self.spell(length, str(length.hint))
            spelling = self._spellings[_key_of(length)]
        else:
            name, spelling, capacity = f"whole{length}", str(length), length
        # The commonest widths fill their capacity, and then need no masks.
        count = capacity if same_value(length, capacity) else length
        dim = self.tracer.add_whole_axis(name, spelling, self.operand(count), capacity)
        self._whole.append(dim)
        self._sizes[dim] = length
        return dim

    def fix_length(self, dim: _C.Dim) -> None:
        """For an op that needs it constant, each length of a `:` axis gets code of its own."""
        if isinstance(length := self.size_of(dim), HostScalar):
            self._sizes[dim] = length.specialize()
            self.tracer.fix_length(dim, self._sizes[dim])

    def length_along(self, value: DeviceValue, dim: int, op: str) -> int:
        if -value.ndim <= dim < value.ndim:
            self.fix_length(value.dims[dim])
        return self.tracer.length_along(value.operand, dim, op)

    def suggest_extent(
        self, dim: _C.Dim, extent: int | HostScalar, *, is_guess: bool = False
    ) -> None:
        """The first suggestion for a tile axis becomes its hint."""
        if self._hints.get(dim, 0) is None:
            self._hints[dim] = max(
                1, size_class(extent) if isinstance(extent, HostScalar) else extent
            )
            if not is_guess:
                self._extents[dim] = extent
            if not self.trips:
                self._grid_extents[dim] = extent

    def suggest_count(self, count: Any) -> None:
        """Of a dimension of the grid that has no axis."""
        if isinstance(count, HostScalar) and not self.trips:
            self._untiled_counts.append(count)

    def _count_programs(self) -> None:
        """Whether small tiles or a split are needed to fill a GPU depends on batches and heads."""
        if self._untiled_counts and self.context.device.type != "cpu":
            dim = self._add_axis("programs", {"size": 1, "counts_programs": 1})
            count = math.prod(self._untiled_counts, start=_COUNT_SCALE)
            self._hints[dim] = size_class(count) // _COUNT_SCALE
            self._untiled_counts = []

    def dot(self, a: _C.Operand, b: _C.Operand, acc: _C.Operand | None, dtype: Any) -> DeviceValue:
        return self.product(self.tracer.dot(a, b, acc, dtype))

    def product(self, product: _C.Operand) -> DeviceValue:
        """Gives finer hints for the sizes on which a GPU's tiles for this product depend."""
        if self.context.device.type == "cpu":
            return DeviceValue(product)
        self._count_programs()
        for dim in product.shape[-2:]:
            # A head of 64 would fill half of a tile that is chosen for 128.
            if isinstance(extent := self._extents.get(dim), HostScalar) and self._hints[dim] == 128:
                self._hints[dim] = fine_size_class(extent)
        sides = [dim for dim in product.shape[-2:] if dim in self._grid_extents]
        # A GPU runs few waves of such tiles, and the best tile is one that fills the last.
        if len(sides) == 2:
            extents = [self._grid_extents[dim] for dim in sides]
            if math.prod(map(size_class, extents)) <= _FEW_WAVES:
                for dim, extent in zip(sides, extents, strict=True):
                    if isinstance(extent, HostScalar):
                        self._hints[dim] = fine_size_class(extent)
        return DeviceValue(product)

    def axis_between(self, begin: Any, end: Any) -> _C.Dim | None:
        """The axis of the range `[begin, end)`; None if its length is known too late."""
        if isinstance(begin, int) and begin == 0 and (known := self._axis_named_by(end)):
            return known
        if isinstance(begin, int | HostScalar) and isinstance(end, int | HostScalar):
            return self.whole_axis(_at_least_zero(end - begin))
        distance = self.tracer.distance(self.operand(begin), self.operand(end))
        if distance is None or distance.dim is not None:
            return None if distance is None else distance.dim
        terms = (self._scalars[param.id] * factor for param, factor in distance.terms)
        return self.whole_axis(_at_least_zero(sum(terms, distance.constant)))

    def axis_of_steps(self, begin: Any, end: Any, step: Any) -> _C.Dim | None:
        """As `axis_between`, for a positive step."""
        is_host = isinstance(begin, int | HostScalar) and isinstance(end, int | HostScalar)
        if is_host and self._axis_named_by(end) is None:
            length = _at_least_zero(end - begin)
        elif (dim := self.axis_between(begin, end)) is not None:
            length = self.size_of(dim)
        else:
            return None
        if isinstance(length, DeviceValue):
            return self.axis_between(
                0, self.pointwise("floor_divide", length, operator.index(step))
            )
        return self.whole_axis((length + step - 1) // step)

    def shape(self, sizes: Any) -> list[_C.Dim]:
        return list(map(self._axis_of_size, flattened(sizes)))

    def _axis_of_size(self, size: Any) -> _C.Dim:
        if isinstance(size, Tile):
            return size.dim
        if python_type(size) is not int and not isinstance(size, int):
            raise exc.InvalidAPIUsage(f"A shape holds tiles and ints, not {describe(size)}.")
        if isinstance(size, DeviceValue):
            dim = self.axis_between(0, size)
        else:
            dim = self._axis_named_by(size) or self.whole_axis(size)
        if dim is None:
            raise _dynamic_size()
        return dim

    def _axis_named_by(self, size: Any) -> _C.Dim | None:
        if isinstance(size, DeviceValue | FixedSize):
            return size.size_of
        return self.registered_axis(size) if getattr(size, "axis", None) else None

    def _add_axis(self, name: str, origin: dict[str, int]) -> _C.Dim:
        dim = self.tracer.add_axis(name, origin)
        self._hints[dim] = None
        return dim


def _allows_tf32() -> bool:
    """Each of PyTorch's ways to set the precision shows here."""
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")


def _dot_precision(context: Context) -> str:
    if (given := context.settings.dot_precision) is not None:
        return DOT_PRECISIONS.get(given, given)
    return "tf32" if context.guards.read_state(_allows_tf32) else "ieee"


def direct_usage(tensor: HostTensor) -> exc.Base:
    return exc.HostTensorDirectUsage(
        "Device code reaches a host tensor's elements only through a subscript, such as "
        f"{tensor.name or 'x'}[tile], or {tensor.name or 'x'}[...] for all of them. Take views of "
        "it before the loop."
    )


def _dynamic_size() -> exc.Base:
    return exc.ShapeSpecializingAllocation(
        "This size is known only on the device. Use a tile, a block size or a size that the host "
        "knows, and mask the lanes that are too many."
    )


def _key_of(value: HostScalar | HostTensor) -> Hashable:
    return ("tensor", id(value)) if isinstance(value, HostTensor) else ("scalar", value.key)


def _at_least_zero(length: Any) -> Any:
    return length if length >= 0 else 0
