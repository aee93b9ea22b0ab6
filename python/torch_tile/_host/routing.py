"""When a plain call of a registered kernel must go through its operator."""

from __future__ import annotations

import torch

_PLAIN = (torch.Tensor, torch.nn.Parameter)


def needs_operator(*args: object) -> bool:
    """Whether autograd, autocast, a transform, a mode or a subclass has a say in the call."""
    return (
        (torch.is_grad_enabled() and torch._C._any_requires_grad(*args))
        or torch._C._is_any_autocast_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch.autograd.forward_ad._current_level >= 0
        or any(isinstance(x, torch.Tensor) and type(x) not in _PLAIN for x in args)
    )
