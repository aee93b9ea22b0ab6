"""Times a row kernel's first call in a new process, with a cold disk cache and a warm one.

Imports and the device's start are left out. Usage: python -m benchmarks.first_call [DEVICE]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

import torch

import torch_tile as tt

ROUNDS = 3


@tt.kernel(config={"block_sizes": [1]})
def softmax(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    for rows in tt.tile(x.size(0)):
        out[rows, :] = torch.softmax(x[rows, :], -1)
    return out


def time_this_process(device: str) -> None:
    x = torch.randn(64, 4096, device=device)
    expected = torch.softmax(x, -1).cpu()
    wall, processor = time.perf_counter(), time.process_time()
    result = softmax(x).cpu()
    print(time.perf_counter() - wall, time.process_time() - processor)
    torch.testing.assert_close(result, expected)


def time_new_process(device: str, cache: str) -> list[float]:
    command = [sys.executable, "-m", "benchmarks.first_call", device, "--in-this-process"]
    output = subprocess.check_output(command, env=os.environ | {"TILE_CACHE_DIR": cache})
    return list(map(float, output.split()))


def main(device: str = "cuda" if torch.cuda.is_available() else "cpu", *flags: str) -> None:
    if "--in-this-process" in flags:
        return time_this_process(device)
    times: dict[str, list[list[float]]] = {"cold": [], "warm": []}
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as cache:
            for samples in times.values():
                samples.append(time_new_process(device, cache))
    for name, samples in times.items():
        wall, processor = (1000 * statistics.median(each) for each in zip(*samples, strict=True))
        print(f"{name}: {wall:.1f} ms, and {processor:.1f} ms of processor time, on {device}")


if __name__ == "__main__":
    main(*sys.argv[1:])
