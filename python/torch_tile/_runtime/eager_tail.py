"""The fallback of a call that has begun: its rest runs in ref-eager mode, and nothing twice."""

from __future__ import annotations

import copy
import functools
from typing import Any

from .. import _ref
from .._frontend.host.host_function import HostFunction
from .._frontend.host.host_mode import BlockSize
from .._frontend.host.tracer import Job
from .._frontend.objects.structure import find_items, map_items
from .._frontend.symbolic.context import Slots
from .._frontend.syntax.kernel_source import KernelSource
from .._ref import tiles, values


def run_tail(job: Job, index: int, variables: dict[str, Any], slots: Slots) -> Any:
    """Goes on from the top-level loop `index`, with the host code's variables as they are."""
    axes: dict[int, values.Axis] = {}

    def adopt(value: Any) -> Any:
        if not isinstance(value, BlockSize):
            return value
        axis = axes.setdefault(value.axis.slot, values.Axis(is_registered=True, is_tuned=True))
        return tiles.BlockSize(value, axis)

    # Anything else stays the very object that it is, since the code may yet change it.
    args = [map_items(x, adopt) if find_items(x, BlockSize) else x for x in variables.values()]
    config = {**job.config, "block_sizes": job.config.block_sizes[slots.blocks :]}
    tail = _tail_of(job.host.source, index, tuple(variables))
    # The two parameters that a host function begins with are unused. One tells the device.
    return _ref.run(tail, [job.backend.device, None, *args], job.settings, config)


@functools.lru_cache(maxsize=16)
def _tail_of(source: KernelSource, index: int, names: tuple[str, ...]) -> KernelSource:
    """The statements from that loop on, as a kernel whose parameters are `names`."""
    tail = copy.copy(source)
    tail.tree = tree = copy.copy(source.tree)
    tree.body = tree.body[tree.body.index(source.loops[index]) :]
    tree.args = copy.copy(tree.args)
    tree.args.args, tree.args.kwonlyargs = [*tree.args.args, *tree.args.kwonlyargs], []
    tail.loops = []  # So that the host function keeps them.
    tail.fn = HostFunction(tail, list(names)).function
    tail.loops = source.loops[index:]
    return tail
