"""Kernels to register, each under a name of its own."""

import itertools
import math
import sys

import torch
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl

names = (f"op{i}" for i in itertools.count())


def register(fn, *, static_shapes=False, **options):
    name = next(names)
    kernel = tt.kernel(fn, static_shapes=static_shapes)
    tt.register_op(kernel, name, namespace="test_tile", **options)
    return kernel, getattr(torch.ops.test_tile, name).default


def python_files_of(call):
    files = []
    sys.setprofile(lambda frame, *_: files.append(frame.f_code.co_filename))
    try:
        call()
    finally:
        sys.setprofile(None)
    own = __file__, call.__code__.co_filename
    return {file for file in files if file not in own and not file.endswith("_ops.py")}


def affine(
    x: Tensor,
    bias: Tensor | None = None,
    gain: float | None = None,
    shift: int = 0,
    floor: float = -math.inf,
    *,
    negate: bool = False,
    rounding: str = "none",
) -> Tensor:
    if rounding not in ("none", "floor"):
        raise ValueError(f"unknown rounding {rounding}")
    out = torch.empty_like(x)
    for i in hl.tile(x.size(0)):
        value = (x[i] if gain is None else x[i] * gain) + shift
        if bias is not None:
            value = value + bias[i]
        if rounding == "floor":
            value = torch.floor(value)
        out[i] = torch.clamp(-value if negate else value, min=floor)
    return out


def square(x: Tensor) -> Tensor:
    flat = x.reshape(-1)
    out = torch.empty_like(flat)
    for i in hl.tile(flat.size(0)):
        out[i] = flat[i] * flat[i]
    return out.view(x.shape)


def as_vectors(*tensors):
    return [x.view(-1) for x in tensors]


def accumulate(total: Tensor, x: Tensor) -> None:
    target, source = as_vectors(total, x)
    for i in hl.tile(source.size(0)):
        target[i] += source[i]
