"""Sets the compiler's remarks on a traced loop against the lines of the user's source."""

from __future__ import annotations

import contextlib
import itertools
import linecache
import os
from collections.abc import Iterator, Sequence

from .. import _C, exc
from .compiling import Backend

SLOW = "slow"


def remarks_on(function: _C.Function, config: _C.Config, backend: Backend) -> list[_C.Remark]:
    """With the assembler's report, where this machine has one for the target."""
    binary = None
    with contextlib.suppress(exc.BackendUnsupported):
        if compiler := backend.compiler():
            binary = _C.compile_binary(function, config, backend.target, compiler, None)
    return _C.explain(function, config, backend.target, binary)


def place_of(remark: _C.Remark) -> str:
    return f"{os.path.basename(remark.file)}:{remark.line}"


def lines_of(remarks: Sequence[_C.Remark]) -> Iterator[str]:
    """First what is said of the whole kernel, and then each line of source with its remarks."""
    files = list(dict.fromkeys(each.file for each in remarks))
    ordered = sorted(remarks, key=lambda x: (x.line > 0, files.index(x.file), x.line))
    for (file, line), group in itertools.groupby(ordered, lambda x: (x.file, x.line)):
        own = sorted(group, key=lambda each: each.topic == SLOW)
        if line:
            yield f"  {place_of(own[0])}  {linecache.getline(file, line).strip()}".rstrip()
        indent = " " * (6 if line else 2)
        for each in own:
            topic = each.topic.upper() if each.topic == SLOW else each.topic
            yield f"{indent}{topic:<10} {each.text}"
            if each.advice:
                yield f"{indent}{'':<10} To mend it, {each.advice}"
