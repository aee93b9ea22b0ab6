"""What a kernel does besides writing to tensors, from the names in its source."""

from __future__ import annotations

import ast
import contextlib
import functools
import types
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

from ... import exc, language
from ..objects.structure import is_from_package
from .kernel_source import parse_function, resolve_name

_NAMES = """rand rand_like randn randn_like randint randint_like randperm random_ uniform_ normal
    normal_ bernoulli bernoulli_ multinomial poisson exponential_ geometric_ cauchy_ log_normal_
    dropout gumbel_softmax"""
_DRAWS = frozenset(_NAMES.split())


class Effects(NamedTuple):
    is_random: bool = False
    prints: bool = False
    asserts: bool = False


def effects_of(*functions: Any) -> Effects:
    named = {id(value) for function in functions for _, value in _mentions(function)}
    return Effects(
        is_random=any(map(draws_random_numbers, functions)),
        prints=bool(named & {id(print), id(language.device_print)}),
        asserts=id(language.device_assert) in named,
    )


def draws_random_numbers(function: Any) -> bool:
    """Whether it, or a function that it names, seems to use PyTorch's generator."""
    for node, named in _mentions(function):
        name = node.attr if isinstance(node, ast.Attribute) else getattr(named, "__name__", None)
        # The language's own functions take their seeds as arguments.
        if name in _DRAWS and (named is None or named is not getattr(language, name, None)):
            return True
    return False


def follows_addresses(function: Any) -> bool:
    """Whether it or a function that it names uses a StackTensor, which no schema can declare."""
    return any(named is language.stacktensor_like for _, named in _mentions(function))


def omits_device(function: Any, factories: Container[int]) -> bool:
    """Whether it or a function that it names may call one with no device. They go by their ids."""
    uses = [node for node, named in _mentions(function) if id(named) in factories]
    calls = [node for node in uses if isinstance(node, ast.Call)]
    placed = [call for call in calls if any(each.arg == "device" for each in call.keywords)]
    return len(placed) < len(uses) - len(calls)


def _mentions(function: Any) -> Iterator[tuple[ast.expr, Any]]:
    """Each name, attribute and call in it and in the user's functions that it names.

    It comes with its value, or with the function that is called.
    """
    seen, pending = {function}, [function]
    while pending:
        caller = pending.pop()
        with contextlib.suppress(exc.SourceUnavailable):
            for node in _references(caller.__code__):
                named = resolve_name(caller, node.func if isinstance(node, ast.Call) else node)
                yield node, named
                if isinstance(named, types.FunctionType) and named not in seen:
                    seen.add(named)
                    if not is_from_package(named, "torch", "torch_tile"):
                        pending.append(named)


@functools.lru_cache(maxsize=256)
def _references(code: types.CodeType) -> list[ast.expr]:
    nodes = ast.walk(parse_function(code))
    return [x for x in nodes if isinstance(x, ast.Name | ast.Attribute | ast.Call)]
