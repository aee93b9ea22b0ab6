"""The ranges that `hl.register_tunable` takes."""

from .config_fragment import BooleanFragment, EnumFragment, IntegerFragment, PowerOfTwoFragment

__all__ = ["BooleanFragment", "EnumFragment", "IntegerFragment", "PowerOfTwoFragment"]
