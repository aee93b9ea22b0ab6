"""Is appended to the README's example."""

import sys
from pathlib import Path

import torch

import torch_tile as tt

x = torch.randn(37, 100)
result = torch.ops.tile.scaled_rows(x, 2.0)
torch.testing.assert_close(result, x * 2 / x.abs().amax(-1, keepdim=True))
assert globals()["scaled_rows"]._runner.last_backend() == "cpu"
assert Path(tt.__file__).is_relative_to(sys.prefix)
mapped = Path("/proc/self/maps").read_text()
assert "libLLVM" not in mapped and "/usr/local/cuda" not in mapped
print(f"Python {sys.version.split()[0]}, PyTorch {torch.__version__}")
