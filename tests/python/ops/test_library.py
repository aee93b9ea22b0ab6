"""What holds for every operator: errors, references, compilation and torch.compile."""

import subprocess
import sys

import pytest
import torch

import torch_tile.ops
from kernel_testing import compilations, last_backend
from op_samples import arguments, each_operator, reference_of
from op_testing import each, noise

ops = torch.ops.tile


@each_operator
def test_the_reference_agrees(device, name):
    args, reference = arguments(name, device), reference_of(name)
    torch.testing.assert_close(getattr(ops, name)(*args), reference(*args), rtol=3e-2, atol=6e-2)


@pytest.mark.parametrize(
    "name,shapes,extra,message",
    [
        ("add", [(2, 3), (4,)], (), r"\[2, 3\] and \[4\] do not broadcast"),
        ("swiglu", [(2, 3), (3,)], (), r"up must have shape \[2, 3\], got \[3\]"),
        ("softmax", [()], (), "x must have 1 or more dimensions"),
        ("rms_norm", [(2, 3), (1,)], (), r"weight must have shape \[3\], got \[1\]"),
        ("layer_norm", [(2, 3), (3,), (1, 3)], (), r"bias must have shape \[3\]"),
        ("cross_entropy", [(2, 3), (3,)], (), r"labels must have shape \[2\]"),
        ("matmul", [(2, 3), (4, 5)], (), r"\[2, 3\] and \[4, 5\] cannot be multiplied"),
        ("matmul", [(3,), (3, 5)], (), "a must have 2 or more dimensions"),
        ("matmul", [(2, 2, 3), (3, 3, 5)], (), "do not broadcast"),
        ("linear", [(2, 3), (3, 5)], (), r"weight must have shape \[3, 3\], got \[3, 5\]"),
        ("linear", [(2, 3), (5, 3), (3,)], (), r"bias must have shape \[5\]"),
        ("linear", [(2, 3), (5, 3)], (None, "gelu"), "activation must be one of .*gelu_tanh"),
        ("gated_linear", [(2, 3), (5, 3), (4, 3)], (), r"up_weight must have shape \[5, 3\]"),
        ("dropout", [(2,)], (1.5, 0), "p must be from 0 to 1, got 1.5"),
        ("cumsum", [()], (), "x must have 1 or more dimensions"),
        ("cholesky_update", [(3, 4), (3,)], (), r"lower must have shape \[3, 3\]"),
        ("rope", [(2, 3), (2, 3), (2, 3)], (), "must be even"),
        ("rope", [(2, 4), (2, 2), (2, 2)], (), r"cos must have shape \[2, 4\]"),
        ("attention", [(3, 5, 32), (2, 5, 32), (2, 5, 32)], (), "2 heads .* must divide the 3"),
        ("attention", [(2, 5, 32), (2, 5, 32), (2, 6, 32)], (), r"v must have shape \[2, 5, 32\]"),
        ("attention", [(2, 5, 32), (2, 5, 64), (2, 5, 64)], (), r"k must have shape \[2, 5, 32\]"),
        ("attention", [(1, 5, 257)] * 3, (), "head dimension must be 1 to 256"),
    ],
)
def test_a_bad_shape_is_named(device, name, shapes, extra, message):
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        getattr(ops, name)(*(noise(shape, device) for shape in shapes), *extra)


@each_operator
@pytest.mark.parametrize("dtype", [torch.float64, torch.int16])
def test_a_bad_dtype_is_named(device, name, dtype):
    first, *rest = arguments(name, device)
    with pytest.raises(TypeError, match=f"{name}: .* must be (float|int).* got torch"):
        getattr(ops, name)(first.to(dtype), *rest)


@pytest.mark.parametrize(
    "name", ["swiglu", "matmul", "linear", "gated_linear", "grouped_matmul", "attention"]
)
def test_mixed_dtypes_are_named(device, name):
    first, *rest = arguments(name, device)
    with pytest.raises(TypeError, match=f"{name}: .* one dtype.*float32.*bfloat16"):
        getattr(ops, name)(first.float(), *rest)


@each(
    "name,position,shape,message",
    ("embedding", 1, (4,), "table must have 2 dimensions"),
    ("grouped_matmul", 1, (3, 32, 32), r"weights must have shape \[3, 64, 32\]"),
    ("grouped_matmul", 2, (5,), r"offsets must have shape \[3\] or \[4\], got \[5\]"),
    ("scaled_mm", 1, (64, 32), r"b must have shape \[64, 64\]"),
)
def test_a_bad_shape_among_other_dtypes_is_named(device, name, position, shape, message):
    args = list(arguments(name, device))
    args[position] = args[position].new_zeros(shape)
    with pytest.raises(ValueError, match=f"{name}: {message}"):
        getattr(ops, name)(*args)


def test_labels_must_be_integers(device):
    with pytest.raises(TypeError, match="labels must be int64 or int32"):
        ops.cross_entropy(noise((2, 3), device), noise((2,), device))


@each_operator
@pytest.mark.modes("cpu", "cuda")
def test_runs_under_torch_compile(device, name):
    op = getattr(ops, name)
    torch.compiler.reset()
    compiled = torch.compile(lambda *args: op(*args) * 2, backend="aot_eager", fullgraph=True)
    for batch in (2, 3):
        args = arguments(name, device, batch)
        torch.testing.assert_close(compiled(*args), op(*args) * 2, rtol=0, atol=0)


def test_importing_compiles_nothing():
    script = """if True:
        import torch, torch_tile.ops as ops
        counts = (getattr(ops, name)._runner.binaries.compilations for name in ops.__all__)
        print(sum(counts), torch.ops.tile.add)
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "0 tile.add\n", result.stderr


def test_each_mode_reaches_its_backend(backend, device):
    ops.add(*arguments("add", device))
    assert last_backend(torch_tile.ops.add) == backend


@each_operator
@pytest.mark.modes("cpu", "sim", "cuda")
@pytest.mark.full("sim")
def test_new_batch_sizes_and_lengths_do_not_compile_again(device, name):
    kernel = getattr(torch_tile.ops, name)
    # A contiguous length that is a multiple of the vector width has code of its own.
    for batch, length in ((2, 24), (3, 21)):
        getattr(ops, name)(*arguments(name, device, batch, length))
    before = compilations(kernel)
    for batch, length in ((3, 24), (2, 31), (4, 32), (1, 51), (5, 17)):
        args = arguments(name, device, batch, length)
        got = getattr(ops, name)(*args)
        assert compilations(kernel) == before, (batch, length)
        torch.testing.assert_close(got, kernel.bind(args).run_ref(*args), rtol=2e-2, atol=2e-2)


@pytest.mark.parametrize("name", ["attention", "rms_norm", "linear"])
@pytest.mark.modes("cpu", "cuda")
def test_200_lengths_take_at_most_8_compilations(device, name):
    kernel = getattr(torch_tile.ops, name)
    kernel.reset()
    before = compilations(kernel)
    for length in [*range(1, 181), *range(200, 2200, 100)]:
        getattr(ops, name)(*arguments(name, device, 1, length))
    assert 1 <= compilations(kernel) - before <= 8


@each_operator
@pytest.mark.modes("cpu", "cuda")
def test_a_warm_call_runs_no_python_of_ours(device, name):
    op, args = getattr(ops, name), arguments(name, device)
    op(*args)
    files = []
    sys.setprofile(lambda frame, event, arg: files.append(frame.f_code.co_filename))
    try:
        op(*args)
    finally:
        sys.setprofile(None)
    assert not [file for file in files if "torch_tile" in file]
