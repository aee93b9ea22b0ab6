"""Any file is refused as InvalidConfig, or else holds a config or results that survive writing."""

import json
import math
import random
import sys

import atheris
import torch  # noqa: F401 (Before the instrumenting begins.)

with atheris.instrument_imports(include=["torch_tile"]):
    from torch_tile import Config, _config, exc
    from torch_tile._base import json_files
    from torch_tile.autotuner import _results

KEYS = [
    *sorted(_config._KNOWN),
    *_config._SINGULAR,
    *_results._TYPES,
    "kwargs",
    "pre_hook",
    "\ud800",
]
VALUES = ["null", "true", "0", "-1", "2147483648", "1.5", "NaN", "1e999", "9" * 400, '"\\ud800"']
VALUES += ["[]", "{}", '""', "[" * 600 + "]" * 600, f'"tensor int8[{"9" * 4400}]"']


def mutate(data, most, seed):
    """Most changes of bytes spoil the JSON, so every other change is to one of its values."""
    choose = random.Random(seed).choice
    try:
        nodes = [[json.loads(data)]]
        for node in nodes:
            items = node.values() if isinstance(node, dict) else node
            nodes += [item for item in items if isinstance(item, dict | list)]
        if choose([True, False]):
            return atheris.Mutate(data, most)
        node = choose(nodes)
        place = choose([*node, choose(KEYS)] if isinstance(node, dict) else range(len(node)))
        node[place] = json.loads(choose([choose(VALUES), json.dumps(choose(nodes))]))
        return json.dumps(nodes[0][0]).encode()[:most]
    except (IndexError, RecursionError, ValueError):
        return atheris.Mutate(data, most)


def try_config(data):
    try:
        config = Config.from_json(json_files.decode(data))
    except exc.InvalidConfig:
        return
    again = Config.from_json(config.to_json())
    assert (repr(again), hash(again)) == (repr(config), hash(config))


def try_results(data):
    try:
        document, results = _results._read_document(data)
    except exc.InvalidConfig:
        return
    for result in results:
        # All that choosing among results asks of one.
        assert result.family and result.is_for(result) and result.settles(result)
        assert math.isfinite(result.distance(result, ())[-1])
        hash(Config(result.config))
    rows = list(map(_results._Row, results, document.pop("results")))
    sorted(rows, key=_results._order_of)
    written = _results._write_document([row.text for row in rows], **document)
    assert repr(_results._read_document(written)[1]) == repr(results)


def try_bytes(data):
    try_config(data)
    try_results(data)


if __name__ == "__main__":
    atheris.Setup(sys.argv, try_bytes, custom_mutator=mutate)
    atheris.Fuzz()
