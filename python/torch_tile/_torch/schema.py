"""An operator's schema, from the annotations and defaults of its kernel."""

from __future__ import annotations

import dataclasses
import inspect
import types
import typing
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch

from .. import exc
from .._base.sequences import as_list, flattened, is_sequence
from .._dispatch.protection import unshared
from .._frontend.syntax.mentions import draws_random_numbers
from .._runtime.base_kernel import BaseKernel
from ..language import constexpr
from .schema_types import (
    Type,
    default_of,
    spell_default,
    type_of_argument,
    type_of_hint,
    type_of_value,
)

Lengths = dict[int, int]  # Of the lists of tensors in a call, by their positions.


@dataclasses.dataclass(frozen=True)
class Schema:
    text: str  # All that follows the name.
    names: tuple[str, ...]
    types: list[Type]
    results: list[Type]
    positional: int  # How many parameters are not keyword-only.
    defaults: dict[str, Any]
    unspellable: dict[int, Any]  # Defaults such as infinity, for which the schema has None.
    is_random: bool

    @cached_property
    def tensors(self) -> list[int]:
        """With the lists of them."""
        return [i for i, each in enumerate(self.types) if each.base is torch.Tensor]

    @cached_property
    def tensor_lists(self) -> list[int]:
        return [i for i in self.tensors if self.types[i].container]

    @cached_property
    def floats(self) -> list[int]:
        return [i for i, each in enumerate(self.types) if each.base is float]

    @cached_property
    def mutated(self) -> list[int]:
        return [i for i, each in enumerate(self.types) if each.is_written]

    @cached_property
    def has_outline(self) -> bool:
        """Whether only a call tells which tensors it returns."""
        return any(each.container or each.is_optional for each in self.results)

    @cached_property
    def _is_respelled(self) -> bool:
        return bool(self.unspellable) or any(each.container for each in self.types)

    # ---- Arguments ----

    def complete(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Every argument by position. The dispatcher leaves out those that have their defaults."""
        if len(args) < len(self.names):
            given = self.defaults | kwargs
            args = (*args, *(given[name] for name in self.names[len(args) :]))
        return self._respelled(args, lambda default: default) if self._is_respelled else args

    def missing_tensors(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
        """The required tensors for which these arguments give None."""
        given = dict(zip(self.names, args, strict=False)) | kwargs
        missing = []
        for name, kind in ((self.names[i], self.types[i]) for i in self.tensors):
            if (arg := given.get(name, ())) is None:
                missing += [name] * (not kind.is_optional)
            elif is_sequence(arg) and not kind.has_optional_items:
                missing += [f"{name}[{i}]" for i, x in enumerate(arg) if x is None]
        return missing

    def with_defaults(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """As constants, since C++ has passed no number for them."""
        return self._respelled(args, constexpr)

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
        return [x for x in flattened([args[i] for i in self.mutated]) if x is not None]

    def flatten(self, args: Sequence[Any]) -> Sequence[Any]:
        """With the items of each list of tensors in its place."""
        if not self.tensor_lists:
            return args
        lengths = self.lengths(args)
        return [x for i, arg in enumerate(args) for x in (arg if i in lengths else [arg])]

    def lengths(self, args: Sequence[Any]) -> Lengths:
        return {i: len(args[i]) for i in self.tensor_lists if args[i] is not None}

    def nest(self, flat: Sequence[Any], lengths: Lengths) -> tuple[Any, ...]:
        """Undoes `flatten`."""
        args = list(flat)
        for i, length in lengths.items():
            args[i : i + length] = [(self.types[i].container or list)(args[i : i + length])]
        return tuple(args)

    def _respelled(self, args: tuple[Any, ...], wrap: Callable[[Any], Any]) -> tuple[Any, ...]:
        def respell(index: int, arg: Any) -> Any:
            if arg is None:
                return wrap(self.unspellable[index]) if index in self.unspellable else None
            container = self.types[index].container
            return container(arg) if container else arg

        return tuple(respell(*each) for each in enumerate(args))

    # ---- Results. An outline is such as "T-[TT]" for `(x, None, [y, z])`. ----

    def unpack(self, result: Any) -> tuple[list[Any], str]:
        """The tensors of what the operator has returned, and their outline if it needs one."""
        if not self.has_outline:
            return as_list(result), ""

        def outline(x: Any) -> str:
            return f"[{''.join(map(outline, x))}]" if is_sequence(x) else "-" if x is None else "T"

        items = self.spread(result)
        return [x for x in flattened(items) if x is not None], "".join(map(outline, items))

    def pack(self, tensors: Sequence[Any], outline: str = "") -> Any:
        """The results as the operator returns them."""
        items = self.arrange(tensors, outline)
        return tuple(items) if len(items) > 1 else next(iter(items), None)

    def arrange(self, tensors: Sequence[Any], outline: str) -> Sequence[Any]:
        """An item for each result of the schema."""
        if not outline:
            return tensors
        items: list[Any] = []
        current, rest = items, iter(tensors)
        for letter in outline:
            if letter == "[":
                items.append(current := [])
            elif letter == "]":
                current = items
            else:
                current.append(next(rest) if letter == "T" else None)
        return items

    def spread(self, result: Any) -> list[Any]:
        """An item for each result of the schema, if `result` suits it."""
        return [result] if self.has_outline and len(self.results) == 1 else as_list(result)

    def own_results(
        self, name: str, result: Any, inputs: Sequence[torch.Tensor]
    ) -> tuple[list[Any], str]:
        """As `unpack`, for what a kernel has returned. It copies those that share memory."""
        if type(result) is torch.Tensor and len(self.results) == 1 and not self.has_outline:
            return unshared([result], inputs), ""
        self.check_result(name, result)
        tensors, outline = self.unpack(result)
        return unshared(tensors, inputs), outline

    def check_result(self, name: str, result: Any, is_tensor: Any = torch.is_tensor) -> None:
        def suits(x: Any, kind: Type) -> bool:
            if x is None or not kind.container:
                return kind.is_optional if x is None else bool(is_tensor(x))
            return is_sequence(x) and all(suits(item, kind.item) for item in x)

        def describe(x: Any) -> str:
            if is_sequence(x):
                return f"[{', '.join(dict.fromkeys(map(describe, x)))}]"
            return "None" if x is None else "Tensor" if is_tensor(x) else type(x).__name__

        items = self.spread(result)
        if len(items) != len(self.results) or not all(map(suits, items, self.results)):
            raise exc.InvalidAPIUsage(
                f"{name} returned ({', '.join(map(describe, items))}), but its annotation promises "
                f"({', '.join(each.spell() for each in self.results)})."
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
    declared, kinds, unspellable = [], [], {}
    for index, parameter in enumerate(kernel.signature.parameters.values()):
        name, default = parameter.name, parameter.default
        if not is_schema_name(name):
            raise exc.InvalidAPIUsage(
                f"To register {kernel.name}, rename `{name}`, which PyTorch's schemas cannot hold."
            )
        kind = _parameter_type(kernel, parameter, hints.get(name))
        is_written = kind.base is torch.Tensor and name in mutated_names
        kind = kind._replace(is_constant=index in kernel._constants, is_written=is_written)
        spelled = "" if default is parameter.empty else spell_default(default, kind)
        if spelled is None:
            if kind.is_optional or kind.base is torch.Tensor:
                raise exc.InvalidAPIUsage(
                    f"To register {kernel.name}, give `{name}` another default, such as None. "
                    f"PyTorch's schemas cannot hold {default!r}."
                )
            unspellable[index], spelled, kind = default, "None", kind._replace(is_optional=True)
        if index == kernel._positional_count:
            declared.append("*")
        declared.append(f"{kind.spell(f'a{index}')} {name}{'=' * bool(spelled)}{spelled}")
        kinds.append(kind)
    results = _result_types(kernel, hints.get("return"))
    returns = ", ".join(each.spell() for each in results)
    return Schema(
        text=f"({', '.join(declared)}) -> {returns if len(results) == 1 else f'({returns})'}",
        names=kernel._names,
        types=kinds,
        results=results,
        positional=kernel._positional_count,
        defaults=kernel._defaults,
        unspellable=unspellable,
        is_random=draws_random_numbers(kernel.fn),
    )


def read_schema(text: str, constants: Sequence[int], is_random: bool) -> Schema:
    """`constants` are the positions of the numbers that select code."""
    parsed = torch._C.parse_schema(f"operator{text}")
    arguments = parsed.arguments
    kinds = list(map(type_of_argument, arguments))
    given = [(x, kind) for x, kind in zip(arguments, kinds, strict=True) if x.has_default_value()]
    return Schema(
        text=text,
        names=tuple(each.name for each in arguments),
        types=[x._replace(is_constant=True) if i in constants else x for i, x in enumerate(kinds)],
        results=list(map(type_of_argument, parsed.returns)),
        positional=sum(not each.kwarg_only for each in arguments),
        defaults={each.name: default_of(each, kind) for each, kind in given},
        unspellable={},
        is_random=is_random,
    )


def _annotations(kernel: BaseKernel) -> dict[str, Any]:
    try:
        return typing.get_type_hints(kernel.fn)
    except NameError as error:
        raise exc.InvalidAPIUsage(f"An annotation of {kernel.name} is unknown: {error}.") from None


def _parameter_type(kernel: BaseKernel, parameter: inspect.Parameter, hint: Any) -> Type:
    kind = type_of_value(parameter.default) if hint is constexpr else type_of_hint(hint)
    if kind is None:
        raise exc.InvalidAPIUsage(
            f"To register {kernel.name}, annotate `{parameter.name}` as Tensor, int, float, bool, "
            "str, torch.dtype or torch.device, or as a list or tuple of one of those, with "
            "`| None` if it is optional. A constexpr needs a default of such a type."
        )
    return kind._replace(is_optional=kind.is_optional or parameter.default is None)


def _result_types(kernel: BaseKernel, hint: Any) -> list[Type]:
    if hint is types.NoneType:
        return []
    items = typing.get_args(hint)
    is_several = typing.get_origin(hint) is tuple and ... not in items
    found = list(map(type_of_hint, items if is_several else [hint]))
    results = [each for each in found if each and each.base is torch.Tensor]
    if not results or len(results) < len(found):
        raise exc.InvalidAPIUsage(
            f"To register {kernel.name}, annotate its result as None, Tensor, `Tensor | None` or "
            "list[Tensor], or as a tuple of the last three."
        )
    return results
