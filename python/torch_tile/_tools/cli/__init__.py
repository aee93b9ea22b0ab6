"""The command line: `torch-tile` and `python -m torch_tile`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from ... import exc
from ..._backends import disk_cache
from ..._base.text import table, with_unit
from ..._config import Config
from ...autotuner import tune
from ..roofline import roofline
from ..roofline.plot import check_picture
from . import info, workloads

_SECTIONS = {"binaries": disk_cache.BINARIES, "tuning": disk_cache.TUNING}


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        options.run(options)
    except (exc.Base, ImportError, OSError, TypeError, ValueError) as error:
        print(f"torch-tile: {error}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    # A short form would stop working as soon as a later option began with it too.
    parser = argparse.ArgumentParser(
        prog="torch-tile", description="Tile kernels for PyTorch.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"torch-tile {info.version()}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, run: object, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(run=run)
        return command

    add("info", _info, "Say which backends work here, and why the others do not.")

    command = add("tune", _tune, "Find the fastest config of each kernel, and keep it.")
    workloads.add_options(command)
    command.add_argument("--effort", choices=["quick", "full"], default="quick")
    command.add_argument("--budget", type=float, metavar="SECONDS", help="for each kernel")
    command.add_argument("--save", metavar="FILE", help="a JSON file of results to add to")

    command = add("explain", _explain, "Say what each line compiles to, and why any is slow.")
    workloads.add_options(command)
    command.add_argument("--arch", help="a GPU that need not be here, such as sm_90a or gfx942")
    command.add_argument("--backend", help="default: that of the device or the architecture")
    command.add_argument("--config", metavar="JSON", help="default: the one that a call would get")

    command = add("roofline", _roofline, "Place kernels under the ceilings of this machine.")
    workloads.add_options(command)
    command.add_argument("--out", metavar="FILE", help="a .png or .svg to draw")

    command = add("cache", _cache, "Show or empty the cache folder.")
    command.add_argument("action", nargs="?", choices=["show", "list", "clear"], default="show")
    command.add_argument("--only", choices=_SECTIONS, help="default: both")
    return parser


def _info(options: argparse.Namespace) -> None:
    for subject, fact in info.facts():
        print(f"{subject:<12}{fact}", flush=True)


def _tune(options: argparse.Namespace) -> None:
    limits = {"effort": options.effort, "budget_seconds": options.budget}
    for label, bound in workloads.chosen(options):
        report = tune(bound.kernel, [bound._args], save_to=options.save, **limits)
        print(f"{label}: {report.config!r}", flush=True)


def _explain(options: argparse.Namespace) -> None:
    config = None if options.config is None else Config.from_json(options.config)
    for _, bound in workloads.chosen(options, for_gpu=options.arch is not None):
        print(bound.explain(config, backend=options.backend, arch=options.arch), end="\n\n")


def _roofline(options: argparse.Namespace) -> None:
    if options.out:
        check_picture(options.out)
    print(roofline(dict(workloads.chosen(options)), out=options.out))


def _cache(options: argparse.Namespace) -> None:
    store = disk_cache.store()
    sections = {name: each for name, each in _SECTIONS.items() if options.only in (None, name)}
    if options.action == "clear" and not all([*map(store.clear, sections.values())]):
        raise OSError(f"Some of {store.folder} could not be removed.")
    limit = f"at most {with_unit(store.capacity, 'B')}" if store.capacity else "turned off"
    print(f"{store.folder} ({limit})")
    rows = []
    for name, section in sections.items():
        entries = sorted(store.list(section), key=lambda entry: entry.name)
        total = sum(entry.bytes for entry in entries)
        rows.append([f"{name}: {len(entries)}", with_unit(total, "B")])
        if options.action == "list":
            rows += [[f"  {entry.name}", with_unit(entry.bytes, "B")] for entry in entries]
    print(table(rows))
