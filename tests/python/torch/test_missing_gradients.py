"""A gradient is right, or it raises. It is never dropped, nor passed through."""

import dataclasses
import types

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import forward_ad

import torch_tile as tt
import torch_tile.language as hl
from load_testing import fresh_namespaces
from register_testing import accumulate, register
from torch_tile import exc

GAIN = 2.0


def refused(match="has no gradient"):
    return pytest.raises(exc.UnsupportedOperation, match=match)


def leaf(device, size=4):
    return torch.ones(size, device=device, requires_grad=True)


def slope(y, w):
    return torch.autograd.grad(y.sum(), w, retain_graph=True)[0].tolist()


def add(x, y, in_python: bool = False):
    out = torch.empty_like(x + 0 if in_python else x)
    for i in hl.tile(x.size(0)):
        out[i] = x[i] + y[i]
    return out


def copy_into(out, x, in_python: bool = False):
    x = x + 0 if in_python else x
    for i in hl.tile(x.size(0)):
        out[i] = x[i]


host_code = pytest.mark.parametrize("in_python", [False, True])


@host_code
def test_each_way_to_call_a_kernel_has_its_gradient(device, in_python):
    kernel, w = tt.kernel(add), leaf(device)
    bound = kernel.bind((w, w, in_python))
    for call in (kernel, bound, bound.run_ref, bound.compile_config(tt.Config(block_sizes=[16]))):
        for _ in range(3):  # These make a plan, and a route to it.
            assert not call(w.detach(), w.detach(), in_python).requires_grad
        y = call(w.detach(), w, in_python) + w
        assert y.tolist() == [3] * 4
        assert slope(y, w) == [2] * 4


@host_code
def test_what_needs_no_gradient_gets_none(device, in_python):
    kernel, w = tt.kernel(add), leaf(device)
    for context in (torch.no_grad, torch.inference_mode):
        with context():
            assert not kernel(w, w, in_python).requires_grad
            tt.kernel(copy_into)(w, kernel(w, w), in_python)
    assert w.tolist() == [4] * 4 and w.is_leaf
    other = leaf(device)
    assert torch.autograd.grad((kernel(w, w, in_python) * other).sum(), other)[0][0] == 8


def test_a_kernel_serves_a_function_that_has_its_own_gradient(device):
    kernel = tt.kernel(add)

    class Twice(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: kernel(x, x))
        backward = jvp = staticmethod(lambda ctx, grad: kernel(grad, grad))

    w = leaf(device)
    assert torch.autograd.grad((Twice.apply(w) + w).sum(), w)[0].tolist() == [3] * 4
    with forward_ad.dual_level():
        y = Twice.apply(forward_ad.make_dual(w, w.detach()))
        assert forward_ad.unpack_dual(y).tangent.tolist() == [2] * 4
    (first,) = torch.autograd.grad((Twice.apply(w) * w).sum(), w, create_graph=True)
    assert slope(first, w) == [4] * 4


@dataclasses.dataclass
class Pair:
    values: Tensor
    signs: Tensor


@host_code
def test_each_result_is_reached_wherever_it_is_held(device, in_python):
    @tt.kernel(ignore_warnings=[exc.TensorOperationInWrapper])
    def split(inputs, like, in_python: bool):
        x = inputs["x"][0]
        out, signs = torch.empty_like(like), like.new_empty(like.shape, dtype=torch.int32)
        view = out.view(2 + int(x[0] < 0) if in_python else 2, 2)
        for i in hl.tile(x.size(0)):
            out[i] = x[i] * 2
            signs[i] = (x[i] > 0).int()
        return {"pair": Pair(out, signs), "rest": [view, x]}

    w, x = leaf(device), torch.ones(4, device=device)
    result = split({"x": [w]}, x, in_python)
    assert not result["pair"].signs.requires_grad and result["rest"][1] is w
    for y in (result["pair"].values, result["rest"][0]):
        assert slope(y.sum() + w.sum(), w) == [3] * 4
    assert not split({"x": [x]}, w, in_python)["pair"].values.requires_grad


def test_a_returned_view_of_an_argument_has_its_gradient(device):
    @tt.kernel
    def head(x, out):
        for i in hl.tile(out.size(0)):
            out[i] = 1.0
        return x[:2]

    w = leaf(device)
    (head(w, torch.empty(4, device=device)).sum() + w.sum()).backward()
    assert w.grad.tolist() == [2, 2, 1, 1]


@host_code
def test_an_overwritten_tensor_loses_its_history(device, in_python):
    kernel, w, x = tt.kernel(copy_into), leaf(device), torch.ones(2, device=device)
    for part in (lambda y: y, lambda y: y[:2], lambda y: y.chunk(2)[0]):
        for y, source, want in [
            (w * 2, x, [1, 1, 3, 3]),
            (torch.zeros(4, device=device), w[:2], [2, 2, 1, 1]),
        ]:
            earlier = y.view(2, 2)
            kernel(part(y), source, in_python)
            for each in (y, earlier):
                assert slope(each.sum() + w.sum(), w) == want


@host_code
def test_host_code_may_detach(device, in_python):
    @tt.kernel
    def step(w, in_python: bool):
        out, values = torch.empty_like(w + 0 if in_python else w), w.detach().view(-1)
        for i in hl.tile(values.size(0)):
            out[i] = values[i]
            values[i] = values[i] * 2
        return out

    w = leaf(device)
    assert not step(w, in_python).requires_grad
    assert w.tolist() == [2] * 4 and w.is_leaf


@pytest.mark.modes("cpu", "cuda")
def test_an_inference_tensor_cannot_take_a_history(device):
    with torch.inference_mode():
        out = torch.zeros(4, device=device)
    with refused("inference tensor"):
        tt.kernel(copy_into)(out, leaf(device))
    assert out.tolist() == [0] * 4


def test_a_write_to_a_leaf_is_refused_as_pytorch_refuses_it(device):
    w = leaf(device)
    for target in (w, w[:2], torch.ones(4, device=device)[:2].requires_grad_()):
        with refused("leaf tensor.*no_grad"):
            tt.kernel(copy_into)(target, torch.zeros(2, device=device))


@host_code
def test_a_tangent_is_refused(device, in_python):
    kernel, x = tt.kernel(add), torch.ones(4, device=device)
    for _ in range(3):
        kernel(x, x, in_python)
    with forward_ad.dual_level():
        assert kernel(x, x, in_python).tolist() == [2] * 4
        for context in (torch.enable_grad, torch.no_grad):
            with context(), refused("forward-mode"):
                kernel(x, forward_ad.make_dual(x, x), in_python)
        with refused("forward-mode"):
            tt.kernel(copy_into)(forward_ad.make_dual(x.clone(), x), x, in_python)


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_transform_does_not_drop_a_kernel(device, is_warm):
    kernel, x = tt.kernel(add), torch.ones(4, device=device)
    if is_warm:
        kernel(x, x)

    def loss(x):
        return (kernel(x, x) + x).sum()

    def outer(x):
        return torch.func.grad(lambda y: (kernel(x, x) * y).sum())(x).sum()

    assert torch.func.grad(loss)(x).tolist() == torch.func.jacrev(loss)(x).tolist() == [3] * 4
    assert torch.func.grad(outer)(x).tolist() == [2] * 4
    with refused("forward-mode"):
        torch.func.jvp(loss, (x,), (x,))
    assert torch.autograd.functional.jvp(loss, x, x)[1] == 12


def capturing(weight):
    """Functions of `x` that reach `weight` in each way that is not an argument."""
    layer = types.SimpleNamespace(weight=weight)
    first = weight[0]

    def in_loop(x: Tensor) -> Tensor:
        out = torch.empty_like(x)
        for i in hl.tile(x.size(0)):
            out[i] = x[i] * hl.load(weight, [i])
        return out

    def of_object(x: Tensor) -> Tensor:
        out = torch.empty_like(x)
        for i in hl.tile(x.size(0)):
            out[i] = x[i] * layer.weight[i]
        return out

    def on_host(x: Tensor) -> Tensor:
        out, factors = torch.empty_like(x), layer.weight + 0
        for i in hl.tile(x.size(0)):
            out[i] = x[i] * factors[i]
        return out

    def as_number(x: Tensor) -> Tensor:
        out = torch.empty_like(x)
        for i in hl.tile(x.size(0)):
            out[i] = x[i] * first
        return out

    return in_loop, of_object, on_host, as_number


@pytest.mark.modes("cpu", "cuda")
def test_a_search_leaves_the_gradient_to_the_call(device):
    kernel = tt.kernel(add, configs=[tt.Config(block_sizes=[size]) for size in (16, 32)])
    w = leaf(device, 64)
    for in_python in (False, True):
        y = kernel(w, w, in_python)
        assert y.tolist() == [2] * 64 and w.is_leaf and w._version == 0
        assert slope(y + w, w) == [3] * 64


@pytest.mark.parametrize("way", range(4))
def test_a_captured_parameter_does_not_lose_its_gradient(device, way):
    weight = leaf(device).requires_grad_(way == 3)
    function = capturing(weight)[way]
    registered, op = register(function, reference=lambda x: x * weight)
    for call in (tt.kernel(function), registered, op):
        for x in (torch.ones(4, device=device), leaf(device)):
            with torch.no_grad():
                assert not any(call(x).requires_grad for _ in range(3))
            weight.requires_grad_()
            assert slope(call(x) + weight, weight) == ([5, 1, 1, 1] if way == 3 else [2] * 4)
    assert torch.autograd.grad(op(x).sum(), x)[0].tolist() == [1] * 4
    assert torch.func.grad(lambda x: op(x).sum())(x.detach()).tolist() == [1] * 4


@pytest.mark.parametrize("way", range(3))
def test_a_transform_does_not_drop_a_captured_tensor(device, way):
    x = torch.ones(4, device=device)
    for make in (tt.kernel, lambda function: register(function)[1]):
        slopes = torch.func.grad(lambda w: (make(capturing(w)[way])(x) + w).sum())
        if way == 2 and make is tt.kernel:  # PyTorch itself runs the host code that uses it.
            assert slopes(x).tolist() == [2] * 4
        else:
            with refused("torch.func transforms"):
                slopes(x)


def thinned(x: Tensor) -> Tensor:
    out = torch.empty_like(x)
    for i in hl.tile(x.size(0)):
        out[i] = x[i] * (torch.rand_like(x[i]) > 0.5)
    return out


@pytest.mark.parametrize(
    "reference", [lambda x: x * (torch.rand_like(x) > 0.5), torch.nn.Dropout(0.5)]
)
def test_a_reference_that_draws_random_numbers_is_refused(device, reference):
    y = register(thinned, reference=reference)[1](leaf(device, 64))
    with refused("draws random numbers"):
        y.sum().backward()


@pytest.mark.modes("cpu", "cuda")
def test_a_reference_may_have_its_dropout_off(device):
    def reference(x):
        values = F.dropout(x, 0.5, training=False).view(1, 1, 1, -1)
        return F.scaled_dot_product_attention(values, values, values).view(-1)

    w = leaf(device, 8)
    register(thinned, reference=reference)[1](w).sum().backward()
    torch.testing.assert_close(w.grad, w.detach())


@host_code
def test_a_reference_does_not_run_on_values_that_the_kernel_never_saw(
    device, monkeypatch, in_python
):
    factors, w = torch.ones(4, device=device), leaf(device)

    def gained(x: Tensor) -> Tensor:
        out = torch.empty_like(x + 0 if in_python else x)
        for i in hl.tile(x.size(0)):
            out[i] = x[i] * GAIN * factors[i]
        return out

    op = register(gained, reference=lambda x: x * GAIN * factors)[1]
    for change in (lambda: monkeypatch.setitem(globals(), "GAIN", 5.0), lambda: factors.add_(1)):
        y = op(w)
        change()
        with refused("has changed since the forward pass"):
            y.sum().backward()
    assert torch.autograd.grad(op(w).sum(), w)[0].tolist() == [10] * 4


def times(gain, space, gradient):
    @tt.kernel
    def times_gain(x: Tensor) -> Tensor:
        out = torch.empty_like(x)
        for i in hl.tile(x.size(0)):
            out[i] = x[i] * gain
        return out

    options = {
        "reference": {"reference": lambda x: x * gain},
        "differentiable": {"differentiable": lambda x: x * gain},
        "backward": {"backward": lambda ctx, grad: times_gain(grad)},
        "by name": {"backward": lambda ctx, grad: getattr(torch.ops, space).times_gain(grad)},
        "none": {},
    }
    return tt.register_op(times_gain, namespace=space, **options[gradient])


@pytest.mark.parametrize("gradient", ["reference", "differentiable", "backward", "none"])
def test_kernels_from_one_factory_all_keep_their_gradients(device, gradient):
    space, w = next(fresh_namespaces), leaf(device)
    twice = times(2.0, space, gradient)
    earlier = twice(w)
    thrice = times(3.0, space, gradient)
    (earlier + twice(x=w) + thrice(w)).sum().backward()
    assert w.grad.tolist() == [7] * 4


def test_a_replaced_operator_does_not_take_the_gradient_of_its_successor(device):
    space, w = next(fresh_namespaces), leaf(device)
    twice = times(2.0, space, "by name")
    earlier = twice(w)
    times(3.0, space, "by name")
    for y in (earlier, twice(w)):
        with refused("now another operator"):
            (y + w).sum().backward()


def test_an_operator_that_writes_cannot_use_its_reference(device):
    w = leaf(device)
    with refused("writes to an argument") as caught:
        register(accumulate, reference=torch.Tensor.add_)[1](w * 1, w)
    code = accumulate.__code__
    assert (caught.value.file, caught.value.line) == (code.co_filename, code.co_firstlineno)


class Options:
    factor = 1.0

    def __init__(self, device):
        self.inner = types.SimpleNamespace(gains=[1.0])
        self.layer = torch.nn.Linear(1, 1, device=device).requires_grad_(False)
        self.hidden, self.calls = 1.0, 0

    @property
    def shown(self):
        return self.hidden

    def gain(self):
        return self.inner.gains[0] * self.factor * self.shown * self.layer.weight.item()


def test_a_reference_sees_the_attributes_that_host_code_read_in_python(device, monkeypatch):
    options, w = Options(device), leaf(device)

    def gained(x: Tensor) -> Tensor:
        options.calls += 1
        out, gain = torch.empty_like(x), options.gain()
        for i in hl.tile(x.size(0)):
            out[i] = x[i] * gain
        return out

    op = register(gained, reference=lambda x: x * options.gain())[1]
    for change in (
        lambda: options.inner.gains.insert(0, 2.0),
        lambda: monkeypatch.setattr(Options, "factor", 3.0),
        lambda: setattr(options, "hidden", 5.0),
        lambda: options.layer.weight.fill_(7),
    ):
        y = op(w)
        change()
        with refused("has changed since the forward pass"):
            y.sum().backward()
    assert torch.autograd.grad((op(w) + op(w)).sum(), w)[0].tolist() == [420] * 4


def test_a_reference_sees_a_module_that_host_code_called(device):
    layer = torch.nn.Linear(4, 4, device=device).requires_grad_(False)

    def projected(x: Tensor) -> Tensor:
        out, values = torch.empty_like(x), layer(x)
        for i in hl.tile(x.size(0)):
            out[i] = values[i]
        return out

    y = register(projected, reference=layer)[1](leaf(device))
    layer.weight.mul_(2)
    with refused("has changed since the forward pass"):
        y.sum().backward()


@host_code
@pytest.mark.parametrize("detaches", [False, True])
def test_an_operators_argument_is_followed_into_a_captured_tensor(device, in_python, detaches):
    state = types.SimpleNamespace(last=torch.zeros(4, device=device))

    def keeping(x: Tensor) -> Tensor:
        out = torch.empty_like(x + 0 if in_python else x)
        last = state.last.detach() if detaches else state.last
        for i in hl.tile(x.size(0)):
            out[i] = last[i] = x[i]
        return out

    op, w = register(keeping, backward=lambda ctx, grad: grad)[1], leaf(device)
    assert torch.autograd.grad(op(w).sum(), w)[0].tolist() == [1] * 4
    assert state.last.tolist() == [1] * 4 and state.last.requires_grad != detaches
    if not detaches:
        with refused("keeping has no gradient"):
            (state.last + w).sum().backward()


def addresses_of(tensors):
    return torch.tensor([x.data_ptr() for x in tensors], device=tensors[0].device)


def test_a_stack_tensor_does_not_drop_a_gradient(device):
    @tt.kernel
    def total(addresses, like, others=()):
        out = torch.empty_like(like)
        for i in hl.tile(like.size(0)):
            out[i] = hl.stacktensor_like(like, addresses[:])[i].sum(0)
        return out

    @tt.kernel
    def captured(like):
        out, addresses = torch.empty_like(like), addresses_of(parts)
        for i in hl.tile(like.size(0)):
            out[i] = hl.stacktensor_like(like, addresses[:])[i].sum(0)
        return out

    @tt.kernel
    def spread(addresses, like, x):
        for i in hl.tile(like.size(0)):
            stack = hl.stacktensor_like(like, addresses[:])
            stack[i] = x[i][None, :]

    x, w = parts = [torch.ones(4, device=device), leaf(device)]
    addresses = addresses_of(parts)
    for call in (
        lambda: total(addresses, w),
        lambda: total(addresses, x, parts),
        lambda: captured(x),
    ):
        with torch.no_grad():
            assert [call().tolist() for _ in range(3)] == [[2] * 4] * 3
        y = call()
        with refused():
            (y + w).sum().backward()
    with refused("writes through a StackTensor"):
        spread(addresses_of([x]), x, w * 2)
    assert x.tolist() == [1] * 4
