"""No access leaves its tensor: it is proved inside, refused by the host, or checked as it runs."""

import subprocess
import sys
import uuid
from pathlib import Path

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
import torch_tile.ops
from gpu_testing import product
from language_testing import kernel, numbers
from torch_tile import exc


@tt.kernel
def add(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    for t in hl.tile(x.size()):
        out[t] = x[t] + y[t]
    return out


@tt.kernel
def copy_into(x, out):
    for t in hl.tile(x.size()):
        out[t] = x[t]


matmul = tt.kernel(product)


@tt.kernel
def row(x, i: int):
    out = x.new_empty([x.size(1)])
    for t in hl.tile(x.size(1)):
        out[t] = x[i, t]
    return out


@kernel(4)
def mapped(x, place, count: int):
    out = x.new_empty([count])
    for t in hl.tile(count):
        out[t] = x[place(t)]
    return out


@kernel(4, 2)
def sums_in_parts(x, count: int):
    out = x.new_zeros([1])
    for part in hl.tile(count):
        for t in hl.tile(part.begin, part.end):
            hl.atomic_add(out, [0], x[t].sum(0))
    return out


@tt.kernel
def gather(x, i):
    out = x.new_empty(i.shape)
    for t in hl.tile(i.size(0)):
        out[t] = x[i[t]]
    return out


@tt.kernel
def gather_rows(x, i):
    out = x.new_empty([i.size(0), x.size(1)])
    for t, columns in hl.tile(out.shape):
        out[t, columns] = x[i[t], columns]
    return out


@tt.kernel
def gather_flat_rows(x, i):
    out, flat = x.new_empty([i.size(0), x.size(1)]), x.view(-1)
    for t, columns in hl.tile(out.shape):
        out[t, columns] = flat[i[t][:, None] * x.size(1) + columns.index[None, :]]
    return out


@tt.kernel
def gather_one_by_one(x, i):
    out = x.new_empty([i.size(0), x.size(1)])
    for columns in hl.tile(x.size(1)):
        for j in range(i.size(0)):
            out[j, columns] = x[i[j], columns]
    return out


@tt.kernel
def scatter(out, i, v):
    for t in hl.tile(i.size(0)):
        out[i[t]] = v[t]


@tt.kernel
def histogram(out, i):
    for t in hl.tile(i.size(0)):
        hl.atomic_add(out, [i[t]], 1.0)


@kernel(4)
def segment_sums(x, ends):
    out = x.new_empty([ends.size(0) - 1])
    for j in hl.grid(out.size(0)):
        total = hl.zeros([])
        for t in hl.tile(ends[j], ends[j + 1]):
            total = total + x[t].sum(0)
        out[j] = total
    return out


@kernel(4)
def window_at(x, start, length):
    out = x.new_empty([8])
    for t in hl.tile(8):
        out[t] = hl.load(x, [start[0] + t.index], extra_mask=t.index < length[0])
    return out


@kernel(4)
def where_positive(x, flags):
    out = torch.empty_like(flags)
    for t in hl.tile(flags.size(0)):
        out[t] = hl.load(x, [t], extra_mask=flags[t] > 0)
    return out


@tt.kernel
def paged_scores(q, pages, table):
    out = q.new_empty([table.size(0), q.size(0), pages.size(1)], dtype=torch.float32)
    for b in hl.grid(table.size(0)):
        query = q[:, :]
        acc = hl.zeros([q.size(0), pages.size(1)])
        for j in range(table.size(1)):
            acc = hl.dot(query, pages[table[b, j], :, :].T, acc=acc)
        out[b, :, :] = acc
    return out


@kernel(4)
def picked(x, i):
    out = x.new_empty(i.shape)
    for t in hl.tile(x.size(0)):
        out[t, :] = torch.gather(x[t, :], 1, i[t, :])
    return out


# ---- What the host knows ----

REFUSED = {
    "short input": (lambda new: add(new(8), new(4)), r"Index [4-7] .* 0 of `y`.*\[4\]"),
    "empty input": (lambda new: add(new(8), new(0)), r"0 of `y`.*\[0\]"),
    "narrow input": (lambda new: add(new(3, 8), new(3, 7)), r"Index 7 .* 1 of `y`.*\[3, 7\]"),
    "short output": (lambda new: copy_into(new(8), new(4)), "`out`"),
    "output of one": (lambda new: copy_into(new(8), new(1)), "`out`"),
    "shallow product": (lambda new: matmul(new(4, 8), new(6, 4)), "0 of `b`"),
    "row past the end": (lambda new: row(new(3, 4), 3), "Index 3 .* 0 of `x`"),
    "row before the start": (lambda new: row(new(3, 4), -4), "Index -4 .* 0 of `x`"),
    "row of one": (lambda new: row(new(1, 4), 5), "Index 5 "),
    "row past 32 bits": (lambda new: row(new(3, 4), 2**32 + 1), f"Index {2**32 + 1} "),
    "constant past 32 bits": (lambda new: mapped(new(9), lambda t: 2**32, 9), f"Index {2**32} "),
    "offset past 32 bits": (lambda new: mapped(new(9), lambda t: t + 2**32, 9), "Index 42949"),
    "next": (lambda new: mapped(new(9), lambda t: t.index + 1, 9), "Index 9 "),
    "previous": (lambda new: mapped(new(9), lambda t: t.index - 1, 9), "Index -1 "),
    "reversed": (lambda new: mapped(new(9), lambda t: 9 - t.index, 9), "Index 9 "),
    "strided": (lambda new: mapped(new(16), lambda t: t.index * 2, 9), "Index 16 "),
    "halved": (lambda new: mapped(new(4), lambda t: t.index // 2, 9), "Index 4 "),
    "tile's id": (lambda new: mapped(new(2), lambda t: t.id, 9), "Index 2 "),
    "tile's end": (lambda new: mapped(new(9), lambda t: t.end, 9), "Index 9 "),
    "nested tiles": (lambda new: sums_in_parts(new(9), 10), "Index 9 "),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_the_host_knows_to_be_outside_is_refused_at_its_line(device, name):
    call, message = REFUSED[name]
    with pytest.raises(exc.IndexOutOfBounds, match=message) as caught:
        call(lambda *shape: torch.zeros(shape, device=device))
    assert caught.value.file in (__file__, product.__code__.co_filename)
    assert "[" in str(caught.value).splitlines()[-1]


def test_each_call_is_checked_and_a_refused_one_writes_nothing(device):
    copy = tt.kernel(copy_into.fn, static_shapes=False)
    x, memory = numbers(device, 12), torch.zeros(40, device=device)
    copy(x[:10], memory[:12])
    copy(x[:11], memory[:11])
    before = memory.clone()
    with pytest.raises(exc.IndexOutOfBounds):
        copy(x + 1, memory[:11])
    assert torch.equal(memory, before)
    assert torch.equal(row(x.view(3, 4), 2), x[8:])
    with pytest.raises(exc.IndexOutOfBounds):
        row(x.view(3, 4), 3)


def test_an_operator_is_checked(device):
    tt.register_op(tt.kernel(add.fn, static_shapes=False), namespace="bounds")
    x = numbers(device, 12)
    assert torch.equal(torch.ops.bounds.add(x[:10], x[:11]), x[:10] * 2)
    with pytest.raises(exc.IndexOutOfBounds, match="`y`"):
        torch.ops.bounds.add(x, x[:11])


@pytest.mark.modes("cpu")
def test_a_search_is_checked(device, no_disk_cache):
    searching = tt.kernel(copy_into.fn, autotune_effort="quick", autotune_budget_seconds=1)
    memory = torch.zeros(1 << 21)
    with pytest.raises(exc.IndexOutOfBounds, match="`out`"):
        searching(torch.ones(1 << 21), memory[: 1 << 20])
    assert not memory.any()


@pytest.mark.modes("cpu")
def test_a_bundle_is_checked(device, tmp_path):
    exported = tt.register_op(tt.kernel(add.fn, static_shapes=False), namespace="bounds_exported")
    tt.export(tmp_path / "add", {exported: [(torch.empty(64), torch.empty(64))]}, targets=["cpu"])
    loaded, x = (
        tt.load(tmp_path / "add", namespace=f"bounds_{uuid.uuid4().hex}")["add"],
        numbers(device, 12),
    )
    assert torch.equal(loaded(x[:7], x), x[:7] * 2)
    with pytest.raises(exc.NotExported, match=r"x\.size\(0\) <= y\.size\(0\)"):
        loaded(x[:8], x[:4])


@pytest.mark.parametrize(
    "place",
    [
        lambda t: t.index % 3,
        lambda t: (t.index + 5).clamp(max=2),
        lambda t: t.index & 1,
        lambda t: torch.where(t.index < 3, t.index, 0),
        lambda t: (t.index - t.begin) // 2,
        lambda t: t.index * t.index % 3,
    ],
)
def test_an_index_that_only_looks_too_large_is_served(device, place):
    x = numbers(device, 3)
    want = tt.kernel(mapped.fn, config=mapped.configs[0], ref_mode=tt.RefMode.EAGER)(x, place, 9)
    assert torch.equal(mapped(x, place, 9), want)


def test_an_access_that_never_happens_is_not_refused(device):
    @tt.kernel(static_shapes=False)
    def column(x, i: int):
        out = x.new_zeros([x.size(0)])
        for t in hl.tile(x.size(0)):
            if i < x.size(1):
                out[t] = x[t, i]
        return out

    x = numbers(device, 3, 2)
    assert torch.equal(column(x, 1), x[:, 1])
    assert not column(x, 2).any()
    assert row(x[:, :0], 7).shape == (0,)


def test_a_position_broadcasts_a_load_along_a_size_of_one(device):
    x, y = numbers(device, 5, 9), numbers(device, 1, 9)
    assert torch.equal(add(x, y), x + y)
    for place in (lambda t: t.index, lambda t: t.begin):
        assert torch.equal(mapped(y[0, :1], place, 6), y[0, :1].expand(6))


def test_a_tile_with_a_loaded_end_broadcasts_too(device):
    @kernel(2, 4)
    def spread(x, end, out):
        for rows, columns in hl.tile([out.size(0), end[0]]):
            out[rows, columns] = x[rows, columns]

    x, out = numbers(device, 1, 1), torch.zeros(3, 9, device=device)
    spread(x, tensor(device, 9), out)
    assert torch.equal(out, x.expand(3, 9))


# ---- Indices from memory ----


def tensor(device, *values):
    return torch.tensor(values, device=device)


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.int8])
def test_a_negative_index_from_memory_counts_from_the_end(device, dtype):
    x, i = numbers(device, 4, 6), tensor(device, -1, 2, -4).to(dtype)
    assert torch.equal(gather(x[:, 0], i), x[i.long(), 0])
    assert torch.equal(gather_rows(x, i), x[i.long()])
    assert torch.equal(gather_one_by_one(x, i), x[i.long()])
    out = torch.zeros(4, device=device)
    scatter(out, i, tensor(device, 1.0, 2.0, 3.0))
    histogram(out, i)
    assert out.tolist() == [4, 0, 3, 2]


def test_indices_from_memory_that_are_inside_or_turned_off_are_served(device):
    x, t = numbers(device, 10), lambda *values: tensor(device, *values)
    assert torch.equal(gather_flat_rows(x.view(2, 5), t(1, 0)), x.view(2, 5).flip(0))
    assert segment_sums(x, t(0, 10, 10)).tolist() == [x.sum().item(), 0]
    assert segment_sums(x, t(99, 99, -5)).tolist() == [0, 0]
    assert window_at(x, t(7), t(3)).tolist() == [*x[7:].tolist(), 0, 0, 0, 0, 0]
    assert not window_at(x, t(99), t(0)).any()
    assert where_positive(x[:2], t(1.0, 1.0, 0.0)).tolist() == [*x[:2].tolist(), 0]


def test_an_index_from_memory_may_be_chosen_by_position(device):
    x, i = numbers(device, 5), tensor(device, -1, -2, 99)
    got = mapped(x, lambda t: torch.where(t.index < 2, i[t], 0), 3)
    assert torch.equal(got, x[[-1, -2, 0]])


def test_pages_from_a_table_feed_a_dot(device):
    q, pages = numbers(device, 64, 32).half(), numbers(device, 5, 64, 32).half()
    table = tensor(device, [4, 0, -1, 2, 2, 1], [1, 2, 3, 0, 4, 4])
    want = (q.float() @ pages[table].float().mT).sum(1)
    assert torch.equal(paged_scores(q, pages, table), want)


# `x` is the middle of some memory, and `t` makes a tensor.
BAD_INDICES = {
    "one past": lambda x, t: gather(x[:4], t(0, 4)),
    "one before": lambda x, t: gather(x[:4], t(-5)),
    "far": lambda x, t: gather(x[:4], t(1 << 30)),
    "past 32 bits": lambda x, t: gather(x[:4], t(2**32 + 1)),
    "from one element": lambda x, t: gather(x[:1], t(5)),
    "from nothing": lambda x, t: gather(x[:0], t(0)),
    "rows": lambda x, t: gather_rows(x.view(4, 8), t(1, 4)),
    "flat rows": lambda x, t: gather_flat_rows(x.view(4, 8), t(1, 4)),
    "one by one": lambda x, t: gather_one_by_one(x.view(4, 8), t(1, 2**32)),
    "scatter": lambda x, t: scatter(x[:4], t(5), t(1.0)),
    "atomic": lambda x, t: histogram(x[:4], t(4)),
    "segment's end": lambda x, t: segment_sums(x[:9], t(0, 10)),
    "segment's begin": lambda x, t: segment_sums(x[:9], t(-1, 3)),
    "window": lambda x, t: window_at(x[:9], t(7), t(3)),
    "window past 63 bits": lambda x, t: window_at(x[:9], t(2**63 - 2), t(3)),
    "position through floats": lambda x, t: mapped(x[:9], lambda u: (u.index * 0.5 - 1).long(), 9),
    "gather of a value": lambda x, t: picked(x.view(4, 8)[:1], t([1, 8])),
    "negative gather of a value": lambda x, t: picked(x.view(4, 8)[:1], t([-1, 0])),
    "mask from memory": lambda x, t: where_positive(x[:2], t(0.0, 0.0, 1.0)),
    "page": lambda x, t: paged_scores(
        x.half().expand(64, 32).clone(), x.half().expand(2, 64, 32).clone(), t([0, 1, 1, 1 << 20])
    ),
}


def use_bad_index(name, memory):
    BAD_INDICES[name](memory[32:64], lambda *values: tensor(memory.device, *values))


@pytest.mark.modes("cpu", "ref", "sim")
@pytest.mark.parametrize("name", BAD_INDICES)
def test_a_bad_index_from_memory_fails_the_launch(device, name):
    memory = torch.zeros(96)
    with pytest.raises(exc.IndexOutOfBounds, match="out of bounds for dimension") as caught:
        use_bad_index(name, memory)
    assert caught.value.file == __file__
    assert not memory.any()


ON_A_CARD = """
import sys, torch, test_bounds
test_bounds.use_bad_index(sys.argv[1], torch.zeros(96, device="cuda"))
torch.cuda.synchronize()
"""


@pytest.mark.modes("cuda")  # The failure ends the context.
@pytest.mark.matrix
@pytest.mark.parametrize("name", BAD_INDICES)
def test_a_bad_index_on_a_card_fails_by_the_next_synchronisation(device, name):
    command = [sys.executable, "-c", ON_A_CARD, name]
    done = subprocess.run(
        command, cwd=Path(__file__).parent, capture_output=True, text=True, timeout=120
    )
    assert done.returncode != 0
    assert "out of bounds for dimension" in done.stdout + done.stderr
    assert "illegal memory access" not in done.stderr


# ---- What the checks cost ----


def checks_in(function, *args):
    code = (
        tt.kernel(function.fn, static_shapes=False)
        .bind(args)
        .to_code(backend="cuda", arch="sm_90a")
    )
    return code.count("An index is out of bounds")


def test_only_indices_from_memory_are_checked_on_the_device():
    x, i = torch.empty(300, 64), torch.empty(70, dtype=torch.int64)
    assert checks_in(add, x, x) == checks_in(matmul, x, x.T) == checks_in(row, x, 3) == 0
    assert checks_in(gather_rows, x, i) == 1


def test_the_checks_can_be_turned_off():
    x, i = torch.arange(9.0), torch.tensor([5])
    unchecked = tt.kernel(gather.fn, check_bounds=False, backend="cpu")
    assert unchecked(x[:4], i).item() == 5
    assert "out of bounds" not in unchecked.bind((x, i)).to_code(backend="cuda", arch="sm_90a")


# ---- Tensors that cannot be used ----


@pytest.mark.parametrize("bytes_left", [0, 16])
def test_freed_storage_is_refused(device, bytes_left):
    x = torch.ones(10, device=device)[2:]
    add(x, x), torch.ops.tile.softmax(x)
    x.untyped_storage().resize_(bytes_left)
    with pytest.raises(exc.InvalidAPIUsage, match="freed"):
        add(x, x)
    with pytest.raises(RuntimeError, match="freed|out of bounds for storage"):
        torch.ops.tile.softmax(x)


def test_autograds_zeros_without_storage_are_read_as_zeros(device):
    x = numbers(device, 8)
    assert torch.equal(add(x, torch._efficientzerotensor(8, device=device)), x)


@pytest.mark.parametrize("static_shapes", [True, False])
def test_a_store_to_a_tensor_that_overlaps_itself_is_refused(device, static_shapes):
    copy = tt.kernel(copy_into.fn, static_shapes=static_shapes)
    x, memory = numbers(device, 2, 3), torch.zeros(16, device=device)
    for strides in [(3, 1), (3, 2), (1, 2)]:
        copy(x, memory.as_strided((2, 3), strides))
        assert torch.equal(memory.as_strided((2, 3), strides), x)
    for strides in [(0, 1), (2, 1), (1, 0), (4, 2)]:
        with pytest.raises(exc.ConflictingStores, match="`out`.*share one address"):
            copy(x, memory.as_strided((2, 3), strides))
