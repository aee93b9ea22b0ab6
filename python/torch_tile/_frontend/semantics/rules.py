"""Rules for device code that hold in the same words when compiled and in ref-eager mode."""

from __future__ import annotations

from typing import Any

import torch

from ... import exc


def check_result(left: torch.dtype, result: torch.dtype, *, keeps_shape: bool) -> None:
    if not torch.can_cast(result, left):
        raise exc.TypeInferenceError(
            f"An in-place operator keeps the dtype of its left side, {left}, which cannot "
            f"hold {result}. Write `a = a + b`."
        )
    if not keeps_shape:
        raise exc.ShapeMismatch(
            "An in-place operator keeps the shape of its left side, to which its right side does "
            "not broadcast. Write `a = a + b`."
        )


def overwritten_message(line: int) -> str:
    return (
        f"The in-place operator on line {line} changed this tensor through another name or view. "
        "Write `a = a + b` there to keep the old value, or read the name on that line's left side "
        "for the new one."
    )


def unplaced(name: str, what: str) -> exc.Base:
    return exc.UnsupportedOperation(
        f"{name} cannot tell where the diagonal lies in {what}. Compare indices instead, as in "
        "torch.where(columns.index[None, :] <= rows.index[:, None], x, 0)."
    )


def without_ellipsis(entries: list[Any], rank: int) -> list[Any]:
    """A subscript with a `:` for each dimension that its `...` stands for."""
    gaps = [i for i, entry in enumerate(entries) if entry is ...]
    if len(gaps) > 1:
        raise exc.InvalidIndexingType("A subscript may hold only one `...`.")
    if not gaps:
        return entries
    given = sum(entry is not None for entry in entries) - 1
    return [*entries[: gaps[0]], *[slice(None)] * (rank - given), *entries[gaps[0] + 1 :]]
