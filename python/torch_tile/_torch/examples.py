"""Example calls, as an operator would receive them on a device that need not be here."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from .. import exc
from .._base.sequences import is_sequence
from .._frontend.objects.structure import map_items
from .._frontend.symbolic.recorder import dtype_name, stand_in_address
from .schema_types import DTYPE_CODES, Type

if TYPE_CHECKING:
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
    given = zip(schema.names, schema.types, kernel._complete(example), strict=True)
    args = tuple(_conformed(kernel.name, *each) for each in given)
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

    return tuple(map_items(x, lambda x: stand_in(x) if torch.is_tensor(x) else x) for x in args)


def flat_arguments(types: Sequence[Type], args: Arguments) -> Iterator[tuple[Type, Any]]:
    """As a bundle has them: a list is its length and then its items, and a dtype is a number."""
    for kind, arg in zip(types, args, strict=True):
        if kind.container and arg is not None:
            yield Type(int, is_constant=True), len(arg)
            yield from flat_arguments([kind.item] * len(arg), arg)
        else:
            yield kind, DTYPE_CODES.get(arg, -1) if isinstance(arg, torch.dtype) else arg


def summary(types: Sequence[Type], args: Arguments) -> list[Any]:
    """What a bundle keeps of a call."""
    flat = (x for _, x in flat_arguments(types, args))
    return [(dtype_name(x.dtype), list(x.shape)) if torch.is_tensor(x) else x for x in flat]


def _conformed(owner: str, name: str, kind: Type, value: Any) -> Any:
    base = kind.base
    if base is torch.device:
        raise exc.UnsupportedOperation(
            f"{owner} cannot be exported, since a bundle cannot hold the device `{name}`. Take the "
            "device from a tensor."
        )
    if value is None and kind.is_optional:
        return None
    if kind.container:
        if is_sequence(value):
            items = (_conformed(owner, f"{name}[{i}]", kind.item, x) for i, x in enumerate(value))
            return kind.container(items)
    elif base is torch.Tensor:
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            return value
    elif isinstance(value, int | float if base is float else base):
        return value if base is torch.dtype else base(value)
    wanted = "a strided tensor" if base is torch.Tensor else f"of type {base.__name__}"
    raise exc.InvalidAPIUsage(
        f"In an example, `{name}` of {owner} must be {'a list' if kind.container else wanted}, not "
        f"{value!r}."
    )
