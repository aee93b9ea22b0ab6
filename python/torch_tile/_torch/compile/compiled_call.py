"""A plain call of a kernel under torch.compile or another tracer, which alone import this module.

Dynamo traces `call`, which splits the arguments into leaves and a constant outline. One private
operator runs the host code on fake tensors, to learn what the call uses, writes and returns. A
second, whose schema says just that, stays in the graph and makes the plain call.
"""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch._dynamo.comptime import comptime
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.utils import get_current_node
from torch._inductor.virtualized import V
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

from ... import exc
from ..._base.sequences import as_list, flattened
from ..._dispatch.no_gradient import check_before_run, is_recording, record_run, refuse_tangents
from ..._dispatch.private import PRIVATE, define_private
from ..._dispatch.protection import protecting, unshared
from ..._frontend.objects.structure import find_items, fingerprint
from ..._frontend.objects.walk import Place
from ..._frontend.syntax.mentions import Effects, effects_of, follows_addresses
from ..._frontend.syntax.mutation import returned_parameters
from ..._runtime.base_kernel import BaseKernel, kernels_by_label
from ..derived.recording import Captured, is_unobserved, obstacle_to, recorded, steady_writes
from .dynamo import inputs_at
from .fakes import Example
from .guards import guards_of
from .operators import define_graph_operator, run_on_fakes
from .outlines import Leaves, Outline, put_together, take_apart
from .relay import named_places, register_relay, standing_in
from .results import Result, Views, skeleton_of
from .stores import STALE_STATE, has_put_off_a_store

# ---- What Dynamo traces ----


def call(kernel: BaseKernel, given: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    args = kernel.normalize_args(*given, **keywords)
    # An operator copies each result that is a view, which the kernel itself does not.
    if kernel._operators and not (_may_return_a_view(kernel._label) and _is_plain_call(args)):
        return kernel._operators[0](*given, **keywords)
    leaves = Leaves([], [], [])
    unknown: list[Any] = []
    outline = take_apart(args, leaves, unknown)
    if unknown:
        return _call_outside(kernel, args, f"an argument of type {type(unknown[0]).__name__}")
    site = _site_for(kernel._label, outline)
    (_examine if torch.compiler.is_dynamo_compiling() else _examine_aside)(site, *leaves)
    obstacle, name, text, written, result, has_views = _findings_at(site)
    if kernel._operators and not has_views:
        return kernel._operators[0](*given, **keywords)
    if obstacle:
        return _call_outside(kernel, args, obstacle)
    tensors = [*leaves.tensors, *_captured_at(text)]
    reads = [x for i, x in enumerate(tensors) if i not in written]
    writes = [tensors[i] for i in written]
    sample = reads[0] if reads and "_random" in name else None
    operator = getattr(torch.ops._torch_tile, name)
    made = operator(text, sample, reads, writes, leaves.ints, leaves.floats or None)
    made = () if made is None else made if isinstance(made, tuple) else (made,)
    return put_together(result, leaves._replace(tensors=[*tensors, *made]))


def _is_plain_call(args: tuple[Any, ...]) -> bool:
    """Whether a registered kernel would pass its operator by, were it not being compiled."""
    tensors = [x for x in flattened(args) if isinstance(x, torch.Tensor)]
    return not (
        not torch.compiler.is_dynamo_compiling()
        or (torch.is_grad_enabled() and any(x.requires_grad for x in tensors))
        or torch._C._is_any_autocast_enabled()
        or torch._C._are_functorch_transforms_active()
        or any(type(x) not in (torch.Tensor, torch.nn.Parameter) for x in tensors)
    )


def _call_outside(kernel: BaseKernel, args: tuple[Any, ...], cause: str) -> Any:
    reason = f"A graph cannot hold a call of {kernel.name} with {cause}."
    if not torch.compiler.is_dynamo_compiling():
        raise exc.InvalidAPIUsage(reason)
    torch._dynamo.graph_break(msg=reason)
    return torch.compiler.disable(kernel._runner.call)(args)


def _captured_at(text: str) -> list[torch.Tensor]:
    captured: list[torch.Tensor] = []
    comptime(_add_captured)
    return captured


# ---- What Dynamo calls as it traces ----


class _Site(NamedTuple):
    kernel: BaseKernel
    outline: Outline


class _Call(NamedTuple):
    """What the calls at a site do, as far as the graph around them can tell."""

    site: _Site
    captured: Sequence[Place]  # They follow the tensors of the arguments.
    used: frozenset[int]
    written: tuple[int, ...]
    skeleton: Hashable  # Of the result.
    made: tuple[int, ...]  # Among the tensors of the result.


class _Findings(NamedTuple):
    obstacle: str  # What keeps the call out of the graph, if anything does.
    operator: str = ""
    text: str = ""
    written: tuple[int, ...] = ()
    result: Outline = ()
    has_views: bool = False


# Compiled graphs refer to these by name, so they stay.
_site_names: dict[Hashable, str] = {}
_sites: dict[str, _Site] = {}
_calls: dict[str, _Call] = {}
_findings: dict[str, _Findings] = {}


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _may_return_a_view(label: str) -> bool:
    """An exported program must hold the operator, whatever that costs."""
    source = kernels_by_label[label]._runner.source
    return not torch.compiler.is_exporting() and bool(returned_parameters(source))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _site_for(label: str, outline: Outline) -> str:
    kernel = kernels_by_label[label]
    kernel._keep_result_shapes()
    name = _site_names.setdefault((label, fingerprint(outline)), f"{label}@{len(_site_names)}")
    _sites[name] = _Site(kernel, outline)
    return name


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _findings_at(site: str) -> tuple[Any, ...]:
    return tuple(_findings[site])


def _add_captured(context: Any) -> None:
    tracer = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    places = _calls[context.get_local("text").as_python_constant()].captured
    for each in inputs_at(tracer, places):
        tracer.symbolic_locals["captured"].call_method(tracer, "append", [each], {})


def _examine_fakes(name: str, *leaves: Any) -> torch.Tensor:
    _findings[name] = _findings_for(name, Leaves(*leaves))
    return torch.empty(0)


def _findings_for(name: str, leaves: Leaves) -> _Findings:
    kernel, outline = site = _sites[name]
    if follows_addresses(kernel.fn):
        return _Findings("a StackTensor")
    args = put_together(outline, leaves)
    example = Example(kernel, args)
    dependencies, before = example.dependencies(), fingerprint(args)
    value = run_on_fakes(kernel, args, views := Views())
    if fingerprint(args) != before:
        return _Findings("a list or a dict that it changes")
    is_compiling = get_current_node() is not None and not torch.compiler.is_exporting()
    if is_compiling and has_put_off_a_store(InstructionTranslator.current_tx(), dependencies):
        return _Findings(STALE_STATE)
    # Any other tracer would make constants of the captured tensors.
    captured, used, written = example.accesses(dependencies.places if is_compiling else ())
    result = Result(value, leaves, [each.read() for each in captured], views)
    if result.has_hidden_overlap:
        return _Findings("results that overlap")
    if is_compiling:
        guards_of(InstructionTranslator.current_tx()).add_call(example, dependencies, value)
    skeleton = fingerprint(skeleton_of(value))
    found = _Call(site, captured, used, written, skeleton, result.places)
    text = _name_call(f"{name} uses {sorted(used)}, writes {written}, makes {result.places}", found)
    effects = effects_of(kernel.fn, *find_items(args, types.FunctionType))
    operator = _operator_for(bool(written), len(result.made), effects)
    has_views = len(result.made) < len(find_items(value, torch.Tensor))
    return _Findings("", operator._opname, text, written, result.outline, has_views)


def _name_call(text: str, found: _Call) -> str:
    """The text is part of the keys of PyTorch's caches, so it is the same in each process."""

    def details(each: _Call) -> Any:
        return each.skeleton, [place.identity for place in each.captured]

    while details(_calls.setdefault(text, found)) != details(found):
        text += "'"
    named_places[text] = _calls[text].captured
    return text


def _examine_aside(name: str, tensors: list[torch.Tensor], ints: Any, floats: Any) -> None:
    """For a tracer that runs this module's code, and would record the examination."""
    with disable_proxy_modes_tracing(), contextlib.ExitStack() as stack:
        if torch._guards.active_fake_mode() is None:
            mode = stack.enter_context(FakeTensorMode(allow_non_fake_inputs=True))
            tensors = list(map(mode.from_tensor, tensors))
        _examine_fakes(name, tensors, ints, floats)


_signature = "(str site, Tensor[] tensors, SymInt[] ints, Scalar[] floats) -> Tensor"
_examine = define_private("examine", _signature, lambda *_: torch.empty(0), _examine_fakes)


# ---- What the graph calls ----


@functools.cache
def _operator_for(writes: bool, result_count: int, effects: Effects) -> Any:
    operator = define_graph_operator("call", _run, writes, result_count, effects, _differentiate)
    register_relay(operator, PRIVATE)
    return operator


def _differentiate(operator: Any, keys: Any, text: str, *args: Any) -> Any:
    found, (_, reads, writes, ints, floats) = _call_named(text), args
    (kernel, outline), tensors = found.site, _merged(reads, writes, found.written)
    source, used, cause = kernel._runner.source, [tensors[i] for i in sorted(found.used)], ""
    refuse_tangents(kernel.name, used)
    if is_recording() and torch._C._any_requires_grad(*used):
        if is_unobserved(tensors):
            return _run(False, text, *args)
        first = len(tensors) - len(found.captured)
        given = put_together(outline, Leaves(tensors, ints, floats or []))
        steady = steady_writes(kernel, given, tensors[:first]) if writes else set()
        check_before_run(source, used, [x for x in writes if id(x) not in steady])
        captured = Captured(tensors[first:], text, any(i >= first for i in found.written))
        if not (cause := obstacle_to(tensors, writes, captured)):
            unused = {id(x) for x in tensors} - {id(x) for x in used}
            return recorded(operator, (text, *args), writes, captured, steady, unused)
    with torch._C._AutoDispatchBelowAutograd():
        made = operator.redispatch(keys & torch._C._after_autograd_keyset, text, *args)
    if cause:
        record_run(source, used, [*as_list(made), *writes], cause)
    return made


def _run(is_fake: bool, text: str, _: Any, reads: Any, writes: Any, ints: Any, floats: Any) -> Any:
    found = _call_named(text)
    leaves = Leaves(_merged(reads, writes, found.written), ints, floats or [])
    results = find_items((_run_fake if is_fake else _run_real)(found, leaves), torch.Tensor)
    made = unshared([results[i] for i in found.made], leaves.tensors)
    return tuple(made) if len(made) > 1 else next(iter(made), None)


def _run_fake(found: _Call, leaves: Leaves) -> Any:
    kernel, outline = found.site
    if V.aot_compilation:
        raise exc.InvalidAPIUsage(
            f"AOTInductor cannot package a plain call of {kernel.name}, which only this process "
            "knows. Register it with register_op."
        )
    return run_on_fakes(kernel, put_together(outline, leaves))


def _run_real(found: _Call, leaves: Leaves) -> Any:
    (kernel, outline), first = found.site, len(leaves.tensors) - len(found.captured)
    values = leaves.tensors[first:]
    # An argument that is also captured stays one tensor with it.
    own = {id(x): place.read() for x, place in zip(values, found.captured, strict=True)}
    tensors = [own.get(id(x), x) for x in leaves.tensors]
    args = put_together(outline, leaves._replace(tensors=tensors))
    with (
        standing_in(found.captured, values, [i - first for i in found.written]),
        protecting(kernel.name, kernel._named_tensors(args), [tensors[i] for i in found.written]),
    ):
        result = kernel._runner.call(args)
    if fingerprint(skeleton_of(result)) != found.skeleton:
        raise exc.InvalidAPIUsage(
            f"What {kernel.name} returns has changed since it was traced. Pass what it depends "
            "on as an argument, or call torch.compiler.reset()."
        )
    return result


def _call_named(text: str) -> _Call:
    if text not in _calls:
        raise exc.InvalidAPIUsage(
            f"This graph calls {text.partition('#')[0]}, a kernel of another process. To save and "
            "load a graph, register its kernels with register_op."
        )
    return _calls[text]


def _merged(reads: Any, writes: Any, written: tuple[int, ...]) -> list[torch.Tensor]:
    sources, places = (iter(reads), iter(writes)), set(written)
    return [next(sources[i in places]) for i in range(len(reads) + len(writes))]
