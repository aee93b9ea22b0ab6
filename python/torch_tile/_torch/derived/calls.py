"""A call of one of our operators, or a derivative of one, as a text that a graph can hold."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from ..compile.operators import Definition, definitions
from ..compile.relay import decoder, places_at, standing_in, unpack_result


class Call(NamedTuple):
    """It writes to nothing: its outputs are the results, and then new values for `written`.

    Each list of ints has places among its tensors.
    """

    operator: str
    arguments: Any  # As the relay encodes them.
    written: Sequence[int]
    captured: Sequence[int]
    places: int | str | None  # Where the kernel reads those. With None, it reads the very same.
    is_in_graph: bool
    steady: Sequence[int] = ()  # Among the written: the graph gives them no new history.
    wanted: Sequence[int] = ()
    # For each derivative: the tensors that it is for, and the outputs whose gradients it takes.
    # Those gradients join the tensors.
    orders: Sequence[Sequence[Sequence[int]]] = ()
    extra_count: int = 0  # After the tensors, a first derivative has a handle, and maybe outputs.

    @property
    def text(self) -> str:
        return json.dumps(self)

    @property
    def definition(self) -> Definition:
        return definitions[self.operator]

    def own_tensors(self, tensors: Sequence[Tensor]) -> dict[int, Tensor]:
        """Those that the kernel reads in place of the captured ones."""
        if self.places is None:
            return {i: tensors[i] for i in self.captured}
        return {i: x.read() for i, x in zip(self.captured, places_at(self.places), strict=True)}

    def lending(self, tensors: Sequence[Tensor]) -> Any:
        places = () if self.places is None else places_at(self.places)
        return standing_in(places, [tensors[i] for i in self.captured], ())

    def run(self, tensors: Sequence[Tensor], ints: Any, is_fake: bool = False) -> list[Tensor]:
        tensors = [x.clone() if i in self.written else x for i, x in enumerate(tensors)]
        args, definition = decoder(tensors, (), ints, is_fake)(self.arguments), self.definition
        overload, schema = definition.overload, definition.schema
        result = schema.call(overload, args) if schema else overload(*args)
        return [*unpack_result(definition, result)[0], *(tensors[i] for i in self.written)]


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Call:
    return Call(*json.loads(text))
