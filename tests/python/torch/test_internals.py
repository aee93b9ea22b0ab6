"""LibTorch's internals are used only where they were tested, and nothing needs them."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import warnings
import torch
torch.__version__ = type(torch.__version__)({version!r})
import torch_tile as tt
import torch_tile.language as hl
from torch_tile._tools.cli import info
from torch_tile._runtime.shortcut import native_autograd

@tt.kernel(backend="sim:sm_90a")
def add_to_first(x: torch.Tensor, out: torch.Tensor) -> None:
    for tile in hl.tile(x.size(0), block_size=1):
        hl.atomic_add(out, [0], x[tile].sum())

@tt.kernel
def doubled(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    for tile in hl.tile(x.size(0)):
        out[tile] = x[tile] * 2
    return out

tt.register_op(doubled, reference=lambda x: x * 2)
warnings.simplefilter("error")
x, out = torch.ones(3, requires_grad=True), torch.zeros(1)
for _ in range(2):
    doubled(x).sum().backward()
    add_to_first(torch.ops.tile.doubled(x.detach()), out)
assert (x.grad.tolist(), out.item()) == ([4] * 3, 12)
torch.use_deterministic_algorithms(True)
try:
    add_to_first(x.detach(), out)
except RuntimeError as error:
    assert "but you set torch.use_deterministic_algorithms" in str(error)
else:
    raise AssertionError("not refused")
print(native_autograd() is not None, info._call_path())
"""


@pytest.mark.parametrize(
    ("version", "wish", "reason"),
    [
        pytest.param("2.12.1+cu130", "", None, marks=pytest.mark.full),
        ("2.12.1+cu130", "0", "TILE_TORCH_INTERNALS is 0"),
        ("2.99.0", "", "and this is 2.99.0"),
        pytest.param("2.12.0.dev20260101", "", "this is 2.12.0.dev", marks=pytest.mark.full),
        ("2.99.0", "1", None),
    ],
)
def test_the_version_and_the_switch_decide(tmp_path, version, wish, reason):
    script = tmp_path / "script.py"
    script.write_text(PROGRAM.format(version=version))
    variables = os.environ | {"TILE_TORCH_INTERNALS": wish}
    done = subprocess.run([sys.executable, script], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("False slower" if reason else "True direct")
    assert (reason or "") in done.stdout
