"""`x[mask]`, whose length depends on data. It keeps every lane, and remembers the mask."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from .... import exc
from .... import language as hl
from ..aten import is_in_place, is_pointwise, plain_name
from ..rules import check_result
from . import lanes

_IDENTITIES = {"sum": 0, "any": 0, "prod": 1, "all": 1}
_EXTREMES = {"max": -math.inf, "amax": -math.inf, "min": math.inf, "amin": math.inf}
_DIVISIONS = ("floordiv", "mod", "floor_divide", "remainder", "fmod", "div")
_BINARY = "add sub mul truediv floordiv mod pow and or xor lshift rshift"


class Selection:
    def __init__(self, value: Tensor, mask: Tensor) -> None:
        self.value = value
        self.mask = mask
        self.dtype = value.dtype
        lanes.fit(mask, torch.zeros_like(value, dtype=torch.bool))  # For its error.

    def refuse(self, *_: object) -> NoReturn:
        raise exc.DataDependentOutputShapeNotSupported(
            "The length of a subscript by a bool tensor depends on data. Its lanes can be computed "
            "with, assigned under the same mask, or reduced to one number. Use torch.where."
        )

    def refuse_update(self) -> NoReturn:
        raise exc.UnsupportedOperation(
            "A subscript by a bool tensor is a copy, which cannot be updated in place. Write "
            "`s = s + 1`, or `v[mask] += 1` to change `v`."
        )

    __bool__ = __len__ = __iter__ = __getitem__ = refuse

    def __getattr__(self, name: str) -> Any:
        if not callable(getattr(Tensor, name)):
            self.refuse()

        return functools.partial(call_method, name, self)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return apply(plain_name(func), func, *args, **kwargs or {})


def _add_operator(name: str, *, is_swapped: bool = False) -> None:
    def method(*values: Any) -> Any:
        function = getattr(operator, f"__{name}__")
        return apply(f"__{name}__", function, *(values[::-1] if is_swapped else values))

    setattr(Selection, f"__{'r' * is_swapped}{name}__", method)


for _name in f"{_BINARY} neg abs invert eq ne lt le gt ge".split():
    _add_operator(_name)
for _name in _BINARY.split():
    _add_operator(_name, is_swapped=True)


def call_method(name: str, /, *args: Any, **kwargs: Any) -> Any:
    def method(value: Any, *others: Any, **options: Any) -> Any:
        return getattr(value, name)(*others, **options)

    return apply(name, method, *args, **kwargs)


def apply(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function of PyTorch, among whose arguments is a selection."""
    given = [*args, *kwargs.values()]
    first = next(x for x in given if isinstance(x, Selection))
    if is_in_place(name):
        first.refuse_update()
    if len(given) == 1 and (name in _EXTREMES or not is_pointwise(name)):
        return _reduced(name, first)
    if not is_pointwise(name) or any(lanes.is_tensor(x) and x.ndim > 0 for x in given):
        first.refuse()

    def lanes_of(x: Any) -> Any:
        if not isinstance(x, Selection):
            return x
        _require_same(first.mask, x.mask)
        is_division = name.strip("_") in _DIVISIONS and not x.value.is_floating_point()
        return torch.where(x.mask, x.value, 1) if is_division else x.value

    options = {key: lanes_of(x) for key, x in kwargs.items()}
    return Selection(function(*map(lanes_of, args), **options), first.mask)


def _require_same(a: Tensor, b: Tensor) -> None:
    if a is not b:
        hl.device_assert(a == b, "Subscripts by bool tensors can meet only if those are equal.")


def _reduced(name: str, x: Selection) -> Any:
    count = x.mask.expand_as(x.value).sum()
    if name == "numel":
        return count.item()
    if name == "mean":
        return (torch.where(x.mask, lanes.floats(x.value, name), 0).sum() / count).to(x.dtype)
    if name in _EXTREMES:
        hl.device_assert(count > 0, f"The mask leaves {name} no lanes.")
        fill = _EXTREMES[name]
        if not x.value.is_floating_point():
            limits = torch.iinfo(torch.uint8 if x.dtype is torch.bool else x.dtype)
            fill = limits.min if fill < 0 else limits.max
    elif name in _IDENTITIES:
        fill = _IDENTITIES[name]
    else:
        x.refuse()
    return getattr(torch.where(x.mask, x.value, lanes.as_tensor(fill, x.dtype)), name)()


def masked_update(old: Tensor, mask: Tensor, dims: range, value: Any, accumulate: bool) -> Tensor:
    """What `old` holds after `old[mask] = value`, where the mask has these dimensions."""
    if isinstance(value, Selection):
        _require_same(mask, value.mask)
        check_result(old.dtype, value.dtype, keeps_shape=True)
        value = value.value
    elif lanes.is_tensor(value):
        # PyTorch has one dimension for the chosen lanes, along which the value must not vary.
        value = value[(None,) * max(old.ndim - len(dims) + 1 - value.ndim, 0)]
        if not lanes.is_unit(value.size(dims.start)):
            raise exc.DataDependentOutputShapeNotSupported(
                "What is assigned under a mask must be the same for each chosen lane, or be "
                "subscripted by that mask too. Otherwise write torch.where(mask, new, old)."
            )
        value = value.squeeze(dims.start)[(slice(None),) * dims.start + (None,) * len(dims)]
    return torch.where(mask, lanes.fit(old + value if accumulate else value, old), old)
