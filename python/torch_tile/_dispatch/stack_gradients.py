"""Autograd cannot follow the addresses of a StackTensor, so they may be those of any tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from .. import exc
from .._frontend.objects.structure import find_items, leaves_of
from .._frontend.syntax.kernel_source import KernelSource
from .._frontend.syntax.mutation import mutated_parameters
from .named_values import places_named_by
from .no_gradient import check_before_run, is_recording, may_differentiate, record_run
from .protection import shares_memory


def run_with_stacks(source: KernelSource, run: Callable[[Any], Any], args: tuple[Any, ...]) -> Any:
    """Gives `run(args)`, as if it read each tensor that the kernel is given or names."""
    named = [read() for read in places_named_by(source.fn, args).values()]
    tensors = find_items([leaves_of(args), named], Tensor)
    if not may_differentiate(tensors):
        return run(args)
    check_before_run(source, tensors, [])
    if is_recording() and any(x.requires_grad for x in tensors) and mutated_parameters(source):
        raise exc.UnsupportedOperation(
            f"{source.name} has no gradient, and autograd cannot know what it writes through a "
            "StackTensor. Call it under torch.no_grad(), or detach its inputs."
        ).at(source.file, source.tree.lineno)
    result = run(args)
    made = [x for x in find_items(result, Tensor) if not shares_memory(x, tensors)]
    record_run(source, tensors, made)
    return result
