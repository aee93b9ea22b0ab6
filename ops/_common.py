"""The settings and constants that the operators share."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import torch_tile as tt

LOG2_E = math.log2(math.e)

# Where a running maximum starts. From -inf, a first tile of nothing but -inf would give NaN.
LOWEST = torch.finfo(torch.float32).min

# An operator serves every size, and its first call never waits for a search.
library_kernel = functools.partial(
    tt.kernel,
    static_shapes=False,
    autotune_effort="none",
    autotune_results=Path(__file__).with_name("tuned"),
    dot_precision="ieee",
)

Spec = Callable[..., Any]


def plain_and_saving(
    make_spec: Callable[[bool], Spec], saved: int, **settings: Any
) -> tuple[tt.Kernel, tt.Kernel]:
    """The kernels `name` and `_name_forward`, which also returns `saved` tensors for the backward.

    `make_spec(saves)` gives the function of either.
    """
    plain, saving = make_spec(False), make_spec(True)
    plain.__annotations__["return"] = Tensor
    saving.__annotations__["return"] = tuple[(Tensor,) * (1 + saved)]  # type: ignore[misc]
    saving.__name__ = f"_{plain.__name__}_forward"
    return library_kernel(plain, **settings), library_kernel(saving, **settings)


def split_evenly(length: int, wanted: int, unit: int) -> tuple[int, int]:
    """Cuts a range into `wanted` parts or fewer, but at least one. Gives their count and length.

    The length is a multiple of `unit`. Nothing here branches, so torch.compile gains no guards.
    """
    units = torch.sym_max(tt.cdiv(length, unit), 1)
    units_per_part = tt.cdiv(units, torch.sym_max(wanted, 1))
    return tt.cdiv(units, units_per_part), units_per_part * unit


def new_floats(like: Tensor, shape: Any) -> Tensor:
    """An fp32 tensor for statistics or partial sums."""
    return like.new_empty(shape, dtype=torch.float32)
