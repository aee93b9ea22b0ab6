"""The search for a kernel's fastest config, and the ranges that `hl.register_tunable` takes."""

from ._session import record, tune
from ._trials import Report, Trial
from .config_fragment import BooleanFragment, EnumFragment, IntegerFragment, PowerOfTwoFragment

__all__ = [
    "BooleanFragment",
    "EnumFragment",
    "IntegerFragment",
    "PowerOfTwoFragment",
    "Report",
    "Trial",
    "record",
    "tune",
]
