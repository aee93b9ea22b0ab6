"""The cache folder, which holds binaries and tuning results."""

from __future__ import annotations

import warnings

from .. import _C, exc
from .._settings import Settings

BINARIES = _C.Section.Binaries
TUNING = _C.Section.Tuning


def store() -> _C.Store:
    """The folder that the variables name now. Its methods are those of csrc/cache/store.h."""
    return _C.Store.from_environment()


def _warn(message: str) -> None:
    if not issubclass(exc.CacheUnwritable, tuple(Settings().ignore_warnings)):
        warnings.warn(message, exc.CacheUnwritable, stacklevel=1)


_C.on_cache_warning(_warn)
