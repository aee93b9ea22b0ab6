"""What `+=` and its kin refuse, in the same words when compiled and in ref-eager mode."""

from __future__ import annotations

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
