"""Prints the generated source of the library and the examples, and compares it with a commit's.

It exits with 1 if the two differ in more than names and comments.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .comparing import compare_folders
from .files import NATIVE_TARGETS, PYTHON_TARGETS, chosen_files

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "build" / "source"
GROUPS = {
    "native": NATIVE_TARGETS,
    "python": PYTHON_TARGETS,
    "all": NATIVE_TARGETS + PYTHON_TARGETS,
}


def run(*command: object, **variables: str) -> None:
    """Without the user's settings, which would change the source."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("TILE_")}
    words = [str(word) for word in command]
    if subprocess.run(words, cwd=ROOT, env=kept | variables).returncode != 0:
        raise SystemExit(f"This failed: {' '.join(words)}")


def built_commit(name: str) -> Path:
    """A built checkout, which stays for the next run."""
    command = ["git", "rev-parse", "--verify", "--quiet", f"{name}^{{commit}}"]
    commit = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    if not commit:
        raise SystemExit(f"{name} is neither a folder nor a commit.")
    tree = WORK / "commits" / commit
    build, done = tree / "build" / "release", tree / "build" / "done"
    if not done.exists():
        tree.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile() as archive:
            run("git", "archive", "--output", archive.name, commit)
            run("tar", "-xf", archive.name, "-C", tree)
        options = ["-DCMAKE_BUILD_TYPE=Release", f"-DPython_EXECUTABLE={sys.executable}"]
        run("cmake", "-S", tree, "-B", build, "-G", "Ninja", *options)
        run("cmake", "--build", build, "-j", len(os.sched_getaffinity(0)), "--target", "_C")
        done.touch()
    return tree


def print_tree(tree: Path, folder: Path, targets: Sequence[str], kernels: Sequence[str]) -> None:
    """In a process of its own, which imports that tree's torch_tile."""
    for stale in chosen_files(folder, targets, kernels):
        (folder / stale).unlink()
    arguments = [tree, folder, "--targets", *targets, "--kernels", *kernels]
    with tempfile.TemporaryDirectory() as cache:  # Stored results would choose other configs.
        variables = {"TILE_CACHE_DIR": cache, "TILE_AUTOTUNE_EFFORT": "none"}
        variables["PYTHONPATH"] = str(tree / "python")
        # The extension of a copied checkout would look for its library where it was built.
        libraries = [str(tree / "python" / "torch_tile" / "lib"), os.environ.get("LD_LIBRARY_PATH")]
        variables["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, libraries))
        run(sys.executable, "-m", f"{__package__}.printing", *arguments, **variables)


def printed(given: str, folder: Path, targets: Sequence[str], kernels: Sequence[str]) -> Path:
    """The source of a commit or of a built tree, printed into `folder`, or a printed folder."""
    path = Path(given).resolve()
    if not path.is_dir():
        print_tree(built_commit(given), folder, targets, kernels)
    elif (path / "python" / "torch_tile").is_dir():
        print_tree(path, folder, targets, kernels)
    else:
        folder = path
    if empty := [target for target in targets if not chosen_files(folder, [target], kernels)]:
        raise SystemExit(f"{folder} has no source of {', '.join(kernels)} for {empty[0]}.")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument(
        "old", nargs="?", help="a commit, a built checkout or a printed folder; default: only print"
    )
    parser.add_argument("--new", default=str(ROOT), help="likewise; default: this checkout")
    parser.add_argument("--out", type=Path, default=WORK / "new", help="where --new is printed")
    parser.add_argument(
        "--targets",
        default="native",
        help=f"such as sm_90a,gfx1100,cpu,triton; default: native ({','.join(NATIVE_TARGETS)}); "
        f"also python ({','.join(PYTHON_TARGETS)}) and all",
    )
    parser.add_argument("--kernels", default="*", help="names or patterns: 'matmul,*attention*'")
    options = parser.parse_args()
    targets = [each for name in options.targets.split(",") for each in GROUPS.get(name, [name])]
    kernels = options.kernels.split(",")

    old = options.old and printed(options.old, WORK / "old", targets, kernels)
    new = printed(options.new, options.out.resolve(), targets, kernels)
    if not old:
        print(f"{len(chosen_files(new, targets, kernels))} files are in {new}.")
    elif old == new:
        raise SystemExit(f"Both sides are {new}. Give another --out.")
    elif not compare_folders(old, new, targets, kernels):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
