"""Finds the run-time compilers: those that came with PyTorch, or else the system's."""

from __future__ import annotations

import functools
import importlib.util
import os
from pathlib import Path

import torch

from .. import _C, exc


@functools.cache
def nvrtc() -> _C.Nvrtc:
    majors = [torch.version.cuda.partition(".")[0]] if torch.version.cuda else ["13", "12"]
    package = importlib.util.find_spec("nvidia")
    folders = (package and package.submodule_search_locations) or []
    for major in majors:
        for folder in folders:
            for path in sorted(Path(folder).glob(f"*/lib/libnvrtc.so.{major}")):
                return _C.Nvrtc(str(path))
    return _C.Nvrtc(f"libnvrtc.so.{majors[0]}")


@functools.cache
def hiprtc() -> _C.Hiprtc:
    if torch.version.hip is not None:
        # It is linked to the right one, wherever this build of PyTorch keeps that.
        return _C.Hiprtc("libtorch_hip.so")
    folder = Path(os.environ.get("ROCM_PATH") or "/opt/rocm", "lib")
    for path in sorted(folder.glob("libhiprtc.so*")):
        return _C.Hiprtc(str(path))
    raise exc.BackendUnsupported(
        f"There is no hipRTC in {folder}. Use a ROCm build of PyTorch, or set ROCM_PATH."
    )
