"""Blocks that work together: split loops and multicast. Also ping-pong between warpgroups."""

import pytest
import torch

import torch_tile.language as hl
from gpu_testing import assert_exact_after_cast, product, run, small_numbers, softmax, two_layers

pytestmark = pytest.mark.modes("sim", "cuda")


@pytest.mark.matrix
@pytest.mark.parametrize("splits", [2, 3, 8])
@pytest.mark.parametrize("depth", [72, 1000])
@pytest.mark.parametrize("sizes", [[16, 64, 64], [128, 48, 32]], ids=str)
def test_split_k(device, splits, depth, sizes):
    a, b = small_numbers(40, depth, device=device), small_numbers(depth, 104, device=device, seed=1)
    got = run(product, a, b, block_sizes=sizes, loop_splits=splits, uses="read_piece_of")
    assert_exact_after_cast(got, a.float() @ b.float())


@pytest.mark.parametrize("stages", [1, 2])
def test_an_exchange_waits_for_the_dots_whose_operands_it_overwrites(device, stages):
    def attend(q, k, v):
        out = torch.empty_like(q, dtype=torch.float32)
        for rows in hl.tile(q.size(0)):
            acc, total, query = hl.zeros([rows, 64]), hl.zeros([rows]), q[rows, :]
            for keys in hl.tile(k.size(0)):
                weights = torch.relu(hl.dot(query, k[keys, :].T))
                acc = hl.dot(weights.to(q.dtype), v[keys, :], acc=acc)
                total = total + weights.sum(-1)
            out[rows, :] = acc + total[:, None]
        return out

    q, k, v = (small_numbers(256, 64, device=device, seed=seed) for seed in range(3))
    config = {"block_sizes": [64, 64], "loop_splits": 2, "num_stages": stages}
    weights = torch.relu(q.float() @ k.float().T)
    want = weights @ v.float() + weights.sum(-1, keepdim=True)
    assert_exact_after_cast(run(attend, q, k, v, uses="read_piece_of", **config), want)


def test_a_split_sum_counts_its_start_once(device):
    def with_count(x, bias, calls):
        total = torch.empty_like(bias)
        for rows in hl.tile(x.size(0)):
            hl.atomic_add(calls, [rows], 1)
            acc, best = bias[rows], bias[rows]
            for columns in hl.tile(x.size(1)):
                acc = acc + x[rows, columns].sum(1)
                best = torch.maximum(best, x[rows, columns].amax(1))
            total[rows] = acc * best
        return total

    x, bias = (small_numbers(*shape, device=device, dtype=torch.int64) for shape in ([5, 700], [5]))
    calls = torch.zeros_like(bias)
    got = run(with_count, x, bias + 1, calls, block_sizes=[2, 64], loop_splits=4, uses="CLUSTER(4)")
    assert_exact_after_cast(got, (x.sum(1) + bias + 1) * torch.maximum(x.amax(1), bias + 1))
    assert_exact_after_cast(calls, torch.ones_like(calls))


@pytest.mark.matrix
@pytest.mark.parametrize("columns", [4096, 3100, 2050])
@pytest.mark.parametrize("chunk", [256, 1024, 2048])
@pytest.mark.parametrize("static_shapes", [True, False])
def test_a_row_spreads_over_a_cluster(device, columns, chunk, static_shapes):
    x = torch.randn(3, columns, device=device) * 4
    out = torch.empty_like(x)
    config = {"block_sizes": [1], "reduction_loops": [chunk], "loop_splits": 4}
    run(softmax, x, out, static_shapes=static_shapes, uses="send(", **config)
    torch.testing.assert_close(out, x.softmax(-1))


def test_a_row_that_is_changed_in_place_stays_in_one_block(device):
    x = torch.randn(3, 4096, device=device)
    want = x.softmax(-1)
    run(softmax, x, x, block_sizes=[1], reduction_loops=[1024], loop_splits=4, uses="no CLUSTER")
    torch.testing.assert_close(x, want)


def test_trips_that_depend_on_each_other_stay_in_one_block(device):
    def decayed(x):
        out = x.new_empty(x.size(0))
        for rows in hl.tile(x.size(0)):
            acc = hl.zeros([rows])
            for columns in hl.tile(x.size(1)):
                acc = acc * 2 + x[rows, columns].sum(1)
            out[rows] = acc
        return out

    def last_wins(x):
        out = x.new_empty(x.size(0))
        for rows in hl.tile(x.size(0)):
            for columns in hl.tile(x.size(1)):
                out[rows] = x[rows, columns].sum(1)
        return out

    x = small_numbers(3, 128, device=device, dtype=torch.float32)
    sums = x.view(3, 4, 32).sum(2)
    config = {"block_sizes": [2, 32], "loop_splits": 2, "uses": "no CLUSTER"}
    assert_exact_after_cast(run(decayed, x, **config), sums @ x.new_tensor([8, 4, 2, 1]))
    assert_exact_after_cast(run(last_wins, x, **config), sums[:, -1])


@pytest.mark.matrix
@pytest.mark.parametrize("blocks", [2, 4])
@pytest.mark.parametrize("transposed", ["", "a", "b"])
@pytest.mark.parametrize("sizes", [[128, 64, 64], [64, 128, 32]], ids=str)
@pytest.mark.parametrize("pid_type", ["flat", "persistent_interleaved"])
def test_multicast(device, blocks, transposed, sizes, pid_type):
    a, b = small_numbers(328, 200, device=device), small_numbers(200, 280, device=device, seed=1)
    a = a.T.contiguous().T if "a" in transposed else a
    b = b.T.contiguous().T if "b" in transposed else b
    config = {"block_sizes": sizes, "multicast": blocks, "pid_type": pid_type, "num_stages": 3}
    assert_exact_after_cast(
        run(product, a, b, uses="tma_multicast", **config), a.float() @ b.float()
    )


def test_a_program_that_adds_to_its_result_never_runs_twice(device):
    def add_product(a, b, out):
        for rows, columns in hl.tile(out.shape):
            acc = out[rows, columns]
            for inner in hl.tile(a.size(1)):
                acc = hl.dot(a[rows, inner], b[inner, columns], acc=acc)
            out[rows, columns] = acc

    for size, uses in ((192, "no CLUSTER"), (128, "tma_multicast")):
        a, b = (
            small_numbers(size, 128, device=device),
            small_numbers(128, size, device=device, seed=1),
        )
        out = torch.ones(size, size, device=device)
        run(add_product, a, b, out, block_sizes=[64, 64, 64], multicast=2, uses=uses)
        assert_exact_after_cast(out, 1 + a.float() @ b.float())


@pytest.mark.matrix
@pytest.mark.parametrize("rows", [128, 192])
@pytest.mark.parametrize("lag", [True, False])
@pytest.mark.parametrize("spread", [{}, {"multicast": 2}, {"loop_splits": 2}], ids=str)
def test_turns(device, rows, lag, spread):
    x, first = small_numbers(520, 96, device=device), small_numbers(96, 200, device=device, seed=1)
    second = small_numbers(200, 80, device=device, seed=2)
    config = {"block_sizes": [rows, 48], "lag": lag, "turns": True, **spread}
    got = run(two_layers, x, first, second, uses="arrive_threads", **config)
    assert_exact_after_cast(got, torch.relu(x.float() @ first.float() + 1) @ second.float())
