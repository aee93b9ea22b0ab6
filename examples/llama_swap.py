"""Makes a Llama model of Hugging Face transformers run on `torch.ops.tile`.

`swap(model)` changes the norms, the linear layers, the MLPs, the attention and the loss. The
parameters stay where they are, so checkpoints and optimizers see no difference.
"""

import functools
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, LlamaForCausalLM
from transformers.masking_utils import sdpa_mask
from transformers.models.llama.modeling_llama import LlamaMLP, LlamaRMSNorm

import torch_tile.ops  # noqa: F401 (Registers torch.ops.tile.)

ops = torch.ops.tile


def swap(model: LlamaForCausalLM) -> LlamaForCausalLM:
    if not isinstance(model, LlamaForCausalLM) or model.config.hidden_act != "silu":
        raise TypeError("swap takes a LlamaForCausalLM whose hidden_act is silu.")
    AttentionInterface.register("torch_tile", attention)
    # Without a mask function of its own, an attention would never hear of padding.
    AttentionMaskInterface.register("torch_tile", sdpa_mask)
    model.set_attn_implementation("torch_tile")
    model.loss_function = causal_lm_loss
    forwards: dict[type, Any] = {LlamaRMSNorm: rms_norm, LlamaMLP: mlp, nn.Linear: linear}
    for module in model.modules():
        if type(module) in forwards:
            module.forward = functools.partial(forwards[type(module)], module)
    return model


def rms_norm(module: LlamaRMSNorm, x: Tensor) -> Tensor:
    return ops.rms_norm(x, module.weight, module.variance_epsilon)


def linear(module: nn.Linear, x: Tensor) -> Tensor:
    return ops.linear(x, module.weight, module.bias)


def mlp(module: LlamaMLP, x: Tensor) -> Tensor:
    gate, up = module.gate_proj, module.up_proj
    # A projection with a bias, or inside an adapter such as LoRA, is more than its weight.
    if all(type(each) is nn.Linear and each.bias is None for each in (gate, up)):
        return module.down_proj(ops.gated_linear(x, gate.weight, up.weight))
    return module.down_proj(ops.swiglu(gate(x), up(x)))


def causal_lm_loss(
    logits: Tensor,
    labels: Tensor,
    num_items_in_batch: Tensor | int | None = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **_: Any,
) -> Tensor:
    if shift_labels is None:
        shift_labels = F.pad(labels[..., 1:], (0, 1), value=ignore_index)
    with torch.autocast(logits.device.type):  # For an fp32 loss, with no fp32 copy of the logits.
        loss: Tensor = ops.cross_entropy(logits, shift_labels.to(logits.device), ignore_index)
    if num_items_in_batch is None:
        return loss
    count = (shift_labels != ignore_index).sum()
    return torch.where(count > 0, loss * count, 0.0) / num_items_in_batch


def attention(
    module: nn.Module,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """As for PyTorch's attention, no mask means that one query sees all and more are causal."""
    if dropout:
        raise NotImplementedError("torch.ops.tile.attention has no dropout.")
    if mask is None:
        causal = bool(q.size(2) > 1 and (module.is_causal if is_causal is None else is_causal))
        return ops.attention(q, k, v, causal, scaling).transpose(1, 2), None
    if mask.dtype != torch.bool or mask.size(1) != 1:
        raise NotImplementedError("The attention mask must be boolean, and one for all heads.")
    masks = mask[:, 0].expand(q.size(0), q.size(2), k.size(2))
    outs = [_attend_one(*each, scaling) for each in zip(q, k, v, masks, strict=True)]
    return torch.stack(outs).transpose(1, 2), None


def _attend_one(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float | None) -> Tensor:
    """One sequence with padding, or with several queries after a cache.

    The operator takes no mask. But without the keys that nobody sees, each query sees the first
    so many, and that is causal or plain attention for each run of queries.
    """
    is_seen = mask.any(0)
    k, v, mask = k[:, is_seen], v[:, is_seen], mask[:, is_seen]
    counts = mask.sum(-1)
    if not torch.equal(mask, torch.arange(mask.size(1), device=mask.device) < counts[:, None]):
        raise NotImplementedError(
            "The attention mask must be causal but for padding. Packed sequences and sliding "
            "windows are not supported."
        )
    outs = []
    for begin, end, first_count, last_count in _runs(counts.tolist()):
        causal = last_count > first_count
        # A causal query `i` sees `i + 1` keys, so idle queries move the run into its place.
        idle = first_count - 1 if causal else 0
        queries = F.pad(q[:, begin:end], (0, 0, idle, 0))
        out = ops.attention(queries, k[:, :last_count], v[:, :last_count], causal, scale)
        outs.append(out[:, idle:])
    return torch.cat(outs, 1)


def _runs(counts: list[int]) -> Iterator[tuple[int, int, int, int]]:
    """Ranges in which a count stays or rises by one, each with its first count and its last."""
    begin = 0
    while begin < len(counts):
        first, end = counts[begin], begin + 1
        step = int(first > 0 and counts[end : end + 1] == [first + 1])
        while counts[end : end + 1] == [counts[end - 1] + step]:
            end += 1
        yield begin, end, first, counts[end - 1]
        begin = end
