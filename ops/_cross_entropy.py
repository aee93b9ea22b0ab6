"""The cross-entropy loss, in one pass over the logits."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_tile as tt
import torch_tile.language as hl

from ._checks import check_float, check_min_rank, check_shape
from ._common import LOG2_E, LOWEST, library_kernel
from ._views import with_rank


def _check(logits: Tensor, labels: Tensor) -> None:
    check_float("cross_entropy", logits=logits)
    check_min_rank("cross_entropy", 1, logits=logits)
    check_shape("cross_entropy", logits.shape[:-1], labels=labels)
    if labels.dtype not in (torch.int64, torch.int32):
        raise TypeError(f"cross_entropy: labels must be int64 or int32, got {labels.dtype}")


@library_kernel(fast_math=True)
def cross_entropy(logits: Tensor, labels: Tensor, ignore_index: int = -100) -> Tensor:
    """The mean loss of `logits` `[..., classes]` over the `labels` `[...]` that are not ignored.

    A label that is neither a class nor `ignore_index` makes the loss NaN.
    """
    _check(logits, labels)
    scores, targets = with_rank(logits, 2), with_rank(labels, 1)
    row_count, class_count = scores.shape
    losses = torch.empty([row_count], dtype=torch.float32, device=logits.device)
    out = logits.new_empty([])
    mean = with_rank(out, 1)

    for rows in hl.tile(row_count):
        peak = hl.full([rows], LOWEST)
        total = hl.zeros([rows])
        for classes in hl.tile(class_count):
            values = scores[rows, classes].float()
            new_peak = torch.maximum(peak, values.amax(-1))
            weights = torch.exp2((values - new_peak[:, None]) * LOG2_E)
            total = total * torch.exp2((peak - new_peak) * LOG2_E) + weights.sum(-1)
            peak = new_peak
        label = targets[rows]
        is_class = (label >= 0) & (label < class_count)
        # As columns, the two indices pair up. As vectors they would form an outer product.
        picked = hl.load(
            scores, [rows.index[:, None], label[:, None]], extra_mask=is_class[:, None]
        )
        loss = peak - picked.squeeze(-1).float() + torch.log(total)
        losses[rows] = torch.where(is_class, loss, math.nan)

    hl.barrier()

    for only in hl.grid(1):
        loss_sum = hl.zeros([])
        kept_count = hl.zeros([], dtype=torch.int64)
        for span in hl.tile(row_count):
            kept = targets[span] != ignore_index
            loss_sum = loss_sum + torch.where(kept, losses[span], 0.0).sum(0)
            kept_count = kept_count + kept.sum(0)
        mean[only] = loss_sum / kept_count
    return out


def cross_entropy_reference(logits: Tensor, labels: Tensor, ignore_index: int = -100) -> Tensor:
    scores, targets = with_rank(logits, 2), with_rank(labels, 1)
    return F.cross_entropy(scores, targets.long(), ignore_index=ignore_index)


tt.register_op(cross_entropy, reference=cross_entropy_reference)
