"""The history of a call that ran inside an operator, apart from the history of its caller."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge

from ... import exc
from ..._base.tensors import byte_range_of
from ..._dispatch.no_gradient import AUTOGRAD
from ..._dispatch.protection import memory_of
from ..._runtime.gradients.recording import with_strides

Edges = Sequence[GradientEdge | None]


@contextlib.contextmanager
def with_autograd() -> Iterator[None]:
    """An operator's kernel runs with it turned off."""
    include = torch._C._SetExcludeDispatchKeyGuard
    views = torch._C.DispatchKey.ADInplaceOrView
    with include(AUTOGRAD, False), include(views, False), torch.enable_grad():
        yield


def edges_of(tensors: Sequence[Tensor]) -> Edges:
    return [get_gradient_edge(x) if x.requires_grad else None for x in tensors]


class _Entry(torch.autograd.Function):
    """Starts a history. A leaf would do, but its history would hold on to its memory."""

    @staticmethod
    def forward(ctx: Any, anchor: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(x.detach() for x in tensors)


_ANCHOR = torch.empty(0, device="cpu", requires_grad=True)


class Tape:
    def __init__(self, own: Mapping[int, Tensor]) -> None:
        """`own` has the tensors that the kernel captures, by the place of their stand-ins."""
        self.outputs: Edges = ()
        self._own = {i: x for i, x in own.items() if x.requires_grad}
        self._entries: dict[int, GradientEdge] = {}
        self._saved: list[_Saved] = []

    def enter(self, tensors: Sequence[Tensor], wanted: Collection[int]) -> list[Tensor]:
        """Gives the tensors to make the call with."""
        entered = [x.detach() for x in tensors]
        for i, x in zip(wanted, _Entry.apply(_ANCHOR, *(entered[i] for i in wanted)), strict=True):
            entered[i], self._entries[i] = x, get_gradient_edge(x)
        return entered

    def saving(self) -> contextlib.AbstractContextManager[Any]:
        """Also hides what is saved from the caller's hooks, such as those of a checkpoint."""
        autograd: Any = torch._C._autograd
        if not autograd._saved_tensors_hooks_is_enabled():  # Under torch.func.
            return contextlib.nullcontext()
        saved = self._saved

        def pack(x: Tensor) -> _Saved:
            saved.append(_Saved(x))
            return saved[-1]

        return torch.autograd.graph.saved_tensors_hooks(pack, _Saved.unpack)

    def release(self, holders: Sequence[Tensor]) -> None:
        """Lets go of these, since a graph may reuse their memory. `regain` gets their values."""
        for each in self._saved:
            each.release(holders)

    @contextlib.contextmanager
    def regain(self, holders: Sequence[Tensor]) -> Iterator[None]:
        released = [each for each in self._saved if each.place is not None]
        for each in released:
            each.regain(holders)
        try:
            yield
        finally:
            for each in released:
                each.tensor = None

    def pull_back(
        self, outputs: Edges, gradients: Sequence[Tensor], wanted: Sequence[int], goes_on: bool
    ) -> list[Tensor | None]:
        pairs = [(edge, x) for edge, x in zip(outputs, gradients, strict=True) if edge is not None]
        try:
            return self._gradients(pairs, wanted, goes_on)
        except exc.UnsupportedOperation:
            # One backward graph serves all results, and gets zeros for those that a loss omits.
            if goes_on or len(used := [each for each in pairs if each[1].any()]) == len(pairs):
                raise
        return self._gradients(used, wanted, goes_on)

    def _gradients(self, pairs: Any, wanted: Sequence[int], goes_on: bool) -> list[Tensor | None]:
        if not pairs:
            return [None] * len(wanted)
        own = {i: self._own[i] for i in wanted if i in self._own}
        if len(self._own) > 1 and not all(x.is_leaf for x in own.values()):
            # One may follow from another, and that part of the gradient would then count twice.
            raise exc.UnsupportedOperation(
                "Here a kernel has no gradient for a captured tensor that is not a leaf. Pass it "
                "as an argument."
            )
        outputs, gradients = zip(*pairs, strict=True)
        inputs: Any = [*(self._entries[i] for i in wanted), *own.values()]
        with _without_hooks(own.values()):
            found = torch.autograd.grad(
                outputs, inputs, gradients, True, create_graph=goes_on, allow_unused=True
            )
        totals: dict[int, Any] = dict(zip(wanted, found))
        for i, x in zip(own, found[len(wanted) :], strict=True):
            totals[i] = x if totals[i] is None else totals[i] if x is None else totals[i] + x
        return list(totals.values())


@contextlib.contextmanager
def _without_hooks(tensors: Collection[Tensor]) -> Iterator[None]:
    """They run when the caller's backward pass reaches their tensors."""
    hooks = [(x._backward_hooks, dict(x._backward_hooks)) for x in tensors if x._backward_hooks]
    for each, _ in hooks:
        each.clear()
    try:
        yield
    finally:
        for each, before in hooks:
            each.update(before)


class _Saved:
    """A tensor that the backward pass needs, or its place in one that it will be given."""

    def __init__(self, x: Tensor) -> None:
        self.tensor: Any = x.detach()
        self.place: int | None = None
        self._version = x._version

    def unpack(self) -> Tensor:
        # PyTorch leaves this check to whoever has hooks.
        if self.tensor._version != self._version:
            raise RuntimeError(
                "A tensor that a kernel's gradient needs has been modified by an inplace operation."
            )
        return self.tensor

    def release(self, holders: Sequence[Tensor]) -> None:
        x = self.tensor
        if x._version != self._version or x.layout is not torch.strided:
            return
        sharing = {i: each for i, each in enumerate(holders) if memory_of(each) == memory_of(x)}
        for i, holder in sharing.items():
            if _holds(holder, x):
                self.place, self.tensor, self._strides = i, None, holder.stride()
                self._view = x.shape, x.stride(), x.storage_offset() - holder.storage_offset()
                return
        if sharing:
            self.tensor = x.clone()
            self._version = self.tensor._version

    def regain(self, holders: Sequence[Tensor]) -> None:
        assert self.place is not None
        holder, (sizes, strides, offset) = holders[self.place].detach(), self._view
        holder = with_strides(holder, self._strides)  # A hook may have copied it.
        self.tensor = holder.as_strided(sizes, strides, holder.storage_offset() + offset)
        self._version = self.tensor._version


def _holds(holder: Tensor, x: Tensor) -> bool:
    """Whether it has each element of `x`, which is in the same storage."""
    if x.dtype != holder.dtype:
        return False
    if (x.shape, x.stride()) == (holder.shape, holder.stride()):
        return x.storage_offset() == holder.storage_offset()
    outer, inner = byte_range_of(holder), byte_range_of(x)
    is_dense = outer.stop - outer.start == holder.nbytes and 0 not in holder.stride()
    return is_dense and outer.start <= inner.start and inner.stop <= outer.stop
