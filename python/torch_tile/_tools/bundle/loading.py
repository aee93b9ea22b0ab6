"""Registers the operators of a bundle. C++ serves their calls."""

from __future__ import annotations

import functools
import os
from typing import Any

import torch

from ... import _C, exc
from ..._torch.autocast import Policy
from ..._torch.autograd import Gradient
from ..._torch.register import Operator, check_name
from ..._torch.schema import read_schema
from .shapes import fake_results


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
    except (RuntimeError, IndexError, ValueError) as error:
        raise exc.InvalidBundle(f"The bundle {path} cannot be loaded: {error}") from None

    for index, ((space, name), (schema, policy)) in enumerate(zip(names, parsed, strict=True)):
        operator = Operator(space, name, schema)
        fake = functools.partial(fake_results, bundle.contents, operators[index], schema)
        no_gradient = Gradient(None, None, None, None)
        operator.implement(bundle.implement(index, space), fake, no_gradient, autocast=policy)
    return {name: getattr(getattr(torch.ops, space), name) for space, name in names}


def _policy_of(text: str) -> Policy | None:
    policy: Any = text if text in ("lower", "widest") else vars(torch).get(text)
    if text and not (policy is text or isinstance(policy, torch.dtype)):
        raise ValueError(f"it has the unknown autocast policy {text}.")
    return policy
