"""A printed folder, which has a file `TARGET/KERNEL.CALL.EXTENSION` for each launch of a kernel."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

NATIVE_TARGETS = ["sm_90a", "sm_86", "gfx942", "cpu"]
PYTHON_TARGETS = ["triton", "pallas", "tileir"]

# The extension of a file that holds the error with which a target refused the kernel.
REFUSAL = ".refused"


def extension_of(target: str) -> str:
    if target in PYTHON_TARGETS:
        return ".py"
    return ".ll" if target == "cpu" else ".hip" if target.startswith("gfx") else ".cu"


def is_chosen(kernel: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(kernel, pattern) for pattern in patterns)


def chosen_files(folder: Path, targets: Sequence[str], kernels: Sequence[str]) -> set[Path]:
    """Their paths within the folder."""
    found = (path for target in targets for path in folder.glob(f"{target}/*"))
    return {x.relative_to(folder) for x in found if is_chosen(x.name.partition(".")[0], kernels)}
