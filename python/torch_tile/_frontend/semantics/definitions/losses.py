"""The losses of `torch.nn.functional`. A mean or a sum covers the live lanes of the value."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..aten import bind
from . import lanes
from .lanes import floats, parameter, placed, positions, widen
from .table import defines


def _loss(function: Callable[..., Any]) -> Callable[..., Any]:
    """Defines PyTorch's function of this name, whose signature and defaults it takes.

    `function` names the parameters that it needs, and gets its first in float32 or wider. It gives
    each lane's loss, and beside it the weights if a mean divides by their sum.
    """
    original = getattr(F, function.__name__)
    signature, needed = inspect.signature(original), inspect.signature(function).parameters

    def reduced(*args: Any, **kwargs: Any) -> Tensor:
        given = {name: each.default for name, each in signature.parameters.items()}
        given |= bind(function.__name__, original, args, kwargs)
        first = next(iter(needed))
        for name in ("size_average", "reduce"):
            lanes.choice(name, given.get(name), None)
        reduction, dtype = given["reduction"], _promoted(given[first], list(given.values()))
        lanes.choice("reduction", reduction, "none", "mean", "sum", "batchmean")
        given[first] = floats(given[first], function.__name__)
        result = function(*(given.get(name) for name in needed))
        losses, weights = result if isinstance(result, tuple) else (result, None)
        if reduction == "batchmean" and losses.ndim:
            losses = losses.sum() / lanes.live_count(losses, 0, "batchmean")
        elif reduction == "mean":
            losses = losses.mean() if weights is None else losses.sum() / weights.sum()
        return (losses.sum() if reduction == "sum" else losses).to(dtype)

    defines(original)(reduced)
    return function


def _promoted(input: Tensor, arguments: list[Any]) -> torch.dtype:
    tensors = [x for x in arguments if lanes.is_tensor(x) and (x.ndim or not input.ndim)]
    dtypes = [x.dtype for x in tensors if x.is_floating_point()]
    return functools.reduce(torch.promote_types, dtypes, input.dtype)


def _weighted(losses: Tensor, weight: Any) -> Tensor:
    return losses if weight is None else losses * parameter(weight)


# ---- Regression ----


@_loss
def mse_loss(input: Tensor, target: Tensor, weight: Any) -> Any:
    return _weighted((input - target).square(), weight), parameter(weight)


@_loss
def l1_loss(input: Tensor, target: Tensor, weight: Any) -> Any:
    return _weighted((input - target).abs(), weight), parameter(weight)


@_loss
def smooth_l1_loss(input: Tensor, target: Tensor, beta: float) -> Tensor:
    gap = (input - target).abs()
    return torch.where(gap < beta, 0.5 * gap.square() / beta, gap - 0.5 * beta)


@_loss
def huber_loss(input: Tensor, target: Tensor, delta: float, weight: Any) -> Tensor:
    gap = (input - target).abs()
    losses = torch.where(gap < delta, 0.5 * gap.square(), delta * (gap - 0.5 * delta))
    return _weighted(losses, weight)


@_loss
def poisson_nll_loss(
    input: Tensor, target: Tensor, log_input: bool, full: bool, eps: float
) -> Tensor:
    count = widen(target)
    losses = input.exp() - count * input if log_input else input - count * (input + eps).log()
    stirling = count * count.log() - count + 0.5 * (math.tau * count).log()
    return losses + torch.where(count > 1, stirling, 0) if full else losses


@_loss
def gaussian_nll_loss(input: Tensor, target: Tensor, var: Any, full: bool, eps: float) -> Tensor:
    spread = placed(lanes.as_tensor(var, input.dtype), 0, input.ndim).clamp(min=eps)
    return 0.5 * (spread.log() + (input - target).square() / spread + full * math.log(math.tau))


# ---- Classification ----


def _class_loss(scores: Tensor, target: Tensor, weight: Any, ignored: int, smoothing: Any) -> Any:
    """`scores` are the logarithms of the classes' probabilities."""
    dim = min(scores.ndim - 1, 1)
    count = lanes.live_count(scores, dim, "A loss")
    weights = 1 if weight is None else placed(parameter(weight), dim, scores.ndim)
    losses = -scores * weights
    if target.is_floating_point():
        return (losses * (widen(target) * (1 - smoothing) + smoothing / count)).sum(dim)
    is_kept = target.long() != ignored
    lanes.check_index(torch.where(is_kept, target, 0), 0, count, dim, "the input of the loss")
    # A sum needs no other layout than the scores', as a gather would.
    is_hit = placed(positions(scores, dim), dim, scores.ndim) == target.unsqueeze(dim)
    own = torch.where(is_hit, losses, 0).sum(dim)
    if not isinstance(smoothing, int | float) or smoothing:
        own = own * (1 - smoothing) + losses.sum(dim) * smoothing / count
    shares = 1 if weight is None else torch.where(is_hit, weights, 0).sum(dim)
    return torch.where(is_kept, own, 0), is_kept * shares


@_loss
def nll_loss(input: Tensor, target: Tensor, weight: Any, ignore_index: int) -> Any:
    return _class_loss(input, target, weight, ignore_index, 0)


@_loss
def cross_entropy(
    input: Tensor, target: Tensor, weight: Any, ignore_index: int, label_smoothing: float
) -> Any:
    scores = input.log_softmax(min(input.ndim - 1, 1))
    return _class_loss(scores, target, weight, ignore_index, label_smoothing)


@_loss
def binary_cross_entropy(input: Tensor, target: Tensor, weight: Any) -> Tensor:
    yes, no = input.log().clamp(min=-100), (-input).log1p().clamp(min=-100)
    return _weighted((widen(target) - 1) * no - target * yes, weight)


@_loss
def binary_cross_entropy_with_logits(
    input: Tensor, target: Tensor, weight: Any, pos_weight: Any
) -> Tensor:
    share = 1 if pos_weight is None else (widen(parameter(pos_weight)) - 1) * target + 1
    return _weighted((1 - widen(target)) * input - share * F.logsigmoid(input), weight)


@_loss
def multilabel_soft_margin_loss(input: Tensor, target: Tensor, weight: Any) -> Tensor:
    return binary_cross_entropy_with_logits(input, target, weight, None).mean(-1)


@_loss
def kl_div(input: Tensor, target: Tensor, log_target: bool) -> Tensor:
    wide = widen(target)
    return wide.exp() * (wide - input) if log_target else wide.xlogy(wide) - wide * input


@_loss
def soft_margin_loss(input: Tensor, target: Tensor) -> Tensor:
    return -F.logsigmoid(input * target)


# ---- Margins ----


@_loss
def multi_margin_loss(input: Tensor, target: Tensor, p: int, margin: float, weight: Any) -> Tensor:
    index = target.unsqueeze(-1)
    is_hit = placed(positions(input, input.ndim - 1), input.ndim - 1, input.ndim) == index
    gaps = (margin - input.gather(-1, index) + input).relu().pow(p)
    losses = torch.where(is_hit, 0, gaps).mean(-1)
    return losses if weight is None else losses * weight[target]


@_loss
def margin_ranking_loss(input1: Tensor, input2: Tensor, target: Tensor, margin: float) -> Tensor:
    return (margin - target * (input1 - input2)).relu()


@_loss
def hinge_embedding_loss(input: Tensor, target: Tensor, margin: float) -> Tensor:
    return torch.where(target != 1, (margin - input).relu(), 0) + torch.where(
        target != -1, input, 0
    )


@_loss
def cosine_embedding_loss(input1: Tensor, input2: Tensor, target: Tensor, margin: float) -> Tensor:
    sizes = [widen(x).square().sum(-1) + 1e-12 for x in (input1, input2)]
    cosine = (input1 * input2).sum(-1) / (sizes[0] * sizes[1]).sqrt()
    return torch.where(
        target == 1, 1 - cosine, torch.where(target == -1, (cosine - margin).relu(), 0)
    )


@_loss
def triplet_margin_with_distance_loss(
    anchor: Tensor, positive: Any, negative: Any, distance_function: Any, margin: float, swap: bool
) -> Tensor:
    distance = distance_function or F.pairwise_distance
    far = distance(anchor, negative)
    far = far.minimum(distance(positive, negative)) if swap else far
    return (margin + distance(anchor, positive) - far).relu()


@_loss
def triplet_margin_loss(
    anchor: Tensor, positive: Any, negative: Any, margin: float, p: float, eps: float, swap: bool
) -> Tensor:
    distance = functools.partial(F.pairwise_distance, p=p, eps=eps)
    return triplet_margin_with_distance_loss(anchor, positive, negative, distance, margin, swap)
