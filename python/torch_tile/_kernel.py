"""The `kernel` decorator."""

from __future__ import annotations

import functools
import inspect
import itertools
import types
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, overload

import torch

from . import exc
from ._config import Config, as_config
from ._host.runner import Runner
from ._host.shortcut import needs_operator
from ._host.structure import key_of
from ._kernel_bound import BoundKernel
from ._settings import Settings
from .language import constexpr

ConfigLike = Mapping[str, Any]

# A compiled graph can hold a string, but not a kernel.
kernels_by_label: weakref.WeakValueDictionary[str, Kernel] = weakref.WeakValueDictionary()
_serials = itertools.count()


class Kernel:
    """A function that is compiled when it is first called with each kind of arguments."""

    def __init__(
        self,
        fn: Callable[..., Any],
        *,
        configs: Sequence[ConfigLike] | None = None,
        settings: Settings | None = None,
        key: Callable[..., Hashable] | None = None,
    ) -> None:
        if not isinstance(fn, types.FunctionType) or hasattr(fn, "__wrapped__"):
            raise exc.InvalidAPIUsage("@kernel must be the innermost decorator of a function.")
        functools.update_wrapper(self, fn)
        self.fn = fn
        self.name = fn.__name__
        self.signature = inspect.signature(fn)
        parameters = self.signature.parameters.values()
        if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters):
            raise exc.InvalidAPIUsage(f"The kernel {self.name} cannot take *args or **kwargs.")
        self._names = tuple(self.signature.parameters)
        self._positional_count = fn.__code__.co_argcount
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self._constants = [i for i, p in enumerate(parameters) if _is_constexpr(p.annotation)]
        self._key = key
        self._bound_configs: dict[Hashable, Config] = {}
        self._operators: list[Any] = []
        self._has_fakes = False  # Whether PyTorch takes the results' shapes from the host code.
        self._label = f"{self.name}#{next(_serials)}"
        kernels_by_label[self._label] = self
        self._reset_hooks: list[Callable[[], None]] = []
        self._runner = Runner(self)
        self.configs = configs or ()
        self.settings = settings or Settings()

    @property
    def configs(self) -> list[Config]:
        return list(self._configs)

    @configs.setter
    def configs(self, configs: Sequence[ConfigLike]) -> None:
        self._configs = tuple(map(as_config, configs))
        self._forget_plans()

    @property
    def settings(self) -> Settings:
        return self._settings

    @settings.setter
    def settings(self, settings: Settings) -> None:
        self._settings = settings
        settings._kernels.add(self)
        self._forget_plans()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return self._call_while_compiling(args, kwargs)
        result = self._runner.routes.follow(args, kwargs)
        if result is not NotImplemented:
            return result
        if self._operators and needs_operator(*args, *kwargs.values()):
            return self._operators[0](*args, **kwargs)
        if kwargs or not len(args) == len(self._names) == self._positional_count:
            args = self.normalize_args(*args, **kwargs)
        with torch._C._profiler._RecordFunctionFast(self.name):
            return self._runner.call(args)

    def normalize_args(self, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Every argument by position, with the defaults filled in."""
        rest = self._names[len(args) :]
        given = {**self._defaults, **kwargs}
        is_valid = all(name in given for name in rest) and all(name in rest for name in kwargs)
        if not is_valid or len(args) > self._positional_count:
            try:
                self.signature.bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{self.name}(): {error}") from None
        return (*args, *(given[name] for name in rest))

    def specialization_key(self, args: Sequence[Any]) -> Hashable:
        """Equal for calls that take the same config."""
        leaves: list[Any] = []
        args = self._with_constexprs(self._complete(args))
        key = key_of(args, leaves), self._user_key(args)
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        if self.settings.static_shapes:
            return key, *((x.dtype, x.device, x.shape, x.stride()) for x in tensors)
        return key, *((x.dtype, x.device, x.ndim) for x in tensors)

    def bind(self, args: Sequence[Any]) -> BoundKernel:
        """The kernel for arguments like these. Nothing is compiled yet."""
        return BoundKernel(self, self._complete(args))

    def reset(self) -> None:
        """Forgets all compiled code, and each config that `set_config` installed."""
        self._bound_configs.clear()
        self._runner.binaries.clear()
        self._forget_plans()

    def _forget_plans(self) -> None:
        self._runner.forget_plans()
        for hook in self._reset_hooks:
            hook()

    def _keep_result_shapes(self) -> None:
        if not self._has_fakes:
            self._has_fakes = True
            self._forget_plans()

    def _named_tensors(self, args: tuple[Any, ...]) -> list[tuple[str, torch.Tensor]]:
        """Each tensor among the arguments, with the name of the parameter that holds it."""
        named = []
        for name, arg in zip(self._names, args, strict=True):
            leaves: list[Any] = []
            key_of(arg, leaves)
            named += [(name, leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)]
        return named

    def _complete(self, args: Sequence[Any]) -> tuple[Any, ...]:
        if not isinstance(args, list | tuple):
            raise exc.InvalidAPIUsage(f"The arguments of {self.name} must come as one tuple.")
        return tuple(args) if len(args) == len(self._names) else self.normalize_args(*args)

    def _with_constexprs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(
            constexpr(arg) if i in self._constants and not isinstance(arg, constexpr) else arg
            for i, arg in enumerate(args)
        )

    def _user_key(self, args: tuple[Any, ...]) -> Hashable:
        if self._key is None:
            return None
        return self._key(*(arg.value if isinstance(arg, constexpr) else arg for arg in args))

    def _config_for(self, args: tuple[Any, ...]) -> Config | None:
        default = self._configs[0] if self._configs else None
        if not self._bound_configs:
            return default
        return self._bound_configs.get(self.specialization_key(args), default)

    def _call_while_compiling(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._operators:
            return self._operators[0](*args, **kwargs)
        from ._host import compiled_call  # It needs Dynamo, which is slow to import.

        return compiled_call.call(self, self.normalize_args(*args, **kwargs))

    def __repr__(self) -> str:
        return f"<Kernel {self.name}>"


def _is_constexpr(annotation: object) -> bool:
    if isinstance(annotation, str):
        return annotation.strip("'\"").rpartition(".")[2] == "constexpr"
    return annotation is constexpr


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
