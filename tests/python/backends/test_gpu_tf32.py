"""fp32 dots are cut to tf32 where `dot_precision` or PyTorch allows that."""

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from gpu_testing import assert_exact_after_cast, cuda_kernel, product, small_numbers, two_layers
from op_testing import meta

pytestmark = pytest.mark.modes("sim", "cuda")

FITS_TF32, NEEDS_MORE = 1 + 2.0**-10, 1 + 2.0**-10 + 2.0**-12


@pytest.fixture(autouse=True)
def allow_tf32():
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision("highest")


def floats(*shape, device, seed=0):
    return small_numbers(*shape, device=device, seed=seed, dtype=torch.float32)


@pytest.mark.parametrize("precision", ["tf32", "tf32x3", "ieee"])
@pytest.mark.parametrize("transposed", [False, True])
def test_only_tf32_drops_bits(device, backend, precision, transposed):
    a = torch.full([70, 64], NEEDS_MORE, device=device)
    identity = torch.eye(64, device=device)
    got = tt.kernel(product, dot_precision=precision)(a, identity.T if transposed else identity)
    drops_bits = precision == "tf32" and not backend.startswith(("hip", "sim:gfx"))
    assert (got == (FITS_TF32 if drops_bits else NEEDS_MORE)).all()


def set_for(owner):
    return lambda allows: setattr(owner, "fp32_precision", "tf32" if allows else "none")


@pytest.mark.parametrize(
    "allow",
    [
        lambda allows: torch.set_float32_matmul_precision("medium" if allows else "highest"),
        lambda allows: setattr(torch.backends.cuda.matmul, "allow_tf32", allows),
        set_for(torch.backends.cuda.matmul),
        set_for(torch.backends),
    ],
)
@pytest.mark.parametrize("is_operator", [False, True])
def test_the_default_follows_pytorch_from_call_to_call(device, backend, allow, is_operator):
    @tt.kernel
    def by_rows(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        out = torch.empty_like(a)
        for rows in hl.tile(a.size(0)):
            out[rows, :] = a[rows, :] @ b[:, :]
        return out

    call = tt.register_op(by_rows, namespace="precision") if is_operator else by_rows
    a, identity = torch.full([64, 64], NEEDS_MORE, device=device), torch.eye(64, device=device)
    torch.backends.cuda.matmul.fp32_precision = "none"
    for allows in (False, True, True, False):
        allow(allows)
        drops_bits = allows and not backend.startswith(("hip", "sim:gfx"))
        assert (call(a, identity) == (FITS_TF32 if drops_bits else NEEDS_MORE)).all()


def test_the_accumulator_keeps_every_bit(device):
    @tt.kernel
    def add_product(a, b, c):
        for rows, columns in hl.tile(c.shape):
            c[rows, columns] = hl.dot(a[rows, :], b[:, columns], acc=c[rows, columns])

    a, b = floats(70, 40, device=device), floats(40, 72, device=device, seed=1)
    c = torch.full([70, 72], 2.0**-12, device=device)
    add_product(a, b, c)
    assert_exact_after_cast(c, (a.double() @ b.double()) + 2.0**-12)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(264, 200, 280), (5, 7, 9), (70, 97, 33)])
@pytest.mark.parametrize("transposed", ["", "b"])
def test_product_with_the_default_config(device, rows, depth, columns, transposed):
    a, b = floats(rows, depth, device=device), floats(depth, columns, device=device, seed=1)
    b = b.T.contiguous().T if transposed else b
    assert_exact_after_cast(tt.kernel(product)(a, b), a.double() @ b.double())


@pytest.mark.parametrize("config", [None, {"block_sizes": [64, 48]}], ids=str)
def test_chained_dots(device, config):
    kernel = tt.kernel(two_layers, config=config and tt.Config(**config))
    x, first = floats(140, 32, device=device), floats(32, 200, device=device, seed=1)
    second = floats(200, 48, device=device, seed=2)
    want = torch.relu(x.double() @ first.double() + 1) @ second.double()
    assert_exact_after_cast(kernel(x, first, second), want)


@pytest.mark.parametrize(("arch", "call"), [("sm_90a", "wgmma<"), ("sm_86", "warp_dot<")])
@pytest.mark.parametrize("precision", ["tf32", "ieee"])
def test_the_source_names_the_unit(arch, call, precision):
    square = meta(4096, 4096, dtype=torch.float32)  # Fills the card, so one launch does it all.
    bound = tt.kernel(product, dot_precision=precision).bind((square, square.T))
    body = cuda_kernel(bound, arch)
    assert call in body
    assert ("bf16" in body) == (precision == "ieee")
