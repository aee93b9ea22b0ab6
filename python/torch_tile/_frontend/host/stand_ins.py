"""What the functions of Python and PyTorch do when traced host code calls them."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from ..._C import Untraceable
from ..objects.structure import is_from_package
from ..symbolic.recorder import Recorder
from ..symbolic.scalar import HostScalar, compute, convert, hint_of, maximum, minimum
from ..symbolic.values import HostTensor, Size, call_rule
from . import computations  # noqa: F401 (It adds its rules.)
from .allocations import FACTORIES

_PURE_BUILTINS = (
    "abs all any bool dict divmod enumerate filter frozenset iter len list map next pow range "
    "reversed round set slice sorted str sum tuple zip getattr hasattr"
)
_PURE_MODULES = ("math", "_operator", "itertools", "_functools")
_PURE_IN_TORCH = (torch.device, torch.finfo, torch.iinfo, torch.promote_types, torch.can_cast)
_SYMBOLIC = (math.sqrt, math.log, math.log2, math.floor, math.ceil)
_STATE_READERS = (torch.get_default_dtype, torch.get_float32_matmul_precision)


class StandIn:
    """Takes the place of a Python object. Any use that is not known to be pure ends the trace."""

    def __init__(self, real: Any, call: Callable[..., Any] | None = None) -> None:
        self._real = real
        self._call = call

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return (self._call or self._refuse)(*arguments, **keywords)

    def __bool__(self) -> bool:
        return self._call is not None or self._refuse()

    def __or__(self, other: Any) -> Any:
        return self._real | real_of(other)

    def __ror__(self, other: Any) -> Any:
        return real_of(other) | self._real

    def __eq__(self, other: object) -> bool:
        return self._real is real_of(other) if self._call else self._refuse()

    def __hash__(self) -> int:
        return hash(self._real) if self._call else self._refuse()

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        name = getattr(self._real, "__qualname__", type(self._real).__name__)
        raise Untraceable(f"`{name}` is not known to give the same in every call")

    __getattr__ = __iter__ = __getitem__ = __len__ = __str__ = __format__ = _refuse


def real_of(value: Any) -> Any:
    return value._real if isinstance(value, StandIn) else value


def _type_of(value: Any) -> type:
    if isinstance(value, HostTensor):
        return torch.Tensor
    return torch.Size if isinstance(value, Size) else type(hint_of(real_of(value)))


def _is_instance(value: Any, kinds: Any) -> bool:
    if isinstance(kinds, tuple):
        return any(_is_instance(value, kind) for kind in kinds)
    kind = real_of(kinds)
    if isinstance(value, HostTensor) and kind in torch.Tensor.__subclasses__():
        raise Untraceable("a plan does not tell the subclasses of Tensor apart")
    return issubclass(_type_of(value), kind)


def _extreme(real: Any, pick: Any, /, *values: Any, **options: Any) -> Any:
    if options:
        return real(*values, **options)
    return functools.reduce(pick, values[0] if len(values) == 1 else values)


def _symbolic(real: Callable[..., Any], value: Any, *rest: Any) -> Any:
    if isinstance(value, HostScalar) and not rest:
        return compute(real, value)
    return real(value, *rest)


_CALLS: dict[Any, Callable[..., Any]] = {
    isinstance: _is_instance,
    callable: lambda value: callable(real_of(value)),
    int: lambda value: convert(value, int),
    float: lambda value: convert(value, float),
    min: functools.partial(_extreme, min, minimum),
    max: functools.partial(_extreme, max, maximum),
    torch.sym_min: minimum,
    torch.sym_max: maximum,
    torch.Size: Size,
    torch.is_tensor: lambda value: isinstance(value, HostTensor),
    **{real: functools.partial(_symbolic, real) for real in _SYMBOLIC},
}
_CALLS_BY_ID = {id(real): call for real, call in _CALLS.items()}
_PURE_IDS = {id(getattr(builtins, name)) for name in _PURE_BUILTINS.split()}
_PURE_IDS |= set(map(id, _PURE_IN_TORCH))


def stand_in_for(real: Any, recorder: Recorder) -> Any:
    """For any object but data, modules and the user's functions. A pure one stands for itself."""
    if id(real) in _CALLS_BY_ID:
        return StandIn(real, _CALLS_BY_ID[id(real)])
    if id(real) in _PURE_IDS or (
        callable(real) and getattr(real, "__module__", None) in _PURE_MODULES
    ):
        return real
    if any(real is reader for reader in _STATE_READERS):
        return StandIn(real, lambda: recorder.python_guards.read_state(real))
    if real is torch.no_grad:
        return StandIn(real, recorder.no_grad)
    name = getattr(real, "__name__", None)
    if is_from_package(real, "torch") and isinstance(name, str) and vars(torch).get(name) is real:
        first = [recorder] if name in FACTORIES else []
        return StandIn(real, functools.partial(call_rule, name, *first))
    return StandIn(real)
