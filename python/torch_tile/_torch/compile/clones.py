"""Puts back a copy that Inductor has dropped, where a kernel writes to its original.

In the functional graph `mirror(x.clone(), x)` only reads `x`, so Inductor removes the clone. Later
it lets the call write to `x` in place, without asking whether the same call also reads it.
Arguments that overlap in the user's program never get here; see `relay`.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch._inductor.fx_passes import post_grad
from torch._inductor.fx_utils import get_node_storage
from torch.fx import Graph, Node, map_arg

from .operators import definition_at


def install() -> None:
    reinplace = post_grad.reinplace_inplaceable_ops

    @functools.wraps(reinplace)
    def after_cloning(updater: Any, graph: Graph, *args: Any, **kwargs: Any) -> Any:
        calls = [(node, x.overload._schema) for node in graph.nodes if (x := definition_at(node))]
        if writers := [(node, schema) for node, schema in calls if schema.is_mutable]:
            updater.incremental_update()  # Earlier passes have changed what shares memory.
        for node, schema in writers:
            _clone_reads(node, schema)
        return reinplace(updater, graph, *args, **kwargs)

    post_grad.reinplace_inplaceable_ops = after_cloning  # type: ignore[assignment]


def _clone_reads(call: Node, schema: torch.FunctionSchema) -> None:
    outputs = {"_all_bases", *(each.name for each in schema.arguments if each.is_write)}
    written: set[int | None] = set()
    map_arg([call.kwargs.get(name) for name in outputs], lambda x: written.add(get_node_storage(x)))

    def kept_apart(read: Node) -> Node:
        if get_node_storage(read) not in written - {None}:
            return read
        with call.graph.inserting_before(call):
            clone = call.graph.call_function(torch.ops.aten.clone.default, (read,))
        with read.meta["val"].fake_mode:
            clone.meta["val"] = read.meta["val"].clone()
        return clone

    for name in call.kwargs.keys() - outputs:
        call.update_kwarg(name, map_arg(call.kwargs[name], kept_apart))
