"""Every release keeps the public names, so public_names.txt lists them. Lines are only added."""

import argparse
import dataclasses
import inspect
import pkgutil
from pathlib import Path

import torch

import torch_tile as tt
import torch_tile.ops
from torch_tile import _settings
from torch_tile._kernel.bound import ConfigSpec
from torch_tile._kernel.bound_backward import BoundBackward
from torch_tile._runtime.cost import Cost
from torch_tile._tools import cli
from torch_tile._tools.roofline import ceilings, report

MODULES = (tt, tt.language, tt.autotuner, tt.autotuner.config_fragment, tt.runtime, tt.testing)

# Users meet these only as results.
RESULTS = (BoundBackward, ConfigSpec, Cost, report.Roofline, report.Point, ceilings.Ceilings)


def public(names):
    return [name for name in names if not name.startswith("_")]


def parameters(function):
    """Callers may pass any of them by name."""
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def members(kind, instance=None):
    fields = [x.name for x in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    ours = [each for each in kind.__mro__ if each.__module__.startswith(tt.__name__)]
    defined = [name for each in ours for name in vars(each)]
    for name in public({*defined, *fields, *(vars(instance) if instance else ())}):
        member = getattr(kind, name, None)
        is_method = inspect.isfunction(member) or inspect.ismethod(member)
        yield f"{kind.__name__}.{name}{parameters(member) if is_method else ''}"


def python_names():
    bound = tt.ops.softmax.bind((torch.ones(1),))
    instances = {tt.Kernel: bound.kernel, tt.BoundKernel: bound, tt.Settings: tt.Settings()}
    for module in MODULES:
        for name in module.__all__:
            value = getattr(module, name)
            if module is tt and value is getattr(tt.language, name, None):
                continue
            is_function = inspect.isfunction(value)
            yield f"{module.__name__}.{name}{parameters(value) if is_function else ''}"
            if inspect.isclass(value):
                yield from members(value, instances.get(value))
    for kind in RESULTS:
        yield from members(kind)
    for name in public(vars(tt.exc)):
        if getattr(getattr(tt.exc, name), "__module__", None) == tt.exc.__name__:
            yield f"torch_tile.exc.{name}"


def options(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from options(command)
        elif not isinstance(action, argparse._HelpAction):
            name = "|".join(action.option_strings) or action.dest.upper()
            yield from (f"{parser.prog} {name} {x}".strip() for x in action.choices or [""])


def public_names():
    schemas = (str(getattr(torch.ops.tile, name).default._schema) for name in tt.ops.__all__)
    variables = (
        variable
        for name, variable in _settings._VARIABLES.items()
        if _settings._SETTINGS[name] is not _settings._FUNCTION
    )
    return {*python_names(), *schemas, *variables, *options(cli._parser())}


def test_the_public_names_are_those_listed():
    listed = Path(__file__).with_name("public_names.txt").read_text().splitlines()
    assert public_names() == set(listed)


def test_every_other_module_is_private():
    def inside(package):
        return set(public(each.name for each in pkgutil.iter_modules(package.__path__)))

    assert inside(tt) == {"autotuner", "exc", "language", "ops", "runtime", "testing"}
    assert inside(tt.autotuner) == {"config_fragment"}
    assert not inside(tt.language) and not inside(tt.ops)
