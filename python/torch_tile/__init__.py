"""Write tile kernels in Python, and call them as PyTorch operators on CPUs and GPUs."""

import sys as _sys

import torch as _pytorch  # noqa: F401 (The extension needs LibTorch loaded.)

from . import autotuner, exc, language, runtime, testing
from ._base.integers import cdiv, next_power_of_2
from ._config import Config
from ._kernel import Kernel, jit, kernel
from ._kernel.bound import BoundKernel
from ._kernel.decorators import aot_kernel, autotune, heuristics
from ._settings import RefMode, Settings
from ._tools.roofline import roofline
from ._torch.compile import extend_compilers as _extend_compilers
from ._torch.register import register_op
from ._torch.sharding import register_sharding
from .language import *  # noqa: F403

# isort: split
from ._tools.bundle import export, load  # noqa: F401 (It extends hl.load.)

__all__ = [
    "BoundKernel",
    "Config",
    "Kernel",
    "RefMode",
    "Settings",
    "aot_kernel",
    "autotune",
    "autotuner",
    "cdiv",
    "exc",
    "export",
    "heuristics",
    "jit",
    "kernel",
    "language",
    "next_power_of_2",
    "register_op",
    "register_sharding",
    "roofline",
    "runtime",
    "testing",
]
__all__ += language.__all__

# The names under which stored pickles look for the classes of these modules.
for _former, _module in {
    "_cost": "_runtime.cost",
    "_kernel_bound": "_kernel.bound",
    "_roofline": "_tools.roofline",
    "_roofline.ceilings": "_tools.roofline.ceilings",
    "_roofline.report": "_tools.roofline.report",
    "autotuner._hooks": "_runtime.hooks",
}.items():
    _sys.modules[f"{__name__}.{_former}"] = _sys.modules[f"{__name__}.{_module}"]

_extend_compilers()
