"""A kernel's source, its arguments at each size, and the same in plain PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Function = Callable[..., Any]
SIZES = ("tiny", "small", "large")  # The tests take the first.


class Inputs:
    """Seeded random tensors on one device."""

    def __init__(self, device: str) -> None:
        self.device = device
        torch.manual_seed(0)

    def floats(self, *shape: int) -> Tensor:
        return torch.randn(shape, device=self.device)

    def halves(self, *shape: int, scale: float = 1.0) -> Tensor:
        return (self.floats(*shape) * scale).bfloat16()

    def uniform(self, *shape: int, low: float = 0.0, high: float = 1.0) -> Tensor:
        return torch.empty(shape, device=self.device).uniform_(low, high)

    def indices(self, end: int, *shape: int) -> Tensor:
        return torch.randint(end, shape, device=self.device)

    def segments(self, count: int, mean: int) -> tuple[Tensor, Tensor]:
        """The offsets of segments of uneven lengths, and the segment of each of their members."""
        lengths = self.uniform(count).log().mul(-mean).clamp(max=8 * mean).long()
        offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
        return offsets, torch.repeat_interleave(lengths)


@dataclass(frozen=True)
class Workload:
    spec: Function
    reference: Function
    make: Function
    sizes: dict[str, Sequence[int]]

    def arguments(self, size: str, device: str) -> tuple[Any, ...]:
        return tuple(self.make(Inputs(device), *self.sizes[size]))


WORKLOADS: dict[str, Workload] = {}
FOR_ANY_SHAPE: set[Function] = set()


def any_shape(spec: Function) -> Function:
    """Has the kernel compiled with `static_shapes=False`."""
    FOR_ANY_SHAPE.add(spec)
    return spec


def workload(
    spec: Function, reference: Function, *sizes: Sequence[int]
) -> Callable[[Function], Function]:
    """Decorates the function that makes the arguments, from `Inputs` and one of the sizes."""

    def add(make: Function) -> Function:
        named = dict(zip(SIZES, sizes, strict=True))
        WORKLOADS[spec.__name__] = Workload(spec, reference, make, named)
        return make

    return add
