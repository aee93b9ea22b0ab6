"""Ways into the compiler for the project's own tests."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from . import _C
from ._config import Config
from ._host.backends import Binaries, choose_backend, nvrtc
from ._host.devices import device_of
from ._host.native_config import complete_configs
from ._kernel import Kernel
from ._kernel_bound import BoundKernel
from ._settings import Settings, reread_variables

__all__ = [
    "cache_hits",
    "compilations",
    "cubins",
    "last_backend",
    "nvrtc",
    "reread_variables",
    "run_ir",
]


def last_backend(kernel: Kernel) -> str | None:
    """What served the latest call of a kernel or of its operator: cpu, cuda, sim:ARCH or ref."""
    return kernel._runner.last_backend()


def compilations(kernel: Kernel) -> int:
    """The binaries that the kernel has needed, whether or not the disk cache held them."""
    return kernel._runner.binaries.compilations


def cache_hits(kernel: Kernel) -> int:
    return kernel._runner.binaries.cache_hits


def cubins(
    bound: BoundKernel, config: Mapping[str, Any] | None = None, arch: str = "sm_90a"
) -> list[_C.Cubin]:
    """Each top-level loop through NVRTC, with its `log`, `registers` and `spill_bytes`."""
    loops = bound._trace(config, "cuda", arch)
    sources = map(loops.backend.source, loops.functions, loops.configs)
    return [nvrtc().compile(source, bound.kernel.name, arch) for source in sources]


def run_ir(
    text: str, arguments: Sequence[Any], config: Config | None = None, backend: str | None = None
) -> None:
    """Compiles tile IR, and launches it with a tensor for each pointer and else a number."""
    function = _C.parse_ir(text)
    settings = Settings()
    chosen = choose_backend(backend or settings.backend, device_of(tuple(arguments)))
    chosen.check_device()
    (completed,) = complete_configs([function], config or Config(), {}, chosen.target)
    executable = Binaries().get(function, completed, chosen, settings)
    values = [x.data_ptr() if torch.is_tensor(x) else x for x in arguments]
    storages = [x.untyped_storage() for x in arguments if torch.is_tensor(x)]
    executable.launch(function, values, [(each.data_ptr(), each.nbytes()) for each in storages])
