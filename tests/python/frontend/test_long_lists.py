"""Kernels over lists of tensors, whose launches are merged."""

import re

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from kernel_testing import compilations, cubins, sources
from torch_tile import exc
from torch_tile._base.limits import MOST_INPUTS

same = torch.testing.assert_close


def vectors(device, sizes, start=0):
    return [torch.arange(n, device=device) % 5 + float(start + i) for i, n in enumerate(sizes)]


def descend(params, grads, rate):
    for param, grad in zip(params, grads):
        p, g = param.view(-1), grad.view(-1)
        for t in hl.tile(p.numel()):
            p[t] = p[t] - rate * g[t]


def descend_by_index(params, grads, rate):
    for i in range(len(params)):
        for t in hl.tile(params[i].size(0)):
            params[i][t] -= rate * grads[i][t]


def launches(kernel, *args):
    """How many remain of them, once they are merged."""
    runner = kernel._runner
    job = runner.job_for(args, tt.Config(), runner._backend(args))
    text = str(runner.trace_whole(job, args)[1].program)
    return text.count(" launch ") - text.count("merged=1")


@pytest.mark.parametrize("static_shapes", [True, False])
@pytest.mark.parametrize("function", [descend, descend_by_index])
def test_tensors_of_many_sizes_share_a_function_and_a_launch(device, function, static_shapes):
    kernel = tt.kernel(function, static_shapes=static_shapes)
    sizes = [4 * (i % 50 + 1) for i in range(170)] + [5000]  # More than a GPU's table holds.
    params, wanted = vectors(device, sizes), vectors(device, sizes)
    for step in (1, 2):
        grads = vectors(device, sizes, step)
        kernel(params, grads, 0.5 * step)
        torch._foreach_add_(wanted, grads, alpha=-0.5 * step)
    same(params, wanted)
    assert compilations(kernel) <= 1 and launches(kernel, params, grads, 0.5) == 1


@pytest.mark.modes("cpu")
def test_new_tensors_replay_the_plan_for_a_thousand(device):
    kernel, sizes = tt.kernel(descend), range(2, 1002)
    params = [x.requires_grad_() for x in vectors(device, sizes)]
    with torch.no_grad():
        for _ in range(2):
            kernel(params, vectors(device, sizes), 0.25)
        versions = [p._version for p in params]
        assert kernel._runner.routes.follow((params, vectors(device, sizes), 0.25), {}) is None
        assert [p._version for p in params] == [version + 1 for version in versions]
        with torch.autograd.profiler.profile():  # Through the dispatcher.
            kernel(params, vectors(device, sizes), 0.125)
    same(params, [x / 8 for x in vectors(device, sizes)])
    (cache,) = kernel._runner._caches.values()
    assert len(cache.outcomes) == 1 and compilations(kernel) <= 2
    with pytest.raises(exc.UnsupportedOperation, match="leaf tensor"):
        kernel(params, vectors(device, sizes), 0.25)


def test_a_list_may_mix_dtypes_ranks_alignments_and_empty_tensors(device):
    def tensors():
        a, b, c, d, e = vectors(device, [24, 9, 0, 1, 16])
        return [a.view(2, 3, 4), b[1:], c, d[0], e.half(), a.clone()]

    params = tensors()
    tt.kernel(descend)(params, tensors(), 0.5)
    same(params, [x / 2 for x in tensors()])


@pytest.mark.parametrize("count", [3, 40])
def test_tensors_that_overlap_are_updated_in_order(device, count):
    kernel = tt.kernel(descend)

    def lists(kind):
        memory = torch.arange(64.0 * count, device=device) % 11
        parts = list(memory.split(32))
        params, grads = parts[:count], parts[count:]
        if kind == "twice":
            params[-1] = params[0]
        if kind == "partly":
            params[-1] = memory[16:48]
        if kind == "chained":
            grads[1:] = params[:-1]
        if kind == "one gradient":
            grads = [grads[0]] * count
        return memory, params, grads

    for kind in ("apart", "twice", "partly", "chained", "one gradient", "apart"):
        (got, *arguments), (wanted, params, grads) = lists(kind), lists(kind)
        kernel(*arguments, 1.0)
        for p, g in zip(params, grads):
            p -= g
        assert torch.equal(got, wanted), kind
    assert launches(kernel, *lists("one gradient")[1:], 1.0) == 1
    assert launches(kernel, *lists("twice")[1:], 1.0) == 2


def test_dependent_loops_of_each_trip_merge_in_stages(device):
    @tt.kernel
    def centre(xs, gains):
        outs = []
        for x, gain in zip(xs, gains):
            total, out = x.new_zeros(1), torch.empty_like(x)
            for t in hl.tile(x.size(0)):
                hl.atomic_add(total, [0], x[t].sum())
            hl.barrier()
            for t in hl.tile(x.size(0)):
                out[t] = gain * (x[t] - total[0] / x.size(0))
            outs.append(out)
        return outs

    xs, gains = vectors(device, [8, 40, 12, 300]), [1.0, 2.0, 3.0, 4.0]
    same(centre(xs, gains), [gain * (x - x.mean()) for x, gain in zip(xs, gains)])
    assert launches(centre, xs, gains) == 2


def test_sums_into_one_total_merge_and_end_before_it_is_read(device):
    @tt.kernel
    def clip(grads):
        total = grads[0].new_zeros(1)
        for g in grads:
            for t in hl.tile(g.size(0)):
                hl.atomic_add(total, [0], g[t].square().sum())
        for g in grads:
            for t in hl.tile(g.size(0)):
                g[t] = g[t] * total[0].rsqrt()

    grads = vectors(device, [8, 40, 12, 300])
    wanted = [g / torch.cat(grads).norm() for g in grads]
    clip(grads)
    same(grads, wanted)
    assert launches(clip, grads) == 2


def test_a_repeated_loop_may_capture_what_it_writes(device):
    xs = vectors(device, [4, 8, 8])
    first = xs[0]

    @tt.kernel
    def add_first(xs):
        for x in xs[1:] + xs[:1] + xs[1:]:
            for i in hl.grid(1):
                x[i] = x[i] + first[0] + 1
                x[i + 1] = first[0]

    add_first(xs)
    assert [x[:2].tolist() for x in xs] == [[1, 1], [4, 1], [5, 1]]


def test_each_trip_of_a_product_is_right(device):
    @tt.kernel(config={"loop_splits": 16})
    def products(lefts, right):
        outs = [a.new_empty([a.size(0), right.size(1)], dtype=torch.float32) for a in lefts]
        for a, out in zip(lefts, outs):
            for m, n in hl.tile(out.shape):
                acc = hl.zeros([m, n])
                for k in hl.tile(a.size(1), block_size=16):
                    acc = hl.dot(a[m, k], right[k, n], acc=acc)
                out[m, n] = acc
        return outs

    *lefts, right = (x.half() % 3 for x in vectors(device, [256 * 16, 256 * 24, 256 * 16]))
    lefts, right = [a.view(-1, 256) for a in lefts], right.view(256, 16)
    same(products(lefts, right), [a.float() @ right.float() for a in lefts])


def test_each_trip_is_kept_inside_its_tensors(device):
    params, grads = vectors(device, [8, 12, 16]), vectors(device, [8, 8, 16])
    with pytest.raises(exc.IndexOutOfBounds):
        tt.kernel(descend)(params, grads, 1.0)


@pytest.mark.modes("cpu", "sim", "ref")
def test_an_index_from_memory_is_checked_against_its_own_trips_tensor(device):
    @tt.kernel
    def take(xs, ids):
        outs = [x.new_empty(ids.shape) for x in xs]
        for x, out in zip(xs, outs):
            for t in hl.tile(ids.size(0)):
                out[t] = x[ids[t]]
        return outs

    xs, ids = vectors(device, [12, 8, 16]), torch.tensor([7, 0, -1], device=device)
    same(take(xs, ids), [x[ids] for x in xs])
    with pytest.raises((exc.IndexOutOfBounds, exc.DeviceAssertionError)):
        take(xs, ids + 1)


def add_all(parts):
    out = torch.zeros_like(parts[0])
    for t in hl.tile(out.size(0)):
        for part in parts:
            out[t] += part[t]
    return out


def test_device_code_may_loop_over_a_long_list(device):
    parts = vectors(device, [6] * 70)
    same(tt.kernel(add_all)(parts), sum(parts))


def test_too_many_tensors_for_one_launch_are_named():
    bound = tt.kernel(add_all).bind(([torch.empty(6, device="meta") for _ in range(520)],))
    with pytest.raises(exc.BackendUnsupported, match="4096 bytes.*around the loop"):
        sources(bound, "gfx942")


def test_too_many_arguments_are_named():
    with pytest.raises(exc.LimitExceeded, match=f"at most {MOST_INPUTS}"):
        tt.kernel(add_all, backend="cpu")([torch.zeros(2)] * (MOST_INPUTS + 1))


def test_a_merged_launch_keeps_its_vectors_and_its_table_out_of_local_memory():
    params, grads = ([torch.empty(n, device="meta") for n in (768, 1 << 22)] for _ in range(2))
    bound = tt.kernel(descend).bind((params, grads, 0.5))
    (source,), (code,) = sources(bound, "sm_90a"), cubins(bound)
    assert "BY_VALUE Table<" in source and "load_global<16>" in source.split("\nKERNEL(")[1]
    assert re.search(r"\b0 bytes stack frame", code.log)
