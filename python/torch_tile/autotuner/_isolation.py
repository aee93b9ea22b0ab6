"""Tries each launch of a candidate in an expendable process, before it runs in the user's.

A fault poisons a CUDA context and a hung kernel cannot be stopped, and on a CPU either ends the
process. Host code stays here: the worker gets only a binary, its numbers, and copies of its memory.
"""

from __future__ import annotations

import atexit
import contextlib
import itertools
import math
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import torch

from .. import exc
from .._backends.compiling import Binary
from .._backends.source.binary import SourceBinary
from .._base.tensors import bytes_of
from ._memory import ALIGNMENT, merged

MISTAKES = (exc.IndexOutOfBounds, exc.DeviceAssertionError)  # That a launch finds.
PIECE_BYTES = 16 << 20
_PATIENCE_SECONDS = 300  # For all but a launch. A cold import of PyTorch can take minutes.
_IDLE_SECONDS = 30  # Then a worker gives its CUDA context back.
_GRACE_SECONDS = 0.5  # For a launch at the deadline. A new worker would cost the next search more.
_MAIN = """
import sys
_, descriptor, parent, device, *sys.path[:] = sys.argv
from torch_tile.autotuner._worker import serve
serve(int(descriptor), int(parent), device)
"""


class Buffer(NamedTuple):
    size: int
    address: int
    contents: int | None  # The number of what the worker has stored, if the launch reads it.
    is_written: bool


class LaunchError(Exception):
    """The worker sends one for a request that has failed."""

    def __init__(
        self, reason: str, is_fault: bool = False, mistake: exc.Base | None = None
    ) -> None:
        super().__init__(reason)
        self.is_fault = is_fault  # Whether the launch would have harmed the user's process.
        self.mistake = mistake  # A check in the kernel that failed.


class LastError(LaunchError):
    """The worker is of no more use."""


class HangError(LaunchError):
    pass


class NoWorkerError(Exception):
    pass


class OutOfTimeError(Exception):
    pass


class Worker:
    """It starts at once, and is waited for only when it is first needed."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.stored: set[int] = set()
        self._owner = os.getpid()
        self.has_started = False
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        ours, theirs = socket.socketpair()
        with ours, theirs:
            paths = [path for path in sys.path if isinstance(path, str)]
            options = [str(theirs.fileno()), str(self._owner), str(device), *paths]
            self._process = subprocess.Popen(
                [sys.executable or "", "-c", _MAIN, *options],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._errors,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the search.
            )
            ours.setblocking(True)
            self._connection = Connection(ours.detach())
        self._connection.send(("start", ()))

    @property
    def is_alive(self) -> bool:
        return self._owner == os.getpid() and self._process.poll() is None

    def wait_for_start(self, deadline: float) -> None:
        if self.has_started:
            return
        seconds = min(deadline - time.monotonic(), _PATIENCE_SECONDS)
        if not self._connection.poll(max(seconds, 0)) and seconds < _PATIENCE_SECONDS:
            raise OutOfTimeError
        try:
            with self._talking():
                self._hear(0)
        except LaunchError as error:
            raise NoWorkerError(str(error)) from None
        self.has_started = True

    def ask(self, request: str, *arguments: Any, seconds: float = _PATIENCE_SECONDS) -> None:
        with self._talking():
            self._connection.send((request, arguments))
            self._hear(seconds)

    def store(self, number: int, data: torch.Tensor, address: int) -> None:
        self.ask("store", number, data.numel(), address)
        piece = bytearray(min(data.numel(), PIECE_BYTES))
        with self._talking():
            for part in data.split(PIECE_BYTES):
                torch.frombuffer(piece, dtype=torch.uint8, count=part.numel()).copy_(part)
                self._connection.send_bytes(piece, 0, part.numel())
                self._hear(_PATIENCE_SECONDS)
        self.stored.add(number)

    def keep(self, numbers: set[int]) -> None:
        """With no numbers, it also frees the last launch's memory."""
        if self.has_started and self.is_alive and (self.stored - numbers or not numbers):
            self.stored &= numbers
            with contextlib.suppress(LaunchError):  # The next launch gets a new worker.
                self.ask("keep", list(self.stored))

    def close(self) -> None:
        if self.is_alive:
            self._process.kill()
            self._process.wait()
        self._connection.close()
        self._errors.close()

    def _hear(self, seconds: float) -> None:
        if not self._connection.poll(seconds):
            self.close()
            raise HangError(f"it did not end within {seconds:.3g} s", is_fault=True)
        if failure := self._connection.recv():
            if not isinstance(failure, LastError):
                raise failure
            # A GPU prints the message and the line of a failed assertion, and raises neither.
            printed = next((x for x in self._printed() if "Assertion" in x), "")
            self.close()
            raise LaunchError(printed or str(failure), failure.is_fault, _mistake_in(printed))

    def _printed(self) -> list[str]:
        self._errors.seek(0)
        return self._errors.read().decode(errors="replace").strip().split("\n")

    @contextlib.contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError):
            raise self._explain_end() from None
        except LaunchError:
            raise
        except BaseException:
            self.close()  # Its answer would be taken for that of the next request.
            raise

    def _explain_end(self) -> LaunchError:
        status = self._process.wait()
        last_words = self._printed()[-1]
        self.close()
        if status >= 0:
            return LaunchError(f"the worker ended with status {status}: {last_words}")
        # The system kills a process for its memory, which says nothing of the kernel.
        reason = f"it ended its process: {signal.strsignal(-status)}"
        return LaunchError(reason, is_fault=-status != signal.SIGKILL)


def _mistake_in(printed: str) -> exc.Base | None:
    found = re.search(r"^(.*?):(\d+): .*?[Aa]ssertion [`'](.*)[`'] failed", printed)
    return exc._failed_assertion(found[3]).at(found[1], int(found[2])) if found else None


class _Spare:
    """Keeps the latest worker for the next search."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._worker: Worker | None = None

    def take(self, device: torch.device | None) -> Worker | None:
        with self._lock:
            worker, self._worker = self._worker, None
        if worker and not (worker.is_alive and worker.device == device):
            worker.close()
            return None
        return worker

    def put(self, worker: Worker) -> None:
        self.take(None)
        self._worker = worker
        self._lease = lease = object()
        timer = threading.Timer(_IDLE_SECONDS, lambda: self._lease is lease and self.take(None))
        timer.daemon = True
        timer.start()


_spare = _Spare()
atexit.register(_spare.take, None)
os.register_at_fork(after_in_child=_spare.reset)
_numbers = itertools.count()


class _Snapshot(NamedTuple):
    number: int
    address: int
    data: torch.Tensor


class Sandbox:
    """For one search."""

    def __init__(self, device: torch.device, timeout: float, deadline: float) -> None:
        self._timeout = timeout
        self.seconds_waited = 0.0  # For workers to start.
        self._device = device
        self._deadline = deadline
        self._longest = 0.0
        self._snapshots: list[_Snapshot] = []
        self._in_use: set[int] = set()
        self._worker = _spare.take(device) or self._start()

    def _start(self) -> Worker:
        try:
            return Worker(self._device)
        except OSError as error:
            raise NoWorkerError(str(error)) from None

    def vet(
        self,
        binary: Binary,
        uses: Sequence[tuple[bool, bool] | None],
        bits: Sequence[int],
        storages: Sequence[tuple[int, int]],
    ) -> None:
        """Raises unless the launch ends well in the worker."""
        worker = self._ready_worker()
        regions = merged((begin, begin + size) for begin, size in storages if size > 0)
        arguments: list[tuple[int, int | None]] = []
        used: dict[tuple[int, int], tuple[bool, bool]] = {}
        for value, use in zip(bits, uses, strict=True):
            region = use and _region_of(value, regions)
            if not use or not region:
                arguments.append((value, None))
                continue
            is_read, is_written = used.get(region, (False, False))
            used[region] = (is_read or use[0], is_written or use[1])
            arguments.append((value - region[0], list(used).index(region)))
        buffers = [
            Buffer(end - begin, begin, self._share(begin, end) if is_read else None, is_written)
            for (begin, end), (is_read, is_written) in used.items()
        ]
        portable = binary.uncompiled() if isinstance(binary, SourceBinary) else binary.to_bytes()
        worker.ask("load", portable, buffers, torch.get_num_threads())
        start = time.monotonic()
        left = max(self._deadline - start, _GRACE_SECONDS)
        try:
            worker.ask("launch", arguments, seconds=min(self._timeout, left))
        except HangError:
            if time.monotonic() >= self._deadline:
                raise OutOfTimeError from None
            raise
        self._longest = max(self._longest, time.monotonic() - start)

    def end_candidate(self, is_typical: bool) -> None:
        """A later launch that takes far longer than a typical candidate's counts as hung."""
        if is_typical:
            self._timeout = min(self._timeout, 2 + 20 * self._longest)
        self._longest = 0
        # What it did not read was another's partial result.
        if self._in_use:
            self._snapshots = [each for each in self._snapshots if each.number in self._in_use]
            self._worker.keep(self._in_use)
        self._in_use = set()

    def close(self) -> None:
        self._snapshots.clear()
        self._worker.keep(set())
        _spare.put(self._worker)

    def _ready_worker(self) -> Worker:
        start = time.monotonic()
        if not self._worker.is_alive and self._worker.has_started:
            self._worker.close()
            self._worker = self._start()
        self._worker.wait_for_start(self._deadline)
        self.seconds_waited += time.monotonic() - start
        return self._worker

    def _share(self, begin: int, end: int) -> int:
        """Sends these bytes to the worker, unless it has equal ones."""
        storage: Any = torch._C._construct_storage_from_data_pointer(
            begin, self._device, end - begin
        )
        data, address = bytes_of(storage), begin % ALIGNMENT
        for snapshot in self._snapshots:
            if snapshot.address == address and torch.equal(snapshot.data, data):
                break
        else:
            snapshot = _Snapshot(next(_numbers), address, data.clone())
            self._snapshots.append(snapshot)
        if snapshot.number not in self._worker.stored:
            self._worker.store(snapshot.number, snapshot.data, address)
        self._in_use.add(snapshot.number)
        return snapshot.number


def start_worker(device: torch.device) -> None:
    """Waits until the next search has one. That search reports a failure to start."""
    with (
        contextlib.suppress(NoWorkerError),
        contextlib.closing(Sandbox(device, math.inf, math.inf)) as sandbox,
    ):
        sandbox._ready_worker()


def _region_of(address: int, regions: list[tuple[int, int]]) -> tuple[int, int] | None:
    """An empty view may lie just past the end."""
    return max((each for each in regions if each[0] <= address <= each[1]), default=None)
