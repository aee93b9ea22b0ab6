"""Operators that are compiled ahead of time into one file, and loaded from it."""

from __future__ import annotations

import inspect
import os
from typing import Any, overload

import torch

from ... import exc, language
from .exporting import export
from .loading import load_bundle

__all__ = ["export", "load"]


@overload
def load(path: str | os.PathLike[str], *, namespace: str | None = None) -> dict[str, Any]: ...
@overload
def load(
    tensor: torch.Tensor | language.StackTensor, *args: Any, **kwargs: Any
) -> torch.Tensor: ...
def load(*args: Any, **kwargs: Any) -> Any:
    """`load(path, *, namespace=None)` registers the operators that `export` wrote.

    It compiles nothing, and returns the operators by name. `namespace` replaces the one that they
    were exported in. A bundle holds machine code, so load only those that you trust.

    `load(tensor, index, ...)`, in a kernel, is `torch_tile.language.load`.
    """
    is_file = isinstance(args[0], str | bytes | os.PathLike) if args else "path" in kwargs
    chosen: Any = load_bundle if is_file else language.load
    try:
        inspect.signature(chosen).bind(*args, **kwargs)
    except TypeError as error:
        raise exc.InvalidAPIUsage(
            f"load takes a path, or a tensor and an index: {error}."
        ) from None
    return chosen(*args, **kwargs)


# Tracing knows the functions of the language by their module.
load.__module__ = language.__name__
