"""Backends that print Python for another compiler. See docs/adding-a-backend.md."""

from __future__ import annotations

from .base import SourceBackend
from .pallas_backend import Pallas
from .tileir_backend import TileIr
from .triton_backend import Triton

_ALL: list[SourceBackend] = [Triton(), Pallas(), TileIr()]
SOURCE_BACKENDS = {backend.name: backend for backend in _ALL}
