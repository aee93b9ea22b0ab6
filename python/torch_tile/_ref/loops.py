"""The iterations of `tile`, `grid` and `jagged_tile`, in row-major order."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import exc
from .._base.limits import MOST_UNROLLED
from .accesses import Accesses
from .carried import CarriedTiles
from .slots import Slots
from .store_log import StoreLog
from .tiles import BlockSize, RefTile, RunTimeInt, UnrollableInt, needs_the_device
from .values import Axis, axes_of, fill_padding, plain_torch
from .variables import Known, LoopVariables, loops_over_range


class Loops:
    def __init__(self, slots: Slots, device: torch.device, index_dtype: torch.dtype) -> None:
        self.slots = slots
        self.device = device
        self.index_dtype = index_dtype
        self.accesses = Accesses(slots.source)
        self.stores = StoreLog()
        self.depth = 0
        self.left_early: exc.Base | None = None

    def tile(self, begins: Any, ends: Any, block_sizes: Any, whole: bool) -> Iterator[Any]:
        intervals = list(map(range, map(_read_int, begins), map(_read_int, ends)))
        positions = itertools.count()
        widths = [
            self._tuned(next(positions), len(interval)) if given is None else _given(given)
            for interval, given in zip(intervals, block_sizes, strict=True)
        ]
        axes = [width.axis for width in widths]
        return self._run(self._tiles(intervals, widths), whole, _knowing(*begins, *ends), axes)

    def grid(self, begins: Any, ends: Any, steps: Any, whole: bool) -> Iterator[Any]:
        steps = [1 if each is None else each for each in steps]
        ranges = [
            range(*map(_read_int, bounds)) for bounds in zip(begins, ends, steps, strict=True)
        ]
        known = _knowing(*begins, *ends, *steps)
        if self.depth and known is not Known.NOTHING and _are_few(ranges):
            known = Known.INDICES
        index = UnrollableInt if known is Known.INDICES else RunTimeInt
        return self._run(_points(ranges, index), whole, known)

    def python_range(self, *bounds: Any) -> Iterable[int]:
        """As the iterable of a `for` in device code, `range` means `grid`."""
        steps = range(*bounds)
        if self.depth == 0 or not loops_over_range(self.slots.source, self.slots.kernel_frame()):
            return steps
        begin, end, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        return self.grid([begin], [end], [step], False)

    @plain_torch
    def jagged_tile(self, lengths: Tensor) -> Iterator[Any]:
        parents = tuple(axis for axis in axes_of(lengths) if axis is not None and axis.is_running)
        if lengths.ndim == 0 or len(parents) != lengths.ndim:
            raise exc.InvalidJaggedTileUsage("Each axis of the lengths must be an enclosing tile.")
        lengths = fill_padding(lengths, 0)
        interval = range(int(lengths.max()))
        width = self._tuned(0, len(interval))
        width.axis.parents = parents
        return self._run(
            self._tiles([interval], [width], lengths), False, Known.NOTHING, [width.axis]
        )

    def _tuned(self, position: int, extent: int) -> BlockSize:
        return BlockSize(self.slots.block_size(position) or max(extent, 1), Axis(is_tuned=True))

    def _run(
        self,
        points: Generator[tuple[Any, ...]],
        whole: bool,
        known: Known,
        axes: Sequence[Axis] = (),
    ) -> Iterator[Any]:
        frame = self.slots.kernel_frame()
        variables = LoopVariables(self.slots.source, frame, known)
        carried = CarriedTiles(axes if self.depth else (), variables.older)
        if self.depth == 0:
            self.stores = StoreLog()
            self.accesses.begin_loop()
        self.depth += 1
        try:
            for point in points:
                if self.depth == 1:
                    self.stores.program += 1
                carried.begin_iteration()
                yield point if whole else point[0]
                if self.left_early:
                    raise self.left_early
                variables.check()
                carried.end_iteration()
        except GeneratorExit:  # Python closes the loop as soon as a `break` leaves it.
            try:
                if self.depth == 1:
                    raise exc._leaves_grid().at(self.slots.source.file, frame.f_lineno)
                variables.check()
                carried.end_iteration()
            except exc.Base as error:  # From here Python would ignore it.
                self.left_early = self.left_early or error
            raise
        finally:
            points.close()
            self.depth -= 1

    def _tiles(
        self, intervals: list[range], widths: list[BlockSize], lengths: Tensor | None = None
    ) -> Generator[tuple[RefTile, ...]]:
        for width in widths:
            if width.axis.is_running:
                raise exc.NestedDeviceLoopsConflict(
                    "Loops that share a registered block size cannot nest."
                )
            width.axis.is_running = True
        try:
            for tiles in itertools.product(*map(self._cut, intervals, widths)):
                for tile in tiles:
                    tile.axis.mask = _mask_of(tile, lengths)
                    tile.axis.loop, tile.axis.begin = tile.loop, int(tile.begin)
                    tile.begin.follows = frozenset([tile.axis])
                yield tiles
        finally:
            for width in widths:
                width.axis.is_running, width.axis.mask, width.axis.loop = False, None, None

    def _cut(self, interval: range, width: BlockSize) -> list[RefTile]:
        loop = range(interval.start, interval.stop, width)
        return [
            RefTile(loop, RunTimeInt(begin), width, self.index_dtype, self.device) for begin in loop
        ]


def _points(ranges: list[range], index: type[int]) -> Generator[tuple[int, ...]]:
    """itertools.product would first list each range, of which a `break` may leave most."""
    if not ranges:
        yield ()
    elif all(ranges):
        for first in ranges[0]:
            yield from ((index(first), *rest) for rest in _points(ranges[1:], index))


def _knowing(*bounds: Any) -> Known:
    is_late = any(isinstance(bound, Tensor) or needs_the_device(bound) for bound in bounds)
    return Known.NOTHING if is_late else Known.COUNT


def _are_few(ranges: list[range]) -> bool:
    return math.prod(len(each[: MOST_UNROLLED + 1]) for each in ranges) <= MOST_UNROLLED


@plain_torch
def _mask_of(tile: RefTile, lengths: Tensor | None) -> Tensor | None:
    if lengths is not None:
        return tile.index < lengths.unsqueeze(-1)
    return None if tile.end - tile.begin == tile.block_size else tile.index < tile.end


def _given(block_size: Any) -> BlockSize:
    if isinstance(block_size, BlockSize) and block_size.axis.is_registered:
        return block_size
    width = _read_int(block_size)
    if width < 1:
        raise exc.InvalidAPIUsage(f"A block size must be positive, but this one is {width}.")
    return BlockSize(width, Axis())


@plain_torch
def _read_int(value: Any) -> int:
    if isinstance(value, RefTile):
        raise exc.TileOfTile("To subdivide a tile, pass its .begin and .end.")
    return operator.index(value)
