"""What works on this machine. A backend works if a small kernel gives the right result on it."""

from __future__ import annotations

import importlib.metadata
import platform
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ... import _C, exc
from ... import language as hl
from ..._backends import disk_cache
from ..._backends.compiling import choose_backend
from ..._kernel import kernel
from ..._runtime.shortcut import python_tensors
from ..._settings import BACKENDS, RefMode

_ARCH = "sm_90a"


def version() -> str:
    try:
        return importlib.metadata.version("torch-tile")
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"


def facts() -> Iterator[tuple[str, str]]:
    yield "torch-tile", version()
    yield "PyTorch", f"{torch.__version__}, on Python {platform.python_version()}"
    yield "cache", str(disk_cache.store().folder)
    yield "calls", _call_path()
    yield "cpu", _outcome(_check_cpu)
    yield "cuda", _outcome(lambda: _check_cards("cuda", "CUDA", torch.version.cuda))
    yield "NVRTC", _outcome(lambda: _check_compiler("cuda"))
    yield "hip", _outcome(lambda: _check_cards("hip", "ROCm", torch.version.hip))
    yield "hipRTC", _outcome(lambda: _check_compiler("hip"))
    yield f"sim:{_ARCH}", _outcome(lambda: _run("cpu", backend=f"sim:{_ARCH}"))
    yield "ref-eager", _outcome(lambda: _run("cpu", ref_mode=RefMode.EAGER))
    for name in BACKENDS:
        if name not in ("cpu", "cuda", "hip", "cute"):
            yield name, _outcome(lambda: _check_source(name))  # noqa: B023 (Called at once.)


def _call_path() -> str:
    if python_tensors():
        return "direct, through LibTorch's internals"
    reason = _C.reason_to_avoid_internals() or "this PyTorch is not laid out as expected"
    return f"slower, without LibTorch's internals: {reason}"


def _outcome(check: Callable[[], str | None]) -> str:
    try:
        detail = check()
    except Exception as error:
        return f"no: {str(error).strip().splitlines()[0]}"
    return f"works: {detail}" if detail else "works"


def _doubled(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    for tile in hl.tile(x.size(0)):
        out[tile] = x[tile] * 2
    return out


def _probe(**settings: Any) -> Any:
    usual = {"ref_mode": RefMode.OFF, "fallback": "error", "autotune_effort": "none"}
    return kernel(_doubled, **usual | settings)


def _run(device: str, **settings: Any) -> None:
    x = torch.arange(100.0, device=device)
    if not torch.equal(_probe(**settings)(x), x * 2):
        raise exc.InternalError("A kernel that doubles a vector gave a wrong result.")


def _check_cpu() -> str:
    _run("cpu", backend="cpu")
    return f"{_C.cpu_target(1).name}, {torch.get_num_threads()} thread(s)"


def _check_source(backend: str) -> None:
    is_on_a_card = backend != "pallas" and torch.cuda.is_available()
    _run("cuda" if is_on_a_card else "cpu", backend=backend)


def _check_cards(backend: str, toolkit: str, toolkit_version: str | None) -> str:
    if toolkit_version is None:
        raise exc.BackendUnsupported(f"This PyTorch was built without {toolkit}.")
    torch.cuda.init()  # Its error says whether the driver or a card is missing.
    ordinals = range(torch.cuda.device_count())
    for ordinal in ordinals:
        _run(f"cuda:{ordinal}", backend=backend)
    return ", ".join(
        f"{torch.cuda.get_device_name(i)} ({_C.device_target(i).name})" for i in ordinals
    )


def _check_compiler(name: str) -> str:
    backend = choose_backend(name, torch.device("cpu"))
    source = _probe().bind((torch.ones(100),)).to_code(backend=name)
    compiler = backend.compiler()
    assert compiler is not None
    compiler.compile(source, _doubled.__name__, backend.target.name)
    return f"compiles for {backend.target.name}"
