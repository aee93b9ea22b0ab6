"""Places kernels under the ceilings of this machine."""

from __future__ import annotations

import functools
import os
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ... import exc
from ..._backends.source import SOURCE_BACKENDS
from ..._kernel.bound import BoundKernel
from ..._settings import RefMode
from ...autotuner._memory import scratch_copy
from .ceilings import ColdTimer, measure_ceilings
from .plot import check_picture
from .report import Point, Roofline

_SAMPLES = 9


def roofline(
    *kernels: BoundKernel | Mapping[str, BoundKernel], out: str | os.PathLike[str] | None = None
) -> Roofline:
    """Times each bound kernel, and compares that with the least time that its cost allows.

    A mapping gives the kernels names. Print the result for a table. `out` is a PNG or SVG file to
    draw, which needs matplotlib. The kernels run on copies of their arguments.
    """
    named = _with_names(kernels)
    if out is not None:
        check_picture(out)
    timer = ColdTimer(_common_device(list(named.values())))
    timed = {name: (_time(bound, timer), bound.cost()) for name, bound in named.items()}
    kinds = {kind for _, cost in timed.values() for kind in cost.dot_flops}
    ceilings = measure_ceilings(timer, kinds)
    points = [Point(name, cost, seconds, ceilings) for name, (seconds, cost) in timed.items()]
    report = Roofline(ceilings, points)
    if out is not None:
        report.save(out)
    return report


def _with_names(kernels: Sequence[Any]) -> dict[str, BoundKernel]:
    named: dict[str, BoundKernel] = {}
    for each in kernels:
        for name, bound in each.items() if isinstance(each, Mapping) else [(None, each)]:
            if not isinstance(bound, BoundKernel):
                raise exc.InvalidAPIUsage(
                    f"roofline takes what kernel.bind(args) gives, not a {type(bound).__name__}."
                )
            label = name or bound.kernel.name
            named[f"{label} #{len(named) + 1}" if label in named else label] = bound
    if not named:
        raise exc.InvalidAPIUsage("roofline needs a kernel.")
    return named


def _common_device(kernels: list[BoundKernel]) -> torch.device:
    for bound in kernels:
        settings = bound.kernel.settings
        source = SOURCE_BACKENDS.get(settings.backend or "")
        is_imitated = (settings.backend or "").startswith("sim:") or (
            source is not None and not source.has_real_times(bound._device)
        )
        if settings.ref_mode is RefMode.EAGER or is_imitated:
            raise exc.InvalidAPIUsage(
                f"{bound.kernel.name} would run in ref-eager, the simulator or an interpreter, "
                "whose times say nothing about the kernel. Its cost() works all the same."
            )
    device, *others = devices = list(dict.fromkeys(bound._device for bound in kernels))
    if others or device.type not in ("cpu", "cuda"):
        raise exc.InvalidAPIUsage(
            f"A roofline needs one CPU or GPU, but tensors are on {', '.join(map(str, devices))}."
        )
    return device


def _time(bound: BoundKernel, timer: ColdTimer) -> float:
    args = scratch_copy(bound._args)
    positional, names = bound.kernel._positional_count, bound.kernel._names
    keywords = dict(zip(names[positional:], args[positional:], strict=True))
    call = functools.partial(bound.kernel, *args[:positional], **keywords)
    return statistics.median(timer.samples(call, _SAMPLES))
