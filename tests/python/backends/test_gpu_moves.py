"""Moves within a tile that stay in registers or in a warp, and those that cannot."""

import re

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from gpu_testing import cuda_kernel
from language_testing import cases
from op_testing import meta

pytestmark = pytest.mark.modes("sim", "cuda")


def by_rows(function, x, out):
    for rows in hl.tile(x.size(0)):
        out[rows, :] = function(x[rows, :])


def checked_source(function, device, columns, rows=16):
    x = torch.randperm(19 * columns, device=device).view(19, columns).float()
    want = function(x)
    out = torch.zeros_like(want, memory_format=torch.contiguous_format)
    kernel = tt.kernel(by_rows, config=tt.Config(block_sizes=[rows]))
    kernel(function, x, out)
    assert torch.equal(out, want)
    return cuda_kernel(kernel.bind((function, x, out)))


def pairs(x):
    return x.unflatten(1, (-1, 2)).unbind(2)


@pytest.mark.matrix
@cases(
    lambda x: (x.unflatten(1, (-1, 4)) - x.unflatten(1, (-1, 4)).amax(2, True)).flatten(1),
    lambda x: torch.cat([-x.chunk(2, 1)[1], x.chunk(2, 1)[0]], 1) + x,
    lambda x: torch.stack([pairs(x)[0] - pairs(x)[1], pairs(x)[0] + pairs(x)[1]], 2).flatten(1),
    lambda x: x.chunk(2, 1)[0] + 2 * x.chunk(2, 1)[1],
)
def test_regrouping_moves_nothing(device, function):
    source = checked_source(function, device, 128)
    assert "shared" not in source and "shuffle" not in source


@pytest.mark.matrix
@cases(
    lambda x: x.unflatten(1, (-1, 32)).sum(2),
    lambda x: torch.nn.functional.pad(x, (1, -1)) - x,
    lambda x: x.narrow(1, 3, 32),
    lambda x: x.unflatten(1, (16, 4)).amax(2).gather(1, x.long() % 16),
    lambda x: x.sort(1).values,
    lambda x: x.topk(8).values,
)
def test_moves_within_a_warp_are_shuffles(device, function):
    source = checked_source(function, device, 64)
    assert "shared" not in source and "shuffle" in source


@pytest.mark.matrix
@pytest.mark.parametrize(("columns", "rows"), [(24, 1), (96, 4), (336, 3), (1536, 1), (3072, 2)])
@cases(
    lambda x: x.unflatten(1, (3, -1)).transpose(1, 2).flatten(1),
    lambda x: x.unflatten(1, (-1, 2, 4)).transpose(1, 2).flatten(1),
    lambda x: (x.unflatten(1, (-1, 12)) - x.unflatten(1, (-1, 12)).amin(2, True)).flatten(1),
    lambda x: torch.cat(x.chunk(3, 1)[::-1], 1),
    lambda x: torch.cat([x.narrow(1, 5, 7), x, pairs(x)[1]], 1),
    lambda x: x.gather(1, x.long() % 23),
)
def test_any_other_move_is_right(device, function, columns, rows):
    checked_source(function, device, columns, rows)


def test_a_long_row_is_sifted_in_chunks():
    kernel = tt.kernel(by_rows, config=tt.Config(block_sizes=[1]))
    arguments = meta(8, 30000, dtype=torch.float32), meta(8, 32, dtype=torch.float32)
    source = cuda_kernel(kernel.bind((lambda x: x.topk(32).values, *arguments)))
    assert "+= 8192" in source and "window" not in source


@pytest.mark.parametrize(("width", "vectors"), [(128, ["16"]), (66, ["8"]), (65, [])])
def test_a_flat_index_of_loaded_rows_moves_vectors(device, width, vectors):
    @tt.kernel(config=tt.Config(block_sizes=[4, 128]))
    def sum_of_rows(flat, rows, width: hl.constexpr):
        out = flat.new_empty([rows.size(0), width])
        for bags, columns in hl.tile(out.shape):
            places = rows[bags, :][:, :, None] * width + columns.index[None, None, :]
            picked = flat[places]
            out[bags, columns] = picked.sum(1)
        return out

    table = torch.randint(9, [7, width], device=device).float()
    rows = torch.randint(7, [5, 8], device=device)
    assert torch.equal(sum_of_rows(table.flatten(), rows, width), table[rows].sum(1))
    source = cuda_kernel(sum_of_rows.bind((table.flatten(), rows, width)))
    assert re.findall(r"load_global<(\d+)>\(picked", source) == vectors
    # Warps take the bags, so that each sum stays in one thread.
    assert "shared" not in source


def test_one_thread_reduces_a_few_coordinates(device):
    def lengths(x):
        return x.abs().sum(1, keepdim=True)

    assert "shuffle" not in checked_source(lengths, device, 3, rows=256)


@pytest.mark.parametrize("rows", [8, 32])
def test_one_thread_has_the_coordinates_of_a_pair(device, rows):
    @tt.kernel(config=tt.Config(block_sizes=[rows, 128]))
    def distances(x, y):
        out = x.new_empty([x.size(0), y.size(0)])
        for i, j in hl.tile(out.shape):
            out[i, j] = (x[i, :][:, None] - y[j, :][None]).abs().sum(2)
        return out

    x, y = (torch.randint(9, [count, 3], device=device).float() for count in (21, 150))
    assert torch.equal(distances(x, y), (x[:, None] - y).abs().sum(2))
    assert "shuffle" not in cuda_kernel(distances.bind((x, y)))


@pytest.mark.modes("sim")
@pytest.mark.parametrize("along", [hl.associative_scan, hl.reduce])
def test_the_function_of_a_scan_keeps_its_checks(device, along):
    @tt.kernel
    def quotients(along, x):
        out = x.new_empty([1])
        for _ in hl.grid(1):
            out[0] = along(lambda a, b: a // b, x[:], 0).sum()
        return out

    with pytest.raises(tt.exc.DeviceAssertionError):
        quotients(along, torch.zeros(64, dtype=torch.int64, device=device))


def compose(first, second):
    """Of two maps x -> a * x + b, in an order that matters."""
    return first[0] * second[0], first[1] * second[0] + second[1]


@pytest.mark.matrix
@pytest.mark.parametrize("how", ["forward", "reverse", "fold"])
@pytest.mark.parametrize(
    ("shape", "dim"), [((1, 3000), 1), ((5, 100), 1), ((200, 3), 0), ((150, 32), 0)], ids=str
)
def test_any_scan_runs_in_registers(device, shape, dim, how):
    @tt.kernel
    def recur(a, b, dim: hl.constexpr, how: hl.constexpr):
        out = torch.empty_like(b)
        for _ in hl.grid(1):
            maps = a[:, :], b[:, :]
            if how == "fold":
                out[:, :] = hl.reduce(compose, maps, dim, (1, 0), keep_dims=True)[1].expand_as(
                    maps[1]
                )
            else:
                out[:, :] = hl.associative_scan(compose, maps, dim, reverse=how == "reverse")[1]
        return out

    a = torch.randint(2, shape, device=device, dtype=torch.int32) * 2 - 1
    b = torch.randint(9, shape, device=device)
    order = (lambda x: x.flip(dim)) if how == "reverse" else (lambda x: x)
    signs = order(a).cumprod(dim)
    want = order((order(b) * signs).cumsum(dim) * signs)
    if how == "fold":
        want = want.narrow(dim, -1, 1).expand(shape)
    assert torch.equal(recur(a, b, dim, how), want)
    assert "NO_UNROLL" not in cuda_kernel(recur.bind((a, b, dim, how)))
