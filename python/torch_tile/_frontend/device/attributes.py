"""What `value.name` means in device code."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable
from types import BuiltinMethodType, ModuleType
from typing import Any

import torch

from ... import exc
from ...language import StackTensor
from ..objects.structure import STEADY_PACKAGES
from ..semantics.aten import is_in_place
from ..semantics.definitions import definition_of
from ..semantics.definitions.selections import Selection
from ..semantics.rules import unsupported
from ..symbolic.values import HostScalar, HostTensor
from . import lineage, torch_ops
from .emitter import Emitter, direct_usage
from .python_ops import apply
from .values import DeviceValue, Method, Packed, Tile

_IMMUTABLE = (tuple, str, int, float, slice, torch.dtype, torch.device, torch.finfo, torch.iinfo)


def _tile_count(emit: Emitter, tile: Tile) -> Any:
    negated = apply(emit, ast.Sub, tile.interval.begin, tile.interval.end)
    return apply(emit, ast.USub, apply(emit, ast.FloorDiv, negated, emit.size_of(tile.dim)))


_OF_TILE: dict[str, Callable[[Emitter, Tile], Any]] = {
    "begin": lambda emit, tile: tile.begin,
    "end": lambda emit, tile: tile.end,
    "block_size": lambda emit, tile: emit.size_of(tile.dim),
    "index": lambda emit, tile: emit.indices(tile),
    "id": lambda emit, tile: apply(emit, ast.FloorDiv, tile.begin, emit.size_of(tile.dim)),
    "count": _tile_count,
}
_OF_TENSOR: dict[str, Callable[[Emitter, Any], Any]] = {
    "dtype": lambda emit, value: value.dtype,
    "ndim": lambda emit, value: value.ndim,
    "itemsize": lambda emit, value: value.dtype.itemsize,
    "device": lambda emit, value: emit.context.device,
    "is_cuda": lambda emit, value: emit.context.device.type == "cuda",
    "is_cpu": lambda emit, value: emit.context.device.type == "cpu",
    "shape": torch_ops.shape_of,
    "T": torch_ops.RULES["t"],
    "mT": functools.partial(torch_ops.RULES["transpose"], dim0=-2, dim1=-1),
}


def attribute(emit: Emitter, owner: Any, name: str) -> Any:
    if isinstance(owner, Tile):
        if name not in _OF_TILE:
            raise exc.IncorrectTileUsage(f"A tile has no `.{name}`, only {', '.join(_OF_TILE)}.")
        return _OF_TILE[name](emit, owner)
    if isinstance(owner, Packed):
        if name == "dtype":
            return owner.dtype
        is_neutral = name in ("view", "shape", "size", "ndim", "dim", "device")
        return _of_tensor(emit, owner.bytes if is_neutral else emit.value(owner), name)
    if isinstance(owner, Selection):
        return owner.dtype if name == "dtype" else Method(owner, name)
    if isinstance(owner, StackTensor):
        if name == "shape":
            return torch_ops.shape_of(emit, owner.dev_ptrs) + owner.tensor_like.shape
        return getattr(owner, name)
    if isinstance(owner, DeviceValue | HostTensor):
        return _of_tensor(emit, owner, name)
    if isinstance(owner, HostScalar):
        owner = owner.specialize()
    value = getattr(owner, name)
    is_method = getattr(value, "__self__", None) is owner
    if isinstance(owner, _IMMUTABLE) and name not in getattr(owner, "__dict__", ()):
        return Method(owner, name) if is_method else value
    if isinstance(owner, list | dict) and is_method and isinstance(value, BuiltinMethodType):
        return Method(owner, name)
    if type(owner) is ModuleType and owner.__name__.partition(".")[0] in STEADY_PACKAGES:
        return value
    if is_method:  # A bound method is a new object each time.
        emit.context.guards.read(functools.partial(getattr, type(owner), name, None))
        return value
    return emit.context.guards.read(functools.partial(getattr, owner, name))


def _of_tensor(emit: Emitter, owner: DeviceValue | HostTensor, name: str) -> Any:
    name = {"H": "T", "mH": "mT"}.get(name, name)
    if name in ("data", "real"):
        return lineage.inherit(
            "detach", [owner], (emit.detach if name == "data" else emit.value)(owner)
        )
    if name in ("T", "mT"):
        return lineage.inherit("permute", [owner], _OF_TENSOR[name](emit, owner))
    if name in _OF_TENSOR:
        return _OF_TENSOR[name](emit, owner)
    if not hasattr(torch.Tensor, name):
        raise exc.TypeInferenceError(f"A tensor has no `.{name}`.")
    if name in torch_ops.RULES or (name == "stride" and isinstance(owner, HostTensor)):
        return Method(owner, name)
    if definition_of(getattr(torch.Tensor, name)) or is_in_place(name):
        return Method(owner, name)
    if isinstance(owner, HostTensor):
        raise direct_usage(owner)
    raise unsupported(name)
