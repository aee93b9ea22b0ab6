"""The command line that timing and tuning share."""

import argparse
from collections.abc import Sequence

import torch

from .rows import SUITES


def make_parser(program: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m {program}", description=description)
    parser.add_argument("rows", nargs="*", help="only the rows whose names contain one of these")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=list(SUITES), default=device)
    return parser


def select(parser: argparse.ArgumentParser, names: Sequence[str], parts: list[str]) -> list[str]:
    wanted = [name for name in names if any(part in name for part in parts or [""])]
    if not wanted:
        parser.error("no row matches; the rows are:\n  " + "\n  ".join(names))
    return wanted
