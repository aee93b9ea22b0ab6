"""Gradients through loads, stores and atomics."""

import pytest
import torch
import torch.nn.functional as F

import torch_tile.language as hl
from gradient_testing import check_gradients, positives, reals
from language_testing import kernel


@kernel(4)
def embed(table, ids):
    out = table.new_empty(ids.size(0), table.size(1))
    for t in hl.tile(ids.size(0)):
        out[t, :] = table[ids[t], :].sin()
    return out


def embed_reference(table, ids):
    return table[ids].sin()


def test_a_gather_whose_indices_repeat(device):
    ids = torch.tensor([1, 1, 4, 0, 1, -1, 4, 1, 0], device=device)
    check_gradients(embed, embed_reference, reals(device, 6, 3), ids)


@pytest.fixture
def deterministic():
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(before)


def test_deterministic_algorithms_give_the_same_bits_each_time(device, deterministic):
    @kernel(4)
    def scaled(table, ids, weight):
        out = table.new_empty(ids.size(0), table.size(1))
        for t in hl.tile(ids.size(0)):
            out[t, :] = table[ids[t], :] * weight[None, :]
        return out

    table, weight = (reals(device, *shape, dtype=torch.float32) for shape in [(3, 5), (5,)])
    ids = torch.randint(3, (203,), device=device)
    check_gradients(scaled, lambda t, i, w: t[i] * w, table, ids, weight, tolerance=1e-4)
    leaves = table.requires_grad_(), weight.requires_grad_()
    cotangent = torch.randn(203, 5, device=device)
    runs = [torch.autograd.grad(scaled(table, ids, weight), leaves, cotangent) for _ in range(4)]
    torch.testing.assert_close(runs[1:], runs[:-1], rtol=0, atol=0)


def test_loads_that_overlap(device):
    @kernel(4)
    def stencil(x, taps):
        out = x.new_empty(x.size(0) - 2)
        for t in hl.tile(out.size(0)):
            out[t] = x[t] * taps[0] + x[t + 1] * taps[1] + x[t.index + 2] * x[0]
        return out

    def reference(x, taps):
        return x[:-2] * taps[0] + x[1:-1] * taps[1] + x[2:] * x[0]

    check_gradients(stencil, reference, reals(device, 13), reals(device, 2))


def test_loads_and_stores_of_one_number_at_a_loaded_index(device):
    @kernel()
    def picked(x, ids):
        out = x.new_empty(ids.size(0))
        for i in hl.grid(ids.size(0)):
            out[ids[i]] = x[ids[i] // 2].exp()
        return out

    ids = torch.randperm(5, device=device)
    check_gradients(picked, lambda x, ids: x[ids.sort()[0] // 2].exp(), reals(device, 3), ids)


def test_loads_that_are_transposed_strided_or_broadcast(device):
    @kernel(4, 4)
    def mixed(x, one):
        out = torch.empty_like(x)
        for i, j in hl.tile(x.shape):
            out[i, j] = (
                x[i, j] * x[j, i].T * one[i, j] + x[i.index // 2, j] + x[i, ::3].sum(1)[:, None]
            )
        return out

    def reference(x, one):
        return x * x.T * one + x.repeat_interleave(2, 0)[:7] + x[:, ::3].sum(1, keepdim=True)

    check_gradients(mixed, reference, reals(device, 7, 7), reals(device, 1, 7))


def test_a_slice_that_passes_the_end(device):
    @kernel()
    def pooled(x, weight):
        out = x.new_empty(3)
        for i in hl.grid(3):
            out[i] = (x[i * 4 : i * 4 + 4].log() * weight[i]).amax(0)
        return out

    def reference(x, weight):
        return torch.stack([(part.log() * w).amax() for part, w in zip(x.split(4), weight)])

    check_gradients(pooled, reference, positives(device, 10), positives(device, 3))


def test_masked_loads_and_stores(device):
    @kernel(4)
    def masked(x, y):
        out = y * 3
        for t in hl.tile(x.size(0)):
            before = hl.load(x, [t.index - 2], extra_mask=t.index >= 2)
            hl.store(out, [t], before.exp() * x[t], extra_mask=y[t] > 0)
        return out

    def reference(x, y):
        return torch.where(y > 0, F.pad(x, [2, -2]).exp() * x, y * 3)

    check_gradients(masked, reference, *reals(device, 2, 13))


@kernel(4)
def scatter(base, x, ids):
    out = base.clone()
    for t in hl.tile(x.size(0)):
        out[ids[t], :] = x[t, :] * 2
    return out


def test_a_scatter(device):
    ids = torch.randperm(9, device=device)[:5]
    inputs = reals(device, 9, 3), reals(device, 5, 3), ids
    check_gradients(scatter, lambda base, x, ids: base.index_copy(0, ids, x * 2), *inputs)


def test_a_value_that_several_lanes_store_counts_once(device):
    @kernel(4)
    def doubled_rows(x, ids):
        out = torch.zeros_like(x)
        for t in hl.tile(ids.size(0)):
            out[ids[t], :] = x[ids[t], :] * 2
        return out

    ids = torch.tensor([2, 2, 0, 2, 0, 2], device=device)
    is_chosen = torch.tensor([[1.0], [0.0], [1.0]], device=device)
    check_gradients(doubled_rows, lambda x, _: x * 2 * is_chosen, reals(device, 3, 5), ids)


def test_atomic_adds(device):
    @kernel(4)
    def totals(base, x, ids):
        bins, total = base.clone(), x.new_zeros(1)
        for t in hl.tile(x.size(0)):
            hl.atomic_add(bins, [ids[t], slice(None)], x[t, :].square())
            hl.atomic_add(total, [0], x[t, :].log().sum())
        return bins, total

    def reference(base, x, ids):
        return base.index_add(0, ids, x.square()), x.log().sum()[None]

    ids = torch.tensor([1, 1, 3, 1, 0, 3, 1], device=device)
    check_gradients(totals, reference, reals(device, 5, 3), positives(device, 7, 3), ids)


def test_an_overwritten_store_has_no_gradient(device):
    @kernel(4, 4)
    def overwriting(x, y):
        out = torch.empty_like(x)
        for t in hl.tile(x.size(0)):
            out[t] = y[t].exp()
            out[t] = x[t] * y[t]
        for t in hl.tile(2, 5):
            out[t] = 1.0
        return out

    def reference(x, y):
        return torch.cat([(x * y)[:2], x.new_ones(3), (x * y)[5:]])

    check_gradients(overwriting, reference, *reals(device, 2, 7))


def test_a_store_that_programs_or_trips_repeat_counts_once(device):
    @kernel(4, 4)
    def repeating(x, y):
        out, same, last = torch.empty_like(x), torch.empty_like(y), torch.empty_like(y)
        for rows, columns in hl.tile(x.shape):
            out[rows, columns] = x[rows, columns] * 2
            same[rows] = y[rows].sin()
        for i in hl.grid(y.size(0)):
            for j in range(x.size(1)):
                last[i] = x[i, j] * y[i]
        return out, same, last

    inputs = reals(device, 5, 11), reals(device, 5)
    check_gradients(repeating, lambda x, y: (x * 2, y.sin(), x[:, -1] * y), *inputs)


def test_a_load_of_what_the_same_program_stored(device):
    @kernel(4)
    def twice(x):
        out = torch.empty_like(x)
        for t in hl.tile(x.size(0)):
            out[t] = x[t].sin()
            out[t] = out[t] * out[t]
            out[t] += x[t]
        return out

    check_gradients(twice, lambda x: x.sin().square() + x, reals(device, 7))


@kernel(4)
def update(x, y):
    for t in hl.tile(x.size(0)):
        x[t] = x[t].sin() * y[t]


@pytest.mark.parametrize(
    "part",
    [lambda x: x, lambda x: x[1:, 2:], lambda x: x.T, lambda x: x.chunk(2)[0]],
    ids=["whole", "slice", "transposed", "chunk"],
)
def test_a_write_to_an_argument_or_to_a_view(device, part):
    def ours(x, y):
        x = x * 2
        earlier = x.view(-1)
        update(part(x), part(y))
        return x, earlier

    def reference(x, y):
        is_written = torch.zeros_like(x, dtype=torch.bool)
        part(is_written).fill_(True)
        x = torch.where(is_written, (x * 2).sin() * y, x * 2)
        return x, x.view(-1)

    check_gradients(ours, reference, *reals(device, 2, 7, 5))


def test_a_write_gives_a_history_to_a_tensor_that_had_none(device):
    def ours(x, y):
        x = x.clone()
        update(x, y)
        return x

    check_gradients(ours, lambda x, y: x.sin() * y, *reals(device, 2, 7, 5), needs=[1])


def test_one_tensor_as_both_arguments(device):
    def ours(x):
        x = x.clone()
        update(x, x)
        return x

    check_gradients(ours, lambda x: x.sin() * x, reals(device, 7, 5))


def test_a_load_whose_tensor_a_later_loop_overwrites(device):
    @kernel(4, 4)
    def reusing(x, scale):
        out, scratch, factor = torch.empty_like(x), x.clone(), scale.clone()
        for t in hl.tile(x.size(0)):
            out[t] = scratch[t].square() * factor
        for t in hl.tile(x.size(0)):
            scratch[t] = out[t].cos()
        for _ in hl.grid(1):
            factor[...] = 0.0
        return out, scratch

    def reference(x, scale):
        return x.square() * scale, (x.square() * scale).cos()

    check_gradients(reusing, reference, reals(device, 7), reals(device))


def test_a_recurrence_through_memory(device):
    @kernel(4)
    def states(x):
        out = torch.empty_like(x)
        for rows in hl.tile(x.size(0)):
            out[rows, 0] = x[rows, 0]
            for t in range(1, x.size(1)):
                out[rows, t] = (out[rows, t - 1] * x[rows, t]).tanh() + 1
        return out

    def reference(x):
        out = [x[:, 0]]
        for t in range(1, x.size(1)):
            out.append((out[-1] * x[:, t]).tanh() + 1)
        return torch.stack(out, 1)

    check_gradients(states, reference, reals(device, 5, 7))


def test_a_state_that_each_trip_overwrites_in_memory(device):
    @kernel(4)
    def final(x):
        state = x.new_ones(x.size(0))
        for rows in hl.tile(x.size(0)):
            for t in range(x.size(1)):
                state[rows] = state[rows].sin() * x[rows, t] + 1
        return state

    def reference(x):
        state = x.new_ones(x.size(0))
        for column in x.T:
            state = state.sin() * column + 1
        return state

    check_gradients(final, reference, reals(device, 5, 7))


def test_second_derivatives_of_a_gather(device):
    ids = torch.tensor([1, 1, 4, 0, 1], device=device)
    check_gradients(embed, embed_reference, reals(device, 6, 3), ids, order=2)
