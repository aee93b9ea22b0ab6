"""What the result of an op that only moves lanes has in common with its input."""

from __future__ import annotations

from typing import Any

from ..._base.sequences import as_tuple
from ..semantics.definitions.view_steps import steps_of
from . import integers
from .merging import is_tensor
from .values import DeviceValue, Storage

# PyTorch gives the input itself, unless the dtype changes.
_CONVERSIONS = "to type type_as as_tensor bool byte char short int long half bfloat16 float double"
_IDENTITIES = "contiguous detach positive conj conj_physical real"
_VIEWS = """permute transpose swapaxes swapdims t unsqueeze squeeze expand broadcast_to expand_as
    reshape view reshape_as view_as flatten ravel unflatten movedim moveaxis"""
_PIECES = "split chunk unbind"
_COPIES = "clone cat concat concatenate stack gather"
_KINDS = {
    name: names
    for names in (_CONVERSIONS, _IDENTITIES, _VIEWS, _PIECES, _COPIES)
    for name in names.split()
}


def with_steps(name: str, args: list[Any], kwargs: dict[str, Any], result: Any) -> Any:
    """Lets an update of `result`, which has inherited its storage, reach the input."""
    parts = as_tuple(result)
    if not args or not all(map(is_tensor, (args[0], *parts))):
        return result
    for part, step in zip(parts, steps_of(name, args, kwargs, parts) or (), strict=False):
        part.storage = args[0].storage.through(step)._replace(piece=part.storage.piece)
    return result


def inherit(name: str, arguments: list[Any], result: Any) -> Any:
    """Gives `result` the storage and the bound that the op `name` passes on."""
    if name == "broadcast_tensors":
        return tuple(inherit("expand", [x], y) for x, y in zip(arguments, result, strict=True))
    source: Any = next(iter(arguments), None)
    kind = _KINDS.get(name)
    if kind is _PIECES:
        cut = object()
        parts = (inherit("view", arguments, part) for part in result)
        return tuple(x.stored_in(x.storage._replace(piece=(cut, i))) for i, x in enumerate(parts))
    if not isinstance(result, DeviceValue) or result.weak:
        return result
    if result is source:
        result = result.stored_in(Storage.new())
    if kind in (_IDENTITIES, _VIEWS, _COPIES):
        sources = source if isinstance(source, list | tuple) else [source]
        if all(map(integers.is_index, sources)) and result.dtype in {x.dtype for x in sources}:
            result.bound = integers.largest(*(x.bound for x in sources))
    if isinstance(source, DeviceValue) and not source.weak:
        if kind in (_CONVERSIONS, _IDENTITIES) and result.dtype is source.dtype:
            result.storage = source.storage
        elif kind is _VIEWS:
            result.storage = source.storage.through()
    return result
