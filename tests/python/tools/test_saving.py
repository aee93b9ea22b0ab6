"""Saving a config, a tuning result or a bundle loses nothing."""

import json
import os
import resource
import signal
import stat

import pytest
import torch

import torch_tile as tt
import torch_tile.ops
from cache_testing import Child
from source_testing import define
from torch_tile import exc
from torch_tile._base import json_files
from torch_tile.autotuner import _results
from tuning_testing import config_of, double, searches, sizes  # noqa: F401

DOUBLE = tt.kernel(double)


def record(path, size=8, block=16, kernel=DOUBLE):
    tt.autotuner.record(kernel, (torch.empty(size),), sizes(block)[0], path)


def entries(path):
    return json.loads(path.read_text())["results"]


def export(path, size):
    tt.export(path, {torch.ops.tile.softmax: [(torch.empty(2, size),)]}, targets=["cpu"])


@pytest.fixture(params=["config", "results", "bundle"])
def save(request):
    return {
        "config": lambda path, size: sizes(size)[0].save(path),
        "results": record,
        "bundle": export,
    }[request.param]


def link_to(real, kind):
    link = real.parent.with_name("project") / real.name
    if kind == "folder":
        link.parent.symlink_to(real.parent)
    else:
        link.parent.mkdir()
        (link.symlink_to if kind == "symbolic" else link.hardlink_to)(real)
    return link


@pytest.mark.parametrize("kind", ["symbolic", "hard", "folder"])
def test_writers_that_reach_one_file_through_a_link_lose_nothing(tmp_path, kind):
    record(real := tmp_path / "shared" / "tuned.json", 1)
    link = link_to(real, kind)

    def write(path, first):
        for size in range(first, first + 20):
            record(path, size)
            assert _results.read_files([path])

    for child in [Child(lambda: write(real, 100)), Child(lambda: write(link, 200))]:
        child.result()
    assert len(entries(real)) == 41
    assert link.samefile(real) and os.listdir(real.parent) == ["tuned.json"]


@pytest.mark.parametrize("kind", ["symbolic", "hard"])
def test_saving_keeps_links_and_the_mode(tmp_path, save, kind):
    (real := tmp_path / "shared" / "file").parent.mkdir()
    save(real, 4096)
    real.chmod(0o640)
    before, link = real.read_bytes(), link_to(real, kind)
    save(link, 8)
    assert link.samefile(real) and stat.S_IMODE(real.stat().st_mode) == 0o640
    save(plain := tmp_path / "plain", 4096)
    save(plain, 8)
    assert before != real.read_bytes() == plain.read_bytes()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs another user")
def test_saving_keeps_the_owner(tmp_path):
    record(path := tmp_path / "tuned.json")
    os.chown(path, 1234, 5678)
    record(path, 9)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


def test_saving_writes_into_a_pipe(tmp_path, save):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(OSError, match="pipe"):  # It has no reader.
        save(pipe, 8)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        save(pipe, 8)
        save(tmp_path / "file", 8)
        assert reader.read() == (tmp_path / "file").read_bytes()
    assert pipe.is_fifo()


@pytest.mark.parametrize("is_linked", [False, True])
def test_a_write_that_fails_leaves_the_file(tmp_path, is_linked):
    record(path := tmp_path / "shared" / "tuned.json")
    before = path.read_bytes()
    if is_linked:
        link_to(path, "hard")

    def write():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 10,) * 2)
        with pytest.raises(OSError, match="tuned.json"):
            record(path, 9)

    Child(write).result()
    assert path.read_bytes() == before and os.listdir(path.parent) == ["tuned.json"]


def test_a_new_result_keeps_the_users_fields(tmp_path):
    (path := tmp_path / "tuned.json").touch()
    record(path)
    document = json.loads(path.read_text()) | {"team": "é\ud800"}
    document["results"][0] |= {"owner": "inference", "seconds": 1.0}
    document["results"][0]["config"]["_why"] = "it fits"
    path.write_text(json.dumps(document))
    record(path, block=32)
    (entry,) = entries(path)
    assert (entry["owner"], entry.get("seconds")) == ("inference", None)
    assert entry["config"] == {"_why": "it fits", "block_sizes": [32]}
    assert '"team": "é\\ud800"' in path.read_text(encoding="utf-8")


def test_a_new_config_keeps_the_notes_of_the_old(tmp_path):
    (path := tmp_path / "config.json").write_text('{"_why": "it fits", "num_warps": 2}')
    sizes(8)[0].save(path)
    assert tt.Config.load(path) == tt.Config(_why="it fits", block_sizes=[8])


@pytest.mark.parametrize(
    "fields",
    [{"table": {1: 2}}, {"torch_tile_config": 2}, {"text": "x" * (16 << 20)}, {"n": {8}}],
    ids=lambda fields: next(iter(fields)),
)
def test_a_config_that_would_not_load_the_same_is_not_saved(tmp_path, fields):
    sizes(8)[0].save(path := tmp_path / "config.json")
    with pytest.raises(exc.InvalidConfig):
        tt.Config(fields).save(path)
    assert tt.Config.load(path) == sizes(8)[0]


def test_results_that_would_not_load_are_not_saved(tmp_path, monkeypatch):
    record(path := tmp_path / "tuned.json")
    with pytest.raises(exc.InvalidConfig, match="`device` must be a string"):
        tt.autotuner.record(DOUBLE, (torch.empty(9),), {}, path, device=200, arch="sm_90a")
    monkeypatch.setattr(json_files, "MOST_JSON_BYTES", path.stat().st_size + 10)
    with pytest.raises(exc.InvalidConfig, match="tuned.json: It would be larger"):
        record(path, 9)
    assert len(entries(path)) == len(_results.read_files([path])) == 1


def test_recording_reads_only_the_new_result(tmp_path, monkeypatch):
    read, count = _results._read_entry, []
    monkeypatch.setattr(_results, "_read_entry", lambda entry: count.append(1) or read(entry))
    for size in range(20, 0, -1):
        record(tmp_path, size)
        results = _results.read_files([tmp_path])
    assert len(count) == 20
    assert [each.arguments["x"] for each in results] == [
        f"tensor float32[{n + 1}]" for n in range(20)
    ]


SCALE = """
GAIN = {gain}
def scale(x):
    for tile in hl.tile(x.size(0)):
        x[tile] = x[tile] * GAIN + {shift}
"""


def scale_in(module, gain=2, shift=0):
    function = define(SCALE.format(gain=gain, shift=shift))
    function.__module__ = module
    return function


def made_with(change):
    def scale(x):
        for tile in tt.tile(x.size(0)):
            x[tile] = change(x[tile])

    return scale


@pytest.mark.parametrize(
    "twins",
    [
        lambda: (scale_in("a"), scale_in("b")),
        lambda: (scale_in("a"), scale_in("a", shift=1)),
        lambda: (scale_in("a"), scale_in("a", gain=3)),
        lambda: (made_with(torch.relu), made_with(torch.tanh)),
        lambda: (made_with(lambda v: v + 1), made_with(lambda v: v + 2)),
    ],
    ids=["modules", "texts", "globals", "factory", "lambdas"],
)
@pytest.mark.parametrize("effort", ["none", "quick"])
def test_two_kernels_of_one_name_keep_separate_results(tmp_path, twins, effort):
    settings = {"autotune_results": tmp_path, "autotune_effort": effort}
    kernels = [tt.kernel(each, **settings) for each in twins()]
    for kernel, block in zip(kernels * 2, (8, 8, 16, 32)):
        record(tmp_path, 64, block, kernel)
    assert len(entries(tmp_path / "scale.json")) == 2
    assert [config_of(each, torch.empty(64)) for each in kernels] == sizes(16, 32)


def test_a_result_outlasts_an_edit_or_a_move_but_serves_no_other_kernel(tmp_path):
    def kernel(*args, **kwargs):
        return tt.kernel(scale_in(*args, **kwargs), autotune_results=tmp_path)

    Child(lambda: record(tmp_path, 64, 16, kernel("c"))).result()
    edited, moved, other = kernel("c", shift=5), kernel("d"), kernel("e", shift=5)
    configs = [config_of(each, torch.empty(64)) for each in (edited, moved, other)]
    assert configs == [*sizes(16, 16), tt.Config()]
    record(tmp_path, 64, 32, edited)
    assert [each["config"] for each in entries(tmp_path / "scale.json")] == [{"block_sizes": [32]}]
