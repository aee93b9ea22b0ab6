"""What PyTorch's autograd must be told to differentiate device code as it runs."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import exc
from .._dispatch.no_gradient import base_of, is_recording, may_need_gradient
from .._frontend.objects.structure import find_items
from .callers import users_frame
from .values import Axes, live_lanes


def is_tracked(x: object) -> bool:
    """Whether a gradient may be asked of what is computed from it."""
    return isinstance(x, Tensor) and may_need_gradient(x) and _is_continuous(x) and is_recording()


def _is_continuous(x: Tensor) -> bool:
    return x.is_floating_point() or x.is_complex()


def live_or_none(axes: Axes) -> Tensor | None:
    """As `live_lanes`, but it passes over a jagged axis that has not yet met its lengths."""
    known = [i for i, axis in enumerate(axes) if axis and all(p in axes for p in axis.parents)]
    return live_lanes(axes, known)


def shielded(x: Tensor, live: Tensor | None) -> Tensor:
    """`x`, whose gradient holds no NaN where it is not live.

    Padding has a gradient of 0, but 0 times the logarithm of padding would spoil the sum for an
    operand that was broadcast. Numbers pass, since a loop may carry such a lane until it counts.
    """
    return x if live is None or not is_tracked(x) else _Shield.apply(x, live)


def shielded_padding(x: Tensor, axes: Axes) -> Tensor:
    return shielded(x, live_or_none(axes)) if is_tracked(x) else x


def without_derivative(subject: str, result: Tensor, *sources: Tensor) -> Tensor:
    """`result`, through which a backward pass to `sources` raises at the line that is running."""
    if not (_is_continuous(result) and any(map(is_tracked, sources))):
        return result
    frame = users_frame()
    message = f"{subject} has no gradient. If none should flow through it, detach its inputs."
    place = frame.f_code.co_filename, frame.f_lineno
    return _Refuse.apply(
        lambda: exc.UnsupportedOperation(message).at(*place), result.detach(), *sources
    )


def connect_if_empty(args: Any, result: Any) -> None:
    """A loop with no trips records nothing, but an empty batch still has gradients, of 0."""
    inputs = find_items(args, Tensor)
    if all(x.numel() for x in inputs) or not (tracked := list(filter(is_tracked, inputs))):
        return
    zero = sum(x[None][:0].real.float().sum().cpu() for x in tracked)
    for base in map(base_of, find_items(result, Tensor)):
        is_new = not any(base is base_of(x) for x in inputs) and not base.is_inference()
        if is_new and _is_continuous(base) and not base.requires_grad:
            base[None][:0] = zero


class _Shield(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, live: Tensor) -> Tensor:
        return x.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (live,) = ctx.saved_tensors
        return shielded(gradient.masked_fill(gradient.isnan() & ~live, 0), live), None


class _Refuse(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(error: Any, result: Tensor, *sources: Tensor) -> Tensor:
        return result.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.error = inputs[0]
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[None, ...]:
        if gradient is not None:
            raise ctx.error()
        return (None,) * len(ctx.needs_input_grad)
