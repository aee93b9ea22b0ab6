"""JAX's Pallas, on a TPU or else in its interpreter. See docs/pallas.md."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ... import _C, exc
from .base import SourceBackend, is_installed, wrong_device
from .binary import SourceBinary

# By what JAX calls each kind of device.
_ARCHS = {
    "TPU v4": "v4",
    "TPU v5 lite": "v5e",
    "TPU v5e": "v5e",
    "TPU v5": "v5p",
    "TPU v5p": "v5p",
    "TPU v6 lite": "v6e",
    "TPU v6e": "v6e",
    "TPU7x": "7x",
}
_ERRORS: dict[str, Callable[[str], exc.Base]] = {
    "assertion": exc._failed_assertion,
    "unsupported": exc.BackendUnsupported,
}


class Pallas(SourceBackend):
    name = "pallas"
    packages = ("jax",)
    default_arch = "v6e"

    def check_device(self, device: torch.device) -> None:
        if device.type != "cpu":
            raise wrong_device(self.name, "cpu", device)

    def target(self, device: torch.device, arch: str | None) -> _C.Target:
        return _C.source_target(self.name, arch or self._tpu() or self.default_arch)

    def has_real_times(self, device: torch.device) -> bool:
        return self._tpu() is not None

    def launch(self, binary: SourceBinary, arguments: Sequence[Any]) -> None:
        try:
            super().launch(binary, arguments)
        except binary.module.KernelError as error:
            ours = _ERRORS[error.kind](error.message)
            raise (ours.at(error.file, error.line) if error.file else ours) from None

    def _tpu(self) -> str | None:
        """The architecture of this machine's TPU. An unknown one counts as the smallest."""
        if not is_installed("libtpu"):
            return None
        import jax

        device = jax.local_devices()[0]
        return _ARCHS.get(device.device_kind, "v4") if device.platform == "tpu" else None
