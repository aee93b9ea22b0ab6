"""The parts of the comparison: their rows, their peers and what we mean to reach."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..rows import EXTRA_ROWS, MAIN_ROWS, VARIANT_ROWS, Row
from . import model_shapes
from .scaling import GROWTHS, Growth

PEERS = ("eager", "compile", "max-autotune", "helion")
SCALING = "scaling"
EXTRA = "extra"  # It runs only when it is asked for.


@dataclass(frozen=True)
class Part:
    name: str
    title: str
    rows: Sequence[Row | Growth]
    peers: Sequence[str] = ()
    least_mean: float | None = None  # Of the ratios to the best peer.
    least_ratio: float | None = None
    least_copy_share: float | None = None  # Of the rows with no dot.
    takes_stored_configs: bool = True


def parts_of(device: str, seed: int = 0) -> list[Part]:
    last = [
        Part(SCALING, "Ten times the rows or keys", GROWTHS[device]),
        Part(EXTRA, "Other rows, which count in no mean", EXTRA_ROWS[device], PEERS[:2]),
    ]
    if device == "cpu":  # For which Helion has no backend.
        return [Part("suite", "The CPU suite", MAIN_ROWS[device], PEERS[:3], 1.2, 0.9), *last]
    return [
        Part("suite", "The GPU suite", MAIN_ROWS[device], PEERS, 1.10, 0.98, 0.88),
        Part(
            "variants", "Users' attention beside FlexAttention", VARIANT_ROWS, PEERS[1:3], None, 1
        ),
        Part(
            "random",
            "Models' shapes, with no stored config",
            model_shapes.draw(seed),
            PEERS[:2],
            least_mean=0.95,
            takes_stored_configs=False,
        ),
        *last,
    ]
