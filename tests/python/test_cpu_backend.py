"""What the CPU backend does in its own way: dots of bytes, and failures among threads."""

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl

pytestmark = pytest.mark.modes("cpu")


def assert_same(got, want):
    torch.testing.assert_close(got.double(), want.double(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2, torch.int8], ids=str)
def test_dot_of_bytes(device, dtype):
    @tt.kernel
    def product(a, b):
        out = torch.empty([a.size(0), b.size(1)])
        for rows, columns in hl.tile(out.shape):
            out[rows, columns] = hl.dot(a[rows, :], b[:, columns])
        return out

    numbers = torch.randint(-128, 128, [2, 37, 45], generator=torch.Generator().manual_seed(0))
    a, b = numbers[0].to(dtype), numbers[1].to(dtype).T
    assert_same(product(a, b), a.double() @ b.double())


def test_an_assertion_that_fails_on_any_thread_shows_its_line(device):
    @tt.kernel(config=tt.Config(block_sizes=[1024]))
    def look_up(table, ids):
        out = torch.empty_like(ids)
        for tile in hl.tile(ids.size(0)):
            hl.device_assert(ids[tile] < table.size(0), "no such row")
            out[tile] = table[ids[tile]]
        return out

    table, ids = torch.arange(5), torch.ones(2**20, dtype=torch.int64)
    ids[-3] = 2**45
    with pytest.raises(tt.exc.DeviceAssertionError, match=r"(?s)no such row.*hl\.device_assert"):
        look_up(table, ids)
    ids[-3] = 4
    assert torch.equal(look_up(table, ids), ids)
