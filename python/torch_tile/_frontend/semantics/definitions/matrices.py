"""Linear algebra on small matrices, unrolled. Masks and sums pick rows, so no lane has to move."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, linalg

from .... import exc
from .... import language as hl
from . import lanes
from .lanes import floats, placed, positions
from .table import defines

_MOST_ROWS = 64


def _order(a: Tensor, op: str) -> int:
    if a.ndim < 2:
        raise exc.RankMismatch(f"{op} needs matrices, but its input has {a.ndim} dimensions.")
    rows, columns = (lanes.length(a, a.ndim - back, op) for back in (2, 1))
    if rows != columns:
        raise exc.ShapeMismatch(f"{op} needs square matrices, not ones of {rows} by {columns}.")
    if rows > _MOST_ROWS:
        raise exc.LimitExceeded(f"{op} is unrolled, and takes at most {_MOST_ROWS} rows.")
    return rows


def _numbers(x: Tensor, dim: int) -> Tensor:
    """Of the rows or the columns."""
    return placed(positions(x, x.ndim + dim), x.ndim + dim, x.ndim)


def _line(x: Tensor, dim: int, number: Any) -> Tensor:
    return torch.where(_numbers(x, dim) == number, x, 0).sum(dim, keepdim=True)


def _identity_like(a: Tensor) -> Tensor:
    return (_numbers(a, -2) == _numbers(a, -1)).to(a.dtype).expand_as(a)


def _eliminate(op: str, a: Tensor, b: Tensor | None = None) -> tuple[Any, list[Tensor]]:
    """Gauss-Jordan with partial pivoting. Gives the solution, and factors of the determinant."""
    factors, both = [], [floats(x, op) for x in (a, b) if x is not None]
    for k in range(_order(a, op)):
        column = _line(both[0], -1, k)
        best = torch.where(_numbers(a, -2) >= k, column.abs(), -1).argmax(-2, keepdim=True)
        pivot = _line(column, -2, best)
        column = torch.where(_numbers(a, -2) == best, _line(column, -2, k), column)
        for i, x in enumerate(both):
            rows, scaled = _numbers(x, -2), _line(x, -2, best) / torch.where(pivot == 0, 1, pivot)
            swapped = torch.where(rows == best, _line(x, -2, k), x)
            both[i] = torch.where(rows == k, scaled, swapped - column * scaled)
        factors.append(torch.where(best == k, pivot, -pivot)[..., 0, 0])
        if b is not None:
            hl.device_assert(pivot != 0, f"The matrix of {op} is singular.")
    return both[-1].to(a.dtype), factors


@defines("det", linalg.det)
def det(input: Tensor) -> Tensor:
    return torch.stack(_eliminate("det", input)[1], -1).prod(-1).to(input.dtype)


def _slogdet(kind: Any, input: Tensor) -> Any:
    factors = torch.stack(_eliminate("slogdet", input)[1], -1)
    return kind([x.to(input.dtype) for x in (factors.sign().prod(-1), factors.abs().log().sum(-1))])


defines("slogdet")(lambda input: _slogdet(torch.return_types.slogdet, input))
defines(linalg.slogdet)(lambda A: _slogdet(torch.return_types.linalg_slogdet, A))  # type: ignore[attr-defined]


@defines("logdet")
def logdet(input: Tensor) -> Tensor:
    sign, size = _slogdet(tuple, input)
    return torch.where(sign < 0, torch.nan, size)


@defines("inverse", linalg.inv)
def inverse(input: Tensor) -> Tensor:
    _order(input, "inverse")
    return _eliminate("inverse", input, _identity_like(input))[0]


@defines(linalg.solve)
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    if not left:
        return solve(A.mT, B.mT).mT
    if B.ndim in (1, A.ndim - 1):
        return solve(A, B[(None,) * (A.ndim - 1 - B.ndim) + (..., None)])[..., 0]
    return _eliminate("solve", A, B[(None,) * (A.ndim - B.ndim)])[0]


def _triangle(a: Tensor, upper: bool) -> Tensor:
    rows, columns = _numbers(a, -2), _numbers(a, -1)
    return torch.where(rows <= columns if upper else rows >= columns, a, 0)


@defines(linalg.solve_triangular)
def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """By substitution, so that a zero on the diagonal gives infinities, as in PyTorch."""
    if not left:
        return solve_triangular(A.mT, B.mT, upper=not upper, unitriangular=unitriangular).mT
    a, x = floats(A, "solve_triangular"), floats(B, "solve_triangular")
    a, x = a[(None,) * (x.ndim - a.ndim)], x[(None,) * (a.ndim - x.ndim)]
    for k in range(_order(a, "solve_triangular"))[:: -1 if upper else 1]:
        rows, column = _numbers(x, -2), _line(a, -1, k)
        known = _line(x, -2, k) if unitriangular else _line(x, -2, k) / _line(column, -2, k)
        rest = torch.where(rows < k if upper else rows > k, x - column * known, x)
        x = torch.where(rows == k, known, rest)
    return x.to(B.dtype)


@defines("cholesky", linalg.cholesky)
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    a = floats(input.mT if upper else input, "cholesky")
    for k in range(_order(a, "cholesky")):
        column = _line(a, -1, k)
        pivot = _line(column, -2, k)
        hl.device_assert(pivot > 0, "The matrix of cholesky is not positive-definite.")
        column, numbers = column / pivot.sqrt(), _numbers(a, -1)
        a = torch.where(numbers == k, column, torch.where(numbers > k, a - column * column.mT, a))
    lower = _triangle(a, upper=False).to(input.dtype)
    return lower.mT if upper else lower


@defines("cholesky_solve")
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    lower = input2.mT if upper else input2
    return solve_triangular(lower.mT, solve_triangular(lower, input, upper=False), upper=True)


@defines("cholesky_inverse")
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    _order(input, "cholesky_inverse")
    return cholesky_solve(_identity_like(input), input, upper)
