"""What `torch.autocast` does to the arguments of a registered operator."""

from __future__ import annotations

import functools
from contextlib import AbstractContextManager
from typing import Any, Literal

import torch
from torch._C import DispatchKey, DispatchKeySet

from .. import exc
from .._base.sequences import as_list, is_sequence
from .schema import Schema

Policy = Literal["lower", "widest"] | torch.dtype

_KEYS = {"cpu": DispatchKey.AutocastCPU, "cuda": DispatchKey.AutocastCUDA}
_KEY_SET = DispatchKeySet(_KEYS["cpu"]) | DispatchKeySet(_KEYS["cuda"])
_CAST_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def autocast_off() -> AbstractContextManager[Any]:
    return torch._C._ExcludeDispatchKeyGuard(_KEY_SET)


def is_autocasting(device_type: str) -> bool:
    return device_type in _KEYS and torch.is_autocast_enabled(device_type)


def check_policy(policy: object) -> None:
    is_float = isinstance(policy, torch.dtype) and policy.is_floating_point
    if not is_float and policy not in (None, "lower", "widest"):
        raise exc.InvalidAPIUsage(
            f'`autocast` must be "lower", "widest", a floating dtype or None, not {policy!r}.'
        )


def register_autocast(
    library: torch.library.Library, operator: Any, schema: Schema, policy: Policy
) -> None:
    """`torch.library.register_autocast` knows only one fixed dtype, and no keywords."""

    def kernel(device_type: str, /, *args: Any, **kwargs: Any) -> Any:
        cast = cast_arguments(schema, policy, device_type, schema.complete(args, kwargs))
        with autocast_off():
            return schema.call(operator, cast)

    for device_type, key in _KEYS.items():
        library.impl(operator, functools.partial(kernel, device_type), key.name)


def cast_arguments(
    schema: Schema, policy: Policy, device_type: str, args: tuple[Any, ...]
) -> tuple[Any, ...]:
    # The copy of a tensor that is written would take the writes.
    places = [i for i in schema.tensors if i not in schema.mutated]
    floats = {
        id(x): x.dtype
        for i in places
        for x in as_list(args[i])
        if x is not None and x.dtype in _CAST_DTYPES and x.device.type == device_type
    }
    dtype = _dtype_for(policy, device_type, set(floats.values()))

    def cast(x: Any) -> Any:
        return x.to(dtype) if id(x) in floats else list(map(cast, x)) if is_sequence(x) else x

    return tuple(cast(x) if i in places else x for i, x in enumerate(args))


def _dtype_for(policy: Policy, device_type: str, dtypes: set[torch.dtype]) -> torch.dtype:
    if policy == "lower":
        return torch.get_autocast_dtype(device_type)
    if policy == "widest":
        return dtypes.pop() if len(dtypes) == 1 else torch.float32
    return policy
