"""Copies of the caller's tensors, for candidates to run on."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from .._base.tensors import byte_range_of, bytes_of
from .._frontend.objects.structure import replace_leaves, tensors_of

ALIGNMENT = 256  # A copy keeps its address modulo this, and so gets the same code.
_MARGIN = 1 << 20
_SPARE_BYTES = 16 << 20  # Of a storage, that are copied though no argument covers them.
_NAN = 0xFF  # In every float format, so that a read outside a tensor spoils the result.

_Part = tuple[torch.Tensor, torch.Tensor]  # A tensor, and the bytes that are copied for it.


class FencedBytes:
    """Memory between two margins, which take a short step out of bounds, and show it."""

    def __init__(self, size: int, address: int, device: torch.device, fence: int) -> None:
        whole = torch.empty(size + 2 * _MARGIN + ALIGNMENT, dtype=torch.uint8, device=device)
        start = _MARGIN + (address - whole.data_ptr()) % ALIGNMENT
        self.inside = whole[start : start + size]
        self._fence = fence
        self._margins = [whole[:start].fill_(fence), whole[start + size :].fill_(fence)]

    def is_intact(self) -> bool:
        return all(bool((margin == self._fence).all()) for margin in self._margins)


def merged(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Of addresses, since two storages may share memory. Each is its begin and its end."""
    regions: list[tuple[int, int]] = []
    for begin, end in sorted(ranges):
        if regions and begin < regions[-1][1]:
            regions[-1] = (regions[-1][0], max(regions[-1][1], end))
        else:
            regions.append((begin, end))
    return regions


def scratch_copy(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The same arguments in other memory, with the same strides, alignment and overlap."""
    parts = [(x, _bytes_for(x)) for x in tensors_of(args) if x.numel() > 0 and not x.is_meta]
    copies: dict[int, torch.Tensor] = {}
    for begin, end in merged((x.data_ptr(), x.data_ptr() + x.numel()) for _, x in parts):
        copies |= _copy_region(begin, end, [x for x in parts if begin <= x[1].data_ptr() < end])

    def copied(arg: Any) -> Any:
        if not any(id(x) in copies for x in tensors_of(arg)):
            return arg  # A constexpr stays marked.
        return replace_leaves(arg, lambda leaf: copies.get(id(leaf), leaf))

    return tuple(map(copied, args))


def _bytes_for(tensor: torch.Tensor) -> torch.Tensor:
    """All of a small storage, since host code may view any of it."""
    whole, own = bytes_of(tensor.untyped_storage()), byte_range_of(tensor)
    return whole if whole.numel() <= own.stop - own.start + _SPARE_BYTES else whole[own]


def _copy_region(begin: int, end: int, parts: list[_Part]) -> dict[int, torch.Tensor]:
    device = parts[0][0].device
    inside = FencedBytes(end - begin, begin, device, _NAN).inside
    # A storage of its own hides the margins.
    start = int(inside.storage_offset())
    storage = inside.untyped_storage()[start : start + inside.numel()]
    copies = {}
    for tensor, source in parts:
        place = source.data_ptr() - begin
        inside[place : place + source.numel()].copy_(source)
        offset, odd = divmod(tensor.data_ptr() - begin, tensor.itemsize)
        copy = torch.empty(0, dtype=tensor.dtype, device=device)
        copies[id(tensor)] = copy.set_(
            storage[odd:] if odd else storage, offset, tensor.shape, tensor.stride()
        )
    return copies
