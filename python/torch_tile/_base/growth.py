"""Refuses an int or a sequence that would take too long to compute, before Python begins."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from .. import exc
from .limits import MOST_CONSTANT_SIZE

_SEQUENCES = (str, bytes, bytearray, list, tuple)


def _joined(a: Any, b: Any) -> int:
    return len(a) + len(b) if isinstance(a, _SEQUENCES) and isinstance(b, _SEQUENCES) else 0


def _product(a: Any, b: Any) -> int:
    if isinstance(a, int) and isinstance(b, int):
        return a.bit_length() + b.bit_length()
    items, times = (b, a) if isinstance(a, int) else (a, b)
    return (
        len(items) * int(times) if isinstance(items, _SEQUENCES) and isinstance(times, int) else 0
    )


def _power(a: Any, b: Any) -> int:
    return max(a.bit_length() - 1, 0) * int(b) if isinstance(a, int) and isinstance(b, int) else 0


def _shifted(a: Any, b: Any) -> int:
    return a.bit_length() + int(b) if isinstance(a, int) and isinstance(b, int) and a else 0


def _selections(n: Any, k: Any = None) -> int:
    taken = n if k is None else k
    return n.bit_length() * min(taken, n) if isinstance(n, int) and isinstance(taken, int) else 0


def _combinations(n: Any, k: Any) -> int:
    return _selections(n, min(k, n - k)) if isinstance(n, int) and isinstance(k, int) else 0


def _rounded(number: Any, digits: Any = None) -> int:
    return _power(10, -digits) if isinstance(number, int) and isinstance(digits, int) else 0


def _padded(text: Any, width: Any = 0, *_: Any) -> int:
    return width if isinstance(width, int) else 0


# About how many bits or items each function gives.
_SIZES: dict[Any, Callable[..., int]] = {
    operator.add: _joined,
    operator.iadd: _joined,
    operator.mul: _product,
    operator.imul: _product,
    operator.pow: _power,
    operator.ipow: _power,
    operator.lshift: _shifted,
    operator.ilshift: _shifted,
    math.factorial: _selections,
    math.perm: _selections,
    math.comb: _combinations,
    round: _rounded,
    str.center: _padded,
    str.ljust: _padded,
    str.rjust: _padded,
    str.zfill: _padded,
}


def check_growth(function: Any, *operands: Any) -> None:
    """Call it before `function(*operands)`. It lets pass what it does not know."""
    if function in _SIZES:
        _check(_SIZES[function](*operands))


def check_size(value: Any) -> None:
    """For a value that has been computed, and so may be doubled next."""
    if isinstance(value, int):
        _check(value.bit_length())
    elif isinstance(value, _SEQUENCES):
        _check(len(value))


def _check(size: int) -> None:
    if size > MOST_CONSTANT_SIZE:
        raise exc.LimitExceeded(
            f"An int, string, list or tuple that a kernel computes has at most "
            f"{MOST_CONSTANT_SIZE} bits or items, and this one would have more."
        )
