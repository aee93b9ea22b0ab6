"""Copies of the caller's tensors, for candidates to run on."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch

from .._dispatch.journal import byte_range_of, bytes_of
from .._frontend.objects.structure import key_of, replace_leaves

ALIGNMENT = 256  # A copy keeps its address modulo this, and so gets the same code.
_MARGIN = 1 << 20
_SPARE_BYTES = 16 << 20  # Of a storage, that are copied though no argument covers them.
_NAN = 0xFF  # In every float format, so that a read outside a tensor spoils the result.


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


@dataclass
class _Region:
    """Addresses that some tensors share."""

    begin: int
    end: int
    tensors: list[tuple[torch.Tensor, slice]] = field(default_factory=list)


def scratch_copy(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The same arguments in other memory, with the same strides, alignment and overlap."""
    leaves: list[Any] = []
    key_of(args, leaves)
    tensors = {id(x): x for x in leaves if torch.is_tensor(x) and x.numel() > 0 and not x.is_meta}
    copies: dict[int, torch.Tensor] = {}
    for region in _regions_of(list(tensors.values())):
        copies |= _copy_region(region)
    return tuple(_replaced(arg, copies) for arg in args)


def _replaced(arg: Any, copies: dict[int, torch.Tensor]) -> Any:
    own: list[Any] = []
    key_of(arg, own)
    if not any(id(leaf) in copies for leaf in own):
        return arg  # A constexpr stays marked.
    return replace_leaves(arg, lambda leaf: copies.get(id(leaf), leaf))


def _regions_of(tensors: list[torch.Tensor]) -> list[_Region]:
    """By address, since two storages may share memory."""
    parts = []
    for tensor in tensors:
        storage, byte_range = tensor.untyped_storage(), byte_range_of(tensor)
        if storage.nbytes() <= byte_range.stop - byte_range.start + _SPARE_BYTES:
            byte_range = slice(0, storage.nbytes())  # Host code may view any of it.
        begin, end = storage.data_ptr() + byte_range.start, storage.data_ptr() + byte_range.stop
        parts.append(_Region(begin, end, [(tensor, byte_range)]))
    regions: list[_Region] = []
    for part in sorted(parts, key=lambda part: part.begin):
        if regions and part.begin < regions[-1].end:
            regions[-1].end = max(regions[-1].end, part.end)
            regions[-1].tensors += part.tensors
        else:
            regions.append(part)
    return regions


def _copy_region(region: _Region) -> dict[int, torch.Tensor]:
    device = region.tensors[0][0].device
    inside = FencedBytes(region.end - region.begin, region.begin, device, _NAN).inside
    # A storage of its own hides the margins.
    start = int(inside.storage_offset())
    storage = inside.untyped_storage()[start : start + inside.numel()]
    copies = {}
    for tensor, byte_range in region.tensors:
        source = bytes_of(tensor.untyped_storage())[byte_range]
        place = source.data_ptr() - region.begin
        inside[place : place + source.numel()].copy_(source)
        offset, odd = divmod(tensor.data_ptr() - region.begin, tensor.itemsize)
        copy = torch.empty(0, dtype=tensor.dtype, device=device)
        copies[id(tensor)] = copy.set_(
            storage[odd:] if odd else storage, offset, tensor.shape, tensor.stride()
        )
    return copies
