"""Chooses a backend, and compiles traced loops with it."""

from __future__ import annotations

import functools
import importlib.util
import re
import sys
import time
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import NamedTuple

import torch

from .. import _C, exc
from .._settings import Settings, log
from .native_config import config_key, public_config

Observer = Callable[[str, str], None]  # Given the name of a pass, and the IR after it.

_DEFAULT_ARCH = "sm_90a"


class Backend(NamedTuple):
    name: str  # "cpu", "cuda" or "sim:ARCH".
    target: _C.Target
    device: torch.device

    def check_device(self) -> None:
        """Source can be printed for any device, but run only on the backend's own."""
        wanted = "cuda" if self.name == "cuda" else "cpu"
        if self.device.type != wanted:
            raise exc.BackendUnsupported(
                f"The backend {self.name} needs tensors on {wanted}, not on {self.device}."
            )

    def source(
        self, function: _C.Function, config: _C.Config, observer: Observer | None = None
    ) -> str:
        if self.name == "cpu":
            return str(_C.cpu_source(function, config, observer))
        return str(_C.compile_for_gpu(function, config, self.target, observer).source)


def choose_backend(name: str | None, device: torch.device, arch: str | None = None) -> Backend:
    if name in (None, "cute"):
        is_amd = device.type == "cuda" and torch.version.hip is not None
        name = "hip" if is_amd else "cpu" if device.type == "meta" else device.type
    assert name is not None
    if name == "cpu":
        return Backend(name, _C.cpu_target(torch.get_num_threads()), device)
    if name.startswith("sim:") and not name.startswith("sim:gfx"):
        return Backend(name, _C.gpu_target(arch or name.removeprefix("sim:")), device)
    if name != "cuda":
        raise exc.BackendUnsupported(f"There is no backend for {name}.")
    if device.type == "cuda" and arch is None:
        index = torch.cuda.current_device() if device.index is None else device.index
        return Backend(name, _C.cuda_target(index), torch.device("cuda", index))
    return Backend(name, _C.gpu_target(arch or _DEFAULT_ARCH), device)


@functools.cache
def nvrtc() -> _C.Nvrtc:
    """The NVRTC that came with PyTorch, or else the system's."""
    majors = [torch.version.cuda.partition(".")[0]] if torch.version.cuda else ["13", "12"]
    package = importlib.util.find_spec("nvidia")
    folders = (package and package.submodule_search_locations) or []
    for major in majors:
        for folder in folders:
            for path in sorted(Path(folder).glob(f"*/lib/libnvrtc.so.{major}")):
                return _C.Nvrtc(str(path))
    return _C.Nvrtc(f"libnvrtc.so.{majors[0]}")


class Binaries:
    """Plans that lead to the same IR and config share one binary."""

    def __init__(self) -> None:
        self.compilations = 0
        self._executables: dict[Hashable, _C.Executable] = {}
        self._cubins: dict[Hashable, _C.Cubin] = {}  # Each serves every device of its kind.

    def clear(self) -> None:
        self._executables.clear()
        self._cubins.clear()

    def get(
        self, function: _C.Function, config: _C.Config, backend: Backend, settings: Settings
    ) -> _C.Executable:
        # Hints have had their say in the config.
        text = re.sub(r"(?m)^(  axis .*)hint=\d+", r"\1", str(function))
        key = (text, config_key(config), backend.name, backend.device)
        if key not in self._executables:
            chosen, start = public_config([config]), time.perf_counter()
            log.debug("compiling %s for %s with %s", function.name, backend.name, chosen)
            self._executables[key] = self._compile(function, config, backend, settings)
            self.compilations += 1
            log.debug("compiled %s in %.3f s", function.name, time.perf_counter() - start)
        return self._executables[key]

    def _compile(
        self, function: _C.Function, config: _C.Config, backend: Backend, settings: Settings
    ) -> _C.Executable:
        observer = observer_for(function, settings)
        if settings.print_output_code:
            print(backend.source(function, config), file=sys.stderr)
        if backend.name == "cpu":
            return _C.compile_cpu(function, config, observer)
        kernel = _C.compile_for_gpu(function, config, backend.target, observer)
        if backend.name != "cuda":
            return _C.simulate(kernel)
        key = (kernel.source, backend.target.name)
        if key not in self._cubins:
            self._cubins[key] = nvrtc().compile(kernel.source, kernel.name, backend.target.name)
        return _C.load_cuda(kernel, self._cubins[key], backend.device.index)


def observer_for(function: _C.Function, settings: Settings) -> Observer | None:
    """Under `print_ir`, prints the function as it was traced, and gives what prints the rest."""
    if not settings.print_ir:
        return None
    _print_ir("trace", str(function))
    return _print_ir


def _print_ir(name: str, text: str) -> None:
    print(f"// After {name}\n{text}", file=sys.stderr)
