"""Runs a kernel in Triton's interpreter, mended where that differs from Triton's compiler.

As it comes, it truncates to bf16, multiplies the bits of bf16 as integers, has no libdevice, counts
loops in Python's integers, and takes seconds for a reduction other than its own few.
"""

from __future__ import annotations

import ctypes
import functools
import re
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from ... import exc
from ..._base.threads import Lock

_lock = Lock()  # The interpreter changes triton.language while it runs.
_builder = interpreter.interpreter_builder
_OPTIONS = interpreter.InterpreterOptions(debug=True, sanitize_overflow=False)
_FLOATS = {
    "fp8e4nv": torch.float8_e4m3fn,
    "fp8e5": torch.float8_e5m2,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp32": torch.float32,
}


def interpret(kernel: Any, programs: int, *arguments: Any, **options: Any) -> None:
    function = kernel.fn
    # The user's modes are for the user's tensors.
    with _lock, torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        scope = interpreter._patch_lang(function)
        try:
            _mend(scope, function.__globals__)
            types = map(function.__annotations__.get, kernel.arg_names)
            values = list(map(_as_value, arguments, types))
            _builder.set_grid_dim(programs, 1, 1)
            with np.errstate(all="ignore"):
                for program in range(programs):
                    _builder.set_grid_idx(program, 0, 0)
                    function(*values)
        finally:
            scope.restore()


def _as_value(argument: Any, dtype: Any) -> Any:
    if dtype is not None:
        return _tensor(np.array([argument], interpreter._get_np_dtype(dtype)), dtype, ())
    if isinstance(argument, int):
        return interpreter._implicit_cvt(_as_tensor(argument))
    argument.base = _as_tensor(argument.base)  # Of a descriptor.
    return interpreter._implicit_cvt(argument)


def _as_tensor(pointer: Any) -> SimpleNamespace:
    """The interpreter would take an address for a number."""
    return SimpleNamespace(dtype=pointer.dtype, data_ptr=pointer.data_ptr)


def _tensor(data: Any, dtype: Any, shape: tuple[int, ...] | None = None) -> Any:
    shape = data.shape if shape is None else shape
    handle = interpreter.TensorHandle(data.reshape(shape or (1,)), dtype)
    return tl.tensor(handle, tl.block_type(dtype, list(shape)) if shape else dtype)


def _mend(scope: Any, names: dict[str, Any]) -> None:
    names.update(libdevice=_Libdevice(), range=_range)
    for owner, name, value in [
        (JITFunction, "__call__", _call),
        (interpreter.InterpretedFunction, "__call__", _call),
        (interpreter, "_convert_float", _convert_float),
        (tl.tensor, "__index__", lambda self: self.handle.data.item()),
        (tl.tensor, "__bool__", lambda self: self.handle.data.size > 1 or bool(self.handle)),
        (tl, "range", _range),
        (tl, "reduce", _reduce),
        (tl, "associative_scan", _scan),
        (_builder, "options", _OPTIONS),
        (_builder, "create_assert", _check),
        (_builder, "create_dot", functools.partial(_dot, _builder.create_dot)),
        (_builder, "binary_op", functools.partial(_binary, _builder.binary_op)),
        (_builder, "create_fma", _fma),
        (_builder, "get_all_ones_value", _all_ones),
        (_builder, "create_atomic_rmw", functools.partial(_atomic, _builder.create_atomic_rmw)),
    ]:
        scope.set_attr(owner, name, value)


def _call(function: Any, *arguments: Any, **keywords: Any) -> Any:
    return function.fn(*arguments, **keywords)


def _range(*bounds: Any, **hints: Any) -> Iterator[Any]:
    dtype = next((x.dtype for x in bounds if isinstance(x, tl.tensor)), tl.int32)
    return (_as_value(index, dtype) for index in range(*bounds))


class _Libdevice:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        function = getattr(torch, "round" if name == "nearbyint" else name)

        def apply(*operands: Any) -> Any:
            result = function(*(torch.from_numpy(x.handle.data.copy()) for x in operands))
            return _tensor(
                result.numpy(), operands[0].dtype, None if any(x.shape for x in operands) else ()
            )

        return apply


def _convert_float(data: Any, source: Any, target: Any, rounding: Any = None) -> Any:
    values = torch.from_numpy(data.reshape(-1).copy().view(np.uint8)).view(_FLOATS[source.name])
    converted = values.float().to(_FLOATS[target.name]).view(torch.uint8).numpy()
    return converted.view(f"uint{target.primitive_bitwidth}").reshape(data.shape)


def _widened(handle: Any) -> Any:
    return _builder.cast_impl(handle, tl.float32) if handle.dtype == tl.bfloat16 else handle


def _binary(own: Callable[..., Any], a: Any, b: Any, operation: Any) -> Any:
    result = own(_widened(a), _widened(b), operation)
    if result.data.dtype == np.bool_:
        return interpreter.TensorHandle(result.data, tl.int1)
    return _builder.cast_impl(result, tl.bfloat16) if a.dtype == tl.bfloat16 else result


def _all_ones(dtype: Any) -> Any:
    return interpreter.TensorHandle(~np.zeros(1, interpreter._get_np_dtype(dtype)), dtype)


def _fma(a: Any, b: Any, c: Any) -> Any:
    exact = a.data.astype(np.longdouble) * b.data + c.data
    return interpreter.TensorHandle(exact.astype(c.data.dtype), c.dtype)


def _dot(own: Callable[..., Any], a: Any, b: Any, *rest: Any) -> Any:
    return own(_widened(a), _widened(b), *rest)


def _atomic(own: Callable[..., Any], kind: Any, at: Any, value: Any, mask: Any, *rest: Any) -> Any:
    if value.dtype != tl.bfloat16:
        return own(kind, at, value, mask, *rest)
    old = np.zeros_like(value.data)  # Only an addition takes bf16.
    for lane in zip(*np.nonzero(mask.data)):
        cell = ctypes.c_uint16.from_address(int(at.data[lane]))
        old[lane] = cell.value
        terms = (interpreter.TensorHandle(x[lane][None], tl.bfloat16) for x in (old, value.data))
        cell.value = _builder.create_fadd(*terms).data.item()
    return interpreter.TensorHandle(old, tl.bfloat16)


def _check(condition: Any, text: str) -> None:
    if not condition:
        message, file, line = re.findall(r"(?s)(.*) \[(.*):(\d+)\]$", text)[0]
        raise exc._failed_assertion(message).at(file, int(line))


def _combined(combine: Any, dtype: Any, a: Any, b: Any) -> Any:
    return combine.fn(_tensor(a, dtype), _tensor(b, dtype)).handle.data


def _reduce(tile: Any, axis: int, combine: Any) -> Any:
    data = tile.handle.data
    while data.shape[axis] > 1:
        data = _combined(combine, tile.dtype, *np.split(data, 2, axis))
    return _tensor(data, tile.dtype, data.squeeze(axis).shape)


def _scan(tile: Any, axis: int, combine: Any, reverse: bool = False) -> Any:
    result = tile.handle.data.copy()
    data = np.moveaxis(result, axis, 0)[:: -1 if reverse else 1]
    for step in (1 << i for i in range(len(data).bit_length() - 1)):
        data[step:] = combine.fn(
            *(_row(x, tile.dtype) for x in (data[:-step], data[step:]))
        ).handle.data
    return _tensor(result, tile.dtype)


def _row(data: Any, dtype: Any) -> Any:
    """Typed as a scalar, since its length is no power of two."""
    return tl.tensor(interpreter.TensorHandle(data, dtype), dtype)
