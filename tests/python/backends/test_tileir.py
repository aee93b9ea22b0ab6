"""What is Tile IR's own. The language and the operators also run in its two modes."""

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from op_testing import assert_exact, whole
from portable_testing import check_operator, each_dtype, each_operator, searched_sizes
from torch_tile import exc, ops
from torch_tile._backends.source import tileir_backend
from torch_tile._backends.source.binary import run_source

tileir_testing = pytest.importorskip("tileir_testing")

BACKEND = "tileir"


def kernel(function, *block_sizes):
    return tt.kernel(function, config=tt.Config(block_sizes=list(block_sizes)), backend="tileir")


@each_operator
@each_dtype
def test_operators(device, name, dtype):
    check_operator(name, device, dtype)


@pytest.mark.modes("sim")
@each_operator
@pytest.mark.parametrize("arch", ["sm_90", "sm_100"])
def test_operators_compile(mode, monkeypatch, record_property, name, arch):
    if not tileir_testing.has_tileiras():
        pytest.skip("there is no tileiras")
    cubins = []

    def compile_too(kernel, arguments):
        cubins.append(tileir_testing.export(kernel, arguments, arch))

    tileir_testing.run_on_the_host(monkeypatch, compile_too)
    monkeypatch.setattr(tileir_backend.TileIr, "default_arch", arch)
    check_operator(name, "cpu", torch.bfloat16)
    assert cubins and all(cubin.startswith(b"\x7fELF") for cubin in cubins)
    record_property("compiler", "tileiras")


def copy(x, out, first: hl.constexpr, spare: hl.constexpr):
    for rows, columns in hl.tile([first, 0], [x.size(0) - spare, x.size(1)]):
        out[rows, columns] = x[rows, columns]


@pytest.mark.parametrize(
    "block_size,first,spare,load,store",
    [
        (8, 0, 0, "ct.load(x", "ct.store(out"),
        (8, 0, 2, "ct.load(x", "ct.scatter(out"),
        (8, 3, 0, "ct.gather(x", "ct.scatter(out"),
        (6, 0, 0, "ct.gather(x", "ct.scatter(out"),
    ],
)
def test_whole_tiles_move_where_they_can(device, block_size, first, spare, load, store):
    x, out = whole(device, 21, 50), whole(device, 21, 50, seed=1)
    want = out.clone()
    want[first : 21 - spare] = x[first : 21 - spare]
    copier = kernel(copy, block_size, 16)
    copier(x, out, first, spare)
    assert_exact(out, want)
    code = copier.bind((x, out, first, spare)).to_code()
    assert load in code and store in code


def test_a_search_keeps_to_powers_of_two():
    for sizes in searched_sizes("matmul", "tileir", [4096, 4096], [4096, 4096]):
        assert all(size.bit_count() == 1 for size in sizes)


def test_what_it_lacks_is_refused_at_its_line(device):
    def peak(x, out):
        for tile in hl.tile(x.size(0)):
            hl.atomic_max(out, [0], x[tile].amax(0))

    with pytest.raises(exc.BackendUnsupported, match="no atomic max of f32") as caught:
        kernel(peak, 8)(whole(device, 20), whole(device, 1))
    assert caught.value.line == peak.__code__.co_firstlineno + 2


@pytest.mark.parametrize("missing", ["package", "compiler"])
def test_a_missing_part_names_the_extra(monkeypatch, missing):
    if missing == "package":
        monkeypatch.setattr(tileir_backend.TileIr, "packages", ("no_such.package",))
    else:
        monkeypatch.setattr(tileir_backend, "_has_compiler", lambda: False)
    with pytest.raises(exc.BackendUnsupported, match=r"torch-tile\[tileir\]"):
        kernel(copy, 8, 8)(torch.ones(4, 4), torch.ones(4, 4), 0, 0)


def test_the_printed_file_needs_no_torch_tile(device):
    x, weight = whole(device, 19, 257), whole(device, 257)
    code = ops.rms_norm.bind((x, weight)).to_code(backend="tileir")
    assert "torch_tile" not in code
    module = run_source(code)
    if device == "cpu":
        module._launch = lambda kernel, programs, _, arguments: tileir_testing.interpret(
            kernel, programs, arguments
        )
    torch.testing.assert_close(module.rms_norm(x, weight), torch.rms_norm(x, [257], weight, 1e-6))
