"""Registered operators under autograd, autocast, vmap and the demand for determinism."""

import functools
import math

import pytest
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

import torch_tile as tt
import torch_tile.language as hl
from op_testing import on_hardware
from register_testing import accumulate, register, square
from torch_tile import exc

close = torch.testing.assert_close


def scale(x: Tensor, gain: Tensor, floor: float = -math.inf, *, negate: bool = False) -> Tensor:
    rows = x.reshape(-1, x.size(-1))
    out = rows.new_empty(rows.shape)
    for i, j in hl.tile(rows.shape):
        value = torch.clamp(rows[i, j] * gain[None, j], min=floor)
        out[i, j] = -value if negate else value
    return out.view(x.shape)


def scale_reference(x, gain, floor, *, negate):
    value = (x * gain).clamp(min=floor)
    return -value if negate else value


def peaks(x: Tensor) -> tuple[Tensor, Tensor]:
    values, places = x.new_empty([x.size(0)]), x.new_empty([x.size(0)], dtype=torch.int64)
    for i in hl.tile(x.size(0)):
        values[i] = x[i, :].amax(-1)
        places[i] = x[i, :].argmax(-1)
    return values, places


SQUARE_GRADIENT = {
    "backward": lambda ctx, grad: 2 * ctx.saved_tensors[0] * grad,
    "setup_context": lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
}


def leaves(device, *shapes, dtype=torch.float64):
    torch.manual_seed(0)
    return [torch.randn(shape, device=device, dtype=dtype, requires_grad=True) for shape in shapes]


def calls_of(op, work):
    """How many calls of `op` reach its kernel."""
    seen = []

    class Count(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **kwargs or {})

    with Count():
        work()
    return seen.count(op)


@on_hardware
def test_the_reference_gives_first_and_second_gradients(device):
    kernel, op = register(scale, reference=scale_reference)
    x, gain = leaves(device, (3, 4), (4,))
    for call in (op, kernel, functools.partial(op, floor=0.1, negate=True)):
        assert torch.autograd.gradcheck(call, (x, gain))
    assert torch.autograd.gradgradcheck(op, (x, gain))
    assert torch.autograd.gradcheck(lambda gain: op(gain, gain), (gain,))
    assert torch.autograd.gradcheck(lambda x: op(x, gain.detach()), (x,))
    _, with_places = register(peaks, reference=lambda x: x.max(-1))
    assert torch.autograd.gradcheck(lambda x: with_places(x)[0], (x,))


@on_hardware
def test_a_gradient_that_does_not_fit_says_why(device):
    x, gain = leaves(device, (3, 4), (4,))
    with pytest.raises(exc.InvalidAPIUsage, match=r"shapes \[\(4,\)\], but .* \[\(3, 4\)\]"):
        register(square, reference=lambda x: x[0])[1](x).sum().backward()
    with pytest.raises(exc.InvalidAPIUsage, match="for each of x, gain, floor"):
        register(scale, backward=lambda ctx, grad: grad)[1](x, gain).sum().backward()


@on_hardware
def test_callbacks_follow_register_autograd(device):
    def setup_context(ctx, inputs, keyword_only_inputs, output):
        seen.extend([inputs[2], keyword_only_inputs])

    def backward(ctx, grad):
        seen.append(ctx.needs_input_grad)
        return grad, None, None

    seen, (x, gain) = [], leaves(device, (3, 4), (4,))
    _, op = register(scale, backward=backward, setup_context=setup_context, reference=print)
    op(x, gain.detach()).sum().backward()
    assert seen == [-math.inf, {"negate": False}, (True, False, False)]
    assert x.grad.eq(1).all()


@on_hardware
def test_another_function_may_serve_the_calls_that_need_a_gradient(device):
    _, op = register(square, differentiable=lambda x: x**3)
    (x,) = leaves(device, (5,))
    close((op(x), op(x.detach())), (x**3, x**2))
    close(torch.func.grad(lambda x: op(x).sum())(x), 3 * x**2)


@on_hardware
@pytest.mark.parametrize("given", [SQUARE_GRADIENT, {"reference": torch.square}])
def test_gradients_compose_with_transforms_checkpoints_and_compile(device, given):
    _, op = register(square, **given)
    (x,) = leaves(device, (3, 4))

    def loss(x):
        return op(op(x)).sum()

    close(torch.vmap(torch.func.grad(loss))(x), 4 * x**3)
    close(torch.func.grad(lambda x: torch.vmap(loss)(x).sum())(x), 4 * x**3)
    close(torch.func.jacrev(torch.func.grad(loss))(x[0]), torch.diag(12 * x[0] ** 2))
    traced = torch.compile(loss, backend="aot_eager", fullgraph=True, dynamic=True)
    for call in (traced, functools.partial(checkpoint, loss, use_reentrant=False)):
        close(torch.autograd.grad(call(x), x)[0], 4 * x**3)


@on_hardware
def test_autocast_follows_the_policy(device):
    half, single = torch.float16, torch.float32
    x, gain = leaves(device, (3, 4), (4,), dtype=single)
    for policy, given, want in [
        ("lower", (x, gain), half),
        ("lower", (x.double(), gain.double()), torch.float64),
        ("widest", (x.half(), gain), single),
        ("widest", (x.half(), gain.half()), half),
        (single, (x.half(), gain.half()), single),
        (None, (x, gain), single),
    ]:
        kernel, op = register(scale, reference=scale_reference, autocast=policy)
        with torch.autocast(device, half):
            assert op(*given, negate=True).dtype == kernel(*given).dtype == want
            (grad,) = torch.autograd.grad(op(*given).sum(), x)
        close(grad, gain.expand_as(x), atol=1e-2, rtol=1e-2)
        assert op(*given).dtype == given[0].dtype


@on_hardware
def test_autocast_keeps_what_is_written_and_reaches_a_compiled_graph(device):
    x, total = torch.full((4,), 1.001, device=device), torch.zeros(4, device=device)
    add_into, op = (register(each, autocast="lower")[1] for each in (accumulate, square))
    traced = torch.compile(lambda x: op(x), backend="aot_eager", fullgraph=True)
    with torch.autocast(device, torch.bfloat16):
        add_into(total, x)
        assert traced(x).dtype == torch.bfloat16
    assert total.tolist() == [1] * 4 and traced(x).dtype == torch.float32


@on_hardware
def test_vmap_needs_no_rule(device, capfd):
    kernel, op = register(scale)
    x, gains = torch.randn(3, 5, 4, device=device), torch.randn(5, 4, device=device)
    close(torch.vmap(op, (1, 0), 1)(x, gains), x * gains)
    close(torch.vmap(torch.vmap(kernel), (0, None))(x, gains, negate=True), -x * gains)
    assert torch.vmap(op, (1, 0))(x[:, :0], gains[:0]).shape == (0, 3, 4)
    close(torch.vmap(register(peaks)[1])(x), tuple(x.max(-1)))
    with pytest.raises(exc.InvalidAPIUsage, match="register it with register_op"):
        torch.vmap(tt.kernel(square))(x)
    assert not capfd.readouterr().err


@on_hardware
def test_vmap_writes_only_to_what_it_maps(device):
    _, op = register(accumulate)

    def add_into(total, x):
        op(total, x)
        return total

    total, x = torch.zeros(3, 4, device=device), torch.randn(3, 4, device=device)
    torch.vmap(add_into, (0, None))(total, x[0])
    close(total, x[0].expand(3, 4))
    with pytest.raises(exc.InvalidAPIUsage, match="writes to `total`, so vmap must"):
        torch.vmap(add_into, (None, 0))(total[0], x)


@on_hardware
def test_vmap_makes_one_call_where_it_is_told_how(device):
    def rule(info, in_dims, x, gain, floor, *, negate):
        if negate or in_dims != (0, 0, None):
            return NotImplemented
        return op(x.flatten(), gain.flatten(), floor).view(x.shape), 0

    _, op = register(scale, batched=["x"], vmap=rule)
    x, gains = torch.randn(3, 4, device=device), torch.randn(3, 4, device=device)
    for dims, args, negate, calls in [
        ((1, None), (x.t(), gains[0]), True, 1),
        ((0, 0), (x, gains), False, 1),
        ((0, 0), (x, gains), True, 3),
    ]:
        mapped = functools.partial(torch.vmap(op, dims), *args, negate=negate)
        close(mapped(), x * args[1] * (-1 if negate else 1))
        assert calls_of(op, mapped) == calls


def test_options_that_make_no_sense_register_nothing():
    for options, message in [
        ({"autocast": "half"}, "must be .lower."),
        ({"autocast": torch.int8}, "floating dtype"),
        ({"batched": ["floor"]}, r"tensors \['x', 'gain'\]"),
        ({"backward": print, "differentiable": print}, "not both"),
        ({"setup_context": print}, "needs a `backward`"),
    ]:
        with pytest.raises(exc.InvalidAPIUsage, match=message):
            tt.register_op(tt.kernel(scale), namespace="test_refused", **options)
    assert not hasattr(torch.ops.test_refused, "scale")


@pytest.fixture
def demand_determinism():
    yield functools.partial(torch.use_deterministic_algorithms, True)
    torch.use_deterministic_algorithms(False)


def tally(total: Tensor, x: Tensor, how: str) -> None:
    for i in hl.tile(x.size(0)):
        slot = i.index % 2
        if how == "max":
            hl.atomic_max(total, [slot], x[i])
        elif how == "exchange":
            hl.atomic_xchg(total, [slot], x[i])
        elif how == "ticket":
            x[i] = hl.atomic_add(total, [slot], x[i])
        else:
            hl.atomic_add(total, [slot], x[i])
        if how == "mixed":
            hl.atomic_max(total, [slot], x[i])


@pytest.mark.modes("cpu", "cuda")
@pytest.mark.parametrize(
    ("how", "dtype", "varies"),
    [
        ("add", torch.float32, True),
        ("add", torch.int32, False),
        ("max", torch.float32, False),
        ("exchange", torch.int32, True),
        ("ticket", torch.int32, True),
        ("mixed", torch.int32, True),
    ],
)
def test_a_result_that_follows_the_order_of_atomics_is_refused(
    device, demand_determinism, how, dtype, varies
):
    kernel, op = register(tally)
    total, x = (torch.ones(size, device=device, dtype=dtype) for size in (2, 8))
    for call in (kernel, op):
        call(total, x, how)  # Leaves a plan, which C++ replays.
    demand_determinism()
    for call in (kernel, op, tt.kernel(tally)):
        total.zero_()
        if not varies:
            call(total, x, how)
            assert total.all()
            continue
        with pytest.raises(RuntimeError, match=r"tally, with its atomic_.*\.py:\d+, does not have"):
            call(total, x, how)
        assert not total.any()


@on_hardware
def test_warn_only_warns_and_runs(device, demand_determinism):
    kernel, op = register(tally)
    total, x = torch.zeros(2, device=device), torch.ones(8, device=device)
    demand_determinism(warn_only=True)
    for call in (kernel, kernel, op, op):
        with pytest.warns(UserWarning, match="tally.*deterministic"):
            call(total, x, "add")
    assert total.tolist() == [16, 16]
