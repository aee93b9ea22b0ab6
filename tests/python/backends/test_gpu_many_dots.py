"""Kernels in which several small dots feed each other, as in chunked linear attention."""

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from benchmarks.fields.run import WORKLOADS
from gpu_testing import assert_exact_after_cast, cuda_kernel, run, small_numbers
from op_testing import meta

pytestmark = pytest.mark.modes("sim", "cuda")


def explained(function, *arguments, **settings):
    bound = tt.kernel(function, **settings).bind(arguments)
    return str(bound.explain(backend="cuda", arch="sm_90a"))


def residual_states(w, u):
    length, dim = u.shape
    dim = hl.specialize(dim)
    states = u.new_empty([(length + 63) // 64, dim, dim])
    for _ in hl.grid(1):
        state = hl.zeros([dim, dim])
        for t in hl.tile(length, block_size=64):
            weight = w[t, :]
            value = u[t, :] + weight - hl.dot(weight, state.to(w.dtype), out_dtype=torch.float32)
            state = hl.dot(weight.T, value.to(w.dtype)).clamp(-1, 1).float()
            states[t.id, :, :] = state.to(u.dtype)
    return states


def test_tiles_beside_dots_come_through_rings(device):
    w, u = (small_numbers(200, 64, device=device, seed=seed) for seed in (0, 1))
    state, want = torch.zeros(64, 64, device=device), []
    for weight, given in zip(w.float().split(64), u.float().split(64), strict=True):
        want.append(state := (weight.T @ (given + weight - weight @ state)).clamp(-1, 1))
    assert_exact_after_cast(run(residual_states, w, u, uses="load_matrices"), torch.stack(want))
    text = explained(residual_states, w, u, static_shapes=True)
    assert text.count("by TMA") == 3
    assert "at a time" not in text


def squares(x):
    out = torch.empty_like(x)
    for n in hl.grid(x.size(0)):
        power = x[n, :, :]
        for _ in hl.static_range(10):
            power = (power @ power).clamp(-1, 1)
        out[n, :, :] = power
    return out


def test_staged_operands_take_turns_in_shared_memory(device):
    want = x = small_numbers(2, 64, 64, device=device, dtype=torch.float32)
    for _ in range(10):
        want = (want @ want).clamp(-1, 1)
    kernel = tt.kernel(squares, dot_precision="tf32", static_shapes=True)
    assert "wgmma" in cuda_kernel(kernel.bind((x,)))
    assert_exact_after_cast(kernel(x), want)


@pytest.mark.parametrize(("num_warps", "threads"), [(4, 128), (8, 256)])
def test_a_long_chain_needs_only_one_warpgroup(device, num_warps, threads):
    x = torch.eye(64, device=device).flip(0)[None]
    settings = {"dot_precision": "tf32", "config": tt.Config(num_warps=num_warps)}
    assert f"{threads} that compute" in explained(squares, x, static_shapes=True, **settings)
    assert_exact_after_cast(tt.kernel(squares, **settings)(x)[0], torch.eye(64, device=device))


def swept(x):
    out = torch.empty([x.size(0), 64], dtype=torch.float32, device=x.device)
    for t in hl.tile(x.size(0), block_size=64):
        a = hl.dot(x[t, :], x[:64, :], out_dtype=torch.float32)
        for _ in range(9):
            a = (a + a.sum(0)[None, :]).clamp(-5, 5)
        out[t, :] = a
    return out


def test_a_loop_that_sums_columns_needs_no_shuffles(device):
    x = small_numbers(100, 64, device=device)
    want = (x.float() @ x[:64].float()).split(64)
    for _ in range(9):
        want = [(a + a.sum(0)).clamp(-5, 5) for a in want]
    assert_exact_after_cast(run(swept, x, uses="no shuffle_xor"), torch.cat(want))


def crossed(a, b, c):
    out = torch.empty_like(a)
    for n in hl.grid(a.size(0)):
        x, y, z = a[n, :, :], b[n, :, :], c[n, :, :]
        state = x.T @ y
        out[n, :, :] = z @ state + z @ state.T + (x @ y.T) @ z + (y @ z.T) @ x
    return out


def test_operands_that_do_not_fit_together_are_staged_for_each_dot(device, backend):
    if "gfx" in backend or backend == "hip":
        pytest.skip("one operand fills its shared memory")
    x, y, z = (
        small_numbers(1, 64, 128, device=device, seed=s, dtype=torch.float32) for s in range(3)
    )
    want = z @ (x.mT @ y + y.mT @ x) + x @ y.mT @ z + y @ z.mT @ x
    kernel = tt.kernel(crossed, dot_precision="tf32", static_shapes=True)
    assert "wgmma" in cuda_kernel(kernel.bind((x, y, z)))
    assert_exact_after_cast(kernel(x, y, z), want)


def faded_product(q, k, gates):
    out = torch.empty([q.size(0), 64], dtype=torch.float32, device=q.device)
    for t in hl.tile(q.size(0), block_size=64):
        decay = torch.cumsum(torch.log(gates[t]), 0)
        gaps = torch.where(
            t.index[:, None] >= t.index[None, :], decay[:, None] - decay[None, :], -torch.inf
        )
        scores = hl.dot(q[t, :], k[t, :].T, out_dtype=torch.float32) * torch.exp(gaps)
        out[t, :] = hl.dot(scores.to(q.dtype), k[t, :], out_dtype=torch.float32)
    return out


def test_each_warp_computes_a_vector_that_meets_both_sides(device):
    q, k = (small_numbers(100, 64, device=device, seed=seed) for seed in (0, 1))
    gates = torch.linspace(0.5, 1, 100, device=device)
    want = []
    for query, key, gate in zip(
        q.float().split(64), k.float().split(64), gates.split(64), strict=True
    ):
        decay = gate.log().cumsum(0)
        want.append((query @ key.T * (decay[:, None] - decay).exp()).tril().half().float() @ key)
    got = run(faded_product, q, k, gates, uses="decay[2]")
    torch.testing.assert_close(got, torch.cat(want), atol=0.05, rtol=2e-3)


def exponentials(x, identity):
    out = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        out[rows, :] = hl.dot(
            torch.exp(x[rows, :]).to(identity.dtype), identity[:, :], out_dtype=torch.float32
        )
    return out


def test_a_rounded_exponential_keeps_its_whole_range(device):
    x = torch.linspace(-87, 88, 70, device=device)[:, None].repeat(1, 64)
    x[:4] = torch.tensor([0, -torch.inf, torch.nan, 100])[:, None]
    identity = torch.eye(64, device=device, dtype=torch.bfloat16)
    got = run(exponentials, x, identity, uses="fast_exp2")
    want = x.exp().bfloat16().float() @ identity.float()
    torch.testing.assert_close(got, want, rtol=2**-7, atol=0, equal_nan=True)
    assert (got[0] == 1).all()


def all_heads(q, k):
    out = torch.empty_like(q)
    for m in hl.tile(q.size(0)):
        query = q[m, :, :].transpose(0, 1)
        acc = torch.zeros_like(query)
        for n in hl.tile(k.size(0)):
            key = k[n, :, :].transpose(0, 1)
            acc = acc + torch.bmm(torch.bmm(query, key.transpose(1, 2)).clamp(-1, 1), key)
        out[m, :, :] = acc.transpose(0, 1)
    return out


@pytest.mark.parametrize("static_shapes", [True, False])
def test_the_heads_of_a_large_batch_get_programs(device, static_shapes):
    q, k = (small_numbers(70, 7, 64, device=device, seed=seed) for seed in (0, 1))
    query, key = q.transpose(0, 1).float(), k.transpose(0, 1).float()
    got = run(all_heads, q, k, uses="wgmma", static_shapes=static_shapes, block_sizes=[64, 64])
    assert_exact_after_cast(got, ((query @ key.mT).clamp(-1, 1) @ key).transpose(0, 1))


def test_a_matmul_tells_the_first_pick_how_many_programs_there_are():
    x = meta(512, 64, 64, dtype=torch.float16)
    assert "SMs have work" not in explained(squares, x, static_shapes=False)


def ragged_states(k, v, gates, offsets, firsts):
    dim = hl.specialize(k.size(1))
    states = k.new_zeros([k.size(0) // 64 + firsts.size(0), dim, dim])
    for s in hl.grid(firsts.size(0)):
        start, end = offsets[s], offsets[s + 1]
        state = hl.zeros([dim, dim])
        for chunk in range((end - start + 63) // 64):
            t = start + chunk * 64 + hl.arange(64)
            key = hl.load(k, [t, slice(None)], extra_mask=(t < end)[:, None])
            value = hl.load(v, [t, slice(None)], extra_mask=(t < end)[:, None])
            gate = hl.load(gates, [t], extra_mask=t < end)
            last = gates[torch.minimum(start + chunk * 64 + 64, end) - 1]
            state = hl.dot(key.T, value * gate[:, None], acc=state * last.float())
            states[firsts[s] + chunk, :, :] = state.to(k.dtype)
    return states


def ragged_arguments(device, *offsets):
    k, v = (small_numbers(200, 64, device=device, seed=seed) for seed in (0, 1))
    gates = small_numbers(200, device=device, seed=2).clamp(-1, 1)
    return k, v, gates, *(torch.tensor(x, device=device).int() for x in (offsets, [0, 2]))


def test_chunks_that_start_from_data_are_boxes(device):
    arguments = k, v, gates, _, _ = ragged_arguments(device, 3, 73, 200)
    want = []
    for start, end in [(3, 73), (73, 200)]:
        state = 0
        for t in torch.arange(start, end, device=device).split(64):
            want.append(
                state := state * gates[t[-1]] + k[t].T.float() @ (v[t] * gates[t, None]).float()
            )
    assert_exact_after_cast(run(ragged_states, *arguments, uses="tma_load")[:4], torch.stack(want))
    bound = tt.kernel(ragged_states, static_shapes=True).bind(arguments)
    assert "tma_store" in cuda_kernel(bound)
    assert cuda_kernel(bound).count("fail_assertion") < 40


@pytest.mark.modes("sim")
@pytest.mark.parametrize("offsets", [(-3, 73, 200), (3, 73, 201)])
def test_chunks_that_leave_the_tensor_fail(device, offsets):
    with pytest.raises(Exception, match="index is out of bounds"):
        tt.kernel(ragged_states)(*ragged_arguments(device, *offsets))


def test_few_programs_of_two_loops_are_split_although_two_parts_would_lose():
    workload = WORKLOADS["adapters"]
    arguments = workload.arguments("small", "meta")
    assert "loop_splits" in explained(workload.spec, *arguments, static_shapes=False)


def taken_where_marked(x, marks, w):
    out = x.new_empty(x.size(0), w.size(1))
    for i in hl.tile(x.size(0)):
        total = hl.zeros([i, w.size(1)], x.dtype)
        for k in hl.tile(x.size(1)):
            is_marked = marks[i, k] > 0
            taken = hl.load(x, [i, k], extra_mask=is_marked)
            hl.store(x, [i, k], torch.zeros_like(taken), extra_mask=is_marked)
            total = hl.dot(torch.where(is_marked, taken, 0.0), w[k, :], acc=total)
        out[i, :] = total
    return out


def test_a_mask_that_came_through_shared_memory_holds_for_each_lane(device):
    x, marks, w = (
        torch.randint(-2, 3, shape, device=device).float()
        for shape in [(136, 64), (136, 64), (64, 32)]
    )
    want = torch.where(marks > 0, x, 0) @ w, torch.where(marks > 0, 0, x)
    kernel = tt.kernel(
        taken_where_marked, config=tt.Config(block_sizes=[64, 16]), static_shapes=True
    )
    torch.testing.assert_close((kernel(x, marks, w), x), want)
