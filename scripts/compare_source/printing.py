"""Prints one checkout's source. That checkout may be older, so this keeps to the public API."""

import argparse
import importlib
import pkgutil
import re
import runpy
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

import torch_tile as tt
import torch_tile.ops

from .calls import CALLS, Call
from .files import PYTHON_TARGETS, REFUSAL, extension_of, is_chosen

# Fixed, so that the cores of the machine that prints change nothing.
SM_COUNT, CPU_THREADS = 132, 16


def find_kernels(tree: Path) -> dict[str, tt.Kernel]:
    """Every kernel of the library and of the examples."""
    modules = pkgutil.walk_packages(torch_tile.ops.__path__, "torch_tile.ops.")
    scopes = [vars(importlib.import_module(module.name)) for module in modules]
    for path in sorted(tree.glob("examples/*.py")):
        # Those with no kernel may need packages that are not installed.
        if re.search(r"[@.](kernel|jit)\b", path.read_text()):
            scopes.append(runpy.run_path(str(path)))
    return {x.name: x for scope in scopes for x in scope.values() if isinstance(x, tt.Kernel)}


class Recorder(TorchDispatchMode):
    """Notes each call of a library operator."""

    def __init__(self, label: str) -> None:
        super().__init__()
        self.label = label
        self.calls: list[Call] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        namespace, _, name = func.name().partition("::")
        if namespace == "tile":
            self.calls.append(Call(name, f"{self.label}.{len(self.calls)}", tuple(args)))
        return func(*args, **(kwargs or {}))


def calls_in_training(call: Call) -> list[Call]:
    """What the forward and the backward pass call when every argument needs a gradient."""
    args = [
        x.detach().requires_grad_(x.is_floating_point()) if isinstance(x, Tensor) else x
        for x in call.args
    ]
    with Recorder(f"{call.kernel}_{call.label}_training") as recorder:
        result = getattr(torch.ops.tile, call.kernel)(*args)
        result.backward(torch.empty_like(result))
    # The plain call is printed anyway.
    return recorder.calls[recorder.calls[0].kernel == call.kernel :]


def all_calls(kernels: dict[str, tt.Kernel]) -> Iterator[Call]:
    for call in CALLS:
        if call.kernel in kernels:  # An older commit may lack it.
            yield call
            yield from calls_in_training(call) if call.has_backward else ()


def argument_for(target: str, value: Any) -> Any:
    """Host code may ask `is_cpu`. The memory of such a tensor is never touched."""
    if not isinstance(value, Tensor):
        return value
    if target != "cpu":
        return value.detach()
    memory = torch.empty(value.untyped_storage().nbytes(), dtype=torch.uint8).view(value.dtype)
    return memory.as_strided(value.shape, value.stride(), value.storage_offset())


def source_of(kernel: tt.Kernel, call: Call, target: str) -> str:
    if call.is_static:
        kept = ("fast_math", "dot_precision")
        kernel = tt.kernel(kernel.fn, **{name: getattr(kernel.settings, name) for name in kept})
    bound = kernel.bind([argument_for(target, each) for each in call.args])
    if target == "cpu" or target in PYTHON_TARGETS:
        return bound.to_code(call.config, backend=target)
    return bound.to_code(call.config, arch=target)


def print_all(tree: Path, folder: Path, targets: Sequence[str], patterns: Sequence[str]) -> None:
    kernels = find_kernels(tree)
    calls = [call for call in all_calls(kernels) if is_chosen(call.kernel, patterns)]
    wanted = {name for name in kernels if is_chosen(name, patterns)}
    if missed := sorted(wanted - {call.kernel for call in calls}):
        raise SystemExit(f"Nothing in scripts/compare_source/calls.py reaches {', '.join(missed)}.")
    for target in targets:
        (folder / target).mkdir(parents=True, exist_ok=True)
        for call in calls:
            name, extension = f"{target}/{call.kernel}.{call.label}", extension_of(target)
            try:
                text = source_of(kernels[call.kernel], call, target)
            except Exception as error:
                # Only the targets that print Python serve less than the whole language.
                if not (target in PYTHON_TARGETS and isinstance(error, tt.exc.BackendUnsupported)):
                    raise RuntimeError(f"Could not print {name}.") from error
                text, extension = f"{error}\n", REFUSAL
            for place in (tree / "python" / "torch_tile", tree, Path(__file__).parents[2]):
                text = text.replace(f"{place}/", "")
            (folder / f"{name}{extension}").write_text(text)


def check_loaded_from(tree: Path) -> None:
    """Another checkout's compiler would make both sides agree."""
    package = tree / "python" / "torch_tile"
    library = (package / "lib" / "libtorch_tile.so").resolve()
    if Path(tt.__file__).parent != package:
        raise SystemExit(f"This process has imported {tt.__file__}, which is not in {tree}.")
    if str(library) not in Path("/proc/self/maps").read_text():
        raise SystemExit(f"This process has loaded another library than {library}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--targets", nargs="+", required=True)
    parser.add_argument("--kernels", nargs="+", required=True)
    options = parser.parse_args()
    check_loaded_from(options.tree)
    torch.set_num_threads(CPU_THREADS)
    tt.runtime.get_num_sm = lambda device, *, reserved_sms=0: SM_COUNT - reserved_sms
    print_all(options.tree, options.folder, options.targets, options.kernels)


if __name__ == "__main__":
    main()
