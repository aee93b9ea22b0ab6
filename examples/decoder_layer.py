"""A Llama-style decoder layer through `torch.ops.tile`, checked and timed against eager PyTorch."""

import argparse
import functools
import statistics
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_tile as tt
import torch_tile.ops  # Registers torch.ops.tile.


@dataclass(frozen=True)
class Sizes:
    tokens: int
    heads: int
    key_heads: int
    head_dim: int
    hidden: int


LLAMA_3_8B = Sizes(tokens=4096, heads=32, key_heads=8, head_dim=128, hidden=14336)
SMALL = Sizes(tokens=512, heads=8, key_heads=2, head_dim=64, hidden=1792)
TINY = Sizes(tokens=40, heads=4, key_heads=2, head_dim=32, hidden=192)


class Eager:
    """The same operators in plain PyTorch."""

    add = staticmethod(torch.add)
    linear = staticmethod(F.linear)

    @staticmethod
    def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
        return F.rms_norm(x, weight.shape, weight, eps=1e-6)

    @staticmethod
    def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        low, high = x.chunk(2, dim=-1)
        return x * cos + torch.cat([-high, low], dim=-1) * sin

    @staticmethod
    def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)

    @staticmethod
    def swiglu(gate: Tensor, up: Tensor) -> Tensor:
        return F.silu(gate) * up


def decoder_layer(ops: Any, x: Tensor, weights: dict[str, Tensor]) -> Tensor:
    cos, sin = weights["cos"], weights["sin"]
    normed = ops.rms_norm(x, weights["attention_norm"])
    q, k, v = (
        ops.linear(normed, weights[name]).unflatten(-1, (-1, cos.size(1))).transpose(1, 2)
        for name in ("q", "k", "v")
    )
    mixed = ops.attention(ops.rope(q, cos, sin), ops.rope(k, cos, sin), v, causal=True)
    x = ops.add(x, ops.linear(mixed.transpose(1, 2).flatten(2), weights["out"]))

    normed = ops.rms_norm(x, weights["mlp_norm"])
    hidden = ops.swiglu(ops.linear(normed, weights["gate"]), ops.linear(normed, weights["up"]))
    return ops.add(x, ops.linear(hidden, weights["down"]))


def make_inputs(sizes: Sizes, device: str, dtype: torch.dtype) -> tuple[Tensor, dict[str, Tensor]]:
    generator = torch.Generator(device).manual_seed(0)
    noise = functools.partial(torch.randn, generator=generator, device=device)
    width, key_width = sizes.heads * sizes.head_dim, sizes.key_heads * sizes.head_dim
    matrices = {
        "q": (width, width),
        "k": (key_width, width),
        "v": (key_width, width),
        "out": (width, width),
        "gate": (sizes.hidden, width),
        "up": (sizes.hidden, width),
        "down": (width, sizes.hidden),
    }
    weights = {name: noise(shape) * shape[1] ** -0.5 for name, shape in matrices.items()}
    weights |= {name: 1 + noise(width) / 10 for name in ("attention_norm", "mlp_norm")}
    frequencies = 500_000.0 ** -(torch.arange(0, sizes.head_dim, 2, device=device) / sizes.head_dim)
    angles = torch.outer(torch.arange(sizes.tokens, device=device), frequencies).repeat(1, 2)
    weights |= {"cos": angles.cos(), "sin": angles.sin()}
    x = noise(1, sizes.tokens, width).to(dtype)
    return x, {name: weight.to(dtype) for name, weight in weights.items()}


def worst_token_error(got: Tensor, want: Tensor) -> float:
    difference = (got.float() - want.float()).norm(dim=-1)
    return float((difference / want.float().norm(dim=-1)).max())


def seconds(function: Callable[[], Tensor], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        result = function()
    if result.is_cuda:
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


def backend_name(device: str) -> str:
    settings = tt.Settings()  # As the TILE_* variables give them.
    return "ref-eager" if settings.ref_mode is tt.RefMode.EAGER else settings.backend or device


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"])
    parser.add_argument("--tiny", action="store_true", help="sizes that suit the simulator")
    options = parser.parse_args()
    device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    sizes, dtype = (LLAMA_3_8B, torch.bfloat16) if device == "cuda" else (SMALL, torch.float32)
    sizes = TINY if options.tiny else sizes

    # With no fallback to PyTorch, the backend that was asked for is the one that runs.
    warnings.simplefilter("error", tt.exc.EagerFallback)
    x, weights = make_inputs(sizes, device, dtype)
    ours = functools.partial(decoder_layer, torch.ops.tile, x, weights)
    eager = functools.partial(decoder_layer, Eager, x, weights)
    print(f"Decoder layer, {dtype}, {sizes}")
    print(f"First call, which compiles: {seconds(ours, 1):.1f} s")
    print(f"Backend: {backend_name(device)}")

    error = worst_token_error(ours(), eager())
    print(f"Largest relative difference of a token from eager PyTorch: {error:.1e}")
    if not error < (3e-2 if dtype == torch.bfloat16 else 1e-4):
        raise SystemExit("The results differ.")

    # In turn, so that a drifting clock affects both alike.
    calls = 5 if device == "cuda" else 1
    rounds = [(seconds(ours, calls), seconds(eager, calls)) for _ in range(5)]
    our_time, eager_time = map(statistics.median, zip(*rounds, strict=True))
    print(f"torch-tile     {our_time * 1e3:8.2f} ms")
    print(f"eager PyTorch  {eager_time * 1e3:8.2f} ms  ({eager_time / our_time:.2f} times ours)")


if __name__ == "__main__":
    main()
