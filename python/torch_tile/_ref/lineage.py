"""What a result inherits from the arguments of the call that made it."""

from __future__ import annotations

from typing import Any

import torch

from .. import exc
from .._base.sequences import flattened
from .._frontend.semantics.rules import overwritten_message
from . import carried, shapes
from .calls import tensors_in
from .indices import is_index
from .tiles import RunTimeInt
from .values import Buffer, Origin, Value, storage_of

_READ_ONLY_TYPES = (
    *"size shape dtype device ndim dim ndimension numel itemsize element_size __len__".split(),  # noqa: SIM905
    "is_floating_point",
)
_PIECES = ("split", "chunk", "unbind")
_KEEP_INDICES = (*shapes.RULES, "__getitem__", "take", "clone", "contiguous", "detach")
_EXTREMES = ("amax", "amin", "max", "min")


def check_readable(name: str, arguments: Any) -> None:
    if name in _READ_ONLY_TYPES or name.endswith("_like") or name.startswith("new_"):
        return
    values = tensors_in(arguments, Value)
    for value in values[: 1 if name == "to" or name.endswith("_as") else None]:
        if (line := value.buffer.overwritten_at()) is not None:
            raise exc.UnsupportedOperation(overwritten_message(line))


def inherit(name: str, arguments: Any, result: Any) -> Any:
    """Gives `result` back."""
    sources = tensors_in(arguments, Value)
    results = [value for value in tensors_in(result, Value) if not any(value is x for x in sources)]
    if not results:
        return result
    leaves = flattened(arguments)
    follows_loop = name == "arange" or any(isinstance(x, RunTimeInt) for x in leaves)
    origin = Origin.POSITION if follows_loop else Origin(0)
    is_choice = name == "where" and sources and sources[0].dtype is torch.bool
    for source in sources[1:] if is_choice else sources:
        origin |= source.origin
    for value in results:
        value.origin = value.origin or origin
        carried.inherit(name, leaves, value)
        if sources and sources[0] is leaves[0]:
            _inherit_lanes(name, sources, value)
    if name in _EXTREMES and len(sources) == 1:
        results[0].is_index = sources[0].is_index
    return result


def _inherit_lanes(name: str, sources: list[Value], value: Value) -> None:
    if name in _KEEP_INDICES and value.dtype is sources[0].dtype:
        value.is_index = all(map(is_index, sources if name in ("cat", "stack") else sources[:1]))
    for source in sources:
        if storage_of(value) is storage_of(source):
            value.buffer = Buffer(source.buffer) if name in _PIECES else source.buffer
