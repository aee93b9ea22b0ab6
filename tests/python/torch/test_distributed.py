"""DTensor, DDP, FSDP2 and tuning, in two real processes that torchrun starts once."""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch.distributed as dist

import torch_tile as tt
from register_testing import accumulate, register, square
from torch_tile import exc
from torch_tile.autotuner._ranks import agree


def test_two_ranks_pass_every_check():
    script = Path(__file__).with_name("two_ranks.py")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [*torchrun, *loopback, "--rdzv-conf=is_host=1", script],
        env=variables | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    names = re.findall(r"@check\ndef (\w+)", script.read_text())
    passed = {f"passed {name} on {rank}" for name in names for rank in (0, 1)}
    assert names and passed <= set(done.stdout.splitlines())


def test_a_rank_decides_alone_once_the_store_is_gone(monkeypatch):
    def fail(*_):
        raise dist.DistNetworkError("Connection reset by peer")

    store, own = SimpleNamespace(check=fail, compare_set=fail), tt.Config(block_sizes=[8])
    monkeypatch.setattr(dist, "is_initialized", lambda: True)
    monkeypatch.setattr(dist.distributed_c10d, "_get_default_store", lambda: store)
    assert agree("key", lambda: own) is own


@pytest.mark.parametrize("rule", ["...", "..., ... -> ...", "i... -> i", "i1 -> i", "i -> i -> i"])
def test_a_malformed_rule_is_refused_at_once(rule):
    with pytest.raises(exc.InvalidAPIUsage, match="needs 1 term"):
        tt.register_sharding(register(square)[0], rule)


def test_only_an_operator_that_writes_nothing_takes_a_rule():
    with pytest.raises(exc.InvalidAPIUsage, match="that register_op has returned"):
        tt.register_sharding(tt.kernel(square), "... -> ...")
    with pytest.raises(exc.InvalidAPIUsage, match="writes to an argument"):
        tt.register_sharding(register(accumulate)[0], "..., ... ->")
