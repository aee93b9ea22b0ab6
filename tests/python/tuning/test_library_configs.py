"""The command that tunes the library, and the configs that it ships."""

import json
import re
from ast import literal_eval
from pathlib import Path

import pytest
import torch

import torch_tile as tt
from benchmarks import tune
from benchmarks.cases import Cases
from benchmarks.rows import SUITES, Row
from kernel_testing import reread_variables
from op_samples import arguments, each_operator
from op_testing import noise
from torch_tile import ops
from torch_tile._tools.bundle.exporting import _backend_for
from torch_tile._torch.examples import on_device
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


def shipped_results():
    files = sorted(Path(ops.__file__).with_name("tuned").glob("*.json"))
    return [each for file in files for each in json.loads(file.read_text())["results"]]


def argument_like(text):
    if found := re.fullmatch(r"tensor (\w+)(\[.*\])", text):
        return torch.empty(json.loads(found[2]), dtype=getattr(torch, found[1]), device="meta")
    return {"int": -100, "float": 1e-5}[text] if text in ("int", "float") else literal_eval(text)


def exported_config(kernel, args, arch):
    backend = _backend_for(arch)
    return kernel._runner.chooser.choose(tuple(on_device(args, backend.device)), backend).config


@pytest.mark.skipif(torch.cuda.is_available(), reason="an export would take the card's name")
@pytest.mark.parametrize("result", shipped_results(), ids=lambda each: each["kernel"])
def test_a_shipped_config_serves_the_call_that_it_was_tuned_for(result, monkeypatch, tmp_path):
    kernel, args = getattr(ops, result["kernel"]), map(argument_like, result["arguments"].values())
    # A card that is not here goes by its architecture.
    results = [each | {"device": each["arch"]} for each in shipped_results()]
    (tmp_path / "tuned.json").write_text(json.dumps({"torch_tile_results": 1, "results": results}))
    monkeypatch.setattr(kernel.settings, "autotune_results", tmp_path)
    kernel.reset()
    assert exported_config(kernel, tuple(args), result["arch"]) == tt.Config(**result["config"])


def test_a_first_pick_that_won_on_one_card_does_not_replace_anothers():
    ops.matmul.reset()
    a = argument_like("tensor bfloat16[4096, 4096]")
    assert exported_config(ops.matmul, (a, a), "sm_86") == tt.Config()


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


@pytest.mark.parametrize("is_first_pick", [False, True])
def test_a_first_pick_that_wins_is_stored_as_an_empty_config(device, is_first_pick, tmp_path):
    x = noise((512, 1024), device)
    path, first = tmp_path / "tuned.json", ops.swiglu.bind((x, x)).config_spec.default_config()
    tt.autotuner.record(ops.add, (x, x), {"block_sizes": [256]}, path)
    only = first if is_first_pick else {"block_sizes": [3072]}
    tune.tune_calls([(ops.swiglu, (x, x))], set(), path, configs=[only])
    stored = [each["config"] for each in json.loads(path.read_text())["results"]]
    assert stored == [{"block_sizes": [256]}, {} if is_first_pick else only]
