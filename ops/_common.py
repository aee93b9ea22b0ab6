"""The settings and constants that the operators share."""

import functools
import math

import torch

import torch_tile as tt

LOG2_E = math.log2(math.e)

# Where a running maximum starts. From -inf, a first tile of nothing but -inf would give NaN.
LOWEST = torch.finfo(torch.float32).min

# An operator serves every size, and its first call never waits for a search.
library_kernel = functools.partial(
    tt.kernel, static_shapes=False, autotune_effort="none", dot_precision="ieee"
)
