"""What a user sees of the simulator. Its instructions are tested in tests/simulator."""

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl

pytestmark = pytest.mark.modes("sim")


def gather(x, index):
    out = torch.empty_like(index, dtype=x.dtype)
    for tile in hl.tile(index.size(0)):
        out[tile] = x[index[tile]]
    return out


def test_an_access_out_of_bounds_is_an_exception(device):
    kernel = tt.kernel(gather)
    x = torch.arange(12.0)[2:]
    assert kernel(x, torch.tensor([9, 0])).tolist() == [11.0, 2.0]
    with pytest.raises(tt.exc.Base, match="reads 4 bytes out of bounds"):
        kernel(x, torch.tensor([10, 0]))


def test_a_missing_compiler_is_named(device, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(tt.exc.BackendUnsupported, match="no-such-compiler"):
        tt.kernel(gather)(torch.ones(2), torch.tensor([1, 0]))
