"""Random numbers that follow from `torch.rand_like` and `torch.randn_like`."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from . import lanes
from .lanes import floats, placed, positions
from .table import defines


def _uniform(like: Tensor) -> Tensor:
    return torch.rand_like(like, dtype=torch.promote_types(like.dtype, torch.float32))


@defines(Tensor.uniform_)
def uniform(input: Tensor, low: Any = 0, to: Any = 1) -> Tensor:
    return low + torch.rand_like(input) * (to - low)


@defines(Tensor.normal_)
def normal(input: Tensor, mean: Any = 0, std: Any = 1) -> Tensor:
    return (mean + torch.randn_like(floats(input, "normal_")) * std).to(input.dtype)


@defines(torch.normal)
def normal_around(mean: Any, std: Any = 1.0) -> Tensor:
    return normal(mean + std, mean, std)


@defines(Tensor.log_normal_)
def log_normal(input: Tensor, mean: Any = 1, std: Any = 2) -> Tensor:
    return normal(floats(input, "log_normal_"), mean, std).exp().to(input.dtype)


@defines(Tensor.exponential_)
def exponential(input: Tensor, lambd: Any = 1) -> Tensor:
    # Never 0, as samplers divide by it.
    return (-(-_uniform(input).clamp(min=2.0**-25)).log1p() / lambd).to(input.dtype)


@defines(Tensor.cauchy_)
def cauchy(input: Tensor, median: Any = 0, sigma: Any = 1) -> Tensor:
    return (median + sigma * (torch.pi * (_uniform(input) - 0.5)).tan()).to(input.dtype)


@defines(Tensor.geometric_)
def geometric(input: Tensor, p: Any) -> Tensor:
    rate = -(-lanes.as_tensor(p, torch.float32)).log1p()
    return exponential(input.float(), rate).ceil().to(input.dtype)


@defines(Tensor.random_)
def random(input: Tensor, low: int, to: int | None = None) -> Tensor:
    return torch.randint_like(input, *((low,) if to is None else (low, to)))


@defines("bernoulli")
def bernoulli(input: Tensor, p: Any = None) -> Tensor:
    return (_uniform(input) < (input if p is None else p)).to(input.dtype)


defines(Tensor.bernoulli_)(lambda input, p=0.5: bernoulli(input, p))


@defines("multinomial")
def multinomial(input: Tensor, num_samples: int, replacement: bool = False) -> Tensor:
    """The lanes whose exponential clocks ring first."""
    weights = floats(input, "multinomial")
    if not replacement:
        return (weights / exponential(weights)).topk(num_samples).indices
    copies = weights.unsqueeze(-2).expand([*[-1] * (input.ndim - 1), num_samples, -1])
    return (copies / exponential(copies)).argmax(-1)


def _dropped(x: Tensor, draws: Tensor, p: Any, training: bool) -> Tensor:
    if not training or (isinstance(p, int | float) and p == 0):
        return x
    scale = 1 / lanes.as_tensor(1 - p, torch.promote_types(x.dtype, torch.float32))
    return (floats(x, "dropout") * torch.where(_uniform(draws) >= p, scale, 0)).to(x.dtype)


@defines(F.dropout, gives_view=True)
def dropout(input: Tensor, p: Any = 0.5, training: bool = True) -> Tensor:
    return _dropped(input, input, p, training)


defines(torch.dropout, gives_view=True)(lambda input, p, train: dropout(input, p, train))


def _channel_dropout(rank: int) -> Any:
    def dropout(input: Tensor, p: Any = 0.5, training: bool = True) -> Tensor:
        # `dropout2d` takes a tensor of rank 3 for a batch too.
        channels = input.ndim - rank if rank != 2 else 2
        draws = input.sum(list(range(channels, input.ndim)), keepdim=True)
        return _dropped(input, draws if channels < input.ndim else input, p, training)

    return dropout


for _rank in (1, 2, 3):
    defines(getattr(F, f"dropout{_rank}d"), gives_view=True)(_channel_dropout(_rank))


def _alpha_dropped(x: Tensor, draws: Tensor, p: float, training: bool) -> Tensor:
    """A dropped lane takes SELU's least value. Then the mean and variance are put back."""
    if not training or p == 0:
        return x
    least = -1.7580993408473766
    gain = 0 if p == 1 else ((1 + least * least * p) * (1 - p)) ** -0.5
    kept = torch.where(_uniform(draws) >= p, floats(x, "alpha_dropout"), least)
    return (gain * (kept - least * p)).to(x.dtype)


@defines(F.alpha_dropout, gives_view=True)
def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False) -> Tensor:
    return _alpha_dropped(input, input, p, training)


@defines(F.feature_alpha_dropout, gives_view=True)
def feature_alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False) -> Tensor:
    draws = input.sum(list(range(2, input.ndim)), keepdim=True) if input.ndim > 2 else input
    return _alpha_dropped(input, draws, p, training)


@defines(F.rrelu, "rrelu")
def rrelu(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False
) -> Tensor:
    slope = uniform(input, lower, upper) if training else (lower + upper) / 2
    return torch.where(input > 0, input, input * slope)


@defines(F.gumbel_softmax)
def gumbel_softmax(
    logits: Tensor, tau: Any = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    wide, dim = floats(logits, "gumbel_softmax"), lanes.wrap(dim, logits.ndim)
    scores = (wide - exponential(wide).log()) / tau
    own = placed(positions(logits, dim), dim, logits.ndim)
    return (own == scores.argmax(dim, True) if hard else scores.softmax(dim)).to(logits.dtype)
