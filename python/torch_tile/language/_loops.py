"""Loops, tiles, and what host code declares for them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import torch

from .. import exc
from .._base.limits import MOST_BLOCK_SIZE, MOST_UNROLLED
from .._base.modes import forward
from .._base.sequences import as_list, as_tuple, is_sequence


class Tile(Protocol):
    """One piece of a range, as `tile` yields it. In a shape it stands for its block size."""

    @property
    def begin(self) -> int:
        """The first index."""

    @property
    def end(self) -> int:
        """One past the last index, which is at most the end of the loop."""

    @property
    def block_size(self) -> int:
        """The full width, even on a short last piece."""

    @property
    def index(self) -> torch.Tensor:
        """`begin + arange(block_size)`."""

    @property
    def id(self) -> int:
        """`begin // block_size`."""

    @property
    def count(self) -> int:
        """How many pieces the loop has."""


class constexpr(NamedTuple):
    """Compiles the kernel once for each value: annotate a parameter, or wrap an argument."""

    value: object

    def __index__(self) -> int:
        if not isinstance(self.value, int):
            raise TypeError(f"{self.value!r} is not an int")
        return self.value

    def __bool__(self) -> bool:
        return bool(self.value)


def tile(begin_or_end: Any, end_or_none: Any = None, /, block_size: Any = None) -> Iterator[Any]:
    """Cuts `[0, end)` or `[begin, end)` into tiles; sequences give a tuple of tiles.

    The outermost such loop runs in parallel, and those inside it in sequence. A `block_size` of
    None is the config's to choose.
    """
    for size in as_tuple(block_size):
        if isinstance(size, float | str) or (isinstance(size, int) and size > MOST_BLOCK_SIZE):
            raise exc.InvalidAPIUsage(
                f"A block size must be an int up to {MOST_BLOCK_SIZE}, not {size!r}."
            )
    return forward("tile", *_by_axis(begin_or_end, end_or_none, block_size))


def grid(begin_or_end: Any, end_or_none: Any = None, /, step: Any = None) -> Iterator[Any]:
    """As `tile`, but yields each index as a scalar."""
    return forward("grid", *_by_axis(begin_or_end, end_or_none, step))


def _by_axis(first: Any, second: Any, step: Any) -> tuple[list[Any], list[Any], list[Any], bool]:
    """A loop's begins, ends and steps, and whether it yields tuples."""
    begin, end = (0, first) if second is None else (first, second)
    ends = list(as_tuple(end))
    begins, steps = (as_list(x) if is_sequence(x) else [x] * len(ends) for x in (begin, step))
    for values in (begins, steps):
        if len(values) != len(ends):
            raise exc.InvalidAPIUsage(
                f"This loop has {len(ends)} dimensions, but an argument has {len(values)} entries."
            )
    return [0 if each is None else each for each in begins], ends, steps, is_sequence(end)


def static_range(begin_or_end: int, end_or_none: int | None = None, /, step: int = 1) -> range:
    """A range of constants, whose loop is unrolled."""
    bounds = (0, begin_or_end, step) if end_or_none is None else (begin_or_end, end_or_none, step)
    if any(isinstance(each, float | str) for each in bounds) or (type(step) is int and step == 0):
        raise exc.InvalidAPIUsage(
            "hl.static_range cannot tell how often to unroll. Give it ints and a nonzero step."
        )
    steps: range = forward("static_range", *bounds)
    if steps[MOST_UNROLLED:]:
        raise exc.InvalidAPIUsage(
            f"hl.static_range unrolls a loop at most {MOST_UNROLLED} times, but this is {steps}. "
            "Use range, which stays a loop."
        )
    return steps


def jagged_tile(lengths: torch.Tensor) -> Iterator[Any]:
    """An inner loop in which each row is live up to its own length."""
    return forward("jagged_tile", lengths)


def barrier() -> None:
    """Between top-level loops: what the earlier ones wrote is visible to the later ones."""
    forward("barrier")


def register_block_size(min_or_max: int, max_or_none: int | None = None, /) -> int:
    """Declares a tunable power-of-two block size, which host code and several loops can share."""
    bounds = (1, min_or_max) if max_or_none is None else (min_or_max, max_or_none)
    return forward("register_block_size", *bounds)


def register_tunable(name: str, fragment: Any) -> Any:
    """Declares a tunable number, and returns `config[name]`."""
    if not isinstance(name, str) or not hasattr(fragment, "default"):
        raise exc.InvalidAPIUsage(
            "hl.register_tunable takes a name and a fragment, such as PowerOfTwoFragment(1, 8)."
        )
    return forward("register_tunable", name, fragment)


def specialize(value: Any) -> Any:
    """Makes a size, an int or a sequence of them constant, compiling once for each value."""
    if hasattr(value, "stride"):
        raise exc.InvalidAPIUsage(
            "hl.specialize takes a tensor's sizes or strides, not the tensor."
        )
    return forward("specialize", value)


def tile_begin(tile: Tile) -> int:
    """`tile.begin`."""
    return tile.begin


def tile_end(tile: Tile) -> int:
    """`tile.end`."""
    return tile.end


def tile_block_size(tile: Tile) -> int:
    """`tile.block_size`."""
    return tile.block_size


def tile_index(tile: Tile) -> torch.Tensor:
    """`tile.index`."""
    return tile.index


def tile_id(tile: Tile) -> int:
    """`tile.id`."""
    return tile.id


def tile_count(tile: Tile) -> int:
    """`tile.count`."""
    return tile.count
