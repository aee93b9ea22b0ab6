"""The operator library. Importing it registers `torch.ops.tile.*` and compiles nothing."""

from . import _sharding  # noqa: F401 (It registers the rules.)
from ._attention import attention
from ._cholesky import cholesky_update
from ._cross_entropy import cross_entropy
from ._cumsum import cumsum
from ._dropout import dropout
from ._elementwise import add, swiglu
from ._embedding import embedding
from ._grouped_matmul import grouped_matmul
from ._linear import gated_linear, linear
from ._matmul import matmul
from ._norms import layer_norm, rms_norm
from ._quantized import int4_linear, scaled_mm
from ._rope import rope
from ._softmax import softmax

__all__ = [
    "add",
    "attention",
    "cholesky_update",
    "cross_entropy",
    "cumsum",
    "dropout",
    "embedding",
    "gated_linear",
    "grouped_matmul",
    "int4_linear",
    "layer_norm",
    "linear",
    "matmul",
    "rms_norm",
    "rope",
    "scaled_mm",
    "softmax",
    "swiglu",
]
