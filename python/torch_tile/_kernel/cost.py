"""The arithmetic and the memory traffic of one call of a kernel."""

from __future__ import annotations

import collections
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .. import _C
from .._frontend.host.tracer import Loops
from .._frontend.objects.structure import find_items
from .._frontend.symbolic.recorder import Call, Launch
from .._frontend.symbolic.scalar import hint_of
from .._frontend.symbolic.values import HostTensor

_MOST_CONTENTS = 1 << 16  # Longer integer tensors are data, not the bounds of loops.
_INTEGERS = (torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64, torch.bool)


@dataclass(frozen=True)
class Cost:
    """What `BoundKernel.cost` returns."""

    vector_flops: int  # Float arithmetic outside dots.
    dot_flops: Mapping[str, int]  # By the operands' type, such as "bf16", "f32" or "tf32".
    bytes_read: int  # Each element once in each top-level loop, as with a perfect cache.
    bytes_written: int
    bytes_accessed: int  # Every load and store, as with no cache.
    assumptions: tuple[str, ...] = ()  # Each place where the count is an estimate.

    @property
    def flops(self) -> int:
        return self.vector_flops + sum(self.dot_flops.values())

    @property
    def bytes(self) -> int:
        return self.bytes_read + self.bytes_written

    @property
    def intensity(self) -> float:
        """FLOPs for each byte."""
        return self.flops / self.bytes if self.bytes else math.inf if self.flops else 0.0


def count_cost(loops: Loops, args: tuple[Any, ...]) -> Cost:
    describe = _Describer(args)
    launches = [step for step in loops.steps if isinstance(step, Launch)]
    counts = [
        _C.count_cost(launch.function, config, list(map(describe, launch.arguments)))
        for launch, config in zip(launches, loops.configs, strict=True)
    ]
    dot_flops: collections.Counter[str] = collections.Counter()
    for count in counts:
        dot_flops.update({kind: round(flops) for kind, flops in count.dot_flops.items() if flops})
    read, written = _host_traffic([step for step in loops.steps if isinstance(step, Call)])
    return Cost(
        vector_flops=round(sum(count.vector_flops for count in counts)),
        dot_flops=dict(dot_flops),
        bytes_read=read + round(sum(count.bytes_read for count in counts)),
        bytes_written=written + round(sum(count.bytes_written for count in counts)),
        bytes_accessed=read + written + round(sum(count.bytes_accessed for count in counts)),
        assumptions=(
            *(() if loops.is_host_traced else ("Host code runs in Python, and is not counted.",)),
            *(each.text for count in counts for each in count.assumptions),
        ),
    )


class _Describer:
    """Gives an argument of a launch as a number or an address, with the integers that lie there."""

    def __init__(self, args: tuple[Any, ...]) -> None:
        tensors = find_items(args, torch.Tensor)
        self._integers = {x.data_ptr(): x for x in tensors if x.dtype in _INTEGERS and x.data_ptr()}
        self._stand_ins: dict[object, int] = {}  # Addresses, for the buffers that have none.

    def __call__(self, value: Any) -> tuple[int | float, list[int]]:
        if not isinstance(value, HostTensor):
            return hint_of(value) + 0, []  # A bool becomes an int.
        buffer, offset = value.buffer, hint_of(value.offset)
        address = hint_of(buffer.address) or self._stand_ins.setdefault(
            buffer, -(len(self._stand_ins) + 1) << 48
        )
        source, length = self._integers.get(address), hint_of(value.last_offset()) + 1
        contents = []
        is_known = source is not None and source.dtype == value.dtype and not buffer.is_written
        if is_known and hint_of(value.numel()) and length <= _MOST_CONTENTS:
            assert source is not None
            flat = source.as_strided([length], [1], source.storage_offset() + offset)
            contents = flat.long().tolist()
        return address + offset * value.dtype.itemsize, contents


def _host_traffic(calls: Sequence[Call]) -> tuple[int, int]:
    """The bytes that the host code's own copies, fills and casts read and write."""
    moved = {False: 0, True: 0}
    for call in calls:
        for parameter, x in zip(call.operator._schema.arguments, call.operands, strict=True):
            if isinstance(x, HostTensor):
                elements = min(hint_of(x.numel()), max(hint_of(x.last_offset()) + 1, 0))
                moved[parameter.is_write] += elements * x.dtype.itemsize
    return moved[False], moved[True]
