"""The CUDA of a few small kernels, so that a review shows what a change does to generated code.

EXPECTTEST_ACCEPT=1 rewrites the files in golden/.
"""

import os
import re
from pathlib import Path

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl


@tt.kernel(config=tt.Config(block_sizes=[1024]))
def add(x, y):
    out = torch.empty_like(x)
    for span in hl.tile(x.size(0)):
        out[span] = x[span] + y[span]
    return out


@tt.kernel(config=tt.Config(block_sizes=[4]))
def normalize(x):
    out = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        values = x[rows, :]
        total = values.sum(-1, keepdim=True)
        out[rows, :] = values / total
    return out


@tt.kernel(config=tt.Config(block_sizes=[64, 64, 64], num_stages=2))
def matmul(a, b):
    out = a.new_empty([a.size(0), b.size(1)])
    for rows, cols in hl.tile(out.size()):
        total = hl.zeros([rows, cols], dtype=torch.float32)
        for inner in hl.tile(a.size(1)):
            total = hl.dot(a[rows, inner], b[inner, cols], acc=total)
        out[rows, cols] = total
    return out


CASES = {
    "add": (add, torch.float32, [[4000], [4000]]),
    "normalize": (normalize, torch.float32, [[64, 256]]),
    "matmul": (matmul, torch.bfloat16, [[256, 512], [512, 128]]),
}


def without_prelude(source):
    """Also without the folder of this file, which differs between checkouts."""
    definition = source[list(re.finditer(r"^KERNEL\(", source, re.MULTILINE))[-1].start() :]
    return definition.replace(os.path.dirname(__file__) + os.sep, "")


@pytest.mark.parametrize("name", CASES)
def test_generated_code_is_as_recorded(name):
    kernel, dtype, shapes = CASES[name]
    args = [torch.empty(shape, dtype=dtype, device="meta") for shape in shapes]
    code = without_prelude(kernel.bind(args).to_code(backend="cuda", arch="sm_90a"))
    golden = Path(__file__).with_name("golden") / f"{name}.sm_90a.txt"
    if os.environ.get("EXPECTTEST_ACCEPT") == "1":
        golden.write_text(code)
    assert code == golden.read_text(), "If this is meant, run again with EXPECTTEST_ACCEPT=1."
