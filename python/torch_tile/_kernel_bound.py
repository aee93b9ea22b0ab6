"""A kernel together with example arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from . import exc
from ._config import Config, as_config
from ._cost import Cost, count_cost
from ._host.backends import choose_backend, observer_for
from ._host.devices import device_of
from ._host.native_config import public_config
from ._host.tracer import Loops
from ._settings import RefMode, is_backend

if TYPE_CHECKING:
    from ._kernel import Kernel


class ConfigSpec:
    """The configs that suit a bound kernel."""

    def __init__(self, bound: BoundKernel) -> None:
        self._bound = bound

    def default_config(self) -> Config:
        """What the compiler picks when it is given no config."""
        return public_config(self._bound._trace(Config()).configs)


class BoundKernel:
    """What `Kernel.bind` returns. It holds on to its example arguments."""

    def __init__(self, kernel: Kernel, args: tuple[Any, ...]) -> None:
        self.kernel = kernel
        self._args = args
        self._device = device_of(args)

    @property
    def config_spec(self) -> ConfigSpec:
        return ConfigSpec(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.kernel(*args, **kwargs)

    def to_code(
        self,
        config: Mapping[str, Any] | None = None,
        *,
        backend: str | None = None,
        arch: str | None = None,
    ) -> str:
        """The source of each top-level loop: CUDA C++, or LLVM IR for the CPU.

        Any backend works on any machine, with CPU or meta tensors.
        """
        if not is_backend(backend):
            raise exc.InvalidAPIUsage(f"There is no backend {backend!r}.")
        loops = self._trace(config, backend or ("cuda" if arch else None), arch)
        with self.kernel._runner.locating_errors():
            return "\n".join(
                loops.backend.source(function, own, observer_for(function, self.kernel.settings))
                for function, own in zip(loops.functions, loops.configs, strict=True)
            )

    to_triton_code = to_code

    def cost(self, config: Mapping[str, Any] | None = None) -> Cost:
        """The FLOPs and bytes of a call with these arguments. Nothing is compiled or run."""
        return count_cost(self._trace(config), self._args)

    def compile_config(self, config: Mapping[str, Any]) -> Callable[..., Any]:
        """Compiles with this config, and returns a callable that takes the kernel's arguments."""
        original = self.kernel
        fixed = type(original)(
            original.fn, configs=[config], settings=original.settings, key=original._key
        )
        fixed._runner.binaries = original._runner.binaries
        if original.settings.ref_mode is RefMode.OFF:
            fixed._runner.prepare(self._args)
        return fixed

    def set_config(self, config: Mapping[str, Any]) -> None:
        """Uses this config for every later call with the same specialisation key."""
        self.kernel._bound_configs[self.kernel.specialization_key(self._args)] = as_config(config)
        self.kernel._forget_plans()

    def run_ref(self, *args: Any, **kwargs: Any) -> Any:
        """Runs the kernel as ordinary PyTorch."""
        return self.kernel._runner.run_eagerly(self.kernel.normalize_args(*args, **kwargs))

    def _trace(
        self, config: Mapping[str, Any] | None, backend: str | None = None, arch: str | None = None
    ) -> Loops:
        kernel = self.kernel
        chosen = kernel._config_for(self._args) if config is None else as_config(config)
        target = choose_backend(backend or kernel.settings.backend, self._device, arch)
        return kernel._runner.trace_loops(self._args, chosen or Config(), target)
