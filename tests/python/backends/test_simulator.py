"""What a user sees of the simulator. Its instructions are tested in tests/simulator."""

import re
from pathlib import Path

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from op_testing import whole
from random_kernels import BYTE_FLOATS


def gather(x, index):
    out = torch.empty_like(index, dtype=x.dtype)
    for tile in hl.tile(index.size(0)):
        out[tile] = x[index[tile]]
    return out


@pytest.mark.modes("sim")
def test_an_access_out_of_bounds_is_an_exception(device):
    kernel = tt.kernel(gather, check_bounds=False)
    x = torch.arange(12.0)[2:]
    assert kernel(x, torch.tensor([9, 0])).tolist() == [11.0, 2.0]
    with pytest.raises(tt.exc.IndexOutOfBounds, match="reads 4 bytes out of bounds"):
        kernel(x, torch.tensor([10, 0]))


@pytest.mark.modes("sim")
@pytest.mark.parametrize("pid_type", ["flat", "persistent_blocked"])
@pytest.mark.parametrize("programs", [2**31, 2**32 + 2])
def test_a_grid_past_32_bits_is_refused_rather_than_cut_short(device, pid_type, programs):
    @tt.kernel(config=tt.Config(pid_type=pid_type), index_dtype=torch.int64)
    def count(total, programs):
        for _ in hl.grid(programs):
            hl.atomic_add(total, [0], 1)

    total = torch.zeros(1, dtype=torch.int32)
    count(total, 5)
    with pytest.raises(tt.exc.InvalidConfig, match=f"needs {programs} blocks"):
        count(total, programs)
    assert total.item() == 5


def product(a, b, out):
    for rows, columns in hl.tile(out.shape):
        acc = hl.zeros([rows, columns], dtype=out.dtype)
        for inner in hl.tile(a.size(1)):
            acc = hl.dot(a[rows, inner], b[columns, inner].T, acc=acc)
        out[rows, columns] = acc


@pytest.mark.matrix
@pytest.mark.parametrize("arch", ["sm_80", "sm_120", "gfx90a", "gfx942", "gfx950"])
@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.int8, *BYTE_FLOATS], ids=str)
@pytest.mark.parametrize("depth", [32, 64])
def test_each_card_multiplies_with_the_instructions_that_it_has(arch, dtype, depth):
    kernel = tt.kernel(
        product, backend=f"sim:{arch}", config=tt.Config(block_sizes=[32, 32, depth])
    )
    a, b = (whole("cpu", n, 144, low=-4, high=5, dtype=dtype, seed=n) for n in (40, 48))
    out = torch.empty(40, 48, dtype=torch.int32 if dtype == torch.int8 else torch.float32)
    kernel(a, b, out)
    assert torch.equal(out.float(), a.float() @ b.float().T)
    assert "warp_dot<" in kernel.bind((a, b, out)).to_code()


@pytest.mark.parametrize("dtype", [torch.half, torch.float8_e5m2], ids=str)
def test_a_gfx90a_keeps_the_denormals_of_a_gradient(dtype):
    kernel = tt.kernel(product, backend="sim:gfx90a", config=tt.Config(block_sizes=[32, 32, 32]))
    x, grad = (whole("cpu", n, 64, low=-3, high=4, seed=n).float() for n in (40, 48))
    grad *= 2.0**-16
    for a, b in ((x, grad), (grad, x)):
        out = torch.empty(len(a), len(b))
        kernel(a.to(dtype), b.to(dtype), out)
        assert torch.equal(out, a @ b.T)


@pytest.mark.modes("sim")
def test_a_missing_compiler_is_named(device, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(tt.exc.BackendUnsupported, match="no-such-compiler"):
        tt.kernel(gather)(torch.ones(2), torch.tensor([1, 0]))


@pytest.mark.modes("sim")
def test_no_two_loaded_kernels_have_one_name(device):
    """Else a folder's name that came again would make the later run the code of the earlier."""
    kernels = [tt.kernel(gather), tt.kernel(gather)]
    for kernel, dtype in zip(kernels, (torch.float32, torch.int32)):
        assert kernel(torch.arange(2).to(dtype), torch.tensor([1, 0])).tolist() == [1, 0]
    paths = set(re.findall(r"/torch-tile-\S+\.so", Path("/proc/self/maps").read_text()))
    assert len({Path(path).name for path in paths}) == len(paths) >= 2
