"""The fallback of a call that has begun: one loop runs in ref-eager mode, and nothing twice."""

from __future__ import annotations

import ast
import copy
import functools
from typing import Any

from .. import _ref
from .._frontend.host.host_function import function_of
from .._frontend.host.host_mode import BlockSize
from .._frontend.host.tracer import Job
from .._frontend.objects.structure import find_items, map_items
from .._frontend.symbolic.context import Slots
from .._frontend.syntax.kernel_source import KernelSource
from .._ref import tiles, values
from .._ref.slots import Slots as RefSlots


def run_eagerly(job: Job, index: int, variables: dict[str, Any], slots: Slots) -> None:
    """Runs the top-level loop `index`, with the host code's variables as they are."""
    axes: dict[int, values.Axis] = {}

    def adopt(value: Any) -> Any:
        if not isinstance(value, BlockSize):
            return value
        axis = axes.setdefault(value.axis.slot, values.Axis(is_registered=True, is_tuned=True))
        return tiles.BlockSize(value, axis)

    source, names = _only_loop(job.host.source, index, tuple(variables))
    given = [variables[name] for name in names]
    args = [map_items(x, adopt) if find_items(x, BlockSize) else x for x in given]
    slots.enter(index if job.host.is_repeated[index] else None)
    sizes, ahead = job.config.block_sizes, copy.copy(slots)
    entries = [ahead.next_block() for _ in sizes]
    own = RefSlots(
        source, {**job.config, "block_sizes": [sizes[i] for i in entries if i < len(sizes)]}
    )
    _ref.run_with(own, [job.backend.device, *args], job.settings)
    for _ in range(own.count):
        slots.next_block()


@functools.lru_cache(maxsize=16)
def _only_loop(
    source: KernelSource, index: int, on_host: tuple[str, ...]
) -> tuple[KernelSource, list[str]]:
    """As a kernel whose parameters are a device, and the host's variables that it names."""
    loop, only = source.loops[index], copy.copy(source)
    names = sorted({x.id for x in ast.walk(loop) if isinstance(x, ast.Name)} & {*on_host})
    only.tree = tree = copy.copy(source.tree)
    tree.body, only.loops = [loop], [loop]
    tree.args = copy.copy(tree.args)
    tree.args.args, tree.args.kwonlyargs = [*tree.args.args, *tree.args.kwonlyargs], []
    only.fn = function_of(source, ["_tile_device", *names], [loop])
    return only, names
