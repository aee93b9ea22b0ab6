"""Tells DTensor along which dimensions an operator may be split."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from .. import exc
from .._base.imports import after_import
from .._runtime.base_kernel import BaseKernel
from .register import _operators
from .schema import Schema

Rule = str | Callable[..., str]

_TERM = re.compile(r"(\+?)(\.\.\.)?([A-Za-z_]*)")


def register_sharding(kernel: BaseKernel, rule: Rule, *, ignore_scalars: bool = False) -> None:
    """Lets a registered kernel take DTensors. `rule` reads like an einsum: `"...k, nk -> ...n"`.

    It has a term for each tensor parameter and each result. Each letter, and each dimension of a
    leading `...`, may be sharded in all the tensors that have it; `_` may not. A result that lacks
    it is then a partial sum, as is an argument whose term starts with `+`. `rule` may also be a
    function that is given the arguments, with only a `shape` for each tensor.

    `ignore_scalars` promises that neither the rule nor the results' shapes follow the arguments
    that are not tensors, so that DTensor need not plan again for each seed.
    """
    if not isinstance(kernel, BaseKernel) or not kernel._operators:
        raise exc.InvalidAPIUsage("register_sharding takes a kernel that register_op has returned.")
    operator = _operators[kernel._operators[0].name()]
    name, schema = operator.overload.name(), operator.schema
    if schema.mutated:
        raise exc.InvalidAPIUsage(f"{name} writes to an argument, which DTensor might first copy.")
    if schema.tensor_lists or schema.has_outline:
        raise exc.InvalidAPIUsage(
            f"{name} has a list of tensors or an optional result, for which a rule has no term."
        )
    if isinstance(rule, str):
        _parse(name, schema, rule)
    register = functools.partial(_register, operator.overload, schema, rule, ignore_scalars)
    after_import("torch.distributed.tensor", register)  # It is slow to import.


class _Term(NamedTuple):
    is_addend: bool
    has_batch: bool
    letters: str

    def labels(self, batch_rank: int) -> list[Hashable]:
        """Batch dimensions are numbered from the right, as they broadcast."""
        return [*range(-batch_rank * self.has_batch, 0), *self.letters]


class _Input(NamedTuple):
    is_addend: bool
    labels: list[Hashable]
    shape: Sequence[int]


def _parse(name: str, schema: Schema, rule: str) -> tuple[list[_Term], list[_Term]]:
    sides = [[_TERM.fullmatch(x.strip()) for x in side.split(",")] for side in rule.split("->")]
    counts = [len(schema.tensors), len(schema.results)]
    if list(map(len, sides)) != counts or not all(map(all, sides)):
        raise exc.InvalidAPIUsage(
            f'The sharding rule of {name} needs {counts[0]} term(s) such as "...k_", then "->" '
            f"and {counts[1]} more, but it is {rule!r}."
        )
    inputs, results = ([_Term(bool(x[1]), bool(x[2]), x[3]) for x in side if x] for side in sides)
    return inputs, results


def _register(overload: Any, schema: Schema, rule: Rule, ignore_scalars: bool) -> None:
    """PyTorch's `register_sharding` would reuse one plan for calls that differ in a bool or str."""
    from torch.distributed.tensor import DTensor
    from torch.distributed.tensor._op_schema import RuntimeSchemaInfo

    keywords = list(schema.names[schema.positional :])
    info = RuntimeSchemaInfo() if ignore_scalars else RuntimeSchemaInfo(0, keywords or None)
    strategy = functools.partial(_strategy, schema, rule)
    DTensor._op_dispatcher.sharding_propagator.register_op_strategy(overload, strategy, info)


def _strategy(schema: Schema, rule: Rule, call: Any) -> Any:
    from torch.distributed.tensor._ops.utils import expand_to_full_mesh_op_strategy

    name, args = call.op.name(), schema.complete(call.args_schema, call.kwargs_schema)
    text = rule if isinstance(rule, str) else schema.call(rule, args)
    terms, result_terms = _parse(name, schema, text)
    inputs = []
    for term, index in zip(terms, schema.tensors, strict=True):
        if args[index] is not None:
            shape = args[index].shape
            labels = term.labels(len(shape) - len(term.letters))
            if len(labels) != len(shape):
                raise exc.InvalidAPIUsage(
                    f"`{schema.names[index]}` has the shape {list(shape)}, which does not fit the "
                    f"sharding rule {text!r} of {name}."
                )
            inputs.append(_Input(term.is_addend, labels, shape))
    sizes: dict[Hashable, set[int]] = {}
    for each in inputs:
        for label, size in zip(each.labels, each.shape, strict=True):
            if label != "_" and not _is_broadcast(label, size):
                sizes.setdefault(label, set()).add(size)
    batch_rank = max(sum(isinstance(label, int) for label in each.labels) for each in inputs)
    results = [term.labels(batch_rank) for term in result_terms]

    def lines_up(specs: Any) -> bool:
        """Dimensions of one letter may differ in size, if each is split evenly."""
        return all(
            len(sizes.get(label, ())) < 2 or size % shards == 0
            for each, spec in zip(inputs, specs, strict=True)
            for label, size, shards in zip(each.labels, each.shape, spec.num_shards_map)
        )

    strategy = expand_to_full_mesh_op_strategy(
        call.get_mesh_from_args(),
        call,
        [_placements(label, inputs, results) for label in (None, *sizes)],
        input_index=len(results),
    )
    # PyTorch would take this filter too, but under a name that differs between versions.
    strategy.strategies = [each for each in strategy.strategies if lines_up(each.input_specs)]
    return strategy


def _is_broadcast(label: Hashable, size: int) -> bool:
    return isinstance(label, int) and size == 1


def _placements(label: Hashable, inputs: list[_Input], results: list[list[Hashable]]) -> list[Any]:
    """Those of the results and then the inputs, when one dimension of the mesh splits `label`."""
    from torch.distributed.tensor import Partial, Replicate, Shard

    if label is None:
        return [Replicate()] * (len(results) + len(inputs))
    placements: list[Any] = [
        Shard(each.index(label)) if label in each else Partial() for each in results
    ]
    is_summed = Partial() in placements
    for is_addend, labels, shape in inputs:
        if label in labels and not _is_broadcast(label, shape[labels.index(label)]):
            placements.append(Shard(labels.index(label)))
        else:
            placements.append(Partial() if is_addend and is_summed else Replicate())
    return placements
