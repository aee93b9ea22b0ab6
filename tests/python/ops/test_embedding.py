"""embedding, and its two backwards."""

import pytest
import torch
import torch.nn.functional as F

import torch_tile.ops  # noqa: F401
from op_testing import (
    assert_exact,
    check_gradients,
    deterministic,
    each,
    each_form,
    noise,
    on_the_host,
    whole,
)
from torch_tile.exc import DeviceAssertionError

ops = torch.ops.tile


@pytest.mark.matrix
@pytest.mark.full("sim")
@each_form
@each("ids", (), (0,), (5,), (3, 50))
@each("table", (1, 1), (9, 0), (11, 37), (200, 64), (7, 130))
@each("in_order", False, True)
def test_embedding(device, dtype, layout, ids, table, in_order):
    index_dtype = torch.int64 if layout == "dense" else torch.int32
    ids = whole(device, *ids, 2, low=0, high=table[0], dtype=index_dtype)[..., 0]
    table = noise(table, device, dtype, layout)
    assert_exact(ops.embedding(ids, table), table[ids.long()])
    # On CUDA, the backward of F.embedding reads outside a table with no columns.
    reference = (
        F.embedding
        if table.size(1)
        else lambda ids, table: table[ids.long().flatten()].view(*ids.shape, 0)
    )
    with deterministic(in_order):
        check_gradients(ops.embedding, reference, ids, table, layout=layout)


@pytest.mark.full("ref")
@each("in_order", False, True)
def test_a_frequent_id_is_summed_in_fp32(device, in_order):
    ids = torch.tensor([3, 3, 1], device=device).repeat(400)
    table = noise((5, 16), device, torch.bfloat16).requires_grad_()
    with deterministic(in_order):
        ops.embedding(ids, table).sum().backward()
    assert table.grad.T.tolist() == [[0, 400, 0, 800, 0]] * 16


@on_the_host
@each("rows,id", (11, -1), (11, 11), (11, 2**32 + 1), (11, -(2**62)), (1, 1), (0, 0))
def test_an_id_outside_the_table_is_refused(device, rows, id):
    ids = torch.tensor([0, id, 0])
    with pytest.raises(DeviceAssertionError, match="an id is outside the table"):
        ops.embedding(ids, noise((rows, 8), device))


@on_the_host
@pytest.mark.full("sim")
@each("in_order", False, True)
def test_an_id_that_changes_before_the_backward_is_refused(device, in_order):
    ids = torch.tensor([0, 1])
    out = ops.embedding(ids, noise((4, 8), device).requires_grad_())
    ids.data[1] = 2**40
    with deterministic(in_order), pytest.raises(DeviceAssertionError, match="outside the table"):
        out.sum().backward()
