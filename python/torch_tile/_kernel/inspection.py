"""Shows what the compiler makes of one call, for any machine."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .. import _C, exc
from .._backends.compiling import choose_backend, observer_for, printer_for, public_config
from .._backends.explaining import lines_of, remarks_on
from .._C import Generality
from .._config import as_config, overridden
from .._frontend.host.tracer import Job, Loops
from .._frontend.objects.devices import device_of
from .._runtime.base_kernel import BaseKernel
from .._runtime.cost import Cost, count_cost
from .._settings import is_backend
from .standalone import standalone_file


class Inspection:
    def __init__(self, kernel: BaseKernel, args: tuple[Any, ...]) -> None:
        self.kernel = kernel
        self._args = args
        self._device = device_of(args)

    def to_code(
        self,
        config: Mapping[str, Any] | None = None,
        *,
        backend: str | None = None,
        arch: str | None = None,
    ) -> str:
        """The source of each top-level loop: CUDA or HIP C++, or LLVM IR for the CPU.

        A backend that prints Python gives a file with the host code too, which needs no torch-tile.
        Any backend works on any machine, with CPU or meta tensors.
        """
        kernel, runner = self.kernel, self.kernel._runner
        job = self._job_for_code(config, backend, arch)
        loops, attempt = runner.trace_job(job, self._args)
        work = [
            (function, own, observer_for(function, kernel.settings))
            for function, own in loops.launches
        ]
        with runner.locating_errors():
            if not job.backend.source_backend:
                return "\n".join(job.backend.source(*each) for each in work)
            target = job.backend.target
            kernels = [_C.compile_to_source(f, own, target, watch) for f, own, watch in work]
        inputs = dict(zip(kernel._names, kernel._with_constexprs(self._args), strict=True))
        return standalone_file(kernel.name, kernels, attempt, kernel._parameters, inputs)

    def explain(
        self,
        config: Mapping[str, Any] | None = None,
        *,
        backend: str | None = None,
        arch: str | None = None,
    ) -> str:
        """What the compiler makes of each line, and for each slow choice, why and what to change.

        Any backend works on any machine, with CPU or meta tensors. Nothing is run.
        """
        runner, job = self.kernel._runner, self._job_for_any_machine(config, backend, arch)
        loops, _ = runner.trace_job(job, self._args)
        used = overridden(job.config, public_config(loops.configs))
        machine = job.backend.target.name if job.backend.name != "cpu" else "the CPU"
        lines = [f"{self.kernel.name} on {machine}, with {used!r}"]
        for number, launch in enumerate(loops.launches, 1):
            with runner.locating_errors():
                remarks = remarks_on(*launch, job.backend)
            lines += ["", f"Launch {number} of {len(loops.launches)}", *lines_of(remarks)]
        if not loops.is_host_traced:
            lines += ["", "The host code runs in Python at each call. TILE_LOGS=1 says why."]
        return "\n".join(lines)

    def cost(self, config: Mapping[str, Any] | None = None) -> Cost:
        """The FLOPs and bytes of a call with these arguments. Nothing is compiled or run."""
        return count_cost(self._trace(config), self._args)

    def _trace(
        self, config: Mapping[str, Any] | None, backend: str | None = None, arch: str | None = None
    ) -> Loops:
        return self.kernel._runner.trace_job(self._job(config, backend, arch), self._args)[0]

    def _job_for_code(
        self, config: Mapping[str, Any] | None, backend: str | None, arch: str | None
    ) -> Job:
        job = self._job_for_any_machine(config, backend, arch)
        if job.backend.source_backend:  # The file cannot trace again.
            return job._replace(generality=Generality.ANY_SIZE_CLASS)
        return job

    def _job_for_any_machine(
        self, config: Mapping[str, Any] | None, backend: str | None, arch: str | None
    ) -> Job:
        if not is_backend(backend):
            raise exc.InvalidAPIUsage(f"There is no backend {backend!r}.")
        return self._job(config, backend or printer_for(self.kernel.settings.backend, arch), arch)

    def _job(self, config: Mapping[str, Any] | None, backend: str | None, arch: str | None) -> Job:
        kernel = self.kernel
        target = choose_backend(backend or kernel.settings.backend, self._device, arch)
        if config is None:
            config = kernel._runner.chooser.choose(self._args, target).config
        return kernel._runner.job_for(self._args, as_config(config), target)
