"""Each pass that a pipeline runs has GoogleTests of its own name, which start from IR text."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[3]


def found(folder, pattern):
    texts = (path.read_text() for path in (ROOT / folder).rglob("*.cpp"))
    return {name for text in texts for name in re.findall(pattern, text)}


def test_each_pass_has_a_suite():
    passes = found("codegen", r'\brun\("(\w+)"')
    assert {"simplify", "map_grid", "expand_ops", "expand_masks"} <= passes
    suites = {name.lower() for name in found("tests/codegen", r"\bTEST(?:_[FP])?\((\w+),")}
    assert [name for name in sorted(passes) if name.replace("_", "") not in suites] == []
