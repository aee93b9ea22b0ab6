"""Along which dimensions DTensor may split each operator, and each of their backward passes."""

import string
from collections.abc import Callable
from functools import partial
from typing import Any

import torch_tile as tt

from . import (
    _attention,
    _attention_backward,
    _cholesky,
    _cross_entropy,
    _cumsum,
    _dropout,
    _elementwise,
    _embedding,
    _grouped_matmul,
    _linear,
    _matmul,
    _norms,
    _quantized,
    _rope,
    _softmax,
    _sums,
)


def _whole(x: Any) -> str:
    return "_" * len(x.shape)


def _attention_terms(q: Any, k: Any, causal: bool) -> tuple[str, str]:
    """Of the queries and the keys, up to their last dimension."""
    # A causal mask counts queries from the first, and a lone head of keys serves every shard.
    return "...h_" if causal else "...hq", "...h_" if k.shape[-3] > 1 else "...__"


def _attention_rule(saves: bool, q: Any, k: Any, v: Any, causal: bool, scale: float | None) -> str:
    rows, keys = _attention_terms(q, k, causal)
    return f"{rows}_, {keys}_, {keys}_ -> {rows}_" + f", {rows}, {rows}" * saves


def _attention_backward_rule(grad: Any, q: Any, k: Any, *rest: Any) -> str:
    rows, keys = _attention_terms(q, k, causal=rest[-2])
    saved = f"{rows}_, {rows}, {rows}"
    return f"{rows}_, {rows}_, {keys}_, {keys}_, {saved} -> {rows}_, {keys}_, {keys}_"


def _linear_rule(saves: bool, x: Any, weight: Any, bias: Any, activation: str) -> str:
    inner = "k" if activation == "none" else "_"
    saved = "...n" if _linear.ACTIVATIONS[activation].needs_input else "_"
    return f"...{inner}, n{inner}, +n -> ...n" + f", {saved}" * saves


def _scaled_mm_rule(a: Any, b: Any, a_scale: Any, b_scale: Any) -> str:
    def term(scale: Any, letter: str) -> str:
        return "".join("_" if size == 1 else letter for size in scale.shape)

    has_rows = len(a.shape) == 2  # Else a scale may have the rows in another shape.
    rows = "m" if has_rows else "..." if a_scale.shape.numel() == 1 else _whole(a)[1:]
    return (
        f"{rows}_, n_, {term(a_scale, 'm' if has_rows else '_')}, {term(b_scale, 'n')} -> {rows}n"
    )


def _int4_linear_rule(x: Any, packed: Any, scales: Any, group_size: int) -> str:
    inner = "k" if x.shape[-1] == scales.shape[-1] * group_size else "_"  # No group is ragged.
    return f"...{inner}, n{inner}, n{inner} -> ...n"


def _sum_ends_rule(x: Any, leading: int, trailing: int) -> str:
    letters = string.ascii_letters[: len(x.shape)]
    return f"{letters} -> {letters[leading : len(letters) - trailing]}"


def _cross_entropy_rule(saves: bool, logits: Any, labels: Any, ignore_index: int) -> str:
    """A mean over the labels that are not ignored is no sum of the shards' means."""
    rows = _whole(labels)
    return f"{_whole(logits)}, {rows} ->" + f", {rows}, {rows}," * saves


_RULES: dict[tt.Kernel, str | Callable[..., str]] = {
    _elementwise.add: "..., ... -> ...",
    _elementwise.swiglu: "..., ... -> ...",
    _elementwise._swiglu_backward: "..., ..., ... -> ..., ...",
    _softmax.softmax: "..._ -> ..._",
    _softmax._softmax_backward: "..._, ..._ -> ..._",
    _cumsum.cumsum: "..._ -> ..._",
    _cumsum._cumsum_backward: "..._ -> ..._",
    _norms.rms_norm: "..._, _ -> ..._",
    _norms.layer_norm: "..._, _, _ -> ..._",
    _norms._norm_backward: "..._, ..._, _, _ -> ..._, _, _",
    _matmul.matmul: "...mk, ...kn -> ...mn",
    _linear.linear: partial(_linear_rule, False),
    _linear._linear_forward: partial(_linear_rule, True),
    _linear._activation_backward: "..., ... -> ...",
    _linear.gated_linear: "..._, n_, n_ -> ...n",
    _linear._gated_linear_forward: "..._, n_, n_ -> ...n, ...n, ...n",
    _sums._sum_ends: _sum_ends_rule,
    _attention.attention: partial(_attention_rule, False),
    _attention._attention_forward: partial(_attention_rule, True),
    _attention_backward._attention_backward: _attention_backward_rule,
    _attention_backward._attention_backward_in_order: _attention_backward_rule,
    _rope.rope: "...l_, l_, l_ -> ...l_",
    _rope._rope_backward: "...l_, l_, l_ -> ...l_",
    _rope._rope_table_backward: "...l_, ...l_ -> l_, l_",
    _embedding.embedding: "..., _d -> ...d",
    _embedding._embedding_backward: "...d, ... -> _d",
    _embedding._embedding_backward_in_order: "...d, ... -> _d",
    _cross_entropy.cross_entropy: partial(_cross_entropy_rule, False),
    _cross_entropy._cross_entropy_forward: partial(_cross_entropy_rule, True),
    _cross_entropy._cross_entropy_backward: ", ..._, ..., ..., ..., -> ..._",
    _quantized.scaled_mm: _scaled_mm_rule,
    _quantized.int4_linear: _int4_linear_rule,
    _grouped_matmul.grouped_matmul: "_k, _kn, _ -> _n",
    _cholesky.cholesky_update: "...__, ..._ -> ...__",
}

for kernel, rule in _RULES.items():
    tt.register_sharding(kernel, rule)

# The mask follows each element's place in the whole tensor.
tt.register_sharding(
    _dropout.dropout, lambda x, *_: f"{_whole(x)} -> {_whole(x)}", ignore_scalars=True
)
