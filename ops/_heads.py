"""The shapes that attention takes."""

from torch import Tensor

from ._checks import check_min_rank, check_same_float, check_shape, show

MAX_HEAD_DIM = 256


def check_heads(q: Tensor, k: Tensor, v: Tensor) -> None:
    check_same_float("attention", q=q, k=k, v=v)
    check_min_rank("attention", 3, q=q, k=k, v=v)
    check_shape("attention", [*q.shape[:-3], *k.shape[-3:-1], q.size(-1)], k=k, v=v)
    if not 1 <= q.size(-1) <= MAX_HEAD_DIM:
        raise ValueError(
            f"attention: the head dimension must be 1 to {MAX_HEAD_DIM}, "
            f"got q of shape {show(q.shape)}"
        )


def heads_per_key_head(heads: int, key_heads: int) -> int:
    if heads == 0:
        return 1
    if key_heads == 0 or heads % key_heads != 0:
        raise ValueError(
            f"attention: the {int(key_heads)} heads of k and v must divide the {int(heads)} of q"
        )
    return heads // key_heads
