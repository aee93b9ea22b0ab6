"""Rules for views. They read PyTorch's arguments, and codegen/trace/host does the arithmetic."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch

from ... import _C
from ..._C import Untraceable, wrap_dim
from ..symbolic.recorder import dtype_name
from ..symbolic.scalar import Int, kind_of, wrapped
from ..symbolic.values import RULES, HostTensor, Size, rule


def require(condition: Any) -> None:
    """Guards what PyTorch would check."""
    if not condition:
        raise Untraceable("PyTorch refuses these arguments")


def as_sizes(arguments: Sequence[Any]) -> list[Any]:
    """From `f(2, 3)` or `f([2, 3])`."""
    is_nested = len(arguments) == 1 and isinstance(arguments[0], list | tuple)
    sizes = list(arguments[0] if is_nested else arguments)
    require(all(kind_of(size) is int for size in sizes))
    return sizes


@rule()
def is_contiguous(x: HostTensor) -> bool:
    return x.traced.is_contiguous()


@rule()
def view(x: HostTensor, *shape: Any) -> HostTensor:
    if len(shape) == 1 and isinstance(shape[0], torch.dtype):
        return x.viewed(x.traced.reinterpret(dtype_name(shape[0])))
    if (made := x.traced.view(as_sizes(shape))) is None:
        raise Untraceable("the strides allow no such view")
    return x.viewed(made)


@rule()
def reshape(x: HostTensor, *shape: Any) -> HostTensor:
    if (made := x.traced.view(as_sizes(shape))) is not None:
        return x.viewed(made)
    copy = RULES["clone"](x, memory_format=torch.contiguous_format)
    return copy.viewed(copy.traced.view_contiguous(as_sizes(shape)))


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
    return x.viewed(x.traced.permute(as_sizes(dims)))


@rule("transpose", "swapaxes", "swapdims")
def transpose(x: HostTensor, dim0: int, dim1: int) -> HostTensor:
    a, b = wrap_dim(dim0, x.ndim), wrap_dim(dim1, x.ndim)
    return permute(x, [{a: b, b: a}.get(dim, dim) for dim in range(x.ndim)])


@rule("t", "T")
def _reverse_dims(x: HostTensor) -> HostTensor:
    require(x.ndim <= 2)
    return permute(x, [*reversed(range(x.ndim))])


@rule()
def squeeze(x: HostTensor, dim: Any = None) -> HostTensor:
    return x.viewed(x.traced.squeeze([*range(x.ndim)] if dim is None else as_sizes([dim])))


@rule("expand", "broadcast_to")
def expand(x: HostTensor, *shape: Any) -> HostTensor:
    return x.viewed(x.traced.expand(as_sizes(shape)))


@rule()
def broadcast_shapes(*shapes: Any) -> Size:
    return Size(map(wrapped, _C.broadcast_shapes([as_sizes([each]) for each in shapes])))


@rule()
def broadcast_tensors(*tensors: HostTensor) -> tuple[HostTensor, ...]:
    shape = broadcast_shapes(*(tensor.shape for tensor in tensors))
    return tuple(expand(tensor, shape) for tensor in tensors)


@rule()
def select(x: HostTensor, dim: int, index: Int) -> HostTensor:
    return x.viewed(x.traced.select(dim, index))


@rule()
def narrow(x: HostTensor, dim: int, start: Int, length: Int) -> HostTensor:
    return x.viewed(x.traced.narrow(dim, start, length))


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
            x, dim = x.unsqueeze(dim), dim + 1
        elif isinstance(item, slice):
            x, dim = x.viewed(x.traced.slice(dim, item.start, item.stop, item.step)), dim + 1
        else:
            x = select(x, dim, *as_sizes([[item]]))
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


RULES.update(
    unsqueeze=lambda x, dim: x.viewed(x.traced.unsqueeze(dim)),
    detach=lambda x: x.viewed(x.traced.detach()),
    data=lambda x: x.detach(),
    ravel=lambda x: reshape(RULES["contiguous"](x), -1),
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
