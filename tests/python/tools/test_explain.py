"""`explain` needs no GPU. The manual's test has its usual output."""

import re

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from benchmarks import user_kernels
from torch_tile._backends import compiling
from torch_tile._tools.cli import main


def meta(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def product(size=4096, dtype=torch.bfloat16):
    return tt.kernel(user_kernels.matmul).bind((meta(size, size, dtype=dtype),) * 2)


def slow_choices(text):
    return re.findall(r"SLOW +(.*)\n +To mend it, \w+", text)


@tt.kernel
def first_columns(x):
    out = x.new_empty(x.size(0))
    for rows in hl.tile(x.size(0)):
        out[rows] = x[rows, 0]
    return out


@pytest.fixture
def no_assembler(monkeypatch):
    def missing(backend):
        raise tt.exc.BackendUnsupported("There is none.")

    monkeypatch.setattr(compiling.Backend, "compiler", missing)


@pytest.mark.parametrize(
    ("arch", "instruction", "load"),
    [
        ("sm_90a", "wgmma m64n", "by TMA, into a ring"),
        ("sm_86", "mma.sync", "by cp.async, 16 bytes at a time, into a ring"),
        ("gfx942", "MFMA", "16 bytes at a time, a trip ahead"),
    ],
)
def test_a_good_kernel_has_its_instructions_and_nothing_slow(arch, instruction, load, no_assembler):
    text = product().explain(arch=arch)
    line = r"user_kernels.py:\d+  acc = torch.addmm\(.*\n"
    assert re.search(rf"{line} +load +a .*{load}.*\n +load +b .*\n +dot .* by {instruction}", text)
    assert "by our estimate" in text and "SLOW" not in text


def test_a_spill_is_the_assemblers():
    bound = tt.kernel(user_kernels.softmax).bind((meta(8192, 8192),))
    text = bound.explain(
        tt.Config(block_sizes=[16], reduction_loops=[None], num_warps=32), arch="sm_90a"
    )
    assert re.search(r"registers +\d+ for each thread; [\d,]+ bytes spilled", text)
    assert any("spill" in each for each in slow_choices(text))


def test_a_dot_off_the_matrix_units_says_why(no_assembler):
    text = product(dtype=torch.float64).explain(arch="sm_90a")
    assert "this dot runs without the matrix units, since they take no f64" in slow_choices(text)


def test_idle_sms_and_strided_loads_are_slow(no_assembler):
    text = first_columns.bind((meta(1 << 18, 64),)).explain({"block_sizes": [8192]}, arch="sm_90a")
    idle, strided = slow_choices(text)
    assert idle == "only 32 of the 132 SMs have work"
    assert strided.startswith("x moves 2 bytes at a time, since its lanes are not")


def test_the_parts_of_a_loop_of_dynamic_length_take_time(no_assembler):
    kernel = tt.kernel(user_kernels.matmul, static_shapes=False)
    config = tt.Config(block_sizes=[64, 128, 128], loop_splits=16)
    bound = kernel.bind((meta(256, 65536), meta(65536, 256)))
    text = str(bound.explain(config, backend="cuda", arch="sm_90a"))
    assert int(re.findall(r"about (\d+) us", text)[0]) > 20  # It reads 64 MiB.


def test_the_cpu_is_the_default_for_its_tensors():
    text = product(512, torch.float32).explain()
    assert text.startswith("matmul on the CPU, with Config(block_sizes=")
    assert re.search(r"dot .* by plain multiply-adds, with \d+ x \d+ sums in registers", text)
    text = first_columns.bind((torch.empty(4096, 64),)).explain({"block_sizes": [1024]})
    assert slow_choices(text) == ["no dimension of this tile of x is contiguous"]


def test_another_compiler_gets_the_tiles_alone():
    text = product().explain({"block_sizes": [64, 32, 16]}, backend="triton", arch="sm_90a")
    assert "bf16[64,16] @ bf16[16,32]\n" in text and "registers" not in text


def test_it_refuses_what_compiling_would(no_assembler):
    with pytest.raises(tt.exc.InvalidConfig, match="bytes of shared memory"):
        product().explain({"block_sizes": [256, 256, 1024]}, arch="sm_90a")
    with pytest.raises(tt.exc.InvalidAPIUsage, match="no backend"):
        product().explain(backend="metal")


def test_the_command_takes_a_config_and_an_architecture(capsys, no_assembler):
    config = '{"block_sizes": [64, 32, 64]}'
    assert main(["explain", "matmul", "--arch", "sm_90a", "--config", config]) == 0
    assert "bf16[64,64] @ bf16[64,32] by wgmma" in capsys.readouterr().out


@pytest.mark.parametrize("is_slow", [True, False])
def test_a_search_ends_with_a_line_if_its_winner_is_slow(is_slow, capsys):
    x = torch.randn(4096, 64) if is_slow else torch.randn(64, 4096).T
    configs = [{"block_sizes": [size]} for size in (512, 1024)]
    tt.autotuner.tune(first_columns, [(x,)], configs=configs, benchmark_subprocess=False)
    last = capsys.readouterr().err.splitlines()[-1]
    assert bool(re.match(r"  slow: test_explain.py:\d+: no dimension .*explain", last)) == is_slow
