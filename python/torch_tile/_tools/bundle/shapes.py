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
    variant, results = fitting_variant(bundle, exported, schema, schema.complete(args, kwargs))
    return schema.pack(results, variant.outline)


def variants_for(
    bundle: _C.Bundle, exported: _C.BundleOperator, args: Arguments
) -> list[_C.BundleVariant]:
    """Those for the kind of device that the call is on."""
    kind, devices = _device_of(args).type, _devices_of(bundle)
    return [x for x in exported.variants if kind in ("meta", devices[x.target])]


def fitting_variant(
    bundle: _C.Bundle, exported: _C.BundleOperator, schema: Schema, args: Arguments
) -> tuple[_C.BundleVariant, list[torch.Tensor]]:
    """Also gives its results."""
    device, devices = _device_of(args), _devices_of(bundle)
    variants = variants_for(bundle, exported, args)
    constants, inputs = split_arguments(args, schema)

    def allocate(own_type: str, sizes: Any, strides: Any, dtype: str, on: str) -> torch.Tensor:
        place = device if on.startswith(own_type) or device.type == "meta" else "cpu"
        return torch.empty_strided(sizes, strides, dtype=getattr(torch, dtype), device=place)

    # The last ask the least, and so give torch.compile the fewest guards.
    for variant in reversed(variants):
        if exported.has_constants(variant, constants):
            results = variant.fake_results(inputs, partial(allocate, devices[variant.target]))
            if results is not None:
                return variant, results
    call = ", ".join(f"{name}={_describe(x)}" for name, x in zip(schema.names, args, strict=True))
    examples = dict.fromkeys(f"\n  {exported.name}{exported.describe(x)}" for x in variants)
    raise exc.NotExported(
        f"{exported.name}({call}) was not exported. For {device.type}, its bundle has:"
        + ("".join(examples) or " nothing.")
    )


def _device_of(args: Arguments) -> torch.device:
    return next((x.device for x in flattened(args) if torch.is_tensor(x)), torch.device("cpu"))


def _devices_of(bundle: _C.Bundle) -> list[str]:
    return ["cuda" if each.is_cuda else "cpu" for each in bundle.targets]


def _describe(x: Any) -> str:
    if is_sequence(x):
        return f"[{', '.join(map(_describe, x))}]"
    return f"{str(x.dtype)[6:]}{list(x.shape)}" if torch.is_tensor(x) else repr(x)


def split_arguments(args: Arguments, schema: Schema) -> tuple[list[Any], list[Any]]:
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
