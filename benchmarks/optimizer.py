"""An AdamW step over a model's parameters, beside PyTorch's fused and foreach optimizers."""

import argparse
import time
from collections.abc import Callable, Sequence

import torch

from examples.adamw import AdamW, adamw_step

Shapes = list[tuple[int, ...]]


def gpt2(layers: int = 12, width: int = 768, words: int = 50257) -> Shapes:
    norm: Shapes = [(width,), (width,)]
    linears = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    layer = [*norm, *norm, *linears, *((columns,) for _, columns in linears)]
    return [(words, width), (1024, width), *layer * layers, *norm]


def llama(layers: int = 16, width: int = 2048, words: int = 128256) -> Shapes:
    attention = [(width, width), (width // 4, width), (width // 4, width), (width, width)]
    mlp = [(4 * width, width), (4 * width, width), (width, 4 * width)]
    layer: Shapes = [(width,), (width,), *attention, *mlp]
    return [(words, width), *layer * layers, (width,)]


MODELS: dict[str, Callable[[], Shapes]] = {
    "gpt2": gpt2,
    "llama-1b": llama,
    "1000-small": lambda: [(100 + 7 * i,) for i in range(1000)],
}
OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "torch-tile": AdamW,
    "fused": lambda params: torch.optim.AdamW(params, fused=True),
    "foreach": lambda params: torch.optim.AdamW(params, foreach=True),
}


def seconds_for(step: Callable[[], object], device: str, steps: int = 1) -> float:
    """By the clock, so that the host's time counts wherever the device must wait for it."""
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(steps):
        step()
    wait()
    return (time.perf_counter() - start) / steps


def measure(
    shapes: Shapes, names: Sequence[str], device: str, dtype: torch.dtype, rounds: int
) -> dict[str, tuple[float, float]]:
    """For each optimizer: the seconds of its first step, and the least of its later ones."""
    params = [torch.randn(shape, device=device, dtype=dtype) for shape in shapes]
    start = [p.clone() for p in params[-20:]]
    for p in params:
        p.grad = torch.randn_like(p)
    steps, first, results = {}, {}, []
    for name in names:
        steps[name] = OPTIMIZERS[name](params).step
        torch._foreach_copy_(params[-20:], start)
        first[name] = seconds_for(steps[name], device)
        results.append([p.clone() for p in params[-20:]])
        torch.testing.assert_close(
            results[-1], results[0], rtol=2 * torch.finfo(dtype).eps, atol=1e-5
        )
    times: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds):
        for name in names[:: -1 if turn % 2 else 1]:
            times[name].append(seconds_for(steps[name], device, 10 if device == "cuda" else 1))
    return {name: (first[name], min(times[name])) for name in names}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"some of {', '.join(MODELS)}; default: all")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
    parser.add_argument("--peers", default="fused,foreach")
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args(arguments)
    names, dtype = ["torch-tile", *options.peers.split(",")], getattr(torch, options.dtype)
    if unknown := (set(options.models) - set(MODELS)) | (set(names) - set(OPTIMIZERS)):
        parser.error(f"there is no {min(unknown)}")
    adamw_step.settings.fallback = "error"
    for model in options.models or MODELS:
        shapes = MODELS[model]()
        found = measure(shapes, names, options.device, dtype, options.rounds)
        times = ", ".join(f"{name} {least * 1e3:.2f} ms" for name, (_, least) in found.items())
        first = found["torch-tile"][0]
        print(f"{model}, {len(shapes)} tensors: {times}; our first step {first:.2f} s", flush=True)


if __name__ == "__main__":
    main()
