"""A small kernel for the tests of long runs, threads and processes."""

import itertools

import torch
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl

fresh_namespaces = (f"load_{number}" for number in itertools.count())


def scale(x: Tensor, gain: hl.constexpr = 2) -> Tensor:
    out = torch.empty_like(x)
    for i in hl.tile(x.size(0)):
        out[i] = x[i] * gain
    return out


scale_kernel = tt.register_op(tt.kernel(scale), namespace="load")


def scales_right(kernel, size, gain=2, device="cpu"):
    x = torch.arange(size, dtype=torch.float32, device=device)
    return torch.equal(kernel(x, gain), x * gain)
