"""Inputs for operator tests, and the comparison with a float64 reference."""

import math
import zlib

import pytest
import torch

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
LAYOUTS = ["dense", "transposed", "stepped", "misaligned"]

each_dtype = pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
each_layout = pytest.mark.parametrize("layout", LAYOUTS)


def each(names, *values):
    return pytest.mark.parametrize(names, values, ids=lambda value: str(value).replace(" ", ""))


def noise(shape, device, dtype=torch.float32, layout="dense", seed=0, scale=1.0):
    """Normal noise. NaN fills the gaps around a view, so that reading them spoils the result."""
    generator = torch.Generator().manual_seed(zlib.crc32(repr((tuple(shape), seed)).encode()))
    values = (torch.randn(shape, generator=generator) * scale).to(device, dtype)
    return _empty_view(values, layout).copy_(values)


def _empty_view(like, layout):
    if layout == "transposed" and like.ndim >= 2:
        return like.mT.contiguous().mT
    if layout == "stepped":
        canvas = like.new_full([2 * size for size in like.shape], math.nan)
        return canvas[(slice(None, None, 2),) * like.ndim]
    if layout == "misaligned":
        return like.new_full([like.numel() + 2], math.nan)[1:-1].view(like.shape)
    return like


def check(op, reference, *args, roundings=1, dtype=None, **kwargs):
    """`op` must match `reference` in float64, but for `roundings` in the dtype of the result."""

    def widen(value):
        is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
        return value.double() if is_float else value

    got = op(*args, **kwargs)
    want = reference(*map(widen, args), **kwargs)
    assert got.dtype == (dtype or args[0].dtype)
    assert got.device == args[0].device
    rtol = roundings * torch.finfo(got.dtype).eps + 1e-5
    # Sums cancel, so their error follows the size of the terms and not that of the result.
    finite = want[want.isfinite()]
    typical = finite.abs().mean().item() if finite.numel() else 0.0
    atol = typical * (2e-5 if roundings == 1 else rtol) + _smallest_step(got.dtype)
    torch.testing.assert_close(got.double(), want, rtol=rtol, atol=atol, equal_nan=True)
    return got


def _smallest_step(dtype):
    return torch.finfo(dtype).tiny * torch.finfo(dtype).eps
