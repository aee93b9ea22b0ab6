"""Compares a kernel's gradients with those of plain PyTorch code."""

import pytest
import torch

import torch_tile.language as hl
from language_testing import kernel


def reals(device, *shape, dtype=torch.float64):
    return torch.randn(shape, dtype=torch.float64).to(device, dtype)


def positives(device, *shape):
    return reals(device, *shape).abs() + 0.5


def with_ties(device, *shape):
    """Whole numbers from -2 to 2, so also with zeros."""
    return torch.randint(-2, 3, shape).to(device, torch.float64)


def table(**functions):
    return pytest.mark.parametrize("function", functions.values(), ids=functions)


def _floats_in(results):
    results = results if isinstance(results, list | tuple) else [results]
    return [x for x in results if x.is_floating_point()]


def _gradients(results, leaves, cotangents, create_graph):
    pairs = [(y, g.to(y.dtype)) for y, g in zip(results, cotangents) if y.requires_grad]
    assert pairs, "no result has a history"
    results, cotangents = zip(*pairs)
    return torch.autograd.grad(
        results, leaves, cotangents, create_graph=create_graph, materialize_grads=True
    )


def check_gradients(
    function, reference, *args, needs=None, order=1, cotangent=torch.randn_like, tolerance=1e-9
):
    """Both are called on `args`, of which the floats, or those at `needs`, require gradients.

    The reference computes in float64. Each further order differentiates the gradients before it.
    """
    floats = [i for i, x in enumerate(args) if torch.is_tensor(x) and x.is_floating_point()]
    needs = floats if needs is None else needs
    ours, theirs = list(args), list(args)
    for i in floats:
        ours[i] = args[i].detach().requires_grad_(i in needs)
        theirs[i] = args[i].detach().double().requires_grad_(i in needs)
    got, want = _floats_in(function(*ours)), _floats_in(reference(*theirs))
    for done in range(order + 1):
        torch.testing.assert_close(
            [x.double() for x in got],
            [x.double() for x in want],
            rtol=tolerance,
            atol=tolerance,
            msg=lambda message: f"derivatives of order {done}: {message}",
        )
        if done < order:
            cotangents, goes_on = [cotangent(x) for x in got], done + 1 < order
            got = _gradients(got, [ours[i] for i in needs], cotangents, goes_on)
            want = _gradients(want, [theirs[i] for i in needs], cotangents, goes_on)


def _store_each(outs, values, rows):
    for out, value in zip(outs, values, strict=True):
        out[rows] = value


@kernel(4)
def _by_rows(function, inputs, shapes: hl.constexpr):
    outs = [inputs[0].new_empty(shape) for shape in shapes]
    for rows in hl.tile(inputs[0].size(0)):
        _store_each(outs, function(*[x[rows] for x in inputs]), rows)
    return outs


def check_rows(function, *inputs, reference=None, **options):
    """`function` gives a list of values from tiles of rows, and so from whole tensors too."""
    reference = reference or function
    shapes = tuple(tuple(x.shape) for x in reference(*inputs))
    check_gradients(lambda *xs: _by_rows(function, list(xs), shapes), reference, *inputs, **options)
