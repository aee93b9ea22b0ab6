"""How a bundle holds an operator's derived passes: as two further operators.

Stored bundles depend on all that this file says, so it may only be added to.

NAME__forward takes the number of a derivative, or ANY, and then the operator's arguments. It gives
the results, the further tensors that are kept, and as many Nones as that number.

NAME__backward has BACKWARD_PARAMETERS. The default of its last one holds the table of derivatives.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._torch.schema import Schema, read_schema
from ..._torch.schema_types import Type, spell_default

FORWARD, BACKWARD = "__forward", "__backward"
ANY = -1  # The first derivative whose guards the call passes.
TABLE = "torch_tile_derivatives"
BACKWARD_PARAMETERS = (
    "int derivative, bool is_deterministic, SymInt[] ints, float[] floats, Tensor[] kept, "
    f"Tensor?[] gradients, str {TABLE}"
)

Numbers = tuple[list[Any], list[Any]]  # The ints and the floats.


class Stored(NamedTuple):
    """One derivative. A place counts the call's tensors and numbers, and then what it makes."""

    outline: str  # Of the operator's results.
    is_varying: Sequence[bool]  # For each of those.
    wanted: Sequence[int]  # The places that get a gradient,
    left_out: Sequence[int]  # and those that could have had one.
    kept: Sequence[int]
    # A place, and -1 for the number itself, or which of a tensor's sizes and strides.
    ints: Sequence[Sequence[int]]
    floats: Sequence[int]

    def numbers_of(self, leaves: Sequence[Any]) -> Numbers:
        ints = [
            leaves[place] if entry < 0 else (*leaves[place].shape, *leaves[place].stride())[entry]
            for place, entry in self.ints
        ]
        return ints, [leaves[place] for place in self.floats]


def forward_schema(schema: Schema) -> tuple[str, list[int]]:
    """Its text, and the parameters whose values select code."""
    parameters = schema.text[1:].rpartition(") -> ")[0]
    constants = [i + 1 for i, each in enumerate(schema.types) if each.is_constant]
    return f"(int torch_tile_derivative, {parameters}) -> Tensor?[]", constants


def backward_schema(table: Sequence[Stored]) -> Schema:
    text = json.dumps([each._asdict() for each in table], separators=(",", ":"))
    default = spell_default(text, Type(str))
    return read_schema(f"({BACKWARD_PARAMETERS}={default}) -> Tensor?[]", (), False)


def backward_arguments(
    number: int, is_deterministic: bool, numbers: Numbers, kept: Sequence[Any], given: Sequence[Any]
) -> tuple[Any, ...]:
    return number, is_deterministic, *numbers, list(kept), list(given), ""


def table_in(schema: Schema) -> list[Stored] | None:
    """None unless it is the schema of a backward pass."""
    if TABLE not in schema.defaults:
        return None
    return [Stored(**each) for each in json.loads(schema.defaults[TABLE])]
