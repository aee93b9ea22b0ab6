"""What a kernel does besides writing to tensors, from its source alone."""

from __future__ import annotations

from typing import Any, NamedTuple

from ... import language
from ..._frontend.syntax.mutation import mentions
from ..randomness import draws_random_numbers


class Effects(NamedTuple):
    is_random: bool = False
    prints: bool = False
    asserts: bool = False


def effects_of(*functions: Any) -> Effects:
    named = {id(value) for function in functions for _, value in mentions(function)}
    return Effects(
        is_random=any(map(draws_random_numbers, functions)),
        prints=bool(named & {id(print), id(language.device_print)}),
        asserts=id(language.device_assert) in named,
    )
