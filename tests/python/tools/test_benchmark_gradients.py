"""The benchmark of derived backward passes."""

import dataclasses

import pytest

from benchmarks import gradients
from benchmarks.gradient_cases import SUBJECTS

ARGUMENTS = ["--device=cpu", "--rounds=1", "--peers=eager"]


@pytest.mark.modes("cpu", "ref")
@pytest.mark.parametrize("name", SUBJECTS)
def test_each_gradient_is_its_peers(device, name, monkeypatch, capsys):
    monkeypatch.setattr(gradients, "SUBJECTS", {name: SUBJECTS[name]})
    assert gradients.main(ARGUMENTS) == 0, capsys.readouterr().out


@pytest.mark.modes("ref")
def test_a_row_that_fails_does_not_stop_the_next(device, monkeypatch, capsys):
    wrong = dataclasses.replace(SUBJECTS["rms_norm"], kernel=SUBJECTS["softmax"].kernel)
    monkeypatch.setattr(gradients, "SUBJECTS", {"wrong": wrong, "softmax": SUBJECTS["softmax"]})
    assert gradients.main(ARGUMENTS) == 1
    assert capsys.readouterr().out.count("MiB at most") == 2
