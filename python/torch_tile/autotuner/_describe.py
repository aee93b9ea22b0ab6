"""Arguments, configs and devices as text that is the same in every process."""

from __future__ import annotations

import contextlib
import enum
import functools
import platform
import re
from collections.abc import Mapping
from typing import Any

import torch

from .._frontend.objects.structure import MAX_DEPTH, is_plain, parts_of
from ..language import constexpr

_TENSOR = re.compile(r"(?<=tensor )(\w+)\[([\d, ]*)\]")


def describe(value: Any, is_constant: bool = False, depth: int = 0) -> str:
    """A number is only its type, unless it is a constant."""
    if isinstance(value, constexpr):
        return describe(value.value, True, depth)
    if isinstance(value, torch.Tensor):
        return _describe_tensor(value)
    if type(value) in (int, float) and not is_constant:
        return type(value).__name__
    if isinstance(value, torch.device):
        return value.type
    if is_plain(value):
        return str(value) if isinstance(value, enum.Enum) else repr(value)
    name = getattr(value, "__name__", type(value).__name__)
    parts = parts_of(value) if depth < MAX_DEPTH else None
    items = [describe(item, is_constant, depth + 1) for item in parts.items] if parts else []
    if callable(value):
        items = [item for item in items if item != "None"]
    if isinstance(value, set | frozenset):
        items.sort()
    return f"{name}({', '.join(items)})" if items else name


def _describe_tensor(x: torch.Tensor) -> str:
    text = f"tensor {str(x.dtype).removeprefix('torch.')}{list(x.shape)}"
    is_usual = x.ndim == 0 or x.stride(-1) == 1 or x.size(-1) == 1
    return text if is_usual else f"{text} strided"


def respelled(text: str) -> str | None:
    """With spaces as `describe` puts them; None if it starts like a tensor, and is none."""
    if any(re.search(r"\d{20}", shape) for _, shape in _TENSOR.findall(" ".join(text.split()))):
        return None  # No size is that long.
    if not re.match(r"(?i)\s*(tensor\s|[\w.]+\s*\[)", text):
        return text.strip()
    text = re.sub(r"\s*,\s*", ", ", " ".join(text.split()))
    found = re.fullmatch(r"tensor (\w+)\[(\d+(, \d+)*)?\]( strided)?", text)
    dtype = found and getattr(torch, found[1], None)
    return text if found and str(dtype) == f"torch.{found[1]}" else None


def without_sizes(text: str) -> str:
    return _TENSOR.sub(lambda found: f"{found[1]}/{len(sizes_in('tensor ' + found[0]))}", text)


def sizes_in(text: str) -> list[int]:
    return [int(size) for _, shape in _TENSOR.findall(text) for size in re.findall(r"\d+", shape)]


def as_json(value: Any) -> Any:
    """What JSON cannot hold becomes its description."""
    if isinstance(value, Mapping):
        return {str(name): as_json(value[name]) for name in sorted(value, key=str)}
    if isinstance(value, list | tuple):
        return list(map(as_json, value))
    is_json = value is None or type(value) in (bool, int, float, str)
    return value if is_json else describe(value, is_constant=True)


@functools.cache
def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()
