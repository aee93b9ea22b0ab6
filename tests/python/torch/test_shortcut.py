"""Calls that C++ serves straight from their Python arguments behave like all others."""

import gc
import math
import sys
import weakref

import pytest
import torch
from torch.overrides import TorchFunctionMode

import torch_tile as tt
import torch_tile.language as hl
from register_testing import accumulate, affine, register, square
from torch_tile import exc
from torch_tile._runtime.shortcut import python_tensors

pytestmark = pytest.mark.modes("cpu", "cuda")
GAINS = [2.0]


def warm(call):
    """The first call makes a plan, and the second a route to it."""
    return [call() for _ in range(3)][-1]


def python_functions_of(call):
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        call()
    finally:
        sys.setprofile(None)
    return names[1:]


def test_this_pytorch_is_laid_out_as_expected():
    assert python_tensors() is not None


@pytest.mark.parametrize("context", [torch.enable_grad, torch.inference_mode])
def test_a_known_call_stays_out_of_python(device, context):
    kernel, op = register(affine)
    packet = op.overloadpacket
    with context():
        x = torch.arange(8.0, device=device)
        for function, frames in [(packet, []), (kernel, ["__call__", "is_dynamo_compiling"])]:

            def call():
                return function(x, None, 2.0, negate=True, shift=1)

            assert torch.equal(warm(call), -(2 * x + 1))
            assert python_functions_of(call) == frames


def test_each_spelling_of_the_arguments_keeps_its_meaning(device):
    kernel, op = register(affine)
    x = torch.arange(8.0, device=device) / 2
    for function in (op, op.overloadpacket, kernel):
        for args, kwargs, want in [
            ((x,), {}, x),
            ((), {"gain": 3, "x": x}, 3 * x),
            ((x, x, 0.5, -(2**40)), {}, x * 0.5 - 2**40 + x),
            ((x,), {"floor": 2.0, "rounding": "".join(["flo", "or"])}, x.floor().clamp(min=2)),
            ((x,), {"floor": -math.inf, "negate": True}, -x),
            ((torch.nn.Parameter(x, requires_grad=False),), {"shift": True}, x + 1),
        ]:
            assert torch.equal(warm(lambda: function(*args, **kwargs)), want)
        for args, kwargs in [
            ((), {}),
            ((x,), {"x": x}),
            ((x,), {"gian": 1.0}),
            ((x, None, None, 0, 0.0, True), {}),
            ((x,), {"shift": 2**64}),
            ((None,), {}),
        ]:
            with pytest.raises((RuntimeError, TypeError)):
                function(*args, **kwargs)


def test_constants_that_compare_equal_stay_apart(device):
    @tt.kernel
    def fill(x, value: hl.constexpr):
        for i in hl.tile(x.size(0)):
            x[i] = hl.full([i], 1.0) / value + isinstance(value, bool)
        return x

    x = torch.zeros(4, device=device)
    for value, want in [(0.0, math.inf), (-0.0, -math.inf), (1, 1), (True, 2), (1.0, 1), (4, 0.25)]:
        assert warm(lambda: fill(x, value)) is x and x[0] == want


def test_lazy_views_modes_and_subclasses_are_not_skipped(device):
    class Note(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **kwargs or {})

    class Marked(torch.Tensor):
        pass

    seen, (kernel, op) = [], register(affine, autocast="lower")
    x = torch.arange(8.0, device=device)
    for function in (op, op.overloadpacket, kernel):
        warm(lambda: function(x))
        assert type(function(x.as_subclass(Marked))) is Marked
        with torch.autocast(device, torch.float16):
            assert function(x).dtype == torch.float16
        assert function(x.clone().requires_grad_()).grad_fn is not None
        with torch.autograd.forward_ad.dual_level():
            with pytest.raises(exc.UnsupportedOperation, match="forward-mode"):
                function(torch.autograd.forward_ad.make_dual(x, x))
    assert torch.equal(op(x._neg_view()), -x)
    with Note():
        op(x)
        op.overloadpacket(x)
    assert seen == [op, op.overloadpacket]


def test_writes_count_and_results_follow_inference_mode(device):
    kernel, op = register(accumulate)
    squared = register(square)[1]
    total, x = torch.zeros(4, device=device), torch.ones(4, device=device)
    for function in (op, kernel):
        warm(lambda: function(total, x))
        version = total._version
        function(total, x)
        with torch.inference_mode():
            function(total, x)
            assert warm(lambda: squared(x)).is_inference()
        assert total._version == version + 2 and not squared(x).is_inference()


@pytest.mark.parametrize("context", [torch.inference_mode, torch._C._AutoDispatchBelowAutograd])
def test_nothing_is_recorded_where_autograd_is_skipped(device, context):
    kernel, op = register(square)
    x = torch.ones(4, device=device, requires_grad=True)
    for function in (op, op.overloadpacket, kernel, torch.square):
        assert warm(lambda: function(x)).requires_grad
        with context(), torch.enable_grad():
            assert not function(x).requires_grad


def test_a_route_sees_every_kind_of_change(device, monkeypatch):
    def shift(value, amount=1.0):
        return value + amount

    @tt.kernel
    def change(x):
        out = torch.empty_like(x)
        for i in hl.tile(x.size(0)):
            out[i] = shift(x[i]) * GAINS[0] * abs(scale)
        return out

    scale, x = 1.0, torch.ones(4, device=device)
    monkeypatch.setitem(globals(), "GAINS", [2.0])
    assert warm(lambda: change(x))[0] == 4
    GAINS[0] = 3.0
    assert change(x)[0] == warm(lambda: change(x))[0] == 6
    scale = -2.0
    assert change(x)[0] == warm(lambda: change(x))[0] == 12
    shift.__defaults__ = (2.0,)
    assert change(x)[0] == warm(lambda: change(x))[0] == 18
    monkeypatch.setitem(globals(), "abs", lambda value: value)
    assert change(x)[0] == -18


def test_a_route_keeps_nothing_alive(device):
    kernel, x = tt.kernel(square), torch.ones(4, device=device)
    count = sys.getrefcount(x)
    result = weakref.ref(warm(lambda: kernel(x)))
    gc.collect()
    assert result() is None and sys.getrefcount(x) == count
    held, kernel = weakref.ref(kernel), None
    gc.collect()
    assert held() is None


def test_the_profiler_sees_kernels_and_operators_by_name(device):
    plain, op = tt.kernel(square), register(square)[1]
    x = torch.ones(4, device=device)
    warm(lambda: op(plain(x)))
    with torch.profiler.profile() as profile:
        op(plain(x))
    assert {"square", op.name()} <= {event.name for event in profile.events()}
