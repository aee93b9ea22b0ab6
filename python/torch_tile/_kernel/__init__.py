"""The `kernel` decorator."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any, overload

import torch

from .. import exc
from .._base import modes
from .._base.sequences import flattened
from .._config import Config, as_config
from .._dispatch.no_gradient import is_making_a_graph, needs_only_backward
from .._frontend.syntax.helpers import as_helper
from .._runtime.base_kernel import BaseKernel, ConfigLike
from .._runtime.hooks import Hooks
from .._runtime.runner import Runner
from .._runtime.shortcut import needs_operator
from .._settings import Settings
from ..autotuner._choice import Chooser
from ..autotuner._session import autotune
from .bound import BoundKernel


class Kernel(BaseKernel):
    """A function that is compiled when it is first called with each kind of arguments."""

    def _new_runner(self) -> Runner:
        return Runner(self, Chooser(self))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return self._call_while_compiling(args, kwargs)
        result = self._runner.routes.follow(args, kwargs)
        if result is not NotImplemented:
            return result
        if getattr(modes.active(), "on_device", False):  # Ref-eager is running device code.
            return as_helper(self)(*args, **kwargs)
        if self._operators and (
            needs_operator(*args, *kwargs.values())
            or needs_operator(*flattened([args, *kwargs.values()]))
            or any(isinstance(x, torch.nn.ParameterList) for x in (*args, *kwargs.values()))
        ):
            return self._operators[0](*args, **kwargs)
        if is_making_a_graph():
            return self._call_while_compiling(args, kwargs)
        if kwargs or not len(args) == len(self._names) == self._positional_count:
            args = self.normalize_args(*args, **kwargs)
        if self._former_gradient and needs_only_backward(flattened(args)):
            return self._former_gradient(args)
        with torch._C._profiler._RecordFunctionFast(self.name):
            return self._runner.call(args)

    def bind(self, args: Sequence[Any]) -> BoundKernel:
        """The kernel for arguments like these. Nothing is compiled yet."""
        return BoundKernel(self, self._complete(args))

    def autotune(self, args: Sequence[Any], *, force: bool = True, **options: Any) -> Config:
        """Searches now, and uses the fastest config for later calls like this one.

        With `force=False` it keeps to the kernel's `configs`, and takes a stored result. `options`
        are `effort`, `budget_seconds`, `save_to`, and any other `autotune_` setting.
        """
        return autotune(self, [args], force, options)

    def autotune_multi(
        self, arg_sets: Sequence[Sequence[Any]], *, force: bool = True, **options: Any
    ) -> Config:
        """Finds one config for all these calls. It also takes `aggregation` and `relative_to`."""
        options.pop("cache_tag", None)  # Helion's. A result here is keyed by the traced code.
        return autotune(self, arg_sets, force, options)

    def _variant(self, configs: Sequence[ConfigLike], hooks: Hooks) -> Kernel:
        return _rebuilt(self.fn, configs, self.settings, self._key, hooks, type(self))

    def _call_while_compiling(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from .._torch.compile import compiled_call  # It needs Dynamo, which is slow to import.

        return compiled_call.call(self, args, kwargs)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By its name in its module, as a function is pickled; else from its parts."""
        scope = getattr(sys.modules.get(self.__module__), "__dict__", {})
        for name, value in list(scope.items()):
            if value is self:
                return str(name)
        if self._operators:  # Its copy would have no gradient.
            raise exc.InvalidAPIUsage(f"To pickle {self.name}, make it a global of its module.")
        return _rebuilt, (self.fn, self.configs, self.settings, self._key, self._hooks, type(self))


def _rebuilt(
    fn: Callable[..., Any],
    configs: Sequence[ConfigLike],
    settings: Settings,
    key: Callable[..., Hashable] | None,
    hooks: Hooks,
    kind: type[Kernel],
) -> Kernel:
    made = kind(fn, settings=settings, key=key)
    made._hooks = hooks
    made.configs = configs
    return made


@overload
def kernel(fn: Callable[..., Any], **options: Any) -> Kernel: ...
@overload
def kernel(fn: None = None, **options: Any) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(
    fn: Callable[..., Any] | None = None,
    *,
    config: ConfigLike | None = None,
    configs: Sequence[ConfigLike] | None = None,
    key: Callable[..., Hashable] | None = None,
    **settings: Any,
) -> Kernel | Callable[[Callable[..., Any]], Kernel]:
    """Makes a function a kernel. It works bare, with arguments, or as a plain call.

    The other keywords are those of `Settings`; `settings=Settings(...)` gives them all at once.
    `key(*args)` returns a hashable value, and calls that differ in it are specialised apart.
    """
    if config is not None and configs is not None:
        raise exc.InvalidAPIUsage("Give a kernel `config` or `configs`, not both.")
    if "settings" in settings and len(settings) > 1:
        raise exc.InvalidAPIUsage("Give a kernel `settings` or single settings, not both.")
    chosen = [as_config(each) for each in ([config] if config is not None else configs or ())]

    def decorate(function: Callable[..., Any]) -> Kernel:
        own = settings["settings"] if "settings" in settings else Settings(**settings)
        return Kernel(function, configs=chosen, settings=own, key=key)

    return decorate if fn is None else decorate(fn)


jit = kernel
