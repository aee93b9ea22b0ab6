"""Numbers and tables for people to read."""

from __future__ import annotations

import math
from collections.abc import Sequence

_PREFIXES = dict(zip(range(-3, 6), ["n", "u", "m", "", "k", "M", "G", "T", "P"], strict=True))


def with_unit(value: float, unit: str) -> str:
    """Three digits and a metric prefix, as in "1.25 GB/s"."""
    rounded = float(f"{value:.3g}")
    power = min(max(math.floor(math.log10(rounded) / 3), -3), 5) if rounded > 0 else 0
    return f"{rounded / 1000**power:.3g} {_PREFIXES[power]}{unit}"


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first column is set to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
