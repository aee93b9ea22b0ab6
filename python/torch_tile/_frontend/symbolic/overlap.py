"""Refuses to store to a tensor in which several elements share one address."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from ... import exc
from ..._base.tensors import last_offset
from .scalar import Int, hint_of


def check_no_overlap(shape: Sequence[Int], strides: Sequence[Int], name: str) -> None:
    """Guards the answer."""
    if not _is_nested(shape, strides) and _overlaps(list(map(int, shape)), list(map(int, strides))):
        raise exc.ConflictingStores(
            f"Cannot store to {name}, since several of its elements share one address: it has "
            f"shape {list(map(int, shape))} and strides {list(map(int, strides))}. Clone it first."
        )


def _is_nested(shape: Sequence[Int], strides: Sequence[Int]) -> bool:
    """Whether each stride passes all that the smaller ones reach, as in nearly every tensor."""
    is_nested: Any = True
    reach: Any = 0
    # Among equal strides the last dimension comes first, so that the guard suits other sizes.
    pairs = zip(shape[::-1], strides[::-1], strict=True)
    for size, stride in sorted(pairs, key=lambda pair: hint_of(pair[1])):
        is_nested = is_nested & ((size <= 1) | (stride > reach))
        reach = reach + (size - 1) * stride
    return bool(is_nested | (math.prod(shape) == 0))


def _overlaps(shape: list[int], strides: list[int]) -> bool:
    if math.prod(shape) > last_offset(shape, strides) + 1:
        return True
    offsets = torch.zeros(1, dtype=torch.int64, device="cpu")
    for size, stride in zip(shape, strides, strict=True):
        offsets = (offsets[:, None] + torch.arange(size, device="cpu") * stride).flatten()
    return len(offsets.unique()) < len(offsets)
