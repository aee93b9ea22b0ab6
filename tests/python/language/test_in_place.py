"""`+=` and its kin mean what they mean in PyTorch, or are refused where Helion differs."""

import dataclasses

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from language_testing import by_rows, kernel, numbers


def blend(mean, sample, keep):
    mean *= keep
    mean += (1 - keep) * sample


def test_a_helper_updates_its_argument(device):
    @tt.kernel
    def average(x):
        out = x.new_empty(x.size(1))
        for c in hl.tile(x.size(1)):
            mean = hl.zeros([c])
            for i in range(x.size(0)):
                blend(mean, x[i, c], 0.5)
            out[c] = mean
        return out

    x, want = numbers(device, 4, 20), torch.zeros(20, device=device)
    for row in x:
        blend(want, row, 0.5)
    torch.testing.assert_close(average(x), want)


def bump(value, by=1):
    value += by
    return value


@dataclasses.dataclass
class State:
    total: torch.Tensor


def through_containers(x, y):
    held = {"pair": (x, [x]), "other": State(x)}
    for each in held["pair"][1]:
        each -= y
    return held["pair"][0] * 2 + x + held["other"].total


def in_a_loop_of_the_callee(x, y):
    def repeat(total):
        for i in range(3):
            if i > 0:
                total += y

    repeat(x.float().contiguous())
    return x


def in_mid_expression(x, y):
    return x * bump(x) + torch.maximum(y, bump(y, 2))


def not_in_a_copy(x, y):
    bump(x.clone())
    bump(x.double())
    bump(x + 0)
    return x


def in_one_piece(x, y):
    left, right = x.chunk(2, -1)
    left *= 2
    return torch.cat([right, left], -1)


def in_a_combining_function(x, y):
    def add(a, b):
        a += b
        return a

    return hl.associative_scan(add, x, -1)


@pytest.mark.parametrize(
    "function",
    [through_containers, in_a_loop_of_the_callee, in_mid_expression, not_in_a_copy, in_one_piece],
)
def test_every_holder_sees_an_update_in_a_function(device, function):
    x, y = numbers(device, 6, 8), numbers(device, 6, 8).flip(0)
    by_rows(function, x, y, out := torch.zeros_like(x))
    assert torch.equal(out, function(x.clone(), y.clone()))


def test_a_combining_function_may_update_its_argument(device):
    x = numbers(device, 6, 8)
    by_rows(in_a_combining_function, x, x, out := torch.zeros_like(x))
    assert torch.equal(out, x.cumsum(-1))


def test_the_left_side_keeps_its_dtype(device):
    @tt.kernel
    def row_sums(x):
        out = x.new_empty(x.size(0))
        for r in hl.tile(x.size(0)):
            acc = hl.zeros([r], dtype=x.dtype)
            for c in hl.tile(x.size(1)):
                acc += x[r, c].float().sum(-1)
            out[r] = acc
        return out

    x = numbers(device, 9, 50).clamp(-3, 3).bfloat16()
    assert torch.equal(row_sums(x), x.sum(-1))

    def narrow(x, y):
        small = x.to(torch.int8)
        small *= y.int() * 50
        return small.float()

    by_rows(narrow, x.float(), x.float(), out := torch.zeros_like(x.float()))
    assert torch.equal(out, narrow(x, x))


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x, y: bump(x.int(), 0.5), tt.exc.TypeInferenceError),
        (lambda x, y: bump(x > 0, y.int()), tt.exc.TypeInferenceError),
        (lambda x, y: bump(x.sum(-1, keepdim=True), y), tt.exc.ShapeMismatch),
        (lambda x, y: bump(x.sum(), y), tt.exc.ShapeMismatch),
        (lambda x, y: bump(x.T).T + x, tt.exc.UnsupportedOperation),
        (lambda x, y: bump(x.unsqueeze(0)).sum() + x, tt.exc.UnsupportedOperation),
    ],
)
def test_what_the_left_side_cannot_take_is_refused(device, function, error):
    x = numbers(device, 6, 8)
    with pytest.raises(error, match="in-place operator"):
        by_rows(function, x, x, torch.zeros_like(x))


def other_name(x):
    for t in hl.tile(x.size(0)):
        acc = x[t]
        old = acc
        acc += 1
        x[t] = old


def earlier_view(x):
    for t in hl.tile(x.size(0)):
        acc = x[t]
        column = acc[:, None]
        acc *= 2
        x[t] = column.sum(1)


def items_of_a_list(x):
    for t in hl.tile(x.size(0)):
        parts = [x[t], x[t]]
        for part in parts:
            part += 1
        x[t] = parts[0]


def one_tensor_twice(x):
    for t in hl.tile(x.size(0)):
        a = b = hl.zeros([t])
        for _ in range(3):
            a += x[t]
            b -= x[t]
        x[t] = a * b


def next_iteration(x):
    for t in hl.tile(x.size(0)):
        acc, previous = x[t], x[t]
        for _ in range(3):
            acc += 1
            x[t] = acc - previous
            previous = acc


def either_branch(x):
    for t in hl.tile(x.size(0)):
        a, b = x[t], x[t]
        chosen = a if t.begin == 0 else b
        chosen += 1
        x[t] = a


@pytest.mark.parametrize(
    "function",
    [other_name, earlier_view, items_of_a_list, one_tensor_twice, next_iteration, either_branch],
)
def test_a_name_on_which_helion_and_pytorch_differ_cannot_be_read(device, function):
    with pytest.raises(tt.exc.UnsupportedOperation, match=r"(?s)operator on line \d+.*File"):
        kernel(16)(function)(numbers(device, 20))


def test_other_names_may_give_their_type_or_take_new_values(device):
    @kernel(16)
    def differences(x):
        out = torch.empty_like(x)
        for t in hl.tile(x.size(0)):
            loaded = x[t]
            acc, count = loaded.float(), 0
            total, steps = torch.zeros_like(loaded), count
            for _ in range(3):
                previous = acc.clone()
                stale = acc
                acc *= 2
                stale = acc - previous
                total += stale
                count += 1
            out[t] = (total + torch.ones_like(loaded) * count + steps).to(loaded.dtype)
        return out

    x = numbers(device, 20)
    assert torch.equal(differences(x), x * 7 + 3)


def test_a_tensor_of_the_host_is_not_updated(device):
    @kernel(16)
    def add_up(x, total):
        for t in hl.tile(x.size(0)):
            bump(total, x[t].sum())

    with pytest.raises(tt.exc.Base, match=r"in.place"):
        add_up(numbers(device, 20), torch.zeros([], device=device))
