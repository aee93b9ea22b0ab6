"""What has no derivative raises at the user's line, but only if a gradient would flow through."""

import linecache

import pytest
import torch

import torch_tile.language as hl
from gradient_testing import check_gradients, reals, table
from language_testing import kernel
from torch_tile import exc


def assert_refused(result, line_has):
    with pytest.raises(exc.UnsupportedOperation, match="no (gradient|derivative)") as caught:
        result.sum().backward()
    assert caught.value.file == __file__
    assert line_has in linecache.getline(__file__, caught.value.line)


@kernel(4)
def with_atomic(x, atomic):
    out, cells = torch.empty_like(x), torch.zeros_like(x)
    for t in hl.tile(x.size(0)):
        out[t] = x[t] * x[t]
        atomic(cells, t, x[t])
    return out, cells


@table(
    max=lambda cells, t, x: hl.atomic_max(cells, [t], x),
    min=lambda cells, t, x: hl.atomic_min(cells, [t], x),
    xchg=lambda cells, t, x: hl.atomic_xchg(cells, [t], x),
    cas=lambda cells, t, x: hl.atomic_cas(cells, [t], 0.0, x),
)
def test_atomics_other_than_add(device, function):
    x = reals(device, 7, dtype=torch.float32)
    check_gradients(lambda x: with_atomic(x, function)[0], torch.square, x, tolerance=1e-6)
    assert_refused(with_atomic(x.requires_grad_(), function)[1], "hl.atomic_")


def test_the_result_of_an_atomic(device):
    @kernel(4)
    def found(x):
        out, total = torch.empty_like(x), x.new_zeros(1)
        for t in hl.tile(x.size(0)):
            before = hl.atomic_add(total, [t.index * 0], x[t])
            out[t] = before * 2
        return out, total

    x = reals(device, 7)
    check_gradients(lambda x: found(x)[1], lambda x: x.sum()[None], x)
    assert_refused(found(x.requires_grad_())[0], "hl.atomic_add")


def test_atomics_on_what_needs_no_gradient(device):
    @kernel(4)
    def counting(x, y):
        out, peak = torch.empty_like(x), y.new_zeros(1)
        count = x.new_zeros(1, dtype=torch.int32)
        for t in hl.tile(x.size(0)):
            hl.atomic_max(peak, [0], y[t].amax())
            hl.atomic_add(count, [0], (x[t] > 0).sum().int())
        for t in hl.tile(x.size(0), block_size=4):
            out[t] = x[t] * peak[0] * count[0]
        return out

    def reference(x, y):
        return x * y.amax() * (x > 0).sum()

    x, y = reals(device, 7), reals(device, 7, dtype=torch.float32).abs()
    check_gradients(counting, reference, x, y, needs=[0])


@pytest.mark.modes("cuda")
@pytest.mark.skipif(torch.version.hip is not None, reason="the assembly is PTX")
def test_inline_assembly(device):
    @kernel(32)
    def copied(x):
        out = torch.empty_like(x)
        for t in hl.tile(x.size(0)):
            out[t] = hl.inline_asm_elementwise("mov.f32 $0, $1;", "=f,f", [x[t]], x.dtype, True, 1)
        return out

    assert_refused(copied(torch.ones(7, device=device, requires_grad=True)), "inline_asm")


def test_a_load_through_an_address(device):
    @kernel(4)
    def total(addresses, like):
        out = torch.empty_like(like)
        for t in hl.tile(like.size(0)):
            out[t] = hl.stacktensor_like(like, addresses[:])[t].sum(0)
        return out

    x = reals(device, 7).requires_grad_()
    assert_refused(total(torch.tensor([x.data_ptr()] * 2, device=device), x), "")


def test_a_write_to_a_leaf_is_refused_before_it_happens(device):
    @kernel(4)
    def clear(x):
        for t in hl.tile(x.size(0)):
            x[t] = 0.0

    x = torch.ones(7, device=device, requires_grad=True)
    with pytest.raises(exc.UnsupportedOperation, match="leaf tensor"):
        clear(x)
    assert x.tolist() == [1] * 7
