"""What device code computes with, besides Python's constants and the host's values."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import torch

from ... import _C, exc
from ..._base.tensors import NUMBER_DTYPES, TORCH_DTYPES
from ..semantics.definitions.views import Step
from ..symbolic.values import HostScalar, HostTensor

_IR_DTYPES = {dtype: _C.DType[name] for name, dtype in TORCH_DTYPES.items()}
_TORCH_DTYPES = {ours: theirs for theirs, ours in _IR_DTYPES.items()}

# Device code moves these as bytes, and computes with them only once they are unpacked.
PACKED_DTYPES = (torch.float4_e2m1fn_x2, torch.float8_e8m0fnu)

# The plain dimension of size 1, which broadcasts.
UNIT = _C.Dim()


def ir_dtype(dtype: Any) -> _C.DType:
    dtype = NUMBER_DTYPES.get(dtype, dtype) if isinstance(dtype, type) else dtype
    if not isinstance(dtype, torch.dtype):
        raise exc.InvalidAPIUsage(f"A dtype is needed here, not {describe(dtype)}.")
    if dtype not in _IR_DTYPES:
        raise exc.BackendUnsupported(f"Device code cannot compute with {dtype}.")
    return _IR_DTYPES[dtype]


@dataclass(eq=False)
class Load:
    """The tensor that a subscript of a host tensor gives."""

    tensor: Any
    index: Any


@dataclass(eq=False)
class View:
    """How a value was taken from another, which is no such view itself."""

    root: object  # The `tensor` of its storage.
    steps: tuple[Step, ...]


class Storage(NamedTuple):
    """Stands for the memory that a value would have in PyTorch, for `+=` and its kin."""

    tensor: object  # One for all the names of a tensor.
    buffers: frozenset[object]  # It lies in one of these, as its views do.
    piece: tuple[object, int] | None = None  # The pieces of one cut lie apart.
    view: View | None = None

    @staticmethod
    def new(load: Load | None = None) -> Storage:
        return Storage(tensor := load or object(), frozenset([tensor]))

    def through(self, step: Step | None = None) -> Storage:
        """That of a view. With no step, it cannot be taken again."""
        root, steps = (self.view.root, self.view.steps) if self.view else (self.tensor, ())
        return self._replace(tensor=object(), view=step and View(root, (*steps, step)))

    def overlaps(self, other: Storage) -> bool:
        if self.piece and other.piece and self.piece[0] is other.piece[0]:
            return self.piece == other.piece
        return not self.buffers.isdisjoint(other.buffers)

    def either(self, other: Storage) -> Storage:
        tensor = self.tensor if self.tensor is other.tensor else object()
        piece = self.piece if self.piece == other.piece else None
        view = self.view if self.view is other.view else None
        return Storage(tensor, self.buffers | other.buffers, piece, view)


class DeviceValue:
    """A tensor, or if it is weak a Python number, that is known only as the kernel runs."""

    bound: Any = None  # Of a Python int, or of a tensor of indices: see integers.py.
    magnitude: Any = None  # The same for another tensor, if its dtype allows more.
    unless_wrapped: tuple[_C.Operand, ...] = ()  # Of a Python int: if one is false, it has.

    def __init__(self, operand: _C.Operand, size_of: _C.Dim | None = None) -> None:
        self.operand = operand
        self.size_of = size_of  # Set if this is the block size of an axis.
        self.weak: bool = operand.weak
        self.dtype: torch.dtype = _TORCH_DTYPES[operand.dtype]
        self.dims: list[_C.Dim] = operand.shape
        self.ndim = len(self.dims)
        self.storage = Storage.new()

    def stored_in(self, storage: Storage) -> DeviceValue:
        value = copy.copy(self)
        value.storage = storage
        return value

    @property
    def kind(self) -> type:
        """The Python type of its elements."""
        return float if self.dtype.is_floating_point else bool if self.dtype is torch.bool else int

    def __eq__(self, other: object) -> bool:
        """For Python's own comparisons, such as that of two shapes."""
        if self is other or self.size_of is None:
            return self is other or self._refuse()
        return False

    def _refuse(self, *_: object) -> NoReturn:
        raise exc.TypeInferenceError(
            "A constant is needed here, but this value is known only as the kernel runs. "
            "For the index of a loop, use hl.static_range."
        )

    __bool__ = __hash__ = __index__ = __float__ = __iter__ = _refuse


class Overwritten(DeviceValue):
    """A tensor that has been changed through another name. Only its type can still be read."""

    def __init__(self, value: DeviceValue, message: str) -> None:
        vars(self).update(vars(value), message=message)

    @property
    def operand(self) -> _C.Operand:  # type: ignore[override]
        raise exc.UnsupportedOperation(vars(self)["message"])


class FixedSize(int):
    """The size of an axis, where the trace knows it. In a shape it stands for that axis."""

    size_of: _C.Dim

    def __new__(cls, size: int, dim: _C.Dim) -> FixedSize:
        self = super().__new__(cls, size)
        self.size_of = dim
        return self


@dataclass(eq=False)
class Packed:
    """What a tensor of one of the PACKED_DTYPES loads as."""

    bytes: DeviceValue
    dtype: torch.dtype


class Interval(NamedTuple):
    """The range of one loop. It is tiled if there is a `dim`."""

    begin: Any
    end: Any
    step: Any = 1
    dim: _C.Dim | None = None


@dataclass(eq=False)
class Tile:
    dim: _C.Dim
    interval: Interval
    begin: DeviceValue
    end: DeviceValue


@dataclass(eq=False)
class Loop:
    """What `hl.tile`, `hl.grid` and `range` return. `steps` are block sizes if it is tiled."""

    begins: list[Any]
    ends: list[Any]
    steps: list[Any]
    is_tiled: bool
    yields_tuple: bool
    lengths: DeviceValue | None = None  # Of each row, if it is jagged.


class Method(NamedTuple):
    """A method of a tensor or of a built-in type, which has not been called yet."""

    owner: Any
    name: str


class Unreadable(NamedTuple):
    """Stands in a variable that has no one value after a loop or a branch."""

    kind: type[exc.Base]
    message: str


def is_number(value: object) -> bool:
    """Whether it is an operand of arithmetic as it stands."""
    return isinstance(value, int | float | HostScalar | DeviceValue) and not isinstance(
        value, Overwritten
    )


def equals(value: Any, number: int) -> bool:
    return isinstance(value, int | float) and value == number


def python_type(value: object) -> type:
    """The type that the value has when the kernel runs as ordinary Python."""
    if isinstance(value, HostScalar) or (isinstance(value, DeviceValue) and value.weak):
        return value.kind
    return torch.Tensor if isinstance(value, DeviceValue | HostTensor | Packed) else type(value)


def describe(value: object) -> str:
    return "None" if value is None else f"a value of type {python_type(value).__name__}"
