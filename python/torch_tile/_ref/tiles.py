"""What loops yield: tiles, and ints that remember where they come from."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor

from .. import exc
from .indices import make_index
from .values import Axes, Axis, Origin, plain_torch


class BlockSize(int):
    """The width of an axis. In a shape it brings that axis."""

    axis: Axis

    def __new__(cls, width: int, axis: Axis) -> BlockSize:
        self = super().__new__(cls, width)
        self.axis = axis
        return self

    @property
    def is_run_time(self) -> bool:
        return self.axis.is_tuned

    @property
    @plain_torch
    def count(self) -> int:
        """The lanes from this one on are padding in every row."""
        mask = self.axis.mask
        return int(self) if mask is None or self.axis.parents else int(mask.sum())


class RunTimeInt(int):
    """An int that follows a loop's index. As a subscript it never counts from the end."""

    is_run_time = True
    # Set if a tile's end or its block size is part of the sum, so that a range may end here.
    width: BlockSize | None = None
    follows: frozenset[Axis] = frozenset()  # The tiles whose place has gone into it.


class UnrollableInt(RunTimeInt):
    """It follows only loops that the compiler unrolls where it needs a constant."""


def needs_the_device(number: object) -> bool:
    return isinstance(number, RunTimeInt) and not isinstance(number, UnrollableInt)


def _staying_run_time(method: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*args: object) -> Any:
        result = method(*args)
        if not isinstance(result, int):
            return result
        number = (RunTimeInt if any(map(needs_the_device, args)) else UnrollableInt)(result)
        number.follows = frozenset().union(*(getattr(a, "follows", ()) for a in args))
        if method.__name__ in ("__add__", "__radd__", "__sub__", "__rsub__"):
            widths = (a if isinstance(a, BlockSize) else getattr(a, "width", None) for a in args)
            number.width = next(filter(None, widths), None)
        return number

    return wrapper


_ARITHMETIC = "add radd sub rsub mul rmul floordiv rfloordiv mod rmod neg"
for _name in _ARITHMETIC.split():
    setattr(RunTimeInt, f"__{_name}__", _staying_run_time(getattr(int, f"__{_name}__")))


@dataclass(frozen=True, eq=False, repr=False)
class RefTile:
    loop: range
    begin: RunTimeInt
    block_size: BlockSize
    index_dtype: torch.dtype
    device: torch.device

    @property
    def axis(self) -> Axis:
        return self.block_size.axis

    @property
    def end(self) -> int:
        end = RunTimeInt(min(self.begin + self.block_size, self.loop.stop))
        end.width, end.follows = self.block_size, self.begin.follows
        return end

    @property
    def id(self) -> int:
        return self.begin // self.block_size

    @property
    def count(self) -> int:
        return len(self.loop)

    @property
    @plain_torch
    def index(self) -> Tensor:
        lanes = torch.arange(self.block_size, device=self.device) + self.begin
        index = make_index(lanes, (self.axis,), self.index_dtype)
        index.origin = Origin.POSITION
        return index

    def __index__(self) -> int:
        return int(self.block_size)

    def __add__(self, offset: Tensor | int) -> Tensor:
        return self.index + offset

    __radd__ = __add__

    def __sub__(self, offset: Tensor | int) -> Tensor:
        return self.index - offset

    def __iter__(self) -> NoReturn:
        raise exc.FailedToUnpackTupleAssign("This loop yields one tile, which cannot be unpacked.")

    def __mul__(self, _: object) -> NoReturn:
        raise exc.IncorrectTileUsage(
            "A tile is not a number. Use its .index, .begin, .end or .block_size."
        )

    __rmul__ = __floordiv__ = __mod__ = __lt__ = __le__ = __gt__ = __ge__ = __mul__

    def __repr__(self) -> str:
        return f"Tile(begin={self.begin}, end={self.end}, block_size={self.block_size})"


def axis_of_range(begin: Any, end: Any) -> BlockSize | None:
    """The width of the tile whose lanes the range names, as `tile.begin : tile.end` does."""
    width = end if isinstance(end, BlockSize) else getattr(end, "width", None)
    width = width or getattr(begin, "width", None)  # As in `n - tile.end : n - tile.begin`.
    if width is None or not isinstance(begin, int):
        return None
    return width if end - begin in (width, width.count) else None


def known_size(size: Any) -> Any:
    """An entry of a new value's shape, where `tile.end - tile.begin` means the tile."""
    if not needs_the_device(size):
        return size
    if (width := axis_of_range(0, size)) is None:
        raise exc.ShapeSpecializingAllocation(
            "This size is known only at run time. Use a tile, a block size or a constant."
        )
    return width


def read_shape(shape: Iterable[Any]) -> tuple[list[int], Axes]:
    """The sizes and the axes of a shape that may hold tiles and block sizes."""
    entries = list(shape)
    axes = tuple(e.axis if isinstance(e, RefTile | BlockSize) else None for e in entries)
    return [operator.index(entry) for entry in entries], axes
