"""Configs and settings."""

import pytest
import torch

import torch_tile as tt
from torch_tile import exc


def test_spellings_give_one_config():
    config = tt.Config(block_sizes=[16, 32, 8], loop_orders=[[1, 0]], l2_groupings=[4])
    other = tt.Config(l2_grouping=4, block_size=[(16, 32), 8], loop_order=[1, 0], num_warps=None)
    assert config == other
    assert hash(config) == hash(other)
    assert config != tt.Config(block_sizes=[16, 32, 8])
    assert eval(repr(config), {"Config": tt.Config}) == config


def test_a_config_cannot_be_changed_through_its_values():
    sizes = [16]
    config = tt.Config(block_sizes=sizes)
    sizes.append(1)
    config["block_sizes"].append(2)
    config.block_sizes.append(3)
    assert config.block_sizes == [16]


@pytest.mark.parametrize(
    "fields",
    [
        {"block_sizes": [0]},
        {"block_sizes": [1.5]},
        {"block_sizes": [True]},
        {"block_sizes": [4], "block_size": 4},
        {"loop_orders": [[0, 0]]},
        {"num_warps": -4},
        {"range_unroll_factors": [-1]},
        {"pid_type": "diagonal"},
        {"lag": 2},
    ],
    ids=str,
)
def test_a_malformed_config_names_the_field(fields):
    with pytest.raises(exc.InvalidConfig, match=next(iter(fields))):
        tt.Config(**fields)


def test_a_saved_config_loads_the_same(tmp_path):
    config = tt.Config(block_sizes=[96], reduction_loops=[None, 64], lag=False, splits=3)
    path = tmp_path / "new" / "config.json"
    config.save(path)
    assert tt.Config.load(path) == config
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert tt.Config.load(path) == config
    assert tt.Config.from_json('{"block_sizes": [8]}') == tt.Config(block_sizes=[8])


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{\n"a": }', "line 2"), ("[1]", "names to values"), ('{"torch_tile_config": 9}', "format 9")],
)
def test_a_bad_file_names_itself_and_the_cause(tmp_path, text, cause):
    path = tmp_path / "bad.json"
    path.write_text(text)
    with pytest.raises(exc.InvalidConfig, match=f"bad.json.*{cause}"):
        tt.Config.load(path)


def test_variables_give_the_defaults(monkeypatch):
    monkeypatch.setenv("TILE_INTERPRET", "1")
    monkeypatch.setenv("TILE_BACKEND", "sim:sm_90a")
    monkeypatch.setenv("TILE_INDEX_DTYPE", "int64")
    settings = tt.Settings(backend="cpu")
    assert settings.ref_mode is tt.RefMode.EAGER
    assert (settings.backend, settings.index_dtype) == ("cpu", torch.int64)


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("TILE_FALLBACK", "never")
    with pytest.raises(exc.InvalidAPIUsage, match="TILE_FALLBACK must be one of warn, error"):
        tt.Settings()


def test_an_unknown_setting_suggests_the_nearest():
    assert tt.Settings(autotune_baseline_atol=0.5).autotune_baseline_atol == 0.5
    with pytest.raises(exc.InvalidAPIUsage, match="Did you mean `static_shapes`"):
        tt.kernel(static_shape=False)(lambda x: x)


def test_integer_helpers():
    assert [tt.cdiv(n, 4) for n in (0, 1, 4, 5)] == [0, 1, 1, 2]
    assert [tt.next_power_of_2(n) for n in (0, 1, 2, 3, 1025)] == [1, 1, 2, 4, 2048]
