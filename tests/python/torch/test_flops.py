"""FlopCounterMode counts an operator's products, as it does PyTorch's."""

import pytest
import torch
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.utils.flop_counter import FlopCounterMode

import torch_tile.language as hl
from op_samples import arguments, reference_of
from register_testing import register

pytestmark = pytest.mark.modes("cpu", "cuda")


def flops_of(function, *args):
    with FlopCounterMode(display=False) as counter:
        out = function(*args)
        if out.requires_grad:
            out.sum().backward()
    return counter.get_total_flops()


@pytest.mark.parametrize("name", ["matmul", "linear", "gated_linear", "softmax"])
def test_the_library_counts_as_its_references_do(device, name):
    args = arguments(name, device)
    assert flops_of(getattr(torch.ops.tile, name), *args) == flops_of(reference_of(name), *args)


def test_a_backward_pass_counts(device):
    a, b = (x.requires_grad_() for x in arguments("matmul", device))
    assert flops_of(torch.ops.tile.matmul, a, b) == 3 * 2 * 2 * 24 * 64 * 32


def test_attention_counts_both_products(device):
    q, k, v, _ = arguments("attention", device)
    assert flops_of(torch.ops.tile.attention, q, k, v) == 2 * 2 * (2 * 2 * 24 * 24 * 64)


def gram(x: Tensor) -> Tensor:
    out = x.new_empty([x.size(0), x.size(0)])
    for rows, columns in hl.tile(out.shape):
        out[rows, columns] = x[rows, :] @ x[columns, :].T
    return out


def test_a_users_operator_counts_on_real_meta_and_fake_tensors(device):
    operator = register(gram)[1]
    for where in (device, "meta"):
        assert flops_of(operator, torch.ones(10, 7, device=where)) == 2 * 10 * 10 * 7
    with FakeTensorMode():
        assert flops_of(operator, torch.ones(10, 7, device=device)) == 2 * 10 * 10 * 7


def test_a_product_in_host_code_counts(device):
    def rectified(x: Tensor) -> Tensor:
        out = x @ x.T
        for tile in hl.tile(out.shape):
            out[tile] = out[tile].relu()
        return out

    assert flops_of(register(rectified)[1], torch.ones(10, 7, device=device)) == 2 * 10 * 10 * 7
