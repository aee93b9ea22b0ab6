"""Compares two printed folders."""

import difflib
import itertools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from .files import REFUSAL, chosen_files
from .names import first_difference

IDENTICAL, RENAMED, DIFFERENT = "identical", "same but for names", "different"
DIFFS_SHOWN, LINES_SHOWN, CONTEXT = 5, 30, 2


def compare_files(old: Path, new: Path) -> tuple[str, list[str]]:
    """The verdict, and the lines that show a difference."""
    if not (old.exists() and new.exists()):
        return DIFFERENT, [f"There is no {new if old.exists() else old}."]
    before, after = old.read_text(), new.read_text()
    if before == after:
        return IDENTICAL, []
    # The words of a refusal are no part of the source.
    if old.suffix == REFUSAL or (lines := first_difference(before, after, old.suffix)) is None:
        return RENAMED, []
    # What comes earlier differs only in names, and would hide the difference.
    a, b = (x.splitlines()[max(n - 1 - CONTEXT, 0) :] for x, n in zip((before, after), lines))
    diff = difflib.unified_diff(a, b, lineterm="", n=CONTEXT)
    body = ("..." if line.startswith("@@") else line for line in itertools.islice(diff, 3, None))
    header = [f"--- {old}:{lines[0]}", f"+++ {new}:{lines[1]}"]
    return DIFFERENT, [*header, *itertools.islice(body, LINES_SHOWN)]


def compare_folders(old: Path, new: Path, targets: Sequence[str], kernels: Sequence[str]) -> bool:
    """Prints a report, and tells whether the source is the same but for names."""
    counts: dict[str, Counter[str]] = {target: Counter() for target in targets}
    shown = 0
    for path in sorted(chosen_files(old, targets, kernels) | chosen_files(new, targets, kernels)):
        verdict, lines = compare_files(old / path, new / path)
        counts[path.parts[0]][verdict] += 1
        if verdict == DIFFERENT:
            print(f"{DIFFERENT}: {path}", *(lines if shown < DIFFS_SHOWN else ()), sep="\n")
            shown += 1
    for target, count in counts.items():
        verdicts = [f"{count[each]} {each}" for each in (IDENTICAL, RENAMED, DIFFERENT)]
        print(f"{target}: {', '.join(verdicts)}")
    return shown == 0
