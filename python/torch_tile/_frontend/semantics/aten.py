"""The names of PyTorch's functions, as the tracer and ref-eager both know them."""

from __future__ import annotations

import functools
import inspect
from types import FunctionType
from typing import Any, NamedTuple

import torch

from ... import exc

_SPELLINGS = {"log_sigmoid": "logsigmoid", "_threshold": "threshold"}
_SYNONYMS = {"axis": "dim", "keepdims": "keepdim", "batch1": "mat1", "batch2": "mat2"}
# A device value has no memory and no gradient, so these options of PyTorch's mean nothing.
_IDLE_OPTIONS = "memory_format non_blocking layout pin_memory requires_grad _stacklevel"
RESHAPES_IN_PLACE = ("unsqueeze_", "squeeze_", "t_", "transpose_", "swapaxes_", "swapdims_")

# Functions that work lane by lane although ATen does not tag them as pointwise.
_ALSO_POINTWISE = """
    to type type_as float double half bfloat16 int long short char byte bool contiguous detach
    where masked_fill broadcast_tensors zeros_like ones_like full_like empty_like rand_like
    randn_like randint_like isreal gelu relu6 elu selu celu leaky_relu softplus
    softsign hardswish hardsigmoid hardtanh mish logsigmoid multiply divide subtract negative
    absolute isclose isfinite expit tanhshrink threshold arcsin arccos arctan arctan2 arcsinh
    arccosh arctanh heaviside hardshrink softshrink fix not_equal less less_equal greater
    greater_equal gammaln psi ndtr conj real _to_copy as_tensor new_tensor floor_divide
    remainder fmod div"""


def plain_name(function: Any) -> str:
    """`erf` for `torch.erf`, `torch.special.erf` and `torch.ops.aten.erf.default` alike."""
    function = getattr(function, "overloadpacket", function)
    is_operator = isinstance(function, torch._ops.OpOverloadPacket)
    name: str = function._qualified_op_name if is_operator else function.__name__
    name = name.removeprefix("aten::").removeprefix("special_")
    return _SPELLINGS.get(name, name)


@functools.cache
def is_pointwise(name: str) -> bool:
    if name in _ALSO_POINTWISE.split() or name.startswith("__"):
        return True
    packets = (getattr(torch.ops.aten, prefix + name, None) for prefix in ("", "special_"))
    return any(
        torch.Tag.pointwise in getattr(packet, overload).tags
        for packet in packets
        if isinstance(packet, torch._ops.OpOverloadPacket)
        for overload in packet.overloads()
    )


def is_in_place(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def out_of_place(function: Any) -> Any:
    """`torch.relu` for `torch.relu_`. None if there is no such function."""
    name = plain_name(function)
    spaces = [torch.nn.functional, torch]
    if function is getattr(torch.Tensor, name, None):
        spaces.insert(0, torch.Tensor)  # type: ignore[arg-type]
    return next((getattr(x, name[:-1]) for x in spaces if hasattr(x, name[:-1])), None)


class Arguments(NamedTuple):
    """Those of a call, less the options that mean nothing or that say where the result goes."""

    args: list[Any]
    kwargs: dict[str, Any]
    target: Any  # What `out=` or `inplace=True` changes, or None.
    copies: bool  # Whether `copy=True` keeps the result apart from the input.


def read_arguments(function: Any, args: Any, kwargs: dict[str, Any]) -> Arguments:
    if isinstance(function, FunctionType) and "inplace" in function.__code__.co_varnames:
        first, *others = bind(function.__name__, function, args, kwargs).items()
        args, kwargs = [first[1]], dict(others)
    dropped = ("out", "inplace", "copy", *_IDLE_OPTIONS.split())
    plain = {_SYNONYMS.get(key, key): x for key, x in kwargs.items() if key not in dropped}
    target = args[0] if kwargs.get("inplace") else kwargs.get("out")
    return Arguments(list(args), plain, target, bool(kwargs.get("copy")))


def bind(name: str, function: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    try:
        return inspect.signature(function).bind(*args, **kwargs).arguments
    except TypeError as error:
        raise exc.InvalidAPIUsage(f"Device code cannot call {name} in this way: {error}.") from None
