"""The benchmarks' own checks."""

import dataclasses

import pytest
import torch

from benchmarks import __main__ as runner
from benchmarks import training_step
from benchmarks.checking import check as check_rows
from benchmarks.rows import SUITES
from examples import decoder_layer
from op_testing import each, noise

ROW_KINDS = {
    row.make.__name__ + " backward" * row.backward: row
    for suite in SUITES.values()
    for row in suite
}


@pytest.mark.modes("cpu")
@pytest.mark.parametrize("kind", ROW_KINDS)
def test_each_benchmark_compares_like_with_like(device, kind):
    row = ROW_KINDS[kind]
    case = dataclasses.replace(row, sizes=tuple(min(size, 32) for size in row.sizes)).case(device)
    check_rows(row.call(case, case.ours)(), row.call(case, case.reference or case.eager)())


@pytest.mark.modes("cpu", "cuda")
def test_the_training_step_agrees_with_eager(device):
    steps = training_step.make_steps(decoder_layer.TINY, device, torch.float32)
    got = steps["torch-tile"]()
    assert len(got) == 11
    check_rows(got, steps["eager"]())


@pytest.mark.modes("cpu", "cuda")
def test_peak_memory_is_the_most_held_at_once(device):
    def step():
        held = torch.empty(1 << 20, dtype=torch.int8, device=device)
        for _ in range(3):
            torch.empty(1 << 19, dtype=torch.int8, device=device)

    assert training_step.peak_bytes(step, device) == 3 << 19


@each("value", 100.0, float("nan"))
def test_the_benchmark_reports_one_wrong_element(value, capsys):
    want = noise((512, 512), "cpu", torch.bfloat16)
    got = want.clone()
    got[300, 7] = value
    assert not runner.report("some row", lambda: check_rows([got], [want]), verbose=False)
    assert "FAILED: WrongResultError" in capsys.readouterr().out
