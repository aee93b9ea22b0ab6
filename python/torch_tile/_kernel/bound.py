"""A kernel together with example arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .. import _C, exc
from .._backends.compiling import choose_backend, observer_for, printer_for, public_config
from .._backends.explaining import lines_of, remarks_on
from .._C import Generality
from .._config import Config, as_config, overridden
from .._frontend.host.tracer import Job, Loops
from .._frontend.objects.devices import device_of
from .._runtime.cost import Cost, count_cost
from .._runtime.hooks import Hooks
from .._settings import RefMode, is_backend
from .standalone import standalone_file

if TYPE_CHECKING:
    from . import Kernel


class ConfigSpec:
    """The configs that suit a bound kernel."""

    def __init__(self, bound: BoundKernel) -> None:
        self._bound = bound

    def default_config(self) -> Config:
        """What the compiler picks when it is given no config."""
        values = self._bound.kernel._first_constants()
        loops = self._bound._trace(values)
        tunables = {name: each.default() for name, each in loops.tunables.items()}
        return overridden(Config({**public_config(loops.configs), **tunables}), values)


class BoundKernel:
    """What `Kernel.bind` returns. It holds on to its example arguments."""

    def __init__(self, kernel: Kernel, args: tuple[Any, ...]) -> None:
        self.kernel = kernel
        self._args = args
        self._device = device_of(args)

    @property
    def config_spec(self) -> ConfigSpec:
        return ConfigSpec(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.kernel(*args, **kwargs)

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
        job = self._job_for_any_machine(config, backend, arch)
        if job.backend.source_backend:  # The file cannot trace again.
            job = job._replace(generality=Generality.ANY_SIZE_CLASS)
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

    def to_triton_code(
        self, config: Mapping[str, Any] | None = None, *, arch: str | None = None
    ) -> str:
        return self.to_code(config, backend="triton", arch=arch)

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

    def compile_config(self, config: Mapping[str, Any]) -> Callable[..., Any]:
        """Compiles with this config, and returns a callable that takes the kernel's arguments."""
        original = self.kernel
        fixed = original._variant([config], Hooks(original._hooks.heuristics))
        fixed._omit(original._supplied)
        fixed._runner.chooser.may_be_forced = False
        fixed._runner.binaries = original._runner.binaries
        if original.settings.ref_mode is RefMode.OFF:
            fixed._runner.prepare(self._args)
        return fixed

    def set_config(self, config: Mapping[str, Any]) -> None:
        """Uses this config for every later call with the same specialisation key."""
        self.kernel._install(self._args, as_config(config))

    def autotune(
        self, args: Sequence[Any] | None = None, *, force: bool = True, **options: Any
    ) -> Config:
        """As `Kernel.autotune`, by default with the bound arguments."""
        return self.kernel.autotune(self._args if args is None else args, force=force, **options)

    def run_ref(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the kernel as ordinary PyTorch."""
        return self.kernel._runner.call(self.kernel.normalize_args(*args, **kwargs), eagerly=True)

    def _trace(
        self, config: Mapping[str, Any] | None, backend: str | None = None, arch: str | None = None
    ) -> Loops:
        return self.kernel._runner.trace_job(self._job(config, backend, arch), self._args)[0]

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
