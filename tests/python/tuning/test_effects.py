"""A search runs host code many times, and the user sees its effects once."""

import collections
import dataclasses
import functools
import itertools
import logging
import random
import types

import numpy as np
import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from torch_tile import exc
from torch_tile.autotuner import _isolation
from tuning_testing import searches, sizes  # noqa: F401

pytestmark = [
    pytest.mark.modes("cpu", "cuda"),
    pytest.mark.filterwarnings("ignore::torch_tile.exc.TensorOperationInWrapper"),
]

CALLS = 0
LOG = logging.getLogger("a user's")


def stepped(x, step, state):
    value, out = step(state), torch.empty_like(x)
    for t in hl.tile(x.size(0)):
        out[t] = x[t] * value
    return out


def tuned(**settings):
    settings = {"autotune_benchmark_subprocess": False, **settings}
    return tt.kernel(stepped, configs=sizes(16, 64, 256), **settings)


@dataclasses.dataclass(slots=True)
class Slotted:
    count: int = 0


class Counter(torch.nn.Module):
    shared = 0

    def __init__(self):
        super().__init__()
        self.history = [types.SimpleNamespace(count=0)]

    def forward(self):
        return bump_attribute(self.history[0])

    def bump_class(self):
        type(self).shared += 1
        return self.shared


def bump_item(state):
    state["step"] += 1
    return state["step"]


def bump_attribute(state):
    state.count += 1
    return state.count


def bump_global(_):
    global CALLS
    CALLS += 1
    return CALLS


def closure():
    count = 0

    def bump():
        nonlocal count
        count += 1
        return count

    return bump


def counting_partial():
    state = functools.partial(max, 0)
    state.count = 0
    return state


def fresh_class():
    return type("Fresh", (Counter,), {})()


def reset_global():
    globals()["CALLS"] = 0


EFFECTS = {
    "dict": (bump_item, lambda: {"step": 0}),
    "defaultdict": (bump_item, lambda: collections.defaultdict(int)),
    "list": (lambda state: state.pop(), lambda: [3, 2, 1]),
    "deque": (lambda state: state.popleft(), lambda: collections.deque([1, 2, 3])),
    "set": (lambda state: state.add(len(state)) or len(state), set),
    "object": (bump_attribute, lambda: types.SimpleNamespace(count=0)),
    "partial": (bump_attribute, counting_partial),
    "slots": (bump_attribute, Slotted),
    "module": (lambda state: state(), Counter),
    "class": (lambda state: state.bump_class(), fresh_class),
    "global": (bump_global, reset_global),
    "closure": (lambda state: state(), closure),
    "array": (lambda state: int(np.add(state, 1, out=state)[0]), lambda: np.zeros(2)),
    "held tensor": (lambda s: s.x.add_(1).item(), lambda: types.SimpleNamespace(x=torch.zeros(1))),
    "shape": (lambda s: s.x.unsqueeze_(0).ndim, lambda: types.SimpleNamespace(x=torch.zeros(1))),
    "random": (lambda _: random.random(), lambda: random.seed(0)),
    "numpy's random": (lambda _: np.random.rand(), lambda: np.random.seed(0)),
    "numpy's generator": (lambda state: state.random(), lambda: np.random.default_rng(0)),
    "generator": (lambda state: torch.rand(1, generator=state).item(), torch.Generator),
}


@pytest.mark.parametrize("name", EFFECTS)
def test_state_changes_once_for_each_call(device, searches, name):
    step, make = EFFECTS[name]
    state = make()
    expected = [step(state) for _ in range(2)]
    kernel, x, state = tuned(), torch.ones(1000, device=device), make()
    assert [kernel(x, step, state)[0].item() for _ in range(2)] == pytest.approx(expected)
    assert [trial.failure for trial in searches[0].trials] == [None] * 3


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_host_code_may_call_a_scripted_module(device, searches):
    layer, x = (
        torch.jit.script(torch.nn.Sequential(torch.nn.ReLU())),
        torch.ones(1000, device=device),
    )
    assert tuned()(x, lambda state: state(torch.full([], 3.0)).item(), layer)[0] == 3
    assert [trial.failure for trial in searches[0].trials] == [None] * 3


def test_a_search_that_is_asked_for_changes_nothing(device, searches):
    args = torch.ones(1000, device=device), bump_item, {"step": 0}
    tuned().autotune(args, baseline_fn=lambda x, step, state: x * step(state))
    tuned().bind(args).to_code()
    assert args[2] == {"step": 0} and searches[0].seconds > 0


def test_host_code_prints_and_logs_once(device, searches, capsys, caplog):
    def chatty(_):
        print("printed")
        LOG.warning("logged")
        return 1

    tuned()(torch.ones(1000, device=device), chatty, None)
    assert (capsys.readouterr().out, caplog.messages) == ("printed\n", ["logged"])
    assert len(searches[0].trials) == 3


def append_to(path):
    with open(path, "a") as file:
        file.write("x")
        return file.tell()


@pytest.mark.parametrize("kind", ["iterator", "file"])
def test_what_cannot_be_undone_is_not_searched(device, searches, tmp_path, capsys, kind):
    step, state = (next, itertools.count(1)) if kind == "iterator" else (append_to, tmp_path / "x")
    args = torch.ones(1000, device=device), step, state
    with pytest.raises(exc.AutotuneError, match="in its host code, which tuning could not undo"):
        tuned().autotune(args)
    assert (tuned()(*args)[0].item(), searches) == (1, [])
    assert "stepped is not tuned, since it uses" in capsys.readouterr().err


def test_a_kernel_that_prints_on_the_device_is_not_searched(device, searches):
    def chatty(x):
        for t in hl.tile(x.size(0)):
            print("x", x[t])

    kernel, x = tt.kernel(chatty, configs=sizes(1, 2)), torch.ones(1, device=device)
    kernel(x)
    assert searches == []
    with pytest.raises(exc.AutotuneError, match="prints on the device"):
        kernel.autotune((x,))


def positive(x, calls):
    for t in hl.tile(x.size(0)):
        calls[t] = calls[t] + 1
        hl.device_assert(x[t] > 0, "must be positive")


@pytest.mark.parametrize("configs", [None, sizes(16, 64)], ids=["open", "listed"])
def test_a_failed_check_is_raised_as_itself_and_changes_nothing(device, capsys, configs):
    x, calls = torch.zeros(2, 1 << 20, device=device)
    # A GPU prints a line for each failure. For a million, a busy one takes so long as to seem hung.
    x[1:] = 1
    kernel = tt.kernel(positive, configs=configs, autotune_effort="quick")
    with pytest.raises(exc.DeviceAssertionError, match="(?s)must be positive.*hl.device_assert"):
        kernel(x, calls)
    assert not calls.any() and "must be positive" not in capsys.readouterr().err


def gather(x, places):
    out = torch.empty_like(places, dtype=x.dtype)
    for t in hl.tile(places.size(0)):
        out[t] = x[places[t]] + x[t]
    return out


@pytest.mark.parametrize("mistake", ["size", "index"])
def test_an_access_out_of_bounds_is_raised_as_itself(device, mistake):
    places = torch.zeros(1 << 20, dtype=torch.int64, device=device)
    x = torch.ones(len(places) - (mistake == "size"), device=device)
    places[7] = len(x) * (mistake == "index")
    kernel = tt.kernel(gather, autotune_effort="quick")
    for call in (kernel, lambda *args: kernel.autotune(args)):
        with pytest.raises(exc.IndexOutOfBounds, match=r"(?s)`x`.*out\[t\] = x"):
            call(x, places)


def test_a_gpus_words_become_the_error():
    message = "An index is out of bounds for dimension 0 of `x`."
    printed = f"k.py:7: gather: block: [0,0,0], thread: [0,0,0] Assertion `{message}` failed."
    error = _isolation._mistake_in(printed)
    assert (type(error), error.args, error.line) == (exc.IndexOutOfBounds, (message,), 7)
