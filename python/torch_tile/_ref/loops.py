"""The iterations of `tile`, `grid` and `jagged_tile`, in row-major order."""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import exc
from .accesses import Accesses
from .carried import CarriedTiles
from .slots import Slots
from .store_log import StoreLog
from .tiles import BlockSize, RefTile, RunTimeInt
from .values import Axis, axes_of, fill_padding, plain_torch
from .variables import LoopVariables, loops_over_range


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
        return self._run(self._tiles(intervals, widths), whole, [width.axis for width in widths])

    def grid(self, begins: Any, ends: Any, steps: Any, whole: bool) -> Iterator[Any]:
        steps = [1 if each is None else each for each in steps]
        ranges = [
            range(*map(_read_int, bounds)) for bounds in zip(begins, ends, steps, strict=True)
        ]
        return self._run(itertools.product(*(map(RunTimeInt, each) for each in ranges)), whole)

    def python_range(self, *bounds: Any) -> Iterable[int]:
        """As the iterable of a `for` in device code, `range` means `grid`."""
        steps = range(*bounds)
        if self.depth == 0 or not loops_over_range(self.slots.source, self.slots.kernel_frame()):
            return steps
        return self.grid([steps.start], [steps.stop], [steps.step], False)

    @plain_torch
    def jagged_tile(self, lengths: Tensor) -> Iterator[Any]:
        parents = tuple(axis for axis in axes_of(lengths) if axis is not None and axis.is_running)
        if lengths.ndim == 0 or len(parents) != lengths.ndim:
            raise exc.InvalidJaggedTileUsage("Each axis of the lengths must be an enclosing tile.")
        lengths = fill_padding(lengths, 0)
        interval = range(int(lengths.max()))
        width = self._tuned(0, len(interval))
        width.axis.parents = parents
        return self._run(self._tiles([interval], [width], lengths), False, [width.axis])

    def _tuned(self, position: int, extent: int) -> BlockSize:
        return BlockSize(self.slots.block_size(position) or max(extent, 1), Axis(is_tuned=True))

    def _run(
        self, points: Iterator[tuple[Any, ...]], whole: bool, axes: Sequence[Axis] = ()
    ) -> Iterator[Any]:
        frame = self.slots.kernel_frame()
        variables = LoopVariables(self.slots.source, frame)
        carried = CarriedTiles(axes if self.depth else (), variables.older)
        if self.depth == 0:
            self.stores = StoreLog()
        scope = contextlib.nullcontext() if self.depth else self.accesses.top_level_loop()
        self.depth += 1
        try:
            with scope:
                for point in points:
                    if self.depth == 1:
                        self.stores.program += 1
                    carried.begin_iteration()
                    yield point if whole else point[0]
                    variables.check()
                    carried.end_iteration()
        except GeneratorExit:  # Python ignores what is raised here.
            error = exc.StatementNotSupported("A device loop cannot `break` or `return`.")
            self.left_early = self.left_early or error.at(self.slots.source.file, frame.f_lineno)
            raise
        finally:
            self.depth -= 1

    def _tiles(
        self, intervals: list[range], widths: list[BlockSize], lengths: Tensor | None = None
    ) -> Iterator[tuple[RefTile, ...]]:
        for width in widths:
            if width.axis.is_running:
                raise exc.NestedDeviceLoopsConflict(
                    "Loops that share a registered block size cannot nest."
                )
            width.axis.is_running = True
        for tiles in itertools.product(*map(self._cut, intervals, widths)):
            for tile in tiles:
                tile.axis.mask = _mask_of(tile, lengths)
                tile.axis.loop, tile.axis.begin = tile.loop, int(tile.begin)
                tile.begin.follows = frozenset([tile.axis])
            yield tiles
        for width in widths:
            width.axis.is_running, width.axis.mask, width.axis.loop = False, None, None

    def _cut(self, interval: range, width: BlockSize) -> list[RefTile]:
        loop = range(interval.start, interval.stop, width)
        return [
            RefTile(loop, RunTimeInt(begin), width, self.index_dtype, self.device) for begin in loop
        ]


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
