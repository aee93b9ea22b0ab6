"""Guards on the objects that a call passes, which keep none of them alive.

Device code may read `batch.weights` of an argument `batch`. A guard that held `batch`, as one holds
a global, would pin it and all its tensors. This one holds only its id. Each later call gathers its
own objects by their ids, reads the attribute again, and gathers what it finds there in turn.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from .structure import MAX_DEPTH, atom_key_for, parts_of, weak_fingerprint

Objects = dict[int, Any]  # By their ids.


def gather(value: Any, found: Objects, depth: int = 0) -> Objects:
    """Adds the value, and whatever of it a key or a weak fingerprint describes."""
    if depth >= MAX_DEPTH or id(value) in found:
        return found
    found[id(value)] = value
    kind: Any = type(value)
    if not atom_key_for(kind) and (parts := parts_of(value, opens_methods=True)):
        if kind is types.FunctionType:
            found.update((id(cell), cell) for cell in value.__closure__ or ())
        for item in parts.items:
            gather(item, found, depth + 1)
    return found


class _Guard(NamedTuple):
    function: Callable[..., Any]
    owner: int
    rest: tuple[Any, ...]


class BorrowedGuards:
    def __init__(self) -> None:
        self.fingerprints: dict[_Guard, Hashable] = {}  # Replaced whole, since threads read it.

    def take(self, read: Callable[[], Any], value: Any, objects: Objects) -> bool:
        """Guards that `read` gives `value`, if it reads one of the `objects` of a trace."""
        if not (isinstance(read, functools.partial) and read.args and id(read.args[0]) in objects):
            for key in gather(value, {}):  # These outlive the call, and get the usual guards.
                objects.pop(key, None)
            return False
        owner, *rest = read.args
        # What a container or a function holds is known already, from a key or an earlier guard.
        if parts_of(owner) is None and not isinstance(owner, types.CellType):
            guard = _Guard(read.func, id(owner), tuple(rest))
            if guard not in self.fingerprints:
                self.fingerprints = self.fingerprints | {guard: weak_fingerprint(value)}
            gather(value, objects)
        return True

    def reach(self, args: Any) -> Objects | None:
        """The objects that a trace of this call would read. None if a guard fails."""
        objects = gather(args, {})
        try:
            for (function, owner, rest), known in self.fingerprints.items():
                value = function(objects[owner], *rest)
                if weak_fingerprint(value) != known:
                    return None
                gather(value, objects)
        except (LookupError, AttributeError):  # The place is gone.
            return None
        return objects
