"""Host code means what it means in eager PyTorch, whether a plan replays it or Python runs it."""

import logging
import math
import random

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from kernel_testing import compilations
from torch_tile import exc

pytestmark = pytest.mark.filterwarnings("ignore::torch_tile.exc.TensorOperationInWrapper")


def numbers(*shape):
    return torch.arange(1.0, math.prod(shape) + 1).reshape(shape)


@pytest.fixture
def reasons(caplog):
    """Why host code has run in Python so far."""
    caplog.set_level(logging.DEBUG, logger="torch_tile")
    return lambda: [line for line in caplog.messages if "runs in Python" in line]


def host_only(change, **settings):
    """A kernel that returns `change(*args)`, and whose loop does nothing that matters."""

    @tt.kernel(backend="cpu", **settings)
    def apply(x, *, number=0):
        result = change(x, number)
        scratch = torch.empty([1], dtype=torch.int32, device=x.device)
        for i in hl.grid(1):
            scratch[i] = 0
        return result

    return apply


def layouts(b, m, n):
    yield numbers(b, m, n)
    yield numbers(n, m, b).permute(2, 1, 0)
    yield numbers(m, b, n).transpose(0, 1)
    yield numbers(b, 2 * m, n + 3)[:, ::2, 2 : n + 2]
    yield numbers(b, 1, n).expand(b, m, n)


def overwrite_corner(x, number):
    y = x.clone()
    y[:1, ..., 1:] = number
    y.reshape(-1)[:1] = -1.0  # It reaches y only where reshape gives a view.
    return y


CHANGES = {
    "reshape": lambda x, _: x.reshape(-1, x.size(-1)).clone(),
    "regroup": lambda x, _: x.reshape(x.size(2), x.size(0) * x.size(1)).clone(),
    "view": lambda x, _: x.view(x.size(0), -1).clone(),
    "flatten": lambda x, _: x.flatten(1).unflatten(1, x.shape[1:]).contiguous() * 1,
    "transpose": lambda x, _: x.transpose(0, -1).mT.permute(1, 2, 0).clone(),
    "slice": lambda x, n: x[-1, n : n + 3, None, ::2].clone(),
    "slice_from_the_end": lambda x, n: x[..., -n - 1 : -1].clone(),
    "squeeze": lambda x, _: x.unsqueeze(1).squeeze().clone(),
    "broadcast": lambda x, _: torch.broadcast_tensors(x[:, :1], x[0])[0].clone(),
    "chunk": lambda x, _: x.repeat_interleave(2, 0).chunk(2)[1].clone(),
    "zeros_like": lambda x, _: torch.zeros_like(x, dtype=torch.int16),
    "full": lambda x, n: torch.full([n, x.size(1)], n / 3, dtype=x.dtype, device=x.device),
    "cast": lambda x, _: x.to(torch.bfloat16).double(),
    "reduce": lambda x, n: (x.sum(1, keepdim=True) * n).mean([0, 2]),
    "compare": lambda x, n: (x != n).sum(),
    "overwrite": overwrite_corner,
}


@pytest.mark.parametrize("static_shapes", [True, False])
@pytest.mark.parametrize("name", CHANGES)
def test_tensor_operations_agree_with_eager(name, static_shapes, reasons):
    change = CHANGES[name]
    kernel = host_only(change, static_shapes=static_shapes)
    shapes = [
        (2, 3, 4),
        (3, 5, 2),
        (1, 3, 4),
        (2, 1, 4),
        (2, 3, 1),
        (1, 1, 1),
        (0, 3, 4),
        (2, 3, 0),
    ]
    for number, x in enumerate(x for shape in shapes for x in layouts(*shape)):
        try:
            want = change(x, number % 5)
        except (RuntimeError, IndexError) as error:
            with pytest.raises(type(error)):
                kernel(x, number=number % 5)
            assert reasons()
            continue
        before = len(reasons())
        got = kernel(x, number=number % 5)
        torch.testing.assert_close(got, want, equal_nan=True)
        if want.numel():
            steps = zip(got.stride(), want.stride(), want.shape)
            assert all(a == b or size == 1 for a, b, size in steps)
        assert len(reasons()) == before or name == "chunk" or not want.numel()


ARITHMETIC = {
    "floors": lambda n: n // 3 + n % -4 + (n >> 1),
    "divides": lambda n: 12 // n + 1 / n,
    "root": lambda n: math.sqrt(n) + n**-0.5,
    "rounds": lambda n: math.ceil(n / 4) + int(n * 0.7) + abs(n),
    "extremes": lambda n: min(n, 3) + max(2.5, n) + tt.cdiv(n, 4) + tt.next_power_of_2(n),
    "overflows": lambda n: (n * 2**40 * 2**20) // 2**61,
    "branches": lambda n: 1 if isinstance(n, int) and 2 < n <= 7 else {0: 5}.get(n, 9),
}


@pytest.mark.parametrize("name", ARITHMETIC)
def test_arithmetic_agrees_with_python(name):
    compute = ARITHMETIC[name]
    kernel = host_only(lambda x, n: x.new_full([1], compute(n)))
    x = torch.zeros(1, dtype=torch.float64)
    for number in (3, 7, -5, 0, 1, 9, 1000, -1, 3):
        try:
            want = compute(number)
        except (ZeroDivisionError, ValueError) as error:
            with pytest.raises(type(error)):
                kernel(x, number=number)
        else:
            assert kernel(x, number=number).item() == want


def test_an_int_of_over_64_bits_is_never_cut_short():
    x = torch.ones(2)
    assert host_only(lambda x, n: x * 2**63)(x).tolist() == [2.0**63] * 2
    filled = host_only(lambda x, n: x.new_full([1], 2**63, dtype=torch.uint64))(x)
    assert filled.tolist() == [2**63]
    for change in (lambda x, n: x.new_full([1], 2**70), lambda x, n: x * (n + 10**400)):
        with pytest.raises(OverflowError):
            host_only(change)(x, number=1.0)


@pytest.mark.parametrize("negate", [abs, lambda n: -n, lambda n: n // -1])
def test_the_least_int_does_not_wrap_in_a_later_call(negate):
    kernel = host_only(lambda x, n: x.new_full([1], negate(n) % 1000), static_shapes=False)
    for number in (-5, -6, -7, -(2**63)):
        assert kernel(torch.ones(1), number=number).item() == negate(number) % 1000


def test_a_failed_assert_comes_before_any_effect(device):
    @tt.kernel(static_shapes=False)
    def copy_even(x, out):
        assert x.size(0) % 2 == 0, f"{x.size(0)} is odd"
        out.zero_()
        for i in hl.tile(x.size(0)):
            out[i] = x[i]

    out = torch.ones(6, device=device)
    copy_even(numbers(4).to(device), out)
    with pytest.raises(AssertionError, match="5 is odd"):
        copy_even(numbers(5).to(device), out)
    assert out.tolist() == [1, 2, 3, 4, 0, 0]


def test_results_keep_their_nesting_and_identity(device):
    @tt.kernel(static_shapes=False)
    def double(x):
        if x.size(0) > 8:
            return None
        out = torch.empty_like(x)
        for i in hl.tile(x.size(0)):
            out[i] = x[i] * 2
        return {"out": [out, out], "x": x, "tail": out[1:], "rank": x.ndim}

    for size in (3, 5):
        x = numbers(size).to(device)
        result = double(x)
        assert result["x"] is x and result["out"][0] is result["out"][1] and result["rank"] == 1
        assert result["tail"].tolist() == (x[1:] * 2).tolist()
    assert double(numbers(9).to(device)) is None


@pytest.mark.modes("cpu", "sim", "cuda")
def test_untraceable_host_code_runs_each_time(device, reasons):
    @tt.kernel(static_shapes=False)
    def shift(x, amount):
        width = hl.specialize(x.size(1))
        by = amount.item()
        out = torch.empty_like(x)
        for i in hl.tile(x.size(0)):
            out[i, :] = x[i, :] + hl.full([i, width], 1.0) * by
        return out + 1

    for step in range(12):
        x = numbers(3 + step, 8).to(device)
        assert torch.equal(shift(x, torch.tensor(float(step))), x + step + 1)
    assert "item" in reasons()[0]
    assert compilations(shift) <= 2


calls = []


def test_side_effects_and_impure_calls_happen_in_every_call(capsys):
    def note(x, _):
        calls.append(len(calls))
        return x

    def speak(x, _):
        print("called")
        return x

    noting, speaking = host_only(note), host_only(speak)
    drawing = host_only(lambda x, _: x.new_full([1], random.random()))
    x = torch.zeros(1, dtype=torch.float64)
    for _ in range(3):
        noting(x), speaking(x)
    assert calls == [0, 1, 2]
    assert capsys.readouterr().out.count("called") == 3
    assert len({drawing(x).item() for _ in range(3)}) == 3


def test_host_code_can_tell_that_two_arguments_are_one_tensor():
    @tt.kernel(backend="cpu")
    def are_one(x, y):
        for i in hl.tile(1):
            x[i] = y[i]
        return x is y

    x = numbers(1)
    assert [are_one(x, x), are_one(x, x[:]), are_one(x, x)] == [True, False, True]


SIZES = {"rows": 2}


def rows_wanted():
    return SIZES["rows"]


def test_what_a_host_helper_reads_is_guarded(monkeypatch, reasons):
    kernel = host_only(lambda x, _: torch.zeros(rows_wanted()))
    x = numbers(1)
    assert kernel(x).shape == (2,)
    monkeypatch.setitem(SIZES, "rows", 3)
    assert kernel(x).shape == (3,)
    monkeypatch.setitem(globals(), "rows_wanted", lambda: 4)
    assert kernel(x).shape == (4,)
    torch.set_default_dtype(torch.float64)
    try:
        assert kernel(x).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert not reasons()


@pytest.mark.parametrize("config", [None, tt.Config(block_sizes=[64])], ids=["default", "given"])
@pytest.mark.parametrize("is_traced", [True, False])
def test_host_code_sees_the_block_size_that_runs(device, config, is_traced):
    @tt.kernel(config=config, static_shapes=False)
    def total(x):
        block = hl.register_block_size(x.size(0))
        partial = x.new_empty([tt.cdiv(x.size(0), block)])
        for i in hl.tile(x.size(0), block_size=block):
            partial[i.id] = x[i].sum(0)
        return partial.sum() if is_traced else partial.cumsum(0)[-1]

    for size in (5, 37, 300):
        assert total(numbers(size).to(device)).item() == size * (size + 1) / 2


def test_computation_on_the_host_warns_once():
    kernel = host_only(lambda x, _: x.sum())
    with pytest.warns(exc.TensorOperationInWrapper) as caught:
        kernel(numbers(2)), kernel(numbers(3))
    assert len(caught) == 1


def test_a_device_function_on_the_host_shows_its_line():
    @tt.kernel(backend="cpu")
    def early(x):
        acc = hl.zeros([4])
        for i in hl.tile(4):
            x[i] = 1.0

    with pytest.raises(exc.DeviceAPIOnHost, match=r"acc = hl.zeros\(\[4\]\)"):
        early(numbers(4))
