"""What is Pallas's own. The language and the operators also run in the mode pallas."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from op_testing import assert_exact, whole
from portable_testing import check_operator, each_dtype, each_operator, searched_sizes
from torch_tile import exc, ops
from torch_tile._backends.source.pallas_backend import Pallas

BACKEND = "pallas"


def kernel(function, *block_sizes):
    config = tt.Config(block_sizes=list(block_sizes)) if block_sizes else None
    return tt.kernel(function, config=config, backend="pallas")


def watch_launches(monkeypatch, replace):
    """`replace(jitted, arrays, sizes)` runs in the place of each function of JAX arrays."""

    def compile(self, binary):
        jitted = binary.module._jitted
        binary.module._jitted = lambda *key: (
            lambda *arrays, interpret, **sizes: replace(jitted(*key), arrays, sizes)
        )

    monkeypatch.setattr(Pallas, "compile", compile)


@pytest.fixture
def exported(mode, monkeypatch):
    """Each launch is also lowered for a TPU, which refuses a block that breaks its tiling."""
    import jax

    modules = []

    def lower_too(jitted, arrays, sizes):
        lowered = jax.export.export(jitted, platforms=["tpu"])(*arrays, **sizes)
        modules.append(lowered.mlir_module())
        return jitted(*arrays, **sizes, interpret=True)

    watch_launches(monkeypatch, lower_too)
    return modules


@pytest.fixture
def like_a_tpu(mode, monkeypatch):
    """The interpreter that models the TPU's memories: it fails on an access outside a block, and
    on a result's block that is needed again, and new memory holds NaN. It cannot update an
    array that ends within a block."""
    from jax.experimental.pallas import tpu

    def run(jitted, arrays, sizes):
        return jitted(*arrays, **sizes, interpret=tpu.InterpretParams())

    watch_launches(monkeypatch, run)


@each_operator
@each_dtype
def test_operators_pass_and_lower_for_a_tpu(exported, name, dtype):
    check_operator(name, "cpu", dtype)
    assert exported and all("tpu_custom_call" in module for module in exported)


def shifted(x, out):
    for rows, columns in hl.tile([3, 5], [x.size(0) - 2, x.size(1) - 1]):
        out[rows, columns] += x[rows.index - 3, columns.index + 1]


@pytest.mark.parametrize("block_sizes", [(8, 128), (5, 100)], ids=str)
def test_boxes_off_the_tiling_change_nothing_around_them(like_a_tpu, block_sizes):
    x, out = whole("cpu", 24, 384), whole("cpu", 24, 384, seed=1)
    want = out.clone()
    want[3:-2, 5:-1] += x[:-5, 6:]
    kernel(shifted, *block_sizes)(x, out)
    assert_exact(out, want)


def test_any_block_size_lowers(exported):
    kernel(shifted, 5, 100)(torch.ones(21, 300).bfloat16(), torch.ones(21, 300).bfloat16())
    assert len(exported) == 1


@pytest.mark.parametrize("dim", [0, 1])
def test_programs_may_share_a_block_of_a_result(like_a_tpu, dim):
    def sums(x, dim: hl.constexpr):
        out = x.new_ones([x.size(1 - dim)])
        for rows, columns in hl.tile(x.size()):
            hl.atomic_add(out, [rows if dim else columns], x[rows, columns].sum(dim))
        return out

    x = whole("cpu", 24, 384)
    assert_exact(kernel(sums, 8, 128)(x, dim), x.sum(dim) + 1)


def doubled(x):
    out = torch.empty_like(x)
    for rows, columns in hl.tile(x.size()):
        out[rows, columns] = x[rows, columns] * 2
    return out


def test_a_result_that_is_all_written_is_not_read(mode):
    code = kernel(doubled, 16, 256).bind((torch.ones(100, 1000),)).to_code()
    assert re.search(r'_Window\("x", x, \(16, 256\), lambda (\w+), (\w+): \(\1, \2\)\)', code)
    assert '_Window("out", jax.ShapeDtypeStruct((100, 1000), jnp.float32), (16, 256)' in code


def test_a_search_keeps_to_the_tiling():
    for rows, columns, depth in searched_sizes("matmul", "pallas", [4096, 4096], [4096, 4096]):
        assert (rows % 8, columns % 128, depth % 128) == (0, 0, 0)


def test_blocks_must_fit_the_vector_memory(mode):
    x = torch.ones(1).expand(4096, 4096)
    with pytest.raises(exc.BackendUnsupported, match=r"vector memory.*\[4096, 4096\]") as caught:
        kernel(doubled, 100, 100)(x)
    assert caught.value.line == doubled.__code__.co_firstlineno + 2


def test_int64_is_exact_or_refused(mode):
    def squares(x, out):
        for tile in hl.tile(3):
            values = x[tile]
            out[tile] = values * values

    square, out = kernel(squares), torch.full([4], 2**40)
    square(torch.tensor([-46340, 0, 7, 2**50]), out)
    assert out.tolist() == [46340**2, 0, 49, 2**40]
    for unfit, line in ((2**32, 2), (46341, 3), (2**16, 3)):
        with pytest.raises(exc.BackendUnsupported, match="int64 in 32 bits") as caught:
            square(torch.tensor([1, unfit, 1, 1]), out)
        assert caught.value.line == squares.__code__.co_firstlineno + line


def test_extremes_of_int64_skip_the_padding(mode):
    def extremes(x):
        out = x.new_empty([2, 3])
        for tile in hl.tile(x.size(0), block_size=128):
            out[0, tile.id] = x[tile].amax()
            out[1, tile.id] = (-x[tile]).amin()
        return out

    x = torch.arange(-300, 0)
    assert kernel(extremes)(x).tolist() == [[-173, -45, -1], [173, 45, 1]]


def test_every_half_and_every_tie_between_two_rounds_as_in_pytorch(mode):
    def halves(x):
        out = torch.empty_like(x)
        for tile in hl.tile(x.size(0)):
            out[tile] = x[tile].half().float()
        return out

    values = torch.arange(-(2**15), 2**15).short().view(torch.half).float()
    ties = (values[1:] + values[:-1]) / 2
    x = torch.cat([values, ties, ties * (1 + 2**-23), torch.tensor([65519.9, 65520, -1e38])])
    assert_exact(kernel(halves)(x), x.half().float())


def test_nan_wins_a_long_maximum(mode):
    def peaks(x):
        out = x.new_empty([x.size(0)])
        for rows in hl.tile(x.size(0)):
            out[rows] = x[rows, :].amax(-1)
        return out

    x = whole("cpu", 8, 8192)
    x[0, 4500] = torch.nan
    assert_exact(kernel(peaks)(x), x.amax(-1))


def test_what_a_tpu_lacks_is_refused_at_its_line(mode):
    with pytest.raises(exc.BackendUnsupported, match="no f64") as caught:
        kernel(doubled)(torch.ones(4, 4, dtype=torch.float64))
    assert caught.value.line == doubled.__code__.co_firstlineno + 3


def test_a_missing_package_names_the_extra(mode, monkeypatch):
    monkeypatch.setattr(Pallas, "packages", ("no_such_package",))
    with pytest.raises(exc.BackendUnsupported, match=r"torch-tile\[pallas\]"):
        kernel(doubled)(torch.ones(4, 4))


def test_the_printed_file_needs_no_torch_tile(mode, tmp_path):
    import jax

    x, weight = torch.ones(19, 257), torch.ones(257)
    code = ops.rms_norm.bind((x, weight)).to_code(backend="pallas")
    use = """
x, weight = torch.randn(19, 257), torch.randn(257)
torch.testing.assert_close(rms_norm(x, weight), torch.rms_norm(x, [257], weight, 1e-6))
"""
    script = tmp_path / "kernel.py"
    script.write_text(f"import sys\nsys.modules['torch_tile'] = None\n{code}{use}")
    environment = os.environ | {"PYTHONPATH": str(Path(jax.__file__).parents[1])}
    subprocess.run([sys.executable, script], check=True, env=environment)
