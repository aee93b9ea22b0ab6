"""Registers a kernel as a PyTorch operator."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from . import _C, exc
from ._host.autograd import register_gradient
from ._host.mutation import mutated_parameters
from ._host.plan_cache import PRIVATE, define_private
from ._host.schema import Schema, infer_schema
from ._kernel import Kernel

_operators: dict[str, _Operator] = {}


def register_op(
    kernel: Kernel,
    name: str | None = None,
    *,
    namespace: str = "tile",
    backward: Callable[..., Any] | None = None,
    setup_context: Callable[..., Any] | None = None,
    reference: Callable[..., Any] | None = None,
) -> Kernel:
    """Makes `kernel` the operator `torch.ops.<namespace>.<name>`, and returns the kernel.

    The schema comes from the annotations, and mutation from the kernel's source. Nothing is
    compiled. `backward` and `setup_context` are those of `torch.library.register_autograd`; with
    no `backward`, asking for a gradient raises. `reference` records the same function in plain
    PyTorch.
    """
    if not isinstance(kernel, Kernel):
        raise exc.InvalidAPIUsage("register_op takes a kernel. Put @register_op above @kernel.")
    name = name or kernel.name
    if not all(part.isascii() and part.isidentifier() for part in (namespace, name)):
        raise exc.InvalidAPIUsage(f"`{namespace}::{name}` is not a valid name for an operator.")
    if hasattr(getattr(torch.ops, namespace), name):
        raise exc.InvalidAPIUsage(f"torch.ops.{namespace}.{name} exists already.")
    schema = infer_schema(kernel, mutated_parameters(kernel._runner.host.source))
    if backward is None and setup_context is not None:
        raise exc.InvalidAPIUsage("`setup_context` needs a `backward`.")
    if backward is not None and schema.mutated:
        raise exc.InvalidAPIUsage(f"{name} writes to an argument, so it cannot have a `backward`.")
    operator = _Operator(kernel, namespace, name, schema, reference)
    register_gradient(operator.library, operator.overload, schema, backward, setup_context)
    _operators[f"{namespace}::{name}"] = operator
    return kernel


class _Operator:
    """The Python side of an operator, which C++ calls when it has no plan that fits."""

    def __init__(
        self,
        kernel: Kernel,
        namespace: str,
        name: str,
        schema: Schema,
        reference: Callable[..., Any] | None,
    ) -> None:
        self.kernel = kernel
        self.schema = schema
        self.reference = reference
        self.library = torch.library.Library(namespace, "FRAGMENT")
        self.library.define(name + schema.text, tags=[torch.Tag.pt2_compliant_tag])
        self.overload = getattr(getattr(torch.ops, namespace), name).default

        on_miss = f"miss_{len(_operators)}"
        define_private(on_miss, f"({', '.join(['int table', *schema.plain])}) -> Tensor[]")
        PRIVATE.impl(on_miss, self._miss, "CompositeExplicitAutograd")
        native = _C.implement_operator(
            namespace, name, f"{PRIVATE.ns}::{on_miss}", schema.kinds, kernel._runner.last_plan
        )
        torch.library.register_fake(self.overload, self._fake, lib=self.library)
        kernel._reset_hooks.append(native.forget_plans)
        kernel._operators.append(self.overload)

    def _miss(self, table: int, *args: Any) -> list[torch.Tensor]:
        try:
            return self._serve(table, args)
        except BaseException as error:
            _C.defer_error(error)
            return []

    def _serve(self, table: int, args: tuple[Any, ...]) -> list[torch.Tensor]:
        args = self.schema.with_defaults(args)
        result, written, plan = self.kernel._runner.call_for_operator(args)
        declared = [args[i] for i in self.schema.mutated if args[i] is not None]
        for tensor in written:
            if not any(map(_alias_test(tensor), declared)):
                name = self.kernel._names[[id(arg) for arg in args].index(id(tensor))]
                raise exc.InvalidAPIUsage(
                    f"{self.kernel.name} writes to `{name}` in a way that register_op cannot see "
                    "in its source. Store into it by name."
                )
        results = self._results(result, args)
        if plan is not None:
            _C.add_plan(table, plan)
        return results

    def _fake(self, *args: Any, **kwargs: Any) -> Any:
        args = self.schema.with_defaults(self.kernel.normalize_args(*args, **kwargs))
        results = self._results(self.kernel._runner.run_for_shapes(args), args)
        return tuple(results) if len(results) > 1 else next(iter(results), None)

    def _results(self, result: Any, args: tuple[Any, ...]) -> list[torch.Tensor]:
        """An operator's results share no memory with its arguments or with each other."""
        items = [] if result is None else result if isinstance(result, tuple | list) else [result]
        if len(items) != self.schema.result_count or not all(map(torch.is_tensor, items)):
            kinds = ", ".join(type(item).__name__ for item in items)
            raise exc.InvalidAPIUsage(
                f"{self.kernel.name} returned ({kinds}), but its annotation promises "
                f"{self.schema.result_count} tensor(s)."
            )
        inputs = list(filter(torch.is_tensor, args))
        results: list[torch.Tensor] = []
        for item in items:
            is_shared = any(map(_alias_test(item), inputs + results))
            results.append(item.detach().clone() if is_shared else item)
        return results


def _alias_test(tensor: torch.Tensor) -> Callable[[torch.Tensor], bool]:
    return functools.partial(torch._C._is_alias_of, tensor)  # type: ignore[attr-defined]
