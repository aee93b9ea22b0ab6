"""Results in the cache, and in files that a team keeps."""

import dataclasses
import importlib.util
import json
import os

import pytest
import torch

import torch_tile as tt
from cache_testing import Child
from torch_tile import _C, exc
from torch_tile.autotuner import _describe, _problem, _tuner, record
from tuning_testing import config_of, double, prefer, searches, sizes, softmax  # noqa: F401

FIRST_FORMAT = """{"torch_tile_results": 1, "results": [
  {"kernel": "double", "arguments": {"x": "tensor float32[1048576]"}, "device": "DEVICE",
   "config": {"block_sizes": [2048]}, "comment": "by hand"}
]}"""


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setenv("TILE_AUTOTUNE_BENCHMARK_SUBPROCESS", "0")


def vector(size=1 << 20, dtype=torch.float32):
    return torch.ones(size, dtype=dtype)


def quick(**settings):
    return tt.kernel(double, **{"autotune_effort": "quick", **settings})


def first_format():
    return FIRST_FORMAT.replace("DEVICE", _describe.device_name(torch.device("cpu")))


def test_a_result_serves_a_later_process_until_something_changes(searches, monkeypatch):
    def searches_again(kernel, x):
        count = len(searches)
        kernel(x)
        return len(searches) > count

    def triple(x):
        out = torch.empty_like(x)
        for tile in tt.tile(x.size(0)):
            out[tile] = x[tile] * 3
        return out

    triple.__name__ = "double"
    assert searches_again(quick(), vector())
    assert not searches_again(again := quick(), vector())
    assert config_of(again, vector()) == searches[0].config
    assert searches_again(quick(autotune_effort="full"), vector())
    assert not searches_again(quick(), vector())
    assert searches_again(quick(), vector(1 << 19))
    assert searches_again(quick(), vector(dtype=torch.float64))
    assert searches_again(quick(fast_math=True), vector())
    assert searches_again(quick(configs=sizes(64, 128)), vector())
    assert searches_again(tt.kernel(triple, autotune_effort="quick"), vector())
    monkeypatch.setattr(_problem, "device_name", lambda device: "another processor")
    assert searches_again(quick(), vector())
    monkeypatch.setattr(_C, "toolchain_key", lambda target, compiler: "another release")
    assert searches_again(quick(), vector())


def test_dynamic_shapes_share_a_search_within_a_class_of_sizes(searches):
    for size in (1 << 20, 3 << 20):
        quick(static_shapes=False)(vector(size))
    assert len(searches) == 1


def test_a_near_shape_starts_from_its_neighbours_result(searches):
    for size, block in ((1 << 20, 777), (1 << 16, 555)):
        tt.autotuner.tune(quick(), [(vector(size),)], configs=sizes(block))
    quick()(vector(3 << 19))
    assert [trial.config for trial in searches[-1].trials[1:3]] == sizes(777, 555)


def test_eight_processes_that_start_together_tune_once(searches):
    def work():
        kernel = quick()
        return [kernel(vector())[0].item(), dict(config_of(kernel, vector())), len(searches)]

    values, configs, counts = zip(*(child.result() for child in [Child(work) for _ in range(8)]))
    assert (values, configs, sum(counts)) == ((2,) * 8, configs[:1] * 8, 1)


def test_a_process_that_dies_in_a_search_blocks_no_other(searches):
    def die():
        _tuner.Tuner.run = lambda self: os.kill(os.getpid(), 9)
        quick()(vector())

    assert Child(die).wait()[0] == -9
    quick()(vector())
    assert len(searches) == 1


@pytest.mark.parametrize(
    "damage", [lambda text: text[:90], lambda text: "", lambda text: text.replace(": [6", ": [9")]
)
def test_a_damaged_result_in_the_cache_is_found_again(searches, tmp_path, damage):
    quick(configs=sizes(64, 640))(vector())
    (path,) = (tmp_path / "cache").rglob("*double*.json")
    path.write_text(damage(path.read_text()))
    for _ in range(2):
        quick(configs=sizes(64, 640))(vector())
    assert len(searches) == 2


def test_an_interrupted_search_only_seeds_the_next(searches, monkeypatch):
    def interrupt(self):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(_tuner.Tuner, "_time_finalists", interrupt)
        quick()(vector())
    quick()(vector())
    assert searches[0].config in [trial.config for trial in searches[1].trials[:2]]


def test_a_saved_file_spares_a_colleague_the_search(searches, tmp_path, monkeypatch):
    path = tmp_path / "tuned.json"
    path.write_text(first_format().replace("double", "other").replace("{", '{"entries": 1, ', 1))
    for size in (1 << 20, 1 << 19, 1 << 20):
        best = quick().autotune((vector(size),), save_to=path)
    entries = json.loads(path.read_text())["results"]
    assert [each["arguments"]["x"][14:] for each in entries] == ["[524288]", *["[1048576]"] * 2]
    assert entries[2]["comment"] == "by hand" and json.loads(path.read_text())["entries"] == 1
    monkeypatch.setenv("TILE_CACHE_DIR", str(tmp_path / "theirs"))
    monkeypatch.setenv("TILE_AUTOTUNE_RESULTS", str(path))
    (theirs := quick())(vector())
    assert (config_of(theirs, vector()), len(searches)) == (best, 3)


@pytest.mark.parametrize(
    "spell",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("tensor ", " tensor\xa0").encode(),
        lambda text: json.dumps(json.loads(text), sort_keys=True).encode(),
    ],
)
def test_a_file_in_the_first_format_opens_however_it_was_saved(searches, tmp_path, spell):
    (tmp_path / "tuned.json").write_bytes(spell(first_format()))
    (kernel := quick(autotune_results=tmp_path))(vector())
    assert (config_of(kernel, vector()), searches) == (sizes(2048)[0], [])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[2048]", "[2048,]", "line 3, column 36: This is not valid JSON"),
        ("[2048]", "[0]", "result 1: In a config, `block_sizes` must be"),
        ("tensor float32", "float32", "result 1: The argument `x` must be like"),
        ("float32", "fp32", "result 1: The argument `x` must be like"),
        pytest.param("float32[", "int8[" + "9" * 5000, "result 1: The argument `x`", id="huge"),
        ('"kernel"', '"budget_seconds": NaN, "kernel"', "result 1: `budget_seconds` must be"),
        ('"kernel"', '"name"', "result 1: It has no `kernel`"),
        ('"double"', "3", "result 1: `kernel` must be a string; got 3"),
        ('"comment"', '"config"', "line 3: One object has `config` twice"),
        (": 1,", ": 2,", "It has format 2"),
        ('"results"', '"entries"', "Tuning results are an object that has a list"),
    ],
)
def test_a_malformed_file_names_itself_the_place_and_the_cause(tmp_path, old, new, message):
    path = tmp_path / "tuned.json"
    path.write_text(text := first_format().replace(old, new))
    with pytest.raises(exc.InvalidConfig, match=f"tuned.json: {message}"):
        quick(autotune_results=path)(vector())
    with pytest.raises(exc.InvalidConfig, match=message):
        quick().autotune((vector(),), save_to=path)
    assert path.read_text() == text


def test_a_kernel_that_never_searches_takes_the_nearest_result_that_suits(searches, tmp_path):
    kernel = tt.kernel(double, autotune_effort="none", autotune_results=tmp_path)
    for size, block in ((1 << 22, 2048), (1 << 18, 1024), (1 << 12, 1)):
        record(kernel, (vector(size),), sizes(block)[0], tmp_path)
    record(kernel, (vector(),), sizes(512)[0], tmp_path, device="NVIDIA H200", arch="sm_90a")
    blocks = {
        size: config_of(kernel, vector(size)).block_sizes for size in (3 << 20, 3 << 17, 1 << 12)
    }
    assert blocks == {3 << 20: [2048], 3 << 17: [1024], 1 << 12: [1]}
    assert config_of(kernel, vector(1 << 13)).block_sizes == [1024]  # The model refuses 1.
    assert config_of(kernel, vector(dtype=torch.float64)) == tt.Config()
    assert searches == []
    best = kernel.autotune((vector(3 << 20),))
    later = tt.kernel(double, autotune_effort="none", autotune_results=tmp_path)
    assert [config_of(each, vector(3 << 20)) for each in (kernel, later)] == [best] * 2
    assert config_of(kernel, vector(3 << 17)).block_sizes == [1024]


def test_another_card_takes_a_result_only_if_it_fits(tmp_path, monkeypatch):
    from torch_tile._backends.compiling import choose_backend
    from torch_tile.ops._matmul import matmul

    monkeypatch.setattr(_problem, "_TOLERATED_RATIO", 100)
    args = (torch.empty(4096, 4096, dtype=torch.bfloat16, device="meta"),) * 2
    config = tt.Config(block_sizes=[128, 256, 256], l2_groupings=[8])
    record(matmul, args, config, tmp_path, device="NVIDIA H200", arch="sm_90a")
    kernel = tt.kernel(matmul.fn, autotune_effort="none", autotune_results=tmp_path)
    for arch, expected in (("sm_90a", config), ("sm_86", tt.Config())):
        backend = choose_backend("cuda", torch.device("meta"), arch)
        problem = _problem.Problem(kernel, args, backend, [], kernel.settings)
        problem.call = dataclasses.replace(problem.call, device="another card")
        assert kernel._runner.chooser._borrowed(problem) == expected


AOT_MODULE = """
import torch
import torch_tile as tt

def calls(*sizes):
    return lambda: [(torch.ones(size),) for size in sizes]

@tt.aot_kernel(collect_fn=calls(4096, 1 << 16), measure_fn=calls(1 << 14), batched=[[None]])
def halve(x):
    for tile in tt.tile(x.size(0)):
        x[tile] = x[tile] / 2
    return x
"""


def test_an_aot_kernel_is_tuned_only_while_collecting(searches, tmp_path, monkeypatch):
    def load():
        spec = importlib.util.spec_from_file_location("kernels", tmp_path / "kernels.py")
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module.halve

    (tmp_path / "kernels.py").write_text(AOT_MODULE)
    monkeypatch.setenv("TILE_AUTOTUNE_EFFORT", "quick")
    assert load()(vector())[0] == 0.5
    assert searches == []
    with monkeypatch.context() as patch:
        patch.setenv("TILE_AOT_MODE", "collect")
        assert load()(vector(5))[0] == 0.5
    small, large, between = searches
    assert {trial.config for trial in between.trials} == {small.config, large.config}
    assert len(json.loads((tmp_path / "kernels.tuned.json").read_text())["results"]) == 3
    monkeypatch.setenv("TILE_CACHE_DIR", str(tmp_path / "deployed"))
    (deployed := load())(vector(1 << 14))
    assert (config_of(deployed, vector(1 << 14)), len(searches)) == (between.config, 3)
