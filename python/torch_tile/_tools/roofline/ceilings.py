"""Measures what a device can do at best, with large copies and matrix products."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import torch

from ... import language as hl
from ..._base.timing import Function, timer_for
from ..._config import Config
from ..._kernel import kernel
from ..._settings import RefMode
from ...autotuner._describe import device_name

_STREAM_BYTES = {"cpu": 128 << 20, "cuda": 1 << 30}
_LARGEST_PRODUCT = {"cpu": 4096, "cuda": 8192}
_LONG_ENOUGH = 0.01  # Seconds. A product that takes this long has reached its speed.
_SAMPLES = 5
_DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}


@dataclass(frozen=True)
class Ceilings:
    device: torch.device
    name: str
    bandwidth: float  # Bytes read plus bytes written in a second.
    flops: Mapping[str, float]  # In a second, by the type of a dot. "f32" also bounds other work.
    latency: float  # The seconds that a call with next to no work takes.


class ColdTimer:
    """Each sample starts with none of its data in a cache, so that memory is the ceiling."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._timer = timer_for(device)  # A GPU's timer empties the cache itself.
        is_cpu = device.type == "cpu"
        self._evict = torch.ones(_STREAM_BYTES["cpu"] // 4, device=device).sum if is_cpu else None

    def samples(self, function: Function, count: int) -> list[float]:
        function()  # It may compile, tune or allocate.
        return self._timer.samples(function, count, self._evict)


def measure_ceilings(timer: ColdTimer, dot_kinds: Iterable[str]) -> Ceilings:
    rate = functools.cache(functools.partial(_product_rate, timer))
    flops = {kind: _peak(kind, rate, timer.device) for kind in sorted({"f32", *dot_kinds})}
    small = torch.ones(1, dtype=torch.float32, device=timer.device)
    latency = min(timer.samples(lambda: small + small, _SAMPLES))
    return Ceilings(timer.device, _name_of(timer.device), _bandwidth(timer), flops, latency)


def _bandwidth(timer: ColdTimer) -> float:
    """The best of three mixes of reading and writing."""
    count = _STREAM_BYTES[timer.device.type] // 4
    x, y = torch.ones(2, count, dtype=torch.float32, device=timer.device)
    streams = [(1, x.sum), (2, lambda: y.copy_(x)), (3, lambda: y.add_(x))]
    return max(times * x.nbytes / min(timer.samples(run, _SAMPLES)) for times, run in streams)


def _peak(kind: str, rate: Callable[[str], float], device: torch.device) -> float:
    """A narrow type is at least as fast as the wider one that can hold it."""
    if kind in ("f32", "f64"):
        return rate(kind)
    if kind.startswith("tf32"):
        passes = 3 if kind == "tf32x3" else 1
        return max(rate("tf32") / passes if device.type == "cuda" else 0, rate("f32"))
    return max(rate(kind), rate("f32") if kind in _DTYPES else _peak("bf16", rate, device))


def _product_rate(timer: ColdTimer, kind: str) -> float:
    """0 if PyTorch has no such product on this device."""
    is_plain = kind in ("f32", "f64")
    best = _cached_rate(timer, kind) if timer.device.type == "cpu" and is_plain else 0.0
    seconds, size = 0.0, 128
    while size <= _LARGEST_PRODUCT[timer.device.type] and seconds < _LONG_ENOUGH:
        try:
            seconds = min(timer.samples(_product(kind, size, timer.device), 3))
        except (KeyError, RuntimeError):
            if is_plain:
                raise
            break
        best, size = max(best, 2 * size**3 / seconds), 2 * size
    return best


def _repeated_products(x: torch.Tensor, repeats: int) -> torch.Tensor:
    out = torch.empty_like(x)
    for program in hl.grid(x.size(0)):
        a = x[program, :, :]
        acc = torch.zeros_like(a)
        for _ in hl.grid(repeats):
            acc = hl.dot(a, a, acc=acc)
        out[program, :, :] = acc
    return out


def _cached_rate(timer: ColdTimer, kind: str) -> float:
    """Of products that never leave the cache. On some CPUs, PyTorch's BLAS is far from this."""
    size, repeats, programs = 192, 16, 2 * torch.get_num_threads()
    x = torch.ones(programs, size, size, dtype=_DTYPES[kind], device="cpu")
    probe = kernel(_repeated_products, config=Config(), backend="cpu", ref_mode=RefMode.OFF)
    seconds = min(timer.samples(lambda: probe(x, repeats), 3 * _SAMPLES))
    return programs * repeats * 2 * size**3 / seconds


def _product(kind: str, size: int, device: torch.device) -> Function:
    # Zeros would draw less power than real data, and so run at a higher clock.
    generator = torch.Generator(device).manual_seed(0)
    a, b = torch.randn(2, size, size, dtype=torch.float32, device=device, generator=generator)
    if kind == "i8":
        return functools.partial(torch._int_mm, a.to(torch.int8), b.to(torch.int8).t())
    if kind.startswith("f8") and device.type == "cuda":
        one, narrow = a.new_ones([]), torch.float8_e4m3fn
        operands = a.to(narrow), b.to(narrow).t(), one, one
        return functools.partial(torch._scaled_mm, *operands, out_dtype=torch.bfloat16)
    dtype = _DTYPES["f32" if kind == "tf32" else kind]
    return functools.partial(_multiply, a.to(dtype), b.to(dtype), a.to(dtype, copy=True), kind)


def _multiply(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, kind: str) -> None:
    options = torch.backends.cuda.matmul
    before, options.fp32_precision = options.fp32_precision, "tf32" if kind == "tf32" else "ieee"
    try:
        torch.mm(a, b, out=out)
    finally:
        options.fp32_precision = before


def _name_of(device: torch.device) -> str:
    if device.type == "cuda":
        return device_name(device)
    threads = torch.get_num_threads()
    return f"{device_name(device)}, {threads} thread{'s' * (threads > 1)}"
