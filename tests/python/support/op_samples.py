"""Ordinary arguments for each operator of the library."""

import itertools
import sys

import pytest
import torch

import torch_tile.ops
from op_testing import noise, whole

WITHOUT_GRADIENT = ["cholesky_update", "grouped_matmul", "int4_linear", "scaled_mm"]
WITH_GRADIENT = [name for name in torch_tile.ops.__all__ if name not in WITHOUT_GRADIENT]

each_operator = pytest.mark.parametrize("name", torch_tile.ops.__all__)
each_differentiable = pytest.mark.parametrize("name", WITH_GRADIENT)


def reference_of(name):
    module = sys.modules[getattr(torch_tile.ops, name).fn.__module__]
    return getattr(module, f"{name}_reference")


def arguments(name, device, batch=2, length=24, dtype=torch.bfloat16, seed=0):
    seeds = itertools.count(10 * seed)

    def make(*shape, dtype=dtype, scale=1.0):
        return noise(shape, device, dtype, seed=next(seeds), scale=scale)

    def below(limit, *shape, dtype=torch.int64):
        return whole(device, *shape, low=0, high=limit, dtype=dtype, seed=next(seeds))

    def x(**options):
        return make(batch, length, 64, **options)

    def weight(**options):
        return make(32, 64, scale=0.125, **options)

    def heads(count):
        return make(batch, count, length, 64)

    fp8, fp32 = {"dtype": torch.float8_e4m3fn}, {"dtype": torch.float32}
    return {
        "add": lambda: (x(), x()),
        "swiglu": lambda: (x(), x()),
        "softmax": lambda: (x(),),
        "cumsum": lambda: (x(),),
        "dropout": lambda: (x(), 0.25, 7 + seed),
        "rms_norm": lambda: (x(), make(64)),
        "layer_norm": lambda: (x(), make(64), make(64)),
        "cross_entropy": lambda: (x(), below(64, batch, length)),
        "embedding": lambda: (below(32, batch, length), weight()),
        "matmul": lambda: (x(), make(batch, 64, 32)),
        "linear": lambda: (x(), weight(), make(32), "silu"),
        "gated_linear": lambda: (x(), weight(), weight()),
        "rope": lambda: (heads(2), make(length, 64), make(length, 64)),
        "attention": lambda: (heads(2), heads(1), heads(1), True),
        "scaled_mm": lambda: (x(**fp8), weight(**fp8), make(batch, length, 1), make(32, **fp32)),
        "int4_linear": lambda: (x(), below(256, 32, 32, dtype=torch.uint8), make(32, 2) / 64, 32),
        "grouped_matmul": lambda: (
            x().flatten(0, 1),
            make(3, 64, 32),
            below(batch * length, 3).sort().values,
        ),
        "cholesky_update": lambda: (
            make(batch, length, length, scale=0.1, **fp32).tril() + torch.eye(length).to(device),
            make(batch, length, **fp32),
        ),
    }[name]()
