"""Tunes the library for this machine's device, and writes the configs that ship with it.

Each call that a row of the suite or the training step makes of an operator gets its own search.
"""

import dataclasses
import functools
import re
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, cast

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import torch_tile as tt
from torch_tile._torch.register import KernelOperator, _operators
from torch_tile.autotuner import _results
from torch_tile.autotuner._describe import device_name

from . import training_step
from .arguments import make_parser, select
from .rows import DTYPES, SUITES, Row

Call = tuple[tt.Kernel, tuple[Any, ...]]


class _CallLog(TorchDispatchMode):
    """Sees the operators that autograd calls too."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.namespace == "tile":
            kernel = cast(tt.Kernel, cast(KernelOperator, _operators[op.name()]).kernel)
            plain = (x.detach() if torch.is_tensor(x) else x for x in args)
            self.calls.append((kernel, kernel.normalize_args(*plain, **kwargs or {})))
        return op(*args, **kwargs or {})


def calls_of(work: Callable[[], object]) -> list[Call]:
    with _CallLog() as log:
        work()
    return log.calls


def _leave_to_the_model(path: Path, before: list[_results.Result]) -> None:
    """Other sizes and cards have first picks of their own, which this one should not replace."""
    new = [each for each in _results.read_files([path]) if each not in before]
    if new:
        _results.add_to_file(path, [dataclasses.replace(each, config={}) for each in new])


def tune_calls(calls: list[Call], done: set[Hashable], path: Path, **options: Any) -> None:
    for kernel, args in calls:
        key = kernel, *((x.dtype, x.shape, x.stride()) if torch.is_tensor(x) else x for x in args)
        if key not in done:
            done.add(key)
            first_pick = kernel.bind(args).config_spec.default_config()
            before = _results.read_files([path]) if path.exists() else []
            if tt.autotuner.tune(kernel, [args], save_to=path, **options).config == first_pick:
                _leave_to_the_model(path, before)
            kernel.reset()  # The winner would serve every later size of this rank.


def shipped_file(device: str) -> Path:
    name = device_name(torch.device(device))
    return Path(__file__).parents[1] / "ops/tuned" / (re.sub(r"\W+", "-", name).lower() + ".json")


def _run_row(row: Row, device: str) -> None:
    case = row.case(device)
    row.call(case, case.ours)()


def _run_training_step(device: str) -> None:
    training_step.make_steps(training_step.SIZES[device], device, DTYPES[device])["torch-tile"]()


def main(arguments: list[str] | None = None) -> int:
    parser = make_parser("benchmarks.tune", __doc__)
    parser.add_argument("--effort", choices=["quick", "full"], default="quick")
    parser.add_argument("--seconds", type=float, help="the most that one search may take")
    parser.add_argument("--output", type=Path, help="default: the device's file in ops/tuned/")
    options = parser.parse_args(arguments)
    works: dict[str, Callable[[str], None]] = {
        row.name: functools.partial(_run_row, row) for row in SUITES[options.device]
    }
    works["training step"] = _run_training_step
    path = options.output or shipped_file(options.device)
    done: set[Hashable] = set()
    failures = 0
    for name in select(parser, list(works), options.rows):
        print(name, flush=True)
        try:
            calls = calls_of(functools.partial(works[name], options.device))
            tune_calls(calls, done, path, effort=options.effort, budget_seconds=options.seconds)
        except tt.exc.Base as error:
            print(f"  FAILED: {type(error).__name__}: {error}", flush=True)
            failures += 1
    print(f"The configs are in {path}.")
    return 1 if failures else 0


if __name__ == "__main__":
    raise SystemExit(main())
