"""Kinds of fault that users of tile compilers report: aliasing, mutation and stale code.

Expected values come from plain PyTorch.
"""

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from op_testing import assert_exact, whole

# ---- Mutation and aliasing ----


def test_one_tensor_passed_as_two_arguments(device):
    """A load sees an earlier store made through another argument that is the same tensor."""

    @tt.kernel(config=tt.Config(block_sizes=[16]))
    def bump_between_reads(src, dst):
        out = torch.empty_like(src)
        for span in hl.tile(src.size(0)):
            before = src[span] * 100.0
            dst[span] = dst[span] + 1.0
            out[span] = before + src[span]
        return out

    start = whole(device, 21)
    assert_exact(bump_between_reads(start.clone(), start.clone()), start * 101.0)
    shared = start.clone()
    assert_exact(bump_between_reads(shared, shared), start * 101.0 + 1.0)
    assert_exact(shared, start + 1.0)


def test_atomic_add_counts_each_element_once(device):
    """Atomic adds combine repeated indices, skip padded lanes, and run once per call."""

    @tt.kernel(config=tt.Config(block_sizes=[16]))
    def tally(keys, weights, bins):
        for span in hl.tile(keys.size(0)):
            hl.atomic_add(bins, [keys[span]], weights[span] + 1.0)

    keys = whole(device, 41, low=0, high=5, dtype=torch.int64)
    weights, bins = whole(device, 41, low=1, seed=1), whole(device, 5, seed=2)
    want = bins.index_add(0, keys, weights + 1.0)
    tally(keys, weights, bins)
    assert_exact(bins, want)


def test_autograd_notices_an_in_place_kernel(device):
    """A kernel that overwrites a tensor saved for backward makes backward raise, as mul_ does."""

    @tt.kernel(autotune_effort="none")
    def triple_in_place(x):
        for span in hl.tile(x.size(0)):
            x[span] = x[span] * 3.0

    weight, x = whole(device, 10).requires_grad_(), whole(device, 10, seed=1)
    want = x * 3.0
    loss = (weight * x).sum()
    triple_in_place(x)
    assert_exact(x, want)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


# ---- Caching and specialization ----

GAIN = 2.0


def test_changed_global_is_seen(device, monkeypatch):
    """Each call uses the current value of a global that the kernel reads."""

    @tt.kernel(autotune_effort="none")
    def amplify(x):
        out = torch.empty_like(x)
        for span in hl.tile(x.size(0)):
            out[span] = x[span] * GAIN
        return out

    x = whole(device, 12, low=1)
    for gain in (2.0, -5.0, 2.0):
        monkeypatch.setitem(globals(), "GAIN", gain)
        assert_exact(amplify(x), x * gain)


def test_each_specialized_value_gets_its_own_code(device):
    """Constexpr and specialized arguments select code by value, in any order of calls."""

    @tt.kernel(autotune_effort="none")
    def offset_or_scale(x, amount: int, scale: hl.constexpr):
        amount = hl.specialize(amount)
        out = torch.empty_like(x)
        for span in hl.tile(x.size(0)):
            if scale:
                out[span] = x[span] * amount
            else:
                out[span] = x[span] + amount
        return out

    x = whole(device, 12, low=1)
    # -1 and -2 have the same Python hash.
    for amount, scale in ((-1, True), (-2, True), (-2, False), (-1, True)):
        assert_exact(offset_or_scale(x, amount, scale), x * amount if scale else x + amount)
