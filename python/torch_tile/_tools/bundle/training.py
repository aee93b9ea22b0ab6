"""Tells autograd of the calls of a loaded operator whose bundle has its derived passes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import make_contiguous_strides_for

from ... import _C, exc
from ..._dispatch.no_gradient import is_making_a_graph
from ..._torch.examples import Arguments
from ..._torch.register import Operator
from ..._torch.schema import Schema
from .derivatives import ANY, Stored, backward_arguments
from .shapes import fitting_variant, split_arguments, variants_for

_ALIGNMENT = 16  # Bytes.


class LoadedPasses:
    """It is called in place of the operator when a gradient is recorded."""

    def __init__(
        self,
        bundle: _C.Bundle,
        exported: _C.BundleOperator,
        schema: Schema,
        passes: Sequence[Operator],
        table: list[Stored],
    ) -> None:
        """`exported` is the forward pass, and `schema` that of the user's operator."""
        self.name, self.table = exported.name.rpartition("__")[0], table
        self._bundle, self._exported, self._schema = bundle, exported, schema
        self._forward, self.backward = passes[0], passes[1].overload

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        args = self._schema.complete(args, kwargs)
        leaves, call = split_arguments(args, self._schema)[1], _Call(self, args)
        results = _Function.apply(call, *leaves)
        if any(leaves[place].requires_grad for place in call.stored.left_out):
            raise exc.NotExported(
                f"An argument of {self.name} requires a gradient that was not exported. Export it "
                "again with an example in which that argument requires one, or detach it."
            )
        return self._schema.pack(results, call.stored.outline)

    def forward(self, args: Arguments) -> tuple[int, list[Tensor]]:
        """The derivative that serves the call, and what it makes."""
        number = self._number_for_graph(args) if is_making_a_graph() else ANY
        found = self._forward.schema.call(self._forward.overload, (number, *args))
        made = [x for x in found if x is not None]
        return len(found) - len(made), made

    def _number_for_graph(self, args: Arguments) -> int:
        """A graph has the backward pass of one derivative, so its calls must all take that."""
        args, schema = (ANY, *args), self._forward.schema
        if len({x.target for x in variants_for(self._bundle, self._exported, args)}) > 1:
            raise exc.UnsupportedOperation(
                f"To compile the gradient of {self.name}, its bundle must have only one target for "
                "this kind of device."
            )
        return fitting_variant(self._bundle, self._exported, schema, args)[0].outline.count("-")


class _Call:
    number: int

    def __init__(self, passes: LoadedPasses, args: Arguments) -> None:
        self.passes, self.args = passes, args

    @property
    def stored(self) -> Stored:
        return self.passes.table[self.number]


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *leaves: Any) -> tuple[Tensor, ...]:
        call.number, made = call.passes.forward(call.args)
        stored, count = call.stored, len(call.stored.is_varying)
        # PyTorch would forbid updating a view that a function returns.
        results = [x.detach() if x._is_view() else x for x in made[:count]]
        known = [*leaves, *results, *made[count:]]
        ctx.save_for_backward(*(known[place] for place in stored.kept))
        ctx.mark_non_differentiable(*(x for x, y in zip(results, stored.is_varying) if not y))
        ctx.passes, ctx.number, ctx.numbers = call.passes, call.number, stored.numbers_of(leaves)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        passes: LoadedPasses = ctx.passes
        if torch.is_grad_enabled():
            raise exc.UnsupportedOperation(
                f"{passes.name} was loaded from a bundle, which has no second derivative. Leave "
                "out create_graph=True."
            )
        stored, is_deterministic = (
            passes.table[ctx.number],
            torch.are_deterministic_algorithms_enabled(),
        )
        given = [_as_exported(x) if y else None for x, y in zip(gradients, stored.is_varying)]
        args = backward_arguments(
            ctx.number, is_deterministic, ctx.numbers, ctx.saved_tensors, given
        )
        try:
            found = dict(zip(stored.wanted, passes.backward(*args), strict=True))
        except exc.NotExported as error:
            raise exc.NotExported(
                f"The backward pass of this call of {passes.name} was not exported. It may ask "
                "more than the forward pass, such as no gaps between rows. Export it again with "
                "this call among the examples."
            ) from error
        return tuple(found.get(place - 1) for place in range(len(ctx.needs_input_grad)))


def _as_exported(x: Tensor) -> Tensor:
    is_aligned = x.storage_offset() == 0 and (is_making_a_graph() or x.data_ptr() % _ALIGNMENT == 0)
    if is_aligned and x.stride() == make_contiguous_strides_for(x.shape):
        return x
    return x.clone(memory_format=torch.contiguous_format)
