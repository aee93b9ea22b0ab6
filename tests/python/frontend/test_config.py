"""Configs and settings."""

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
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


HELION_FILE = """{
  "block_sizes": [4],
  "reduction_loops": [null],
  "loop_orders": [],
  "l2_groupings": [],
  "range_unroll_factors": [0],
  "range_warp_specializes": [],
  "range_multi_buffers": [null],
  "load_eviction_policies": ["", "last"],
  "num_warps": 8,
  "num_stages": 1,
  "indexing": ["pointer", "tensor_descriptor"],
  "pid_type": "persistent_blocked",
  "num_sm_multiplier": 2,
  "maxnreg": null
}"""


def tile_starts(x):
    offset = hl.register_tunable("offset", tt.autotuner.IntegerFragment(0, 9))
    if x.ndim > 2:
        offset = hl.register_tunable("unusual", tt.autotuner.BooleanFragment())
    out = x.new_empty(x.size(0))
    for rows in hl.tile(x.size(0)):
        out[rows] = x[rows, :].sum(-1) + rows.begin + offset
    return out


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_that_helion_saved_serves_a_kernel(device, tmp_path, encoding):
    (tmp_path / "best.json").write_text(HELION_FILE, encoding, newline="\r\n")
    kernel = tt.kernel(tile_starts, config=tt.Config.load(tmp_path / "best.json"))
    assert kernel(torch.zeros(6, 8, device=device)).tolist() == [0, 0, 0, 0, 4, 4]


def test_a_file_that_helion_saved_gives_its_order_of_tiles(tmp_path):
    def two_loops(x, y):
        first, second = x.new_empty(x.shape[0]), torch.empty_like(y)
        for rows in hl.tile(x.size(0)):
            number = hl.zeros([rows])
            for i, j in hl.grid([2, 3]):
                number = number * 8 + x[rows, i, j]
            first[rows] = number
        for rows, columns in hl.tile(y.shape):
            second[rows, columns] = y[rows, columns]
        return first, second

    fields = '"block_sizes": [4, 4, 4], "loop_orders": [[1, 0], [0, 1]], "l2_groupings": [3]'
    helions = tt.Config.from_json(f"{{{fields}}}")
    helions.save(tmp_path / "again.json")
    assert tt.Config.load(tmp_path / "again.json") == helions
    assert tt.Config.from_json(f'{{"torch_tile_config": 1, {fields}}}').tile_order is None

    x, y = torch.arange(6.0).view(1, 2, 3), torch.zeros(32, 64)
    assert tt.kernel(two_loops, config=helions)(x, y)[0].item() == 0o031425
    # Helion walks 3 tiles down the rows before it moves on to the next column.
    bound = tt.kernel(two_loops).bind((x, y))
    ours = tt.Config(block_sizes=[4, 4, 4], loop_orders=[[1, 0]], l2_groupings=[3])
    one, other = (bound.to_code(each, arch="sm_90a").split("KERNEL(") for each in (helions, ours))
    assert one[-1] == other[-1]


def test_an_unknown_key_is_named():
    x = torch.zeros(1, 8)
    assert tt.kernel(tile_starts, config=tt.Config(offset=3, unusual=True))(x) == 3
    for key, near in (("num_warp", "num_warps"), ("ofset", "offset")):
        with pytest.raises(exc.InvalidConfig, match=f"has `{key}`, which.*Did you mean `{near}`"):
            tt.kernel(tile_starts, config={key: 4})(x)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{\n"a": }', "line 2, column 6: This is not valid JSON"),
        (b"", "line 1, column 1: This is not valid JSON"),
        (b'{"lag": true,\n"num_warps": "8"}', "line 2: In a config, `num_warps` must be"),
        (b'{"lag": true,\n"lag": false}', "line 1 and 2: One object has `lag` twice"),
        (b'{\n\n"caf\xe9": 1}', "line 3: This is not UTF-8"),
        (b"[1]", "A config maps names to values"),
        (b"[" * 100_000, "This JSON cannot be read"),
        (b'{"a":' + b"[" * 600 + b"]" * 600 + b"}", "line 1: In a config, values nest at most"),
        (b'{"torch_tile_config": 9}', "line 1: It has format 9"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_names_itself_the_place_and_the_cause(tmp_path, data, cause):
    path = tmp_path / "bad.json"
    path.write_bytes(data)
    with pytest.raises(exc.InvalidConfig, match=f"bad.json: {cause}"):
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
