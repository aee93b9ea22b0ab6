"""The forward and backward pass of a Llama layer with random weights. No optimizer runs."""

import functools
import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from examples.decoder_layer import LLAMA_3_8B, SMALL, Eager, Sizes, decoder_layer, make_inputs

SIZES = {"cuda": LLAMA_3_8B, "cpu": SMALL}

Step = Callable[[], Sequence[Tensor]]


def make_steps(sizes: Sizes, device: str, dtype: torch.dtype) -> dict[str, Step]:
    """Each gives the layer's result, and the gradients of its input and of its weights."""
    x, weights = make_inputs(sizes, device, dtype)
    grad = torch.randn_like(x)
    learning = [x, *(weight for name, weight in weights.items() if name not in ("cos", "sin"))]
    for tensor in learning:
        tensor.requires_grad_()

    def step(layer: Callable[..., Tensor]) -> list[Tensor]:
        out = layer(x, weights)
        return [out.detach(), *torch.autograd.grad(out, learning, grad)]

    def eager(x: Tensor, weights: dict[str, Tensor]) -> Tensor:
        return decoder_layer(Eager, x, weights)

    layers: dict[str, Callable[..., Tensor]] = {
        "torch-tile": functools.partial(decoder_layer, torch.ops.tile),
        "eager": eager,
        "torch.compile": torch.compile(eager, fullgraph=True, dynamic=False),
    }
    return {name: functools.partial(step, layer) for name, layer in layers.items()}


def peak_bytes(step: Callable[[], object], device: str) -> int:
    """The most that the step holds at once, beyond what was there before it."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step()
    assert profile.kineto_results is not None
    changes = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    changes.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate((event.nbytes() for event in changes), initial=0))
