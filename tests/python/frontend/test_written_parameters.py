"""Which parameters a kernel's source shows that it writes to."""

import pytest

from source_testing import define
from torch_tile._frontend.syntax.kernel_source import KernelSource
from torch_tile._frontend.syntax.mutation import mutated_parameters


@pytest.mark.parametrize(
    ("statements", "written"),
    [
        ("x[t].mul_(2).add_(y[t])", "x"),
        ("x[t].copy_(y[t])", "x"),
        ("torch.add(x[t], 1, out=y[t])", "y"),
        ("torch.relu_(y[t])", "y"),
        ("torch.nn.functional.relu(x[t], inplace=True)", "x"),
        ("item = x[0]; item[t] = y[t]", "x"),
        ("x[0][t].add_(y[t])", "x"),
        ("v = x[t]; v.add_(y[t])", ""),
        ("v = x[t].mul_(2)", ""),
        ("v = x[t, :]; v[:, 0] = 1", ""),
        ("v = x[0, :]; v[0] = 1", ""),
        ("torch.nn.functional.relu(x[t], inplace=False)", ""),
    ],
)
def test_only_a_store_writes(statements, written):
    function = define(f"def f(x, y):\n    for t in hl.tile(4):\n        {statements}\n")
    assert mutated_parameters(KernelSource(function)) == set(written)


def test_lists_are_told_apart_in_a_host_loop():
    function = define("""def f(xs, ys):
    for i, (x, y) in enumerate(zip(xs, ys)):
        x, y = x.view(-1), y.view(-1)
        for t in hl.tile(4):
            x[t] = y[t]
""")
    assert mutated_parameters(KernelSource(function)) == {"xs"}


@pytest.mark.parametrize(
    "loop",
    [
        "for i, (x, y) in enumerate(zip(xs, ys))",
        "for x, y in reversed(list(zip(xs, ys)))",
        "for x, y in sorted(zip(xs, ys), key=len)[1:]",
        "for x, y in [(a, b) for a, b in zip(xs, ys) if a.numel()]",
        "for x, y in zip(xs[:1] + [] + xs[1:], ys)",
        "for x, y in {i: pair for i, pair in enumerate(zip(xs, ys))}.values()",
        "work = []; work += zip(xs, ys)\n    for x, y in work",
        "work = []; work.extend([(xs[0], ys[0]), (xs[1], ys[1])])\n    for x, y in work",
        """groups = {}
    for a, b in zip(xs, ys):
        groups.setdefault(a.dtype, []).append((a, b))
    for x, y in [pair for _, group in groups.items() for pair in group]""",
    ],
)
def test_annotated_lists_are_told_apart_however_they_are_arranged(loop):
    function = define(f"""def f(xs: list[torch.Tensor], ys: list[torch.Tensor]):
    {loop}:
        x, y = x.view(-1), y.view(-1)
        for t in hl.tile(4):
            x[t] = y[t]
""")
    assert mutated_parameters(KernelSource(function)) == {"xs"}


def test_foreach_functions_write_to_their_first_list():
    function = define("""def f(xs, ys):
    torch._foreach_add_(xs, ys)
    for t in hl.tile(4):
        pass
""")
    assert mutated_parameters(KernelSource(function)) == {"xs"}
