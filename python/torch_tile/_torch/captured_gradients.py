"""Lets autograd reach the tensors that an operator's kernel captures, which no schema names.

Such a kernel always runs as a plain call, below autograd. With recording turned on again and its
arguments detached, that call gives results whose history leads to the captured tensors alone.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from .. import exc
from .._base.sequences import as_list, flattened
from .._base.threads import holding
from .._dispatch.no_gradient import AUTOGRAD, base_of, record_run
from .._dispatch.protection import write_observer
from .._frontend.syntax.kernel_source import KernelSource

# Set while a formula runs its operator with gradients off. It is given those results.
captured_histories: ContextVar[list[Tensor] | None] = ContextVar("captured_histories", default=None)


def recording_captured(
    run: Callable[[tuple[Any, ...]], tuple[list[Tensor], str]], args: Any
) -> tuple[list[Tensor], str]:
    """Gives `run(args)`, for an operator's kernel: its tensors and their outline."""
    histories = captured_histories.get()
    if torch.is_inference_mode_enabled() or (histories is None and not torch.is_grad_enabled()):
        return run(args)
    with_autograd = torch._C._SetExcludeDispatchKeyGuard(AUTOGRAD, False)
    with holding(captured_histories, None), with_autograd, torch.enable_grad():
        results, outline = run(detached(args))
    if histories is None or not any(map(_needs_gradient, results)):
        return results, outline
    histories[:] = results
    return [x.detach() for x in results], outline


@contextlib.contextmanager
def recording_writes(source: KernelSource, args: Any, captured: Sequence[Tensor]) -> Iterator[None]:
    """Afterwards, each of `captured` that was written has a history that leads to `args`."""
    bases, written, outer = {id(base_of(x)) for x in captured}, {}, write_observer.get()

    def observe(tensors: Sequence[Tensor]) -> None:
        written.update({id(x): x for x in map(base_of, tensors) if id(x) in bases})
        if outer:
            outer(tensors)

    with holding(write_observer, observe):
        yield
    if written and torch._C._are_functorch_transforms_active():
        raise exc.UnsupportedOperation(
            f"{source.name} writes to a captured tensor, which torch.func cannot follow. Detach "
            "the tensor in the host code."
        ).at(source.file, source.tree.lineno)
    record_run(source, list(filter(torch.is_tensor, flattened(args))), list(written.values()))


def with_histories(result: Any, histories: list[Tensor]) -> Any:
    """The result of a formula, whose gradient now also goes to the captured tensors."""
    pairs = zip(as_list(result), histories, strict=True)
    joined = tuple(_Fork.apply(x, other) if other.requires_grad else x for x, other in pairs)
    return joined if isinstance(result, tuple) else joined[0]


def detached(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(detached, value))
    return value.detach() if _needs_gradient(value) else value


def _needs_gradient(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


class _Fork(torch.autograd.Function):
    """One value with two histories."""

    @staticmethod
    def forward(value: Tensor, same: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        return gradients * 2
