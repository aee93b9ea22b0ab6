"""What the tests of the language share."""

import inspect
import math

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from op_testing import whole


@tt.kernel(config=tt.Config(block_sizes=[4]))
def by_rows(function, x, y, out):
    for rows in hl.tile(x.size(0)):
        value = function(x[rows, :], y[rows, :])
        out[rows, ...] = value if value.dtype == out.dtype else 77


def check(function, x, y):
    want = function(x, y)
    out = torch.zeros_like(want)
    by_rows(function, x, y, out)
    torch.testing.assert_close(out, want, equal_nan=True)


def floats(device, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    x, y = (torch.randn(2, 6, 11, generator=generator) * 3).to(device, dtype)
    x[0, :5] = torch.tensor([math.nan, math.inf, -math.inf, 0.0, 2.5])
    y[0, :5] = torch.tensor([1.0, math.inf, 2.0, -1.0, 0.0])
    return x, y


def integers(device, dtype):
    generator = torch.Generator().manual_seed(0)
    x, y = torch.randint(-100, 100, (2, 6, 11), generator=generator).to(device, dtype)
    return x, torch.where(y == 0, 3, y)


def cases(*functions):
    ids = [inspect.getsource(f).split(": ", 1)[1].strip(" ,\n")[:60] for f in functions]
    return pytest.mark.parametrize("function", functions, ids=ids)


def kernel(*block_sizes):
    return tt.kernel(config=tt.Config(block_sizes=list(block_sizes)), dot_precision="ieee")


def numbers(device, *shape):
    return whole(device, *shape, low=-9, high=10)


def assert_same_bits(got, want):
    """But for those of a NaN, of which some formats have several."""
    got, want = got.cpu().float(), want.float()
    assert torch.equal(got.isnan(), want.isnan())
    assert torch.equal(*(x.masked_fill(x.isnan(), 0).view(torch.int32) for x in (got, want)))


def _store_all(outs, values, index):
    for out, value in zip(outs, values, strict=True):
        assert value.dtype == out.dtype
        assert value.ndim == out.ndim
        out[index] = value


@kernel(4)
def _each_by_rows(function, inputs, outs):
    for rows in hl.tile(inputs[0].size(0)):
        _store_all(outs, function(*[x[rows] for x in inputs]), rows)


@kernel()
def _each_at_once(function, inputs, outs):
    for _ in hl.grid(1):
        values = function(*[x[...] for x in inputs])
        assert [list(x.shape) for x in values] == [list(out.shape) for out in outs]
        _store_all(outs, values, ...)


def refusal_of(function, device, error, words):
    """The error of a kernel that stores `function(x, rows)` in a column of `x`."""

    @kernel(4)
    def apply(x):
        for rows in hl.tile(x.size(0)):
            value = function(x, rows)
            x[rows, 0] = value

    with pytest.raises(error, match=words) as caught:
        apply(torch.ones(6, 3, device=device))
    return caught.value


def check_each(function, *inputs, is_tiled=False, **tolerances):
    """`function` gives a list of values: of whole tensors, or else of tiles of their rows."""
    wanted = [x.detach() for x in function(*[x.clone() for x in inputs])]
    outs = [torch.zeros_like(x, memory_format=torch.contiguous_format) for x in wanted]
    (_each_by_rows if is_tiled else _each_at_once)(function, list(inputs), outs)
    torch.testing.assert_close(outs, wanted, equal_nan=True, **tolerances)
