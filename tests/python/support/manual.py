"""Finds the samples in the README and docs/, and checks a shell command without running it."""

import argparse
import importlib.util
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch

from conftest import MODE_VARIABLES

ROOT = Path(__file__).parents[3]
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]

_FENCE = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```$")
# Of these, only the project's files among the arguments are checked.
_OTHER_PROGRAMS = ("apt", "c++", "cd", "compute-sanitizer", "git", "ncu", "nsys")
OWN_PROGRAMS = ("make", "pip", "pytest", "python", "torch-tile")


class Sample(NamedTuple):
    language: str
    text: str
    line: int


def samples(page):
    text = page.read_text()
    return [
        Sample(each[1], each[2], text.count("\n", 0, each.start(2)) + 1)
        for each in _FENCE.finditer(text)
    ]


def prose(page):
    return _FENCE.sub("", page.read_text())


def code_spans(page):
    return re.findall(r"`([^`]+)`", prose(page))


def words_of(command):
    """The program's name and its arguments, without the variables that are set before them."""
    words = shlex.split(re.sub(r"\$\(.*\)", "", command), comments=True)
    while words and re.match(r"\w+=", words[0]):
        del words[0]
    return [words[0].removeprefix(".venv/bin/"), *words[1:]] if words else []


def check_paths(words):
    """Each word that starts with one of the project's folders must name something in it."""
    folders = "benchmarks|codegen|csrc|docs|examples|ops|python|scripts|tests|\\.ci"
    for word in words:
        if not re.fullmatch(rf"({folders})/[\w./*{{}},-]*", word):
            continue
        head, choices, tail = re.fullmatch(r"([^{]*)\{?([^}]*)\}?(.*)", word).groups()
        for choice in choices.split(","):
            assert any(ROOT.glob(head + choice + tail)), f"there is no {head}{choice}{tail}"


def check_command(command, config):
    words = words_of(command)
    check_paths(words)
    match words:
        case ["make", *arguments]:
            _check_make(arguments, config)
        case ["pytest", *arguments] | ["python", "-m", "pytest", *arguments]:
            _check_pytest(arguments, config)
        case ["torch-tile", *arguments] | ["python", "-m", "torch_tile", *arguments]:
            _check_options(ROOT / "python/torch_tile/__main__.py", "torch_tile", arguments)
        case ["python", "-m", module, *arguments]:
            spec = importlib.util.find_spec(module)
            assert spec, f"there is no module {module}"
            if spec.submodule_search_locations:
                spec = importlib.util.find_spec(f"{module}.__main__")
            _check_options(Path(spec.origin), spec.parent, arguments)
        case ["python", script, *arguments] if "/" in script:
            _check_options(ROOT / script, None, arguments)
        case ["pip", *_]:
            for extra in re.findall(r"torch-tile\[(\w+)\]", command):
                declared = f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text()
                assert declared, f"there is no extra {extra}"
        case [program, *_]:
            is_known = program in (*OWN_PROGRAMS, *_OTHER_PROGRAMS) or "/" in program
            assert is_known, f"{program} is not among the programs that this file knows"


def _check_make(arguments, config):
    variables = dict(word.split("=", 1) for word in arguments if "=" in word)
    for name in variables:
        assert f"$({name})" in (ROOT / "Makefile").read_text(), f"the Makefile reads no {name}"
    make = ["make", "--dry-run", *arguments]
    alone = os.environ | {"MAKEFLAGS": ""}
    run = subprocess.run(make, cwd=ROOT, env=alone, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    if given := variables.get("ARGS"):
        takers = [line for line in run.stdout.splitlines() if f" {given}" in line]
        assert takers, "that target takes no ARGS"
        if "python" in takers[-1]:
            check_command(takers[-1], config)


def _check_pytest(arguments, config):
    options, unknown = config._parser.parse_known_and_unknown_args(arguments)
    assert not unknown, f"pytest has no option {unknown}"
    for mode in options.modes.split(",") if options.modes else []:
        assert mode in MODE_VARIABLES, f"there is no mode {mode}"


class _Parsed(BaseException):
    pass


def _check_options(script, package, arguments):
    """Runs a program until it has parsed its arguments."""
    if not arguments:
        return
    if package != "torch_tile" and "parse_args(" not in script.read_text():
        assert not any(word.startswith("-") for word in arguments), f"{script} takes no options"
        return
    parse = argparse.ArgumentParser.parse_args

    def parse_and_stop(parser, *_):
        parser.allow_abbrev = False
        try:
            parse(parser, arguments)
        except SystemExit as end:
            assert not end.code, f"{parser.prog} refuses {arguments}"
        raise _Parsed

    with (
        mock.patch.object(argparse.ArgumentParser, "parse_args", parse_and_stop),
        mock.patch.object(torch.cuda, "device_count", lambda: 1),  # For `--device cuda`.
        mock.patch.dict(os.environ),
        mock.patch.object(sys, "argv", [str(script)]),
    ):
        try:
            if package:
                runpy.run_module(f"{package}.{script.stem}", run_name="__main__")
            else:
                runpy.run_path(str(script), run_name="__main__")
        except _Parsed:
            return
    raise AssertionError(f"{script} did not read its arguments")
