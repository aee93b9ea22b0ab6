"""Readies the host's tensors for autograd, which records each load and store as it happens."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from torch import Tensor
from torch._C._autograd import CreationMeta, _set_creation_meta

from .._dispatch.no_gradient import base_of, check_before_run
from .._frontend.syntax.kernel_source import KernelSource
from .gradients import is_tracked
from .values import is_host_tensor, plain_torch


class Accesses:
    def __init__(self, source: KernelSource) -> None:
        self._source = source
        self._seen: dict[int, Tensor] = {}  # By the running top-level loop.
        self._is_tracking = False
        self._written_bases: set[int] = set()

    def begin_loop(self) -> None:
        self._seen = {}

    @plain_torch
    def note(self, values: Iterable[Any]) -> None:
        """Before device code reads or writes the host tensors among these."""
        for x in values:
            if is_host_tensor(x) and id(x) not in self._seen and not x.is_inference():
                check_before_run(self._source, [x], [])
                self._seen[id(x)] = x
                self._is_tracking = self._is_tracking or is_tracked(x)

    def memory_of(self, x: Tensor, *, writes: bool) -> Tensor:
        """What to load from or store to, in place of a tensor that has been noted."""
        if not self._is_tracking:
            return x
        base = base_of(x)
        if writes:
            check_before_run(self._source, list(self._seen.values()), [x])
            self._written_bases.add(id(base))
        if id(base) not in self._written_bases or x.is_inference():
            return x
        # PyTorch lets some views, such as the pieces of `chunk`, neither change nor see a change.
        for view in self._seen.values():
            if view._base is base and view.output_nr == 0:
                _set_creation_meta(view, CreationMeta.DEFAULT)
        if x is base or x.output_nr == 0:
            return x
        # It cannot renew a view that is the second result of its node.
        return base.as_strided(x.shape, x.stride(), x.storage_offset())
