"""What a user sees when a kernel goes wrong, and the tools for finding out why."""

import bdb
import dataclasses
import functools
import gc
import inspect
import os
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from torch_tile import exc
from torch_tile._frontend.device import torch_ops

SHIFT = 3


def add(x, y):
    out = torch.empty_like(x)
    for rows, cols in hl.tile(x.size()):
        out[rows, cols] = torch.add(x[rows, cols], y[rows, cols])
    return out


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(i for i, line in enumerate(lines) if text in line)


# ---- Printing ----


@pytest.mark.parametrize(("backend", "word"), [("cpu", "define "), ("cuda", "__global__")])
def test_to_code_prints_the_ir_after_each_pass(capsys, backend, word):
    bound = tt.kernel(add, print_ir=True).bind([torch.ones(4, 4)] * 2)
    assert word in bound.to_code(backend=backend)
    text = capsys.readouterr().err
    assert text.startswith("// After trace\nprogram @add") and text.count("// After ") > 2


def test_the_traced_ir_has_whole_ops_and_the_compiled_ir_has_none(capsys):
    @tt.kernel(print_ir=True)
    def whole(x):
        out = x.new_empty(x.size(0), 2)
        for t in hl.tile(x.size(0)):
            row = x[t, :].relu().clamp(min=1).maximum(torch.nn.functional.relu6(x[t, :]))
            out[t, :] = row.cumsum(1).topk(2).values
        return out

    whole.bind([torch.ones(4, 8)]).to_code(backend="cpu")
    traced, later = capsys.readouterr().err.split("// After check_accesses")
    for word in ('"relu"', '"clamp_min"', '"hardtanh"', "= associative_scan ", "= sort "):
        assert word in traced and word not in later
    assert "%row = max " in traced and " = for " not in traced


def test_a_call_prints_when_it_compiles(capsys):
    kernel = tt.kernel(add, backend="cpu", print_ir=True, print_output_code=True)
    kernel(torch.ones(4, 4), torch.ones(4, 4))
    text = capsys.readouterr().err
    assert text.count("// After ") > 2 and "define " in text
    kernel(torch.ones(4, 4), torch.ones(4, 4))
    assert capsys.readouterr().err == ""


class Tables(NamedTuple):
    values: torch.Tensor
    order: torch.Tensor


@dataclasses.dataclass
class Factor:
    half: int

    def __post_init__(self):
        self.whole = 2 * self.half


BOUNDS = tt.autotuner.IntegerFragment(1, 8)  # A frozen dataclass.


def shifted(value, by=SHIFT):
    return value + by * SHIFT + BOUNDS.low


def test_a_repro_runs_alone_and_logs_what_it_compiles(capsys, tmp_path):
    def scaling(gain):
        return lambda value: shifted(value) * gain.whole

    gain, last = 10, scaling(Factor(1))

    @tt.kernel(config=tt.Config(block_sizes=[2]), backend="cpu", print_repro=True)
    def gather(tables: Tables, change, *, floor: hl.constexpr = float("-inf")):
        out = torch.empty_like(tables.order)
        for i in hl.tile(out.size(0)):
            out[i] = torch.clamp(last(change(tables.values[tables.order[i]])), min=floor) + gain
        return out

    storage = torch.arange(12, dtype=torch.int32)
    want = gather(Tables(storage[1::2], storage[2:5]), scaling(Factor(5)))
    script = tmp_path / "repro.py"
    script.write_text(capsys.readouterr().err)
    assert __name__ not in script.read_text()
    variables = os.environ | {"TILE_LOGS": "1"}
    ran = subprocess.run([sys.executable, script], env=variables, capture_output=True, text=True)
    assert ran.stdout == f"{want}\n", ran.stderr
    assert "compiling gather for cpu with Config(block_sizes=[2]" in ran.stderr


def test_dtype_asserts_catch_a_wrong_rule(monkeypatch):
    monkeypatch.setitem(torch_ops.RULES, "add", lambda emit, a, b: emit.cast(a, torch.float64))
    x = torch.ones(2, 2)
    tt.kernel(add, backend="cpu", dtype_asserts=False)(x, x)
    with pytest.raises(exc.InternalError, match="float64 here, but torch.float32 in") as caught:
        tt.kernel(add, backend="cpu", dtype_asserts=True)(x, x)
    assert str(caught.value).startswith("This is a bug in torch-tile")
    assert "TILE_PRINT_REPRO" in str(caught.value)
    assert caught.value.line == line_of(add, "torch.add")


def test_an_accident_in_the_compiler_says_that_it_is_a_bug(monkeypatch):
    monkeypatch.setitem(torch_ops.RULES, "add", lambda emit, a, b: undefined)  # noqa: F821
    with pytest.raises(exc.InternalError, match="bug in torch-tile.*NameError"):
        tt.kernel(add, backend="cpu")(torch.ones(2, 2), torch.ones(2, 2))


# ---- Ref-eager as a debugger ----


def debugged(x, action):
    for span in hl.tile(x.size(0), block_size=2):
        value = x[span] * 2
        if action == "print":
            print(span.begin, value)
        if action == "break":
            breakpoint()
        x[span] = 1 // len(action)


debugged_eagerly = tt.kernel(debugged, ref_mode=tt.RefMode.EAGER)


def test_print_runs_on_the_users_line_once_for_each_tile(monkeypatch):
    class Output(list):
        def write(self, text):
            frame = sys._getframe(1)
            self.append((text, frame.f_code.co_filename, frame.f_lineno))

    monkeypatch.setattr(sys, "stdout", output := Output())
    debugged_eagerly(torch.arange(4.0), "print")
    assert "".join(text for text, *_ in output) == "0 tensor([0., 2.])\n2 tensor([4., 6.])\n"
    assert {tuple(place) for _, *place in output} == {(__file__, line_of(debugged, "print("))}


def test_a_breakpoint_stops_in_the_users_frame(monkeypatch):
    class Debugger(bdb.Bdb):
        def user_line(self, frame):
            total = eval("float(value.sum())", frame.f_globals, frame.f_locals)
            stops.append((frame.f_code.co_filename, frame.f_lineno, total))
            self.set_continue()

    stops, line = [], line_of(debugged, "breakpoint()")
    monkeypatch.setattr(sys, "breakpointhook", lambda: Debugger().set_trace(sys._getframe(1)))
    gc.collect()  # The debugger would stop in a finalizer.
    debugged_eagerly(torch.arange(4.0), "break")
    # Before Python 3.13, a debugger stops on the next line.
    assert [(file, at - line in (0, 1), total) for file, at, total in stops] == [
        (__file__, True, 2.0),
        (__file__, True, 10.0),
    ]


def test_a_traceback_ends_on_the_users_line():
    with pytest.raises(ZeroDivisionError) as caught:
        debugged_eagerly(torch.arange(4.0), "")
    last = traceback.extract_tb(caught.tb)[-1]
    assert (last.filename, last.name, last.lineno) == (
        __file__,
        "debugged",
        line_of(debugged, "//"),
    )


# ---- Mistakes ----


def test_mixed_devices_name_the_tensor(device):
    x = torch.ones(2, 2, device=device)
    other = "cpu" if device == "cuda" else "meta"
    with pytest.raises(exc.DeviceMismatch, match=f"`y` is on {other}.*Move it") as caught:
        tt.kernel(add)(x, x.to(other))
    assert caught.value.file == __file__


def test_a_wrong_rank_names_both_ranks(device):
    with pytest.raises(exc.RankMismatch, match="1.*2|2.*1") as caught:
        tt.kernel(add)(torch.ones(2, 2, device=device), torch.ones(2, device=device))
    assert caught.value.line == line_of(add, "torch.add")


MALFORMED = {
    "block_sizes": [[0, 4], [-8, 4], [2**31, 4], [2**70], [4.0, 4], ["4"], [True], [None], {}],
    "reduction_loops": [[0], [-1], ["all"]],
    "loop_orders": [[[0, 0]], [[1, 2]], [[-1, 0]], "01", [[0.0, 1.0]]],
    "l2_groupings": [[0], [2**40]],
    "num_warps": [0, -4, 2**31, 4.0, "4", [4]],
    "num_stages": [0, -1, 2**63, True],
    "pid_type": ["fast", 1, ["flat"]],
    "range_unroll_factors": [[-1], [1.5], 2],
}


@pytest.mark.parametrize("key", MALFORMED)
def test_a_malformed_config_names_its_key_and_value(key):
    wanted = "unroll counts" if "unroll" in key else ""
    for value in MALFORMED[key]:
        with pytest.raises(exc.InvalidConfig, match=f"`{key}` must be .*{wanted}.*; got "):
            tt.Config(**{key: value})


def product(a, b):
    out = a.new_empty([a.size(0), b.size(1)], dtype=torch.float32)
    for rows, cols in hl.tile(out.size()):
        total = hl.zeros([rows, cols], dtype=torch.float32)
        for inner in hl.tile(a.size(1)):
            total = hl.dot(a[rows, inner], b[inner, cols], acc=total)
        out[rows, cols] = total
    return out


MOST = 2**31 - 1
EXTREME = [
    {"block_sizes": [MOST, MOST, MOST]},
    {"block_sizes": [2**30, 2**30, 2**30]},
    {"block_sizes": [2**30, 1, 1]},
    {"block_sizes": [1, 1, 2**20]},
    {"block_sizes": [4, 4, 4, 4]},
    {"block_sizes": [1, 1, 1], "num_warps": MOST, "num_stages": MOST, "lag": True},
    {"block_sizes": [64, 64, 64], "num_warps": 1, "num_stages": MOST, "l2_groupings": [MOST]},
    {"block_sizes": [3, 5, 7], "l2_groupings": [2**30], "pid_type": "persistent_blocked"},
    {"loop_orders": [[2, 0, 1]], "reduction_loops": [MOST, 1], "num_warps": 3},
]


@pytest.mark.matrix
@pytest.mark.modes("cpu", "sim", "cuda")
@pytest.mark.parametrize("config", EXTREME, ids=lambda config: str(EXTREME.index(config)))
def test_an_extreme_config_is_right_or_refused(device, config):
    a = (torch.arange(9 * 24, device=device).view(9, 24) % 5).half()
    b = (torch.arange(24 * 16, device=device).view(24, 16) % 7).half()
    try:
        got = tt.kernel(product, config=config)(a, b)
    except exc.InvalidConfig as error:
        assert error.file == __file__ and "block" in str(error)
    else:
        assert torch.equal(got, a.float() @ b.float())


@pytest.mark.modes("cpu")
def test_the_memory_of_huge_tiles_is_given_back(device):
    def mapped_bytes():
        return int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")

    a, before = torch.ones(4, 4).half(), mapped_bytes()
    assert tt.kernel(product, config={"block_sizes": [2**28, 1, 1]})(a, a).eq(4).all()
    assert mapped_bytes() - before < 2**30


def bounded(x, low: hl.constexpr, count):
    block = hl.register_block_size(low, 64)
    for i in hl.tile(x.size(0), block_size=block):
        x[i] = count


@pytest.mark.modes("cpu")
def test_numbers_that_make_no_sense_are_named(device):
    kernel, x = tt.kernel(bounded), torch.ones(4)
    kernel(x, 2, 1)
    for low, count, cause in [("2", 1, "takes ints"), (2**70, 1, "at most"), (2, 2**70, "64 bits")]:
        with pytest.raises(exc.InvalidAPIUsage, match=cause):
            kernel(x, low, count)


def unrolled(x, size: hl.constexpr, end: hl.constexpr, step: hl.constexpr):
    for i in hl.tile(x.size(0), block_size=size):
        for _ in hl.static_range(0, end, step):
            x[i] = x[i] + 1


@pytest.mark.modes("cpu", "ref")
def test_an_invalid_unroll_count_or_block_size_has_its_own_message(device):
    for numbers, cause, text in [
        ((2, 10**30, 1), "at most 4096 times.*Use range", "static_range"),
        ((2, 4, 0), "how often to unroll", "static_range"),
        ((2, 4.0, 1), "how often to unroll", "static_range"),
        ((2.5, 4, 1), "block size must be an int", "hl.tile"),
        ((2**70, 4, 1), "block size must be an int", "hl.tile"),
        ((0, 4, 1), "positive", "hl.tile"),
    ]:
        with pytest.raises(exc.InvalidAPIUsage, match=cause) as caught:
            tt.kernel(unrolled)(torch.ones(4), *numbers)
        assert caught.value.line == line_of(unrolled, text)


def endless(value):
    return endless(value) + 1


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def recursive(x, depth, where: hl.constexpr):
    if where == "host":
        endless(1)
    for i in hl.tile(x.size(0)):
        x[i] = endless(x[i]) if where == "device" else 1.0


@pytest.mark.modes("cpu")
def test_deep_recursion_is_an_error(device):
    kernel, x = tt.kernel(recursive), torch.ones(4)
    with pytest.raises(exc.NotAllowedInHelperFunction, match="recursion must end"):
        kernel(x, 0, "device")
    with pytest.raises(RecursionError):
        kernel(x, 0, "host")
    cycle = []
    cycle.append(cycle)
    for deep in (nested(5000), cycle):
        kernel(x, deep, "nowhere")
    assert x.tolist() == [1] * 4


@pytest.mark.modes("cpu")
def test_a_long_chain_of_host_arithmetic_compiles(device):
    @tt.kernel
    def chain(x, number):
        for _ in range(1000):
            number = (number * 3 + 1) % 1009
        for i in hl.tile(x.size(0)):
            x[i] = number
        return x

    for number in (3, 4):
        want = functools.reduce(lambda n, _: (n * 3 + 1) % 1009, range(1000), number)
        assert chain(torch.ones(2), number).tolist() == [want] * 2


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_a_long_chain_of_operations_needs_no_large_stack(backend):
    @tt.kernel
    def chain(x):
        for i in hl.tile(x.size(0)):
            value = x[i]
            for _ in hl.static_range(2000):
                value = value * value + 1
            x[i] = value

    usual = threading.stack_size(256 * 1024)
    try:
        with ThreadPoolExecutor(1) as pool:
            code = pool.submit(chain.bind([torch.ones(100)]).to_code, backend=backend).result()
    finally:
        threading.stack_size(usual)
    assert code.count("\n") > 4000
