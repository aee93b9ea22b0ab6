"""The operator library. Importing it registers `torch.ops.tile.*` and compiles nothing."""

from ._attention import attention
from ._cross_entropy import cross_entropy
from ._elementwise import add, swiglu
from ._matmul import linear, matmul
from ._rope import rope
from ._rows import layer_norm, rms_norm, softmax

__all__ = [
    "add",
    "attention",
    "cross_entropy",
    "layer_norm",
    "linear",
    "matmul",
    "rms_norm",
    "rope",
    "softmax",
    "swiglu",
]
