"""Tells autograd what a top-level loop has read and written, as the launch of a plan does."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from .._dispatch.no_gradient import check_before_run, record_run
from .._frontend.syntax.kernel_source import KernelSource
from .values import is_host_tensor, plain_torch


class Accesses:
    def __init__(self, source: KernelSource) -> None:
        self._source = source
        self._seen: dict[int, tuple[Tensor, int]] = {}  # Each with the version that it had.

    @contextlib.contextmanager
    def top_level_loop(self) -> Iterator[None]:
        self._seen = {}
        with torch.no_grad():
            yield
        self._record()

    @plain_torch
    def note(self, values: Iterable[Any]) -> None:
        """Before device code reads or writes the host tensors among these."""
        for x in values:
            if is_host_tensor(x) and id(x) not in self._seen and not x.is_inference():
                check_before_run(self._source, [x], [])
                self._seen[id(x)] = x, x._version

    @plain_torch
    def _record(self) -> None:
        used = [x for x, _ in self._seen.values()]
        written = [x for x, version in self._seen.values() if x._version != version]
        check_before_run(self._source, [], written)
        record_run(self._source, used, written)
