"""Traces and compiles operators for other machines, and writes the bundle."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, NoReturn

import torch

from ... import _C, exc
from ..._backends.compiling import Backend, choose_backend, compile_and_log, gpu_backend
from ..._base import files
from ..._C import Generality, Untraceable
from ..._config import Config
from ..._dispatch.protection import hidden_write
from ..._frontend.host.tracer import Attempt, Loops
from ..._frontend.symbolic.guards import PythonGuards
from ..._frontend.symbolic.values import HostTensor
from ..._runtime.base_kernel import BaseKernel
from ..._runtime.outcomes import result_template
from ..._torch.autocast import autocast_off
from ..._torch.examples import Arguments, calls_of, on_device, summary
from ..._torch.register import KernelOperator, registered_operators
from .deriving import Deriver, Example, check_derivable


def export(
    path: str | os.PathLike[str],
    examples: Mapping[Any, Sequence[Sequence[Any] | Mapping[str, Any]]],
    *,
    targets: Sequence[str],
    gradients: bool | Sequence[Any] = False,
) -> None:
    """Compiles operators ahead of time, and writes them to one file for `load`. Nothing is run.

    Args:
        path: The file to write. It is replaced only once the whole bundle is made.
        examples: For each registered kernel, or its `torch.ops` operator, a list of calls: each a
            tuple of arguments or a dict of them. Tensors may be on any device, or on `meta`.
        targets: Any of "cpu" (this processor), "x86-64-v3", "x86-64-v4", a GPU
            architecture such as "sm_90a" or "gfx942", and "sim:sm_90a". No GPU is needed.
        gradients: Whether to include the operators' derived backward passes, or a list of those
            that get theirs. It is for the parameters that require a gradient in some example, or
            else for every float tensor.
    """
    if isinstance(targets, str) or not targets:
        raise exc.InvalidAPIUsage('`targets` must be a list such as ["x86-64-v3", "sm_90a"].')
    if not isinstance(examples, Mapping) or not examples:
        raise exc.InvalidAPIUsage("`examples` must be a dict such as {softmax: [(x,), (y,)]}.")
    calls: dict[KernelOperator, list[Arguments]] = {}
    for key, given in examples.items():
        operator = _find_operator(key)
        if not isinstance(given, list | tuple) or not given:
            raise exc.InvalidAPIUsage(f"Give {operator.kernel.name} a list of example calls.")
        calls.setdefault(operator, []).extend(x for y in given for x in calls_of(operator, y))
    trained = _with_gradients(gradients, calls)

    exporter = _Exporter({name: _backend_for(name) for name in targets})
    with autocast_off():
        exporter.bundle.operators = [
            exported
            for operator, own in calls.items()
            for exported in exporter.trace(operator, own, operator in trained)
        ]
    exporter.compile()
    files.save(path, exporter.bundle.to_bytes())


def _find_operator(key: Any) -> KernelOperator:
    is_packet = isinstance(key, torch._ops.OpOverloadPacket)
    overload = getattr(key, "default", None) if is_packet else key
    for operator in registered_operators():
        if operator.kernel is key or operator.overload is overload:
            return operator
    raise exc.InvalidAPIUsage(f"To export {key!r}, first make it an operator with register_op.")


def _with_gradients(gradients: Any, exported: Collection[KernelOperator]) -> list[KernelOperator]:
    if not isinstance(gradients, bool | list | tuple):
        raise exc.InvalidAPIUsage("`gradients` must be True, False or a list of operators.")
    chosen = list(exported) if gradients is True else list(map(_find_operator, gradients or ()))
    for operator in chosen:
        if operator not in exported:
            raise exc.InvalidAPIUsage(f"`gradients` has {operator.kernel.name}, but no example.")
        check_derivable(operator)
    return chosen


def _backend_for(target: str) -> Backend:
    cpu = torch.device("cpu")
    if isinstance(target, str) and target.startswith(("sm_", "gfx")):
        gpu = torch.device("cuda", 0)
        if torch.cuda.is_available() and (here := choose_backend(None, gpu)).target.name == target:
            return here  # What was tuned on it is then found.
        return choose_backend(gpu_backend(target), gpu, target)._replace(is_absent=True)
    if isinstance(target, str) and target.startswith("x86-64"):
        return Backend("cpu", _C.portable_target(target, torch.get_num_threads()), cpu)
    if target == "cpu" or (isinstance(target, str) and target.startswith("sim:")):
        return choose_backend(target, cpu)
    raise exc.InvalidAPIUsage(
        f"There is no target {target!r}. Targets are such as cpu, x86-64-v3, sm_90a and gfx942."
    )


class _Compilation(NamedTuple):
    kernel: BaseKernel
    function: _C.Function
    config: _C.Config
    backend: Backend

    def run(self) -> _C.Binary:
        with self.kernel._runner.locating_errors():
            binary = compile_and_log(self.function, self.config, self.backend, self.kernel.settings)
        assert isinstance(binary, _C.Binary)  # A bundle's targets are all native.
        return binary


class _Exporter:
    """Traces everything first, so that the binaries can then compile on all cores."""

    def __init__(self, backends: dict[str, Backend]) -> None:
        self.bundle = _C.Bundle()
        self.bundle.targets = [
            _C.BundleTarget(name, _C.required_features(each.target) if each.name == "cpu" else [])
            for name, each in backends.items()
        ]
        self._backends = list(backends.values())
        self._compilations: list[_Compilation] = []
        self._numbers: dict[tuple[str, str], int] = {}

    def trace(
        self, operator: KernelOperator, calls: list[Arguments], with_gradient: bool
    ) -> list[_C.BundleOperator]:
        kernel = operator.kernel
        generalities = [Generality.EXACT] if kernel.settings.static_shapes else list(Generality)
        with kernel._runner.locating_errors():
            traced = [
                self._variant(operator, args, target, generality)
                for target in range(len(self._backends))
                for generality in generalities
                for args in calls
            ]
        space, name = operator.overload.name().split("::")
        policy = str(operator.autocast or "").removeprefix("torch.")
        variants, examples = zip(*traced, strict=True)
        text = operator.schema.text
        exported = [_C.BundleOperator(space, name, text, kernel._constants, policy, variants)]
        if with_gradient:
            exported += Deriver(operator, examples, partial(self._binaries, kernel)).operators()
        return exported

    def compile(self) -> None:
        pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
        try:
            for binary in pool.map(_Compilation.run, self._compilations):
                self.bundle.add_binary(binary)
        finally:
            pool.shutdown(cancel_futures=True)

    def _variant(
        self, operator: KernelOperator, call: Arguments, target: int, generality: Generality
    ) -> tuple[_C.BundleVariant, Example]:
        kernel, schema, backend = operator.kernel, operator.schema, self._backends[target]
        args = schema.with_defaults(on_device(call, backend.device))
        runner = kernel._runner
        config = runner.chooser.choose(args, backend).config
        _check_hooks(kernel, args, config)
        job = runner.job_for(args, config, backend)._replace(generality=generality)
        tracer = runner._tracer(job, PythonGuards(), [])
        try:
            loops = tracer.trace_kernel(kernel._inputs(args, job.supplied), keep_result_shapes=True)
            _, is_whole = result_template(tracer.attempt)
        except Untraceable as reason:
            _refuse(kernel, str(reason))
        _check_trace(operator, args, tracer.attempt, is_whole)
        binaries = self._binaries(kernel, loops)
        example, outline = summary(schema.types, call), schema.unpack(tracer.attempt.result)[1]
        variant = _C.BundleVariant(target, example, tracer.attempt.program, binaries, outline)
        return variant, Example(call, args, target, tracer, outline)

    def _binaries(self, kernel: BaseKernel, loops: Loops) -> list[int]:
        return [self._number(_Compilation(kernel, *pair, loops.backend)) for pair in loops.launches]

    def _number(self, job: _Compilation) -> int:
        key = job.backend.name, _C.binary_key(job.function, job.config, job.backend.target)
        if key not in self._numbers:
            self._numbers[key] = len(self._compilations)
            self._compilations.append(job)
        return self._numbers[key]


def _refuse(kernel: BaseKernel, reason: str) -> NoReturn:
    raise exc.UnsupportedOperation(
        f"{kernel.name} cannot be exported, since it needs Python: {reason}."
    ) from None


def _check_hooks(kernel: BaseKernel, args: Arguments, config: Config) -> None:
    if config.pre_hook is not None or kernel._hooks.heuristics:
        _refuse(kernel, "a pre_hook or a heuristic must run in each call")
    if len(kernel._hooks.prune(kernel.configs, kernel._by_name(args))) < len(kernel.configs):
        _refuse(kernel, "which configs are valid depends on the call")


def _check_trace(
    operator: KernelOperator, args: Arguments, attempt: Attempt, is_whole: bool
) -> None:
    kernel = operator.kernel
    if attempt.captured:
        _refuse(kernel, "it reads a tensor that is not an argument")
    if not is_whole:
        _refuse(kernel, "it returns an argument, a number, or tensors that share memory")
    operator.schema.check_result(kernel.name, attempt.result, lambda x: isinstance(x, HostTensor))
    written = attempt.program.written_arguments()
    declared = [operator.schema.names[i] for i in operator.schema.mutated]
    for (name, _), place in zip(
        kernel._named_tensors(args), attempt.recorder.tensor_leaves, strict=True
    ):
        if place in written and name not in declared:
            raise hidden_write(kernel.name, name)
