"""The command line."""

import json
import subprocess
import sys

import pytest
import torch

from torch_tile import _C, ops
from torch_tile._backends import disk_cache
from torch_tile._tools.cli import main, workloads
from torch_tile.autotuner._tuner import _EFFORTS
from torch_tile.ops._samples import SAMPLES

KERNEL_FILE = """
import torch
import torch_tile as tt
import torch_tile.language as hl

@tt.kernel
def lookup(table, ids, *, gain=1.0, how="plain"):
    assert (table.dtype, ids.dtype, gain, how) == (torch.float16, torch.int32, -2.5, "fast")
    out = table.new_empty(ids.shape)
    for i in hl.tile(ids.size(0)):
        out[i] = table[ids[i]] * gain
    return out

if __name__ == "__main__":
    raise SystemExit("This file is only to be read.")
"""
META = torch.device("meta")
LOOKUP_ARGUMENTS = ["[50]", "i32[4000]:50", "gain=-2.5", "how=fast", "--dtype", "f16"]


@pytest.fixture
def lookup(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "kernels.py").write_text(KERNEL_FILE)
    return f"{tmp_path / 'kernels.py'}:lookup"


def test_info_tries_each_backend(monkeypatch):
    monkeypatch.setenv("TILE_INTERPRET", "1")
    command = [sys.executable, "-m", "torch_tile", "info"]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    facts = dict(line.split(maxsplit=1) for line in lines)
    assert all(facts[name].startswith("works") for name in ("cpu", "sim:sm_90a", "ref-eager"))
    assert facts["cuda"].startswith("works" if torch.cuda.is_available() else "no: ")
    assert facts["pallas"].startswith("works") or "torch-tile[pallas]" in facts["pallas"]


def test_roofline_takes_a_file_and_operators(lookup, tmp_path, capsys):
    picture = tmp_path / "roofline.svg"
    arguments = [lookup, *LOOKUP_ARGUMENTS, "--ops", "softmax", "--out", str(picture)]
    assert main(["roofline", *arguments]) == 0
    rows = capsys.readouterr().out.splitlines()[3:]
    assert [row.split()[0] for row in rows] == ["lookup", "softmax"]
    assert "lookup [50]" in picture.read_text()


def test_tune_prints_and_saves_the_winner(lookup, tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(_EFFORTS, "quick", _EFFORTS["quick"]._replace(trials=4, seconds=300))
    file = tmp_path / "tuned.json"
    assert main(["tune", lookup, *LOOKUP_ARGUMENTS, "--budget=300", "--save", str(file)]) == 0
    (result,) = json.loads(file.read_text())["results"]
    assert result["kernel"] == "lookup"
    assert f"block_sizes={result['config']['block_sizes']}" in capsys.readouterr().out


@pytest.mark.parametrize("on_gpu", [False, True])
def test_each_operator_has_samples_that_it_takes(on_gpu):
    assert set(SAMPLES) == set(ops.__all__)
    for name, samples in SAMPLES.items():
        args = workloads.arguments_for(getattr(ops, name), samples[on_gpu].split(), "bf16", META)
        assert getattr(ops, name)(*args).is_meta


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name a kernel"),
        (["--ops", "softmax,sofmax"], "no kernel `sofmax`. It has: add, attention"),
        (["nowhere.py:k"], "nowhere.py"),
        (["nowhere:k"], "No module named 'nowhere'"),
        (["softmax", "f33[4]"], "dtype of `f33[4]`"),
        (["softmax", "[4,x"], "neither a tensor"),
        (["softmax", "[4]", "[4]"], "too many positional arguments"),
        (["softmax", "i32[4]"], "x must be float32"),
        (["softmax", "--device", "abacus"], "device abacus"),
        (["softmax", "--out", "roofline.gif"], ".png or .svg"),
    ],
)
def test_a_mistake_gets_one_line(arguments, message, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert main(["roofline", *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_an_option_has_no_short_form(capsys):
    with pytest.raises(SystemExit):
        main(["cache", "--on", "tuning"])
    assert "--on" in capsys.readouterr().err


def test_cache_shows_lists_and_clears(tmp_path, monkeypatch, capsys):
    def words(*arguments):
        assert main(["cache", *arguments]) == 0
        return " ".join(capsys.readouterr().out.split())

    monkeypatch.setenv("TILE_CACHE_DIR", str(tmp_path))
    name = _C.entry_name("kernel", "key", "json")
    for section in (disk_cache.BINARIES, disk_cache.TUNING):
        disk_cache.store().write(section, name, b" " * 1500)
    assert str(tmp_path) in words() and words().endswith("binaries: 1 1.5 kB tuning: 1 1.5 kB")
    assert name in words("list")
    assert words("clear", "--only", "binaries").endswith("binaries: 0 0 B")
    assert words().endswith("tuning: 1 1.5 kB")
    assert words("clear").endswith("tuning: 0 0 B")
