"""Under the `dtype_asserts` setting, PyTorch repeats each traced call on small tensors."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ... import exc
from ..._base.sequences import as_tuple
from ..objects.structure import find_items, map_items
from ..semantics.definitions.selections import Selection
from ..symbolic.values import HostScalar, HostTensor
from . import integers, torch_ops
from .emitter import Emitter
from .values import UNIT, DeviceValue, FixedSize, Method, Tile

_LENGTH = 2  # Of every axis, so that any two line up.
_MOST_LONG_AXES = 12  # With more, each has the length 1, or the example would be huge.


def check_call(
    emit: Emitter, function: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any
) -> None:
    """Only PyTorch's functions and methods. A user's function is checked call by call."""
    if not emit.context.settings.dtype_asserts:
        return
    if isinstance(function, Method) and isinstance(function.owner, DeviceValue):
        _compare(
            getattr(torch.Tensor, function.name, None), [function.owner, *args], kwargs, result
        )
    elif torch_ops.name_of(function):
        _compare(function, args, kwargs, result)


def check_operator(
    emit: Emitter, operator: Callable[..., Any], operands: Sequence[Any], result: Any
) -> None:
    # Arithmetic on a tile is the language's own.
    if emit.context.settings.dtype_asserts and not any(isinstance(x, Tile) for x in operands):
        _compare(operator, operands, {}, result)


def _compare(function: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
    if find_items([args, kwargs], Selection):  # It has no example.
        return
    args, kwargs = map_items((list(args), kwargs), _example)
    if "device" in kwargs:
        kwargs["device"] = "cpu"
    try:
        with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
            warnings.simplefilter("ignore")
            expected = function(*args, **kwargs)
    except (RuntimeError, TypeError, ValueError, IndexError, ArithmeticError):
        return  # The language takes more than PyTorch does, such as a wider accumulator.
    for ours, theirs in zip(as_tuple(result), as_tuple(expected), strict=False):
        if integers.is_index(ours):  # It widens where PyTorch's would wrap.
            continue
        if isinstance(ours, DeviceValue) and _type_of(_example(ours)) != _type_of(theirs):
            raise exc.InternalError(
                f"`{function.__name__}` gives {_type_of(_example(ours))} here, but "
                f"{_type_of(theirs)} in PyTorch."
            )


def _example(value: Any) -> Any:
    if isinstance(value, Tile | FixedSize) or getattr(value, "size_of", None) is not None:
        return _LENGTH
    if isinstance(value, HostScalar) or (isinstance(value, DeviceValue) and value.weak):
        return value.kind(1)
    if isinstance(value, DeviceValue):
        length = _LENGTH if len(value.dims) <= _MOST_LONG_AXES else 1
        shape = [1 if dim == UNIT else length for dim in value.dims]
        return torch.ones(shape, dtype=value.dtype, device="cpu")
    if isinstance(value, HostTensor):
        return torch.ones([1] * value.ndim, dtype=value.dtype, device="cpu")
    return value


def _type_of(value: Any) -> Any:
    return value.dtype if isinstance(value, torch.Tensor) else type(value).__name__
