"""Traces host code, and each top-level loop that it reaches, into a recorder."""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from ... import _C, exc
from ..._backends.compiling import Backend
from ..._base import modes
from ..._config import Config, check_keys
from ..._settings import Settings
from ..device import trace_loop
from ..objects.devices import device_mismatch
from ..objects.structure import find_items, map_items, replace_leaves
from ..symbolic.expressions import Generality, Untraceable
from ..symbolic.guards import PythonGuards
from ..symbolic.recorder import Call, Launch, Recorder, VaryingRule
from ..symbolic.scalar import HostScalar, hint_of, slot_of
from ..symbolic.values import Buffer, HostTensor
from .allocations import empty
from .checks import check_launch
from .host_function import HostFunction
from .host_mode import BlockSize, HostMode, Slots
from .sandbox import Sandbox, reveal

_MAX_ATTEMPTS = 5


class Job(NamedTuple):
    host: HostFunction
    settings: Settings
    config: Config
    backend: Backend
    supplied: Sequence[tuple[int, Any]] = ()  # Arguments that the caller omits, by their place.
    generality: Generality = Generality.EXACT


class Loops(NamedTuple):
    backend: Backend
    functions: list[_C.Function]
    configs: list[_C.Config]
    steps: list[Buffer | Call | Launch]  # The allocations, ATen calls and launches, in order.
    tunables: Mapping[str, Any]  # The range of each.
    is_host_traced: bool = True


@dataclass
class Attempt:
    """One pass over the code. It is the `Context` of the device tracer."""

    job: Job
    recorder: Recorder
    slots: Slots
    captured: list[torch.Tensor]
    result: Any = None
    index_dtype: torch.dtype = torch.int32
    is_in_loop: bool = False
    _lifted: dict[int, HostTensor] = field(default_factory=dict)

    @property
    def settings(self) -> Settings:
        return self.job.settings

    @property
    def device(self) -> torch.device:
        return self.job.backend.device

    @property
    def functions(self) -> list[_C.Function]:
        return [step.function for step in self.recorder.steps if isinstance(step, Launch)]

    def next_slot(self) -> int:
        return self.slots.next_block()

    def next_reduction_slot(self) -> int:
        return self.slots.next_reduction()

    def guard_python(self, read: Callable[[], Any]) -> Any:
        return self.recorder.python_guards.read(read)

    def guard_state(self, read: Callable[[], Any]) -> Any:
        return self.recorder.python_guards.read_state(read)

    def lift(self, tensor: torch.Tensor) -> HostTensor:
        if id(tensor) not in self._lifted:
            self._lifted[id(tensor)] = self.recorder.add_tensor(tensor)
            if not any(tensor is known for known in self.captured):
                self.captured.append(tensor)
        return self._lifted[id(tensor)]

    def draw_seed(self) -> HostTensor:
        seed = empty(self.recorder, [], dtype=torch.int64, device=self.device)
        self.recorder.call(torch.ops.aten.random_.default, seed, None)
        return seed

    def take_inputs(self, value: Any) -> Any:
        """Gives `value` with a traced stand-in for each leaf. Captured tensors come last."""
        recorder = self.recorder
        traced = replace_leaves(
            value, lambda x: (recorder.add_tensor if torch.is_tensor(x) else recorder.add_number)(x)
        )
        for tensor in self.captured:
            self.lift(tensor)
        return traced

    def with_axis(self, value: Any) -> Any:
        if not isinstance(value, BlockSize):
            return value
        graph = self.recorder.graph
        return HostScalar(graph, graph.constant(int(value)), value.axis)

    def trace_loop(self, index: int, variables: dict[str, Any]) -> list[HostTensor]:
        """Records the launch of a top-level loop, and gives the tensors that it uses."""
        source = self.job.host.source
        loop = source.loops[index]
        tensors: list[HostTensor] = []
        for name in sorted(self.job.host.loop_names[index] & variables.keys()):
            if isinstance(variables[name], HostTensor):
                variables[name].name = name
            tensors += find_items(variables[name], HostTensor)
        is_wide = any(tensor.is_wide() for tensor in tensors)
        self.index_dtype = torch.int64 if is_wide else self.settings.index_dtype or torch.int32
        self.is_in_loop = True
        with _naming_accidents(source.file, loop.lineno):
            traced = trace_loop(source, loop, variables, self)
        self.is_in_loop = False
        used = [each for each in traced.arguments if isinstance(each, HostTensor)]
        self._check_devices(used, loop)
        self.recorder.steps.append(Launch(traced.function, traced.arguments))
        return used

    def _check_devices(self, tensors: list[HostTensor], loop: ast.stmt) -> None:
        for tensor in tensors:
            if tensor.device != self.device:
                subject = f"`{tensor.name}`" if tensor.name else "a tensor"
                error = device_mismatch(subject, tensor.device, self.device)
                raise error.at(self.job.host.source.file, loop.lineno)


@contextmanager
def _naming_accidents(file: str, line: int) -> Iterator[None]:
    """The device tracer names each mistake in a kernel, so any other error is its own."""
    try:
        yield
    except (exc.Base, AssertionError, MemoryError, Warning):
        raise
    except RecursionError:
        raise exc.UnsupportedOperation(
            "The calls, expressions or containers of this loop nest too deeply. Flatten them, or "
            "raise sys.setrecursionlimit."
        ).at(file, line) from None
    except Exception as error:
        raise exc.InternalError(repr(error)).at(file, line) from error


class _TracingMode(HostMode):
    can_run_again = True

    def __init__(self, attempt: Attempt, chosen: dict[int, int]) -> None:
        super().__init__(attempt.job.config, attempt.settings.static_shapes, chosen)
        self.slots = attempt.slots
        self.backend = attempt.job.backend  # For `get_num_sm`.
        self._attempt = attempt
        self._unordered: list[HostTensor] = []  # Written since the last barrier.

    def barrier(self) -> None:
        self._unordered.clear()

    def register_block_size(self, min_or_max: Any, max_or_none: Any) -> Any:
        return self._attempt.with_axis(super().register_block_size(min_or_max, max_or_none))

    def register_tunable(self, name: str, fragment: Any) -> Any:
        value = super().register_tunable(name, fragment)
        self.slots.tunables[name] = map_items(reveal(fragment), hint_of)
        return value

    def on_loop(self, index: int, variables: dict[str, Any]) -> None:
        source = self._attempt.job.host.source
        used = self._attempt.trace_loop(index, reveal(variables))
        for tensor in used:
            if any(tensor is earlier for earlier in self._unordered):
                raise exc.LoopDependencyError(
                    f"An earlier loop writes `{tensor.name}`. Put hl.barrier() between the two."
                ).at(source.file, source.loops[index].lineno)
        self._unordered += [tensor for tensor in used if tensor.is_written]
        for tensor in used:
            tensor.is_written = False


class Tracer:
    """Traces again until the aliasing and the registered block sizes that it assumed are right."""

    def __init__(
        self,
        job: Job,
        guards: PythonGuards,
        captured: Sequence[torch.Tensor],
        may_vary: VaryingRule,
    ) -> None:
        self._job = job
        self._guards = guards
        self._captured = captured
        self._may_vary = may_vary
        self._aliases: dict[int, int] = {}
        self.attempt = self._new_attempt(Slots())  # The latest, also when tracing has failed.

    def trace_kernel(self, args: tuple[Any, ...], *, keep_result_shapes: bool) -> Loops:
        """Under `keep_result_shapes`, results are shaped as when the host code runs alone."""
        chosen: dict[int, int] = {}
        first_shapes = None
        for _ in range(_MAX_ATTEMPTS):
            self._run_host(args, chosen)
            seen = self.attempt.slots.registered
            shapes = _result_shapes(self.attempt) if keep_result_shapes and seen else None
            if first_shapes is None:
                first_shapes, provisional = shapes, seen
            elif shapes != first_shapes:
                chosen = provisional
                continue
            given = len(self._job.config.block_sizes)
            loops = self._complete({k: v for k, v in seen.items() if k < given or k in chosen})
            sizes = dict(enumerate(loops.configs[0].block_sizes)) if loops.configs else {}
            chosen = {slot: sizes.get(slot) or size for slot, size in seen.items()}
            if self._aliases_hold() and chosen == seen:
                check_block_count(self._job, self.attempt.slots, len(loops.functions))
                return self._checked(loops)
        raise exc.InternalError("Tracing does not settle.")

    def trace_one_loop(self, index: int, variables: dict[str, Any], slots: Slots) -> Loops:
        """For host code that runs in Python, and has already used its block sizes."""
        while True:
            self.attempt = attempt = self._new_attempt(copy.copy(slots))
            try:
                traced = map_items(attempt.take_inputs(variables), attempt.with_axis)
                attempt.trace_loop(index, traced)
            except Untraceable as reason:
                source = self._job.host.source
                error = exc.UnsupportedOperation(f"On the device, {reason}.")
                raise error.at(source.file, source.loops[index].lineno) from None
            if self._aliases_hold():
                return self._checked(self._complete(slots.registered))

    def _new_attempt(self, slots: Slots) -> Attempt:
        recorder = Recorder(self._guards, self._may_vary, self._aliases, self._job.generality)
        return Attempt(self._job, recorder, slots, list(self._captured))

    def _run_host(self, args: tuple[Any, ...], chosen: dict[int, int]) -> None:
        self.attempt = attempt = self._new_attempt(Slots())
        host, mode = self._job.host, _TracingMode(attempt, chosen)
        sandbox = Sandbox(attempt.recorder, attempt.lift)
        inputs = attempt.take_inputs(args)
        try:
            arguments = sandbox.admit(inputs)
            with modes.activate(mode):
                result = host.run(sandbox.enclose(host.function), arguments, mode.on_loop)
        except Exception as error:
            if isinstance(error, exc.Base) or attempt.is_in_loop:
                raise
            # Python will raise it again, unless a traced value was the cause.
            raise Untraceable(f"it raised {error!r}") from error
        sandbox.check_unchanged()
        attempt.result = reveal(result)

    def _aliases_hold(self) -> bool:
        assumed, self._aliases = self._aliases, self.attempt.recorder.find_aliases()
        return assumed == self._aliases

    def _checked(self, loops: Loops) -> Loops:
        job = self._job
        launches = (step for step in loops.steps if isinstance(step, Launch))
        for launch, config in zip(launches, loops.configs, strict=True):
            check_launch(launch, config, job.generality, job.settings.check_bounds)
        return loops

    def _complete(self, fixed: dict[int, int]) -> Loops:
        backend, functions = self._job.backend, self.attempt.functions
        given, target = self._job.config, backend.target
        configs = _C.complete_configs(functions, given, fixed, target) if functions else []
        attempt = self.attempt
        return Loops(backend, functions, configs, attempt.recorder.steps, attempt.slots.tunables)


def check_block_count(job: Job, slots: Slots, loops_run: int) -> None:
    source, given = job.host.source, len(job.config.block_sizes)
    if loops_run != len(source.loops):
        return
    if job.config.kwargs.keys() - slots.tunables.keys():
        # A tunable may be registered on a path that this call does not take.
        texts = {node.value for node in ast.walk(source.tree) if isinstance(node, ast.Constant)}
        names = {text for text in texts if isinstance(text, str)} | slots.tunables.keys()
        check_keys(job.config, names, source.name)
    if given > slots.blocks:
        raise exc.InvalidConfig(
            f"The config has {given} block sizes, but {source.name} has {slots.blocks} to choose."
        ).at(source.file, source.tree.lineno)


def _result_shapes(attempt: Attempt) -> Any:
    graph = attempt.recorder.graph

    def describe(value: Any) -> Any:
        sizes = value.shape if isinstance(value, HostTensor) else ()
        return [graph.spell(slot_of(graph, size)) for size in sizes]

    return [map_items(attempt.result, describe)]
