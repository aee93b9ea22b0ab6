"""Makes a kernel behave in PyTorch's graphs as it does outside them.

To torch.compile an operator is a name and a schema. It assumes that the name always means the same,
that the arguments do not overlap, and that a call touches nothing else. Each module here mends one
of those assumptions. Nothing imports Dynamo or Inductor before the user's program does.
"""

from __future__ import annotations

import functools
import importlib

from ..._base.imports import after_import

# Each module of PyTorch, and the one here that extends it.
_EXTENSIONS = {
    "torch._dynamo": "dynamo",
    "torch._inductor.codecache": "cache_keys",
    "torch._inductor.fx_passes.post_grad": "clones",
}


def extend_compilers() -> None:
    """Call this once the whole package is imported."""
    for theirs, ours in _EXTENSIONS.items():
        after_import(theirs, functools.partial(_install, ours))


def _install(module: str) -> None:
    importlib.import_module(f"{__name__}.{module}").install()
