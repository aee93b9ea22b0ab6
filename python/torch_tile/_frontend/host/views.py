"""Rules for views. A view is only arithmetic on sizes, strides and an offset."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..symbolic.expressions import Untraceable
from ..symbolic.scalar import HostScalar, Int, hint_of, maximum, same_value
from ..symbolic.values import RULES, HostTensor, Size, rule

Dimension = tuple[Any, Any]  # A size and its stride.


def require(condition: Any) -> None:
    """Guards what PyTorch would check."""
    if not condition:
        raise Untraceable("PyTorch refuses these arguments")


def wrap_dim(dim: Int, rank: int) -> int:
    dim, rank = operator.index(dim), max(rank, 1)
    require(-rank <= dim < rank)
    return dim % rank


def as_sizes(arguments: Sequence[Any]) -> list[Any]:
    """From `f(2, 3)` or `f([2, 3])`."""
    is_nested = len(arguments) == 1 and isinstance(arguments[0], list | tuple)
    sizes = list(arguments[0] if is_nested else arguments)
    require(all(type(hint_of(size)) is int for size in sizes))
    return sizes


def contiguous_strides(sizes: Sequence[Int]) -> list[Any]:
    return [math.prod(maximum(size, 1) for size in sizes[i + 1 :]) for i in range(len(sizes))]


def _dimensions(x: HostTensor) -> list[Dimension]:
    return list(zip(x.shape, x.stride(), strict=True))


def _with_dimensions(x: HostTensor, dimensions: Sequence[Dimension], skip: Int = 0) -> HostTensor:
    return x.viewed([size for size, _ in dimensions], [step for _, step in dimensions], skip)


@rule()
def is_contiguous(x: HostTensor) -> bool:
    holds, expected = True, 1
    for size, stride in reversed(_dimensions(x)):
        holds = holds & ((size == 1) | (stride == expected))
        expected = expected * size
    return bool(holds | (expected == 0))


def _is_identical(a: Int, b: Int) -> bool:
    return (a == b) is True


def _regroup(old: list[Dimension], sizes: list[Any], decide: Callable[[Any], Any]) -> Any:
    """Strides that walk `old` in the shape `sizes`, or None. It guards all that success needs."""
    strides: list[Any] = []
    old, sizes = old or [(1, 1)], list(sizes)
    run_size, run_stride = 1, old[-1][1]
    for index in reversed(range(len(old))):
        run_size = run_size * old[index][0]
        if index > 0 and same_value(old[index - 1][1], run_size * run_stride):
            continue
        taken = 1
        while sizes and (index == 0 or decide(taken < run_size)):
            strides.insert(0, taken * run_stride)
            taken = taken * sizes.pop()
        if not same_value(taken, run_size):
            return None
        run_size, run_stride = 1, old[index - 1][1]
    return strides


def _view_strides(x: HostTensor, sizes: list[Any]) -> list[Any] | None:
    """Sizes 0 and 1 are told apart only when the view does not exist without that."""
    old, new = _dimensions(x), list(sizes)
    before: list[Any] = []
    after: list[Any] = []
    while old and new and _is_identical(old[-1][0], new[-1]):
        after.insert(0, old.pop()[1])
        new.pop()
    while old and new and _is_identical(old[0][0], new[0]):
        before.append(old.pop(0)[1])
        new.pop(0)
    old = [each for each in old if not _is_identical(each[0], 1)]
    strides = _regroup(old, new, hint_of)
    if strides is None and x.numel() == 0:
        return contiguous_strides(sizes)
    if strides is None:
        strides = _regroup([each for each in old if each[0] != 1], new, bool)
    return None if strides is None else [*before, *strides, *after]


def _infer_sizes(x: HostTensor, arguments: Sequence[Any]) -> list[Any]:
    sizes = as_sizes(arguments)
    open_dims = [dim for dim, size in enumerate(sizes) if size < 0]
    if open_dims:
        (dim,) = open_dims
        require(sizes[dim] == -1)
        sizes[dim] = x.numel() // math.prod(sizes[:dim] + sizes[dim + 1 :])
    require(math.prod(sizes) == x.numel())
    return sizes


@rule()
def view(x: HostTensor, *shape: Any) -> HostTensor:
    if len(shape) == 1 and isinstance(shape[0], torch.dtype):
        require(shape[0].itemsize == x.dtype.itemsize)
        return HostTensor(x.buffer, shape[0], x.shape, x.stride(), x.offset, x.name)
    sizes = _infer_sizes(x, shape)
    strides = _view_strides(x, sizes)
    if strides is None:
        raise Untraceable("the strides allow no such view")
    return x.viewed(sizes, strides)


@rule()
def reshape(x: HostTensor, *shape: Any) -> HostTensor:
    sizes = _infer_sizes(x, shape)
    strides = _view_strides(x, sizes)
    if strides is None:
        x = RULES["clone"](x, memory_format=torch.contiguous_format)
        strides = contiguous_strides(sizes)
    return x.viewed(sizes, strides)


@rule()
def flatten(x: HostTensor, start_dim: int = 0, end_dim: int = -1) -> HostTensor:
    first, last = wrap_dim(start_dim, x.ndim), wrap_dim(end_dim, x.ndim)
    require(first <= last)
    return reshape(x, [*x.shape[:first], x.shape[first : last + 1].numel(), *x.shape[last + 1 :]])


@rule()
def unflatten(x: HostTensor, dim: int, sizes: Sequence[Int]) -> HostTensor:
    dim = wrap_dim(dim, x.ndim)
    return view(x, [*x.shape[:dim], *sizes, *x.shape[dim + 1 :]])


@rule()
def permute(x: HostTensor, *dims: Any) -> HostTensor:
    order = [wrap_dim(dim, x.ndim) for dim in as_sizes(dims)]
    require(sorted(order) == list(range(x.ndim)))
    return _with_dimensions(x, [_dimensions(x)[dim] for dim in order])


@rule("transpose", "swapaxes", "swapdims")
def transpose(x: HostTensor, dim0: int, dim1: int) -> HostTensor:
    a, b = wrap_dim(dim0, x.ndim), wrap_dim(dim1, x.ndim)
    return permute(x, [{a: b, b: a}.get(dim, dim) for dim in range(x.ndim)])


@rule("t", "T")
def _reverse_dims(x: HostTensor) -> HostTensor:
    require(x.ndim <= 2)
    return _with_dimensions(x, _dimensions(x)[::-1])


@rule()
def unsqueeze(x: HostTensor, dim: int) -> HostTensor:
    dimensions, dim = _dimensions(x), wrap_dim(dim, x.ndim + 1)
    dimensions.insert(dim, (1, math.prod(dimensions[dim]) if dim < x.ndim else 1))
    return _with_dimensions(x, dimensions)


@rule()
def squeeze(x: HostTensor, dim: Any = None) -> HostTensor:
    dims = range(x.ndim) if dim is None else [wrap_dim(each, x.ndim) for each in as_sizes([dim])]
    kept = [each for i, each in enumerate(_dimensions(x)) if i not in dims or each[0] != 1]
    return _with_dimensions(x, kept)


@rule("expand", "broadcast_to")
def expand(x: HostTensor, *shape: Any) -> HostTensor:
    sizes = as_sizes(shape)
    added = len(sizes) - x.ndim
    require(added >= 0 and all(size >= 0 for size in sizes[:added]))
    dimensions = [(size, 0) for size in sizes[:added]]
    for wanted, (size, stride) in zip(sizes[added:], _dimensions(x), strict=True):
        if same_value(wanted, size) or wanted == -1:
            dimensions.append((size, stride))
        else:
            require(size == 1 and wanted >= 0)
            dimensions.append((wanted, 0))
    return _with_dimensions(x, dimensions)


@rule()
def broadcast_shapes(*shapes: Any) -> Size:
    result: list[Any] = []
    for shape in (as_sizes([each]) for each in shapes):
        result = shape[: max(len(shape) - len(result), 0)] + result
        for dim in range(-len(shape), 0):
            if not same_value(result[dim], shape[dim]) and shape[dim] != 1:
                require(result[dim] == 1)
                result[dim] = shape[dim]
    return Size(result)


@rule()
def broadcast_tensors(*tensors: HostTensor) -> tuple[HostTensor, ...]:
    shape = broadcast_shapes(*(tensor.shape for tensor in tensors))
    return tuple(expand(tensor, shape) for tensor in tensors)


@rule()
def select(x: HostTensor, dim: int, index: Int) -> HostTensor:
    dimensions = _dimensions(x)
    size, stride = dimensions.pop(wrap_dim(dim, x.ndim))
    index = index + size if index < 0 else index
    require(0 <= index < size)
    return _with_dimensions(x, dimensions, index * stride)


@rule()
def narrow(x: HostTensor, dim: int, start: Int, length: Int) -> HostTensor:
    size = x.size(dim)
    start = start + size if start < 0 else start
    require(start >= 0 and length >= 0 and start + length <= size)
    return _slice(x, wrap_dim(dim, x.ndim), slice(start, start + length))


def _slice(x: HostTensor, dim: int, part: slice) -> HostTensor:
    dimensions = _dimensions(x)
    size, stride = dimensions[dim]

    def clip(bound: Any, default: Any) -> Any:
        if bound is None:
            return default
        (bound,) = as_sizes([bound])
        bound = bound + size if bound < 0 else bound
        return 0 if bound < 0 else size if bound > size else bound

    start, stop = clip(part.start, 0), clip(part.stop, size)
    step = 1 if part.step is None else operator.index(part.step)
    require(step > 0)
    dimensions[dim] = ((stop - start + (step - 1)) // step if start <= stop else 0, stride * step)
    return _with_dimensions(x, dimensions, start * stride)


@rule("__getitem__")
def subscript(x: HostTensor, index: Any) -> HostTensor:
    items = index if isinstance(index, tuple) else (index,)
    named = sum(item is not None and item is not ... for item in items)
    require(named <= x.ndim and sum(item is ... for item in items) <= 1)
    dim, skipped = 0, x.ndim - named
    for item in items:
        if item is ...:
            dim += skipped
        elif item is None:
            x, dim = unsqueeze(x, dim), dim + 1
        elif isinstance(item, slice):
            x, dim = _slice(x, dim, item), dim + 1
        else:
            require(isinstance(item, int | HostScalar) and type(hint_of(item)) is int)
            x = select(x, dim, item)
    return x


@rule()
def chunk(x: HostTensor, chunks: int, dim: int = 0) -> tuple[HostTensor, ...]:
    size, chunks = x.size(dim), operator.index(chunks)
    require(chunks > 0 and size % chunks == 0)
    return split(x, [size // chunks] * chunks, dim)


@rule()
def split(x: HostTensor, sizes: Sequence[Int], dim: int = 0) -> tuple[HostTensor, ...]:
    require(sum(sizes) == x.size(dim))
    return tuple(narrow(x, dim, sum(sizes[:i]), size) for i, size in enumerate(sizes))


@rule()
def detach(x: HostTensor) -> HostTensor:
    detached = x.viewed(x.shape, x.stride())
    detached.is_detached = True
    return detached


RULES.update(
    mT=lambda x: transpose(x, -2, -1),
    view_as=lambda x, other: view(x, other.shape),
    reshape_as=lambda x, other: reshape(x, other.shape),
    expand_as=lambda x, other: expand(x, other.shape),
    unbind=lambda x, dim=0: tuple(select(x, dim, i) for i in range(x.size(dim))),
    numel=HostTensor.numel,
    nelement=HostTensor.numel,
    ndimension=HostTensor.dim,
    itemsize=HostTensor.element_size,
    is_floating_point=HostTensor.is_floating_point,
    is_cuda=lambda x: x.device.type == "cuda",
    is_cpu=lambda x: x.device.type == "cpu",
)
