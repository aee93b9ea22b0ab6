"""The errors and warnings of torch-tile. Where Helion has the same one, the name is the same."""

from __future__ import annotations

import linecache
from typing import TypeVar

_Error = TypeVar("_Error", bound="Base")

# Of each file, the text in which a function was last found. The file may have changed since.
_texts: dict[str, str] = {}


def _line_of(file: str, number: int) -> str:
    if file not in _texts:
        return linecache.getline(file, number)
    return "".join(_texts[file].split("\n")[number - 1 : number])


class Base(RuntimeError):
    """Any error of torch-tile. Once its place in the user's source is known, it shows that line."""

    file: str | None = None
    line: int | None = None

    def at(self: _Error, file: str, line: int) -> _Error:
        """Records the user's line, unless one nearer to the cause is already known."""
        if self.file is None:
            self.file, self.line = file, line
        return self

    def __str__(self) -> str:
        message = super().__str__()
        if self.file is None or self.line is None:
            return message
        place = f'File "{self.file}", line {self.line}'
        return f"{message}\n  {place}\n    {self._source_line()}".rstrip()

    def _source_line(self) -> str:
        return _line_of(self.file, self.line).strip() if self.file and self.line else ""


class InternalError(Base):
    """A bug in torch-tile, not in the kernel."""

    def __str__(self) -> str:
        return (
            f"This is a bug in torch-tile, not in the kernel: {super().__str__()}\n"
            "Please report it with the script that TILE_PRINT_REPRO=1 prints. Meanwhile, another "
            "config or TILE_INTERPRET=1 may avoid it."
        )


class BackendUnsupported(Base):
    """A valid kernel that the backend cannot serve. It is the one error that may fall back."""


class InvalidConfig(Base):
    """A config that is malformed, or that does not suit the kernel or the target."""


class LimitExceeded(Base):
    """A kernel is longer or deeper, or has more dimensions, than the compiler takes."""


class InvalidAPIUsage(Base):
    """A function was given arguments that it does not take."""


class NotInsideKernel(Base):
    """A function of the language was called outside a kernel."""


class NoTensorArgs(Base):
    """No argument names a device."""


class DeviceMismatch(Base):
    """The tensors of one kernel are on different devices."""


class SourceUnavailable(Base):
    """The source of a kernel or of a function that it calls cannot be read."""


class StatementNotSupported(Base):
    """Python syntax that a kernel may not use at that place."""


class UndefinedVariable(Base):
    """A name has no value where it is read."""


class NoDeviceLoopsInKernel(Base):
    """The kernel has no top-level `tile` or `grid` loop."""


class NestedGridLoop(Base):
    """A top-level loop stands under `try`."""


class LoopFunctionNotInFor(Base):
    """A loop function is used other than as the iterable of a `for`."""


class DeviceLoopElseBlock(Base):
    """A device loop has an `else`."""


class InvalidDeviceForLoop(Base):
    """A `for` on the device runs over something that is neither a range nor a container."""


class NestedDeviceLoopsConflict(Base):
    """Two nested loops use the same registered block size."""


class NestedKernelCallsNotSupported(Base):
    """A kernel calls another kernel."""


class InvalidTileRange(Base):
    """A constant range ends before it begins."""


class IncorrectTileUsage(Base):
    """A tile is used where only a number or a tensor can be."""


class TileOfTile(Base):
    """A tile is the bound of a loop; its `.begin` and `.end` are meant."""


class FailedToUnpackTupleAssign(Base):
    """The targets of an assignment or loop do not match the values."""


class DeviceAPIOnHost(Base):
    """A device function is called in host code."""


class NotAllowedOnDevice(Base):
    """A host function is called in device code."""


class NotAllowedInHelperFunction(Base):
    """A function called from device code does what only the kernel's own body may."""


class HostTensorDirectUsage(Base):
    """Device code computes with a host tensor that it has not subscripted."""


class CannotModifyHostVariableOnDevice(Base):
    """Device code assigns to a name of the host code."""


class CannotReadDeviceVariableOnHost(Base):
    """Host code reads a name of the device code."""


class RankMismatch(Base):
    """A subscript or a stored value has the wrong number of dimensions."""


class ShapeMismatch(Base):
    """The axes of two values do not line up."""


class InvalidIndexingType(Base):
    """Something that is not an index stands in a subscript."""


class IndexOutOfBounds(Base):
    """An access reaches outside its tensor."""


class ConflictingStores(Base):
    """Several programs, or several elements of a tensor, store different values to one address."""


class DataDependentOutputShapeNotSupported(Base):
    """The shape of a result would depend on the data."""


class DeviceTensorSubscriptAssignmentNotAllowed(Base):
    """Device code assigns into a value that it has just loaded, which would lose the update."""


class ShapeSpecializingAllocation(Base):
    """The shape of a device value has a size that is known only at run time."""


class ControlFlowTensorMismatch(Base):
    """A variable changes its shape or dtype across a loop or an `if`."""


class AtomicOnDeviceTensor(Base):
    """The target of an atomic is not a host tensor."""


class StackTensorExampleOnDevice(Base):
    """The template of a StackTensor is not a host tensor."""


class StackTensorDevPtrOnHost(Base):
    """The addresses of a StackTensor have not been loaded."""


class StackTensorDevPtrDtype(Base):
    """The addresses of a StackTensor are not 64-bit integers."""


class InvalidJaggedTileUsage(Base):
    """A value has a jagged axis without the axes that it depends on."""


class TypeInferenceError(Base):
    """An operation does not take operands of these types."""


class UnsupportedOperation(Base):
    """A function, method or form of subscript that device code cannot use."""


class DeviceAssertionError(Base):
    """A `device_assert` failed."""


_UNASSIGNED = (
    " is read before it gets a value, which it does only in a loop or on one side of an `if`."
)


def _unassigned(name: str) -> str:
    return f"`{name}`{_UNASSIGNED}"


def _leaves_grid() -> Base:
    return StatementNotSupported(
        "The iterations of a top-level loop run in parallel, so none can `break` or `return`. Use "
        "`continue` to end this one, and store any result."
    )


def _failed_assertion(message: str) -> Base:
    """A device reports only text, so the compiler's own checks are known by their words."""
    if _UNASSIGNED in message:
        return UndefinedVariable(message)
    is_bounds = message.startswith("An index is out of bounds for dimension ")
    return (IndexOutOfBounds if is_bounds else DeviceAssertionError)(message)


class AutotuneError(Base):
    """A search that was asked for cannot run, or none of its configs works."""


class InvalidBundle(Base):
    """A file for `load` is damaged, is too new, or is for another machine."""


class NotExported(Base):
    """A loaded operator was called with arguments that its bundle has no code for."""


class _NeverRaised(Base):
    """Stands for Helion's errors that do not apply, which an `except` may still name."""


class BaseWarning(UserWarning):
    """Any warning of torch-tile. The `ignore_warnings` setting silences them by class."""


class TensorOperationInWrapper(BaseWarning):
    """Host code computes on tensors, which runs in PyTorch and not in the kernel."""


class _NeverGiven(BaseWarning):
    """Stands for Helion's warnings that do not apply, which `ignore_warnings` may still list."""


class EagerFallback(BaseWarning):
    """No backend can serve the kernel, so it runs as ordinary PyTorch."""


class CacheUnwritable(BaseWarning):
    """The cache folder is read-only or full, so the next process will compile and tune again."""


# Helion tells these apart. Each name stands for the class that the same mistake raises here.
BaseError = Base
AutotuningDisallowedInEnvironment = NoConfigFound = AutotuneError
BackendImplementationMissing = CuteBackendUnavailable = MissingEnableTile = BackendUnsupported
BarrierOnlyAllowedAtTopLevel = SpecializeOnDevice = NotAllowedOnDevice
BreakpointInDeviceLoopRequiresInterpret = GraphModuleUnsupportedOps = UnsupportedOperation
AutodiffNotSupported = InductorLoweringError = UnsupportedSplitOperation = UnsupportedOperation
CantCombineTypesInControlFlow = ControlFlowTensorMismatch
ClosureMutation = GlobalMutation = CannotModifyHostVariableOnDevice
DotBatchDimensionMismatch = ShapeMismatch
DuplicateStoreIndicesError = ConflictingStores
ErrorCompilingKernel = TritonUnrecoverableRuntimeError = InternalError
FailedToUnpackTile = FailedToUnpackTupleAssign
InvalidAssignment = StatementNotSupported
InvalidSequenceSubscription = NonTensorSubscriptAssign = TypeInferenceError
RequiresTensorInAssignment = TorchOpTracingError = ShapeSpecializingCall = TypeInferenceError
CantReadOnDevice = TracedArgNotSupported = UnsupportedPythonType = TypeInferenceError
OverpackedTile = InvalidIndexingType
InvalidReductionDim = ReductionDimInvalidForShape = RankMismatch
RegisterTunableArgTypes = SpecializeArgType = TunableTypeNotSupported = InvalidAPIUsage
StackTensorcOnHost = DeviceAPIOnHost
TritonError = InvalidConfig
TensorOperationsInHostCall = TensorOperationInWrapper

AssignmentMultipleTargets = AutodiffKernelNotCalled = BarrierRequiresPersistent = _NeverRaised
CacheAssertionError = ClosuresNotSupported = ConfigSpecFragmentWithSymInt = _NeverRaised
DecoratorAfterHelionKernelDecorator = EmptyDeviceLoopAfterDCE = _NeverRaised
IncompatibleInterpretModes = InconsistantConfigsAcrossRanks = LoopDependencyError = _NeverRaised
IndexOffsetOutOfRangeForInt32 = InputTensorNumelExceedsIndexType = _NeverRaised
MultipleReductionDims = NamingConflict = NotEnoughConfigs = ReductionOnNonTile = _NeverRaised
RefEagerModeCodePrintError = StarredArgsNotSupportedOnDevice = _NeverRaised
TopLevelStatementBetweenLoops = TunableNameConflict = _NeverRaised
BlockSizeIgnoredInInterpretMode = NoAOTHeuristicWarning = ProcessGroupNameNotFound = _NeverGiven
TiledKMatmulAccumulationWarning = WrongDevice = _NeverGiven
