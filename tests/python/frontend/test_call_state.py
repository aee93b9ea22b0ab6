"""A call sees the present state, changes it once, and keeps nothing of its arguments."""

import collections
import dataclasses
import functools
import gc
import types
import weakref

import pytest
import torch
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl
from kernel_testing import last_backend
from register_testing import register, square
from torch_tile import exc

GAIN = 2.0


def every_way(kernel, op, x):
    """The first element of the result, by the shortcut and through the dispatcher."""

    def all_calls():
        calls = (kernel, op, op.overloadpacket)
        return [call(each)[0].item() for call in calls for each in (x, x.clone().requires_grad_())]

    found = all_calls() + all_calls()
    with torch.autocast(x.device.type):
        return set(found + all_calls())


def test_an_operator_sees_changed_globals_cells_and_helpers(device, monkeypatch):
    def shift(value, amount=1.0):
        return value + amount

    def change(x: Tensor) -> Tensor:
        out = torch.empty_like(x)
        for i in hl.tile(x.size(0)):
            out[i] = shift(x[i]) * GAIN * options.scale[0]
        return out

    options, x = types.SimpleNamespace(scale=[1.0]), torch.ones(4, device=device)
    kernel, op = register(change)
    assert every_way(kernel, op, x) == {4}
    monkeypatch.setitem(globals(), "GAIN", 5.0)
    assert every_way(kernel, op, x) == {10}
    options.scale[0] = 3.0
    assert every_way(kernel, op, x) == {30}
    shift.__defaults__ = (2.0,)
    assert every_way(kernel, op, x) == {45}
    shift = torch.neg
    assert every_way(kernel, op, x) == {-15}


@pytest.mark.modes("cpu", "cuda")
def test_an_operator_sees_changed_settings_of_pytorch(device):
    def is_exact(x: Tensor) -> Tensor:
        out, value = torch.empty_like(x), torch.get_float32_matmul_precision() == "highest"
        for i in hl.tile(x.size(0)):
            out[i] = x[i] * value
        return out

    (kernel, op), x = register(is_exact), torch.ones(4, device=device)
    assert every_way(kernel, op, x) == {1}
    torch.set_float32_matmul_precision("high")
    try:
        assert every_way(kernel, op, x) == {0}
    finally:
        torch.set_float32_matmul_precision("highest")


def test_the_fallback_goes_on_from_the_loop_that_cannot_compile(capsys):
    calls, log = torch.zeros(1), []

    @tt.kernel(backend="cpu", fallback="warn", config=tt.Config(block_sizes=[2, 1, 4]))
    def doubled(z, *, state):
        print("once")
        state["steps"] += 1
        log.append(torch.rand(1))
        block = hl.register_block_size(z.size(0))
        out, tiles = torch.empty_like(z), torch.zeros(2, z.size(0))
        for i in hl.tile(1):
            calls[i] = calls[i] + 1
        for i in hl.tile(z.size(0), block_size=block):
            out[i] = z[i] * 2  # No backend has complex numbers.
            tiles[0, i] = hl.zeros([block]) + i.id
        hl.barrier()
        for i in hl.tile(z.size(0)):
            tiles[1, i] = hl.zeros([i]) + i.id
        state["done"] = True
        return out, tiles

    state, z = {"steps": 0}, torch.full([6], 1j, requires_grad=True)
    torch.manual_seed(0)
    with pytest.warns(exc.EagerFallback, match="complex"):
        out, tiles = doubled(z, state=state)
    assert out.tolist() == [2j] * 6 and tiles.tolist() == [[0, 0, 1, 1, 2, 2], [0, 0, 0, 0, 1, 1]]
    assert (calls.item(), state, last_backend(doubled)) == (1, {"steps": 1, "done": True}, "ref")
    assert capsys.readouterr().out == "once\n"
    torch.manual_seed(0)
    assert log == [torch.rand(1)]
    assert torch.autograd.grad(out.abs().sum(), z)[0].tolist() == [2j] * 6
    doubled.settings.fallback = "error"
    with pytest.raises(exc.BackendUnsupported, match="complex"):
        doubled(z, state=state)


class Batch:
    def __init__(self, **fields):
        self.__dict__.update(fields)

    def weigh(self, value, i):
        return value * self.weights[i]


class Slotted:
    __slots__ = ("images", "weights")

    def __init__(self, weights, images):
        self.weights, self.images = weights, images


@dataclasses.dataclass
class Holder:
    batch: object
    gain: float


def on_host(x, batch):
    weights, out = batch.weights, torch.empty_like(x)
    for i in hl.tile(x.size(0)):
        out[i] = x[i] * weights[i]
    return out


def in_loop(x, batch):
    out = torch.empty_like(x)
    for i in hl.tile(x.size(0)):
        out[i] = x[i] * batch.weights[i]
    return out


def by_key(x, batch):
    weights, out = batch["weights"], torch.empty_like(x)
    for i in hl.tile(x.size(0)):
        out[i] = x[i] * weights[i]
    return out


def in_both(x, batch):
    like = batch.weights
    out = torch.empty_like(like)
    for i in hl.tile(x.size(0)):
        out[i] = x[i] * batch.weights[i]
    return out


def nested(x, holder):
    out = x.new_empty(x.shape)
    for i in hl.tile(x.size(0)):
        out[i] = x[i] * holder.batch.weights[i] * holder.gain
    return out


def calling(x, function):
    out = x.new_empty(x.shape)
    for i in hl.tile(x.size(0)):
        out[i] = function(x[i], i)
    return out


def module_of(weights, images):
    module = torch.nn.Module()
    module.register_buffer("weights", weights)
    module.images = images
    return module


def closure_of(batch, gain):
    return lambda value, i: value * batch.weights[i] * gain


Space = types.SimpleNamespace
PASSED = {
    "namespace on the host": (on_host, Space),
    "namespace": (in_loop, Space),
    "namespace in both": (in_both, Space),
    "object": (in_loop, Batch),
    "slots": (in_loop, Slotted),
    "module": (in_loop, module_of),
    "dataclass": (nested, lambda **fields: Holder(Space(**fields), 1.0)),
    "object in object": (nested, lambda **fields: Space(batch=Batch(**fields), gain=1.0)),
    "method": (calling, lambda **fields: Batch(**fields).weigh),
    "closure": (calling, lambda **fields: closure_of(Space(**fields), True)),
    "closure with a number": (calling, lambda **fields: closure_of(Space(**fields), 1.0)),
    "partial": (calling, lambda **fields: functools.partial(Batch.weigh, Batch(**fields))),
    "ordered dict": (by_key, collections.OrderedDict),
    "default dict": (by_key, functools.partial(collections.defaultdict, int)),
    "mapping proxy": (by_key, lambda **fields: types.MappingProxyType(fields)),
    "unread": (in_loop, lambda images, **rest: Space(more=collections.deque([images]), **rest)),
}


@pytest.mark.modes("cpu", "cuda", "ref")
@pytest.mark.parametrize("name", PASSED)
def test_a_kernel_keeps_no_argument_alive(device, name):
    function, make = PASSED[name]
    kernel, x, held = tt.kernel(function), torch.ones(4, device=device), []
    for step in range(4):
        fields = {"weights": x * step, "images": x.clone()}
        held += map(weakref.ref, fields.values())
        argument = make(**fields)
        assert [kernel(x, argument)[0].item() for _ in range(2)] == [step] * 2
    del fields, argument
    gc.collect()
    assert [each() for each in held] == [None] * 8


@pytest.mark.modes("cpu", "cuda")
def test_an_object_that_stays_keeps_its_plan_and_its_changes_are_seen(device, caplog):
    kernel, x = tt.kernel(nested), torch.ones(4, device=device)
    layers = [Space(batch=Batch(weights=x * gain), gain=1.0) for gain in (2, 3)]
    assert [kernel(x, each)[0].item() for each in layers] == [2, 3]
    with caplog.at_level("DEBUG", "torch_tile"):
        layers[0].batch.weights += 2
        assert [kernel(x, each)[0].item() for each in layers] == [4, 3]
        assert "tracing" not in caplog.text
        layers[0].batch.weights, layers[1].gain = x * 5, 2.0
        assert [kernel(x, each)[0].item() for each in layers] == [5, 6]
        assert "tracing" in caplog.text


@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")
@pytest.mark.parametrize("is_for_all_devices", [False, True])
def test_an_override_serves_an_operator_while_it_lasts(device, is_for_all_devices):
    op, x = register(square)[1], torch.full([4], 3.0, device=device)
    calls = (op, op.overloadpacket) * 2
    assert {call(x)[0].item() for call in calls} == {9}
    with torch.library._scoped_library(op.namespace, "FRAGMENT") as library:
        devices = None if is_for_all_devices else x.device.type
        torch.library.register_kernel(op, devices, torch.neg, lib=library)
        assert {call(x)[0].item() for call in calls} == {-3}
    assert {call(x)[0].item() for call in calls} == {9}
