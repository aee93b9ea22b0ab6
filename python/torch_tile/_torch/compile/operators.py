"""The operators that a graph may hold for a kernel, and what PyTorch is told of each."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import torch
from torch._library.effects import EffectType
from torch._subclasses import FakeTensor
from torch.utils._python_dispatch import _disable_current_modes

from ..._base.imports import after_import
from ..._dispatch.private import PRIVATE, define_private
from ..._dispatch.protection import Intercept
from ..._frontend.objects.effects import Reach
from ..._frontend.objects.structure import is_from_package, map_items
from ..._frontend.syntax.mentions import Effects
from ..._runtime.base_kernel import BaseKernel
from ..schema import Schema
from .floats import without_fixing_floats
from .unbacked import on_every_path

_MERGER = "torch._functorch.compile_utils"


class Definition(NamedTuple):
    """All that a compiled graph can take from an operator."""

    overload: Any
    effects: Effects
    kernel: BaseKernel | None = None  # None if it was loaded, or is private.
    rules: tuple[Any, ...] = ()  # Its gradient, and what autocast and vmap do with it.
    schema: Schema | None = None  # None if it is private.

    @property
    def is_derived(self) -> bool:
        """Whether it is a kernel's, and was given no gradient."""
        return self.kernel is not None and not any(self.rules[:4])

    @property
    def is_the_users(self) -> bool:
        """Whether it has Python code that is not this package's."""
        return self.kernel is not None and not is_from_package(self.kernel, "torch_tile")


definitions: dict[str, Definition] = {}
_definers: dict[str, Callable[[bool, int, Effects, bool], Any]] = {}  # By the stem of a name.
_begun: set[str] = set()  # Defining an operator looks up its name.


def definition_of(target: Any) -> Definition | None:
    if isinstance(target, torch._ops.OpOverloadPacket):
        return definitions.get(target._qualified_op_name)
    return definitions.get(target.name()) if isinstance(target, torch._ops.OpOverload) else None


def definition_at(node: torch.fx.Node) -> Definition | None:
    """Functionalization hides an operator among the arguments of a higher-order one."""
    is_wrapped = isinstance(node.target, torch._ops.HigherOrderOperator)
    return next(filter(None, map(definition_of, node.args if is_wrapped else [node.target])), None)


def declare(definition: Definition, library: torch.library.Library) -> None:
    overload, schema = definition.overload, definition.overload._schema
    definitions[overload.name()] = definition
    if definition.effects.is_random or definition.effects.prints:
        _keep_calls_apart(overload)
    # PyTorch can order only what writes to no argument.
    if not schema.is_mutable and (definition.effects.prints or not schema.returns):
        torch.library._register_effectful_op(overload, EffectType.ORDERED, lib=library)


def tags_for(is_random: bool) -> list[torch.Tag]:
    return [torch.Tag.pt2_compliant_tag, *[torch.Tag.nondeterministic_seeded] * is_random]


def _keep_calls_apart(overload: Any) -> None:
    """The pass that merges equal calls goes by a list of random operators, not by their tag."""

    def add_to_list() -> None:
        unmerged = getattr(sys.modules[_MERGER], "rand_ops", [])
        unmerged.append(overload.overloadpacket)
        if overload._schema.is_mutable:  # By then, such a call is an argument of this one.
            unmerged.append(torch.ops.higher_order.auto_functionalized_v2)

    after_import(_MERGER, add_to_list)


def define_graph_operator(
    stem: str,
    run: Callable[..., Any],
    writes: bool,
    result_count: int,
    effects: Effects,
    differentiate: Callable[..., Any] | None = None,
    is_uncaptured: bool = False,
) -> Any:
    """A private operator for calls whose text says the rest. `run` is first told if it is fake.

    One that `is_uncaptured` stays out of CUDA graphs.
    """
    traits = [name.removeprefix("is_") for name, has in effects._asdict().items() if has]
    name = "_".join(
        [stem, *["writes"] * writes, str(result_count), *traits, *["uncaptured"] * is_uncaptured]
    )
    if known := definitions.get(f"{PRIVATE.ns}::{name}"):
        return known.overload
    _begun.add(name)
    # PyTorch finds the generator to save by a tensor argument that is in no list: the sample.
    tensors = f"Tensor? sample, Tensor[] reads, Tensor{'(a!)' * writes}[] writes"
    results = ", ".join(["Tensor"] * result_count)
    # torch.export cannot save an empty list of scalars, so None stands for it.
    signature = f"(str text, {tensors}, SymInt[] ints, Scalar[]? floats) -> ({results})"
    real, fake = (lambda *args: run(False, *args)), (lambda *args: run(True, *args))
    tags = tags_for(effects.is_random) + [torch.Tag.cudagraph_unsafe] * is_uncaptured
    operator = define_private(name, signature, real, fake, tags, differentiate)
    declare(Definition(operator, effects), PRIVATE)
    return operator


def define_on_demand(stem: str, define: Callable[[bool, int, Effects, bool], Any]) -> None:
    """A graph from a cache or a file may call an operator that this process has not yet needed."""
    _definers[stem] = define


def _define_named(name: str) -> NoReturn:
    stem, *words = name.split("_")
    effects = Effects(*(field.removeprefix("is_") in words for field in Effects._fields))
    for count in filter(str.isdigit, words if stem in _definers and name not in _begun else ()):
        _definers[stem]("writes" in words, int(count), effects, "uncaptured" in words)
    raise AttributeError(name)  # The namespace then looks it up as usual.


vars(torch.ops._torch_tile)["__getattr__"] = _define_named


def hide_from_dynamo(function: Any) -> None:
    """Between two graphs, Dynamo compiles each Python function that runs, and all that it calls."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def hint_of(number: Any) -> Any:
    """The value that it has in the call that is being compiled, if that is known."""
    if not isinstance(number, torch.SymInt | torch.SymFloat):
        return number
    return number.node.pytype(2 if number.node.hint is None else number.node.hint)


def run_on_fakes(
    kernel: BaseKernel, args: tuple[Any, ...], watcher: Intercept | None = None
) -> Any:
    if torch._guards.active_fake_mode() is None:  # The user has made this call, on meta tensors.
        return kernel._runner.run_for_shapes(args)

    def run(meaning_of: Callable[[Any], Any]) -> Any:
        with pretending(kernel), watcher or contextlib.nullcontext():
            return kernel._runner.run_for_shapes(args, meaning_of)

    return on_every_path(functools.partial(without_fixing_floats, run), args)


@contextlib.contextmanager
def pretending(kernel: BaseKernel) -> Iterator[None]:
    """For host code on fake tensors, which may use real ones, and must leave no trace."""
    undoing = contextlib.ExitStack()
    with _disable_current_modes():  # What is saved and put back is real.
        undoing.enter_context(Reach(kernel._runner.host.function).undoing())
    try:
        with Intercept(functools.partial(_run_faked, torch._guards.active_fake_mode())):
            yield
    finally:
        with _disable_current_modes():
            undoing.close()


def _run_faked(fake_mode: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A fake mode would refuse a captured tensor, or else really run `steps.add_(1)` on it."""

    def fake(x: Any) -> Any:
        is_real = torch.is_tensor(x) and not isinstance(x, FakeTensor)
        return fake_mode.from_tensor(x, static_shapes=True) if is_real else x

    if function is not torch.ops.aten.lift_fresh.default:  # That of `torch.tensor`.
        args, kwargs = map_items((args, kwargs), fake)
    return function(*args, **kwargs)
