"""Linear layers with a fused activation or gate. Each accumulates in fp32."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl

from ._checks import check_min_rank, check_same_float, check_shape
from ._common import Spec, library_kernel, plain_and_saving
from ._elementwise import silu_slope
from ._gradients import Needs, first_result_of, gradient, ops, register_backward
from ._matmul import summed_outer_products
from ._sums import sum_to
from ._views import flat_if_contiguous, with_rank


def _gelu_tanh_backward(grad: Tensor, x: Tensor) -> Tensor:
    """The function is `x * sigmoid(a * x + b * x**3)`."""
    a = 2.0 * math.sqrt(2.0 / math.pi)
    b = 0.044715 * a
    sigmoid = torch.sigmoid(x * (a + b * x * x))
    return grad * sigmoid * (1.0 + (1.0 - sigmoid) * x * (a + 3.0 * b * x * x))


class Activation(NamedTuple):
    forward: Callable[[Tensor], Tensor]
    backward: Callable[[Tensor, Tensor], Tensor]  # Given the gradient and the forward's input.
    needs_input: bool  # Else the forward's result can take its place.


ACTIVATIONS = {
    "none": Activation(lambda x: x, lambda grad, x: grad, False),
    "relu": Activation(torch.relu, lambda grad, x: torch.where(x <= 0.0, 0.0, grad), False),
    "silu": Activation(F.silu, lambda grad, x: grad * silu_slope(x), True),
    "gelu_tanh": Activation(lambda x: F.gelu(x, approximate="tanh"), _gelu_tanh_backward, True),
}


def _check_weight(op: str, x: Tensor, **weights: Tensor) -> None:
    check_same_float(op, x=x, **weights)
    check_min_rank(op, 1, x=x)
    check_min_rank(op, 2, **weights)
    check_shape(op, [next(iter(weights.values())).size(0), x.size(-1)], **weights)


def _check_linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str) -> None:
    _check_weight("linear", x, weight=weight)
    if bias is not None:
        check_same_float("linear", x=x, bias=bias)
        check_shape("linear", [weight.size(0)], bias=bias)
    if activation not in ACTIVATIONS:
        raise ValueError(
            f"linear: activation must be one of {list(ACTIVATIONS)}, got {activation!r}"
        )


def _make_linear(saves: bool) -> Spec:
    def linear(
        x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none"
    ) -> Any:
        """`F.linear`, then the activation: `"none"`, `"relu"`, `"silu"` or `"gelu_tanh"`."""
        _check_linear(x, weight, bias, activation)
        activate, _, needs_input = ACTIVATIONS[activation]
        out = x.new_empty([*x.shape[:-1], weight.size(0)])
        source, result = with_rank(x, 2), with_rank(out, 2)
        if saves:
            saved = x.new_empty(out.shape if needs_input else [0])
            before = with_rank(saved, 2)
        for rows, columns in hl.tile(result.shape):
            acc = hl.zeros([rows, columns])
            for inner in hl.tile(source.size(1)):
                acc = hl.dot(source[rows, inner], weight[columns, inner].T, acc=acc)
            if bias is not None:
                acc = acc + bias[None, columns].float()
            result[rows, columns] = activate(acc)
            if saves and needs_input:
                before[rows, columns] = acc
        return (out, saved) if saves else out

    return linear


linear, _linear_forward = plain_and_saving(_make_linear, 1)


def linear_reference(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none"
) -> Tensor:
    return ACTIVATIONS[activation].forward(F.linear(x, weight, bias))


@library_kernel(fast_math=True)
def _activation_backward(grad: Tensor, x: Tensor, activation: str) -> Tensor:
    check_shape("_activation_backward", x.shape, grad=grad)
    backward = ACTIVATIONS[activation].backward
    dx = x.new_empty(x.shape)
    grads, source, result = flat_if_contiguous(grad, x, dx)
    for tile in hl.tile(result.shape):
        result[tile] = backward(grads[tile].float(), source[tile].float())
    return dx


def _keep_for_linear(
    needs: Needs,
    results: tuple[Tensor, Tensor],
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str,
) -> list[object]:
    before = None if activation == "none" else results[ACTIVATIONS[activation].needs_input]
    return [x if needs[1] else None, weight if needs[0] else None, before, activation]


def _linear_gradients(
    needs: Needs, grad: Tensor, x: Tensor, weight: Tensor, before: Tensor | None, activation: str
) -> list[Tensor | None]:
    if before is not None:
        grad = ops._activation_backward(grad, before, activation)
    return [
        ops.linear(grad, weight.mT) if needs[0] else None,
        summed_outer_products(grad, x) if needs[1] else None,
        sum_to(grad, grad.shape[-1:]) if needs[2] else None,
    ]


def _make_gated_linear(saves: bool) -> Spec:
    def gated_linear(x: Tensor, gate_weight: Tensor, up_weight: Tensor) -> Any:
        """`silu(F.linear(x, gate_weight)) * F.linear(x, up_weight)`."""
        _check_weight("gated_linear", x, gate_weight=gate_weight, up_weight=up_weight)
        shape = [*x.shape[:-1], gate_weight.size(0)]
        outs = [x.new_empty(shape) for _ in range(3 if saves else 1)]
        source, results = with_rank(x, 2), [with_rank(out, 2) for out in outs]
        for rows, columns in hl.tile(results[0].shape):
            gate, up = hl.zeros([rows, columns]), hl.zeros([rows, columns])
            for inner in hl.tile(source.size(1)):
                left = source[rows, inner]
                gate = hl.dot(left, gate_weight[columns, inner].T, acc=gate)
                up = hl.dot(left, up_weight[columns, inner].T, acc=up)
            if saves:
                results[1][rows, columns] = gate
                results[2][rows, columns] = up
            results[0][rows, columns] = F.silu(gate) * up
        return tuple(outs) if saves else outs[0]

    return gated_linear


gated_linear, _gated_linear_forward = plain_and_saving(_make_gated_linear, 2, fast_math=True)


def gated_linear_reference(x: Tensor, gate_weight: Tensor, up_weight: Tensor) -> Tensor:
    return F.silu(F.linear(x, gate_weight)) * F.linear(x, up_weight)


def _gated_linear_gradients(
    needs: Needs, grad: Tensor, gate: Tensor, up: Tensor, x: Tensor, *weights: Tensor
) -> list[Tensor | None]:
    grads = ops._swiglu_backward(grad, gate, up)
    dx = ops.add(*(ops.linear(g, w.mT) for g, w in zip(grads, weights))) if needs[0] else None
    return [dx, *(summed_outer_products(g, x) if n else None for g, n in zip(grads, needs[1:]))]


tt.register_op(_linear_forward, **gradient(_keep_for_linear, _linear_gradients))
tt.register_op(
    linear,
    reference=linear_reference,
    differentiable=first_result_of(_linear_forward),
    autocast="lower",
    batched=["x"],
)
register_backward(_activation_backward, "linear with an activation", batched=["grad", "x"])
tt.register_op(
    _gated_linear_forward,
    batched=["x"],
    **gradient(lambda _, results, *inputs: [*results[1:], *inputs], _gated_linear_gradients),
)
tt.register_op(
    gated_linear,
    reference=gated_linear_reference,
    differentiable=first_result_of(_gated_linear_forward),
    autocast="lower",
    batched=["x"],
)
