"""Adds to the keys of PyTorch's caches on disk, which know an operator only by its name.

A graph calls the kernel by that name, so its loops may change freely. What the graph keeps is:

| Cache | Keeps of an operator | So its key gets |
|---|---|---|
| Inductor's FX graph cache | the schema, and the layouts of the results | those |
| AOTAutograd's, in front of it | also the trace of the gradient and the other rules | their code |

Where that code reaches what no text can stand for, only the second cache is passed by.
"""

from __future__ import annotations

import functools
import hashlib
from pathlib import Path
from typing import Any

import torch
from torch._inductor import codecache
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from .dependencies import Dependencies
from .fakes import describe
from .operators import Definition, definition_at, definitions


def install() -> None:
    details = codecache.FxGraphHashDetails
    initialize = details.__init__

    @functools.wraps(initialize)
    def with_operators(self: Any, gm: Any, *args: Any, **kwargs: Any) -> None:
        initialize(self, gm, *args, **kwargs)
        # The details of AOTAutograd's cache are a subclass. Each attribute is part of the key.
        if gm is not None and (key := _key_of(gm, is_traced=type(self) is details)):
            self.torch_tile = key

    details.__init__ = with_operators  # type: ignore[method-assign]


def _key_of(root: torch.fx.GraphModule, is_traced: bool) -> list[str]:
    modules = [each for each in root.modules() if isinstance(each, torch.fx.GraphModule)]
    nodes = [node for each in modules for node in each.graph.nodes if node.op == "call_function"]
    calls = [(node, found) for node in nodes if (found := definition_at(node))]
    key = [f"{x.overload._schema} {x.effects} {describe(_value_of(node))}" for node, x in calls]
    used = {each.overload.name(): each for _, each in calls}
    if not is_traced and any(map(_is_foreign, nodes)):  # Its own gradient may call any of ours.
        used |= {name: x for name, x in sorted(definitions.items()) if x.kernel is not None}
    if used and not is_traced:
        if any(x.is_the_users and _takes_a_subclass(node) for node, x in calls):
            raise codecache.BypassFxGraphCache("A tensor subclass has its own rule for a kernel.")
        if any(
            x.is_the_users and any(map(callable, x.rules)) and _takes_a_float(node)
            for node, x in calls
        ):
            raise codecache.BypassFxGraphCache(
                "The cache would lose a gradient's guards on floats."
            )
        if any(_may_record_a_write(*each) for each in calls):
            raise codecache.BypassFxGraphCache("Its loops decide whether a write has a gradient.")
        key.append(_digest_of(list(used.values())))
    return [*key, _package_digest()] if key else []


def _digest_of(used: list[Definition]) -> str:
    dependencies = Dependencies(*used, host_only=True)
    if not dependencies.is_portable:
        raise codecache.BypassFxGraphCache("An operator depends on objects of this process.")
    return dependencies.digest


def _value_of(node: torch.fx.Node) -> Any:
    return node.meta.get("example_value", node.meta.get("val"))


def _takes_a_subclass(node: torch.fx.Node) -> bool:
    return any(is_traceable_wrapper_subclass(_value_of(each)) for each in node.all_input_nodes)


def _takes_a_float(node: torch.fx.Node) -> bool:
    return any(isinstance(_value_of(each), torch.SymFloat) for each in node.all_input_nodes)


def _may_record_a_write(node: torch.fx.Node, definition: Definition) -> bool:
    is_derived = definition.is_derived or definition.schema is None
    needs = (getattr(_value_of(each), "requires_grad", False) for each in node.all_input_nodes)
    return is_derived and definition.overload._schema.is_mutable and any(needs)


def _is_foreign(node: torch.fx.Node) -> bool:
    """Whether it calls an operator that another library has defined in Python."""
    target: Any = node.target
    name = getattr(target, "_qualified_op_name", None) or getattr(target, "_name", "")
    is_known = name in definitions or name.startswith(("aten::", "prims::", "_torch_tile::"))
    return name in torch.library._defs and not is_known


@functools.cache
def _package_digest() -> str:
    """Stands for the library's operators, and for how this package traces any operator."""
    root = Path(__file__).parents[2]
    files = sorted({*root.rglob("*.py"), *(root / "ops").rglob("*.py")})
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
