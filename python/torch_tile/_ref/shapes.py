"""Functions that move, add or drop dimensions, and what they do to the axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import exc
from .._base.sequences import as_tuple
from .._frontend.semantics.rules import spread_subscript, unplaced
from .calls import Call, tensors_in, with_axes
from .tiles import BlockSize, read_shape
from .values import (
    Axes,
    Axis,
    axes_of,
    broadcast_axes,
    cut_short,
    fill_padding,
    live_lanes,
    make_value,
    uncut,
)

_UNSIZED = ("flatten", "unflatten", "ravel")  # Reshapes that are not given the whole shape.


def with_new_dims(value: Tensor, index: Any) -> Tensor:
    """For a subscript that moves no lanes."""
    entries, old = spread_subscript(as_tuple(index), value.ndim), iter(axes_of(value))
    return make_value(value[tuple(entries)], [None if x is None else next(old) for x in entries])


def _size(call: Call) -> Any:
    value = call.input
    sizes = [
        size if axis is None else BlockSize(size, axis)
        for size, axis in zip(value.shape, axes_of(value), strict=True)
    ]
    dim = call.argument(1, "dim")
    return torch.Size(sizes) if dim is None else sizes[dim]


def _permute(call: Call) -> Tensor:
    axes = axes_of(call.input)
    # The sizes of a probe say where each dimension went.
    probe = call.run_on(torch.empty(list(range(len(axes))), device="meta"))
    return make_value(call.run(), [axes[dim] for dim in probe.shape])


def _unsqueeze(call: Call) -> Tensor:
    result = call.run()
    return make_value(result, _insert(axes_of(call.input), call.argument(1, "dim")))


def _insert(axes: Axes, dim: int) -> Axes:
    dim %= len(axes) + 1
    return (*axes[:dim], None, *axes[dim:])


def _squeeze(call: Call) -> Tensor:
    value, result = call.input, call.run()
    asked = range(value.ndim) if call.argument(1, "dim") is None else call.sequence(1, "dim")
    dropped = {dim % value.ndim for dim in asked if value.ndim > 0 and value.size(dim) == 1}
    return make_value(result, [a for dim, a in enumerate(axes_of(value)) if dim not in dropped])


def _asked_axes(call: Call, rank: int) -> Axes:
    """The axes that the tiles, block sizes or other value among the arguments ask for."""
    if call.name.endswith("_as"):
        return axes_of(call.argument(1, "other"))
    if call.name in _UNSIZED or isinstance(call.argument(1, "dtype"), torch.dtype):
        return (None,) * rank
    return read_shape(call.sequence(1, "shape" if "shape" in call.kwargs else "size"))[1]


def _expand(call: Call) -> Tensor:
    result = call.run()
    asked = make_value(result, _asked_axes(call, result.ndim))
    return make_value(result, broadcast_axes(result.shape, [call.input, asked]))


def _reshape(call: Call) -> Tensor:
    value = call.input
    result = call.run_on(value.contiguous())
    if value.itemsize > result.itemsize:  # As a reshape of each element's parts into one row.
        parts = result.unflatten(-1, (value.size(-1), value.itemsize // result.itemsize))
        value = make_value(parts, (*axes_of(value), None))
    elif value.itemsize < result.itemsize:
        parts = value.unflatten(-1, (result.size(-1), result.itemsize // value.itemsize))
        return make_value(result, _reshaped_axes(value, parts, [None] * parts.ndim)[:-1])
    return make_value(result, _reshaped_axes(value, result, list(_asked_axes(call, result.ndim))))


def _reshaped_axes(value: Tensor, result: Tensor, axes: list[Axis | None]) -> Axes:
    for old, new in _matching_runs(value.shape, result.shape):
        if len(old) == 1 and len(new) == 1:
            axes[new[0]] = axes_of(value)[old[0]] or axes[new[0]]
        elif (live := live_lanes(axes_of(value), old)) is not None:
            shape = [value.size(dim) if dim in old else 1 for dim in range(value.ndim)]
            masks = _factor(live, shape, [result.size(dim) for dim in new])
            for dim, mask in zip(new, masks, strict=True):
                axes[dim] = Axis(is_running=True, mask=mask)
    return tuple(axes)


def _matching_runs(old: Sequence[int], new: Sequence[int]) -> Iterator[tuple[range, range]]:
    """The shortest runs of dimensions that hold the same lanes before and after a reshape."""
    i = j = 0
    while i < len(old) and j < len(new) and 0 not in old:
        if (old[i] == 1) != (new[j] == 1):
            i, j = i + (old[i] == 1), j + (new[j] == 1)
            continue
        i_end, j_end = i + 1, j + 1
        while (left := math.prod(old[i:i_end])) != (right := math.prod(new[j:j_end])):
            i_end, j_end = i_end + (left < right), j_end + (right < left)
        yield range(i, i_end), range(j, j_end)
        i, j = i_end, j_end


def _factor(live: Tensor, old_shape: list[int], new_shape: list[int]) -> list[Tensor]:
    """One mask for each new dimension, such that together they are `live`."""
    if all(size <= old for size, old in zip(live.shape, old_shape, strict=True)):
        lanes = live.expand(old_shape).reshape(new_shape)
        masks = [lanes.movedim(dim, 0).reshape(n, -1).any(1) for dim, n in enumerate(new_shape)]
        if math.prod(int(mask.sum()) for mask in masks) == int(lanes.sum()):
            return masks
    raise exc.UnsupportedOperation("This reshape would mix a tile's padding with its live lanes.")


def with_constant_length(value: Tensor, dim: int, name: str) -> Axes:
    if live_lanes(tuple(map(uncut, axes_of(value))), [dim]) is not None:
        raise exc.UnsupportedOperation(f"{name} cannot work along an axis that has padding.")
    axes = list(axes_of(value))
    if getattr(axes[dim], "is_tuned", False):
        raise exc.UnsupportedOperation(
            f"{name} needs an axis of constant length, which a tuned tile's is not. Give its loop "
            "a block_size, or subscript with `:`."
        )
    axes[dim] = None
    return tuple(axes)


def _stack(call: Call) -> Tensor:
    result, parts = call.run(), call.argument(0, "tensors")
    axes = broadcast_axes(parts[0].shape, parts)
    return make_value(result, _insert(axes, call.argument(1, "dim", 0)))


def _cat(call: Call) -> Tensor:
    result, dim = call.run(), call.argument(1, "dim", 0)
    parts = [make_value(t, with_constant_length(t, dim, "cat")) for t in call.tensors()]
    return make_value(result, broadcast_axes(result.shape, parts))


def _pieces(call: Call) -> Any:
    value, dim = call.input, call.argument(2, "dim", 0)
    axes = with_constant_length(value, dim, call.name)
    result = with_axes(call.run(), lambda _: axes)
    if (live := live_lanes(axes_of(value), [dim])) is not None:
        masks = tensors_in(call.run_on(live))
        for piece, mask in zip(tensors_in(result), masks, strict=True):
            cut_short(piece, {dim: int(mask.sum())})
    return result


def _unbind(call: Call) -> Any:
    dim = call.argument(1, "dim", 0)
    axes = list(with_constant_length(call.input, dim, call.name))
    del axes[dim]
    return with_axes(call.run(), lambda _: tuple(axes))


def _gather(call: Call) -> Tensor:
    index = call.argument(2, "index")
    result = call.input.gather(call.argument(1, "dim"), fill_padding(index, 0).long())
    return make_value(result, axes_of(index))


def _triangle(call: Call) -> Tensor:
    """Along a tile it counts indices, unless the diagonal makes up for where the tile lies."""
    value, diagonal = call.input, call.argument(1, "diagonal", 0)
    if value.ndim < 2:
        raise exc.RankMismatch(f"{call.name} needs at least two dimensions.")
    rows, columns = map(uncut, axes_of(value)[-2:])
    shift = int(diagonal)
    for sign, axis, other in [] if rows is columns else [(1, rows, columns), (-1, columns, rows)]:
        if axis is None or axis in getattr(diagonal, "follows", ()):
            continue
        if axis.loop is not None:
            is_chunk = not axis.is_tuned and not (other and other.loop is not None)
            is_square = value.size(-1) == value.size(-2) > 1
            if is_chunk and is_square and (axis.loop.start != 0 or len(axis.loop) > 1):
                raise unplaced(call.name, "this value")
            shift += sign * axis.begin
        elif axis.is_tuned:
            raise unplaced(call.name, "this value")
    return make_value(getattr(torch, call.name)(value, shift), axes_of(value))


RULES: dict[str, Callable[[Call], Any]] = {
    **dict.fromkeys(["size", "shape"], _size),
    **dict.fromkeys(["T", "mT", "H", "mH", "t", "transpose", "swapaxes", "swapdims"], _permute),
    **dict.fromkeys(["permute", "movedim", "moveaxis"], _permute),
    **dict.fromkeys(["expand", "expand_as", "broadcast_to"], _expand),
    **dict.fromkeys(["reshape", "view", "reshape_as", "view_as"], _reshape),
    **dict.fromkeys(_UNSIZED, _reshape),
    **dict.fromkeys(["split", "chunk"], _pieces),
    **dict.fromkeys(["tril", "triu"], _triangle),
    "unsqueeze": _unsqueeze,
    "squeeze": _squeeze,
    "stack": _stack,
    **dict.fromkeys(["cat", "concat", "concatenate"], _cat),
    "unbind": _unbind,
    "gather": _gather,
}
