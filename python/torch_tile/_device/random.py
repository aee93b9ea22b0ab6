"""Random numbers. A lane's number follows from the seed and its position, not from the tiling."""

from __future__ import annotations

from typing import Any

import torch

from .. import exc
from .emitter import Emitter
from .torch_ops import RULES
from .values import DeviceValue, Tile


def positions(emit: Emitter, shape: Any) -> DeviceValue:
    """Each lane's row-major position in the whole extent of its loops."""
    position = emit.cast(0, torch.int64)
    for entry in shape:
        (dim,) = emit.shape(entry)
        begin, extent = (
            (entry.begin, entry.span.end) if isinstance(entry, Tile) else (0, emit.size_of(dim))
        )
        rows = emit.pointwise("mul", RULES["unsqueeze"](emit, position, -1), extent)
        position = emit.pointwise("add", rows, emit.lanes(dim, begin))
    return position


def words(emit: Emitter, seed: Any, counter: Any) -> list[DeviceValue]:
    found = emit.tracer.random_words(emit.operand(seed), emit.operand(counter))
    return [DeviceValue(word) for word in found]


def uniforms(emit: Emitter, seed: Any, counter: Any) -> tuple[DeviceValue, ...]:
    return tuple(DeviceValue(emit.tracer.uniform(w.operand)) for w in words(emit, seed, counter))


def integers(emit: Emitter, shape: Any, low: Any, high: Any, seed: Any) -> DeviceValue:
    if not isinstance(low, DeviceValue) and not isinstance(high, DeviceValue) and low >= high:
        raise exc.InvalidAPIUsage("randint needs `low` to be less than `high`.")
    word = emit.cast(words(emit, seed, positions(emit, shape))[0], torch.int64)
    span = emit.pointwise("sub", emit.cast(high, torch.int64), low)
    rest = emit.pointwise("remainder", emit.pointwise("abs", word), span)
    return emit.cast(emit.pointwise("add", rest, low), torch.int32)
