"""Inputs for tests, and comparisons with PyTorch."""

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


def whole(device, *shape, low=-8, high=9, dtype=torch.float32, seed=0):
    """Small whole numbers, whose sums and products are exact in any order."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(low, high, shape, generator=generator).to(device, dtype)


def assert_exact(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)


def _empty_view(like, layout):
    if layout == "transposed" and like.ndim >= 2:
        return like.mT.contiguous().mT
    if layout == "stepped":
        canvas = like.new_full([2 * size for size in like.shape], math.nan)
        return canvas[(slice(None, None, 2),) * like.ndim]
    if layout == "misaligned":
        return like.new_full([like.numel() + 2], math.nan)[1:-1].view(like.shape)
    return like


def check(op, reference, *args, rounds_terms=False, dtype=None, **kwargs):
    """`op` must match `reference` in float64, but for one rounding to the dtype of the result.

    With `rounds_terms`, the terms of its sums may be rounded to that dtype too.
    """

    def widen(value):
        is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
        return value.double() if is_float else value

    got = op(*args, **kwargs)
    want = reference(*map(widen, args), **kwargs)
    assert (got.shape, got.dtype) == (want.shape, dtype or args[0].dtype)
    assert got.device == args[0].device
    info = torch.finfo(got.dtype)
    # Sums cancel, so their error follows the size of the terms and not that of the result.
    magnitude = want.nan_to_num(0.0, 0.0, 0.0).abs()
    slack = 1e-4 * magnitude.mean() + info.tiny * info.eps
    if rounds_terms:
        slack = slack + 4 * info.eps * magnitude.mean(-1, keepdim=True)
    allowed = slack + (info.eps + 1e-5) * magnitude
    torch.testing.assert_close(
        got.double() / allowed, want / allowed, rtol=0, atol=1, equal_nan=True, msg=_in_units
    )
    return got


def _in_units(message):
    return f"{message}\n(Differences are in units of the allowed error.)"
