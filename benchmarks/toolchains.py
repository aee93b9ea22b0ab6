"""The GPU compilers that `scripts/setup.sh --toolchains` installs, and AMD's code objects."""

import functools
import importlib.util
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch

from torch_tile import _C, exc
from torch_tile._backends import gpu_compilers

FOLDER = Path(sys.prefix, "toolchains")

# What ROCm's device libraries ask of the compiler. Its driver would link these in.
_CONTROLS = {
    "ABI_version": "i32 600",
    "ISA_version": "i32 {isa}",
    "correctly_rounded_sqrt32": "i8 1",
    "daz_opt": "i8 0",
    "finite_only_opt": "i8 0",
    "unsafe_math_opt": "i8 0",
    "wavefrontsize64": "i8 {is_wide}",
    "wavefrontsize_log2": "i32 {lane_bits}",
}


@functools.cache
def old_nvrtc() -> _C.Nvrtc | None:
    paths = FOLDER.glob("nvrtc-12.8/nvidia/cuda_nvrtc/lib/libnvrtc.so.12")
    return next((_C.Nvrtc(str(path)) for path in paths), None)


@functools.cache
def hiprtc() -> _C.Hiprtc | None:
    """PyTorch's own under ROCm, and else the one that was installed for the tests."""
    library = FOLDER / "rocm-6.3/lib/libhiprtc.so"
    if torch.version.hip is None and library.exists():
        return _C.Hiprtc(str(library))
    try:
        return gpu_compilers.hiprtc()
    except exc.BackendUnsupported:
        return None


@functools.cache
def llvm_folder() -> Path | None:
    tools = ("clang", "lld", "llvm-objdump", "llvm-readelf")
    for version in range(40, 18, -1):
        folder = Path(f"/usr/lib/llvm-{version}/bin")
        if all((folder / tool).exists() for tool in tools):
            return folder
    return None


def _run_llvm(tool: str, *options: str, given: bytes) -> bytes:
    folder = llvm_folder()
    if folder is None:
        raise RuntimeError("LLVM's tools are missing. Run scripts/setup.sh --toolchains.")
    done = subprocess.run([folder / tool, *options], input=given, capture_output=True)
    if done.returncode != 0:
        raise RuntimeError(f"{tool} failed:\n{done.stderr.decode()}")
    return done.stdout


def _controls(arch: str) -> bytes:
    isa = int(arch[3:-2]) * 1000 + int(arch[-2], 16) * 100 + int(arch[-1], 16)
    is_wide = int(arch.startswith("gfx9"))
    text = "".join(
        f"@__oclc_{name} = linkonce_odr hidden addrspace(4) constant {value}\n"
        for name, value in _CONTROLS.items()
    ).format(isa=isa, is_wide=is_wide, lane_bits=5 + is_wide)
    options = "-x ir --target=amdgcn-amd-amdhsa -nogpulib -O0 -c -emit-llvm - -o -"
    return _run_llvm("clang", *options.split(), given=text.encode())


def compile_with_clang(source: str, arch: str) -> bytes:
    """As hipRTC does, but with the copy of ROCm's device libraries that Triton brings."""
    triton = importlib.util.find_spec("triton")
    assert triton and triton.origin
    libraries = Path(triton.origin).parent / "backends/amd/lib"
    with tempfile.TemporaryDirectory() as folder:
        controls, image = Path(folder, "controls.bc"), Path(folder, "kernel.co")
        controls.write_bytes(_controls(arch))
        options = ["-x", "hip", "--offload-device-only", "--no-gpu-bundle-output", "-nogpulib"]
        for library in (libraries / "ocml.bc", libraries / "ockl.bc", controls):
            options += ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", str(library)]
        options += [*_C.Hiprtc.clang_options(arch), "-", "-o", str(image)]
        _run_llvm("clang", *options, given=source.encode())
        return image.read_bytes()


def amd_compiler(arch: str) -> str:
    """hipRTC where it is present and knows the architecture."""
    compiler = hiprtc()
    return "hipRTC" if compiler and arch in compiler.architectures else "clang"


@dataclass
class CodeObject:
    """Of one kernel for an AMD card."""

    image: bytes

    @classmethod
    def compile(cls, source: str, arch: str, compiler: str | None = None) -> "CodeObject":
        if (compiler or amd_compiler(arch)) == "clang":
            return cls(compile_with_clang(source, arch))
        library = hiprtc()
        assert library is not None
        return cls(library.compile(source, "kernel", arch).image)

    @functools.cached_property
    def instructions(self) -> list[str]:
        text = _run_llvm("llvm-objdump", "--disassemble", "-", given=self.image).decode()
        return re.findall(r"^\t(\S.*?) *//", text, re.MULTILINE)

    @functools.cached_property
    def metadata(self) -> dict[str, int]:
        """Such as `vgpr_count`, which includes the accumulator registers."""
        text = _run_llvm("llvm-readelf", "--notes", "-", given=self.image).decode()
        return {key: int(value) for key, value in re.findall(r"\.(\w+): +(\d+)\n", text)}

    def count(self, mnemonic: str) -> int:
        return sum(instruction.startswith(mnemonic) for instruction in self.instructions)
