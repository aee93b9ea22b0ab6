"""Translates between the user's Config and the compiler's."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from .. import _C
from .._config import INDEXINGS, Config
from .._settings import as_list

_WHOLE = -1  # Config::kWhole
_MOST_STAGES = 32  # The compiler lowers the number one by one until the stages fit.


def complete_configs(
    functions: Sequence[_C.Function], config: Config, fixed: dict[int, int], target: _C.Target
) -> list[_C.Config]:
    """One for each top-level loop. `fixed` overrides entries of the block sizes."""
    sizes = dict(enumerate(config.block_sizes)) | fixed
    given = _C.Config()
    given.block_sizes = [sizes.get(slot, 0) for slot in range(max(sizes, default=-1) + 1)]
    given.reduction_loops = [chunk or _WHOLE for chunk in config.get("reduction_loops", ())]
    given.num_warps = config.get("num_warps", 0)
    given.num_stages = min(config.get("num_stages", 0), _MOST_STAGES)
    given.lag = config.get("lag")
    given.turns = config.get("turns")
    given.multicast = config.get("multicast", 0)
    given.loop_splits = config.get("loop_splits", 0)
    if "pid_type" in config:
        given.persistent = config["pid_type"].startswith("persistent")
    if target.language:
        # Helion gives one for each access. Here each takes the boldest one, if it can.
        styles = as_list(config.get("indexing"))
        given.indexing = max((INDEXINGS.index(style) + 1 for style in styles), default=0)
        given.waves_per_eu = config.get("waves_per_eu", 0)
        given.matrix_instr_nonkdim = int(config.get("matrix_instr_nonkdim", 0))
    shared = _C.complete_config(functions, given, target)

    # Only a loop over several dimensions takes an order and a grouping.
    orders, groupings = iter(config.get("loop_orders", ())), iter(config.get("l2_groupings", ()))
    configs = [_C.Config(shared) for _ in functions]
    for function, own in zip(functions, configs, strict=True):
        if (rank := _C.grid_rank(function)) > 1:
            order = next(orders, ())
            own.loop_order = order if len(order) == rank else own.loop_order
            own.l2_grouping = next(groupings, own.l2_grouping)
    return configs


def public_config(configs: Sequence[_C.Config]) -> Config:
    """Gives the same code again. A slot that no loop uses gets the block size 1."""
    if not configs:
        return Config()
    last = configs[-1]
    # Under host code that runs in Python, each loop's config holds only its own slots.
    sizes = map(max, zip_longest(*(each.block_sizes for each in configs), fillvalue=0))
    chunks = map(max, zip_longest(*(each.reduction_loops for each in configs), fillvalue=0))
    pid_types: dict[Any, str] = {True: "persistent_interleaved", False: "flat"}
    return Config(
        block_sizes=[size or 1 for size in sizes],
        reduction_loops=[chunk if chunk > 0 else None for chunk in chunks] or None,
        loop_orders=[each.loop_order for each in configs if each.loop_order] or None,
        l2_groupings=[each.l2_grouping for each in configs if each.l2_grouping] or None,
        num_warps=last.num_warps or None,
        num_stages=last.num_stages or None,
        pid_type=pid_types.get(last.persistent),
        lag=last.lag,
        turns=last.turns,
        multicast=last.multicast or None,
        loop_splits=last.loop_splits or None,
        indexing=(None, *INDEXINGS)[last.indexing],
        waves_per_eu=last.waves_per_eu or None,
        matrix_instr_nonkdim=last.matrix_instr_nonkdim or None,
    )
