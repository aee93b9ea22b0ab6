"""A printed kernel, which stands where the native backends have a `_C.Binary`."""

from __future__ import annotations

import itertools
import json
import linecache
import types
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ... import _C
from ..._base.threads import cached_property
from . import SOURCE_BACKENDS

TORCH_DTYPES = {
    "bool": torch.bool,
    **{f"i{bits}": getattr(torch, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": getattr(torch, f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": getattr(torch, f"float{bits}") for bits in (16, 32, 64)},
    "bf16": torch.bfloat16,
    "f8e4m3": torch.float8_e4m3fn,
    "f8e5m2": torch.float8_e5m2,
    "f8e4m3fnuz": torch.float8_e4m3fnuz,
    "f8e5m2fnuz": torch.float8_e5m2fnuz,
}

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
    backend: str
    arch: str
    device_type: str
    source: str
    launcher: str
    params: list[Param]
    # A backend's `compile` may set these.
    compiled: Any = None
    was_cached: bool = False
    spill_bytes: int = 0

    @classmethod
    def of(cls, kernel: _C.SourceKernel, target: _C.Target, device: torch.device) -> SourceBinary:
        params = [Param(*(getattr(each, x) for x in Param._fields)) for each in kernel.params]
        source = joined(kernel.definitions)
        return cls(target.language, target.name, device.type, source, kernel.launcher, params)

    def to_bytes(self) -> bytes:
        """For the tuner's worker. Nothing stores these."""
        fields = self.backend, self.arch, self.device_type, self.source, self.launcher
        return json.dumps([fields, self.params]).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> SourceBinary:
        (backend, arch, device_type, source, launcher), params = json.loads(data)
        return cls(backend, arch, device_type, source, launcher, [Param(*x) for x in params])

    @cached_property
    def module(self) -> types.ModuleType:
        return run_source(self.source)

    def load(self, ordinal: int | None = None) -> _C.Executable:
        device = torch.device(self.device_type + ("" if ordinal is None else f":{ordinal}"))
        launch = SOURCE_BACKENDS[self.backend].launcher(self, device)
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
    reach = 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides))
    storage: Any = torch._C._construct_storage_from_data_pointer(
        address, device, reach * dtype.itemsize
    )
    return torch.empty(0, dtype=dtype, device=device).set_(storage, 0, sizes, strides)
