"""Tells why two configs give different results: by rounding, or by a mistake in the kernel.

No tolerance fits every kernel, since a sum may cancel and an argmax may flip. So a difference is
put down to rounding if tiny changes of the inputs move the result as much, or if it goes away in
wider floats.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch

from .. import _C
from .._config import Config
from .._dispatch.journal import poison_for
from .._frontend.objects.structure import replace_leaves, tensors_of
from ._accuracy import far_elements, same_form
from ._isolation import NoWorkerError, OutOfTimeError
from ._problem import Problem
from ._workload import Workload

_SAMPLES = 2
_MARGIN = 8  # Rounding may do this many times what a change of the inputs does.
_MOST_DRIFT = 0.05  # Of a long sum whose terms have one sign, and so all round the same way.

Outputs = list[torch.Tensor]


class DisagreementError(Exception):
    pass


def check_agreement(problem: Problem, workload: Workload, first: Config, other: Config) -> None:
    """For configs whose results differ. It returns if that is no mistake of the kernel's."""
    with contextlib.suppress(torch.OutOfMemoryError):
        if cause := _Dispute(problem, workload, [first, other]).find_cause():
            raise DisagreementError(
                f"Two configs of {problem.kernel.name} disagree on its result, by more than "
                f"rounding explains:\n  {first!r}\n  {other!r}\n{cause}\nIf that is meant, give "
                "the kernel one `config`, an `autotune_baseline_fn` that says which is right, or "
                "autotune_accuracy_check=False."
            )


class _Dispute:
    def __init__(self, problem: Problem, workload: Workload, configs: list[Config]) -> None:
        self._problem, self._workload, self._configs = problem, workload, configs
        self._atomics = "".join(map(_C.describe_nondeterminism, problem.loops.functions))
        self._is_racing = False
        self._nudge = workload.tolerance / 4

    def find_cause(self) -> str | None:
        ours, theirs = outputs = self._run_both()
        if len(ours) != len(theirs) or not all(map(same_form, ours, theirs)):
            return f"The results have other shapes or dtypes. {self._blame_the_config()}"
        tolerance = self._workload.tolerance
        far = [far_elements(a, b, tolerance) for a, b in zip(theirs, ours, strict=True)]
        disputed = [i for i, each in enumerate(far) if bool(each.any())]
        disputed = [i for i in disputed if not self._follows_the_atomics(ours[i], theirs[i])]
        if disputed and not self._is_racing:
            moves = self._moves(outputs, disputed)
            disputed = [
                i for i in disputed if not self._is_like(ours[i], theirs[i], far[i], moves[i])
            ]
        if not self._is_racing and (not disputed or self._agree_in_wider_floats()):
            return None
        if not disputed:
            return _RACE
        a, b, where = ours[disputed[0]], theirs[disputed[0]], far[disputed[0]]
        place = torch.unravel_index(where.flatten().byte().argmax(), where.shape or (1,))
        index = tuple(map(int, place))[: where.ndim]
        return (
            f"{int(where.sum())} of {where.numel()} elements differ, first at {list(index)}: "
            f"{a[index].item():.6g} and {b[index].item():.6g}. {self._blame(a, b, where)}"
        )

    def _run_both(self, draws: int = 0) -> list[Outputs]:
        """Each twice: but for atomics, a config must repeat itself exactly."""
        runs = [self._workload.outputs(config, 2, draws) for config in self._configs]
        if not self._atomics:
            self._is_racing |= not all(all(map(_is_same, *each)) for each in runs)
        return [each[0] for each in runs]

    def _follows_the_atomics(self, a: torch.Tensor, b: torch.Tensor) -> bool:
        """A kernel that exchanges values, or takes places from a counter, accepts any order."""
        if not self._atomics or "atomic_xchg" in self._atomics or "atomic_cas" in self._atomics:
            return bool(self._atomics)
        return _is_same(*(_wide(x).flatten().sort().values for x in (a, b)))

    def _moves(self, outputs: list[Outputs], wanted: list[int]) -> dict[int, torch.Tensor]:
        """How far each element moves with slightly other inputs, and other random numbers."""
        moves: dict[int, torch.Tensor] = {}
        for sample in range(_SAMPLES):
            with _unless_it_fails(), _nudged(self._workload.args, self._nudge, sample):
                for old, new in zip(outputs, self._run_both(draws=sample + 1), strict=True):
                    found = {i: _distance(old[i], new[i]) for i in wanted}
                    moves = {i: move.maximum(moves.get(i, move)) for i, move in found.items()}
        return moves or {i: torch.zeros_like(_wide(outputs[0][i])) for i in wanted}

    def _is_like(
        self, a: torch.Tensor, b: torch.Tensor, far: torch.Tensor, move: torch.Tensor
    ) -> bool:
        """Whether the far elements move as much, or as many others jump as far."""
        difference, size = _distance(a, b)[far], _wide(a).abs().nan_to_num(0, 0, 0)
        terms = max((x.numel() for x in tensors_of(self._workload.args)), default=0) / a.numel()
        drift = min(terms * torch.finfo(torch.float32).eps, _MOST_DRIFT) / _MARGIN
        least = size[far] * (max(self._nudge, drift) if a.is_floating_point() else 0)
        if bool(difference.norm() <= _MARGIN * move[far].maximum(least).norm()):
            return True
        is_jump = move >= difference.median() / 2
        if a.is_floating_point():
            is_jump &= move > _MARGIN * self._nudge * size
        return int(is_jump.sum()) >= difference.numel() / 2

    def _agree_in_wider_floats(self) -> bool:
        """A sum that is kept in 16 bits stops growing, sooner with some block sizes."""
        old = self._problem
        if not any(map(_is_half, tensors_of(old.args))):
            return False
        with _unless_it_fails():
            args = replace_leaves(old.args, lambda x: x.float() if _is_half(x) else x)
            problem = Problem(old.kernel, args, old.backend, self._configs, old.settings)
            with contextlib.closing(self._workload.like_this(problem)) as workload:
                for config in self._configs:
                    workload.check(config, workload.trace(config))
            return True
        return False

    def _blame(self, a: torch.Tensor, b: torch.Tensor, far: torch.Tensor) -> str:
        if any(_is_poison(x, far) for x in (a, b)):
            return (
                "The likely cause is uninitialised memory: with one of them, elements of an "
                "`empty` tensor are never written, or are read before that."
            )
        return _RACE if self._is_racing else self._blame_the_config()

    def _blame_the_config(self) -> str:
        first, other = (each.kwargs for each in self._configs)
        if names := [x for x in {**first, **other} if repr(first.get(x)) != repr(other.get(x))]:
            return f"The likely cause is a result that depends on `{names[0]}`."
        cause = (
            "The likely cause is a result that depends on the block size, as a reduction over one "
            "tile or `tile.id` does"
        )
        uses = [use for each in self._problem.loops.functions for use in _C.pointer_uses(each)]
        if (True, True) in uses:
            return f"{cause}; or a race between programs, since it reads a tensor that it writes."
        return f"{cause}; or a race between programs that store to one place."


_RACE = (
    "One of them also gives another result each time. The likely cause is a race between programs: "
    "one writes what another reads or writes. Use an atomic, or two loops with hl.barrier()."
)


@contextlib.contextmanager
def _unless_it_fails() -> Iterator[None]:
    """The kernel need not accept the inputs that an experiment makes up."""
    try:
        yield
    except (OutOfTimeError, NoWorkerError, torch.OutOfMemoryError):
        raise
    except Exception:
        return


@contextlib.contextmanager
def _nudged(args: Any, share: float, seed: int) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for x in tensors_of(args):
            if x.is_floating_point() and x.numel() and not x.is_meta:
                x = x[tuple(slice(None if step else 1) for step in x.stride())]
                generator = torch.Generator(x.device).manual_seed(seed + x.numel())
                noise = torch.empty_like(_wide(x)).normal_(1, share, generator=generator)
                stack.callback(x.copy_, x.clone())
                x.copy_(noise.mul_(_wide(x)))
        yield


def _is_half(value: Any) -> bool:
    return torch.is_tensor(value) and value.dtype in (torch.float16, torch.bfloat16)


def _wide(x: torch.Tensor) -> torch.Tensor:
    return x.float() if x.itemsize < 4 or x.dtype is torch.float32 else x.double()


def _distance(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    a, b = _wide(a), _wide(b)
    is_equal = (a == b) | (a.isnan() & b.isnan())
    return (a - b).abs().nan_to_num(math.inf, math.inf).masked_fill(is_equal, 0)


def _is_same(a: torch.Tensor, b: torch.Tensor) -> bool:
    return same_form(a, b) and not bool(_distance(a, b).any())


def _is_poison(x: torch.Tensor, where: torch.Tensor) -> bool:
    values = _wide(x)[where]
    if x.is_floating_point():
        return bool(values.isnan().any())
    return x.dtype is not torch.bool and bool((values == poison_for(x.dtype)).all())
