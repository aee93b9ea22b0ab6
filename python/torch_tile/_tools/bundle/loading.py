"""Registers the operators of a bundle. C++ serves their calls."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any

import torch

from ... import _C, exc
from ..._torch.autocast import Policy
from ..._torch.autograd import Gradient
from ..._torch.register import Operator, check_name
from ..._torch.schema import Schema, read_schema
from .derivatives import BACKWARD, FORWARD, Stored, table_in
from .shapes import fake_results
from .training import LoadedPasses


def load_bundle(path: str | os.PathLike[str], *, namespace: str | None = None) -> dict[str, Any]:
    bundle = _C.LoadedBundle.open(os.fsencode(path))
    operators = bundle.contents.operators
    names = [(each.space if namespace is None else namespace, each.name) for each in operators]
    if len({name for _, name in names}) < len(names) and namespace is not None:
        raise exc.InvalidAPIUsage(f"Two operators of {path} differ only in their namespaces.")
    for space, name in names:
        check_name(space, name, " Load the bundle with another `namespace`.")
    try:
        parsed = [
            (read_schema(x.schema, x.constants, x.is_random), _policy_of(x.autocast))
            for x in operators
        ]
        tables = _derivatives_in(operators, [schema for schema, _ in parsed])
    except (RuntimeError, IndexError, TypeError, ValueError) as error:
        raise exc.InvalidBundle(f"The bundle {path} cannot be loaded: {error}") from None

    made = [Operator(*name, schema) for name, (schema, _) in zip(names, parsed, strict=True)]
    for index, ((space, _), (schema, policy)) in enumerate(zip(names, parsed, strict=True)):
        fake = functools.partial(fake_results, bundle.contents, operators[index], schema)
        passes = None
        if index in tables:
            forward, own = operators[index + 1], made[index + 1 : index + 3]
            passes = LoadedPasses(bundle.contents, forward, schema, own, tables[index])
        gradient = Gradient(None, None, passes, None)
        made[index].implement(bundle.implement(index, space), fake, gradient, autocast=policy)
    hidden = {index + step for index in tables for step in (1, 2)}
    shown = [each for index, each in enumerate(names) if index not in hidden]
    return {name: getattr(getattr(torch.ops, space), name) for space, name in shown}


def _derivatives_in(
    operators: Sequence[_C.BundleOperator], schemas: Sequence[Schema]
) -> dict[int, list[Stored]]:
    """By the index of their operator, which its two passes follow."""
    tables = {}
    for index, own in enumerate(operators[:-2]):
        following = [each.name for each in operators[index + 1 : index + 3]]
        if following == [own.name + FORWARD, own.name + BACKWARD] and (
            table := table_in(schemas[index + 2])
        ):
            tables[index] = table
    return tables


def _policy_of(text: str) -> Policy | None:
    policy: Any = text if text in ("lower", "widest") else vars(torch).get(text)
    if text and not (policy is text or isinstance(policy, torch.dtype)):
        raise ValueError(f"it has the unknown autocast policy {text}.")
    return policy
