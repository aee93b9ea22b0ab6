"""Runs a function of semantics/definitions, on stand-ins that trace whatever is done to them."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from ..._base import modes
from ..objects.structure import is_from_package
from ..semantics.definitions.lanes import StandIn
from ..semantics.definitions.table import is_defined_here
from ..symbolic.values import HostScalar, HostTensor
from .merging import rebuild
from .python_ops import OPERATORS
from .scopes import Closure
from .values import DeviceValue, Method, Packed, python_type

if TYPE_CHECKING:
    from .expressions import Evaluator


def run(walker: Evaluator, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = _wrapped(walker, (args, kwargs))
    with modes.activate(_Language(walker)):
        return _unwrapped(function(*args, **kwargs))


class _Traced(StandIn):
    def __init__(self, walker: Evaluator, value: Any) -> None:
        self._walker = walker
        self._value = value
        self.kind = python_type(value)
        self.is_run_time = isinstance(value, DeviceValue)

    def _through(self, step: Callable[..., Any], *args: Any) -> Any:
        with modes.activate(self._walker.mode):
            return _wrapped(self._walker, step(*_unwrapped(args)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._through(self._walker.attribute, self, name)

    def __getitem__(self, index: Any) -> Any:
        return self._through(self._walker.subscript, self, index)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._through(self._walker.call, self, list(args), kwargs)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        mode: Any = modes.active()
        return _Traced(mode.walker, func)(*args, **kwargs or {})

    def __bool__(self) -> bool:
        return bool(self._value)

    def __index__(self) -> int:
        return operator.index(self._value)

    def __float__(self) -> float:
        return float(self._value)

    def __repr__(self) -> str:
        return str(getattr(self._value, "hint", self.kind.__name__))

    def __abs__(self) -> Any:
        return self._through(self._walker.call, abs, [self], {})


def _add_operator(op: type[ast.AST], name: str) -> None:
    def method(self: _Traced, *others: Any) -> Any:
        return self._through(self._walker.apply, op, self, *others)

    def swapped(self: _Traced, other: Any) -> Any:
        return self._through(self._walker.apply, op, other, self)

    setattr(_Traced, f"__{name}__", method)
    if issubclass(op, ast.operator):
        setattr(_Traced, f"__r{name}__", swapped)


for _op, (_function, _) in OPERATORS.items():
    _add_operator(_op, _function.__name__.rstrip("_"))


class _Language:
    """The mode in which the functions of `hl` take and give stand-ins."""

    def __init__(self, walker: Evaluator) -> None:
        self.walker = walker

    def __getattr__(self, name: str) -> Any:
        method = getattr(self.walker.mode, name)
        return lambda *args: _Traced(self.walker, method)._through(method, *args)


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, slice):
        return slice(*map(change, (value.start, value.stop, value.step)))
    if type(value) is dict:
        return {key: _mapped(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple) and not is_from_package(type(value), "torch_tile"):
        return rebuild(value, [_mapped(item, change) for item in value])
    return change(value)


def _wrapped(walker: Evaluator, value: Any) -> Any:
    def wrap(item: Any) -> Any:
        item = walker.admit(item) if isinstance(item, torch.Tensor) else item
        is_traced = isinstance(item, DeviceValue | HostScalar | HostTensor | Packed)
        is_function = isinstance(item, Method | Closure) or (
            callable(item) and not isinstance(item, type | StandIn) and not is_defined_here(item)
        )
        return _Traced(walker, item) if is_traced or is_function else item

    return _mapped(value, wrap)


def _unwrapped(value: Any) -> Any:
    return _mapped(value, lambda item: item._value if isinstance(item, _Traced) else item)
