"""Making and combining device values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._base.modes import forward

Shape = Sequence[object]
Device = torch.device | str | None


def zeros(shape: Shape, dtype: torch.dtype = torch.float32, device: Device = None) -> Tensor:
    """Zeros. Each entry of the shape is a tile, a block size or a constant."""
    return forward("zeros", shape, dtype, device)


def full(
    shape: Shape, value: Any, dtype: torch.dtype = torch.float32, device: Device = None
) -> Tensor:
    """As `zeros`, with `value` in every lane."""
    return forward("full", shape, value, dtype, device)


def arange(
    *args: Any, step: Any = None, dtype: torch.dtype | None = None, device: Device = None
) -> Tensor:
    """`torch.arange`, in the index dtype. The host knows its length, or that is a block size."""
    if step is not None:
        args = (0, *args, step) if len(args) == 1 else (*args, step)
    return forward("arange", args, dtype, device)


def subscript(tensor: Tensor, index: Sequence[object]) -> Tensor:
    """`tensor[index]` for a device value."""
    return tensor[tuple(index)]  # type: ignore[index]


def dot(
    mat1: Tensor,
    mat2: Tensor,
    acc: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """`acc + mat1 @ mat2`, in the dtype of `acc`, else `out_dtype`, else float32 or int32."""
    return forward("dot", mat1, mat2, acc, out_dtype)


def reduce(
    combine_fn: Callable[..., Any],
    input_tensor: Any,
    dim: int | None = None,
    other: Any = 0,
    keep_dims: bool = False,
) -> Any:
    """Folds one axis, or all, with an associative and commutative function."""
    return forward("reduce", combine_fn, input_tensor, dim, other, keep_dims)


def associative_scan(
    combine_fn: Callable[..., Any], input_tensor: Any, dim: int, reverse: bool = False
) -> Any:
    """An inclusive scan within the tile."""
    return forward("associative_scan", combine_fn, input_tensor, dim, reverse)


def cumsum(input_tensor: Tensor, dim: int, reverse: bool = False) -> Tensor:
    """Running sums within the tile."""
    return forward("cumsum", input_tensor, dim, reverse)


def cumprod(input_tensor: Tensor, dim: int, reverse: bool = False) -> Tensor:
    """Running products within the tile."""
    return forward("cumprod", input_tensor, dim, reverse)


def split(tensor: Tensor) -> tuple[Tensor, Tensor]:
    """The two halves of a last axis of size 2, without that axis."""
    return forward("split", tensor)


def join(tensor0: Tensor, tensor1: Tensor) -> Tensor:
    """Stacks two values on a new last axis."""
    return forward("join", tensor0, tensor1)


def rand(shape: Shape, seed: Any, device: Device = None, offsets: Tensor | None = None) -> Tensor:
    """Uniform float32 in [0, 1), which does not depend on block sizes."""
    return forward("rand", shape, seed, device, offsets)


def rand4x(seed: Any, offsets: Tensor, device: Device = None) -> tuple[Tensor, ...]:
    """Four independent values like those of `rand`, for each offset."""
    return forward("rand4x", seed, offsets, device)


def randint(shape: Shape, low: int, high: int, seed: Any, device: Device = None) -> Tensor:
    """Random int32 in [low, high), which does not depend on block sizes."""
    return forward("randint", shape, low, high, seed, device)


def device_print(prefix: str, *values: object) -> None:
    """Prints a string and then device values."""
    forward("device_print", prefix, values)


def device_assert(condition: Any, message: str = "") -> None:
    """Fails if the condition is false on any live lane."""
    forward("device_assert", condition, message)
