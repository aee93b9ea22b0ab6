"""The functions of `hl` that unpack and scale narrow formats."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .... import exc
from .... import language as hl

_FORMATS = {
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
}
_HALF_BITS = 0x3F000000  # Of 0.5 in float32.


def _from_nibble(code: Tensor) -> Tensor:
    """The float32 of an e2m1 number in the low four bits of an int32."""
    size = code & 7
    bits = torch.where(size < 2, size * _HALF_BITS, (size << 22) + _HALF_BITS)
    return (bits | ((code & 8) << 28)).view(torch.float32)


def unpack_float4(value: Tensor) -> tuple[Tensor, Tensor]:
    if value.dtype not in (torch.float4_e2m1fn_x2, torch.uint8):
        raise exc.InvalidAPIUsage("Packed fp4 values are float4_e2m1fn_x2 or uint8.")
    pair = value.view(torch.uint8).to(torch.int32)
    return _from_nibble(pair), _from_nibble(pair >> 4)


def load_float4_groups(flat: Tensor, groups: Tensor, mask: Tensor | None) -> tuple[Tensor, ...]:
    pairs = [unpack_float4(hl.load(flat, [groups * 8 + i], mask)) for i in range(8)]
    return tuple(value.to(torch.float16) for pair in pairs for value in pair)


def load_bfloat16_groups(flat: Tensor, groups: Tensor, mask: Tensor | None) -> tuple[Tensor, ...]:
    if flat.dtype != torch.bfloat16:
        raise exc.InvalidAPIUsage("The storage must be bfloat16.")
    return tuple(hl.load(flat, [groups * 16 + i], mask).to(torch.float16) for i in range(16))


def _scaled_rows(rows: Tensor, scale: Tensor, format: str) -> Tensor:
    """Each row in float32, times the power of two of each of its equal groups."""
    if format == "e2m1":
        values = hl.join(*unpack_float4(rows)).flatten(1)
    elif format in _FORMATS:
        values = rows.view(_FORMATS[format]).float()
    else:
        raise exc.InvalidAPIUsage("A format must be e2m1, e4m3, e5m2, bf16 or fp16.")
    if scale.dtype not in (torch.uint8, torch.float8_e8m0fnu):
        raise exc.InvalidAPIUsage("Scales are e8m0 exponents: uint8 or float8_e8m0fnu.")
    exponent = scale.view(torch.uint8).to(torch.int32)
    bits = torch.where(exponent == 255, -1, torch.where(exponent == 0, 1 << 22, exponent << 23))
    groups = values.reshape(values.size(0), scale.size(1), -1)
    return (groups * bits.view(torch.float32)[:, :, None]).reshape_as(values)


def dot_scaled(
    mat1: Tensor,
    mat1_scale: Tensor,
    mat1_format: str,
    mat2: Tensor,
    mat2_scale: Tensor,
    mat2_format: str,
    acc: Tensor | None,
    out_dtype: Any,
) -> Tensor:
    columns = mat2.view(torch.uint8).T if mat2.dtype.itemsize == 1 else mat2.T
    # bfloat16 holds each of the other formats exactly, at any scale.
    dtype = torch.float32 if "fp16" in (mat1_format, mat2_format) else torch.bfloat16
    left = _scaled_rows(mat1, mat1_scale, mat1_format).to(dtype)
    right = _scaled_rows(columns, mat2_scale, mat2_format).to(dtype)
    return hl.dot(left, right.T, acc, out_dtype)
