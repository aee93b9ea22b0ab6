"""What `autotune`, `heuristics` and `aot_kernel` add to a kernel."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import exc
from .._config import Config, as_config


@dataclass(frozen=True)
class Collection:
    """How a kernel is tuned ahead of time."""

    path: Path
    minor_sizes: set[tuple[str, int]]  # By parameter and dimension.
    to_search: Callable[[], Iterable[Sequence[Any]]] | None
    to_measure: Callable[[], Iterable[Sequence[Any]]] | None

    @staticmethod
    def is_open() -> bool:
        mode = os.environ.get("TILE_AOT_MODE", "").strip() or "evaluate"
        if mode not in ("collect", "evaluate"):
            raise exc.InvalidAPIUsage(
                f"The variable TILE_AOT_MODE must be collect or evaluate; got {mode!r}."
            )
        return mode == "collect"


@dataclass(frozen=True)
class Hooks:
    heuristics: Mapping[str, Callable[[dict[str, Any]], Any]] = field(default_factory=dict)
    key: Sequence[str] | None = None
    pruners: Mapping[str, Any] = field(default_factory=dict)
    reset_to_zero: Sequence[str] = ()
    before_run: Callable[..., object] | None = None
    after_run: Callable[..., object] | None = None
    collection: Collection | None = None

    def prune(self, configs: list[Config], named: dict[str, Any]) -> list[Config]:
        if len(configs) <= 1:
            return configs
        if early := self.pruners.get("early_config_prune"):
            configs = list(map(as_config, early(configs, named)))
            if not configs:
                raise exc.AutotuneError("`early_config_prune` left no config.")
        if model := self.pruners.get("perf_model"):
            top = self.pruners.get("top_k", 1.0)
            count = int(len(configs) * top) if isinstance(top, float) and top <= 1 else int(top)
            ranked = sorted(configs, key=lambda each: model(**named, **each.all_kwargs()))
            return ranked[: max(count, 1)]
        return configs
