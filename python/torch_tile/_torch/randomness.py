"""Keeps torch.compile from merging, or redoing with new numbers, the calls of a random kernel."""

from __future__ import annotations

import ast
import sys
from typing import Any

import torch

from .. import language
from .._base.imports import after_import
from .._frontend.syntax.mutation import mentions

_NAMES = """rand rand_like randn randn_like randint randint_like randperm random_ uniform_ normal
    normal_ bernoulli bernoulli_ multinomial poisson exponential_ geometric_ cauchy_ log_normal_
    dropout gumbel_softmax"""
_DRAWS = frozenset(_NAMES.split())
_MERGER = "torch._functorch.compile_utils"


def draws_random_numbers(function: Any) -> bool:
    """Whether it, or a function that it names, seems to use PyTorch's generator."""
    for node, named in mentions(function):
        name = node.attr if isinstance(node, ast.Attribute) else getattr(named, "__name__", None)
        # The language's own functions take their seeds as arguments.
        if name in _DRAWS and (named is None or named is not getattr(language, name, None)):
            return True
    return False


def tags_for(is_random: bool) -> list[torch.Tag]:
    return [torch.Tag.pt2_compliant_tag, *[torch.Tag.nondeterministic_seeded] * is_random]


def keep_calls_apart(overload: Any) -> None:
    """The pass that merges equal calls goes by a list of random operators, not by their tag."""

    def add_to_list() -> None:
        unmerged = getattr(sys.modules[_MERGER], "rand_ops", [])
        unmerged.append(overload.overloadpacket)
        if overload._schema.is_mutable:  # By then, such a call is an argument of this one.
            unmerged.append(torch.ops.higher_order.auto_functionalized_v2)

    after_import(_MERGER, add_to_list)
