"""Compiles an operator ahead of time, for `bundle_call.cpp` or `tt.load`.

Usage: python examples/bundle_export.py FILE [TARGET ...]
"""

import sys

import torch
from torch import Tensor

import torch_tile as tt


@tt.kernel(static_shapes=False)
def scaled_rows(x: Tensor, gain: float) -> Tensor:
    out = torch.empty_like(x)
    for rows in tt.tile(x.size(0)):
        values = x[rows, :]
        out[rows, :] = values * gain / values.abs().amax(-1, keepdim=True)
    return out


tt.register_op(scaled_rows, namespace="example")


def main(path: str, *targets: str) -> None:
    x = torch.empty(64, 256, device="meta")
    tt.export(path, {scaled_rows: [(x, 1.0)]}, targets=targets or ["cpu", "sm_90a"])


if __name__ == "__main__":
    main(*sys.argv[1:])
