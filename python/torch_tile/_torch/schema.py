"""An operator's schema, from the annotations and defaults of its kernel."""

from __future__ import annotations

import inspect
import math
import re
import types
import typing
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from .. import _C, exc
from .._frontend.syntax.mentions import draws_random_numbers
from .._runtime.base_kernel import BaseKernel
from ..language import constexpr

_TYPES = {
    torch.Tensor: ("Tensor", _C.ParameterKind.Tensor),
    int: ("SymInt", _C.ParameterKind.Number),
    float: ("float", _C.ParameterKind.Number),
    bool: ("bool", _C.ParameterKind.Constant),
    str: ("str", _C.ParameterKind.String),
}
_BY_SPELLING = {kind.__name__: kind for kind in _TYPES} | {"SymInt": int}


class Schema(NamedTuple):
    text: str  # All that follows the name.
    plain: list[str]  # The parameters with no defaults, no mutation and names of their own.
    parameters: list[_C.Parameter]
    names: tuple[str, ...]
    types: list[type]
    positional: int  # How many parameters are not keyword-only.
    defaults: dict[str, Any]
    mutated: list[int]
    result_count: int
    unspellable: dict[int, float]  # Defaults such as infinity, for which the schema has None.
    is_random: bool

    @property
    def tensors(self) -> list[int]:
        return [i for i, kind in enumerate(self.types) if kind is torch.Tensor]

    def complete(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Every argument by position. The dispatcher leaves out those that have their defaults."""
        if len(args) < len(self.names):
            given = self.defaults | kwargs
            args = (*args, *(given[name] for name in self.names[len(args) :]))
        return self._spelled(args, float) if self.unspellable else args

    def missing_tensors(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
        """The required tensors for which these arguments give None."""
        given = (*zip(self.names, args, strict=False), *kwargs.items())
        places = [self.names.index(name) for name, x in given if x is None and name in self.names]
        return [self.names[i] for i in places if self.plain[i].startswith("Tensor ")]

    def with_defaults(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """As constants, since C++ has passed no number for them."""
        return self._spelled(args, constexpr)

    def split(self, args: tuple[Any, ...]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The positional and the keyword-only ones among all the arguments."""
        count = self.positional
        return args[:count], dict(zip(self.names[count:], args[count:], strict=True))

    def call(self, function: Callable[..., Any], args: tuple[Any, ...], *leading: Any) -> Any:
        if len(args) == self.positional:
            return function(*leading, *args)
        positional, keywords = self.split(args)
        return function(*leading, *positional, **keywords)

    def written(self, args: tuple[Any, ...]) -> list[torch.Tensor]:
        return [args[i] for i in self.mutated if args[i] is not None]

    def pack(self, results: list[Any]) -> Any:
        """The results as the operator returns them."""
        return tuple(results) if len(results) > 1 else next(iter(results), None)

    def _spelled(self, args: tuple[Any, ...], wrap: Callable[[float], Any]) -> tuple[Any, ...]:
        return tuple(
            wrap(self.unspellable[i]) if arg is None and i in self.unspellable else arg
            for i, arg in enumerate(args)
        )


def is_schema_name(name: object) -> bool:
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        return False
    try:
        torch._C.parse_schema(f"{name}(int {name}) -> ()")
    except RuntimeError:
        return False
    return True


def infer_schema(kernel: BaseKernel, mutated_names: set[str]) -> Schema:
    hints = _annotations(kernel)
    declared, native, unspellable = [], [], {}
    for index, parameter in enumerate(kernel.signature.parameters.values()):
        if not is_schema_name(parameter.name):
            raise exc.InvalidAPIUsage(
                f"To register {kernel.name}, rename `{parameter.name}`, which PyTorch's schemas "
                "cannot hold."
            )
        base, is_optional = _parameter_type(kernel, parameter, hints.get(parameter.name))
        spelling, kind = _TYPES[base]
        if index in kernel._constants and kind == _C.ParameterKind.Number:
            spelling, kind = base.__name__, _C.ParameterKind.Constant
        default = parameter.default
        if isinstance(default, float) and not math.isfinite(default) and not is_optional:
            unspellable[index], default, is_optional = default, None, True
        is_written = base is torch.Tensor and parameter.name in mutated_names
        spelling += f"(a{index}!)" * is_written + "?" * is_optional
        native.append(_C.Parameter(kind, is_optional, is_written))
        if index == kernel._positional_count:
            declared.append("*")
        declared.append(f"{spelling} {parameter.name}{_default(default, base)}")
    count = _result_count(kernel, hints)
    results = "Tensor" if count == 1 else f"({', '.join(['Tensor'] * count)})"
    text = f"({', '.join(declared)}) -> {results}"
    schema = read_schema(text, native, draws_random_numbers(kernel.fn))
    return schema._replace(defaults=kernel._defaults, unspellable=unspellable)


def read_schema(text: str, parameters: list[_C.Parameter], is_random: bool) -> Schema:
    parsed = torch._C.parse_schema(f"operator{text}")
    arguments = parsed.arguments
    return Schema(
        text=text,
        plain=[f"{_plain_type(each)} a{i}" for i, each in enumerate(arguments)],
        parameters=parameters,
        names=tuple(each.name for each in arguments),
        types=[_BY_SPELLING[_plain_type(each).rstrip("?")] for each in arguments],
        positional=sum(not each.kwarg_only for each in arguments),
        defaults={each.name: each.default_value for each in arguments if each.has_default_value()},
        mutated=[i for i, each in enumerate(arguments) if each.is_write],
        result_count=len(parsed.returns),
        unspellable={},
        is_random=is_random,
    )


def _plain_type(argument: Any) -> str:
    kind = argument.real_type
    is_optional = isinstance(kind, torch.OptionalType)
    kind = kind.getElementType() if is_optional else kind
    return ("SymInt" if isinstance(kind, torch.SymIntType) else str(kind)) + "?" * is_optional


def _annotations(kernel: BaseKernel) -> dict[str, Any]:
    try:
        return typing.get_type_hints(kernel.fn)
    except NameError as error:
        raise exc.InvalidAPIUsage(f"An annotation of {kernel.name} is unknown: {error}.") from None


def _parameter_type(
    kernel: BaseKernel, parameter: inspect.Parameter, hint: Any
) -> tuple[type, bool]:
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
        escaped = re.sub(r'[\0-\37"\\]', lambda found: f"\\{ord(found[0]):03o}", value)
        return f'="{escaped}"'
    return f"={float(value) if base is float and value is not None else value!r}"


def _result_count(kernel: BaseKernel, hints: dict[str, Any]) -> int:
    hint = hints.get("return")
    if hint is types.NoneType:
        return 0
    items = typing.get_args(hint) if typing.get_origin(hint) is tuple else (hint,)
    if not items or any(item is not torch.Tensor for item in items):
        raise exc.InvalidAPIUsage(
            f"To register {kernel.name}, annotate its result as Tensor, a tuple of Tensors or None."
        )
    return len(items)
