"""What Dynamo does when it meets a kernel, besides putting the call in its graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch._dynamo.exc import unimplemented
from torch._dynamo.source import AttrSource, DictGetItemSource, GetItemSource, GlobalSource
from torch._dynamo.variables import (
    ConstantVariable,
    ListVariable,
    TorchInGraphFunctionVariable,
    TupleVariable,
)
from torch._dynamo.variables.base import VariableTracker

from ..._dispatch.no_gradient import record_run
from ..._dispatch.private import PRIVATE
from ..._frontend.objects.structure import find_items
from ..._frontend.objects.walk import Place
from ..._runtime.base_kernel import BaseKernel
from .dead_calls import keep_dead_calls
from .fakes import Accesses, Example
from .guards import guards_of
from .operators import Definition, definition_of, definitions
from .relay import lend, lent_places
from .stores import STALE_STATE, has_put_off_a_store

_NONE = Accesses([], frozenset(), ())


def install() -> None:
    call_function = TorchInGraphFunctionVariable.call_function

    @functools.wraps(call_function)
    def with_kernels(self: Any, tx: Any, args: Any, kwargs: Any) -> Any:
        call = functools.partial(call_function, self, tx, args, kwargs)
        if (definition := definition_of(self.value)) is None:
            return call()
        finalizers = tx.output.register_finalizer_fns
        if keep_dead_calls not in finalizers:
            finalizers.append(keep_dead_calls)
        if not definition.is_the_users or torch.compiler.is_exporting():
            return call()
        return _call_operator(tx, definition, call, args, kwargs)

    TorchInGraphFunctionVariable.call_function = with_kernels  # type: ignore[method-assign]


def _call_operator(
    tx: Any, definition: Definition, call: Callable[[], Any], args: Any, kwargs: Any
) -> Any:
    kernel = definition.kernel
    assert kernel is not None and definition.schema is not None
    try:
        named = {name: _example_of(each) for name, each in kwargs.items()}
        values = definition.schema.complete(
            kernel.normalize_args(*map(_example_of, args), **named), {}
        )
    except (TypeError, NotImplementedError):  # The dispatcher has the better message.
        return call()
    example = Example(kernel, values)
    dependencies = example.dependencies()
    if has_put_off_a_store(tx, dependencies):
        _break_graph(kernel, STALE_STATE)
    captured, _, written = example.accesses(dependencies.places) if dependencies.places else _NONE
    inputs = inputs_at(tx, captured)
    needs_gradient = torch.is_grad_enabled() and any(x.read().requires_grad for x in captured)
    if needs_gradient and written:
        _break_graph(kernel, "both a write and a captured tensor that needs a gradient")
    name = definition.overload.name()
    if captured:
        lent_places.append(captured)
        first = len(find_items(values, torch.Tensor))
        lent_written = [i - first for i in written if i >= first]
        _emit(tx, lend, name, len(lent_places) - 1, ListVariable(inputs), lent_written)
    result = call()
    guards_of(tx).add_call(example, dependencies, _example_of(result))
    guards_of(tx).add_rules(name)

    def without_gradient(x: Any) -> Any:
        if x.is_tensor():
            return _emit(tx, _without_gradient, name, x, ListVariable(inputs))
        if isinstance(x, ListVariable | TupleVariable):
            return type(x)(list(map(without_gradient, x.items)), mutation_type=x.mutation_type)
        return x

    return without_gradient(result) if needs_gradient else result


def _break_graph(kernel: BaseKernel, cause: str) -> NoReturn:
    unimplemented(
        gb_type="A call of a kernel that no graph can hold",
        context=kernel.name,
        explanation=f"A graph cannot hold a call of {kernel.name} with {cause}.",
        hints=["Pass the kernel all that it uses as arguments."],
    )


def _emit(tx: Any, operator: Any, *args: Any) -> Any:
    variables = [x if isinstance(x, VariableTracker) else ConstantVariable.create(x) for x in args]
    return TorchInGraphFunctionVariable(operator).call_function(tx, variables, {})


def _refuse_gradient(name: str, result: torch.Tensor, captured: list[torch.Tensor]) -> torch.Tensor:
    """Gives a copy whose gradient raises, since a formula may have saved `result` itself."""
    definition, copy = definitions[name], result.clone()
    assert definition.kernel is not None
    # Dynamo's own run on fakes knows of no loan, and only has to learn what needs a gradient.
    if not (definition.is_derived and result.requires_grad):
        record_run(definition.kernel._runner.source, captured, [copy])
    return copy


PRIVATE.define("without_gradient(str operator, Tensor result, Tensor[] captured) -> Tensor")
PRIVATE.impl("without_gradient", _refuse_gradient, "CompositeImplicitAutograd")
_without_gradient = torch.ops._torch_tile.without_gradient.default


def inputs_at(tx: Any, places: Sequence[Place]) -> list[Any]:
    """Makes each an input of the graph: the same one, if the compiled function also uses it."""

    def source_of(place: Place) -> Any:
        owner = GlobalSource(tx.output.install_global_by_id("_tile_owner", place.owner))
        if place.is_attribute:
            return AttrSource(owner, place.key)
        kind = DictGetItemSource if isinstance(place.owner, dict) else GetItemSource
        return kind(owner, place.key)

    inputs = [VariableTracker.build(tx, each.read(), source_of(each)).realize() for each in places]
    for each in inputs:  # As with a parameter, a CUDA graph then uses the tensor and not a copy.
        marks = each.as_proxy().node.meta.setdefault("tensor_dict", {})
        marks.setdefault("_dynamo_static_input_type", "unguarded")
    return inputs


def _example_of(variable: Any) -> Any:
    def value_of(x: Any) -> Any:
        if type(x) in (list, tuple):
            return type(x)(map(value_of, x))
        if isinstance(x, torch.Size):
            return tuple(map(value_of, x))
        return x.node.meta["example_value"] if isinstance(x, torch.fx.Proxy) else x

    return value_of(variable.as_proxy())
