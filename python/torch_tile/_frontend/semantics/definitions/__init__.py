"""Functions that are written in the language itself, so that every mode shares one definition.

Ref-eager calls them on its tensors. The tracer calls them on stand-ins, and their errors and code
get the line of the user's call. They are ordinary Python over PyTorch's other functions, `hl`, and
the primitives of lanes.py. None changes an argument in place, or branches on a run-time value.
"""

# ruff: noqa: F401
from . import (
    divisors,
    einsum,
    losses,
    matrices,
    moves,
    norms,
    products,
    sampling,
    scatters,
    statistics,
    windows,
)
from .table import definition_of, is_defined_here
