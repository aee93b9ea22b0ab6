"""What a roofline has found, and its table."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..._base.text import table, with_unit
from ..._runtime.cost import Cost
from .ceilings import Ceilings
from .plot import draw


@dataclass(frozen=True)
class Point:
    name: str
    cost: Cost
    seconds: float
    _ceilings: Ceilings = field(repr=False)

    @property
    def least_seconds(self) -> float:
        """What the kernel would take at the ceiling that bounds it."""
        return max(self._floors().values())

    @property
    def limit(self) -> str:
        """That ceiling: "memory", "compute" or "latency"."""
        floors = self._floors()
        return max(floors, key=floors.__getitem__)

    @property
    def efficiency(self) -> float:
        return self.least_seconds / self.seconds

    def _floors(self) -> dict[str, float]:
        cost, ceilings = self.cost, self._ceilings
        dots = {kind: flops / ceilings.flops[kind] for kind, flops in cost.dot_flops.items()}
        # A GPU's tensor cores work beside the units that do all else.
        is_gpu = ceilings.device.type == "cuda"
        beside = math.fsum(seconds for kind, seconds in dots.items() if is_gpu and kind != "f32")
        rest = math.fsum(dots.values()) - beside + cost.vector_flops / ceilings.flops["f32"]
        return {
            "memory": cost.bytes / ceilings.bandwidth,
            "compute": max(beside, rest),
            "latency": ceilings.latency,
        }


@dataclass(frozen=True)
class Roofline:
    """What `roofline` returns."""

    ceilings: Ceilings
    points: Sequence[Point]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Draws a PNG or an SVG, as the name says. It needs matplotlib."""
        draw(self, path)

    def __str__(self) -> str:
        ceilings = self.ceilings
        peaks = [f"{kind} {with_unit(rate, 'FLOP/s')}" for kind, rate in ceilings.flops.items()]
        memory, latency = with_unit(ceilings.bandwidth, "B/s"), with_unit(ceilings.latency, "s")
        header = ["kernel", "time", "FLOP/B", "compute", "memory", "bound by", "of roof", "off by"]
        return "\n".join(
            [
                f"{ceilings.name}: memory {memory}, {', '.join(peaks)}, latency {latency}",
                "",
                table([header, *map(_row, self.points)]),
                *(f"{x.name}: {text}" for x in self.points for text in x.cost.assumptions),
            ]
        )


def _row(point: Point) -> list[str]:
    intensity = point.cost.intensity
    return [
        point.name,
        with_unit(point.seconds, "s"),
        f"{intensity:.3g}" if intensity < 999 else f"{intensity:.0f}",
        with_unit(point.cost.flops / point.seconds, "FLOP/s"),
        with_unit(point.cost.bytes / point.seconds, "B/s"),
        point.limit,
        f"{point.efficiency:.0%}",
        f"{1 / point.efficiency:.2f}x",
    ]
