"""Serves a call that needs a gradient, for an operator that was given none."""

from __future__ import annotations

from typing import Any

import torch

from ..._dispatch.no_gradient import Refusal, check_before_run, is_making_a_graph
from ..._dispatch.protection import protecting
from ..._runtime.base_kernel import BaseKernel
from ..autocast import autocast_off
from ..compile.floats import functional_mode
from ..compile.relay import loan_to
from ..schema import Schema
from .recording import Captured, obstacle_to, recorded, steady_writes


def call_plainly(kernel: BaseKernel, schema: Schema, args: tuple[Any, ...]) -> Any:
    for i in schema.floats:  # The dispatcher would have made it one.
        if type(args[i]) is int:
            args = (*args[:i], float(args[i]), *args[i + 1 :])
    if schema.tensor_lists:
        named = kernel._named_tensors(args)
    else:
        named = [(schema.names[i], args[i]) for i in schema.tensors if args[i] is not None]
    written = schema.written(args) if schema.mutated else []
    with protecting(kernel.name, named, written), autocast_off():
        result = kernel._runner.call(args)
    return schema.pack(*schema.own_results(kernel.name, result, [x for _, x in named]))


def call_observed(kernel: BaseKernel, operator: Any, schema: Schema, args: tuple[Any, ...]) -> Any:
    source, written = kernel._runner.source, schema.written(args)
    tensors = list(filter(torch.is_tensor, schema.flatten(args)))
    steady = steady_writes(kernel, args, tensors) if written else set()
    check_before_run(source, tensors, [x for x in written if id(x) not in steady])
    captured = _captured_by(kernel, operator.name())
    if cause := obstacle_to([*tensors, *captured.tensors], written, captured):
        message = f"{operator.name()} has no gradient. {cause}"
        raise Refusal(message, source.file, source.tree.lineno).error()
    with autocast_off():
        return recorded(operator, args, written, captured, steady)


def _captured_by(kernel: BaseKernel, name: str) -> Captured:
    if not is_making_a_graph():
        return Captured([x for x in kernel._runner.named.guards().tensors if x.requires_grad])
    if mode := functional_mode():
        places, lent, written = loan_to(mode, name)
        return Captured(lent, places if lent else None, bool(written))
    return Captured()
