"""Derives the passes of an example call, and their inputs, without running it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import torch

from .. import _C, exc
from .._base.threads import cached_property
from .._config import Config
from .._dispatch.no_gradient import HostNeedsAutograd
from .._frontend.host.tracer import Attempt, Job, Loops
from .._frontend.objects.structure import leaves_of
from .._frontend.symbolic.guards import PythonGuards
from .._frontend.symbolic.scalar import hint_of
from .._frontend.symbolic.values import HostTensor
from .._runtime.base_kernel import BaseKernel
from .._runtime.gradients.kernels import DerivedKernel
from .._runtime.outcomes import result_template
from .._runtime.plan_cache import firsts_of
from .._torch.examples import on_device


class DerivedCall:
    def __init__(
        self,
        kernel: BaseKernel,
        attempt: Attempt,
        leaves: list[Any],
        asked: Collection[int] = (),
    ) -> None:
        """For the gradients of the leaves at `asked`, or else of every float tensor."""
        self.kernel, self.job, self.leaves = kernel, attempt.job, leaves
        used = attempt.program.differentiated_arguments()
        floats = [i for i in used if leaves[i].is_floating_point()]
        wanted = [i for i in floats if i in asked] if asked else floats
        firsts = firsts_of(leaves) if attempt.program.written_arguments() else ()
        with _explaining_refusals(kernel):
            if not wanted:
                which = "tensor that requires a gradient" if asked else "float tensor"
                raise exc.InvalidAPIUsage(
                    f"{kernel.name} has no backward pass, since it uses no {which}."
                )
            self.passes = kernel._runner._derive(
                attempt.whole, attempt.whole_configs, wanted, firsts
            )
            if not any(self.passes.is_varying):
                raise exc.InvalidAPIUsage(
                    f"{kernel.name} has no backward pass, since no float that it returns or writes "
                    "depends on a tensor that needs a gradient."
                )
        self.forward = cast(DerivedKernel, self.passes.forward)
        self.backward = cast(DerivedKernel, self.passes.backward)

    @classmethod
    def traced(cls, kernel: BaseKernel, job: Job, args: tuple[Any, ...]) -> DerivedCall:
        """For the tensors that require a gradient, if any does."""
        runner, inputs = kernel._runner, kernel._inputs(args, job.supplied)
        tracer = runner._tracer(job, PythonGuards(), [])
        with _explaining_refusals(kernel):
            runner._trace(tracer, inputs)
            result_template(tracer.attempt)
        leaves = [*leaves_of(inputs), *tracer.attempt.captured]
        asked = [i for i, x in enumerate(leaves) if torch.is_tensor(x) and x.requires_grad]
        return cls(kernel, tracer.attempt, leaves, asked)

    def config_of_backward(self, inputs: list[Any]) -> Config:
        return self.backward._runner.chooser.choose((inputs,), self.job.backend).config

    def trace(
        self,
        kernel: DerivedKernel,
        inputs: list[Any],
        config: Config | None = None,
        generality: _C.Generality | None = None,
    ) -> tuple[Loops, Attempt]:
        """One of the passes, for the machine that the call was traced for."""
        runner, args, backend = kernel._runner, (inputs,), self.job.backend
        with _explaining_refusals(self.kernel):
            job = runner.job_for(args, config or Config(), backend)
            job = job._replace(generality=self.job.generality if generality is None else generality)
            tracer = runner._tracer(job, PythonGuards(), [])
            return runner._trace(tracer, args), tracer.attempt

    @cached_property
    def made(self) -> list[torch.Tensor]:
        """Meta tensors for what the forward pass gives."""
        return list(map(layout_of, self.trace(self.forward, self.leaves)[1].result))

    def example_inputs(self) -> list[Any]:
        """Of the backward pass. Those that are not the call's own have no memory."""
        inputs = self.inputs_of_backward(
            self.leaves, self.made, lambda x: torch.empty_like(x, device="meta")
        )
        stand_ins = on_device(tuple(inputs), self.job.backend.device)
        own = set(map(id, self.leaves))
        return [x if id(x) in own else other for x, other in zip(inputs, stand_ins, strict=True)]

    def inputs_of_backward(
        self,
        leaves: Sequence[Any],
        made: Sequence[torch.Tensor],
        gradient_like: Callable[[torch.Tensor], torch.Tensor],
    ) -> list[Any]:
        passes, known = self.passes, [*leaves, *made]
        outputs = [*made[: passes.result_count], *(leaves[i] for i in passes.written)]
        pairs = zip(outputs, passes.is_varying, strict=True)
        gradients = [gradient_like(x) if varies else None for x, varies in pairs]
        kept = [known[place] for place in passes.kept]
        return passes.inputs_of_backward(passes.numbers_of(leaves), kept, gradients)


def layout_of(x: HostTensor) -> torch.Tensor:
    sizes, strides = ([int(hint_of(n)) for n in each] for each in (x.shape, x.stride()))
    return torch.empty_strided(sizes, strides, dtype=x.dtype, device="meta")


@contextmanager
def _explaining_refusals(kernel: BaseKernel) -> Iterator[None]:
    with kernel._runner.locating_errors():
        try:
            yield
        except (_C.Untraceable, HostNeedsAutograd) as reason:
            raise exc.UnsupportedOperation(
                f"{kernel.name} has no single backward pass. Its host code runs in Python, where "
                f"PyTorch differentiates it, since {reason}."
            ) from None
