"""Keeps a call that asserts or prints, when nothing uses what it computes.

Marking its operator as an effect would do, but would also keep every graph that calls it out of
PyTorch's caches and out of `torch.cond`. So only a dead call gets a user that is an effect.
"""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..._dispatch.private import PRIVATE, define_private
from ..._dispatch.protection import shares_memory, written_by
from ..._frontend.objects.structure import find_items
from ..._frontend.syntax.mentions import Effects
from .operators import Definition, declare, definition_of

_keep = define_private("keep", "(Tensor[] tensors) -> ()", lambda _: None)
declare(Definition(_keep, Effects()), PRIVATE)


def keep_dead_calls(module: GraphModule, caller: Node | None = None) -> None:
    graph, outputs = module.graph, _outputs_of(module, caller)
    for node in graph.nodes:
        for place, body in enumerate(_bodies_of(node, module)):
            keep_dead_calls(body, node if place == 0 else None)
    live: set[Node] = set()
    seen_outside = [*graph.find_nodes(op="placeholder"), *outputs]
    seen_later = [x for node in seen_outside for x in _tensors_at(node)]
    for node in reversed(list(graph.nodes)):
        is_live = node in outputs or any(user in live for user in node.users)
        if not is_live and _has_effects(node, module):
            written = _written_at(node)
            if not any(shares_memory(x, seen_later) for each in written for x in _tensors_at(each)):
                _add_user(node, written)
            is_live = True
        if is_live:
            live.add(node)
            seen_later += [x for each in node.all_input_nodes for x in _tensors_at(each)]
    module.recompile()


def _outputs_of(module: GraphModule, caller: Node | None) -> set[Node]:
    """The forward body of an autograd.Function returns all that it computes, then what it saves."""
    values: Any = module.graph.output_node().args
    if caller is not None and getattr(caller.target, "__name__", "") == "autograd_function_apply":
        (results, saved), taken = values[0], {user.args[-1] for user in caller.users}
        values = [x for place, x in enumerate(results) if place in taken], saved
    return set(_nodes_in(values))


def _bodies_of(node: Node, module: GraphModule) -> list[GraphModule]:
    names = (str(each.target) for each in node.all_input_nodes if each.op == "get_attr")
    return [x for name in names if isinstance(x := getattr(module, name, None), GraphModule)]


def _has_effects(node: Node, module: GraphModule) -> bool:
    if definition := definition_of(node.target):
        return definition.effects.asserts or definition.effects.prints
    bodies = _bodies_of(node, module)
    return any(_has_effects(inner, body) for body in bodies for inner in body.graph.nodes)


def _nodes_in(values: Any) -> list[Node]:
    nodes: list[Node] = []
    torch.fx.map_arg(values, nodes.append)
    return nodes


def _tensors_at(node: Node) -> list[Any]:
    return find_items(node.meta.get("example_value"), torch.Tensor)


def _written_at(node: Node) -> list[Node]:
    definition = definition_of(node.target)
    return _nodes_in(written_by(definition.overload, node.args, node.kwargs)) if definition else []


def _add_user(node: Node, written: list[Node]) -> None:
    used = list(written)
    with node.graph.inserting_before(node.next):
        if results := _tensors_at(node):
            is_one = torch.is_tensor(node.meta["example_value"])
            used.append(node if is_one else node.graph.call_function(operator.getitem, (node, 0)))
            used[-1].meta["example_value"] = results[0]
        if used:
            node.graph.call_function(_keep, (used,))
