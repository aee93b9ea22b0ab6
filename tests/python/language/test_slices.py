"""The lanes of a slice past the end of its tensor reach no result."""

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from language_testing import cases, numbers


@tt.kernel
def by_windows(function, x, out):
    for i in hl.grid(out.size(0)):
        out[i] = function(x, i * 4)


def check(function, x):
    by_windows(function, x, out := torch.zeros(3, device=x.device))
    torch.testing.assert_close(out, torch.stack([function(x, i * 4).float() for i in range(3)]))


def negative(device):
    return -1 - numbers(device, 11, 6).abs() / 4


def summed_in_a_loop(x, i):
    total = torch.zeros_like(x[i : i + 4, 0])
    for column in range(3):
        total += x[i : i + 4, column]
    return total.amax(0)


def in_a_branch(x, i):
    window = x[i : i + 4, 1]
    if i > 0:
        window = window * x[i : i + 4, 0].abs()
    return window.amax(0)


@cases(
    lambda x, i: x[i : i + 4, 0].amax(0),
    lambda x, i: x[i : i + 4, :].mean(),
    lambda x, i: x[i : i + 4, :].T.var(1).sum(),
    lambda x, i: x[i : i + 4, 1].prod(),
    lambda x, i: (x[i : i + 4, :] * 2 + x[0, :]).exp().sum(),
    lambda x, i: x[i : i + 4, :].sum(1).logsumexp(0),
    lambda x, i: x[i : i + 4, 2].softmax(0).amin(0),
    lambda x, i: x[:, i // 2 : i // 2 + 4].argmax(),
    lambda x, i: (x[i : i + 4, 0] < 0).all(),
    lambda x, i: (x[i : i + 4, 0] + x[i : i + 4, 1]).max(),
    lambda x, i: torch.ones_like(x[i : i + 4, 0]).sum(),
    lambda x, i: x[i : i + 8 : 2, 0].mean(),
    lambda x, i: x[i : i + 4, 0].cumsum(0).sum(),
    lambda x, i: x[i : i + 4, 0].topk(2).values.sum(),
    lambda x, i: x[i : i + 4, 0].sort(descending=True).values.mean(),
    lambda x, i: (x[i : i + 4, :].exp().T @ x[i : i + 4, :].cos()).sum(),
    lambda x, i: (x[i : i + 4, :] @ -x[:6, :]).amax(),
    lambda x, i: x[i : i + 4, :].chunk(2, 1)[1].amax(),
    lambda x, i: x[i : i + 4, :].flatten().sum(),
    lambda x, i: x[x[i : i + 4, 0].abs().long(), :].sum(),
    lambda x, i: (12 // x[i : i + 4, 0].long()).sum(),
    lambda x, i: summed_in_a_loop(x, i),
    lambda x, i: in_a_branch(x, i),
)
def test_a_slice_ends_with_its_tensor(device, function):
    check(function, negative(device))


def test_folds_and_scans_stop_at_the_end(device):
    def function(x, i):
        window = x[i : i + 4, 0] - 1
        scanned = hl.associative_scan(torch.add, window, 0, reverse=True)
        return hl.reduce(torch.maximum, scanned, 0, other=-torch.inf)

    x = negative(device)
    by_windows(function, x, out := torch.zeros(3, device=device))
    assert torch.equal(out, x[[3, 7, 10], 0] - 1)


def test_beside_other_data_the_lanes_are_zeros(device):
    x = negative(device)
    out = torch.zeros(3, device=device)
    by_windows(lambda x, i: (x[i : i + 4, 0] + x[:4, 1]).sum(), x, out)
    assert out[2] == x[8:, 0].sum() + x[:4, 1].sum()


@pytest.mark.modes("cpu", "ref")
def test_lanes_that_a_reshape_has_moved_are_skipped_or_refused(device, mode):
    def function(x, i):
        return x[i : i + 4, :].flatten().amax(0)

    if mode == "ref":
        check(function, negative(device))
    else:
        with pytest.raises(tt.exc.DeviceAssertionError, match="passes the end"):
            check(function, negative(device))


def test_a_long_chain_keeps_its_cut(device):
    def function(x, i):
        window = x[i : i + 4, 0]
        for _ in [0] * 600:
            window = -window
        return window.amax(0)

    check(function, negative(device))
