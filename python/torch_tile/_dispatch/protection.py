"""Holds a kernel to what its operator's schema says of writes and of shared memory.

A schema comes from a scan of the source. A write that the scan missed is stopped before it happens.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .. import exc
from .._base.threads import holding
from .._frontend.objects.structure import find_items

_Named = Sequence[tuple[str, torch.Tensor]]
_protected: ContextVar[tuple[str, dict[int, str]] | None] = ContextVar("protected", default=None)
# Told of tensors before they are written.
write_observer: ContextVar[Callable[[Sequence[torch.Tensor]], None] | None] = ContextVar(
    "write_observer", default=None
)


def shares_memory(tensor: torch.Tensor, others: Iterable[torch.Tensor]) -> bool:
    return any(torch._C._is_alias_of(tensor, other) for other in others)  # type: ignore[attr-defined]


def memory_of(tensor: torch.Tensor) -> int:
    """Equal for tensors that share memory, so that long lists need no comparing in pairs."""
    return torch._C._storage_address(tensor)  # type: ignore[attr-defined]


def unshared(results: Iterable[torch.Tensor], inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """An operator's results share no memory with its arguments or with each other."""
    made, taken = [], set(map(memory_of, inputs))
    for result in results:
        made.append(result.clone() if memory_of(result) in taken else result)
        taken.add(memory_of(made[-1]))
    return made


def protecting(
    kernel_name: str, tensors: _Named, writable: list[torch.Tensor]
) -> contextlib.AbstractContextManager[None]:
    """Meanwhile, no kernel may write to `tensors`, unless they share memory with `writable`."""
    names = {memory_of(x): name for name, x in reversed(tensors)}
    for x in writable:
        names.pop(memory_of(x), None)
    return holding(_protected, (kernel_name, names))


def check_writes(written: Sequence[torch.Tensor]) -> None:
    if observer := write_observer.get():
        observer(written)
    if protected := _protected.get():
        kernel_name, names = protected
        for name in filter(None, map(names.get, map(memory_of, written))):
            raise hidden_write(kernel_name, name)


def hidden_write(kernel_name: str, name: str) -> exc.Base:
    return exc.InvalidAPIUsage(
        f"{kernel_name} writes to `{name}` in a way that its source does not show, so PyTorch "
        "would not know of it. Store into it by name."
    )


def watching_pytorch() -> contextlib.AbstractContextManager[Any]:
    """For code that runs in Python, whose writes are known only as it makes them."""
    return contextlib.nullcontext() if _protected.get() is None else Intercept(run_watched)


def written_by(function: Any, args: Any, kwargs: Any) -> list[Any]:
    """The arguments that an operator's schema lets it write to."""
    parameters = enumerate(function._schema.arguments)
    return [args[i] if i < len(args) else kwargs.get(x.name) for i, x in parameters if x.is_write]


def run_watched(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Calls an operator, once its writes are checked."""
    if function._schema.is_mutable:
        check_writes(find_items(written_by(function, args, kwargs), torch.Tensor))
    return function(*args, **kwargs)


class Intercept(TorchDispatchMode):
    """Meanwhile, `run(function, args, kwargs)` serves each call of an operator."""

    def __init__(self, run: Callable[[Any, Any, dict[str, Any]], Any]) -> None:
        super().__init__()
        self._run = run

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or else PyTorch imports Dynamo.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._run(func, args, kwargs or {})
