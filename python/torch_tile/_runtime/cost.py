"""The arithmetic and the memory traffic of one call of a kernel."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from .. import _C
from .._frontend.host.tracer import Loops
from .._frontend.objects.structure import find_items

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
    tensors = find_items(args, torch.Tensor)
    integers = {x.data_ptr(): x for x in tensors if x.dtype in _INTEGERS and x.data_ptr()}

    def read_integers(address: int, dtype: str, offset: int, count: int) -> list[int]:
        if (x := integers.get(address)) is None or x.dtype != getattr(torch, dtype):
            return []
        return x.as_strided([count], [1], x.storage_offset() + offset).long().tolist()

    total, configs = _C.Cost(), iter(loops.configs)
    for program in loops.programs:
        total.add(program, list(itertools.islice(configs, len(program.kernels))), read_integers)
    in_python = () if loops.is_host_traced else ("Host code runs in Python, and is not counted.",)
    return Cost(
        vector_flops=round(total.vector_flops),
        dot_flops={kind: round(flops) for kind, flops in total.dot_flops.items() if flops},
        bytes_read=round(total.bytes_read),
        bytes_written=round(total.bytes_written),
        bytes_accessed=round(total.bytes_accessed),
        assumptions=(*in_python, *total.assumptions),
    )
