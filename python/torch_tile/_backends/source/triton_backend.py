"""Triton: compiled for NVIDIA's and AMD's cards, and interpreted for tensors on the CPU."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ... import _C, exc
from .base import Launcher, SourceBackend, wrong_device
from .binary import SourceBinary

# In no string or comment.
_ASSEMBLY = re.compile(r'(?m)^[^"#\n]*= tl\.inline_asm_elementwise\(')


class _Pointer(int):
    """All that a launch needs of a tensor, at a fraction of the cost of making one."""

    dtype: torch.dtype
    device: str

    def data_ptr(self) -> int:
        return int(self)

    def view(self, dtype: torch.dtype) -> _Pointer:
        return _pointer_type(dtype, self.device)(self)


@functools.cache
def _pointer_type(dtype: torch.dtype, device: str) -> type[_Pointer]:
    return type("Pointer", (_Pointer,), {"dtype": dtype, "device": device})


class _StandIn:
    """For a kernel in its module: `kernel[grid](*arguments, **options)` calls `launch`."""

    def __init__(self, launch: Callable[..., None]) -> None:
        self._launch = launch

    def __getitem__(self, grid: tuple[int]) -> Callable[..., None]:
        return functools.partial(self._launch, grid[0])


class Program:
    """The kernel of a binary, with what its launcher passes it. This needs no card."""

    def __init__(self, binary: SourceBinary) -> None:
        self._binary, self._scope = binary, vars(binary.module)
        self._name = next(name for name in self._scope if name.startswith("tile_"))
        device = binary.device_type
        self._kinds: list[Callable[[Any], Any]] = [
            _pointer_type(param.torch_dtype, device) if param.is_tensor else lambda number: number
            for param in binary.params
        ]
        self.kernel = self._scope[self._name]
        self.compiled: Any = None
        # Any numbers will do that are aligned as the real ones.
        self.launcher(self._note)([16 * param.divisor for param in binary.params])

    def _note(self, programs: int, *arguments: Any, **options: Any) -> None:
        self.arguments, self.options = arguments, options

    def launcher(self, launch: Callable[..., None]) -> Launcher:
        """Runs the printed launcher, with `launch(programs, *arguments, **options)` as its end."""
        self._scope[self._name] = _StandIn(launch)
        printed, kinds = self._scope[self._binary.launcher], self._kinds
        return lambda numbers: printed(*[kind(x) for kind, x in zip(kinds, numbers)])

    def source(self) -> Any:
        """With the alignment that the plan's guards have made sure of."""
        from triton.compiler import ASTSource
        from triton.runtime.jit import JITFunction, mangle_type

        kernel = self.kernel
        if not isinstance(kernel, JITFunction):
            raise exc.BackendUnsupported(
                "Under TRITON_INTERPRET, Triton compiles nothing. Unset it, or pass CPU tensors."
            )
        signature = {
            param.name: param.annotation or mangle_type(argument)
            for param, argument in zip(kernel.params, self.arguments, strict=True)
        }
        facts = {
            (i,): [["tt.divisibility", param.divisor & -param.divisor]]
            for i, param in enumerate(self._binary.params)
            if param.divisor % 2 == 0 and param.divisor > 0
        }
        return ASTSource(kernel, signature, attrs=facts)

    def compile(self, target: _C.Target) -> Any:
        """Through Triton's cache. The stages are lowered until they fit."""
        import triton

        source, options = self.source(), dict(self.options)
        while True:
            try:
                compiled = triton.compile(source, gpu_target(target.name), options)
            except (triton.TritonError, RuntimeError) as error:
                raise exc.BackendUnsupported(f"Triton refuses this kernel: {error}") from error
            if compiled.metadata.shared <= target.shared_bytes:
                return compiled
            if options["num_stages"] == 1:
                raise exc.InvalidConfig(
                    f"Under Triton, this config needs {compiled.metadata.shared} bytes of shared "
                    f"memory even with one stage, but {target.name} has {target.shared_bytes}."
                )
            options["num_stages"] -= 1


def gpu_target(arch: str) -> Any:
    from triton.backends.compiler import GPUTarget

    if arch.startswith("gfx"):
        return GPUTarget("hip", arch, 64 if arch.startswith("gfx9") else 32)
    return GPUTarget("cuda", int(arch.removeprefix("sm_").rstrip("af")), 32)


class Triton(SourceBackend):
    name = "triton"
    packages = ("triton",)
    default_arch = "sm_90a"

    def check_device(self, device: torch.device) -> None:
        if device.type not in ("cuda", "cpu"):
            raise wrong_device(self.name, "a GPU or the CPU", device)

    def compile(self, binary: SourceBinary) -> None:
        binary.compiled = program = Program(binary)
        if binary.device_type == "cuda":
            program.compiled = program.compile(_C.source_target(self.name, binary.arch))

    def launcher(self, binary: SourceBinary, device: torch.device) -> Launcher:
        if binary.compiled is None:  # In the tuner's worker.
            self.compile(binary)
        program: Program = binary.compiled
        if device.type != "cuda":
            if _ASSEMBLY.search(binary.source):
                raise exc.BackendUnsupported("Triton's interpreter cannot run inline assembly.")
            from .triton_interpreter import interpret

            return program.launcher(functools.partial(interpret, program.kernel))
        return _on_card(program, device)


def _on_card(program: Program, device: torch.device) -> Launcher:
    compiled, index = program.compiled, device.index
    with torch.cuda.device(device):
        compiled[1, 1, 1]  # This loads it.

    def launch(programs: int, *arguments: Any, **options: Any) -> None:
        compiled[programs, 1, 1](*arguments, stream=torch._C._cuda_getCurrentRawStream(index))

    printed = program.launcher(launch)

    def on_device(numbers: Sequence[Any]) -> None:
        with torch.cuda.device(index):
            # Also gives a new thread its context, which a descriptor needs before the launch.
            torch.cuda.is_current_stream_capturing()
            printed(numbers)

    return on_device
