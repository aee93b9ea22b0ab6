"""What the tests of torch.compile share."""

import pytest
import torch

import torch_tile as tt
import torch_tile.ops
from op_testing import assert_exact
from register_testing import register

each_kind = pytest.mark.parametrize(
    "make", [tt.kernel, lambda fn: register(fn)[1]], ids=["plain", "operator"]
)
each_compiler = pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])


def compiled(function, compiler="aot_eager", **options):
    return torch.compile(function, backend=compiler, fullgraph=True, **options)


def assert_as_eager(function, compiler, *inputs, **options):
    ours, theirs = ([x.clone() for x in inputs] for _ in range(2))
    got = compiled(function, compiler, **options)(*ours)
    assert_exact((got, ours), (function(*theirs), theirs))
