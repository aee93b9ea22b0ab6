"""How long each effort tunes, and how near it comes to the best config known.

The best known is the fastest of all efforts, of a wide sweep, and of the library's operator. Each
search starts with an empty cache and no worker process.
"""

import argparse
import contextlib
import functools
import json
import os
import random
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_tile as tt
import torch_tile.ops
from torch_tile._backends.compiling import gpu_backend
from torch_tile._base.text import table, with_unit
from torch_tile._base.timing import time_in_turn, timer_for
from torch_tile.autotuner import _isolation
from torch_tile.autotuner._problem import Problem

from . import user_kernels
from .checking import check

Shapes = list[tuple[int, ...]]


class Case(NamedTuple):
    eager: Callable[..., Tensor]
    shapes: dict[str, Shapes]  # By device.
    fast_math: bool = False  # As the library's operator has it.


CASES = {
    "softmax": Case(lambda x: x.softmax(-1), {"cuda": [(8192, 8192)], "cpu": [(256, 4096)]}, True),
    "rms_norm": Case(
        lambda x, weight: F.rms_norm(x, weight.shape, weight, 1e-6),
        {"cuda": [(16384, 4096), (4096,)], "cpu": [(256, 4096), (4096,)]},
    ),
    "matmul": Case(torch.mm, {"cuda": [(4096, 4096)] * 2, "cpu": [(512, 512)] * 2}),
    "attention": Case(
        lambda *qkv: F.scaled_dot_product_attention(*(x[None] for x in qkv))[0],
        {"cuda": [(64, 4096, 128)] * 3, "cpu": [(4, 512, 64)] * 3},
        True,
    ),
}


def ranked_configs(bound: tt.BoundKernel, count: int, arch: str | None = None) -> list[tt.Config]:
    """The first pick and the cost model's next best, for the arguments' device or for a GPU."""
    backend = bound._trace(None, gpu_backend(arch) if arch else None, arch).backend
    return Problem(bound.kernel, bound._args, backend, [], bound.kernel.settings).ranking(count)


def stop_tuning_worker() -> None:
    """The next search then waits for a new one, as a process's first does."""
    _isolation._spare.take(None)


def inputs_for(name: str, device: str) -> tuple[Tensor, ...]:
    torch.manual_seed(0)
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    return tuple(torch.randn(s, dtype=dtype, device=device) for s in CASES[name].shapes[device])


def kernel_for(name: str, **settings: Any) -> tt.Kernel:
    function = getattr(user_kernels, name)
    return tt.kernel(function, fast_math=CASES[name].fast_math, fallback="error", **settings)


@contextlib.contextmanager
def empty_cache() -> Iterator[None]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ["TILE_CACHE_DIR"] = folder
        yield


def sweep(name: str, inputs: tuple[Tensor, ...], count: int) -> tt.autotuner.Report:
    """The cost model's best, and as many again from all over its ranking."""
    kernel = kernel_for(name)
    ranking = ranked_configs(kernel.bind(inputs), 20 * count)
    best, rest = ranking[: (count + 1) // 2], ranking[(count + 1) // 2 :]
    configs = best + random.Random(0).sample(rest, min(count // 2, len(rest)))
    return tt.autotuner.tune(kernel, [inputs], configs=configs)


def compare(name: str, options: argparse.Namespace) -> tuple[list[list[str]], dict[str, Any]]:
    inputs = inputs_for(name, options.device)
    default = kernel_for(name).bind(inputs).config_spec.default_config()
    reports = {}
    for effort in options.efforts:
        stop_tuning_worker()
        with empty_cache():
            reports[effort] = tt.autotuner.tune(kernel_for(name), [inputs], effort=effort)
    with empty_cache():
        reports["sweep"] = sweep(name, inputs, options.sweep)
        configs = {"none": default} | {way: report.config for way, report in reports.items()}
        # Ways that end with the same config share one time.
        rivals: dict[Any, Any] = {each: kernel_for(name, config=each) for each in configs.values()}
        rivals[None] = getattr(torch.ops.tile, name)
        calls = [functools.partial(rival, *inputs) for rival in rivals.values()]
        for call in calls:
            check([call()], [CASES[name].eager(*inputs)])
        timed = dict(zip(rivals, time_in_turn(timer_for(options.device), calls, 10, 0.03)))
    times = {way: timed[config] for way, config in configs.items()} | {"library": timed[None]}

    rows = [
        [
            f"{name} {way}",
            f"{reports[way].elapsed:.1f} s" if way in reports else "",
            str(len(reports[way].trials)) if way in reports else "",
            with_unit(seconds, "s"),
            f"{seconds / min(times.values()) - 1:+.1%}",
        ]
        for way, seconds in times.items()
    ]
    trials = {
        way: [vars(trial) | {"config": dict(trial.config)} for trial in report.trials]
        for way, report in reports.items()
    }
    winners = {way: dict(config) for way, config in configs.items()}
    shapes = CASES[name].shapes[options.device]
    return rows, {"shapes": shapes, "seconds": times, "configs": winners, "trials": trials}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tuning", description=__doc__)
    parser.add_argument("kernels", nargs="*", help=f"some of {', '.join(CASES)}; default: all")
    default_device = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=["cuda", "cpu"], default=default_device)
    parser.add_argument(
        "--efforts", nargs="*", choices=["quick", "full"], default=["quick", "full"]
    )
    parser.add_argument("--sweep", type=int, default=240, help="configs in each sweep")
    parser.add_argument("--out", type=Path, default=Path("build/tuning.json"), help="every trial")
    options = parser.parse_args()
    if unknown := set(options.kernels) - set(CASES):
        parser.error(f"there is no kernel {unknown.pop()}")
    if options.sweep < 1:
        parser.error("--sweep must be at least 1")

    machine = torch.cuda.get_device_name() if options.device == "cuda" else "CPU"
    machine += f", {len(os.sched_getaffinity(0))} cores, PyTorch {torch.__version__}"
    record: dict[str, Any] = {"machine": machine, "kernels": {}}
    options.out.parent.mkdir(parents=True, exist_ok=True)
    print(machine)
    for name in options.kernels or CASES:
        rows, record["kernels"][name] = compare(name, options)
        options.out.write_text(json.dumps(record, indent=1))
        print("\n" + table([["", "tuning", "configs", "time", "from best"], *rows]), flush=True)
    print(f"\nEach trial's config, predicted time and measured time are in {options.out}.")


if __name__ == "__main__":
    main()
