"""Saves the user's files: configs, tuning results, bundles and pictures."""

from __future__ import annotations

import contextlib
import fcntl
import os
import secrets
import shutil
import stat
from collections.abc import Iterator

PathLike = str | os.PathLike[str]


def read(path: PathLike, most: int) -> bytes:
    """Waits for a writer that is changing the file in place."""
    with open(path, "rb") as file, _flocked(file.fileno(), fcntl.LOCK_SH):
        return file.read(most)


def stamp_of(path: PathLike) -> tuple[int, ...]:
    """It changes when the file does."""
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def save(path: PathLike, data: bytes) -> None:
    with locked(path) as file:
        file.write(data)


def make_folder_for(path: PathLike) -> None:
    os.makedirs(os.path.dirname(os.path.realpath(path)), exist_ok=True)


@contextlib.contextmanager
def locked(path: PathLike) -> Iterator[LockedFile]:
    """Keeps out other writers, by whichever name they reach the file, and leaves no lock file.

    The folder's lock covers a file that is being made or replaced, and the file's its hard links.
    """
    real = os.path.realpath(path)
    with contextlib.ExitStack() as stack:

        def lock(name: PathLike, flags: int) -> int:
            descriptor = os.open(name, flags | os.O_NONBLOCK)  # A pipe may have no reader.
            stack.callback(os.close, descriptor)
            stack.enter_context(_flocked(descriptor, fcntl.LOCK_EX))
            return descriptor

        with contextlib.suppress(OSError):  # Its owner may not let it be listed.
            lock(os.path.dirname(real), os.O_RDONLY)
        descriptor = None
        with contextlib.suppress(FileNotFoundError):
            descriptor = lock(path, os.O_WRONLY)
        try:
            yield LockedFile(real, descriptor)
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None


@contextlib.contextmanager
def _flocked(descriptor: int, kind: int) -> Iterator[None]:
    with contextlib.suppress(OSError):  # Some network file systems have no locks.
        fcntl.flock(descriptor, kind)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):  # Closing is not enough, if a child was forked since.
            fcntl.flock(descriptor, fcntl.LOCK_UN)


class LockedFile:
    """With no `descriptor`, it does not exist yet."""

    def __init__(self, path: str, descriptor: int | None) -> None:
        self.path = path
        self._descriptor = descriptor

    def read(self, most: int) -> bytes:
        """A new file, a pipe and a device hold nothing."""
        if self._descriptor is None or not os.path.isfile(self.path):
            return b""
        with open(self.path, "rb") as file:
            return file.read(most)

    def write(self, data: bytes) -> None:
        """Atomic, unless a new file could not be all that the old one is."""
        if self._descriptor is None:
            return self._replace(data, None)
        old = os.fstat(self._descriptor)
        if not stat.S_ISREG(old.st_mode):
            os.set_blocking(self._descriptor, True)
            return _write_all(self._descriptor, data)
        if old.st_nlink == 1:
            # This fails for another's file, a mounted one, and one in a read-only folder.
            with contextlib.suppress(OSError):
                return self._replace(data, old)
        _overwrite(self._descriptor, data, old.st_size)

    def _replace(self, data: bytes, old: os.stat_result | None) -> None:
        draft = os.path.join(os.path.dirname(self.path), f".torch-tile-{secrets.token_hex(8)}")
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666)
        try:
            with open(descriptor, "wb") as file:
                if old:
                    os.fchown(descriptor, old.st_uid, old.st_gid)
                    shutil.copystat(self.path, draft)  # With its access control list.
                file.write(data)
            os.replace(draft, self.path)
        except BaseException:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft)
            raise


def _overwrite(descriptor: int, data: bytes, old_size: int) -> None:
    """It first grows, so that a full disk leaves the old contents."""
    try:
        os.posix_fallocate(descriptor, 0, len(data))
    except OSError:
        os.ftruncate(descriptor, old_size)
        raise
    _write_all(descriptor, data)
    os.ftruncate(descriptor, len(data))


def _write_all(descriptor: int, data: bytes) -> None:
    with open(descriptor, "wb", closefd=False) as file:
        file.write(data)
