"""Narrow formats, assembly, and the parts of Helion that torch-tile refuses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NewType, NoReturn

import torch
from torch import Tensor

from .. import exc
from .._base.modes import forward

ProcessGroupName = NewType("ProcessGroupName", str)

_NO_TRITON = (
    "A kernel cannot embed Triton code, even under the backend triton. Write it in the language, "
    "or as PTX with hl.inline_asm_elementwise."
)
_NO_PEER = "A kernel cannot reach another GPU. Communicate between kernels, with torch.distributed."


def float4_e2m1fn_x2_to_float32(value: Tensor) -> tuple[Tensor, Tensor]:
    """The two fp4 numbers of each byte, the low four bits first."""
    return forward("float4_e2m1fn_x2_to_float32", value)


def load_float4_e2m1fn_x16_to_float16(
    storage: Tensor, group_offsets: Tensor, extra_mask: Tensor | None = None
) -> tuple[Tensor, ...]:
    """The 16 numbers of each group of 8 bytes, counted from the start of contiguous storage."""
    return forward("load_float4_e2m1fn_x16_to_float16", storage, group_offsets, extra_mask)


def load_bfloat16_x16_to_float16(
    storage: Tensor, group_offsets: Tensor, extra_mask: Tensor | None = None
) -> tuple[Tensor, ...]:
    """The 16 numbers of each group, counted from the start of contiguous storage."""
    return forward("load_bfloat16_x16_to_float16", storage, group_offsets, extra_mask)


def dot_scaled(
    mat1: Tensor,
    mat1_scale: Tensor,
    mat1_format: str,
    mat2: Tensor,
    mat2_scale: Tensor,
    mat2_format: str,
    acc: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """`dot` of `[M, K]` and `[K, N]`, with e8m0 scales of shapes `[M, groups]` and `[N, groups]`.

    A format is "e2m1" (two to a byte along K), "e4m3", "e5m2", "bf16" or "fp16".
    """
    operands = (mat1, mat1_scale, mat1_format, mat2, mat2_scale, mat2_format)
    return forward("dot_scaled", *operands, acc, out_dtype)


def inline_asm_elementwise(
    asm: str,
    constraints: str,
    args: Sequence[Any],
    dtype: torch.dtype | Sequence[torch.dtype],
    is_pure: bool,
    pack: int,
) -> Any:
    """Runs PTX or AMDGCN on `pack` elements at a time. A tuple of dtypes gives as many results."""
    return forward("inline_asm_elementwise", asm, constraints, args, dtype, is_pure, pack)


def inline_triton(triton_source: str, args: Any, output_like: Any) -> NoReturn:
    """Raises BackendUnsupported."""
    raise exc.BackendUnsupported(_NO_TRITON)


def triton_kernel(triton_source_or_fn: Any, args: Any, output_like: Any) -> NoReturn:
    """Raises BackendUnsupported."""
    raise exc.BackendUnsupported(_NO_TRITON)


def make_async_remote_copy(
    src: Tensor, src_index: Any, device_id: Any, dst: Tensor | None = None, dst_index: Any = None
) -> NoReturn:
    """Raises BackendUnsupported."""
    raise exc.BackendUnsupported(_NO_PEER)


def remote_barrier(device_ids: Any) -> NoReturn:
    """Raises BackendUnsupported."""
    raise exc.BackendUnsupported(_NO_PEER)
