"""Functions that reorder, repeat, cut or join lanes. Along a tile, they see only the live ones."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .... import exc
from .... import language as hl
from . import lanes
from .lanes import Dims, is_run_time, is_tensor, listed, placed, positions, take, wrap
from .table import defines
from .views import Step, view


def at(dim: int, rank: int, entry: Any) -> tuple[Any, ...]:
    """The subscript that has `entry` at one dimension."""
    return (slice(None),) * wrap(dim, rank) + (entry,)


# ---- Reordering ----


def _reordered(x: Tensor, dim: int, op: str, source: Callable[[Tensor, int], Tensor]) -> Tensor:
    """`source` gives where each lane comes from, of so many live ones."""
    if x.ndim == 0:
        return x.clone()
    dim = wrap(dim, x.ndim)
    own, count = positions(x, dim), lanes.live_count(x, dim, op)
    moved = source(own, count)
    return take(x, dim, torch.where(own < count, moved, own) if is_run_time(count) else moved)


@defines("flip")
def flip(input: Tensor, *given: Any, dims: Dims = ()) -> Tensor:
    for dim in listed(*given or [dims]):
        input = _reordered(input, dim, "flip", lambda own, count: count - 1 - own)
    return input


defines("fliplr")(lambda input: flip(input, 1))
defines("flipud")(lambda input: flip(input, 0))


def _rolled(shift: Any, own: Tensor, count: int) -> Tensor:
    shifted = own - shift % lanes.larger(count, 1)
    return torch.where(shifted < 0, shifted + count, shifted)


@defines("roll")
def roll(input: Tensor, shifts: Any, dims: Dims = None) -> Tensor:
    if dims is None or listed(dims) == []:
        return roll(input.flatten(), shifts, 0).reshape_as(input)
    if len(listed(shifts)) != len(listed(dims)):
        raise exc.InvalidAPIUsage("roll needs one shift for each of its dims.")
    for shift, dim in zip(listed(shifts), listed(dims), strict=True):
        input = _reordered(input, dim, "roll", functools.partial(_rolled, shift))
    return input


@defines("rot90")
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    for _ in range(k % 4):
        input = flip(input, dims[1]).transpose(dims[0], dims[1])
    return input


# ---- Repeating ----


def _repeated(x: Tensor, dim: int, times: Any, *, interleaves: bool) -> Tensor:
    if lanes.is_unit(times):
        return x
    sizes = [-1] * x.ndim
    if lanes.is_unit(x.size(dim)):
        return x.expand([*sizes[:dim], times, *sizes[dim + 1 :]])
    new = dim + interleaves
    return x.unsqueeze(new).expand([*sizes[:new], times, *sizes[new:]]).flatten(dim, dim + 1)


@defines(Tensor.repeat, torch.ops.aten.repeat)
def repeat(input: Tensor, *given: Any, repeats: Sequence[int] = ()) -> Tensor:
    counts = listed(*given or [repeats])
    if len(counts) < input.ndim:
        raise exc.RankMismatch(f"repeat needs a count for each of the {input.ndim} dimensions.")
    input = input[(None,) * (len(counts) - input.ndim)]
    for dim, times in enumerate(counts):
        input = _repeated(input, dim, times, interleaves=False)
    return input


@defines("tile")
def tile(input: Tensor, *given: Any, dims: Sequence[int] = ()) -> Tensor:
    counts = listed(*given or [dims])
    return repeat(input, [1] * (input.ndim - len(counts)) + counts)


@defines("repeat_interleave")
def repeat_interleave(
    input: Tensor, repeats: Any, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    input, dim = (input.flatten(), 0) if dim is None else (input, wrap(dim, input.ndim))
    if not is_tensor(repeats):
        return _repeated(input, dim, repeats, interleaves=True)
    if output_size is None:
        raise exc.DataDependentOutputShapeNotSupported(
            "With a tensor of repeats, repeat_interleave needs a constant output_size."
        )
    counts = repeats.expand_as(positions(input, dim))
    hl.device_assert(counts.sum() == output_size, "The repeats do not add up to output_size.")
    return take(input, dim, (counts.cumsum(0)[None, :] <= hl.arange(output_size)[:, None]).sum(1))


@defines("kron")
def kron(input: Tensor, other: Tensor) -> Tensor:
    rank = max(input.ndim, other.ndim)
    left, right = (x[(None,) * (rank - x.ndim)] for x in (input, other))
    product = left[(slice(None), None) * rank] * right[(None, slice(None)) * rank]
    for dim in range(rank):
        product = product.flatten(dim, dim + 1)
    return product


# ---- Choosing ----


@defines("select", gives_view=True)
def select(input: Tensor, dim: int, index: Any) -> Tensor:
    return input[at(dim, input.ndim, index)]


@defines("narrow", gives_view=True)
def narrow(input: Tensor, dim: int, start: Any, length: int) -> Tensor:
    count = lanes.live_count(input, wrap(dim, input.ndim), "narrow")
    start = start.item() if is_tensor(start) else start
    first = start + count * (start < 0)
    fits = (first >= 0) & (first + length <= count)
    message = "The lanes that narrow takes do not lie in its dimension."
    if is_run_time(start) or is_run_time(count):
        hl.device_assert(fits, message)
    elif not fits:
        raise exc.ShapeMismatch(message)
    return input[at(dim, input.ndim, slice(first, first + length))]


defines("narrow_copy")(lambda input, dim, start, length: narrow(input, dim, start, length))


@defines("index_select")
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    return input[at(dim, input.ndim, index if index.ndim else index[None])]


@defines(F.embedding)
def embedding(
    input: Tensor, weight: Tensor, padding_idx: Any = None, max_norm: Any = None, *_: Any, **__: Any
) -> Tensor:
    lanes.choice("max_norm", max_norm, None)
    return weight[input]


@defines(F.embedding_bag)
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: None = None,
    *,
    mode: str = "mean",
    per_sample_weights: Tensor | None = None,
    padding_idx: int | None = None,
    **others: Any,
) -> Tensor:
    """Each row of `input` is a bag."""
    lanes.choice("offsets", offsets, None)
    lanes.choice("max_norm", others.get("max_norm"), None)
    lanes.choice("mode", mode, "sum", "mean", "max")
    rows = lanes.widen(weight[input])
    skipped = -1 if padding_idx is None else padding_idx % weight.size(0)
    is_kept = (input != skipped)[..., None]
    if mode == "max":
        largest = torch.where(is_kept, rows, -torch.inf).amax(-2)
        return torch.where(is_kept.any(-2), largest, 0).to(weight.dtype)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights[..., None]
    total = torch.where(is_kept, rows, 0).sum(-2)
    return (total if mode == "sum" else total / is_kept.sum(-2).clamp(min=1)).to(weight.dtype)


defines("masked_select", gives_view=True)(lambda input, mask: input[mask.expand_as(input)])
defines("take")(lambda input, index: input.flatten()[index])


@defines("take_along_dim")
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return input.flatten()[indices.flatten()]
    dim = wrap(dim, input.ndim)

    def spread(x: Tensor, other: Tensor) -> Tensor:
        sizes = enumerate(zip(x.shape, other.shape, strict=True))
        return x.expand([b if lanes.is_unit(a) and i != dim else -1 for i, (a, b) in sizes])

    return spread(input, indices).gather(dim, spread(indices, input))


@defines(Tensor.unfold, torch.ops.aten.unfold, gives_view=True)
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    dim = wrap(dimension, input.ndim)
    if size > (count := lanes.length(input, dim, "unfold")):
        raise exc.ShapeMismatch(f"A window of {size} does not fit a dimension of size {count}.")
    own = lanes.steps((count - size) // step + 1)[:, None] * step + lanes.steps(size)[None, :]
    return view(input, Step(lambda x: take(x, dim, own).movedim(dim + 1, -1)))


@defines("diff")
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None
) -> Tensor:
    if prepend is not None or append is not None:
        input = torch.cat([x for x in (prepend, input, append) if x is not None], dim)
    for _ in range(n):
        later, earlier = (input[at(dim, input.ndim, x)] for x in (slice(1, None), slice(-1)))
        input = later != earlier if input.dtype is torch.bool else later - earlier
    return input


# ---- Diagonals ----


def diagonal_indices(x: Tensor, offset: int, op: str) -> tuple[Tensor, Tensor]:
    """In the last two dimensions."""
    if offset == 0 and lanes.is_same_axis(x, x.ndim - 2, x.ndim - 1):
        return positions(x, x.ndim - 2), positions(x, x.ndim - 2)
    rows, columns = (lanes.length(x, dim, op) for dim in (x.ndim - 2, x.ndim - 1))
    steps = lanes.steps(max(min(rows + min(offset, 0), columns - max(offset, 0)), 0))
    return steps + max(-offset, 0), steps + max(offset, 0)


@defines("diagonal", gives_view=True)
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    def get(x: Tensor) -> Tensor:
        moved = x.movedim((dim1, dim2), (-2, -1))
        return take(moved, x.ndim - 2, *diagonal_indices(moved, offset, "diagonal"))

    return view(input, Step(get, lambda x, value: x.diagonal_scatter(value, offset, dim1, dim2)))


@defines(torch.linalg.diagonal, gives_view=True)
def last_diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return diagonal(A, offset, dim1, dim2)


@defines("diag_embed")
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    if offset:
        input = F.pad(input, (max(offset, 0), max(-offset, 0)))
    own = positions(input, input.ndim - 1)
    is_hit = own[:, None] + offset == own[None, :]
    matrix = torch.where(is_hit, input.unsqueeze(-2), lanes.as_tensor(0, input.dtype))
    return matrix.movedim((-2, -1), (dim1, dim2))


@defines("diag")
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal)


defines("diagflat")(lambda input, offset=0: diag_embed(input.flatten(), offset))
defines("trace")(lambda input: diagonal(input).sum())
defines("adjoint", gives_view=True)(lambda input: input.mT)


# ---- Cutting and joining ----


@defines("tensor_split", gives_view=True)
def tensor_split(input: Tensor, indices_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    count, ends = lanes.length(input, wrap(dim, input.ndim), "tensor_split"), indices_or_sections
    if not isinstance(ends, list | tuple):
        ends = [i * (count // ends) + min(i, count % ends) for i in range(1, ends)]
    bounds = itertools.pairwise([0, *ends, count])
    return tuple(input[at(dim, input.ndim, slice(*pair))] for pair in bounds)


defines("hsplit", gives_view=True)(
    lambda input, sections: tensor_split(input, sections, min(input.ndim - 1, 1))
)
defines("vsplit", gives_view=True)(lambda input, sections: tensor_split(input, sections, 0))
defines("dsplit", gives_view=True)(lambda input, sections: tensor_split(input, sections, 2))
defines("split_with_sizes", gives_view=True)(
    lambda input, split_sizes, dim=0: input.split(split_sizes, dim)
)


def _at_least(rank: int, x: Tensor) -> Tensor:
    if rank == 3 and x.ndim in (1, 2):
        x = x[..., None]
    return x[(None,) * max(rank - x.ndim, 0)]


def _all_at_least(rank: int, *tensors: Any) -> Any:
    results = tuple(_at_least(rank, x) for x in listed(*tensors))
    return results[0] if len(tensors) == 1 and is_tensor(tensors[0]) else results


for _rank in (1, 2, 3):
    defines(f"atleast_{_rank}d", gives_view=True)(functools.partial(_all_at_least, _rank))
defines("vstack row_stack")(lambda tensors: torch.cat(_all_at_least(2, tensors), 0))
defines("dstack")(lambda tensors: torch.cat(_all_at_least(3, tensors), 2))


@defines("hstack")
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat(_all_at_least(1, tensors), int(tensors[0].ndim > 1))


@defines("column_stack")
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([x if x.ndim > 1 else _at_least(1, x)[:, None] for x in tensors], 1)


@defines(torch.meshgrid, gives_view=True)
def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    lanes.choice("indexing", indexing, "ij", "xy", None)
    vectors = _all_at_least(1, listed(*tensors))
    dims = list(range(len(vectors)))
    if indexing == "xy":
        dims[:2] = dims[:2][::-1]
    return torch.broadcast_tensors(*map(placed, vectors, dims, [len(dims)] * len(dims)))


@defines("sum_to_size", gives_view=True)
def sum_to_size(input: Tensor, *size: Any) -> Tensor:
    sizes = listed(*size)
    added = input.ndim - len(sizes)
    dims = [*range(added), *(added + i for i, n in enumerate(sizes) if lanes.is_unit(n))]
    total = input.sum(dims, keepdim=True).squeeze(list(range(added))) if dims else input
    return total.expand(sizes)


# ---- Images ----


@defines(F.pad, torch.ops.aten.pad)
def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: Any = None) -> Tensor:
    lanes.choice("mode", mode, "constant", "reflect", "replicate", "circular")
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise exc.InvalidAPIUsage("pad takes two amounts for each of the last dimensions.")
    for i, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True)):
        if before or after:
            input = _padded(input, input.ndim - 1 - i, int(before), int(after), mode, value)
    return input


def _padded(x: Tensor, dim: int, before: int, after: int, mode: str, fill: Any) -> Tensor:
    count = lanes.length(x, dim, "pad")
    most = {"reflect": count - 1, "circular": count}.get(mode, math.inf)
    if max(before, after) > most or count + before + after < 0:
        raise exc.ShapeMismatch(f"A dimension of size {count} is too short for this pad.")
    own, last = lanes.steps(count + before + after) - before, count - 1
    if mode == "constant":
        is_inside = placed((own >= 0) & (own <= last), dim, x.ndim)
        filling = lanes.as_tensor(0 if fill is None else fill, x.dtype)
        return torch.where(is_inside, take(x, dim, own), filling)
    if mode == "reflect":
        return take(x, dim, last - (last - own.abs()).abs())
    if mode == "circular":  # It wraps around what a negative pad leaves.
        first = max(-before, 0)
        return take(x, dim, first + (own - first) % (count - first + min(after, 0)))
    return take(x, dim, own.clamp(0, last))


@defines(F.pixel_shuffle)
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    parts = input.unflatten(-3, (-1, upscale_factor, upscale_factor))
    return parts.movedim((-4, -3), (-3, -1)).flatten(-4, -3).flatten(-2)


@defines(F.pixel_unshuffle)
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    parts = input.unflatten(-1, (-1, downscale_factor)).unflatten(-3, (-1, downscale_factor))
    return parts.movedim((-3, -1), (-4, -3)).flatten(-5, -3)


@defines(F.channel_shuffle, F.native_channel_shuffle)
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    return input.unflatten(1, (groups, -1)).transpose(1, 2).flatten(1, 2)


# ---- New values ----


@defines(F.one_hot)
def one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    if not is_run_time(num_classes) and num_classes < 0:
        raise exc.DataDependentOutputShapeNotSupported("In device code one_hot needs num_classes.")
    lanes.check_index(input, 0, num_classes, input.ndim, "the result of one_hot")
    return (input[..., None] == placed(hl.arange(num_classes), input.ndim, input.ndim + 1)).long()


@defines(torch.eye)
def eye(n: int, m: int | None = None, *, dtype: Any = None, device: Any = None) -> Tensor:
    is_hit = hl.arange(n)[:, None] == hl.arange(n if m is None else m)[None, :]
    return is_hit.to(dtype or torch.float32)


@defines(torch.linspace)
def linspace(start: Any, end: Any, steps: int, *, dtype: Any = None, device: Any = None) -> Tensor:
    own = hl.arange(steps).to(torch.promote_types(dtype or torch.float32, torch.float32))
    step = (end - start) / lanes.larger(steps - 1, 1)
    is_early = own < lanes.larger(steps // 2, 1)  # Each half counts from its own end.
    points = torch.where(is_early, start + own * step, end - (steps - 1 - own) * step)
    return points.to(dtype or torch.float32)


@defines(torch.logspace)
def logspace(start: Any, end: Any, steps: int, base: float = 10.0, **options: Any) -> Tensor:
    points = linspace(start, end, steps, dtype=torch.float64)
    return (points * math.log(base)).exp().to(options.get("dtype") or torch.float32)
