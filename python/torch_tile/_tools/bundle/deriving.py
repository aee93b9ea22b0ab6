"""Traces the derived passes of an operator's examples, for a bundle."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch

from ... import _C, exc
from ..._C import Generality
from ..._frontend.host.tracer import Attempt, Loops, Tracer
from ..._frontend.objects.structure import leaves_of
from ..._frontend.symbolic.values import HostTensor
from ..._kernel.derived_call import DerivedCall
from ..._runtime.gradients.kernels import DerivedKernel
from ..._torch.examples import Arguments, on_device, summary
from ..._torch.register import KernelOperator
from .derivatives import (
    ANY,
    BACKWARD,
    FORWARD,
    Stored,
    backward_arguments,
    backward_schema,
    forward_schema,
)
from .shapes import split_arguments

_BACKWARD_TYPES = backward_schema([]).types


class Example(NamedTuple):
    """One call, as it was traced for one target and generality."""

    call: Arguments
    args: Arguments  # On the target's device.
    target: int
    tracer: Tracer
    outline: str


def check_derivable(operator: KernelOperator) -> None:
    name, differentiator = operator.kernel.name, operator._recorder.target
    if operator.schema.mutated:
        raise exc.UnsupportedOperation(
            f"The gradient of {name} cannot be exported, since it writes to an argument."
        )
    given = differentiator and differentiator.gradient
    if given and (given.backward or given.differentiable):
        raise exc.UnsupportedOperation(
            f"The gradient of {name} cannot be exported, since it is Python code that was given to "
            "register_op. Register the kernel without it, to export the derived one."
        )


class Deriver:
    def __init__(
        self,
        operator: KernelOperator,
        examples: Sequence[Example],
        binaries_of: Callable[[Loops], list[int]],
    ) -> None:
        self._operator, self._binaries_of = operator, binaries_of
        self._examples = [x for x in examples if self._has_floats(x)] or examples
        self._table: list[Stored] = []
        self._forward: list[_C.BundleVariant] = []
        self._backward: list[_C.BundleVariant] = []

    def operators(self) -> list[_C.BundleOperator]:
        kernel = self._operator.kernel
        # No guard tells calls apart by what they need, so all get what any example needs.
        named = (pair for each in self._examples for pair in kernel._named_tensors(each.call))
        asked = {name for name, x in named if x.requires_grad}
        for example in self._examples:
            self._add(example, asked)
        space, name = self._operator.overload.name().split("::")
        text, constants = forward_schema(self._operator.schema)
        backward = backward_schema(self._table).text
        return [
            _C.BundleOperator(space, name + FORWARD, text, constants, "", self._forward),
            _C.BundleOperator(space, name + BACKWARD, backward, [], "", self._backward),
        ]

    def _has_floats(self, example: Example) -> bool:
        return any(
            x.is_floating_point() for _, x in self._operator.kernel._named_tensors(example.call)
        )

    def _inputs(self, example: Example) -> Arguments:
        return self._operator.kernel._inputs(example.args, example.tracer.attempt.job.supplied)

    def _add(self, example: Example, asked: Collection[str]) -> None:
        kernel, schema, attempt = (
            self._operator.kernel,
            self._operator.schema,
            example.tracer.attempt,
        )
        inputs, number = self._inputs(example), len(self._table)
        places = zip(
            kernel._named_tensors(example.args), attempt.recorder.tensor_leaves, strict=True
        )
        wanted = [place for (name, _), place in places if name in asked]
        call = DerivedCall(kernel, attempt, leaves_of(inputs), wanted)
        self._table.append(_stored(call, attempt, example.outline))

        loops, forward = call.trace(_with_own_memory(call), call.leaves)
        outline, binaries = f"[{'T' * len(forward.result)}{'-' * number}]", self._binaries_of(loops)
        for chosen in (ANY, number):
            shown = [chosen, *summary(schema.types, example.call)]
            variant = _C.BundleVariant(example.target, shown, forward.program, binaries, outline)
            self._forward.append(variant)

        # It may come to serve other examples, of which the backward pass can ask more.
        constants, first = split_arguments(example.call, schema)[0], len(self._backward)
        for other in [example, *self._examples]:
            if split_arguments(other.call, schema)[0] != constants:
                continue
            leaves = leaves_of(self._inputs(other))
            if (made := variant.fake_results(leaves, _allocate)) is not None:
                self._add_backward(call, example.target, leaves, made, self._backward[first:])

    def _add_backward(
        self,
        call: DerivedCall,
        target: int,
        leaves: list[Any],
        made: list[torch.Tensor],
        known: list[_C.BundleVariant],
    ) -> None:
        inputs = call.inputs_of_backward(leaves, made, lambda x: x.new_empty(x.shape))
        inputs = list(on_device(tuple(inputs), call.job.backend.device))
        stored, count = self._table[-1], len(call.passes.numbers)
        numbers, tensors = stored.numbers_of(leaves), inputs[1 + count :]
        sorted_inputs = [*numbers[0], *numbers[1], *tensors]
        if any(x.fake_results(leaves_of(sorted_inputs), _allocate) is not None for x in known):
            return
        kept, gradients = tensors[: len(stored.kept)], tensors[len(stored.kept) :]
        kernel, own = _with_sorted_numbers(call, inputs[1 : 1 + count]), call.job.generality
        # It may count on the alignment of a tensor where the forward pass does not.
        loosest = own if call.kernel.settings.static_shapes else Generality.ANY_ALIGNMENT

        def add(is_deterministic: bool) -> None:
            config = call.config_of_backward([is_deterministic, *inputs[1:]])
            number = len(self._table) - 1
            args = backward_arguments(number, is_deterministic, numbers, kept, gradients)
            for generality in dict.fromkeys([own, loosest]):
                given = [is_deterministic, *sorted_inputs]
                loops, attempt = call.trace(kernel, given, config, generality)
                outline = f"[{''.join('-' if x is None else 'T' for x in attempt.result)}]"
                shown, binaries = summary(_BACKWARD_TYPES, args), self._binaries_of(loops)
                variant = _C.BundleVariant(target, shown, attempt.program, binaries, outline)
                self._backward.append(variant)

        add(False)
        with contextlib.suppress(exc.UnsupportedOperation):  # Then only such a pass is refused.
            add(True)


def _stored(call: DerivedCall, attempt: Attempt, outline: str) -> Stored:
    passes, leaves = call.passes, call.leaves
    used = attempt.program.differentiated_arguments()
    floats = [place for place, _ in passes.numbers if isinstance(leaves[place], float)]
    return Stored(
        outline,
        list(passes.is_varying),
        list(passes.wanted),
        [place for place in used if place not in passes.wanted],
        list(passes.kept),
        [each for each in passes.numbers if each[0] not in floats],
        floats,
    )


def _with_own_memory(call: DerivedCall) -> DerivedKernel:
    def emit(attempt: Attempt, leaves: list[Any]) -> list[Any]:
        recorder, count = attempt.recorder, call.passes.result_count
        made: list[Any] = list(call.forward.emit(attempt, leaves))
        # The results of an operator may share no memory, as a view and its kept buffer would.
        taken = {x.alias for x in made[:count]}
        return made[:count] + [
            HostTensor(recorder, x, attempt.device).clone().traced if x.alias in taken else x
            for x in made[count:]
        ]

    return DerivedKernel(call.kernel, call.forward.name, emit, call.forward.config_for)


def _with_sorted_numbers(call: DerivedCall, numbers: list[Any]) -> DerivedKernel:
    """A list of a schema has one type, so the ints come before the floats."""
    order = sorted(range(len(numbers)), key=lambda i: isinstance(numbers[i], float))

    def emit(attempt: Attempt, inputs: list[Any]) -> Any:
        own = [inputs[1 + order.index(i)] for i in range(len(order))]
        return call.backward.emit(attempt, [inputs[0], *own, *inputs[1 + len(order) :]])

    return DerivedKernel(call.kernel, call.backward.name, emit)


def _allocate(sizes: Any, strides: Any, dtype: str, device: str) -> torch.Tensor:
    return torch.empty_strided(sizes, strides, dtype=getattr(torch, dtype), device="meta")
