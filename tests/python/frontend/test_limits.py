"""Past each limit the refusal is clear, under a cap on memory and time. Below it, all works."""

import os
import resource
from unittest import mock

import pytest
import torch
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl
from cache_testing import Child, cap_memory
from source_testing import define, updating
from torch_tile import exc
from torch_tile._backends.source import SOURCE_BACKENDS
from torch_tile._base import limits
from torch_tile._frontend.syntax import mutation
from torch_tile._frontend.syntax.kernel_source import KernelSource
from torch_tile._torch.register import _operators

MOST_OPERATORS = 1024


def capped(work, seconds=30):
    """In a process that dies after this much processor time, and that gets 1 GiB."""

    def run():
        cap_memory(2**30)
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
        return work()

    return Child(run).result()


def refusal(work):
    def run():
        with pytest.raises(exc.Base) as caught:
            work()
        return f"{type(caught.value).__name__}: {caught.value}"

    return capped(run)


def chain_of_elifs(count):
    return [f"{'el' * bool(j)}if n == {j}:\n    v = v + {j}" for j in range(count)]


def nested_loops(count):
    return [*(" " * j + f"for j{j} in range(n):" for j in range(count)), " " * count + "v = v + 1"]


def sum_of(count):
    return "v = " + " + ".join(["v"] * count)


FORKS = "def forks(v, k):\n    return forks(v, k - 1) + forks(v, k - 1) if k else v"
TOO_MUCH = {
    "one loop": (["for _ in hl.static_range(10**12): v += 1"], "at most 4096 times", "10**12"),
    "comprehension": (["v = sum([v for _ in range(10**12)])"], "at most 4096 items", "10**12"),
    "endless iterator": (["for _ in endless: v += 1"], "might answer differently", "endless"),
    "nested loops": (
        ["for _ in hl.static_range(4096):", "    for _ in hl.static_range(4096): v = v + 1"],
        "more than 250000 statements",
        "v = v + 1",
    ),
    "inlining": (["v = forks(v, 30)"], "more than 250000 statements", "forks(v, k - 1)"),
    "recursion": (["v = forks(v, 40)"], "more than 32 deep", "forks(v, k - 1)"),
    "sum": ([sum_of(700)], "more than 200 deep", "v + v"),
    "branches": (chain_of_elifs(110), "more than 100 deep", "elif n == 100"),
    "rank": (["v = v + hl.zeros([1] * 65).sum()"], "at most 64 dimensions", "hl.zeros"),
    "tile": (["v = v + (hl.zeros([2**16] * 3) + n).sum()"], "2^31 elements or more", "hl.zeros"),
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_too_much_is_refused_at_its_line(name):
    lines, cause, line = TOO_MUCH[name]
    function = updating(lines, f"endless = iter(int, 1)\n{FORKS}")
    message = refusal(lambda: tt.kernel(function)(torch.ones(8), 3))
    assert cause in message and line in message.splitlines()[-1]
    assert not message.startswith("InternalError")


@pytest.mark.modes("cpu", "sim", "ref", "cuda")
@pytest.mark.parametrize(
    "lines, expected",
    [
        ([sum_of(190)], 190),
        (chain_of_elifs(limits.MOST_OPEN_REGIONS), 2),
        (nested_loops(18), 2),
        (["v = down(v, 31)"], 32),
    ],
    ids=["sum", "branches", "loops", "calls"],
)
def test_deep_code_below_the_limits_runs(device, lines, expected):
    function = updating(lines, "def down(v, k):\n    return down(v, k - 1) + 1 if k else v")
    assert tt.kernel(function)(torch.ones(8, device=device), 1).tolist() == [expected] * 8


@pytest.mark.parametrize("backend", SOURCE_BACKENDS)
def test_a_backend_that_prints_python_nests_less(backend):
    def code_of(lines):
        return tt.kernel(updating(lines)).bind([torch.ones(8), 1]).to_code(backend=backend)

    for make, most, line in [(nested_loops, 10, "for j10 in"), (chain_of_elifs, 32, "n == 32")]:
        compile(code_of(make(most)), "printed", "exec")
        with pytest.raises(exc.BackendUnsupported, match=f"(?s)nests at most.*{line}"):
            code_of(make(most + 1))


def test_the_search_for_writes_does_not_double_with_each_loop(monkeypatch):
    visit = mock.create_autospec(mutation._Walk._children, side_effect=mutation._Walk._children)
    monkeypatch.setattr(mutation._Walk, "_children", visit)
    assert list(mutation.mutated_parameters(KernelSource(updating(nested_loops(18))))) == ["x"]
    assert 0 < visit.call_count < 5000


def test_a_recurrence_in_an_index_does_not_double_with_each_step():
    lines = ["a = b = hl.full([i], 1, dtype=torch.int32)"]
    lines += ["for _ in hl.static_range(60): a, b = b, a + b", "v = v + x[i.index + (b - b)]"]
    assert capped(lambda: tt.kernel(updating(lines))(torch.ones(2), 1).tolist()) == [2] * 2


def test_the_longest_unrolled_loop_runs():
    function = updating([f"for _ in hl.static_range({limits.MOST_UNROLLED}): v = v + n"])
    assert capped(lambda: tt.kernel(function)(torch.zeros(2), 1).tolist()) == [4096] * 2


def test_host_code_and_helpers_have_the_same_limit_of_depth():
    helper = updating(["v = deep(v)"], f"def deep(v):\n    {sum_of(700)}\n    return v")
    host = define(f"def f(x, v):\n {sum_of(700)}\n for i in hl.tile(8):\n  x[i] = v")
    for function in (helper, host):
        with pytest.raises(exc.LimitExceeded, match="more than 200 deep") as caught:
            tt.kernel(function)(torch.ones(8), 1)
        assert caught.value.line == 2


def add_one(x: Tensor) -> Tensor:
    for i in hl.tile(x.shape):
        x[i] = x[i] + 1
    return x


@pytest.mark.modes("cpu", "sim", "cuda")
def test_the_highest_rank_runs_and_the_next_is_refused(device):
    x = torch.zeros([2] * 8 + [1] * (limits.MOST_DIMENSIONS - 8), device=device)
    assert tt.kernel(add_one)(x).flatten().eq(1).all()
    with pytest.raises(exc.LimitExceeded, match="at most 64 dimensions, but this one has 65"):
        tt.kernel(add_one)(x[None])


@pytest.mark.parametrize(
    "backend, sizes, cause",
    [
        ("cpu", [2**30, 2**30], "2^31 elements or more"),
        ("cpu", [2**15, 2**15 + 16], "the limit is 4 GiB"),
        ("cuda", [2**12, 2**12], "too large for 1024 threads"),
    ],
)
def test_a_huge_tile_is_refused(backend, sizes, cause):
    def centred(x):
        for i, j in hl.tile(x.shape):
            v = x[i, j].double().exp()
            x[i, j] = v / v.sum()

    kernel, x = tt.kernel(centred, config={"block_sizes": sizes}), torch.ones(8, 8)
    message = refusal(
        lambda: kernel(x) if backend == "cpu" else kernel.bind([x]).to_code(backend=backend)
    )
    assert message.startswith("InvalidConfig") and cause in message and __file__ in message


def test_one_operator_too_many_is_refused_and_leaves_nothing_behind():
    def work():
        kernel = tt.kernel(add_one)
        with pytest.raises(exc.InvalidAPIUsage, match="at most 1024 operators, so many::op_"):
            for number in range(MOST_OPERATORS + 1):
                tt.register_op(kernel, f"op_{number}", namespace="many")
        assert not hasattr(torch.ops.many, f"op_{number}")
        tt.register_op(kernel, "op_0", namespace="many")  # A replacement takes no more room.
        last = getattr(torch.ops.many, f"op_{number - 1}")
        return len(_operators), [op(torch.ones(1)).item() for op in (torch.ops.many.op_0, last)]

    assert capped(work, 90) == [MOST_OPERATORS, [2, 2]]


def load_results(path):
    kernel = tt.kernel(add_one, autotune_results=path)
    kernel(torch.ones(4))


@pytest.mark.parametrize(
    "load, cause",
    [(tt.Config.load, "16 MiB"), (load_results, "16 MiB"), (tt.load, "1 GiB")],
    ids=["config", "results", "bundle"],
)
def test_a_huge_file_is_refused_unread(tmp_path, load, cause):
    (path := tmp_path / "huge.json").touch()
    os.truncate(path, 2**36)
    message = refusal(lambda: load(path))
    assert str(path) in message and f"larger than the limit of {cause}" in message


@pytest.mark.parametrize(
    "text, cause",
    [
        ("[" * 2**22, "cannot be read"),
        ('{"num_warps": ' + "9" * 2**22 + "}", "cannot be read"),
        ("{" + '"num_warps": [],\n' * 2**18 + '"lag": 1}', "`num_warps` twice"),
    ],
    ids=["deep", "long number", "repeats"],
)
def test_an_odd_file_below_the_limit_is_refused_quickly(tmp_path, text, cause):
    (path := tmp_path / "config.json").write_text(text)
    assert cause in refusal(lambda: tt.Config.load(path))
