"""The dtypes and the memory of tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

# By their names in the IR.
TORCH_DTYPES = {
    "bool": torch.bool,
    **{f"i{bits}": getattr(torch, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": getattr(torch, f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": getattr(torch, f"float{bits}") for bits in (16, 32, 64)},
    "bf16": torch.bfloat16,
    "f8e4m3": torch.float8_e4m3fn,
    "f8e5m2": torch.float8_e5m2,
    "f8e4m3fnuz": torch.float8_e4m3fnuz,
    "f8e5m2fnuz": torch.float8_e5m2fnuz,
}
NUMBER_DTYPES: dict[type, torch.dtype] = {bool: torch.bool, int: torch.int64, float: torch.float64}
# By the methods that convert to them.
CONVERSIONS = {
    "bool": torch.bool,
    "byte": torch.uint8,
    "char": torch.int8,
    "short": torch.int16,
    "int": torch.int32,
    "long": torch.int64,
    "half": torch.float16,
    "bfloat16": torch.bfloat16,
    "float": torch.float32,
    "double": torch.float64,
}


def last_offset(sizes: Sequence[Any], strides: Sequence[Any]) -> Any:
    """How many elements the last one lies past the first."""
    return sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))


def byte_range_of(tensor: torch.Tensor) -> slice:
    """The bytes of its storage from its first element to its last."""
    first: Any = tensor.storage_offset()
    end = first + last_offset(tensor.shape, tensor.stride()) + 1
    return slice(first * tensor.itemsize, end * tensor.itemsize)


def bytes_of(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def unwrapped_tensor(x: Any) -> Any:
    """What the wrappers of torch.func hold. Any other value is itself."""
    while isinstance(x, torch.Tensor) and torch._C._functorch.is_functorch_wrapped_tensor(x):
        x = torch._C._functorch.get_unwrapped(x)
    return x
