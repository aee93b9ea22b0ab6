"""What PyTorch's functions mean in device code."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .. import exc
from .._base.sequences import as_tuple, is_sequence
from .._frontend.semantics import aten
from .._frontend.semantics.definitions import definition_of, selections, subscripts
from .._frontend.semantics.rules import (
    changes_host_tensor,
    lost_update,
    moves_no_lanes,
    reshapes_view,
    unsupported,
)
from . import in_place, indices, memory, pointwise_gradients, products, reductions, shapes
from .callers import Load, drops_result
from .calls import Call, tensors_in, with_axes
from .gradients import is_tracked
from .line_up import line_up
from .lineage import check_readable, inherit
from .tiles import RefTile
from .values import (
    Value,
    axes_of,
    broadcast_axes,
    fill_padding,
    host_tensor_error,
    is_host_tensor,
    live_lanes,
    make_value,
)

if TYPE_CHECKING:
    from .mode import RefMode

_RULES = {**shapes.RULES, **reductions.RULES}
_FILLS = {"zeros": 0, "empty": 0, "ones": 1, "full": None}
_DIVISIONS = ("floor_divide", "remainder", "fmod", "div", "divide", "__floordiv__", "__mod__")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_READS_ONE_NUMBER = ("__bool__", "__int__", "__float__", "__index__", "item")
_REVERSED_DIVISIONS = {"__rfloordiv__": "floor_divide", "__rmod__": "remainder"}

# The name of a mistake that PyTorch finds, by words of its message.
_ERRORS = {
    "Dimension out of range": exc.RankMismatch,
    "is invalid for input of size": exc.ShapeMismatch,
    "must match": exc.ShapeMismatch,
    "is out of bounds for dimension": exc.IndexOutOfBounds,
}


in_place.install()


class TorchOps(TorchFunctionMode):
    def __init__(self, mode: RefMode) -> None:
        super().__init__()
        self._mode = mode

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if not self._mode.on_device:
            return func(*args, **(kwargs or {}))
        name = aten.plain_name(func)
        if name == "__get__":  # A property, such as `.T`.
            name = func.__self__.__name__  # type: ignore[attr-defined]
        try:
            return self._call(Call(name, func, args, kwargs or {}))
        except (exc.Base, torch.OutOfMemoryError):
            raise
        except (RuntimeError, IndexError) as error:
            kinds = (kind for words, kind in _ERRORS.items() if words in str(error))
            raise next(kinds, exc.TypeInferenceError)(str(error)) from None

    def _call(self, call: Call) -> Any:
        if call.name in ("__getitem__", "__setitem__"):
            return self._subscript(call)
        args, kwargs, target, copies = aten.read_arguments(call.function, call.args, call.kwargs)
        name, function = call.name, call.function
        if aten.is_in_place(name):
            target = args[0]
            function = function if definition_of(function) else aten.out_of_place(function)
            if function is None:
                raise unsupported(name)
            name = name[:-1]
        call = Call(name, function, tuple(args), kwargs)
        if target is None:
            result = self._compute(call)
            return self._compute(Call("clone", torch.clone, (result,), {})) if copies else result
        if not isinstance(target, Value):
            raise changes_host_tensor()
        result = self._compute(call)
        if f"{name}_" not in aten.RESHAPES_IN_PLACE:
            result = in_place.result_like(target, result)
        elif target.root is not None:
            raise reshapes_view(name)
        is_lost = _is_unnamed_load(target) and drops_result()
        if is_lost and target.root is not None:
            raise lost_update()
        with self:
            in_place.update(target, result)
            if is_lost:
                target.load.tensor[target.load.subscript] = target
        return target

    def _subscript(self, call: Call) -> Any:
        owner, index, *stored = call.args
        arguments = [call.args]
        check_readable(call.name, arguments)
        self._mode.loops.accesses.note(call.args)
        if not isinstance(owner, Value):
            if stored:
                return memory.store(*call.args)
            loaded = inherit(call.name, arguments, memory.load(owner, index))
            loaded.load = Load.here(owner, index)
            return loaded
        if moves_no_lanes(index) and not stored:
            lanes = inherit(call.name, arguments, shapes.with_new_dims(owner, index))
            return in_place.as_view(lanes, owner, subscripts.step_of(index))
        if stored and _is_unnamed_load(owner):
            raise lost_update()
        entries = tuple(y for x in as_tuple(index) for y in (x if _are_tiles(x) else [x]))
        with self:
            if stored:
                new = subscripts.with_items(owner, entries, *stored)
                return in_place.update(owner, new, sets_items=True)
            return subscripts.subscript(owner, entries)

    def _compute(self, call: Call) -> Any:
        arguments = [call.args, *call.kwargs.values()]
        if any(isinstance(x, selections.Selection) for x in [*call.args, *call.kwargs.values()]):
            with self:
                return selections.apply(call.name, call.function, *call.args, **call.kwargs)
        if definition := definition_of(call.function):
            with self:
                return definition(*call.args, **call.kwargs)
        check_readable(call.name, arguments)
        return in_place.with_steps(call, inherit(call.name, arguments, self._by_rule(call)))

    def _by_rule(self, call: Call) -> Any:
        name = call.name
        if name.removeprefix("new_") in _FILLS:
            return self._fill(call)
        if name in _READS_ONE_NUMBER and _has_lanes(call.input):
            raise exc.ShapeMismatch(
                f"One number is needed here, not a value of shape {list(call.input.shape)}. "
                "Choose lane by lane with torch.where."
            )
        if name in ("rand", "randn"):
            zeros = self._fill(Call("zeros", torch.zeros, call.args, call.kwargs))
            return make_value(getattr(torch, f"{name}_like")(zeros), axes_of(zeros))
        if name == "arange":
            return self._mode.arange(*_arange_arguments(call), None)
        if not all(isinstance(t, Value) or t.ndim == 0 for t in call.tensors()):
            return _with_host_tensor(call)
        self._mode.loops.accesses.note(tensors := call.tensors())
        if any(map(is_tracked, tensors)):
            call = _for_autograd(call)
        if name in products.RULES:
            return products.RULES[name](*call.args, **call.kwargs)
        if name in _RULES:
            return _RULES[name](call)
        return _pointwise(call) if aten.is_pointwise(name) else _without_a_rule(call)

    def _fill(self, call: Call) -> Tensor:
        is_method = call.name.startswith("new_")
        fill = _FILLS[call.name.removeprefix("new_")]
        if fill is None:
            fill = call.argument(is_method + 1, "fill_value")
        default = call.input.dtype if is_method else None
        if call.name == "full":
            default = torch.as_tensor(fill).dtype
        dtype = call.kwargs.get("dtype") or default or torch.float32
        return self._mode.full(call.sequence(is_method, "size"), fill, dtype, None)


def _for_autograd(call: Call) -> Call:
    if call.name in _READS_ONE_NUMBER:  # As in PyTorch, a Python number has no gradient.
        return call.with_each(lambda x: make_value(x.detach(), axes_of(x)))
    # It would save a 0-d tensor of the host, which a store may yet change.
    return call.with_each(lambda x: x.clone() if is_host_tensor(x) else x)


def _is_unnamed_load(value: Value) -> bool:
    load = (value if value.root is None else value.root).load
    return load is not None and load.is_unnamed()


def _are_tiles(entry: Any) -> bool:
    return is_sequence(entry) and all(isinstance(each, RefTile) for each in entry)


def _arange_arguments(call: Call) -> tuple[list[Any], torch.dtype | None]:
    named = [call.kwargs[key] for key in ("start", "end", "step") if key in call.kwargs]
    bounds = [*call.args, *named]
    if "step" in call.kwargs and len(bounds) == 2:
        bounds.insert(0, 0)
    is_real = any(isinstance(bound, float) for bound in bounds)
    return bounds, call.kwargs.get("dtype") or (None if is_real else torch.int64)


def _has_lanes(value: Tensor) -> bool:
    is_tuned = isinstance(value, Value) and any(axis and axis.is_tuned for axis in value.axes)
    return is_tuned or value.numel() != 1


def _pointwise(call: Call) -> Any:
    if call.name not in ("to", "type_as", "new_tensor", "broadcast_tensors"):
        lined = line_up([*call.args, *call.kwargs.values()])
        kwargs = dict(zip(call.kwargs, lined[len(call.args) :], strict=True))
        call = Call(call.name, call.function, tuple(lined[: len(call.args)]), kwargs)
    operands = call.tensors()[call.name == "new_tensor" :]
    if call.name in ("to", "type_as"):
        operands = operands[:1]
    if index_dtype := indices.dtype_of(call):
        call = indices.widened(call)
    if call.name in _REVERSED_DIVISIONS:
        name = _REVERSED_DIVISIONS[call.name]
        call = Call(name, getattr(torch, name), call.args[::-1], {})
    if call.name.strip("_") in _COMPARISONS and any(map(_is_long, call.args)):
        wide = [a.long() if getattr(a, "dtype", None) is torch.int32 else a for a in call.args]
        call = Call(call.name, call.function, tuple(wide), call.kwargs)
    try:
        result = _divide(call, operands) if call.name in _DIVISIONS else call.run()
    except RuntimeError as error:
        if "must match the size of" in str(error):
            sizes = " and ".join(str(list(operand.shape)) for operand in operands)
            raise exc.ShapeMismatch(f"Shapes {sizes} do not line up.") from None
        raise
    if index_dtype and getattr(result, "dtype", None) is torch.int64:
        return indices.make_index(result, broadcast_axes(result.shape, operands), index_dtype)
    if result is call.input and isinstance(result, Value) and not result.is_index:
        return result
    if is_tracked(result):
        axes = broadcast_axes(result.shape, operands)
        return make_value(pointwise_gradients.differentiable(call, result, axes), axes)
    return with_axes(result, lambda tensor: broadcast_axes(tensor.shape, operands))


def _is_long(value: object) -> bool:
    """PyTorch would wrap such a number to compare it with an int32 index."""
    return isinstance(value, int) and not -(2**31) <= value < 2**31


def _divide(call: Call, operands: list[Tensor]) -> Tensor:
    """Padding loads as 0, and may be divided by."""
    dividend, divisor = call.input, call.argument(1, "other")
    is_true_division = call.name in ("div", "divide") and call.kwargs.get("rounding_mode") is None
    if is_true_division or torch.result_type(dividend, divisor).is_floating_point:
        return call.run()
    options = {key: value for key, value in call.kwargs.items() if key == "rounding_mode"}
    result: Tensor = call.function(dividend, divisor + (divisor == 0), **options)
    is_zero = torch.as_tensor(divisor == 0, device=result.device).expand(result.shape)
    if isinstance(divisor, Value):  # Whatever the dividend is, the divisor's own cut counts.
        cuts = [axis if axis and axis.is_cut else None for axis in divisor.axes]
        is_zero = is_zero & fill_padding(make_value(divisor == 0, cuts), False)
    if fill_padding(make_value(is_zero, broadcast_axes(result.shape, operands)), False).any():
        raise exc.DeviceAssertionError("Integer division or remainder by zero.")
    return result


def _with_host_tensor(call: Call) -> Any:
    """Device code may ask about a host tensor, or print it, but not compute with it."""
    if call.name in ("to", "type_as") and isinstance(call.input, Value):
        return _pointwise(call)
    if len(call.tensors()) > 1 or tensors_in(result := call.run()):
        raise host_tensor_error()
    return result


def _without_a_rule(call: Call) -> Any:
    """Any function is right while there is no padding."""
    result = call.run()
    if not tensors_in(result):
        return result
    if any(live_lanes(axes_of(tensor)) is not None for tensor in call.tensors()):
        raise exc.UnsupportedOperation(f"{call.name} is not supported on a tile that has padding.")
    return with_axes(result, lambda _: None)
