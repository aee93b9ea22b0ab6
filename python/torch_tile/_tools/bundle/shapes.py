"""The results of a loaded operator for fake and meta tensors, from its plans."""

from __future__ import annotations

import struct
from typing import Any

import torch

from ... import _C, exc
from ..._frontend.symbolic.expressions import MEANINGS
from ..._frontend.symbolic.recorder import device_code, dtype_code
from ..._torch.examples import Arguments
from ..._torch.schema import Schema

_KINDS = {"bool": bool, "i64": torch.sym_int, "f64": torch.sym_float}
_MEANINGS = MEANINGS | {"min": torch.sym_min, "max": torch.sym_max}


def fake_results(
    bundle: _C.Bundle, exported: _C.BundleOperator, schema: Schema, /, *args: Any, **kwargs: Any
) -> Any:
    args = schema.complete(args, kwargs)
    device = next((x.device for x in args if torch.is_tensor(x)), torch.device("cpu"))
    devices = ["cuda" if each.is_cuda else "cpu" for each in bundle.targets]
    variants = [x for x in exported.variants if device.type in ("meta", devices[x.target])]
    constants, inputs = _split(args, exported.parameters)
    # The last ask the least, and so give torch.compile the fewest guards.
    for variant in reversed(variants):
        plan = _Evaluation(variant.plan, inputs)
        if exported.has_constants(variant, constants) and plan.fits():
            return schema.pack(plan.results(device, devices[variant.target], args))
    call = ", ".join(f"{name}={_describe(x)}" for name, x in zip(schema.names, args, strict=True))
    examples = dict.fromkeys(f"\n  {exported.name}{exported.describe(x)}" for x in variants)
    raise exc.NotExported(
        f"{exported.name}({call}) was not exported. For {device.type}, its bundle has:"
        + ("".join(examples) or " nothing.")
    )


def _describe(x: Any) -> str:
    return f"{str(x.dtype)[6:]}{list(x.shape)}" if torch.is_tensor(x) else repr(x)


def _split(args: Arguments, parameters: list[_C.Parameter]) -> tuple[list[Any], list[Any]]:
    """What selects a variant, and the inputs of its plan. Devices and addresses are unknown."""
    constants: list[Any] = []
    inputs: list[Any] = []
    for x, parameter in zip(args, parameters, strict=True):
        if torch.is_tensor(x):
            constants.append((0, []))
            inputs += [x.ndim, dtype_code(x.dtype), None, None, None, *x.shape, *x.stride()]
        elif x is not None and parameter.kind == _C.ParameterKind.Number:
            constants.append(0)
            inputs.append(x)
        else:
            constants.append(float(x) if isinstance(x, torch.SymFloat) else x)
    return constants, inputs


def _number(bits: int, is_float: bool) -> Any:
    return struct.unpack("d", struct.pack("q", bits))[0] if is_float else bits


class _Evaluation:
    """Runs a plan's arithmetic on numbers that may be symbolic. What is unknown is None."""

    def __init__(self, plan: _C.Plan, inputs: list[Any]) -> None:
        self._plan = plan
        self._steps = plan.program
        self._inputs = inputs
        self._values: dict[int, Any] = {}

    def fits(self) -> bool:
        return (
            len(self._inputs) == self._plan.input_count
            and all(_agrees(self._inputs[i], bits) for i, bits in sorted(self._plan.input_guards))
            and all(_agrees(self._value(slot), bits) for slot, bits in self._plan.guards)
        )

    def results(self, device: torch.device, own_type: str, args: Arguments) -> list[torch.Tensor]:
        first = sum(map(torch.is_tensor, args))
        own_code, _ = device_code(torch.device(own_type))
        results = []
        for result in self._plan.results:
            step = self._plan.allocations[result.buffer - first]
            is_own = step.device_type == own_code or device.type == "meta"
            sizes, strides, _ = self._geometry(step.geometry)
            made = torch.empty_strided(
                sizes, strides, dtype=getattr(torch, step.dtype), device=device if is_own else "cpu"
            )
            results.append(made.as_strided(*self._geometry(result.view)) if result.view else made)
        return results

    def _geometry(self, geometry: _C.Geometry) -> tuple[list[Any], list[Any], Any]:
        sizes, strides = (list(map(self._value, x)) for x in (geometry.sizes, geometry.strides))
        return sizes, strides, self._value(geometry.offset)

    def _value(self, slot: int) -> Any:
        if slot not in self._values:
            self._values[slot] = self._compute(*self._steps[slot])
        return self._values[slot]

    def _compute(self, op: str, dtype: str, slots: list[int], immediate: int) -> Any:
        if op == "param":
            return self._inputs[immediate]
        if op == "constant":
            return _KINDS[dtype](_number(immediate, dtype == "f64"))
        operands = list(map(self._value, slots))
        if any(each is None for each in operands):
            return None
        value = _MEANINGS[op](*operands)
        if dtype == "bool":
            return value
        return _KINDS[dtype](int(bool(value)) if isinstance(value, torch.SymBool) else value)


def _agrees(value: Any, bits: int) -> bool:
    if isinstance(value, bool | torch.SymBool):
        return bool(value) == bool(bits)
    return value is None or bool(value == _number(bits, isinstance(value, float | torch.SymFloat)))
