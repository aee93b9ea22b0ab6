"""Calling, binding and specialising kernels."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import torch_tile as tt
import torch_tile.language as hl
from kernel_testing import compilations, cubins, last_backend, run_ir
from op_testing import compiled
from torch_tile import exc


def affine(x, gain=2.0, *, shift=0):
    out = torch.empty_like(x)
    for tile in hl.tile(x.size()):
        out[tile] = x[tile] * gain + shift
    return out


def test_keywords_defaults_and_numbers_share_one_binary(device, mode, backend):
    kernel, x = tt.kernel(affine), torch.arange(10.0, device=device)
    assert torch.equal(kernel(x), x * 2)
    assert torch.equal(kernel(x, 3.0, shift=2**40), x * 3 + 2**40)
    assert torch.equal(kernel(gain=-1.0, x=x), -x)
    assert compilations(kernel) == (mode != "ref")
    assert last_backend(kernel) == backend
    with pytest.raises(TypeError, match="affine.*positional"):
        kernel(x, 1.0, 2)
    with pytest.raises(TypeError, match="affine.*'x'"):
        kernel(gain=1.0)


@pytest.mark.modes("cpu", "cuda")
def test_dynamic_sizes_compile_once_for_each_size_class(device):
    kernel = tt.kernel(affine, static_shapes=False)
    for rows in [*range(40), *range(40, 3000, 37)]:
        x = torch.randn(rows, 8, device=device)
        assert torch.equal(kernel(x), x * 2)
    assert compilations(kernel) <= 5


@compiled
def test_a_plan_for_aligned_tensors_refuses_others(device):
    kernel = tt.kernel(affine, static_shapes=False, config=tt.Config(block_sizes=[4, 32]))
    storage = torch.randn(2000, device=device)
    for size, stride, start in [(64, 64, 0), (64, 64, 1), (64, 65, 0), (61, 64, 0)]:
        x = storage.as_strided((9, size), (stride, 1), start)
        assert torch.equal(kernel(x), x * 2)


def test_offsets_past_32_bits_widen_the_indices():
    kernel = tt.kernel(affine, static_shapes=False)

    def traced(stride):
        x = torch.empty_strided((3, 8), (stride, 1), device="meta")
        return str(kernel.bind([x])._trace(None).functions[0])

    assert "wide" in traced(2**30 + 8) and "wide" not in traced(2**20)


@compiled
def test_overlapping_arguments_get_their_own_code(device):
    @tt.kernel(static_shapes=False)
    def bump(source, target):
        out = torch.empty_like(source)
        for i in hl.tile(source.size(0)):
            before = source[i]
            target[i] = target[i] + 1.0
            out[i] = source[i] - before
        return out

    x, y = torch.zeros(2, 24, device=device)
    for source, target, change in [(x, y, 0), (x, x, 1), (y, x, 0), (y[:], y, 1)]:
        version = target._version
        assert bump(source, target).tolist() == [change] * 24
        assert target._version > version
    assert compilations(bump) == 2


@compiled
def test_a_new_lambda_with_new_captures_reuses_the_code(device):
    @tt.kernel
    def apply(x, change):
        out = torch.empty_like(x)
        for i in hl.tile(x.size(0)):
            out[i] = change(x[i], i)
        return out

    def adding(bias, gain):
        return lambda value, i: value * gain + bias[i]

    x = torch.arange(8.0, device=device)
    for gain in (1.0, 2.0, 3.0):
        bias = x + gain
        assert torch.equal(apply(x, adding(bias, gain)), x * gain + bias)
    assert compilations(apply) == 1


TABLE = torch.zeros(8)


@pytest.mark.modes("cpu")
def test_a_global_tensor_is_read_in_every_call(device, monkeypatch):
    @tt.kernel
    def add_table(x):
        out = torch.empty_like(x)
        for i in hl.tile(x.size(0)):
            out[i] = x[i] + TABLE[i]
        return out

    x = torch.ones(8)
    for value in (1.0, 2.0):
        monkeypatch.setitem(globals(), "TABLE", torch.full([8], value))
        assert torch.equal(add_table(x), x + value)
        TABLE.add_(5)
        assert torch.equal(add_table(x), x + value + 5)
    assert compilations(add_table) == 1


@compiled
def test_a_kernel_keeps_no_argument_alive(device):
    kernel, x = tt.kernel(affine), torch.ones(4, device=device)
    references = [weakref.ref(x), weakref.ref(kernel(x)), weakref.ref(kernel(x))]
    del x
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


@pytest.mark.modes("cpu", "cuda")
def test_threads_share_a_kernel(device):
    kernel = tt.kernel(affine, static_shapes=False)
    inputs = [torch.randn(size % 50, 8, device=device) for size in range(200)]
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda x: torch.equal(kernel(x), x * 2), inputs))


def block_size_of(x):
    out = torch.empty_like(x)
    for i in hl.tile(x.size(0)):
        out[i] = i.block_size
    return out


@compiled
def test_configs_are_chosen_for_each_binding(device):
    configs = [{"block_sizes": [4]}, {"block_sizes": [8]}]
    kernel = tt.kernel(block_size_of, configs=configs, autotune_baseline_fn=lambda x: x + 4)
    x, y = torch.zeros(64, device=device), torch.zeros(65, device=device)
    bound = kernel.bind((x,))
    assert bound(x)[0] == 4
    assert bound.compile_config(tt.Config(block_sizes=[32]))(x)[0] == 32
    bound.set_config(tt.Config(block_sizes=[16]))
    assert (kernel(x)[0], kernel(y)[0], bound.run_ref(x)[0]) == (16, 4, 16)
    kernel.reset()
    assert kernel(x)[0] == 4
    assert tt.kernel(block_size_of)(x)[0] == bound.config_spec.default_config().block_sizes[0]
    with pytest.raises(exc.InvalidConfig, match="2 block sizes, but block_size_of has 1"):
        bound.compile_config(tt.Config(block_sizes=[4, 4]))


def test_a_changed_setting_takes_effect():
    kernel, x = tt.kernel(affine, backend="cpu"), torch.ones(4)
    kernel(x)
    kernel.settings.ref_mode = tt.RefMode.EAGER
    kernel(x)
    assert last_backend(kernel) == "ref"


@pytest.mark.parametrize("place", ["cpu", "meta"])
def test_source_for_any_target_needs_no_device(place):
    kernel = tt.kernel(affine)
    bound = kernel.bind((torch.empty(64, 64, device=place),))
    assert "__global__" in bound.to_code(backend="cuda", arch="sm_86")
    assert "define " in bound.to_code(backend="cpu")
    (cubin,) = cubins(bound)
    assert cubin.image.startswith(b"\x7fELF") and cubin.registers > 0 and cubin.spill_bytes == 0
    assert compilations(kernel) == 0


def test_meta_tensors_give_shapes():
    out = tt.kernel(affine)(torch.empty(3, 5, device="meta").t())
    assert (out.device.type, out.shape, out.stride()) == ("meta", (5, 3), (1, 5))


def test_a_missing_backend_falls_back_and_warns_once():
    kernel, x = tt.kernel(affine, backend="tileir", fallback="warn"), torch.ones(4)
    with pytest.warns(exc.EagerFallback, match="tileir") as caught:
        assert torch.equal(kernel(x), kernel(x * 2) / 2)
    assert len(caught) == 1 and last_backend(kernel) == "ref"
    kernel.settings.fallback = "error"
    with pytest.raises(exc.BackendUnsupported, match="tileir"):
        kernel(x)


@pytest.mark.parametrize("is_traced", [True, False])
def test_a_loop_that_cannot_compile_falls_back_with_each_effect_once(is_traced):
    @tt.kernel(backend="cpu", fallback="warn")
    def rotate(x):
        out = torch.empty_like(x) if is_traced else x + 0
        for i in hl.tile(x.size(0)):
            out[i] = x[i]
            x[i] = x[i] * x[i]
        return out

    x = torch.full([4], 1j)
    with pytest.warns(exc.EagerFallback, match="complex") as caught:
        assert [rotate(x)[0].item() for _ in range(3)] == [1j, -1, 1]
    assert len(caught) == 1 and last_backend(rotate) == "ref"
    rotate(torch.ones(4))
    assert last_backend(rotate) == "cpu"


def test_the_driver_can_find_a_kernel_by_its_name():
    @tt.kernel
    def double(x):
        for i in hl.tile(x.size(0)):
            x[i] = x[i] * 2

    loops = double.bind([torch.ones(64)])._trace(None, "cuda")
    kernel = tt._C.compile_for_gpu(*loops.functions, *loops.configs, loops.backend.target, None)
    assert f"entry function '{kernel.name}'" in cubins(double.bind([torch.ones(64)]))[0].log


def test_a_mistake_never_falls_back():
    @tt.kernel(backend="cpu", fallback="warn")
    def too_many_indices(x):
        for i in hl.tile(x.size(0)):
            x[i, 0, 0] = 1.0

    with pytest.raises(exc.RankMismatch):
        too_many_indices(torch.ones(2, 2))


def test_bad_arguments_are_named():
    @tt.kernel(backend="cpu")
    def copy(x, target):
        for i in hl.tile(4):
            target[i] = x[i]

    with pytest.raises(exc.DeviceMismatch, match="runs on cpu.*`target` is on meta"):
        copy(torch.ones(4), torch.ones(4, device="meta"))
    with pytest.raises(exc.NoTensorArgs):
        copy(1, 2)
    with pytest.raises(exc.InvalidAPIUsage, match="sparse"):
        copy(torch.ones(4).to_sparse(), torch.ones(4))
    with pytest.raises(exc.InvalidAPIUsage, match="resolve_neg"):
        copy(torch.ones(4), torch.ones(4, dtype=torch.complex64).conj().imag)


def test_a_second_loop_sees_what_the_first_wrote(device):
    @tt.kernel
    def twice(x):
        for i in hl.tile(4):
            x[i] = 1.0
        for j in hl.tile(4):
            x[j] = x[j] + 1.0
        return x

    assert twice(torch.zeros(4, device=device)).tolist() == [2.0] * 4


@compiled
def test_ir_text_runs_on_tensors(device):
    text = """kernel @scale {
      axis rows {slot=0}
      %p = param {alias=0, align=16} : ptr<f32>
      %gain = param : f32
      %x = tensor %p, 96, 1 : tensor<f32>
      grid 3 { ^(%i: i32)
        %begin = mul %i, 32 : i32
        %v = load %x, %begin, 32 {dims=[0]} : f32[rows]
        %w = mul %v, %gain : f32[rows]
        store %x, %w, %begin, 32 {dims=[0]}
      }
    }"""
    x = torch.arange(96.0, device=device)
    run_ir(text, [x, 0.5], tt.Config(block_sizes=[32]))
    assert torch.equal(x, torch.arange(96.0, device=device) / 2)


@pytest.mark.parametrize("option", [{"settings": {"fast_math": True}}, {"key": ["x"]}])
def test_an_option_of_the_wrong_type_is_named(option):
    with pytest.raises(exc.InvalidAPIUsage, match=f"`{next(iter(option))}` must be"):
        tt.kernel(affine, **option)
