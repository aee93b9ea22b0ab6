"""A kernel's function, parameters, configs and settings, which every layer above works on."""

from __future__ import annotations

import functools
import inspect
import itertools
import types
import weakref
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from .. import exc
from .._config import Config, as_config
from .._frontend.objects.structure import key_of, tensors_of
from .._frontend.syntax.source_files import keep_sources_for
from .._settings import Settings
from ..language import constexpr
from .hooks import Hooks

if TYPE_CHECKING:
    from .runner import Runner

ConfigLike = Mapping[str, Any]
Supplied = Sequence[tuple[int, Any]]

_NO_DEFAULT = inspect.Parameter.empty

# A compiled graph can hold a string, but not a kernel.
kernels_by_label: weakref.WeakValueDictionary[str, BaseKernel] = weakref.WeakValueDictionary()
_serials = itertools.count()


class BaseKernel:
    """`Kernel` adds what needs the autotuner or PyTorch's compilers."""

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
        if not (key is None or callable(key)):
            raise exc.InvalidAPIUsage(
                f"A kernel's `key` must be a function; got {key!r}. Names go to @autotune."
            )
        functools.update_wrapper(self, fn)  # type: ignore[arg-type]
        keep_sources_for(fn)
        self.fn = fn
        self.name = fn.__name__
        self._parameters = inspect.signature(fn).parameters  # With those that a caller omits.
        parameters = self._parameters.values()
        if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters):
            raise exc.InvalidAPIUsage(f"The kernel {self.name} cannot take *args or **kwargs.")
        self._hooks = Hooks()
        self._key = key
        self._bound_configs: dict[Hashable, Config] = {}
        self._operators: list[Any] = []
        # Serves a call that needs the gradient of an operator that was replaced.
        self._former_gradient: Callable[[tuple[Any, ...]], Any] | None = None
        self._has_fakes = False  # Whether PyTorch takes the results' shapes from the host code.
        self._watches: list[Any] = []  # What the guards of compiled graphs check.
        self._label = f"{self.name}#{next(_serials)}"
        self._reset_hooks: list[Callable[[], None]] = []
        self._runner = self._new_runner()
        self.configs = configs or ()
        self.settings = settings or Settings()
        kernels_by_label[self._label] = self

    def _new_runner(self) -> Runner:
        raise NotImplementedError

    @property
    def __globals__(self) -> dict[str, Any]:
        """Where `torch.library.custom_op` looks up the annotations."""
        return self.fn.__globals__

    @property
    def configs(self) -> list[Config]:
        return list(self._configs)

    @configs.setter
    def configs(self, configs: Sequence[ConfigLike]) -> None:
        self._configs = tuple(map(as_config, configs))
        constants = [p.name for p in self._parameters.values() if _is_constexpr(p.annotation)]
        given = [name for name in constants if any(name in each for each in self._configs)]
        self._omit({*given, *self._hooks.heuristics})
        self._forget_plans()

    def _omit(self, supplied: Collection[str]) -> None:
        """Takes the parameters that configs and heuristics give out of the signature."""
        self._supplied = {name: i for i, name in enumerate(self._parameters) if name in supplied}
        kept = [p for p in self._parameters.values() if p.name not in supplied]
        self.signature = inspect.signature(self.fn).replace(parameters=kept)
        self._names = tuple(p.name for p in kept)
        self._positional_count = sum(p.kind != p.KEYWORD_ONLY for p in kept)
        self._defaults = {p.name: p.default for p in kept if p.default is not p.empty}
        self._constants = [i for i, p in enumerate(kept) if _is_constexpr(p.annotation)]
        self._find_call_hooks()

    def _find_call_hooks(self) -> None:
        """Notes whether every call needs its config, and so runs some Python."""
        configs = (*self._configs, *self._bound_configs.values())
        has_pre_hook = any(each.pre_hook is not None for each in configs)
        self._has_call_hooks = bool(self._supplied) or has_pre_hook or self._hooks.key is not None

    @property
    def settings(self) -> Settings:
        return self._settings

    @settings.setter
    def settings(self, settings: Settings) -> None:
        if not isinstance(settings, Settings):
            raise exc.InvalidAPIUsage(f"`settings` must be a Settings; got {settings!r}.")
        self._settings = settings
        settings._kernels.add(self)
        self._forget_plans()

    def normalize_args(self, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Every argument by position, with the defaults filled in."""
        rest = self._names[len(args) :]
        given = {**self._defaults, **kwargs}
        is_valid = all(name in given for name in rest) and all(name in rest for name in kwargs)
        if not is_valid or len(args) > self._positional_count:
            try:
                self.signature.bind(*args, **kwargs)
            except TypeError as error:
                advice = f" (it is given {', '.join(self._supplied)})" if self._supplied else ""
                raise TypeError(f"{self.name}(): {error}{advice}") from None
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

    def reset(self) -> None:
        """Forgets all compiled code, and each config that was tuned or installed."""
        self._bound_configs.clear()
        self._find_call_hooks()
        self._runner.chooser.forget_results()
        self._runner.binaries.clear()
        self._forget_plans()

    def _install(self, args: tuple[Any, ...], config: Config) -> None:
        """For every later call with the same specialisation key."""
        self._bound_configs[self.specialization_key(args)] = config
        self._find_call_hooks()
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
        named = zip(self._names, args, strict=True)
        return [(name, tensor) for name, arg in named for tensor in tensors_of(arg)]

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

    def _first_constants(self) -> Config:
        """What the first config gives to parameters, and its `pre_hook`. A search keeps these."""
        first = next(iter(self._configs), Config())
        return Config({x: first[x] for x in self._supplied if x in first}, pre_hook=first.pre_hook)

    def _supply(self, args: tuple[Any, ...], config: Config | None) -> tuple[Config, Supplied]:
        """Splits a config into what the compiler takes, and the arguments that the caller omits."""
        config = Config() if config is None else config
        if not self._supplied:
            return config, ()
        named = self._by_name(args)
        for name in self._supplied:
            if (value := config.get(name, self._parameters[name].default)) is not _NO_DEFAULT:
                named[name] = value
        for name, heuristic in self._hooks.heuristics.items():
            named[name] = heuristic({**config.all_kwargs(), **named})
        if missing := [name for name in self._supplied if name not in named]:
            raise exc.InvalidConfig(f"{config!r} lacks `{missing[0]}`, which {self.name} needs.")
        rest = Config({name: config[name] for name in config if name not in self._supplied})
        return rest, [(place, named[name]) for name, place in self._supplied.items()]

    def _inputs(self, args: tuple[Any, ...], supplied: Supplied) -> tuple[Any, ...]:
        """An argument for every parameter of the function, with each constexpr marked."""
        inputs = list(self._with_constexprs(args))
        for place, value in supplied:
            inputs.insert(place, constexpr(value))
        return tuple(inputs)

    def _by_name(self, args: tuple[Any, ...], supplied: Supplied = ()) -> dict[str, Any]:
        """For the user's own functions."""
        names = list(self._parameters)
        named = [*zip(self._names, args), *((names[place], value) for place, value in supplied)]
        return {name: arg.value if isinstance(arg, constexpr) else arg for name, arg in named}

    def __deepcopy__(self, _: object) -> BaseKernel:
        return self

    def __repr__(self) -> str:
        return f"<Kernel {self.name}>"


def _is_constexpr(annotation: object) -> bool:
    if isinstance(annotation, str):
        return annotation.strip("'\"").rpartition(".")[2] == "constexpr"
    return annotation is constexpr
