"""Users' own classes and containers, none of which may leave a kernel with stale code."""

import argparse
import collections
import dataclasses
import enum
import functools
import types
from typing import NamedTuple

import numpy as np
import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from op_testing import assert_exact, whole

GAIN = 2.0


@dataclasses.dataclass
class Derived:
    """Its attributes are not its fields."""

    size: int
    device: str
    unset: int = dataclasses.field(init=False)

    def __post_init__(self):
        self.gain = self.size * 2.0
        self.bias = torch.full([12], float(self.size), device=self.device)


def test_what_a_dataclass_holds_beside_its_fields_is_seen(device):
    @tt.kernel(autotune_effort="none")
    def affine(x, options):
        gain = options.gain
        out = torch.empty_like(x)
        for span in hl.tile(x.size(0)):
            out[span] = x[span] * gain + options.bias[span]
        return out

    x = whole(device, 12, low=1)
    for size in (3, 5, 3):
        assert_exact(affine(x, Derived(size, str(device))), x * size * 2 + size)


@dataclasses.dataclass
class WithMethod:
    def start(self, device):
        return torch.full([1], GAIN, device=device)


class WithProperty(NamedTuple):
    @property
    def start(self):
        gain = GAIN
        return lambda device: torch.full([1], gain, device=device)


@pytest.mark.parametrize("kind", [WithMethod, WithProperty])
def test_the_methods_of_a_record_run_in_every_call(device, kind, monkeypatch):
    @tt.kernel(autotune_effort="none")
    def total(x, options):
        start = options.start(x.device)
        out = x.new_empty([1])
        for i in hl.grid(1):
            out[i] = start[0] + x[:].sum()
        return out

    x = whole(device, 12)
    for gain in (2.0, -5.0):
        monkeypatch.setitem(globals(), "GAIN", gain)
        assert total(x, kind()).item() == x.sum().item() + gain


@pytest.mark.parametrize("is_tuple", [False, True])
def test_device_code_sees_what_a_records_class_reads_and_holds(device, is_tuple, monkeypatch):
    fields = [("size", int)]
    base = NamedTuple("Base", fields) if is_tuple else dataclasses.make_dataclass("Base", fields)

    class Options(base):
        shift = 1.0

        @property
        def gain(self):
            return self.size * GAIN

    @tt.kernel(autotune_effort="none")
    def affine(x, options):
        out = torch.empty_like(x)
        for span in hl.tile(x.size(0)):
            out[span] = x[span] * options.gain + options.shift
        return out

    x = whole(device, 12, low=1)
    for size, gain, shift in [(2, 2.0, 1.0), (3, 2.0, 1.0), (3, -5.0, 1.0), (3, -5.0, 4.0)]:
        monkeypatch.setitem(globals(), "GAIN", gain)
        Options.shift = shift
        assert_exact(affine(x, Options(size)), x * size * gain + shift)


def test_changed_items_of_other_containers_are_seen(device):
    x = whole(device, 12, low=1)
    gains, shifts = collections.OrderedDict(first=2.0), collections.deque([1.0])
    biases = torch.nn.ParameterList([x.clone()])

    @tt.kernel(autotune_effort="none")
    def affine(x):
        out = torch.empty_like(x)
        for span in hl.tile(x.size(0)):
            out[span] = x[span] * gains["first"] + sum(shifts) + sum(b[span] for b in biases)
        return out

    assert_exact(affine(x), x * 3 + 1)
    gains["first"] = 4.0
    assert_exact(affine(x), x * 5 + 1)
    shifts.append(2.0)
    assert_exact(affine(x), x * 5 + 3)
    biases.append(x * 2)
    for _ in range(2):
        assert_exact(affine(x), x * 7 + 3)


class Gains:
    """Each way to `GAIN`."""

    def method(self):
        return GAIN

    @property
    def computed(self):
        return GAIN

    @functools.cached_property
    def cached(self):
        return GAIN

    @staticmethod
    def static():
        return GAIN

    @classmethod
    def of_class(cls):
        return GAIN

    def __mul__(self, factor):
        return GAIN * factor

    def __len__(self):
        return int(GAIN)

    def __float__(self):
        return GAIN


@dataclasses.dataclass
class Record(Gains):
    size: int = 1


class Pair(Gains, collections.namedtuple("Pair", "size", defaults=[1])):
    pass


class Level(Gains, enum.IntEnum):
    LOW = 1


class Text(Gains, str):
    pass


class Table(Gains, dict):
    pass


@dataclasses.dataclass
class Forwarding:
    size: int = 1

    def __getattr__(self, name):
        if name != "computed":
            raise AttributeError(name)
        return self.size * GAIN


@dataclasses.dataclass
class MadeLater:
    def __post_init__(self):
        self.gain = GAIN


@dataclasses.dataclass
class MadeByFactory:
    gain: float = dataclasses.field(default_factory=lambda: GAIN)


@dataclasses.dataclass(init=False)
class MadeByHand:
    gain: float

    def __init__(self):
        self.gain = GAIN


MAKERS = {
    "dataclass": Record,
    "named tuple": Pair,
    "enum": lambda: Level.LOW,
    "str": Text,
    "dict": Table,
    "object": Gains,
}
READS = {
    "method": lambda each: each.method(),
    "property": lambda each: each.computed,
    "static": lambda each: each.static(),
    "class": lambda each: each.of_class(),
    "getattr": lambda each: getattr(each, "".join(["compu", "ted"])),
}
SPECIAL_READS = {
    "operator": lambda each: each * 1.0,
    "len": lambda each: len(each),
    "float": lambda each: float(each),
    "truth": lambda each: GAIN if each else 0.0,
}
MADE = [MadeLater, MadeByFactory, MadeByHand]
traced_once = pytest.mark.modes("cpu")  # Every backend shares the trace.


def read_on_the_host(x, read, source):
    gain = read(source)
    out = torch.empty_like(x)
    for span in hl.tile(x.size(0)):
        out[span] = x[span] * gain
    return out


def read_on_the_device(x, read, source):
    out = torch.empty_like(x)
    for span in hl.tile(x.size(0)):
        out[span] = x[span] * read(source)
    return out


def check_follows_gain(spec, read, make, monkeypatch):
    kernel, x = tt.kernel(spec), torch.ones(8)
    for gain in (2.0, 5.0):
        monkeypatch.setitem(globals(), "GAIN", gain)
        assert_exact(kernel(x, read, make()), x * gain)


@traced_once
@pytest.mark.parametrize("spec", [read_on_the_host, read_on_the_device])
@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize("way", READS)
def test_what_a_member_reads_is_seen(mode, spec, kind, way, monkeypatch):
    source = MAKERS[kind]()
    check_follows_gain(spec, READS[way], lambda: source, monkeypatch)


@traced_once
@pytest.mark.parametrize("spec", [read_on_the_host, read_on_the_device])
def test_what_a_descriptor_reads_is_seen(mode, spec, monkeypatch):
    check_follows_gain(spec, lambda each: each.cached, Record, monkeypatch)
    check_follows_gain(spec, lambda each: each.computed, Forwarding, monkeypatch)


@traced_once
@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize("way", SPECIAL_READS)
def test_special_methods_run_in_every_call_or_are_refused(mode, kind, way, monkeypatch):
    source = MAKERS[kind]()
    check_follows_gain(read_on_the_host, SPECIAL_READS[way], lambda: source, monkeypatch)
    with pytest.raises(tt.exc.UnsupportedOperation, match="might answer differently"):
        tt.kernel(read_on_the_device)(torch.ones(8), SPECIAL_READS[way], source)


@traced_once
@pytest.mark.parametrize("kind", MADE)
def test_a_constructor_runs_in_every_call_or_is_refused(mode, kind, monkeypatch):
    check_follows_gain(read_on_the_host, lambda kind: kind().gain, lambda: kind, monkeypatch)
    with pytest.raises(tt.exc.UnsupportedOperation, match=f"cannot make a `{kind.__name__}`"):
        tt.kernel(read_on_the_device)(torch.ones(8), lambda kind: kind().gain, kind)


@traced_once
def test_a_view_of_a_dict_is_seen(mode):
    kernel, x, gains = tt.kernel(read_on_the_device), torch.ones(8), {"first": 2.0}
    view = gains.values()
    for gain in (2.0, 5.0):
        gains["first"] = gain
        assert_exact(kernel(x, sum, view), x * gain)


@traced_once
@pytest.mark.parametrize(
    ("read", "source"),
    [
        (sum, np.array([2.0])),
        (sum, iter([2.0])),
        (lambda each: "gain" in each, argparse.Namespace()),
        (lambda each: [each] == [types.SimpleNamespace], types.SimpleNamespace()),
    ],
)
def test_an_object_that_may_change_unseen_is_refused(mode, read, source):
    with pytest.raises(tt.exc.UnsupportedOperation, match="might answer differently"):
        tt.kernel(read_on_the_device)(torch.ones(8), read, source)


@traced_once
def test_an_object_with_special_methods_may_be_passed_around(mode):
    def read(options):
        listed = [each for _, each in enumerate([options]) if isinstance(each, argparse.Namespace)]
        return listed[0].gain if options else 0.0

    options, x = argparse.Namespace(gain=2.0), torch.ones(8)
    assert_exact(tt.kernel(read_on_the_device)(x, read, options), x * 2)


@traced_once
def test_the_scalars_of_numpy_are_constants(mode):
    kernel, x = tt.kernel(read_on_the_device), torch.ones(8)
    for flag in (np.True_, np.False_):
        assert_exact(kernel(x, lambda each: 2.0 if each else 3.0, flag), x * (2 if flag else 3))
