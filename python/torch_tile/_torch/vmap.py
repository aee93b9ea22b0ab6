"""What `torch.vmap` does with a registered operator: one call where it can, and else a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from .. import exc
from .._base.sequences import as_list
from .schema import Schema

_Dims = Sequence[int | None]  # For each argument, the dimension that is mapped.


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
        # PyTorch refuses a rule for keyword-only tensors, and loops over such an operator itself.
        if max(self.schema.tensors, default=-1) < self.schema.positional:
            torch.library.register_vmap(self.operator, self._map, lib=library)

    def _map(self, info: Any, in_dims: _Dims, /, *args: Any, **kwargs: Any) -> Any:
        schema = self.schema
        args = schema.complete(args, kwargs)
        dims = (*in_dims, *[None] * (len(args) - len(in_dims)))
        self._check_writes(args, dims)
        mapped = [i for i, dim in enumerate(dims) if dim is not None]
        # A lone dimension would be taken for the one that the operator works along.
        if all(i in self.batched and args[i].ndim > 1 for i in mapped):
            return self._in_one_call(info.batch_size, args, dims)
        if self.rule is not None:
            answer = schema.call(self.rule, args, info, dims[: schema.positional])
            if answer is not NotImplemented:
                return answer
        if info.batch_size == 0:
            return self._empty(args, dims)
        each = [self._results(_sample(args, dims, i)) for i in range(info.batch_size)]
        return self._answer([torch.stack(results) for results in zip(*each, strict=True)])

    def _in_one_call(self, size: int, args: tuple[Any, ...], dims: _Dims) -> Any:
        def with_batch(x: torch.Tensor, dim: int | None) -> torch.Tensor:
            return x.expand(size, *x.shape) if dim is None else x.movedim(dim, 0)

        results = self._results(
            with_batch(x, dims[i]) if i in self.batched and x is not None else x
            for i, x in enumerate(args)
        )
        if not all(result.ndim > 0 and result.size(0) == size for result in results):
            raise exc.InvalidAPIUsage(
                f"{self.operator.name()} is registered with `batched`, but not every result "
                f"begins with the batch of {size}: {[tuple(x.shape) for x in results]}."
            )
        return self._answer(results)

    def _empty(self, args: tuple[Any, ...], dims: _Dims) -> Any:
        def stand_in(x: torch.Tensor, dim: int | None) -> torch.Tensor:
            return x.new_empty([n for i, n in enumerate(x.shape) if i != dim], device="meta")

        results = self._results(
            stand_in(x, dim) if torch.is_tensor(x) else x for x, dim in zip(args, dims, strict=True)
        )
        device = next(filter(torch.is_tensor, args)).device
        return self._answer([x.new_empty([0, *x.shape], device=device) for x in results])

    def _check_writes(self, args: tuple[Any, ...], dims: _Dims) -> None:
        for i in self.schema.mutated:
            if args[i] is not None and dims[i] is None:
                raise exc.InvalidAPIUsage(
                    f"{self.operator.name()} writes to `{self.schema.names[i]}`, so vmap must "
                    "map over it too."
                )

    def _results(self, args: Any) -> list[torch.Tensor]:
        return as_list(self.schema.call(self.operator, tuple(args)))

    def _answer(self, results: list[torch.Tensor]) -> tuple[Any, Any]:
        return self.schema.pack(results), self.schema.pack([0] * len(results))


def _sample(args: tuple[Any, ...], dims: _Dims, index: int) -> list[Any]:
    return [x if dim is None else x.select(dim, index) for x, dim in zip(args, dims, strict=True)]
