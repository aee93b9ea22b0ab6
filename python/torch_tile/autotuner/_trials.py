"""What a search has tried, and what came of it."""

from __future__ import annotations

from dataclasses import dataclass

from .._config import Config


@dataclass(eq=False)
class Trial:
    """Times are seconds. For several calls at once, they are the aggregate."""

    config: Config
    predicted: float | None = None  # By the cost model.
    seconds: float | None = None
    failure: str | None = None  # Why it was dropped.


@dataclass(frozen=True)
class Report:
    config: Config  # The fastest; the first, if nothing could be measured.
    seconds: float | None
    first_seconds: float | None  # Of the cost model's pick, or of the first listed config.
    elapsed: float
    trials: list[Trial]  # Configs that give the same code appear once.
    stopped: str | None = None  # Why the search ended early.
