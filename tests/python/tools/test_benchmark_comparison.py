"""`python -m benchmarks.compare`: its rows, Helion's side, and what it makes of its results."""

import dataclasses
import json

import pytest
import torch

from benchmarks.cases import Cases
from benchmarks.checking import check
from benchmarks.compare import __main__ as command
from benchmarks.compare import model_shapes, run, scaling, tasks
from benchmarks.compare.device_lock import DeviceLock
from benchmarks.compare.goals import goals_of
from benchmarks.compare.machines import available
from benchmarks.compare.parts import Part, parts_of
from benchmarks.compare.pool import Pool, attempt
from benchmarks.compare.results import OURS, Results
from benchmarks.compare.tables import markdown
from benchmarks.helion_peer import winners
from benchmarks.helion_peer.calls import Kernels
from benchmarks.helion_peer.candidates import Candidate, short_list
from benchmarks.rows import MAIN_ROWS, SUITES, Row
from benchmarks.timing import Clock
from torch_tile import ops

SUITE = parts_of("cuda")[0]
SPECS = {
    f"{row.make.__name__}-{candidate.spec}": (row, candidate)
    for row in MAIN_ROWS["cuda"]
    for candidate in short_list(row)
}


def test_the_suites_have_their_rows():
    assert [len(MAIN_ROWS[device]) for device in ("cuda", "cpu")] == [23, 11]
    assert all(len({row.name for row in rows}) == len(rows) for rows in SUITES.values())


def test_a_seed_gives_the_same_20_new_shapes():
    rows = model_shapes.draw(0)
    assert rows == model_shapes.draw(0) != model_shapes.draw(1)
    assert len(set(rows) - set(SUITES["cuda"])) == 20


@pytest.mark.modes("cpu", "cuda")
@pytest.mark.parametrize("name", SPECS)
def test_each_of_helions_specs_computes_its_row(device, name):
    row, candidate = SPECS[name]
    sizes = (1, 2, 192, 32) if "attention" in name else tuple(min(x, 288) for x in row.sizes)
    row = dataclasses.replace(row, sizes=sizes)
    case = row.case(device)
    if device == "cuda":
        pytest.importorskip("helion")
        call = Kernels().call(row, case, candidate)
    else:
        call = Kernels("torch_tile").call(row, case, candidate._replace(config={}))
    check(call(), row.wanted(case))


def record(ours, run="1", moved=0, **peers):
    sides = {OURS: ours, **dict.fromkeys(SUITE.peers, 9.0), **peers}
    return {
        "run": run,
        "sides": {k: {"error": x} if type(x) is str else {"seconds": x} for k, x in sides.items()},
        "flops": 0 if moved else 1e12,
        "bytes": moved,
        "costs": [{"dot_flops": {} if moved else {"bf16": 1e12}}],
    }


def results_of(**records):
    runs = {key: {"facts": [f"run {key}"], "copy_bandwidth": 100} for key in "12"}
    return Results("A card", "cuda", runs, {"suite": records})


def test_a_ratio_is_to_the_best_peer_and_a_loss_is_bold():
    results = results_of(a=record(1.0, moved=90, helion=4.0), b=record(2.0, eager=1.0))
    assert [goal[2:] for goal in goals_of(SUITE, results)] == [
        ("1.414", "met"),
        ("0.500 (b)", "**missed**"),
        ("0.900 (a)", "met"),
    ]
    assert "| a | 4.000 | helion | 0.90 of copy |" in markdown(results)
    assert "| b | **0.500** | eager |" in markdown(results)


@pytest.mark.parametrize(
    "other,gap,shown",
    [
        (None, "1 of 2 rows", "| b | not run |"),
        ({"run": "1", "error": "wrong"}, "1 of 2 rows", "- b, torch-tile: `` wrong ``"),
        (record(1.0, helion="hung"), "no helion on 1", "- b, helion: `` hung ``"),
    ],
)
def test_no_goal_is_met_while_something_is_missing(other, gap, shown):
    results = results_of(a=record(1.0, moved=90), b=other)
    assert {goal.verdict for goal in goals_of(SUITE, results)} == {f"incomplete ({gap})"}
    assert shown in markdown(results)


def test_merging_takes_each_row_from_its_latest_run(tmp_path):
    results_of(a=record(1.0), b=record(1.0, "2"), c=record(1.0)).write(tmp_path / "x.json")
    results_of(a=record(2.0, "2"), b=record(2.0), c=None).write(tmp_path / "y.json")
    (path,) = command.merge([tmp_path / "x.json", tmp_path / "y.json"], tmp_path)
    merged = Results.read(path)
    assert merged == results_of(a=record(2.0, "2"), b=record(1.0, "2"), c=record(1.0))
    with pytest.raises(ValueError, match="Another card cannot join"):
        merged.merge(Results("Another card", "cuda"))


@pytest.mark.parametrize("text", ["[]", "{", '{"format": 2}', '{"format": 1, "rows": {}}'])
def test_merging_names_a_file_that_holds_no_results(tmp_path, capsys, text):
    (tmp_path / "x.json").write_text(text)
    with pytest.raises(SystemExit):
        command.main(["--merge", str(tmp_path / "x.json"), "--output", str(tmp_path)])
    assert "x.json holds no results" in capsys.readouterr().err


@pytest.mark.modes("cpu")
def test_the_command_measures_reports_and_survives_a_bad_row(device, monkeypatch, tmp_path):
    rows = [Row(Cases.softmax, (8, -1)), Row(Cases.softmax, (8, 64)), Row(Cases.add, (8,))]
    monkeypatch.setitem(MAIN_ROWS, device, rows)
    monkeypatch.setitem(scaling.GROWTHS, device, [scaling.Growth(rows[1])])
    options = ["--peers=eager", "--jobs=1", "--rounds=1", f"--output={tmp_path}"]
    machine = "avx2" if "avx2" in available() else "cpu"
    assert command.main(["softmax", f"--device={machine}", *options]) == 1

    (path,) = tmp_path.glob("*.json")
    parts = Results.read(path).parts
    bad, good, left_out = parts["suite"].values()
    assert "negative dimension" in bad["error"] and left_out is None
    assert list(good["sides"]) == [OURS, "eager"] and good["bytes"] == 2 * 8 * 64 * 4
    growth = parts["scaling"]["softmax 8x64 to 80"]
    assert growth["data_bytes"] == [4096, 40960] and growth["workspace_bytes"] == [0, 0]
    title = path.with_suffix(".md").read_text().splitlines()[0]
    assert title.endswith("held to AVX2") == (machine == "avx2")
    assert "<svg" in path.with_suffix(".svg").read_text()


class InThisProcess(Pool):
    def run(self, tasks, seconds_each):
        return enumerate(map(attempt, tasks))

    def warm_up(self, count):
        pass


@pytest.mark.modes("cpu")
def test_helions_best_config_is_stored_and_then_is_the_only_one_tried(
    device, monkeypatch, tmp_path
):
    listed = [Candidate("add", {"block_sizes": [size]}) for size in (-1, 16, 32)]
    listed.append(Candidate("swiglu", {}))  # Its result is wrong.
    tried = []

    def try_helion(row, candidate, real=tasks.try_helion):
        tried.append(candidate)
        return real(row, candidate)._replace(seconds=-listed.index(candidate))

    part = Part("suite", "", [Row(Cases.add, (64,))], ["eager", "helion"])
    monkeypatch.setattr(run, "Pool", InThisProcess)
    monkeypatch.setattr(run, "short_list", lambda row: listed)
    monkeypatch.setattr(run, "version_of", lambda name: "1.0")
    monkeypatch.setattr(tasks, "try_helion", try_helion)
    monkeypatch.setattr(tasks, "Kernels", lambda: Kernels("torch_tile"))
    monkeypatch.setattr(tasks, "measure_machine", dict)
    monkeypatch.setattr(tasks._Worker, "clock", Clock(device, 1), raising=False)
    lock = DeviceLock(tmp_path / "lock", lambda: None)
    monkeypatch.setattr(tasks._Worker, "lock", lock, raising=False)
    monkeypatch.setattr(DeviceLock, "free_until_triton_launches", DeviceLock.free)
    options = command.make_parser().parse_args(
        [f"--output={tmp_path}", f"--helion-configs={tmp_path / 'winners'}"]
    )
    for _ in range(2):
        entry = run.Entry(part, part.rows[0], list(part.peers))
        path = run.Run(command.MACHINES[device], [entry], options).measure(tmp_path)
        side = json.loads(path.read_text())["parts"]["suite"]["add 64"]["sides"]["helion"]
        assert side["effort"].startswith("2 configs") and side["seconds"] > 0
    assert winners.read(tmp_path / "winners" / path.name)["add 64"].candidate == listed[2]
    assert tried == [*listed, listed[2]]


@pytest.mark.modes("cpu")
def test_a_timed_peer_never_waits_for_the_device(device, monkeypatch, tmp_path):
    waits = []
    lock = DeviceLock(tmp_path / "lock", lambda: waits.append("wait"))

    def guarded(*inputs):
        with lock.shared():
            return torch.add(*inputs)

    monkeypatch.setattr(tasks._Worker, "clock", Clock(device, 1), raising=False)
    monkeypatch.setattr(tasks._Worker, "lock", lock, raising=False)
    monkeypatch.setattr(tasks, "compiled", lambda case, peer: guarded)
    record = tasks.time_row(Row(Cases.add, (64,)), {"compile": None}, takes_stored_configs=True)
    assert record["sides"]["compile"]["seconds"] > 0
    assert waits == ["wait"]  # After the row.


def test_random_shapes_run_without_the_shipped_configs():
    shipped = ops.softmax.settings.autotune_results
    with tasks._library(takes_stored_configs=False):
        assert ops.softmax.settings.autotune_results is None
    assert shipped is not None and ops.softmax.settings.autotune_results == shipped


def test_a_row_wider_than_any_power_of_two_divides_is_checked():
    want = torch.ones(2, 151936)
    got = want.clone()
    got[1, -1] = 9
    check([want], [want])
    with pytest.raises(Exception, match="a row differs"):
        check([got], [want])
