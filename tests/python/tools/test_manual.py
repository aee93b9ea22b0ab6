"""The README and docs/ against the product. docs/developing.md has the rules for a sample."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import torch_tile as tt
import torch_tile.ops
from manual import (
    OWN_PROGRAMS,
    PAGES,
    README,
    ROOT,
    check_command,
    check_paths,
    code_spans,
    prose,
    samples,
    words_of,
)
from torch_tile import _settings
from torch_tile.autotuner import _results

# runpy's, when a program that another test has imported is run.
pytestmark = pytest.mark.filterwarnings("ignore:.*found in sys.modules:RuntimeWarning")
needs_make = pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")


def each_page(*languages):
    pages = [p for p in PAGES if not languages or any(s.language in languages for s in samples(p))]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def programs(page):
    """The source of each of a page's programs, and the lines that it must print."""
    first = next(each.text for each in samples(README) if each.language == "python")
    found = []
    for sample in samples(page):
        if sample.language == "python":
            is_whole = sample.text.startswith("import torch\n")
            if is_whole or not found:
                found.append(([] if is_whole else [first], []))
            found[-1][0].append(f"# {page.name}:{sample.line}\n{sample.text}")
        elif sample.language == "text":
            assert found, f"line {sample.line}: no Python sample prints this"
            found[-1][1].extend(filter(None, map(str.strip, sample.text.splitlines())))
    return [("\n".join(parts), lines) for parts, lines in found]


@functools.cache
def sources(*folders, pattern="*"):
    files = (file for folder in folders for file in (ROOT / folder).rglob(pattern))
    kinds = (".py", ".cpp", ".h", ".def", ".txt", ".sh")
    return [file.read_text() for file in files if file.suffix in kinds]


# Searches are kept short by their number of trials. A budget could pass before the first one.
RUN_SAMPLE = """
import runpy
from torch_tile.autotuner import _tuner
_tuner._SAMPLE_SECONDS = 0.001
for name, effort in _tuner._EFFORTS.items():
    _tuner._EFFORTS[name] = effort._replace(trials=4, seconds=300)
runpy.run_path("sample.py", run_name="__main__")
"""


@each_page("python", "text")
def test_the_python_samples_run(page, tmp_path):
    variables = {
        "PYTHONPATH": str(Path(tt.__file__).parents[1]),
        "TILE_CACHE_DIR": str(tmp_path / "cache"),
    }
    for source, lines in programs(page):
        (tmp_path / "sample.py").write_text(source)
        run = subprocess.run(
            [sys.executable, "-c", RUN_SAMPLE],
            cwd=tmp_path,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        assert run.returncode == 0, run.stdout
        rest = run.stdout
        for line in lines:
            printed = re.search(".*?".join(map(re.escape, line.split("..."))), rest)
            assert printed, f"{line!r} is not in:\n{rest}"
            rest = rest[printed.end() :]


@needs_make
@each_page()
def test_the_commands_exist(page, pytestconfig):
    scripts = [each.text for each in samples(page) if each.language == "sh"]
    commands = [line for text in scripts for line in text.replace("\\\n", " ").splitlines()]
    for span in code_spans(page):
        if re.match(rf"(\w+=\S+ )*(\.venv/bin/)?({'|'.join(OWN_PROGRAMS)})\s", span):
            commands.append(span)
    for command in dict.fromkeys(filter(words_of, commands)):
        print(command)
        check_command(command, pytestconfig)


@needs_make
@pytest.mark.parametrize(
    "command,message",
    [
        ("make tests-full", "No rule"),
        ("make lint ARGS=--fix", "takes no ARGS"),
        ("make test ARGS=--mood=cpu", "no option"),
        ("A=1 make test ARGS='-k add --modes=gpu'", "no mode gpu"),
        ("make bench ARGS=--fast", "refuses"),
        ("torch-tile cache purge", "refuses"),
        ("python -m benchmarks.nothing", "no module"),
        ("python examples/nothing.py", "no examples/nothing.py"),
        ("python examples/bundle_export.py --fast", "no options"),
        ("pip install 'torch-tile[metal]'", "no extra"),
        ("torchtile info", "not among"),
    ],
)
def test_a_wrong_command_is_found(command, message, pytestconfig):
    with pytest.raises(AssertionError, match=message):
        check_command(command, pytestconfig)


@each_page()
def test_the_other_samples_hold(page, tmp_path):
    def squeezed(code):
        return re.sub(r"//.*|\s", "", code)

    for language, text, line in samples(page):
        assert language in ("python", "text", "sh", "json", "cpp"), f"line {line}: no test runs it"
        if language == "json" and "torch_tile_results" in json.loads(text):
            (tmp_path / "results.json").write_text(text)
            assert _results.read_files([tmp_path / "results.json"])
        if language == "cpp":
            built = sources("codegen", "examples", "tests", pattern="*.cpp")
            assert any(squeezed(text) in squeezed(each) for each in built), f"line {line}"


@each_page()
def test_the_names_exist(page):
    text = page.read_text()
    check_paths(code_spans(page))
    for variable in set(re.findall(r"\bTILE_\w+", text)) - set(_settings._VARIABLES.values()):
        assert any(variable in each for each in sources("python", "csrc", "codegen")), variable
    modules = {"tt": tt, "torch_tile": tt, "hl": tt.language, "exc": tt.exc}
    for span in code_spans(page):
        for module, path in re.findall(r"(?<![\w/.])(tt|torch_tile|hl|exc)\.([\w.]*\w)", span):
            functools.reduce(getattr, path.split("."), modules[module])


@each_page()
def test_the_links_lead_somewhere(page):
    text = re.sub(r"`[^`]+`", "", prose(page))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", prose(target))
            anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            assert anchor in anchors, f"{path}#{anchor}"


def test_nothing_is_left_out():
    def missing(names, page, form):
        return [name for name in names if form.format(name) not in (ROOT / page).read_text()]

    assert not missing([page.name for page in PAGES[1:]], "README.md", "(docs/{})")
    assert not missing(torch_tile.ops.__all__, "docs/operators.md", "`{}(")
    pipelines = [ROOT / "codegen/specialize.cpp", ROOT / "codegen/compile_for_gpu.cpp"]
    passes = re.findall(r'run\("(\w+)"', "".join(file.read_text() for file in pipelines))
    assert passes and not missing(passes, "docs/compiler.md", "`{}`")
    manual = "".join(page.read_text() for page in PAGES)
    assert not [name for name in _settings._SETTINGS if f"`{name}`" not in manual]
