"""The names of PyTorch's functions, as the tracer and ref-eager both know them."""

from __future__ import annotations

from typing import Any

import torch

_SPELLINGS = {"log_sigmoid": "logsigmoid", "_threshold": "threshold"}


def plain_name(function: Any) -> str:
    """`erf` for `torch.erf`, `torch.special.erf` and `torch.ops.aten.erf.default` alike."""
    function = getattr(function, "overloadpacket", function)
    is_operator = isinstance(function, torch._ops.OpOverloadPacket)
    name: str = function._qualified_op_name if is_operator else function.__name__
    name = name.removeprefix("aten::").removeprefix("special_")
    return _SPELLINGS.get(name, name)
