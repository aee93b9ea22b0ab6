"""Checks and times the operators beside their peers. Run it with `python -m benchmarks`."""
