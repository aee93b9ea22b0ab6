"""Greatest common divisors and least common multiples."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from .... import exc
from .table import defines

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


@defines("gcd")
def gcd(input: Tensor, other: Tensor) -> Tensor:
    """Euclid's algorithm, for as many steps as two neighbouring Fibonacci numbers need."""
    dtype = (input + other).dtype
    if dtype.is_floating_point or dtype is torch.bool:
        raise exc.TypeInferenceError(f"gcd and lcm need integers, not {dtype}.")
    a, b = input.to(dtype), other.to(dtype)
    for _ in range(math.ceil(math.log(torch.iinfo(dtype).max, _GOLDEN_RATIO)) + 2):
        a, b = torch.where(b == 0, a, b), a.fmod(b + (b == 0))
    return a.abs()


@defines("lcm")
def lcm(input: Tensor, other: Tensor) -> Tensor:
    common = gcd(input, other)
    return (input // (common + (common == 0)) * other).abs()
