"""Philox4x32-10 (Salmon et al., 2011), on 32-bit words held in int64 tensors."""

from __future__ import annotations

import torch
from torch import Tensor

_WORD = 0xFFFFFFFF
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10
# The largest fp32 factor that keeps 2^31 below 1.
_TO_UNIT_INTERVAL = 4.6566127342e-10


def words(seed: int, counter: Tensor) -> list[Tensor]:
    counter = counter.long()
    zero = torch.zeros_like(counter)
    state = [counter & _WORD, _high(counter), zero, zero]
    key = [seed & _WORD, (seed >> 32) & _WORD]
    for _ in range(_ROUNDS):
        first, second = state[0] * _MULTIPLIERS[0], state[2] * _MULTIPLIERS[1]
        state = [
            _high(second) ^ state[1] ^ key[0],
            second & _WORD,
            _high(first) ^ state[3] ^ key[1],
            first & _WORD,
        ]
        key = [(word + step) & _WORD for word, step in zip(key, _KEY_STEPS, strict=True)]
    return state


def uniform(word: Tensor) -> Tensor:
    signed = word.to(torch.int32)
    return torch.where(signed < 0, ~signed, signed).float() * _TO_UNIT_INTERVAL


def _high(pair: Tensor) -> Tensor:
    return (pair >> 32) & _WORD
