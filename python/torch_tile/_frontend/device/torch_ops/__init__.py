"""One table for `torch.name`, `Tensor.name` and `torch.nn.functional.name`.

A rule takes the emitter and then PyTorch's own parameters. It reads the arguments and leaves what
they mean to the tracer.
"""

# ruff: noqa: F401
from .factories import arange, filled, indices
from .movement import broadcast_tensors, cumulate, stack, unbind
from .pointwise import where
from .reductions import matmul
from .shapes import shape_of
from .table import RULES, family, name_of, rule
