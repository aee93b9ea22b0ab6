"""Puts kernels through Triton's compiler, which refuses much that its interpreter accepts."""

import zlib

from torch_tile import _C
from torch_tile._backends.compiling import Backend
from torch_tile._backends.source.triton_backend import gpu_target

ARCHS = ("sm_90a", "gfx942")
SHARE = 16  # One kernel in so many goes all the way for each of those.

_compile = Backend.compile


def program_for(function, config, backend, arch):
    target = _C.source_target("triton", arch)
    return _compile(backend._replace(target=target), function, config).compiled, target


def compiled_for(bound, arch, config=None):
    """Each top-level loop, as Triton's CompiledKernel."""
    loops = bound._trace(config, "triton", arch)
    pairs = zip(loops.functions, loops.configs)
    programs = (program_for(*pair, loops.backend, arch) for pair in pairs)
    return [program.compile(target) for program, target in programs]


def check_types(program, arch):
    """Runs only Triton's front end, which takes a small part of the time."""
    from triton._C.libtriton import ir
    from triton.compiler import make_backend

    backend, context = make_backend(gpu_target(arch)), ir.context()
    options = backend.parse_options(program.options)
    ir.load_dialects(context)
    backend.load_dialects(context)
    tools = backend.get_codegen_implementation(options), backend.get_module_map()
    program.source().make_ir(gpu_target(arch), options, *tools, context)


def compile_too(monkeypatch, archs):
    def compile_all(backend, function, config, observer=None):
        binary = _compile(backend, function, config, observer)
        if backend.name == "triton":
            number = zlib.crc32(str(function).encode()) % SHARE
            chosen = archs.split(",") if archs else ARCHS[number : number + 1]
            for arch in chosen:
                program, target = program_for(function, config, backend, arch)
                program.compile(target)
            if not chosen:
                check_types(binary.compiled, binary.arch)
        return binary

    monkeypatch.setattr(Backend, "compile", compile_all)
