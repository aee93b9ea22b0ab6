"""Every operator of the library, backward included, through the real compilers. None runs."""

import sys

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import torch_tile as tt
import torch_tile.language as hl
from benchmarks import toolchains
from benchmarks.toolchains import CodeObject
from kernel_testing import sources
from op_samples import WITH_GRADIENT, arguments, each_operator
from torch_tile import exc, ops
from torch_tile._backends.gpu_compilers import nvrtc

NVIDIA = ["sm_80", "sm_86", "sm_89", "sm_90", "sm_90a", "sm_100", "sm_120"]
AMD = ["gfx90a", "gfx942", "gfx950", "gfx1100"]
NVRTCS = {"PyTorch's NVRTC": nvrtc, "NVRTC 12.8": toolchains.old_nvrtc}
TOOLCHAINS = [f"{name}: {arch}" for name in NVRTCS for arch in NVIDIA] + AMD

KERNELS = {
    value.name: value
    for name, module in list(sys.modules.items())
    if name.startswith("torch_tile.ops.")
    for value in vars(module).values()
    if isinstance(value, tt.Kernel) and hasattr(torch.ops.tile, value.name)
}


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.bound = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "tile":
            kernel = KERNELS[operator.overloadpacket.__name__]
            self.bound.append((kernel, kernel.normalize_args(*args, **kwargs or {})))
        return operator(*args, **kwargs or {})


def calls_of(name):
    """What the operator calls without a gradient, and then with its backward."""
    operator = getattr(torch.ops.tile, name)
    args = [x.to("meta") if torch.is_tensor(x) else x for x in arguments(name, "cpu", length=256)]
    with Calls() as calls:
        operator(*args)
        if name in WITH_GRADIENT:
            leaves = [x for x in args if torch.is_tensor(x) and x.is_floating_point()]
            for leaf in leaves:
                leaf.requires_grad_()
            out = operator(*args)
            torch.autograd.grad(out, leaves, torch.empty_like(out))
    if name == "embedding":  # What its backward calls when it must be deterministic.
        calls.bound.append((KERNELS["_embedding_backward_in_order"], calls.bound[-1][1]))
    if name == "attention":  # What its backward calls on Hopper.
        calls.bound.append((KERNELS["_attention_backward"], calls.bound[-1][1]))
    return calls.bound


def sources_of(calls, arch):
    return {code for kernel, args in calls for code in sources(kernel.bind(args), arch)}


def nvrtc_called(name, report):
    compiler = NVRTCS[name]()
    if compiler is None:
        pytest.skip(f"{name} is not installed")
    report(name)
    return compiler


@pytest.fixture
def report(record_property):
    """The end of the run names the compilers that were used."""
    return lambda compiler: record_property("compiler", compiler)


def test_the_samples_reach_every_kernel_of_the_library():
    reached = {kernel.name for name in ops.__all__ for kernel, _ in calls_of(name)}
    assert reached == set(KERNELS)


@pytest.mark.matrix
@each_operator
@pytest.mark.parametrize("toolchain", TOOLCHAINS)
def test_each_operator_compiles(name, toolchain, report):
    check_compiles(name, calls_of(name), toolchain, report)


@pytest.mark.parametrize(
    "toolchain", ["NVRTC 12.8: sm_80", "NVRTC 12.8: sm_100", "gfx942", "gfx1100"]
)
def test_wide_misaligned_rows_compile(toolchain, report):
    x = torch.empty([64, 20001], dtype=torch.float16, device="meta")
    check_compiles("softmax", [(KERNELS["softmax"], (x,))], toolchain, report)


def test_rows_that_warm_the_cache_do_not_crash_the_older_ptxas(report):
    check_compiles("rms_norm", calls_of("rms_norm"), "NVRTC 12.8: sm_120", report)


def check_compiles(name, calls, toolchain, report):
    if toolchain in AMD:
        report(f"{toolchains.amd_compiler(toolchain)} for {toolchain}")
        for source in sources_of(calls, toolchain):
            assert CodeObject.compile(source, toolchain).metadata["vgpr_count"] > 0
        return
    library, arch = toolchain.split(": ")
    compiler = nvrtc_called(library, report)
    for source in sources_of(calls, arch):
        code = compiler.compile(source, name, arch)
        assert code.image.startswith(b"\x7fELF")
        assert f"for '{arch}'" in code.log


@tt.kernel
def doubled(x):
    for span in hl.tile(x.size(0)):
        x[span] = x[span] * 2


@pytest.mark.parametrize(
    ("library", "arch", "ptx"),
    [
        ("NVRTC 12.8", "sm_103", "sm_100"),
        ("NVRTC 12.8", "sm_121", "sm_120"),
        ("NVRTC 12.8", "sm_150", "sm_120"),
        ("PyTorch's NVRTC", "sm_150", "sm_120"),
    ],
)
def test_a_card_newer_than_nvrtc_gets_ptx(library, arch, ptx, report):
    source = doubled.bind((torch.ones(64),)).to_code(arch=arch)
    image = nvrtc_called(library, report).compile(source, "doubled", arch).image
    assert f"\n.target {ptx}\n".encode() in image
    assert b".entry tile_doubled(" in image
    assert image.endswith(b"\0")  # The driver takes it as a C string.


def test_an_architecture_that_ptx_cannot_serve_is_refused(report):
    with pytest.raises(exc.BackendUnsupported, match=r"cannot compile for sm_150a\. It knows sm_"):
        nvrtc_called("PyTorch's NVRTC", report).compile("", "empty", "sm_150a")
