"""A file that runs without torch-tile: the kernels, and the host code as it was traced."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import keyword
import math
import re
import symtable
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .. import _C
from .._backends.source.binary import joined
from .._base.tensors import TORCH_DTYPES
from .._frontend.host.tracer import Attempt
from .._frontend.objects.structure import attributes_of, container_parts, key_of
from .._frontend.symbolic.expressions import Step, Untraceable
from .._frontend.symbolic.recorder import Call, Launch, NumberOperand
from .._frontend.symbolic.scalar import HostScalar, slot_of
from .._frontend.symbolic.values import Buffer, HostTensor
from ..language import constexpr

_EXPECT = """\
def _expect(what, found, wanted):
    if found != wanted:
        raise ValueError(f"This code needs {what} to be {wanted}, not {found}.")
"""
_REQUIRE = """\
def _require(condition):
    if not condition:
        raise ValueError("This code was made for arguments of other sizes, strides or addresses.")
"""
_VIEW = """\
def _view(base, dtype, sizes, strides, offset):
    offset += base.storage_offset() * base.element_size() // dtype.itemsize
    return base.new_empty(0, dtype=dtype).set_(base.untyped_storage(), offset, sizes, strides)
"""
_EXPECT_SAME = """\
def _expect_same(what, found, wanted):
    name = getattr(found, "__qualname__", type(found).__qualname__)
    which = found.__code__.co_firstlineno if name.endswith(">") else getattr(found, "_name_", None)
    if found is not None and (name, which) != wanted:
        raise ValueError(f"This code has {wanted[0]} compiled in as {what}. Pass that, or None.")
"""
_HELPERS = {"_expect": _EXPECT, "_expect_same": _EXPECT_SAME, "_require": _REQUIRE, "_view": _VIEW}
_NEEDED = (*_HELPERS, "torch", "math", "abs", "bool", "float", "int", "len", "max", "min")
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "mod": "%"}
_SIGNS |= {"and": "&", "or": "|", "xor": "^", "shr": ">>"}
_SIGNS |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}
_LONGEST_INLINE = 80
_ALWAYS_TRUE = re.compile(r"0 <= \w+\.(shape|stride\(\))\[\d+]|not \w+\.shape\[\d+] < 0")


def standalone_file(
    name: str,
    kernels: Sequence[_C.SourceKernel],
    attempt: Attempt | None,
    parameters: Mapping[str, inspect.Parameter],
    inputs: Mapping[str, Any],
) -> str:
    """`inputs` holds the traced argument of each parameter that a caller gives."""
    name = name if name.isidentifier() and not keyword.iskeyword(name) else "kernel"
    definitions = [text for kernel in kernels for text in kernel.definitions[1:]]
    imports = kernels[0].definitions[0] if kernels else ""
    try:
        if attempt is None:
            raise Untraceable("it runs in Python")
        body = _HostPrinter(attempt, inputs, kernels).body()
    except Untraceable as reason:
        cause = " ".join(str(reason).replace("\0", " ").split())
        note = f"# The host code of {name} is left out, since {cause}. Call the launchers.\n"
        return joined([imports, *definitions, note])
    used = _names_in(joined([*definitions, f"def _():\n{body}"]))
    for module in ("torch", "math"):
        if module in used and f"import {module}\n" not in imports:
            imports = f"import {module}\n{imports}"
    definitions += [text for word, text in _HELPERS.items() if word in used]
    name += "_" * (name in used)  # It would hide a built-in, say.
    heading = inspect.Signature([_plain_parameter(parameters[each]) for each in inputs])
    return joined([imports, *definitions, f"def {name}{heading}:\n{body}"])


def _names_in(source: str) -> set[str]:
    """The globals and built-ins that its functions read."""
    scopes, names = [symtable.symtable(source, "", "exec")], set()
    for scope in scopes:
        scopes += scope.get_children()
        symbols = scope.get_symbols()
        names |= {each.get_name() for each in symbols if each.is_global() and each.is_referenced()}
    return names


def _functions_and_modules_in(source: str) -> set[str]:
    nodes = list(ast.walk(ast.parse(source)))
    called = {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
    owners = {ast.unparse(node.value) for node in nodes if isinstance(node, ast.Attribute)}
    return called | (owners & {"torch", "math"})


def _identity(value: Any) -> tuple[str, int | str | None]:
    """What tells it apart in another process: its name, and a lambda's line or an enum's member."""
    name: str = getattr(value, "__qualname__", type(value).__qualname__)
    is_lambda = name.endswith(">")
    return name, value.__code__.co_firstlineno if is_lambda else getattr(value, "_name_", None)


class _Code(str):
    def __repr__(self) -> str:
        return self


def _literal(value: Any) -> _Code | None:
    if type(value) is float and not math.isfinite(value):
        return _Code(f"float('{value}')")
    is_simple = value is None or type(value) in (bool, int, float, str, torch.dtype)
    return _Code(repr(value)) if is_simple else None


def _plain_parameter(parameter: inspect.Parameter) -> inspect.Parameter:
    default = parameter.default
    if default is not parameter.empty:
        default = _literal(default.value if isinstance(default, constexpr) else default)
    return parameter.replace(annotation=parameter.empty, default=default)


class _HostPrinter:
    def __init__(
        self, attempt: Attempt, inputs: Mapping[str, Any], kernels: Sequence[_C.SourceKernel]
    ) -> None:
        if attempt.captured:
            raise Untraceable("it captures a tensor")
        self._attempt, self._recorder = attempt, attempt.recorder
        self._graph = attempt.recorder.graph
        self._guards = dict(self._graph.guards)
        self._lines: list[str] = []
        self._kernels = iter(kernels)
        needed = {*_NEEDED, *(kernel.launcher for kernel in kernels)}
        self._hidden = needed & inputs.keys()
        self._taken = needed | inputs.keys()
        self._inputs: list[str | None] = []  # In the order of the recorder's.
        self._slots: dict[int, str] = {}
        self._buffers: dict[Buffer, str] = {}
        self._device: str | None = None
        for name, value in inputs.items():
            self._take(name, value, is_constant=False)

    def body(self) -> str:
        for slot, constant in self._guards.items():
            self._guard(slot, self._graph.hints[constant])
        for step in self._recorder.steps:
            if isinstance(step, Buffer):
                self._allocate(step)
            elif isinstance(step, Call):
                self._call(step)
            else:
                self._launch(step, next(self._kernels))
        self._lines.append(f"return {self._result(self._attempt.result)!r}")
        if hidden := self._hidden & _functions_and_modules_in("\n".join(self._lines)):
            raise Untraceable(f"its parameter `{min(hidden)}` hides a name that it needs")
        return "".join(f"    {_tidied(line)}\n" for line in self._lines)

    # ---- Arguments ----

    def _take(self, path: str, value: Any, is_constant: bool) -> None:
        """Visits the leaves in the order of `key_of`."""
        if isinstance(value, constexpr):
            self._take(path, value.value, is_constant=True)
        elif isinstance(value, torch.Tensor):
            self._take_tensor(path, value)
        elif type(value) in (int, float) and not is_constant:
            self._inputs.append(path)
        elif isinstance(value, torch.device):
            self._device = self._device or path
        elif _literal(value):
            self._expect(path, value)
        elif parts := container_parts(value):
            self._take_items(path, value, parts.items, is_constant)
        else:
            leaves: list[Any] = []
            key_of(value, leaves, is_constant)
            if leaves:
                raise Untraceable(f"`{path}` captures a tensor or a number")
            self._lines.append(f"_expect_same({path!r}, {path}, {_identity(value)!r})")

    def _take_items(self, path: str, value: Any, items: Sequence[Any], is_constant: bool) -> None:
        if dataclasses.is_dataclass(value):
            paths = [f"{path}.{name}" for name in attributes_of(value)]
        else:
            keys = list(map(_literal, value if type(value) is dict else range(len(value))))
            if None in keys or isinstance(value, set | frozenset):
                raise Untraceable(f"the items of `{path}` have no simple keys")
            self._expect(f"len({path})", len(value))
            paths = [f"{path}[{key}]" for key in keys]
        for own, item in zip(paths, items, strict=True):
            self._take(own, item, is_constant)

    def _take_tensor(self, path: str, tensor: torch.Tensor) -> None:
        self._buffers[self._recorder.arguments[len(self._buffers)]] = path
        self._device = self._device or f"{path}.device"
        self._expect(f"{path}.dtype", tensor.dtype)
        # Not its device, since source may be printed for another than that of the examples.
        self._inputs += [None] * 4 + [f"{path}.data_ptr()"]
        for whole, values in (
            (f"{path}.shape", tensor.shape),
            (f"{path}.stride()", tensor.stride()),
        ):
            numbers = range(len(self._inputs), len(self._inputs) + tensor.ndim)
            fixed = [slot for slot in self._guards if self._input_number(slot) in numbers]
            self._inputs += [f"{whole}[{dim}]" for dim in range(tensor.ndim)]
            if len(fixed) == tensor.ndim:
                self._expect(whole, tuple(values))
                self._guards = {k: v for k, v in self._guards.items() if k not in fixed}
            elif whole.endswith("shape"):
                self._expect(f"{path}.ndim", tensor.ndim)

    def _guard(self, slot: int, value: Any) -> None:
        step = self._graph.steps[slot]
        if step.op == "param" and not self._inputs[int(step.immediate)]:
            return
        if step.kind is not bool:
            return self._expect(self._slot(slot), value)
        condition = _tidied(f"{'' if value else 'not '}{self._slot(slot)}")
        if not _ALWAYS_TRUE.fullmatch(condition):
            self._lines.append(f"_require({condition})")

    def _input_number(self, slot: int) -> Any:
        step = self._graph.steps[slot]
        return step.immediate if step.op == "param" else None

    def _expect(self, found: str, wanted: Any) -> None:
        self._lines.append(f"_expect({_tidied(found)!r}, {found}, {_literal(wanted) or wanted})")

    # ---- Values ----

    def _variable(self, wanted: str, text: str) -> str:
        name = wanted = wanted if wanted.isidentifier() else "buffer"
        while name in self._taken:
            name = f"{wanted}_{len(self._taken)}" if name == wanted else name + "_"
        self._taken.add(name)
        self._lines.append(f"{name} = {text}")
        return name

    def _slot(self, slot: int) -> str:
        for needed in self._graph.needed_for(slot, self._slots):
            step = self._graph.steps[needed]
            text = self._spell(step, [self._slots[each] for each in step.operands])
            is_long = len(text) > _LONGEST_INLINE
            self._slots[needed] = self._variable("number", text) if is_long else text
        return self._slots[slot]

    def _spell(self, step: Step, operands: Sequence[str]) -> str:
        if step.op == "param":
            return str(self._inputs[int(step.immediate)])
        if step.op == "constant":
            return f"({_literal(step.immediate)})"
        if step.op in _SIGNS:
            return f"({operands[0]} {_SIGNS[step.op]} {operands[1]})"
        if step.op == "select":
            return f"({operands[1]} if {operands[0]} else {operands[2]})"
        own = {"neg": "-", "cast": step.kind.__name__, "min": "min", "max": "max", "abs": "abs"}
        return f"({own.get(step.op, f'math.{step.op}')}({', '.join(operands)}))"

    def _number(self, value: Any) -> _Code:
        return _Code(self._slot(slot_of(self._graph, value)))

    def _geometry(self, tensor: HostTensor) -> str:
        return ", ".join(repr(tuple(map(self._number, x))) for x in (tensor.shape, tensor.stride()))

    def _tensor(self, tensor: HostTensor, dtype: torch.dtype | None = None) -> _Code:
        base, dtype = self._buffers[tensor.buffer], dtype or tensor.dtype
        if tensor is tensor.buffer.whole and dtype == tensor.dtype:
            return _Code(base)
        offset = self._number(tensor.offset)
        return _Code(f"_view({base}, {dtype}, {self._geometry(tensor)}, {offset})")

    def _operand(self, value: Any) -> Any:
        if isinstance(value, HostTensor):
            return self._tensor(value)
        if isinstance(value, NumberOperand):
            number = self._number(value.value)
            return _Code(f"torch.tensor({number}, dtype={value.dtype}, device='cpu')")
        return self._number(value) if isinstance(value, HostScalar) else _literal(value) or value

    def _result(self, value: Any) -> Any:
        if type(value) is dict and all(map(_literal, value)):
            return {key: self._result(item) for key, item in value.items()}
        if isinstance(value, tuple | list):
            return (list if isinstance(value, list) else tuple)(map(self._result, value))
        if isinstance(code := self._operand(value), _Code):
            return code
        raise Untraceable(f"it returns a {type(value).__name__}")

    # ---- Steps ----

    def _allocate(self, buffer: Buffer) -> None:
        tensor = buffer.whole
        device = self._device if buffer.device == self._attempt.device else f"'{buffer.device}'"
        text = f"{self._geometry(tensor)}, dtype={tensor.dtype}, device={device}"
        self._buffers[buffer] = self._variable(tensor.name, f"torch.empty_strided({text})")

    def _call(self, call: Call) -> None:
        arguments = [
            f"{f'{each.name}=' if each.kwarg_only else ''}{self._operand(value)!r}"
            for each, value in zip(call.operator._schema.arguments, call.operands, strict=True)
        ]
        self._lines.append(f"torch.ops.{call.operator}({', '.join(arguments)})")

    def _launch(self, launch: Launch, kernel: _C.SourceKernel) -> None:
        arguments = [
            self._tensor(value, TORCH_DTYPES[param.dtype])
            if isinstance(value, HostTensor)
            else self._number(value)
            for value, param in zip(launch.arguments, kernel.params, strict=True)
        ]
        self._lines.append(f"{kernel.launcher}({', '.join(arguments)})")


def _tidied(source: str) -> str:
    """With no needless parentheses."""
    return ast.unparse(ast.parse(source))
