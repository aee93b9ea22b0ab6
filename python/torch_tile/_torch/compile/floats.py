"""Keeps a float that changes from call to call, such as a learning rate, out of a graph's guards.

Dynamo passes such a float to its graph in a 0-d tensor on the CPU. PyTorch compiles again for each
value unless every use of it is arithmetic on tensors, and no schema's `float` can be symbolic. So
the call becomes that of the relay, which takes those tensors and repeats the program's arithmetic
on them in Python. The value is then exactly that of eager mode, and no device waits.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot

from ..._frontend.objects.structure import find_items

_REAL_NAMES = "sqrt exp expm1 log log2 log10 log1p pow sin cos tan tanh atan erf fabs hypot"
_REAL_FUNCTIONS = [getattr(math, name) for name in _REAL_NAMES.split()]
_SYMBOLIC = torch.SymInt | torch.SymFloat | torch.SymBool
# All that a graph computes on numbers, by name.
_FUNCTIONS: dict[str, Any] = {
    f"{module.__name__}.{name}": function
    for module in (operator, math, torch)
    for name, function in vars(module).items()
    if callable(function) and name.startswith(("sym_", "_sym_") if module is torch else "")
} | {"round": round}
_NAMES = {id(function): name for name, function in _FUNCTIONS.items()}

_first_values: dict[str, Any] = {}  # By the source of a symbol, such as "L['self'].eps".


def functional_mode() -> Any:
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FUNCTIONAL)


def is_traced_with_floats(values: Sequence[Any]) -> bool:
    """Whether one is a symbolic float, and no transform, subclass or other tracer has a say."""
    tensors = list(filter(torch.is_tensor, values))
    kind = FunctionalTensor if functional_mode() else FakeTensor
    return (
        any(isinstance(x, torch.SymFloat) for x in values)
        and set(map(type, tensors)) == {kind}
        and (kind is FunctionalTensor or get_proxy_mode() is None)
        and not torch._C._are_functorch_transforms_active()
        and torch.autograd.forward_ad._current_level < 0
    )


def settled(value: Any) -> Any:
    """A symbolic float stays so if it may change."""
    if not isinstance(value, torch.SymFloat) or value.node.hint is None:
        return value
    changes = [_may_change(value.node.shape_env, each) for each in value.node.expr.free_symbols]
    return value if any(changes) and not torch.compiler.is_exporting() else fixed(value)


def fixed(value: Any) -> Any:
    """A symbolic float becomes a constant, for which the graph gets a guard."""
    return float(value) if isinstance(value, torch.SymFloat) else value


def _may_change(shapes: Any, symbol: Any) -> bool:
    """`dynamic=True` makes a symbol of every number, even of a module's `eps`."""
    if torch._dynamo.config.assume_static_by_default:
        return True
    source, value = shapes.var_to_sources[symbol][0], shapes.backed_var_to_val[symbol]
    if _first_values.setdefault(source.name, value) not in (value, None):
        _first_values[source.name] = None
        # Dynamo would go on fixing a symbol that an earlier graph has fixed.
        torch._dynamo.symbolic_convert.TensorifyState.force_specializations.discard(symbol.name)
    is_argument = isinstance(source, torch._dynamo.source.LocalSource)
    return is_argument or _first_values[source.name] is None


def depends_on_floats(tensors: Iterable[torch.Tensor]) -> bool:
    """Whether a size or a stride does, which a graph cannot express."""
    sizes = [n for x in tensors for n in (*x.shape, *x.stride()) if isinstance(n, torch.SymInt)]
    return any(not symbol.is_integer for n in sizes for symbol in n.node.expr.free_symbols)


def formula_of(number: torch.SymFloat, encode: Callable[[Any], Any]) -> list[Any]:
    """Steps of the form [function, *operands], where an operand in a list is an earlier step.

    A step with no function is an int, or else a float's tensor and the value that it has now.
    """
    steps: list[Any] = []
    places: dict[Node, list[int]] = {}

    def leaf(value: Any) -> list[Any]:
        if isinstance(value, torch.SymFloat):
            one: Any = torch.ones((), dtype=torch.float64, device="cpu")
            return [None, encode(one * value), value.node.hint]
        return [None, encode(value)]

    def operand(node: Any) -> Any:
        if not isinstance(node, Node):
            return node
        if node not in places:
            name = _NAMES.get(id(node.target))
            is_arithmetic = name and all(_is_number(each) for each in node.args)
            steps.append(
                [name, *map(operand, node.args)] if is_arithmetic else leaf(node.meta["val"])
            )
            places[node] = [len(steps) - 1]
        return places[node]

    if (mode := get_proxy_mode()) is None:  # A first pass, which only learns about the results.
        return [leaf(number)]
    operand(get_proxy_slot(number, mode.tracer).force().node)
    return steps


def _is_number(arg: Any) -> bool:
    return isinstance(
        arg.meta.get("val") if isinstance(arg, Node) else arg, int | float | _SYMBOLIC
    )


def evaluate(steps: list[Any], decode: Callable[[Any], Any], is_fake: bool) -> Any:
    """On fake tensors the first value serves, since the graph's guards hold for every other."""
    values: list[Any] = []
    for name, *operands in steps:
        if name is not None:
            values.append(
                _FUNCTIONS[name](*(values[x[0]] if type(x) is list else x for x in operands))
            )
        elif len(operands) == 1:
            values.append(decode(operands[0]))
        else:
            values.append(_stand_in(operands[1]) if is_fake else decode(operands[0]).item())
    return values[-1]


def without_fixing_floats(run: Callable[[Callable[[Any], Any]], Any]) -> Any:
    """Runs host code on fakes, where `float` or `math.exp` would guard a symbol's value.

    Mostly only device code uses their results. So these are unknown at first, and the code is run
    again as it stands if it turns out to need one.
    """
    unknown: list[Any] = []

    def lenient(function: Any, *args: Any, **kwargs: Any) -> Any:
        if not any(isinstance(x, torch.SymInt | torch.SymFloat) for x in args):
            return function(*args, **kwargs)
        if function is float:
            return torch.sym_float(*args)
        unknown.append(_stand_in(None))
        return unknown[-1]

    def meaning_of(function: Any) -> Any:
        is_real = function is float or any(function is each for each in _REAL_FUNCTIONS)
        return functools.partial(lenient, function) if is_real else _exact(function)

    try:
        result = run(meaning_of)
    except Exception:
        if not unknown:
            raise
    else:
        tensors, numbers = (find_items(result, kind) for kind in (torch.Tensor, _SYMBOLIC))
        if not unknown or not (numbers or depends_on_floats(tensors)):
            return result
    return run(_exact)


def _exact(function: Any) -> Any:
    """What `function` must be for host code to take a symbol for the number that it stands for."""
    if function is not isinstance:
        return function
    return lambda x, kinds: isinstance(x.node.pytype() if isinstance(x, _SYMBOLIC) else x, kinds)


def _stand_in(hint: float | None) -> Any:
    if hint is not None:
        return hint
    shapes: Any = torch._guards.active_fake_mode().shape_env  # type: ignore[union-attr]
    with shapes.ignore_fresh_unbacked_symbols():
        return shapes.create_unbacked_symfloat()
