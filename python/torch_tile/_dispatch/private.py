"""The namespace of the operators that torch-tile defines for its own use."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

PRIVATE = torch.library.Library("_torch_tile", "FRAGMENT")


def define_private(
    name: str,
    signature: str,
    run: Callable[..., Any] | None = None,
    fake: Callable[..., Any] | None = None,
    tags: Sequence[torch.Tag] = (),
    differentiate: Callable[..., Any] | None = None,
) -> Any:
    """`differentiate` is its autograd kernel, and first takes the operator and the keys."""
    PRIVATE.define(name + signature, tags=tags)
    operator = getattr(getattr(torch.ops, PRIVATE.ns), name).default
    if differentiate is None:
        PRIVATE.impl(name, torch.library.fallthrough_kernel, "Autograd")
    else:
        PRIVATE.impl(name, functools.partial(differentiate, operator), "Autograd", with_keyset=True)
    if run is not None:
        PRIVATE.impl(name, run, "CompositeExplicitAutograd")
    if fake is not None:
        torch.library.register_fake(operator, fake, lib=PRIVATE)
    return operator
