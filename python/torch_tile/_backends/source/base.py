"""What a backend that prints Python adds to its printer."""

from __future__ import annotations

import functools
import importlib.util
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ... import _C, exc
from .binary import Param, SourceBinary, joined

# Takes a number for each param; that of a tensor is its address.
Launcher = Callable[[Sequence[Any]], None]


class SourceBackend(ABC):
    """Its module, like this class, imports the backend's packages only inside of functions."""

    name: str  # Also that of its extra, and of its language in the compiler.
    packages: Sequence[str]  # The modules that the extra installs.
    default_arch: str  # For tensors that are not on a GPU.

    @abstractmethod
    def check_device(self, device: torch.device) -> None:
        """Raises BackendUnsupported unless kernels can run on tensors there."""

    def target(self, device: torch.device, arch: str | None) -> _C.Target:
        """That of `arch`, or else of the device. It needs none of the packages."""
        if arch or device.type != "cuda":
            return _C.source_target(self.name, arch or self.default_arch)
        card = _C.device_target(device.index)
        target = _C.source_target(self.name, card.name)
        target.num_sms = card.num_sms
        return target

    def has_real_times(self, device: torch.device) -> bool:
        """Whether to tune. An interpreter's times say nothing."""
        return device.type == "cuda"

    def binary_of(self, kernel: _C.SourceKernel, arch: str, device: torch.device) -> SourceBinary:
        params = list(map(Param._make, kernel.params))
        source = joined(kernel.definitions)
        return SourceBinary(self, arch, device.type, source, kernel.launcher, params)

    def compile(self, binary: SourceBinary) -> None:
        """Does what can be done before the first launch. The tuner calls it on several threads."""
        binary.module  # noqa: B018 (Runs the source.)

    def launcher(self, binary: SourceBinary, device: torch.device) -> Launcher:
        binary.module  # noqa: B018 (In the tuner's worker, nothing has run the source yet.)

        def with_tensors(numbers: Sequence[Any]) -> None:
            # The user's modes are for the user's tensors.
            with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
                self.launch(binary, binary.arguments(numbers, device))

        return with_tensors

    def launch(self, binary: SourceBinary, arguments: Sequence[Any]) -> None:
        getattr(binary.module, binary.launcher)(*arguments)

    def check_installed(self) -> None:
        for package in self.packages:
            if not is_installed(package):
                raise exc.BackendUnsupported(
                    f"The backend {self.name} needs the package {package}. Install it with "
                    f"pip install 'torch-tile[{self.name}]'."
                )

    @functools.cached_property
    def versions(self) -> str:
        """Of the packages. A tuning result holds only for these."""
        found = (getattr(importlib.import_module(x), "__version__", "") for x in self.packages)
        return ", ".join(f"{package} {version}" for package, version in zip(self.packages, found))


def wrong_device(name: str, wanted: str, found: torch.device) -> exc.Base:
    return exc.BackendUnsupported(f"The backend {name} needs tensors on {wanted}, not on {found}.")


def is_installed(package: str) -> bool:
    try:
        return importlib.util.find_spec(package) is not None
    except ImportError:  # Of the package around it.
        return False
