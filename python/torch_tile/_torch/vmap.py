"""What `torch.vmap` does with a registered operator: one call where it can, and else a loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch._functorch.autograd_function import custom_function_call_vmap_helper
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter

from .. import exc
from .schema import Schema

_Dims = Sequence[int | None]  # For each argument or tensor of a list, the dimension that is mapped.


def batched_positions(name: str, schema: Schema, batched: Sequence[str]) -> frozenset[int]:
    tensors = {schema.names[i]: i for i in schema.tensors}
    if isinstance(batched, str) or not tensors.keys() >= set(batched):
        raise exc.InvalidAPIUsage(
            f"`batched` must list some of {name}'s tensors {list(tensors)}, not {batched!r}."
        )
    return frozenset(tensors[each] for each in batched)


class Batching(NamedTuple):
    operator: Any
    schema: Schema
    batched: frozenset[int]
    rule: Callable[..., Any] | None

    def register(self, library: torch.library.Library) -> None:
        # `register_vmap` refuses keyword-only tensors.
        library.impl(self.operator, self._kernel, "FuncTorchBatched")

    def _kernel(self, /, *args: Any, **kwargs: Any) -> Any:
        interpreter: Any = retrieve_current_functorch_interpreter()
        return custom_function_call_vmap_helper(
            interpreter,
            self._map,
            lambda *all_args: self.schema.call(self.operator, all_args),
            *self.schema.complete(args, kwargs),
        )

    def _map(self, info: Any, in_dims: Sequence[Any], /, *args: Any) -> Any:
        schema = self.schema
        call = _Call(self.operator, schema, args, in_dims)
        call.check_writes()
        # A lone dimension would be taken for the one that the operator works along.
        if all(
            place in self.batched and x.ndim > 1
            for place, x, dim in zip(call.places, call.args, call.dims, strict=True)
            if dim is not None
        ):
            return call.at_once(info.batch_size, self.batched)
        # A rule is told nothing of keyword-only tensors.
        if self.rule is not None and max(schema.tensors) < schema.positional:
            answer = schema.call(self.rule, args, info, in_dims[: schema.positional])
            if answer is not NotImplemented:
                return answer
        return call.in_a_loop(info.batch_size) if info.batch_size else call.empty()


class _Call:
    """A mapped call, with its lists of tensors flattened."""

    def __init__(
        self, operator: Any, schema: Schema, args: tuple[Any, ...], in_dims: Sequence[Any]
    ) -> None:
        self._operator, self._schema = operator, schema
        self._lengths = schema.lengths(args)
        self.args = schema.flatten(args)
        self.places = [i for i in range(len(args)) for _ in range(self._lengths.get(i, 1))]
        dims = [x if i in schema.tensors else None for i, x in enumerate(in_dims)]
        self.dims: _Dims = schema.flatten(dims)

    def check_writes(self) -> None:
        for place, x, dim in zip(self.places, self.args, self.dims, strict=True):
            if place in self._schema.mutated and x is not None and dim is None:
                raise exc.InvalidAPIUsage(
                    f"{self._operator.name()} writes to `{self._schema.names[place]}`, so vmap "
                    "must map over it too."
                )

    def at_once(self, size: int, batched: frozenset[int]) -> Any:
        def with_batch(x: torch.Tensor, dim: int | None) -> torch.Tensor:
            return x.expand(size, *x.shape) if dim is None else x.movedim(dim, 0)

        results, outline = self._run(
            with_batch(x, dim) if place in batched and x is not None else x
            for place, x, dim in zip(self.places, self.args, self.dims, strict=True)
        )
        if not all(result.ndim > 0 and result.size(0) == size for result in results):
            raise exc.InvalidAPIUsage(
                f"{self._operator.name()} is registered with `batched`, but not every result "
                f"begins with the batch of {size}: {[tuple(x.shape) for x in results]}."
            )
        return self._answer(results, outline)

    def in_a_loop(self, size: int) -> Any:
        each = [self._run(_sample(self.args, self.dims, i)) for i in range(size)]
        columns = zip(*(results for results, _ in each), strict=True)
        return self._answer(list(map(torch.stack, columns)), each[0][1])

    def empty(self) -> Any:
        def stand_in(x: torch.Tensor, dim: int | None) -> torch.Tensor:
            return x.new_empty([n for i, n in enumerate(x.shape) if i != dim], device="meta")

        results, outline = self._run(
            stand_in(x, dim) if torch.is_tensor(x) else x
            for x, dim in zip(self.args, self.dims, strict=True)
        )
        device = next(filter(torch.is_tensor, self.args)).device
        return self._answer([x.new_empty([0, *x.shape], device=device) for x in results], outline)

    def _run(self, flat: Iterable[Any]) -> tuple[list[torch.Tensor], str]:
        schema = self._schema
        return schema.unpack(schema.call(self._operator, schema.nest(list(flat), self._lengths)))

    def _answer(self, results: list[torch.Tensor], outline: str) -> tuple[Any, Any]:
        return self._schema.pack(results, outline), self._schema.pack([0] * len(results), outline)


def _sample(args: Sequence[Any], dims: _Dims, index: int) -> list[Any]:
    return [x if dim is None else x.select(dim, index) for x, dim in zip(args, dims, strict=True)]
