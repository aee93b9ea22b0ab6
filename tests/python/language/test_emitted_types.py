"""Under dtype asserts, the printed CUDA checks each expression's type as it is compiled."""

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from kernel_testing import cubins
from torch_tile._backends.gpu_compilers import nvrtc


def mixed(x, counts, small, flags):
    out = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        acc = hl.zeros([rows, x.size(1)])
        for inner in hl.tile(x.size(1)):
            acc = hl.dot(x[rows, inner], x[inner, :], acc=acc)
        narrow = (small[rows] * 3 >> 1) // -small[rows] % 5
        scale = torch.where(flags[rows] ^ (narrow > 0), narrow.abs(), counts[rows]).double().sqrt()
        out[rows, :] = acc.softmax(1) * scale[:, None]
        hl.atomic_add(counts, [rows], acc.argmax(1))
    return out


def bound(dtype_asserts):
    x = torch.empty(128, 128, dtype=torch.bfloat16, device="meta")
    vectors = [x.new_empty(128, dtype=dtype) for dtype in (torch.int64, torch.int8, torch.bool)]
    return tt.kernel(mixed, dtype_asserts=dtype_asserts).bind((x, *vectors))


@pytest.mark.parametrize("arch", ["sm_86", "sm_90a"])
def test_the_printed_types_are_the_irs(arch):
    assert "typed<" not in bound(False).to_code(backend="cuda", arch=arch)
    assert "typed<i8>(" in bound(True).to_code(backend="cuda", arch=arch)
    (cubin,) = cubins(bound(True), arch=arch)
    assert cubin.registers > 0


def test_an_expression_of_another_type_does_not_compile():
    """C++ computes on bytes as int, so the printer's conversion back must be there."""
    source = bound(True).to_code(backend="cuda", arch="sm_86")
    with pytest.raises(tt.exc.InternalError, match="has not the type of its IR value"):
        nvrtc().compile(source.replace("typed<i8>(i8(", "typed<i8>(("), "tile_mixed", "sm_86")
