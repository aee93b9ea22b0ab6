"""A pass asks the target what it can do, never what it is called."""

import re
from pathlib import Path

CODEGEN = Path(__file__).parents[3] / "codegen"

OF_ONE_TARGET = re.compile(r"^(machine|print|cpu/llvm)/|triton|pallas|tpu|tileir")

# It records the name, and decides nothing.
HARMLESS = "kernel.arch = target.name;"

NAMES = re.compile(
    r"target\w*(\(\))?(\.|->)(name|dialect)\b|(\.|->)arch\b|Dialect::|\"[^\"]*\b(sm_|gfx)[^\"]*\""
)


def looks_at_a_name(statement):
    is_message = re.search(r"\b(throw|TILE_CHECK)\b", statement) and not re.search(
        r"(name|arch|dialect)( [=!]=|\.)|[=!]= \S*(name|arch|dialect)\b|Dialect::", statement
    )
    return bool(NAMES.search(statement)) and not is_message and statement != HARMLESS


def test_the_check_knows_a_name_when_it_sees_one():
    assert looks_at_a_name('if (target.name == "x") return;')
    assert looks_at_a_name("if (lowering.target.dialect != other) throw Unsupported();")
    assert looks_at_a_name('const bool is_amd = text.starts_with("gfx");')
    assert not looks_at_a_name('throw Unsupported(cat(target.name, " has too little memory"));')
    assert not looks_at_a_name("if (target.has_tma) return;")


def test_no_shared_pass_looks_at_the_name_of_a_target():
    paths = [path for path in CODEGEN.rglob("*") if path.suffix in (".cpp", ".h")]
    shared = [
        path for path in paths if not OF_ONE_TARGET.search(path.relative_to(CODEGEN).as_posix())
    ]
    assert len(shared) > 100
    found = [
        f"{path.name}: {statement}"
        for path in shared
        for text in re.findall(r"[^;{}]+[;{}]", re.sub(r"//.*", "", path.read_text()))
        if looks_at_a_name(statement := " ".join(text.split()))
    ]
    assert found == []
