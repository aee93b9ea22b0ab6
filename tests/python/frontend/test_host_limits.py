"""Host code that would compute for ever is refused at its line."""

import pytest
import torch

import torch_tile as tt
from source_testing import define
from torch_tile import exc

KERNEL = """
import math

def grown(n):
    return 10 ** n

def fill(x):
    {first}
    v = {start}
    for _ in range({trips}):
        {step}
    for t in hl.tile(x.size(0)):
        x[t] = 1 if v else 0
    return x
"""
STEPS = [
    ("1", "v = 10**10**9"),
    ("10", "v **= 10**9"),
    ("1", "v = pow(10, 10**9)"),
    ("1", "v = 1 << 10**11"),
    ("1", "v = math.factorial(10**9)"),
    ("1", "v = [k**10**9 for k in range(5)]"),
    ("3", "v = v * v"),
    ("[1]", "v = v * 10**10"),
    ("[1]", "v = v + v"),
    ("[1]", "v += v"),
    ("[[1]]", "v[0] += v[0]"),
    ("[1]", "v.extend(v)"),
    ("(1,)", "v = (*v, *v)"),
    ("'a'", "v *= 2"),
    ("'a'", "v = f'{v}{v}'"),
    ("'a'", "v = '%s%s' % (v, v)"),
    ("'a'", "v = ''.join([v, v])"),
    ("'a'", "v = v.replace('a', 'aa')"),
]


def kernel_with(start, step, trips, first="pass"):
    return tt.kernel(define(KERNEL.format(first=first, start=start, trips=trips, step=step)))


@pytest.mark.modes("cpu", "ref")
@pytest.mark.parametrize(("start", "step"), STEPS, ids=[step for _, step in STEPS])
def test_a_value_without_bounds_is_refused(device, start, step):
    x = torch.zeros(2, device=device)
    with pytest.raises(exc.LimitExceeded, match="bits or items") as caught:
        kernel_with(start, step, 100)(x)
    assert step in str(caught.value)
    if "10**" not in step:
        assert kernel_with(start, step, 3)(x).tolist() == [1, 1]


@pytest.mark.parametrize("step", ["v = grown(10**9)", "v = [v, v]"])
def test_also_in_a_helper_and_in_nested_lists(step):
    with pytest.raises(exc.LimitExceeded):
        kernel_with("[1]", step, 100)(torch.zeros(2))


@pytest.mark.filterwarnings("ignore::torch_tile.exc.TensorOperationInWrapper")
@pytest.mark.parametrize("place", ["cpu", "meta"])
def test_also_where_host_code_runs_in_python(place):
    with pytest.raises(exc.LimitExceeded):
        kernel_with("[1]", "v += v", 100, first="id(x)")(torch.zeros(2, device=place))
