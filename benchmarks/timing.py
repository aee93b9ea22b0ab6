"""Times functions in turn, so that a drifting clock affects them alike. All times are seconds."""

from collections.abc import Sequence

import torch

from torch_tile._base.timing import Function, time_in_turn, timer_for

# In each turn. A GPU's timer gives the host no head start for a single call, so a peer's host time
# would count whenever one slow call had made its turns short.
LEAST_CALLS = 3


class Clock:
    def __init__(self, device: str, rounds: int) -> None:
        self.device = device
        self.rounds = rounds
        self.timer = timer_for(device)

    def medians(self, functions: Sequence[Function]) -> list[float]:
        # Under a longer load, a GPU lowers its clock.
        turn = 0.01 if self.device == "cuda" else 0.1
        return time_in_turn(self.timer, functions, self.rounds, turn, least_calls=LEAST_CALLS)

    def copy_bandwidth(self) -> float:
        """Bytes read plus bytes written per second, by a copy far larger than any cache."""
        source = torch.ones(1 << (28 if self.device == "cuda" else 26), device=self.device)
        target = source.clone()
        (seconds,) = self.medians([lambda: target.copy_(source)])
        return 2 * source.nbytes / seconds


def rate_text(flops: float, moved_bytes: float, seconds: float, bandwidth: float) -> str:
    if not flops:
        return f"{moved_bytes / seconds / bandwidth:.2f} of copy"
    rate = flops / seconds / 1e12
    return f"{rate:.0f} TFLOPS" if rate >= 100 else f"{rate:#.3g} TFLOPS"
