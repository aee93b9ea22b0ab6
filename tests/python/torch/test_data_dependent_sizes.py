"""Under torch.compile, kernels and operators take sizes that depend on data."""

import pytest
import torch
from torch import Tensor

import torch_tile.language as hl
from compile_testing import compiled, each_compiler, each_kind
from op_samples import WITH_GRADIENT, arguments, each_operator
from op_testing import whole

pytestmark = pytest.mark.modes("cpu", "cuda")


@pytest.fixture(autouse=True)
def capturing_sizes():
    torch.compiler.reset()
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        yield


def mask(device, size, count):
    return torch.arange(size, device=device) >= size - count


@each_operator
@pytest.mark.parametrize("size", [5, 24], ids=["batch", "length"])
def test_every_operator_and_its_gradient(device, name, size):
    args = arguments(name, device, batch=5, dtype=torch.float32)
    if name == "grouped_matmul":
        size, args = 120, (*args[:2], args[2].clamp(max=0))
    leaves = [x for x in args if torch.is_tensor(x) and x.is_floating_point()]
    leaves = [x.requires_grad_() for x in leaves if name in WITH_GRADIENT]

    def selected(x, kept):
        for dim, length in enumerate(x.shape if torch.is_tensor(x) else ()):
            x = x.index_select(dim, kept) if length == size else x
        return x

    def step(keep, *args):
        kept = keep.nonzero()[:, 0]
        return getattr(torch.ops.tile, name)(*(selected(x, kept) for x in args))

    def with_gradients(function, keep):
        out = function(keep, *args)
        return out, leaves and torch.autograd.grad(out.square().sum(), leaves)

    fast = compiled(step)
    for count in (size - 2, 1):
        keep = mask(device, size, count)
        torch.testing.assert_close(with_gradients(fast, keep), with_gradients(step, keep))


def doubled(x: Tensor) -> Tensor:
    out = torch.empty_like(x)
    if x.size(0) == 3:
        raise ValueError("three rows")
    if x.size(0) == 0:
        return out
    gain = 2 if x.size(0) > 4 else -2
    for tile in hl.tile(x.size(0)):
        out[tile] = x[tile] * gain
    return out


@each_kind
@each_compiler
def test_host_code_branches_as_it_runs(device, make, compiler):
    kernel, x = make(doubled), whole(device, 9, 4)
    step = compiled(lambda x, keep: kernel(x[keep]) + 1, compiler)
    for count in (9, 0, 1, 4):
        keep = mask(device, 9, count)
        torch.testing.assert_close(step(x, keep), x[keep] * (2 if count > 4 else -2) + 1)
    with pytest.raises(ValueError, match="three rows"):
        step(x, mask(device, 9, 3))


def first_four(x: Tensor) -> Tensor:
    out = x.new_empty(min(x.size(0), 4))
    for tile in hl.tile(out.size(0)):
        out[tile] = x[tile]
    return out


@each_kind
def test_a_test_that_decides_a_shape_is_asserted(device, make):
    kernel, x = make(first_four), whole(device, 9)
    step = compiled(lambda x, keep: kernel(x[keep]))
    assert torch.equal(step(x, mask(device, 9, 6)), x[3:7])
    with pytest.raises(RuntimeError, match="assertion failed"):
        step(x, mask(device, 9, 2))
