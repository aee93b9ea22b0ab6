"""Rules for device code that hold in the same words when compiled and in ref-eager mode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ... import exc

_NEED_DATA = "nonzero argwhere unique unique_consecutive bincount"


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
        "Write `a = a + b` there, or clone this one, to keep the old value. For the new one, read "
        "the name that the line changes."
    )


def changes_host_tensor() -> exc.Base:
    return exc.CannotModifyHostVariableOnDevice(
        "An in-place operation would change a tensor of the host. Store to it through a "
        "subscript, or write `a = a + b`."
    )


def reshapes_view(name: str) -> exc.Base:
    return exc.UnsupportedOperation(f"This is a view, so write `x = x.{name}(...)`.")


def lost_update(name: str | None = None) -> exc.Base:
    cause = "" if name is None else f", and nothing reads `{name}`"
    return exc.DeviceTensorSubscriptAssignmentNotAllowed(
        f"A load is a copy{cause}, so this would change nothing. Store through one subscript, as "
        f"in `x[i, j] = {name or 'value'}`."
    )


def unknown_length_error() -> exc.Base:
    return exc.DataDependentOutputShapeNotSupported(
        "The length of a slice must be a constant, a size or a multiple of a block size, as in "
        "`2 * t.begin : 2 * (t.begin + t.block_size)`. Loop over the range with "
        "hl.tile(begin, end), or take the whole dimension and choose lanes with torch.where."
    )


def unplaced(name: str, what: str) -> exc.Base:
    return exc.UnsupportedOperation(
        f"{name} cannot tell where the diagonal lies in {what}. Compare indices instead, as in "
        "torch.where(columns.index[None, :] <= rows.index[:, None], x, 0)."
    )


def spread_subscript(
    entries: Sequence[Any],
    rank: int,
    subject: Callable[[], str] = lambda: "The value",
    width: Callable[[Any], int] = lambda entry: entry is not None,
) -> list[Any]:
    """With a `:` for each dimension that its `...` stands for, or that it leaves out at the end."""
    gaps = [i for i, entry in enumerate(entries) if entry is ...]
    if len(gaps) > 1:
        raise exc.InvalidIndexingType("A subscript may hold only one `...`.")
    given = sum(width(entry) for entry in entries if entry is not ...)
    if given > rank:
        raise exc.RankMismatch(
            f"{subject()} has {rank} dimensions, but the subscript indexes {given}."
        )
    gap = gaps[0] if gaps else len(entries)
    return [*entries[:gap], *[slice(None)] * (rank - given), *entries[gap + 1 :]]


def is_whole(entry: object) -> bool:
    return isinstance(entry, slice) and entry.start is entry.stop is entry.step is None


def moves_no_lanes(index: Any) -> bool:
    """Whether a subscript holds only `None`, `:` and `...`."""
    entries = index if isinstance(index, tuple) else [index]
    return all(entry is None or entry is ... or is_whole(entry) for entry in entries)


def unsupported(name: str) -> exc.Base:
    """For a function that the language lacks."""
    if name in _NEED_DATA.split():
        return exc.UnsupportedOperation(
            f"`{name}` is not supported in device code, since the shape of its result depends on "
            "data. Keep every lane, and use a mask with torch.where or extra_mask."
        )
    return exc.UnsupportedOperation(
        f"`{name}` is not supported in device code. Call it before or after the loop, or write it "
        "with the functions that the language has."
    )
