"""The process in which each candidate's launches run first. Only it imports this module.

It answers each request with None or a LaunchError. A launch that crashes or hangs never answers.
"""

from __future__ import annotations

import os
import resource
import threading
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection

import torch

from .. import _C
from .._backends.source.binary import SourceBinary
from ._isolation import MISTAKES, PIECE_BYTES, Buffer, LastError, LaunchError
from ._memory import FencedBytes

_FENCE = 0xA5  # A tiny number in every wide float format, so that adding to it shows.


class _Server:
    def __init__(self, connection: Connection, device: torch.device) -> None:
        self._connection = connection
        self._device = device
        self._contents: dict[int, FencedBytes] = {}
        self._executable = _C.Executable()
        self._buffers: list[FencedBytes] = []

    def start(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.set_device(self._device)
        self._fenced(1, 0).is_intact()

    def store(self, number: int, size: int, address: int) -> None:
        piece = bytearray(min(size, PIECE_BYTES))
        self._contents[number] = self._fenced(size, address)
        for part in self._contents[number].inside.split(PIECE_BYTES):
            self._connection.send(None)
            count = self._connection.recv_bytes_into(piece)
            part.copy_(torch.frombuffer(piece, dtype=torch.uint8, count=count))

    def keep(self, numbers: Sequence[int]) -> None:
        self._contents = {number: self._contents[number] for number in numbers}
        if not numbers:
            self._buffers = []
            torch.cuda.empty_cache()

    def load(self, binary: bytes | SourceBinary, buffers: Sequence[Buffer], threads: int) -> None:
        torch.set_num_threads(threads)
        own = _C.Binary.from_bytes(binary) if isinstance(binary, bytes) else binary
        self._executable = own.load(self._device.index)
        self._buffers.clear()
        self._buffers = list(map(self._place, buffers))
        self._wait()

    def launch(self, arguments: Sequence[tuple[int, int | None]]) -> LaunchError | None:
        """Each argument is a number, plus the address of a buffer unless that is None."""
        starts = [buffer.inside.data_ptr() for buffer in self._buffers]
        bits = [bits if index is None else bits + starts[index] for bits, index in arguments]
        _C.launch_bits(self._executable, bits)
        self._wait()
        if all(buffer.is_intact() for buffer in self._buffers):
            return None
        return LaunchError("it writes outside a tensor", is_fault=True)

    def _place(self, buffer: Buffer) -> FencedBytes:
        if buffer.contents is not None and not buffer.is_written:
            return self._contents[buffer.contents]
        placed = self._fenced(buffer.size, buffer.address)
        if buffer.contents is not None:
            placed.inside.copy_(self._contents[buffer.contents].inside)
        return placed

    def _fenced(self, size: int, address: int) -> FencedBytes:
        return FencedBytes(size, address, self._device, _FENCE)

    def _wait(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize()

    def answer(self, request: str, arguments: Sequence[object]) -> LaunchError | None:
        try:
            return getattr(self, request)(*arguments)
        except MISTAKES as error:
            return LaunchError(f"{type(error).__name__}: {error}", mistake=error)
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
        try:
            self._wait()
        except RuntimeError:  # After a fault, the CUDA context fails for ever.
            return LastError(reason, is_fault=True)
        return LaunchError(reason)


def _end_with(parent: int) -> None:
    """Even while the main thread hangs in a kernel."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def serve(descriptor: int, parent: int, device: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    connection = Connection(descriptor)
    server = _Server(connection, torch.device(device))
    try:
        while True:
            connection.send(server.answer(*connection.recv()))
    except (EOFError, ConnectionError):
        os._exit(0)
