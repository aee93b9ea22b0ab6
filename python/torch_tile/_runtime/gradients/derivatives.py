"""The derivatives of one traced call: one for each set of arguments that need a gradient."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ... import _C, exc
from ..._base.threads import Recent
from ..._dispatch.no_gradient import HostNeedsAutograd
from .recording import Passes

Derive = Callable[[_C.Program, list[_C.Config], Sequence[int], Sequence[int]], Passes]


class Derivatives:
    def __init__(
        self,
        program: _C.Program,
        configs: list[_C.Config],
        derive: Derive,
        run_in_python: Callable[[Any], Any] | None = None,
    ) -> None:
        """`program` has its whole ops. The last runs the call with its host code in Python."""
        self._program, self._configs, self._derive = program, configs, derive
        self.run_in_python = run_in_python
        self._known: Recent[Hashable, Passes | Exception] = Recent()
        self._latest: tuple[Hashable, Any] = None, None  # It saves most calls a lock.

    def passes(self, wanted: tuple[int, ...], firsts: tuple[int, ...]) -> Passes:
        """For the arguments at `wanted`. `firsts` may give, for each, the first that is the same.

        Raises HostNeedsAutograd, or UnsupportedOperation if the call has no derivative.
        """
        key, known = self._latest
        if key == (wanted, firsts):
            return known
        if (known := self._known.get((wanted, firsts))) is None:
            try:
                known = self._derive(self._program, self._configs, wanted, firsts)
            except _C.Untraceable as reason:
                known = HostNeedsAutograd(str(reason))
            except exc.UnsupportedOperation as error:
                known = error
            known = self._known.setdefault((wanted, firsts), known)
        if isinstance(known, Exception):
            raise known.with_traceback(None)
        self._latest = (wanted, firsts), known
        return known
