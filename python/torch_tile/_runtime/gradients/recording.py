"""Tells autograd of a call whose backward pass is derived."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C._autograd import CreationMeta, _get_creation_meta

from ... import _C
from ..._dispatch.no_gradient import Refusal, refuse_vmap

Run = Callable[[list[Any]], Any]


class Passes(NamedTuple):
    """The two halves of one derivative. Each takes a flat list, and gives a tuple."""

    forward: Run
    backward: Run
    wanted: Sequence[int]
    numbers: Sequence[tuple[int, int]]
    kept: Sequence[int]
    written: Sequence[int]
    is_varying: Sequence[bool]
    sources: Sequence[int]
    refusal: Refusal  # Of a second derivative.

    @classmethod
    def of(
        cls, d: _C.Derivative, wanted: Sequence[int], forward: Run, backward: Run, refusal: Refusal
    ) -> Passes:
        facts = d.numbers, d.kept, d.written, d.varying_outputs, d.sources_of_kept
        return cls(forward, backward, wanted, *facts, refusal)

    @property
    def result_count(self) -> int:
        return len(self.is_varying) - len(self.written)

    def numbers_of(self, leaves: Sequence[Any]) -> list[Any]:
        return [
            leaves[place] if entry < 0 else (*leaves[place].shape, *leaves[place].stride())[entry]
            for place, entry in self.numbers
        ]

    def inputs_of_backward(
        self, numbers: Sequence[Any], kept: Sequence[Tensor], gradients: Sequence[Tensor | None]
    ) -> list[Any]:
        return [torch.are_deterministic_algorithms_enabled(), *numbers, *kept, *gradients]

    def record(self, leaves: Sequence[Any]) -> Sequence[Tensor]:
        """Runs the call, and gives the tensors that it makes."""
        if self.written:
            leaves = [_updatable(x) if i in self.written else x for i, x in enumerate(leaves)]
        outputs = _apply(_Forward, self, *leaves)
        count = self.result_count
        for i, place in enumerate(self.written):
            if self.is_varying[count + i]:
                _apply(_Written, leaves[place], outputs[count + i])
        return outputs[:count]


def _updatable(x: Tensor) -> Tensor:
    """PyTorch cannot give a new history to one of the views that `split` and its like return."""
    if x._base is None or _get_creation_meta(x) != CreationMeta.MULTI_OUTPUT_NODE:
        return x
    return x._base.as_strided(x.shape, x.stride(), x.storage_offset())


def _apply(function: Any, *inputs: Any) -> Any:
    """`Function.apply` binds a signature in Python, which only the transforms need."""
    if torch._C._are_functorch_transforms_active():
        return function.apply(*inputs)
    return super(torch.autograd.Function, function).apply(*inputs)


class _Forward(torch.autograd.Function):
    """Gives the results, a stand-in for each written argument, and what else is kept."""

    @staticmethod
    def forward(passes: Passes, *leaves: Any) -> tuple[Tensor, ...]:
        made, count = passes.forward(list(leaves)), passes.result_count
        # PyTorch would forbid updating a view that a function returns.
        results = [x.detach() if x._is_view() else x for x in made[:count]]
        written = [leaves[place] for place in passes.written]
        stand_ins = [x.new_empty_strided(x.shape, [0] * x.ndim) for x in written]
        return (*results, *stand_ins, *made[count:])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        passes, *leaves = inputs
        count, further = passes.result_count, output[len(passes.is_varying) :]
        known = [*leaves, *output[:count], *further]
        sources = [leaves[place] for place in passes.sources if place not in passes.written]
        ctx.save_for_backward(*[known[place] for place in passes.kept], *sources)
        flat = [x for x, varies in zip(output, passes.is_varying) if not varies]
        ctx.mark_non_differentiable(*flat, *further)
        ctx.set_materialize_grads(False)
        ctx.passes, ctx.numbers = passes, passes.numbers_of(leaves)
        ctx.leaves = [_Layout.of(x) if isinstance(x, Tensor) else x for x in leaves]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        passes: Passes = ctx.passes
        saved, given = ctx.saved_tensors, gradients[: len(passes.is_varying)]
        if torch.is_grad_enabled() or torch._C._are_functorch_transforms_active():
            found = _Backward.apply(_Call(passes, ctx.numbers, ctx.leaves), *saved, *given)
        else:
            kept = saved[: len(passes.kept)]
            found = passes.backward(passes.inputs_of_backward(ctx.numbers, kept, given))
        by_place: list[Tensor | None] = [None] * (1 + len(ctx.leaves))
        for place, gradient in zip(passes.wanted, found, strict=True):
            by_place[1 + place] = gradient
        return tuple(by_place)

    vmap = staticmethod(refuse_vmap)


class _Written(torch.autograd.Function):
    """Gives an argument that a kernel has written the history of its stand-in.

    A function that updates a view may have no other result.
    """

    @staticmethod
    def forward(argument: Tensor, stand_in: Tensor) -> Tensor:
        return argument

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        ctx.mark_dirty(inputs[0])
        ctx.is_view = inputs[0]._is_view()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor]:
        # Without one for the view, PyTorch would drop that of the rest of its base.
        return torch.zeros_like(gradient) if ctx.is_view else None, gradient

    vmap = staticmethod(refuse_vmap)


class _Layout(NamedTuple):
    shape: torch.Size
    stride: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def of(cls, x: Tensor) -> _Layout:
        return cls(x.shape, x.stride(), x.dtype, x.device)

    def zeros(self) -> Tensor:
        span = 1 + sum(max(size - 1, 0) * stride for size, stride in zip(self.shape, self.stride))
        memory = torch.zeros(span, dtype=self.dtype, device=self.device)
        return memory.as_strided(self.shape, self.stride).detach()


class _Call:
    """What the backward pass of one call knows besides tensors."""

    def __init__(self, passes: Passes, numbers: list[Any], leaves: list[Any]) -> None:
        self.passes, self.numbers, self.leaves = passes, numbers, leaves

    def run(self, tensors: Sequence[Any]) -> Any:
        passes = self.passes
        kept, given = tensors[: len(passes.kept)], tensors[len(tensors) - len(passes.is_varying) :]
        return passes.backward(passes.inputs_of_backward(self.numbers, kept, given))

    def run_from_sources(self, tensors: Sequence[Any]) -> Any:
        """Makes what was kept again, so that autograd sees how it follows from the arguments."""
        passes, count = self.passes, len(self.passes.kept)
        if set(passes.sources) & set(passes.written):
            raise passes.refusal.error()
        known = list(self.leaves)
        for place, source in zip(passes.sources, tensors[count:]):
            known[place] = source
        if any(place >= len(known) for place in passes.kept):
            known = [x.zeros() if isinstance(x, _Layout) else x for x in known]
            known += passes.forward(known)
        return self.run([*(known[place] for place in passes.kept), *tensors[count:]])


class _Backward(torch.autograd.Function):
    """The backward pass as a function of the kept tensors, their sources and the gradients."""

    @staticmethod
    def forward(call: _Call, *tensors: Tensor | None) -> Any:
        return call.run(tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.call, *tensors = inputs
        ctx.save_for_backward(*tensors[len(ctx.call.passes.kept) :])
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        skipped, tensors = len(ctx.call.passes.kept), ctx.saved_tensors
        wanted = [i for i, needs in enumerate(ctx.needs_input_grad[1 + skipped :]) if needs]
        used = [i for i, x in enumerate(cotangents) if x is not None]

        def again(*varying: Tensor) -> list[Tensor]:
            given = dict(zip(wanted, varying, strict=True))
            found = ctx.call.run_from_sources(
                [*[None] * skipped, *(given.get(i, x) for i, x in enumerate(tensors))]
            )
            return [found[i] for i in used]

        found: dict[int, Tensor] = {}
        if wanted and used:
            pull_back = torch.func.vjp(again, *(tensors[i] for i in wanted))[1]
            found = dict(zip(wanted, pull_back([cotangents[i] for i in used]), strict=True))
        return (*[None] * (1 + skipped), *map(found.get, range(len(tensors))))

    @staticmethod
    def vmap(info: Any, in_dims: Any, call: _Call, *tensors: Any) -> tuple[Any, Any]:
        """For a batch of gradients, as `jacrev` has."""

        def at(i: int) -> Any:
            own = (x if d is None else x.select(d, i) for x, d in zip(tensors, in_dims[1:]))
            return _Backward.apply(call, *own)

        columns = zip(*map(at, range(info.batch_size)), strict=True)
        found = tuple(None if each[0] is None else torch.stack(each) for each in columns)
        return found, tuple(None if x is None else 0 for x in found)
