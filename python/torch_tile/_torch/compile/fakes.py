"""Learns what a call does from fake tensors of its own, which add no guard to any graph."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch._dispatch.python import no_python_dispatcher
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import _disable_current_modes

from ... import _C, exc
from ..._backends.compiling import choose_backend
from ..._base.threads import holding
from ..._config import Config
from ..._dispatch.protection import Intercept, memory_of, run_watched, write_observer
from ..._frontend.host.host_mode import HostMode
from ..._frontend.objects.devices import device_of
from ..._frontend.objects.structure import find_items, leaves_of, map_items, replace_leaves
from ..._frontend.objects.walk import Place
from ..._frontend.syntax.mutation import mutated_parameters
from ..._runtime.base_kernel import BaseKernel
from ..._runtime.interpreter import run_host, trace_alone, variables_of
from ...language import constexpr
from ..examples import on_device
from .dependencies import Dependencies
from .operators import hint_of, pretending, run_on_fakes


def describe(value: Any, number: Any = str) -> str:
    """Nested tensors by their layouts, with each symbolic number as `number` gives it."""

    def each(item: Any) -> Any:
        if torch.is_tensor(item):
            sizes = [[*map(each, x)] for x in (item.shape, item.stride())]
            return item.dtype, item.device, sizes
        return number(item) if isinstance(item, torch.SymInt | torch.SymFloat) else item

    return repr(map_items(value, each))


class Accesses(NamedTuple):
    captured: list[Place]
    used: frozenset[int]  # Among the tensors of the arguments, and then the captured ones.
    written: tuple[int, ...]


class Example:
    """A call that is being compiled, with the sizes that it has now."""

    def __init__(self, kernel: BaseKernel, args: tuple[Any, ...]) -> None:
        self.kernel = kernel
        self._mode = FakeTensorMode(allow_non_fake_inputs=True)
        self._tensors: list[torch.Tensor] = []
        with self._faking():
            self.args = tuple(map(self._copy, args))

    def dependencies(self) -> Dependencies:
        return Dependencies(self.kernel, *filter(callable, find_items(self.args, object)))

    def result(self) -> Any:
        with self._faking():
            return run_on_fakes(self.kernel, self.args)

    def accesses(self, places: Sequence[Place]) -> Accesses:
        """Of the tensors that it may capture, gives those that it uses."""
        places = [each for each in places if not isinstance(each.read(), FakeTensor)]
        seen: list[torch.Tensor] = []
        stored: list[torch.Tensor] = []
        try:
            self._trace(seen, stored)
        except Exception:  # The call itself will raise it, or will fall back to eager PyTorch.
            seen = [*self._tensors, *(each.read() for each in places)]
        places = [each for each in places if any(each.read() is x for x in seen)]
        tensors = [*self._tensors, *(self._fake_of(each.read()) for each in places)]
        stored = list(map(self._fake_of, stored))
        stored += self._written_at_other_sizes(stored)
        written = set(map(memory_of, stored))
        used = written | {memory_of(self._fake_of(x)) for x in seen}
        return Accesses(
            places,
            frozenset(i for i, x in enumerate(tensors) if memory_of(x) in used),
            tuple(i for i, x in enumerate(tensors) if memory_of(x) in written),
        )

    def steady_writes(self, needs: Sequence[bool]) -> set[int]:
        """The tensors that it writes, and gives no new history. `needs` says which have one."""
        kernel, runner = self.kernel, self.kernel._runner
        with _disable_current_modes(), no_python_dispatcher(), torch._C._DisableFuncTorch():
            stand_ins = on_device(tuple(self._tensors), device_of(self.args))
            by_id = dict(zip(map(id, self._tensors), stand_ins, strict=True))
            args = replace_leaves(self.args, lambda x: by_id.get(id(x), x))
            try:
                backend = choose_backend(kernel.settings.backend, device_of(args))
                job = runner.job_for(args, next(iter(kernel.configs), Config()), backend)
                if (traced := runner.trace_whole(job, args)) is None:
                    return set()
                attempt = traced[1]
                assert attempt.whole is not None
                places, used = (
                    attempt.recorder.tensor_leaves,
                    attempt.program.differentiated_arguments(),
                )
                needs = [*needs, *(x.requires_grad for x in attempt.captured)]
                wanted = [x for x, has in zip(places, needs, strict=True) if has and x in used]
                found = _C.Derivative(attempt.whole, attempt.whole_configs, wanted, ())
            except (exc.Base, _C.Untraceable):  # The call itself will meet it.
                return set()
        varying = {x for x, has in zip(found.written[::-1], found.varying_outputs[::-1]) if has}
        steady = set(attempt.program.written_arguments()) - varying
        return {i for i, place in enumerate(places) if place in steady}

    def _written_at_other_sizes(self, stored: list[torch.Tensor]) -> list[torch.Tensor]:
        """The source shows every branch, but not which items of a parameter it writes to."""
        named = self.kernel._named_tensors(self.args)
        names = mutated_parameters(self.kernel._runner.source)
        written = set(map(memory_of, stored))
        names -= {name for name, x in named if memory_of(x) in written}
        return [x for name, x in named if name in names]

    def _trace(self, used: list[torch.Tensor], written: list[torch.Tensor]) -> None:
        kernel, args = self.kernel, self.args
        backend = choose_backend(kernel.settings.backend, device_of(args))
        job = kernel._runner.job_for(args, next(iter(kernel.configs), Config()), backend)
        mode = HostMode(job.config, True)

        def on_loop(index: int, variables: dict[str, Any]) -> None:
            variables = variables_of(job, index, variables)
            # While export decomposes a program, that dispatcher refuses even `promote_types`.
            with _disable_current_modes(), no_python_dispatcher():
                attempt = trace_alone(job, index, replace_leaves(variables, _stand_in), mode)[1]
            leaves = leaves_of(variables) + attempt.captured
            used.extend(filter(torch.is_tensor, leaves))
            written.extend(leaves[place] for place in attempt.program.written_arguments())

        uses = Intercept(functools.partial(_note_uses, used))
        with holding(write_observer, written.extend), self._faking(), pretending(kernel), uses:
            result = run_host(job.host, mode, kernel._inputs(args, job.supplied), on_loop)
        used += find_items(result, torch.Tensor)

    def _copy(self, arg: Any) -> Any:
        copy = replace_leaves(map_items(arg, hint_of), self._copy_leaf)
        return constexpr(copy) if isinstance(arg, constexpr) else copy

    def _copy_leaf(self, leaf: Any) -> Any:
        if not torch.is_tensor(leaf):
            return leaf
        sizes, strides = ([*map(hint_of, each)] for each in (leaf.shape, leaf.stride()))
        made = torch.empty_strided(sizes, strides, dtype=leaf.dtype, device=leaf.device)
        self._tensors.append(made)
        return made

    def _fake_of(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor if isinstance(tensor, FakeTensor) else self._mode.from_tensor(tensor)

    @contextlib.contextmanager
    def _faking(self) -> Iterator[None]:
        with _disable_current_modes(), torch._C._DisableFuncTorch(), self._mode:
            yield


def _stand_in(leaf: Any) -> Any:
    return on_device((leaf,), leaf.device)[0] if torch.is_tensor(leaf) else leaf


def _note_uses(used: list[torch.Tensor], function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Notes the tensors whose elements host code may use."""
    name = function._opname
    if function.namespace != "prim" and not (name.endswith("_like") or name.startswith("new_")):
        used += find_items([args, kwargs], torch.Tensor)
    return run_watched(function, args, kwargs)
