"""Whether a candidate computes what the baseline does."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from .._frontend.objects.structure import find_items, map_items
from .._settings import Settings

_PIECES = {"cpu": 1 << 18, "cuda": 1 << 24}  # Elements that are compared at a time.
_SAMPLE = 64


class WrongResultError(Exception):
    pass


def tolerance_for(tensors: Sequence[torch.Tensor], code: str) -> float:
    """Configs round in another order, in the coarsest float that the kernel's IR or data has."""
    dtypes = {x.dtype for x in tensors if x.is_floating_point()}
    dtypes |= {dtype for name, dtype in _IR_NAMES.items() if name in code}
    return max((_TOLERANCES.get(dtype, 3e-2) for dtype in dtypes), default=0.0)


_IR_NAMES = {" bf16": torch.bfloat16, " f16": torch.float16, " f32": torch.float32}
_TOLERANCES = {torch.float64: 1e-7, torch.float32: 1e-3, torch.float16: 1e-2}


class Expectation:
    """What the baseline returned, and what it left in the tensors that it wrote."""

    def __init__(
        self, result: Any, written: list[torch.Tensor], tolerance: float, settings: Settings
    ) -> None:
        self._result = map_items(result, lambda x: x.clone() if torch.is_tensor(x) else x)
        self.written = written
        self._contents = [(x, x.clone()) for x in written]
        self._tolerance = tolerance
        self._settings = settings

    def check(self, result: Any) -> None:
        """Right after a run, whose writes are still in place."""
        if custom := self._settings.autotune_baseline_accuracy_check_fn:
            returned = [] if self._result is None else [(result, self._result)]
            try:
                for got, expected in returned + self._contents:
                    custom(got, expected)
            except AssertionError as error:
                raise WrongResultError(str(error) or "the accuracy check fails") from None
            return
        gotten, wanted = (find_items(each, torch.Tensor) for each in (result, self._result))
        if len(gotten) != len(wanted):
            raise WrongResultError(f"it returns {len(gotten)} tensors, not {len(wanted)}")
        for got, expected in [*zip(gotten, wanted), *self._contents]:
            self._compare(got, expected)

    def _compare(self, got: torch.Tensor, expected: torch.Tensor) -> None:
        if not same_form(got, expected):
            found, wanted = (f"{x.dtype} {list(x.shape)}" for x in (got, expected))
            raise WrongResultError(f"it gives {found}, not {wanted}")
        rtol, atol = self._settings.autotune_baseline_rtol, self._settings.autotune_baseline_atol
        pieces = _far_pieces(got, expected, self._tolerance, rtol, atol)
        if wrong := sum(int(piece.count_nonzero()) for piece in pieces):
            raise WrongResultError(f"{wrong} of {got.numel()} elements differ from the baseline's")


def same_form(a: torch.Tensor, b: torch.Tensor) -> bool:
    return (a.shape, a.dtype) == (b.shape, b.dtype)


def far_elements(got: torch.Tensor, expected: torch.Tensor, tolerance: float) -> torch.Tensor:
    pieces = list(_far_pieces(got, expected, tolerance, None, None))
    return torch.cat(pieces).view(got.shape) if pieces else got.bool()


def _far_pieces(
    got: torch.Tensor,
    expected: torch.Tensor,
    tolerance: float,
    rtol: float | None,
    atol: float | None,
) -> Iterator[torch.Tensor]:
    usual = tolerance if got.is_floating_point() else 0.0
    if rtol is None:
        # A result that is rounded the other way is a whole step off.
        rtol = usual and max(usual, torch.finfo(got.dtype).eps)
    for ours, theirs in zip(_pieces(got), _pieces(expected)):
        is_far = ours != theirs
        if (usual or rtol or atol) and bool(is_far.any()):
            is_far = ~torch.isclose(ours, theirs, rtol, atol or 0.0, equal_nan=True)
            if atol is None and usual and bool(is_far.any()):
                is_far &= ~((ours - theirs).abs() <= usual * _sizes_around(theirs))
        yield is_far


def _pieces(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """Matrices of whole rows."""
    if tensor.numel() == 0:
        return
    width = tensor.size(-1) if tensor.ndim > 1 else 1
    for piece in tensor.reshape(-1, width).split(max(_PIECES[tensor.device.type] // width, 1)):
        yield piece.float() if piece.is_floating_point() and piece.itemsize < 4 else piece


def _sizes_around(matrix: torch.Tensor) -> torch.Tensor:
    """An element that is small by cancellation errs as much as the others of its row or column.

    These are medians of a sample, which neither a mask's huge values nor many zeros move.
    """

    def median(dim: int) -> torch.Tensor:
        every = slice(None, None, matrix.size(dim) // _SAMPLE | 1)
        sizes = (matrix[every] if dim == 0 else matrix[:, every]).abs()
        sizes = sizes.where((sizes > 0) & (sizes < math.inf), math.nan)
        # A GPU refuses nanmedian under deterministic algorithms.
        return sizes.nanquantile(0.5, dim, keepdim=True, interpolation="lower").nan_to_num()

    return torch.maximum(median(0), median(1))
