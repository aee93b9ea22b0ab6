"""Spellings that Helion takes, in a kernel and around it."""

import collections
from typing import NamedTuple

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from language_testing import check_each, kernel, numbers


def plus(a, b):
    return a + b


def plus_and_larger(left, right):
    return left[0] + right[0], torch.maximum(left[1], right[1])


class Shift(NamedTuple):
    by: int

    def __call__(self, value):
        return value + self.by


Affine = collections.namedtuple("Affine", "gain shift")


def test_pytorchs_associative_scan(device):
    @kernel(4)
    def running(x):
        sums, backward, highs = (torch.empty_like(x) for _ in range(3))
        for rows in hl.tile(x.size(0)):
            v = x[rows]
            sums[rows] = torch._higher_order_ops.associative_scan(plus, v, dim=1)
            backward[rows], highs[rows] = torch._higher_order_ops.associative_scan(
                plus_and_larger, (v, v), 1, reverse=True, combine_mode="generic"
            )
        return sums, backward, highs

    x = numbers(device, 6, 9)
    want = x.cumsum(1), x.flip(1).cumsum(1).flip(1), x.flip(1).cummax(1).values.flip(1)
    torch.testing.assert_close(running(x), want)


def test_pytorchs_associative_scan_takes_any_structure(device):
    def combine(a, b):
        return {"affine": Affine(a["affine"].gain * b["affine"].gain, _applied(b, a))}

    def _applied(step, earlier):
        return step["affine"].gain * earlier["affine"].shift + step["affine"].shift

    @kernel(4)
    def doubling(x):
        for rows in hl.tile(x.size(0)):
            steps = {"affine": Affine(torch.full_like(x[rows], 2), x[rows])}
            x[rows] = torch._higher_order_ops.associative_scan(combine, steps, 1)["affine"].shift
        return x

    assert doubling(torch.ones(6, 4, device=device)).tolist() == [[1, 3, 7, 15]] * 6


def test_kernels_and_objects_are_functions(device):
    @kernel(4)
    def apply(x, combine, function):
        out = x.new_empty(x.size(0))
        for rows in hl.tile(x.size(0)):
            out[rows] = function(combine(hl.reduce(combine, x[rows], dim=1), 1))
        return out

    x = numbers(device, 6, 9)
    torch.testing.assert_close(apply(x, tt.kernel(plus), Shift(3)), x.sum(1) + 4)


def test_arange_takes_its_step_by_name(device):
    @kernel()
    def evens(out):
        for _ in hl.grid(1):
            out[:] = hl.arange(0, 8, step=2)
        return out

    assert evens(torch.zeros(4, device=device)).tolist() == [0, 2, 4, 6]


def test_properties_of_a_real_tensor(device):
    check_each(lambda x: [x.H, x.mH, x.data, x.real], numbers(device, 3, 5))


def gram(x: "torch.Tensor") -> "torch.Tensor":
    out = x.new_empty([x.size(0), x.size(0)])
    for rows, columns in hl.tile(out.shape):
        out[rows, columns] = x[rows, :] @ x[columns, :].T
    return out


@pytest.mark.modes("cpu", "cuda")
def test_a_kernel_is_the_body_and_the_fake_of_a_custom_op(device):
    operator = torch.library.custom_op("test_tile::gram", tt.kernel(gram), mutates_args=())
    operator.register_fake(tt.kernel(gram))
    x = numbers(device, 6, 9)
    torch.library.opcheck(operator, (x,))
    assert torch.equal(operator(x), x @ x.T)


@pytest.mark.parametrize(
    ("word", "ours"), [("default", "tf32"), ("high", "tf32x3"), ("highest", "ieee")]
)
def test_other_spellings_of_a_dots_precision(monkeypatch, word, ours):
    def code(**settings):
        bound = tt.kernel(gram, **settings).bind((torch.empty(64, 64, device="meta"),))
        return bound.to_code(backend="cuda", arch="sm_86")

    monkeypatch.setenv("TRITON_F32_DEFAULT", ours)
    assert code(dot_precision=word) == code(dot_precision=ours) == code()
    monkeypatch.setenv("TILE_DOT_PRECISION", "tf32x3")
    assert tt.Settings().dot_precision == "tf32x3"


def test_the_default_config_holds_the_kernels_tunables():
    @tt.kernel
    def scale(x):
        factor = hl.register_tunable("factor", tt.autotuner.IntegerFragment(1, 9, 5))
        for tile in hl.tile(x.shape):
            x[tile] = x[tile] * factor

    assert scale.bind((torch.ones(6),)).config_spec.default_config()["factor"] == 5
