"""Host code between top-level loops, and around them."""

import pytest
import torch
from torch._subclasses import FakeTensorMode

import torch_tile as tt
import torch_tile.language as hl
from benchmarks.training_step import peak_bytes
from kernel_testing import compilations
from torch_tile import exc

pytestmark = pytest.mark.filterwarnings("ignore::torch_tile.exc.TensorOperationInWrapper")
same = torch.testing.assert_close
traced_or_not = pytest.mark.parametrize("is_traced", [True, False])


def numbers(device, *shape):
    return (torch.arange(torch.Size(shape).numel(), device=device).view(shape) % 7).float()


def runs_in_python(kernel, *args):
    return not kernel.bind(args)._trace(None).is_host_traced


def test_allocations_views_and_numbers_stand_between_loops(device):
    @tt.kernel(static_shapes=False)
    def pair(a, b, gain):
        p = torch.empty_like(a)
        for t in hl.tile(a.size(0)):
            p[t] = a[t] + 1
        q, total = torch.empty_like(b), p.sum()
        flat, source, twice = q.view(-1), b.flatten(), 2 * gain
        for t in hl.tile(flat.numel()):
            flat[t] = source[t] * twice + total[()] + p[0]
        return p, q

    for n, gain in ((20, 0.5), (23, 2.0)):
        a, b = numbers(device, n), numbers(device, 3, n)
        same(pair(a, b, gain), (a + 1, b * 2 * gain + (a + 1).sum() + 1))
    assert not runs_in_python(pair, a, b, gain)


@tt.kernel
def positives(x):
    flags = torch.empty(x.shape, dtype=torch.int64)
    for t in hl.tile(x.size(0)):
        flags[t] = x[t] > 0
    places = flags.cumsum(0) - 1
    assert 0 <= places[-1] < x.size(0)
    out = x.new_empty(places[-1].item() + 1)
    for t in hl.tile(x.size(0)):
        hl.store(out, [places[t]], x[t], extra_mask=x[t] > 0)
    return out


def test_a_loops_result_sizes_the_next_allocation(device):
    for x in (numbers(device, 30) - 2, numbers(device, 30) - 4):
        same(positives(x), x[x > 0])


def test_such_host_code_sees_real_results_when_it_is_only_printed():
    code = positives.bind((numbers("cpu", 30) - 2,)).to_code(backend="cuda", arch="sm_90a")
    assert "tile_positives_1(" in code


@traced_or_not
def test_a_branch_of_the_host_picks_a_loop(device, is_traced):
    @tt.kernel(config={"block_sizes": [4]}, static_shapes=False)
    def ids(x, is_negated, is_traced):
        out = torch.zeros_like(x) if is_traced else x + 0 - x
        if is_negated:
            for t in hl.tile(x.size(0)):
                out[t] = -x[t] - t.id
        elif x.size(0) > 8:
            for t in hl.tile(x.size(0)):
                out[t] = x[t] + t.id
        return out

    for n in (10, 6, 12):
        x, tiles = numbers(device, n), torch.arange(n, device=device) // 4
        same(ids(x, True, is_traced), -x - tiles)
        same(ids(x, False, is_traced), (x + tiles) * (n > 8))


def test_a_loop_under_no_grad_may_write_a_leaf(device):
    @tt.kernel
    def halve(p):
        with torch.no_grad():
            flat = p.view(-1)
            for t in hl.tile(flat.numel()):
                flat[t] = flat[t] / 2

    p = numbers(device, 3, 5).requires_grad_()
    halve(p), halve(p)
    same(p.detach(), numbers(device, 3, 5) / 4)
    assert p.is_leaf and p.grad_fn is None and not runs_in_python(halve, p)


def test_gradients_are_recorded_again_after_no_grad(device):
    @tt.kernel
    def copy_twice(x):
        with torch.no_grad():
            out = torch.empty_like(x)
        for t in hl.tile(x.size(0)):
            out[t] = x[t]
        return out

    x = numbers(device, 5).requires_grad_()
    assert torch.autograd.grad(copy_twice(x).sum(), x)[0].tolist() == [1] * 5


def test_any_other_context_manager_runs_in_python(device):
    @tt.kernel
    def double(x):
        with torch.autograd.profiler.record_function("double"):
            for t in hl.tile(x.size(0)):
                x[t] = x[t] * 2
        return x

    same(double(numbers(device, 9)), numbers(device, 9) * 2)


@traced_or_not
def test_each_trip_of_a_host_loop_reads_the_one_before(device, is_traced):
    @tt.kernel
    def prefix_sums(x, is_traced):
        distance = 1
        while distance < x.size(0):
            out = torch.empty_like(x) if is_traced else x + 0
            for t in hl.tile(x.size(0)):
                out[t] = x[t] + hl.load(x, [t.index - distance], extra_mask=t.index >= distance)
            x, distance = out, 2 * distance
        return x

    x = numbers(device, 50)
    for _ in range(2):
        same(prefix_sums(x, is_traced), x.cumsum(0))
    assert compilations(prefix_sums) <= (1 if is_traced else 3)


def test_host_loops_nest_break_and_continue(device):
    @tt.kernel
    def marks(out):
        for i in hl.static_range(2):
            for j, row in enumerate(out[i]):
                if j == 1:
                    continue
                for t in hl.tile(row.size(0)):
                    row[t] = row[t] + 10 * i + j
                if j == 2:
                    break
        return out

    wanted = torch.tensor([[0.0, 0, 2, 0], [10, 0, 12, 0]], device=device)
    same(marks(torch.zeros(2, 4, 5, device=device)), wanted[..., None].expand(2, 4, 5))


@traced_or_not
def test_the_trips_of_a_loop_share_its_block_sizes(device, is_traced):
    @tt.kernel(config={"block_sizes": [2, 4, 8]})
    def ids(xs, last, is_traced):
        for x in xs if is_traced else [each.add_(0) for each in xs]:
            for t in hl.tile(x.size(0)):
                x[t] = x[t] + t.id
            block = hl.register_block_size(x.size(0))
            for t in hl.tile(x.size(0), block_size=block):
                x[t] = x[t] + 10 * t.id
        for t in hl.tile(last.size(0)):
            last[t] = last[t] + t.id

    for _ in range(2):
        *xs, last = (torch.zeros(n, device=device) for n in (9, 12, 11, 20))
        ids(xs, last, is_traced)
        for x in xs:
            assert x.tolist() == [i // 2 + i // 4 * 10 for i in range(len(x))]
        assert last.tolist() == [i // 8 for i in range(20)]


def test_a_trip_gets_the_constants_that_it_needs(device):
    @tt.kernel
    def sums(xs):
        outs = []
        for x in xs:
            width, out = x.size(1), x.new_empty(x.size(0))
            for t in hl.tile(x.size(0)):
                total = hl.zeros([t])
                for j in hl.static_range(width):
                    total = total + x[t, j]
                out[t] = total
            outs.append(out)
        return outs

    xs = [numbers(device, 5, 2), numbers(device, 6, 3), numbers(device, 7, 2)]
    same(sums(xs), [x.sum(1) for x in xs])


def test_one_loop_of_many_trips_falls_back():
    @tt.kernel(backend="cpu", fallback="warn", config={"block_sizes": [2, 4]})
    def ids(zs, last):
        for z in zs:
            z.add_(1)
            for t in hl.tile(z.size(0)):
                z[t] = z[t] + t.id  # No backend has complex numbers.
        for t in hl.tile(last.size(0)):
            last[t] = last[t] + t.id

    zs, last = [torch.zeros(n, dtype=torch.complex64) for n in (3, 4)], torch.zeros(6)
    with pytest.warns(exc.EagerFallback):
        ids(zs, last)
    assert [z.tolist() for z in zs] == [[1, 1, 2], [1, 1, 2, 2]]
    assert last.tolist() == [0, 0, 0, 0, 1, 1]


def test_a_temporary_is_freed_before_the_next_is_made():
    @tt.kernel(backend="cpu")
    def count_up(x):
        for _ in range(20):
            out = torch.empty_like(x)
            for t in hl.tile(x.size(0)):
                out[t] = x[t] + 1
            x = out
        return x

    x = torch.zeros(1000)
    same(count_up(x), x + 20)
    assert peak_bytes(lambda: count_up(x), "cpu") == 2 * x.nbytes


@traced_or_not
def test_a_tensor_with_no_device_is_on_the_kernels(device, is_traced):
    @tt.kernel
    def shifted(x, is_traced):
        out, ones = torch.empty(x.shape), (torch.ones(9) if is_traced else torch.arange(9) * 0 + 1)
        for t in hl.tile(x.size(0)):
            out[t] = x[t] + ones[t]
        return out

    x = numbers(device, 9)
    with torch.device("meta"):
        got = shifted(x, is_traced)
    same(got, x + 1)
    assert shifted(x.to("meta"), is_traced).is_meta


def test_a_fake_result_with_no_device_is_on_the_kernels():
    @tt.kernel
    def copy(x):
        out = torch.empty(x.shape)
        for t in hl.tile(x.shape):
            out[t] = x[t]
        return out

    with FakeTensorMode():
        assert copy(torch.empty(4, device="cuda")).is_cuda


def test_a_host_variable_is_the_hosts_only_once_it_is_set(device):
    @tt.kernel
    def reuse(x):
        for t in hl.tile(x.size(0)):
            v = x[t] + 1
            x[t] = v
        hl.barrier()
        for t in hl.tile(x.size(0)):
            v = x[t] + 1
            x[t] = v
        v = 3
        for t in hl.tile(x.size(0)):
            x[t] = x[t] * v
        return x

    same(reuse(numbers(device, 5)), (numbers(device, 5) + 2) * 3)


def test_mistakes_around_loops_are_named(device):
    def in_try(x):
        try:
            for t in hl.tile(4):
                x[t] = 0
        except ValueError:
            pass

    def reads_device_value(x):
        for t in hl.tile(4):
            v = x[t]
        y = v + 1
        for t in hl.tile(4):
            x[t] = y

    def assigns_to_host(x):
        for scale in (1, 2):
            for t in hl.tile(4):
                scale = x[t] * scale

    for function, kind, words in (
        (in_try, exc.NestedGridLoop, "`try`"),
        (reads_device_value, exc.CannotReadDeviceVariableOnHost, "`v`"),
        (assigns_to_host, exc.CannotModifyHostVariableOnDevice, "`scale`"),
    ):
        with pytest.raises(kind, match=words):
            tt.kernel(function)(numbers(device, 4))
