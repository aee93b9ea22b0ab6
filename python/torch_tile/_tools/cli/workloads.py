"""Kernels and their arguments, as the command line spells them."""

from __future__ import annotations

import argparse
import ast
import importlib
import re
import runpy
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from ... import exc
from ..._base.tensors import TORCH_DTYPES
from ..._kernel import Kernel
from ..._kernel.bound import BoundKernel

_LIBRARY = "torch_tile.ops"  # It depends on this package, so it is known only by name.
_NAMES = ("f64", "f32", "f16", "bf16", "f8", "i64", "i32", "i8", "u8", "bool")
_DTYPES = {name: TORCH_DTYPES["f8e4m3" if name == "f8" else name] for name in _NAMES}
_TENSOR = re.compile(r"(?P<dtype>\w*)\[(?P<sizes>[\d, ]*)\](?::(?P<end>[1-9]\d*))?(?P<sort>\^)?")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "kernel",
        nargs="?",
        metavar="KERNEL",
        help="FILE.py:NAME, MODULE:NAME or a library operator",
    )
    parser.add_argument(
        "arguments",
        nargs="*",
        metavar="ARGUMENT",
        help="a random tensor such as [64,32], bf16[8] or i64[8]:100 (below 100; a last ^ sorts), "
        "a Python constant, or NAME=either",
    )
    parser.add_argument(
        "--ops", help="library operators at their usual sizes: softmax,matmul or all"
    )
    parser.add_argument("--device", help="default: cuda if there is a GPU, else cpu")
    parser.add_argument(
        "--dtype",
        choices=_DTYPES,
        help="of tensors that name none; default: bf16 on a GPU, else f32",
    )


def chosen(options: argparse.Namespace, for_gpu: bool = False) -> Iterator[tuple[str, BoundKernel]]:
    """Each kernel that the options name, with a label. `for_gpu` is for one that is not here."""
    if not options.kernel and not options.ops:
        raise exc.InvalidAPIUsage("Name a kernel, or some operators: --ops softmax,matmul")
    torch.manual_seed(0)
    device = _device(options.device or ("meta" if for_gpu else None))
    for_gpu |= device.type == "cuda"
    dtype = options.dtype or ("bf16" if for_gpu else "f32")
    wanted = [(options.kernel, options.arguments)] if options.kernel else []
    if options.ops:
        names = _samples() if options.ops == "all" else options.ops.split(",")
        wanted += [(name.strip(), []) for name in names]
    kernels = [_find(name) for name, _ in wanted]  # A wrong name shows before any work is done.
    for kernel, (name, words) in zip(kernels, wanted, strict=True):
        if not words and name in _samples():
            words = _samples()[name][for_gpu].split()
        bound = kernel.bind(arguments_for(kernel, words, dtype, device))
        yield " ".join([kernel.name, *words[:1]]), bound


def _device(name: str | None) -> torch.device:
    try:
        return torch.empty(
            0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")
        ).device
    except (AssertionError, RuntimeError) as error:
        raise exc.InvalidAPIUsage(f"Cannot use the device {name}: {error}") from None


def _samples() -> dict[str, tuple[str, str]]:
    return importlib.import_module(f"{_LIBRARY}._samples").SAMPLES


def _find(name: str) -> Kernel:
    place, _, attribute = name.rpartition(":")
    if place.endswith(".py"):
        sys.path.insert(0, str(Path(place).resolve().parent))  # As `python FILE` does.
        scope = runpy.run_path(place)
    elif place:
        sys.path.insert(0, "")  # As `python -m` does.
        scope = vars(importlib.import_module(place))
    else:
        scope = vars(importlib.import_module(_LIBRARY))
    kernels = {key: each for key, each in scope.items() if isinstance(each, Kernel)}
    if attribute not in kernels:
        raise exc.InvalidAPIUsage(
            f"{place or 'The library'} has no kernel `{attribute}`. It has: "
            f"{', '.join(sorted(kernels)) or 'none'}."
        )
    return kernels[attribute]


def arguments_for(
    kernel: Kernel, words: Sequence[str], dtype: str, device: torch.device
) -> tuple[Any, ...]:
    args, keywords = [], {}
    for word in words:
        name, is_named, text = word.partition("=")
        if is_named and name.isidentifier():
            keywords[name] = _value(text, dtype, device)
        else:
            args.append(_value(word, dtype, device))
    return kernel.normalize_args(*args, **keywords)


def _value(text: str, default_dtype: str, device: torch.device) -> Any:
    if (match := _TENSOR.fullmatch(text)) is None:
        try:
            return _DTYPES.get(text) or ast.literal_eval(text)
        except (SyntaxError, ValueError):
            if text.isidentifier():
                return text
            raise exc.InvalidAPIUsage(
                f"`{text}` is neither a tensor, such as bf16[8,16], nor a Python constant."
            ) from None
    if (dtype := _DTYPES.get(match["dtype"] or default_dtype)) is None:
        raise exc.InvalidAPIUsage(f"The dtype of `{text}` is not one of {', '.join(_DTYPES)}.")
    sizes = [int(size) for size in re.findall(r"\d+", match["sizes"])]
    if dtype.is_floating_point and not match["end"]:
        values = torch.randn(sizes, device=device)
    else:
        values = torch.randint(int(match["end"] or 2), sizes, device=device)
    return (values.sort().values if match["sort"] else values).to(dtype)
