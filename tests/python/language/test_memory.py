"""Slices that may leave their tensor, and tensors that are reached through loaded addresses."""

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from language_testing import kernel, numbers
from torch_tile import exc

FENCE = 1000


def fenced(x):
    """A copy of the vector, and the memory around it, which no kernel may touch."""
    memory = x.new_full([x.size(0) + 64], FENCE)
    return memory[32:-32].copy_(x), memory


SLICES = {
    "twice_the_block": lambda t: slice(t.begin, t.begin + 2 * t.block_size),
    "half_the_block": lambda t: slice(t.begin + 2, t.begin + 2 + t.block_size // 2),
    "scaled_begin": lambda t: slice(2 * t.begin, 2 * (t.begin + t.block_size)),
    "shifted_tile": lambda t: slice(t.begin + 3, t.end + 3),
    "constant_length": lambda t: slice(t.id * 6, (t.id + 1) * 6),
    "stepped": lambda t: slice(t.begin + 1, t.begin + 8, 3),
    "stepped_blocks": lambda t: slice(t.begin, t.begin + 4 * t.block_size, 2),
    "one_element": lambda t: slice(t.begin + 3, t.begin + 4),
}


class Piece:
    block_size = 4

    def __init__(self, begin, size):
        self.begin, self.end, self.id = begin, min(begin + 4, size), begin // 4


@pytest.mark.matrix
@pytest.mark.parametrize("static_shapes", [True, False])
@pytest.mark.parametrize("cut", SLICES.values(), ids=SLICES)
def test_a_slice_stops_at_the_end_of_its_tensor(device, cut, static_shapes):
    @tt.kernel(config=tt.Config(block_sizes=[4]), static_shapes=static_shapes)
    def touch(cut, x, stored, counted):
        sums = x.new_empty((x.size(0) + 3) // 4)
        for t in hl.tile(x.size(0)):
            sums[t.id] = x[cut(t)].sum()
            stored[cut(t)] = 1
            hl.atomic_add(counted, [cut(t)], 1)
        return sums

    plain = numbers(device, 10)
    (x, _), *written = fenced(plain), fenced(plain * 0), fenced(plain * 0)
    sums = touch(cut, x, written[0][0], written[1][0])
    cuts = [cut(Piece(begin, 10)) for begin in (0, 4, 8)]
    assert sums.tolist() == [x[each].sum().item() for each in cuts]
    counts = plain * 0
    for each in cuts:
        counts[each] += 1
    assert torch.equal(written[0][1], fenced(counts.clamp(max=1))[1])
    assert torch.equal(written[1][1], fenced(counts)[1])


def test_a_loop_over_range_keeps_the_length_of_its_slices(device):
    @kernel()
    def fold(x):
        out = x.new_empty(4)
        for _ in hl.grid(1):
            total = hl.zeros([4])
            for k in range(3):
                total += x[4 * k : 4 * k + 4]
            out[:] = total
        return out

    x, _ = fenced(torch.ones(10, device=device))
    assert fold(x).tolist() == [3, 3, 2, 2]


def test_slices_that_the_host_knows_stop_there_too(device):
    @kernel()
    def sums(x, unit):
        out = x.new_empty(4)
        for _ in hl.grid(1):
            out[0] = x[7:20].amax()
            out[1] = hl.load(x, [slice(7, 15)], hl.arange(8) != 1).sum()
            out[2] = hl.load(x, [slice(4, 20, 2)], hl.arange(8) != 1).sum()
            out[3] = hl.load(unit, [slice(0, 8)], hl.arange(8) < 5).sum()
        return out

    x, _ = fenced(-torch.arange(1.0, 11, device=device))
    assert sums(x, x[4:5]).tolist() == [-8, -8 - 10, -5 - 9, -5]


def test_a_slice_of_one_fixed_block_has_its_tiles_mask(device):
    @kernel()
    def greatest(x):
        out = x.new_empty(3)
        for t in hl.tile(x.size(0), block_size=4):
            out[t.id] = x[t.begin : t.begin + t.block_size].amax()
        return out

    x, _ = fenced(-torch.arange(1.0, 11, device=device))
    assert greatest(x).tolist() == [-1, -5, -9]


def previous(x, is_masked: hl.constexpr):
    out = torch.empty_like(x)
    for t in hl.tile(x.size(0)):
        out[t] = hl.load(x, [slice(t.begin - 1, t.end - 1)], t.index > 0 if is_masked else None)
    return out


def test_a_mask_may_turn_off_the_lanes_before_a_tensor(device):
    x, _ = fenced(torch.arange(1.0, 7, device=device))
    assert kernel(4)(previous)(x, True).tolist() == [0, 1, 2, 3, 4, 5]


def test_a_slice_cannot_begin_before_its_tensor(device):
    with pytest.raises(exc.IndexOutOfBounds, match="`x`"):
        kernel(4)(previous)(numbers(device, 6), False)


def addresses_of(tensors):
    pointers = [tensor.data_ptr() for tensor in tensors]
    return torch.tensor(pointers, dtype=torch.uint64, device=tensors[0].device)


def gather_buffers(pointers, like):
    out = like.new_empty([*pointers.shape, *like.shape])
    for rows, columns in hl.tile(like.shape):
        for some in hl.tile(pointers.size(0)):
            stack = hl.stacktensor_like(like, pointers[some, :])
            out[some, :, rows, columns] = stack[rows, columns].to(stack.dtype)
    return out


@pytest.mark.matrix
@pytest.mark.parametrize("block_sizes", [(), (2, 4, 2)])
@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float64])
def test_loads_of_a_stack(device, dtype, block_sizes):
    buffers = [(numbers(device, 7, 6) + i).to(dtype)[:, 1:].T for i in range(6)]
    got = kernel(*block_sizes)(gather_buffers)(addresses_of(buffers).view(3, 2), buffers[0])
    assert torch.equal(got.flatten(0, 1), torch.stack(buffers))


def test_masked_accesses_and_atomics_of_a_stack(device):
    @tt.kernel(config=tt.Config(block_sizes=[4]), static_shapes=False)
    def update(pointers, like):
        for t in hl.tile(like.size(0)):
            some = pointers[:]
            stack = hl.stacktensor_like(like, some)
            is_there = (some != 0)[:, None]
            old = hl.load(stack, [t], extra_mask=is_there)
            hl.store(stack, [t], old.sum(0, keepdim=True), is_there & (t.index != 5)[None, :])
            hl.atomic_add(hl.stacktensor_like(like, pointers[0]), [t], 100)

    x = numbers(device, 2, 10)
    (first, around_first), (second, around_second) = map(fenced, x)
    pointers = torch.tensor([first.data_ptr(), 0, second.data_ptr()], device=device)
    update(pointers, first)
    want = torch.where(torch.arange(10, device=device) == 5, x, x.sum(0))
    assert torch.equal(around_first, fenced(want[0] + 100)[1])
    assert torch.equal(around_second, fenced(want[1])[1])


def test_a_stack_may_hold_the_kernels_own_tensors(device):
    @kernel(64)
    def double(pointers, x):
        out = x.new_empty(3, x.size(0))
        for t in hl.tile(x.size(0)):
            stack = hl.stacktensor_like(x, pointers[0])
            out[0, t] = x[t]
            stack[t] += x[t]
            out[1, t] = x[t]
            x[t] = 7
            out[2, t] = stack[t]
        return out

    x = numbers(device, 100)
    want = torch.stack([x, 2 * x, torch.full_like(x, 7)])
    assert torch.equal(double(addresses_of([x]), x), want)


@pytest.mark.modes("cpu", "ref")
@pytest.mark.parametrize("is_null", [True, False])
def test_an_address_must_be_aligned_and_not_null(device, is_null):
    like = numbers(device, 2, 2)
    pointers = torch.tensor([[like.data_ptr(), 0 if is_null else like.data_ptr() + 2]])
    with pytest.raises(exc.DeviceAssertionError, match="not aligned"):
        kernel()(gather_buffers)(pointers, like)


def increment(pointers, like):
    for t in hl.tile(like.size(0)):
        hl.stacktensor_like(like, pointers[:])[t] += 1


@pytest.mark.modes("cpu")
def test_a_graph_never_holds_a_kernel_that_follows_addresses(device):
    """PyTorch would move its own reads and writes of the buffers across the call."""
    add_one = kernel()(increment)

    @torch.compile(backend="aot_eager")
    def around(pointers, x, like):
        x.mul_(2)
        add_one(pointers, like)
        return x * 10

    x = torch.ones(3)
    assert around(addresses_of([x]), x, torch.empty(3)).tolist() == [30, 30, 30]
    with pytest.raises(exc.InvalidAPIUsage, match="stacktensor_like"):
        tt.register_op(add_one)
