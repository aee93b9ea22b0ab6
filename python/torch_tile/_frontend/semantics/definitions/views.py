"""Views of device values, which an update of either side reaches as it does in PyTorch.

A value has no memory. So a view remembers how it was taken from its root, and is taken again when
that changes. A change to the view is put back into the root.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor

from ...._base.modes import forward


class Step(NamedTuple):
    get: Callable[[Tensor], Tensor]
    # The base with other lanes in the view. Without it, such a change leaves the base unreadable.
    put: Callable[[Tensor, Tensor], Tensor] | None = None
    in_helion: bool = False  # Helion has such views, and there an update does not reach the base.


def view(base: Tensor, step: Step) -> Tensor:
    return forward("view", base, step)


def get_through(steps: Sequence[Step], root: Tensor) -> Tensor:
    return functools.reduce(lambda base, step: step.get(base), steps, root)


def can_put(steps: Sequence[Step], *, sets_items: bool) -> bool:
    """Not for an update that Helion would run too, with another result."""
    return all(step.put for step in steps) and (sets_items or not all(x.in_helion for x in steps))


def put_through(steps: Sequence[Step], root: Tensor, lanes: Tensor) -> Tensor:
    for i in reversed(range(len(steps))):
        lanes = steps[i].put(get_through(steps[:i], root), lanes)  # type: ignore[misc]
    return lanes
