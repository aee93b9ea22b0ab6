"""Lets C++ serve a call straight from its Python arguments, where the dispatcher would add nothing.

A trip through the dispatcher alone costs more than all of `torch.add`. The shortcut is taken only
for plain dense tensors, and only while no mode, transform, autocast or profiler is active.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet

from .. import _C
from .base_kernel import BaseKernel
from .plan_cache import PlanCache

_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
_SIMPLE = frozenset({*_PLAIN_TENSORS, bool, str, type(None), torch.dtype, int, float})
_SEQUENCES = (list, tuple)
_MOST_DEPTH = 4
_MOST_ROUTES = 64
_PLAIN_KEYS = ("CPU", "CUDA", "ADInplaceOrView", "AutogradCPU", "AutocastCPU", "AutocastCUDA")


@functools.cache
def native_autograd() -> _C.Autograd | None:
    """None if this PyTorch lacks what C++ needs, which only makes calls slower."""
    names = ("AutogradFunctionality", "AutogradOther", "AutogradNestedTensor", "ADInplaceOrView")
    if not all(hasattr(DispatchKey, name) for name in names):
        return None
    *keys, in_place = (int(getattr(DispatchKey, name)) for name in names)
    return _C.find_autograd(keys, in_place)


@functools.cache
def python_tensors() -> _C.PythonTensors | None:
    """None if this PyTorch is not laid out as C++ expects, which only makes calls slower."""
    found: list[_C.PythonTensors | None] = []
    # A new thread has none of the caller's modes.
    thread = threading.Thread(target=lambda: found.append(_calibrate()))
    try:
        thread.start()
    except RuntimeError:  # The process is ending, or may have no more threads.
        return None
    thread.join()
    return next(iter(found), None)


def _calibrate() -> _C.PythonTensors | None:
    if (autograd := native_autograd()) is None:
        return None
    keys = [DispatchKeySet(getattr(DispatchKey, name)) for name in _PLAIN_KEYS]
    plain_keys = functools.reduce(DispatchKeySet.__or__, keys).raw_repr()
    samples = [torch.empty(1, device="cpu"), torch.empty(1, device="meta")]
    facts = [(x, x._cdata, torch._C._dispatch_keys(x).raw_repr()) for x in samples]
    found = _C.find_python_tensors(autograd, _PLAIN_TENSORS, plain_keys, facts)
    if found is None or not found.is_unobserved():
        return None
    with torch.inference_mode():
        found.tolerate_thread_state()
    if (names := torch._C._parse_dispatch_key("Named")) is not None:
        with torch._C._SetExcludeDispatchKeyGuard(names, True):  # As in a backward pass.
            found.tolerate_thread_state()
    with torch._C._IncludeDispatchKeyGuard(DispatchKey.Python):
        sees_modes = not found.is_unobserved()
    with torch._C._SetExcludeDispatchKeyGuard(DispatchKey.AutocastCUDA, False):
        sees_autocast = not found.is_unobserved()
    return found if sees_modes and sees_autocast else None


def needs_operator(*args: object) -> bool:
    """Whether autograd, autocast, a transform, a mode or a subclass has a say in the call."""
    return (
        (torch.is_grad_enabled() and torch._C._any_requires_grad(*args))
        or torch._C._is_any_autocast_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch.autograd.forward_ad._current_level >= 0
        or any(isinstance(x, torch.Tensor) and type(x) not in _PLAIN_TENSORS for x in args)
    )


class Routes:
    """Leads plain calls of one kernel to the caches that have served their like."""

    def __init__(self) -> None:
        # Given a call's `args` and `kwargs`, gives its result or NotImplemented.
        self.follow: Callable[[Any, Any], Any] = lambda args, kwargs: NotImplemented
        self._by_key: dict[Hashable, tuple[Any, ...]] = {}

    def add(
        self, kernel: BaseKernel, key: Hashable, cache: PlanCache, args: tuple[Any, ...]
    ) -> None:
        known = self._by_key.get(key)
        if known[1] is cache.table if known else len(self._by_key) >= _MOST_ROUTES:
            return
        is_simple = all(map(_is_simple, args)) and not cache.captures
        if is_simple and (tensors := python_tensors()):
            pattern = tuple(_pattern_of(arg, i in kernel._constants) for i, arg in enumerate(args))
            has_lists = any(type(arg) in _SEQUENCES for arg in args)
            self._by_key[key] = pattern, cache.table, cache.guards, cache.outcomes, has_lists
            signature = kernel._names, kernel._positional_count, kernel._defaults
            self.follow = functools.partial(
                tensors.call_kernel, signature, (*self._by_key.values(),)
            )


def _is_simple(arg: Any, depth: int = 0) -> bool:
    if type(arg) in _SEQUENCES and depth < _MOST_DEPTH:
        return all(_is_simple(item, depth + 1) for item in arg)
    return type(arg) in _SIMPLE


def _pattern_of(arg: Any, is_constant: bool) -> Any:
    if type(arg) in _SEQUENCES:
        return type(arg)(_pattern_of(item, is_constant) for item in arg)
    if type(arg) in _PLAIN_TENSORS:
        return object
    return type(arg) if type(arg) in (int, float) and not is_constant else arg
