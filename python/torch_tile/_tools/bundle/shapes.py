"""The results of a loaded operator for fake and meta tensors, from its programs."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from ... import _C, exc
from ..._base.sequences import flattened, is_sequence
from ..._torch.examples import Arguments, flat_arguments
from ..._torch.schema import Schema


def fake_results(
    bundle: _C.Bundle, exported: _C.BundleOperator, schema: Schema, /, *args: Any, **kwargs: Any
) -> Any:
    args = schema.complete(args, kwargs)
    device = next((x.device for x in flattened(args) if torch.is_tensor(x)), torch.device("cpu"))
    devices = ["cuda" if each.is_cuda else "cpu" for each in bundle.targets]
    variants = [x for x in exported.variants if device.type in ("meta", devices[x.target])]
    constants, inputs = _split(args, schema)

    def allocate(own_type: str, sizes: Any, strides: Any, dtype: str, on: str) -> torch.Tensor:
        place = device if on.startswith(own_type) or device.type == "meta" else "cpu"
        return torch.empty_strided(sizes, strides, dtype=getattr(torch, dtype), device=place)

    # The last ask the least, and so give torch.compile the fewest guards.
    for variant in reversed(variants):
        if exported.has_constants(variant, constants):
            results = variant.fake_results(inputs, partial(allocate, devices[variant.target]))
            if results is not None:
                return schema.pack(results, variant.outline)
    call = ", ".join(f"{name}={_describe(x)}" for name, x in zip(schema.names, args, strict=True))
    examples = dict.fromkeys(f"\n  {exported.name}{exported.describe(x)}" for x in variants)
    raise exc.NotExported(
        f"{exported.name}({call}) was not exported. For {device.type}, its bundle has:"
        + ("".join(examples) or " nothing.")
    )


def _describe(x: Any) -> str:
    if is_sequence(x):
        return f"[{', '.join(map(_describe, x))}]"
    return f"{str(x.dtype)[6:]}{list(x.shape)}" if torch.is_tensor(x) else repr(x)


def _split(args: Arguments, schema: Schema) -> tuple[list[Any], list[Any]]:
    """What selects a variant, and the arguments of its program."""
    constants: list[Any] = []
    inputs: list[Any] = []
    for kind, x in flat_arguments(schema.types, args):
        if torch.is_tensor(x):
            constants.append(("uint8", []))
            inputs.append(x)
        elif x is not None and kind.base in (int, float) and not kind.is_constant:
            constants.append(0)
            inputs.append(x)
        else:
            constants.append(float(x) if isinstance(x, torch.SymFloat) else x)
    return constants, inputs
