"""Rules that make, fill and copy tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..._base.tensors import CONVERSIONS, NUMBER_DTYPES
from ..symbolic.recorder import NumberOperand, Recorder
from ..symbolic.scalar import HostScalar, Int, kind_of
from ..symbolic.values import RULES, HostTensor, rule
from .views import as_sizes, expand, is_contiguous, require, subscript

aten = torch.ops.aten

# These take no tensor, so they are given the recorder as their first argument.
FACTORIES = ("empty", "zeros", "ones", "full")


def _resolve_device(recorder: Recorder, device: Any) -> torch.device:
    state = recorder.python_guards.read_state
    device = recorder.device if device is None else torch.device(device)
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", state(torch.cuda.current_device))
    return torch.device("cpu") if device.type == "cpu" else device


def _allocate(
    recorder: Recorder,
    sizes: Sequence[Int],
    like: HostTensor | None = None,
    *,
    dtype: torch.dtype | None = None,
    device: Any = None,
    requires_grad: bool = False,
    layout: torch.layout = torch.strided,
) -> HostTensor:
    dtype = dtype or recorder.python_guards.read_state(torch.get_default_dtype)
    require(isinstance(dtype, torch.dtype) and layout == torch.strided and not requires_grad)
    device = _resolve_device(recorder, device)
    return recorder.allocate(sizes, dtype, device, None if like is None else like.traced)


@rule()
def empty(recorder: Recorder, *shape: Any, size: Any = None, **options: Any) -> HostTensor:
    return _allocate(recorder, as_sizes(shape or [size]), **options)


@rule()
def new_empty(x: HostTensor, *shape: Any, **options: Any) -> HostTensor:
    return empty(x.recorder, *shape, **_options_like(x, options))


@rule()
def empty_like(
    x: HostTensor, *, memory_format: torch.memory_format = torch.preserve_format, **options: Any
) -> HostTensor:
    require(memory_format in (torch.preserve_format, torch.contiguous_format))
    like = x if memory_format == torch.preserve_format else None
    return _allocate(x.recorder, x.shape, like, **_options_like(x, options))


def _options_like(x: HostTensor, options: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if value is not None}
    return {"dtype": x.dtype, "device": x.device, **given}


@rule()
def fill_(x: HostTensor, value: Any) -> HostTensor:
    if type(value) is int and value == 0:
        x.recorder.call(aten.zero_.default, x)
    else:
        x.recorder.call(aten.fill_.Tensor, x, _number_within(value, x.dtype))
    return x


def _number_within(value: Any, dtype: torch.dtype) -> NumberOperand:
    """PyTorch refuses a number that overflows the tensor that it fills."""
    kind = kind_of(value)
    if dtype != torch.bool:
        limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
        fits = (value >= limits.min) & (value <= limits.max)
        is_special = (value != value) | (abs(value) == float("inf"))
        require(fits | (is_special & dtype.is_floating_point))
    return NumberOperand(value, NUMBER_DTYPES[kind])


@rule()
def copy_(x: HostTensor, source: HostTensor) -> HostTensor:
    expand(source, x.shape)
    x.recorder.call(aten.copy_.default, x, source, False)
    return x


@rule("__setitem__")
def _assign(x: HostTensor, index: Any, value: Any) -> None:
    (copy_ if isinstance(value, HostTensor) else fill_)(subscript(x, index), value)


@rule()
def full(recorder: Recorder, size: Any, fill_value: Any, **options: Any) -> HostTensor:
    if options.get("dtype") is None and kind_of(fill_value) is not float:
        options["dtype"] = NUMBER_DTYPES[kind_of(fill_value)]
    return fill_(empty(recorder, size, **options), fill_value)


@rule()
def clone(x: HostTensor, **options: Any) -> HostTensor:
    return copy_(empty_like(x, **options), x)


@rule()
def contiguous(x: HostTensor) -> HostTensor:
    return x if is_contiguous(x) else clone(x, memory_format=torch.contiguous_format)


@rule()
def to(x: HostTensor, *targets: Any, dtype: Any = None, device: Any = None) -> HostTensor:
    for target in targets:
        require(not isinstance(target, int | HostScalar))
        if isinstance(target, HostTensor):
            dtype, device = target.dtype, target.device
        elif isinstance(target, torch.dtype):
            dtype = target
        else:
            device = target
    require(device is None or _resolve_device(x.recorder, device) == x.device)
    return x if dtype in (None, x.dtype) else clone(x, dtype=dtype)


def _filled(allocate: Callable[..., HostTensor], value: int) -> Callable[..., HostTensor]:
    return lambda *arguments, **options: fill_(allocate(*arguments, **options), value)


_CASTS = ("float", "double", "half", "bfloat16", "int", "long", "bool")
RULES.update(
    {name: functools.partial(to, dtype=CONVERSIONS[name]) for name in _CASTS},
    zeros=_filled(empty, 0),
    ones=_filled(empty, 1),
    new_zeros=_filled(new_empty, 0),
    new_ones=_filled(new_empty, 1),
    zeros_like=_filled(empty_like, 0),
    ones_like=_filled(empty_like, 1),
    new_full=lambda x, size, fill_value, **rest: fill_(new_empty(x, size, **rest), fill_value),
    full_like=lambda x, fill_value, **options: fill_(empty_like(x, **options), fill_value),
    zero_=lambda x: fill_(x, 0),
    type_as=lambda x, other: to(x, other),
)
