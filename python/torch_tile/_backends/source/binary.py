"""A printed kernel, which stands where the native backends have a `_C.Binary`."""

from __future__ import annotations

import itertools
import linecache
import types
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from ... import _C
from ..._base.tensors import TORCH_DTYPES, last_offset
from ..._base.threads import cached_property

if TYPE_CHECKING:
    from .base import SourceBackend

_modules = itertools.count()


class Param(NamedTuple):
    """See SourceKernel::Param."""

    name: str
    dtype: str
    is_tensor: bool
    geometry: str
    divisor: int

    @property
    def torch_dtype(self) -> torch.dtype:
        return TORCH_DTYPES[self.dtype]


@dataclass
class SourceBinary:
    backend: SourceBackend
    arch: str
    device_type: str
    source: str
    launcher: str
    params: list[Param]
    # A backend's `compile` may set these.
    compiled: Any = None
    was_cached: bool = False
    spill_bytes: int = 0

    def uncompiled(self) -> SourceBinary:
        """A copy that can be pickled, for the tuner's worker."""
        return replace(self, compiled=None)

    @cached_property
    def module(self) -> types.ModuleType:
        return run_source(self.source)

    def load(self, ordinal: int | None = None) -> _C.Executable:
        device = torch.device(self.device_type + ("" if ordinal is None else f":{ordinal}"))
        launch = self.backend.launcher(self, device)
        is_float = [not x.is_tensor and x.dtype.startswith("f") for x in self.params]
        return _C.python_executable(is_float, launch)

    def arguments(self, numbers: Sequence[Any], device: torch.device) -> list[Any]:
        """With a tensor over the memory at each address."""
        arguments = list(numbers)
        for i, (param, geometry) in enumerate(zip(self.params, self._geometries(*numbers))):
            if param.is_tensor:
                arguments[i] = _tensor_at(numbers[i], param.torch_dtype, device, *geometry)
            elif param.dtype == "bool":
                arguments[i] = bool(numbers[i])
        return arguments

    @cached_property
    def _geometries(self) -> Callable[..., Any]:
        names = ", ".join(each.name for each in self.params)
        return eval(f"lambda {names}: [{', '.join(f'({x.geometry})' for x in self.params)}]")


def joined(definitions: Iterable[str]) -> str:
    """A file that has each of them once."""
    return "\n\n".join(dict.fromkeys(definitions))


def run_source(source: str) -> types.ModuleType:
    """As a module whose source `inspect` can find, since that is how these compilers read it."""
    module = types.ModuleType(f"torch_tile_kernel_{next(_modules)}")
    module.__file__ = file = f"{module.__name__}.py"
    # With no time of change, the cache never looks for the file.
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    # The code, unlike the module, lives for as long as any of its functions.
    vars(module)["__code__"] = code = compile(source, file, "exec", dont_inherit=True)
    weakref.finalize(code, linecache.cache.pop, file, None)
    exec(code, vars(module))
    return module


def _tensor_at(
    address: int,
    dtype: torch.dtype,
    device: torch.device,
    sizes: Sequence[int],
    strides: Sequence[int],
) -> torch.Tensor:
    if 0 in sizes:
        return torch.empty(sizes, dtype=dtype, device=device)
    size = (last_offset(sizes, strides) + 1) * dtype.itemsize
    storage: Any = torch._C._construct_storage_from_data_pointer(address, device, size)
    return torch.empty(0, dtype=dtype, device=device).set_(storage, 0, sizes, strides)
