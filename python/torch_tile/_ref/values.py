"""Device values: tensors with every lane of their tiles, which know the axis of each dimension."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from .. import exc

_P = ParamSpec("_P")
_R = TypeVar("_R")


@dataclass(eq=False)
class Axis:
    """What a loop runs along. The mask is here and not on a value, so it ends with the loop."""

    is_registered: bool = False
    is_tuned: bool = False  # The config decides its width, so it lines up with no other axis.
    is_running: bool = False
    # Which lanes are live now, over the dimensions (*parents, self). None says all of them.
    mask: Tensor | None = None
    parents: tuple[Axis, ...] = ()
    loop: range | None = None  # While it runs: where its tiles begin,
    begin: int = 0  # and where this one does.
    # Past the end of a slice, one value has padding of its own. It gets another axis for that,
    is_cut: bool = False
    uncut: Axis | None = None  # in place of this one.


# That of every `:` longer than 1.
WHOLE = Axis()
# A dimension with no axis has no padding, and lines up with any other of its size.
Axes = tuple[Axis | None, ...]


class Origin(enum.Flag):
    """What has gone into a value, besides constants and the host's numbers."""

    POSITION = enum.auto()  # That of a lane or of a loop.
    MEMORY = enum.auto()


class Buffer:
    """What a tensor shares with its views. The pieces of a cut have parts of it."""

    def __init__(self, whole: Buffer | None = None) -> None:
        self._enclosing: tuple[Buffer, ...] = (whole, *whole._enclosing) if whole else ()
        self._all_at: int | None = None
        self._part_at: int | None = None

    def lies_in(self, whole: Buffer) -> bool:
        return self is whole or whole in self._enclosing

    def overwrite(self, line: int) -> None:
        self._all_at = line
        for whole in self._enclosing:
            whole._part_at = line

    def overwritten_at(self) -> int | None:
        """The line of an in-place operator that has changed any of it."""
        lines = (self._all_at, self._part_at, *(whole._all_at for whole in self._enclosing))
        return next(filter(None, lines), None)


class Value(Tensor):
    """A tensor on the device. Any other tensor in device code is the host's."""

    axes: Axes
    buffer: Buffer
    origin = Origin(0)
    is_uniform = False  # Whether it was made by filling.
    is_index = False  # See indices.py,
    trail: Any = None  # and carried.py.
    # Of a view, how it was taken, and of its root, weak references to the views. See in_place.py.
    root: Value | None = None
    steps: tuple[Any, ...] = ()
    views: tuple[Any, ...] = ()
    load: Any = None  # Set if it is a subscript of a host tensor.

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __repr__(self) -> str:  # type: ignore[override]
        with torch._C.DisableTorchFunction():
            return _show_live_lanes(self)


def plain_torch(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Inside the function, PyTorch has its usual meaning."""

    @functools.wraps(function)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        with torch._C.DisableTorchFunction():
            return function(*args, **kwargs)

    return wrapper


def make_value(tensor: Tensor, axes: Iterable[Axis | None] | None = None) -> Value:
    value = tensor.as_subclass(Value)
    value.axes = (None,) * tensor.ndim if axes is None else tuple(axes)
    value.buffer = Buffer()
    return value


def lanes_of(value: Tensor) -> Tensor:
    """What it holds now, with that history, whatever `set_lanes` gives it later."""
    return value.as_subclass(Tensor)


def set_lanes(value: Value, lanes: Tensor) -> None:
    """For every name of the value. What autograd has saved of it stays as it was."""
    torch._C._swap_tensor_impl(value, lanes.as_subclass(Value))


def cut_short(value: Value, counts: dict[int, int]) -> Value:
    """Along each of these dimensions, the lanes from its count on become padding."""
    axes = list(value.axes)
    for dim, count in counts.items():
        axes[dim] = cut_axis(axes[dim], torch.arange(value.size(dim), device=value.device) < count)
    value.axes = tuple(axes)
    return value


def cut_axis(axis: Axis | None, live: Tensor) -> Axis:
    whole = axis or Axis()
    mask = live if whole.mask is None else live & whole.mask
    return replace(whole, is_running=True, mask=mask, is_cut=True, uncut=uncut(axis))


def uncut(axis: Axis | None) -> Axis | None:
    return axis.uncut if axis and axis.is_cut else axis


def storage_of(tensor: Tensor) -> torch.UntypedStorage:
    """Also under torch.func, whose wrappers have none."""
    return torch.func.debug_unwrap(tensor).untyped_storage()


def is_host_tensor(value: object) -> bool:
    return isinstance(value, Tensor) and not isinstance(value, Value)


def axes_of(tensor: Tensor) -> Axes:
    if isinstance(tensor, Value):
        return tensor.axes
    if tensor.ndim > 0:
        raise host_tensor_error()
    return ()


def host_tensor_error() -> exc.Base:
    return exc.HostTensorDirectUsage(
        "Device code reaches a host tensor only through a subscript, such as x[tile], or x[...] "
        "for all of it."
    )


def broadcast_axes(shape: Sequence[int], operands: Iterable[Tensor]) -> Axes:
    """The axes of a result of this shape, whose operands line up from the right."""
    result: list[Axis | None] = [None] * len(shape)
    varying: list[list[Axis | None]] = [[] for _ in shape]
    for operand in operands:
        axes = axes_of(operand)
        for dim in range(-min(operand.ndim, len(shape)), 0):
            axis, chosen = uncut(axes[dim]), result[dim]
            is_uniform = operand.stride(dim) == 0 or getattr(operand, "is_uniform", False)
            if operand.size(dim) == shape[dim] > 1 and (axis is not axes[dim] or not is_uniform):
                varying[dim].append(axes[dim])
            if operand.size(dim) > 1:
                check_lined_up(chosen, axis)
            is_better = chosen is None or not chosen.is_running
            if axis is not None and is_better and operand.size(dim) == shape[dim]:
                result[dim] = axis
    return tuple(map(_with_common_cut, result, varying))


def _with_common_cut(axis: Axis | None, operands: list[Axis | None]) -> Axis | None:
    masks = [each.mask for each in operands if each and each.is_cut and each.mask is not None]
    if not masks or len(masks) < len(operands):
        return axis
    return cut_axis(axis, functools.reduce(torch.logical_or, masks))


def check_lined_up(a: Axis | None, b: Axis | None) -> None:
    """Refuses two axes that have one width only by the chance of this config."""
    a, b = uncut(a), uncut(b)
    if a is None or b is None or a is b:
        return
    if (a.is_tuned or b.is_tuned) and all(axis.is_tuned or axis is WHOLE for axis in (a, b)):
        raise exc.ShapeMismatch(
            "A tile's axis does not line up with that of another tile or of a `:`, whatever their "
            "sizes are now. Subscript both with one tile, or add a dimension with None."
        )


def live_lanes(axes: Axes, dims: Iterable[int] | None = None) -> Tensor | None:
    """False on the padding along `dims`, with size 1 elsewhere. None if there is no padding."""
    masks = [
        _place(axis.mask, [*_parent_dims(axis, axes), dim % len(axes)], len(axes))
        for dim in (range(len(axes)) if dims is None else dims)
        if (axis := axes[dim]) is not None and axis.mask is not None
    ]
    return functools.reduce(torch.logical_and, masks) if masks else None


def _parent_dims(axis: Axis, axes: Axes) -> list[int]:
    if not all(parent in axes for parent in axis.parents):
        raise exc.InvalidJaggedTileUsage(
            "A value with a jagged axis must also have the axes of its lengths."
        )
    return [axes.index(parent) for parent in axis.parents]


def _place(mask: Tensor, dims: list[int], rank: int) -> Tensor:
    padded = mask.reshape([*mask.shape, *[1] * (rank - mask.ndim)])
    return padded.movedim(list(range(mask.ndim)), dims)


def _show_live_lanes(value: Value) -> str:
    def rows(lanes: Tensor, live: Tensor) -> Any:
        if lanes.ndim == 1:
            return lanes[live].tolist()
        return [rows(*pair) for pair in zip(lanes, live, strict=True)]

    lanes = value.as_subclass(Tensor)
    has_parents = all(p in value.axes for axis in value.axes if axis for p in axis.parents)
    mask = live_lanes(value.axes) if has_parents else None
    live = torch.ones_like(lanes, dtype=torch.bool) if mask is None else mask.expand(lanes.shape)
    for dim, axis in enumerate(value.axes):
        if axis is not None and axis.mask is not None:
            kept = (slice(None),) * dim + (axis.mask.reshape(-1, axis.mask.size(-1)).any(0),)
            lanes, live = lanes[kept], live[kept]
    return repr(lanes) if live.all() else f"jagged({rows(lanes, live)})"


def fill_padding(value: Tensor, fill: float, dims: Iterable[int] | None = None) -> Tensor:
    live = live_lanes(axes_of(value), dims)
    return value if live is None else torch.where(live, value, as_tensor(fill, value))


def as_tensor(value: Tensor | float, like: Tensor) -> Tensor:
    """A number or a tensor in the dtype of `like`, converted as `Tensor.to` does."""
    if not isinstance(value, Tensor):
        value = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
    return value.to(like.dtype).to(like.device)


def widen(tensor: Tensor) -> Tensor:
    """Floats narrower than fp32 as fp32."""
    return tensor.float() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor
