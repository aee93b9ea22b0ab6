"""Checks each row of the suite, then times torch-tile and its peers in turn.

A ratio is the peer's time over ours, so above 1 means that torch-tile is faster.
"""

import argparse
import functools
import os
import time
import traceback
from collections.abc import Callable

import torch
from torch import Tensor

# A row that fell back would time PyTorch against itself.
os.environ["TILE_FALLBACK"] = "error"

from .rows import DTYPES, SUITES, Row
from .timing import CpuTimer, GpuTimer, copy_bandwidth, host_times, time_in_turn

HOST_ROW = "host time"
NAME_WIDTH = 36
show = functools.partial(print, flush=True)


class WrongResultError(Exception):
    pass


def check(got: Tensor, want: Tensor) -> None:
    """Compares each row by itself, so that one bad tile cannot hide among many good ones."""
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        raise WrongResultError(f"{got.dtype} {got.shape} in place of {want.dtype} {want.shape}")
    width = min(got.size(-1), 1 << 17) if got.ndim else 1
    got_rows, want_rows = got.reshape(-1, width).float(), want.reshape(-1, width).float()
    error = float(((got_rows - want_rows).norm(dim=-1) / want_rows.norm(dim=-1)).max())
    if not error <= (1e-4 if got.dtype == torch.float32 else 3e-2):
        raise WrongResultError(f"a row differs from eager PyTorch by {error:.1e} of its norm")


class Runner:
    def __init__(self, device: str, rounds: int, with_compile: bool) -> None:
        self.device = device
        self.rounds = rounds
        self.peers = ["eager", "compile"] if with_compile else ["eager"]
        self.timer = GpuTimer() if device == "cuda" else CpuTimer()
        self.bandwidth = copy_bandwidth(self.timer, device, rounds)

    def show_header(self) -> None:
        cpu = f"CPU, {torch.get_num_threads()} threads"
        machine = torch.cuda.get_device_name() if self.device == "cuda" else cpu
        show(f"{machine}; PyTorch {torch.__version__}; {DTYPES[self.device]}")
        show(f"A large copy moves {self.bandwidth / 1e9:.0f} GB/s, reads plus writes.\n")
        peers = "".join(f"{peer + ' us':>12}{'ratio':>7}" for peer in self.peers)
        show(f"{'row':{NAME_WIDTH}}{'ours us':>12}{peers}{'our rate':>16}{'first call':>12}")

    def measure(self, row: Row) -> str:
        case = row.case(self.device)
        functions = [case.ours, case.eager]
        if "compile" in self.peers:
            torch.compiler.reset()
            functions.append(torch.compile(case.eager, fullgraph=True, dynamic=False))
        ours, *peers = calls = [functools.partial(f, *case.inputs) for f in functions]

        start = time.perf_counter()
        got = ours()
        self.timer.wait()
        first_call = time.perf_counter() - start
        with case.context():
            for peer in peers:
                check(got, peer())
            times = time_in_turn(self.timer, calls, self.rounds)

        if case.flops:
            rate = f"{case.flops / times[0] / 1e12:#.3g} TFLOPS"
        else:
            moved = got.nbytes + sum(tensor.nbytes for tensor in case.inputs)
            rate = f"{moved / times[0] / self.bandwidth:.2f} of copy"
        return f"{_columns(times)}{rate:>16}{first_call:>10.1f} s"

    def measure_host(self) -> str:
        x = torch.randn(1024, device=self.device)
        check(torch.ops.tile.add(x, x), x + x)
        calls = [functools.partial(add, x, x) for add in (torch.ops.tile.add, torch.add)]
        return _columns(host_times(self.timer, calls, self.rounds))


def _columns(times: list[float]) -> str:
    ours, *peers = times
    return f"{ours * 1e6:12.1f}" + "".join(f"{t * 1e6:12.1f}{t / ours:7.2f}" for t in peers)


def report(name: str, measure: Callable[[], str], verbose: bool) -> bool:
    """Shows one line. The name comes first, so that a row which hangs can be told."""
    show(f"{name:{NAME_WIDTH}}", end="")
    try:
        show(measure())
    except Exception as error:
        show(f"  FAILED: {type(error).__name__}: {str(error)[:600]}")
        if verbose:
            traceback.print_exc()
        return False
    return True


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "rows", nargs="*", help="run only the rows whose names contain one of these"
    )
    parser.add_argument("--device", choices=list(SUITES))
    parser.add_argument("--compile", action="store_true", help="also time torch.compile (slow)")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--verbose", action="store_true", help="show the traceback of a failure")
    options = parser.parse_args()
    device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    names = [row.name for row in SUITES[device]] + [HOST_ROW]
    wanted = [name for name in names if any(part in name for part in options.rows or [""])]
    if not wanted:
        parser.error("no row matches; the rows are:\n  " + "\n  ".join(names))
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    runner = Runner(device, options.rounds, options.compile)
    runner.show_header()
    rows: dict[str, Callable[[], str]] = {
        row.name: functools.partial(runner.measure, row) for row in SUITES[device]
    }
    rows[HOST_ROW] = runner.measure_host
    passed = [report(name, rows[name], options.verbose) for name in wanted]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    raise SystemExit(main())
