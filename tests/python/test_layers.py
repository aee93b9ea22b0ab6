"""Dependencies point one way."""

import collections
import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def included_folders():
    folders = collections.defaultdict(set)
    for path in [*ROOT.glob("codegen/**/*"), *ROOT.glob("csrc/**/*")]:
        if path.suffix in (".cpp", ".h"):
            own = path.parent.relative_to(ROOT)
            names = re.findall(r'^#include "((?:codegen|csrc)/.*)"', path.read_text(), re.M)
            folders[own] |= {Path(name).parent for name in names} - {own}
    return folders


def test_no_folders_include_each_other():
    order = list(graphlib.TopologicalSorter(included_folders()).static_order())
    assert order.index(Path("codegen/support")) < order.index(Path("csrc/bindings"))


def test_the_compiler_includes_nothing_of_the_runtime():
    used = set().union(*(x for own, x in included_folders().items() if own.parts[0] == "codegen"))
    assert {folder.parts[0] for folder in used} == {"codegen"}
