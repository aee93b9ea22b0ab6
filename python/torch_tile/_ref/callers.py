"""What the user's code is doing with a value, which only its bytecode shows."""

from __future__ import annotations

import dis
import functools
import inspect
from types import CodeType, FrameType
from typing import Any, NamedTuple

_NOT_THE_USERS = ("torch_tile.language", "torch_tile._", "torch.")


def users_frame() -> FrameType:
    """The nearest one outside torch_tile and PyTorch."""
    frame: Any = inspect.currentframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_NOT_THE_USERS):
        frame = frame.f_back
    return frame


@functools.lru_cache(maxsize=256)
def _instructions(code: CodeType) -> list[tuple[int, str]]:
    return [(each.offset, each.opname) for each in dis.get_instructions(code)]


class Load(NamedTuple):
    """A subscript of a host tensor, and where it stands."""

    tensor: Any
    subscript: Any
    frame: tuple[int, CodeType]  # Its id, which a later frame may get too, and its code.
    offset: int

    @staticmethod
    def here(tensor: Any, subscript: Any) -> Load:
        frame = users_frame()
        return Load(tensor, subscript, (id(frame), frame.f_code), frame.f_lasti)

    def is_unnamed(self) -> bool:
        """Whether the statement that made it is still running."""
        frame = users_frame()
        since = (op for at, op in _instructions(frame.f_code) if self.offset < at < frame.f_lasti)
        is_later = (id(frame), frame.f_code) == self.frame and self.offset < frame.f_lasti
        return is_later and not any(op.startswith(("STORE_", "POP_TOP")) for op in since)


def drops_result() -> bool:
    """Whether the running call is a whole statement."""
    frame = users_frame()
    done = [op for at, op in _instructions(frame.f_code) if at <= frame.f_lasti]
    following = len(done) + (done[-1] == "PRECALL")
    return _instructions(frame.f_code)[following][1] == "POP_TOP"
