"""Ways into a kernel and its compiler."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from torch_tile import _C
from torch_tile._backends.compiling import Binaries, choose_backend, gpu_backend
from torch_tile._backends.gpu_compilers import nvrtc
from torch_tile._config import Config
from torch_tile._frontend.objects.devices import device_of
from torch_tile._kernel import Kernel
from torch_tile._kernel.bound import BoundKernel
from torch_tile._runtime.base_kernel import kernels_by_label
from torch_tile._settings import Settings


def last_backend(kernel: Kernel) -> str | None:
    """What served the latest call of a kernel or of its operator: cpu, cuda, hip, sim:ARCH, ref."""
    return kernel._runner.last_backend()


def compilations(kernel: Kernel) -> int:
    """The binaries that the kernel has needed, whether or not the disk cache held them."""
    return kernel._runner.binaries.compilations


def cache_hits(kernel: Kernel) -> int:
    return kernel._runner.binaries.cache_hits


def sources(bound: BoundKernel, arch: str, config: Mapping[str, Any] | None = None) -> list[str]:
    """Of each launch."""
    loops = bound._trace(config, gpu_backend(arch), arch)
    return [loops.backend.source(*launch) for launch in loops.launches]


def cubins(
    bound: BoundKernel, config: Mapping[str, Any] | None = None, arch: str = "sm_90a"
) -> list[_C.DeviceCode]:
    """Each top-level loop through NVRTC, with its `log`, `registers` and `spill_bytes`."""
    return [nvrtc().compile(each, bound.kernel.name, arch) for each in sources(bound, arch, config)]


def run_ir(
    text: str, arguments: Sequence[Any], config: Config | None = None, backend: str | None = None
) -> None:
    """Compiles tile IR, and launches it with a tensor for each pointer and else a number."""
    function = _C.parse_ir(text)
    settings = Settings()
    chosen = choose_backend(backend or settings.backend, device_of(tuple(arguments)))
    chosen.check_device()
    (completed,) = _C.complete_configs([function], config or Config(), {}, chosen.target)
    executable = Binaries().get(function, completed, chosen, settings)
    values = [x.data_ptr() if torch.is_tensor(x) else x for x in arguments]
    storages = [x.untyped_storage() for x in arguments if torch.is_tensor(x)]
    executable.launch(function, values, [(each.data_ptr(), each.nbytes()) for each in storages])


def reread_variables() -> None:
    """Applies the TILE_* variables as they are now to the kernels that exist already."""
    for kernel in list(kernels_by_label.values()):
        kernel.settings._read_variables()
