"""Inputs for tests, and comparisons with PyTorch."""

import contextlib
import math
import zlib

import pytest
import torch

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
LAYOUTS = ["dense", "transposed", "stepped", "misaligned"]

each_dtype = pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
each_layout = pytest.mark.parametrize("layout", LAYOUTS)
# Each dtype and each layout, where their whole product would be too much.
each_form = pytest.mark.parametrize(
    "dtype,layout",
    [(torch.bfloat16, "dense"), *zip([*DTYPES.values(), torch.float16], LAYOUTS)],
    ids=lambda value: str(value).removeprefix("torch."),
)
# A failed assertion on a real GPU ends its context.
compiled = pytest.mark.modes("cpu", "sim", "cuda")
on_hardware = pytest.mark.modes("cpu", "cuda")
on_the_host = pytest.mark.modes("cpu", "sim", "ref")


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


@contextlib.contextmanager
def deterministic(enabled=True):
    torch.use_deterministic_algorithms(enabled)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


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


def is_float(value):
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def widen(value):
    return value.double() if is_float(value) else value


def check(op, reference, *args, rounds_terms=False, dtype=None, **kwargs):
    """`op` must match `reference` in float64, but for one rounding to the dtype of the result.

    With `rounds_terms`, the terms of its sums may be rounded to that dtype too.
    """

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


def with_gradients(function, *args, layout="dense", frozen=(), **kwargs):
    """The result, then the gradient of each floating argument whose position is not `frozen`."""
    learns = [is_float(x) and i not in frozen for i, x in enumerate(args)]
    args = [x.detach().requires_grad_() if flag else x for x, flag in zip(args, learns)]
    result = function(*args, **kwargs)
    # Every dtype holds these numbers exactly.
    grad = noise(result.shape, result.device, seed=99).mul(16).round().div(16).to(result.dtype)
    grad = _empty_view(grad, layout).copy_(grad)
    inputs = [x for x, flag in zip(args, learns) if flag]
    return [result.detach(), *torch.autograd.grad(result, inputs, grad)]


def check_gradients(op, reference, *args, frozen=(), **kwargs):
    """The result and the gradients must match float64's, but for a few roundings of the terms."""
    got = with_gradients(op, *args, frozen=frozen, **kwargs)
    want = with_gradients(reference, *map(widen, args), frozen=frozen, **kwargs)
    eps = max(torch.finfo(x.dtype).eps for x in args if is_float(x))
    for position, (ours, exact) in enumerate(zip(got, want, strict=True)):
        assert ours.shape == exact.shape
        # Where the exact value is 0 throughout, terms of order 1 may have cancelled.
        typical = float(exact.square().mean().sqrt().nan_to_num()) or 1.0
        # A row of large terms, as of a query that sees few keys, has large errors throughout.
        in_row = exact.square().mean(-1, keepdim=True).sqrt().nan_to_num().clamp(min=typical)
        if exact.ndim == 4:  # Its terms may cancel in one head, but not in all.
            in_row = in_row.maximum(in_row.mean((0, 1), keepdim=True))
        allowed = (4 * eps + 2e-5) * (exact.abs() + in_row)
        torch.testing.assert_close(
            ours.double() / allowed,
            exact / allowed,
            rtol=0,
            atol=1,
            msg=lambda text: f"In tensor {position} of result and gradients: {_in_units(text)}",
        )
    return got


def _in_units(message):
    return f"{message}\n(Differences are in units of the allowed error.)"


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")
