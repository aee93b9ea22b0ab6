"""Users' own dots on each path through the GPU schedule."""

import subprocess
import sys

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from gpu_testing import assert_exact_after_cast, checked_product, product, small_numbers, two_layers

pytestmark = pytest.mark.modes("sim", "cuda")


CONFIGS = {
    "wide": {"block_sizes": [128, 256, 64]},
    "three warpgroups": {"block_sizes": [192, 96, 32]},
    "two bands": {"block_sizes": [128, 48, 128], "num_warps": 4},
    "176 columns": {"block_sizes": [64, 176, 16]},
    "one stage": {"block_sizes": [128, 64, 64], "num_stages": 1},
    "padded": {"block_sizes": [16, 24, 40]},
    "flat grid": {"block_sizes": [64, 64, 64], "pid_type": "flat", "l2_groupings": [3]},
}


@pytest.mark.matrix
@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("transposed", ["", "a", "b", "ab"])
def test_product(device, config, transposed):
    a, b = small_numbers(264, 200, device=device), small_numbers(200, 280, device=device, seed=1)
    a = a.T.contiguous().T if "a" in transposed else a
    b = b.T.contiguous().T if "b" in transposed else b
    kernel = tt.kernel(product, config=tt.Config(**CONFIGS[config]))
    assert_exact_after_cast(kernel(a, b), a.float() @ b.float())


@pytest.mark.matrix
@pytest.mark.parametrize("dtype", ["int8", "float8_e4m3fn", "float8_e5m2", "bfloat16", "float32"])
@pytest.mark.parametrize("transposed", ["", "a", "b", "ab"])
@pytest.mark.parametrize("sizes", [[128, 64, 64], [16, 80, 32]], ids=str)
def test_other_inputs(device, dtype, transposed, sizes):
    @tt.kernel(config=tt.Config(block_sizes=sizes))
    def wide_product(a, b, out):
        for rows, columns in hl.tile(out.shape):
            acc = hl.zeros([rows, columns], dtype=out.dtype)
            for inner in hl.tile(a.size(1)):
                acc = hl.dot(a[rows, inner], b[inner, columns], acc=acc)
            out[rows, columns] = acc

    a, b = small_numbers(144, 208, device=device), small_numbers(208, 96, device=device, seed=1)
    left = a.T.contiguous().T if "a" in transposed else a
    right = b.T.contiguous().T if "b" in transposed else b
    out = a.new_empty([144, 96], dtype=torch.int32 if dtype == "int8" else torch.float32)
    wide_product(left.to(getattr(torch, dtype)), right.to(getattr(torch, dtype)), out)
    assert_exact_after_cast(out, a.float() @ b.float())


@pytest.mark.parametrize("columns", [97, 98, 100])
def test_rows_that_are_aligned_to_a_few_bytes(device, columns):
    a, b = (
        small_numbers(70, columns, device=device),
        small_numbers(columns, columns, device=device, seed=1),
    )
    kernel = tt.kernel(product, config=tt.Config(block_sizes=[64, 64, 32]))
    assert_exact_after_cast(kernel(a, b), a.float() @ b.float())


def test_a_loop_that_ends_inside_the_tensor_reads_no_further(device):
    @tt.kernel(config=tt.Config(block_sizes=[64, 64, 64]))
    def leading_product(a, b, depth: int):
        out = torch.empty([a.size(0), b.size(1)], dtype=torch.float32, device=a.device)
        for rows, columns in hl.tile(out.shape):
            acc = hl.zeros([rows, columns])
            for inner in hl.tile(depth):
                acc = hl.dot(a[rows, inner], b[inner, columns], acc=acc)
            out[rows, columns] = acc
        return out

    for depth in (0, 70, 128):
        a, b = (
            small_numbers(200, 192, device=device),
            small_numbers(192, 136, device=device, seed=1),
        )
        a[:, depth:] = b[depth:] = float("nan")
        assert_exact_after_cast(
            leading_product(a, b, depth), a[:, :depth].float() @ b[:depth].float()
        )


@pytest.mark.parametrize("depth", [75, 200])
def test_a_ragged_loop_inside_another(device, depth):
    @tt.kernel(config=tt.Config(block_sizes=[32, 32, 32]))
    def by_columns(a, b):
        out = torch.empty([a.size(0), b.size(1)], dtype=torch.float32, device=a.device)
        for rows in hl.tile(a.size(0)):
            for columns in hl.tile(b.size(1)):
                acc = hl.zeros([rows, columns])
                for inner in hl.tile(a.size(1)):
                    acc = hl.dot(a[rows, inner] + 1, b[inner, columns], acc=acc)
                out[rows, columns] = acc
        return out

    a, b = small_numbers(32, depth, device=device), small_numbers(depth, 127, device=device, seed=1)
    assert_exact_after_cast(by_columns(a, b), (a.float() + 1) @ b.float())


def test_a_dot_that_is_skipped(device):
    @tt.kernel(config=tt.Config(block_sizes=[64, 64], num_stages=1))
    def sparse(a, b, wanted):
        out = torch.empty([a.size(0), b.size(1)], dtype=torch.float32, device=a.device)
        for rows, columns in hl.tile(out.shape):
            acc = hl.zeros([rows, columns])
            for inner in hl.tile(a.size(1), block_size=16):
                left = a[rows, inner]
                if wanted[inner.id] > 0:
                    acc = hl.dot(left, b[inner, columns], acc=acc)
            out[rows, columns] = acc
        return out

    a, b = small_numbers(64, 512, device=device), small_numbers(512, 64, device=device, seed=1)
    wanted = (torch.arange(32, device=device) % 8 == 0).int()
    assert_exact_after_cast(
        sparse(a, b, wanted), (a.float() * wanted.repeat_interleave(16)) @ b.float()
    )


@pytest.mark.modes("sim")  # On a card, a failed assertion ends the context.
@pytest.mark.parametrize("splits", [1, 2])
def test_no_load_overtakes_the_assertion_that_guards_it(device, splits):
    @tt.kernel(config=tt.Config(block_sizes=[32, 32], loop_splits=splits))
    def paged(a, b, table):
        out = torch.empty([a.size(0), b.size(2)], dtype=torch.float32, device=a.device)
        for rows, columns in hl.tile(out.shape):
            acc = hl.zeros([rows, columns])
            for step in hl.grid(table.size(0)):
                page = table[step]
                hl.device_assert(page < b.size(0), "bad page")
                acc = hl.dot(a[rows, :], b[page, :, columns], acc=acc)
            out[rows, columns] = acc
        return out

    a, b = small_numbers(32, 32, device=device), small_numbers(2, 32, 31, device=device, seed=1)
    with pytest.raises(tt.exc.DeviceAssertionError, match="bad page"):
        paged(a, b, torch.tensor([0, 1, 70000], dtype=torch.int32, device=device))


def test_assertions_that_hold_change_no_product(device):
    a, b = small_numbers(128, 256, device=device), small_numbers(256, 128, device=device, seed=1)
    flags = torch.zeros(64, dtype=torch.int32, device=device)
    assert_exact_after_cast(tt.kernel(checked_product)(a, b, flags), a.float() @ b.float())


FAILING_PRODUCT = """
import sys, torch, torch_tile as tt
from gpu_testing import checked_product
a = torch.ones(256, 256, dtype=torch.bfloat16, device=sys.argv[1])
flags = torch.zeros(64, dtype=torch.int32, device=a.device)
{mistake}
tt.kernel(checked_product)(a, a, flags).cpu()
"""


@pytest.mark.full("sim")
@pytest.mark.parametrize(
    ("place", "mistake"),
    [("before", "flags[0] = 1"), ("among", "flags[1] = 1"), ("after", "a[255, 3] = torch.nan")],
)
def test_an_assertion_beside_dots_says_where_it_failed(device, place, mistake):
    command = [sys.executable, "-c", FAILING_PRODUCT.format(mistake=mistake), device]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode != 0
    assert f"{place} the dots" in done.stdout + done.stderr
    assert "gpu_testing.py" in done.stdout + done.stderr


def test_two_accumulators_share_one_operand(device):
    @tt.kernel
    def gated(x, gate, up):
        out = torch.empty([x.size(0), gate.size(0)], dtype=torch.float32, device=x.device)
        for rows, columns in hl.tile(out.shape):
            gates, ups = hl.zeros([rows, columns]), hl.zeros([rows, columns])
            for inner in hl.tile(x.size(1)):
                left = x[rows, inner]
                gates = hl.dot(left, gate[columns, inner].T, acc=gates)
                ups = hl.dot(left, up[columns, inner].T, acc=ups)
            out[rows, columns] = torch.relu(gates) * ups
        return out

    x, gate, up = (small_numbers(n, 328, device=device, seed=n) for n in (150, 200, 201))
    want = torch.relu(x.float() @ gate.float().T) * (x.float() @ up[:200].float().T)
    assert_exact_after_cast(gated(x, gate, up[:200]), want)


def test_computed_operands(device):
    @tt.kernel
    def shifted(a, b):
        out = torch.empty([a.size(0), b.size(1)], dtype=a.dtype, device=a.device)
        for rows, columns in hl.tile(out.shape):
            acc = hl.zeros([rows, columns])
            for inner in hl.tile(a.size(1)):
                acc = hl.dot(a[rows, inner] + 1.0, b[inner, columns] - 1.0, acc=acc)
            out[rows, columns] = acc
        return out

    a, b = small_numbers(130, 200, device=device), small_numbers(200, 72, device=device, seed=1)
    assert_exact_after_cast(shifted(a, b), (a.float() + 1) @ (b.float() - 1))


@pytest.mark.parametrize("lag", [True, False])
def test_chained_dots(device, lag):
    kernel = tt.kernel(two_layers, config=tt.Config(block_sizes=[128, 48], lag=lag))
    x, first = small_numbers(520, 96, device=device), small_numbers(96, 200, device=device, seed=1)
    second = small_numbers(200, 80, device=device, seed=2)
    want = torch.relu(x.float() @ first.float() + 1) @ second.float()
    assert_exact_after_cast(kernel(x, first, second), want)


@pytest.mark.matrix
@pytest.mark.parametrize("stages", [1, 2])
@pytest.mark.parametrize("use", ["beside the dot", "in its operand", "in a staged operand"])
def test_a_slot_that_threads_have_loaded_from_is_filled_again(device, use, stages):
    @tt.kernel(config=tt.Config(block_sizes=[64, 64, 32], num_stages=stages))
    def weighed(a, b, weights):
        out = a.new_empty([a.size(0), b.size(1)], dtype=torch.float32)
        for rows, columns in hl.tile(out.shape):
            acc, total = hl.zeros([rows, columns]), hl.zeros([])
            for inner in hl.tile(a.size(1)):
                left, right, weight = a[rows, inner], b[inner, columns], weights[inner]
                if use == "beside the dot":
                    total = total + weight.sum(0)
                elif use == "in its operand":
                    left = (left * weight[None, :]).to(a.dtype)
                else:
                    right = (right * weight[:, None]).to(a.dtype)
                acc = hl.dot(left, right, acc=acc)
            out[rows, columns] = acc + total
        return out

    a, b = small_numbers(128, 256, device=device), small_numbers(256, 64, device=device, seed=1)
    weights = small_numbers(256, device=device, seed=2).float()
    if use == "beside the dot":
        want = a.float() @ b.float() + weights.sum()
    else:
        want = (a * weights) @ b.float()
    assert torch.equal(weighed(a, b, weights), want)


@pytest.mark.parametrize("sizes", [[64, 64], [128, 64]], ids=str)
def test_the_five_dots_of_attention_backward(device, backend, sizes):
    @tt.kernel(config=tt.Config(block_sizes=sizes))
    def gradients(q, k, v, d_out):
        dq = torch.zeros(q.shape, dtype=torch.float32, device=q.device)
        dk, dv = (torch.empty(k.shape, dtype=torch.float32, device=q.device) for _ in range(2))
        for keys in hl.tile(k.size(0)):
            key, value = k[keys, :], v[keys, :]
            key_sum, value_sum = hl.zeros([keys, k.size(1)]), hl.zeros([keys, k.size(1)])
            for queries in hl.tile(q.size(0)):
                query, grad = q[queries, :], d_out[queries, :]
                weights = torch.where(hl.dot(key, query.T) > 0, 1.0, 0.0)
                value_sum = hl.dot(weights.to(q.dtype), grad, acc=value_sum)
                d_scores = (weights * hl.dot(value, grad.T)).to(q.dtype)
                key_sum = hl.dot(d_scores, query, acc=key_sum)
                hl.atomic_add(dq, [queries, slice(None)], hl.dot(d_scores.T, key))
            dk[keys, :] = key_sum
            dv[keys, :] = value_sum
        return dq, dk, dv

    dim = 48 if backend.startswith(("hip", "sim:gfx")) else 96  # AMD's cards have 64 KiB.
    inputs = [
        small_numbers(n, dim, device=device, seed=i) for i, n in enumerate((150, 200, 200, 150))
    ]
    q, k, v, d_out = (x.float() for x in inputs)
    weights = (k @ q.T > 0).float()
    d_scores = weights * (v @ d_out.T)
    for got, want in zip(
        gradients(*inputs), (d_scores.T @ k, d_scores @ q, weights @ d_out), strict=True
    ):
        assert_exact_after_cast(got, want)


@pytest.mark.matrix
@pytest.mark.parametrize("columns", [200, 198, 99])
@pytest.mark.parametrize("config", [{}, {"multicast": 2}, {"num_warps": 4}], ids=str)
def test_parts_of_a_product_that_are_added_in_memory(device, columns, config):
    @tt.kernel(config=tt.Config(block_sizes=[128, 96, 64], **config))
    def add_product(a, b, out):
        for rows, columns, inner in hl.tile([a.size(0), b.size(1), a.size(1)]):
            hl.atomic_add(out, [rows, columns], hl.dot(a[rows, inner], b[inner, columns]))

    a, b = (
        small_numbers(300, 136, device=device),
        small_numbers(136, columns, device=device, seed=1),
    )
    out = a.new_ones([310, columns], dtype=torch.float32)
    add_product(a, b, out)
    assert_exact_after_cast(out[:300], a.float() @ b.float() + 1)
    assert (out[300:] == 1).all()


@pytest.mark.parametrize("depth", [192, 200, 201])
def test_vectors_that_a_loop_of_dots_loads(device, depth):
    @tt.kernel(config=tt.Config(block_sizes=[128, 64]))
    def biased(x, first, bias, second, end: int):
        out = torch.empty([x.size(0), second.size(1)], dtype=torch.float32, device=x.device)
        for rows in hl.tile(x.size(0)):
            acc = hl.zeros([rows, second.size(1)])
            for hidden in hl.tile(end):
                active = torch.relu(hl.dot(x[rows, :], first[:, hidden]) + bias[None, hidden])
                acc = hl.dot(active.to(x.dtype), second[hidden, :], acc=acc)
            out[rows, :] = acc
        return out

    x, first = small_numbers(140, 32, device=device), small_numbers(32, 208, device=device, seed=1)
    bias, second = (
        small_numbers(208, device=device, seed=2),
        small_numbers(208, 48, device=device, seed=3),
    )
    active = torch.relu(x.float() @ first.float() + bias)[:, :depth]
    assert_exact_after_cast(biased(x, first, bias, second, depth), active @ second[:depth].float())


@pytest.mark.parametrize("rows", [1, 16, 37, 140])
def test_few_rows_against_a_deep_operand(device, rows):
    a, b = small_numbers(rows, 2056, device=device), small_numbers(2056, 72, device=device, seed=1)
    assert_exact_after_cast(tt.kernel(product)(a, b), a.float() @ b.float())


def test_rows_past_the_end_of_an_operand_are_zeros_where_they_are_seen(device):
    @tt.kernel(config=tt.Config(block_sizes=[128, 64]))
    def padded(a, b):
        out = torch.empty([128, b.size(1)], dtype=torch.float32, device=a.device)
        for rows in hl.tile(128):
            acc = hl.zeros([rows, b.size(1)])
            for inner in hl.tile(a.size(1)):
                left = hl.load(a, [rows, inner], (rows.index < a.size(0))[:, None])
                acc = hl.dot(left, b[inner, :], acc=acc)
            out[rows, :] = acc
        return out

    a, b = small_numbers(20, 256, device=device), small_numbers(256, 32, device=device, seed=1)
    assert_exact_after_cast(
        padded(a, b), torch.nn.functional.pad(a.float(), [0, 0, 0, 108]) @ b.float()
    )


def test_masks_that_end_a_box_early(device):
    @tt.kernel(config=tt.Config(block_sizes=[64, 64]))
    def leading_rows(a, b, out, ends):
        for rows in hl.tile(a.size(0)):
            left = hl.load(a, [rows, slice(None)], (rows.index < ends[0])[:, None])
            for columns in hl.tile(b.size(1)):
                wanted = (rows.index < ends[1])[:, None] & (ends[1] > columns.index)[None, :]
                hl.store(out, [rows, columns], hl.dot(left, b[:, columns]), wanted)

    a, b = small_numbers(200, 32, device=device), small_numbers(32, 136, device=device, seed=1)
    index = torch.arange(200, device=device)
    for ends in ([70, 133], [2**31 - 1, 128], [-(2**31), 2**31 - 1], [5, -(2**31)]):
        out = a.new_ones([200, 136])
        leading_rows(a, b, out, torch.tensor(ends, device=device))
        want = (a.float() * (index < ends[0])[:, None]) @ b.float()
        assert_exact_after_cast(
            out, want.where((index < ends[1])[:, None] & (index[:136] < ends[1]), 1.0)
        )


def test_a_config_that_cannot_fit_is_refused(device):
    a = small_numbers(512, 512, device=device)
    kernel = tt.kernel(product, config=tt.Config(block_sizes=[128, 256, 512]))
    message = r"needs \d{6} bytes of shared memory.* has \d+ bytes. Lower the block_sizes"
    with pytest.raises(tt.exc.InvalidConfig, match=message):
        kernel(a, a)


def test_whole_operands_too_large_for_a_block_are_rolled(device):
    @tt.kernel
    def whole_rows(a, b):
        out = torch.empty([a.size(0), b.size(1)], dtype=torch.float32, device=a.device)
        for rows in hl.tile(a.size(0)):
            out[rows, :] = hl.dot(a[rows, :], b[:, :])
        return out

    a, b = small_numbers(70, 600, device=device), small_numbers(600, 1000, device=device, seed=1)
    assert_exact_after_cast(whole_rows(a, b), a.float() @ b.float())


def test_rows_that_are_dead_in_one_trip_may_be_live_in_the_next(device):
    @tt.kernel
    def sums_from_the_end(a, b):
        out = torch.empty_like(a, dtype=torch.float32)
        for _ in hl.grid(1):
            acc = hl.zeros([64, 64])
            for step in range(4):
                first = (3 - step) * 64
                acc = hl.dot(a[first : first + 64, :], b[:, :], acc=acc)
                out[first : first + 64, :] = acc
        return out

    a, b = small_numbers(200, 64, device=device), small_numbers(64, 64, device=device, seed=1)
    parts = torch.nn.functional.pad(a.float() @ b.float(), [0, 0, 0, 56]).view(4, 64, 64)
    assert_exact_after_cast(
        sums_from_the_end(a, b), parts.flip(0).cumsum(0).flip(0).view(256, 64)[:200]
    )


def test_a_batch_of_wide_products_too_large_for_a_block(device):
    @tt.kernel
    def products(a, b, c):
        out = a.new_empty(a.size(0), a.size(1), b.size(2))
        peaks = c.new_empty(c.size(0), c.size(2), dtype=torch.float64)
        for rows in hl.tile(a.size(1)):
            out[:, rows, :] = hl.dot(a[:, rows, :], b[:, :, :]).cumsum(-1)
            peaks[rows, :] = c[rows, :, :].double().cumsum(1).amax(1).cumsum(-1)
        return out, peaks

    a, b = (
        small_numbers(16, 5, 3, device=device).float(),
        small_numbers(16, 3, 1001, device=device, seed=1).float(),
    )
    c = small_numbers(5, 16, 1001, device=device, seed=2)
    out, peaks = products(a, b, c)
    assert torch.equal(out, (a @ b).cumsum(-1))
    assert torch.equal(peaks, c.double().cumsum(1).amax(1).cumsum(-1))


def test_a_tile_too_large_for_a_block_meets_its_transpose(device):
    @tt.kernel
    def symmetric(x):
        out = torch.empty_like(x)
        for i in hl.grid(x.size(0)):
            sums = x[i, :, :].cumsum(-1)
            out[i, :, :] = sums + sums.T
        return out

    x = small_numbers(2, 256, 256, device=device).float()
    assert torch.equal(symmetric(x), x.cumsum(-1) + x.cumsum(-1).mT)


def test_more_dots_than_there_is_room_for_rings(device):
    @tt.kernel
    def summed(a, b):
        out = torch.empty([a.size(1), 64], dtype=torch.float32, device=a.device)
        for rows in hl.tile(a.size(1), block_size=64):
            acc = hl.zeros([rows, 64])
            for i in hl.static_range(16):
                acc = hl.dot(a[i, rows, :], b[i, :, :], acc=acc)
            out[rows, :] = acc
        return out

    a, b = (
        small_numbers(16, 70, 64, device=device),
        small_numbers(16, 64, 64, device=device, seed=1),
    )
    assert_exact_after_cast(summed(a, b), (a.float() @ b.float()).sum(0))


def test_a_square_operand_too_large_for_a_block_is_walked_in_depth(device):
    @tt.kernel
    def gate(x, w):
        out = torch.empty_like(x)
        for rows in hl.tile(x.size(0)):
            values = x[rows, :]
            out[rows, :] = values * ((values + 1.0) @ w[:, :])
        return out

    x, w = small_numbers(9, 500, device=device), small_numbers(500, 500, device=device, seed=1)
    assert_exact_after_cast(gate(x, w), x.float() * ((x.float() + 1) @ w.float()))


def test_the_default_config_fits_when_a_batch_axis_is_the_rows_of_another_dot(device):
    @tt.kernel
    def both(a, b, c):
        batched = torch.empty([a.size(0), a.size(1), b.size(2)], device=a.device)
        plain = torch.empty([a.size(0), a.size(1)], device=a.device)
        for rows, columns, batch in hl.tile([a.size(1), b.size(2), a.size(0)]):
            batched[batch, rows, columns] = hl.dot(a[batch, rows, :], b[batch, :, columns])
            plain[batch, rows] = hl.dot(a[batch, 0, :], c[:, rows])
        return batched, plain

    a, b, c = (small_numbers(*shape, device=device) for shape in ([3, 5, 32], [3, 32, 7], [32, 5]))
    batched, plain = both(a, b, c)
    assert_exact_after_cast(batched, a.float() @ b.float())
    assert_exact_after_cast(plain, a[:, 0].float() @ c.float())


@pytest.mark.matrix
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("sizes", [[64, 512, 32], [64, 400, 32], [128, 320, 16]], ids=str)
def test_a_result_wider_than_one_wgmma(device, transposed, sizes):
    a, b = small_numbers(136, 72, device=device), small_numbers(72, 600, device=device, seed=1)
    b = b.T.contiguous().T if transposed else b
    kernel = tt.kernel(product, config=tt.Config(block_sizes=sizes))
    assert_exact_after_cast(kernel(a, b), a.float() @ b.float())
    assert "wgmma<" in kernel.bind((a, b)).to_code(backend="cuda", arch="sm_90a")


@pytest.mark.parametrize("by_columns", [False, True])
def test_scales_of_each_step_keep_their_range(device, by_columns):
    @tt.kernel(config=tt.Config(block_sizes=[64, 32]))
    def block_scaled(a, b, a_scale, b_scale):
        out = torch.empty([a.size(0), b.size(0)], device=a.device)
        for rows, columns in hl.tile(out.shape):
            acc = hl.zeros([rows, columns])
            for inner in hl.tile(a.size(1), block_size=32):
                part = hl.dot(a[rows, inner], b[columns, inner].T, out_dtype=torch.float32)
                acc = acc + part * a_scale[rows, inner.id][:, None] * b_scale[inner.id]
            out[rows, columns] = acc
        return out

    a, b = small_numbers(100, 96, device=device), small_numbers(40, 96, device=device, seed=1)
    # Some of the scales multiply to less than a float, or to more, but no result does.
    a[:50], a[50:] = a[:50] * 128, a[50:] / 512
    exponents = torch.tensor([-80.0, 0.0, -1000.0, -60.0] * 12 + [0.0, 0.0] + [66.0, 3.0] * 25)
    a_scale = torch.exp2(exponents).to(device).repeat(3, 1).T
    a_scale = a_scale if by_columns else a_scale.contiguous()
    for exponent in [-72.0, 0.0, 62.0]:
        b_scale = torch.full([3], 2.0**exponent, device=device)
        got = block_scaled(a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn), a_scale, b_scale)
        want = (a.double() @ b.double().T) * a_scale[:, :1].double() * 2.0**exponent
        assert_exact_after_cast(got, want)


@pytest.mark.matrix
@pytest.mark.parametrize("splits", [1, 2])
@pytest.mark.parametrize("sizes", [[64, 48, 32], [128, 256, 64]], ids=str)
def test_an_epilogue_that_loads_tiles_and_vectors(device, sizes, splits):
    @tt.kernel(config=tt.Config(block_sizes=sizes, loop_splits=splits))
    def gated(a, b, gate, skip, bias, live: int):
        out = torch.zeros_like(skip)
        for rows, columns in hl.tile([live, b.size(1)]):
            acc = hl.zeros([rows, columns])
            for inner in hl.tile(a.size(1)):
                acc = hl.dot(a[rows, inner], b[inner, columns], acc=acc)
            shifted = acc + bias[columns][None, :]
            out[rows, columns] = shifted * gate[columns, rows].T + skip[rows, columns]
        return out

    a, b = small_numbers(312, 136, device=device), small_numbers(136, 312, device=device, seed=1)
    gate, skip = small_numbers(2, 312, 312, device=device, seed=2)
    want = (a.float() @ b.float() + b[0]) * gate.T + skip
    want[301:] = 0
    assert_exact_after_cast(gated(a, b, gate, skip, b[0], 301), want)


def test_a_staged_operand_with_fewer_columns_than_the_warpgroups_could_share(device):
    @tt.kernel(config=tt.Config(block_sizes=[192, 16, 64]))
    def shifted_product(a, b):
        out = a.new_empty([a.size(0), b.size(1)])
        for rows, columns in hl.tile(out.shape):
            acc = hl.zeros([rows, columns])
            for inner in hl.tile(a.size(1)):
                acc = hl.dot(a[rows, inner] * 2, b[inner, columns] + 1, acc=acc)
            out[rows, columns] = acc
        return out

    a, b = small_numbers(200, 72, device=device), small_numbers(72, 24, device=device, seed=1)
    assert_exact_after_cast(shifted_product(a, b), 2 * a.float() @ (b.float() + 1))
