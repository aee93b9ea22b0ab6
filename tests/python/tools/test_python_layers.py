"""Each part of the Python package imports only what lies below it."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import torch_tile

PACKAGE = Path(torch_tile.__file__).parent

# From the bottom up.
LAYERS = [
    "_C",
    "exc",
    "_base",
    "_config",
    "_settings",
    "language",
    "testing",
    "_backends",
    "runtime",
    "_frontend.objects",
    "_frontend.syntax",
    "_frontend.semantics",
    "_frontend.symbolic",
    "_frontend.device",
    "_frontend.host",
    "_dispatch",
    "_ref",
    "_runtime",
    "autotuner",
    "_torch",
    "_kernel",
    "_tools",
    "__init__",
    "__main__",
    "ops",
]
# The command line takes the library's operators by name, as it takes those of any other module.
UPWARD = {("_tools.cli.workloads", "ops")}


def layer_of(module):
    """None for a name that the package itself exports."""
    return next((each for each in LAYERS if f"{module}.".startswith(f"{each}.")), None)


def layers_used(text, package):
    """Also inside functions, for annotations alone, and by a name in a string."""
    for node in ast.walk(ast.parse(text)):
        match node:
            case ast.ImportFrom(module, aliases, level):
                base = resolve_name("." * level + (module or ""), package)
                names = [f"{base}.{alias.name}" for alias in aliases]
            case ast.Import(aliases):
                names = [alias.name for alias in aliases]
            case ast.Constant(str(name)) if layer_of(name.removeprefix("torch_tile.")):
                names = [name]
            case _:
                continue
        for name in names:
            if f"{name}.".startswith("torch_tile."):
                yield layer_of(name.removeprefix("torch_tile.")) or "__init__"


def modules():
    """The name of each within the package, its text, and the package that it imports from."""
    # In a checkout `ops` is a link, which not every Python's rglob follows.
    for path in sorted({*PACKAGE.rglob("*.py"), *(PACKAGE / "ops").rglob("*.py")}):
        parts, text = path.relative_to(PACKAGE).with_suffix("").parts, path.read_text()
        if len(ast.parse(text).body) > 1:  # More than a docstring.
            yield ".".join(parts), text, ".".join(["torch_tile", *parts[:-1]])


def test_every_module_has_a_layer():
    assert {layer_of(name) for name, _, _ in modules()} == set(LAYERS) - {"_C"}


def test_no_module_imports_from_above():
    upward = {
        (name, used)
        for name, text, package in modules()
        for used in layers_used(text, package)
        if LAYERS.index(used) > LAYERS.index(layer_of(name))
    }
    assert upward == UPWARD


@pytest.mark.parametrize(
    ("text", "layer"),
    [
        ("from .. import _kernel", "_kernel"),
        ("from .. import Kernel", "__init__"),
        ("import torch_tile", "__init__"),
        ("def f():\n  from .._torch.compile import dynamo", "_torch"),
        ("if TYPE_CHECKING:\n  from torch_tile._frontend import host", "_frontend.host"),
        ("import_module('torch_tile.autotuner')", "autotuner"),
    ],
)
def test_every_way_to_import_counts(text, layer):
    assert list(layers_used(text, "torch_tile._base")) == [layer]
