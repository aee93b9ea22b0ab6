"""An operator's schema, from the annotations and defaults of its kernel."""

from __future__ import annotations

import inspect
import json
import math
import types
import typing
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from .. import _C, exc
from ..language import constexpr

if TYPE_CHECKING:
    from .._kernel import Kernel

_TYPES = {
    torch.Tensor: ("Tensor", _C.ParameterKind.Tensor),
    int: ("SymInt", _C.ParameterKind.Number),
    float: ("float", _C.ParameterKind.Number),
    bool: ("bool", _C.ParameterKind.Constant),
    str: ("str", _C.ParameterKind.String),
}


class Schema(NamedTuple):
    text: str  # All that follows the name.
    plain: list[str]  # The parameters with no defaults, no mutation and names of their own.
    parameters: list[_C.Parameter]
    mutated: list[int]
    result_count: int
    unspellable: dict[int, float]  # Defaults such as infinity, for which the schema has None.

    def with_defaults(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """As constants, since C++ has passed no number for them."""
        return tuple(
            constexpr(self.unspellable[i]) if arg is None and i in self.unspellable else arg
            for i, arg in enumerate(args)
        )


def infer_schema(kernel: Kernel, mutated_names: set[str]) -> Schema:
    hints = _annotations(kernel)
    declared, plain, native, mutated = [], [], [], []
    unspellable = {}
    for index, parameter in enumerate(kernel.signature.parameters.values()):
        base, is_optional = _parameter_type(kernel, parameter, hints.get(parameter.name))
        spelling, kind = _TYPES[base]
        if index in kernel._constants and kind == _C.ParameterKind.Number:
            spelling, kind = base.__name__, _C.ParameterKind.Constant
        default = parameter.default
        if isinstance(default, float) and not math.isfinite(default) and not is_optional:
            unspellable[index], default, is_optional = default, None, True
        mark = "?" * is_optional
        plain.append(f"{spelling}{mark} a{index}")
        if base is torch.Tensor and parameter.name in mutated_names:
            mutated.append(index)
            spelling += f"(a{index}!)"
        native.append(_C.Parameter(kind, is_optional, index in mutated))
        if index == kernel._positional_count:
            declared.append("*")
        declared.append(f"{spelling}{mark} {parameter.name}{_default(default, base)}")
    count = _result_count(kernel, hints)
    results = "Tensor" if count == 1 else f"({', '.join(['Tensor'] * count)})"
    return Schema(
        f"({', '.join(declared)}) -> {results}", plain, native, mutated, count, unspellable
    )


def _annotations(kernel: Kernel) -> dict[str, Any]:
    try:
        return typing.get_type_hints(kernel.fn)
    except NameError as error:
        raise exc.InvalidAPIUsage(f"An annotation of {kernel.name} is unknown: {error}.") from None


def _parameter_type(kernel: Kernel, parameter: inspect.Parameter, hint: Any) -> tuple[type, bool]:
    if hint is constexpr:
        hint = type(parameter.default)
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    choices = typing.get_args(hint) if is_union else (hint,)
    bases = [choice for choice in choices if choice is not types.NoneType]
    if len(bases) != 1 or bases[0] not in _TYPES:
        raise exc.InvalidAPIUsage(
            f"To register {kernel.name}, annotate `{parameter.name}` as Tensor, int, float, bool "
            "or str, with `| None` if it is optional. A constexpr needs a default of such a type."
        )
    return bases[0], len(choices) > 1 or parameter.default is None


def _default(value: Any, base: type) -> str:
    if value is inspect.Parameter.empty:
        return ""
    if isinstance(value, str):
        return "=" + json.dumps(value, ensure_ascii=False)
    return f"={float(value) if base is float and value is not None else value!r}"


def _result_count(kernel: Kernel, hints: dict[str, Any]) -> int:
    hint = hints.get("return")
    if hint is types.NoneType:
        return 0
    items = typing.get_args(hint) if typing.get_origin(hint) is tuple else (hint,)
    if not items or any(item is not torch.Tensor for item in items):
        raise exc.InvalidAPIUsage(
            f"To register {kernel.name}, annotate its result as Tensor, a tuple of Tensors or None."
        )
    return len(items)
