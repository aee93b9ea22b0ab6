"""Operands meet at their own tile axes, by the rules of codegen/trace/device/line_up.cpp."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .. import exc
from .._base.integers import next_power_of_2
from .values import WHOLE, Axes, Axis, Value, check_lined_up, make_value, uncut

_Dim = tuple[int, Axis | None]


def _dims(sizes: Sequence[int], axes: Axes) -> list[_Dim]:
    return list(zip(sizes, map(uncut, axes), strict=True))


def _is_tuned(dim: _Dim) -> bool:
    return dim[1] is not None and dim[1].is_tuned


def _is_unit(dim: _Dim) -> bool:
    return dim[0] == 1 and not _is_tuned(dim)


def _is_tile(dim: _Dim) -> bool:
    return dim[1] not in (None, WHOLE) and not _is_unit(dim)


def _lines_up(a: _Dim, b: _Dim) -> bool:
    return a[0] == b[0] and (a[1] is b[1] or not (_is_tuned(a) or _is_tuned(b)))


def _find(own: list[_Dim], target: list[_Dim], order: int) -> list[int] | None:
    rest = iter(list(enumerate(target))[::order])
    places = [
        next((i for i, b in rest if (a[1] is b[1] if _is_tile(a) else _lines_up(a, b))), -1)
        for a in own[::order]
    ]
    return None if -1 in places else places[::order]


def _like(value: Value, lanes: Tensor, axes: Sequence[Axis | None]) -> Value:
    result = make_value(lanes)
    vars(result).update(vars(value), axes=tuple(axes))
    return result


def _at_own_axes(x: Value, target: list[_Dim], may_grow: bool) -> Value:
    dims, added = _dims(x.shape, x.axes), len(target) - x.ndim
    if added <= 0 or not any(map(_is_tile, dims)):
        return x
    kept = [i for i, dim in enumerate(dims) if not _is_unit(dim)]
    own, partners = [dims[i] for i in kept], [target[added + i] for i in kept]
    if (places := _find(own, target, 1)) is None or places != _find(own, target, -1):
        return x
    pairs = list(zip(own, partners, strict=True))
    fits_at_right = all(may_grow if _is_unit(b) else _lines_up(a, b) for a, b in pairs)
    # If both fit, the tracer has refused the kernel, unless they do so only in this call.
    meets_another = any(_is_tile(a) and not _is_unit(b) and a[1] is not b[1] for a, b in pairs)
    if fits_at_right and not meets_another:
        return x
    sources = [kept[places.index(i)] if i in places else None for i in range(len(target))]
    shape = [1 if i is None else x.size(i) for i in sources]
    return _like(x, x.reshape(shape), [None if i is None else x.axes[i] for i in sources])


def _narrowed(x: Value, target: list[_Dim]) -> Value:
    """A new value whose length is rounded up to a power of two takes that of a `:`."""
    for dim, (size, axis) in zip(range(-1, -x.ndim - 1, -1), target[::-1], strict=False):
        if axis is WHOLE and x.axes[dim] is None and size < x.size(dim) == next_power_of_2(size):
            x = _like(x, x.narrow(dim, 0, size), x.axes)
    return x


def line_up(operands: Sequence[Any]) -> list[Any]:
    """Those that are not device values stay as they are."""
    values = [x for x in operands if isinstance(x, Value) and x.ndim]
    if len(values) < 2:
        return list(operands)
    rank = max(x.ndim for x in values)
    columns = zip(*(_dims(x.shape, x.axes) for x in values if x.ndim == rank), strict=True)
    target = [min(column, key=lambda dim: (_is_unit(dim), dim[1] is None)) for column in columns]
    lined = [_at_own_axes(x, target, True) if isinstance(x, Value) else x for x in operands]
    for other in values:
        dims = _dims(other.shape, other.axes)
        lined = [_narrowed(x, dims) if isinstance(x, Value) else x for x in lined]
    return lined


def fit_to(x: Tensor, shape: Sequence[int], axes: Axes, role: str) -> Tensor:
    """`x` in the shape of a subscript that it is assigned to."""
    if not isinstance(x, Value):
        return x.expand(shape)
    while x.ndim > len(shape) and _is_unit((x.size(0), x.axes[0])):
        x = _like(x, x.squeeze(0), x.axes[1:])
    message = f"The subscript has shape {list(shape)}, but {role} has {list(x.shape)}."
    if x.ndim > len(shape):
        raise exc.RankMismatch(message)
    target = _dims(shape, axes)
    x = _narrowed(_at_own_axes(x, target, False), target)
    for size, axis, (wanted, other) in zip(x.shape[::-1], x.axes[::-1], target[::-1], strict=False):
        if size not in (1, wanted):
            raise exc.ShapeMismatch(message)
        if size > 1:
            check_lined_up(axis, other)
    return x.expand(shape)
