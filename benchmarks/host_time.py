"""How long the caller waits for an addition of 1,024 floats, beside `torch.add`."""

import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl
import torch_tile.ops

from .checking import check
from .timing import Clock

CALLS = 500  # Too few to fill a GPU's queue.
TURNS_PER_ROUND = 10


@tt.kernel(autotune_effort="none")
def plain_add(x: Tensor, y: Tensor) -> Tensor:
    out = torch.empty_like(x)
    for tile in hl.tile(x.size(0)):
        out[tile] = x[tile] + y[tile]
    return out


def measure(clock: Clock, name_width: int) -> str:
    x = torch.randn(1024, device=clock.device)
    with torch.inference_mode():
        rows = {"operator, in inference mode": _times(clock, torch.ops.tile.add, x)}
    rows["operator"] = _times(clock, torch.ops.tile.add, x)
    rows["plain kernel call"] = _times(clock, plain_add, x)
    rows["operator, recording a gradient"] = _times(clock, torch.ops.tile.add, x.requires_grad_())
    return "".join(
        f"\n  {name:{name_width - 2}}{ours * 1e6:12.2f}{peer * 1e6:12.2f}{peer / ours:7.2f}"
        for name, (ours, peer) in rows.items()
    )


def _times(clock: Clock, ours: Callable[..., Tensor], x: Tensor) -> tuple[float, float]:
    def once(add: Callable[..., Tensor]) -> float:
        clock.timer.wait()
        start = time.perf_counter()
        for _ in range(CALLS):
            add(x, x)
        return (time.perf_counter() - start) / CALLS

    check([ours(x, x).detach()], [2 * x.detach()])
    turns = [(once(ours), once(torch.add)) for _ in range(TURNS_PER_ROUND * clock.rounds)]
    our_times, peer_times = zip(*turns, strict=True)
    return statistics.median(our_times), statistics.median(peer_times)
