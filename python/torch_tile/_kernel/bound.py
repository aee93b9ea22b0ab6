"""A kernel together with example arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._backends.compiling import public_config
from .._config import Config, as_config, overridden
from .._runtime.hooks import Hooks
from .._settings import RefMode
from .bound_backward import BoundBackward
from .inspection import Inspection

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


class BoundKernel(Inspection):
    """What `Kernel.bind` returns. It holds on to its example arguments."""

    kernel: Kernel

    @property
    def config_spec(self) -> ConfigSpec:
        return ConfigSpec(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.kernel(*args, **kwargs)

    def to_triton_code(
        self, config: Mapping[str, Any] | None = None, *, arch: str | None = None
    ) -> str:
        return self.to_code(config, backend="triton", arch=arch)

    def backward(self, config: Mapping[str, Any] | None = None) -> BoundBackward:
        """The backward pass that is derived for this call, with `config` for its forward pass.

        It is for the arguments that require a gradient, or for every float tensor if none does,
        and for a gradient of every result. Nothing is derived yet.
        """
        return BoundBackward(self, None if config is None else as_config(config))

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
