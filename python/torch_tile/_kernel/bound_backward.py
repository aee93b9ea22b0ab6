"""The derived backward pass of a kernel with example arguments."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from .._backends.compiling import choose_backend
from .._base.text import with_unit
from .._config import Config
from .._dispatch.journal import keeping_random_state
from .._frontend.host.tracer import Job
from .._frontend.objects.structure import leaves_of
from .._runtime.cost import Cost, count_cost
from ..autotuner._memory import scratch_copy
from ..autotuner._session import autotune
from .derived_call import DerivedCall
from .inspection import Inspection


class BoundBackward:
    """What `BoundKernel.backward` returns. A `config` given to a method is the backward pass's."""

    def __init__(self, forward: Inspection, config: Config | None) -> None:
        self._forward, self._config = forward, config

    def to_code(
        self,
        config: Mapping[str, Any] | None = None,
        *,
        backend: str | None = None,
        arch: str | None = None,
    ) -> str:
        """As `BoundKernel.to_code`. Host code that it prints takes one flat list."""
        call = self._derive(self._forward._job_for_code(self._config, backend, arch))
        return _inspection_of(call).to_code(config, backend=backend, arch=arch)

    def explain(
        self,
        config: Mapping[str, Any] | None = None,
        *,
        backend: str | None = None,
        arch: str | None = None,
    ) -> str:
        """As `BoundKernel.explain`, and what the forward pass keeps for it."""
        call = self._derive(self._forward._job_for_any_machine(self._config, backend, arch))
        heading, *rest = (
            _inspection_of(call).explain(config, backend=backend, arch=arch).split("\n")
        )
        return "\n".join([heading, "", *self._lines_about(call), *rest])

    def cost(self, config: Mapping[str, Any] | None = None) -> Cost:
        """The FLOPs and bytes of the backward pass alone. Nothing is compiled or run."""
        call = self._derive(self._forward._job(self._config, None, None))
        return count_cost(_inspection_of(call)._trace(config), self._forward._args)

    def autotune(self, *, force: bool = True, **options: Any) -> Config:
        """As `Kernel.autotune`, for the backward passes of later calls like this one.

        It runs the forward pass once on copies of the arguments, and makes up the gradients.
        """
        kernel, args = self._forward.kernel, self._forward._args
        backend = choose_backend(kernel.settings.backend, self._forward._device)
        config = self._config
        if config is None:  # The backward pass depends on it, so it must be the final one.
            config = kernel._runner.chooser.choose(args, backend, may_search=True).config
        call = self._derive(kernel._runner.job_for(args, config, backend))
        # With no real times, the search refuses.
        inputs = _real_inputs(call) if backend.has_real_times else call.example_inputs()
        return autotune(call.backward, [(inputs,)], force, options)

    def _derive(self, job: Job) -> DerivedCall:
        return DerivedCall.traced(self._forward.kernel, job, self._forward._args)

    def _lines_about(self, call: DerivedCall) -> Iterator[str]:
        names = self._names_of_leaves(call)
        yield f"It gives the gradient of {', '.join(names[i] for i in call.passes.wanted)}"
        yield f"The forward pass keeps{'' if call.passes.kept else ' nothing'}"
        known = [*call.leaves, *call.made]
        names += [f"result {i}" for i in range(call.passes.result_count)]
        for place in call.passes.kept:
            x, name = known[place], names[place] if place < len(names) else "extra"
            form = f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}"
            yield f"  {name:<10} {form}, {with_unit(x.numel() * x.itemsize, 'B')}"

    def _names_of_leaves(self, call: DerivedCall) -> list[str]:
        kernel, args = self._forward.kernel, self._forward._args
        names: list[str] = []
        for name, arg in zip(kernel._names, kernel._with_constexprs(args), strict=True):
            own = leaves_of(arg)
            names += [name if x is arg else f"{name}[{i}]" for i, x in enumerate(own)]
        return names + [f"captured {i}" for i in range(len(call.leaves) - len(names))]


def _inspection_of(call: DerivedCall) -> Inspection:
    return Inspection(call.backward, (call.example_inputs(),))


def _real_inputs(call: DerivedCall) -> list[Any]:
    device = call.job.backend.device
    generator = torch.Generator(device)

    def gradient_like(x: torch.Tensor) -> torch.Tensor:
        return torch.empty_like(x, dtype=torch.float32).normal_(generator=generator).to(x.dtype)

    with torch.no_grad(), keeping_random_state(device):
        leaves = list(scratch_copy(tuple(call.leaves)))
        return call.inputs_of_backward(leaves, call.forward(leaves), gradient_like)
