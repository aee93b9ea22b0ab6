"""Chooses a backend, and compiles traced loops with it."""

from __future__ import annotations

import sys
import time
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeAlias

import torch

from .. import _C, exc
from .._base.threads import Lock, Recent
from .._config import Config
from .._settings import Settings, log
from . import disk_cache  # noqa: F401 (It makes a Python warning of the cache's.)
from .gpu_compilers import hiprtc, nvrtc
from .source import SOURCE_BACKENDS
from .source.base import SourceBackend, wrong_device
from .source.binary import SourceBinary, joined

Observer = Callable[[str, str], None]  # Given the name of a pass, and the IR after it.
Binary: TypeAlias = "_C.Binary | SourceBinary"

_DEFAULT_ARCH = {"cuda": "sm_90a", "hip": "gfx942"}


class Backend(NamedTuple):
    name: str  # "cpu", "cuda", "hip", "sim:ARCH", or that of a source backend.
    target: _C.Target
    device: torch.device
    is_absent: bool = False  # For a bundle, whose GPU is not the one here.

    @property
    def source_backend(self) -> SourceBackend | None:
        return SOURCE_BACKENDS.get(self.name)

    @property
    def has_real_times(self) -> bool:
        if self.source_backend:
            return self.source_backend.has_real_times(self.device)
        return self.name.replace("hip", "cuda") == self.device.type

    def check_device(self) -> None:
        """Source can be printed for any device, but run only on the backend's own."""
        if self.source_backend:
            self.source_backend.check_installed()
            return self.source_backend.check_device(self.device)
        wanted = "cuda" if self.name in _DEFAULT_ARCH else "cpu"
        if self.device.type != wanted:
            raise wrong_device(self.name, wanted, self.device)
        if wanted == "cuda" and self.name != gpu_backend():
            raise exc.BackendUnsupported(
                f"This build of PyTorch has the backend {gpu_backend()}, not {self.name}."
            )

    def compiler(self) -> _C.GpuCompiler | None:
        return nvrtc() if self.name == "cuda" else hiprtc() if self.name == "hip" else None

    def toolchain_key(self) -> str:
        key: str = _C.toolchain_key(self.target, self.compiler())
        return key + self.source_backend.versions if self.source_backend else key

    def source(
        self, function: _C.Function, config: _C.Config, observer: Observer | None = None
    ) -> str:
        if self.source_backend:
            return joined(_C.compile_to_source(function, config, self.target, observer).definitions)
        if self.name == "cpu":
            return str(_C.cpu_source(function, config, self.target, observer))
        return str(_C.compile_for_gpu(function, config, self.target, observer).source)

    def compile(
        self, function: _C.Function, config: _C.Config, observer: Observer | None = None
    ) -> Binary:
        """Through the disk cache, or a source backend's own. Several threads may call it."""
        if not self.source_backend:
            return _C.compile_binary(function, config, self.target, self.compiler(), observer)
        kernel = _C.compile_to_source(function, config, self.target, observer)
        binary = self.source_backend.binary_of(kernel, self.target.name, self.device)
        self.source_backend.compile(binary)
        return binary


def gpu_backend(arch: str | None = None) -> str:
    """For that architecture, or else for this PyTorch, which calls AMD's devices cuda too."""
    is_amd = arch.startswith("gfx") if arch else torch.version.hip is not None
    return "hip" if is_amd else "cuda"


def printer_for(name: str | None, arch: str | None) -> str | None:
    """The backend that prints for `arch`, when a kernel's own is `name`."""
    return gpu_backend(arch) if arch and name not in SOURCE_BACKENDS else name


def choose_backend(name: str | None, device: torch.device, arch: str | None = None) -> Backend:
    """A name such as cuda:sm_90 forces an architecture on the card. `arch` needs no card."""
    if name is None or name == "cute":
        name = {"cuda": gpu_backend(), "meta": "cpu"}.get(device.type, device.type)
    if name == "cpu":
        return Backend(name, _C.cpu_target(torch.get_num_threads()), device)
    if name in SOURCE_BACKENDS:
        if device.type == "cuda" and device.index is None and arch is None:
            device = torch.device("cuda", torch.cuda.current_device())
        return Backend(name, SOURCE_BACKENDS[name].target(device, arch), device)
    kind, _, named = name.partition(":")
    if kind == "sim":
        return Backend(name, _C.gpu_target(arch or named), device)
    if kind not in _DEFAULT_ARCH:
        raise exc.BackendUnsupported(f"There is no backend for {name}.")
    if device.type == "cuda" and arch is None and kind == gpu_backend():
        index = torch.cuda.current_device() if device.index is None else device.index
        return Backend(kind, _C.device_target(index, named), torch.device("cuda", index))
    target = _C.gpu_target(arch or named or _DEFAULT_ARCH[kind])
    if kind != gpu_backend(target.name):
        raise exc.InvalidAPIUsage(
            f"{target.name} needs the backend {gpu_backend(target.name)}, not {kind}."
        )
    return Backend(kind, target, device)


class Binaries:
    """Plans that lead to the same IR and config share one binary. Threads may share this."""

    def __init__(self) -> None:
        self.compilations = 0  # With those that the disk cache answered.
        self.cache_hits = 0
        self._executables: Recent[Hashable, _C.Executable] = Recent()
        self._turns: weakref.WeakValueDictionary[Hashable, Lock] = weakref.WeakValueDictionary()
        self._lock = Lock()

    def clear(self) -> None:
        self._executables = Recent()

    def get(
        self, function: _C.Function, config: _C.Config, backend: Backend, settings: Settings
    ) -> _C.Executable:
        key = (_C.binary_key(function, config, backend.target), backend.name, backend.device)
        with self._lock:
            turn = self._turns.setdefault(key, Lock())
        with turn:
            if (known := self._executables.get(key)) is not None:
                return known
            binary = compile_and_log(function, config, backend, settings)
            executable = self._executables[key] = binary.load(backend.device.index)
        with self._lock:
            self.compilations += 1
            self.cache_hits += binary.was_cached
        return executable


def public_config(configs: Sequence[_C.Config]) -> Config:
    """The user's config that gives these again."""
    return Config(_C.config_fields(configs))


def compile_and_log(
    function: _C.Function, config: _C.Config, backend: Backend, settings: Settings
) -> Binary:
    log.debug("compiling %s for %s with %s", function.name, backend.name, public_config([config]))
    start, observer = time.perf_counter(), observer_for(function, settings)
    if settings.print_output_code:
        print(backend.source(function, config), file=sys.stderr)
    binary = backend.compile(function, config, observer)
    origin = " (from the cache)" if binary.was_cached else ""
    log.debug("compiled %s in %.3f s%s", function.name, time.perf_counter() - start, origin)
    return binary


def observer_for(function: _C.Function, settings: Settings) -> Observer | None:
    """Under `print_ir`, prints the function as it comes to be compiled, and gives an observer."""
    if not settings.print_ir:
        return None
    print_ir("check_accesses", str(function))
    return print_ir


def print_ir(name: str, text: str) -> None:
    print(f"// After {name}\n{text}", file=sys.stderr)
