"""The dependencies of the C++ folders point one way."""

import collections
import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).parents[3]

# The folders of codegen/, from the ground up. "." is the pipelines, which lie in codegen/ itself.
LAYERS = [
    "support",
    "ir",
    "config",
    "machine",
    "analysis",
    "trace",
    "program",
    "passes",
    "gradient",
    "gpu",
    "cpu",
    "legalize",
    "print",
    ".",
    "tune",
    "explain",
]


def includes(*tops):
    """Each file under these folders, with each header of the product that it includes."""
    for path in (path for top in tops for path in (ROOT / top).rglob("*")):
        if path.suffix in (".cpp", ".h"):
            for name in re.findall(r'^#include "((?:codegen|csrc)/.*)"', path.read_text(), re.M):
                yield path.relative_to(ROOT), Path(name)


def layer_of(path):
    return LAYERS.index(path.parts[1] if len(path.parts) > 2 else ".")


def test_the_compiler_includes_nothing_of_the_runtime():
    assert {header.parts[0] for _, header in includes("codegen")} == {"codegen"}


def test_each_layer_includes_only_those_below_it():
    assert {layer_of(path) for path, _ in includes("codegen")} == set(range(len(LAYERS)))
    upward = [
        f"{path} includes {header}"
        for path, header in includes("codegen")
        if layer_of(header) > layer_of(path)
    ]
    assert upward == []


def test_no_folders_include_each_other():
    """At every depth, with each subfolder counted as part of its parent."""
    pairs = list(includes("codegen", "csrc"))
    for depth in range(1, max(len(path.parts) for path, _ in pairs)):
        used = collections.defaultdict(set)
        for path, header in pairs:
            own, other = (each.parent.parts[:depth] for each in (path, header))
            used[own] |= {other} - {own}
        order = list(graphlib.TopologicalSorter(used).static_order())
        assert order.index(("codegen", "support")[:depth]) < order.index(
            ("csrc", "bindings")[:depth]
        )
