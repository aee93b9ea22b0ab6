"""One lowering serves AVX2, AVX-512 and NEON.

LLVM splits a vector that is too wide, so any machine runs the loops that each of them would get.
`llc`, which comes with LLVM's headers, makes their own machine code.
"""

import platform
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
import torch_tile.ops
from language_testing import assert_same_bits
from op_samples import arguments, each_operator, reference_of
from torch_tile import _C

pytestmark = pytest.mark.modes("cpu")


class Shape(NamedTuple):
    vector_bytes: int
    registers: int
    triple: str
    processor: str
    multiply_add: str


SHAPES = {
    "avx2": Shape(32, 16, "x86_64-linux-gnu", "x86-64-v3", r"vfmadd\w+ps.*%ymm"),
    "avx512": Shape(64, 32, "x86_64-linux-gnu", "x86-64-v4", r"vfmadd\w+ps.*%zmm"),
    "neon": Shape(16, 32, "aarch64-linux-gnu", "generic", r"fmla\s+v\d+\.4s"),
}
each_shape = pytest.mark.parametrize("shape", SHAPES, indirect=True)


@pytest.fixture
def shape(request, monkeypatch):
    shape, host_target = SHAPES[request.param], _C.cpu_target

    def cpu_target(threads):
        target = host_target(threads)
        target.vector_bytes, target.registers = shape.vector_bytes, shape.registers
        return target

    monkeypatch.setattr(_C, "cpu_target", cpu_target)
    return shape


def fresh(name):
    kernel = getattr(torch_tile.ops, name)
    return tt.Kernel(kernel.fn, settings=kernel.settings)


def machine_code(bound, shape):
    programs = sorted(Path("/usr/lib").glob("llvm-[0-9][0-9]/bin/llc"))
    if not programs:
        pytest.skip("LLVM's llc is not installed")
    command = [programs[-1], f"-mtriple={shape.triple}", f"-mcpu={shape.processor}"]
    modules = re.split(r"(?m)^; ModuleID.*", bound.to_code())[1:]
    assert modules
    return "".join(subprocess.check_output(command, input=text, text=True) for text in modules)


@each_shape
@each_operator
def test_each_operator_is_right(device, shape, name):
    args = arguments(name, device, length=37)
    want = reference_of(name)(*args)
    torch.testing.assert_close(fresh(name)(*args), want, rtol=3e-2, atol=6e-2)


@pytest.mark.parametrize("shape", ["neon"], indirect=True)
@each_operator
def test_each_operator_compiles_for_arm_with_no_call(device, shape, name):
    code = machine_code(fresh(name).bind(arguments(name, device)), shape)
    assert re.search(r"\sret\b", code) and not re.findall(r"\sbl\s+(\w+)", code)


@pytest.mark.parametrize("shape", ["neon"], indirect=True)
def test_fp16_needs_nothing_that_an_old_x86_lacks(device, shape):
    @tt.kernel
    def convert(x, out):
        for tile in hl.tile(x.size(0)):
            out[tile] = x[tile].to(out.dtype)
        return out

    halves = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.half)
    ties = torch.arange(-(2**19), 2**19, dtype=torch.int32) << 12
    floats = torch.cat([ties + step for step in (-1, 0, 1)]).view(torch.float32)
    for x, want in ((halves, halves.float()), (floats, floats.half())):
        assert_same_bits(convert(x, torch.empty_like(want)), want)
        if platform.machine() == "x86_64":
            old = shape._replace(triple="x86_64-linux-gnu", processor="x86-64-v2")
            assert not re.findall(r"\scall\w*\s+(\S+)", machine_code(convert.bind((x, want)), old))


@each_shape
def test_a_dot_fills_most_registers_and_spills_none(device, shape):
    x = torch.empty(512, 512)
    blocks = re.split(r"(?m)^\.LBB", machine_code(fresh("matmul").bind((x, x)), shape))
    inner = max(blocks, key=lambda block: len(re.findall(shape.multiply_add, block)))
    assert len(re.findall(shape.multiply_add, inner)) >= shape.registers * 3 // 4
    assert not re.search(r"(16|32|64)-byte (Folded )?Spill", inner)
