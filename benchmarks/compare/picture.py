"""The roofline of the suite."""

import collections
from pathlib import Path

import torch

from torch_tile._runtime.cost import Cost
from torch_tile._tools.roofline.ceilings import Ceilings
from torch_tile._tools.roofline.report import Point, Roofline

from .results import OURS, Record, Results


def draw(results: Results, path: Path) -> bool:
    """Whether there was anything to draw. The roofs are those of the latest run."""
    suite = results.parts.get("suite", {})
    records = {row: each for row, each in suite.items() if each and "error" not in each}
    if not records:
        return False
    run = results.runs[max(each["run"] for each in records.values())]
    ceilings = Ceilings(torch.device(results.device), results.machine, **run["ceilings"])
    points = [
        Point(row, _cost(each), each["sides"][OURS]["seconds"], ceilings)
        for row, each in records.items()
    ]
    Roofline(ceilings, points).save(path)
    return True


def _cost(record: Record) -> Cost:
    """Of all the operators that the row calls."""
    dot_flops: collections.Counter[str] = collections.Counter()
    for cost in record["costs"]:
        dot_flops.update(cost["dot_flops"])
    names = ["vector_flops", "bytes_read", "bytes_written", "bytes_accessed"]
    sums = {name: sum(cost[name] for cost in record["costs"]) for name in names}
    return Cost(dot_flops=dot_flops, assumptions=(), **sums)
