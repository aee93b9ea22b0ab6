"""Calls in device code: of PyTorch, of the language, of builtins, and of the user's functions."""

from __future__ import annotations

import ast
import functools
import inspect
import math
import operator
from collections.abc import Hashable, ItemsView, KeysView, ValuesView
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, cast

import torch

from ... import exc, language
from ..._base.growth import check_growth, check_size
from ..._base.limits import MOST_CALL_DEPTH
from ..objects.structure import is_from_package
from ..objects.user_classes import is_record_class, only_stores_fields
from ..semantics import aten
from ..semantics.aten import bind
from ..semantics.definitions import definition_of, is_defined_here, selections
from ..semantics.rules import reshapes_view, unsupported
from ..symbolic.values import HostTensor
from ..syntax.helpers import as_helper
from . import in_place, lineage, python_ops, stand_ins, torch_ops
from .iterators import Iteration
from .scopes import Closure, Scope
from .values import DeviceValue, Method, describe

if TYPE_CHECKING:
    from .expressions import Evaluator

_MUTATORS = ("append", "extend", "insert", "pop", "clear", "reverse", "update", "setdefault")
_READERS = ("get", "copy")
# A dict's own views would be taken for ones from outside, and guarded.
_VIEWS = {
    name: type(f"dict_{name}", (view,), {"__module__": __name__})
    for name, view in [("keys", KeysView), ("values", ValuesView), ("items", ItemsView)]
}
# These look at no more than an object's type.
_TAKE_ANY_OBJECT = (callable, cast, isinstance, type)
_PURE = (torch.finfo, torch.iinfo, torch.promote_types, torch.can_cast, torch.device, str)
# These take the attributes of their first argument, which only the walker knows.
_SPELT_AS_ATTRIBUTES = {
    getattr(language, f"tile_{name}"): name
    for name in ("begin", "end", "block_size", "index", "id", "count")
}


def call(walker: Evaluator, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if isinstance(function, Closure):
        return _inline(walker, function, args, kwargs)
    if isinstance(function, Method):
        return _call_method(walker, function, args, kwargs)
    if isinstance(function, functools.partial):
        return call(walker, function.func, [*function.args, *args], function.keywords | kwargs)
    if isinstance(function, MethodType):
        return call(walker, function.__func__, [function.__self__, *args], kwargs)
    if not callable(function):
        raise exc.TypeInferenceError(f"Cannot call {describe(function)}.")
    if _is_pytorchs(function):
        return _call_pytorch(walker, function, args, kwargs)
    if is_defined_here(function):
        return stand_ins.run(walker, function, *args, **kwargs)
    if isinstance(function, Hashable) and function in python_ops.FUNCTIONS:
        name, rule = getattr(function, "__name__", ""), python_ops.FUNCTIONS[function]
        if function not in _TAKE_ANY_OBJECT:
            python_ops.check_operands(*args)
        bind(name, rule, [walker.emit, *args], kwargs)
        return walker.control.own(rule(walker.emit, *args, **kwargs))
    return _call_other(walker, function, args, kwargs)


def _is_pytorchs(function: Any) -> bool:
    """Whether the language has this function of PyTorch's, or the one that it does in place."""
    if torch_ops.name_of(function) or definition_of(function):
        return True
    name = getattr(function, "__name__", "")
    spaces = (torch, torch.Tensor, torch.nn.functional)
    is_in_place = aten.is_in_place(name) and any(function is getattr(x, name, 0) for x in spaces)
    return is_in_place and _is_pytorchs(aten.out_of_place(function))


def _call_pytorch(walker: Evaluator, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    name = aten.plain_name(function)
    if any(isinstance(each, Iteration) for each in [*args, *kwargs.values()]):
        raise exc.TypeInferenceError(f"`{name}` takes no generator. Make a list of it first.")
    args, kwargs, target, copies = aten.read_arguments(function, args, kwargs)
    if aten.is_in_place(name) and args:
        target = args[0]
        function = function if definition_of(function) else aten.out_of_place(function)
    if target is None:
        result = _compute(walker, function, args, kwargs)
        return _compute(walker, torch.clone, [result], {}) if copies else result
    target = in_place.target_of(target)
    result = _compute(walker, function, args, kwargs)
    if name not in aten.RESHAPES_IN_PLACE:
        result = in_place.result_like(walker.emit, target, result)
    elif target.storage.view:
        raise reshapes_view(name[:-1])
    return in_place.update(walker, target, result)


def _compute(walker: Evaluator, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    name = aten.plain_name(function)
    is_method = function is getattr(torch.Tensor, name, None) and bool(args)
    if any(isinstance(x, selections.Selection) for x in [*args, *kwargs.values()]):
        return stand_ins.run(walker, selections.apply, name, function, *args, **kwargs)
    if definition := definition_of(function):
        return stand_ins.run(walker, definition, *args, **kwargs)
    name = torch_ops.name_of(function) or name
    if name == "where" and is_method:  # Its tensor is not the function's first argument.
        named = bind(name, lambda input, condition, other: None, args, kwargs)
        args, kwargs = [], named
    bind(name, torch_ops.RULES[name], [walker.emit, *args], kwargs)
    result = torch_ops.RULES[name](walker.emit, *args, **kwargs)
    arguments = args or [kwargs.get(key) for key in ("input", "tensor", "tensors") if key in kwargs]
    return lineage.with_steps(name, args, kwargs, lineage.inherit(name, arguments, result))


def _call_other(walker: Evaluator, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    name = getattr(function, "__name__", type(function).__name__)
    module = getattr(function, "__module__", None) or ""
    if function is getattr:
        return walker.attribute(*args, **kwargs)
    if function is map:
        return _map(walker, *args, **kwargs)
    if function is functools.reduce:
        return _reduce(walker, *args, **kwargs)
    if function is language.subscript:
        tensor, index = bind(name, function, args, kwargs).values()
        return walker.subscript(tensor, tuple(index))
    if isinstance(function, FunctionType) and function in _SPELT_AS_ATTRIBUTES:
        (tile,) = bind(name, function, args, kwargs).values()
        return walker.attribute(tile, _SPELT_AS_ATTRIBUTES[function])
    if module.startswith(language.__name__):
        bind(name, function, args, kwargs)
        return function(*args, **kwargs)
    if function in _PURE or module == math.__name__:
        python_ops.check_operands(*args, *kwargs.values(), depth=1)
        check_growth(function, *args)
        return function(*args, **kwargs)
    if function is functools.partial or module == exc.__name__:
        return function(*args, **kwargs)
    if is_record_class(function):
        if not only_stores_fields(function):
            raise exc.UnsupportedOperation(
                f"Device code cannot make a `{name}`, since that runs code of its class. "
                "Make it before the loop."
            )
        return function(*args, **kwargs)
    if isinstance(function, torch.fx.GraphModule):
        return _run_graph(walker, function, args)
    if type(function).__module__.startswith("torch_tile.") and hasattr(function, "bind"):
        return call(walker, as_helper(function), args, kwargs)
    if isinstance(function, FunctionType) and _is_inlined(module):
        return _inline(walker, _closure_of(walker, function), args, kwargs)
    if isinstance(function, torch.nn.Module):
        return _call_module(walker, function, args, kwargs)
    read = functools.partial(inspect.getattr_static, type(function), "__call__", None)
    is_object = not isinstance(function, type) and isinstance(read(), FunctionType)
    if is_object and _is_inlined(read().__module__):
        return call(walker, walker.emit.context.guards.read(read), [function, *args], kwargs)
    if is_from_package(function, "numpy") or is_from_package(type(function), "numpy"):
        raise exc.UnsupportedOperation(
            f"Device code cannot call NumPy's `{name}`. Use `math` or `torch`, or call it before "
            "the loop."
        )
    raise unsupported(name)


def _map(walker: Evaluator, function: Any, /, *iterables: Any) -> Any:
    def make(position: int, *items: Any) -> Any:
        return call(walker, function, list(map(walker.admit, items)), {})

    return walker.control.own(python_ops.zipped(walker.emit, make, *iterables, runs_code=True))


def _reduce(walker: Evaluator, function: Any, iterable: Any, /, *initial: Any) -> Any:
    total = list(initial)
    with walker.control.holding(total), walker.control.holding([rest := walker.iterate(iterable)]):
        for item in map(walker.admit, rest):
            total[:] = [call(walker, function, [total[0], item], {}) if total else item]
    if not total:
        raise TypeError("reduce() of an empty iterable with no initial value")
    return total[0]


def _call_module(walker: Evaluator, module: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    hooks = module._forward_pre_hooks, module._forward_hooks
    if any(walker.emit.context.guards.read(functools.partial(len, each)) for each in hooks):
        raise exc.UnsupportedOperation(
            f"Device code does not run the hooks of this {type(module).__name__}. Call its "
            "`forward` to do without them."
        )
    return call(walker, walker.attribute(module, "forward"), args, kwargs)


def _run_graph(walker: Evaluator, module: torch.fx.GraphModule, args: list[Any]) -> Any:
    walker.emit.context.guards.read(functools.partial(getattr, module, "code"))
    inputs = [node for node in module.graph.nodes if node.op == "placeholder"]
    values: dict[torch.fx.Node, Any] = dict(zip(inputs, args, strict=True))
    for node in module.graph.nodes:
        given: Any = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
        operands, options = list(given[0]), dict(given[1])
        if node.op == "output":
            return operands[0]
        if node.op == "get_attr":
            read = functools.partial(operator.attrgetter(node.target), module)
            values[node] = walker.admit(walker.emit.context.guards.read(read))
        elif node.target is operator.getitem:
            values[node] = walker.subscript(*operands)
        elif node.op == "call_method":
            method = walker.attribute(operands[0], node.target)
            values[node] = call(walker, method, operands[1:], options)
        elif node.op == "call_function":
            values[node] = call(walker, node.target, operands, options)
        elif node.op == "call_module":
            read = functools.partial(module.get_submodule, node.target)
            values[node] = call(walker, walker.emit.context.guards.read(read), operands, options)
    return None


def _is_inlined(module: str) -> bool:
    """PyTorch's own functions have rules, but for its modules and attention's score functions."""
    exceptions = ("torch.nn.attention", "torch.nn.modules")
    return module.partition(".")[0] != "torch" or module.startswith(exceptions)


def _call_method(walker: Evaluator, method: Method, args: list[Any], kwargs: dict[str, Any]) -> Any:
    owner, name = method
    if isinstance(owner, selections.Selection):
        return stand_ins.run(walker, selections.call_method, name, owner, *args, **kwargs)
    if isinstance(owner, DeviceValue | HostTensor) and name != "stride":
        if not _is_pytorchs(function := getattr(torch.Tensor, name)):
            raise unsupported(name)
        return _call_pytorch(walker, function, [owner, *args], kwargs)
    if isinstance(owner, list | dict):
        if name in _VIEWS:
            return _VIEWS[name](owner, *args, **kwargs)
        if name in _MUTATORS:
            walker.control.check_owned(owner)
        elif name not in _READERS:
            raise exc.UnsupportedOperation(f"`.{name}` is not supported in device code.")
    check_growth(getattr(type(owner), name, None), owner, *args)
    result = getattr(owner, name)(*args, **kwargs)
    if name in _MUTATORS:
        check_size(owner)
    return walker.control.own(result) if name == "copy" else result


def count_parameters(function: Any) -> int:
    is_closure = isinstance(function, Closure)
    return len((_signature_of(function) if is_closure else inspect.signature(function)).parameters)


def _closure_of(walker: Evaluator, function: FunctionType) -> Closure:
    context = walker.emit.context
    code, defaults, keyword_defaults = (
        context.guards.read(functools.partial(getattr, function, name))
        for name in ("__code__", "__defaults__", "__kwdefaults__")
    )
    scope = Scope(function, context)
    return Closure(walker.parse(code), scope, list(defaults or ()), keyword_defaults or {})


def _inline(walker: Evaluator, closure: Closure, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if walker.call_depth >= MOST_CALL_DEPTH:
        raise exc.NotAllowedInHelperFunction(
            f"Calls nest more than {MOST_CALL_DEPTH} deep. Functions are inlined, so a recursion "
            "must end on a constant."
        )
    scope = closure.scope.nested(is_helper=True)
    try:
        bound = _signature_of(closure).bind(*args, **kwargs)
    except TypeError as error:
        raise exc.InvalidAPIUsage(f"Cannot call {closure.name}: {error}.") from None
    bound.apply_defaults()
    scope.variables.update(bound.arguments)
    return walker.run_function(closure.node, scope)


def _signature_of(closure: Closure) -> inspect.Signature:
    args, kind = closure.node.args, inspect.Parameter
    positional = [each.arg for each in args.posonlyargs + args.args]
    defaults = dict(zip(positional[::-1], closure.defaults[::-1], strict=False))
    defaults |= closure.keyword_defaults
    groups: list[tuple[list[ast.arg], Any]] = [
        (args.posonlyargs, kind.POSITIONAL_ONLY),
        (args.args, kind.POSITIONAL_OR_KEYWORD),
        ([args.vararg] if args.vararg else [], kind.VAR_POSITIONAL),
        (args.kwonlyargs, kind.KEYWORD_ONLY),
        ([args.kwarg] if args.kwarg else [], kind.VAR_KEYWORD),
    ]
    return inspect.Signature(
        [
            kind(each.arg, how, default=defaults.get(each.arg, kind.empty))
            for group, how in groups
            for each in group
        ]
    )
