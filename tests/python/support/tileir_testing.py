"""Runs and compiles the Tile IR backend's kernels on a machine with no GPU."""

import inspect
import io
import sys
import types
from pathlib import Path
from unittest import mock

import cuda.tile as ct
import numpy as np
import torch
from cuda.tile import compilation

import tileir_stand_in
from torch_tile._backends.source.base import SourceBackend
from torch_tile._backends.source.tileir_backend import TileIr, _has_compiler


def has_tileiras():
    """cuda-tile looks once, in the first folder of `nvidia.cu13`, which is PyTorch's."""
    toolchain = Path(sys.prefix, "toolchains", "tileir", "nvidia", "cu13")
    if not toolchain.exists():
        return _has_compiler()
    _has_compiler.cache_clear()
    with mock.patch("nvidia.cu13.__path__", [str(toolchain)]):
        assert _has_compiler(), f"cuda-tile finds no tileiras in {toolchain}"
    return True


def run_on_the_host(monkeypatch, on_launch=None):
    """Makes the backend take CPU tensors. `on_launch` is given each kernel and its arguments."""

    def launch(kernel, programs, device, arguments):
        if on_launch:
            on_launch(kernel, arguments)
        interpret(kernel, programs, arguments)

    monkeypatch.setattr(TileIr, "check_installed", SourceBackend.check_installed)
    monkeypatch.setattr(TileIr, "check_device", lambda self, device: None)
    monkeypatch.setattr(
        TileIr, "compile", lambda self, binary: setattr(binary.module, "_launch", launch)
    )


def _dtype_name(argument, parameter):
    if isinstance(argument, torch.Tensor):
        return str(argument.dtype).removeprefix("torch.").replace("bool", "bool_")
    if isinstance(argument, float):
        return "float32"
    return "int32" if parameter.annotation is parameter.empty else "int64"


def _typed(kernel, arguments):
    parameters = inspect.signature(kernel._pyfunc).parameters.values()
    return [(x, _dtype_name(x, each), each) for x, each in zip(arguments, parameters, strict=True)]


def interpret(kernel, programs, arguments):
    names = {**kernel._pyfunc.__globals__, "ct": tileir_stand_in}
    names["range"] = lambda *bounds: np.arange(*bounds, dtype=np.result_type(np.int32, *bounds))
    for name, value in [*names.items(), ("kernel", kernel._pyfunc)]:
        if (
            isinstance(value, types.FunctionType)
            and value.__globals__ is kernel._pyfunc.__globals__
        ):
            names[name] = types.FunctionType(value.__code__, names)
    with np.errstate(all="ignore"):
        values = [
            _in_numpy(x, getattr(tileir_stand_in, y)) for x, y, _ in _typed(kernel, arguments)
        ]
        for tileir_stand_in.program in range(programs):
            names["kernel"](*values)


def _in_numpy(argument, dtype):
    if not isinstance(argument, torch.Tensor):
        return dtype(argument)
    return argument.view(getattr(torch, f"int{8 * argument.itemsize}")).numpy().view(dtype)


def _constraint(argument, dtype, parameter):
    """Like those that a launch finds: strides of 1, and what is a multiple of 16 bytes."""
    if not isinstance(argument, torch.Tensor):
        return compilation.ScalarConstraint(getattr(ct, dtype))
    run = 16 // argument.itemsize
    return compilation.ArrayConstraint(
        getattr(ct, dtype),
        argument.ndim,
        index_dtype=ct.int32 if parameter.annotation is parameter.empty else ct.int64,
        stride_lower_bound_incl=0,
        alias_groups=(),
        may_alias_internally=0 in argument.stride(),
        stride_constant=[1 if stride == 1 else None for stride in argument.stride()],
        stride_divisible_by=[1 if stride % run else run for stride in argument.stride()],
        shape_divisible_by=[1 if size % 16 else 16 for size in argument.shape],
        base_addr_divisible_by=1 if argument.data_ptr() % 16 else 16,
    )


def signature_of(kernel, arguments):
    constraints = [_constraint(*each) for each in _typed(kernel, arguments)]
    convention = compilation.CallingConvention.cutile_python_v1()
    return compilation.KernelSignature(constraints, convention, kernel._pyfunc.__name__)


def export(kernel, arguments, arch):
    """Through the real cuda-tile and tileiras."""
    output = io.BytesIO()
    compilation.export_kernel(
        kernel,
        [signature_of(kernel, arguments)],
        output,
        gpu_code=arch,
        output_format="cubin",
    )
    return output.getvalue()
