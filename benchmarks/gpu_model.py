"""Records the times of many configs of many kernels, and fits the rates of the GPU's model to them.

`record` needs the card. `fit` and `check` need none, and schedule each config with this build. They
leave out one whose shared memory has changed, but record again after any change to the passes.
"""

from __future__ import annotations

import argparse
import functools
import json
import math
import random
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch

import torch_tile as tt
from torch_tile import _C
from torch_tile._backends.compiling import gpu_backend
from torch_tile._base.text import table
from torch_tile._frontend.host.tracer import Loops

from . import dot_kernels
from .fields.run import as_kernel
from .fields.workload import SIZES, WORKLOADS, Workload
from .timing import Clock
from .tuning import ranked_configs

# What the events around a call add to its time.
TIMER_SECONDS = 2e-6
# Picks need only the order within a call. The level decides between calls of one search.
WEIGHT_OF_LEVEL = 0.3
# Holds a rate near its start where the times say little of it.
WEIGHT_OF_START = 0.004


def calls_without_dots(device: str) -> dict[str, Callable[[], dot_kernels.Call]]:
    def call(workload: Workload, size: str) -> dot_kernels.Call:
        kernel = cast(tt.Kernel, as_kernel(workload.spec, "torch_tile"))
        return kernel, workload.arguments(size, device)

    def has_dots(workload: Workload) -> bool:
        kernel, args = call(workload, "tiny")
        return any("= dot " in str(each) for each in kernel.bind(args)._trace(None).functions)

    return {
        f"{name} {size}": functools.partial(call, workload, size)
        for name, workload in WORKLOADS.items()
        if not has_dots(workload)
        for size in SIZES[1:]
    }


def configs_to_time(bound: tt.BoundKernel, count: int, seed: int) -> list[tt.Config]:
    """The first pick, and then a sample of the model's ranking that thins out along it."""
    first, *others = ranked_configs(bound, 40 * count)
    chance = random.Random(seed)
    by_tiles = defaultdict(list)
    for config in others:
        by_tiles[repr([config.block_sizes, config.get("reduction_loops")])].append(config)
    places = {
        config: (place + 2) * (within + 1) * chance.expovariate(1)
        for place, alike in enumerate(by_tiles.values())
        for within, config in enumerate(alike[:6])
    }
    return [first, *sorted(places, key=places.__getitem__)[: count - 1]]


def schedules_of(loops: Loops) -> list[_C.Schedule]:
    pairs = zip(loops.functions, loops.configs, strict=True)
    return [each for pair in pairs for each in _C.schedules_of(*pair, loops.backend.target)]


def record(
    name: str, call: dot_kernels.Call, configs: Iterable[Any], time: Callable[[Any], float]
) -> Iterator[dict[str, Any]]:
    kernel, args = call
    bound = kernel.bind(args)
    for config in configs:
        loops, compiled = bound._trace(config), bound.compile_config(config)
        binaries = [loops.backend.compile(*launch) for launch in loops.launches]
        yield {
            "call": name,
            "arch": loops.backend.target.name,
            "config": dict(config),
            "seconds": time(lambda: compiled(*args)),  # noqa: B023
            "shared_bytes": [each.shared_bytes for each in schedules_of(loops)],
            "spill_bytes": max(each.spill_bytes for each in binaries),
        }


class Trial(NamedTuple):
    fields: Mapping[str, Any]
    target: _C.Target
    schedules: list[_C.Schedule]

    def error(self, rates: _C.SmRates) -> float:
        predicted = sum(each.seconds(rates, self.target) for each in self.schedules)
        return math.log((predicted + TIMER_SECONDS) / self.fields["seconds"])


def scheduled(
    records: Iterable[Mapping[str, Any]], calls: Mapping[str, Callable[[], dot_kernels.Call]]
) -> dict[str, list[Trial]]:
    trials = defaultdict(list)
    make = functools.lru_cache(1)(lambda name: calls[name]())
    for fields in records:
        kernel, args = make(fields["call"])
        arch = fields["arch"]
        loops = kernel.bind(args)._trace(fields["config"], gpu_backend(arch), arch)
        schedules = schedules_of(loops)
        shared_bytes = [each.shared_bytes for each in schedules]
        if fields.get("shared_bytes", shared_bytes) == shared_bytes:
            trial = Trial(fields, loops.backend.target, schedules)
            trials[f"{fields['call']}, {arch}"].append(trial)
    return trials


def loss(trials: Mapping[str, list[Trial]], rates: _C.SmRates) -> float:
    """A config counts less the slower it is than the best of its call, and so does an outlier."""
    total = 0.0
    for own in trials.values():
        best = min(each.fields["seconds"] for each in own)
        weights = [best / each.fields["seconds"] for each in own]
        errors = [each.error(rates) for each in own]
        level = statistics.fmean(errors, weights)
        total += statistics.fmean([math.hypot(each - level, 0.02) for each in errors], weights)
        total += WEIGHT_OF_LEVEL * min(math.hypot(level, 0.05), 0.6)
    return total / len(trials)


def fit(trials: Mapping[str, list[Trial]], rates: _C.SmRates) -> None:
    """Changes one rate at a time, by ever smaller factors."""
    start = rates.fitted()

    def objective() -> float:
        now = rates.fitted()
        drift = sum(math.log(now[name] / value) ** 2 for name, value in start.items())
        return loss(trials, rates) + WEIGHT_OF_START * drift / 4

    least = objective()
    for step in [1.4] * 4 + [1.15] * 5 + [1.05] * 5 + [1.02] * 3:
        for name in start:
            for factor in (step, 1 / step):
                before = rates.fitted()[name]
                rates.set(name, before * factor)
                if (tried := objective()) < least:
                    least = tried
                    break
                rates.set(name, before)


def report(trials: Mapping[str, list[Trial]], rates: _C.SmRates) -> str:
    """For each call, how the config that the model likes best compares with the fastest."""
    rows, behind = [], []
    for name, own in trials.items():
        errors = [each.error(rates) for each in own]
        times = [each.fields["seconds"] for each in own]
        _, chosen = min((time * math.exp(error), time) for time, error in zip(times, errors))
        behind.append(chosen / min(times))
        level, spread = math.exp(statistics.fmean(errors)), statistics.pstdev(errors)
        rows.append([name, str(len(own)), f"{level:.2f}", f"{spread:.0%}", f"{behind[-1]:.2f}"])
    heading = ["", "configs", "predicted / measured", "spread", "its pick / the best"]
    return table([heading, *rows, ["mean", "", "", "", f"{statistics.geometric_mean(behind):.3f}"]])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_model", description=__doc__)
    parser.add_argument("action", choices=["record", "fit", "check"])
    parser.add_argument("calls", nargs="*", help="the beginnings of their names; default: all")
    parser.add_argument("--times", type=Path, default=Path("build/gpu_model.jsonl"))
    parser.add_argument("--configs", type=int, default=32, help="to record for each call")
    parser.add_argument("--no-dots", action="store_true", help="of kernels that have none")
    options = parser.parse_args()
    if options.no_dots:
        calls = calls_without_dots("cuda" if options.action == "record" else "cpu")
    else:
        calls = dot_kernels.calls("cuda" if options.action == "record" else "meta")
    names = [name for name in calls if name.startswith(tuple(options.calls) or "")]
    if not names:
        parser.error(f"the calls are {', '.join(calls)}")
    if options.action == "record":
        if not torch.cuda.is_available():
            parser.error("record needs a GPU")
        clock = Clock("cuda", rounds=3)
        options.times.parent.mkdir(parents=True, exist_ok=True)
        with options.times.open("w") as file:
            for name in names:
                kernel, args = call = calls[name]()
                configs = configs_to_time(kernel.bind(args), options.configs, seed=0)
                for fields in record(name, call, configs, lambda run: clock.medians([run])[0]):
                    print(json.dumps(fields), file=file, flush=True)
        return
    records = map(json.loads, options.times.read_text().splitlines())
    trials = scheduled((each for each in records if each["call"] in names), calls)
    if not trials:
        parser.error(f"{options.times} has no times of these calls")
    rates = _C.rates_of(next(iter(trials.values()))[0].target, not options.no_dots)
    if options.action == "fit":
        fit(trials, rates)
        print(*(f"{name} = {value:.4g}" for name, value in rates.fitted().items()), "", sep="\n")
    print(report(trials, rates))


if __name__ == "__main__":
    main()
