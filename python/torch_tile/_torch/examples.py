"""Example calls, as an operator would receive them on a device that need not be here."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from .. import exc
from .._frontend.symbolic.recorder import dtype_name, stand_in_address
from .register import KernelOperator

Arguments = tuple[Any, ...]  # All of them, by position.


class _StandIn(torch.Tensor):
    """A meta tensor that claims a device and an address."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    claimed: tuple[torch.device, int]

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return self.claimed[0]

    def data_ptr(self) -> int:
        return self.claimed[1]


def calls_of(operator: KernelOperator, example: Any) -> Iterator[Arguments]:
    """A default that no schema can spell, such as infinity, may also arrive as None."""
    kernel, schema = operator.kernel, operator.schema
    if isinstance(example, Mapping):
        example = kernel.normalize_args(**example)
    args = tuple(_conformed(operator, *each) for each in enumerate(kernel._complete(example)))
    yield args
    defaulted = {i for i, default in schema.unspellable.items() if repr(args[i]) == repr(default)}
    if defaulted:
        yield tuple(None if i in defaulted else x for i, x in enumerate(args))


def on_device(args: Arguments, device: torch.device) -> Arguments:
    """Tensors keep their layout, their alignment and their overlap."""
    storages: dict[int, int] = {}

    def stand_in(x: torch.Tensor) -> torch.Tensor:
        layout = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")
        made = layout.as_subclass(_StandIn)
        made.claimed = device, stand_in_address(x, storages)
        return made

    return tuple(stand_in(x) if torch.is_tensor(x) else x for x in args)


def summary(args: Arguments) -> list[Any]:
    """What a bundle keeps of a call."""
    return [(dtype_name(x.dtype), list(x.shape)) if torch.is_tensor(x) else x for x in args]


def _conformed(operator: KernelOperator, index: int, value: Any) -> Any:
    schema = operator.schema
    kind = schema.types[index]
    if value is None and "?" in schema.plain[index]:
        return None
    if kind is torch.Tensor:
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            return value
    elif isinstance(value, int | float if kind is float else kind):
        return kind(value)
    wanted = "a strided tensor" if kind is torch.Tensor else f"of type {kind.__name__}"
    subject = f"`{schema.names[index]}` of {operator.kernel.name}"
    raise exc.InvalidAPIUsage(f"In an example, {subject} must be {wanted}, not {value!r}.")
