"""Workers compile rows side by side, and each times its row while the others wait."""

import argparse
import copy
import functools
import importlib
import multiprocessing
import statistics
import sys
import tempfile
import types
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import torch

from ..arguments import select
from ..compare.device_lock import DeviceLock
from ..timing import Clock
from . import graphs, language_models, recommendation, science, state_space, vision  # noqa: F401
from .workload import FOR_ANY_SHAPE, SIZES, WORKLOADS, Function, Workload

SIDES = ("torch_tile", "helion", "compile")
TOLERANCE = 2e-2


def as_kernel(spec: Function, package: str) -> Function:
    """Under that package's decorator, with its `hl`. Helion needs globals that are a module's."""
    name = f"{spec.__module__}_for_{package}"
    module = sys.modules.setdefault(name, types.ModuleType(name))
    language = importlib.import_module(f"{package}.language")
    vars(module).update(spec.__globals__, __name__=name, hl=language)
    function = types.FunctionType(spec.__code__, vars(module))
    function.__annotations__ = spec.__annotations__
    decorate: Function = importlib.import_module(package).kernel
    static_shapes = spec not in FOR_ANY_SHAPE
    kernel: Function = decorate(function, static_shapes=static_shapes, autotune_effort="none")
    return kernel


def error_of(got: Any, want: Any) -> float:
    """The relative error of floats, or the share of integers that differ. NaN stays NaN."""
    if isinstance(want, tuple):
        return sum(error_of(*pair) for pair in zip(got, want, strict=True))
    if not want.is_floating_point():
        return float((got != want).float().mean())
    return float((got.float() - want.float()).norm() / want.float().norm())


def _function(workload: Workload, side: str) -> Function:
    if side == "compile":
        return torch.compile(workload.reference, dynamic=False)
    return as_kernel(workload.spec, side)


@functools.cache
def _set_up_worker(device: str, lock_file: Path) -> tuple[Clock, DeviceLock]:
    clock = Clock(device, rounds=4)
    lock = DeviceLock(lock_file, clock.timer.wait)
    lock.guard_inductor()
    return clock, lock


def measure(row: str, sides: list[str], device: str, lock_file: Path) -> dict[str, float | str]:
    """Each side's seconds, or why it has none."""
    name, size = row.split()
    workload = WORKLOADS[name]
    clock, lock = _set_up_worker(device, lock_file)
    results: dict[str, float | str] = {}
    calls = {}
    with lock.shared():
        args = workload.arguments(size, device)
        want = workload.reference(*copy.deepcopy(args))
        for side in sides:
            try:
                function, own = _function(workload, side), copy.deepcopy(args)
                with lock.free():
                    got = function(*own)
                if not (error := error_of(got, want)) <= TOLERANCE:
                    raise ValueError(f"wrong by {error:.2g}")
                calls[side] = functools.partial(function, *own)
            except Exception as failure:
                results[side] = f"{type(failure).__name__}: {' '.join(str(failure).split())[:200]}"
        torch.cuda.empty_cache()
    with lock.alone():
        return results | dict(zip(calls, clock.medians(list(calls.values())), strict=True))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fields")
    parser.add_argument("rows", nargs="*", help="only the rows whose names contain one of these")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--peers", default="helion,compile")
    parser.add_argument("--jobs", type=int, default=multiprocessing.cpu_count())
    options = parser.parse_args()
    rows = select(parser, [f"{n} {size}" for n in WORKLOADS for size in SIZES[1:]], options.rows)
    sides = [side for side in SIDES if side in ["torch_tile", *options.peers.split(",")]]

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo"])  # Anything more might start CUDA.
    print(f"{'row':32}", *(f"{side + ' us':>14}" for side in sides), f"{'ratio':>7}")
    ratios, failed = [], False
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(options.jobs, context) as pool,
    ):
        lock_file = Path(folder, "lock")
        tasks = {pool.submit(measure, row, sides, options.device, lock_file): row for row in rows}
        for task in as_completed(tasks):
            row, results = tasks[task], task.result()
            times = {side: time for side, time in results.items() if isinstance(time, float)}
            cells = [f"{times[side] * 1e6:14.1f}" if side in times else " " * 14 for side in sides]
            ours = times.pop("torch_tile", None)
            failed |= ours is None
            if ours and times:
                ratios.append(min(times.values()) / ours)
                cells.append(f"{ratios[-1]:7.2f}")
            reasons = [f"{side}: {why}" for side, why in results.items() if isinstance(why, str)]
            print(f"{row:32}", *cells, *reasons, flush=True)
    if ratios:
        mean, slow = statistics.geometric_mean(ratios), sum(ratio < 0.8 for ratio in ratios)
        print(f"{len(ratios)} rows: mean {mean:.2f}, worst {min(ratios):.2f}, {slow} under 0.8")
    return int(failed)
