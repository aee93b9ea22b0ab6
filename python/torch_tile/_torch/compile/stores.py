"""Dynamo assigns to globals, cells, attributes and items only after its graph has run.

A kernel in that graph would read what they held before.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from torch._dynamo.variables import ConstantVariable

from ..._frontend.objects.structure import is_plain
from ..._frontend.objects.walk import Place
from .dependencies import Dependencies

STALE_STATE = "a global or a captured value that the compiled function has assigned"


def has_put_off_a_store(tx: Any, dependencies: Dependencies) -> bool:
    effects = tx.output.side_effects
    stores = dict(_stores_by_name(tx))
    for place in dependencies.reads:
        stored = stores.get(place.identity)
        holder = effects.id_to_variable.get(id(place.owner))
        if not place.is_attribute and holder is not None and effects.is_modified(holder):
            if not (isinstance(place.owner, dict) and is_plain(place.key)):
                return True
            stored = holder.call_method(tx, "get", [ConstantVariable.create(place.key)], {})
        if stored is not None and not _stands_for(stored, place.read(), effects):
            return True
    return False


def _stores_by_name(tx: Any) -> Iterator[tuple[tuple[int, Any], Any]]:
    """The identity of each place, and what it is given."""
    effects = tx.output.side_effects
    globals_ = set(map(id, tx.output.root_tx.symbolic_globals.values()))  # A token for each.
    for owner in effects.keepalive:
        holder = tx.output.global_scope if id(owner) in globals_ else owner
        variable = effects.id_to_variable.get(id(owner))
        for name, stored in effects.store_attr_mutations.get(variable, {}).items():
            yield Place(holder, name, True).identity, stored


def _stands_for(variable: Any, value: Any, effects: Any) -> bool:
    """`steps += 1` assigns the very tensor that was there."""
    if not variable.is_tensor():
        return bool(variable.is_python_constant() and variable.as_python_constant() is value)
    known = effects.id_to_variable.get(id(value))
    if known is None or not known.is_tensor():
        return False
    new, old = (x.as_proxy().node.meta["example_value"] for x in (variable, known))
    return new is old
