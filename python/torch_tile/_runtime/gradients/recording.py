"""Tells autograd of a call whose backward pass is derived."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C._autograd import CreationMeta, _get_creation_meta

from ... import _C
from ..._base.tensors import unwrapped_tensor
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
    result_count: int
    # What autograd saves, each once: the kept tensors, and then their other sources.
    saved: Sequence[int]
    saved_sources: Sequence[int]  # Their places among those.

    @classmethod
    def of(
        cls, d: _C.Derivative, wanted: Sequence[int], forward: Run, backward: Run, refusal: Refusal
    ) -> Passes:
        facts = d.numbers, d.kept, d.written, d.varying_outputs, d.sources_of_kept
        _, kept, written, is_varying, sources = facts
        sources = [place for place in sources if place not in written]
        saved = [*kept, *(place for place in sources if place not in kept)]
        counted = len(is_varying) - len(written), saved, list(map(saved.index, sources))
        return cls(forward, backward, wanted, *facts, refusal, *counted)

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
        count = self.result_count
        if not self.written:
            return _apply(_Forward, self, *leaves)[:count]
        leaves = [_updatable(x) if i in self.written else x for i, x in enumerate(leaves)]
        outputs = _apply(_Forward, self, *leaves)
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
        for place in passes.written:
            x = leaves[place]
            results.append(x.new_empty_strided(x.shape, [0] * x.ndim))
        return (*results, *made[count:])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        passes, leaves = inputs[0], list(inputs[1:])
        further = output[len(passes.is_varying) :]
        known = [*leaves, *output[: passes.result_count], *further]
        saved = [known[place] for place in passes.saved]
        ctx.save_for_backward(*saved)
        if further or not all(passes.is_varying):
            flat = [x for x, varies in zip(output, passes.is_varying) if not varies]
            ctx.mark_non_differentiable(*flat, *further)
        ctx.set_materialize_grads(False)
        numbers = passes.numbers_of(leaves) if passes.numbers else ()
        for place, x in enumerate(leaves):
            if isinstance(x, Tensor):
                is_source = place in passes.sources
                leaves[place] = None if is_source else (x.shape, x.stride(), x.dtype, x.device)
        ctx.call = passes, numbers, leaves, [x.stride() for x in saved]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        passes, numbers, leaves, strides = ctx.call
        # A hook may have made a copy with other strides, and the backward pass counts in the first.
        saved = list(map(with_strides, ctx.saved_tensors, strides))
        kept, given = saved[: len(passes.kept)], gradients[: len(passes.is_varying)]
        if torch.is_grad_enabled() or torch._C._are_functorch_transforms_active():
            sources = (saved[i] for i in passes.saved_sources)
            found = _Backward.apply(_Call(passes, numbers, leaves), *kept, *sources, *given)
        else:
            found = passes.backward(passes.inputs_of_backward(numbers, kept, given))
        by_place: list[Tensor | None] = [None] * (1 + len(leaves))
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


def with_strides(x: Tensor, strides: tuple[int, ...]) -> Tensor:
    if x.stride() == strides:
        return x
    once = tuple(slice(None if stride else 1) for stride in strides)
    made = x.new_empty_strided(x[once].shape, strides).copy_(x[once])
    return made.as_strided(x.shape, strides) if 0 in strides else made


def _zeros(shape: Any, strides: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    span = 1 + sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides))
    return torch.zeros(span, dtype=dtype, device=device).as_strided(shape, strides).detach()


class _Call:
    """What the backward pass of one call knows besides tensors."""

    def __init__(self, passes: Passes, numbers: list[Any], leaves: list[Any]) -> None:
        """Of the tensors among `leaves`, a source is None, and any other is its layout."""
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
            known = [_zeros(*x) if isinstance(x, tuple) else x for x in known]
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
            pulled = _pull_back(again, [tensors[i] for i in wanted], [cotangents[i] for i in used])
            found = dict(zip(wanted, pulled, strict=True))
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


def _pull_back(function: Any, inputs: list[Tensor], cotangents: list[Any]) -> Sequence[Any]:
    """`torch.func.vjp` refuses saved-tensor hooks, so only a transform gets it."""
    if torch._C._are_functorch_transforms_active() or any(
        x is not unwrapped_tensor(x) for x in inputs
    ):
        return torch.func.vjp(function, *inputs)[1](cotangents)
    goes_on = torch.is_grad_enabled()
    with torch.enable_grad():
        inputs = [x.view_as(x) for x in inputs]  # One may follow from another.
        pairs = [(y, x) for y, x in zip(function(*inputs), cotangents) if y.requires_grad]
    if not pairs:
        return [None] * len(inputs)
    outputs, given = zip(*pairs, strict=True)
    return torch.autograd.grad(outputs, inputs, given, create_graph=goes_on, allow_unused=True)
