"""Tells autograd of work that has no gradient, so that a backward pass that reaches it raises."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch._C._autograd import CreationMeta, _set_creation_meta
from torch.autograd import forward_ad

from .. import exc
from .._frontend.syntax.kernel_source import KernelSource
from .private import define_private

AUTOGRAD = torch._C.DispatchKey.AutogradFunctionality


class Refusal(NamedTuple):
    """Why there is no gradient, and the user's line."""

    message: str
    file: str = ""
    line: int = 0

    def error(self) -> exc.Base:
        error = exc.UnsupportedOperation(self.message)
        return error.at(self.file, self.line) if self.file else error


class HostNeedsAutograd(Exception):
    """Only PyTorch can differentiate the host code, which must therefore run in Python."""


def is_recording() -> bool:
    """Even with gradients on, the dispatcher records nothing once autograd's key is excluded."""
    return torch.is_grad_enabled() and not torch._C._dispatch_tls_is_dispatch_key_excluded(AUTOGRAD)


def is_recorded(leaves: Sequence[Any], used: Iterable[int]) -> bool:
    """Whether a call that uses the tensors at these places needs a gradient."""
    for place in used:
        if may_need_gradient(leaves[place]):
            return is_recording()
    return False


def is_making_a_graph() -> bool:
    """Whether fake tensors or a tracer other than Dynamo are at work, as in `torch.export`."""
    keys = torch._C._TorchDispatchModeKey
    return any(torch._C._get_dispatch_mode(key) is not None for key in (keys.FAKE, keys.PROXY))


def may_differentiate(values: Sequence[Any]) -> bool:
    """A quick test, which is false only if autograd has no interest in a call with these."""
    return (
        (torch.is_grad_enabled() and torch._C._any_requires_grad(*values))
        or forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
    )


def needs_only_backward(values: Sequence[Any]) -> bool:
    """Whether a call with these is recorded, with no transform or forward mode around it."""
    is_plain = forward_ad._current_level < 0 and not torch._C._are_functorch_transforms_active()
    return is_plain and is_recording() and torch._C._any_requires_grad(*values)


def refuse_tangents(name: str, values: Iterable[Any]) -> None:
    """PyTorch would take the tangent of each result to be zero."""
    if forward_ad._current_level < 0:
        return
    if any(torch.is_tensor(x) and forward_ad.unpack_dual(x).tangent is not None for x in values):
        raise exc.UnsupportedOperation(
            f"{name} has no forward-mode gradient. Detach its inputs, or wrap it in a "
            "torch.autograd.Function with a `jvp`."
        )


def refuse_vmap(*_: Any) -> NoReturn:
    raise exc.InvalidAPIUsage("To run a kernel under torch.vmap, register it with register_op.")


def check_before_run(source: KernelSource, used: Sequence[Any], written: Sequence[Tensor]) -> None:
    """Refuses what no backward pass could: a tangent, and a write that PyTorch forbids too."""
    try:
        refuse_tangents(source.name, used)
        if not (written and is_recording()):
            return
        if any(map(_is_of_a_leaf, written)):
            raise exc.UnsupportedOperation(
                f"{source.name} writes to a leaf tensor that requires a gradient, or to a view of "
                "one. Call it under torch.no_grad()."
            )
        is_wanted = torch._C._any_requires_grad(*used)
        if is_wanted and any(x.is_inference() and x.is_floating_point() for x in written):
            raise exc.UnsupportedOperation(
                f"{source.name} writes to an inference tensor, which cannot record a gradient. "
                "Call it under torch.inference_mode() or torch.no_grad()."
            )
    except exc.Base as error:
        raise error.at(source.file, source.tree.lineno) from None


def record_run(
    source: KernelSource, used: Sequence[Tensor], changed: Sequence[Tensor], cause: str = ""
) -> None:
    """Gives each tensor that a kernel has made or written a history that raises.

    It changes them in place, so that it reaches them wherever they are held, and their views.
    """
    if not (is_recording() and any(map(may_need_gradient, used))):
        return
    bases = {id(base): base for base in map(base_of, filter(_is_differentiable, changed))}
    for x in used:
        # PyTorch refuses at once some views of a base that has changed, lest it get their gradient
        # wrong. Here it gets none. It cannot renew a view that is the second result of its node.
        if x._is_view() and id(x._base) in bases and x.output_nr == 0:
            _set_creation_meta(x, CreationMeta.DEFAULT)
    refusal = Refusal(
        f"{source.name} has no gradient. {cause}{' ' * bool(cause)}If none should flow through "
        "it, detach its inputs. Else pass it as arguments the tensors that need one, and register "
        "it with register_op and a `backward` or a `reference`.",
        source.file,
        source.tree.lineno,
    )
    others = [x for x in used if id(base_of(x)) not in bases]
    # `Function.apply` binds a signature in Python, which only the transforms need.
    apply = _NoGradient.apply if torch._C._are_functorch_transforms_active() else _apply_natively
    if bases:
        apply(lambda: refusal, len(bases), *bases.values(), *others)


def may_need_gradient(x: Tensor) -> bool:
    # A wrapper of torch.func does not show what the levels further out require.
    return x.requires_grad or torch._C._functorch.is_gradtrackingtensor(x)


def _is_differentiable(x: Tensor) -> bool:
    return (x.is_floating_point() or x.is_complex()) and not x.is_inference()


def base_of(x: Tensor) -> Tensor:
    return x if x._base is None else x._base


def _is_of_a_leaf(x: Tensor) -> bool:
    base = base_of(x)
    # A view of a tensor that needs no gradient is a leaf itself, if it needs one.
    return x.requires_grad and (base.is_leaf if base.requires_grad else x.is_leaf)


class _NoGradient(torch.autograd.Function):
    """Its first `count` tensors were changed in place, and may depend on all of them."""

    @staticmethod
    def forward(refusal: Any, count: int, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tensors[:count]

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.refusal, count, *tensors = inputs
        ctx.mark_dirty(*tensors[:count])
        ctx.set_materialize_grads(False)
        note_inputs(ctx, inputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Any, ...]:
        return missing_gradients(ctx.refusal(), ctx, gradients)

    vmap = staticmethod(refuse_vmap)


_apply_natively: Any = super(torch.autograd.Function, _NoGradient).apply


def note_inputs(ctx: Any, inputs: Sequence[Any]) -> None:
    """Keeps what `missing_gradients` needs, which is no tensor."""
    ctx.layouts = [(x.shape, x.dtype, x.device) if isinstance(x, Tensor) else None for x in inputs]


def missing_gradients(refusal: Refusal, ctx: Any, gradients: Sequence[Any]) -> tuple[Any, ...]:
    """A `backward` that raises. In a graph an operator does, so that compiling it does not."""
    given = [each for each in gradients if each is not None]
    if given and not is_making_a_graph():
        raise refusal.error()
    return tuple(
        _missing_gradient()(*refusal, given, *ctx.layouts[i]) if given and is_needed else None
        for i, is_needed in enumerate(ctx.needs_input_grad)
    )


@functools.cache
def _missing_gradient() -> Any:
    def zeros(*args: Any) -> Tensor:
        *_, size, dtype, device = args
        return torch.zeros(size, dtype=dtype, device=device)

    def refuse(message: str, file: str, line: int, gradients: list[Tensor], *layout: Any) -> Tensor:
        # One backward graph serves all results, and gets zeros for those that the loss leaves out.
        if any(each.any() for each in gradients):
            raise Refusal(message, file, line).error()
        return zeros(*layout)

    signature = (
        "(str message, str file, int line, Tensor[] gradients, SymInt[] size, ScalarType dtype, "
        "Device device) -> Tensor"
    )
    tags = [torch.Tag.cudagraph_unsafe]
    return define_private("missing_gradient", signature, refuse, zeros, tags)
