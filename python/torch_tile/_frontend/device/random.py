"""Random numbers. A lane's number follows from the seed and its position, not from the tiling."""

from __future__ import annotations

import math
from typing import Any

import torch

from ... import exc
from .emitter import Emitter
from .torch_ops import RULES, family, rule
from .values import DeviceValue, Tile


def positions(emit: Emitter, shape: Any) -> DeviceValue:
    """Each lane's row-major position in the whole extent of its loops."""
    position = emit.cast(0, torch.int64)
    for entry in shape:
        (dim,) = emit.shape(entry)
        begin, extent = (
            (entry.begin, entry.interval.end) if isinstance(entry, Tile) else (0, emit.size_of(dim))
        )
        rows = emit.pointwise("mul", RULES["unsqueeze"](emit, position, -1), extent)
        position = emit.pointwise("add", rows, emit.lanes(dim, begin))
    return position


def words(emit: Emitter, seed: Any, counter: Any) -> list[DeviceValue]:
    found = emit.tracer.random_words(emit.wrapping_operand(seed), emit.operand(counter))
    return [DeviceValue(word) for word in found]


def uniforms(emit: Emitter, seed: Any, counter: Any) -> tuple[DeviceValue, ...]:
    return tuple(DeviceValue(emit.tracer.uniform(w.operand)) for w in words(emit, seed, counter))


def integers(emit: Emitter, shape: Any, low: Any, high: Any, seed: Any) -> DeviceValue:
    word = emit.cast(words(emit, seed, positions(emit, shape))[0], torch.int64)
    return emit.cast(_between(emit, emit.pointwise("abs", word), low, high), torch.int32)


def _between(emit: Emitter, word: DeviceValue, low: Any, high: Any) -> DeviceValue:
    if not isinstance(low, DeviceValue) and not isinstance(high, DeviceValue) and low >= high:
        raise exc.InvalidAPIUsage("randint needs `low` to be less than `high`.")
    width = emit.pointwise("sub", emit.cast(high, torch.int64), low)
    return emit.pointwise("add", emit.pointwise("remainder", word, width), low)


def _long_word(emit: Emitter, seed: Any, counter: Any) -> DeviceValue:
    low, high = (emit.cast(word, torch.int64) for word in words(emit, seed, counter)[:2])
    return emit.pointwise("bitwise_xor", low, emit.pointwise("bitwise_left_shift", high, 32))


def _draw_for(emit: Emitter, like: DeviceValue) -> tuple[DeviceValue, DeviceValue]:
    """A seed and counters. Each iteration of each loop has a seed of its own."""
    seed = emit.fresh_seed()
    for trip in emit.trips:
        seed = _long_word(emit, seed, trip)
    return seed, positions(emit, RULES["size"](emit, like))


def _float_dtype(like: DeviceValue, dtype: Any) -> Any:
    if not (dtype or like.dtype).is_floating_point:
        raise exc.TypeInferenceError(f"Random numbers are floats, not {dtype or like.dtype}.")
    return dtype or like.dtype


@rule("rand_like")
def _rand_like(emit: Emitter, input: Any, *, dtype: Any = None, device: Any = None) -> DeviceValue:
    like = emit.value(input)
    dtype = _float_dtype(like, dtype)
    below_one = 1 - torch.finfo(dtype).eps / 2  # So that rounding does not reach 1.
    uniform = uniforms(emit, *_draw_for(emit, like))[0]
    return emit.cast(emit.pointwise("minimum", uniform, below_one), dtype)


@rule("randint_like")
def _randint_like(
    emit: Emitter, input: Any, low: Any, high: Any = None, *, dtype: Any = None, device: Any = None
) -> DeviceValue:
    like = emit.value(input)
    bounds = (0, low) if high is None else (low, high)
    word = _long_word(emit, *_draw_for(emit, like))
    return emit.cast(_between(emit, word, *bounds), dtype or like.dtype)


@rule("randn_like")
def _randn_like(emit: Emitter, input: Any, *, dtype: Any = None, device: Any = None) -> DeviceValue:
    """By the Box-Muller transform."""
    like, op = emit.value(input), emit.pointwise
    first, second = uniforms(emit, *_draw_for(emit, like))[:2]
    radius = op("sqrt", op("mul", op("log1p", op("neg", first)), -2))
    return emit.cast(
        op("mul", radius, op("cos", op("mul", second, math.tau))), _float_dtype(like, dtype)
    )


def _of_shape(name: str, emit: Emitter, *sizes: Any, **options: Any) -> Any:
    return RULES[f"{name}_like"](emit, RULES["zeros"](emit, *sizes, **options))


family(_of_shape, "rand randn")
