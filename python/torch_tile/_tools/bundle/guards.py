"""The guards of a traced call, as a program that does nothing else.

A derived forward pass assumes them. In a bundle, nothing else would check them for it.
"""

from __future__ import annotations

from typing import Any, cast

from ... import _C
from ..._frontend.host.tracer import Attempt, Tracer
from ..._frontend.symbolic.context import Slots
from ..._frontend.symbolic.guards import PythonGuards


def guards_of(traced: Tracer, inputs: tuple[Any, ...]) -> _C.Program:
    """Traces again, with all that `traced` has settled on."""
    tracer = _GuardTracer(traced._job, PythonGuards(), [], traced._may_vary)
    tracer._aliases, tracer._varying = traced._aliases, traced._varying
    tracer._run_host(inputs, dict(traced.attempt.slots.registered))
    return tracer.attempt.recorder.tracer.finish([])


class _GuardTracer(Tracer):
    def _new_attempt(self, slots: Slots) -> Attempt:
        return _GuardAttempt.like(super()._new_attempt(slots))


class _GuardAttempt(Attempt):
    @classmethod
    def like(cls, attempt: Attempt) -> Attempt:
        recorder = attempt.recorder
        recorder.tracer = cast(_C.HostTracer, _WithoutSteps(recorder.tracer))
        return cls(attempt.job, recorder, attempt.slots, attempt.captured)

    def nested(self, *args: Any, **kwargs: Any) -> Attempt:
        return self.like(super().nested(*args, **kwargs))


class _WithoutSteps:
    def __init__(self, tracer: _C.HostTracer) -> None:
        self._tracer = tracer

    def __getattr__(self, name: str) -> Any:
        if name in ("launch", "call", "add_kernel"):
            return lambda *_: 0
        return getattr(self._tracer, name)
