"""Keeps source files as they were imported, since a kernel is read long after that.

Python keeps only bytecode. So the user's modules are read here as they are imported, and installed
ones when a kernel that can reach them is defined. Bytecode then tells which text a function had.
"""

from __future__ import annotations
import __future__

import contextlib
import functools
import importlib.util
import inspect
import linecache
import os
import sys
import time
import warnings
import weakref
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder, SourceFileLoader
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from ... import exc
from ..._base.files import stamp_of
from ..objects.structure import cell_value, codes_in, package_of


class _Version(NamedTuple):
    stamp: object
    text: str
    predates_process: bool


def _process_start() -> float:
    with contextlib.suppress(OSError), open("/proc/self/stat", "rb") as file:
        ticks = int(file.read().rpartition(b")")[2].split()[19])
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
        return time.time() - age
    return 0


_START = _process_start()
_NEVER_INLINED = frozenset({"torch", *sys.stdlib_module_names})
_METHODS = (FunctionType, staticmethod, classmethod)
_versions: dict[str, list[_Version]] = {}
_derived: dict[int, CodeType] = {}  # By identity, since code from two files may be equal.


def text_of(code: CodeType) -> str | None:
    """Of the file that `code` came from. None if that text is lost; OSError with no file."""
    code = _derived.get(id(code), code)
    file = code.co_filename
    entry: Any = linecache.cache.get(file, ())
    if len(entry) == 4 and entry[1] is None:  # A notebook's cell, for one.
        return "".join(entry[2])
    _keep(file)
    if not (versions := _versions.get(file)):
        return "".join(inspect.findsource(code)[0])  # It also knows of zip files.
    texts = list(dict.fromkeys(each.text for each in reversed(versions)))
    for text in texts:
        is_sure = len(texts) == 1 and versions[0].predates_process
        is_sure = is_sure or code in _compiled(text, future_flags(code))
        if is_sure or (len(texts) == 1 and _is_rewritten(file)):  # That scans every module.
            exc._texts[file] = text
            return text
    return None


def note_derived(code: CodeType, original: CodeType) -> None:
    """For code that was compiled from the syntax of `original`."""
    _derived[id(code)] = _derived.get(id(original), original)
    weakref.finalize(code, _derived.pop, id(code))


def future_flags(code: CodeType) -> int:
    return code.co_flags & __future__.annotations.compiler_flag


def keep_sources_for(kernel: FunctionType) -> None:
    """Adds what no import shows: installed modules, and those loaded by their path."""
    _keep(kernel.__code__.co_filename)
    pending = [*kernel.__globals__.values(), *(kernel.__defaults__ or ())]
    pending += map(cell_value, kernel.__closure__ or ())
    for value in pending:
        for file, scope in _homes_of(value):
            package = package_of(scope.get("__name__"))
            if file not in _versions and package not in _NEVER_INLINED:
                _keep(file)
                if package == package_of(kernel.__module__) or not _is_installed(file):
                    pending += list(scope.values())


def _watch_imports() -> None:
    for name, module in list(sys.modules.items()):
        if package_of(name) not in _NEVER_INLINED and type(module) is ModuleType:
            _keep_if_users(vars(module).get("__file__"))
    sys.meta_path.insert(0, _Onlooker)


class _Onlooker:
    """A finder that finds nothing, and so leaves every import to the others."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: Any = None) -> None:
        if package_of(name) in _NEVER_INLINED or (path and all(map(_is_installed, path))):
            return
        with contextlib.suppress(Exception):  # The real finder will raise it, if it matters.
            spec = PathFinder.find_spec(name, path)
            _keep_if_users(spec and spec.origin)


def _keep_if_users(file: object) -> None:
    if isinstance(file, str) and not _is_installed(file) and file.endswith(".py"):
        _keep(file)


def _keep(file: str) -> None:
    versions = _versions.setdefault(file, [])
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        if os.path.isfile(file) and not (versions and versions[-1].stamp == stamp_of(file)):
            stamp = stamp_of(file)
            with open(file, "rb") as source:
                text = importlib.util.decode_source(source.read())
                versions.append(_Version(stamp, text, os.fstat(source.fileno()).st_ctime < _START))


def _homes_of(value: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """The files and the globals of the code that comes with a value."""
    kind = type(value)
    if kind is FunctionType:
        yield value.__code__.co_filename, value.__globals__
    elif kind is ModuleType:
        if (vars(value).get("__file__") or "").endswith(".py"):
            yield value.__file__, vars(value)
    elif kind is functools.partial:
        yield from _homes_of(value.func)
    elif kind in (MethodType, staticmethod, classmethod):
        yield from _homes_of(value.__func__)
    else:
        for owner in (value if issubclass(kind, type) else kind).__mro__:
            if package_of(owner.__module__) not in _NEVER_INLINED:
                methods = (x for x in vars(owner).values() if type(x) in _METHODS)
                yield from (home for method in methods for home in _homes_of(method))


def _is_installed(path: str) -> bool:
    return "site-packages" in str(path) or "dist-packages" in str(path)


def _is_rewritten(file: str) -> bool:
    """Whether a loader such as pytest's compiled it, whose bytecode is not that of the text."""
    scopes = (vars(each) for each in list(sys.modules.values()) if type(each) is ModuleType)
    loaders = [scope.get("__loader__") for scope in scopes if scope.get("__file__") == file]
    return any(type(each) is not SourceFileLoader for each in loaders)


@functools.lru_cache(maxsize=32)
def _compiled(text: str, flags: int) -> set[CodeType]:
    """Code objects are equal if their names, constants, bytecode and lines are."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The import has shown them.
            return set(codes_in(compile(text, "<kept>", "exec", flags, dont_inherit=True)))
    except (SyntaxError, ValueError):
        return set()


_watch_imports()
