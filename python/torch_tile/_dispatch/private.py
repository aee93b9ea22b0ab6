"""The namespace of the operators that torch-tile defines for its own use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

PRIVATE = torch.library.Library("_torch_tile", "FRAGMENT")


def define_private(name: str, signature: str, tags: Sequence[torch.Tag] = ()) -> Any:
    PRIVATE.define(name + signature, tags=tags)
    PRIVATE.impl(name, torch.library.fallthrough_kernel, "Autograd")
    return getattr(getattr(torch.ops, PRIVATE.ns), name).default
