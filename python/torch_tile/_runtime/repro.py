"""Writes a script that repeats one call of a kernel, and needs nothing of the user's program."""

from __future__ import annotations

import ast
import copy
import dataclasses
import enum
import functools
import math
import sys
import textwrap
import types
from collections.abc import Iterable
from typing import Any

import torch

from .. import exc
from .._frontend.host.tracer import Job
from .._frontend.objects.structure import (
    LIBRARIES,
    MISSING,
    attributes_of,
    cell_value,
    container_parts,
    is_plain,
    names_in,
    package_of,
)
from .._frontend.syntax.kernel_source import parse_function
from ..language import constexpr

_MOST_VALUES = 4096  # Integers may be indices or bounds, so a tensor this small keeps them.
_NOT_REPEATED = ("print_repro", "ignore_warnings")


def repro_script(job: Job, args: tuple[Any, ...]) -> str:
    script = _Script()
    function = script.spell(job.host.source.fn)
    positional = job.host.source.fn.__code__.co_argcount
    keywords = zip(job.host.source.tree.args.kwonlyargs, args[positional:], strict=True)
    call = [*map(script.spell, args[:positional])]
    call += [f"{parameter.arg}={script.spell(value)}" for parameter, value in keywords]
    options = [f"config=torch_tile.{job.config!r}"] + [
        f"{name}={script.spell(value)}"
        for name, value in job.settings.to_dict().items()
        if name not in _NOT_REPEATED and "autotune" not in name and is_plain(value)
    ]
    return "\n".join(
        [
            f"# ---- A call of {job.host.source.tree.name}, with PyTorch {torch.__version__} ----",
            *(f"import {name}" for name in sorted(script.imports)),
            "\ntorch.manual_seed(0)",
            *script.lines,
            f"_kernel = torch_tile.kernel({_one_per_line([function, *options])})",
            f"result = _kernel({_one_per_line(call)})",
            "print(result)",
            "# ---- End of the call ----",
        ]
    )


def _one_per_line(items: Iterable[str]) -> str:
    return "".join(f"\n    {item}," for item in items) + "\n"


class _Script:
    def __init__(self) -> None:
        self.imports = {"torch", "torch_tile"}
        self.lines: list[str] = []
        self._bound: dict[str, str] = {name: name for name in self.imports}
        self._spelt: dict[int, tuple[Any, str]] = {}  # Holds each object, so its id stays.

    def spell(self, value: Any) -> str:
        """An expression for `value`. It may first add the statements that this needs."""
        if id(value) not in self._spelt:
            self._spelt[id(value)] = value, "..."  # In case it holds itself.
            self._spelt[id(value)] = value, self._expression(value)
        return self._spelt[id(value)][1]

    def _expression(self, value: Any) -> str:
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        if isinstance(value, enum.Enum):
            return f"{self.spell(type(value))}[{value.name!r}]"
        if isinstance(value, torch.device):
            return f"torch.device('{value}')"
        if isinstance(value, float) and not math.isfinite(value):
            return f"float('{value}')"
        if is_plain(value):
            return repr(value)
        if isinstance(value, functools.partial):
            head, rest = self.spell(functools.partial), self.spell(value.args)
            return f"{head}({self.spell(value.func)}, *{rest}, **{self.spell(value.keywords)})"
        if (parts := container_parts(value)) is not None:
            return self._container(value, list(map(self.spell, parts.items)))
        return self._from_library(value) or self._users(value)

    def _container(self, value: Any, items: list[str]) -> str:
        if isinstance(value, dict):
            return f"{{{', '.join(map('{}: {}'.format, map(self.spell, value), items))}}}"
        listed = ", ".join(items)
        if dataclasses.is_dataclass(value):
            name = self._assign("_record", f"object.__new__({self.spell(type(value))})")
            assign = f"object.__setattr__({name}, {{!r}}, {{}})"  # It may be frozen.
            self.lines += map(assign.format, attributes_of(value), items)
            return name
        if hasattr(value, "_fields"):
            return f"{self.spell(type(value))}({listed})"
        if type(value) is tuple:
            return f"({listed}{',' * (len(items) == 1)})"
        return f"[{listed}]" if type(value) is list else f"{self.spell(type(value))}([{listed}])"

    def _from_library(self, value: Any) -> str | None:
        if isinstance(value, types.ModuleType):
            self.imports.add(value.__name__)
            return value.__name__
        module, name = getattr(value, "__module__", None) or "", getattr(value, "__name__", "")
        is_exported = getattr(sys.modules.get(module), name, None) is value
        if not is_exported or package_of(module) not in LIBRARIES:
            return None
        return f"{self.spell(sys.modules[module])}.{name}"

    def _users(self, value: Any) -> str:
        if isinstance(value, types.FunctionType):
            try:
                return self._function(value)
            except exc.SourceUnavailable:
                pass
        elif isinstance(value, type):
            if issubclass(value, enum.Enum):
                members = self.spell({each.name: each.value for each in value})
                return self._define(value.__name__, enum.Enum, members)
            if dataclasses.is_dataclass(value):
                names = [field.name for field in dataclasses.fields(value)]
                return self._define(value.__name__, dataclasses.make_dataclass, repr(names))
            if hasattr(value, "_fields"):
                factory = sys.modules["collections"].namedtuple
                return self._define(value.__name__, factory, repr(value._fields))
        elif attributes := getattr(value, "__dict__", None):
            public = {k: v for k, v in attributes.items() if not k.startswith("_")}
            public |= attributes.get("_parameters", {}) | attributes.get("_buffers", {})
            return f"{self.spell(types)}.SimpleNamespace(**{self.spell(public)})"
        self.lines.append(f"# `...` stands for a {type(value).__name__}, which has no source.")
        return "..."

    def _define(self, name: str, factory: Any, fields: str) -> str:
        return self._assign(name, f"{self.spell(factory)}({name!r}, {fields})")

    def _assign(self, wanted: str, expression: str) -> str:
        name = self._reserve(wanted)
        self.lines.append(f"{name} = {expression}")
        return name

    def _reserve(self, wanted: str) -> str:
        name = f"{wanted}_{len(self._bound)}" if wanted in self._bound else wanted
        self._bound[name] = name
        return name

    def _tensor(self, tensor: torch.Tensor) -> str:
        """A view of a storage of the same size, so that alignment and overlap carry over."""
        storage = tensor.untyped_storage()
        if id(storage) not in self._spelt:
            count = storage.nbytes() // tensor.element_size()
            fill = "randn" if tensor.is_floating_point() and tensor.element_size() > 1 else "zeros"
            made = f"torch.{fill}({count}, dtype={tensor.dtype}, device='{tensor.device}')"
            self._spelt[id(storage)] = storage, self._assign("_storage", made)
        layout = f"{tuple(tensor.shape)}, {tensor.stride()}, {tensor.storage_offset()}"
        view = f"{self.spell(storage)}.view({tensor.dtype}).as_strided({layout})"
        name = self._assign("_tensor", view)
        is_exact = not (tensor.is_floating_point() or tensor.is_complex() or tensor.is_meta)
        if is_exact and 0 < tensor.numel() <= _MOST_VALUES and 0 not in tensor.stride():
            values = f"torch.tensor({tensor.tolist()}, dtype={tensor.dtype})"
            self.lines.append(f"{name}.copy_({values})")
        return name

    def _function(self, function: types.FunctionType) -> str:
        tree = copy.deepcopy(parse_function(function.__code__))
        name = self._reserve("_lambda" if isinstance(tree, ast.Lambda) else tree.name)
        self._spelt[id(function)] = function, name
        self._detach_signature(tree, function)
        outside = {each: self.spell(value) for each, value in _outside_names(function).items()}
        missing = {k: v for k, v in outside.items() if self._bound.get(k) != v}
        if isinstance(tree, ast.Lambda):
            text = f"{name} = {ast.unparse(tree)}"
        else:
            tree.name, tree.decorator_list, tree.returns = name, [], None
            text = f"\n{ast.unparse(tree)}\n"
        text = "".join(f"{each} = {value}\n" for each, value in missing.items()) + text
        if missing.keys() & self._bound.keys():  # The script has another use for a name.
            body = textwrap.indent(f"{text}\nreturn {name}", "    ")
            text = f"\ndef _make_{name}():\n{body}\n\n{name} = _make_{name}()"
        else:
            self._bound |= missing
        self.lines.append(text)
        return name

    def _detach_signature(self, tree: ast.FunctionDef | ast.Lambda, function: Any) -> None:
        """Leaves the parameters nothing that is evaluated in the user's program."""

        def node(value: Any) -> ast.expr:
            return ast.parse(self.spell(value), mode="eval").body

        named = function.__kwdefaults__ or {}
        tree.args.defaults = list(map(node, function.__defaults__ or ()))
        tree.args.kw_defaults = [
            node(named[each.arg]) if each.arg in named else None for each in tree.args.kwonlyargs
        ]
        for each in ast.walk(tree.args):
            if isinstance(each, ast.arg) and each.annotation:
                is_constant = "constexpr" in ast.unparse(each.annotation)
                each.annotation = node(constexpr) if is_constant else None


def _outside_names(function: types.FunctionType) -> dict[str, Any]:
    nodes = ast.walk(parse_function(function.__code__))
    used = {node.id for node in nodes if isinstance(node, ast.Name)} & names_in(function.__code__)
    found = {name: function.__globals__.get(name, MISSING) for name in sorted(used)}
    cells = map(cell_value, function.__closure__ or ())
    found.update(zip(function.__code__.co_freevars, cells, strict=True))
    return {name: value for name, value in found.items() if value is not MISSING}
