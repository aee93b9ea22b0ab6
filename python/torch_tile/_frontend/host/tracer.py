"""Traces host code, and each top-level loop that it reaches, into a program."""

from __future__ import annotations

import ast
import copy
import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from ... import _C, exc
from ..._backends.compiling import Backend, print_ir, public_config
from ..._base import modes
from ..._C import Generality, Untraceable
from ..._config import Config, check_keys
from ..._settings import Settings
from ..device import trace_loop
from ..objects.devices import device_mismatch
from ..objects.structure import find_items, map_items, replace_leaves
from ..symbolic.context import Slots
from ..symbolic.guards import PythonGuards
from ..symbolic.recorder import Recorder, VaryingRule, traced_values
from ..symbolic.scalar import HostScalar, hint_of
from ..symbolic.values import HostTensor
from .allocations import empty
from .host_function import HostFunction
from .host_mode import BlockSize, HostMode
from .repeats import Repeats, Varying
from .sandbox import Sandbox, reveal

_MAX_ATTEMPTS = 8
_SIZES = ("block_sizes", "reduction_loops")


class Job(NamedTuple):
    host: HostFunction
    settings: Settings
    config: Config
    backend: Backend
    supplied: Sequence[tuple[int, Any]] = ()  # Arguments that the caller omits, by their place.
    generality: Generality = Generality.EXACT


class Loops(NamedTuple):
    backend: Backend
    programs: list[_C.Program]  # If the host code runs in Python, each loop has its own.
    configs: list[_C.Config]  # For each function.
    tunables: Mapping[str, Any]  # The range of each.
    launches: list[tuple[_C.Function, _C.Config]]  # What is compiled. A function may become two.
    is_host_traced: bool = True

    @property
    def functions(self) -> list[_C.Function]:
        """If the host code runs in Python, a loop that it repeats counts once."""
        first: dict[str, _C.Program] = {}
        for program in self.programs:
            first.setdefault(program.kernels[0].name if program.kernels else "", program)
        return [kernel for program in first.values() for kernel in program.kernels]


@dataclass
class Attempt:
    """One pass over the code. It is the `Context` of the device tracer."""

    job: Job
    recorder: Recorder
    slots: Slots
    captured: list[torch.Tensor]
    result: Any = None
    index_dtype: torch.dtype = torch.int32
    # The program before any pass, and a config for each of its kernels: what is differentiated.
    whole: _C.Program | None = None
    whole_configs: list[_C.Config] = field(default_factory=list)
    _lifted: dict[int, HostTensor] = field(default_factory=dict)

    @property
    def config(self) -> Config:
        return self.job.config

    @property
    def settings(self) -> Settings:
        return self.job.settings

    @property
    def device(self) -> torch.device:
        return self.job.backend.device

    @property
    def guards(self) -> PythonGuards:
        return self.recorder.python_guards

    @functools.cached_property
    def returned(self) -> list[Any]:
        """Each tensor and run-time number in the result, once: what the program returns."""
        found = find_items(self.result, HostTensor | HostScalar)
        return list({id(x): x for x in found if not getattr(x, "axis", None)}.values())

    @functools.cached_property
    def program(self) -> _C.Program:
        """Reading it ends the trace. Once its launches are planned, it is the one that runs."""
        return self.recorder.tracer.finish(traced_values(self.returned))

    def nested(self, aliases: dict[int, int], may_vary: VaryingRule) -> Attempt:
        """For a part of the code that becomes a program of its own."""
        return _new_attempt(self.job, self.guards, may_vary, aliases, self.slots, [])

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
        is_block_size = isinstance(value, BlockSize)
        return HostScalar(_C.Symbol(int(value)), value.axis) if is_block_size else value

    def trace_loop(self, index: int, variables: dict[str, Any]) -> None:
        """Records the launch of a top-level loop, given its `variables_of`."""
        host, source = self.job.host, self.job.host.source
        loop = host.loop_for(index, variables)
        for name, value in variables.items():
            if isinstance(value, HostTensor):
                value.traced.name = name
        tensors = find_items(variables, HostTensor)
        is_wide = any(tensor.traced.is_wide() for tensor in tensors)
        self.index_dtype = torch.int64 if is_wide else self.settings.index_dtype or torch.int32
        self.slots.enter(index if host.is_repeated[index] else None)
        with _naming_accidents(source.file, loop.lineno):
            traced = trace_loop(source, loop, variables, self)
        self.slots.loops |= {index}
        uses = zip(traced.arguments, _C.pointer_uses(traced.function), strict=True)
        self._check_devices([x for x, use in uses if use and isinstance(x, HostTensor)], loop)
        self.recorder.tracer.launch(
            traced.function, list(map(self.recorder.operand, traced.arguments))
        )

    def _check_devices(self, tensors: list[HostTensor], loop: ast.stmt) -> None:
        for tensor in tensors:
            if tensor.device != self.device:
                subject = f"`{tensor.name}`" if tensor.name else "a tensor"
                error = device_mismatch(subject, tensor.device, self.device)
                raise error.at(self.job.host.source.file, loop.lineno)


def _new_attempt(
    job: Job,
    guards: PythonGuards,
    may_vary: VaryingRule,
    aliases: dict[int, int],
    slots: Slots,
    captured: Sequence[torch.Tensor],
) -> Attempt:
    tracer = _C.HostTracer(job.host.source.name, job.generality, aliases)
    recorder = Recorder(tracer, guards, may_vary, job.backend.device)
    return Attempt(job, recorder, slots, list(captured))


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

    def __init__(self, attempt: Attempt, chosen: dict[int, int], varying: Varying) -> None:
        super().__init__(attempt.job.config, attempt.settings.static_shapes, chosen)
        self.slots = attempt.slots
        self.backend = attempt.job.backend  # For `get_num_sm`.
        self.host = attempt.job.host
        self.is_in_loop = False
        self.repeats = Repeats(attempt, varying)
        self._attempt = attempt

    def register_block_size(self, low: Any, high: Any) -> Any:
        return self._attempt.with_axis(super().register_block_size(low, high))

    def register_tunable(self, name: str, fragment: Any) -> Any:
        value = super().register_tunable(name, fragment)
        self.slots.tunables[name] = map_items(reveal(fragment), hint_of)
        return value

    def on_loop(self, index: int, variables: dict[str, Any]) -> None:
        host = self._attempt.job.host
        variables = reveal(host.variables_of(index, variables))
        launch = self.repeats.launch if host.is_repeated[index] else self._attempt.trace_loop
        self.is_in_loop = True
        launch(index, variables)
        self.is_in_loop = False


class Tracer:
    """Traces again until the aliasing, block sizes and constants that it assumed are right."""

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
        self._varying: Varying = {}
        self.attempt = self._new_attempt(Slots())  # The latest, also when tracing has failed.

    def trace_kernel(self, args: tuple[Any, ...], *, keep_result_shapes: bool) -> Loops:
        """Under `keep_result_shapes`, results are shaped as when the host code runs alone."""
        chosen: dict[int, int] = {}
        picked: dict[str, Any] = {}  # The keys that were picked together with those sizes.
        first_shapes = None
        for _ in range(_MAX_ATTEMPTS):
            if self._run_host(args, chosen).repeats.is_stale:
                continue
            seen = self.attempt.slots.registered
            shapes = _result_shapes(self.attempt) if keep_result_shapes and seen else None
            if first_shapes is None:
                first_shapes, provisional = shapes, seen
            elif shapes != first_shapes:
                chosen = provisional
                continue
            aliases_hold, given = self._aliases_hold(), len(self._job.config.block_sizes)
            fixed = {k: v for k, v in seen.items() if k < given or k in chosen}
            loops = self._complete(fixed, picked if fixed else {})
            picked = {k: v for k, v in public_config(loops.configs).items() if k not in _SIZES}
            sizes = dict(enumerate(loops.configs[0].block_sizes)) if loops.configs else {}
            chosen = {slot: sizes.get(slot) or size for slot, size in seen.items()}
            if aliases_hold and chosen == seen:
                check_block_count(self._job, self.attempt.slots)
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
                return self._checked(self._complete(slots.registered, {}))

    def _new_attempt(self, slots: Slots) -> Attempt:
        return _new_attempt(
            self._job, self._guards, self._may_vary, self._aliases, slots, self._captured
        )

    def _run_host(self, args: tuple[Any, ...], chosen: dict[int, int]) -> _TracingMode:
        self.attempt = attempt = self._new_attempt(Slots())
        host, mode = self._job.host, _TracingMode(attempt, chosen, self._varying)
        sandbox = Sandbox(attempt.recorder, attempt.lift)
        inputs = attempt.take_inputs(args)
        try:
            arguments = sandbox.admit(inputs)
            with modes.activate(mode):
                result = host.run(sandbox.enclose(host.function), arguments, mode.on_loop)
        except Exception as error:
            if isinstance(error, exc.Base) or mode.is_in_loop:
                raise
            # Python will raise it again, unless a traced value was the cause.
            raise Untraceable(f"it raised {error!r}") from error
        sandbox.check_unchanged()
        attempt.result = reveal(result)
        return mode

    def _aliases_hold(self) -> bool:
        assumed, self._aliases = self._aliases, self.attempt.recorder.tracer.find_aliases()
        return assumed == self._aliases

    def _checked(self, loops: Loops) -> Loops:
        traced = self.attempt.program
        checked = traced.check_accesses(loops.configs, self._job.settings.check_bounds)
        program, configs = traced.plan_launches(checked, loops.backend.target)
        self.attempt.program = program
        return loops._replace(
            configs=checked, launches=list(zip(program.kernels, configs, strict=True))
        )

    def _complete(self, fixed: dict[int, int], picked: Mapping[str, Any]) -> Loops:
        job, program = self._job, self.attempt.program
        if job.settings.print_ir:
            print_ir("trace", str(program))
        self.attempt.whole = program.copy()
        program.expand_whole_ops()
        program.choose_packed_operands(job.backend.target)
        configs = self._configs_for(program.kernels, fixed, picked)
        self.attempt.whole_configs = configs
        return Loops(job.backend, [program], configs, self.attempt.slots.tunables, [])

    def _configs_for(
        self, functions: list[_C.Function], fixed: dict[int, int], picked: Mapping[str, Any]
    ) -> list[_C.Config]:
        fields, grids = {**picked, **self._job.config}, self.attempt.slots.grids
        return _C.complete_configs(functions, fields, fixed, self._job.backend.target, grids)


def check_block_count(job: Job, slots: Slots) -> None:
    source, given = job.host.source, len(job.config.block_sizes)
    is_nested = any(map(source.is_nested, source.loops))  # Other calls may run other loops.
    if len(slots.loops) < (1 if is_nested else len(source.loops)):
        return
    if job.config.kwargs.keys() - slots.tunables.keys():
        # A tunable may be registered on a path that this call does not take.
        texts = {node.value for node in ast.walk(source.tree) if isinstance(node, ast.Constant)}
        names = {text for text in texts if isinstance(text, str)} | slots.tunables.keys()
        check_keys(job.config, names, source.name)
    if given > slots.blocks and not is_nested:
        raise exc.InvalidConfig(
            f"The config has {given} block sizes, but {source.name} has {slots.blocks} to choose."
        ).at(source.file, source.tree.lineno)


def _result_shapes(attempt: Attempt) -> Any:
    def describe(value: Any) -> Any:
        sizes = value.shape if isinstance(value, HostTensor) else ()
        return [_C.Symbol(size).formula() for size in sizes]

    return [map_items(attempt.result, describe)]
