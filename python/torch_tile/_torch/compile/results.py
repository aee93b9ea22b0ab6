"""The result of a plain call, as what its operator makes and what the graph then does with that.

An operator's results share no memory. So a result that is an argument, or a view of an argument or
of another result, is left out, and the graph takes that view again with the host code's own ops.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import torch
from torch._C._dynamo.guards import compute_overlapping_tensors

from ... import exc
from ..._dispatch.protection import Intercept, shares_memory
from ..._frontend.objects.structure import container_parts, find_items, is_plain
from .outlines import ARITHMETIC, Leaves, Outline


class _Step(NamedTuple):
    view: torch.Tensor  # Held, so that its id stays.
    function: Any
    args: Any
    kwargs: dict[str, Any]
    place: int | None  # Among the views, if it gives several.


class Views(Intercept):
    """Records how each view is taken."""

    def __init__(self) -> None:
        super().__init__(self._record)
        self.steps: dict[int, _Step] = {}

    def _record(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = function(*args, **kwargs)
        if function.is_view:
            for index, view in [(None, result)] if torch.is_tensor(result) else enumerate(result):
                # `reshape` and its like may copy. A captured tensor is real, and its view is fake.
                is_view = type(view) is not type(args[0]) or shares_memory(view, args[:1])
                if is_view and view is not args[0]:
                    self.steps[id(view)] = _Step(view, function, args, kwargs, index)
        return result


class Result:
    """In `outline`, the tensors are those of the arguments, the captured, and then the made."""

    def __init__(self, value: Any, leaves: Leaves, captured: Sequence[Any], views: Views) -> None:
        self._leaves = leaves
        self._steps = views.steps
        self._known = [*leaves.tensors, *captured]
        self._tensors = tensors = find_items(value, torch.Tensor)
        first = len(self._known)
        self.outline = outline_of(value, self._outline_tensor, _specialized)
        self.made = self._known[first:]
        self.places = tuple(list(map(id, tensors)).index(id(x)) for x in self.made)

    @property
    def has_hidden_overlap(self) -> bool:
        """Whether copies of the made tensors would not behave as they do."""
        for x in self.made:
            group = [each for each in self.made if shares_memory(each, [x])]
            if shares_memory(x, self._leaves.tensors) or compute_overlapping_tensors(group):
                return True
        return False

    def _outline_tensor(self, tensor: torch.Tensor) -> Outline:
        if not _is_among(tensor, self._known):
            if self._has_source(tensor):
                _, function, args, kwargs, index = self._steps[id(tensor)]
                parts = (outline_of(x, self._outline_tensor, self._number) for x in (args, kwargs))
                return "view", tuple(parts), function._opname, function._overloadname, index
            self._known.append(tensor)
        return "tensors", list(map(id, self._known)).index(id(tensor))

    def _has_source(self, tensor: torch.Tensor) -> bool:
        while step := self._steps.get(id(tensor)):
            tensor = step.args[0]
            if _is_among(tensor, self._known) or _is_among(tensor, self._tensors):
                return True
        return False

    def _number(self, number: Any) -> Outline:
        """From the sizes and ints of the arguments if it can be, so that no guard fixes it."""
        leaves = self._leaves
        known: dict[Any, Outline] = {
            size.node.expr: ("size", (("tensors", i),), dim)
            for i, tensor in enumerate(leaves.tensors)
            for dim, size in enumerate(cast(Any, tensor.shape))
            if isinstance(size, torch.SymInt)
        }
        symbolic = (each for each in enumerate(leaves.ints) if isinstance(each[1], torch.SymInt))
        known |= {x.node.expr: ("ints", i) for i, x in symbolic}  # type: ignore[attr-defined]

        def spell(expression: Any) -> Outline:
            if expression.is_Integer:
                return "constant", int(expression)
            if (name := type(expression).__name__) in ARITHMETIC and expression not in known:
                return "arithmetic", tuple(map(spell, expression.args)), name
            return known[expression]

        try:
            return spell(number.node.expr)
        except KeyError:
            return _specialized(number)


def _is_among(tensor: torch.Tensor, others: Sequence[torch.Tensor]) -> bool:
    return any(tensor is each for each in others)


def _specialized(number: Any) -> Outline:
    return "constant", number.node.pytype(number)


def skeleton_of(value: Any) -> Outline:
    """All of a result but the sizes and contents of its tensors."""
    return outline_of(value, lambda tensor: ("constant", tensor.dtype), _specialized)


def outline_of(
    item: Any, of_tensor: Callable[[Any], Outline], of_symbol: Callable[[Any], Outline]
) -> Outline:
    if torch.is_tensor(item):
        return of_tensor(item)
    if isinstance(item, torch.SymInt | torch.SymFloat | torch.SymBool):
        return of_symbol(item)
    if is_plain(item):
        return "constant", int(item) if hasattr(item, "axis") else item
    parts = container_parts(item)
    if parts is None or not isinstance(item, tuple | list | dict):
        raise exc.InvalidAPIUsage(
            f"Under torch.compile a kernel cannot return a {type(item).__name__}. Return "
            "tensors and constants, in tuples, lists or dicts."
        )
    items = tuple(outline_of(each, of_tensor, of_symbol) for each in parts.items)
    if isinstance(item, dict) or hasattr(item, "_fields"):
        return "dict" if isinstance(item, dict) else "record", items, parts.kind
    return "list" if isinstance(item, list) else "tuple", items
