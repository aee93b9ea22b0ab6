"""Timing, with the interface of `triton.testing`."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from . import exc
from ._base.timing import timer_for

__all__ = ["do_bench"]

_SUMMARIES: dict[str, Callable[[list[float]], Any]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
    "all": list,
}


def do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Iterable[torch.Tensor] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
    *,
    device: torch.device | str | None = None,
) -> Any:
    """The milliseconds that `fn()` takes, from about `rep` ms of calls after `warmup` ms of them.

    A GPU is timed with events, from a cold L2, and the CPU by the clock. `device` is the current
    GPU if the process has used one, and else the CPU. With `quantiles`, the result has one time for
    each. The gradients of `grad_to_none` are dropped before each call.
    """
    if return_mode not in _SUMMARIES:
        raise exc.InvalidAPIUsage(
            f"`return_mode` must be one of {', '.join(_SUMMARIES)}; got {return_mode!r}."
        )
    if quantiles is not None and not all(0 <= each <= 1 for each in quantiles):
        raise exc.InvalidAPIUsage(f"`quantiles` must lie between 0 and 1; got {quantiles!r}.")
    tensors = list(grad_to_none or ())

    def drop_gradients() -> None:
        for tensor in tensors:
            tensor.grad = None

    fn()  # It may compile, and it may be the first to use the GPU.
    timer = timer_for(device or ("cuda" if torch.cuda.is_initialized() else "cpu"))
    timer.samples(fn, timer.count_for(fn, warmup / 1e3, drop_gradients), drop_gradients)
    count = timer.count_for(fn, rep / 1e3, drop_gradients)
    times = [seconds * 1e3 for seconds in timer.samples(fn, count, drop_gradients)]
    if quantiles is None:
        return _SUMMARIES[return_mode](times)
    points = torch.tensor(quantiles, dtype=torch.float64, device="cpu")
    values = points.new_tensor(times).quantile(points).tolist()
    return values[0] if len(values) == 1 else values
