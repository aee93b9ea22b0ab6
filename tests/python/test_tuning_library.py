"""The command that tunes the library, and the configs that it ships."""

import json
from pathlib import Path

import pytest
import torch

from benchmarks import tune
from benchmarks.cases import Cases
from benchmarks.rows import SUITES, Row
from op_samples import arguments, each_operator
from op_testing import noise
from torch_tile import ops
from torch_tile._testing import reread_variables
from tuning_testing import config_of, searches  # noqa: F401

pytestmark = pytest.mark.modes("cpu", "cuda")


@each_operator
def test_an_operator_reads_the_shipped_file_and_never_searches(device, name, monkeypatch, searches):
    monkeypatch.setenv("TILE_AUTOTUNE_EFFORT", "full")
    reread_variables()
    kernel = getattr(ops, name)
    folder = Path(ops.__file__).with_name(tune.shipped_file(device).parent.name)
    assert kernel.settings.autotune_results == folder
    kernel.reset()
    kernel(*arguments(name, device, 8, 200))
    assert not searches


def test_a_row_that_fails_does_not_stop_the_others(device, monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(SUITES, device, [Row(Cases.add, (64,)), Row(Cases.swiglu, (8, 8))])
    options = ["--device", device, "--seconds=0", "--output", str(tmp_path / "tuned.json")]
    assert tune.main(["add", "swiglu", *options]) == 1
    assert capsys.readouterr().out.count("FAILED: AutotuneError") == 2


def test_tuning_writes_configs_that_nearby_sizes_take(device, monkeypatch, tmp_path):
    path = tmp_path / "tuned.json"
    rows = [Row(Cases.swiglu, (512, 1024)), Row(Cases.swiglu, (512, 1024), backward=True)]
    monkeypatch.setitem(SUITES, device, rows)
    assert tune.main(["swiglu", "--device", device, "--output", str(path)]) == 0
    document = json.loads(path.read_text())
    assert [each["kernel"] for each in document["results"]] == ["_swiglu_backward", "swiglu"]
    assert all(each["seconds"] > 0 for each in document["results"])

    # A size that no search would try shows where the config came from.
    document["results"][1]["config"] = {"block_sizes": [3072]}
    path.write_text(json.dumps(document))
    monkeypatch.setattr(ops.swiglu.settings, "autotune_results", path)
    x = noise((700, 1024), device, torch.bfloat16 if device == "cuda" else torch.float32)
    assert config_of(ops.swiglu, x, x).block_sizes == [3072]
