"""A file that runs without torch-tile: the kernels, and the host code as it was traced."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import keyword
import math
import symtable
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .. import _C
from .._backends.source.binary import joined
from .._C import Untraceable
from .._frontend.host.tracer import Attempt
from .._frontend.objects.structure import attributes_of, container_parts, key_of
from .._frontend.symbolic.scalar import hint_of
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
_REQUIRE_APART = """\
def _require_apart(ranges):
    reaching = []
    for begin, end, alias, is_written in sorted(each for each in ranges if each[0] < each[1]):
        reaching = [each for each in reaching if each[0] > begin]
        if any(other != alias and (is_written or written) for _, other, written in reaching):
            raise ValueError("This code was made for arguments that do not overlap.")
        reaching.append((end, alias, is_written))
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
_HELPERS = {
    "_expect": _EXPECT,
    "_expect_same": _EXPECT_SAME,
    "_require": _REQUIRE,
    "_require_apart": _REQUIRE_APART,
    "_view": _VIEW,
}
_NEEDED = (*_HELPERS, "torch", "math", "abs", "bool", "float", "int", "len", "max", "min")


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
        body = _HostFunction(attempt, inputs, kernels).body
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


class _HostFunction:
    """Takes Python's arguments apart and puts its result together. C++ prints what lies between."""

    def __init__(
        self, attempt: Attempt, inputs: Mapping[str, Any], kernels: Sequence[_C.SourceKernel]
    ) -> None:
        if attempt.captured:
            raise Untraceable("it captures a tensor")
        needed = {*_NEEDED, *(kernel.launcher for kernel in kernels)}
        self._printer = printer = _C.HostPrinter(attempt.program, needed | inputs.keys())
        self._lines: list[str | tuple[str, str]] = []  # A pair is what is found and wanted.
        self._device: str | None = None
        for name, value in inputs.items():
            self._take(name, value, is_constant=False)
        self._lines += printer.print_steps(kernels, str(attempt.device), str(self._device))
        returned = dict(zip(map(id, attempt.returned), printer.results, strict=True))
        self._lines.append(f"return {_result(attempt.result, returned)!r}")
        lines = [_tidied(x if isinstance(x, str) else _expectation(*x)) for x in self._lines]
        if hidden := needed & inputs.keys() & _functions_and_modules_in("\n".join(lines)):
            raise Untraceable(f"its parameter `{min(hidden)}` hides a name that it needs")
        self.body = "".join(f"    {line}\n" for line in lines)

    def _take(self, path: str, value: Any, is_constant: bool) -> None:
        """Visits the leaves in the order of `key_of`."""
        if isinstance(value, constexpr):
            self._take(path, value.value, is_constant=True)
        elif isinstance(value, torch.Tensor):
            self._device = self._device or f"{path}.device"
            self._lines += self._printer.take_argument(path)
        elif type(value) in (int, float) and not is_constant:
            self._lines += self._printer.take_argument(path)
        elif isinstance(value, torch.device):
            self._device = self._device or path
        elif literal := _literal(value):
            self._lines.append((path, literal))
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
            self._lines.append((f"len({path})", str(len(value))))
            paths = [f"{path}[{key}]" for key in keys]
        for own, item in zip(paths, items, strict=True):
            self._take(own, item, is_constant)


def _expectation(found: str, wanted: str) -> str:
    return f"_expect({_tidied(found)!r}, {found}, {wanted})"


def _result(value: Any, returned: Mapping[int, str]) -> Any:
    if type(value) is dict and all(map(_literal, value)):
        return {key: _result(item, returned) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(_result(x, returned) for x in value)
    if code := returned.get(id(value)) or _literal(hint_of(value)):
        return _Code(code)
    raise Untraceable(f"it returns a {type(value).__name__}")


def _tidied(source: str) -> str:
    """With no needless parentheses."""
    return ast.unparse(ast.parse(source))
