"""NVIDIA's CUDA Tile IR, through the cuda-tile package. See docs/tileir.md."""

from __future__ import annotations

import functools
import io
from collections.abc import Sequence
from typing import Any

import torch

from ... import exc
from .base import SourceBackend, wrong_device
from .binary import SourceBinary


class TileIr(SourceBackend):
    name = "tileir"
    packages = ("cuda.tile",)
    default_arch = "sm_100"

    def check_device(self, device: torch.device) -> None:
        if device.type != "cuda" or torch.version.hip is not None:
            raise wrong_device(self.name, "an NVIDIA GPU", device)

    def check_installed(self) -> None:
        super().check_installed()
        if not _has_compiler():
            raise exc.BackendUnsupported(
                "The backend tileir needs the compiler tileiras. Install it with "
                "pip install 'torch-tile[tileir]'."
            )

    def launch(self, binary: SourceBinary, arguments: Sequence[Any]) -> None:
        try:  # cuda-tile compiles at the first launch, for what it then sees of the tensors.
            super().launch(binary, arguments)
        except binary.module.ct.TileError as error:
            raise exc.BackendUnsupported(f"cuda-tile refused the kernel: {error}") from error


@functools.cache
def _has_compiler() -> bool:
    """cuda-tile has its own places to look in, and looks only when it has a kernel to compile."""
    import cuda.tile as ct

    def nothing() -> None:
        pass

    convention = ct.compilation.CallingConvention.cutile_python_v1()
    signatures = [ct.compilation.KernelSignature([], convention)]
    try:
        ct.compilation.export_kernel(
            ct.kernel(nothing),
            signatures,
            io.BytesIO(),
            gpu_code="sm_100",
            output_format="tileir_bytecode",
        )
    except FileNotFoundError:
        return False
    return True
